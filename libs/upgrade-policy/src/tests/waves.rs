use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use towline_kube_types::reasons::HoldReason;

use super::{PACKAGE, World, operator, unhealthy};
use crate::{Evaluator, Health, Hop, Operator, Policy, Reachability, Stage, Verdict};

const WAIT: &str = "WaitingForWave";

fn world(waves: &[&str]) -> World {
    World::new([json!({"waves": {"soak": "30m"}})], waves)
}

#[test]
fn an_upgrade_reaches_each_wave_after_the_last_has_succeeded_and_soaked() {
    let mut world = world(&["2", "10", "canary"]);
    assert_eq!(world.reasons(), ["Go", WAIT, WAIT]);
    world.set(0, [operator("2.0.0", ""), unhealthy("2.0.0", Health::Pending)]);
    assert_eq!(world.reasons(), ["-", WAIT, WAIT]);
    world.set(0, [operator("2.0.0", "")]);
    assert_eq!(world.reasons(), ["-", "Soaking", WAIT]);
    assert!(world.message(1).ends_with("at 2026-01-05T12:30:00Z"));
    world.wait(29);
    assert_eq!(world.reasons(), ["-", "Soaking", WAIT]);
    world.now = world.again.unwrap();
    assert_eq!(world.reasons(), ["-", "Go", WAIT]);
    world.set(1, [operator("2.1.0", "")]);
    world.verdicts();
    world.wait(30);
    assert_eq!(world.reasons(), ["-", "-", "Go"]);
    world.set(2, [operator("2.0.0", "")]);
    world.verdicts();
    assert_eq!(world.status()["rollouts"][0]["state"], "Complete");
    assert_eq!(world.condition("Progressing")["status"], "False");

    world.set(0, [unhealthy("2.0.0", Health::Failed)]);
    world.verdicts();
    assert_eq!(world.condition("Ready")["status"], "True", "a later failure is not the rollout's");
}

#[test]
fn a_later_wave_whose_catalog_is_ahead_waits_for_the_first() {
    let mut world = world(&["1", "2"]);
    world.set(0, [operator("1.0.0", "")]);
    assert_eq!(world.reasons(), ["-", WAIT]);
    assert_eq!(
        world.status()["rollouts"][0]["waves"][0]["waiting"]["items"][0]["reason"],
        "NotOffered"
    );
}

#[test]
fn a_failure_halts_the_rest_and_nothing_in_a_guest_lifts_that() {
    let mut world = world(&["1", "1", "2"]);
    world.verdicts();
    world.set(0, [unhealthy("2.0.0", Health::Failed)]);
    assert_eq!(world.reasons(), ["-", "Halted", "Halted"]);
    assert!(!world.message(2).contains("g0") && !world.message(2).contains("crash"));
    assert!(
        world.condition("Ready")["message"]
            .as_str()
            .unwrap()
            .contains("by fleet/g0: its CSV failed: crash loop")
    );

    let flood = (0..500).map(|minor| operator("1.0.0", &format!("9.{minor}.0"))).collect();
    for forged in [vec![operator("2.0.0", "")], vec![], flood] {
        world.set(0, forged);
        for _ in 0..5 {
            world.wait(60);
            assert_eq!(world.reasons()[1..], ["Halted", "Halted"]);
        }
    }
    assert_eq!(world.status()["rollouts"].as_array().unwrap().len(), 100);

    let valid = world.objects[0].spec.packages[0].banned.replace("oops".to_owned());
    assert_eq!(world.reasons()[2], "InvalidPolicy");
    world.objects[0].spec.packages[0].banned = valid;
    assert_eq!(world.reasons()[2], "Halted");
}

#[test]
fn resuming_passes_the_failed_guest_by_and_lifts_no_later_halt() {
    let mut world = world(&["1", "1", "2"]);
    world.verdicts();
    world.set(0, [unhealthy("2.0.0", Health::Failed)]);
    world.verdicts();
    world.resume();
    assert_eq!(world.reasons(), ["-", "Go", WAIT]);
    world.wait(1);
    world.set(1, [unhealthy("2.0.0", Health::Failed)]);
    world.verdicts();
    assert_eq!(world.reasons(), ["-", "-", "Halted"]);
    world.resume();
    assert_eq!(world.reasons(), ["-", "-", "Go"]);
    world.set(2, [operator("1.0.0", "2.0.1")]);
    assert_eq!(world.reasons(), ["-", "-", "Go"], "guests that are stuck hold no other version");
}

