//! Records what a reconcile reads, so that a change to any of it wakes the same key.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

tokio::task_local! {
    /// The key whose reconcile is running on this task.
    pub(crate) static RECONCILING: Option<Arc<Changes>>;
}

/// Reads that wake nobody, for code outside a reconcile, such as a gRPC call or a gauge. A debug build panics if a
/// reconcile uses it.
pub const UNTRACKED: &Reads =
    &Reads { run: None, change: Change::None, status_change: Change::None };

/// What has changed for a key, from the least urgent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Change {
    #[default]
    None,
    /// Something that the reconcile may have caused itself. It wakes a key, but does not shorten a backoff.
    Child,
    /// An input. The key runs at once, and its failures are forgotten.
    Input,
}

/// The handle through which a reconcile reads. Whatever is read through it is an input: when that changes, the key runs
/// again at once.
///
/// The status of an object counts as a [child](Self::children), unless it is read [with its status](Self::with_status)
/// or [picked](crate::Store::pick). A status that the reconcile has written itself is no change at all.
#[derive(Clone)]
pub struct Reads {
    run: Option<Arc<Run>>,
    pub(crate) change: Change,
    pub(crate) status_change: Change,
}

struct Run {
    changes: Arc<Changes>,
    /// Dropping one ends the subscription.
    subscriptions: Mutex<Vec<(Change, Box<dyn Send>)>>,
}

impl Reads {
    pub(crate) fn new(changes: &Arc<Changes>) -> Self {
        let run = Run { changes: Arc::clone(changes), subscriptions: Mutex::default() };
        Self { run: Some(Arc::new(run)), change: Change::Input, status_change: Change::Child }
    }

    /// For what the reconcile itself makes. A change wakes a settled key, but a failing one keeps to its backoff,
    /// because it may have caused the change.
    #[must_use]
    pub fn children(&self) -> Self {
        Self { change: Change::Child, status_change: Change::Child, ..self.clone() }
    }

    /// For objects whose status is somebody else's, and an input like the rest of them.
    #[must_use]
    pub fn with_status(&self) -> Self {
        Self { status_change: self.change, ..self.clone() }
    }

    /// Waits until nothing that the key has read, in this run or the last, has changed for `quiet`. It gives up after
    /// `limit`. A reconcile calls it first, so that a burst of changes shares one write.
    pub async fn settled(&self, quiet: Duration, limit: Duration) {
        let wakes = || self.run.as_ref().map(|run| run.changes.pending.lock().wakes);
        let deadline = Instant::now() + limit;
        loop {
            let before = wakes();
            sleep(quiet).await;
            if wakes() == before || Instant::now() >= deadline {
                return;
            }
        }
    }

    /// Ends the subscriptions to children, which cannot wake a key during its backoff.
    pub(crate) fn forget_children(&self) {
        if let Some(run) = &self.run {
            run.subscriptions.lock().retain(|(change, _)| *change == Change::Input);
        }
    }

    /// Notes that the status at this resource version is the reconcile's own.
    pub(crate) fn wrote_status(&self, uid: &str, version: u64) {
        if let Some(run) = &self.run {
            run.changes.pending.lock().statuses.entry(uid.to_owned()).or_default().written =
                Some(version);
        }
    }
}

pub(crate) fn assert_outside_reconcile() {
    let is_reconciling = || RECONCILING.try_with(Option::is_some).unwrap_or_default();
    debug_assert!(!is_reconciling(), "a reconcile must read through its own Reads");
}

/// What has changed for one key since its last reconcile began.
pub(crate) struct Changes {
    pending: Mutex<Pending>,
    /// Queues the key, within a trace if one is given.
    wake: Box<dyn Fn(Option<String>) + Send + Sync>,
}

#[derive(Default)]
struct Pending {
    change: Change,
    /// How often the key has been woken.
    wakes: u64,
    /// By UID. A watch can deliver our own write before its answer does, so these are judged after the reconcile.
    statuses: HashMap<String, StatusVersions>,
}

#[derive(Default)]
struct StatusVersions {
    seen: Option<u64>,
    written: Option<u64>,
    change: Change,
}

