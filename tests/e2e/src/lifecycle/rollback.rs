//! Rollbacks after an upgrade that has finished, and the refusals.

use super::*;

/// These also run beside upstream's olm-operator.
pub(super) const CASES: [fn(&Cluster); 3] = [there_and_back, converted_storage, other_refusals];

#[test]
fn a_rollback_pulls_the_old_bundle_by_digest_keeps_users_data_and_can_be_taken_back() {
    there_and_back(shared());
}

#[test]
fn a_rollback_is_refused_if_the_old_version_could_not_read_what_is_stored() {
    converted_storage(shared());
}

#[test]
fn a_rollback_is_refused_for_a_dependent_a_pin_an_operators_veto_or_a_first_install() {
    other_refusals(shared());
}

#[test]
fn an_upgrade_that_has_made_no_csv_is_only_banned_and_no_annotation_makes_one_a_rollback() {
    let cluster = shared();
    let ns = cluster.namespace("abandon");
    let mut bundles = Bundle::chain("a", &["1.0.0", "2.0.0"]);
    bundles.push(Bundle::new("a", "3.0.0").replaces("2.0.0").object(object(
        "v1",
        "Service",
        "bad",
        json!({"spec": {"ports": [{"port": 0}]}}),
    )));
    let server = ns.serve(&Catalog::of(&bundles));
    ns.subscribe_with("a", json!({"startingCSV": "a.v1.0.0"}));
    let failed = ns.wait_plan("a.v3.0.0", "Failed");
    ns.wait_field(
        "Subscription",
        "a",
        "/status/installPlanRef/name",
        text(&failed, "/metadata/name"),
    );
    wait_alone(&ns, "a.v2.0.0");
    assert!(done(cluster, &ns, "rollback a --wait").contains("from a.v3.0.0 to a.v2.0.0"));
    says(&ns, "a", "UpgradeHeld", "VersionLimit");

    ns.patch("Subscription", "a", json!({"spec": {"installPlanApproval": "Manual"}}));
    bundles.push(Bundle::new("a", "4.0.0").replaces("2.0.0").skips(&["3.0.0"]));
    server.publish(&Catalog::of(&bundles));
    let plan = text(&ns.wait_plan("a.v4.0.0", "RequiresApproval"), "/metadata/name").to_owned();
    let forged = json!({"metadata": {"annotations": {"towline.dev/rolls-back": "a.v2.0.0"}}, "spec": {"approved": true}});
    ns.patch("InstallPlan", &plan, forged);
    consistently(QUIET, "the upgrade does not run", || phases(&ns) == ["a.v2.0.0 Succeeded"]);
}

/// A CRD whose objects have these fields in their spec, and no others.
fn crd_with(group: &str, kind: &str, fields: &[&str]) -> Value {
    let (mut crd, fields) =
        (crd(group, kind), fields.iter().map(|field| (*field, json!({"type": "string"}))));
    let spec = json!({"type": "object", "properties": fields.collect::<Value>()});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": spec}});
    crd
}

fn there_and_back(cluster: &Cluster) {
    let (ns, registry) = (cluster.namespace("back"), MockRegistry::start());
    let fill = |bundle: Bundle, fields: &[&str]| {
        let bundle =
            with_cluster_permissions(bundle).owns_crd(crd_with("back.test", "Crate", fields));
        let bundle = bundle.object(object("v1", "Secret", "login", json!({})));
        let image = registry.push(&format!("a:{}", bundle.name()), &OciImage::bundle(&bundle));
        bundle.image(&image)
    };
    let first = fill(Bundle::new("a", "1.0.0"), &["name"]);
    let second = fill(
        Bundle::new("a", "2.0.0").replaces("1.0.0").owns("back.test", "Pallet"),
        &["name", "size"],
    );
    let server = ns.serve(&Catalog::of(&[first, second.clone()]));
    ns.subscribe_with("a", json!({"startingCSV": "a.v1.0.0", "config": config()["config"]}));
    wait_alone(&ns, "a.v2.0.0");
    ns.patch("Secret", "login", json!({"stringData": {"password": "theirs"}}));
    let (secret, spec) = (ns.get("Secret", "login"), json!({"name": "one", "size": "large"}));
    ns.apply(object("back.test/v1", "Crate", "one", json!({"spec": spec})));
    ns.apply(object("back.test/v1", "Pallet", "one", json!({})));

    // Only the record knows the old bundle now, and its tag has moved.
    server.publish(&Catalog::of(&[second]));
    ns.delete("InstallPlan", text(&ns.wait_plan("a.v1.0.0", "Complete"), "/metadata/name"));
    registry.push("a:a.v1.0.0", &OciImage::bundle(&Bundle::new("a", "1.0.0").phase("Failed")));
    eventually("the new catalog", || {
        let info = run(cluster, &ns, "info a");
        (info.stdout.contains("a.v2.0.0") && !info.stdout.contains("1.0.0")).then_some(())
    });
    let before = versions(&ns);
    assert_eq!(run(cluster, &ns, "rollback a --dry-run -o json").json()["to"], "a.v1.0.0");
    assert_eq!(versions(&ns), before);
    assert!(done(cluster, &ns, "rollback a --wait").ends_with("a.v1.0.0 succeeded\n"));
    wait_alone(&ns, "a.v1.0.0");
    says(&ns, "a", "RolledBack", "Succeeded");
    assert!(says(&ns, "a", "UpgradeHeld", "VersionLimit").contains(ROLLBACK_FROM));
    consistently(QUIET, "the users' data stays", || {
        let now = ns.get("Secret", "login");
        (&now["metadata"]["uid"], &now["data"]) == (&secret["metadata"]["uid"], &secret["data"])
            && ns.get("Crate", "one")["spec"] == spec
            && ns.list("Pallet").len() == 1
            && has_config(&ns, "a")
    });

    refused(cluster, &ns, "rollback a", &["has left 2.0.0 for a.v1.0.0 already"]);

    annotate(&ns, "a", json!({ROLLBACK_FROM: null}));
    wait_alone(&ns, "a.v2.0.0");
    ns.wait("Subscription", "a", |own| condition(own, "RolledBack").is_null());
    assert_eq!(ns.get("Secret", "login")["data"], secret["data"]);
}

