//! Why a pull failed.

use crate::CacheError;

/// The class of a [`PullError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The reference is malformed, or the image is not one that we can read.
    Invalid,
    /// The cluster's image policy forbids the image.
    Forbidden,
    /// The registry accepted none of the logins.
    Denied,
    /// The registry has no such image.
    NotFound,
    /// No exchange with the registry was completed: no route, no trusted TLS, or a stall.
    Unreachable,
    /// The registry is throttling us, or failing.
    Unavailable,
    /// Content is truncated or does not match its digest.
    Corrupt,
    /// A stated limit was passed.
    TooLarge,
    /// Our own disk failed.
    Storage,
}

/// A failed pull. The message is complete, and holds no credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct PullError {
    kind: ErrorKind,
    message: String,
}

impl PullError {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn context(self, what: impl std::fmt::Display) -> Self {
        Self { kind: self.kind, message: format!("{what}: {}", self.message) }
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<CacheError> for PullError {
    fn from(error: CacheError) -> Self {
        Self::new(ErrorKind::Storage, error.to_string())
    }
}

/// A stranger's text, made fit for one line of a condition.
pub(crate) fn excerpt(text: &str) -> String {
    text.trim().chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Runs disk or CPU work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, PullError> + Send + 'static,
) -> Result<T, PullError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| PullError::new(ErrorKind::Storage, error.to_string()))?
}
