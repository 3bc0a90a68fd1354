//! Cluster-scoped objects that several installations, or several packages, ship.

use towline_testbed::prelude::*;

use super::*;

fn with_fields(crd: &Value, fields: &[&str]) -> Value {
    let fields = fields.iter().map(|&field| (field, json!({"type": "string"})));
    declaring(crd.clone(), &fields.collect())
}

#[test]
fn an_older_install_leaves_what_a_newer_one_shares() {
    let [first, second, third] =
        ["first", "second", "third"].map(|label| isolated().namespace(label));
    let common = &first.name;
    let bundle = |version: &str| {
        let rules = json!([{"apiGroups": [""], "resources": ["pods"], "resourceNames": [version], "verbs": ["get"]}]);
        let class = json!({
            "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": common},
            "value": 1, "description": version,
        });
        Bundle::new(common, version)
            .object(object("ClusterRole", common, json!({"rules": rules})))
            .object(class)
    };
    for (ns, version, expected) in
        [(&first, "3.0.0", "3.0.0"), (&second, "2.0.0", "3.0.0"), (&third, "4.0.0", "4.0.0")]
    {
        let _server = install(ns, common, bundle(version));
        assert_eq!(ns.get("ClusterRole", common)["rules"][0]["resourceNames"], json!([expected]));
        assert_eq!(ns.get("PriorityClass", common)["description"], expected);
    }
    assert_eq!(events(&second, "NewerObjectKept").len(), 2);
}

#[test]
fn the_upgrade_graph_says_whose_crd_is_newer() {
    let [moving, staying, late] =
        ["moving", "staying", "late"].map(|label| isolated().namespace(label));
    let crd = things(&moving, &["v1"]);
    let old = Bundle::new("a", "1.0.3").owns_crd(with_fields(&crd, &["old"]));
    let new = Bundle::new("a", "1.0.3-7-gabcdef0").replaces("1.0.3");
    let new = new.owns_crd(with_fields(&crd, &["new", "old"]));
    let servers = [&moving, &staying].map(|ns| install(ns, "a", old.clone()));
    servers[0].publish(&Catalog::of(&[old.clone(), new.clone()]));
    wait_complete(&moving, &new.name());
    assert_eq!(declared(&moving, &crd), ["new", "old"]);
    let _server = install(&late, "a", old);
    assert_eq!(declared(&late, &crd), ["new", "old"]);
}

#[test]
fn an_upgrade_hands_its_crd_to_a_package_that_it_requires() {
    let ns = isolated().namespace("handed-over");
    let old = a1().owns_crd(things(&ns, &["v1", "v2"]));
    let server = install(&ns, "a", old.clone());
    let crd = things(&ns, &["v2"]);
    server.publish(&Catalog::of(&[
        old,
        a2().replaces("1.0.0").requires_package("b", ">=1.0.0"),
        Bundle::new("b", "1.0.0").owns_crd(crd.clone()),
    ]));
    for csv in ["a.v2.0.0", "b.v1.0.0"] {
        wait_complete(&ns, csv);
        ns.wait_field(CSV, csv, "/status/phase", "Succeeded");
    }
    assert_eq!(ns.get(CRD, name(&crd))["spec"]["versions"], crd["spec"]["versions"]);
}

#[test]
fn only_a_crds_own_package_may_erase_a_stored_field() {
    for is_installed_by_hand in [false, true] {
        let [home, other] = ["home", "other"].map(|label| isolated().namespace(label));
        let crd = things(&home, &["v1"]);
        let (full, lacking) =
            (with_fields(&crd, &["backup", "size"]), with_fields(&crd, &["size"]));
        let first = Bundle::new("p", "1.0.0").owns_crd(full.clone());
        let server = if is_installed_by_hand {
            home.apply_all([full]);
            None
        } else {
            Some(install(&home, "p", first.clone()))
        };
        let spec = json!({"backup": "daily", "size": "1"});
        let path = create_thing(&home, "thing", &spec);

        // Being installed alongside the CRD does not make it the other package's own.
        let copies = Bundle::chain("q", &["1.0.0", "2.0.0"]);
        let copies: Vec<_> =
            copies.into_iter().map(|bundle| bundle.owns_crd(lacking.clone())).collect();
        let others_server = install(&other, "q", copies[0].clone());
        others_server.publish(&Catalog::of(&copies));
        wait_complete(&other, "q.v2.0.0");
        assert_eq!(declared(&home, &crd), ["backup", "size"]);
        assert_eq!(home.try_get(&path).unwrap()["spec"], spec);
        let kept = &events(&other, "CRDKept")[0];
        assert!(kept.ends_with(&format!("spec.backup of Thing {}/thing", home.name)), "{kept}");

        if let Some(server) = server {
            let second = Bundle::new("p", "2.0.0").replaces("1.0.0").owns_crd(lacking);
            server.publish(&Catalog::of(&[first, second]));
            wait_complete(&home, "p.v2.0.0");
            assert_eq!(declared(&home, &crd), ["size"]);
        }
    }
}

#[test]
fn a_crd_whose_annotations_are_full_takes_another_installation() {
    let [first, second] = ["recorded", "one-more"].map(|label| isolated().namespace(label));
    let crd = things(&first, &["v1"]);
    let _first = install(&first, "a", a2().owns_crd(with_fields(&crd, &["new"])));
    // Padding fills the annotations, as installations in thousands of namespaces would.
    let annotations = &first.get(CRD, name(&crd))["metadata"]["annotations"];
    let entries = annotations.as_object().unwrap().iter();
    let used: usize = entries.map(|(key, value)| key.len() + value.as_str().unwrap().len()).sum();
    let padding = "p".repeat((256 << 10) - used - 20);
    first.patch(CRD, name(&crd), json!({"metadata": {"annotations": {"padding": padding}}}));

    let _second = install(&second, "a", a1().owns_crd(with_fields(&crd, &["old"])));
    // The first installation has lost its annotation, and still counts as the newer.
    let third = isolated().namespace("after-that");
    let _third = install(&third, "a", a1().owns_crd(with_fields(&crd, &["old"])));
    assert_eq!(declared(&first, &crd), ["new"]);
    assert_eq!(first.get(CRD, name(&crd))["metadata"]["annotations"]["padding"], padding);
}
