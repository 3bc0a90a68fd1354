//! What an upgrade keeps, removes and refuses.

use towline_testbed::prelude::*;

use super::*;

#[test]
fn pull_secrets_survive() {
    let ns = shared().namespace("pull");
    ns.create(object("ServiceAccount", "a", json!({"imagePullSecrets": [{"name": "mine"}]})));
    let account = object("ServiceAccount", "a", json!({"imagePullSecrets": [{"name": "vendor"}]}));
    let (_server, plan) = before_upgrade(&ns, a1(), a2().object(account));
    assert_eq!(ns.get("ServiceAccount", "a")["imagePullSecrets"], json!([{"name": "mine"}]));
    ns.approve(&plan);
    ns.wait_installed("a", "a.v2.0.0");
    assert_eq!(
        ns.get("ServiceAccount", "a")["imagePullSecrets"],
        json!([{"name": "mine"}, {"name": "vendor"}])
    );
}

#[test]
fn added_keys_survive_and_the_old_bundles_go() {
    let ns = shared().namespace("keys");
    let with = |bundle: Bundle, data: Value| {
        let bundle = bundle.object(object("Secret", "s", json!({"stringData": data})));
        bundle.object(object("ConfigMap", "c", json!({"data": data})))
    };
    let old = with(a1(), json!({"old": "x", "both": "1", "blank": ""}));
    let (_server, plan) = before_upgrade(&ns, old, with(a2(), json!({"both": "2", "blank": ""})));
    ns.patch("Secret", "s", json!({"stringData": {"added": "a", "blank": "b"}}));
    ns.patch("ConfigMap", "c", json!({"data": {"added": "a", "blank": "b"}}));
    ns.approve(&plan);
    ns.wait_installed("a", "a.v2.0.0");
    assert_eq!(ns.get("ConfigMap", "c")["data"], json!({"added": "a", "blank": "b", "both": "2"}));
    assert_eq!(
        ns.get("Secret", "s")["data"],
        json!({"added": "YQ==", "blank": "Yg==", "both": "Mg=="})
    );
}

#[test]
fn other_owners_survive_an_update() {
    let ns = shared().namespace("owners");
    let common = || object("ConfigMap", "common", json!({}));
    let bundles = [
        a1().object(common()),
        a2().replaces("1.0.0").object(common()),
        Bundle::new("b", "1.0.0").object(common()),
    ];
    let server = ns.serve(&Catalog::of(&[bundles[0].clone(), bundles[2].clone()]));
    ns.subscribe("a");
    ns.subscribe("b");
    ns.wait_installed("a", "a.v1.0.0");
    ns.wait_installed("b", "b.v1.0.0");
    let mut references =
        items(&ns.get("ConfigMap", "common")["metadata"]["ownerReferences"]).to_vec();
    let mine = ns.create(object("ConfigMap", "mine", json!({})));
    references.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "mine", "uid": mine["metadata"]["uid"]}));
    ns.patch("ConfigMap", "common", json!({"metadata": {"ownerReferences": references}}));

    server.publish(&Catalog::of(&bundles));
    ns.wait_installed("a", "a.v2.0.0");
    ns.wait("ConfigMap", "common", |common| owners(common) == ["a.v2.0.0", "b.v1.0.0", "mine"]);
}

#[test]
fn an_upgrade_that_would_fail_halfway_does_not_begin() {
    let ns = shared().namespace("dry-run");
    let frozen = |value: &str| {
        object("ConfigMap", "frozen", json!({"immutable": true, "data": {"k": value}}))
    };
    let new = a2().object(frozen("2")).owns(&format!("{}.test", ns.name), "Thing");
    let (_server, plan) = before_upgrade(&ns, a1().object(frozen("1")), new);
    let audit = shared().audit();
    ns.approve(&plan);
    wait_blocked(&ns, "a.v2.0.0", "Failed", &["ConfigMap frozen", "immutable"]);
    assert_eq!(changes(&audit, &ns).len(), 0);

    ns.delete("ConfigMap", "frozen");
    ns.wait_installed("a", "a.v2.0.0");
    assert_eq!(ns.get("InstallPlan", name(&plan))["status"]["phase"], "Complete");
}

#[test]
fn an_upgrade_waits_for_a_new_enough_kubernetes() {
    let ns = shared().namespace("min-kube");
    let needs = |version: &'static str| {
        move |csv: &mut Value| csv["spec"]["minKubeVersion"] = version.into()
    };
    let (_server, plan) =
        before_upgrade(&ns, a1().edit_csv(needs("1.20.0")), a2().edit_csv(needs("1.999.0")));
    let audit = shared().audit();
    ns.approve(&plan);
    let plan = wait_blocked(&ns, "a.v2.0.0", "Installing", &["minKubeVersion 1.999.0"]);
    assert_eq!(plan["status"]["startTime"], Value::Null);
    assert_eq!(changes(&audit, &ns).len(), 0);
}

#[test]
fn a_users_values_stay_unless_the_bundle_changes_its_own() {
    // Without the annotation, the objects are as OLM and earlier releases of Towline left them.
    for is_annotated in [true, false] {
        let ns = shared().namespace("values");
        let with = |bundle: Bundle, next: &str| {
            let data = json!({"password": "changeme", "changed": next, "untouched": next});
            let bundle = bundle.object(object("Secret", "s", json!({"stringData": data})));
            bundle.object(object("ConfigMap", "c", json!({"data": data})))
        };
        let (_server, plan) = before_upgrade(&ns, with(a1(), "1"), with(a2(), "2"));
        for (kind, name, map) in [("Secret", "s", "stringData"), ("ConfigMap", "c", "data")] {
            ns.patch(kind, name, json!({map: {"password": "hunter2", "changed": "hunter2"}}));
            if !is_annotated {
                ns.patch(kind, name, json!({"metadata": {"annotations": null}}));
            }
        }
        ns.approve(&plan);
        wait_complete(&ns, "a.v2.0.0");
        assert_eq!(
            ns.get("ConfigMap", "c")["data"],
            json!({"password": "hunter2", "changed": "2", "untouched": "2"})
        );
        assert_eq!(
            ns.get("Secret", "s")["data"],
            json!({"password": "aHVudGVyMg==", "changed": "Mg==", "untouched": "Mg=="})
        );
        let events = events(&ns, "FieldsReplaced");
        assert_eq!(events.len(), 2, "{events:?}");
        assert!(events.iter().all(|event| event.ends_with(": data.changed")), "{events:?}");
    }
}

#[test]
fn a_secret_or_config_map_that_the_user_made_outlives_the_bundle_that_ships_it() {
    let ns = shared().namespace("users-own");
    ns.create(object("Secret", "db", json!({"stringData": {"password": "hunter2"}})));
    ns.create(object("ConfigMap", "db", json!({"data": {"host": "mine"}})));
    let old = a1()
        .object(object("Secret", "db", json!({"stringData": {"password": ""}})))
        .object(object("ConfigMap", "db", json!({"data": {"host": "example", "port": "1"}})))
        .object(object("ConfigMap", "bundles-own", json!({})));
    let (_server, plan) = before_upgrade(&ns, old, a2());
    for kind in ["Secret", "ConfigMap"] {
        assert_eq!(owners(&ns.get(kind, "db")), [""; 0]);
    }
    ns.approve(&plan);
    ns.wait_gone("ConfigMap", "bundles-own");
    assert_eq!(ns.get("Secret", "db")["data"], json!({"password": "aHVudGVyMg=="}));
    assert_eq!(ns.get("ConfigMap", "db")["data"], json!({"host": "mine", "port": "1"}));
}
