//! Advances the rollouts of one package.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use towline_catalog::Version;
use towline_kube_types::reasons::GuestReason;
use towline_kube_types::v1alpha1::{
    Halt, ListedGuest, RollbackCause, Rollout, RolloutState, StartedUpgrade, WaveState, WaveStatus,
};

use crate::admission::has_lapsed;
use crate::fleet::rank;
use crate::limits::Limits;
use crate::policy::{Rule, WaveTiming};
use crate::review::{Clock, Presence, list};
use crate::{Guest, Health, Operator, Reachability};

/// Only this many upgrades are timed, besides those that are admitted. Later ones are timed as earlier ones end, which
/// would time out first anyway.
const MAX_TIMED: usize = 25;
const MAX_WAITING_LISTED: usize = 5;
/// How many new versions one review takes up. Those that most guests ask for come first.
const MAX_NEW_VERSIONS: usize = 32;
const MAX_DETAIL_BYTES: usize = 300;

pub(crate) struct Waves<'a> {
    pub(crate) package: &'a str,
    pub(crate) rule: &'a Rule,
    pub(crate) timing: WaveTiming,
    pub(crate) limits: Limits,
    pub(crate) paused: bool,
    pub(crate) resume: &'a [String],
    pub(crate) guests: &'a [(&'a Guest, Presence<'a>)],
    pub(crate) clock: &'a Clock,
}

/// Why a guest that has failed no longer holds a version.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Excuse {
    Resumed,
    /// Nobody has looked at it, so a wave does not skip it unless another guest has succeeded.
    Tolerated,
}

/// A rollout, and how many guests are on their way to its version.
pub(crate) struct RankedRollout {
    pub(crate) rollout: Rollout,
    pub(crate) demand: usize,
}

