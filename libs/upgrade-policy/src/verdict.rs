//! Whether one upgrade may start.

use std::collections::HashMap;

use jiff::Timestamp;
use towline_catalog::Version;
use towline_kube_types::reasons::{GuestReason, HoldReason};
use towline_kube_types::v1alpha1::{
    Bypass, RollbackCause, Rollout, UpgradePolicyStatus, UpgradeWindow, WaveState,
};

use crate::admission::admits;
use crate::fleet::rank;
use crate::schedule::{Constraint, Schedule, opening};
use crate::waves::{awaits_unreachable, is_of};
use crate::{Clock, Guest, Health, Hold, Hop, Policy, Reachability};

/// The answer for one upgrade.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It may start. Each note names something that it bypasses to reach a minimum.
    Go(Vec<String>),
    /// It has to wait, for this reason and with this message.
    Hold(HoldReason, String),
}

/// Gives the verdicts of one moment.
pub struct Evaluator<'a> {
    policies: Vec<(&'a Policy, Option<&'a UpgradePolicyStatus>)>,
    now: Timestamp,
    /// The next openings. Most guests share one.
    openings: HashMap<Schedules, Option<Timestamp>>,
}

/// The schedules that one upgrade waits for.
#[derive(PartialEq, Eq, Hash)]
struct Schedules {
    /// Each policy's index, and whether its windows and its freezes apply.
    policies: Vec<(usize, bool, bool)>,
    guest_windows: Vec<UpgradeWindow>,
}

/// One policy's view of one upgrade.
struct PolicyCheck<'a> {
    place: usize,
    policy: &'a Policy,
    status: Option<&'a UpgradePolicyStatus>,
    bypass: &'a [Bypass],
    /// A return to a version that has run before needs no soak.
    is_rollback: bool,
}

impl<'a> Evaluator<'a> {
    /// Each policy comes with its present status, or `None` if that could not be saved.
    pub fn new(
        policies: impl IntoIterator<Item = (&'a Policy, Option<&'a UpgradePolicyStatus>)>,
        now: Timestamp,
    ) -> Self {
        Self { policies: policies.into_iter().collect(), now, openings: HashMap::new() }
    }

    /// Of several holds, the one that lasts longest is named.
    pub fn verdict(&mut self, guest: &Guest, package: &str, hop: &Hop) -> Verdict {
        let verdict = self.before_admission(guest, package, hop);
        let checks = matches!(verdict, Verdict::Go(_)).then(|| self.checks(guest, package, hop));
        let hold = checks.iter().flatten().find_map(|check| check.concurrency(guest, package, hop));
        hold.map_or(verdict, |(reason, message)| Verdict::Hold(reason, message))
    }

    /// The package and version of each of a guest's own upgrades that has failed, and that a policy wants rolled back.
    /// Only a saved status counts, because the rollback takes away the sign of the failure.
    pub fn failed_upgrades(&self, guest: &Guest) -> Vec<(&'a str, &'a str)> {
        let mut failed = Vec::new();
        for &(policy, status) in
            self.policies.iter().filter(|(policy, _)| policy.selects(&guest.labels))
        {
            let rollouts = status.into_iter().flat_map(|status| &status.rollouts);
            let rollouts = rollouts.filter(|rollout| {
                policy.rolls_back(&rollout.package, RollbackCause::Failed)
                    && self.has_failed(guest, policy, rollout)
            });
            failed.extend(rollouts.map(|rollout| (&*rollout.package, &*rollout.version)));
        }
        failed
    }

    fn has_failed(&self, guest: &Guest, policy: &Policy, rollout: &Rollout) -> bool {
        let (Ok(version), Some(timing)) = (rollout.version.parse(), policy.timing) else {
            return false;
        };
        let is_late = rollout.started.iter().any(|started| {
            started.guest == guest.id
                && Clock::at(self.now).has_passed(started.since.0, timing.timeout)
        });
        let is_tolerated = rollout.tolerated.iter().any(|failed| failed.guest == guest.id);
        let counts = rollout.halt.is_some() && !rollout.excused.contains(&guest.id);
        let operators = guest.running(&rollout.package).into_iter().flatten();
        operators.filter(|operator| operator.is_attempting(&version)).any(|operator| {
            let has_failed =
                operator.health == Health::Failed && operator.hop.from.as_ref() == Some(&version);
            is_tolerated || (counts && (has_failed || is_late))
        })
    }

