use serde_json::{Value, json};
use towline_catalog::{GraphBuilder, Range, Version};

use super::{PACKAGE, World, object, operator};
use crate::{Floor, NoPath, Policy};

fn floor(rules: &[Value], installed: &str) -> Option<Floor> {
    let policy = |(index, rule): (usize, &Value)| {
        let mut rule = rule.clone();
        rule["name"] = PACKAGE.into();
        Policy::new(&object(&format!("p{index}"), json!({"packages": [rule]})))
    };
    let policies: Vec<_> = rules.iter().enumerate().map(policy).collect();
    Floor::of(&policies, PACKAGE, installed.parse().ok().as_ref())
}

/// The hops that a floor takes from 1.0.0, in a channel whose head can be reached from anywhere.
fn climb(minimum: &str, banned: &str, leap: bool) -> Result<Vec<String>, NoPath> {
    let mut catalog = GraphBuilder::new();
    catalog.bundle(PACKAGE, "1.1.0").replaces("etcd.v1.0.0");
    catalog.bundle(PACKAGE, "1.2.0").replaces("etcd.v1.1.0");
    catalog.bundle(PACKAGE, "1.3.0").replaces("etcd.v1.2.0");
    catalog.bundle(PACKAGE, "1.4.0").replaces("etcd.v1.3.0").skip_range(">=1.2.0 <1.4.0");
    catalog.bundle(PACKAGE, "2.0.0").skip_range(if leap { "<2.0.0" } else { ">=1.9.0" });
    let graph = catalog.build();
    let package = graph.package(PACKAGE).unwrap();
    let entries: Vec<_> = package.channels[0].entries.iter().rev().collect();
    let (banned, mut hops): (Range, _) = (banned.parse().unwrap(), vec!["1.0.0".to_owned()]);
    while let Some(floor) = floor(&[json!({"minimum": minimum})], &hops[hops.len() - 1]) {
        let version: Version = hops[hops.len() - 1].parse().unwrap();
        let installed = format!("etcd.v{version}");
        let next = floor
            .next_hop(package, &entries, (&installed, Some(&version)), |it| !banned.contains(it))?;
        hops.push(next.to_string());
    }
    Ok(hops.split_off(1))
}

#[test]
fn a_floor_lands_on_the_lowest_version_that_meets_it_by_the_fewest_hops() {
    assert_eq!(climb("1.3.0", "9.9.9", true).unwrap(), ["1.1.0", "1.2.0", "1.3.0"]);
    assert_eq!(climb("1.3.5", "9.9.9", true).unwrap(), ["1.1.0", "1.2.0", "1.4.0"]);
    assert_eq!(climb("1.3.0", "1.3.0", true).unwrap(), ["1.1.0", "1.2.0", "1.4.0"]);
    assert_eq!(climb("1.3.0", "1.2.0", true).unwrap(), ["2.0.0"]);
    assert!(climb("v1.0", "9.9.9", true).unwrap().is_empty());
}

#[test]
fn where_no_path_exists_the_cause_is_named() {
    assert_eq!(climb("3.0.0", "9.9.9", true), Err(NoPath::NotOffered));
    assert_eq!(climb("1.3.0", "1.2.0", false), Err(NoPath::RuledOut("etcd.v1.2.0".to_owned())));
    assert_eq!(climb("2.0.0", "9.9.9", false), Err(NoPath::Disconnected("etcd.v1.0.0".to_owned())));
}

#[test]
fn hops_are_approved_only_if_every_unmet_minimum_says_so() {
    let rules = [
        json!({"minimum": "1.5.0"}),
        json!({"minimum": "2.0.0", "approveToMinimum": true}),
        json!({}),
    ];
    let terms = |rules: &[Value], installed| {
        floor(rules, installed).map(|it| (it.minimum.to_string(), it.approve))
    };
    assert_eq!(terms(&rules, "1.0.0"), Some(("2.0.0".to_owned(), false)));
    assert_eq!(terms(&rules, "1.5.0"), Some(("2.0.0".to_owned(), true)));
    assert_eq!(terms(&rules, "2.0.0"), None);
    assert_eq!(
        terms(&[rules[1].clone(), json!({"banned": "?"})], "1.5.0"),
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
