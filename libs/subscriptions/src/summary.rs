//! One line for each Subscription: for the Installs API, for metrics and for the status of a Guest.

use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use towline_install_plan::Origin;
use towline_kube_types::olm::{ClusterServiceVersion, CsvPhase};
use towline_proto::internal::v1::GuestFinding;
use towline_proto::v1::{Operator, OperatorState, PlannedBundle};
use towline_resolver::{Installed, Selection, VersionLimit};

use crate::conditions::RESOLUTION_FAILED;
use crate::csv_state;
use crate::decision::{Decision, origin, reinstallation};
use crate::health::Health;
use crate::plans::{self, Bundles};
use crate::progress::{SkipReason, SubscriptionProgress};
use crate::status::{self, Assessment, Assignment};
use crate::view::{self, name};

/// The Subscriptions of a decision that nothing has acted on.
pub fn preview(decision: &Decision<'_>) -> Vec<Operator> {
    let now = Time(jiff::Timestamp::UNIX_EPOCH);
    let status = |progress: &SubscriptionProgress<'_>| {
        let next = decision.next(progress.name()).map(|next| &*next.bundle.name);
        let planned = progress.plan.zip(progress.current).filter(|&(_, csv)| Some(csv) == next);
        status::assess(decision, progress, Assignment { planned, unplanned: None }, &now)
    };
    operators(decision, &decision.subscriptions.iter().map(status).collect::<Vec<_>>())
}

/// One line for each Subscription of a decision.
pub fn operators(decision: &Decision<'_>, assessments: &[Assessment]) -> Vec<Operator> {
    let operator = |(progress, assessment): (&SubscriptionProgress<'_>, &Assessment)| {
        let status = &assessment.status;
        let spec = &progress.subscription.spec;
        let csv = progress.installed.and_then(|name| decision.view.csvs.get(name));
        let next = (decision.next(progress.name()).map(|next| &*next.bundle.name))
            .or(decision.resolution.held.get(progress.name()).map(|held| &*held.bundle))
            .or(Some(&*status.current_csv).filter(|&csv| Some(csv) != progress.installed));
        let Health { state, reason, message, .. } = assessment.health.clone();
        Operator {
            namespace: decision.view.namespace.clone(),
            subscription: progress.name().to_owned(),
            package: spec.name.clone(),
            channel: spec.channel.clone(),
            catalog_namespace: spec.source_namespace.clone(),
            catalog_name: spec.source.clone(),
            next_csv: next.unwrap_or_default().to_owned(),
            install_plan: status
                .install_plan_ref
                .as_ref()
                .and_then(|plan| plan.name.clone())
                .unwrap_or_default(),
            manual: progress.is_manual(),
            state: state.into(),
            reason,
            message,
            ..csv.map(|csv| installed(csv)).unwrap_or_default()
        }
    };
    decision.subscriptions.iter().zip(assessments).map(operator).collect()
}

/// A CSV that no Subscription names. It needs a person only if it has failed or is banned.
pub fn unmanaged(csv: &ClusterServiceVersion, bans: &[VersionLimit]) -> Operator {
    let Installed { package, version, .. } = view::installed(csv).0;
    let package = package.unwrap_or_default();
    let ban = bans.iter().find(|ban| ban.package == package && ban.bans(version.as_ref()));
    let (state, reason) = match ban {
        Some(_) => (OperatorState::Failed, "Banned"),
        None if *csv.phase() == CsvPhase::Failed => (OperatorState::Failed, csv_state::FAILED),
        None => (OperatorState::Unmanaged, "NoSubscription"),
    };
    let parts = [
        Some("no Subscription names this ClusterServiceVersion, so nothing upgrades it".to_owned()),
        (*csv.phase() != CsvPhase::Succeeded).then(|| csv_state::describe(csv)),
        ban.map(|ban| format!("Its version is banned: {ban}")),
    ];
    Operator {
        namespace: csv.metadata.namespace.clone().unwrap_or_default(),
        package,
        state: state.into(),
        reason: reason.to_owned(),
        message: parts.into_iter().flatten().collect::<Vec<_>>().join(". "),
        ..installed(csv)
    }
}

fn installed(csv: &ClusterServiceVersion) -> Operator {
    Operator {
        installed_csv: name(csv).to_owned(),
        version: csv.spec.version.clone(),
        phase: csv.phase().to_string(),
        ..Operator::default()
    }
}

