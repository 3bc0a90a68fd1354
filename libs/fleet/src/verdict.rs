//! Whether Towline writes to a cluster, and why.

/// The reason of a [`Verdict`]. Its names appear in Guests' conditions and in replicas' Leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum ManagedReason {
    /// This installation holds the record, and writes.
    Managing,
    /// The Guest's mode is Observe.
    Observing,
    /// OLM's catalog-operator manages the cluster.
    #[strum(serialize = "OLMIsRunning")]
    OlmIsRunning,
    /// Another installation of Towline holds the record.
    AnotherInstallation,
    /// The cluster has not yet shown who manages it, so writes wait.
    Unconfirmed,
    /// The record cannot be written, so writes wait.
    RecordNotWritten,
}

impl ManagedReason {
    /// Its stable name.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether Towline writes. `None` while that is undecided.
    pub fn is_managed(self) -> Option<bool> {
        match self {
            Self::Managing => Some(true),
            Self::Observing | Self::OlmIsRunning | Self::AnotherInstallation => Some(false),
            Self::Unconfirmed | Self::RecordNotWritten => None,
        }
    }
}

/// Whether Towline writes to a cluster, with the cause and the remedy if it does not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The kind of verdict.
    pub reason: ManagedReason,
    /// The reason in words.
    pub message: String,
}

impl Verdict {
    pub(crate) fn new(reason: ManagedReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub(crate) fn managing() -> Self {
        Self::new(ManagedReason::Managing, "Towline installs and upgrades operators")
    }

    pub(crate) fn unconfirmed() -> Self {
        let message = "Towline writes nothing until it has read who manages the cluster";
        Self::new(ManagedReason::Unconfirmed, message)
    }

    pub(crate) fn only_observes(&self) -> bool {
        self.reason.is_managed() == Some(false)
    }
}
