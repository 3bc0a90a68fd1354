use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::*;

fn config_map(data: &Value) -> Value {
    let mut object =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": data});
    record_bundle_data(&mut object);
    object
}

fn managed(mut live: Value, ours: &Value, theirs: &Value) -> Value {
    live["metadata"]["managedFields"] = json!([
        {"manager": "towline", "operation": "Apply", "fieldsV1": ours},
        {"manager": "kubectl", "operation": "Update", "fieldsV1": theirs},
    ]);
    live
}

#[test]
fn olms_fields_become_ours_and_nobody_elses_do() {
    let entry = |manager: &str, operation: &str, key: &str| json!({"manager": manager, "operation": operation, "fieldsV1": {"f:data": {key: {}}}});
    let live = json!({"metadata": {"managedFields": [
        entry("catalog", "Update", "f:old"), entry("kubectl", "Update", "f:theirs"), entry("towline", "Apply", "f:new"),
    ]}});
    let desired = config_map(&json!({}));
    let entries = take_over(&desired, &live).unwrap();
    assert_eq!(entries[0], entry("kubectl", "Update", "f:theirs"));
    assert_eq!(entries[1]["fieldsV1"], json!({"f:data": {"f:old": {}, "f:new": {}}}));
    assert_eq!(take_over(&desired, &json!({"metadata": {"managedFields": entries}})), None);
}

#[test]
fn an_edited_value_stays_unless_the_bundle_changes_its_own() {
    let key = json!({"f:data": {"f:k": {}}});
    for (before, shipped, expected) in [
        (json!({"k": "default"}), json!({"k": "default"}), "mine"),
        (json!({"k": "default"}), json!({"k": "new"}), "new"),
        (json!({"k": "default"}), json!({"k": "\n"}), "mine"),
        (json!({"k": "default"}), json!({"k": null}), "mine"),
        (json!({"k": "default"}), json!({}), "mine"),
        (json!({"k": ""}), json!({"k": "new"}), "new"),
        (json!({}), json!({"k": "new"}), "mine"),
    ] {
        let previous = config_map(&before);
        let mut recorded = managed(previous.clone(), &json!({}), &key);
        recorded["data"] = json!({"k": "mine"});
        let mut unrecorded = recorded.clone();
        unrecorded["metadata"]["annotations"].take();
        for (live, previous, expected) in [
            (&recorded, None, expected),
            (&unrecorded, Some(&previous), expected),
            (&unrecorded, None, "mine"),
        ] {
            let mut desired = config_map(&shipped);
            keep_additions(&mut desired, live, "a.v2", previous);
            assert_eq!(desired["data"], json!({"k": expected}), "{before} to {shipped}");
            assert_eq!(
                displaced(live, &desired).contains(&"data.k".to_owned()),
                expected != "mine"
            );
            leave_to_others(&mut desired, live);
            assert_eq!(desired["data"].get("k").is_some(), expected != "mine");
        }
    }
}

#[test]
fn a_replacement_has_the_bundles_fields_and_any_of_the_others() {
    let port = |number: u16| format!(r#"k:{{"port":{number},"protocol":"TCP"}}"#);
    let live = managed(
        json!({
            "metadata": {"resourceVersion": "7", "annotations": {"old": "1", "note": "1"}, "finalizers": ["x/y"]},
            "spec": {"clusterIP": "10.0.0.1", "selector": {"app": "theirs"}, "ports": [
                {"port": 1, "protocol": "TCP", "appProtocol": "h2"},
                {"port": 2, "protocol": "TCP"},
                {"port": 3, "protocol": "TCP"},
            ]},
            "status": {"loadBalancer": {}},
        }),
        &json!({"f:metadata": {"f:annotations": {"f:old": {}}}, "f:spec": {"f:ports": {port(1): {".": {}}, port(2): {".": {}}}}}),
        &json!({
            "f:metadata": {"f:annotations": {"f:note": {}}},
            "f:spec": {"f:selector": {}, "f:ports": {port(1): {"f:appProtocol": {}}, port(3): {".": {}}}},
        }),
    );
    let desired =
        json!({"metadata": {}, "spec": {"selector": {"name": "ours"}, "ports": [{"port": 1}]}});
    let replacement = Replacement::new(&desired, &live);
    let all = replacement.object(&(0..replacement.additions()).collect());
    let ports = json!([{"port": 1, "protocol": "TCP", "appProtocol": "h2"}, {"port": 3, "protocol": "TCP"}]);
    assert_eq!(
        all["spec"],
        json!({"clusterIP": "10.0.0.1", "selector": {"name": "ours"}, "ports": ports})
    );
    assert_eq!(all["metadata"], json!({"annotations": {"note": "1"}, "finalizers": ["x/y"]}));
    assert_eq!(
        replacement.patch(&BTreeSet::new()),
        json!([
            {"op": "remove", "path": "/metadata/annotations"},
            {"op": "remove", "path": "/metadata/finalizers"},
            {"op": "add", "path": "/spec", "value": desired["spec"]},
            {"op": "add", "path": "/metadata/resourceVersion", "value": "7"},
        ])
    );

    let mut written = live.clone();
    written["spec"]["ports"].as_array_mut().unwrap().truncate(1);
    written["spec"]["selector"] = desired["spec"]["selector"].clone();
    assert_eq!(displaced(&live, &written), ["spec.ports[port=3,protocol=TCP]", "spec.selector"]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_search_drops_only_what_the_server_refuses(
        invalid in proptest::collection::btree_set(0..200_usize, 1..6),
        (dependent, needed) in (0..200_usize, 0..200_usize),
    ) {
        let mut search = Search::among(200);
        while let Some(trial) = search.trial() {
            search.report(trial.is_disjoint(&invalid) && (!trial.contains(&dependent) || trial.contains(&needed)));
        }
        let stays = |addition: &usize| {
            !(invalid.contains(addition) || (*addition == dependent && invalid.contains(&needed)))
        };
        prop_assert_eq!(search.kept(), &(0..200).filter(stays).collect::<BTreeSet<_>>());
    }
}
