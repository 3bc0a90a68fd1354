//! Writes each Guest's status from the facts.

pub(crate) mod ports;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use parking_lot::Mutex;
use tokio::time::Instant;
use towline_controller::{
    Controller, Failure, Keys, ObjectKey, Outcome, Precondition, Reads, Store, UNTRACKED,
};
use towline_fleet::{LOCAL, ManagedReason, PerGuest};
use towline_kube_types::conditions::Conditions;
use towline_kube_types::olm::{CRDS_MISSING, missing_crds_message};
use towline_kube_types::v1alpha1::{
    DEFAULT_CATALOGS_PULLED, Finding, Guest, GuestMode, GuestStatus, HealthCounts, PACKAGES_SERVED,
    WINDOWS_VALID,
};
use towline_proto::internal::v1::{self, GuestCheck, GuestFacts};
use towline_server::ServiceName;
use towline_server::metrics;

use self::ports::Ports;
use crate::facts::{Facts, SILENCE_LIMIT};
use crate::scheduler::Scheduler;

const READY: &str = "Ready";
const MAX_FINDINGS: usize = 100;

struct Statuses {
    guests: Store<Guest>,
    facts: Arc<Facts>,
    scheduler: Scheduler,
    ports: Mutex<Ports>,
    /// Since when the facts about a guest have been missing or unsettled.
    unsettled_since: Mutex<HashMap<ObjectKey, Instant>>,
}

pub(crate) async fn run(
    management: Arc<towline_fleet::ManagedCluster>,
    guests: Store<Guest>,
    facts: Arc<Facts>,
    scheduler: Scheduler,
    listed: Arc<PerGuest<Store<Guest>>>,
    ports: RangeInclusive<u16>,
) {
    guests.ready().await;
    let mut by_age = guests.list(UNTRACKED);
    by_age.sort_by_key(|guest| guest.metadata.creation_timestamp.clone());
    let recorded =
        by_age.iter().filter_map(|guest| Some((ObjectKey::of(&guest.metadata), port_of(guest)?)));
    let ports = Mutex::new(Ports::new(ports, recorded));
    let store = Arc::new(guests.clone());
    let _registration = listed.register(LOCAL, &store);
    let statuses = Statuses {
        guests,
        facts: Arc::clone(&facts),
        scheduler,
        ports,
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

fn port_of(guest: &Guest) -> Option<u16> {
    guest.status.as_ref()?.packages_port?.try_into().ok()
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

fn has_failed(facts: &GuestFacts) -> bool {
    let checks = [&facts.setup, &facts.api_server, &facts.tunnel, &facts.degraded];
    checks.into_iter().flatten().any(|check| !check.ok) || !facts.missing_crds.is_empty()
}

/// Whether every service has finished reading the guest.
fn is_read(facts: &GuestFacts) -> bool {
    facts.setup.as_ref().and_then(is_managed).is_some()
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
        let port = guest.spec.packages.as_ref().map(|_| self.ports.lock().assign(id));
        // The port is checked only once the status has it.
        let has_checked = |facts: &GuestFacts| {
            (facts.packages.is_some() || port != port_of(&guest).map(Ok) || port.is_none())
                && (facts.default_catalogs.is_some() || guest.spec.default_catalogs.is_none())
        };
        let is_settled =
            |facts: &GuestFacts| has_failed(facts) || is_read(facts) && has_checked(facts);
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
        let status = status(&guest, facts, silent, port.as_ref());
        self.guests.set_status(read, &guest, &status, Precondition::Uid).await?;
        if port.is_none() {
            self.ports.lock().free(id);
        }
        Ok(Outcome::Done)
    }

    fn forget(&self, id: &ObjectKey) {
        self.unsettled_since.lock().remove(id);
        self.ports.lock().free(id);
        self.scheduler.forget_guest(&id.to_string());
    }
}

fn status(
    guest: &Guest,
    facts: Option<GuestFacts>,
    silent: Option<ServiceName>,
    port: Option<&Result<u16, String>>,
) -> GuestStatus {
    let old = guest.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let mut conditions = Conditions::after(old, guest.metadata.generation);
    let mut status = GuestStatus {
        observed_generation: guest.metadata.generation.unwrap_or_default(),
        packages_port: port.and_then(|port| port.as_ref().ok()).map(|port| (*port).into()),
        ..GuestStatus::default()
    };
    let (mut packages, pulls) = facts
        .as_ref()
        .map(|facts| (facts.packages.clone(), facts.default_catalogs.clone()))
        .unwrap_or_default();
    if let Some(Err(message)) = port.cloned() {
        packages = Some(GuestCheck { ok: false, reason: "NoFreePort".to_owned(), message });
    }
    if guest.spec.paused {
        conditions.set(READY, Some(false), "Paused", "spec.paused is true");
        let message = "spec.paused is true, so only discovery is answered; to give a HostedCluster's PackageManifests \
                       back to OLM, run `towline guest release NAME --only packageserver,catalogs`";
        packages = Some(GuestCheck {
            ok: false,
            reason: "Paused".to_owned(),
            message: message.to_owned(),
        });
    } else if let Some(facts) = facts {
        add_facts(&mut status, &mut conditions, facts, silent);
    } else {
        let message = "no replica holds this guest; check that the services run with --fleet";
        conditions.set(READY, None, "NotReported", message);
    }
    let optional = [
        (PACKAGES_SERVED, port.is_some(), packages),
        (DEFAULT_CATALOGS_PULLED, guest.spec.default_catalogs.is_some(), pulls),
    ];
    for (kind, _, check) in optional.into_iter().filter(|(_, is_wanted, _)| *is_wanted) {
        match check {
            Some(GuestCheck { ok, reason, message }) => {
                conditions.set(kind, Some(ok), &reason, &message)
            }
            None => conditions.set(kind, None, "NotReported", "no replica has checked this yet"),
        }
    }
    if let Err(error) = towline_upgrade_policy::check_windows(&guest.spec.windows) {
        let message = format!("{error}. Its upgrades are held until that is corrected.");
        conditions.set(WINDOWS_VALID, Some(false), "InvalidWindow", &message);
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
    metrics::GUEST_CONDITION.observe(move |observe| {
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
            assert_eq!(has_failed(&facts) || is_read(&facts), settled, "{facts:?}");
        }
    }
}
