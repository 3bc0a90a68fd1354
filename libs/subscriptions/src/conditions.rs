//! Builds the conditions of a Subscription.

use towline_kube_types::conditions::Conditions;
use towline_kube_types::olm::{
    BANNED_VERSION_INSTALLED, CSV_NOT_READY, InstallPlanPhase, RESOLUTION_FAILED, ROLLED_BACK,
    SubscriptionCondition, TOWLINE_CONDITIONS, UNINSTALLING, UPGRADE_HELD,
};
use towline_kube_types::reasons::SubscriptionReason::{
    self, CatalogLoading, ClusterServiceVersionDeleted, ConstraintsNotSatisfiable, NewPermissions,
    NoUpgradePath, ReplacementInProgress, VersionLimit, WaitingForDependency,
};
use towline_kube_types::reasons::{PlanReason, UninstallReason};
use towline_resolver::{Cause, DeadEndKind, HeldBy};

use crate::catalog::{FetchError, Health};
use crate::csv_state::CsvState;
use crate::decision::Decision;
use crate::plans::Unplanned;
use crate::progress::{SkipReason, SubscriptionProgress};
use crate::rollback;
use crate::view::{self, Plan, View, catalog_of};

pub(crate) const CATALOGS_UNHEALTHY: &str = "CatalogSourcesUnhealthy";
pub(crate) const UNPACKING: &str = "BundleUnpacking";
pub(crate) const UNPACK_FAILED: &str = "BundleUnpackFailed";
pub(crate) const PLAN_PENDING: &str = "InstallPlanPending";
pub(crate) const PLAN_FAILED: &str = "InstallPlanFailed";
pub(crate) const PLAN_MISSING: &str = "InstallPlanMissing";
/// OLM's conditions that Towline writes in its place, apart from the deprecations.
const OLM_CONDITIONS: [&str; 7] = [
    CATALOGS_UNHEALTHY,
    RESOLUTION_FAILED,
    UNPACKING,
    UNPACK_FAILED,
    PLAN_PENDING,
    PLAN_FAILED,
    PLAN_MISSING,
];
const DEPRECATIONS: [&str; 4] =
    ["PackageDeprecated", "ChannelDeprecated", "BundleDeprecated", "Deprecated"];

const PREVENTED: &str = "ErrorPreventedResolution";

/// Builds a Subscription's new conditions.
pub(crate) struct SubscriptionConditions<'a> {
    pub(crate) list: Conditions<'a, SubscriptionCondition>,
    pub(crate) decision: &'a Decision<'a>,
    pub(crate) progress: &'a SubscriptionProgress<'a>,
}

