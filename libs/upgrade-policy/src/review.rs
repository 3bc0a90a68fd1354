//! The next status of every policy.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Write;

use jiff::{SignedDuration, Timestamp};
use towline_kube_types::conditions::Conditions;
use towline_kube_types::reasons::GuestReason;
use towline_kube_types::v1alpha1::{
    GuestList, ListedGuest, PackageStatus, Rollout, UpgradePolicyStatus,
};

use crate::admission::admit;
use crate::policy::Rule;
use crate::readiness::readiness;
use crate::schedule::{Schedule, opening};
use crate::waves::{RankedRollout, Waves, awaits_unreachable};
use crate::{Guest, Health, Operator, Policy, Reachability, Stage, finished};

/// These two limits keep a status well within what the API server stores.
const MAX_ROLLOUTS: usize = 100;
const MAX_LISTED: usize = 2500;

/// The outcome of [`review`].
#[derive(Clone, Debug)]
pub struct Review {
    /// The next status of each policy. It equals the last unless something changed.
    pub statuses: Vec<UpgradePolicyStatus>,
    /// The next moment at which the passing of time may change a status or a verdict.
    pub again: Option<Timestamp>,
}

/// The current time, and the earliest future deadline that has been checked against it.
pub struct Clock {
    pub(crate) now: Timestamp,
    deadline: Cell<Option<Timestamp>>,
}

/// How a guest counts in the waves of one package.
pub(crate) enum Presence<'a> {
    /// It runs the package, in at least one namespace.
    Running(&'a [Operator]),
    Skipped(GuestReason),
    Unknown(GuestReason),
    /// It has been unreachable for longer than a wave waits. Its wave skips it if it can.
    Overdue,
}

impl Clock {
    /// A clock that shows this time.
    pub fn at(now: Timestamp) -> Self {
        Self { now, deadline: Cell::new(None) }
    }

    /// The earliest future deadline that has been checked.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.deadline.get()
    }

    /// Whether `wait` has passed since a moment.
    pub fn has_passed(&self, since: Timestamp, wait: SignedDuration) -> bool {
        let end = since.checked_add(wait).unwrap_or(Timestamp::MAX);
        let passed = wait.is_zero() || end <= self.now;
        self.wake((!passed).then_some(end));
        passed
    }

    pub(crate) fn wake(&self, at: Option<Timestamp>) {
        self.deadline.set(self.deadline.get().into_iter().chain(at).min());
    }

    /// The current time in whole seconds, as a status stores it. It is rounded up, so that no soak is cut short.
    pub fn stamp(&self) -> Timestamp {
        let second = self.now.as_second() + i64::from(self.now.subsec_nanosecond() > 0);
        Timestamp::from_second(second).unwrap_or(self.now)
    }
}

/// Works out the next status of each of `policies` from its `last`. `fleet` is every guest.
pub fn review<'a>(
    policies: &[Policy],
    last: impl IntoIterator<Item = &'a UpgradePolicyStatus>,
    fleet: &[Guest],
    now: Timestamp,
) -> Review {
    let clock = Clock::at(now);
    let next = |(policy, last)| next_status(policy, policies, last, fleet, &clock);
    let mut statuses: Vec<_> = policies.iter().zip(last).map(next).collect();
    admit(policies, &mut statuses, fleet, &clock);
    for guest in fleet.iter().filter(|guest| !guest.windows.is_empty()) {
        let mut operators = guest.operators.iter().flat_map(|all| all.values().flatten());
        if operators.any(|operator| operator.stage != Stage::Unplanned) {
            clock.wake(Schedule::new(&guest.windows, &[]).ok().and_then(|own| own.next_edge(now)));
        }
    }
    Review { statuses, again: clock.deadline() }
}

