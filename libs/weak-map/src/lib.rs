//! A map whose values live only while they are in use, so that concurrent users of one key share one value.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// A map that does not keep its values alive.
#[derive(Debug)]
pub struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    /// The value under `key`, if anybody still holds it.
    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().get(key)?.upgrade()
    }

    /// The value under `key`, or else the one that `make` returns. `make` must not use this map.
    pub fn get_or_insert_with(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut values = self.0.lock();
        values.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let value = Arc::new(make());
            values.retain(|_, value| value.strong_count() > 0);
            values.insert(key, Arc::downgrade(&value));
            value
        })
    }

    /// Makes the next user of `key` start with a new value.
    pub fn remove(&self, key: &K) {
        self.0.lock().remove(key);
    }

    /// The number of values that are in use.
    pub fn count(&self) -> usize {
        self.0.lock().values().filter(|value| value.strong_count() > 0).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_until_its_last_user_drops_it() {
        let map = WeakMap::default();
        let first = map.get_or_insert_with("key", || 1);
        assert_eq!((*map.get_or_insert_with("key", || 2), map.count()), (1, 1));
        drop(first);
        assert_eq!((map.get(&"key"), map.count()), (None, 0));
        assert_eq!(*map.get_or_insert_with("key", || 3), 3);
    }
}