impl SubscriptionConditions<'_> {
    pub(crate) fn catalogs(&mut self) {
        const FOUND: &str = "UnhealthyCatalogSourceFound";
        let (view, name) = (self.decision.view, catalog_of(self.progress.subscription));
        let own = view.catalog(&name);
        if let Some(source) = view.catalogs.iter().find(|source| source.health == Health::Unknown) {
            return self.list.set(
                CATALOGS_UNHEALTHY,
                None,
                "CatalogServiceUnreachable",
                &source.error,
            );
        }
        let unknown = view.catalogs_unknown.is_some()
            || own.is_some_and(|source| source.health == Health::Loading);
        if unknown && self.list.keep(CATALOGS_UNHEALTHY) {
            return;
        }
        let failure = self.decision.resolution.failed.get(self.progress.name());
        let blocking = match failure.map(|failure| failure.cause) {
            Some(Cause::CatalogUnreadable(index)) => view.catalogs.get(index).map(AsRef::as_ref),
            _ => None,
        };
        if let Some(down) = own.filter(|source| source.health == Health::Failing).or(blocking) {
            self.raise(
                CATALOGS_UNHEALTHY,
                FOUND,
                &format!("catalog {} is unhealthy: {}", down.name, down.error),
            );
        } else if unknown {
            self.list.set(
                CATALOGS_UNHEALTHY,
                None,
                CatalogLoading.as_str(),
                &format!("catalog {name} has not been read yet"),
            );
        } else if own.is_none() {
            let reason = if view.catalogs.is_empty() { "NoCatalogSourcesFound" } else { FOUND };
            self.raise(CATALOGS_UNHEALTHY, reason, &format!("catalog {name} is missing"));
        } else {
            let message = if view.catalogs.iter().any(|source| source.health == Health::Failing) {
                "the catalogsources that this subscription needs are healthy"
            } else {
                "all available catalogsources are healthy"
            };
            self.list.set(CATALOGS_UNHEALTHY, Some(false), "AllCatalogSourcesHealthy", message);
        }
    }

    pub(crate) fn resolution(&mut self) {
        let (Decision { view, resolution, .. }, progress) = (self.decision, self.progress);
        let csv = progress.current.unwrap_or_default();
        match (&progress.skip, resolution.failed.get(progress.name())) {
            (Some(SkipReason::Prevented(message)), _) => {
                self.raise(RESOLUTION_FAILED, PREVENTED, message)
            }
            (Some(SkipReason::Replacing(older)), _) if has_successor(view, progress) => {
                let message = format!(
                    "the next upgrade waits until {csv} has succeeded and olm-operator has removed {older}."
                );
                self.raise(UPGRADE_HELD, ReplacementInProgress, &message);
            }
            (None, Some(failure)) => match failure.cause {
                Cause::Unsatisfiable | Cause::CatalogMissing => {
                    self.raise(RESOLUTION_FAILED, ConstraintsNotSatisfiable, &failure.message);
                }
                Cause::Waiting => self.raise(UPGRADE_HELD, WaitingForDependency, &failure.message),
                // After a restart, the old conditions stay until the catalog has loaded.
                Cause::CatalogLoading => {
                    if !(self.list.keep(RESOLUTION_FAILED) | self.list.keep(UPGRADE_HELD))
                        && progress.current.is_none()
                    {
                        self.raise(UPGRADE_HELD, CatalogLoading, &failure.message);
                    }
                }
                _ => self.raise(RESOLUTION_FAILED, PREVENTED, &failure.message),
            },
            (Some(_), _) | (None, None) => {}
        }
        if let Some(held) = resolution.held.get(progress.name()) {
            let reason = if matches!(held.by, HeldBy::Limit(_)) {
                VersionLimit
            } else {
                ConstraintsNotSatisfiable
            };
            self.raise(UPGRADE_HELD, reason, &held.message);
        } else if let Some(dead_end) = resolution.dead_ends.get(progress.name()) {
            match dead_end.kind {
                DeadEndKind::NoUpgradePath => {
                    self.raise(UPGRADE_HELD, NoUpgradePath, &dead_end.message)
                }
                DeadEndKind::OutOfRange => {
                    self.raise(RESOLUTION_FAILED, ConstraintsNotSatisfiable, &dead_end.message)
                }
                DeadEndKind::ChannelEnded => {}
            }
        }
    }

    pub(crate) fn csv(&mut self, csv: &CsvState) {
        let Some(problem) = csv.problem() else { return };
        self.raise(CSV_NOT_READY, problem.condition_reason(), &problem.message);
        if matches!(self.progress.skip, Some(SkipReason::CsvDeleted)) {
            self.raise(UPGRADE_HELD, ClusterServiceVersionDeleted, &problem.message);
        }
    }

    pub(crate) fn bans(&mut self) {
        let (view, progress) = (self.decision.view, self.progress);
        let Some(csv) = progress.installed.and_then(|name| view.csvs.get(name)) else { return };
        let package = &progress.subscription.spec.name;
        let mut bans = view.limits.iter().filter(|limit| limit.package == *package).peekable();
        let Some(version) = bans.peek().and_then(|_| view::installed(csv).0.version) else {
            return;
        };
        if let Some(ban) = bans.find(|ban| !ban.admits(Some(&version))) {
            let message = format!(
                "The installed version {version} is banned: {ban}. Upgrade past it, or lift the ban."
            );
            self.raise(BANNED_VERSION_INSTALLED, "Banned", &message);
        }
    }

    pub(crate) fn uninstall(&mut self) {
        if !self.progress.subscription.is_uninstalling() {
            return;
        }
        match self.decision.view.observations.uninstalls.get(self.progress.name()) {
            Some((reason, message)) => {
                self.list.set(UNINSTALLING, Some(!reason.is_refusal()), reason.as_str(), message)
            }
            None if self.list.keep(UNINSTALLING) => {}
            None => self.list.set(
                UNINSTALLING,
                Some(true),
                UninstallReason::Checking.as_str(),
                "it has been deleted",
            ),
        }
    }

    pub(crate) fn rollback(&mut self) {
        let skip = &self.progress.skip;
        match rollback::condition(self.decision.view, self.progress) {
            _ if matches!(skip, Some(SkipReason::Prevented(_) | SkipReason::Uninstalling)) => {
                _ = self.list.keep(ROLLED_BACK)
            }
            // After a restart, a refusal stays while the checks run again.
            Some((None, ..))
                if matches!(skip, Some(SkipReason::CheckingRollback))
                    && self.list.keep_if(ROLLED_BACK, false) => {}
            // A rollback stays a success, whatever becomes of the operator later.
            Some(_) if self.progress.rollback.is_none() && self.list.keep_if(ROLLED_BACK, true) => {
            }
            Some((status, reason, message)) => {
                self.list.set(ROLLED_BACK, status, reason.as_str(), &message)
            }
            None => {}
        }
    }

    /// Says why a policy has a plan wait for approval.
    fn permissions(&mut self, plan: &Plan) {
        let (view, package) = (self.decision.view, &self.progress.subscription.spec.name);
        let policy =
            view.rules.holding_new_permissions(package).filter(|_| !plan.object.spec.approved);
        let Some(policy) = policy.filter(|_| self.progress.installed.is_some()) else { return };
        let cause = match view.observations.permissions.get(plan.name()) {
            Some(Ok(gained)) if !gained.is_empty() => {
                format!("it gains permissions: {}", gained.join("; "))
            }
            Some(Err(error)) => format!("its permissions cannot be compared: {error}"),
            _ => return,
        };
        let message = format!(
            "UpgradePolicy {} has the upgrade wait for approval, because {cause}",
            policy.name()
        );
        self.raise(UPGRADE_HELD, NewPermissions, &message);
    }

    pub(crate) fn unpacking(&mut self, unplanned: Option<&Unplanned>) {
        match unplanned {
            None => {}
            // The old failure stays while the bundle is being read again.
            Some(Unplanned::Unpacking(_)) if self.list.keep(UNPACK_FAILED) => {}
            Some(Unplanned::Unpacking(bundle)) => {
                self.raise(
                    UNPACKING,
                    "UnpackingInProgress",
                    &format!("bundle {bundle} is being read"),
                );
            }
            Some(Unplanned::Unreadable(bundle, error)) => {
                let reason = if matches!(error, FetchError::Invalid(_)) {
                    "ErrorPreventedUnpacking"
                } else {
                    UNPACK_FAILED
                };
                self.raise(UNPACK_FAILED, reason, &format!("bundle {bundle}: {error}"));
            }
            Some(Unplanned::Refused(message)) => {
                self.raise(UNPACK_FAILED, "EnsureInstallPlanFailed", message)
            }
        }
    }

    pub(crate) fn plan(&mut self, plan: &Plan) {
        let (reason, message) = plan.obstacle().unwrap_or_default();
        if matches!(plan.object.reason(), Some(PlanReason::Held(_))) {
            self.raise(UPGRADE_HELD, reason, message);
        }
        self.permissions(plan);
        match plan.object.phase() {
            InstallPlanPhase::Complete => {}
            InstallPlanPhase::Failed => {
                self.raise(
                    PLAN_FAILED,
                    if reason.is_empty() { PLAN_FAILED } else { reason },
                    message,
                );
            }
            InstallPlanPhase::Unset => self.raise(PLAN_PENDING, "InstallPlanNotYetReconciled", ""),
            phase => self.raise(PLAN_PENDING, phase.as_str(), message),
        }
    }

    pub(crate) fn deprecations(&mut self) {
        let (view, progress) = (self.decision.view, self.progress);
        let spec = &progress.subscription.spec;
        let Some(package) = view.package(progress.subscription) else {
            for kind in DEPRECATIONS {
                self.list.keep(kind);
            }
            return;
        };
        let Some(csv) = progress.installed else { return };
        let notices = [
            ("olm.package", &*spec.name, package.deprecation.as_ref()),
            (
                "olm.channel",
                &*spec.channel,
                package.channel(&spec.channel).and_then(|channel| channel.deprecation.as_ref()),
            ),
            ("olm.bundle", csv, package.bundle(csv).and_then(|bundle| bundle.deprecation.as_ref())),
        ];
        let mut all = Vec::new();
        for (kind, (schema, name, text)) in DEPRECATIONS.into_iter().zip(notices) {
            if let Some(text) = text {
                let message = format!("{schema}/{name}: {text}");
                self.raise(kind, "", &message);
                all.push(message);
            }
        }
        if !all.is_empty() {
            self.raise(DEPRECATIONS[3], "", &all.join("; "));
        }
    }

    pub(crate) fn raise(
        &mut self,
        kind: &str,
        reason: impl Into<SubscriptionReason>,
        message: &str,
    ) {
        self.list.set(kind, Some(true), reason.into().as_str(), message);
    }

    /// The new conditions, with those that other controllers have written.
    pub(crate) fn finish(self) -> Vec<SubscriptionCondition> {
        let is_ours = |kind: &str| {
            [&OLM_CONDITIONS[..], &DEPRECATIONS, &TOWLINE_CONDITIONS]
                .iter()
                .any(|types| types.contains(&kind))
        };
        self.list.finish_with_others(|type_| !is_ours(type_))
    }
}

fn has_successor(view: &View, progress: &SubscriptionProgress<'_>) -> bool {
    let (Some(package), Some(csv)) = (view.package(progress.subscription), progress.installed)
    else {
        return false;
    };
    let version = package.bundle(csv).and_then(|bundle| bundle.version.as_ref());
    view.entries(progress.subscription)
        .filter(|entry| *entry.name != *csv)
        .any(|entry| view::succeeds(entry, csv, version))
}