impl Waves<'_> {
    /// The package's rollouts, by version.
    pub(crate) fn advance(&self, old: &[Rollout]) -> Vec<RankedRollout> {
        let own = old.iter().filter(|rollout| rollout.package == self.package);
        let mut rollouts: BTreeMap<Version, Rollout> = own
            .filter_map(|rollout| Some((rollout.version.parse().ok()?, rollout.clone())))
            .collect();
        for version in self.newly_wanted(&rollouts) {
            let (package, text) = (self.package.to_owned(), version.to_string());
            rollouts.insert(version, Rollout { package, version: text, ..Rollout::default() });
        }
        for (version, rollout) in &mut rollouts {
            self.track_starts(version, rollout);
            self.lift(version, rollout);
        }
        // A guest that is stuck at one version cannot show any other to be good.
        let mut stuck = BTreeMap::new();
        for (guest, operators) in self.running() {
            let excused = rollouts.iter().filter(|(version, rollout)| {
                rollout.excused.contains(&guest.id)
                    && operators.iter().any(|operator| operator.is_attempting(version))
            });
            let causes = excused.map(|(_, rollout)| {
                let is_tolerated = rollout.tolerated.iter().any(|failed| failed.guest == guest.id);
                if is_tolerated { Excuse::Tolerated } else { Excuse::Resumed }
            });
            stuck.extend(causes.max().map(|excuse| (guest.id.as_str(), excuse)));
        }

        let newest = rollouts.keys().next_back().cloned();
        let mut kept = Vec::new();
        for (version, mut rollout) in rollouts {
            let wants = |operator: &Operator| operator.wants(&version);
            let on_the_way =
                |operator: &Operator| wants(operator) || operator.is_attempting(&version);
            let demand = self.running().filter(|(_, all)| all.iter().any(on_the_way)).count();
            // A complete rollout is reopened only if a guest asks for its version, so a later failure does not halt it.
            let wanted = self.running().any(|(_, all)| all.iter().any(wants));
            if self.rule.bans(Some(&version)) {
                (rollout.state, rollout.waves) = (RolloutState::Banned, Vec::new());
            } else if rollout.state != RolloutState::Complete
                || wanted
                || !rollout.admitted.is_empty()
            {
                self.advance_waves(&version, &mut rollout, &stuck);
            }
            self.release(&version, &mut rollout);
            // The guests that time out after the halt are rolled back too.
            if rollout.halt.is_some() && self.rule.rollback.contains(&RollbackCause::Failed) {
                for started in &rollout.started {
                    self.clock.has_passed(started.since.0, self.timing.timeout);
                }
            }
            let has_progress =
                rollout.waves.iter().any(|wave| wave.succeeded_at.is_some() || wave.succeeded > 0);
            let in_doubt =
                self.guests.iter().any(|(_, presence)| matches!(presence, Presence::Unknown(_)));
            if rollout.halt.is_some()
                || demand > 0
                || rollout.admitted.iter().any(|admitted| !has_lapsed(admitted, self.clock))
                || (!has_ended(&rollout) && (has_progress || in_doubt))
                || (!rollout.excused.is_empty() && in_doubt)
                || (rollout.state == RolloutState::Complete
                    && has_progress
                    && newest.as_ref() == Some(&version))
            {
                kept.push(RankedRollout { rollout, demand });
            }
        }
        kept
    }

    fn running(&self) -> impl Iterator<Item = (&Guest, &[Operator])> {
        self.guests.iter().filter_map(|(guest, presence)| match presence {
            Presence::Running(operators) => Some((*guest, *operators)),
            _ => None,
        })
    }

    fn newly_wanted(&self, known: &BTreeMap<Version, Rollout>) -> Vec<Version> {
        // How many guests ask for each, and the first wave among them.
        let mut wanted: BTreeMap<&Version, (usize, i64)> = BTreeMap::new();
        for (guest, operators) in self.running() {
            let versions = operators
                .iter()
                .filter_map(|operator| operator.hop.to.as_ref().filter(|to| operator.wants(to)));
            for version in
                versions.filter(|version| !known.contains_key(version)).collect::<BTreeSet<_>>()
            {
                let (count, wave) = wanted.entry(version).or_insert((0, i64::MAX));
                (*count, *wave) = (*count + 1, rank(guest.wave()).min(*wave));
            }
        }
        let mut wanted: Vec<_> = wanted.into_iter().collect();
        wanted.sort_by_key(|(_, (count, wave))| (std::cmp::Reverse(*count), *wave));
        wanted.into_iter().take(MAX_NEW_VERSIONS).map(|(version, _)| version.clone()).collect()
    }

    /// Records when each upgrade began. The time is kept while a guest is down, so that the upgrade can still time out.
    fn track_starts(&self, version: &Version, rollout: &mut Rollout) {
        if has_ended(rollout) && rollout.admitted.is_empty() {
            return rollout.started.clear();
        }
        // A pause holds a plan that resumes before its CSV exists, so that time does not count.
        let is_timed = |operator: &Operator| {
            operator.is_attempting(version)
                && (!self.paused || operator.hop.from.as_ref() == Some(version))
        };
        let old: HashMap<String, Time> =
            rollout.started.drain(..).map(|started| (started.guest, started.since)).collect();
        for (guest, _) in
            self.guests.iter().filter(|(guest, _)| !rollout.excused.contains(&guest.id))
        {
            let since = old.get(&guest.id).cloned();
            let since = match (guest.running(self.package), guest.reachability) {
                (Some(all), _) if all.iter().any(is_timed) => {
                    since.or(Some(Time(self.clock.stamp())))
                }
                (None, Reachability::Up(_) | Reachability::Down(_)) => since,
                _ => None,
            };
            rollout
                .started
                .extend(since.map(|since| StartedUpgrade { guest: guest.id.clone(), since }));
        }
        let waves: HashMap<&str, i64> =
            self.guests.iter().map(|(guest, _)| (guest.id.as_str(), rank(guest.wave()))).collect();
        rollout
            .started
            .sort_by_key(|started| (waves.get(started.guest.as_str()).copied(), started.since.0));
        let admitted: BTreeSet<_> =
            rollout.admitted.iter().map(|admitted| &admitted.guest).collect();
        let later = rollout.started.split_off(MAX_TIMED.min(rollout.started.len()));
        rollout
            .started
            .extend(later.into_iter().filter(|started| admitted.contains(&started.guest)));
    }

    /// Lifts a halt that was resumed, or that a ban has made needless.
    fn lift(&self, version: &Version, rollout: &mut Rollout) {
        let lifted =
            |halt: &mut Halt| self.resume.contains(&halt.id) || self.rule.bans(Some(version));
        let Some(halt) = rollout.halt.take_if(lifted) else { return };
        let is_failing = |guest: &Guest| {
            guest.id == halt.guest || self.failure(version, rollout, guest).is_some()
        };
        let failing = self.guests.iter().filter(|(guest, _)| is_failing(guest));
        let failing: Vec<String> = failing.map(|(guest, _)| guest.id.clone()).collect();
        rollout.started.retain(|started| !failing.contains(&started.guest));
        rollout.excused.extend(failing);
        rollout.tolerated.clear();
    }

    /// Ends the admission of each guest whose upgrade has succeeded or failed, or that is no longer waited for.
    fn release(&self, version: &Version, rollout: &mut Rollout) {
        let mut admitted = std::mem::take(&mut rollout.admitted);
        if admitted.is_empty()
            || self.limits.max_concurrent.is_none()
            || rollout.state == RolloutState::Banned
        {
            return;
        }
        let is_unfinished = |(guest, presence): &&(&Guest, Presence<'_>)| match presence {
            // An upgrade that changes only the build metadata has reached its version before it starts.
            Presence::Running(all) => {
                all.iter().any(|one| one.wants(version) || !one.has_reached(version, self.rule))
            }
            Presence::Unknown(_) => true,
            Presence::Overdue => rollout.started.iter().any(|started| started.guest == guest.id),
            Presence::Skipped(_) => false,
        };
        let unfinished: HashMap<&str, &Guest> = self
            .guests
            .iter()
            .filter(is_unfinished)
            .map(|(guest, _)| (&*guest.id, *guest))
            .collect();
        admitted.retain(|admitted| {
            let guest = unfinished.get(&*admitted.guest);
            !rollout.excused.contains(&admitted.guest)
                && guest.is_some_and(|guest| self.failure(version, rollout, guest).is_none())
        });
        rollout.admitted = admitted;
    }

    /// Excuses as many failures of one wave as the policy allows.
    fn tolerate(
        &self,
        version: &Version,
        rollout: &mut Rollout,
        members: &[&(&Guest, Presence<'_>)],
    ) {
        let allowed = self.limits.failures(self.running().count());
        let failures = members.iter().filter_map(|(guest, _)| {
            let reason = self.failure(version, rollout, guest)?.0.as_str().to_owned();
            Some(ListedGuest { guest: guest.id.clone(), reason, message: String::new() })
        });
        let left = allowed.saturating_sub(rollout.tolerated.len());
        for failure in failures.take(left).collect::<Vec<_>>() {
            rollout.started.retain(|started| started.guest != failure.guest);
            rollout.excused.push(failure.guest.clone());
            rollout.tolerated.push(failure);
        }
    }

    fn failure(
        &self,
        version: &Version,
        rollout: &Rollout,
        guest: &Guest,
    ) -> Option<(GuestReason, String)> {
        if rollout.excused.contains(&guest.id) {
            return None;
        }
        let operators = guest.running(self.package);
        let attempts =
            || operators.into_iter().flatten().filter(|operator| operator.is_attempting(version));
        let detail_of = |operator: &Operator| {
            operator.detail[..operator.detail.floor_char_boundary(MAX_DETAIL_BYTES)].to_owned()
        };
        if let Some(failed) = attempts().find(|operator| {
            operator.health == Health::Failed && operator.hop.from.as_ref() == Some(version)
        }) {
            return Some((
                GuestReason::CSVFailed,
                format!("its CSV failed: {}", detail_of(failed)),
            ));
        }
        // If no executor reports on a guest that answers, the fault is Towline's and not the upgrade's.
        let detail = match guest.reachability {
            Reachability::Down(_) => "it cannot be reached, or has another manager".to_owned(),
            _ => detail_of(attempts().next()?),
        };
        let started = rollout.started.iter().find(|started| started.guest == guest.id)?;
        let timeout = self.timing.timeout;
        (self.clock.has_passed(started.since.0, timeout)).then(|| {
            (GuestReason::TimedOut, format!("it has not succeeded within {timeout:#}: {detail}"))
        })
    }

    fn advance_waves(
        &self,
        version: &Version,
        rollout: &mut Rollout,
        stuck: &BTreeMap<&str, Excuse>,
    ) {
        let mut members: BTreeMap<i64, Vec<&(&Guest, Presence<'_>)>> = BTreeMap::new();
        for member in self.guests {
            members.entry(rank(member.0.wave())).or_default().push(member);
        }
        let old = std::mem::take(&mut rollout.waves);
        let passed = old
            .iter()
            .filter(|wave| wave.state == WaveState::Passed)
            .map(|wave| rank(wave.wave))
            .max();
        let last = members.keys().next_back().copied();
        // Whether every wave so far has succeeded, and whether each has also soaked.
        let (mut succeeded, mut soaked) = (true, true);
        for (place, members) in members {
            let may_skip = self.timing.skips_without_success || Some(place) <= passed;
            if succeeded && rollout.halt.is_none() {
                self.tolerate(version, rollout, &members);
                rollout.halt =
                    members.iter().find_map(|(guest, _)| self.halt(version, rollout, guest));
            }
            let (mut wave, blocked) = count(version, self.rule, rollout, stuck, &members, may_skip);
            let before = old
                .iter()
                .find(|old| old.wave == wave.wave)
                .and_then(|old| old.succeeded_at.clone());
            let is_done = wave.waiting.count == 0;
            wave.state = if Some(place) <= passed {
                wave.succeeded_at = before;
                WaveState::Passed
            } else if !succeeded || !is_done {
                // A restart of Towline leaves guests unknown for a moment, which must not restart the soak.
                wave.succeeded_at = before.filter(|_| !blocked);
                if succeeded && soaked { WaveState::Open } else { WaveState::Waiting }
            } else if wave.succeeded == 0 {
                // Tolerated failures alone must not open the next wave.
                let mut tolerated = rollout.tolerated.iter();
                if let Some(ListedGuest { guest, reason, .. }) =
                    tolerated.find(|failed| members.iter().any(|(own, _)| own.id == failed.guest))
                {
                    let message = "it failed, and no guest of its wave has succeeded".to_owned();
                    rollout
                        .halt
                        .get_or_insert_with(|| self.new_halt(version, guest, reason, message));
                }
                WaveState::Skipped
            } else {
                let since = wave.succeeded_at.insert(before.unwrap_or(Time(self.clock.stamp()))).0;
                let has_soaked =
                    Some(place) == last || self.clock.has_passed(since, self.timing.soak);
                if has_soaked && soaked && rollout.halt.is_none() {
                    WaveState::Passed
                } else {
                    WaveState::Soaking
                }
            };
            succeeded &= !matches!(wave.state, WaveState::Open | WaveState::Waiting);
            soaked &= wave.state != WaveState::Soaking;
            rollout.waves.push(wave);
        }
        rollout.state = if rollout.halt.is_some() {
            RolloutState::Halted
        } else if rollout.waves.iter().all(|wave| wave.waiting.count == 0) {
            RolloutState::Complete
        } else if soaked {
            RolloutState::Progressing
        } else {
            RolloutState::Soaking
        };
    }

    fn halt(&self, version: &Version, rollout: &Rollout, guest: &Guest) -> Option<Halt> {
        let (reason, message) = self.failure(version, rollout, guest)?;
        Some(self.new_halt(version, &guest.id, reason.as_str(), message))
    }

    fn new_halt(&self, version: &Version, guest: &str, reason: &str, message: String) -> Halt {
        let id = format!("{}@{version}@{}", self.package, self.clock.now.as_millisecond());
        Halt { id, guest: guest.to_owned(), reason: reason.to_owned(), message }
    }
}

pub(crate) fn is_of(rollout: &Rollout, package: &str, version: &Version) -> bool {
    rollout.package == package && rollout.version.parse().is_ok_and(|own: Version| own == *version)
}

pub(crate) fn has_ended(rollout: &Rollout) -> bool {
    matches!(rollout.state, RolloutState::Complete | RolloutState::Banned)
}

/// Whether a wave has had no success, and holds the later ones for a guest that cannot be reached.
pub(crate) fn awaits_unreachable(wave: &WaveStatus) -> bool {
    matches!(wave.state, WaveState::Open | WaveState::Waiting)
        && wave.succeeded == 0
        && wave
            .waiting
            .items
            .iter()
            .any(|guest| GuestReason::parse(&guest.reason) == Some(GuestReason::Unreachable))
}

/// Counts a wave's guests, and says whether any is known to be behind. Guests that have long been unreachable are
/// skipped only if another has succeeded, or with `may_skip`.
fn count(
    version: &Version,
    rule: &Rule,
    rollout: &Rollout,
    stuck: &BTreeMap<&str, Excuse>,
    members: &[&(&Guest, Presence<'_>)],
    may_skip: bool,
) -> (WaveStatus, bool) {
    let mut wave = WaveStatus {
        wave: members.first().and_then(|(guest, _)| guest.wave()),
        ..WaveStatus::default()
    };
    let (mut waiting, mut overdue, mut blocked) = (Vec::new(), Vec::new(), false);
    let mut tolerated = Vec::new();
    for (guest, presence) in members {
        let id = guest.id.as_str();
        let behind = match presence {
            Presence::Running(operators) => {
                operators.iter().find(|operator| !operator.has_reached(version, rule))
            }
            _ => None,
        };
        // A guest that is stuck at another version is still waited for if it can take this one, which may be the fix.
        let excuse =
            stuck.get(id).filter(|_| !behind.is_some_and(|operator| operator.wants(version)));
        match (presence, behind) {
            (Presence::Running(_), None) => wave.succeeded += 1,
            _ if excuse == Some(&Excuse::Resumed) || rollout.excused.contains(&guest.id) => {
                wave.skipped += 1
            }
            (_, Some(operator)) if excuse.is_some() => tolerated.push((id, operator.reason())),
            (_, Some(operator)) => {
                blocked = true;
                waiting.push((id, operator.reason()));
            }
            (Presence::Unknown(reason), _) => waiting.push((id, *reason)),
            _ if rollout.started.iter().any(|started| started.guest == id) => {
                waiting.push((id, GuestReason::Unreachable))
            }
            (Presence::Overdue, _) => overdue.push((id, GuestReason::Unreachable)),
            _ => wave.skipped += 1,
        }
    }
    for (mut guests, may_skip) in [(overdue, may_skip), (tolerated, false)] {
        if may_skip || wave.succeeded > 0 {
            wave.skipped += list(guests, 0).count;
        } else {
            waiting.append(&mut guests);
        }
    }
    wave.waiting = list(waiting, MAX_WAITING_LISTED);
    (wave, blocked)
}
