//! Which reconciles are running or queued, and what the controllers last reported of every object.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use towline_controller::Hold;
use towline_proto::v1::ReconcileKey;

use crate::budget::{Budget, Ticket};

/// Past this, a controller's further objects get budgets but no explanation.
const MAX_OBJECTS_PER_CONTROLLER: usize = 20_000;

/// How a reconcile has left its object, as its controller reports that.
pub(crate) struct Report {
    pub(crate) hold: Hold,
    /// Until when the object is slowed because its inputs never settle.
    pub(crate) breaker: Instant,
    pub(crate) failures: u32,
    pub(crate) failure: String,
}

#[derive(Default)]
pub(crate) struct Object {
    pub(crate) last: Option<Report>,
    /// Its admission, from when it is asked for until the reconcile is reported.
    pub(crate) ticket: Option<Ticket>,
}

pub(crate) enum AdmissionState {
    Queued(oneshot::Sender<()>),
    Running { expires: Instant },
}

pub(crate) struct State {
    /// By guest, controller and object.
    pub(crate) objects: BTreeMap<String, BTreeMap<String, BTreeMap<String, Object>>>,
    pub(crate) budget: Budget,
    pub(crate) admissions: HashMap<Ticket, AdmissionState>,
    pub(crate) admission_limit: Duration,
}

impl State {
    pub(crate) fn object(&mut self, key: &ReconcileKey) -> Option<&mut Object> {
        let controllers = self.objects.entry(key.guest.clone()).or_default();
        let objects = controllers.entry(key.controller.clone()).or_default();
        if objects.len() >= MAX_OBJECTS_PER_CONTROLLER && !objects.contains_key(&key.object) {
            return None;
        }
        Some(objects.entry(key.object.clone()).or_default())
    }

    pub(crate) fn dispatch(&mut self, now: Instant) {
        while let Some(ticket) = self.budget.grant(now) {
            let running = AdmissionState::Running { expires: now + self.admission_limit };
            if let Some(AdmissionState::Queued(granted)) = self.admissions.insert(ticket, running) {
                let _ = granted.send(());
            }
        }
    }

    pub(crate) fn release(&mut self, ticket: Ticket, now: Instant) {
        self.admissions.remove(&ticket);
        self.budget.release(ticket);
        self.dispatch(now);
    }

    /// Ends the admissions that have expired, and says when something next will.
    pub(crate) fn tick(&mut self, now: Instant) -> Option<Instant> {
        let expiry = |state: &AdmissionState| {
            if let AdmissionState::Running { expires } = state { Some(*expires) } else { None }
        };
        let has_expired = |state: &AdmissionState| expiry(state).is_some_and(|at| at <= now);
        for (ticket, _) in self.admissions.extract_if(|_, state| has_expired(state)) {
            self.budget.release(ticket);
        }
        self.dispatch(now);
        self.admissions.values().filter_map(expiry).chain(self.budget.next_opening(now)).min()
    }
}
