use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use towline_kube_types::v1alpha1::FleetSubscriptionStatus;
use towline_proto::internal::v1::InstallationReport;
use towline_proto::internal::v1::InstallationState::{
    self, Conflict, Failed, Pending, Progressing, Ready,
};
use towline_proto::v1::{Operator, OperatorState};
use towline_upgrade_policy::{Clock, Reachability};

use super::template;
use crate::{Member, Outcome, Template, report, review};

struct World {
    template: Template,
    status: FleetSubscriptionStatus,
    now: Timestamp,
    guests: Vec<(String, Reachability, Option<InstallationReport>)>,
}

impl World {
    fn new(fields: &Value, guests: usize) -> Self {
        let guest =
            |index| (format!("fleet/g{index:04}"), Reachability::Up(Timestamp::UNIX_EPOCH), None);
        let (template, guests) = (template(fields), (0..guests).map(guest).collect());
        let mut world = Self {
            template,
            status: FleetSubscriptionStatus::default(),
            now: Timestamp::UNIX_EPOCH,
            guests,
        };
        (0..world.guests.len()).for_each(|guest| world.set(guest, Pending));
        world
    }

    fn set(&mut self, guest: usize, state: InstallationState) {
        let generation = self.template.generation;
        self.guests[guest].2 = Some(InstallationReport {
            generation,
            state: state.into(),
            ..InstallationReport::default()
        });
    }

    fn state(&self, guest: usize) -> InstallationState {
        self.guests[guest].2.as_ref().map(InstallationReport::state).unwrap_or_default()
    }

    /// Reviews, and gives the waiting guests that may change. Nothing but the stored status carries over.
    fn admitted(&mut self) -> Vec<usize> {
        let labels = BTreeMap::new();
        let members: Vec<_> = (self.guests.iter())
            .map(|(id, reachability, report)| Member {
                id,
                labels: &labels,
                reachability: *reachability,
                report: report.as_ref(),
            })
            .collect();
        let next = review(&self.template, &self.status, Some(&members), &Clock::at(self.now));
        self.status = serde_json::from_value(json!(next.status)).unwrap();
        assert_eq!(
            self.status, next.status,
            "a status that changes when stored is written for ever"
        );
        (0..members.len())
            .filter(|&guest| {
                self.state(guest) == Pending && next.admits(members[guest].id, &self.status)
            })
            .collect()
    }

    fn reason(&self) -> &str {
        &self.status.conditions[0].reason
    }
}

#[test]
fn a_tenth_changes_at_once_and_the_first_failure_halts_until_it_is_mended() {
    let mut world = World::new(&json!({}), 25);
    assert_eq!(world.admitted(), [0, 1]);
    world.set(0, Conflict);
    world.guests[1].1 = Reachability::Down(world.now);
    assert_eq!(world.admitted(), [2, 3]);
    world.set(2, Failed);
    world.set(3, Ready);
    assert_eq!((world.admitted(), world.reason()), (vec![], "Halted"));

    // The corrected spec goes to the guest that failed, and to no other before that is ready.
    world.template.generation = 2;
    assert_eq!((world.admitted(), world.status.ready), (vec![], 0));
    (2..25).for_each(|guest| world.set(guest, Pending));
    assert_eq!(world.admitted(), [2]);
    world.set(2, Ready);
    assert_eq!(world.admitted(), [3, 4]);

    // A guest that no executor reports on keeps its place, and one that takes too long has failed.
    world.guests[3].2 = None;
    world.set(4, Progressing);
    assert_eq!((world.admitted(), world.reason()), (vec![], "Progressing"));
    world.now += SignedDuration::from_mins(15);
    assert_eq!((world.admitted(), world.reason()), (vec![], "Halted"));
    assert_eq!(world.status.failed.names(9), "fleet/g0004 (TimedOut)");
}

