use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use towline_catalog::{GraphBuilder, Version};
use towline_resolver::{Installed, Upgrades, VersionLimit};

use super::{PACKAGE, World, object, operator};
use crate::{NoPath, Policy, UnmetMinimum};

fn unmet_minimum(rules: &[Value], installed: &str) -> Option<UnmetMinimum> {
    let policy = |(index, rule): (usize, &Value)| {
        let mut rule = rule.clone();
        rule["name"] = PACKAGE.into();
        Policy::new(&object(&format!("p{index}"), json!({"packages": [rule]})))
    };
    let policies: Vec<_> = rules.iter().enumerate().map(policy).collect();
    UnmetMinimum::of(&policies, PACKAGE, installed.parse().ok().as_ref())
}

/// The hops to a minimum from 1.0.0, in a channel whose head can be reached from anywhere.
fn hops(minimum: &str, banned: &str, leap: bool) -> Result<Vec<String>, NoPath> {
    let mut catalog = GraphBuilder::new();
    catalog.bundle(PACKAGE, "1.1.0").replaces("etcd.v1.0.0");
    catalog.bundle(PACKAGE, "1.2.0").replaces("etcd.v1.1.0");
    catalog.bundle(PACKAGE, "1.3.0").replaces("etcd.v1.2.0");
    catalog.bundle(PACKAGE, "1.4.0").replaces("etcd.v1.3.0").skip_range(">=1.2.0 <1.4.0");
    let head = catalog.bundle(PACKAGE, "2.0.0").channels(&["next"]);
    head.skip_range(if leap { "<2.0.0" } else { ">=1.9.0" });
    path(&catalog, minimum, &limit(None, Some(banned)))
}

fn limit(allowed: Option<&str>, banned: Option<&str>) -> VersionLimit {
    VersionLimit {
        package: PACKAGE.to_owned(),
        allowed: allowed.map(|range| range.parse().unwrap()),
        banned: banned.map(|range| range.parse().unwrap()),
        source: "a limit".to_owned(),
    }
}

/// The hops to a minimum from 1.0.0, through every channel. It visits no version twice.
fn path(
    catalog: &GraphBuilder,
    minimum: &str,
    limit: &VersionLimit,
) -> Result<Vec<String>, NoPath> {
    let graph = catalog.build();
    let upgrades = Upgrades::new(graph.package(PACKAGE).unwrap(), None);
    let mut hops = vec!["1.0.0".to_owned()];
    while let Some(unmet_minimum) =
        unmet_minimum(&[json!({"minimum": minimum})], &hops[hops.len() - 1])
    {
        let version: Version = hops[hops.len() - 1].parse().unwrap();
        let name = format!("etcd.v{version}");
        let installed = Installed { name, version: Some(version), ..Installed::default() };
        let next = unmet_minimum.next_hop(&upgrades, &installed, &[limit])?.to_string();
        assert!(!hops.contains(&next), "{hops:?} returns to {next}");
        hops.push(next);
    }
    Ok(hops.split_off(1))
}

#[test]
fn a_minimum_without_a_pre_release_compares_only_the_numbers() {
    let unmet = |minimums: &[&str], installed| {
        let rules: Vec<_> = minimums.iter().map(|minimum| json!({"minimum": minimum})).collect();
        unmet_minimum(&rules, installed).map(|unmet_minimum| unmet_minimum.minimum.to_string())
    };
    assert_eq!(unmet(&["4.16.0"], "4.16.0-202406200537"), None);
    assert_eq!(unmet(&["4.16.0-5"], "4.16.0-4").unwrap(), "4.16.0-5");
    assert_eq!(unmet(&["4.16.0-5", "4.16.0"], "4.15.0").unwrap(), "4.16.0-5");

    let mut catalog = GraphBuilder::new();
    catalog.bundle(PACKAGE, "4.16.0-1").replaces("etcd.v1.0.0");
    catalog.bundle(PACKAGE, "4.17.0-1").replaces("etcd.v4.16.0-1");
    assert_eq!(path(&catalog, "4.16.0", &limit(None, None)).unwrap(), ["4.16.0-1"]);
}

#[test]
fn the_path_passes_the_hops_below_a_pinned_range() {
    let mut catalog = GraphBuilder::new();
    catalog.bundle(PACKAGE, "2.0.0").replaces("etcd.v1.0.0");
    catalog.bundle(PACKAGE, "3.0.0").replaces("etcd.v2.0.0");
    assert_eq!(path(&catalog, "3.0.0", &limit(Some("3.x"), None)).unwrap(), ["2.0.0", "3.0.0"]);
}