fn converted_storage(cluster: &Cluster) {
    let ns = cluster.namespace("converted");
    let mut newer = crd("converted.test", "Map");
    let mut v2 = newer["spec"]["versions"][0].clone();
    (v2["name"], newer["spec"]["versions"][0]["storage"]) = ("v2".into(), false.into());
    newer["spec"]["versions"].as_array_mut().unwrap().push(v2);
    let service =
        json!({"service": {"namespace": ns.name, "name": "a-service", "path": "/convert"}});
    newer["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": service}});
    let bundles = [
        Bundle::new("a", "1.0.0").owns("converted.test", "Map"),
        Bundle::new("a", "2.0.0").replaces("1.0.0").owns_crd(newer),
    ];
    let _server = ns.serve(&Catalog::of(&bundles));
    ns.subscribe_with("a", json!({"startingCSV": "a.v1.0.0"}));
    wait_alone(&ns, "a.v2.0.0");
    refused(cluster, &ns, "rollback a", &["maps.converted.test", "v2"]);

    let audit = cluster.audit();
    annotate(&ns, "a", json!({ROLLBACK_FROM: "2.0.0"}));
    let message = says(&ns, "a", "RolledBack", "ObjectsRefused");
    assert!(message.contains("maps.converted.test") && message.contains("v2"), "{message}");
    let mut writes = audit.writes_by("towline");
    writes.retain(|write| {
        (write.namespace == ns.name || write.name == "maps.converted.test")
            && !["subscriptions/status", "events"].contains(&&*write.resource)
            && !write.uri.contains("dryRun")
            && !write.runs_operator()
    });
    assert!(writes.is_empty(), "{writes:?}");
    // Its webhook has no server, which would hold up the garbage collector.
    ns.delete(CRD, "maps.converted.test");
}

fn other_refusals(cluster: &Cluster) {
    let ns = cluster.namespace("stay");
    let mut bundles = Bundle::chain("a", &["1.0.0", "2.0.0"]);
    bundles.push(Bundle::new("b", "1.0.0").requires_package("a", ">=2.0.0"));
    let _server = ns.serve(&Catalog::of(&bundles));
    ns.subscribe_with("a", json!({"startingCSV": "a.v1.0.0"}));
    wait_alone(&ns, "a.v2.0.0");
    ns.subscribe("b");
    ns.wait_installed("b", "b.v1.0.0");
    refused(cluster, &ns, "rollback a", &["b.v1.0.0"]);
    refused(cluster, &ns, "rollback b", &["replaces no earlier version"]);
    done(cluster, &ns, "uninstall b --wait");

    let is_refused = |words: &str| {
        eventually(words, || {
            run(cluster, &ns, "rollback a --dry-run").stderr.contains(words).then_some(())
        })
    };
    annotate(&ns, "a", json!({"towline.dev/version": ">=2.0.0"}));
    is_refused("a.v1.0.0 is ruled out");
    annotate(&ns, "a", json!({"towline.dev/version": null}));
    let veto = json!({"type": "Upgradeable", "status": "False", "reason": "Migrating", "message": "data is moving", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    ns.patch("OperatorCondition", "a.v2.0.0", json!({"spec": {"conditions": [veto]}}));
    is_refused("data is moving");

    // An order stands, and is carried out once its obstacle has gone.
    annotate(&ns, "a", json!({ROLLBACK_FROM: "2.0.0"}));
    says(&ns, "a", "RolledBack", "NotUpgradeable");
    let mut consent = veto;
    consent["status"] = "True".into();
    ns.patch("OperatorCondition", "a.v2.0.0", json!({"spec": {"conditions": [consent]}}));
    wait_alone(&ns, "a.v1.0.0");
}
