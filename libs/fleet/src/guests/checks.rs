//! Checks that a guest's API server and proxy answer, and that it has OLM's CRDs. Each check runs until dropped.

use std::time::Duration;

use towline_backoff::Backoff;
use towline_budget::{Degradation, Degradations};
use towline_kube_types::olm::REQUIRED_CRDS;
use towline_proto::internal::v1::GuestCheck;
use towline_server::{Pace, TimedPermit};

use crate::ManagedCluster;
use crate::reports::GuestReport;

const FIRST_RETRY: Duration = Duration::from_secs(1);
pub(super) const PROBE_INTERVAL: Duration = Duration::from_secs(20);
/// The limit for all the tunnels of a replica together, since each probe opens a connection.
pub(super) const PROBES_PER_SECOND: u32 = 5;

pub(super) fn check(outcome: Result<(), (&str, String)>) -> GuestCheck {
    match outcome {
        Ok(()) => GuestCheck { ok: true, reason: "Answers".into(), message: String::new() },
        Err((reason, message)) => GuestCheck { ok: false, reason: reason.into(), message },
    }
}

/// Reports what the watches and the connection's pings show about the API server. It sends no request of its own.
pub(super) async fn api_server(guest: &ManagedCluster) {
    let mut observed = guest.link.health.observed.subscribe();
    loop {
        let now = observed.borrow_and_update().clone();
        let outcome = now.link.map(|link| match (link, now.watches.into_values().next()) {
            (Err(message), _) => Err(("APIServerUnreachable", message)),
            (Ok(()), Some(message)) => Err(("WatchFailing", message)),
            (Ok(()), None) => Ok(()),
        });
        let required = REQUIRED_CRDS.into_iter().map(|(name, _)| name.to_owned());
        let missing = required.filter(|name| now.unserved.contains(name));
        guest.report(|facts| {
            facts.api_server = outcome.map(check);
            facts.missing_crds = missing.collect();
        });
        let _ = observed.changed().await;
    }
}

/// Reports why this replica does not do all of its work on a guest.
pub(super) async fn degradations(degradations: &Degradations, facts: &GuestReport) {
    let failed = |Degradation { reason, message }| check(Err((&reason, message)));
    degradations.follow(|first| facts.update(|facts| facts.degraded = first.map(failed))).await;
}

/// Drops the guest's start permit once its API server has answered or failed.
pub(super) async fn first_answer(guest: &ManagedCluster, permit: Option<TimedPermit>) {
    let mut observed = guest.link.health.observed.subscribe();
    let _ = observed.wait_for(|now| now.link.is_some()).await;
    drop(permit);
    std::future::pending().await
}

pub(super) async fn tunnel(guest: &ManagedCluster, pace: &Pace) {
    let pace = pace.join();
    let mut backoff = Backoff::new(FIRST_RETRY, PROBE_INTERVAL);
    loop {
        let outcome =
            guest.dialer.probe().await.map_err(|error| ("ProxyUnreachable", error.to_string()));
        let pause = if outcome.is_ok() {
            backoff.reset();
            pace.interval()
        } else {
            backoff.fail()
        };
        guest.report(|facts| facts.tunnel = Some(check(outcome)));
        // A change in the catalogs' health brings the next probe forward, since the tunnel may be its cause.
        tokio::time::sleep(FIRST_RETRY).await;
        let rest = pause.saturating_sub(FIRST_RETRY).mul_f32(0.75 + fastrand::f32() / 4.0);
        let _ = tokio::time::timeout(rest, guest.facts.catalogs_changed.notified()).await;
    }
}
