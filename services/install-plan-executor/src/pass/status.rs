//! A Subscription's status, from its standing, the resolution and what became of its plan.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use towline_resolver::{Cause, HeldBy};
use towline_resources::olm::{
    CatalogHealth, CatalogSource, InstallPlanPhase, LegacyPlanReference, SubscriptionCondition,
    SubscriptionState, SubscriptionStatus, reference_to,
};

use super::decision::Decision;
use super::governed::BELOW_MINIMUM;
use super::plans::{Unplanned, is_frozen};
use super::standing::{Rest, Standing};
use super::view::{Plan, View, catalog_of};
use crate::catalogs::{FetchError, Health};

pub(crate) const CATALOGS_UNHEALTHY: &str = "CatalogSourcesUnhealthy";
pub(crate) const RESOLUTION_FAILED: &str = "ResolutionFailed";
pub(crate) const UNPACKING: &str = "BundleUnpacking";
pub(crate) const UNPACK_FAILED: &str = "BundleUnpackFailed";
pub(crate) const PLAN_PENDING: &str = "InstallPlanPending";
pub(crate) const PLAN_FAILED: &str = "InstallPlanFailed";
pub(crate) const HELD: &str = "UpgradeHeld";
const PLAN_MISSING: &str = "InstallPlanMissing";
const DEPRECATIONS: [&str; 4] =
    ["PackageDeprecated", "ChannelDeprecated", "BundleDeprecated", "Deprecated"];
const OURS: [&str; 9] = [
    BELOW_MINIMUM,
    CATALOGS_UNHEALTHY,
    RESOLUTION_FAILED,
    UNPACKING,
    UNPACK_FAILED,
    PLAN_PENDING,
    PLAN_FAILED,
    PLAN_MISSING,
    HELD,
];
const PREVENTED: &str = "ErrorPreventedResolution";
const MAX_MESSAGE_BYTES: usize = 4096;

/// What the pass's writes did for one Subscription.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress<'a> {
    /// The plan that serves it now, and its CSV there.
    pub(crate) planned: Option<(&'a Plan, &'a str)>,
    pub(crate) unplanned: Option<&'a Unplanned>,
}

/// The status that a Subscription should have. It equals the old one unless something changed.
pub(crate) fn status(
    decision: &Decision<'_>,
    standing: &Standing<'_>,
    progress: Progress<'_>,
    now: &Time,
) -> SubscriptionStatus {
    let view = decision.view;
    let old = standing.subscription.status.clone().unwrap_or_default();
    let (plan, current) = match progress.planned {
        Some((plan, csv)) => (Some(plan), Some(csv)),
        // Resolution has dropped the step that it was waiting for.
        None if standing.is_pending() && !is_frozen(decision, standing) => {
            (None, standing.installed)
        }
        None => (standing.plan, standing.current),
    };
    let missing = standing.plan_missing && plan.is_none();

    let mut new =
        SubscriptionStatus { current_csv: current.unwrap_or_default().to_owned(), ..old.clone() };
    if let Some(installed) = standing.installed {
        installed.clone_into(&mut new.installed_csv);
    }
    new.state = match current {
        None => SubscriptionState::Unset,
        Some(_) if current == standing.installed => SubscriptionState::AtLatestKnown,
        Some(_) if view.fails_forward() && plan.is_some_and(Plan::is_failed) => {
            SubscriptionState::UpgradeFailed
        }
        Some(_) => SubscriptionState::UpgradePending,
    };
    if !missing {
        refer(&mut new, plan);
    }
    if view.catalogs_unknown.is_none() {
        new.catalog_health = catalog_health(view, &old, now);
    }

    let mut conditions = Conditions { old: &old.conditions, new: Vec::new(), now };
    conditions.catalogs(decision, standing);
    conditions.resolution(decision, standing);
    conditions.unpacking(progress.unplanned);
    match plan {
        Some(plan) => conditions.plan(plan),
        None if missing => conditions.raise(PLAN_MISSING, "ReferencedInstallPlanNotFound", ""),
        None => {}
    }
    if let Some(climb) = &standing.climb {
        let (reason, message) = climb.condition();
        conditions.raise(BELOW_MINIMUM, reason, &message);
    }
    conditions.deprecations(view, standing);
    new.conditions = conditions.finish();

    if new != old || old.last_updated.is_none() {
        new.last_updated = Some(now.clone());
    }
    new
}

