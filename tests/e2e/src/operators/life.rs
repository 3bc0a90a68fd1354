//! A CSV's way from Pending to its deletion.

use super::*;

fn deployment(csv: &mut Value) -> &mut Value {
    &mut csv["spec"]["install"]["spec"]["deployments"][0]["spec"]
}

/// Reports 1 and 2. The cluster is the test's own, so that every request in it is about this operator.
#[test]
fn copies_are_written_once_and_an_idle_cluster_gets_no_request_even_after_a_restart() {
    let cluster = Cluster::on(plane(), |_| {});
    let tenants: Vec<_> = (0..20).map(|_| cluster.empty_namespace("tenant")).collect();
    let (ns, audit) = (cluster.empty_namespace("global"), cluster.audit());
    ns.operator_group(json!({}));
    let _server = install(
        &ns,
        &serving::with_webhook(Bundle::new("a", "1.0.0").owns("idle.test", "Thing"), "idle.test"),
    );
    for tenant in &tenants {
        wait_state(tenant, "a.v1.0.0", "Succeeded", "Copied", &ns.name);
        assert_eq!(
            audit.by("towline").iter().filter(|request| request.namespace == tenant.name).count(),
            2
        );
    }
    let settled = |what: &str, counts: &dyn Fn(&Request) -> bool| {
        let audit = cluster.audit();
        std::thread::sleep(QUIET);
        let sent: Vec<_> = audit
            .by("towline")
            .into_iter()
            .filter(|request| request.resource != "leases" && counts(request))
            .collect();
        println!("{what}: {sent:?}");
        sent.is_empty()
    };
    eventually("silence", || settled("settling", &|_| true).then_some(()));
    assert!(settled("idle", &|_| true));
    let metrics = cluster.towline.metrics();
    let has = |name: &str, words: &str| {
        metrics
            .lines()
            .any(|line| line.starts_with(name) && line.contains(words) && line.ends_with(" 1"))
    };
    assert!(
        has("csv_count", "") && has("csv_succeeded{", "a.v1.0.0") && !has("csv_abnormal", ""),
        "{metrics}"
    );

    assert!(cluster.towline.terminate().success());
    let audit = cluster.audit();
    cluster.towline.restart();
    eventually("the new process", || cluster.towline.metrics().find("csv_succeeded{"));
    consistently(QUIET, "no write", || {
        audit.writes_by("towline").iter().all(|write| write.resource == "leases")
    });

    // An edited copy and a deleted one are restored, and the OLMConfig removes them all.
    tenants[0].patch(CSV, "a.v1.0.0", json!({"spec": {"displayName": "edited"}}));
    tenants[1].delete(CSV, "a.v1.0.0");
    tenants[0].wait_field(CSV, "a.v1.0.0", "/spec/displayName", "a");
    wait_state(&tenants[1], "a.v1.0.0", "Succeeded", "Copied", "");
    let console = cluster.create_namespace("openshift");
    cluster.apply(object(
        "operators.coreos.com/v1",
        "OLMConfig",
        "cluster",
        json!({"spec": {"features": {"disableCopiedCSVs": true}}}),
    ));
    cluster.wait_condition("OLMConfig", "cluster", "DisabledCopiedCSVs", "True");
    wait_state(&console, "a.v1.0.0", "Succeeded", "Copied", "");
    assert_eq!(cluster.list(CSV).len(), 2);
    cluster.delete("OLMConfig", "cluster");
    wait_state(&tenants[2], "a.v1.0.0", "Succeeded", "Copied", "");
}

/// Report 3.
#[test]
fn an_upgrade_goes_on_when_the_new_crd_no_longer_serves_the_old_version() {
    let (ns, old) = (
        running().namespace("unserved"),
        Bundle::new("unserved", "1.0.0").owns("unserved.test", "Thing"),
    );
    let server = install(&ns, &old);
    let mut crd = crd("unserved.test", "Thing");
    let (mut first, mut second) =
        (crd["spec"]["versions"][0].clone(), crd["spec"]["versions"][0].clone());
    (first["served"], first["storage"], second["name"]) = (false.into(), false.into(), "v2".into());
    crd["spec"]["versions"] = json!([first, second]);
    ns.patch(CRD, "things.unserved.test", json!({"spec": {"versions": crd["spec"]["versions"]}}));
    wait_state(
        &ns,
        &old.name(),
        "Pending",
        "RequirementsNotMet",
        "things.unserved.test (CRD version not served)",
    );

    server.publish(&Catalog::of(&[
        old.clone(),
        Bundle::new("unserved", "2.0.0").replaces("1.0.0").owns_crd(crd),
    ]));
    ns.wait_installed("unserved", "unserved.v2.0.0");
    ns.wait_gone(CSV, &old.name());
}

