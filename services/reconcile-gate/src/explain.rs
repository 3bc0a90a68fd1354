//! Says why each object runs or waits.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;
use towline_controller::Hold;
use towline_proto::v1::{GateExplainRequest, GateExplainResponse, ReconcileKey, ReconcileState};

use crate::budget::Spent;
use crate::state::{AdmissionState, Object, State};

const MAX_STATES: usize = 1000;

/// Why an object runs or waits. The names are the reasons that `gate explain` and the gauge show.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
enum Reason {
    Running,
    GuestRate(Instant),
    GuestConcurrency,
    FleetRate(Instant),
    FleetConcurrency,
    Settled,
    Stalled,
    Scheduled(Instant),
    Backoff(Instant),
    Breaker(Instant),
    Due,
}

impl Reason {
    /// The reason in words, and when it ends.
    fn describe(self) -> (&'static str, Option<Instant>) {
        match self {
            Self::Running => ("it is being reconciled", None),
            Self::GuestRate(until) => ("its guest is over gate.guest_rate", Some(until)),
            Self::GuestConcurrency => ("its guest is at gate.guest_concurrency", None),
            Self::FleetRate(until) => ("the fleet is over gate.fleet_rate", Some(until)),
            Self::FleetConcurrency => ("the fleet is at gate.fleet_concurrency", None),
            Self::Settled => ("nothing changed since it last succeeded", None),
            Self::Stalled => ("it waits for a change of its inputs", None),
            Self::Scheduled(until) => ("it asked to run again later", Some(until)),
            Self::Backoff(until) => ("it failed, and will be retried", Some(until)),
            Self::Breaker(until) => ("its inputs keep changing, so it is slowed", Some(until)),
            Self::Due => ("it may run, and its controller has not asked to", None),
        }
    }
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

impl State {
    fn reason(&self, guest: &str, object: &Object, now: Instant) -> Reason {
        match object.ticket.and_then(|ticket| self.admissions.get(&ticket)) {
            Some(AdmissionState::Running { .. }) => Reason::Running,
            Some(AdmissionState::Queued(_)) => {
                match (self.budget.guest_spent(guest, now), self.budget.fleet_spent(now)) {
                    (Some(Spent::Rate(until)), _) => Reason::GuestRate(until),
                    (Some(Spent::Concurrency), _) => Reason::GuestConcurrency,
                    (None, Some(Spent::Rate(until))) => Reason::FleetRate(until),
                    (None, _) => Reason::FleetConcurrency,
                }
            }
            None => match object.hold(now) {
                Some(Hold::Settled) => Reason::Settled,
                Some(Hold::Stalled) => Reason::Stalled,
                Some(Hold::Scheduled(until)) => Reason::Scheduled(until),
                Some(Hold::Backoff(until)) => Reason::Backoff(until),
                Some(Hold::Breaker(until)) => Reason::Breaker(until),
                None => Reason::Due,
            },
        }
    }

    /// Explains the objects that match `request` and belong to one of the `visible` guests.
    pub(crate) fn explain(
        &self,
        request: &GateExplainRequest,
        visible: &BTreeSet<String>,
        now: Instant,
    ) -> GateExplainResponse {
        let mut response = GateExplainResponse::default();
        for ([guest, controller, name], object) in self.select(request) {
            let reason = self.reason(guest, object, now);
            if reason == Reason::Settled && request.object.is_empty() || !visible.contains(guest) {
                continue;
            }
            if response.states.len() == MAX_STATES {
                response.omitted += 1;
                continue;
            }
            let (text, until) = reason.describe();
            let until =
                until.and_then(|until| jiff::Timestamp::now().checked_add(until - now).ok());
            let (failure, failures) =
                object.last.as_ref().map_or(("", 0), |last| (&last.failure, last.failures));
            let message =
                if failure.is_empty() { text.into() } else { format!("{text}: {failure}") };
            let [guest, controller, object] = [guest, controller, name].map(String::clone);
            response.states.push(ReconcileState {
                key: Some(ReconcileKey { guest, controller, object }),
                reason: <&str>::from(reason).to_owned(),
                message,
                until: until.map(|until| format!("{until:.3}")).unwrap_or_default(),
                failures,
            });
        }
        response
    }

    /// How many objects there are, by controller and reason.
    pub(crate) fn counts(&self, now: Instant) -> BTreeMap<(String, &'static str), u64> {
        let mut counts = BTreeMap::new();
        for ([guest, controller, _], object) in self.select(&GateExplainRequest::default()) {
            let reason = self.reason(guest, object, now).into();
            *counts.entry((controller.clone(), reason)).or_default() += 1;
        }
        counts
    }

    /// The objects that a request asks about, each with its guest, controller and name.
    fn select<'a>(
        &'a self,
        request: &'a GateExplainRequest,
    ) -> impl Iterator<Item = ([&'a String; 3], &'a Object)> {
        matching(&self.objects, &request.guest).flat_map(move |(guest, controllers)| {
            matching(controllers, &request.controller).flat_map(move |(controller, objects)| {
                let objects = matching(objects, &request.object);
                objects.map(move |(name, object)| ([guest, controller, name], object))
            })
        })
    }
}
