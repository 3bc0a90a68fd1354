//! What UpgradePolicies change in a pass: the path to a minimum version, and who approves its hops.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use towline_catalog::{Version, VersionFilter};
use towline_kube_types::olm::{Approval, CsvPhase};
use towline_kube_types::reasons::SubscriptionReason;
use towline_proto::internal::v1::{CoveredOperator, CsvHealth, UpgradeHop, UpgradeStage};
use towline_resolver::{Selection, Upgrades, VersionLimit};
use towline_upgrade_policy::{NoPath, UnmetMinimum};

use crate::decision::{Decision, PlanSettings};
use crate::plans::PlanWrite;
use crate::progress::{self, Csvs, SubscriptionProgress};
use crate::view::{Plan, View};

const MAX_DETAIL_BYTES: usize = 300;
/// A Guest's windows cover every package, whose name its tenant chooses.
const MAX_PACKAGE_BYTES: usize = 253;
const MAX_VERSION_BYTES: usize = 256;

/// The next step of a Subscription whose version is below a policy's minimum.
pub(crate) struct PathToMinimum {
    unmet: UnmetMinimum,
    /// The version to take next. `None` while its catalog is unknown.
    hop: Option<Result<Version, NoPath>>,
}

/// The report on a Subscription whose package a policy covers.
pub struct OperatorReport {
    /// What the gate is told.
    pub operator: CoveredOperator,
    /// The CSV that its open plan installs.
    pub next_csv: Option<String>,
    /// Whether its health checks have yet to run, so that its health is not known.
    pub is_unchecked: bool,
}

impl PathToMinimum {
    pub(crate) fn of(
        view: &View,
        progress: &SubscriptionProgress<'_>,
        csvs: &Csvs<'_>,
    ) -> Option<Self> {
        let (spec, (csv, _)) = (&progress.subscription.spec, csvs.get(progress.installed?)?);
        let unmet =
            UnmetMinimum::of(view.rules.covering(&spec.name), &spec.name, csv.version.as_ref())?;
        let hop = view.package(progress.subscription).map(|package| {
            let channel = Some(&*spec.channel).filter(|name| !name.is_empty());
            let limits: Vec<_> = progress.limits(view).collect();
            unmet.next_hop(&Upgrades::new(package, channel), csv, &limits)
        });
        Some(Self { unmet, hop })
    }

    fn next(&self) -> Option<&Version> {
        self.hop.as_ref()?.as_ref().ok()
    }

    /// Limits resolution to the next hop. Otherwise it would choose the newest version that it can reach.
    pub(crate) fn limit(&self, package: &str) -> Option<VersionLimit> {
        let UnmetMinimum { minimum, policy, .. } = &self.unmet;
        Some(VersionLimit {
            package: package.to_owned(),
            allowed: Some(VersionFilter::exactly(self.next().filter(|_| self.unmet.limits_hops)?)),
            banned: None,
            source: format!("the way to {minimum}, the minimum of UpgradePolicy {policy},"),
        })
    }

    /// The reason and message of `BelowMinimumVersion`.
    pub(crate) fn condition(&self) -> (SubscriptionReason, String) {
        let UnmetMinimum { minimum, policy, .. } = &self.unmet;
        let asks = format!("UpgradePolicy {policy} asks for at least {minimum}");
        match &self.hop {
            Some(Err(cause)) => {
                (SubscriptionReason::NoPathToMinimum, format!("{asks}, but {cause}."))
            }
            _ => ("UpgradeNeeded".into(), asks),
        }
    }

    fn approves(&self, selection: &Selection) -> bool {
        self.unmet.approve
            && self.next().is_some_and(|next| selection.bundle.version.as_ref() == Some(next))
    }
}

/// An upgrade under a policy gets a plan of its own, so that holding it delays no other operator.
pub(crate) fn settings(
    decision: &Decision<'_>,
    group: &[Selection],
    settings: PlanSettings,
) -> PlanSettings {
    if !group.iter().any(|selection| {
        selection.upgrades.is_some() && decision.view.rules.covers(&selection.package)
    }) {
        return settings;
    }
    let steps = || {
        group.iter().flat_map(|selection| {
            decision.served(selection).map(move |progress| {
                (
                    progress,
                    progress.path_to_minimum.as_ref().is_some_and(|path| path.approves(selection)),
                )
            })
        })
    };
    // A hop's dependencies are approved with it, unless they upgrade another Manual Subscription.
    let by_policy = steps().any(|(_, approves)| approves)
        && steps().all(|(progress, approves)| approves || !progress.is_manual());
    let checks_permissions = group.iter().any(|selection| {
        selection.upgrades.is_some()
            && decision.view.rules.holding_new_permissions(&selection.package).is_some()
    });
    PlanSettings {
        shared: false,
        approved: settings.approved || by_policy,
        checks_permissions,
        ..settings
    }
}