    /// The verdict if no policy limited how many guests upgrade at once.
    pub(crate) fn before_admission(&mut self, guest: &Guest, package: &str, hop: &Hop) -> Verdict {
        let (checks, to, mut notes) =
            (self.checks(guest, package, hop), hop.to.as_ref(), Vec::new());
        let hold = (checks.iter().find_map(|check| {
            check.policy.refusal().or_else(|| check.policy.forbids(package, to))
        }))
        .or_else(|| {
            let waves =
                checks.iter().filter_map(|check| check.waves(guest, package, to, &mut notes).err());
            let followed = checks
                .iter()
                .filter_map(|check| check.policy.followed_hold(package, to, check.is_rollback));
            let holds = checks.iter().filter_map(PolicyCheck::pause).chain(followed).chain(waves);
            holds.min_by_key(|(reason, _)| *reason != HoldReason::Halted)
        })
        .or_else(|| self.schedules(guest, &checks, &mut notes));
        hold.map_or(Verdict::Go(notes), |(reason, message)| Verdict::Hold(reason, message))
    }

    fn checks(&self, guest: &Guest, package: &str, hop: &Hop) -> Vec<PolicyCheck<'a>> {
        let checks = self.policies.iter().enumerate().filter_map(|(place, &(policy, status))| {
            let rule = policy.packages.get(package).filter(|_| policy.selects(&guest.labels))?;
            let urgent = hop.to_minimum && rule.is_below(hop.from.as_ref());
            let bypass = if urgent { &rule.bypass[..] } else { &[] };
            let is_rollback = rule.rolls_back_banned(hop.from.as_ref()) && hop.to < hop.from;
            Some(PolicyCheck { place, policy, status, bypass, is_rollback })
        });
        checks.collect()
    }

    fn schedules(
        &mut self,
        guest: &Guest,
        checks: &[PolicyCheck<'_>],
        notes: &mut Vec<String>,
    ) -> Option<Hold> {
        let (now, mut hold) = (self.now, None);
        let own = match Schedule::new(&guest.windows, &[]) {
            Ok(own) => own,
            Err(error) => {
                let message =
                    format!("this cluster's Guest holds it until this is corrected: {error}");
                return Some((HoldReason::InvalidWindow, message));
            }
        };
        for check in checks {
            let Policy { name, schedule, .. } = check.policy;
            match schedule.freeze(now) {
                Some(_) if !check.waits_for(Bypass::Freezes) => {
                    notes.push(format!("a freeze of UpgradePolicy {name}"))
                }
                Some(freeze) => {
                    let why = if freeze.reason.is_empty() {
                        String::new()
                    } else {
                        format!(" ({})", freeze.reason)
                    };
                    hold = Some((
                        HoldReason::Frozen,
                        format!("UpgradePolicy {name} freezes upgrades until {}{why}", freeze.end),
                    ));
                }
                None => {}
            }
            if !schedule.in_window(now) && check.waits_for(Bypass::Windows) {
                hold.get_or_insert_with(|| {
                    (HoldReason::OutsideWindow, format!("UpgradePolicy {name} has no window open"))
                });
            } else if !schedule.in_window(now) {
                notes.push(format!("the windows of UpgradePolicy {name}"));
            }
        }
        let waits_for_own = checks.iter().all(|check| check.waits_for(Bypass::GuestWindows));
        if !own.in_window(now) && waits_for_own {
            let message = "this cluster's Guest has no window open".to_owned();
            hold.get_or_insert((HoldReason::OutsideWindow, message));
        } else if !own.in_window(now) {
            notes.push("the windows of this cluster's Guest".to_owned());
        }
        let (reason, message) = hold?;
        let policies = checks.iter().map(|check| {
            (check.place, check.waits_for(Bypass::Windows), check.waits_for(Bypass::Freezes))
        });
        let guest_windows = if waits_for_own { guest.windows.clone() } else { Vec::new() };
        let key = Schedules { policies: policies.collect(), guest_windows };
        let next = self.openings.entry(key).or_insert_with_key(|key| {
            let constraint = |&(place, windows, freezes): &(usize, bool, bool)| Constraint {
                schedule: &self.policies[place].0.schedule,
                windows,
                freezes,
            };
            let own = waits_for_own.then(|| own.whole());
            opening(&key.policies.iter().map(constraint).chain(own).collect::<Vec<_>>(), now)
        });
        Some((
            reason,
            match next {
                Some(at) => format!("{message}; the next opening is at {at}"),
                None => {
                    format!("{message}, and its schedules have no opening in common within a year")
                }
            },
        ))
    }
}

