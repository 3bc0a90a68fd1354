//! Previews, pins and their diffs.

use serde_json::{Value, json};

use super::World;
use crate::preview::{Options, Proposal, Rollout};
use crate::{Doubt, Error, Kind, Object, Parser, pin};

pub(super) fn showing_contents() -> Options {
    Options { show_contents: true, ..Options::default() }
}

/// The rollouts that replacing `which` with its form in `changed` would cause.
pub(super) fn preview(live: &World, changed: &World, which: &str) -> Vec<Rollout> {
    predict(live, changed, which, &showing_contents()).unwrap()
}

fn predict(
    live: &World,
    changed: &World,
    which: &str,
    options: &Options,
) -> Result<Vec<Rollout>, Error> {
    let found =
        changed.objects.iter().find(|o| o["kind"] == which || o["metadata"]["name"] == which);
    let mut object: Value = found.unwrap().clone();
    object["status"] = Value::Null;
    let objects = vec![Object::read(Kind::of(&object).unwrap(), object, "").unwrap()];
    let scenario =
        Proposal { objects, ..Proposal::default() }.against(&live.index(), &live.operator);
    assert_eq!(scenario.unused, []);
    let (images, parser) = (changed.image_info(), Parser::default());
    scenario
        .cases
        .iter()
        .filter_map(|case| case.predict(&images, &parser, options).transpose())
        .collect()
}

fn with_files(files: &Value) -> String {
    let spec = json!({"config": {"storage": {"files": files}}});
    json!({"apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfig", "metadata": {"name": "50-x"}, "spec": spec}).to_string()
}

#[test]
fn a_diff_only_names_files_and_units_unless_their_text_is_asked_for() {
    let config = |word: &str| {
        let mut config: Value = serde_json::from_str(&with_files(&json!([
            {"path": "/etc/app.conf", "mode": 0o644, "contents": {"source": format!("data:,licence%20{word}")}},
            {"path": "/etc/appended", "append": [{"source": format!("data:,{word}")}]},
            {"path": "/etc/fetched", "contents": {"source": format!("https://example.com/f?sig={word}")}},
            {"path": "/etc/inline", "mode": 0o644, "contents": {"inline": format!("licence {word}")}},
            {"path": "/etc/inline-private", "mode": 0o600, "contents": {"inline": format!("licence {word}")}},
        ])))
        .unwrap();
        let dropins = json!([{"name": "10.conf", "contents": format!("Environment=A={word}")}]);
        config["spec"]["config"]["systemd"] = json!({"units": [{"name": "a.service", "contents": format!("ExecStart=a {word}"), "dropins": dropins}]});
        config["spec"]["config"]["networkd"] = json!({"units": [{"name": "a.netdev", "contents": format!("Peer={word}"), "dropins": dropins}]});
        config["spec"]["config"]["unknown"] =
            json!([{"Contents": {"lines": [word]}}, {"inline": word}]);
        config.to_string()
    };
    let live = World::example().configured(&config("hunter2")).settled();
    let changed = live.clone().configured(&config("hunter3"));
    let diff = &predict(&live, &changed, "max-pods", &Options::default()).unwrap()[0].diff;
    assert!(!diff.contains("hunter"), "{diff}");
    for part in [
        "/etc/app.conf",
        "/etc/appended",
        "/etc/fetched",
        "/etc/inline",
        "a.service",
        "a.service.d/10.conf",
        "a.netdev",
        "a.netdev.d/10.conf",
        "(embedded data)",
    ] {
        assert!(diff.contains(&format!("+++ MachineConfig/50-x {part}\n@@ not shown")), "{diff}");
    }
    assert_eq!(preview(&live, &changed, "max-pods")[0].diff.matches("hunter3").count(), 10);
}

#[test]
fn a_pool_that_may_roll_by_another_hash_is_not_predicted() {
    let annotations = json!({"hypershift.openshift.io/nodePoolCurrentRolloutConfig": "0123abcd"});
    let plain = World::example().settled();
    let live = plain.clone().edit("NodePool", &json!({"metadata": {"annotations": annotations}}));
    assert_eq!(live.clone().annotated("next:1").resolved().rollout(), None);
    // The proposed file lacks the annotation, as one from Git would.
    let outcome = predict(&live, &plain.annotated("next:1"), "NodePool", &Options::default());
    assert_eq!(outcome.err(), Some(Error::Unpredictable(Doubt::RolloutHash)));
    let edit =
        pin::pin(&live.inputs(), &live.image_info(), &Parser::default(), &Options::default());
    assert_eq!(edit.unwrap().rollout.err(), Some(Doubt::RolloutHash));
}