/// Where a change comes from.
#[derive(Clone, Copy)]
pub(crate) enum Cause<'a> {
    /// An object came or went, or its metadata changed.
    Object,
    /// An object changed, but not its metadata. If it has a generation, which follows its spec, only its status did.
    Content { uid: &'a str, version: u64, has_generation: bool },
    /// A value in memory changed. If a reconcile did that, its own key is not woken.
    Value { traceparent: Option<&'a str> },
}

impl Changes {
    pub(crate) fn new(wake: impl Fn(Option<String>) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { pending: Mutex::default(), wake: Box::new(wake) })
    }

    /// The most urgent change. It must not be asked for while the key's reconcile runs.
    pub(crate) fn get(&self) -> Change {
        let Pending { change, statuses, .. } = &mut *self.pending.lock();
        let foreign =
            std::mem::take(statuses).into_values().filter(|status| status.seen > status.written);
        *change = foreign.map(|status| status.change).fold(*change, Change::max);
        *change
    }

    /// Like [`Self::get`], and starts afresh.
    pub(crate) fn take(&self) -> Change {
        self.get().max(std::mem::take(&mut self.pending.lock().change))
    }
}

/// The subscriptions to one source, whose events are of type `E`. A scope is the part of the source that was read.
pub(crate) struct Readers<E>(Arc<Mutex<BTreeMap<ReaderId, Reader<E>>>>);

/// The hash of a scope, and a serial number. Two scopes with one hash could cause only a needless comparison.
type ReaderId = (u64, u64);

struct Reader<E> {
    changes: Arc<Changes>,
    change: Change,
    status_change: Change,
    matters: Box<dyn FnMut(&E) -> bool + Send>,
}

struct Subscription<E>(Readers<E>, ReaderId);

impl<E> Default for Readers<E> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<E> Drop for Subscription<E> {
    fn drop(&mut self) {
        // The reader is dropped after the lock, because it may hold the last handle of a cache.
        let _reader = self.0.0.lock().remove(&self.1);
    }
}

impl<E: 'static> Readers<E> {
    /// Subscribes the key of `read` to the events in `scope` for which `matters` returns true.
    pub(crate) fn add(
        &self,
        read: &Reads,
        scope: &impl Hash,
        matters: impl FnMut(&E) -> bool + Send + 'static,
    ) {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let Some(run) = &read.run else { return assert_outside_reconcile() };
        let id = (Xxh3DefaultBuilder.hash_one(scope), SERIAL.fetch_add(1, Ordering::Relaxed));
        let (changes, matters) = (Arc::clone(&run.changes), Box::new(matters));
        let reader =
            Reader { changes, change: read.change, status_change: read.status_change, matters };
        self.0.lock().insert(id, reader);
        run.subscriptions
            .lock()
            .push((read.change, Box::new(Subscription(Self(Arc::clone(&self.0)), id))));
    }

    pub(crate) fn notify(&self, scope: &impl Hash, event: &E, cause: Cause<'_>) {
        let scope = Xxh3DefaultBuilder.hash_one(scope);
        let own = RECONCILING.try_with(Clone::clone).ok().flatten();
        for (_, reader) in self.0.lock().range_mut((scope, 0)..=(scope, u64::MAX)) {
            let is_own = own.as_ref().is_some_and(|own| Arc::ptr_eq(own, &reader.changes));
            if (reader.matters)(event) && !(is_own && matches!(cause, Cause::Value { .. })) {
                reader.wake(cause);
            }
        }
    }
}

impl<E> Reader<E> {
    fn wake(&self, cause: Cause<'_>) {
        let mut pending = self.changes.pending.lock();
        pending.wakes += 1;
        if let Cause::Content { uid, version, has_generation } = cause {
            let change = if has_generation { self.status_change } else { self.change };
            let status = pending.statuses.entry(uid.to_owned()).or_default();
            (status.seen, status.change) =
                (status.seen.max(Some(version)), status.change.max(change));
        } else {
            pending.change = pending.change.max(self.change);
        }
        drop(pending);
        let traceparent = if let Cause::Value { traceparent } = cause { traceparent } else { None };
        (self.changes.wake)(traceparent.map(str::to_owned));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_wait_to_settle_ends_after_a_quiet_period_or_at_its_limit() {
        let second = Duration::from_secs(1);
        for (changes, waited) in [(0, 2), (1, 4), (3, 6), (100, 10)] {
            let (readers, read) = (Readers::<()>::default(), Reads::new(&Changes::new(|_| {})));
            readers.add(&read, &(), |()| true);
            let burst = async {
                sleep(second / 2).await;
                for _ in 0..changes {
                    readers.notify(&(), &(), Cause::Object);
                    sleep(second).await;
                }
                std::future::pending().await
            };
            let start = Instant::now();
            tokio::select! { () = read.settled(2 * second, 10 * second) => {} () = burst => {} }
            assert_eq!(start.elapsed().as_secs(), waited, "{changes} changes");
        }
    }
}
