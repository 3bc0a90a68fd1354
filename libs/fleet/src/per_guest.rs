//! What a service keeps for each guest that its replica holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

/// A service's state by the guest's id, for its gRPC calls and gauges.
pub struct PerGuest<T>(RwLock<BTreeMap<String, Arc<T>>>);

/// Keeps a guest's state in its table until it is dropped.
#[must_use]
pub struct Registration<'a, T> {
    table: &'a PerGuest<T>,
    guest: &'a str,
    state: &'a Arc<T>,
}

impl<T> Default for PerGuest<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<T> PerGuest<T> {
    /// Adds a guest's state, in place of any that it has.
    pub fn register<'a>(&'a self, guest: &'a str, state: &'a Arc<T>) -> Registration<'a, T> {
        self.0.write().insert(guest.to_owned(), Arc::clone(state));
        Registration { table: self, guest, state }
    }

    /// The state of one guest, if this replica holds it.
    pub fn get(&self, guest: &str) -> Option<Arc<T>> {
        self.0.read().get(guest).cloned()
    }

    /// Every guest's id and state.
    pub(crate) fn entries(&self) -> BTreeMap<String, Arc<T>> {
        self.0.read().clone()
    }

    /// The state of every guest, in the order of their ids.
    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.read().values().cloned().collect()
    }
}

impl<T> Drop for Registration<'_, T> {
    fn drop(&mut self) {
        let mut table = self.table.0.write();
        // The guest may already be held again, with other credentials.
        if table.get(self.guest).is_some_and(|state| Arc::ptr_eq(state, self.state)) {
            table.remove(self.guest);
        }
    }
}
