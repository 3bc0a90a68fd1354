use jiff::SignedDuration;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{PACKAGE, World, at, object, operator};
use crate::Policy;
use crate::schedule::opening;

fn window(days: &[&str], start: &str, end: &str, zone: &str) -> Value {
    json!({"windows": [{"days": days, "start": start, "end": end, "timeZone": zone}]})
}

/// `now` if an upgrade may start then, else the opening that its hold names.
fn next(specs: &[&Value], now: &str) -> String {
    let mut world = World::new(specs.iter().copied().cloned(), &["1"]);
    world.now = at(now);
    if world.reasons() == ["Go"] {
        return "now".to_owned();
    }
    let message = world.message(0);
    message.split_once("the next opening is at ").map_or(message.clone(), |(_, at)| at.to_owned())
}

#[test]
fn a_window_over_midnight_belongs_to_the_day_on_which_it_opens() {
    let friday_night = window(&["Fri"], "22:00", "04:00", "Asia/Kolkata");
    let cases = [
        ("2026-01-09T03:00:00+05:30", "2026-01-09T16:30:00Z"),
        ("2026-01-09T21:59:59+05:30", "2026-01-09T16:30:00Z"),
        ("2026-01-09T22:00:00+05:30", "now"),
        ("2026-01-10T00:00:00+05:30", "now"),
        ("2026-01-10T03:59:59+05:30", "now"),
        ("2026-01-10T04:00:00+05:30", "2026-01-16T16:30:00Z"),
        ("2026-01-10T23:00:00+05:30", "2026-01-16T16:30:00Z"),
    ];
    for (now, expected) in cases {
        assert_eq!(next(&[&friday_night], now), expected, "{now}");
    }
    let sunday = window(&["sunday"], "00:00", "24:00", "");
    assert_eq!(next(&[&sunday], "2026-01-11T23:59:59Z"), "now");
    assert_eq!(next(&[&sunday], "2026-01-12T00:00:00Z"), "2026-01-18T00:00:00Z");
}

#[test]
fn windows_follow_the_clocks_through_daylight_saving() {
    // Berlin goes from 02:00 to 03:00 at 01:00Z on 29 March, and from 03:00 to 02:00 at 01:00Z on 25 October.
    let berlin = |start, end| window(&[], start, end, "Europe/Berlin");
    let cases = [
        (berlin("09:00", "17:00"), "2026-03-28T16:00:00Z", "2026-03-29T07:00:00Z"),
        (berlin("09:00", "17:00"), "2026-10-24T15:00:00Z", "2026-10-25T08:00:00Z"),
        (berlin("02:30", "04:00"), "2026-03-29T00:45:00Z", "2026-03-29T01:00:00Z"),
        (berlin("02:00", "03:00"), "2026-03-29T00:45:00Z", "2026-03-30T00:00:00Z"),
        (berlin("01:00", "02:30"), "2026-03-29T01:00:00Z", "2026-03-29T23:00:00Z"),
        (berlin("02:00", "02:30"), "2026-10-25T00:15:00Z", "now"),
        (berlin("02:00", "02:30"), "2026-10-25T00:45:00Z", "2026-10-25T01:00:00Z"),
        (berlin("22:00", "04:00"), "2026-10-25T02:59:59Z", "now"),
        (berlin("22:00", "04:00"), "2026-10-25T03:00:00Z", "2026-10-25T21:00:00Z"),
        // Santiago has no midnight on 6 September.
        (
            window(&["Sun"], "00:00", "02:00", "America/Santiago"),
            "2026-09-05T12:00:00Z",
            "2026-09-06T04:00:00Z",
        ),
    ];
    for (spec, now, expected) in cases {
        assert_eq!(next(&[&spec], now), expected, "{spec} at {now}");
    }
}

