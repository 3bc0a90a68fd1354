//! Summarises Subscriptions for the Installs API, for metrics and for the status of a Guest.

use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use towline_install_plan::Origin;
use towline_kube_types::olm::{ClusterServiceVersion, CsvPhase, RESOLUTION_FAILED};
use towline_kube_types::reasons::SubscriptionReason;
use towline_proto::internal::v1::GuestFinding;
use towline_proto::v1::{Operator, OperatorState, PlannedBundle};
use towline_resolver::{Installed, Selection, VersionLimit};

use crate::csv_state;
use crate::decision::{Decision, origin, reinstallation};
use crate::health::Health;
use crate::plans::{self, Bundles};
use crate::progress::SkipReason;
use crate::status::{self, Assessment};
use crate::view::{self, name};

/// The summary of each Subscription, as it would be before any of the decision's writes.
pub fn preview(decision: &Decision<'_>, is_observed: bool) -> Vec<Operator> {
    let now = Time(jiff::Timestamp::UNIX_EPOCH);
    let assessments = decision.subscriptions.iter().map(|progress| {
        let next = decision.next(progress.name()).map(|next| &*next.bundle.name);
        let is_rolling_back = matches!(progress.skip, Some(SkipReason::RollingBack));
        let planned = progress.plan.zip(progress.current).filter(|&(plan, csv)| {
            Some(csv) == next || (is_rolling_back && plan.object.rolls_back().is_some())
        });
        status::assess_one(decision, progress, planned, None, &now)
    });
    operators(decision, &assessments.collect::<Vec<_>>(), is_observed)
}

/// The summary of each Subscription that has been assessed.
pub fn operators(
    decision: &Decision<'_>,
    assessments: &[Assessment<'_>],
    is_observed: bool,
) -> Vec<Operator> {
    let operator = |Assessment { status, progress, health }: &Assessment<'_>| {
        let spec = &progress.subscription.spec;
        let csv = progress.installed.and_then(|name| decision.view.csvs.get(name));
        let next = (decision.next(progress.name()).map(|next| &*next.bundle.name))
            .or(decision.resolution.held.get(progress.name()).map(|held| &*held.bundle))
            .or(Some(&*status.current_csv).filter(|&csv| Some(csv) != progress.installed));
        let Health { state, reason, mut message, .. } = health.clone();
        if let Some(next) = next.filter(|_| is_observed && reason.as_str() == "Installing") {
            message = format!("{next} would be installed, but Towline only observes this cluster");
        }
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
            reason: reason.into(),
            message,
            ..csv.map(|csv| installed(csv)).unwrap_or_default()
        }
    };
    assessments.iter().map(operator).collect()
}

/// The other Manual Subscriptions whose next step is approved together with that of `operator`.
pub fn approved_with(decision: &Decision<'_>, operator: &Operator) -> Vec<String> {
    let others = decision.subscriptions.iter().filter(|other| {
        other.name() != operator.subscription
            && other.is_manual()
            && other.is_pending()
            && other.plan.is_some_and(|plan| plan.name() == operator.install_plan)
    });
    others.map(|other| other.name().to_owned()).collect()
}

/// The summary of a CSV that no Subscription names. It counts as failed only if it has failed or is banned.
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

/// The bundles that an observed guest needs now, and the images to pull once as a test. Those of the installed
/// operators are among the latter, so that an idle guest shows whether pulls would work.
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

/// The findings of an observed guest.
#[derive(Clone, Default)]
pub struct Findings {
    /// What Towline could not do, or does not know yet.
    pub problems: Vec<GuestFinding>,
    /// What it would do.
    pub predictions: Vec<GuestFinding>,
}

/// What would happen in a namespace if Towline took over. `is_reading` says that some bundles have not arrived.
pub fn findings(
    decision: &Decision<'_>,
    assessments: &[Assessment<'_>],
    bundles: &Bundles,
    is_reading: bool,
) -> Findings {
    let namespace = &decision.view.namespace;
    let (mut problems, mut predictions) = (Vec::new(), Vec::new());
    let finding = |subscription: Option<&str>, reason: &str, message: String| {
        let object = match subscription {
            Some(name) => format!("Subscription {namespace}/{name}"),
            None => format!("Namespace {namespace}"),
        };
        GuestFinding { object, reason: reason.to_owned(), message }
    };
    let about = |selection: &Selection, reason, message| {
        let subscription = selection.subscriptions.first().or(selection.needed_by.as_ref());
        finding(subscription.map(String::as_str), reason, message)
    };
    if is_reading {
        problems.push(finding(None, "BundlePulling", "its bundles are still being pulled".into()));
    }
    for selection in relevant(decision) {
        if let Some(Err(error)) = bundles.get(&origin(&selection)) {
            let message = format!("bundle {}: {error}", selection.bundle.name);
            problems.push(about(&selection, "BundlePullFailed", message));
        }
    }
    for selection in &decision.resolution.install {
        let new = &selection.bundle.name;
        let when = if decision.needs_approval(selection) { "once approved" } else { "at once" };
        let (reason, message) = match &selection.upgrades {
            Some(old) => ("WouldUpgrade", format!("{old} would be upgraded to {new} {when}")),
            None => ("WouldInstall", format!("{new} would be installed {when}")),
        };
        predictions.push(about(selection, reason, message));
    }
    for Assessment { progress, health, .. } in assessments {
        let own = |reason, message| finding(Some(progress.name()), reason, message);
        if let Some(csv) = progress.installed.filter(|_| progress.adopts) {
            predictions.push(own("WouldAdopt", format!("{csv} would be taken over")));
        }
        let resumed = progress.plan.filter(|plan| {
            matches!(progress.skip, Some(SkipReason::Applying | SkipReason::PlanFailed))
                || (plan.is_failed() && decision.keeps(plan))
        });
        if let Some(plan) = resumed {
            let message = format!("InstallPlan {} would be carried on", plan.name());
            predictions.push(own("WouldResume", message));
        } else if health.reason == SubscriptionReason::ResolutionFailed {
            problems.push(own(RESOLUTION_FAILED, health.message.clone()));
        } else if health.state == OperatorState::Held {
            predictions.push(own("WouldHold", health.message.clone()));
        }
    }
    Findings { problems, predictions }
}
