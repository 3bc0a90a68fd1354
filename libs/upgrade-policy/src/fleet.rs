//! What is known of a guest.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use towline_catalog::Version;
use towline_kube_types::reasons::GuestReason;
use towline_kube_types::v1alpha1::{UpgradeWindow, WAVE_LABEL};

use crate::policy::Rule;

/// One cluster.
#[derive(Clone, Debug)]
pub struct Guest {
    /// Its id.
    pub id: String,
    /// The labels of its Guest, which its tenant cannot edit.
    pub labels: BTreeMap<String, String>,
    /// The windows of its Guest, which bind every package.
    pub windows: Vec<UpgradeWindow>,
    /// Whether Towline can act on it.
    pub reachability: Reachability,
    /// Its operators by package, or `None` if no executor reports on it.
    pub operators: Option<Arc<BTreeMap<String, Vec<Operator>>>>,
    /// By package, whether one of its catalogs may have it. Empty if it has no catalog.
    pub offered: Arc<HashMap<String, bool>>,
}

/// Whether Towline can act on a guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reachability {
    /// It has answered since this time.
    Up(Timestamp),
    /// It has not answered, or has yielded to another manager, since this time.
    Down(Timestamp),
    /// Its Guest is paused.
    Paused,
    /// Its Guest's mode is Observe.
    Observed,
}

/// A Subscription that has a CSV.
#[derive(Clone, Debug, Default)]
pub struct Operator {
    /// Its installed version, and its next.
    pub hop: Hop,
    /// The health of its newest CSV.
    pub health: Health,
    /// How far its next plan has come.
    pub stage: Stage,
    /// What is wrong, as the guest's CSV or plan describes it.
    pub detail: String,
    /// Whether it is below the minimum, and no path leads there.
    pub stranded: bool,
}

/// One upgrade.
#[derive(Clone, Debug, Default)]
pub struct Hop {
    /// The installed version.
    pub from: Option<Version>,
    /// The next version.
    pub to: Option<Version>,
    /// Whether it is the next hop of the path to the minimum.
    pub to_minimum: bool,
}

/// The health of a CSV.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// It has neither succeeded nor failed.
    #[default]
    Pending,
    /// Its phase is Succeeded.
    Succeeded,
    /// Its phase is Failed.
    Failed,
}

/// How far the plan of an upgrade has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// There is no plan.
    #[default]
    Unplanned,
    /// It is not approved.
    AwaitingApproval,
    /// It is approved, and has not started.
    Ready,
    /// It has started, or has failed.
    Started,
}

impl Guest {
    /// `None` is the last wave, so that a missing or mistyped label never puts a guest first.
    pub(crate) fn wave(&self) -> Option<i64> {
        wave(&self.labels)
    }

    /// Its operators of a package. `None` if it has not reported, or cannot be reached so that its report may be stale.
    pub(crate) fn running(&self, package: &str) -> Option<&[Operator]> {
        let operators =
            self.operators.as_ref().filter(|_| matches!(self.reachability, Reachability::Up(_)))?;
        Some(operators.get(package).map_or(&[], Vec::as_slice))
    }
}

impl Operator {
    pub(crate) fn wants(&self, version: &Version) -> bool {
        self.stage != Stage::Unplanned && self.hop.to.as_ref() == Some(version)
    }

    /// Whether its upgrade to `version` has begun and has not succeeded.
    pub(crate) fn is_attempting(&self, version: &Version) -> bool {
        (self.stage == Stage::Started && self.wants(version))
            || (self.hop.from.as_ref() == Some(version) && self.health != Health::Succeeded)
    }

    /// A version that is being rolled back from does not count, so that rollbacks follow the waves too.
    pub(crate) fn has_reached(&self, version: &Version, rule: &Rule) -> bool {
        self.health == Health::Succeeded
            && !rule.rolls_back_banned(self.hop.from.as_ref())
            && self.hop.from.as_ref().is_some_and(|from| from >= version)
    }

    /// Why it has not reached the next version.
    pub(crate) fn reason(&self) -> GuestReason {
        match (self.health, self.stage) {
            (Health::Failed, _) => GuestReason::CSVFailed,
            (_, Stage::Started) | (Health::Pending, _) => GuestReason::Installing,
            _ if self.stranded => GuestReason::NoPath,
            (_, Stage::AwaitingApproval) => GuestReason::AwaitingApproval,
            (_, Stage::Ready) => GuestReason::Held,
            (_, Stage::Unplanned) => GuestReason::NotOffered,
        }
    }
}

fn wave(labels: &BTreeMap<String, String>) -> Option<i64> {
    labels.get(WAVE_LABEL)?.parse::<u32>().ok().map(i64::from)
}

/// Sorts Guests with these labels by their waves.
pub fn wave_rank(labels: &BTreeMap<String, String>) -> i64 {
    rank(wave(labels))
}

/// Sorts waves, with the unlabelled last.
pub(crate) fn rank(wave: Option<i64>) -> i64 {
    wave.unwrap_or(i64::MAX)
}