#[test]
fn the_next_opening_is_one_that_every_policy_and_freeze_allows() {
    let (mornings, weekends) =
        (window(&[], "06:00", "08:00", ""), window(&["Sat", "Sun"], "07:00", "20:00", ""));
    let freeze = json!({"freezes": [{"start": "2026-01-01T00:00:00Z", "end": "2026-01-11T08:30:00+01:00", "reason": "audit"}]});
    assert_eq!(next(&[&mornings, &weekends], "2026-01-05T06:30:00Z"), "2026-01-10T07:00:00Z");
    assert_eq!(
        next(&[&mornings, &weekends, &freeze], "2026-01-05T06:30:00Z"),
        "2026-01-11T07:30:00Z"
    );
    let evenings = window(&[], "18:00", "20:00", "");
    assert!(
        next(&[&mornings, &evenings], "2026-01-05T06:30:00Z")
            .ends_with("no opening in common within a year")
    );

    let mut world = World::new([freeze], &["1"]);
    assert_eq!(world.reasons(), ["Frozen"]);
    assert!(world.message(0).contains("(audit)"));
    assert_eq!(world.condition("WindowOpen")["reason"], "Frozen");
    world.now = world.again.unwrap();
    assert_eq!((world.now, world.reasons()), (at("2026-01-11T07:30:00Z"), vec!["Go"]));
}

#[test]
fn a_guests_own_window_binds_with_or_without_a_policy() {
    let world = |specs: &[Value], zone: &str| {
        let mut world = World::new(specs.iter().cloned(), &["1", "1"]);
        let windows = window(&["Tue"], "07:00", "09:00", zone)["windows"].take();
        world.guests[0].windows = serde_json::from_value(windows).unwrap();
        world
    };
    let mut alone = world(&[], "");
    assert_eq!(alone.reasons(), ["OutsideWindow", "Go"]);
    assert!(alone.message(0).ends_with("the next opening is at 2026-01-06T07:00:00Z"));
    alone.now = alone.again.unwrap();
    assert_eq!(alone.reasons(), ["Go", "Go"]);

    let mut both = world(&[window(&[], "08:00", "10:00", "")], "");
    assert!(both.message(0).ends_with("T08:00:00Z") && both.message(1).ends_with("T08:00:00Z"));
    both.now = at("2026-01-06T09:30:00Z");
    assert_eq!(both.reasons(), ["OutsideWindow", "Go"]);
    assert!(both.message(0).ends_with("2026-01-13T08:00:00Z"));

    let mut mistaken = world(&[], "Europe/Berln");
    assert_eq!(mistaken.reasons(), ["InvalidWindow", "Go"]);
    assert!(mistaken.message(0).contains("spec.windows[0].timeZone: "));

    for (bypass, expected) in [("Windows", "OutsideWindow"), ("GuestWindows", "Go")] {
        let rule = json!({"name": PACKAGE, "minimum": "2.0.0", "bypassToMinimum": [bypass]});
        let (mut urgent, mut needy) =
            (world(&[json!({"packages": [rule]})], ""), operator("1.0.0", "2.0.0"));
        needy.hop.to_minimum = true;
        urgent.set(0, [needy]);
        assert_eq!(urgent.reasons()[0], expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

    /// Every edge here lies on a quarter of an hour, so trying each quarter finds the true opening.
    #[test]
    fn the_opening_is_the_first_open_moment(
        (zone, change) in prop::sample::select(vec![
            ("America/New_York", "2026-03-08T07:00:00Z"), ("America/New_York", "2026-11-01T06:00:00Z"),
            ("Australia/Lord_Howe", "2026-04-04T15:00:00Z"), ("America/Santiago", "2026-04-05T03:00:00Z"),
            ("Pacific/Apia", "2011-12-30T10:00:00Z"),
        ]),
        days in prop::sample::subsequence(vec!["Fri", "Sat", "Sun", "Mon"], 0..3),
        times in [prop_oneof![0..16u8, 90..96u8], prop_oneof![0..16u8, 90..96u8]],
        offset in -150..20i64,
    ) {
        let [start, end] = times.map(|quarter| format!("{:02}:{:02}", quarter / 4, quarter % 4 * 15));
        let schedule = Policy::new(&object("p", window(&days, &start, &end, zone))).schedule;
        let quarter = |index: i64| at(change) + SignedDuration::from_mins(15 * index);
        let expected = (offset..3000).map(quarter).find(|at| schedule.in_window(*at));
        prop_assert!(!schedule.is_empty() && expected.is_some());
        prop_assert_eq!(opening(&[schedule.whole()], quarter(offset)), expected);
    }
}
