//! Who is running or queued, and what the controllers last reported of every object.

mod explain;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use opentelemetry::KeyValue;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;
use towline_controller::Hold;
use towline_proto::v1::ReconcileKey;

use crate::budget::{Budget, Limit, Ticket};

/// Past this, a controller's further objects get budgets but no explanation.
const MAX_OBJECTS_PER_CONTROLLER: usize = 200_000;

/// How a reconcile has left its object, as its controller reports that.
pub(crate) struct Report {
    pub(crate) hold: Hold,
    /// Until when the object is slowed because its inputs never settle.
    pub(crate) breaker: Instant,
    pub(crate) failures: u32,
    pub(crate) failure: String,
}

#[derive(Default)]
struct Object {
    last: Option<Report>,
    /// Its admission, from when it is asked for until the reconcile is reported.
    ticket: Option<Ticket>,
}

enum AdmissionState {
    Queued(oneshot::Sender<()>),
    Running { expires: Instant },
}

pub(crate) struct Ledger {
    /// By guest, controller and object.
    objects: BTreeMap<String, BTreeMap<String, BTreeMap<String, Object>>>,
    budget: Budget,
    admissions: HashMap<Ticket, AdmissionState>,
    admission_limit: Duration,
}

impl Ledger {
    fn object(&mut self, key: &ReconcileKey) -> Option<&mut Object> {
        let objects = self
            .objects
            .entry(key.guest.clone())
            .or_default()
            .entry(key.controller.clone())
            .or_default();
        if objects.len() >= MAX_OBJECTS_PER_CONTROLLER && !objects.contains_key(&key.object) {
            return None;
        }
        Some(objects.entry(key.object.clone()).or_default())
    }

    fn dispatch(&mut self, now: Instant) {
        while let Some(ticket) = self.budget.grant(now) {
            let running = AdmissionState::Running { expires: now + self.admission_limit };
            if let Some(AdmissionState::Queued(granted)) = self.admissions.insert(ticket, running) {
                let _ = granted.send(());
            }
        }
    }

    fn release(&mut self, ticket: Ticket, now: Instant) {
        self.admissions.remove(&ticket);
        self.budget.release(ticket);
        self.dispatch(now);
    }

    /// Ends the admissions that have expired, and says when something next will.
    fn tick(&mut self, now: Instant) -> Option<Instant> {
        let expiry = |state: &AdmissionState| {
            if let AdmissionState::Running { expires } = state { Some(*expires) } else { None }
        };
        for (ticket, _) in self
            .admissions
            .extract_if(|_, state| expiry(state).is_some_and(|expires| expires <= now))
        {
            self.budget.release(ticket);
        }
        self.dispatch(now);
        self.admissions.values().filter_map(expiry).chain(self.budget.next_opening(now)).min()
    }
}

/// A place in the queue or a running reconcile, given up when dropped.
pub(crate) struct Admission {
    ledger: SharedLedger,
    ticket: Ticket,
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.ledger.lock().release(self.ticket, Instant::now());
    }
}

#[derive(Clone)]
pub(crate) struct SharedLedger(Arc<(Mutex<Ledger>, Notify)>);

impl SharedLedger {
    pub(crate) fn start(each_guest: Limit, whole_fleet: Limit, admission_limit: Duration) -> Self {
        let budget = Budget::new(each_guest, whole_fleet);
        let ledger = Ledger {
            objects: BTreeMap::new(),
            budget,
            admissions: HashMap::new(),
            admission_limit,
        };
        let shared = Self(Arc::new((Mutex::new(ledger), Notify::new())));
        tokio::spawn(shared.clone().keep_time());
        let ledger = shared.clone();
        opentelemetry::global::meter("towline")
            .u64_observable_gauge("towline_gate_objects")
            .with_description("Objects that the gate knows, by why they run or wait.")
            .with_callback(move |gauge| {
                for ((controller, reason), count) in ledger.lock().census(Instant::now()) {
                    gauge.observe(
                        count,
                        &[KeyValue::new("controller", controller), KeyValue::new("reason", reason)],
                    );
                }
            })
            .build();
        shared
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.0.0.lock()
    }

    /// Only those who are queued need the clock, so it rests while nobody is.
    async fn keep_time(self) {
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
        let (mut ledger, now) = (self.lock(), Instant::now());
        let ticket = ledger.budget.enqueue(&key.guest);
        if let Some(object) = ledger.object(key) {
            object.ticket = Some(ticket);
        }
        let (grant, granted) = oneshot::channel();
        ledger.admissions.insert(ticket, AdmissionState::Queued(grant));
        ledger.dispatch(now);
        self.wake_if_queued(&ledger);
        (Admission { ledger: self.clone(), ticket }, granted)
    }

    /// `report` is `None` when the object is gone.
    pub(crate) fn report(&self, key: &ReconcileKey, report: Option<Report>, api_requests: u32) {
        let mut ledger = self.lock();
        ledger.budget.charge(&key.guest, api_requests, Instant::now());
        if report.is_some() {
            if let Some(object) = ledger.object(key) {
                *object = Object { last: report, ticket: None };
            }
        } else {
            let objects =
                ledger.objects.get_mut(&key.guest).and_then(|guest| guest.get_mut(&key.controller));
            objects.and_then(|objects| objects.remove(&key.object));
        }
        self.wake_if_queued(&ledger);
    }

    fn wake_if_queued(&self, ledger: &Ledger) {
        if ledger.budget.anyone_waits() {
            self.0.1.notify_one();
        }
    }

    pub(crate) fn forget_guest(&self, guest: &str) {
        let mut ledger = self.lock();
        ledger.objects.remove(guest);
        ledger.budget.forget(guest);
    }
}

#[cfg(test)]
mod tests;
