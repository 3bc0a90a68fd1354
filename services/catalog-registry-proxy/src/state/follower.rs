//! Follows a catalog server: loads it on every new connection, and watches that connection.
//!
//! `api.Registry` cannot announce a change, but a server's content is fixed while it runs. So the catalog is loaded
//! again whenever the connection closes. Health checks, not pings, detect a server that vanishes without closing it,
//! because gRPC servers disconnect clients that ping.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use towline_backoff::Backoff;
use towline_budget::Resource;
use towline_proxy_dialer::Hop;
use towline_server::Paced;
use tracing::Instrument;

use super::catalog::{Catalog, FollowerTask, Origin};
use crate::client::{ConnectError, Connection, Target, load};
use crate::metrics;

/// The time between dials of a server that is down. It does not grow.
const RETRY: Duration = Duration::from_secs(1);
/// The backoff for a proxy that is down, and for a server whose listings are cut off.
const BACKOFF: Backoff = Backoff::new(RETRY, Duration::from_secs(15)).with_jitter(0.0);
/// The shortest time between loads, in case a server closes the connection after each.
const MIN_CYCLE: Duration = Duration::from_millis(250);
const MAX_RELOAD_WAIT: Duration = Duration::from_mins(1);
/// The time between health checks. It is longer if a replica has too many catalogs for this rate.
pub(crate) const PROBE_INTERVAL: Duration = Duration::from_millis(1500);
/// How long a health check may take before the address is dialled again beside it.
const REDIAL_DELAY: Duration = Duration::from_millis(500);
/// How often a catalog that is past the budget for streams looks for room.
const STREAM_RETRY: Duration = Duration::from_secs(5);
/// How long an outage's error message is kept before it is updated, since each update is a status write.
const MESSAGE_INTERVAL: Duration = Duration::from_secs(30);

impl Catalog {
    /// Keeps the catalog in step with the server at `address`, or at `spec.address` if that is set.
    pub(crate) fn follow(self: &Arc<Self>, address: &str) {
        let address = if let Origin::Address(own) = &self.origin { own } else { address };
        let mut follower = self.follower.lock();
        match &*follower {
            FollowerTask::Retired => return,
            FollowerTask::Running { address: current, .. } if current == address => return,
            FollowerTask::Idle | FollowerTask::Running { .. } => {}
        }
        self.update(|state| state.address = Some(address.to_owned()));
        let task = self.context.tasks.spawn(
            "the follower of a catalog server",
            follow(Arc::clone(self), address.to_owned()),
        );
        *follower = FollowerTask::Running {
            address: address.to_owned(),
            _task: AbortOnDropHandle::new(task),
        };
    }
}

/// Runs until it is aborted.
async fn follow(catalog: Arc<Catalog>, address: String) {
    let target = match Target::parse(&address) {
        Ok(target) => target,
        Err(error) => return catalog.fail(error),
    };
    let budget = &catalog.context.tasks.budget;
    let (mut stream, mut raised) = (budget.open(Resource::Streams), None);
    while let Err(refusal) = stream.grow(1) {
        raised = raised.or_else(|| budget.raise(&refusal));
        catalog.fail(refusal);
        sleep(STREAM_RETRY).await;
    }
    drop(raised);
    let probes = catalog.context.probes.join();
    let mut follower = Follower {
        catalog: &catalog,
        address: &address,
        target: &target,
        probes,
        reported: None,
        broken_loads: None,
    };
    let mut replacement = None;
    loop {
        let started = Instant::now();
        let cycle = async {
            let connection = match replacement.take() {
                Some(connection) => connection,
                None => follower.connect().await,
            };
            follower.load_and_watch(&connection).await
        };
        replacement = tokio::select! {
            next = cycle => next,
            () = catalog.redial.notified() => None,
        };
        sleep_until(started + MIN_CYCLE).await;
    }
}

struct Follower<'a> {
    catalog: &'a Catalog,
    address: &'a str,
    target: &'a Target,
    probes: Paced,
    /// The hop that was last reported as failing, and when. The hop is `None` if the load itself failed.
    reported: Option<(Option<Hop>, Instant)>,
    /// Set once a connection has closed during a load. It spaces the loads after the next such failure.
    broken_loads: Option<Backoff>,
}