/// Report 4.
#[test]
fn a_changed_selector_names_its_remedy_and_the_deployment_is_made_again_only_on_request() {
    let (ns, old) = (running().namespace("selector"), Bundle::new("selector", "1.0.0"));
    let server = install(&ns, &old);
    // Neither annotation may keep the Subscription from its upgrade.
    annotate(&ns, "Subscription", "selector", "towline.dev/recreate-deployments", Some("false"));
    annotate(&ns, "Subscription", "selector", "towline.dev/deployments", Some("selector: {}"));
    let before = ns.get("Deployment", "selector");
    let new = Bundle::new("selector", "2.0.0").replaces("1.0.0").edit_csv(|csv| {
        deployment(csv)["selector"]["matchLabels"] = json!({"name": "new"});
        deployment(csv)["template"]["metadata"]["labels"] = json!({"name": "new"});
    });
    server.publish(&Catalog::of(&[old, new]));
    wait_state(
        &ns,
        "selector.v2.0.0",
        "Failed",
        "InstallComponentFailed",
        "towline.dev/recreate-deployments=true",
    );
    let audit = running().audit();
    consistently(QUIET, "no request for it", || {
        !audit
            .by("towline")
            .iter()
            .any(|request| request.namespace == ns.name && request.resource == "deployments")
    });
    assert_eq!(ns.get("Deployment", "selector")["spec"], before["spec"]);

    annotate(&ns, "Subscription", "selector", "towline.dev/recreate-deployments", Some("true"));
    ns.wait_installed("selector", "selector.v2.0.0");
    assert_ne!(ns.get("Deployment", "selector")["metadata"]["uid"], before["metadata"]["uid"]);
}

/// Report 5, and each other thing that a CSV can wait for.
#[test]
fn a_pending_csv_names_what_it_lacks_and_starts_when_that_comes() {
    let ns = running().namespace("lacking");
    let bundle = Bundle::new("lacking", "1.0.0").edit_csv(|csv| {
        csv["spec"]["customresourcedefinitions"]["required"] = json!([{"name": "things.lacking.test", "version": "v1", "kind": "Thing"}]);
        csv["spec"]["nativeAPIs"] = json!([{"group": "", "version": "v1", "kind": "Pod"}, {"group": "lacking.test", "version": "v1", "kind": "Other"}]);
        csv["spec"]["minKubeVersion"] = "99.0.0".into();
    });
    let (csv, account) = (bundle.name(), object("v1", "ServiceAccount", "lacking", json!({})));
    let waits_for = |words: &str| {
        wait_state(&ns, &csv, "Pending", "RequirementsNotMet", &format!("waiting for {words}"))
    };
    apply_by_hand(&ns, &bundle);
    waits_for(
        "ClusterServiceVersion lacking.v1.0.0 (CSV version requirement not met: minKubeVersion (99.0.0)",
    );
    ns.patch(CSV, &csv, json!({"spec": {"minKubeVersion": "v1.20.0"}}));
    waits_for("CustomResourceDefinition things.lacking.test (CRD is not present)");
    ns.apply(crd("lacking.test", "Thing"));
    waits_for("Other v1.lacking.test (Native API does not exist)");
    ns.apply(crd("lacking.test", "Other"));
    waits_for("ServiceAccount lacking (Service account does not exist)");
    ns.apply(account);
    waits_for(
        "ServiceAccount lacking (Policy rule not satisfied for service account: namespaced rule:",
    );
    assert_eq!(ns.find("Deployment", "lacking"), None);
    grant(
        &ns,
        "Role",
        "by-hand",
        "lacking",
        &json!([{"apiGroups": ["*"], "resources": ["configmaps"], "verbs": ["*"]}]),
    );
    wait_succeeded(&ns, &csv);

    let planned = running().namespace("account");
    let _server = install(&planned, &Bundle::new("account", "1.0.0"));
    planned.delete("ServiceAccount", "account");
    wait_state(
        &planned,
        "account.v1.0.0",
        "Pending",
        "RequirementsNotMet",
        "ServiceAccount account (Service account does not exist)",
    );
    planned.apply(object("v1", "ServiceAccount", "account", json!({})));
    wait_succeeded(&planned, "account.v1.0.0");
}

