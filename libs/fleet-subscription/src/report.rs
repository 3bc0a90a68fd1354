//! What an executor tells the gate about one FleetSubscription in one guest.

use towline_kube_types::olm::CsvPhase;
use towline_kube_types::reasons::{PlanReason, SubscriptionReason};
use towline_proto::internal::v1::{InstallationReport, InstallationState};
use towline_proto::v1::{Operator, OperatorState};

use crate::Conflict;

const MAX_MESSAGE_BYTES: usize = 300;
/// The reason of a guest that answers, and whose objects cannot be read.
pub(crate) const NOT_READ: &str = "NotRead";

/// How the last attempt to write a FleetSubscription's objects has ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The guest could not be read, for this reason.
    Unread(String),
    /// The writes wait for the gate.
    Pending,
    /// Nothing may be written.
    Conflict(Conflict),
    /// The API server has rejected a write, for this reason.
    Rejected(String),
    /// The change is under way, and waits for this.
    Changing(String),
    /// The objects are as declared.
    Written,
    /// The Subscription has been deleted, and its operator is being uninstalled.
    Uninstalling,
    /// The operator is gone, as declared.
    Removed,
}

/// The report. `operator` is how the last pass saw the Subscription, if that pass has seen the present revision.
pub fn report(outcome: &Outcome, operator: Option<&Operator>) -> InstallationReport {
    use InstallationState::{Conflict, Failed, Pending, Progressing, Ready, Unspecified, Waiting};
    let seen = operator.map(|operator| (operator.state(), &*operator.reason, &*operator.message));
    let runs =
        operator.is_some_and(|operator| CsvPhase::from(&*operator.phase) == CsvPhase::Succeeded);
    let (state, reason, message) = match (outcome, seen) {
        (Outcome::Unread(cause), _) => (Unspecified, NOT_READ, &**cause),
        (Outcome::Pending, _) => (Pending, "WaitingForTurn", ""),
        (Outcome::Conflict(conflict), _) => (Conflict, conflict.reason, &*conflict.message),
        (Outcome::Rejected(cause), _) => (Failed, "WriteRejected", &**cause),
        (Outcome::Removed, _) => (Ready, "", ""),
        (Outcome::Uninstalling, Some((_, reason, message)))
            if SubscriptionReason::from(reason) == SubscriptionReason::UninstallRefused =>
        {
            (Failed, reason, message)
        }
        (Outcome::Uninstalling, _) => {
            (Progressing, "Uninstalling", seen.map_or("", |(.., message)| message))
        }
        (_, Some((OperatorState::Failed, reason, message))) => (Failed, reason, message),
        (Outcome::Changing(cause), _) => (Progressing, "Changing", &**cause),
        // Nobody has chosen this hold, so the guest keeps its place and can time out.
        (_, Some((OperatorState::Held, reason, message))) if is_obstacle(reason) => {
            (Progressing, reason, message)
        }
        (
            _,
            Some((
                OperatorState::Current | OperatorState::Held | OperatorState::AwaitingApproval,
                ..,
            )),
        ) if runs => (Ready, "", ""),
        (_, Some((OperatorState::Held | OperatorState::AwaitingApproval, reason, message))) => {
            (Waiting, reason, message)
        }
        (_, Some((_, reason, message))) => (Progressing, reason, message),
        (_, None) => (Progressing, "Installing", ""),
    };
    let cut = |text: &str| text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned();
    InstallationReport {
        state: state.into(),
        reason: cut(reason),
        message: cut(message),
        version: operator.map(|operator| cut(&operator.version)).unwrap_or_default(),
        ..InstallationReport::default()
    }
}

fn is_obstacle(reason: &str) -> bool {
    PlanReason::parse(reason).is_some_and(|reason| {
        !matches!(
            reason,
            PlanReason::Held(_) | PlanReason::HeldBySubscription | PlanReason::KubernetesTooOld
        )
    })
}
