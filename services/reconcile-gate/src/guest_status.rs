//! Writes each Guest's status from the facts.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use parking_lot::Mutex;
use tokio::time::Instant;
use towline_controller::{
    Controller, Failure, Keys, ObjectKey, Outcome, Precondition, Reads, Store, UNTRACKED, Watch,
};
use towline_fleet::{LOCAL, ManagedReason, PerGuest};
use towline_kube_types::conditions::Conditions;
use towline_kube_types::olm::{CRDS_MISSING, missing_crds_message};
use towline_kube_types::v1alpha1::{Finding, Guest, GuestMode, GuestStatus, HealthCounts};
use towline_proto::internal::v1::{self, GuestCheck, GuestFacts};
use towline_server::ServiceName;
use towline_server::metrics::gauge;

use crate::facts::{Facts, SILENCE_LIMIT};
use crate::scheduler::Scheduler;

const READY: &str = "Ready";
const MAX_FINDINGS: usize = 100;

struct Statuses {
    guests: Store<Guest>,
    facts: Arc<Facts>,
    scheduler: Scheduler,
    /// Since when the facts about a guest have been missing or unsettled.
    unsettled_since: Mutex<HashMap<ObjectKey, Instant>>,
}

pub(crate) async fn run(
    management: Arc<towline_fleet::ManagedCluster>,
    facts: Arc<Facts>,
    scheduler: Scheduler,
    listed: Arc<PerGuest<Store<Guest>>>,
) {
    let guests = management.watch(Watch::all().metadata_keys(&[]));
    guests.ready().await;
    let store = Arc::new(guests.clone());
    let _registration = listed.register(LOCAL, &store);
    let statuses = Statuses {
        guests,
        facts: Arc::clone(&facts),
        scheduler,
        unsettled_since: Mutex::default(),
    };
    let statuses = Arc::new(statuses);
    observe(Arc::downgrade(&statuses));
    let expire = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            facts.remove_silent_replicas(Instant::now());
        }
    };
    tokio::join!(management.run(statuses), expire);
}

/// A replica that has only just taken a guest over has not yet heard from its API server.
fn is_conclusive(facts: &GuestFacts) -> bool {
    facts.degraded.is_some()
        || facts.setup.as_ref().is_some_and(|setup| !setup.ok || facts.api_server.is_some())
}

/// Whether Towline writes to the guest, or `None` while that is undecided. The reason's name is parsed only here.
fn is_managed(setup: &GuestCheck) -> Option<bool> {
    setup.reason.parse::<ManagedReason>().ok()?.is_managed()
}

/// Whether a check has failed, or else every service has finished reading the guest.
fn is_settled(facts: &GuestFacts) -> bool {
    let checks = [&facts.setup, &facts.api_server, &facts.tunnel, &facts.degraded];
    checks.into_iter().flatten().any(|check| !check.ok)
        || !facts.missing_crds.is_empty()
        || facts.setup.as_ref().and_then(is_managed).is_some()
            && facts.subscriptions.is_some()
            && facts.catalogs.is_some_and(|counts| counts.pending == 0)
}

impl Controller for Statuses {
    type Key = ObjectKey;
    type Inputs = Arc<Guest>;
    const NAME: &'static str = "guest";

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.guests);
    }

    fn inputs(&self, id: &ObjectKey, read: &Reads) -> Option<Arc<Guest>> {
        self.guests.get(read, &id.namespace, &id.name)
    }

    async fn reconcile(
        &self,
        id: &ObjectKey,
        guest: Arc<Guest>,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let generation = guest.metadata.generation.unwrap_or_default();
        let facts = self.facts.about(read, &id.to_string(), generation).filter(is_conclusive);
        if facts.as_ref().is_some_and(is_settled) || guest.spec.paused {
            self.unsettled_since.lock().remove(id);
        } else {
            // After a handover or our own restart, the facts are missing and then arrive one by one. Waiting for them
            // saves several status writes for every guest.
            let since = *self.unsettled_since.lock().entry(id.clone()).or_insert_with(Instant::now);
            let wait = SILENCE_LIMIT.saturating_sub(since.elapsed());
            if !wait.is_zero() {
                return Ok(Outcome::Again(wait));
            }
        }
        let silent = self.facts.silent_service(read, &id.to_string(), generation);
        self.guests
            .set_status(read, &guest, &status(&guest, facts, silent), Precondition::Uid)
            .await?;
        Ok(Outcome::Done)
    }

    fn forget(&self, id: &ObjectKey) {
        self.unsettled_since.lock().remove(id);
        self.scheduler.forget_guest(&id.to_string());
    }
}

