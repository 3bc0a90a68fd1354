//! The next status of a FleetSubscription, and the guests that may change.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use towline_kube_types::conditions::Conditions;
use towline_kube_types::reasons::GuestReason;
use towline_kube_types::v1alpha1::{
    FleetSubscriptionStatus, GuestList, ListedGuest, StartedChange, VersionCount,
};
use towline_proto::internal::v1::InstallationReport;
use towline_proto::internal::v1::InstallationState::{
    self, Conflict, Deselected, Failed, Pending, Progressing, Ready, Unspecified, Waiting,
};
use towline_upgrade_policy::{Clock, Reachability, count, wave_rank};

use crate::Template;
use crate::report::NOT_READ;

/// These limits keep a status small, whatever the size of the fleet.
const MAX_ADMITTED: usize = 500;
/// One more than the most that may be tolerated.
const MAX_FAILURES: usize = 101;
const MAX_LISTED: usize = 10;
const MAX_VERSIONS: usize = 10;
const MAX_NAMED: usize = 3;
const MAX_TEXT_BYTES: usize = 300;
const MAX_WORD_BYTES: usize = 100;

/// One Guest, selected or not.
pub struct Member<'a> {
    /// Its id.
    pub id: &'a str,
    /// Its labels.
    pub labels: &'a BTreeMap<String, String>,
    /// Whether Towline can act on it.
    pub reachability: Reachability,
    /// What its executor says of this FleetSubscription.
    pub report: Option<&'a InstallationReport>,
}

/// The outcome of [`review`].
#[derive(Clone, Debug)]
pub struct Review {
    /// The next status. It equals the last unless something changed.
    pub status: FleetSubscriptionStatus,
    /// Whether more guests have failed than it tolerates.
    pub is_halted: bool,
    /// The guests that may change, once a status that names them is saved.
    admitted: HashSet<String>,
    /// Whether every guest may change, since there is no limit to record.
    admits_all: bool,
}

/// Where one selected guest stands.
struct Standing<'a> {
    member: &'a Member<'a>,
    state: InstallationState,
    reason: &'a str,
    message: &'a str,
}

