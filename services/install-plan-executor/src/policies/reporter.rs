//! Reports a guest's covered operators to the gate, and records its answers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::core::ObjectMeta;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use towline_controller::UNTRACKED;
use towline_proto::internal::v1::rollouts_client::RolloutsClient;
use towline_proto::internal::v1::{
    FollowRolloutsRequest, FollowRolloutsResponse, UpgradeClearance,
};
use towline_server::Channel;
use towline_subscriptions::policies::{self, OperatorReport};
use towline_subscriptions::rules::Rules;

use crate::gate_stream;
use crate::guest::Cluster;
use crate::guest::policy::Answers;

/// Changes within this time are sent in one report.
const BATCH: Duration = Duration::from_millis(50);
/// The gate reads no more. With the limits on their texts, a report stays within gRPC's 4 MiB.
const MAX_OPERATORS: usize = 2000;

/// By namespace.
type Operators = BTreeMap<String, Vec<OperatorReport>>;

/// The namespaces to look at again.
#[derive(Default)]
struct Stale(Mutex<BTreeSet<String>>, Notify);

type GateState = gate_stream::GateState<FollowRolloutsResponse>;

pub(super) async fn run(cluster: &Cluster, gate: Channel) {
    if cluster.guest.observing() {
        return;
    }
    let mut changes = cluster.policy.rules.watch_untracked();
    let needs_gate =
        |rules: &Option<Arc<Rules>>| rules.as_ref().is_some_and(|rules| rules.needs_gate());
    drop(changes.wait_for(needs_gate).await);
    cluster.ready().await;
    let stale = Arc::new(Stale::default());
    cluster.subscriptions.on_metadata(mark(&stale));
    cluster.plans.on_metadata(mark(&stale));
    cluster.csvs.on_metadata(mark(&stale));
    while changes.wait_for(needs_gate).await.is_ok() {
        let (report, gate_state) = (watch::Sender::default(), watch::Sender::default());
        let call = |reports| {
            let mut client = RolloutsClient::new(gate.clone());
            async move { client.follow_rollouts(reports).await }
        };
        let is_made = |report: &FollowRolloutsRequest| !report.guest.is_empty();
        tokio::select! {
            () = keep_current(cluster, &stale, &report, gate_state.subscribe()) => {}
            () = gate_stream::exchange(&cluster.guest.id, "upgrades under a policy", &report, is_made, &gate_state, call) => {}
            _ = async { changes.wait_for(|rules| !needs_gate(rules)).await.map(drop) } => {}
        }
    }
}

fn mark(stale: &Arc<Stale>) -> impl Fn(Option<&ObjectMeta>, Option<&ObjectMeta>) + use<> {
    let stale = Arc::clone(stale);
    move |old, new| {
        stale.0.lock().extend(old.or(new).and_then(|object| object.namespace.clone()));
        stale.1.notify_one();
    }
}

