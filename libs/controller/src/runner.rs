//! The controller loop. One task owns all scheduling state; each reconcile is a task of its own.

use std::collections::{HashMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use opentelemetry::KeyValue;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::time::{DelayQueue, delay_queue};
use towline_proto::internal::v1::{ReconcileOutcome, ReportRequest};
use towline_proto::v1::ReconcileKey;
use tracing::Instrument;

use crate::history::{Ending, History, Hold};
use crate::metrics::METRICS;
use crate::{Controller, Failure, Fingerprint, Gate, Queue, Scope};

/// Longer waits are taken in steps, since the timer wheel has a limit.
const MAX_TIMER: Duration = Duration::from_hours(24);

#[derive(Default)]
struct Entry {
    history: History,
    /// Raised when the inputs moved during a run. If they then move back, the fingerprint alone would
    /// say that nothing happened, although the run may have seen the state in between.
    disturbed: u64,
    phase: Phase,
    traceparent: Option<String>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Waiting(delay_queue::Key),
    Ready,
    /// With the fingerprint that it began from, until a different one is seen.
    Running(Option<Fingerprint>),
}

struct Shared<C> {
    gate: Gate,
    scope: Scope,
    controller: Arc<C>,
}

pub(crate) struct Runner<C: Controller> {
    shared: Arc<Shared<C>>,
    entries: HashMap<C::Key, Entry>,
    /// In order of arrival, so that no key starves.
    ready: VecDeque<C::Key>,
    timers: DelayQueue<C::Key>,
    /// Each task gives its key's new history, or nothing if the key was gone before it could run.
    running: JoinSet<(C::Key, Option<History>)>,
    farewells: JoinSet<()>,
}

impl<C: Controller> Runner<C> {
    pub(crate) fn new(gate: Gate, scope: Scope, controller: Arc<C>) -> Self {
        Self {
            shared: Arc::new(Shared { gate, scope, controller }),
            entries: HashMap::new(),
            ready: VecDeque::new(),
            timers: DelayQueue::new(),
            running: JoinSet::new(),
            farewells: JoinSet::new(),
        }
    }

    pub(crate) async fn run(mut self, queue: Queue<C::Key>) {
        loop {
            tokio::select! {
                events = queue.take() => for (key, traceparent) in events {
                    if !self.consider(&key, traceparent) {
                        METRICS.dropped.add(1, &[KeyValue::new("controller", C::NAME)]);
                    }
                    tokio::task::coop::consume_budget().await;
                },
                Some(expired) = self.timers.next() => {
                    let key = expired.into_inner();
                    if let Some(entry) = self.entries.get_mut(&key) {
                        entry.phase = Phase::Idle;
                    }
                    self.consider(&key, None);
                }
                Some(Ok((key, history))) = self.running.join_next() => self.finish(&key, history),
                Some(_) = self.farewells.join_next() => {}
            }
            self.start_ready();
        }
    }

    /// Looks at a key again, and says whether that leads to a run.
    fn consider(&mut self, key: &C::Key, traceparent: Option<String>) -> bool {
        let current = self.shared.controller.fingerprint(key);
        if current.is_none() && !self.entries.contains_key(key) {
            return false;
        }
        let entry = self.entries.entry(key.clone()).or_default();
        let runs = match (&mut entry.phase, current) {
            (Phase::Ready, _) => true,
            (Phase::Running(began), _) => {
                if began.take_if(|began| Some(*began) != current).is_some() {
                    entry.disturbed += 1;
                }
                began.is_none()
            }
            (phase, _) => {
                if let Phase::Waiting(timer) = std::mem::take(phase) {
                    self.timers.remove(&timer);
                }
                let Some(current) = current else { return self.forget(key) };
                let now = Instant::now();
                let hold = entry.history.hold(current.child(&entry.disturbed), now);
                match hold.map(Hold::until) {
                    None => {
                        entry.phase = Phase::Ready;
                        self.ready.push_back(key.clone());
                    }
                    Some(Some(until)) => {
                        entry.phase = Phase::Waiting(
                            self.timers.insert_at(key.clone(), until.min(now + MAX_TIMER)),
                        );
                    }
                    Some(None) => {}
                }
                hold.is_none()
            }
        };
        if runs && entry.traceparent.is_none() {
            entry.traceparent = traceparent;
        }
        runs
    }

    fn forget(&mut self, key: &C::Key) -> bool {
        self.entries.remove(key);
        self.shared.controller.forget(key);
        let report = ReportRequest {
            key: Some(self.shared.name(key)),
            outcome: ReconcileOutcome::Gone.into(),
            ..ReportRequest::default()
        };
        let gate = self.shared.gate.clone();
        self.farewells.spawn(async move { gate.report(report).await });
        false
    }

    fn start_ready(&mut self) {
        while self.running.len() < C::WORKERS
            && let Some(key) = self.ready.pop_front()
        {
            let Some(entry) = self.entries.get_mut(&key) else { continue };
            let Some(fingerprint) = self.shared.controller.fingerprint(&key) else {
                self.forget(&key);
                continue;
            };
            entry.phase = Phase::Running(Some(fingerprint));
            let mut span = tracing::info_span!(
                parent: None,
                "reconcile",
                otel.name = format!("reconcile {}", C::NAME),
                guest = self.shared.scope.guest,
                controller = C::NAME,
                object = %key,
            );
            if let Some(parent) = entry.traceparent.take() {
                span = towline_server::trace::follow(span, &parent);
            }
            let (shared, history, fingerprint) =
                (Arc::clone(&self.shared), entry.history, fingerprint.child(&entry.disturbed));
            let attempt = async move {
                let history = shared.attempt(&key, history, fingerprint).await;
                (key, history)
            };
            self.running.spawn(attempt.instrument(span));
        }
    }

    fn finish(&mut self, key: &C::Key, history: Option<History>) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        entry.phase = Phase::Idle;
        entry.history = history.unwrap_or(entry.history);
        self.consider(key, None);
    }
}