/// Reports 10 and 11.
#[test]
fn edits_outlast_an_unavailable_pod_and_end_when_the_subscription_changes() {
    let (ns, csv) = (running().namespace("edits"), "edits.v1.0.0");
    let _server = install(
        &ns,
        &Bundle::new("edits", "1.0.0").edit_csv(|csv| {
            let containers = &mut deployment(csv)["template"]["spec"]["containers"];
            containers
                .as_array_mut()
                .unwrap()
                .push(json!({"name": "proxy", "image": "localhost/proxy"}));
            let deployments = csv["spec"]["install"]["spec"]["deployments"].as_array_mut().unwrap();
            deployments.push(json!({"name": "second", "spec": deployments[0]["spec"]}));
        }),
    );
    ns.patch("Deployment", "edits", json!({"spec": {"replicas": 0, "template": {"metadata": {"annotations": {"restartedAt": "now"}}}}}));
    wait_state(
        &ns,
        csv,
        "Succeeded",
        "InstallSucceeded",
        "spec.replicas, spec.template.metadata.annotations.restartedAt",
    );
    let (edited, audit) = (template(&ns, "edits"), running().audit());
    annotate(&ns, "Deployment", "edits", FakeKubelet::PHASE, Some("Installing"));
    wait_state(
        &ns,
        csv,
        "Installing",
        "InstallWaiting",
        "Deployment edits to become ready: it is not available",
    );
    // As if it had waited for five minutes.
    ns.patch_status(CSV, csv, json!({"lastTransitionTime": "2020-01-01T00:00:00Z"}));
    wait_state(&ns, csv, "Failed", "InstallCheckFailed", "not ready after five minutes");
    eventually("its metric", || {
        let is_ours = |line: &str| {
            line.starts_with("csv_abnormal{")
                && line.contains(csv)
                && line.contains("InstallCheckFailed")
        };
        running().towline.metrics().lines().any(is_ours).then_some(())
    });
    annotate(&ns, "Deployment", "edits", FakeKubelet::PHASE, None);
    wait_succeeded(&ns, csv);
    assert_eq!(template(&ns, "edits"), edited);
    assert!(
        !audit
            .writes_by("towline")
            .iter()
            .any(|write| write.namespace == ns.name && write.resource == "deployments")
    );

    let config =
        json!({"resources": {"limits": {"cpu": "0.5"}}, "selector": {"matchLabels": {"a": "b"}}});
    ns.patch("Subscription", "edits", json!({"spec": {"config": config}}));
    eventually("a warning", || {
        ns.list("Event").into_iter().find(|event| event["reason"] == "SelectorIgnored")
    });
    ns.wait_field(CSV, csv, "/status/message", "install strategy completed with no errors");
    let limits = || {
        [0, 1].map(|index| {
            text(&template(&ns, "edits")["spec"]["containers"][index], "/resources/limits/cpu")
                .to_owned()
        })
    };
    assert_eq!(limits(), ["500m", "500m"]);
    ns.wait_field(
        "Deployment",
        "second",
        "/spec/template/spec/containers/0/resources/limits/cpu",
        "500m",
    );

    let overrides =
        |text: &str| annotate(&ns, "Subscription", "edits", "towline.dev/deployments", Some(text));
    overrides(
        "edits:\n  replicas: 3\n  containers:\n    proxy: {resources: {limits: {cpu: 2}}, args: [--v=4]}\n",
    );
    eventually_eq(["500m", "2"], limits);
    let spec = ns.get("Deployment", "edits")["spec"].take();
    assert_eq!(
        (&spec["replicas"], &spec["template"]["spec"]["containers"][1]["args"]),
        (&json!(3), &json!(["--v=4"]))
    );
    overrides("edits: {containers: {porxy: {args: []}}}");
    wait_state(
        &ns,
        csv,
        "Failed",
        "InstallComponentFailed",
        "has no container porxy; it has operator, proxy",
    );
    assert_eq!(ns.get("Deployment", "edits")["spec"], spec);
    overrides("");
    wait_succeeded(&ns, csv);

    ns.delete("Deployment", "edits");
    ns.wait("Deployment", "edits", |_| true);
}

#[test]
fn an_operator_holds_back_its_upgrade_until_it_or_an_administrator_allows_it() {
    let (ns, chain) = (running().namespace("busy"), Bundle::chain("busy", &["1.0.0", "2.0.0"]));
    let server = install(&ns, &chain[0]);
    let said = |status: &str| json!([{"type": "Upgradeable", "status": status, "reason": "Busy", "message": "it migrates", "lastTransitionTime": "2026-01-01T00:00:00Z"}]);
    ns.wait("OperatorCondition", "busy.v1.0.0", |_| true);
    let written = ns.patch(
        "OperatorCondition",
        "busy.v1.0.0",
        json!({"spec": {"conditions": said("False")}}),
    );
    ns.wait_field(
        "OperatorCondition",
        "busy.v1.0.0",
        "/status/conditions/0/observedGeneration",
        written["metadata"]["generation"].clone(),
    );
    server.publish(&Catalog::of(&chain));
    wait_state(&ns, "busy.v2.0.0", "Pending", "OperatorConditionNotUpgradeable", "it migrates");
    assert_eq!(template(&ns, "busy")["spec"]["containers"][0]["image"], "localhost/busy:1.0.0");
    ns.patch("OperatorCondition", "busy.v1.0.0", json!({"spec": {"overrides": said("True")}}));
    ns.wait_installed("busy", "busy.v2.0.0");
}

