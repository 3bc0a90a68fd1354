//! Chooses the guests that may upgrade now, under the policies that limit how many do so at once.
//!
//! - A guest is admitted only when nothing else holds its upgrade, and by all such policies or none.
//! - It is cleared only once the status that names it is saved, so a restart admits no more.
//! - Guests take turns, and one that does not start gives way. So it delays the others, but cannot stop them.

use std::collections::{HashMap, HashSet};

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use towline_catalog::Version;
use towline_kube_types::v1alpha1::{AdmittedGuest, Rollout, UpgradePolicyStatus};

use crate::review::Clock;
use crate::waves::is_of;
use crate::{Evaluator, Guest, Operator, Policy, Stage, Verdict};

/// How long an admitted guest may take to start while others wait.
const IDLE_LIMIT: SignedDuration = SignedDuration::from_mins(1);
/// A guest may have started just before its admission was withdrawn, so it counts until that would have been reported.
const WITHDRAWAL: SignedDuration = SignedDuration::from_secs(30);
/// The limit on the admissions in one status, which has to fit in the API server.
const MAX_ADMITTED: usize = 1000;

/// An upgrade that only limits on concurrency hold.
struct Request<'a> {
    guest: &'a Guest,
    /// The rollouts that have yet to admit it, each as the position of a policy and that of the rollout in its status.
    rollouts: Vec<(usize, usize)>,
}

/// What one policy has admitted so far.
struct Usage {
    guests: HashSet<String>,
    admissions: usize,
    limit: usize,
}

/// Whether a rollout's limit on concurrency lets this guest start. One whose failure is excused no longer counts.
pub(crate) fn admits(rollout: &Rollout, guest: &Guest) -> bool {
    admission(rollout, guest).is_some_and(|admitted| admitted.withdrawn_at.is_none())
        || rollout.excused.contains(&guest.id)
}

fn admission<'a>(rollout: &'a Rollout, guest: &Guest) -> Option<&'a AdmittedGuest> {
    rollout.admitted.iter().find(|admitted| admitted.guest == guest.id)
}

fn admissions<'a>(
    status: &'a UpgradePolicyStatus,
    guest: &'a Guest,
) -> impl Iterator<Item = &'a AdmittedGuest> {
    status.rollouts.iter().filter_map(|rollout| admission(rollout, guest))
}

/// Whether a guest has had its time to start.
pub(crate) fn has_lapsed(admitted: &AdmittedGuest, clock: &Clock) -> bool {
    admitted.idle_since.as_ref().is_some_and(|since| clock.has_passed(since.0, IDLE_LIMIT))
}

/// Updates the admissions in `statuses`, which are those of `policies`.
pub(crate) fn admit(
    policies: &[Policy],
    statuses: &mut [UpgradePolicyStatus],
    fleet: &[Guest],
    clock: &Clock,
) {
    if policies.iter().all(|policy| policy.limits.max_concurrent.is_none()) {
        return;
    }
    let guests = fleet.iter().map(|guest| (&*guest.id, guest)).collect();
    for rollout in statuses.iter_mut().flat_map(|status| &mut status.rollouts) {
        track_idleness(rollout, &guests, clock);
    }
    let usage = |(policy, status)| Usage::of(policy, status, fleet);
    let mut usages: Vec<Usage> = policies.iter().zip(&*statuses).map(usage).collect();
    let mut full_policies = HashSet::new();
    for Request { guest, rollouts } in requests(policies, statuses, fleet, clock) {
        let limiting = || rollouts.iter().map(|(policy, _)| *policy);
        let is_giving_way = |policy: usize| {
            admissions(&statuses[policy], guest).any(|admitted| admitted.withdrawn_at.is_some())
        };
        if limiting().any(is_giving_way) {
            continue;
        }
        let (open, full): (Vec<_>, Vec<_>) =
            limiting().partition(|policy| usages[*policy].has_room_for(guest));
        // A place is kept for a guest that waits for another policy too, or both might never be free together.
        for policy in open {
            usages[policy].add(&guest.id);
        }
        if !full.is_empty() {
            full_policies.extend(full);
            continue;
        }
        for (policy, rollout) in rollouts {
            let status = &mut statuses[policy];
            // A further upgrade gives an idle guest no more time.
            let earlier = admissions(status, guest).filter_map(|own| own.idle_since.clone()).min();
            let idle_since = earlier.or(Some(Time(clock.stamp())));
            let admitted =
                AdmittedGuest { guest: guest.id.clone(), idle_since, withdrawn_at: None };
            status.rollouts[rollout].admitted.push(admitted);
            status.last_admitted.clone_from(&guest.id);
        }
    }
    for policy in full_policies {
        let all = statuses[policy].rollouts.iter_mut().flat_map(|rollout| &mut rollout.admitted);
        for admitted in all.filter(|admitted| has_lapsed(admitted, clock)) {
            let withdrawn = admitted.withdrawn_at.get_or_insert(Time(clock.stamp()));
            clock.wake(withdrawn.0.checked_add(WITHDRAWAL).ok());
        }
    }
}