/// A chosen bundle, as the API shows it.
pub fn planned(decision: &Decision<'_>, selection: &Selection) -> PlannedBundle {
    let bundle = &selection.bundle;
    PlannedBundle {
        name: bundle.name.to_string(),
        package: selection.package.to_string(),
        channel: selection.channel.to_string(),
        version: bundle.version.as_ref().map(ToString::to_string).unwrap_or_default(),
        replaces: selection.upgrades.clone().unwrap_or_default(),
        catalog_namespace: selection.catalog.namespace.clone(),
        catalog_name: selection.catalog.name.clone(),
        image: bundle.image.as_deref().unwrap_or_default().to_owned(),
        subscriptions: selection.subscriptions.clone(),
        needed_by: selection.needed_by.clone().unwrap_or_default(),
        needs_approval: decision.needs_approval(selection),
    }
}

/// For an observed guest: the bundles to read now, and the images to prove once. Those of the
/// installed operators are among them, so that an idle guest shows whether pulls would work.
pub fn probes(decision: &Decision<'_>) -> (HashSet<Origin>, Vec<Origin>) {
    let images = relevant(decision).filter(|selection| selection.bundle.image.is_some());
    (plans::wanted(decision), images.map(|selection| origin(&selection)).collect())
}

fn relevant(decision: &Decision<'_>) -> impl Iterator<Item = Selection> {
    let installed = decision
        .subscriptions
        .iter()
        .filter_map(|progress| reinstallation(decision.view, progress));
    decision.resolution.install.iter().cloned().chain(installed)
}

/// What Towline would do on taking over, and what it could not.
pub fn findings(
    decision: &Decision<'_>,
    operators: &[Operator],
    bundles: &Bundles,
    reading: bool,
) -> Vec<GuestFinding> {
    let namespace = &decision.view.namespace;
    let mut findings = Vec::new();
    let mut found = |subscription: Option<&String>, reason: &str, message: String| {
        let object = match subscription {
            Some(name) => format!("Subscription {namespace}/{name}"),
            None => format!("Namespace {namespace}"),
        };
        findings.push(GuestFinding { object, reason: reason.to_owned(), message });
    };
    if reading {
        found(None, "BundlePulling", "its bundles are still being pulled".to_owned());
    }
    for selection in relevant(decision) {
        if let Some(Err(error)) = bundles.get(&origin(&selection)) {
            let subscription = selection.subscriptions.first().or(selection.needed_by.as_ref());
            found(
                subscription,
                "BundlePullFailed",
                format!("bundle {}: {error}", selection.bundle.name),
            );
        }
    }
    for selection in &decision.resolution.install {
        let subscription = selection.subscriptions.first().or(selection.needed_by.as_ref());
        let (new, when) = (
            &selection.bundle.name,
            if decision.needs_approval(selection) { "once approved" } else { "at once" },
        );
        match &selection.upgrades {
            Some(old) => found(
                subscription,
                "WouldUpgrade",
                format!("{old} would be upgraded to {new} {when}"),
            ),
            None => found(subscription, "WouldInstall", format!("{new} would be installed {when}")),
        }
    }
    for (progress, operator) in decision.subscriptions.iter().zip(operators) {
        let subscription = Some(&operator.subscription);
        if progress.adopts {
            found(
                subscription,
                "WouldAdopt",
                format!("{} would be taken over", operator.installed_csv),
            );
        }
        let is_kept = |plan: &view::Plan| {
            decision.kept_plans.iter().any(|kept| kept.plan.name() == plan.name())
        };
        let resumed = progress.plan.filter(|plan| {
            matches!(progress.skip, Some(SkipReason::Applying | SkipReason::PlanFailed))
                || (plan.is_failed() && is_kept(plan))
        });
        match resumed {
            Some(plan) => {
                found(
                    subscription,
                    "WouldResume",
                    format!("InstallPlan {} would be carried on", plan.name()),
                );
            }
            _ if operator.reason == RESOLUTION_FAILED => {
                found(subscription, RESOLUTION_FAILED, operator.message.clone())
            }
            _ if operator.state() == OperatorState::Held => {
                found(subscription, "WouldHold", operator.message.clone())
            }
            _ => {}
        }
    }
    findings
}