/// The Subscription, the CSV and a message for each Manual upgrade that `write` approves because a policy says so.
pub fn approvals<'w>(
    decision: &Decision<'_>,
    write: &'w PlanWrite,
) -> Vec<(ObjectReference, &'w str, String)> {
    let (spec, mut approvals) = (&write.plan.spec, Vec::new());
    if write.approve.is_none() && !(spec.approved && write.steps.is_some()) {
        return approvals;
    }
    for (name, csv) in &write.serves {
        let Some((progress, selection)) = decision.progress(name).zip(decision.next(name)) else {
            continue;
        };
        let manual = progress.is_manual() || spec.approval == Approval::Manual;
        let Some(PathToMinimum { unmet, .. }) =
            progress.path_to_minimum.as_ref().filter(|path| manual && path.approves(selection))
        else {
            continue;
        };
        let UnmetMinimum { policy, minimum, .. } = unmet;
        let message = format!(
            "UpgradePolicy {policy} approved the upgrade to {csv}, to reach the minimum {minimum}"
        );
        approvals.push((progress.subscription.object_ref(&()), &**csv, message));
    }
    approvals
}

/// A report on each Subscription that has a CSV, and whose package a policy covers.
pub fn operators(view: &View) -> Vec<OperatorReport> {
    let csvs = progress::read_csvs(view);
    let subscriptions = progress::of_all(view, &csvs);
    let covered = subscriptions.iter().filter(|progress| {
        let package = &progress.subscription.spec.name;
        package.len() <= MAX_PACKAGE_BYTES
            && view.rules.covers(package)
            && !progress.subscription.is_uninstalling()
    });
    covered.filter_map(|progress| operator(view, progress, &csvs)).collect()
}

fn operator(
    view: &View,
    progress: &SubscriptionProgress<'_>,
    csvs: &Csvs<'_>,
) -> Option<OperatorReport> {
    let installed = progress.installed?;
    let csv = view.csvs.get(installed)?;
    let open = |(plan, _): &(&Plan, &str)| {
        // A rollback that the annotation orders waits for no policy.
        let is_ordered = plan.object.rolls_back().is_some()
            && csvs
                .get(installed)
                .and_then(|(csv, _)| csv.version.as_ref())
                .is_some_and(|version| progress.options.rolled_back.contains(version));
        progress.is_pending() && !plan.is_complete() && !plan.is_terminal() && !is_ordered
    };
    let next = progress.plan.zip(progress.current).filter(open);
    let to = next.and_then(|(plan, name)| view.planned_version(plan, progress.subscription, name));
    let stage = match next {
        None => UpgradeStage::Unspecified,
        Some((plan, _)) if !plan.object.spec.approved => UpgradeStage::AwaitingApproval,
        Some((plan, _)) if plan.is_failed() || view.has_begun(plan) => UpgradeStage::Started,
        Some(_) => UpgradeStage::Ready,
    };
    let checks = view.rules.health_checks(&progress.subscription.spec.name);
    let has_checks = !checks.is_empty() && *csv.phase() == CsvPhase::Succeeded;
    let report = view.observations.health.get(progress.name());
    let report =
        report.filter(|report| has_checks && report.csv == installed && report.checks == checks);
    let failure = report.and_then(|report| report.failure.as_ref());
    let health = match csv.phase() {
        CsvPhase::Succeeded if failure.is_none() => CsvHealth::Succeeded,
        CsvPhase::Failed => CsvHealth::Failed,
        _ => CsvHealth::Unspecified,
    };
    let obstacle =
        next.filter(|_| stage == UpgradeStage::Started).and_then(|(plan, _)| plan.obstacle());
    let mut detail = match (obstacle, &csv.status) {
        (Some((_, message)), _) => message.to_owned(),
        _ if health == CsvHealth::Succeeded => String::new(),
        _ if let Some(failure) = failure => failure.clone(),
        (None, Some(status)) if !status.message.is_empty() => status.message.clone(),
        (None, _) => format!("{installed} is in phase {:?}", csv.phase().as_str()),
    };
    detail.truncate(detail.floor_char_boundary(MAX_DETAIL_BYTES));
    let text = |version: Option<&Version>| {
        version
            .map(ToString::to_string)
            .filter(|text| text.len() <= MAX_VERSION_BYTES)
            .unwrap_or_default()
    };
    let path = progress.path_to_minimum.as_ref();
    let hop = UpgradeHop {
        package: progress.subscription.spec.name.clone(),
        from: text(csvs.get(installed)?.0.version.as_ref()),
        to: text(to.as_ref()),
        to_minimum: to.is_some() && path.and_then(PathToMinimum::next) == to.as_ref(),
    };
    let stranded = path.is_some_and(|path| matches!(path.hop, Some(Err(_))));
    Some(OperatorReport {
        operator: CoveredOperator {
            hop: Some(hop),
            health: health.into(),
            stage: stage.into(),
            detail,
            stranded,
        },
        next_csv: next.map(|(_, name)| name.to_owned()),
        is_unchecked: has_checks && report.is_none(),
    })
}
