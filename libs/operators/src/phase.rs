//! The phases of a CSV. OLM takes one step for each write of the status, and here a CSV goes straight to where it rests.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use towline_kube_types::olm::{CsvCondition, CsvPhase, CsvStatus};

use crate::deployment::Readiness;
use crate::{Chain, Csv};

/// A CSV whose pods are not ready for this long has failed.
const INSTALL_LIMIT: Duration = Duration::from_mins(5);
const MAX_HISTORY: usize = 20;
const MAX_MESSAGE_BYTES: usize = 2048;

/// OLM's reasons for a phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[expect(missing_docs, reason = "docs/operators.md explains each")]
pub enum Reason {
    BeingReplaced,
    CannotModifyStaticOperatorGroupProvidedAPIs,
    InstallCheckFailed,
    InstallComponentFailed,
    InstallComponentFailedNoRetry,
    InstallSucceeded,
    InstallWaiting,
    InterOperatorGroupOwnerConflict,
    InvalidInstallModes,
    InvalidInstallStrategy,
    InvalidWebhookDescription,
    NoOperatorGroup,
    NoTargetNamespaces,
    OperatorConditionNotUpgradeable,
    OwnerConflict,
    RequirementsNotMet,
    RequirementsUnknown,
    TooManyOperatorGroups,
    UnsupportedOperatorGroup,
}

/// Where a CSV rests, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    /// The phase.
    pub phase: CsvPhase,
    /// The cause, as one word.
    pub reason: Reason,
    /// The cause and the mend, for people.
    pub message: String,
}

impl State {
    /// It cannot run until somebody mends the cause.
    pub fn failed(reason: Reason, message: impl Into<String>) -> Self {
        Self { phase: CsvPhase::Failed, reason, message: message.into() }
    }

    /// It waits for something that may come by itself.
    pub fn pending(reason: Reason, message: impl Into<String>) -> Self {
        Self { phase: CsvPhase::Pending, reason, message: message.into() }
    }

    /// The status that shows this state.
    pub fn next_status(&self, csv: &Csv, now: &Time) -> CsvStatus {
        let mut status = csv.status.clone().unwrap_or_default();
        let (reason, message): (&str, _) = (
            self.reason.into(),
            &self.message[..self.message.floor_char_boundary(MAX_MESSAGE_BYTES)],
        );
        let is_new_entry = (&status.phase, status.reason.as_str()) != (&self.phase, reason);
        if status.phase != self.phase || status.last_transition_time.is_none() {
            status.last_transition_time = Some(now.clone());
        }
        if is_new_entry || status.message != message {
            (status.phase, status.reason, status.message) =
                (self.phase.clone(), reason.to_owned(), message.to_owned());
            status.last_update_time = Some(now.clone());
        }
        if is_new_entry {
            status.conditions.push(CsvCondition {
                phase: self.phase.clone(),
                reason: reason.to_owned(),
                message: message.to_owned(),
                last_update_time: Some(now.clone()),
                last_transition_time: status.last_transition_time.clone(),
            });
            status.conditions.drain(..status.conditions.len().saturating_sub(MAX_HISTORY));
        }
        status
    }
}

/// Whether a CSV is to be deleted, because a later one runs. A chain goes from its oldest end, so that it never breaks.
pub fn is_retired(chain: &Chain) -> bool {
    // In a rollback, the successor is still `Replacing` from its earlier turn, and has no successor of its own.
    let has_run = |csv: &Csv| match csv.phase() {
        CsvPhase::Replacing => {
            csv.has_been(&CsvPhase::Succeeded)
                && chain.successors.iter().any(|next| next.spec.replaces == csv.name())
        }
        phase => *phase == CsvPhase::Succeeded,
    };
    *chain.csv.phase() == CsvPhase::Deleting
        || chain.predecessors.is_empty() && chain.successors.iter().any(|csv| has_run(csv))
}

/// The state of a CSV that makes way for its successor, if it has one.
pub fn replacing(chain: &Chain) -> Option<State> {
    let message = format!("being replaced by csv: {}", chain.successors.first()?.name());
    Some(State { phase: CsvPhase::Replacing, reason: Reason::BeingReplaced, message })
}

/// Whether a CSV's turn is over. Each version of an operator must run before the next, unless its group fails forward.
pub fn may_be_replaced(csv: &Csv, fails_forward: bool) -> bool {
    *csv.phase() == CsvPhase::Succeeded || fails_forward && *csv.phase() == CsvPhase::Failed
}

/// Whether a CSV's pods have been started, so that nothing that holds back an upgrade matters any more.
pub fn has_started(csv: &Csv) -> bool {
    [CsvPhase::Installing, CsvPhase::Succeeded].iter().any(|phase| csv.has_been(phase))
        || csv.reason() == <&str>::from(Reason::InstallCheckFailed)
}

/// What in its chain keeps a CSV from starting.
pub fn check_turn(chain: &Chain) -> Result<(), State> {
    if let Some((rival, crd)) = &chain.rival {
        let message = format!(
            "ClusterServiceVersion {rival} in this namespace owns the CRD {crd:.253} too; uninstall one of the two"
        );
        return Err(State::failed(Reason::OwnerConflict, message));
    }
    match chain.predecessors.first() {
        Some(old)
            if !old.is_terminating()
                && !matches!(old.phase(), CsvPhase::Replacing | CsvPhase::Deleting) =>
        {
            let message =
                format!("waiting for {}, which it replaces, to succeed first", old.name());
            Err(State::pending(Reason::RequirementsUnknown, message))
        }
        _ => Ok(()),
    }
}

/// How long a CSV has been in its phase.
pub fn time_in_phase(csv: &Csv, now: &Time) -> Duration {
    let since = csv.status.as_ref().and_then(|status| status.last_transition_time.as_ref());
    since.and_then(|since| now.0.duration_since(since.0).try_into().ok()).unwrap_or_default()
}

/// The state of a CSV whose objects are all in place, and the time after which that changes by itself.
///
/// `has_rolled` says whether a Deployment was written just now. `remarks` are added to the message of a success.
pub fn of_installed(
    csv: &Csv,
    readiness: Readiness,
    has_rolled: bool,
    remarks: &[String],
    now: &Time,
) -> (State, Option<Duration>) {
    let cause = match readiness {
        Readiness::Ready => {
            let message = ["install strategy completed with no errors".to_owned()]
                .iter()
                .chain(remarks)
                .cloned()
                .collect::<Vec<_>>()
                .join("; ");
            return (
                State { phase: CsvPhase::Succeeded, reason: Reason::InstallSucceeded, message },
                None,
            );
        }
        Readiness::Stalled(cause) => {
            return (State::failed(Reason::InstallCheckFailed, cause), None);
        }
        Readiness::Waiting(cause) => cause,
    };
    let waited = match csv.phase() {
        CsvPhase::Installing => time_in_phase(csv, now),
        CsvPhase::Failed
            if !has_rolled && csv.reason() == <&str>::from(Reason::InstallCheckFailed) =>
        {
            INSTALL_LIMIT
        }
        _ => Duration::ZERO,
    };
    match INSTALL_LIMIT.checked_sub(waited).filter(|left| !left.is_zero()) {
        None => (
            State::failed(
                Reason::InstallCheckFailed,
                format!("not ready after five minutes: {cause}"),
            ),
            None,
        ),
        left => (
            State {
                phase: CsvPhase::Installing,
                reason: Reason::InstallWaiting,
                message: format!("installing: {cause}"),
            },
            left,
        ),
    }
}
