//! How a reconcile ends.

use std::fmt::{self, Display};
use std::time::Duration;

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
