//! Which keys a controller has.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use kube::Resource;
use kube::core::ObjectMeta;
use parking_lot::Mutex;

use crate::queue::Queue;
use crate::{ObjectKey, Store, Tracked};

/// An object with this annotation is reconciled within the trace that it names.
pub const TRACEPARENT: &str = "towline.dev/traceparent";

type Source<K> = Box<dyn Fn(&K) -> bool + Send + Sync>;

/// Where a controller's keys come from. A key exists for as long as one of its sources has it.
pub struct Keys<K> {
    pub(crate) queue: Queue<K>,
    sources: Vec<Source<K>>,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> Keys<K> {
    pub(crate) fn new() -> Self {
        Self { queue: Queue::default(), sources: Vec::new() }
    }

    pub(crate) fn contains(&self, key: &K) -> bool {
        self.sources.iter().any(|has| has(key))
    }

    /// Adds a key that always exists.
    pub fn always(&mut self, key: K) {
        self.queue.notify(key.clone(), None);
        self.sources.push(Box::new(move |other| *other == key));
    }

    /// Adds the key that `key_of` gives for each object of a cache, even for one that cannot be decoded.
    pub fn map<R: Resource + 'static>(
        &mut self,
        store: &Store<R>,
        key_of: fn(&ObjectMeta) -> Option<K>,
    ) {
        self.follow(store, key_of, |_| None);
    }

    /// Adds the scopes of a tracked value. `all` lists them now, and `has` says whether one exists.
    pub fn scopes<T: Send + Sync + 'static>(
        &mut self,
        tracked: &Arc<Tracked<T, K>>,
        all: fn(&T) -> Vec<K>,
        has: fn(&T, &K) -> bool,
    ) {
        let (queue, tracked) = (self.queue.clone(), Arc::clone(tracked));
        tracked.listeners.lock().push(Box::new(move |key| queue.notify(key.clone(), None)));
        for key in all(&tracked.untracked()) {
            self.queue.notify(key, None);
        }
        self.sources.push(Box::new(move |key| has(&tracked.untracked(), key)));
    }

    fn follow<R: Resource + 'static>(
        &mut self,
        store: &Store<R>,
        key_of: fn(&ObjectMeta) -> Option<K>,
        traceparent: fn(&ObjectMeta) -> Option<String>,
    ) {
        // The count is signed, because the events of two threads can arrive in either order.
        let counts = Arc::new(Mutex::new(HashMap::<K, i64>::new()));
        let (queue, known) = (self.queue.clone(), Arc::clone(&counts));
        store.on_metadata(move |old, new| {
            let mut counts = counts.lock();
            for (metadata, step) in [(new, 1), (old, -1)] {
                let Some(key) = metadata.and_then(key_of) else { continue };
                let count = counts.remove(&key).unwrap_or_default() + step;
                counts.extend((count != 0).then(|| (key.clone(), count)));
                queue.notify(key, new.and_then(traceparent));
            }
        });
        self.sources.push(Box::new(move |key| known.lock().contains_key(key)));
    }
}

impl Keys<ObjectKey> {
    /// Adds a key for each object of a cache.
    pub fn objects<R: Resource + 'static>(&mut self, store: &Store<R>) {
        let traceparent =
            |metadata: &ObjectMeta| metadata.annotations.as_ref()?.get(TRACEPARENT).cloned();
        self.follow(store, |metadata| Some(ObjectKey::of(metadata)), traceparent);
    }
}
