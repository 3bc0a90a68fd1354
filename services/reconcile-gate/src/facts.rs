//! What the other services have reported about each guest.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use towline_controller::Queue;
use towline_proto::internal::v1::{GuestCheck, GuestFacts, ReportGuestsRequest};

/// A replica reports every three seconds.
pub(crate) const SILENCE_LIMIT: Duration = Duration::from_secs(15);

struct Replica {
    epoch: u64,
    heard: Instant,
    guests: HashMap<String, GuestFacts>,
}

pub(crate) struct Facts {
    replicas: Mutex<BTreeMap<String, Replica>>,
    /// The ids of the guests whose facts changed.
    pub(crate) changed: Queue<String>,
}

impl Facts {
    pub(crate) fn new() -> Self {
        Self { replicas: Mutex::default(), changed: Queue::default() }
    }

    /// Returns the replica's epoch, which is new if its earlier reports are not here.
    pub(crate) fn take(&self, report: ReportGuestsRequest, now: Instant) -> u64 {
        let mut replicas = self.replicas.lock();
        let fresh = || Replica { epoch: fastrand::u64(..), heard: now, guests: HashMap::new() };
        let replica = replicas.entry(report.replica).or_insert_with(fresh);
        replica.heard = now;
        for guest in report.released {
            replica.guests.remove(&guest);
            self.changed.notify(guest);
        }
        for (guest, facts) in report.guests {
            replica.guests.insert(guest.clone(), facts);
            self.changed.notify(guest);
        }
        replica.epoch
    }

    pub(crate) fn forget_the_silent(&self, now: Instant) {
        let mut replicas = self.replicas.lock();
        for (_, replica) in
            replicas.extract_if(.., |_, replica| now - replica.heard > SILENCE_LIMIT)
        {
            replica.guests.into_keys().for_each(|guest| self.changed.notify(guest));
        }
    }

    /// All reports on this generation of a guest, as one. Where checks disagree, the failure counts.
    pub(crate) fn about(&self, guest: &str, generation: i64) -> Option<GuestFacts> {
        let replicas = self.replicas.lock();
        let reports = replicas.values().filter_map(|replica| replica.guests.get(guest));
        let worse = |one: Option<GuestCheck>, other| {
            one.into_iter().chain(other).min_by_key(|check| check.ok)
        };
        reports.filter(|facts| facts.generation == generation).cloned().reduce(|one, other| {
            GuestFacts {
                generation,
                setup: worse(one.setup, other.setup),
                api_server: worse(one.api_server, other.api_server),
                tunnel: worse(one.tunnel, other.tunnel),
                catalogs: one.catalogs.or(other.catalogs),
                subscriptions: one.subscriptions.or(other.subscriptions),
                findings: [one.findings, other.findings].concat(),
                missing_crds: [one.missing_crds, other.missing_crds].concat(),
            }
        })
    }
}