#[test]
fn a_fixed_version_needs_no_resume_and_a_ban_ends_the_halt() {
    let mut world = world(&["1", "2"]);
    world.verdicts();
    world.set(0, [unhealthy("2.0.0", Health::Failed)]);
    world.verdicts();
    world.set(0, [Operator { health: Health::Failed, ..operator("2.0.0", "2.0.1") }]);
    world.set(1, [operator("1.0.0", "2.0.1")]);
    assert_eq!(world.reasons(), ["Go", WAIT]);
    assert_eq!(world.condition("Ready")["reason"], "Halted");
    world.set(0, [operator("2.0.1", "")]);
    world.objects[0].spec.packages[0].banned = Some("2.0.0".to_owned());
    assert_eq!(world.reasons(), ["-", "Soaking"]);
    assert_eq!(world.condition("Ready")["status"], "True");
}

#[test]
fn an_upgrade_that_does_not_succeed_in_time_halts_even_if_its_guest_is_gone() {
    let started = Operator { stage: Stage::Started, ..operator("1.0.0", "2.0.0") };
    for (stuck, goes_down) in
        [(unhealthy("2.0.0", Health::Pending), false), (started.clone(), false), (started, true)]
    {
        let mut world = world(&["1", "2"]);
        world.verdicts();
        world.set(0, [stuck]);
        world.verdicts();
        if goes_down {
            world.guests[0].reachability = Reachability::Down(world.now);
        }
        world.wait(14);
        assert_eq!(world.reasons(), ["-", WAIT]);
        world.now = world.again.unwrap();
        assert_eq!(world.reasons(), ["-", "Halted"]);
        assert_eq!(world.status()["rollouts"][0]["halt"]["reason"], "TimedOut");
        world.resume();
        assert_eq!(world.reasons(), ["-", "Go"]);
    }
}

#[test]
fn a_guest_whose_wave_is_not_open_cannot_halt_those_before_it() {
    let mut world = world(&["1", "2"]);
    world.set(1, [unhealthy("2.0.0", Health::Failed)]);
    assert_eq!(world.reasons(), ["Go", "-"]);
}

#[test]
fn absent_paused_observed_and_unreachable_guests_are_listed_and_passed_by() {
    let mut world = World::new([json!({"waves": {}})], &["1", "1", "1", "1", "2", "1"]);
    world.set(5, [operator("2.0.0", "")]);
    world.set(0, []);
    world.guests[1].reachability = Reachability::Paused;
    world.guests[2].reachability = Reachability::Observed;
    world.guests[3].reachability = Reachability::Down(world.now);
    assert_eq!(world.reasons()[4], WAIT);
    world.now = world.again.unwrap();
    assert_eq!(world.reasons()[4], "Go");
    let skipped = world.status()["packages"][0]["skipped"]["items"].clone();
    let reasons: Vec<_> =
        skipped.as_array().unwrap().iter().map(|item| item["reason"].clone()).collect();
    assert_eq!(reasons, ["Paused", "Observed", "Unreachable", "NotInstalled"]);
}

#[test]
fn a_wave_that_cannot_be_reached_and_has_no_success_holds_and_says_so() {
    let mut world = world(&["1", "1", "2"]);
    world.guests[0].reachability = Reachability::Down(world.now);
    world.guests[1].reachability = Reachability::Paused;
    for _ in 0..3 {
        assert_eq!(world.reasons(), ["-", "-", WAIT]);
        world.wait(24 * 60);
    }
    assert!(
        world
            .message(2)
            .ends_with("in wave 1, where a cluster cannot be reached or has another manager")
    );
    let message = world.condition("Progressing")["message"].to_string();
    assert!(
        message.contains("no guest of wave 1, and waits for fleet/g0 (Unreachable)"),
        "{message}"
    );
    assert_eq!(world.status()["packages"][0]["unknown"]["items"][0]["guest"], "fleet/g0");

    world.guests[1].reachability = Reachability::Up(world.now);
    world.set(1, [operator("2.0.0", "")]);
    assert_eq!(world.reasons(), ["-", "-", "Soaking"]);
    world.guests[1].reachability = Reachability::Down(world.now);
    world.wait(10);
    assert_eq!(world.reasons(), ["-", "-", WAIT], "a canary that goes down has not soaked");

    world.objects[0].spec.waves.as_mut().unwrap().skip_unreachable_after = Some("5m".to_owned());
    assert_eq!(world.reasons(), ["-", "-", "Go"]);
}

#[test]
fn a_wave_that_has_passed_is_not_waited_for_again() {
    let mut world = World::new([json!({"waves": {}})], &["1", "2"]);
    world.set(0, [operator("2.0.0", "")]);
    assert_eq!(world.reasons(), ["-", "Go"]);
    world.guests[0].reachability = Reachability::Down(world.now);
    world.set(1, [operator("2.0.0", "")]);
    world.wait(6);
    world.verdicts();
    assert_eq!(world.condition("Progressing")["reason"], "Settled");
}

