//! What a controller must provide.

use std::fmt::Display;
use std::hash::Hash;

use futures::future::BoxFuture;

use crate::{Failure, Keys, Outcome, Reads};

/// What a controller's keys must be able to do.
pub trait Key: Clone + Eq + Hash + Display + Send + Sync + 'static {}

impl<K: Clone + Eq + Hash + Display + Send + Sync + 'static> Key for K {}

/// A level-triggered controller for one guest.
pub trait Controller: Send + Sync + 'static {
    /// What it reconciles: an object's name, or a namespace. One key never runs twice at once.
    type Key: Key;

    /// What [`Self::inputs`] hands to [`Self::reconcile`].
    type Inputs: Send;

    /// Its name in logs, metrics and `towline gate explain`.
    const NAME: &'static str;
    /// How many keys may run at once, before the gate's budgets.
    const WORKERS: usize = 32;

    /// Says where its keys come from.
    fn keys(&self, keys: &mut Keys<Self::Key>);

    /// Reads enough to tell whether there is anything to reconcile. It is called after every change, so it must be quick.
    fn inputs(&self, key: &Self::Key, read: &Reads) -> Option<Self::Inputs>;

    /// Brings the key to its desired state. Whatever else it reads through `read` is an input too. On failure it sets a
    /// condition before it returns.
    fn reconcile(
        &self,
        key: &Self::Key,
        inputs: Self::Inputs,
        read: &Reads,
    ) -> impl Future<Output = Result<Outcome, Failure>> + Send;

    /// Called when a key that had something to reconcile no longer has.
    fn forget(&self, _key: &Self::Key) {}
}

/// A [`Controller`] as the loop calls it, so that the loop is compiled once for each type of key.
pub(crate) trait DynController<K>: Send + Sync {
    fn keys(&self, keys: &mut Keys<K>);

    fn has_work(&self, key: &K, read: &Reads) -> bool;

    /// Reconciles the key, unless it has nothing to reconcile.
    fn attempt<'a>(
        &'a self,
        key: &'a K,
        read: &'a Reads,
    ) -> BoxFuture<'a, Option<Result<Outcome, Failure>>>;

    fn forget(&self, key: &K);
}

impl<C: Controller> DynController<C::Key> for C {
    fn keys(&self, keys: &mut Keys<C::Key>) {
        Controller::keys(self, keys);
    }

    fn has_work(&self, key: &C::Key, read: &Reads) -> bool {
        self.inputs(key, read).is_some()
    }

    fn attempt<'a>(
        &'a self,
        key: &'a C::Key,
        read: &'a Reads,
    ) -> BoxFuture<'a, Option<Result<Outcome, Failure>>> {
        Box::pin(async move { Some(self.reconcile(key, self.inputs(key, read)?, read).await) })
    }

    fn forget(&self, key: &C::Key) {
        Controller::forget(self, key);
    }
}
