//! What a Subscription's ClusterServiceVersion says about its operator.

use towline_kube_types::olm::{ClusterServiceVersion, CsvPhase};
use towline_kube_types::reasons::SubscriptionReason;

use crate::progress::{SkipReason, SubscriptionProgress};
use crate::view::{View, name};

pub(crate) const FAILED: &str = "ClusterServiceVersionFailed";
const PENDING: &str = "ClusterServiceVersionPending";
const INSTALLING: &str = "ClusterServiceVersionInstalling";
const REPLACING: &str = "ClusterServiceVersionReplacing";
const MAX_REASON_CHARS: usize = 100;
const MAX_CAUSE_CHARS: usize = 1000;

pub(crate) enum CsvState {
    /// The Subscription has not had a CSV yet.
    Absent,
    Succeeded,
    NotReady(CsvProblem),
}

/// Why a CSV has not been seen to run.
pub(crate) struct CsvProblem {
    /// One of a fixed set, so that it can be a metric's label.
    pub(crate) reason: SubscriptionReason,
    /// The reason in the CSV's own status, which may be empty.
    pub(crate) own_reason: String,
    pub(crate) message: String,
    /// Whether the problem will last however long olm-operator is given.
    pub(crate) fatal: bool,
    /// Whether installing another CSV would end the problem.
    pub(crate) mended_by_install: bool,
}

impl CsvState {
    pub(crate) fn of(view: &View, progress: &SubscriptionProgress<'_>) -> Self {
        match progress.installed.and_then(|name| view.csvs.get(name)) {
            Some(csv) => problem(view, csv).map_or(Self::Succeeded, Self::NotReady),
            None => deleted(progress).map_or(Self::Absent, Self::NotReady),
        }
    }

    pub(crate) fn problem(&self) -> Option<&CsvProblem> {
        if let Self::NotReady(problem) = self { Some(problem) } else { None }
    }
}

impl CsvProblem {
    /// The CSV that the operator needs does not exist.
    fn missing(reason: SubscriptionReason, message: String) -> Self {
        Self { reason, own_reason: String::new(), message, fatal: true, mended_by_install: true }
    }

    /// The reason of the Subscription's condition: the CSV's own, if it has one.
    pub(crate) fn condition_reason(&self) -> &str {
        if self.own_reason.is_empty() { self.reason.as_str() } else { &self.own_reason }
    }
}

/// A CSV's phase, with the cause that olm-operator gives for it.
pub(crate) fn describe(csv: &ClusterServiceVersion) -> String {
    let name = name(csv);
    let Some(status) = csv.status.as_ref().filter(|status| !status.phase.is_unset()) else {
        return format!("{name} has no phase, so olm-operator has not taken it up yet");
    };
    let parts = [
        format!("{name} is {:.MAX_REASON_CHARS$}", status.phase),
        format!("{:.MAX_REASON_CHARS$}", status.reason),
        format!("{:.MAX_CAUSE_CHARS$}", status.message),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

fn deleted(progress: &SubscriptionProgress<'_>) -> Option<CsvProblem> {
    let message =
        if let (Some(SkipReason::CsvDeleted), Some(plan)) = (&progress.skip, progress.plan) {
            format!(
                "ClusterServiceVersion {} was deleted. To install it again, delete InstallPlan {}.",
                progress.current?,
                plan.name()
            )
        } else {
            let csv = &progress.subscription.status.as_ref()?.installed_csv;
            (!csv.is_empty()).then(|| format!("ClusterServiceVersion {csv} was deleted."))?
        };
    Some(CsvProblem::missing(SubscriptionReason::ClusterServiceVersionDeleted, message))
}

fn problem(view: &View, csv: &ClusterServiceVersion) -> Option<CsvProblem> {
    let own_name = name(csv);
    let unready = |reason: &str, fatal, message| {
        let own_reason = csv.status.as_ref().map_or("", |status| &status.reason);
        let own_reason = format!("{own_reason:.MAX_REASON_CHARS$}");
        Some(CsvProblem {
            reason: reason.into(),
            own_reason,
            message,
            fatal,
            mended_by_install: false,
        })
    };
    let is_successor = |other: &&ClusterServiceVersion| {
        other.spec.replaces == own_name && name(*other) != own_name
    };
    let successor = view.csvs.values().map(AsRef::as_ref).find(is_successor);
    let is_leaving = matches!(csv.phase(), CsvPhase::Replacing | CsvPhase::Deleting);
    if let Some(successor) = successor.filter(|_| is_leaving) {
        let message = format!("{own_name} is being replaced, and {}", describe(successor));
        return unready(REPLACING, *successor.phase() == CsvPhase::Failed, message);
    }
    if csv.metadata.deletion_timestamp.is_some() || *csv.phase() == CsvPhase::Deleting {
        let message = format!("ClusterServiceVersion {own_name} is being deleted.");
        return Some(CsvProblem::missing(
            SubscriptionReason::ClusterServiceVersionDeleted,
            message,
        ));
    }
    match csv.phase() {
        CsvPhase::Succeeded => None,
        CsvPhase::Failed => unready(FAILED, true, describe(csv)),
        CsvPhase::Replacing | CsvPhase::Deleting => {
            let message = format!(
                "{own_name} is Replacing, but its successor was deleted. olm-operator does not \
                 look after it until another successor is installed."
            );
            Some(CsvProblem::missing(REPLACING.into(), message))
        }
        CsvPhase::InstallReady | CsvPhase::Installing => unready(INSTALLING, false, describe(csv)),
        CsvPhase::Unset | CsvPhase::Pending | CsvPhase::Other(_) => {
            // If the CSV that it replaces has failed, olm-operator keeps it Pending and gives no cause.
            let predecessor = view.csvs.get(&csv.spec.replaces).filter(|predecessor| {
                *predecessor.phase() == CsvPhase::Failed && !view.fails_forward()
            });
            let Some(predecessor) = predecessor else {
                return unready(PENDING, false, describe(csv));
            };
            let message = format!(
                "{own_name} waits for the CSV that it replaces, and {}. Mend that, or set the \
                 OperatorGroup's upgradeStrategy to TechPreviewUnsafeFailForward.",
                describe(predecessor)
            );
            unready(FAILED, true, message)
        }
    }
}