fn next_status(
    policy: &Policy,
    all: &[Policy],
    last: &UpgradePolicyStatus,
    fleet: &[Guest],
    clock: &Clock,
) -> UpgradePolicyStatus {
    clock.wake(policy.schedule.next_edge(clock.now));
    let guests: Vec<&Guest> = fleet.iter().filter(|guest| policy.selects(&guest.labels)).collect();
    // While no guest answers, the fault is probably Towline's, so that time does not count against any of them.
    let up = fleet.iter().filter_map(|guest| {
        if let Reachability::Up(since) = guest.reachability { Some(since) } else { None }
    });
    let first_up = up.min();
    let is_given_up = |since: Timestamp| match (policy.timing, first_up) {
        (Some(timing), Some(first_up)) => {
            clock.has_passed(since.max(first_up), timing.unreachable_after)
        }
        (timing, _) => timing.is_none(),
    };

    let (mut packages, mut rollouts) = (Vec::new(), Vec::new());
    let room = (MAX_LISTED / 5 / policy.packages.len().max(1)).min(100);
    for (package, rule) in &policy.packages {
        let presence = |guest: &'_ Guest| match guest.reachability {
            Reachability::Paused => Presence::Skipped(GuestReason::Paused),
            Reachability::Observed => Presence::Skipped(GuestReason::Observed),
            Reachability::Down(since) if is_given_up(since) => Presence::Overdue,
            Reachability::Down(_) => Presence::Unknown(GuestReason::Unreachable),
            Reachability::Up(_) => Presence::Unknown(GuestReason::NotReported),
        };
        let guests = guests.iter().map(|&guest| match guest.running(package) {
            Some([]) => (guest, Presence::Skipped(GuestReason::NotInstalled)),
            Some(operators) => (guest, Presence::Running(operators)),
            None => (guest, presence(guest)),
        });
        let guests: Vec<_> = guests.collect();
        let first = rollouts.len();
        if let (Some(timing), None) = (policy.timing, &policy.error) {
            let waves = Waves {
                package,
                rule,
                timing,
                limits: policy.limits,
                paused: policy.paused,
                resume: &policy.resume,
                guests: &guests,
                clock,
            };
            rollouts.extend(waves.advance(&last.rollouts));
        }
        let waves = rollouts[first..].iter().flat_map(|ranked| &ranked.rollout.waves);
        let stalled_waves =
            waves.filter(|wave| awaits_unreachable(wave)).map(|wave| wave.wave).collect();
        let mut status = summary(package, rule, &guests, &stalled_waves, &rollouts[first..], room);
        if let Some(last) = last.packages.iter().find(|last| last.name == *package) {
            (status.finished, status.soaking) = (last.finished.clone(), last.soaking.clone());
        }
        if policy.error.is_none() {
            finished::advance(
                &mut status,
                rule,
                policy.timing,
                &guests,
                &stalled_waves,
                &rollouts[first..],
                clock,
            );
        }
        packages.push(status);
    }
    let mut status = UpgradePolicyStatus {
        observed_generation: policy.generation(),
        conditions: Vec::new(),
        guests: count(guests.len()),
        packages,
        last_admitted: last.last_admitted.clone(),
        followed: policy.followed.clone(),
        // A mistake in the spec must not erase a halt or restart a soak.
        rollouts: if policy.error.is_some() {
            last.rollouts.clone()
        } else {
            most_wanted(rollouts)
        },
    };
    let mut conditions = Conditions::after(&last.conditions, policy.generation);
    readiness(&mut conditions, policy, &status, &guests);
    overlap(&mut conditions, policy, all, &guests);
    window(&mut conditions, policy, clock.now);
    status.conditions = conditions.finish();
    status
}

/// The rollouts that fit in a status. A version that is left out is held, so flooding the list clears nothing.
fn most_wanted(rollouts: Vec<RankedRollout>) -> Vec<Rollout> {
    let mut rollouts: Vec<_> = rollouts.into_iter().enumerate().collect();
    rollouts.sort_by_key(|(_, ranked)| {
        let Rollout { halt, admitted, .. } = &ranked.rollout;
        (halt.is_none(), admitted.is_empty(), Reverse(ranked.demand))
    });
    rollouts.truncate(MAX_ROLLOUTS);
    rollouts.sort_by_key(|(place, _)| *place);
    rollouts.into_iter().map(|(_, ranked)| ranked.rollout).collect()
}

