//! Why an attempt did not complete its plan.

use std::fmt::Display;

use towline_controller::Failure;
use towline_install_plan::{BundleError, Object};
use towline_kube_types::reasons::PlanReason;
use towline_upgrade_policy::Hold;

use crate::guest::api::ApiError;
use crate::guest::triggers::RetryTrigger;

/// The longest message. A validation error can quote most of an object.
const MAX_MESSAGE: usize = 2048;

/// What a problem does to its plan, from the mildest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Severity {
    /// A step waits for something to appear. Later stages go on, since the operator itself may make it.
    Pending,
    /// The plan stays `Installing`.
    Waiting,
    /// The plan is `Failed`, and is tried again.
    Failed,
    /// The plan is `Failed` for good.
    Final,
}

#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(super) severity: Severity,
    pub(super) reason: PlanReason,
    pub(crate) message: String,
    /// Changes that end the backoff.
    pub(crate) triggers: Vec<RetryTrigger>,
}

impl Problem {
    pub(super) fn new(severity: Severity, reason: PlanReason, message: impl Display) -> Self {
        let message = format!("{:.MAX_MESSAGE$}", message.to_string());
        Self { severity, reason, message, triggers: Vec::new() }
    }

    pub(super) fn of(severity: Severity, object: &Object, cause: impl Display) -> Self {
        Self::new(severity, PlanReason::InstallComponentFailed, format_args!("{object}: {cause}"))
    }

    /// A request for `object` that went wrong.
    pub(super) fn request(object: &Object, error: &ApiError) -> Self {
        // The server's message about a bad Secret may quote its data.
        let cause =
            if object.kind == "Secret" { error.without_values() } else { error.to_string() };
        Self::of(
            if error.is_objects_fault() { Severity::Failed } else { Severity::Waiting },
            object,
            cause,
        )
    }

    /// A policy keeps the plan from starting.
    pub(super) fn held((reason, message): Hold) -> Self {
        Self::new(Severity::Waiting, PlanReason::Held(reason), message)
    }

    /// A request for anything but a step's object that went wrong.
    pub(super) fn waiting(cause: impl Display) -> Self {
        Self::new(Severity::Waiting, PlanReason::InstallComponentFailed, cause)
    }

    /// Whether it is known that trying again changes nothing until somebody mends the cause.
    pub(crate) fn is_refusal(&self) -> bool {
        self.severity >= Severity::Failed
    }

    pub(super) fn until(mut self, triggers: impl IntoIterator<Item = RetryTrigger>) -> Self {
        self.triggers.extend(triggers);
        self
    }

    /// The most severe problem, and of those the first, so that the message is the same on every attempt.
    pub(super) fn most_severe(problems: impl IntoIterator<Item = Self>) -> Result<(), Self> {
        let most_severe = problems.into_iter().reduce(|first, next| {
            let (kept, other) =
                if next.severity > first.severity { (next, first) } else { (first, next) };
            kept.until(other.triggers)
        });
        most_severe.map_or(Ok(()), Err)
    }
}

impl From<BundleError> for Problem {
    fn from(error: BundleError) -> Self {
        Self::new(Severity::Failed, PlanReason::InstallComponentFailed, error)
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        // The OperatorGroup and the annotations are inputs, so their repair needs no retry to be noticed.
        if problem.severity == Severity::Final
            || matches!(
                problem.reason,
                PlanReason::InstallCheckFailed | PlanReason::HeldBySubscription
            )
        {
            Self::stalled(problem.reason.as_str(), problem.message)
        } else {
            Self::retry(problem.reason.as_str(), problem.message)
        }
    }
}
