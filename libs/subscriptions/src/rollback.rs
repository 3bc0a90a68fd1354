//! Decides whether a Subscription is to return to an earlier bundle, and to which.
//!
//! A rollback is an ordinary plan for the earlier bundle, whose CSV replaces the installed one. The plan is made only once
//! another controller has checked it against the cluster.

use towline_catalog::{Bundle, Version};
use towline_install_plan::Origin;
use towline_kube_types::olm::{CsvPhase, ROLLBACK_FROM_ANNOTATION, Subscription};
use towline_kube_types::reasons::RollbackReason::{
    self, CheckFailed, Failed, InProgress, NoPreviousBundle, NotInstalled, Succeeded,
    UnsupportedChain, VersionLimit,
};
use towline_resolver::{Installed, Selection};
use towline_upgrade_policy::UnmetMinimum;

use crate::observations::{RollbackCheck, RollbackRefusal};
use crate::progress::{self, SkipReason, SubscriptionProgress};
use crate::view::{self, Plan, View, annotation, catalog_of};
use crate::{bundles, csv_state};

/// A rollback that is asked for, and has not begun.
#[derive(Clone, Debug)]
pub struct Rollback {
    /// The CSV that goes.
    pub from: String,
    /// Whether the Subscription's annotation orders it, which counts as approval and waits for no policy.
    pub is_ordered: bool,
    /// The bundle that returns, or why none can.
    pub target: Result<Target, RollbackRefusal>,
}

/// The bundle that a rollback returns to.
#[derive(Clone, Debug)]
pub struct Target {
    /// Where to read it.
    pub origin: Origin,
    /// Its CSV, as resolution sees it.
    pub csv: Installed,
}

/// The rollback that a Subscription waits for, if any.
pub fn of(view: &View, subscription: &str) -> Option<Rollback> {
    progress::of_one(view, subscription)?.rollback
}

/// The value of [`ROLLBACK_FROM_ANNOTATION`] that also names `version`.
pub fn annotation_with(subscription: &Subscription, version: &Version) -> String {
    match annotation(subscription, ROLLBACK_FROM_ANNOTATION).filter(|text| !text.is_empty()) {
        Some(text) if crate::options::versions(text).is_ok_and(|named| named.contains(version)) => {
            text.to_owned()
        }
        Some(text) => format!("{text} || {version}"),
        None => version.to_string(),
    }
}

/// What `towline rollback` takes a Subscription off.
pub struct Leaving {
    /// The CSV.
    pub csv: String,
    /// Its version.
    pub version: Version,
    /// The CSV that simply stays, if the upgrade has not come as far as making its own.
    pub staying: Option<String>,
}

/// What a rollback that is asked for now would leave, or why none can be asked for.
pub fn leaving(view: &View, subscription: &str) -> Result<Leaving, String> {
    let progress = progress::of_one(view, subscription).ok_or("it is being deleted")?;
    match &progress.skip {
        Some(SkipReason::Prevented(message)) => return Err(message.clone()),
        Some(SkipReason::Uninstalling) => return Err("it is being uninstalled".to_owned()),
        _ if running_plan(view, &progress).is_some() => {
            return Err("a rollback is under way".to_owned());
        }
        _ if progress.is_advancing(view) => {
            return Err("a plan is being applied; try again once that has ended".to_owned());
        }
        _ => {}
    }
    let installed = progress.installed.ok_or("it has no CSV")?;
    let version = version_of(view, installed).ok_or("its CSV has no version")?;
    if let Some((csv, version)) = unfinished_upgrade(view, &progress) {
        return Ok(Leaving { csv: csv.to_owned(), version, staying: Some(installed.to_owned()) });
    }
    // A command that is repeated must not go back twice.
    match progress.options.rolled_back.iter().find(|later| **later > version) {
        Some(later) if !progress.options.rolled_back.contains(&version) => Err(format!(
            "it has left {later} for {installed} already. To go further back, add \"|| {version}\" to its annotation {ROLLBACK_FROM_ANNOTATION}."
        )),
        _ => Ok(Leaving { csv: installed.to_owned(), version, staying: None }),
    }
}

