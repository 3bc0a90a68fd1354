//! Serves gRPC on accepted connections, within limits on their number and on how long they may be idle.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::body::Body;
use tower::{Service, ServiceExt};

use crate::metrics;
use crate::protocol::Conforming;

/// What one kind of client may hold.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The name of these clients in the metric of refused connections.
    pub clients: &'static str,
    /// Connections at once. Further ones are closed.
    pub connections: usize,
    /// Calls at once on one connection. Further ones wait.
    pub streams: u32,
    /// The bytes that a connection may send before its calls have read them.
    pub window: u32,
    /// A connection is closed this long after it is opened, unless it has made a call that is [`accepted`].
    pub first_call: Duration,
    /// A connection is closed if it has no open call for this long.
    pub idle: Duration,
    /// The interval and the timeout of pings, if any are sent.
    pub ping: Option<Duration>,
    /// How long open calls get to end when their connection is closed.
    pub grace: Duration,
}

/// The connections of one kind of client.
pub struct Pool {
    limits: Limits,
    permits: Arc<Semaphore>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Pool {
    /// There is no connection yet.
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            permits: Arc::new(Semaphore::new(limits.connections)),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }
    }

    /// Serves a connection on a task of its own, or closes it if the pool is full.
    pub fn serve<S>(&self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, routes: S)
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
        S: Clone + Send + 'static,
        S::Future: Send,
    {
        let (limits, stop) = (self.limits, self.stop.clone());
        let Ok(permit) = Arc::clone(&self.permits).try_acquire_owned() else {
            return metrics::GRPC_CONNECTIONS_REFUSED.increment(&[("clients", limits.clients)]);
        };
        let activity = Arc::new(Activity::new(limits));
        let counted = Arc::clone(&activity);
        let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(Arc::clone(&counted));
            let call = OpenCall::new(&counted);
            let answer = Conforming(routes.clone()).oneshot(request.map(Body::new));
            async move { answer.await.map(|response| holding(call, response)) }
        });
        let connection = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(limits.ping)
            .keep_alive_timeout(limits.ping.unwrap_or_default())
            .max_concurrent_streams(limits.streams)
            .max_pending_accept_reset_streams(limits.streams.min(10_000) as usize)
            .initial_connection_window_size(limits.window)
            .serve_connection(TokioIo::new(stream), service);
        self.tasks.spawn(async move {
            let (_permit, mut connection) = (permit, pin!(connection));
            tokio::select! {
                _ = &mut connection => return,
                () = activity.idle() => {}
                () = stop.cancelled() => {}
            }
            connection.as_mut().graceful_shutdown();
            let _ = timeout(limits.grace, connection).await;
        });
    }

    /// Closes every connection, and waits until they have ended.
    pub async fn close(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// Notes that a call's connection is that of a rightful client, so that it may stay open.
pub fn accepted(request: &Request<Body>) {
    if let Some(activity) = request.extensions().get::<Arc<Activity>>() {
        activity.is_accepted.store(true, Ordering::Relaxed);
    }
}

/// Keeps `value` until the last reply of a call has been sent.
pub fn holding(value: impl Send + 'static, response: Response<Body>) -> Response<Body> {
    response.map(|replies| {
        Body::new(replies.map_err(move |error| {
            let _kept = &value;
            error
        }))
    })
}

/// Tells when a connection has been idle for too long.
struct Activity {
    first_call: Duration,
    is_accepted: AtomicBool,
    idle: Duration,
    /// The number of open calls, and when the connection is idle if there is none.
    state: Mutex<(usize, Instant)>,
}

impl Activity {
    fn new(limits: Limits) -> Self {
        let Limits { first_call, idle, .. } = limits;
        Self {
            first_call,
            is_accepted: AtomicBool::new(false),
            idle,
            state: Mutex::new((0, Instant::now())),
        }
    }

    async fn idle(&self) {
        sleep(self.first_call).await;
        while self.is_accepted.load(Ordering::Relaxed) {
            let ((open, deadline), now) = (*self.state.lock(), Instant::now());
            match open {
                0 if deadline <= now => return,
                0 => sleep_until(deadline).await,
                _ => sleep_until(now + self.idle).await,
            }
        }
    }
}

struct OpenCall(Arc<Activity>);

impl OpenCall {
    fn new(activity: &Arc<Activity>) -> Self {
        activity.state.lock().0 += 1;
        Self(Arc::clone(activity))
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let (open, deadline) = &mut *self.0.state.lock();
        (*open, *deadline) = (*open - 1, Instant::now() + self.0.idle);
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::StreamBody;
    use hyper::body::{Bytes, Frame};
    use hyper::client::conn::http2::{SendRequest, handshake};

    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    fn pool() -> Pool {
        Pool::new(Limits {
            clients: "tests",
            connections: 2,
            streams: 10,
            window: 1 << 20,
            first_call: MINUTE,
            idle: 10 * MINUTE,
            ping: None,
            grace: Duration::from_secs(1),
        })
    }

    /// Connects to a server whose replies never end.
    async fn connect(pool: &Pool) -> Option<SendRequest<Body>> {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        let endless = |request: Request<Body>| async move {
            if request.uri().path() == "/rightful" {
                accepted(&request);
            }
            let replies = futures::stream::pending::<Result<Frame<Bytes>, Infallible>>();
            Ok(Response::new(Body::new(StreamBody::new(replies))))
        };
        pool.serve(theirs, tower::service_fn(endless));
        let (client, driver) = handshake(TokioExecutor::new(), TokioIo::new(ours)).await.ok()?;
        tokio::spawn(driver);
        Some(client)
    }

    #[tokio::test(start_paused = true)]
    async fn connections_are_limited_and_only_idle_ones_are_closed() {
        let pool = pool();
        let (mut anonymous, mut busy) =
            (connect(&pool).await.unwrap(), connect(&pool).await.unwrap());
        assert!(connect(&pool).await.is_none());
        let request = |uri| {
            Request::post(uri)
                .header("content-type", "application/grpc")
                .body(Body::empty())
                .unwrap()
        };
        let call = busy.send_request(request("http://a/rightful")).await.unwrap();
        let _watch = anonymous.send_request(request("http://a/health")).await.unwrap();

        sleep(2 * MINUTE).await;
        assert!(anonymous.is_closed() && connect(&pool).await.is_some());
        sleep(60 * MINUTE).await;
        drop(call);
        sleep(9 * MINUTE).await;
        assert!(!busy.is_closed());
        sleep(2 * MINUTE).await;
        assert!(busy.is_closed());
    }
}