impl<C: Controller> Shared<C> {
    /// The name by which the gate knows a key.
    fn name(&self, key: &C::Key) -> ReconcileKey {
        ReconcileKey {
            guest: self.scope.guest.clone(),
            controller: C::NAME.into(),
            object: key.to_string(),
        }
    }

    async fn attempt(
        &self,
        key: &C::Key,
        mut history: History,
        fingerprint: Fingerprint,
    ) -> Option<History> {
        let controller = KeyValue::new("controller", C::NAME);
        let admission = self.gate.admit(self.name(key)).await;
        if admission.is_none() {
            METRICS.ungated.add(1, std::slice::from_ref(&controller));
        }
        let Some(_work) = self.gate.shutdown.begin_work() else {
            return std::future::pending().await;
        };
        // The key may have gone while it waited for the budgets.
        let _ = self.controller.fingerprint(key)?;

        let start = Instant::now();
        let result = AssertUnwindSafe(self.controller.reconcile(key)).catch_unwind().await;
        let result = result.unwrap_or_else(|_| {
            Err(Failure::retry("Panic", "this is a bug in Towline; see its log"))
        });
        let (ending, now) = (Ending::from(&result), Instant::now());
        let hold = history.finish(fingerprint, ending, now);
        let (outcome, label) = match ending {
            Ending::Done => (ReconcileOutcome::Done, "success"),
            Ending::Again(_) => (ReconcileOutcome::Again, "success"),
            Ending::Failed => (ReconcileOutcome::Failed, "failure"),
            Ending::Stalled => (ReconcileOutcome::Stalled, "stalled"),
        };
        let failure = result.err();
        let reason = failure.as_ref().map_or("", |failure| failure.reason);
        if let Some(failure) = &failure {
            tracing::warn!(
                reason,
                error = failure.message,
                retry = failure.retry,
                "reconcile failed"
            );
        }
        METRICS.duration.record(start.elapsed().as_secs_f64(), std::slice::from_ref(&controller));
        METRICS.reconciles.add(
            1,
            &[controller, KeyValue::new("outcome", label), KeyValue::new("reason", reason)],
        );
        let millis_of = |hold: Option<Hold>| {
            let length = hold.and_then(Hold::until).map_or(Duration::ZERO, |until| until - now);
            length.as_millis().try_into().unwrap_or(u64::MAX)
        };
        let report = ReportRequest {
            key: Some(self.name(key)),
            outcome: outcome.into(),
            delay_millis: millis_of(Some(hold)),
            breaker_millis: millis_of(history.churning(now)),
            failures: history.failures(),
            failure: failure
                .map(|failure| format!("{:.1024}", failure.to_string()))
                .unwrap_or_default(),
            api_requests: self.scope.api_requests.swap(0, Ordering::Relaxed),
        };
        self.gate.report(report).await;
        Some(history)
    }
}

#[cfg(test)]
mod tests;