/// The CSV and version of an upgrade whose plan has begun or failed, and has not made that CSV.
fn unfinished_upgrade<'v>(
    view: &View,
    progress: &SubscriptionProgress<'v>,
) -> Option<(&'v str, Version)> {
    let is_unfinished = |plan: &&Plan| {
        (view.has_begun(plan) || plan.is_failed())
            && !plan.is_complete()
            && plan.object.rolls_back().is_none()
    };
    let (plan, csv) = progress
        .plan
        .filter(is_unfinished)
        .zip(progress.current.filter(|csv| !view.csvs.contains_key(*csv)))?;
    Some((csv, view.planned_version(plan, progress.subscription, csv)?))
}

/// Whether the gate's word that an upgrade to `version` has failed is about this Subscription's own upgrade.
/// A first install is never rolled back, and neither is a rollback.
pub fn has_failed_upgrade(view: &View, subscription: &str, version: &Version) -> bool {
    let Some(progress) = progress::of_one(view, subscription) else { return false };
    let Some(installed) = progress.installed else { return false };
    let is_stopped =
        matches!(progress.skip, Some(SkipReason::Prevented(_) | SkipReason::Uninstalling));
    if is_stopped
        || progress.options.rolled_back.contains(version)
        || progress.plan.is_some_and(|plan| plan.object.rolls_back().is_some())
    {
        return false;
    }
    if version_of(view, installed).as_ref() != Some(version) {
        return unfinished_upgrade(view, &progress).is_some_and(|(_, planned)| planned == *version);
    }
    let csv = &view.csvs[installed];
    let report =
        view.observations.health.get(subscription).filter(|report| report.csv == installed);
    // An operator that fails after its upgrade has finished may have migrated its data long ago.
    let is_unfinished = match csv.phase() {
        CsvPhase::Succeeded => report.is_some_and(|report| report.never_passed),
        _ => view.csvs.contains_key(&csv.spec.replaces),
    };
    is_unfinished
        && bundles::was_installed(view, progress.subscription, &csv.spec.replaces)
        && !is_newer(view, &progress, &csv.spec.replaces, installed)
}

impl Rollback {
    pub(crate) fn wanted(view: &View, progress: &SubscriptionProgress<'_>) -> Option<Self> {
        let (installed, package) = (progress.installed?, &progress.subscription.spec.name);
        if progress.options.rolled_back.is_empty() && !view.rules.covers(package) {
            return None;
        }
        let version = version_of(view, installed)?;
        let is_ordered = progress.options.rolled_back.contains(&version);
        let is_banned =
            view.rules.covering(package).any(|policy| policy.rolls_back_banned(package, &version));
        let is_wanted =
            is_ordered || (is_banned && !can_upgrade(view, progress, installed, &version));
        (is_wanted && running_plan(view, progress).is_none()).then(|| Self {
            from: installed.to_owned(),
            is_ordered,
            target: target(view, progress, installed),
        })
    }

    /// What its checks against the cluster are filed under.
    pub fn hop(&self, target: &Target) -> [String; 2] {
        [self.from.clone(), target.csv.name.clone()]
    }