async fn keep_current(
    cluster: &Cluster,
    stale: &Stale,
    report: &watch::Sender<FollowRolloutsRequest>,
    mut gate_state: watch::Receiver<GateState>,
) {
    let (mut rules_changes, mut catalogs) =
        (cluster.policy.rules.watch_untracked(), cluster.catalogs.sources.changes());
    let mut observations = cluster.observation_changes();
    let (mut operators, mut everywhere) = (Operators::new(), true);
    loop {
        let rules = rules_changes.borrow_and_update().clone().unwrap_or_default();
        let mut due = std::mem::take(&mut *stale.0.lock());
        if everywhere {
            due.extend(
                cluster
                    .subscriptions
                    .list(UNTRACKED)
                    .iter()
                    .filter_map(|subscription| subscription.namespace()),
            );
        }
        let mut whole = true;
        for namespace in due {
            let subscriptions = cluster.subscriptions.in_namespace(UNTRACKED, &namespace);
            if !subscriptions.iter().any(|subscription| rules.covers(&subscription.spec.name)) {
                operators.remove(&namespace);
            } else if let Some(view) = crate::guest::view::view(cluster, UNTRACKED, &namespace) {
                operators.insert(namespace, policies::operators(&view));
                tokio::task::yield_now().await;
            } else {
                whole = false;
            }
        }
        whole &= !operators.values().flatten().any(|report| report.is_unchecked);
        // An incomplete report is not sent, because the gate would take a missing operator as not installed.
        if whole {
            let mut all: Vec<_> =
                operators.values().flatten().map(|report| &report.operator).collect();
            // Other guests wait for those under a policy, so they are the last to be left out.
            all.sort_by_key(|operator| {
                operator
                    .hop
                    .as_ref()
                    .is_none_or(|hop| rules.covering(&hop.package).next().is_none())
            });
            let new = FollowRolloutsRequest {
                guest: cluster.guest.id.clone(),
                operators: all.into_iter().take(MAX_OPERATORS).cloned().collect(),
                offered: offered(cluster, &rules),
            };
            report.send_if_modified(|old| std::mem::replace(old, new) != *old);
        }
        if !rules_changes.has_changed().unwrap_or_default() {
            record_answers(cluster, &rules, &operators, &gate_state.borrow_and_update());
        }
        everywhere = tokio::select! {
            _ = rules_changes.changed() => true,
            _ = catalogs.changed() => true,
            _ = observations.changed() => true,
            _ = gate_state.changed() => !whole,
            () = stale.1.notified() => {
                sleep(BATCH).await;
                !whole
            }
        };
        everywhere |= rules_changes.has_changed().unwrap_or_default();
    }
}

/// For each package under a policy, whether a catalog may have it. The gate uses this to find misspelt names.
fn offered(cluster: &Cluster, rules: &Rules) -> HashMap<String, bool> {
    let sources = cluster.catalogs.sources.untracked();
    let packages = rules.policies.iter().flat_map(|policy| policy.packages());
    let offers = packages.take(MAX_OPERATORS).filter_map(|package| {
        let may_have = sources.all().map(|source| {
            source.content.index().is_none_or(|index| index.graph().package(package).is_some())
        });
        Some((package.to_owned(), may_have.max()?))
    });
    offers.collect()
}

/// Matches the gate's answers to the plans that wait for them.
fn record_answers(cluster: &Cluster, rules: &Rules, operators: &Operators, gate_state: &GateState) {
    let (mut by_hop, mut failures) = (HashMap::new(), Vec::new());
    if let GateState::Answer(FollowRolloutsResponse {
        clearances,
        policies,
        guest_generation,
        failed,
    }) = gate_state
        && rules.windows_generation <= Some(*guest_generation)
    {
        // A gate that has yet to see a policy or a window would clear what that holds.
        let is_current = |clearance: &&UpgradeClearance| {
            let package = clearance.hop.as_ref().map_or("", |hop| &hop.package);
            rules
                .covering(package)
                .all(|policy| policies.get(policy.name()) >= Some(&policy.generation()))
        };
        failures.extend(failed.iter().map(|hop| (hop.package.clone(), hop.to.clone())));
        by_hop.extend(
            clearances.iter().filter(is_current).map(|clearance| (&clearance.hop, clearance)),
        );
    }
    let answered = |all: &Vec<OperatorReport>| {
        let answer = |report: &OperatorReport| {
            Some((report.next_csv.clone()?, (*by_hop.get(&report.operator.hop)?).clone()))
        };
        all.iter().filter_map(answer).collect::<HashMap<_, _>>()
    };
    let new: HashMap<_, _> =
        operators.iter().map(|(namespace, all)| (namespace.clone(), answered(all))).collect();
    cluster.policy.answers.update(|answers| {
        *answers = Answers {
            clearances: new,
            failed: failures,
            down: matches!(gate_state, GateState::Down),
        }
    });
}