#[test]
fn each_version_of_a_chain_runs_in_turn_and_a_failed_one_is_passed_only_by_failing_forward() {
    let ns = running().namespace("turns");
    let chain: Vec<_> = Bundle::chain("turns", &["1.0.0", "2.0.0", "3.0.0"])
        .into_iter()
        .map(without_permissions)
        .collect();
    apply_by_hand(&ns, &chain[0]);
    wait_succeeded(&ns, "turns.v1.0.0");
    apply_by_hand(
        &ns,
        &chain[1].clone().edit_csv(|csv| {
            deployment(csv)["template"]["spec"]["containers"][0]["name"] = "Not Valid".into()
        }),
    );
    wait_state(
        &ns,
        "turns.v2.0.0",
        "Failed",
        "InstallComponentFailed",
        "spec.template.spec.containers[0].name",
    );
    apply_by_hand(&ns, &chain[2]);
    wait_state(&ns, "turns.v3.0.0", "Pending", "RequirementsUnknown", "waiting for turns.v2.0.0");
    wait_state(&ns, "turns.v1.0.0", "Replacing", "BeingReplaced", "turns.v2.0.0");
    let uid = ns.get("Deployment", "turns")["metadata"]["uid"].take();

    ns.patch(
        "OperatorGroup",
        "group",
        json!({"spec": {"upgradeStrategy": "TechPreviewUnsafeFailForward"}}),
    );
    wait_succeeded(&ns, "turns.v3.0.0");
    ns.wait_gone(CSV, "turns.v2.0.0");
    assert_eq!(
        (ns.find(CSV, "turns.v1.0.0"), &ns.get("Deployment", "turns")["metadata"]["uid"]),
        (None, &uid)
    );
}

/// Reports 12 and 13.
#[test]
fn a_deleted_operator_stays_deleted_and_a_command_finishes_what_no_controller_does() {
    let cluster = Cluster::on(plane(), |_| {});
    let bundle = |package: &str| {
        Bundle::new(package, "1.0.0").owns(&format!("{package}.test"), "Thing").edit_csv(|csv| {
            csv["spec"]["install"]["spec"]["clusterPermissions"] =
                csv["spec"]["install"]["spec"]["permissions"].clone();
        })
    };
    let (first, second) = (cluster.namespace("first"), cluster.namespace("second"));
    let _servers = [install(&first, &bundle("a")), install(&second, &bundle("b"))];
    let operator = format!("a.{}", first.name);
    first.delete("Subscription", "a");
    first.delete(CSV, "a.v1.0.0");
    cluster.wait_field(
        "Operator",
        &operator,
        "/status/components/refs",
        json!([{"apiVersion": "apiextensions.k8s.io/v1", "kind": CRD, "name": "things.a.test"}]),
    );
    cluster.delete("Operator", &operator);
    consistently(QUIET, "it stays deleted", || cluster.find("Operator", &operator).is_none());

    assert!(cluster.towline.terminate().success());
    cluster.delete("Namespace", &second.name);
    second.wait(CSV, "b.v1.0.0", |csv| csv["metadata"]["deletionTimestamp"].is_string());
    let finish = |flags: &[&str]| {
        crate::fleet::cli(&cluster, &[&["finish-deletions"], flags].concat()).stdout
    };
    assert_eq!(
        finish(&["--dry-run"]),
        format!("would finish deleting {CSV} {}/b.v1.0.0\n", second.name)
    );
    assert_eq!(cluster.select("ClusterRole", "olm.owner=b.v1.0.0").len(), 1);
    assert!(finish(&[]).starts_with("finished deleting"));
    assert_eq!(
        (second.find(CSV, "b.v1.0.0"), cluster.select("ClusterRole", "olm.owner=b.v1.0.0")),
        (None, Vec::new())
    );
}

#[test]
fn two_namespaces_whose_operators_share_a_name_that_is_cut_agree_on_its_status() {
    let (package, homes) =
        ("p".repeat(50), ["a-long-namespace"; 2].map(|label| running().namespace(label)));
    let _servers = homes.each_ref().map(|ns| install(ns, &Bundle::new(&package, "1.0.0")));
    let (name, lists) = (format!("{package}.a-long-names"), |operator: &Value| {
        operator.to_string().matches("\"Deployment\"").count()
    });
    running().wait("Operator", &name, |operator| lists(operator) == 2);
    let version = || running().get("Operator", &name)["metadata"]["resourceVersion"].take();
    eventually("a steady status", || {
        let before = version();
        std::thread::sleep(QUIET);
        (version() == before).then_some(())
    });
}