fn status(guest: &Guest, facts: Option<GuestFacts>, silent: Option<ServiceName>) -> GuestStatus {
    let old = guest.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let mut conditions = Conditions::after(old, guest.metadata.generation);
    let mut status = GuestStatus {
        observed_generation: guest.metadata.generation.unwrap_or_default(),
        ..GuestStatus::default()
    };
    if guest.spec.paused {
        conditions.set(READY, Some(false), "Paused", "spec.paused is true");
    } else if let Some(facts) = facts {
        add_facts(&mut status, &mut conditions, facts, silent);
    } else {
        let message = "no replica holds this guest; check that the services run with --fleet";
        conditions.set(READY, None, "NotReported", message);
    }
    GuestStatus { conditions: conditions.finish(), ..status }
}

fn add_facts(
    status: &mut GuestStatus,
    conditions: &mut Conditions<'_>,
    facts: GuestFacts,
    silent: Option<ServiceName>,
) {
    let GuestFacts { setup, api_server, tunnel, degraded, mut missing_crds, .. } = facts;
    missing_crds.sort();
    missing_crds.dedup();
    let crds = (!missing_crds.is_empty()).then(|| GuestCheck {
        ok: false,
        reason: CRDS_MISSING.to_owned(),
        message: missing_crds_message(&missing_crds),
    });
    let managed = setup.as_ref().and_then(is_managed);
    let checks = [&setup, &api_server, &crds, &tunnel, &degraded];
    match (checks.into_iter().flatten().find(|check| !check.ok), &setup, managed) {
        (Some(failed), ..) => conditions.set(READY, Some(false), &failed.reason, &failed.message),
        (None, Some(setup), None) => conditions.set(READY, None, &setup.reason, &setup.message),
        (None, ..) if let Some(service) = silent => {
            let message = format!(
                "no replica of {service} reports on this guest; check that one runs, with --fleet"
            );
            conditions.set(READY, None, "NotReported", &message);
        }
        (None, ..) => conditions.set(READY, Some(true), "Connected", "the guest answers"),
    }
    if let Some(GuestCheck { reason, message, .. }) = degraded {
        conditions.set("Degraded", Some(true), &reason, &message);
    }
    for (kind, check) in [("APIServerReachable", api_server), ("TunnelReachable", tunnel)] {
        if let Some(GuestCheck { ok, reason, message }) = check {
            conditions.set(kind, Some(ok), &reason, &message);
        }
    }
    if let Some(setup) = setup.filter(|setup| setup.ok) {
        conditions.set("Managed", managed, &setup.reason, &setup.message);
        status.mode =
            managed.map(|writes| if writes { GuestMode::Manage } else { GuestMode::Observe });
    }
    let counts = |v1::HealthCounts { healthy, pending, failing }| HealthCounts {
        healthy: healthy.into(),
        pending: pending.into(),
        failing: failing.into(),
    };
    status.catalogs = facts.catalogs.map(counts);
    status.subscriptions = facts.subscriptions.map(counts);
    let finding =
        |v1::GuestFinding { object, reason, message }| Finding { object, reason, message };
    status.findings = facts.findings.into_iter().map(finding).collect();
    status.findings.sort_by(|one, other| one.object.cmp(&other.object));
    status.findings.truncate(MAX_FINDINGS);
}

fn observe(statuses: Weak<Statuses>) {
    let help = "1 for the present status and reason of each condition of each Guest.";
    gauge("towline_guest_condition", help, move |observe| {
        let Some(statuses) = statuses.upgrade() else { return };
        for guest in statuses.guests.list(UNTRACKED) {
            let id = ObjectKey::of(&guest.metadata).to_string();
            let conditions = guest.status.iter().flat_map(|status| &status.conditions);
            for Condition { type_, status, reason, .. } in conditions {
                observe(
                    1,
                    &[("guest", &id), ("type", type_), ("status", status), ("reason", reason)],
                );
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_good_news_waits_for_the_counts() {
        let counts = |pending| Some(v1::HealthCounts { healthy: 1, pending, failing: 0 });
        for (ok, catalogs, subscriptions, settled) in [
            (false, None, None, true),
            (true, None, counts(0), false),
            (true, counts(0), None, false),
            (true, counts(1), counts(0), false),
            (true, counts(0), counts(1), true),
        ] {
            let api_server = Some(GuestCheck { ok, ..GuestCheck::default() });
            let setup =
                Some(GuestCheck { ok: true, reason: "Managing".into(), ..GuestCheck::default() });
            let facts =
                GuestFacts { setup, api_server, catalogs, subscriptions, ..GuestFacts::default() };
            assert_eq!(is_settled(&facts), settled, "{facts:?}");
        }
    }
}
