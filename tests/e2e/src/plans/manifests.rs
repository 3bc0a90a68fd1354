//! Manifests that are read in one way by OLM, and in another by server-side apply.

use towline_testbed::prelude::*;

use super::*;

#[test]
fn keys_are_matched_in_any_case() {
    let ns = isolated().namespace("spelling");
    let rule = |key: &str| json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"], key: ["one"]}]);
    let bundle = a1()
        .owns_crd(things(&ns, &["v1"]))
        .object(object("ClusterRole", &ns.name, json!({"rules": rule("resourcenames")})))
        .edit_csv(|csv| {
            csv["spec"]["customresourcedefinitions"]["owned"][0]["resources"] =
                json!([{"Kind": "Pod", "name": "", "version": "v1"}]);
            csv["spec"]["install"]["spec"]["permissions"][0]["rules"] = rule("ResourceNames");
        });
    let _server = install(&ns, "a", bundle);
    assert_eq!(ns.get("ClusterRole", &ns.name)["rules"], rule("resourceNames"));
    assert_eq!(planned_role(&ns)["rules"], rule("resourceNames"));
    assert_eq!(
        ns.get(CSV, "a.v1.0.0")["spec"]["customresourcedefinitions"]["owned"][0]["resources"],
        json!([{"kind": "Pod", "name": "", "version": "v1"}])
    );
}

#[test]
fn a_repeated_item_that_a_create_accepts_installs_and_upgrades() {
    let ns = isolated().namespace("repeated");
    let with =
        |bundle: Bundle, field: &str| {
            let rule = json!({"rule": "self.size() < 9"});
            let schema = json!({"type": "string", "x-kubernetes-validations": [rule, rule]});
            let secrets = json!([{"name": field}, {"name": field}]);
            bundle
                .owns_crd(declaring(things(&ns, &["v1"]), &json!({field: schema})))
                .object(object("ServiceAccount", "twice", json!({"secrets": secrets})))
        };
    let (old, crd) = (with(a1(), "old"), things(&ns, &["v1"]));
    let server = install(&ns, "a", old.clone());
    assert_eq!(declared(&ns, &crd), ["old"]);
    ns.patch(CRD, name(&crd), json!({"spec": {"names": {"shortNames": ["mine"]}}}));

    server.publish(&Catalog::of(&[old, with(a2(), "new").replaces("1.0.0")]));
    wait_complete(&ns, "a.v2.0.0");
    assert_eq!(declared(&ns, &crd), ["new"]);
    assert_eq!(ns.get(CRD, name(&crd))["spec"]["names"]["shortNames"], json!(["mine"]));
    assert_eq!(
        ns.get("ServiceAccount", "twice")["secrets"],
        json!([{"name": "new"}, {"name": "new"}])
    );
}

#[test]
fn a_kind_of_another_group_is_written_as_that_kind_or_refused_with_its_group() {
    // This needs a cluster of its own, because the other tests name these kinds without their group.
    let cluster = Cluster::start();
    let ns = cluster.namespace("namesakes");
    let custom = |group: &str, kind: &str, size: Value| json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": "x"}, "spec": {"size": size}});
    let kinds = ["Service", "Subscription", "ConfigMap"];
    let mut bundle =
        a1().object(object("Service", "x", json!({"spec": {"ports": [{"port": 80}]}})));
    for (kind, size) in
        kinds.map(|kind| (kind, json!(1))).into_iter().chain([("Role", json!("large"))])
    {
        let crd = declaring(crd("own.test", kind), &json!({"size": {"type": "integer"}}));
        bundle = bundle.owns_crd(crd).object(custom("own.test", kind, size));
    }
    let _server = install(&ns, "a", bundle);
    for kind in kinds {
        let written = ns.get(&format!("{kind}.own.test"), "x");
        assert_eq!((&written["spec"], owners(&written)), (&json!({"size": 1}), vec!["a.v1.0.0"]));
    }
    assert_eq!(ns.get("Service.", "x")["spec"]["ports"][0]["port"], 80);
    assert_eq!(ns.find("ConfigMap.", "x"), None);
    // OLM installs a bundle with an invalid sample of such a kind, because it never sends the sample.
    assert_eq!(ns.find("Role.own.test", "x"), None);
    assert!(events(&ns, "ObjectLeftOut")[0].starts_with("Role x of own.test/v1"));

    let ns = cluster.namespace("unserved");
    let _server =
        ns.serve(&Catalog::of(&[a1().object(custom("absent.test", "Service", json!(1)))]));
    ns.subscribe("a");
    wait_blocked(&ns, "a.v1.0.0", "Failed", &["does not serve Service in absent.test/v1"]);
}
