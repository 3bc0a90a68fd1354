//! What the other services have reported about each guest.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::Instant;
use towline_controller::{Reads, Tracked};
use towline_proto::internal::v1::{GuestCheck, GuestFacts, ReportGuestsRequest};
use towline_server::ServiceName;

/// A replica reports every three seconds.
pub(crate) const SILENCE_LIMIT: Duration = Duration::from_secs(15);

struct Replica {
    epoch: u64,
    last_report: Instant,
    services: Vec<String>,
    guests: HashMap<String, GuestFacts>,
}

/// The reports of each replica. A scope is a guest's id.
#[derive(Default)]
pub(crate) struct Facts(Tracked<BTreeMap<String, Replica>, String>);

impl Facts {
    /// Returns the replica's epoch, which is new if its earlier reports are not here.
    pub(crate) fn record(&self, report: ReportGuestsRequest, now: Instant) -> u64 {
        let mut epoch = 0;
        self.0.update_in(None, |replicas| {
            let fresh = || Replica {
                epoch: fastrand::u64(..),
                last_report: now,
                services: report.services,
                guests: HashMap::new(),
            };
            let replica = replicas.entry(report.replica).or_insert_with(fresh);
            (replica.last_report, epoch) = (now, replica.epoch);
            for guest in &report.released {
                replica.guests.remove(guest);
            }
            let changed: Vec<_> = report.guests.keys().cloned().chain(report.released).collect();
            replica.guests.extend(report.guests);
            changed
        });
        epoch
    }

    pub(crate) fn remove_silent_replicas(&self, now: Instant) {
        self.0.update_in(None, |replicas| {
            let silent =
                replicas.extract_if(.., |_, replica| now - replica.last_report > SILENCE_LIMIT);
            silent.flat_map(|(_, replica)| replica.guests.into_keys()).collect::<Vec<_>>()
        });
    }

    /// A service that works on every guest, and has not reported on this generation of this one.
    pub(crate) fn silent_service(
        &self,
        read: &Reads,
        guest: &str,
        generation: i64,
    ) -> Option<ServiceName> {
        let id = guest.to_owned();
        self.0.pick_in(read, &id.clone(), move |replicas| {
            let holds = |replica: &&Replica| {
                replica.guests.get(&id).is_some_and(|facts| facts.generation == generation)
            };
            [ServiceName::Catalog, ServiceName::Executor].into_iter().find(|service| {
                !replicas
                    .values()
                    .filter(holds)
                    .flat_map(|replica| &replica.services)
                    .any(|name| name == service.as_str())
            })
        })
    }

    /// All reports on this generation of a guest, as one.
    pub(crate) fn about(&self, read: &Reads, guest: &str, generation: i64) -> Option<GuestFacts> {
        let id = guest.to_owned();
        self.0.pick_in(read, &id.clone(), move |replicas| merge(replicas, &id, generation))
    }
}

/// Merges the replicas' reports on a guest. Where their checks disagree, the failure is kept.
fn merge(replicas: &BTreeMap<String, Replica>, guest: &str, generation: i64) -> Option<GuestFacts> {
    let reports = replicas.values().filter_map(|replica| replica.guests.get(guest));
    let worse =
        |one: Option<GuestCheck>, other| one.into_iter().chain(other).min_by_key(|check| check.ok);
    reports.filter(|facts| facts.generation == generation).cloned().reduce(|one, other| {
        GuestFacts {
            generation,
            setup: worse(one.setup, other.setup),
            api_server: worse(one.api_server, other.api_server),
            tunnel: worse(one.tunnel, other.tunnel),
            catalogs: one.catalogs.or(other.catalogs),
            subscriptions: one.subscriptions.or(other.subscriptions),
            findings: [one.findings, other.findings].concat(),
            degraded: one.degraded.or(other.degraded),
            packages: worse(one.packages, other.packages),
            default_catalogs: worse(one.default_catalogs, other.default_catalogs),
            missing_crds: [one.missing_crds, other.missing_crds].concat(),
        }
    })
}