impl Follower<'_> {
    /// Dials until the server answers. Attempts overlap, so that one which hangs does not hide a return.
    async fn connect(&mut self) -> Connection {
        let (dialer, target) = (&self.catalog.context.dialer, self.target);
        let mut attempts = FuturesUnordered::new();
        let mut next = Instant::now();
        let (mut backoff, mut delay) = (BACKOFF, None);
        loop {
            tokio::select! {
                () = sleep_until(next), if delay.is_none() || attempts.is_empty() => {
                    attempts.push(Connection::open(dialer, target));
                    next = Instant::now() + 2 * RETRY;
                }
                Some(outcome) = attempts.next() => {
                    let error = match outcome {
                        Ok(connection) => return connection,
                        Err(error) => error,
                    };
                    metrics::dial_failed(error.hop());
                    self.broken_loads = None;
                    self.report(Some(error.hop()), &error);
                    delay = next_delay(&mut backoff, error.hop());
                    let wait = delay.unwrap_or(RETRY).mul_f64(0.5 + fastrand::f64() / 2.0);
                    next = if delay.is_some() { Instant::now() + wait } else { next.min(Instant::now() + wait) };
                }
            }
        }
    }

    /// Loads the catalog and watches the connection until it is lost. Returns a new connection if one has replaced it.
    async fn load_and_watch(&mut self, connection: &Connection) -> Option<Connection> {
        let mut reload = Backoff::new(RETRY, MAX_RELOAD_WAIT);
        loop {
            let (started, context) = (Instant::now(), &self.catalog.context);
            let span = tracing::info_span!(parent: None, "load catalog", guest = context.guest, catalog = %self.catalog.key);
            let meter = self.catalog.meter();
            let outcome = load(connection, &context.snapshots, &context.load_lock, &meter)
                .instrument(span.clone())
                .await;
            let outcome = self.catalog.charge(&meter, outcome, Into::into);
            metrics::loaded(started.elapsed(), outcome.is_ok());
            match outcome {
                Ok(snapshot) => {
                    (self.reported, self.broken_loads) = (None, None);
                    span.in_scope(|| self.catalog.publish_from(snapshot, Some(self.address)));
                    break;
                }
                Err(error) => span.in_scope(|| self.report(None, &error)),
            }
            // The server answers but cannot be read. A restart is the likely fix, so the connection is watched
            // meanwhile.
            let failed = Instant::now();
            let wait = reload.fail().max(4 * started.elapsed()).min(MAX_RELOAD_WAIT);
            if let Ok(replacement) = timeout(wait, self.watch(connection)).await {
                // The load failed because the connection closed. That may happen again, so repeats are backed off.
                if replacement.is_none() && failed.elapsed() < MIN_CYCLE {
                    match &mut self.broken_loads {
                        Some(backoff) => sleep(backoff.fail()).await,
                        None => self.broken_loads = Some(BACKOFF),
                    }
                }
                return replacement;
            }
        }
        self.watch(connection).await
    }

    async fn watch(&mut self, connection: &Connection) -> Option<Connection> {
        loop {
            if timeout_at(self.probes.next(), connection.closed()).await.is_ok() {
                return None;
            }
            let mut probe = pin!(connection.check());
            let new_connection = async {
                loop {
                    sleep(REDIAL_DELAY).await;
                    let dial = Connection::open(&self.catalog.context.dialer, self.target);
                    if let Ok(Ok(fresh)) = timeout(2 * RETRY, dial).await {
                        // If the server was merely slow, the old connection answers now too.
                        sleep(REDIAL_DELAY / 2).await;
                        return fresh;
                    }
                }
            };
            let outcome = tokio::select! {
                biased;
                outcome = &mut probe => outcome,
                fresh = new_connection => return Some(fresh),
            };
            match outcome {
                Ok(()) => {}
                // The next dial will show whether the server is down or has only closed this connection.
                Err(ConnectError::Broken(_)) => return None,
                Err(error) => {
                    self.report(Some(Hop::Target), &error);
                    return None;
                }
            }
        }
    }

    fn report(&mut self, hop: Option<Hop>, error: &dyn std::error::Error) {
        if self
            .reported
            .is_none_or(|(shown, since)| shown != hop || since.elapsed() >= MESSAGE_INTERVAL)
        {
            self.reported = Some((hop, Instant::now()));
            self.catalog.fail(format_args!("{}: {error}", self.target));
        }
    }
}

/// The delay before the next dial, or `None` for the usual [`RETRY`]. Only a proxy gets a backoff, because all of a
/// guest's catalogs share it and would overload it as it returns.
fn next_delay(backoff: &mut Backoff, hop: Hop) -> Option<Duration> {
    match hop {
        Hop::Target => {
            backoff.reset();
            None
        }
        Hop::Proxy | Hop::Policy => Some(backoff.fail()),
    }
}

#[cfg(test)]
mod tests;
