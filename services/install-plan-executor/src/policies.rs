//! The executor's side of UpgradePolicies.
//!
//! ```text
//! management cluster ─▶ source ─▶ Rules ─▶ pass: bans, minimums, a plan of its own for each upgrade
//!                                   └─▶ reporter ◀─▶ gate ─▶ clearances ─▶ install_plans: may the plan start?
//! ```
//!
//! The policies are read here and not asked of the gate, so that while the gate is down, bans still
//! apply and whatever no policy covers goes on. A guest with neither a policy nor windows never calls
//! the gate.

mod reporter;
mod source;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use kube::runtime::events::EventType::Normal;
use towline_catalog::Version;
use towline_controller::Reads;
use towline_install_plan::CsvFacts;
use towline_kube_types::reasons::HoldReason;
use towline_proto::internal::v1::UpgradeClearance;
use towline_server::Channel;
use towline_subscriptions::rules::Rules;
use towline_upgrade_policy::{Hold, Policy, hold_from_wire};

pub(crate) use self::source::{FleetView, Source};
use crate::guest::Cluster;
use crate::guest::policy::PolicyState;

/// A plan that has only just been made waits this long for its answer before it says that it waits.
const ANSWER_LIMIT: Duration = Duration::from_secs(3);

/// Keeps a guest's rules and answers current until this future is dropped.
pub(crate) async fn run(cluster: &Cluster, source: &Source, gate: Channel) {
    let with_windows = cluster.guest.object.as_ref().filter(|guest| !guest.spec.windows.is_empty());
    let windows_generation = with_windows.and_then(|guest| guest.metadata.generation);
    let follow = source.follow(&cluster.guest.id, |rules| {
        let rules = Rules { windows_generation, ..rules };
        let PolicyState { rules: known, answers } = &cluster.policy;
        if known.untracked().as_deref() != Some(&rules) {
            // Answers that were given under the old rules must not start anything under the new.
            answers.update(|answers| answers.clearances.clear());
            known.update(|known| *known = Some(Arc::new(rules)));
        }
    });
    tokio::join!(follow, reporter::run(cluster, gate));
}

/// Whether a plan that would create `csvs` may start. It publishes an event for each wait that is bypassed.
pub(crate) async fn clear(
    cluster: &Cluster,
    read: &Reads,
    namespace: &str,
    csvs: &[&CsvFacts],
) -> Result<(), Hold> {
    let mut answers = cluster.policy.answers.changes();
    let deadline = tokio::time::Instant::now() + ANSWER_LIMIT;
    let bypasses = loop {
        answers.mark_unchanged();
        let verdicts = csvs.iter().map(|csv| check(cluster, read, namespace, csv));
        match verdicts.collect::<Result<Vec<_>, _>>() {
            Err((HoldReason::AwaitingGate, _))
                if tokio::time::timeout_at(deadline, answers.changed()).await.is_ok() => {}
            outcome => break outcome?,
        }
    };
    for (csv, bypass) in csvs.iter().zip(bypasses) {
        let Some((subscription, message)) = bypass else { continue };
        tracing::info!(
            namespace,
            subscription = subscription.name,
            message,
            "bypassing a policy's wait"
        );
        cluster.event(&subscription, Some(&csv.name), Normal, "BypassedToMinimum", &message).await;
    }
    Ok(())
}

/// Whether a CSV is ruled out whatever the gate says.
pub(crate) fn check_bans(rules: &Rules, csv: &CsvFacts) -> Result<(), Hold> {
    if let Some(cause) = &rules.unknown {
        return Err((
            HoldReason::PolicyUnknown,
            format!("Towline cannot tell whether an UpgradePolicy allows it: {cause}"),
        ));
    }
    let version = Version::parse_lenient(&csv.version).ok();
    rules
        .policies
        .iter()
        .find_map(|policy| policy.forbids(&csv.package, version.as_ref()))
        .map_or(Ok(()), Err)
}

fn check(
    cluster: &Cluster,
    read: &Reads,
    namespace: &str,
    csv: &CsvFacts,
) -> Result<Option<(ObjectReference, String)>, Hold> {
    let rules = cluster.policy.rules(read);
    check_bans(&rules, csv)?;
    if !rules.needs_gate() {
        return Ok(None);
    }
    let package = &csv.package;
    let subscription = cluster.subscription_to(read, namespace, package);
    let version = Version::parse_lenient(&csv.version).ok();
    if !cluster.has_csv(read, namespace, &csv.replaces) {
        let halt = |policy: &Policy| policy.halts_first_install(package, version.as_ref());
        return rules.covering(package).find_map(halt).map_or(Ok(None), Err);
    }
    let cause = match rules.covering(package).next() {
        Some(policy) => format!("UpgradePolicy {} covers it", policy.name()),
        // The gate is told only of upgrades that a Subscription asks for.
        None if rules.covers(package) && subscription.is_some() => {
            "this cluster's Guest has windows".to_owned()
        }
        None => return Ok(None),
    };
    let (namespace, name) = (namespace.to_owned(), csv.name.clone());
    let answer = cluster.policy.answers.pick(read, move |answers| {
        (answers.clearances.get(&namespace).and_then(|all| all.get(&name)).cloned(), answers.down)
    });
    match &answer {
        (Some(UpgradeClearance { cleared: true, message, .. }), _) => {
            let note = format!(
                "the upgrade to {} bypasses {message} to reach the minimum version",
                csv.name
            );
            Ok(subscription
                .as_ref()
                .filter(|_| !message.is_empty())
                .map(|subscription| (subscription.object_ref(&()), note)))
        }
        (Some(refusal), _) => Err((hold_from_wire(refusal.hold()), refusal.message.clone())),
        (None, true) => Err((
            HoldReason::GateUnavailable,
            format!("{cause}, and Towline's reconcile-gate, which decides, does not answer"),
        )),
        (None, false) => Err((
            HoldReason::AwaitingGate,
            format!("{cause}, and Towline's reconcile-gate has yet to decide"),
        )),
    }
}
