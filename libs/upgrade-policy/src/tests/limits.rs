use std::sync::Arc;

use jiff::SignedDuration;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{PACKAGE, World, operator, unhealthy};
use crate::{Health, Operator, Reachability, Stage};

const FULL: &str = "ConcurrencyLimit";
const WAIT: &str = "WaitingForWave";

fn world(rollout: &Value, waves: &[&str]) -> World {
    World::new([json!({"rollout": rollout})], waves)
}

fn started() -> Operator {
    Operator { stage: Stage::Started, ..operator("1.0.0", "2.0.0") }
}

#[test]
fn a_guest_keeps_its_place_until_its_csv_has_succeeded() {
    let mut world = world(&json!({"maxConcurrent": 2}), &["1", "1", "1", "2"]);
    assert_eq!(world.reasons(), ["Go", "Go", FULL, WAIT]);
    assert!(world.message(2).contains("at most 2 of its clusters"));
    world.set(1, [started()]);
    for underway in [started(), unhealthy("2.0.0", Health::Pending)] {
        world.set(0, [underway]);
        world.verdicts();
        world.wait(5);
        assert_eq!(world.reasons(), ["-", "-", FULL, WAIT]);
    }
    world.set(0, [operator("2.0.0", "")]);
    assert_eq!(world.reasons(), ["-", "-", "Go", WAIT]);
}

#[test]
fn a_percentage_is_of_the_guests_that_run_the_package_and_allows_at_least_one() {
    for (limit, running, expected) in [
        (json!("25%"), 20, 5),
        (json!(" 25 % "), 11, 2),
        (json!("10%"), 3, 1),
        (json!("3"), 20, 3),
        (json!(""), 20, 20),
    ] {
        let mut world = world(&json!({"maxConcurrent": limit}), &["1"; 20]);
        (running..20).for_each(|guest| world.set(guest, []));
        let cleared = world.reasons().into_iter().filter(|reason| *reason == "Go");
        assert_eq!(cleared.count(), expected, "{limit}");
    }
}

#[test]
fn one_limit_counts_the_guests_of_every_package() {
    let spec = json!({"packages": [{"name": PACKAGE}, {"name": "other"}], "rollout": {"maxConcurrent": 1}});
    let mut world = World::new([spec], &["1", "1"]);
    let other = ("other".to_owned(), vec![operator("1.0.0", "5.0.0")]);
    world.guests[0].operators = Some(Arc::new([other.clone()].into()));
    assert_eq!(world.reasons(), ["-", FULL]);
    world.guests[0].operators =
        Some(Arc::new([other, (PACKAGE.to_owned(), vec![started()])].into()));
    world.verdicts();
    for rollout in world.status()["rollouts"].as_array().unwrap() {
        assert_eq!(rollout["admitted"][0]["guest"], "fleet/g0");
    }
}

#[test]
fn a_guest_that_cannot_start_takes_no_place_or_soon_gives_it_up() {
    let closed = serde_json::from_value(json!([{"start": "01:00", "end": "02:00"}])).unwrap();
    let mut world = world(&json!({"maxConcurrent": 1}), &["1"; 5]);
    world.guests[0].windows = closed;
    world.set(1, [Operator { stage: Stage::AwaitingApproval, ..operator("1.0.0", "2.0.0") }]);
    world.guests[2].reachability = Reachability::Down(world.now);
    assert_eq!(world.reasons(), ["OutsideWindow", "-", "-", "Go", FULL]);

    // Neither of these two ever starts.
    for expected in [[FULL, FULL], [FULL, "Go"], [FULL, FULL], ["Go", FULL]] {
        world.now = world.again.unwrap();
        assert_eq!(world.reasons()[3..], expected);
    }
    world.now = world.again.unwrap();
    assert_eq!(world.reasons()[3..], [FULL, FULL]);
    world.set(3, [started()]);
    world.wait(5);
    assert_eq!(
        world.reasons()[3..],
        ["-", FULL],
        "it had started just before it was told to give way"
    );
}

#[test]
fn guests_that_never_start_do_not_keep_a_third_waiting() {
    let mut world = world(&json!({"maxConcurrent": 1}), &["1"; 3]);
    for _ in 0..4 {
        assert_eq!(world.reasons()[2], FULL);
        world.now = world.again.unwrap();
    }
    assert_eq!(world.reasons(), [FULL, FULL, "Go"]);

    world.guests.truncate(1);
    assert_eq!(world.reasons(), ["Go"]);
    let status = world.status();
    world.wait(600);
    assert_eq!((world.reasons(), world.status()), (vec!["Go"], status), "nobody else waits");
}

