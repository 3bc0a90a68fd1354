//! What a controller must provide.

use std::fmt::Display;
use std::hash::Hash;

use crate::{Failure, Keys, Outcome, Reads};

/// A level-triggered controller for one guest.
pub trait Controller: Send + Sync + 'static {
    /// What it reconciles: an object's name, or a namespace. One key never runs twice at once.
    type Key: Clone + Eq + Hash + Display + Send + Sync + 'static;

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
