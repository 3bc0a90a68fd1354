//! A value in memory that reconciles read like a cache.

use std::hash::Hash;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::reads::{Cause, Readers, Reads, assert_outside_reconcile};

type Listener<S> = Box<dyn Fn(&S) + Send + Sync>;

/// A value that is an input of reconciles, such as the state of a catalog. A large one is read and changed in parts,
/// which are named by scopes of type `S`.
pub struct Tracked<T, S = ()> {
    value: watch::Sender<T>,
    readers: Readers<T>,
    pub(crate) listeners: Mutex<Vec<Listener<S>>>,
}

impl<T: Default, S> Default for Tracked<T, S> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T, S> Tracked<T, S> {
    /// Starts with this value.
    pub fn new(value: T) -> Self {
        Self {
            value: watch::Sender::new(value),
            readers: Readers::default(),
            listeners: Mutex::default(),
        }
    }

    /// The whole value, for code outside a reconcile.
    pub fn untracked(&self) -> watch::Ref<'_, T> {
        assert_outside_reconcile();
        self.value.borrow()
    }

    /// The whole value and its updates, for code outside a reconcile.
    pub fn watch_untracked(&self) -> watch::Receiver<T> {
        assert_outside_reconcile();
        self.value.subscribe()
    }

    /// Ticks on every update that names a scope.
    pub fn changes(&self) -> watch::Receiver<impl Send + Sync + use<T, S>>
    where
        T: Send + Sync,
    {
        self.value.subscribe()
    }
}

impl<T: 'static, S: Hash> Tracked<T, S> {
    /// Reads a view of one scope. The key is woken when an update of that scope makes the view differ.
    pub fn pick_in<V>(&self, read: &Reads, scope: &S, view: impl Fn(&T) -> V + Send + 'static) -> V
    where
        V: Clone + PartialEq + Send + 'static,
    {
        let value = self.value.borrow();
        let picked = view(&value);
        let mut last = picked.clone();
        self.readers
            .add(read, scope, move |value| std::mem::replace(&mut last, view(value)) != last);
        picked
    }

    /// Edits the value. `edit` returns the scopes that it may have changed. The reconciles that result join the trace
    /// of `traceparent`.
    pub fn update_in<I: IntoIterator<Item = S>>(
        &self,
        traceparent: Option<&str>,
        edit: impl FnOnce(&mut T) -> I,
    ) {
        let mut scopes = Vec::new();
        self.value.send_if_modified(|value| {
            scopes.extend(edit(value));
            for scope in &scopes {
                self.readers.notify(scope, value, Cause::Value { traceparent });
            }
            !scopes.is_empty()
        });
        for listener in &*self.listeners.lock() {
            scopes.iter().for_each(listener);
        }
    }
}

impl<T: 'static> Tracked<T> {
    /// Reads a view of the value. The key is woken when an update makes the view differ.
    pub fn pick<V>(&self, read: &Reads, view: impl Fn(&T) -> V + Send + 'static) -> V
    where
        V: Clone + PartialEq + Send + 'static,
    {
        self.pick_in(read, &(), view)
    }

    /// Edits the value. The reconciles that result join the current trace.
    pub fn update(&self, edit: impl FnOnce(&mut T)) {
        self.update_in(towline_server::trace::traceparent().as_deref(), |value| {
            edit(value);
            [()]
        });
    }
}