#[test]
fn an_upgrade_to_another_build_of_a_version_is_limited_too() {
    let mut world = world(&json!({"maxConcurrent": 1}), &["1", "1"]);
    let rebuild = operator("1.0.0", "1.0.0+2");
    world.set(0, [operator("1.0.0", "")]);
    world.set(1, [rebuild.clone()]);
    assert_eq!(world.reasons(), ["-", "Go"]);
    world.set(0, [rebuild.clone()]);
    for underway in
        [Operator { stage: Stage::Started, ..rebuild }, unhealthy("1.0.0+2", Health::Pending)]
    {
        world.set(1, [underway]);
        assert_eq!(world.reasons(), [FULL, "-"]);
    }
    world.set(1, [operator("1.0.0+2", "")]);
    assert_eq!(world.reasons(), ["Go", "-"]);
}

#[test]
fn a_guest_that_falls_silent_keeps_its_place_until_its_upgrade_has_timed_out() {
    let mut world = world(&json!({"maxConcurrent": 1, "maxFailures": 1}), &["1", "1"]);
    world.verdicts();
    let report = world.guests[0].operators.take();
    world.wait(600);
    assert_eq!(world.reasons(), ["-", FULL]);
    world.guests[0].operators = report;
    world.set(0, [started()]);
    world.verdicts();
    world.guests[0].reachability = Reachability::Down(world.now);
    world.wait(14);
    assert_eq!(world.reasons(), ["-", FULL]);
    world.wait(1);
    assert_eq!(world.reasons(), ["-", "Go"]);
    assert_eq!(world.status()["rollouts"][0]["tolerated"][0]["reason"], "TimedOut");
}

#[test]
fn failures_are_tolerated_up_to_the_limit_and_named() {
    for limit in [json!(2), json!("40%")] {
        let mut world = world(&json!({"maxFailures": limit}), &["1"; 5]);
        world.verdicts();
        (0..2).for_each(|guest| world.set(guest, [unhealthy("2.0.0", Health::Failed)]));
        assert_eq!(world.reasons(), ["-", "-", "Go", "Go", "Go"]);
        let message = world.condition("Ready")["message"].to_string();
        assert!(
            message.contains("failed in fleet/g0 (CSVFailed), fleet/g1 (CSVFailed)"),
            "{message}"
        );
        world.set(0, [operator("2.0.0", "")]);
        world.set(2, [unhealthy("2.0.0", Health::Failed)]);
        assert_eq!(world.reasons()[3..], ["Halted", "Halted"], "a recovery allows no more");
    }
}

#[test]
fn a_wave_with_failures_and_no_success_halts_whatever_is_tolerated() {
    for second in [vec![unhealthy("2.0.0", Health::Failed)], vec![]] {
        let mut world = world(&json!({"maxFailures": 5}), &["1", "1", "2"]);
        world.verdicts();
        world.set(0, [unhealthy("2.0.0", Health::Failed)]);
        assert_eq!(world.reasons(), ["-", "Go", WAIT]);
        world.set(1, second);
        assert_eq!(world.reasons(), ["-", "-", "Halted"]);
        world.resume();
        assert_eq!(world.reasons(), ["-", "-", "Go"]);
    }
}

#[test]
fn a_tolerated_failure_lets_no_later_version_skip_its_wave() {
    let mut world = world(&json!({"maxFailures": 1}), &["1", "2"]);
    world.set(0, [unhealthy("2.0.0", Health::Failed)]);
    assert_eq!(world.reasons(), ["-", "Halted"]);
    world.set(1, [operator("1.0.0", "2.0.1")]);
    assert_eq!(world.reasons(), ["-", WAIT]);
    world.resume();
    assert_eq!(world.reasons(), ["-", "Go"]);
}

#[test]
fn a_policy_settles_after_a_tolerated_timeout_and_a_pause_times_no_plan() {
    let mut world = world(&json!({"maxFailures": 1}), &["1", "1"]);
    world.set(0, [started()]);
    world.verdicts();
    world.set(1, [operator("2.0.0", "")]);
    for (paused, reason) in [(true, "Paused"), (false, "Progressing"), (false, "Settled")] {
        world.objects[0].spec.paused = paused;
        world.wait(20);
        world.verdicts();
        assert_eq!(world.condition("Progressing")["reason"], reason);
    }
}

#[test]
fn a_version_that_cuts_its_guests_off_reaches_no_more_than_the_limit() {
    let mut world = world(&json!({"maxConcurrent": 30}), &["1"; 31]);
    let last = world.reasons().iter().position(|reason| *reason == FULL).unwrap();
    let admitted = || (0..31).filter(|guest| *guest != last);
    admitted().for_each(|guest| world.set(guest, [started()]));
    world.verdicts();
    admitted().for_each(|guest| world.guests[guest].reachability = Reachability::Down(world.now));
    for expected in [FULL, "Halted"] {
        world.wait(10);
        assert_eq!(world.reasons()[last], expected);
    }
}

/// Whether the last guest is cleared within a few turns, while nobody starts.
fn last_gets_a_turn(world: &mut World) -> bool {
    (0..20).any(|_| {
        let is_cleared = world.reasons().last() == Some(&"Go");
        world.now = world.again.unwrap_or(world.now);
        is_cleared
    })
}