/// Records which admitted guests are not upgrading, and drops those that have given way.
fn track_idleness(rollout: &mut Rollout, guests: &HashMap<&str, &Guest>, clock: &Clock) {
    let Rollout { package, version, admitted, .. } = rollout;
    let Ok(version) = version.parse::<Version>() else { return };
    admitted.retain_mut(|AdmittedGuest { guest, idle_since, withdrawn_at }| {
        let operators = guests.get(&**guest).and_then(|guest| guest.running(package));
        // A guest that does not report may be upgrading.
        if operators.is_none_or(|all| all.iter().any(|operator| operator.is_attempting(&version))) {
            (*idle_since, *withdrawn_at) = (None, None);
            return true;
        }
        idle_since.get_or_insert(Time(clock.stamp()));
        withdrawn_at.as_ref().is_none_or(|since| !clock.has_passed(since.0, WITHDRAWAL))
    });
}

/// The upgrades that wait for admission, in the order of their turns.
fn requests<'a>(
    policies: &[Policy],
    statuses: &[UpgradePolicyStatus],
    fleet: &'a [Guest],
    clock: &Clock,
) -> Vec<Request<'a>> {
    let mut evaluator = Evaluator::new(policies.iter().zip(statuses.iter().map(Some)), clock.now);
    let is_approved =
        |operator: &&Operator| matches!(operator.stage, Stage::Ready | Stage::Started);
    let mut requests = Vec::new();
    for guest in fleet {
        for (package, operators) in guest.operators.iter().flat_map(|all| all.iter()) {
            for Operator { hop, .. } in operators.iter().filter(is_approved) {
                let limiting = policies.iter().enumerate().filter(|(_, policy)| {
                    policy.limits.max_concurrent.is_some() && policy.selects(&guest.labels)
                });
                let rollouts = limiting.filter_map(|(policy, _)| {
                    let (version, all) = (hop.to.as_ref()?, &statuses[policy].rollouts);
                    let own = all.iter().position(|rollout| is_of(rollout, package, version))?;
                    (!admits(&all[own], guest)).then_some((policy, own))
                });
                let rollouts: Vec<_> = rollouts.collect();
                if !rollouts.is_empty()
                    && matches!(evaluator.before_admission(guest, package, hop), Verdict::Go(_))
                {
                    requests.push(Request { guest, rollouts });
                }
            }
        }
    }
    requests.sort_by_key(|Request { guest, rollouts }| {
        let had_turn = |(policy, _): &(usize, usize)| guest.id <= statuses[*policy].last_admitted;
        (rollouts.iter().all(had_turn), &guest.id)
    });
    requests
}

impl Usage {
    fn of(policy: &Policy, status: &UpgradePolicyStatus, fleet: &[Guest]) -> Self {
        // A percentage of all selected guests would be no limit for a package that few of them run.
        let runs_a_package = |guest: &&Guest| {
            let mut running = policy.packages().filter_map(|package| guest.running(package));
            policy.selects(&guest.labels) && running.any(|operators| !operators.is_empty())
        };
        let limit = policy.limits.concurrency(fleet.iter().filter(runs_a_package).count());
        let mut usage =
            Self { guests: HashSet::new(), admissions: 0, limit: limit.unwrap_or(usize::MAX) };
        for admitted in status.rollouts.iter().flat_map(|rollout| &rollout.admitted) {
            usage.add(&admitted.guest);
        }
        usage
    }

    fn add(&mut self, guest: &str) {
        self.guests.insert(guest.to_owned());
        self.admissions += 1;
    }

    fn has_room_for(&self, guest: &Guest) -> bool {
        self.admissions < MAX_ADMITTED
            && (self.guests.len() < self.limit || self.guests.contains(&guest.id))
    }
}
