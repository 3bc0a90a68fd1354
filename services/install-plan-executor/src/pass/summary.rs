//! One line for each Subscription: for the Installs API, for metrics and for the status of a Guest.

use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use towline_contracts::v1::{GuestFinding, Operator, OperatorState, PlannedBundle};
use towline_plan::Origin;
use towline_resolver::Selection;
use towline_resources::olm::{ClusterServiceVersion, CsvPhase, SubscriptionStatus};

use super::decision::{Decision, origin, reinstallation};
use super::governed::{BELOW_MINIMUM, NO_PATH};
use super::plans::{self, Bundles};
use super::standing::{Rest, Standing};
use super::status::{
    self, CATALOGS_UNHEALTHY, HELD, PLAN_FAILED, Progress, RESOLUTION_FAILED, UNPACK_FAILED,
    UNPACKING,
};
use super::view::{self, name};

/// The Subscriptions of a decision that nothing has acted on.
pub(crate) fn preview(decision: &Decision<'_>) -> Vec<Operator> {
    let now = Time(jiff::Timestamp::UNIX_EPOCH);
    let status = |standing: &Standing<'_>| {
        let next = decision.next(standing.name()).map(|next| &*next.bundle.name);
        let planned = standing.plan.zip(standing.current).filter(|&(_, csv)| Some(csv) == next);
        status::status(decision, standing, Progress { planned, unplanned: None }, &now)
    };
    operators(decision, &decision.standings.iter().map(status).collect::<Vec<_>>())
}

pub(super) fn operators(decision: &Decision<'_>, statuses: &[SubscriptionStatus]) -> Vec<Operator> {
    let operator = |(standing, status): (&Standing<'_>, &SubscriptionStatus)| {
        let spec = &standing.subscription.spec;
        let csv = standing.installed.and_then(|name| decision.view.csvs.get(name));
        let next = (decision.next(standing.name()).map(|it| &*it.bundle.name))
            .or(decision.resolution.held.get(standing.name()).map(|it| &*it.bundle))
            .or(Some(&*status.current_csv).filter(|&it| Some(it) != standing.installed));
        let (state, reason, message) = state(decision, standing, status, csv.map(AsRef::as_ref));
        Operator {
            namespace: decision.view.namespace.clone(),
            subscription: standing.name().to_owned(),
            package: spec.name.clone(),
            channel: spec.channel.clone(),
            catalog_namespace: spec.source_namespace.clone(),
            catalog_name: spec.source.clone(),
            next_csv: next.unwrap_or_default().to_owned(),
            install_plan: status
                .install_plan_ref
                .as_ref()
                .and_then(|it| it.name.clone())
                .unwrap_or_default(),
            manual: standing.is_manual(),
            state: state.into(),
            reason,
            message,
            ..csv.map(|csv| installed(csv)).unwrap_or_default()
        }
    };
    decision.standings.iter().zip(statuses).map(operator).collect()
}