fn refer(status: &mut SubscriptionStatus, plan: Option<&Plan>) {
    let Some(Plan { object, .. }) = plan else {
        // The generation stays, so that no older plan is taken for an unrecorded one.
        (status.install_plan_ref, status.installplan) = (None, None);
        return;
    };
    if status.install_plan_ref.as_ref().is_some_and(|known| known.uid == object.metadata.uid) {
        return;
    }
    let reference = reference_to(&**object);
    status.installplan = Some(LegacyPlanReference {
        api_version: reference.api_version.clone().unwrap_or_default(),
        kind: reference.kind.clone().unwrap_or_default(),
        name: reference.name.clone().unwrap_or_default(),
        uuid: reference.uid.clone().unwrap_or_default(),
    });
    status.install_plan_ref = Some(reference);
    status.install_plan_generation = Some(object.spec.generation);
}

fn catalog_health(view: &View, old: &SubscriptionStatus, now: &Time) -> Vec<CatalogHealth> {
    let mut sources: Vec<_> = view.catalogs.iter().collect();
    sources.sort_by_cached_key(|source| format!("{}{}", source.name.namespace, source.name.name));
    let health = sources.into_iter().map(|source| {
        let healthy = source.health == Health::Ready;
        let known = old
            .catalog_health
            .iter()
            .find(|it| it.catalog_source_ref.uid.as_ref() == Some(&source.uid));
        // Every catalog loads again after a restart, which says nothing about its health.
        let unchanged =
            known.filter(|it| it.healthy == healthy || source.health == Health::Loading);
        unchanged.cloned().unwrap_or_else(|| CatalogHealth {
            catalog_source_ref: ObjectReference {
                api_version: Some(CatalogSource::api_version(&()).into()),
                kind: Some(CatalogSource::kind(&()).into()),
                name: Some(source.name.name.clone()),
                namespace: Some(source.name.namespace.clone()),
                uid: Some(source.uid.clone()),
                ..ObjectReference::default()
            },
            healthy,
            last_updated: Some(now.clone()),
        })
    });
    health.collect()
}

struct Conditions<'a> {
    old: &'a [SubscriptionCondition],
    new: Vec<SubscriptionCondition>,
    now: &'a Time,
}

