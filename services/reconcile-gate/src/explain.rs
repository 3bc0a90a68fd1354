//! Says why each object runs or waits.

use std::collections::BTreeMap;

use tokio::time::Instant;
use towline_controller::Hold;
use towline_proto::v1::{GateExplainRequest, GateExplainResponse, ReconcileKey, ReconcileState};

use crate::budget::Spent;
use crate::state::{AdmissionState, Ledger, Object};

const MAX_STATES: usize = 1000;
const SETTLED: &str = "Settled";

struct Why {
    reason: &'static str,
    text: &'static str,
    until: Option<Instant>,
}

fn matching<'a, T>(
    map: &'a BTreeMap<String, T>,
    name: &'a str,
) -> impl Iterator<Item = (&'a String, &'a T)> {
    map.iter().filter(move |(key, _)| name.is_empty() || *key == name)
}

impl Object {
    /// What keeps it from running now, as far as its last report tells.
    fn hold(&self, now: Instant) -> Option<Hold> {
        // An admission that ended without a report has made the last report obsolete.
        let last = self.last.as_ref().filter(|_| self.ticket.is_none())?;
        let is_current = |hold: &Hold| hold.until().is_none_or(|until| until > now);
        [Hold::Breaker(last.breaker), last.hold].into_iter().find(is_current)
    }
}

impl Ledger {
    fn why(&self, guest: &str, object: &Object, now: Instant) -> Why {
        let why = |reason, text, until| Why { reason, text, until };
        match object.ticket.and_then(|ticket| self.admissions.get(&ticket)) {
            Some(AdmissionState::Running { .. }) => why("Running", "it is being reconciled", None),
            Some(AdmissionState::Queued(_)) => {
                match (self.budget.guest_spent(guest, now), self.budget.fleet_spent(now)) {
                    (Some(Spent::Rate(until)), _) => {
                        why("GuestRate", "its guest is over gate.guest_rate", Some(until))
                    }
                    (Some(Spent::Concurrency), _) => {
                        why("GuestConcurrency", "its guest is at gate.guest_concurrency", None)
                    }
                    (None, Some(Spent::Rate(until))) => {
                        why("FleetRate", "the fleet is over gate.fleet_rate", Some(until))
                    }
                    (None, _) => {
                        why("FleetConcurrency", "the fleet is at gate.fleet_concurrency", None)
                    }
                }
            }
            None => match object.hold(now) {
                Some(Hold::Settled) => {
                    why(SETTLED, "nothing changed since it last succeeded", None)
                }
                Some(Hold::Stalled) => why("Stalled", "it waits for a change of its inputs", None),
                Some(Hold::Scheduled(until)) => {
                    why("Scheduled", "it asked to run again later", Some(until))
                }
                Some(Hold::Backoff(until)) => {
                    why("Backoff", "it failed, and will be retried", Some(until))
                }
                Some(Hold::Breaker(until)) => {
                    why("Breaker", "its inputs keep changing, so it is slowed", Some(until))
                }
                None => why("Due", "it may run, and its controller has not asked to", None),
            },
        }
    }

    pub(crate) fn explain(
        &self,
        request: &GateExplainRequest,
        now: Instant,
    ) -> GateExplainResponse {
        let mut response = GateExplainResponse::default();
        for (guest, controllers) in matching(&self.objects, &request.guest) {
            for (controller, objects) in matching(controllers, &request.controller) {
                for (name, object) in matching(objects, &request.object) {
                    let Why { reason, text, until } = self.why(guest, object, now);
                    if reason == SETTLED && request.object.is_empty() {
                        continue;
                    }
                    if response.states.len() == MAX_STATES {
                        response.omitted += 1;
                        continue;
                    }
                    let until = until
                        .and_then(|until| jiff::Timestamp::now().checked_add(until - now).ok());
                    let (failure, failures) =
                        object.last.as_ref().map_or(("", 0), |last| (&last.failure, last.failures));
                    response.states.push(ReconcileState {
                        key: Some(ReconcileKey {
                            guest: guest.clone(),
                            controller: controller.clone(),
                            object: name.clone(),
                        }),
                        reason: reason.to_owned(),
                        message: if failure.is_empty() {
                            text.to_owned()
                        } else {
                            format!("{text}: {failure}")
                        },
                        until: until.map(|until| format!("{until:.3}")).unwrap_or_default(),
                        failures,
                    });
                }
            }
        }
        response
    }

    /// How many objects there are, by controller and reason.
    pub(crate) fn census(&self, now: Instant) -> BTreeMap<(String, &'static str), u64> {
        let mut counts = BTreeMap::new();
        for (guest, controllers) in &self.objects {
            for (controller, objects) in controllers {
                for object in objects.values() {
                    *counts
                        .entry((controller.clone(), self.why(guest, object, now).reason))
                        .or_default() += 1;
                }
            }
        }
        counts
    }
}