#[test]
fn the_path_never_moves_away_from_the_head() {
    let mut catalog = GraphBuilder::new();
    catalog.bundle(PACKAGE, "1.2.0").skip_range("<1.2.0");
    catalog.bundle(PACKAGE, "1.0.0").replaces("etcd.v1.2.0");
    let outcome = path(&catalog, "1.2.0", &limit(None, None));
    assert_eq!(outcome, Err(NoPath::Disconnected("etcd.v1.0.0".to_owned())));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_path_to_a_minimum_ends_there_or_never_starts(
        majors in Just((1..=6).collect::<Vec<u8>>()).prop_shuffle(),
        entries in prop::collection::vec((prop::bool::ANY, "[<>][1-6]\\.0\\.0"), 6),
        minimum in "[2-6]\\.0\\.0",
    ) {
        let (mut catalog, mut heads) = (GraphBuilder::new(), [0, 0]);
        for (major, (is_fast, range)) in majors.into_iter().zip(entries) {
            let older = std::mem::replace(&mut heads[usize::from(is_fast)], major);
            let bundle = catalog.bundle(PACKAGE, &format!("{major}.0.0"));
            bundle.channels(if is_fast { &["fast"] } else { &["stable"] });
            bundle.replaces(&format!("etcd.v{older}.0.0")).skip_range(&range);
        }
        match path(&catalog, &minimum, &limit(None, None)) {
            Ok(hops) => prop_assert!(hops.last().unwrap() >= &minimum),
            Err(cause) => prop_assert_eq!(cause, NoPath::Disconnected("etcd.v1.0.0".to_owned())),
        }
    }
}

#[test]
fn the_path_ends_on_the_lowest_version_that_meets_the_minimum_by_the_fewest_hops() {
    assert_eq!(hops("1.3.0", "9.9.9", true).unwrap(), ["1.1.0", "1.2.0", "1.3.0"]);
    assert_eq!(hops("1.3.5", "9.9.9", true).unwrap(), ["1.1.0", "1.2.0", "1.4.0"]);
    assert_eq!(hops("1.3.0", "1.3.0", true).unwrap(), ["1.1.0", "1.2.0", "1.4.0"]);
    assert_eq!(hops("1.3.0", "1.2.0", true).unwrap(), ["2.0.0"]);
    assert!(hops("v1.0", "9.9.9", true).unwrap().is_empty());
}

#[test]
fn where_no_path_exists_the_cause_is_named() {
    assert_eq!(hops("3.0.0", "9.9.9", true), Err(NoPath::NotOffered));
    assert_eq!(hops("1.3.0", "1.2.0", false), Err(NoPath::RuledOut("etcd.v1.2.0".to_owned())));
    assert_eq!(hops("2.0.0", "9.9.9", false), Err(NoPath::Disconnected("etcd.v1.0.0".to_owned())));
}

#[test]
fn hops_are_approved_only_if_every_unmet_minimum_says_so() {
    let rules = [
        json!({"minimum": "1.5.0"}),
        json!({"minimum": "2.0.0", "approveToMinimum": true}),
        json!({}),
    ];
    let outcome = |rules: &[Value], installed| {
        unmet_minimum(rules, installed)
            .map(|unmet_minimum| (unmet_minimum.minimum.to_string(), unmet_minimum.approve))
    };
    assert_eq!(outcome(&rules, "1.0.0"), Some(("2.0.0".to_owned(), false)));
    assert_eq!(outcome(&rules, "1.5.0"), Some(("2.0.0".to_owned(), true)));
    assert_eq!(outcome(&rules, "2.0.0"), None);
    assert_eq!(
        outcome(&[rules[1].clone(), json!({"banned": "?"})], "1.5.0"),
        Some(("2.0.0".to_owned(), false))
    );
}

#[test]
fn each_wait_is_bypassed_only_if_its_own_policy_says_so_and_only_up_to_the_minimum() {
    let spec = |bypass: &[&str]| {
        json!({
            "packages": [{"name": PACKAGE, "minimum": "2.0.0", "bypassToMinimum": bypass}],
            "waves": {"soak": "1h"},
            "windows": [{"start": "01:00", "end": "02:00"}],
            "freezes": [{"start": "2026-01-01T00:00:00Z", "end": "2026-02-01T00:00:00Z"}],
        })
    };
    let world = |specs: Vec<Value>, to_minimum| {
        let (mut world, mut asking) =
            (World::new(specs, &["1", "2", "3"]), operator("1.0.0", "2.0.0"));
        asking.hop.to_minimum = to_minimum;
        world.set(0, [operator("2.0.0", "")]);
        world.set(1, [asking.clone()]);
        world.set(2, [asking]);
        world
    };
    let all = spec(&["Soak", "Freezes", "Windows"]);
    let cases = [
        (vec![spec(&[])], true, "Soaking"),
        (vec![spec(&["Soak"])], true, "Frozen"),
        (vec![spec(&["Soak", "Windows"])], true, "Frozen"),
        (vec![spec(&["Soak", "Freezes"])], true, "OutsideWindow"),
        (vec![all.clone()], true, "Go"),
        (vec![all.clone()], false, "Soaking"),
        (
            vec![all.clone(), json!({"windows": [{"start": "01:00", "end": "02:00"}]})],
            true,
            "OutsideWindow",
        ),
    ];
    for (specs, to_minimum, expected) in cases {
        assert_eq!(world(specs, to_minimum).reasons(), ["-", expected, "WaitingForWave"]);
    }
    assert_eq!(
        world(vec![all], true).message(1),
        "the soak of UpgradePolicy p0, a freeze of UpgradePolicy p0, the windows of UpgradePolicy p0"
    );
}
