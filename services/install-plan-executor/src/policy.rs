//! The executor's side of UpgradePolicies.
//!
//! ```text
//! management cluster ─▶ source ─▶ Rules ─▶ pass: bans, floors, a plan of its own for each upgrade
//!                                   └─▶ reporter ◀─▶ gate ─▶ clearances ─▶ execute: may the plan start?
//! ```
//!
//! The policies are read here and not asked of the gate, so that while the gate is down, bans still
//! bind and whatever no policy covers goes on. A guest that no policy selects never calls the gate.

mod reporter;
mod source;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::watch;
use towline_catalog::{Version, VersionFilter};
use towline_install_plan::CsvFacts;
use towline_proto::internal::v1::UpgradeClearance;
use towline_resolver::VersionLimit;
use towline_server::Channel;
use towline_upgrade_policy::Policy;

pub(crate) use self::source::Source;
use crate::cluster::Cluster;

/// A plan that has only just been made waits this long for its answer before it says that it waits.
const ANSWER_LIMIT: Duration = Duration::from_secs(3);
const AWAITING_GATE: &str = "AwaitingGate";
const GATE_UNAVAILABLE: &str = "GateUnavailable";
pub(crate) const POLICY_UNKNOWN: &str = "PolicyUnknown";
/// For a reason that a newer gate gives.
const HELD: &str = "HeldByPolicy";
const HOLDS: [&str; 15] = [
    AWAITING_GATE,
    GATE_UNAVAILABLE,
    POLICY_UNKNOWN,
    HELD,
    "Banned",
    "Frozen",
    "GuestNotReady",
    "Halted",
    "InvalidPolicy",
    "NoVersion",
    "OutsideWindow",
    "ProgressNotSaved",
    "Soaking",
    "TooManyRollouts",
    "WaitingForWave",
];

type Hold = (&'static str, String);
type Listener = Box<dyn Fn(&str) + Send + Sync>;

/// The policies that select one guest.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub(crate) policies: Vec<Arc<Policy>>,
    /// The UID and generation of each.
    identity: Vec<(String, i64)>,
    /// Why the policies cannot be known. Nothing starts then, since anything might be banned.
    pub(crate) unknown: Option<String>,
}

/// What the gate has said.
#[derive(Default)]
struct Answers {
    /// It cannot be reached.
    down: bool,
    /// By namespace, then by the CSV that the upgrade installs.
    clearances: HashMap<String, HashMap<String, UpgradeClearance>>,
    /// Differs after each change that concerns a namespace.
    epochs: HashMap<String, u64>,
}

/// One guest's policies, and the gate's answers for it.
#[derive(Default)]
pub(crate) struct PolicyState {
    rules: watch::Sender<Option<Arc<Rules>>>,
    answers: watch::Sender<Answers>,
    listeners: Mutex<Vec<Listener>>,
}

/// Whether a plan's `Installed=False` has this reason because a policy holds it.
pub(crate) fn is_hold(reason: &str) -> bool {
    HOLDS.contains(&reason)
}

impl Rules {
    pub(crate) fn covering<'a>(&'a self, package: &'a str) -> impl Iterator<Item = &'a Policy> {
        self.policies.iter().map(AsRef::as_ref).filter(move |policy| policy.covers(package))
    }

    pub(crate) fn covers(&self, package: &str) -> bool {
        self.covering(package).next().is_some()
    }

    pub(crate) fn bans(&self) -> Vec<VersionLimit> {
        let bans = self.policies.iter().flat_map(|policy| {
            policy.bans().map(|(package, range)| VersionLimit {
                package: package.to_owned(),
                allowed: None,
                banned: Some(range.clone()),
                source: format!("UpgradePolicy {}", policy.name()),
            })
        });
        bans.collect()
    }

    /// The limits that keep halted versions from a first install, which takes the next best instead.
    /// An upgrade to one is planned, and the gate holds it.
    pub(crate) fn halts(&self) -> impl Iterator<Item = VersionLimit> {
        self.policies.iter().flat_map(|policy| {
            policy.halts().iter().map(|(package, version)| VersionLimit {
                package: package.clone(),
                allowed: None,
                banned: Some(VersionFilter::exactly(version)),
                source: format!("a halt of UpgradePolicy {}", policy.name()),
            })
        })
    }

    pub(crate) fn identity(&self) -> impl std::hash::Hash + Eq {
        let halts: Vec<_> = self.policies.iter().map(|policy| policy.halts()).collect();
        (&self.identity, &self.unknown, halts)
    }
}

impl PolicyState {
    pub(crate) async fn ready(&self) {
        let _ = self.rules.subscribe().wait_for(Option::is_some).await;
    }

    pub(crate) fn rules(&self) -> Arc<Rules> {
        self.rules.borrow().clone().unwrap_or_default()
    }

