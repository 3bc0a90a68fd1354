//! Takes each request to the replica that holds its guest, and answers what it can if there is none.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::stream;
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use http_body_util::{Full, StreamBody};
use hyper::body::Frame;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;
use tonic::body::Body;
use towline_access::Limit;
use towline_budget::Budget;
use towline_fleet::Peers;
use towline_packages::api::{self, Refusal, Request};
use towline_server::blocking;
use towline_server::metrics;
use towline_server::tls::CertificateDer;

use super::{forward, holder};
use crate::replica::Replica;

/// The answer to a health check names its guest in this header, so that a check can tell Towline from packageserver.
pub(super) const SERVED_FOR: HeaderName = HeaderName::from_static("towline-guest");
/// The API server gives its checks of an aggregated API five seconds.
const DISCOVERY_WAIT: Duration = Duration::from_secs(2);
/// How long another request waits for a holder, which covers a planned handover.
const HOLDER_WAIT: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_millis(250);
/// How long a process that stops waits for its connections to end.
const CLOSE_LIMIT: Duration = Duration::from_secs(5);

/// A request keeps its headers in memory until its answer begins, and nothing is known of its sender before that.
static WAITING: LazyLock<Limit> = LazyLock::new(|| Limit::new("requests", 512, 4_096));

pub(super) type Response = http::Response<Body>;

/// A request, and what is known of its sender. It has no `Debug`, so that a token cannot reach a log.
pub(super) struct Call {
    pub(super) guest: Arc<str>,
    pub(super) head: Parts,
    pub(super) certificates: Arc<[CertificateDer<'static>]>,
    pub(super) address: IpAddr,
}

pub(super) struct Dispatcher {
    pub(super) replica: Arc<Replica>,
    peers: Peers,
    /// It is cancelled when the process is about to stop.
    pub(super) stopping: CancellationToken,
    /// Each open connection holds a token of it.
    pub(super) connections: TaskTracker,
}

impl Dispatcher {
    pub(super) fn new(replica: Arc<Replica>, peers: Peers) -> Self {
        Self { replica, peers, stopping: CancellationToken::new(), connections: TaskTracker::new() }
    }

    /// Tells all clients to connect again, and lets the answers that are under way end.
    pub(super) async fn close_connections(&self) {
        self.stopping.cancel();
        self.connections.close();
        let _ = timeout(CLOSE_LIMIT, self.connections.wait()).await;
    }

    /// Once the port is `leaving`, no request waits for a holder, since another server may answer it at once.
    pub(super) async fn answer(&self, call: &Call, leaving: &CancellationToken) -> Response {
        let request = Request::of(&call.head);
        let permits = WAITING.take(&format!("{} {}", call.guest, call.address));
        let response = match (api::answer_without_catalogs(&request).map(streamed), &permits) {
            (Some(mut health), _) if request.is_for_health() => {
                let id = HeaderValue::from_str(&call.guest);
                health.headers_mut().extend(id.map(|id| (SERVED_FOR, id)));
                health
            }
            (Some(discovery), Ok(_)) => {
                let checked = timeout(DISCOVERY_WAIT, self.ask_holder(call)).await;
                checked.ok().and_then(Result::ok).unwrap_or(discovery)
            }
            (Some(discovery), Err(_)) => discovery,
            (None, Ok(_)) => self.await_holder(call, leaving).await.unwrap_or_else(|status| {
                streamed(Refusal::unavailable(status.message()).into_response())
            }),
            (None, Err(full)) => {
                streamed(Refusal::too_many_requests(full.message()).into_response())
            }
        };
        metrics::PACKAGE_REQUESTS.increment(&[("code", response.status().as_str())]);
        response
    }

    async fn await_holder(
        &self,
        call: &Call,
        leaving: &CancellationToken,
    ) -> Result<Response, Status> {
        let deadline = Instant::now() + HOLDER_WAIT;
        loop {
            let late =
                |_| Status::unavailable(format!("Towline has had no answer in {HOLDER_WAIT:?}"));
            match timeout_at(deadline, self.ask_holder(call)).await.map_err(late)? {
                Err(_) if Instant::now() + 2 * RETRY < deadline && !leaving.is_cancelled() => {
                    sleep(RETRY).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn ask_holder(&self, call: &Call) -> Result<Response, Status> {
        match self.replica.guests.get(&call.guest) {
            Some(guest) => holder::answer(&guest, call).await,
            None => forward::send(self.peers.catalogs(&call.guest), call).await,
        }
    }
}

/// A part of a list is made only when the client has taken the last, so a slow one holds no thread and little memory.
/// That work counts for the guest under whose budget this function is called.
pub(super) fn streamed(response: api::Response) -> Response {
    response.map(|body| match body {
        api::Body::Whole(bytes) => Body::new(Full::new(bytes)),
        api::Body::Parts(parts) => {
            let budget = Budget::current();
            Body::new(StreamBody::new(stream::try_unfold(parts, move |mut parts| {
                budget.clone().run(blocking(move || {
                    let part = parts
                        .next()
                        .transpose()
                        .map_err(|error| Status::internal(error.to_string()))?;
                    Ok(part.map(|part| (Frame::data(part), parts)))
                }))
            })))
        }
    })
}
