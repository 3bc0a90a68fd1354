use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// The keys whose inputs may have changed. Events for one key merge, so it holds each key at most once.
pub(crate) struct Queue<K>(Arc<Shared<K>>);

struct Shared<K> {
    pending: Mutex<Pending<K>>,
    wake: Notify,
}

struct Pending<K> {
    order: Vec<K>,
    traces: HashMap<K, Option<String>>,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let pending = Pending { order: Vec::new(), traces: HashMap::new() };
        Self(Arc::new(Shared { pending: Mutex::new(pending), wake: Notify::new() }))
    }
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K: Clone + Eq + Hash> Queue<K> {
    /// Has the loop look at `key` again. A reconcile that results joins the trace of `traceparent`.
    pub(crate) fn notify(&self, key: K, traceparent: Option<String>) {
        let Pending { order, traces } = &mut *self.0.pending.lock();
        match traces.entry(key) {
            Entry::Occupied(mut entry) if entry.get().is_none() => *entry.get_mut() = traceparent,
            Entry::Occupied(_) => {}
            Entry::Vacant(entry) => {
                order.push(entry.key().clone());
                entry.insert(traceparent);
            }
        }
        self.0.wake.notify_one();
    }

    /// Waits for keys, and takes them in order of arrival.
    pub(crate) async fn take(&self) -> Vec<(K, Option<String>)> {
        self.0.wake.notified().await;
        let Pending { order, traces } = &mut *self.0.pending.lock();
        let mut traces = std::mem::take(traces);
        std::mem::take(order).into_iter().filter_map(|key| traces.remove_entry(&key)).collect()
    }
}
