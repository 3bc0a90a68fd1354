//! The leader's loop: review every policy, save its status, and only then clear what follows from it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use towline_backoff::Backoff;
use towline_controller::{Failure, Precondition, Store, UNTRACKED, Watch};
use towline_fleet::LOCAL;
use towline_kube_types::reasons::HoldReason;
use towline_kube_types::v1alpha1::{self, UpgradePolicy, UpgradePolicyStatus};
use towline_proto::internal::v1::{
    FollowRolloutsResponse, UpgradeClearance, UpgradeHold, UpgradeHop,
};
use towline_upgrade_policy::{
    Evaluator, Guest, Policy, Reachability, Review, Verdict, hold_to_wire, review,
};

use super::followed::{FollowedClusters, Listings};
use super::metrics::Gauges;
use super::{Report, RolloutStreams, hop};
use crate::guest_streams::reachability;

/// Reports within this time, and a millisecond more for each guest, share a review and a write.
const BATCH: Duration = Duration::from_millis(50);
const MAX_RETRY: Duration = Duration::from_secs(30);
/// Windows follow the wall clock, which can be set while a timer runs.
const MAX_SLEEP: Duration = Duration::from_mins(10);

/// One review of everything.
struct Round {
    now: Timestamp,
    again: Option<Timestamp>,
    objects: Vec<Arc<UpgradePolicy>>,
    policies: Vec<Policy>,
    statuses: Vec<UpgradePolicyStatus>,
    guests: Vec<Guest>,
    /// The generation of each Guest that has windows, by its id.
    generations: HashMap<String, i64>,
    reports: HashMap<String, Report>,
}

pub(super) async fn run(
    management: Arc<towline_fleet::ManagedCluster>,
    streams: Arc<RolloutStreams>,
    gauges: Arc<Mutex<Gauges>>,
    fleet: bool,
    followed_clusters: Option<PathBuf>,
) {
    // Another installation keeps the status of this cluster's policies.
    if management.observing() {
        return;
    }
    let _leadership = streams.lead();
    let store = management.watch(Watch::<UpgradePolicy>::all());
    let guests = streams.follow(&management, &store, fleet).await;

    // The latest status of each policy, by UID. It is kept while writes fail, so that no halt is forgotten.
    let mut progress: HashMap<String, UpgradePolicyStatus> = HashMap::new();
    let mut backoff = Backoff::new(Duration::from_secs(1), MAX_RETRY);
    let (changed, tasks) = (Arc::clone(&streams.changed), management.informers.tasks.clone());
    let mut followed = FollowedClusters::new(followed_clusters, changed, tasks);
    loop {
        let (objects, members) =
            (store.list(UNTRACKED), guests.as_ref().map(|guests| guests.list(UNTRACKED)));
        let reports = streams.reports();
        let (last, listings) = (progress.clone(), followed.listings(&objects));
        let reviewing =
            move || Round::review(objects, &last, members.as_deref(), reports, &listings);
        let Ok(round) = tokio::task::spawn_blocking(reviewing).await else {
            sleep(MAX_RETRY).await;
            continue;
        };
        let uids = round.objects.iter().map(|object| object.uid().unwrap_or_default());
        progress = uids.zip(round.statuses.iter().cloned()).collect();

        // A halt takes effect at once, however long its write takes.
        let mut rollouts = round.statuses.iter().flat_map(|status| &status.rollouts);
        let follows = round.statuses.iter().any(|status| !status.followed.is_empty());
        if follows || rollouts.any(|rollout| rollout.halt.is_some()) {
            round.answer(&streams, None);
        }
        let writes = round
            .objects
            .iter()
            .zip(&round.statuses)
            .map(|(object, new)| save(&store, object, new));
        let saved = futures::future::join_all(writes).await;
        let held = round.answer(&streams, Some(&saved));
        let policies = round.policies.into_iter().zip(round.statuses).collect();
        *gauges.lock() = Gauges { policies, held };

        let retry = if saved.contains(&false) {
            Some(backoff.fail())
        } else {
            backoff.reset();
            None
        };
        let until = round
            .again
            .map(|at| Timestamp::now().duration_until(at).try_into().unwrap_or_default());
        match (retry, until) {
            (Some(delay), _) => sleep(delay).await,
            (None, Some(delay)) => {
                drop(timeout(MAX_SLEEP.min(delay), streams.changed.notified()).await)
            }
            (None, None) => streams.changed.notified().await,
        }
        sleep(BATCH + Duration::from_millis(round.guests.len() as u64)).await;
    }
}