#[test]
fn idle_admissions_that_lapse_at_different_times_starve_nobody() {
    let spec = json!({"packages": [{"name": PACKAGE}], "rollout": {"maxConcurrent": 1}});
    let mut two_upgrades = World::new([spec], &["1", "1"]);
    two_upgrades.verdicts();
    two_upgrades.now += SignedDuration::from_secs(45);
    two_upgrades.set(0, [operator("1.0.0", "2.0.0"), operator("2.0.0", "3.0.0")]);
    assert!(last_gets_a_turn(&mut two_upgrades));

    let specs = ["a", "b"].map(|other| {
        let all_but = json!({"key": "is", "operator": "NotIn", "values": [other]});
        json!({"guestSelector": {"matchExpressions": [all_but]}, "rollout": {"maxConcurrent": 1}})
    });
    let mut two_policies = World::new(specs, &["1"; 3]);
    (1..3).for_each(|guest| two_policies.set(guest, []));
    for (guest, name) in ["a", "b", "both"].into_iter().enumerate() {
        two_policies.guests[guest].labels.insert("is".to_owned(), name.to_owned());
        two_policies.set(guest, [operator("1.0.0", "2.0.0")]);
        two_policies.verdicts();
        two_policies.now += SignedDuration::from_secs(20);
    }
    assert!(last_gets_a_turn(&mut two_policies));
}

#[test]
fn a_failed_guest_frees_its_place_for_a_fix() {
    let mut world = world(&json!({"maxConcurrent": 1}), &["1", "1"]);
    world.verdicts();
    world.set(0, [unhealthy("2.0.0", Health::Failed)]);
    assert_eq!(world.reasons(), ["-", "Halted"]);
    world.set(1, [operator("1.0.0", "2.0.1")]);
    assert_eq!(world.reasons(), ["-", "Go"]);
}

#[test]
fn a_pause_holds_even_the_way_to_a_minimum_and_hides_no_halt() {
    let rule = json!({"name": PACKAGE, "minimum": "2.0.0", "bypassToMinimum": ["Windows", "Freezes", "Soak"]});
    let mut world =
        World::new([json!({"packages": [rule], "waves": {}, "paused": true})], &["1", "2"]);
    let mut needy = operator("1.0.0", "2.0.0");
    needy.hop.to_minimum = true;
    world.set(0, [needy]);
    assert_eq!(world.reasons(), ["RolloutPaused", "RolloutPaused"]);
    assert_eq!(world.condition("Ready")["reason"], "Paused");
    world.set(0, [unhealthy("2.0.0", Health::Failed)]);
    assert_eq!(world.reasons(), ["-", "Halted"]);
    assert_eq!(world.condition("Ready")["reason"], "Halted");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..ProptestConfig::default() })]

    /// Two policies overlap in the middle guests, which upgrade, fail and fall silent in any order.
    #[test]
    fn no_limit_is_exceeded_and_every_guest_gets_its_turn(
        limits in [1..4usize, 1..4usize],
        steps in prop::collection::vec((0..6usize, 0..8u8), 0..60),
    ) {
        let members = [0..4, 2..6];
        let specs = [0, 1].map(|policy| json!({
            "guestSelector": {"matchLabels": {format!("p{policy}"): "yes"}},
            "rollout": {"maxConcurrent": limits[policy], "maxFailures": 1}, "waves": {"timeout": "999h"},
        }));
        let mut world = World::new(specs, &["1"; 6]);
        for (policy, guests) in members.iter().enumerate() {
            for guest in guests.clone() {
                world.guests[guest].labels.insert(format!("p{policy}"), "yes".to_owned());
            }
        }
        let (mut underway, mut has_failed) = ([false; 6], false);
        // In the end, time passes for those that give way, and every guest that may upgrade does so at once.
        let upgrades = (0..36).flat_map(|turn| [(turn % 6, 0), (turn % 6, 3)]);
        let to_the_end = (0..3).flat_map(|_| std::iter::once((0, 7)).chain(upgrades.clone()));
        for (guest, action) in steps.into_iter().chain(to_the_end) {
            let reasons = world.reasons();
            for (guests, limit) in members.iter().zip(limits) {
                let busy = guests.clone().filter(|&guest| underway[guest] || reasons[guest] == "Go");
                prop_assert!(busy.count() <= limit, "{reasons:?} {underway:?}");
            }
            match action {
                0..=2 if reasons[guest] == "Go" => {
                    underway[guest] = true;
                    world.set(guest, [started()]);
                }
                3 | 4 if std::mem::take(&mut underway[guest]) => world.set(guest, [operator("2.0.0", "")]),
                5 if underway[guest] && !has_failed => {
                    (underway[guest], has_failed) = (false, true);
                    world.set(guest, [unhealthy("2.0.0", Health::Failed)]);
                }
                6 => {
                    let report = world.guests[guest].operators.take();
                    world.verdicts();
                    world.guests[guest].operators = report;
                }
                7 => world.wait(1),
                _ => {}
            }
        }
        prop_assert_eq!(world.reasons(), ["-"; 6]);
    }
}