    /// Its checks against the cluster, if they have been made.
    fn check<'v>(&self, view: &'v View, subscription: &str) -> Option<&'v RollbackCheck> {
        let hop = self.hop(self.target.as_ref().ok()?);
        view.observations.rollbacks.get(subscription).filter(|check| check.hop == hop)
    }

    pub(crate) fn refusal<'a>(
        &'a self,
        view: &'a View,
        subscription: &str,
    ) -> Option<&'a RollbackRefusal> {
        self.target.as_ref().err().or_else(|| self.check(view, subscription)?.refusal.as_ref())
    }

    /// Why the Subscription is not resolved meanwhile. After a refusal it is, so that a mended release can reach it.
    pub(crate) fn skip_reason<'v>(
        &self,
        view: &View,
        progress: &SubscriptionProgress<'v>,
    ) -> Option<SkipReason<'v>> {
        let own_plan = progress.plan.filter(|plan| plan.object.rolls_back() == Some(&self.from));
        match self.refusal(view, progress.name()) {
            Some((CheckFailed, _)) => Some(SkipReason::CheckingRollback),
            Some(_) => None,
            // An upgrade that is stuck gives way, but one that makes progress is left to finish.
            None if progress.is_advancing(view) => Some(SkipReason::Applying),
            None if own_plan.is_some_and(Plan::is_failed) => Some(SkipReason::PlanFailed),
            None if self.check(view, progress.name()).is_some() => Some(SkipReason::RollingBack),
            None => Some(SkipReason::CheckingRollback),
        }
    }

    /// The bundle as the one step of a plan.
    pub(crate) fn selection(&self, subscription: &Subscription) -> Option<Selection> {
        let Target { origin, csv } = self.target.as_ref().ok()?;
        Some(Selection {
            catalog: catalog_of(subscription),
            package: origin.package.as_str().into(),
            channel: subscription.spec.channel.as_str().into(),
            bundle: Bundle {
                name: origin.bundle.as_str().into(),
                version: csv.version.clone(),
                image: Some(origin.image.as_str().into()).filter(|_| !origin.image.is_empty()),
                properties: csv.properties.clone(),
                ..Bundle::default()
            },
            upgrades: Some(self.from.clone()),
            entry_replaces: None,
            subscriptions: vec![view::name(subscription).to_owned()],
            needed_by: None,
            group: 0,
        })
    }
}

/// The Subscription's plan, if that is a rollback which has begun and is not complete. It is always finished.
pub(crate) fn running_plan<'v>(
    view: &View,
    progress: &SubscriptionProgress<'v>,
) -> Option<&'v Plan> {
    progress.plan.filter(|plan| {
        plan.object.rolls_back().is_some()
            && view.has_begun(plan)
            && !plan.is_complete()
            && !plan.is_terminal()
    })
}

/// The status, reason and message of the condition `RolledBack`, if the Subscription has it.
pub(crate) fn condition(
    view: &View,
    progress: &SubscriptionProgress<'_>,
) -> Option<(Option<bool>, RollbackReason, String)> {
    if let Some(rollback) = &progress.rollback {
        let from = &rollback.from;
        return Some(match rollback.refusal(view, progress.name()) {
            Some((reason, cause)) => {
                (Some(false), *reason, format!("{from} is not rolled back: {cause}"))
            }
            None => (None, InProgress, format!("{from} is to be rolled back")),
        });
    }
    let csv = view.csvs.get(progress.installed?)?;
    let (installed, runs) = (view::name(&**csv), *csv.phase() == CsvPhase::Succeeded);
    let begun = progress.plan.filter(|plan| view.has_begun(plan));
    if let Some((plan, from)) = begun.and_then(|plan| Some((plan, plan.object.rolls_back()?))) {
        let failure =
            plan.obstacle().filter(|_| plan.is_failed()).map(|(_, message)| message.to_owned());
        let failure = failure
            .or_else(|| (*csv.phase() == CsvPhase::Failed).then(|| csv_state::describe(csv)));
        return Some(match failure {
            Some(cause) => (
                Some(false),
                Failed,
                format!("the rollback from {from} has not succeeded: {cause}"),
            ),
            None if runs && plan.is_complete() && !view.csvs.contains_key(from) => {
                (Some(true), Succeeded, format!("{installed} runs in place of {from}"))
            }
            None => (None, InProgress, format!("{from} is being rolled back")),
        });
    }
    let (version, highest) =
        (version_of(view, installed)?, progress.options.rolled_back.iter().max()?);
    Some(if version < *highest && runs {
        (Some(true), Succeeded, format!("{installed} runs, and {highest} is not installed"))
    } else {
        let message = format!(
            "{ROLLBACK_FROM_ANNOTATION} does not name the installed version {version}, so nothing is rolled back"
        );
        (Some(false), NotInstalled, message)
    })
}

