use std::fmt::{self, Display};
use std::hash::Hash;
use std::time::Duration;

use crate::{Keys, Reads};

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

/// How a successful reconcile goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Nothing more until an input changes.
    Done,
    /// Run again after this long, or sooner if an input changes: a poll, an expiry.
    Again(Duration),
}

/// Why a reconcile failed. The text reaches logs and `towline gate explain`, so it holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
    pub(crate) retry: bool,
}

impl Failure {
    /// A failure that time may mend. `reason` is a stable name in CamelCase, and a metric label.
    pub fn retry(reason: &'static str, message: impl Display) -> Self {
        Self { reason, message: message.to_string(), retry: true }
    }

    /// A failure that only a change of the inputs can mend. It is not retried.
    pub fn stalled(reason: &'static str, message: impl Display) -> Self {
        Self { retry: false, ..Self::retry(reason, message) }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.message)
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.is_conflict() => {
                Self::retry("Conflict", status.message)
            }
            kube::Error::Api(status) => Self::retry("ApiError", status.message),
            other => Self::retry("ApiUnreachable", towline_server::describe(&other)),
        }
    }
}
