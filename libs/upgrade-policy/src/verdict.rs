//! Whether one upgrade may start.

use std::collections::HashMap;

use jiff::Timestamp;
use towline_catalog::Version;
use towline_kube_types::reasons::{GuestReason, HoldReason};
use towline_kube_types::v1alpha1::{Bypass, UpgradePolicyStatus, WaveState};

use crate::fleet::rank;
use crate::schedule::{Constraint, opening};
use crate::waves::awaits_unreachable;
use crate::{Guest, Hold, Hop, Policy, Reachability};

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
    /// The next openings, by each policy's index and whether its windows and its freezes apply. Most guests share one.
    openings: HashMap<Vec<(usize, bool, bool)>, Option<Timestamp>>,
}

/// One policy's view of one upgrade.
struct PolicyCheck<'a> {
    place: usize,
    policy: &'a Policy,
    status: Option<&'a UpgradePolicyStatus>,
    bypass: &'a [Bypass],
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
        let checks = self.policies.iter().enumerate().filter_map(|(place, &(policy, status))| {
            let rule = policy.packages.get(package).filter(|_| policy.selects(&guest.labels))?;
            let urgent = hop.to_minimum && rule.is_below(hop.from.as_ref());
            let bypass = if urgent { &rule.bypass[..] } else { &[] };
            Some(PolicyCheck { place, policy, status, bypass })
        });
        let checks: Vec<PolicyCheck<'a>> = checks.collect();
        let mut notes = Vec::new();
        let to = hop.to.as_ref();
        let hold = (checks.iter().find_map(|check| {
            check.policy.refusal().or_else(|| check.policy.forbids(package, to))
        }))
        .or_else(|| {
            let holds =
                checks.iter().filter_map(|check| check.waves(guest, package, to, &mut notes).err());
            holds.min_by_key(|(reason, _)| *reason != HoldReason::Halted)
        })
        .or_else(|| self.schedules(&checks, &mut notes));
        hold.map_or(Verdict::Go(notes), |(reason, message)| Verdict::Hold(reason, message))
    }

    fn schedules(&mut self, checks: &[PolicyCheck<'_>], notes: &mut Vec<String>) -> Option<Hold> {
        let (now, mut hold) = (self.now, None);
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
        let (reason, message) = hold?;
        let key = checks.iter().map(|check| {
            (check.place, check.waits_for(Bypass::Windows), check.waits_for(Bypass::Freezes))
        });
        let next = self.openings.entry(key.collect()).or_insert_with_key(|key| {
            let constraint = |&(place, windows, freezes): &(usize, bool, bool)| Constraint {
                schedule: &self.policies[place].0.schedule,
                windows,
                freezes,
            };
            opening(&key.iter().map(constraint).collect::<Vec<_>>(), now)
        });
        Some((
            reason,
            match next {
                Some(at) => format!("{message}; the next opening is at {at}"),
                None => {
                    format!("{message}, and its policies have no opening in common within a year")
                }
            },
        ))
    }
}

impl PolicyCheck<'_> {
    fn waits_for(&self, what: Bypass) -> bool {
        !self.bypass.contains(&what)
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
        let mut rollouts = status.rollouts.iter().filter(|rollout| rollout.package == package);
        let rollout = rollouts.find(|rollout| {
            rollout.version.parse().is_ok_and(|parsed: Version| parsed == *version)
        });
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
        let soaking = earlier().filter(|wave| wave.state == WaveState::Soaking);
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
