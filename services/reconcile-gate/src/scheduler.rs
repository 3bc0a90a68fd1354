//! Queues reconciles, and admits each one when the budgets allow it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;
use towline_proto::v1::ReconcileKey;
use towline_server::Tasks;
use towline_server::metrics;

use crate::budget::{Budget, Limit, Ticket};
use crate::state::{AdmissionState, Object, Report, State};

/// A queued or running reconcile. Dropping it frees its part of the budgets.
pub(crate) struct Admission {
    scheduler: Scheduler,
    ticket: Ticket,
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.scheduler.lock().release(self.ticket, Instant::now());
    }
}

#[derive(Clone)]
pub(crate) struct Scheduler(Arc<(Mutex<State>, Notify)>);

impl Scheduler {
    pub(crate) fn start(
        each_guest: Limit,
        whole_fleet: Limit,
        admission_limit: Duration,
        tasks: &Tasks,
    ) -> Self {
        let budget = Budget::new(each_guest, whole_fleet);
        let state =
            State { objects: BTreeMap::new(), budget, admissions: HashMap::new(), admission_limit };
        let shared = Self(Arc::new((Mutex::new(state), Notify::new())));
        tasks.spawn_lasting("the gate's timer", shared.clone().run_timer());
        let scheduler = shared.clone();
        metrics::GATE_OBJECTS.observe(move |observe| {
            for ((controller, reason), count) in scheduler.lock().counts(Instant::now()) {
                observe(count, &[("controller", &controller), ("reason", reason)]);
            }
        });
        shared
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.0.lock()
    }

    /// Admits queued reconciles as admissions expire and rate limits allow. It sleeps while none is queued.
    async fn run_timer(self) {
        loop {
            let next = self.lock().tick(Instant::now());
            let queued = self.0.1.notified();
            match next {
                Some(next) => drop(tokio::time::timeout_at(next, queued).await),
                None => queued.await,
            }
        }
    }

    /// Queues a reconcile. The receiver resolves when the budgets allow it to run.
    pub(crate) fn admit(&self, key: &ReconcileKey) -> (Admission, oneshot::Receiver<()>) {
        let (mut state, now) = (self.lock(), Instant::now());
        let ticket = state.budget.enqueue(&key.guest);
        if let Some(object) = state.object(key) {
            object.ticket = Some(ticket);
        }
        let (grant, granted) = oneshot::channel();
        state.admissions.insert(ticket, AdmissionState::Queued(grant));
        state.dispatch(now);
        self.wake_if_queued(&state);
        (Admission { scheduler: self.clone(), ticket }, granted)
    }

    /// `report` is `None` when the object is gone.
    pub(crate) fn report(&self, key: &ReconcileKey, report: Option<Report>, api_requests: u32) {
        let mut state = self.lock();
        state.budget.charge(&key.guest, api_requests, Instant::now());
        if report.is_some() {
            if let Some(object) = state.object(key) {
                *object = Object { last: report, ticket: None };
            }
        } else {
            let objects =
                state.objects.get_mut(&key.guest).and_then(|guest| guest.get_mut(&key.controller));
            objects.and_then(|objects| objects.remove(&key.object));
        }
        self.wake_if_queued(&state);
    }

    fn wake_if_queued(&self, state: &State) {
        if state.budget.anyone_waits() {
            self.0.1.notify_one();
        }
    }

    pub(crate) fn forget_guest(&self, guest: &str) {
        let mut state = self.lock();
        state.objects.remove(guest);
        state.budget.forget(guest);
    }
}

#[cfg(test)]
mod tests;