impl PolicyCheck<'_> {
    fn waits_for(&self, what: Bypass) -> bool {
        !self.bypass.contains(&what)
    }

    fn pause(&self) -> Option<Hold> {
        let Policy { name, paused, .. } = self.policy;
        let message = || format!("UpgradePolicy {name} is paused, until towline rollout resume");
        paused.then(|| (HoldReason::RolloutPaused, message()))
    }

    fn concurrency(&self, guest: &Guest, package: &str, hop: &Hop) -> Option<Hold> {
        let (limit, name) = (self.policy.limits.max_concurrent?, &self.policy.name);
        let mut rollouts = self.status.into_iter().flat_map(|status| &status.rollouts);
        let own =
            hop.to.as_ref().and_then(|to| rollouts.find(|rollout| is_of(rollout, package, to)));
        let message = || {
            format!(
                "UpgradePolicy {name} upgrades at most {limit} of its clusters at once, and this one waits for its turn"
            )
        };
        own.is_none_or(|rollout| !admits(rollout, guest))
            .then(|| (HoldReason::ConcurrencyLimit, message()))
    }

    fn waves(
        &self,
        guest: &Guest,
        package: &str,
        to: Option<&Version>,
        notes: &mut Vec<String>,
    ) -> Result<(), Hold> {
        let (Some(timing), name) = (self.policy.timing, &self.policy.name) else { return Ok(()) };
        let hold = |reason, what: &str| (reason, format!("UpgradePolicy {name} {what}"));
        let version = to.ok_or_else(|| {
            hold(HoldReason::NoVersion, "orders upgrades by version, and this bundle has none")
        })?;
        let status = self.status.ok_or_else(|| {
            hold(HoldReason::ProgressNotSaved, "cannot have its status written; see the gate's log")
        })?;
        if !matches!(guest.reachability, Reachability::Up(_)) {
            return Err(hold(
                HoldReason::GuestNotReady,
                "could not follow the upgrade while this cluster's Guest is not ready",
            ));
        }
        let rollout = status.rollouts.iter().find(|rollout| is_of(rollout, package, version));
        let rollout = rollout.ok_or_else(|| {
            hold(HoldReason::TooManyRollouts, "follows as many versions as it can")
        })?;
        if let Some(halt) = &rollout.halt {
            let timed_out = GuestReason::parse(&halt.reason) == Some(GuestReason::TimedOut);
            let cause = if timed_out { "did not succeed in time" } else { "failed" };
            let what = format!(
                "halted {package} {version}, because it {cause} in a cluster, until towline rollout resume"
            );
            return Err(hold(HoldReason::Halted, &what));
        }
        let own = guest.wave().map_or("the last wave".to_owned(), |wave| format!("wave {wave}"));
        let earlier = || rollout.waves.iter().filter(|wave| rank(wave.wave) < rank(guest.wave()));
        if let Some(wave) =
            earlier().find(|wave| matches!(wave.state, WaveState::Open | WaveState::Waiting))
        {
            let why = if awaits_unreachable(wave) {
                ", where a cluster cannot be reached or has another manager"
            } else {
                ""
            };
            let what = format!(
                "lets {package} {version} reach {own} once it has succeeded in wave {}{why}",
                rank(wave.wave)
            );
            return Err(hold(HoldReason::WaitingForWave, &what));
        }
        let soaking =
            earlier().filter(|wave| wave.state == WaveState::Soaking && !self.is_rollback);
        match soaking
            .filter_map(|wave| Some((wave.succeeded_at.as_ref()?.0, rank(wave.wave))))
            .max()
        {
            Some((since, wave)) if self.waits_for(Bypass::Soak) => {
                let end = since.checked_add(timing.soak).unwrap_or(Timestamp::MAX);
                let what = format!(
                    "lets {package} {version} reach {own} once it has soaked in wave {wave}, at {end}"
                );
                return Err(hold(HoldReason::Soaking, &what));
            }
            Some(_) => notes.push(format!("the soak of UpgradePolicy {name}")),
            None => {}
        }
        Ok(())
    }
}