#[test]
fn a_diff_shows_decoded_files_and_hides_secrets() {
    let files = |greeting: &str, secret: &str| {
        with_files(&json!([
            {"path": "/etc/motd", "mode": 0o644, "contents": {"source": format!("data:,{greeting}%0AAPI_TOKEN={secret}%0A")}},
            {"path": "/etc/private", "mode": 0o600, "contents": {"source": format!("data:,{secret}")}},
            {"path": "/etc/env", "contents": {"source": format!("data:,http://joe:{secret}@proxy")}},
        ]))
    };
    let live = World::example().configured(&files("hello", "hunter2")).settled();
    let [rollout] =
        &preview(&live, &live.clone().configured(&files("good%20day", "hunter3")), "max-pods")[..]
    else {
        panic!()
    };
    assert!(
        rollout
            .diff
            .contains("+++ MachineConfig/50-x /etc/motd\n@@ -1,2 +1,2 @@\n-hello\n+good day\n"),
        "{}",
        rollout.diff
    );
    assert!(
        rollout.diff.contains("/etc/private\n@@ not shown")
            && rollout.diff.contains("only masked values")
    );
    assert!(!rollout.diff.contains("hunter"), "{}", rollout.diff);
}

#[test]
fn a_proxy_password_reaches_neither_reasons_nor_diffs() {
    let live = World::example().proxied("http://joe:hunter2@old:3128", "").settled();
    let changed = live.clone().proxied("http://joe:hunter3@new:3128", "");
    let [rollout] = &preview(&live, &changed, "HostedCluster")[..] else { panic!() };
    let shown = format!(
        "{:?}{:?}{}",
        rollout.changes,
        changed.resolved().live.unwrap().changes,
        rollout.diff
    );
    assert!(
        shown.contains("ProxySettings") && shown.contains("@new:3128") && !shown.contains("hunter"),
        "{shown}"
    );
}

#[test]
fn changes_that_move_no_hash_roll_nothing() {
    let live = World::example().settled();
    assert!(
        preview(
            &live,
            &live.clone().edit("NodePool", &json!({"spec": {"replicas": 9}})),
            "NodePool"
        )
        .is_empty()
    );
    let bare = live
        .clone()
        .edit("HostedCluster", &json!({"spec": {"clusterID": null, "networking": null}}));
    assert!(preview(&live, &bare, "HostedCluster").is_empty());
    assert!(preview(&live.clone().annotated("pending:1"), &live, "NodePool").is_empty());
}

#[test]
fn mending_a_broken_pool_is_compared_with_what_it_runs() {
    let live = World::example().settled();
    let broken = live.clone().configured("# nothing");
    assert!(preview(&broken, &live, "max-pods").is_empty());
    assert_eq!(
        preview(&broken, &live.configured(""), "max-pods")[0].changes[0].reason,
        "DocumentRemoved"
    );
}

#[test]
fn pin_takes_the_image_in_use_and_unpin_reports_the_rollout() {
    let mut world = World::example().on_shared_ingress();
    world.operator.shared_ingress_image = "haproxy:1".into();
    let mut world = world.settled();
    world.operator.shared_ingress_image = "haproxy:2".into();
    let (parser, options) = (Parser::default(), Options::default());
    let edit = pin::pin(&world.inputs(), &world.image_info(), &parser, &options).unwrap();
    assert_eq!(
        (edit.annotation.as_deref(), edit.rollout.unwrap().is_some(), edit.unchanged),
        (Some("haproxy:1"), false, false)
    );

    let pinned = world.annotated("haproxy:1");
    assert_eq!(pinned.resolved().rollout(), Some(false));
    let edit = pin::unpin(&pinned.inputs(), &pinned.image_info(), &parser, &options).unwrap();
    assert_eq!(edit.rollout.unwrap().unwrap().changes[0].reason, "HAProxyImage");
}
