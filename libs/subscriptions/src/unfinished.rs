//! What a pass leaves undone, and whether trying again can help.

use towline_resolver::{Cause, Failure, Resolution};

use crate::decision::Decision;
use crate::plans::{PlanResults, Unplanned};

/// Why a pass did not do all that its namespace asks for. Each variant has a message.
#[derive(Debug, PartialEq, Eq)]
pub enum Unfinished {
    /// A bundle cannot be read. A retry may help.
    Unreadable(String),
    /// Resolution ran out of time. A retry may help, because the machine may have been busy.
    TimedOut(String),
    /// Resolution failed, and will until an input changes.
    Unresolvable(String),
}

impl Unfinished {
    /// Of several causes, one that is worth a retry comes first.
    pub fn of(decision: &Decision<'_>, results: &PlanResults) -> Option<Self> {
        for why in results.unplanned.values() {
            if let Unplanned::Unreadable(bundle, error) = why {
                return Some(Self::Unreadable(format!("bundle {bundle}: {error}")));
            }
        }
        let mut failures = decision.resolution.failed.values();
        if let Some(late) = failures.find(|failure| failure.cause == Cause::TimeLimit) {
            return Some(Self::TimedOut(late.message.clone()));
        }
        let (name, failure) = first_failure(&decision.resolution)?;
        Some(Self::Unresolvable(format!("Subscription {name}: {}", failure.message)))
    }
}

/// The first Subscription that failed to resolve. One that only waits for a catalog or a dependency has not failed.
pub fn first_failure(resolution: &Resolution) -> Option<(&String, &Failure)> {
    let waits = |failure: &Failure| matches!(failure.cause, Cause::Waiting | Cause::CatalogLoading);
    resolution.failed.iter().find(|(_, failure)| !waits(failure))
}
