use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tonic::{Status, Streaming};
use towline_proto::internal::v1::gate_client::GateClient;
use towline_proto::internal::v1::{AdmitRequest, AdmitResponse, ReportRequest};
use towline_proto::v1::ReconcileKey;
use towline_server::{Channel, Shutdown};

/// The gate answers from memory. If it takes longer than this, it is down.
const ANSWER_LIMIT: Duration = Duration::from_secs(1);
/// How long a gate that is down is left alone, as a multiple of the time lost on it.
const REST_FACTOR: u32 = 5;
const MIN_REST: Duration = Duration::from_millis(250);

/// The guest that a controller works on.
#[derive(Clone, Debug)]
pub struct Target {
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

/// Room in the budgets, which is given back when this is dropped.
pub(crate) struct Admission {
    _stream: Box<Streaming<AdmitResponse>>,
}

impl Gate {
    /// Controllers start no reconcile once `shutdown` drains.
    pub fn new(channel: Channel, shutdown: Shutdown) -> Self {
        Self { client: GateClient::new(channel), down_until: Arc::default(), shutdown }
    }

    /// Waits for room in the budgets. `None` means that the gate is down, and the reconcile runs without.
    pub(crate) async fn admit(&self, key: ReconcileKey) -> Option<Admission> {
        let mut client = self.client.clone();
        let first = async move {
            let mut stream = client.admit(AdmitRequest { key: Some(key) }).await?.into_inner();
            Ok((stream.message().await?, stream))
        };
        let (mut reply, mut stream) = self.call(first).await?;
        // The connection's pings end this wait if the gate freezes.
        while !reply?.granted {
            reply = stream.message().await.ok()?;
        }
        Some(Admission { _stream: Box::new(stream) })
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
                tracing::warn!(
                    error = status.message(),
                    "the gate is down; reconciles run without budgets"
                )
            }
            (Ok(_), Some(_)) => tracing::info!("the gate is back"),
            _ => {}
        }
        outcome.ok()
    }
}