/// `stalled_waves` are the waves that wait for guests that cannot be reached.
fn summary(
    package: &str,
    rule: &Rule,
    guests: &[(&Guest, Presence<'_>)],
    stalled_waves: &BTreeSet<Option<i64>>,
    rollouts: &[RankedRollout],
    room: usize,
) -> PackageStatus {
    let having = |test: &dyn Fn(&Guest, &Operator) -> bool| {
        let found = guests.iter().filter_map(|(guest, presence)| match presence {
            Presence::Running(all) => Some((
                guest.id.as_str(),
                all.iter().find(|operator| test(guest, operator))?.reason(),
            )),
            _ => None,
        });
        list(found.collect(), room)
    };
    let (mut skipped, mut unknown, mut installed) = (Vec::new(), Vec::new(), 0);
    for (guest, presence) in guests {
        match presence {
            Presence::Running(_) => installed += 1,
            Presence::Skipped(reason) => skipped.push((guest.id.as_str(), *reason)),
            Presence::Unknown(reason) => unknown.push((guest.id.as_str(), *reason)),
            Presence::Overdue if stalled_waves.contains(&guest.wave()) => {
                unknown.push((guest.id.as_str(), GuestReason::Unreachable));
            }
            Presence::Overdue => skipped.push((guest.id.as_str(), GuestReason::Unreachable)),
        }
    }
    skipped.sort_by_key(|(_, reason)| *reason == GuestReason::NotInstalled);
    let is_bound_for_ban = |operator: &Operator| rule.bans(operator.hop.to.as_ref());
    let is_given_up = |guest: &Guest, operator: &Operator| {
        rollouts.iter().any(|RankedRollout { rollout, .. }| {
            rollout.excused.contains(&guest.id)
                && rollout.version.parse().is_ok_and(|version| operator.is_attempting(&version))
        })
    };
    PackageStatus {
        name: package.to_owned(),
        installed,
        upgrading: having(&|guest, operator| {
            let is_underway = (matches!(operator.stage, Stage::Ready | Stage::Started)
                && !is_bound_for_ban(operator))
                || (operator.health == Health::Pending && !rule.bans(operator.hop.from.as_ref()));
            is_underway && !is_given_up(guest, operator)
        }),
        below_minimum: having(&|_, operator| rule.is_below(operator.hop.from.as_ref())),
        banned: having(&|_, operator| {
            rule.bans(operator.hop.from.as_ref())
                || (operator.stage == Stage::Started && is_bound_for_ban(operator))
        }),
        skipped: list(skipped, room),
        unknown: list(unknown, room),
        ..PackageStatus::default()
    }
}

pub(crate) fn list(guests: Vec<(&str, GuestReason)>, room: usize) -> GuestList {
    let item = |(guest, reason): (&str, GuestReason)| ListedGuest {
        guest: guest.to_owned(),
        reason: reason.as_str().to_owned(),
        message: String::new(),
    };
    GuestList {
        count: count(guests.len()),
        items: guests.into_iter().take(room).map(item).collect(),
    }
}

/// A length, as a status stores it.
pub fn count(length: usize) -> i64 {
    length.try_into().unwrap_or(i64::MAX)
}

fn overlap(conditions: &mut Conditions<'_>, policy: &Policy, all: &[Policy], guests: &[&Guest]) {
    let mut message = String::new();
    for other in all.iter().filter(|other| other.name != policy.name) {
        let shared: Vec<&str> = policy.packages().filter(|package| other.covers(package)).collect();
        if !shared.is_empty() && guests.iter().any(|guest| other.selects(&guest.labels)) {
            let _ =
                write!(message, "UpgradePolicy {} also covers {}. ", other.name, shared.join(", "));
        }
    }
    if message.is_empty() {
        conditions.set(
            "Overlapping",
            Some(false),
            "Alone",
            "no other policy covers its packages in its guests",
        );
    } else {
        message += "The stricter applies: the highest minimum, every ban, and every policy's waves, limits and windows.";
        conditions.set("Overlapping", Some(true), "StricterApplies", &message);
    }
}

fn window(conditions: &mut Conditions<'_>, policy: &Policy, now: Timestamp) {
    if policy.schedule.is_empty() {
        return;
    }
    let reason = if policy.schedule.freeze(now).is_some() { "Frozen" } else { "OutsideWindow" };
    let (is_open, reason, message) = match opening(&[policy.schedule.whole()], now) {
        Some(at) if at == now => (true, "Open", "upgrades may start".to_owned()),
        Some(at) => (false, reason, format!("the next opening is at {at}")),
        None => (false, reason, "there is no opening within a year".to_owned()),
    };
    conditions.set("WindowOpen", Some(is_open), reason, &message);
}