/// Works out the next status from the `last`. `members` is `None` if Towline manages one cluster, and no fleet.
pub fn review(
    template: &Template,
    last: &FleetSubscriptionStatus,
    members: Option<&[Member<'_>]>,
    clock: &Clock,
) -> Review {
    let (selected, others): (Vec<_>, Vec<_>) =
        members.into_iter().flatten().partition(|member| template.selects(member.labels));
    let mut guests: Vec<_> =
        selected.into_iter().map(|member| Standing::of(template, member)).collect();
    guests.sort_by_key(|guest| (wave_rank(guest.member.labels), guest.member.id));

    let (mut admitted, failures) = match template.error {
        // A mistake in the spec must not erase a halt.
        Some(_) => (last.admitted.clone(), last.failures.clone()),
        None => follow(template, last, &mut guests, clock),
    };
    let limit = template.limits.concurrency(guests.len()).unwrap_or(usize::MAX);
    let is_halted = failures.len() > template.limits.failures(guests.len());
    let is_stopped = template.spec.paused || template.error.is_some();
    let mut named = HashSet::new();
    if !is_stopped {
        // The guests that have failed come first. Only they may change during a halt, so that a corrected spec lifts it.
        let has_failed = |id: &str| failures.iter().any(|failed| failed.guest == id);
        let may_change = |id: &str| !is_halted || has_failed(id);
        let out_of_reach: HashSet<_> = guests
            .iter()
            .filter(|guest| guest.is_out_of_reach())
            .map(|guest| guest.member.id)
            .collect();
        let places = admitted.iter().filter(|started| {
            !out_of_reach.contains(&*started.guest)
                && (started.since.is_some() || may_change(&started.guest))
        });
        let room =
            limit.saturating_sub(places.count()).min(MAX_ADMITTED.saturating_sub(admitted.len()));
        let known: HashSet<_> = admitted.iter().map(|started| started.guest.clone()).collect();
        let mut waiting: Vec<_> = guests
            .iter()
            .filter(|guest| guest.state == Pending)
            .map(|guest| guest.member.id)
            .collect();
        waiting.retain(|id| may_change(id) && !known.contains(*id));
        waiting.sort_by_cached_key(|id| !has_failed(id));
        admitted.extend(
            waiting
                .iter()
                .take(room)
                .map(|id| StartedChange { guest: (*id).to_owned(), since: None }),
        );
        named.extend(
            admitted.iter().map(|started| started.guest.clone()).filter(|id| may_change(id)),
        );
    }

    let group = |states: &[InstallationState]| {
        list(guests.iter().filter(|guest| states.contains(&guest.state)).map(Standing::listed))
    };
    let left = others
        .iter()
        .filter(|member| member.report.is_some_and(|report| report.state() == Deselected));
    let mut status = FleetSubscriptionStatus {
        observed_generation: template.generation,
        conditions: Vec::new(),
        guests: count(guests.len()),
        ready: count(guests.iter().filter(|guest| guest.state == Ready).count()),
        versions: versions(&guests),
        progressing: group(&[Pending, Progressing, Waiting]),
        failed: group(&[Failed]),
        conflict: group(&[Conflict]),
        deselected: list(left.map(|member| listed(member.id, "Deselected", ""))),
        unknown: group(&[Unspecified]),
        admitted,
        failures,
    };
    let mut conditions = Conditions::after(&last.conditions, Some(template.generation));
    let (is_ready, reason, message) =
        readiness(template, &status, &guests, members.is_some(), is_halted);
    let is_moving = guests.iter().any(|guest| {
        guest.state == Progressing || (guest.state == Pending && !is_stopped && !is_halted)
    });
    conditions.set("Ready", is_ready, reason, &message);
    conditions.set("Progressing", Some(is_moving || is_ready.is_none()), reason, &message);
    overlap(&mut conditions, &guests);
    status.conditions = conditions.finish();
    let admits_all = !is_stopped && !is_halted && limit >= guests.len();
    Review { status, is_halted, admitted: named, admits_all }
}

impl Review {
    /// Whether a selected guest may change now. `saved` is the status that the API server has.
    pub fn admits(&self, guest: &str, saved: &FleetSubscriptionStatus) -> bool {
        let is_saved = || saved.admitted.iter().any(|started| started.guest == guest);
        self.admits_all || (self.admitted.contains(guest) && is_saved())
    }
}

impl<'a> Standing<'a> {
    fn of(template: &Template, member: &'a Member<'a>) -> Self {
        let current = member.report.filter(|report| {
            report.generation == template.generation && report.state() != Deselected
        });
        let reason = match (member.reachability, current) {
            (Reachability::Up(_), Some(report)) => {
                return Self {
                    member,
                    state: report.state(),
                    reason: &report.reason,
                    message: &report.message,
                };
            }
            (Reachability::Up(_), None) => GuestReason::NotReported,
            (Reachability::Down(_), _) => GuestReason::Unreachable,
            (Reachability::Paused, _) => GuestReason::Paused,
            (Reachability::Observed, _) => GuestReason::Observed,
        };
        Self { member, state: Unspecified, reason: reason.as_str(), message: "" }
    }

    /// Whether its Guest asks Towline not to write.
    fn is_left_alone(&self) -> bool {
        matches!(self.member.reachability, Reachability::Paused | Reachability::Observed)
    }

    fn is_out_of_reach(&self) -> bool {
        matches!(self.member.reachability, Reachability::Down(_)) || self.reason == NOT_READ
    }

    /// Whether it needs no place among the guests that change.
    fn has_settled(&self) -> bool {
        matches!(self.state, Ready | Waiting | Conflict) || self.is_left_alone()
    }

    fn listed(&self) -> ListedGuest {
        listed(self.member.id, self.reason, self.message)
    }
}

/// The admissions and the failures that still stand. A guest whose change has timed out is marked as failed.
fn follow(
    template: &Template,
    last: &FleetSubscriptionStatus,
    guests: &mut [Standing<'_>],
    clock: &Clock,
) -> (Vec<StartedChange>, Vec<ListedGuest>) {
    let started: HashMap<_, _> =
        last.admitted.iter().map(|started| (&*started.guest, &started.since)).collect();
    let failed: HashMap<_, _> =
        last.failures.iter().map(|failed| (&*failed.guest, &*failed.reason)).collect();
    let (mut admitted, mut failures, timed_out) =
        (Vec::new(), Vec::new(), GuestReason::TimedOut.as_str());
    for guest in guests.iter_mut().filter(|guest| guest.state != Ready) {
        let (id, before) = (guest.member.id, admitted.len());
        let mut failure = failed.get(id).copied();
        if let Some(since) = started.get(id).filter(|_| !guest.has_settled()) {
            let since = match guest.state {
                Pending => None,
                Unspecified => (*since).clone(),
                _ => (*since).clone().or(Some(Time(clock.stamp()))),
            };
            if guest.state == Failed {
                failure = Some(guest.reason);
            } else if guest.state == Progressing
                && since.as_ref().is_some_and(|since| clock.has_passed(since.0, template.timeout))
            {
                failure = Some(timed_out);
            } else if since.is_some() || !guest.is_out_of_reach() {
                // A change that has begun is still judged once its guest is back.
                admitted.push(StartedChange { guest: id.to_owned(), since });
            }
        }
        failures.extend(
            failure.filter(|_| failures.len() < MAX_FAILURES).map(|reason| listed(id, reason, "")),
        );
        if failure == Some(timed_out) && guest.state == Progressing && admitted.len() == before {
            (guest.state, guest.reason) = (Failed, timed_out);
        }
    }
    (admitted, failures)
}

fn readiness(
    template: &Template,
    status: &FleetSubscriptionStatus,
    guests: &[Standing<'_>],
    is_fleet: bool,
    is_halted: bool,
) -> (Option<bool>, &'static str, String) {
    let ready = format!("{} of {} guests are ready", status.ready, status.guests);
    let naming = |what: &str, list: &GuestList| {
        let cause =
            list.items.first().map(|first| &first.message).filter(|cause| !cause.is_empty());
        format!(
            "{ready}; {what} {}{}",
            list.names(MAX_NAMED),
            cause.map(|cause| format!(": {cause}")).unwrap_or_default()
        )
    };
    if !is_fleet {
        (
            Some(false),
            "NoFleet",
            "Towline manages one cluster here, which has no Guests. Use towline install instead."
                .to_owned(),
        )
    } else if let Some(error) = &template.error {
        (
            Some(false),
            "InvalidSpec",
            format!("{error}. Nothing is written until that is corrected."),
        )
    } else if is_halted {
        let failures =
            GuestList { count: count(status.failures.len()), items: status.failures.clone() };
        let mend = "Mend or deselect those guests, correct the spec, or raise rollout.maxFailures";
        (
            Some(false),
            "Halted",
            format!(
                "{ready}; no other changes, because a change failed in {}. {mend}.",
                failures.names(MAX_NAMED)
            ),
        )
    } else if template.spec.paused {
        (Some(false), "Paused", format!("{ready}; no other changes while spec.paused is set"))
    } else if status.failed.count > 0 {
        (Some(false), "Failed", naming("it has failed in", &status.failed))
    } else if status.conflict.count > 0 {
        (Some(false), "Conflict", naming("there is a conflict in", &status.conflict))
    } else if status.progressing.count > 0 {
        (None, "Progressing", naming("it waits for", &status.progressing))
    } else if guests.iter().any(|guest| guest.state == Unspecified && !guest.is_left_alone()) {
        (None, "GuestsUnknown", naming("nothing is known of", &status.unknown))
    } else if guests.is_empty() {
        (Some(true), "NoGuests", "spec.guestSelector selects no guest".to_owned())
    } else {
        (Some(true), "Ready", ready)
    }
}

fn overlap(conditions: &mut Conditions<'_>, guests: &[Standing<'_>]) {
    let reports = guests.iter().filter_map(|guest| guest.member.report);
    let others: BTreeSet<&str> =
        reports.flat_map(|report| &report.overlapping).map(String::as_str).collect();
    match Vec::from_iter(others).join(", ") {
        none if none.is_empty() => conditions.set(
            "Overlapping",
            Some(false),
            "Alone",
            "no other FleetSubscription claims its installations",
        ),
        names => {
            let message = format!(
                "FleetSubscription {names} claims the same installation in some guests. Whichever holds one keeps it."
            );
            conditions.set("Overlapping", Some(true), "Overlapping", &message);
        }
    }
}

fn versions(guests: &[Standing<'_>]) -> Vec<VersionCount> {
    let mut counts: BTreeMap<&str, i64> = BTreeMap::new();
    let reports = guests
        .iter()
        .filter(|guest| guest.state != Unspecified)
        .filter_map(|guest| guest.member.report);
    for report in reports.filter(|report| !report.version.is_empty()) {
        *counts.entry(cut(&report.version, MAX_WORD_BYTES)).or_default() += 1;
    }
    let mut counts: Vec<_> = counts
        .into_iter()
        .map(|(version, guests)| VersionCount { version: version.to_owned(), guests })
        .collect();
    counts.sort_by_key(|version| Reverse(version.guests));
    counts.truncate(MAX_VERSIONS);
    counts
}

fn list(guests: impl Iterator<Item = ListedGuest>) -> GuestList {
    let mut items: Vec<_> = guests.collect();
    let count = count(items.len());
    items.truncate(MAX_LISTED);
    GuestList { count, items }
}

fn listed(guest: &str, reason: &str, message: &str) -> ListedGuest {
    let (reason, message) = (cut(reason, MAX_WORD_BYTES), cut(message, MAX_TEXT_BYTES));
    ListedGuest { guest: guest.to_owned(), reason: reason.to_owned(), message: message.to_owned() }
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