/// Returns whether the policy has this status now.
async fn save(
    store: &Store<UpgradePolicy>,
    object: &UpgradePolicy,
    status: &UpgradePolicyStatus,
) -> bool {
    let policy = object.name_any();
    match store.set_status(UNTRACKED, object, status, Precondition::ResourceVersion).await {
        Ok(Some(_)) => {}
        Ok(None) => return false,
        Err(error) => {
            tracing::warn!(policy, error = %Failure::from(error), "cannot save a policy's status, so its waves hold");
            return false;
        }
    }
    let old = || object.status.iter().flat_map(|status| &status.rollouts);
    for new in &status.rollouts {
        if !old().any(|old| {
            (&old.package, &old.version, old.state) == (&new.package, &new.version, new.state)
        }) {
            let guest = new.halt.as_ref().map(|halt| &halt.guest);
            tracing::info!(policy, new.package, new.version, state = ?new.state, guest, "a rollout has moved on");
        }
    }
    true
}

impl Round {
    /// Reviews every policy. `members` is `None` if Towline manages one cluster instead of a fleet.
    fn review(
        objects: Vec<Arc<UpgradePolicy>>,
        last: &HashMap<String, UpgradePolicyStatus>,
        members: Option<&[Arc<v1alpha1::Guest>]>,
        reports: HashMap<String, Report>,
        followed: &Listings,
    ) -> Self {
        let guest = |id: String, labels, windows, reachability| {
            let report = reports.get(&id);
            let operators = report.map(|report| Arc::clone(&report.operators));
            let offered = report.map(|report| Arc::clone(&report.offered)).unwrap_or_default();
            Guest { id, labels, windows, reachability, operators, offered }
        };
        let mut generations = HashMap::new();
        let member = |member: &Arc<v1alpha1::Guest>| {
            let id = format!("{}/{}", member.namespace().unwrap_or_default(), member.name_any());
            if !member.spec.windows.is_empty() {
                generations.insert(id.clone(), member.metadata.generation.unwrap_or_default());
            }
            guest(id, member.labels().clone(), member.spec.windows.clone(), reachability(member))
        };
        let guests: Vec<Guest> = match members {
            Some(members) => members.iter().map(member).collect(),
            None => {
                vec![guest(
                    LOCAL.to_owned(),
                    [].into(),
                    Vec::new(),
                    Reachability::Up(Timestamp::UNIX_EPOCH),
                )]
            }
        };
        let mut policies: Vec<Policy> = objects.iter().map(|object| Policy::new(object)).collect();
        for policy in &mut policies {
            policy.read_followed(|cluster, name| followed.read(cluster, name));
        }
        let (now, blank) = (Timestamp::now(), UpgradePolicyStatus::default());
        let last = objects.iter().map(|object| {
            object.uid().and_then(|uid| last.get(&uid)).or(object.status.as_ref()).unwrap_or(&blank)
        });
        let Review { statuses, again } = review(&policies, last, &guests, now);
        Self { now, again, objects, policies, statuses, guests, generations, reports }
    }

    /// Answers every stream, and counts the holds by reason. Until it is known which statuses were
    /// `saved`, it only takes clearances back.
    fn answer(&self, streams: &RolloutStreams, saved: Option<&[bool]>) -> HashMap<HoldReason, u64> {
        let is_saved = |place: usize| saved.is_none_or(|saved| saved[place]);
        let statuses = self
            .statuses
            .iter()
            .enumerate()
            .map(|(place, status)| is_saved(place).then_some(status));
        let (mut evaluator, mut held) =
            (Evaluator::new(self.policies.iter().zip(statuses), self.now), HashMap::new());
        for guest in &self.guests {
            let Some(report) = self.reports.get(&guest.id) else { continue };
            let clearances = report.asked.iter().map(|wire| {
                let (cleared, reason, message) =
                    match evaluator.verdict(guest, &wire.package, &hop(wire)) {
                        Verdict::Go(bypassed) => {
                            (true, UpgradeHold::Unspecified, bypassed.join(" and "))
                        }
                        Verdict::Hold(reason, message) => {
                            *held.entry(reason).or_default() += 1;
                            (false, hold_to_wire(reason), message)
                        }
                    };
                UpgradeClearance { hop: Some(wire.clone()), cleared, hold: reason.into(), message }
            });
            let selecting = self.policies.iter().filter(|policy| policy.selects(&guest.labels));
            let mut new = FollowRolloutsResponse {
                clearances: clearances.collect(),
                failed: (evaluator.failed_upgrades(guest).into_iter())
                    .map(|(package, to)| UpgradeHop {
                        package: package.to_owned(),
                        to: to.to_owned(),
                        ..UpgradeHop::default()
                    })
                    .collect(),
                guest_generation: self.generations.get(&guest.id).copied().unwrap_or_default(),
                policies: selecting
                    .map(|policy| (policy.name().to_owned(), policy.generation()))
                    .collect(),
            };
            streams.answer(&guest.id, |old| {
                if saved.is_none() {
                    new.clearances.retain(|clearance| {
                        !clearance.cleared
                            || old.is_some_and(|old| old.clearances.contains(clearance))
                    });
                    new.failed.retain(|hop| old.is_some_and(|old| old.failed.contains(hop)));
                }
                new
            });
        }
        held
    }
}
