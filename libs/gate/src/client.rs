use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tonic::{Status, Streaming};
use towline_contracts::v1::gate_client::GateClient;
use towline_contracts::v1::{AdmitRequest, AdmitResponse, ReportRequest, Verdict};
use towline_service::{Channel, Shutdown};

use crate::runner::Runner;
use crate::{Controller, Queue};

/// The gate answers from memory. If it takes longer than this, it is down.
const ANSWER_LIMIT: Duration = Duration::from_secs(1);
/// How long a gate that is down is left alone, as a multiple of the time lost on it.
const REST_FACTOR: u32 = 5;
const MIN_REST: Duration = Duration::from_millis(250);

/// The guest that a controller works on.
#[derive(Clone, Debug)]
pub struct Scope {
    /// Its id.
    pub guest: String,
    /// API requests made to it and not yet reported to the gate.
    pub api_requests: Arc<AtomicU64>,
}

/// A process's link to reconcile-gate.
#[derive(Clone)]
pub struct Gate {
    client: GateClient<Channel>,
    down_until: Arc<Mutex<Option<Instant>>>,
    pub(crate) shutdown: Shutdown,
}

pub(crate) enum Admission {
    /// The slot is held while the stream is open.
    Granted(Box<Streaming<AdmitResponse>>),
    /// The gate did not answer, so the local policy's answer stands.
    Local,
    /// The gate wants to be asked again after this long.
    Later(Duration),
}

impl Gate {
    /// Controllers start no reconcile once `shutdown` drains.
    pub fn new(channel: Channel, shutdown: Shutdown) -> Self {
        Self { client: GateClient::new(channel), down_until: Arc::default(), shutdown }
    }

    /// Runs `controller` on the keys from `queue`, until this future is dropped.
    pub async fn run<C: Controller>(&self, scope: Scope, controller: Arc<C>, queue: Queue<C::Key>) {
        Runner::new(self.clone(), scope, controller).run(queue).await;
    }

    pub(crate) async fn admit(&self, request: AdmitRequest) -> Admission {
        let mut client = self.client.clone();
        let first = async move {
            let mut stream = client.admit(request).await?.into_inner();
            Ok((stream.message().await?, stream))
        };
        let Some((mut reply, mut stream)) = self.call(first).await else { return Admission::Local };
        while let Some(decision) = reply {
            match decision.verdict() {
                Verdict::Run => return Admission::Granted(Box::new(stream)),
                Verdict::Wait => {
                    return Admission::Later(Duration::from_millis(decision.delay_millis));
                }
                // The connection's pings end this wait if the gate freezes.
                Verdict::Queued => reply = stream.message().await.ok().flatten(),
                // We ask only about a change that we saw, and to skip one would lose it.
                Verdict::Skip | Verdict::Unspecified => break,
            }
        }
        Admission::Local
    }

    pub(crate) async fn report(&self, request: ReportRequest) {
        let mut client = self.client.clone();
        self.call(async move { client.report(request).await }).await;
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T, Status>>) -> Option<T> {
        let start = Instant::now();
        if self.down_until.lock().is_some_and(|until| until > start) {
            return None;
        }
        let outcome = timeout(ANSWER_LIMIT, call)
            .await
            .unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer")));
        let rest = outcome
            .is_err()
            .then(|| Instant::now() + (start.elapsed() * REST_FACTOR).max(MIN_REST));
        match (&outcome, std::mem::replace(&mut *self.down_until.lock(), rest)) {
            (Err(status), None) => {
                tracing::warn!(error = status.message(), "the gate is down; deciding locally")
            }
            (Ok(_), Some(_)) => tracing::info!("the gate is back"),
            _ => {}
        }
        outcome.ok()
    }
}
