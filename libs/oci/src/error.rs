//! Why a pull failed.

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
    /// Our own disk failed, or the guest's budget for it is spent.
    Storage,
}

/// A failed pull. The message is complete, and holds no credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct PullError {
    kind: ErrorKind,
    message: String,
    is_outage: bool,
}

impl PullError {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let is_outage = matches!(kind, ErrorKind::Unreachable | ErrorKind::Unavailable);
        Self { kind, message: message.into(), is_outage }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn too_large(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::TooLarge, message)
    }

    /// The failure of an image's sources together, with a `hint` after their messages.
    pub(crate) fn of_all(failures: &[Self], hint: Option<String>) -> Self {
        // An image is gone only if every source says so.
        let kind = failures.iter().map(Self::kind).find(|kind| *kind != ErrorKind::NotFound);
        let causes: Vec<_> = failures.iter().map(Self::to_string).chain(hint).collect();
        Self {
            kind: kind.unwrap_or(ErrorKind::NotFound),
            message: causes.join("; "),
            is_outage: failures.iter().any(Self::is_outage),
        }
    }

    pub(crate) fn context(self, what: impl std::fmt::Display) -> Self {
        Self { message: format!("{what}: {}", self.message), ..self }
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the registry or one of its mirrors gave no answer about the image, because it is down, failing or out
    /// of reach.
    pub fn is_outage(&self) -> bool {
        self.is_outage
    }
}

/// Shortens untrusted text and removes its control characters, so that it fits one line of a condition.
pub(crate) fn excerpt(text: &str) -> String {
    text.trim().chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Runs disk or CPU work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, PullError> + Send + 'static,
) -> Result<T, PullError> {
    towline_budget::spawn_blocking(work)
        .await
        .map_err(|error| PullError::new(ErrorKind::Storage, error.to_string()))?
}