/// A CSV that no Subscription names.
pub(crate) fn unmanaged(csv: &ClusterServiceVersion) -> Operator {
    Operator {
        namespace: csv.metadata.namespace.clone().unwrap_or_default(),
        package: view::installed(csv).0.package.unwrap_or_default(),
        state: OperatorState::Unmanaged.into(),
        reason: "NoSubscription".to_owned(),
        message: "no Subscription names this ClusterServiceVersion, so nothing upgrades it"
            .to_owned(),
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

/// The most pressing fact about a Subscription.
fn state(
    decision: &Decision<'_>,
    standing: &Standing<'_>,
    status: &SubscriptionStatus,
    csv: Option<&ClusterServiceVersion>,
) -> (OperatorState, String, String) {
    use OperatorState::{AwaitingApproval, Current, Failed, Held, Progressing};
    let raised =
        |kind: &str| status.conditions.iter().find(|it| it.type_ == kind && it.status == "True");
    let said = |state, reason: &str, message: &str| (state, reason.to_owned(), message.to_owned());
    if let Some(it) = [RESOLUTION_FAILED, UNPACK_FAILED, PLAN_FAILED].into_iter().find_map(raised) {
        return said(Failed, &it.type_, &it.message);
    }
    if let Some(csv) = csv.filter(|csv| *csv.phase() == CsvPhase::Failed) {
        let message = csv.status.as_ref().map(|it| it.message.as_str()).unwrap_or_default();
        return said(
            Failed,
            "ClusterServiceVersionFailed",
            &format!("{} has failed: {message:.1000}", name(csv)),
        );
    }
    if let Some(it) = raised(CATALOGS_UNHEALTHY) {
        return said(Failed, &it.type_, &it.message);
    }
    let plan_name = status.install_plan_ref.as_ref().and_then(|it| it.name.as_deref());
    let plan = plan_name.and_then(|name| decision.view.plan(name)).filter(|plan| !plan.has_ended());
    if let Some((reason, message)) = plan.and_then(view::Plan::obstacle) {
        return said(Held, reason, message);
    }
    if let Some(it) = raised(BELOW_MINIMUM).filter(|it| it.reason == NO_PATH) {
        return said(Held, &it.reason, &it.message);
    }
    if let Some(it) = raised(HELD) {
        let passing = matches!(
            &*it.reason,
            "ReplacementInProgress" | "CatalogLoading" | "WaitingForDependency"
        );
        return said(if passing { Progressing } else { Held }, &it.reason, &it.message);
    }
    if let Some(it) = raised(UNPACKING) {
        return said(Progressing, &it.type_, &it.message);
    }
    match (decision.next(standing.name()), &standing.rest) {
        (Some(next), _) if needs_approval(decision, next) => said(
            AwaitingApproval,
            "RequiresApproval",
            &format!("{} awaits approval", next.bundle.name),
        ),
        (Some(next), _) => {
            said(Progressing, "Installing", &format!("{} is next", next.bundle.name))
        }
        (None, Some(Rest::Replacing(older))) => said(
            Progressing,
            "ReplacementInProgress",
            &format!("olm-operator has yet to remove {older}"),
        ),
        (None, Some(_)) => said(Progressing, "Installing", "its InstallPlan has not completed"),
        (None, None) => match decision.resolution.failed.get(standing.name()) {
            Some(failure) => said(Progressing, "CatalogLoading", &failure.message),
            None => said(Current, "AtLatestKnown", "its channel offers nothing newer"),
        },
    }
}

fn needs_approval(decision: &Decision<'_>, selection: &Selection) -> bool {
    decision.terms_of(selection).is_some_and(|terms| !terms.approved)
}

pub(crate) fn planned(decision: &Decision<'_>, selection: &Selection) -> PlannedBundle {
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
        needs_approval: needs_approval(decision, selection),
    }
}

/// For an observed guest: the bundles to read now, and the images to prove once. Those of the
/// installed operators are among them, so that an idle guest shows whether pulls would work.
pub(super) fn probes(decision: &Decision<'_>) -> (HashSet<Origin>, Vec<Origin>) {
    let images = relevant(decision).filter(|it| it.bundle.image.is_some());
    (plans::wanted(decision), images.map(|it| origin(&it)).collect())
}

fn relevant(decision: &Decision<'_>) -> impl Iterator<Item = Selection> {
    let installed = decision.standings.iter().filter_map(|it| reinstallation(decision.view, it));
    decision.resolution.install.iter().cloned().chain(installed)
}

/// What Towline would do on taking over, and what it could not.
pub(super) fn findings(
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
            if needs_approval(decision, selection) { "once approved" } else { "at once" },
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
    for (standing, operator) in decision.standings.iter().zip(operators) {
        let subscription = Some(&operator.subscription);
        if standing.adopts {
            found(
                subscription,
                "WouldAdopt",
                format!("{} would be taken over", operator.installed_csv),
            );
        }
        match (&standing.rest, standing.plan) {
            (Some(Rest::Applying | Rest::PlanFailed), Some(plan)) => {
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
