//! Policies that follow those of other management clusters.

use super::*;

fn follower(clusters: &[&str]) -> World {
    let follow: Value = clusters.iter().map(|cluster| json!({"cluster": cluster})).collect();
    World::new([json!({"follow": follow})], &["1"])
}

impl World {
    /// Reviews `other`, reads it as `cluster`, and gives the verdict for the first guest here.
    fn reading(&mut self, cluster: &'static str, other: &mut Self) -> &'static str {
        other.verdicts();
        self.followed.insert(cluster, Ok(other.objects[0].clone()));
        self.reasons()[0]
    }

    fn finished(&mut self) -> Value {
        self.verdicts();
        self.status()["packages"][0]["finished"].clone()
    }

    fn all_at(&mut self, version: &str) {
        (0..self.guests.len()).for_each(|guest| self.set(guest, [operator(version, "")]));
    }

    fn ready_reason(&self) -> Value {
        self.condition("Ready")["reason"].clone()
    }

    fn excludes_first_install(&self, version: &str) -> bool {
        Policy::new(&self.objects[0])
            .halts_first_install(PACKAGE, version.parse().ok().as_ref())
            .is_some()
    }
}

#[test]
fn a_version_opens_once_it_has_soaked_in_every_guest_of_each_followed_policy() {
    let mut here = follower(&["a", "b"]);
    let mut first = World::new([json!({"waves": {"soak": "30m"}})], &["1", "2"]);
    let mut second = World::new([json!({})], &["1"]);
    assert_eq!(here.reading("a", &mut first), "FollowedUnreadable");
    assert_eq!(here.condition("Ready")["status"], "True");
    assert_eq!(here.reading("b", &mut second), "WaitingForFollowed");

    first.set(0, [operator("2.0.0", "")]);
    first.verdicts();
    first.wait(31);
    assert_eq!(here.reading("a", &mut first), "WaitingForFollowed");
    first.all_at("2.0.0");
    first.verdicts();
    first.wait(29);
    here.reading("a", &mut first);
    assert!(here.message(0).ends_with("once it has finished under UpgradePolicy p0 in a"));
    first.wait(1);
    here.reading("a", &mut first);
    assert!(
        here.condition("Ready")["message"]
            .as_str()
            .unwrap()
            .contains("finished under UpgradePolicy p0 in b")
    );
    second.all_at("3.0.0");
    assert_eq!(here.reading("b", &mut second), "Go");
}

#[test]
fn a_version_has_finished_only_if_it_was_seen_to_run() {
    type Change = fn(&mut World);
    let cases: [(&str, Change, Value); 7] = [
        ("nothing", |_| {}, json!("2.0.0")),
        ("a guest is behind", |world| world.set(1, [operator("1.0.0", "")]), json!("1.0.0")),
        ("a guest fails", |world| world.set(1, [unhealthy("2.0.0", Health::Failed)]), Value::Null),
        ("a guest does not report", |world| world.guests[1].operators = None, Value::Null),
        (
            "a guest moves on",
            |world| world.set(1, [unhealthy("3.0.0", Health::Pending)]),
            json!("2.0.0"),
        ),
        (
            "a guest is paused",
            |world| world.guests[1].reachability = Reachability::Paused,
            json!("2.0.0"),
        ),
        ("no guest has it", |world| (0..2).for_each(|guest| world.set(guest, [])), Value::Null),
    ];
    for (case, change, expected) in cases {
        let mut world = World::new([json!({"waves": {}})], &["1", "2"]);
        world.all_at("2.0.0");
        change(&mut world);
        assert_eq!(world.finished(), expected, "{case}");
    }
}

#[test]
fn a_failure_restarts_the_last_soak_and_a_restart_of_towline_does_not() {
    let mut world = World::new([json!({"waves": {"soak": "10m"}})], &["1"]);
    world.all_at("2.0.0");
    world.verdicts();
    world.wait(9);
    world.set(0, [unhealthy("2.0.0", Health::Pending)]);
    world.verdicts();
    world.all_at("2.0.0");
    world.verdicts();
    world.wait(9);
    world.guests[0].operators = None;
    world.verdicts();
    world.all_at("2.0.0");
    assert_eq!(world.finished(), Value::Null);
    world.wait(1);
    assert_eq!(world.finished(), "2.0.0");
}

#[test]
fn a_version_that_is_banned_or_rolled_back_vouches_for_no_other() {
    let mut world = World::new([json!({})], &["1", "2"]);
    world.all_at("3.0.0");
    assert_eq!(world.finished(), "3.0.0");
    world.set(1, [operator("2.0.0", "")]);
    assert_eq!(world.finished(), "2.0.0");
    world.objects[0].spec.packages[0].banned = Some("2.0.0".into());
    assert_eq!(world.finished(), Value::Null);
}

#[test]
fn an_unreachable_guest_holds_a_version_unless_waves_pass_it_by() {
    for (spec, waves, finishes) in [
        (json!({}), ["1", "1"], false),
        (json!({"waves": {}}), ["1", "2"], false),
        (json!({"waves": {}}), ["1", "1"], true),
    ] {
        let mut world = World::new([spec], &waves);
        world.verdicts();
        (world.guests[1].reachability, world.guests[1].operators) =
            (Reachability::Down(world.now), None);
        world.wait(60);
        world.set(0, [operator("2.0.0", "")]);
        assert_eq!(world.finished() == "2.0.0", finishes, "{waves:?}");
    }
}

#[test]
fn a_halt_holds_upgrades_and_first_installs_through_an_outage_and_a_later_success() {
    let (mut here, mut first) = (follower(&["a"]), World::new([json!({"waves": {}})], &["1"]));
    first.verdicts();
    first.set(0, [unhealthy("2.0.0", Health::Failed)]);
    assert_eq!(here.reading("a", &mut first), "Halted");
    assert_eq!(here.ready_reason(), "FollowedHalted");
    assert!(!here.message(0).contains("fleet/g0"));

    here.followed.insert("a", Err("connection refused".into()));
    here.verdicts();
    assert!(here.condition("Ready")["message"].as_str().unwrap().ends_with("connection refused"));
    assert!(here.excludes_first_install("2.0.0") && !here.excludes_first_install("2.0.1"));

    first.all_at("2.0.1");
    assert_eq!(here.reading("a", &mut first), "Halted");
    here.set(0, [operator("1.0.0", "2.0.1")]);
    assert_eq!(here.reasons(), ["Go"]);
    here.followed.insert("a", Err("connection refused".into()));
    assert_eq!(here.reasons(), ["FollowedUnreadable"]);
}

#[test]
fn a_ban_and_an_outage_pass_along_a_chain() {
    let (mut first, mut second, mut third) =
        (World::new([json!({})], &["1"]), follower(&["a"]), follower(&["b"]));
    first.all_at("2.0.0");
    second.all_at("2.0.0");
    second.reading("a", &mut first);
    assert_eq!(third.reading("b", &mut second), "Go");
    second.followed.insert("a", Err("down".into()));
    assert_eq!(third.reading("b", &mut second), "FollowedUnreadable");
    first.objects[0].spec.packages[0].banned = Some("2.x".into());
    second.reading("a", &mut first);
    assert_eq!(third.reading("b", &mut second), "Banned");
    assert!(third.excludes_first_install("2.5.0"));
}

#[test]
fn a_followed_policy_that_cannot_vouch_holds_and_a_rollback_goes_on() {
    for (spec, reason) in [
        (json!({"packages": [{"name": "other"}]}), "NotFollowed"),
        (json!({"packages": [{"name": PACKAGE, "banned": "two"}]}), "FollowedUnreadable"),
    ] {
        let (mut here, mut first) = (follower(&["a"]), World::new([spec], &["1"]));
        first.all_at("2.0.0");
        assert_ne!(here.reading("a", &mut first), "Go");
        assert_eq!(here.ready_reason(), reason);

        let rule = json!({"name": PACKAGE, "banned": "2.0.0", "rollback": ["Banned"]});
        here.objects[0].spec.packages = vec![serde_json::from_value(rule).unwrap()];
        here.set(0, [operator("2.0.0", "1.0.0")]);
        assert_eq!(here.reasons(), ["Go"]);
    }
}