fn version_of(view: &View, csv: &str) -> Option<Version> {
    view::installed(view.csvs.get(csv)?).0.version
}

/// Whether a running operator can leave its version by an upgrade, which is safer than a rollback.
fn can_upgrade(
    view: &View,
    progress: &SubscriptionProgress<'_>,
    installed: &str,
    version: &Version,
) -> bool {
    let Some(package) = view.package(progress.subscription) else { return true };
    let is_allowed = |bundle: &Bundle| {
        progress.limits(view).all(|limit| limit.admits_on_the_way(bundle.version.as_ref()))
    };
    let mut successors = view
        .entries(progress.subscription)
        .filter(|entry| view::succeeds(entry, installed, Some(version)));
    *view.csvs[installed].phase() == CsvPhase::Succeeded
        && successors.any(|entry| package.bundle(&entry.name).is_some_and(is_allowed))
}

/// Whether `other` comes after `installed`, as the CSV does that a rolled-back one replaces.
fn is_newer(
    view: &View,
    progress: &SubscriptionProgress<'_>,
    other: &str,
    installed: &str,
) -> bool {
    let version = version_of(view, installed);
    view.plans.iter().any(|plan| {
        plan.object.rolls_back() == Some(other) && plan.csvs().any(|csv| csv == installed)
    }) || view
        .entries(progress.subscription)
        .any(|entry| *entry.name == *other && view::succeeds(entry, installed, version.as_ref()))
}

fn target(
    view: &View,
    progress: &SubscriptionProgress<'_>,
    installed: &str,
) -> Result<Target, RollbackRefusal> {
    let (subscription, replaces) = (progress.subscription, &*view.csvs[installed].spec.replaces);
    let earlier = if replaces.is_empty() || is_newer(view, progress, replaces, installed) {
        let mut entries = view.entries(subscription).filter(|entry| *entry.name == *installed);
        entries.find_map(|entry| entry.replaces.as_deref())
    } else {
        Some(replaces)
    };
    let earlier =
        earlier.ok_or_else(|| (NoPreviousBundle, "it replaces no earlier version".to_owned()))?;
    let successors = view
        .csvs
        .iter()
        .filter(|(_, csv)| csv.spec.replaces == installed)
        .map(|(name, _)| name.as_str());
    if let Some(third) =
        view.predecessors(installed).chain(successors).find(|other| *other != earlier)
    {
        let cause = format!(
            "{third} is in its chain too, and olm-operator can be led back only between two CSVs"
        );
        return Err((UnsupportedChain, cause));
    }
    let found = bundles::origin_of(view, subscription, earlier).and_then(|origin| {
        let csv = view::annotated(earlier, &origin.properties).ok()?;
        Some(Target { origin: Origin { replaces: installed.to_owned(), ..origin }, csv })
    });
    let target = found.ok_or_else(|| {
        let cause = format!("neither its catalog nor a record has the bundle {earlier}. Add it to the catalog again.");
        (NoPreviousBundle, cause)
    })?;
    let (package, version) = (&subscription.spec.name, target.csv.version.as_ref());
    if version.is_none() || version >= version_of(view, installed).as_ref() {
        return Err((VersionLimit, format!("{earlier} does not have a lower version")));
    }
    if let Some(limit) = progress.limits(view).find(|limit| !limit.admits(version)) {
        return Err((VersionLimit, format!("{earlier} is ruled out: {limit}")));
    }
    match UnmetMinimum::of(view.rules.covering(package), package, version) {
        Some(UnmetMinimum { minimum, policy, .. }) => Err((
            VersionLimit,
            format!("{earlier} is below {minimum}, the minimum of UpgradePolicy {policy}"),
        )),
        None => Ok(target),
    }
}