impl Conditions<'_> {
    fn catalogs(&mut self, decision: &Decision<'_>, standing: &Standing<'_>) {
        const FOUND: &str = "UnhealthyCatalogSourceFound";
        let view = decision.view;
        let name = catalog_of(standing.subscription);
        let own = view.catalog(&name);
        let unknown =
            view.catalogs_unknown.is_some() || own.is_some_and(|it| it.health == Health::Loading);
        if unknown && self.keep(CATALOGS_UNHEALTHY) {
            return;
        }
        let blocking = match decision.resolution.failed.get(standing.name()).map(|it| it.cause) {
            Some(Cause::CatalogUnreadable(index)) => view.catalogs.get(index).map(AsRef::as_ref),
            _ => None,
        };
        if let Some(down) = own.filter(|it| it.health == Health::Failing).or(blocking) {
            self.raise(
                CATALOGS_UNHEALTHY,
                FOUND,
                &format!("catalog {} is unhealthy: {}", down.name, down.error),
            );
        } else if unknown {
            self.set(
                CATALOGS_UNHEALTHY,
                "Unknown",
                "CatalogLoading",
                &format!("catalog {name} has not been read yet"),
            );
        } else if own.is_none() {
            let reason = if view.catalogs.is_empty() { "NoCatalogSourcesFound" } else { FOUND };
            self.raise(CATALOGS_UNHEALTHY, reason, &format!("catalog {name} is missing"));
        } else {
            let message = if view.catalogs.iter().any(|it| it.health == Health::Failing) {
                "the catalogsources that this subscription needs are healthy"
            } else {
                "all available catalogsources are healthy"
            };
            self.set(CATALOGS_UNHEALTHY, "False", "AllCatalogSourcesHealthy", message);
        }
    }

    fn resolution(&mut self, decision: &Decision<'_>, standing: &Standing<'_>) {
        let resolution = &decision.resolution;
        let csv = standing.current.unwrap_or_default();
        match (&standing.rest, resolution.failed.get(standing.name())) {
            (Some(Rest::Prevented(message)), _) => {
                self.raise(RESOLUTION_FAILED, PREVENTED, message)
            }
            (Some(Rest::CsvDeleted), _) => {
                let plan = standing.plan.map(Plan::name).unwrap_or_default();
                let message = format!(
                    "ClusterServiceVersion {csv} was deleted. To install it again, delete InstallPlan {plan}."
                );
                self.raise(HELD, "ClusterServiceVersionDeleted", &message);
            }
            (Some(Rest::Replacing(older)), _) if has_successor(decision.view, standing) => {
                let message = format!(
                    "the next upgrade waits until {csv} has succeeded and olm-operator has removed {older}."
                );
                self.raise(HELD, "ReplacementInProgress", &message);
            }
            (None, Some(failure)) => match failure.cause {
                Cause::Unsatisfiable | Cause::CatalogMissing => {
                    self.raise(RESOLUTION_FAILED, "ConstraintsNotSatisfiable", &failure.message);
                }
                Cause::Waiting => self.raise(HELD, "WaitingForDependency", &failure.message),
                // After a restart, what was said before stands until the catalog has loaded.
                Cause::CatalogLoading => {
                    if !(self.keep(RESOLUTION_FAILED) | self.keep(HELD))
                        && standing.current.is_none()
                    {
                        self.raise(HELD, "CatalogLoading", &failure.message);
                    }
                }
                _ => self.raise(RESOLUTION_FAILED, PREVENTED, &failure.message),
            },
            (Some(_), _) | (None, None) => {}
        }
        if let Some(held) = resolution.held.get(standing.name()) {
            let reason = if matches!(held.by, HeldBy::Limit(_)) {
                "VersionLimit"
            } else {
                "ConstraintsNotSatisfiable"
            };
            self.raise(HELD, reason, &held.message);
        }
    }

    fn unpacking(&mut self, unplanned: Option<&Unplanned>) {
        match unplanned {
            None => {}
            // A slow retry is no news.
            Some(Unplanned::Unpacking(_)) if self.keep(UNPACK_FAILED) => {}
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

    fn plan(&mut self, plan: &Plan) {
        let (reason, message) = plan.obstacle().unwrap_or_default();
        if crate::policy::is_hold(reason) {
            self.new.retain(|it| it.type_ != HELD);
            self.raise(HELD, reason, message);
        }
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

    fn deprecations(&mut self, view: &View, standing: &Standing<'_>) {
        let spec = &standing.subscription.spec;
        let Some(package) = view.package(standing.subscription) else {
            for kind in DEPRECATIONS {
                self.keep(kind);
            }
            return;
        };
        let Some(csv) = standing.installed else { return };
        let notices = [
            ("olm.package", &*spec.name, package.deprecation.as_ref()),
            (
                "olm.channel",
                &*spec.channel,
                package.channel(&spec.channel).and_then(|it| it.deprecation.as_ref()),
            ),
            ("olm.bundle", csv, package.bundle(csv).and_then(|it| it.deprecation.as_ref())),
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

    fn raise(&mut self, kind: &str, reason: &str, message: &str) {
        self.set(kind, "True", reason, message);
    }

    fn set(&mut self, kind: &str, status: &str, reason: &str, message: &str) {
        let known = self.old.iter().find(|it| it.type_ == kind && it.status == status);
        self.new.push(SubscriptionCondition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned(),
            last_heartbeat_time: known.and_then(|it| it.last_heartbeat_time.clone()),
            last_transition_time: known
                .map_or_else(|| Some(self.now.clone()), |it| it.last_transition_time.clone()),
        });
    }

    /// Carries a condition over, and says whether there was one.
    fn keep(&mut self, kind: &str) -> bool {
        let known = self.old.iter().find(|it| it.type_ == kind);
        self.new.extend(known.cloned());
        known.is_some()
    }

    /// Conditions keep their places, and those of other writers survive.
    fn finish(mut self) -> Vec<SubscriptionCondition> {
        let is_ours = |kind: &str| OURS.contains(&kind) || DEPRECATIONS.contains(&kind);
        self.new.extend(self.old.iter().filter(|it| !is_ours(&it.type_)).cloned());
        self.new.sort_by_key(|new| {
            self.old.iter().position(|it| it.type_ == new.type_).unwrap_or(usize::MAX)
        });
        self.new
    }
}

fn has_successor(view: &View, standing: &Standing<'_>) -> bool {
    let (Some(package), Some(csv)) = (view.package(standing.subscription), standing.installed)
    else {
        return false;
    };
    let wanted = &standing.subscription.spec.channel;
    let version = package.bundle(csv).and_then(|bundle| bundle.version.as_ref());
    let channels = package.channels.iter().filter(|it| wanted.is_empty() || *it.name == **wanted);
    channels.flat_map(|channel| &channel.entries).filter(|entry| *entry.name != *csv).any(|entry| {
        entry.edges().any(|name| **name == *csv)
            || entry.range().zip(version).is_some_and(|(range, version)| range.contains(version))
    })
}
