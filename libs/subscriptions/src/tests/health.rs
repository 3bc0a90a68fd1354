//! The health of an operator, for each way in which it can be stuck or dead.

use towline_proto::v1::OperatorState::{
    self, AwaitingApproval, Current, Failed, Held, Progressing,
};

use super::*;

const FAILED: Option<&str> = Some("OperatorFailed");
const PROGRESSING: Option<&str> = Some("OperatorProgressing");
const WAITING: Option<&str> = Some("OperatorWaiting");

impl World {
    /// `a.v1.0.0` runs, and is the head of its channel.
    fn running(approval: &str) -> Self {
        Self::upgrading(&chain(&["1.0.0"]), approval)
    }

    fn edit_csv(&mut self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut csv = json!(self.view.csvs[name]);
        edit(&mut csv);
        self.view.csvs.insert(name.to_owned(), object(csv));
    }

    fn set_phase(&mut self, name: &str, phase: &str) {
        let status = json!({"phase": phase, "reason": "SomeReason", "message": "some cause"});
        self.edit_csv(name, |csv| csv["status"] = status);
    }

    /// Takes the plan for `a.v2.0.0` to its end, and leaves the two CSVs in these phases.
    fn upgrade(&mut self, old_phase: &str, new_phase: &str) {
        self.publish(chain(&["1.0.0", "2.0.0"]).build());
        self.pass();
        self.create_csv("a.v2.0.0");
        self.edit_csv("a.v2.0.0", |csv| csv["spec"]["replaces"] = "a.v1.0.0".into());
        self.edit_plan(|plan| plan["status"]["phase"] = "Complete".into());
        self.set_phase("a.v1.0.0", old_phase);
        self.set_phase("a.v2.0.0", new_phase);
        self.pass();
    }

    fn annotate(&mut self, key: &str, value: &str) {
        let metadata = &mut Arc::make_mut(&mut self.view.subscriptions[0]).metadata;
        metadata.annotations = Some([(key.to_owned(), value.to_owned())].into());
    }

    fn ban(&mut self, range: &str) {
        let (package, source) = ("a".to_owned(), "a policy".to_owned());
        let banned = Some(range.parse().unwrap());
        self.view.limits = vec![VersionLimit { package, allowed: None, banned, source }];
    }

    /// Checks the health after a pass, and that the Subscription publishes the same.
    #[track_caller]
    fn expect(&mut self, state: OperatorState, condition: Option<&str>, words: &str) {
        self.pass();
        let health = self.health.clone().unwrap();
        assert!(health.state == state && health.message.contains(words), "{health:?}");
        for type_ in [FAILED, PROGRESSING, WAITING] {
            let published = self.condition(0, type_.unwrap());
            if type_ == condition {
                assert_eq!(published["reason"], health.reason.as_str());
                assert_eq!(published["message"], health.message);
            } else {
                assert_eq!(published, Value::Null);
            }
        }
    }
}

#[test]
fn only_a_csv_that_has_succeeded_is_well() {
    for (phase, state, condition, words) in [
        ("Succeeded", Current, None, "nothing newer"),
        ("", Progressing, PROGRESSING, "has no phase"),
        ("Pending", Progressing, PROGRESSING, "is Pending: SomeReason: some cause"),
        ("InstallReady", Progressing, PROGRESSING, "some cause"),
        ("Installing", Progressing, PROGRESSING, "some cause"),
        ("Unknown", Progressing, PROGRESSING, "some cause"),
        ("Failed", Failed, FAILED, "is Failed: SomeReason: some cause"),
        ("Replacing", Failed, FAILED, "successor was deleted"),
        ("Deleting", Failed, FAILED, "being deleted"),
    ] {
        let mut world = World::running("Automatic");
        world.set_phase("a.v1.0.0", phase);
        world.expect(state, condition, words);
        assert_eq!(world.condition(0, "ClusterServiceVersionNotReady").is_null(), state == Current);
    }
}

