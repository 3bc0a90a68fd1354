//! Works out a Subscription's status from its progress, the resolution and what became of its plan.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use towline_kube_types::conditions::Conditions;
use towline_kube_types::olm::{
    BELOW_MINIMUM_VERSION, CatalogHealth, CatalogSource, LegacyPlanReference, Subscription,
    SubscriptionState, SubscriptionStatus, reference_to,
};

use crate::catalog::Health;
use crate::conditions::{PLAN_MISSING, SubscriptionConditions};
use crate::csv_state::CsvState;
use crate::decision::Decision;
use crate::health::{self, Facts};
use crate::plans::{PlanResults, Unplanned, is_undecided};
use crate::progress::SubscriptionProgress;
use crate::view::{Plan, View};

/// The status that a Subscription should have, and the health that it publishes.
pub struct Assessment<'d> {
    /// It equals the old status unless something changed.
    pub status: SubscriptionStatus,
    pub(crate) progress: &'d SubscriptionProgress<'d>,
    pub(crate) health: health::Health,
}

impl Assessment<'_> {
    /// The Subscription as the pass read it, with its old status.
    pub fn subscription(&self) -> &Subscription {
        self.progress.subscription
    }
}

/// Works out the status of each Subscription of a decision, in the order of their names.
pub fn assess<'d>(
    decision: &'d Decision<'_>,
    results: &PlanResults,
    now: &Time,
) -> Vec<Assessment<'d>> {
    let mut planned = HashMap::new();
    for (plan, serves) in &results.planned {
        planned.extend(serves.iter().map(|(name, csv)| (name.as_str(), (plan, csv.as_str()))));
    }
    let assessments = decision.subscriptions.iter().map(|progress| {
        let name = progress.name();
        assess_one(decision, progress, planned.get(name).copied(), results.unplanned.get(name), now)
    });
    assessments.collect()
}

/// `planned` is the plan that serves the Subscription now, and its CSV there.
pub(crate) fn assess_one<'d>(
    decision: &Decision<'_>,
    progress: &'d SubscriptionProgress<'d>,
    planned: Option<(&Plan, &str)>,
    unplanned: Option<&Unplanned>,
    now: &Time,
) -> Assessment<'d> {
    let view = decision.view;
    let old = progress.subscription.status.clone().unwrap_or_default();
    let (plan, current) = match planned {
        Some((plan, csv)) => (Some(plan), Some(csv)),
        // Resolution has dropped the step that it was waiting for.
        None if progress.is_pending() && !is_undecided(decision, progress) => {
            (None, progress.installed)
        }
        None => (progress.plan, progress.current),
    };
    let missing = progress.plan_missing && plan.is_none();

    let mut new =
        SubscriptionStatus { current_csv: current.unwrap_or_default().to_owned(), ..old.clone() };
    if let Some(installed) = progress.installed {
        installed.clone_into(&mut new.installed_csv);
    }
    new.state = match current {
        None => SubscriptionState::Unset,
        Some(_) if current == progress.installed => SubscriptionState::AtLatestKnown,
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

    let list = Conditions::after(&old.conditions, None).at(now);
    let mut conditions = SubscriptionConditions { list, decision, progress };
    conditions.catalogs();
    conditions.resolution();
    conditions.unpacking(unplanned);
    match plan {
        Some(plan) => conditions.plan(plan),
        None if missing => conditions.raise(PLAN_MISSING, "ReferencedInstallPlanNotFound", ""),
        None => {}
    }
    if let Some(path) = &progress.path_to_minimum {
        let (reason, message) = path.condition();
        conditions.raise(BELOW_MINIMUM_VERSION, reason, &message);
    }
    conditions.deprecations();
    conditions.bans();
    conditions.uninstall();
    conditions.rollback();
    let csv = CsvState::of(view, progress);
    conditions.csv(&csv);
    let health = health::assess(&Facts {
        decision,
        progress,
        plan: plan.zip(current),
        csv: &csv,
        conditions: conditions.list.so_far(),
    });
    if let Some(type_) = health.condition_type() {
        conditions.raise(type_, health.reason.clone(), &health.message);
    }
    new.conditions = conditions.finish();

    if new != old || old.last_updated.is_none() {
        new.last_updated = Some(now.clone());
    }
    Assessment { status: new, progress, health }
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
            .find(|known| known.catalog_source_ref.uid.as_ref() == Some(&source.uid));
        // Every catalog loads again after a restart, which says nothing about its health.
        let unchanged =
            known.filter(|known| known.healthy == healthy || source.health == Health::Loading);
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