#[test]
fn neither_a_pause_nor_an_outage_hides_a_failure() {
    let mut world = World::new(&json!({}), 3);
    assert_eq!(world.admitted(), [0]);
    world.set(0, Progressing);
    world.admitted();
    world.guests[0].1 = Reachability::Down(world.now);
    assert_eq!(world.admitted(), [1]);
    world.guests[0].1 = Reachability::Up(world.now);
    world.set(0, Failed);
    assert_eq!((world.admitted(), world.reason()), (vec![], "Halted"));
    world.guests[0].1 = Reachability::Paused;
    assert_eq!((world.admitted(), world.reason()), (vec![], "Halted"));
}

#[test]
fn guests_that_have_failed_or_cannot_be_read_hold_no_place_and_get_no_extra_one() {
    let mut world = World::new(&json!({"rollout": {"maxConcurrent": 1, "maxFailures": 5}}), 4);
    for guest in 0..2 {
        assert_eq!(world.admitted(), [guest]);
        world.set(guest, Failed);
    }
    assert_eq!(world.admitted(), [2]);
    world.guests[2].2 = Some(InstallationReport {
        generation: 1,
        ..report(&Outcome::Unread("forbidden".into()), None)
    });
    (0..2).for_each(|guest| world.set(guest, Pending));
    assert_eq!(world.admitted(), [0]);
}

#[test]
fn only_a_hold_that_somebody_has_chosen_frees_a_place() {
    for (reason, phase, expected) in [
        ("InstallCheckFailed", "", Progressing),
        ("InstallComponentFailed", "Succeeded", Progressing),
        ("KubernetesTooOld", "", InstallationState::Waiting),
        ("OutsideWindow", "Succeeded", Ready),
        ("VersionLimit", "Succeeded", Ready),
    ] {
        let operator = Operator {
            state: OperatorState::Held.into(),
            reason: reason.into(),
            phase: phase.into(),
            ..Operator::default()
        };
        assert_eq!(report(&Outcome::Written, Some(&operator)).state(), expected, "{reason}");
    }
}

#[test]
fn an_operator_that_breaks_later_halts_nothing() {
    let mut world = World::new(&json!({}), 2);
    world.set(0, Failed);
    assert_eq!((world.admitted(), world.reason()), (vec![1], "Failed"));
}

#[test]
fn the_status_stays_small_when_2000_guests_fail_with_long_messages() {
    let mut world = World::new(&json!({"rollout": {"maxConcurrent": "100%"}}), 2000);
    assert_eq!(world.admitted().len(), 2000);
    assert!(json!(world.status).to_string().len() < 100 << 10);
    for (index, (.., report)) in world.guests.iter_mut().enumerate() {
        let text = format!("{index:04}").repeat(1024);
        let (reason, message, version) = (text.clone(), text.clone(), text);
        *report = Some(InstallationReport {
            generation: 1,
            state: Failed.into(),
            reason,
            message,
            version,
            overlapping: Vec::new(),
        });
    }
    world.admitted();
    assert_eq!((world.status.failed.count, world.status.versions.len()), (2000, 10));
    assert!(json!(world.status).to_string().len() < 100 << 10);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_limit_is_exceeded_and_every_guest_gets_its_turn(
        limit in 1..4_usize,
        tolerated in 0..3_usize,
        events in prop::collection::vec((0..8_usize, 0..4_u8), 0..60),
    ) {
        let mut world = World::new(&json!({"rollout": {"maxConcurrent": limit, "maxFailures": tolerated}}), 8);
        let count = |world: &World, state| (0..8).filter(|&guest| world.state(guest) == state).count();
        for (guest, event) in events {
            let admitted = world.admitted();
            prop_assert!(admitted.is_empty() || count(&world, Failed) <= tolerated);
            prop_assert!(admitted.len() + count(&world, Progressing) <= limit);
            match (world.state(guest), event) {
                (Pending, _) if admitted.contains(&guest) => world.set(guest, Progressing),
                (Progressing, 0) => world.set(guest, Failed),
                (Progressing, _) | (Failed, 0) => world.set(guest, Ready),
                _ => {}
            }
        }
        for _ in 0..9 {
            let admitted = world.admitted();
            for guest in 0..8 {
                if admitted.contains(&guest) || world.state(guest) != Pending {
                    world.set(guest, Ready);
                }
            }
        }
        world.admitted();
        prop_assert_eq!((world.status.ready, world.reason()), (8, "Ready"));
    }
}
