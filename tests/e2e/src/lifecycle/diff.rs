//! `towline diff` and `towline repair`.

use super::*;

#[test]
fn a_diff_shows_what_a_plan_changes_or_what_has_drifted_and_repair_restores_what_was_deleted() {
    let cluster = shared();
    let ns = cluster.namespace("diff");
    let fill = |bundle: Bundle, password: &str| {
        let secret = object("v1", "Secret", "login", json!({"stringData": {"password": password}}));
        let settings = object("v1", "ConfigMap", "settings", json!({"data": {"level": "1"}}));
        bundle
            .owns("diff.test", "Thing")
            .object(secret)
            .object(settings)
            .object(reader("diff-reader"))
    };
    let first = fill(Bundle::new("a", "1.0.0"), "hunter-one");
    let second = fill(Bundle::new("a", "2.0.0").replaces("1.0.0"), "hunter-two")
        .owns("diff.test", "Extra")
        .edit_csv(|csv| {
            let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]}]);
            csv["spec"]["install"]["spec"]["clusterPermissions"] =
                json!([{"serviceAccountName": "a", "rules": rules}]);
        });
    let server = ns.serve(&Catalog::of(std::slice::from_ref(&first)));
    ns.subscribe_with("a", json!({"installPlanApproval": "Manual"}));
    ns.approve(&ns.wait_plan("a.v1.0.0", "RequiresApproval"));
    ns.wait_plan("a.v1.0.0", "Complete");
    wait_alone(&ns, "a.v1.0.0");
    assert_eq!(
        done(cluster, &ns, "diff a"),
        "The live objects are as the bundle a.v1.0.0 has them.\n"
    );
    assert_eq!(run(cluster, &ns, "diff b").code, 2);

    ns.patch("ConfigMap", "settings", json!({"data": {"level": "9"}}));
    ns.delete("Secret", "login");
    ns.delete("ClusterRole", "diff-reader");
    let drift = run(cluster, &ns, "diff a");
    for line in [
        "Missing Secret login",
        "Missing ClusterRole diff-reader",
        "Changed ConfigMap settings",
        "- \"9\"",
        "+ \"1\"",
    ] {
        assert!(drift.code == 1 && drift.stdout.contains(line), "{line}: {drift:?}");
    }
    assert_eq!(
        run(cluster, &ns, "repair a --dry-run -o json").json()["restored"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert!(ns.find("Secret", "login").is_none());
    assert!(done(cluster, &ns, "repair a").contains("restored Secret login"));
    assert_eq!(ns.get("Secret", "login")["metadata"]["ownerReferences"][0]["name"], "a.v1.0.0");
    assert!(ns.find("ClusterRole", "diff-reader").is_some());
    assert_eq!(ns.get("ConfigMap", "settings")["data"]["level"], "9");

    server.publish(&Catalog::of(&[first, second]));
    let plan = ns.wait_plan("a.v2.0.0", "RequiresApproval");
    ns.wait_field(
        "Subscription",
        "a",
        "/status/installPlanRef/name",
        text(&plan, "/metadata/name"),
    );
    let upgrade = run(cluster, &ns, "diff a");
    let places = [
        "New permissions:",
        "list secrets",
        "CRDs:",
        "extras.diff.test",
        "Images:",
        "localhost/a:2.0.0",
        "Update Secret login",
    ]
    .map(|words| upgrade.stdout.find(words));
    assert!(upgrade.code == 1 && places[0].is_some() && places.is_sorted(), "{}", upgrade.stdout);
    let shown = upgrade.stdout + &run(cluster, &ns, "diff a -o json").stdout;
    // The second is the start of both passwords in Base64.
    assert!(!shown.contains("hunter") && !shown.contains("aHVudGVy"), "{shown}");
    assert!(
        run(cluster, &ns, "diff a --installed").stdout.contains("differ from the bundle a.v1.0.0")
    );
}
