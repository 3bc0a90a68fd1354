//! The controller loop. One task owns all scheduling state; each reconcile is a task of its own.

use std::collections::{HashMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio::task::{JoinError, JoinSet};
use tokio::time::Instant;
use tokio_util::time::{DelayQueue, delay_queue};
use towline_budget::Budget;
use towline_proto::internal::v1::{ReconcileOutcome, ReportRequest};
use towline_proto::v1::ReconcileKey;
use towline_server::metrics;
use tracing::Instrument;

use crate::controller::{DynController, Key};
use crate::history::{Ending, History, Hold};
use crate::reads::{Change, Changes, RECONCILING};
use crate::{Controller, Failure, Gate, Keys, Reads, Target};

/// Longer waits are taken in steps, since the timer wheel has a limit.
const MAX_TIMER: Duration = Duration::from_hours(24);

struct Entry {
    /// `None` while the key has nothing to reconcile.
    history: Option<History>,
    changes: Arc<Changes>,
    /// Keeps the subscriptions of the last run, which last until the next has made its own.
    reads: Option<Reads>,
    phase: Phase,
    traceparent: Option<String>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Waiting(delay_queue::Key),
    Ready,
    Running,
    Finished,
}

/// A key's new history, and what its run has read.
type Finished = (History, Reads);

struct Shared<K> {
    gate: Gate,
    target: Target,
    name: &'static str,
    workers: usize,
    controller: Arc<dyn DynController<K>>,
}

struct Runner<K> {
    shared: Arc<Shared<K>>,
    keys: Keys<K>,
    entries: HashMap<K, Entry>,
    /// In order of arrival, so that no key starves.
    ready: VecDeque<K>,
    timers: DelayQueue<K>,
    /// A task gives nothing if its key had nothing left to reconcile when its turn came.
    running: JoinSet<(K, Option<Finished>)>,
    gone_reports: JoinSet<()>,
}

impl Gate {
    /// Runs `controller` until this future is dropped.
    pub async fn run<C: Controller>(&self, target: Target, controller: Arc<C>) {
        Runner::new(self.clone(), target, controller).run().await;
    }
}

impl<K: Key> Runner<K> {
    fn new<C: Controller<Key = K>>(gate: Gate, target: Target, controller: Arc<C>) -> Self {
        let shared = Shared { gate, target, name: C::NAME, workers: C::WORKERS, controller };
        let mut keys = Keys::new();
        shared.controller.keys(&mut keys);
        Self {
            keys,
            shared: Arc::new(shared),
            entries: HashMap::new(),
            ready: VecDeque::new(),
            timers: DelayQueue::new(),
            running: JoinSet::new(),
            gone_reports: JoinSet::new(),
        }
    }

    async fn run(mut self) {
        let queue = self.keys.queue.clone();
        loop {
            tokio::select! {
                events = queue.take() => for (key, traceparent) in events {
                    if !self.consider(&key, traceparent) {
                        metrics::EVENTS_DROPPED.increment(&[("controller", self.shared.name)]);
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
                Some(ended) = self.running.join_next() => match ended.map_err(JoinError::try_into_panic) {
                    Ok((key, finished)) => self.finish(&key, finished),
                    // The key would stay running for ever, so the supervisor is left to start the controller again.
                    Err(Ok(panic)) => std::panic::resume_unwind(panic),
                    Err(Err(_)) => {}
                },
                Some(_) = self.gone_reports.join_next() => {}
            }
            self.start_ready();
        }
    }

    /// Looks at a key again, and says whether that may lead to a run.
    fn consider(&mut self, key: &K, traceparent: Option<String>) -> bool {
        let entry = self.entries.entry(key.clone()).or_insert_with(|| {
            let (queue, key) = (self.keys.queue.clone(), key.clone());
            let changes = Changes::new(move |traceparent| queue.notify(key.clone(), traceparent));
            Entry { history: None, changes, reads: None, phase: Phase::Idle, traceparent: None }
        });
        if !matches!(entry.phase, Phase::Ready | Phase::Running) {
            let has_just_run = matches!(entry.phase, Phase::Finished);
            if let Phase::Waiting(timer) = std::mem::take(&mut entry.phase) {
                self.timers.remove(&timer);
            }
            let (change, now) = (entry.changes.get(), Instant::now());
            let hold = entry.history.and_then(|history| history.hold(change, now));
            // A run's own status write is no change, but it may have left nothing to reconcile.
            if has_just_run || change != Change::None || hold.is_none() {
                let read = Reads::new(&entry.changes);
                let has_work = || self.shared.controller.has_work(key, &read);
                if !RECONCILING.sync_scope(Some(Arc::clone(&entry.changes)), has_work) {
                    entry.reads = Some(read);
                    self.forget(key);
                    return false;
                }
            }
            if let Some(hold) = hold {
                if let Some(until) = hold.until() {
                    let timer = self.timers.insert_at(key.clone(), until.min(now + MAX_TIMER));
                    entry.phase = Phase::Waiting(timer);
                }
                return false;
            }
            entry.phase = Phase::Ready;
            self.ready.push_back(key.clone());
        }
        entry.traceparent = entry.traceparent.take().or(traceparent);
        true
    }

    /// A key that still exists stays subscribed to whatever showed that it has nothing to reconcile.
    fn forget(&mut self, key: &K) {
        let history = self.entries.get_mut(key).and_then(|entry| entry.history.take());
        if !self.keys.contains(key) {
            self.entries.remove(key);
        }
        if history.is_none() {
            return;
        }
        self.shared.controller.forget(key);
        let report = ReportRequest {
            key: Some(self.shared.gate_key(key)),
            outcome: ReconcileOutcome::Gone.into(),
            ..ReportRequest::default()
        };
        let gate = self.shared.gate.clone();
        self.gone_reports.spawn(async move { gate.report(report).await });
    }

    fn start_ready(&mut self) {
        while self.running.len() < self.shared.workers
            && let Some(key) = self.ready.pop_front()
        {
            let Some(entry) = self.entries.get_mut(&key) else { continue };
            entry.phase = Phase::Running;
            let mut span = tracing::info_span!(
                parent: None,
                "reconcile",
                otel.name = format!("reconcile {}", self.shared.name),
                guest = self.shared.target.guest,
                controller = self.shared.name,
                object = %key,
            );
            if let Some(parent) = entry.traceparent.take() {
                span = towline_server::trace::follow(span, &parent);
            }
            let (shared, changes) = (Arc::clone(&self.shared), Arc::clone(&entry.changes));
            let history = entry.history.unwrap_or_default();
            let attempt = async move {
                let finished = shared.attempt(&key, history, changes).await;
                (key, finished)
            };
            self.running.spawn(Budget::current().run(attempt.instrument(span)));
        }
    }

    fn finish(&mut self, key: &K, finished: Option<Finished>) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        entry.phase = Phase::Finished;
        match finished {
            Some((history, reads)) => (entry.history, entry.reads) = (Some(history), Some(reads)),
            None => self.forget(key),
        }
        if !self.consider(key, None)
            && let Some(entry) = self.entries.get_mut(key)
        {
            entry.traceparent = None;
        }
    }
}

impl<K: Key> Shared<K> {
    /// The name by which the gate knows a key.
    fn gate_key(&self, key: &K) -> ReconcileKey {
        ReconcileKey {
            guest: self.target.guest.clone(),
            controller: self.name.into(),
            object: key.to_string(),
        }
    }

    async fn attempt(
        &self,
        key: &K,
        mut history: History,
        changes: Arc<Changes>,
    ) -> Option<Finished> {
        let controller = ("controller", self.name);
        let admission = self.gate.admit(self.gate_key(key)).await;
        if admission.is_none() {
            metrics::RECONCILES_UNGATED.increment(&[controller]);
        }
        let Some(_work) = self.gate.shutdown.begin_work() else {
            return std::future::pending().await;
        };
        let (change, read, start) = (changes.take(), Reads::new(&changes), Instant::now());
        let run = RECONCILING.scope(Some(changes), self.controller.attempt(key, &read));
        let panicked =
            |_| Some(Err(Failure::retry("Panic", "this is a bug in Towline; see its log")));
        let result = AssertUnwindSafe(run).catch_unwind().await.unwrap_or_else(panicked)?;
        let (ending, now) = (Ending::from(&result), Instant::now());
        let hold = history.finish(change, ending, now);
        if ending == Ending::Failed {
            read.forget_children();
        }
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
        metrics::RECONCILE_DURATION.record(start.elapsed(), &[controller]);
        metrics::RECONCILES.increment(&[controller, ("outcome", label), ("reason", reason)]);
        let millis_of = |hold: Option<Hold>| {
            let length = hold.and_then(Hold::until).map_or(Duration::ZERO, |until| until - now);
            length.as_millis().try_into().unwrap_or(u64::MAX)
        };
        let report = ReportRequest {
            key: Some(self.gate_key(key)),
            outcome: outcome.into(),
            delay_millis: millis_of(Some(hold)),
            breaker_millis: millis_of(history.churning(now)),
            failures: history.failures(),
            failure: failure
                .map(|failure| format!("{:.1024}", failure.to_string()))
                .unwrap_or_default(),
            api_requests: self.target.api_requests.swap(0, Ordering::Relaxed),
        };
        self.gate.report(report).await;
        Some((history, read))
    }
}

#[cfg(test)]
mod tests;