    /// An input for the fingerprints of a namespace's plans.
    pub(crate) fn epoch(&self, namespace: &str) -> Option<u64> {
        self.answers.borrow().epochs.get(namespace).copied()
    }

    /// Calls `listener` with each namespace whose rules or answers have changed.
    pub(crate) fn on_change(&self, listener: impl Fn(&str) + Send + Sync + 'static) {
        self.listeners.lock().push(Box::new(listener));
    }

    fn tell<'a>(&self, namespaces: impl IntoIterator<Item = &'a String>) {
        let listeners = self.listeners.lock();
        for namespace in namespaces {
            listeners.iter().for_each(|listener| listener(namespace));
        }
    }
}

/// Keeps a guest's rules and answers current until this future is dropped.
pub(crate) async fn run(cluster: &Cluster, source: &Source, gate: Channel) {
    let follow = source.follow(&cluster.guest.id, |rules| {
        let governor = &cluster.policy;
        let differs = |old: &Arc<Rules>| old.identity() != rules.identity();
        if governor.rules.borrow().as_ref().is_none_or(differs) {
            // Answers that were given under the old rules must not start anything under the new.
            governor.answers.send_modify(|answers| answers.clearances.clear());
            governor.rules.send_replace(Some(Arc::new(rules)));
            let plans = cluster.plans.list().into_iter().filter_map(|it| it.namespace());
            governor.tell(&namespaces(cluster).into_iter().chain(plans).collect::<BTreeSet<_>>());
        }
    });
    tokio::join!(follow, reporter::run(cluster, gate));
}

fn namespaces(cluster: &Cluster) -> BTreeSet<String> {
    cluster.subscriptions.list().iter().filter_map(|it| it.namespace()).collect()
}

/// Whether a plan that would create `csvs` may start. It leaves an event for whatever is bypassed.
pub(crate) async fn clear(
    cluster: &Cluster,
    namespace: &str,
    csvs: &[&CsvFacts],
) -> Result<(), Hold> {
    let mut answers = cluster.policy.answers.subscribe();
    let deadline = tokio::time::Instant::now() + ANSWER_LIMIT;
    let bypasses = loop {
        answers.mark_unchanged();
        let verdicts = csvs.iter().map(|csv| judge(cluster, namespace, csv));
        match verdicts.collect::<Result<Vec<_>, _>>() {
            Err((AWAITING_GATE, _))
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
        cluster.csv_event(&subscription, &csv.name, "BypassedToMinimum", &message).await;
    }
    Ok(())
}

fn judge(
    cluster: &Cluster,
    namespace: &str,
    csv: &CsvFacts,
) -> Result<Option<(ObjectReference, String)>, Hold> {
    let rules = cluster.policy.rules();
    if let Some(cause) = &rules.unknown {
        return Err((
            POLICY_UNKNOWN,
            format!("Towline cannot tell whether an UpgradePolicy allows it: {cause}"),
        ));
    }
    if rules.policies.is_empty() {
        return Ok(None);
    }
    let package = &csv.package;
    let subscription = cluster.subscription_to(namespace, package);
    let version = Version::parse_lenient(&csv.version).ok();
    if let Some(hold) = rules.policies.iter().find_map(|it| it.forbids(package, version.as_ref())) {
        return Err(hold);
    }
    if cluster.csvs.get(namespace, &csv.replaces).is_none() {
        let halt = |policy: &Policy| policy.halts_first_install(package, version.as_ref());
        return rules.covering(package).find_map(halt).map_or(Ok(None), Err);
    }
    let Some(policy) = rules.covering(package).next().map(Policy::name) else { return Ok(None) };
    let answers = cluster.policy.answers.borrow();
    match (answers.clearances.get(namespace).and_then(|all| all.get(&csv.name)), answers.down) {
        (Some(UpgradeClearance { cleared: true, message, .. }), _) => {
            let note = format!(
                "the upgrade to {} bypasses {message} to reach the minimum version",
                csv.name
            );
            Ok(subscription
                .as_ref()
                .filter(|_| !message.is_empty())
                .map(|it| (it.object_ref(&()), note)))
        }
        (Some(UpgradeClearance { reason, message, .. }), _) => {
            Err((HOLDS.into_iter().find(|known| known == reason).unwrap_or(HELD), message.clone()))
        }
        (None, true) => Err((
            GATE_UNAVAILABLE,
            format!(
                "UpgradePolicy {policy} covers it, and Towline's reconcile-gate, which decides, does not answer"
            ),
        )),
        (None, false) => Err((
            AWAITING_GATE,
            format!(
                "UpgradePolicy {policy} covers it, and Towline's reconcile-gate has yet to decide"
            ),
        )),
    }
}
