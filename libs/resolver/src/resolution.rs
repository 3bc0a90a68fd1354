//! The result of a resolution.

use std::collections::BTreeMap;

use towline_catalog::{Bundle, Text};

use crate::CatalogName;

/// The next step of a namespace. A Subscription that appears nowhere in it is up to date or paused.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resolution {
    /// The bundles to install, sorted by name.
    pub install: Vec<Selection>,
    /// The Subscriptions that cannot be served, by name. Their CSVs stay as they are.
    pub failed: BTreeMap<String, Failure>,
    /// The Subscriptions that do not upgrade although their channel has an upgrade, by name.
    pub held: BTreeMap<String, Held>,
    /// The installed Subscriptions that have no upgrade path, by name. None of them is also held.
    pub dead_ends: BTreeMap<String, DeadEnd>,
    /// What is wrong among the installed CSVs, and was left alone.
    pub warnings: Vec<String>,
}

/// A bundle to install.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selection {
    /// Where it comes from.
    pub catalog: CatalogName,
    /// Its package.
    pub package: Text,
    /// The channel that it was taken from.
    pub channel: Text,
    /// The bundle, as the catalog lists it.
    pub bundle: Bundle,
    /// The installed CSV that it succeeds.
    pub upgrades: Option<String>,
    /// What its entry in the channel replaces.
    pub entry_replaces: Option<Text>,
    /// The Subscriptions that it serves. A dependency has none.
    pub subscriptions: Vec<String>,
    /// The Subscription whose requirements first led to it, if it is a dependency of one.
    pub needed_by: Option<String>,
    /// Selections with the same number must be installed together. Others are independent.
    pub group: usize,
}

/// Why a Subscription cannot be served.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    /// The kind of failure.
    pub cause: Cause,
    /// Names the conflict, its objects and the remedy. Equal requests give equal text.
    pub message: String,
}

/// The kinds of [`Failure`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// No set of bundles meets the constraints.
    Unsatisfiable,
    /// Its catalog is not among those that the namespace may use.
    CatalogMissing,
    /// The answer depends on the unreadable catalog at this index of the request.
    CatalogUnreadable(usize),
    /// The answer depends on a catalog that is loading for the first time.
    CatalogLoading,
    /// It needs something that is still being installed.
    Waiting,
    /// The answer depends on an invalid channel or requirement.
    Malformed,
    /// The search for its bundles took more than its share of the time limit.
    TimeLimit,
}

/// An upgrade that is not taken.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Held {
    /// The bundle that would come next.
    pub bundle: Text,
    /// What holds it.
    pub by: HeldBy,
    /// Explains it to the user, with the remedy.
    pub message: String,
}

/// What holds an upgrade.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeldBy {
    /// The version limit at this index of the request.
    Limit(usize),
    /// A requirement or a clash with another operator.
    Conflict,
}

/// Why an installed Subscription takes no step, although nothing holds it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeadEnd {
    /// The kind of dead end.
    pub kind: DeadEndKind,
    /// Explains it to the user, with the remedy.
    pub message: String,
}

/// The kinds of [`DeadEnd`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeadEndKind {
    /// Nothing in its channel upgrades the installed CSV, which is not the head.
    NoUpgradePath,
    /// It is at its channel's head, and another channel has an upgrade. This is only advice.
    ChannelEnded,
    /// An allowed range does not hold the installed version, and no path of upgrades reaches it.
    OutOfRange,
}

impl DeadEndKind {
    /// Its name, as the reason of a condition.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoUpgradePath => "NoUpgradePath",
            Self::ChannelEnded => "ChannelEnded",
            Self::OutOfRange => "OutOfRange",
        }
    }
}

impl Selection {
    /// The value for the new CSV's `spec.replaces`.
    pub fn replaces(&self) -> Option<&str> {
        self.upgrades.as_deref().or(self.entry_replaces.as_deref())
    }
}

impl Failure {
    pub(crate) fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }

    pub(crate) fn malformed(fault: &str) -> Self {
        Self::new(Cause::Malformed, format!("{fault}. Correct the catalog."))
    }
}