#[test]
fn a_pin_or_a_waiting_approval_does_not_hide_a_csv_that_is_not_running() {
    let newer = chain(&["1.0.0", "2.0.0"]);
    let mut pinned = World::upgrading(&newer, "Automatic");
    pinned.annotate("towline.dev/version", "1.x");
    pinned.expect(Held, None, "a.v2.0.0");
    pinned.set_phase("a.v1.0.0", "Pending");
    pinned.expect(Progressing, PROGRESSING, "some cause");

    let mut manual = World::upgrading(&newer, "Manual");
    manual.expect(AwaitingApproval, None, "a.v2.0.0 awaits approval");
    manual.set_phase("a.v1.0.0", "Pending");
    manual.expect(AwaitingApproval, WAITING, "some cause");
    manual.set_phase("a.v1.0.0", "Failed");
    manual.expect(Failed, FAILED, "some cause");
    manual.view.csvs.clear();
    manual.expect(Failed, FAILED, "a.v1.0.0 was deleted");
}

#[test]
fn an_upgrade_is_as_well_as_both_of_its_csvs() {
    for (old, new, state, condition, words) in [
        ("Replacing", "Pending", Progressing, PROGRESSING, "a.v2.0.0 is Pending"),
        ("Replacing", "Failed", Failed, FAILED, "a.v2.0.0 is Failed"),
        ("Replacing", "Succeeded", Progressing, PROGRESSING, "yet to remove a.v1.0.0"),
        ("Failed", "Pending", Failed, FAILED, "a.v1.0.0 is Failed"),
    ] {
        let mut world = World::running("Automatic");
        world.upgrade(old, new);
        world.expect(state, condition, words);
    }
}

#[test]
fn a_deleted_successor_is_installed_again_or_is_a_failure() {
    let abandoned = |approval| {
        let mut world = World::running(approval);
        world.upgrade("Replacing", "Pending");
        world.view.csvs.remove("a.v2.0.0");
        world
    };
    let mut automatic = abandoned("Automatic");
    automatic.expect(Progressing, PROGRESSING, "successor was deleted");
    assert_eq!(automatic.plans(), ["a.v2.0.0", "a.v2.0.0", "a.v1.0.0"]);
    abandoned("Manual").expect(Failed, FAILED, "successor was deleted");

    let mut withdrawn = abandoned("Automatic");
    withdrawn.publish(chain(&["1.0.0"]).build());
    withdrawn.expect(Failed, FAILED, "successor was deleted");
}

#[test]
fn a_banned_version_is_never_well() {
    let mut world = World::running("Manual");
    world.ban("1.0.0");
    world.expect(Failed, FAILED, "1.0.0 is banned: a policy bans");
    world.publish(chain(&["1.0.0", "2.0.0"]).build());
    world.expect(AwaitingApproval, WAITING, "1.0.0 is banned");
    world.ban("<3.0.0");
    world.expect(Failed, FAILED, "1.0.0 is banned");
    world.ban("2.0.0");
    world.expect(Held, None, "a.v2.0.0");
}

#[test]
fn a_dead_end_is_named_and_outlasts_a_restart() {
    let mut stranded = World::upgrading(&chain(&["2.0.0", "3.0.0"]), "Automatic");
    stranded.expect(Held, WAITING, "a.v3.0.0");
    let mut out_of_reach = World::running("Automatic");
    out_of_reach.annotate("towline.dev/version", "<1.0.0");
    out_of_reach.expect(Failed, FAILED, "<1.0.0");
    let mut current = World::running("Automatic");
    current.pass();
    for mut world in [stranded, out_of_reach, current] {
        world.serve(Health::Loading, Content::Loading);
        assert_eq!(world.pass(), 0);
    }
}

#[test]
fn a_misspelt_option_stops_the_subscription() {
    let newer = chain(&["1.0.0", "2.0.0"]);
    for key in ["towline.dev/verison", "Towline.dev/version", "towline.dev/catalog-mode"] {
        let mut world = World::upgrading(&newer, "Automatic");
        world.annotate(key, "1.x");
        world.expect(Failed, FAILED, key);
        assert_eq!(world.plans(), ["a.v1.0.0"]);
    }
    let mut world = World::upgrading(&newer, "Automatic");
    let label = [("towline.dev/version".to_owned(), "1.x".to_owned())];
    Arc::make_mut(&mut world.view.subscriptions[0]).metadata.labels = Some(label.into());
    world.expect(Failed, FAILED, "Make it an annotation");

    let mut world = World::upgrading(&newer, "Automatic");
    let annotations = json!({"towline.dev/version": "1.x"});
    world.view.groups = vec![object(json!({"metadata": {"annotations": annotations}}))];
    world.expect(Failed, FAILED, "the OperatorGroup's annotation towline.dev/version");
}