#[test]
fn after_a_halted_version_is_banned_the_policy_settles_and_names_the_guests_left_on_it() {
    let started = Operator { stage: Stage::Started, ..operator("1.0.0", "2.0.0") };
    for left in [unhealthy("2.0.0", Health::Failed), unhealthy("2.0.0", Health::Pending), started] {
        let mut world = world(&["1", "2"]);
        world.set(0, [left.clone()]);
        world.verdicts();
        world.wait(16);
        assert_eq!(world.reasons(), ["-", "Halted"]);
        assert!(
            world.condition("Ready")["message"].to_string().contains("ban it in spec.packages")
        );
        let holds_first_install = |world: &World, version: &str| {
            let policy = Policy::new(&world.objects[0]);
            policy.halts_first_install(PACKAGE, version.parse().ok().as_ref()).is_some()
        };
        assert!(holds_first_install(&world, "2.0.0") && !holds_first_install(&world, "1.0.0"));

        world.objects[0].spec.packages[0].banned = Some("2.0.0".to_owned());
        assert_eq!(world.reasons(), ["-", "Banned"]);
        let progressing = world.condition("Progressing");
        assert_eq!(progressing["status"], "False", "{progressing}");
        assert!(progressing["message"].to_string().contains("banned version in fleet/g0 ("));
        assert_eq!(world.status()["rollouts"][0]["state"], "Banned");

        // A fix that the guest can take is tried there first.
        let to = "2.0.1".parse().ok();
        world.set(
            0,
            [Operator { hop: Hop { to, ..left.hop.clone() }, stage: Stage::Ready, ..left }],
        );
        world.set(1, [operator("1.0.0", "2.0.1")]);
        assert_eq!(world.reasons(), ["Go", WAIT]);
    }
}

#[test]
fn our_own_outage_opens_no_wave_and_costs_no_soak() {
    let mut world = world(&["1", "2"]);
    world.verdicts();
    world.guests.iter_mut().for_each(|guest| guest.reachability = Reachability::Down(world.now));
    world.wait(600);
    world.verdicts();
    world.guests[1].reachability = Reachability::Up(world.now);
    assert_eq!(world.reasons(), ["-", WAIT], "the first guest to come back is not the first wave");

    world.guests[0].reachability = Reachability::Up(world.now);
    world.set(0, [operator("2.0.0", "")]);
    world.verdicts();
    world.guests[0].operators = None;
    world.wait(600);
    assert_eq!(world.reasons(), ["-", WAIT]);
    world.set(0, [operator("2.0.0", "")]);
    assert_eq!(world.reasons(), ["-", "Go"]);
}

#[test]
fn progress_that_is_not_saved_clears_nothing() {
    let world = world(&["1"]);
    let policy = Policy::new(&world.objects[0]);
    let hop = operator("1.0.0", "2.0.0").hop;
    let verdict =
        Evaluator::new([(&policy, None)], world.now).verdict(&world.guests[0], PACKAGE, &hop);
    assert!(matches!(verdict, Verdict::Hold(HoldReason::ProgressNotSaved, _)));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

    /// Guests upgrade when cleared, fail, and fall silent as a restart makes them, in any order.
    #[test]
    fn no_guest_is_cleared_out_of_turn_or_after_a_failure(steps in prop::collection::vec((0..5usize, 0..24u8), 1..80)) {
        let waves = ["1", "1", "2", "3", "3"];
        let mut world = world(&waves);
        let (mut succeeded, mut failed) = ([None; 5], false);
        for (guest, action) in steps {
            let reasons = world.reasons();
            for cleared in (0..5).filter(|&index| reasons[index] == "Go") {
                prop_assert!(!failed);
                for earlier in (0..5).filter(|&index| waves[index] < waves[cleared]) {
                    prop_assert!(succeeded[earlier].is_some_and(|at| world.now.duration_since(at).as_mins() >= 30));
                }
            }
            match action {
                0 if reasons[guest] == "Go" => {
                    failed = true;
                    world.set(guest, [unhealthy("2.0.0", Health::Failed)]);
                }
                1..=14 if reasons[guest] == "Go" => {
                    succeeded[guest] = Some(world.now);
                    world.set(guest, [operator("2.0.0", "")]);
                }
                15..=17 => {
                    let report = world.guests[guest].operators.take();
                    world.verdicts();
                    world.guests[guest].operators = report;
                }
                _ => world.wait(11),
            }
        }
    }
}
