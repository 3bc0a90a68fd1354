//! The order of steps, what they wait for, and what `Complete` means.

use base64::prelude::{BASE64_STANDARD, Engine};
use towline_testbed::prelude::*;

use super::*;

#[test]
fn a_token_secret_listed_before_its_account_installs_thirty_times() {
    let bundle = a1().object(token_secret("token", "metrics")).object(object(
        "ServiceAccount",
        "metrics",
        json!({}),
    ));
    let (audit, server) = (shared().audit(), Catalog::of(&[bundle]).serve());
    let all: Vec<Namespace> = (0..30).map(|_| shared().namespace("token")).collect();
    for ns in &all {
        ns.catalog_source("catalog", json!({"sourceType": "grpc", "address": server.address}));
        ns.subscribe("a");
    }
    let mut tokens = Vec::new();
    for ns in &all {
        ns.wait_plan("a.v1.0.0", "Complete");
        // The token controller is done with the Secret once it has filled it.
        let secret = ns.wait("Secret", "token", |secret| secret["data"]["token"].is_string());
        assert_eq!(
            secret["metadata"]["ownerReferences"][0]["uid"],
            ns.get(CSV, "a.v1.0.0")["metadata"]["uid"]
        );
        let token = BASE64_STANDARD.decode(text(&secret, "/data/token")).unwrap();
        tokens.push(String::from_utf8(token).unwrap());
        // Otherwise Towline would keep dialling the catalog while the other tests run.
        ns.delete("CatalogSource", "catalog");
    }
    let tokens: Vec<&str> = tokens.iter().map(String::as_str).collect();
    assert_undisclosed(&shared().towline.log(), &tokens);
    let ours = |request: &Request| {
        request.resource == "secrets" && all.iter().any(|ns| ns.name == request.namespace)
    };
    let requests: Vec<Request> = audit.requests().into_iter().filter(ours).collect();
    assert_eq!(requests.iter().filter(|request| request.code == 201).count(), 30);
    assert_eq!(requests.iter().filter(|request| request.verb.starts_with("delete")).count(), 0);
}

#[test]
fn a_token_secret_waits_for_its_account_and_what_is_deleted_meanwhile_is_made_again() {
    let ns = shared().namespace("waits");
    let bundle = a1().object(token_secret("token", "late")).object(object(
        "ConfigMap",
        "settings",
        json!({}),
    ));
    let _server = ns.serve(&Catalog::of(&[bundle]));
    ns.subscribe("a");
    let plan = wait_blocked(&ns, "a.v1.0.0", "Installing", &["ServiceAccount late"]);
    assert_eq!(step(&plan, "BundleSecret")["status"], "WaitingForApi");
    assert_eq!(
        step(&plan, "RoleBinding")["status"],
        "Created",
        "the operator may be what makes the account"
    );
    assert_eq!(ns.find("Secret", "token"), None);

    ns.delete("ConfigMap", "settings");
    ns.create(object("ServiceAccount", "late", json!({})));
    ns.wait_plan("a.v1.0.0", "Complete");
    assert_eq!(owners(&ns.get("ConfigMap", "settings")), ["a.v1.0.0"]);
    assert_eq!(owners(&ns.get("Secret", "token")), ["a.v1.0.0"]);

    let mut log = shared().towline.json_log();
    log.retain(|line| {
        line["message"] == "step" && line["plan"] == name(&plan) && line["name"] == "token"
    });
    let transitions: Vec<_> =
        log.iter().map(|line| (text(line, "/from"), text(line, "/to"))).collect();
    assert_eq!(transitions, [("Unknown", "WaitingForApi"), ("WaitingForApi", "Created")]);
    assert!(log.iter().all(|line| text(line, "/resource_version").parse::<u64>().is_ok()));
}

#[test]
fn a_csv_deleted_during_its_install_comes_back_with_all_that_it_owned() {
    let ns = shared().namespace("recreated");
    let _server = ns.serve(&Catalog::of(&[a1().object(token_secret("token", "late"))]));
    ns.subscribe("a");
    wait_blocked(&ns, "a.v1.0.0", "Installing", &["ServiceAccount late"]);
    let first = ns.get(CSV, "a.v1.0.0");
    ns.delete(CSV, "a.v1.0.0");
    ns.create(object("ServiceAccount", "late", json!({})));
    ns.wait_plan("a.v1.0.0", "Complete");
    let uid = &ns.get(CSV, "a.v1.0.0")["metadata"]["uid"];
    assert_ne!(*uid, first["metadata"]["uid"]);
    for owned in [ns.get("ServiceAccount", "a"), ns.get("Secret", "token"), planned_role(&ns)] {
        assert!(
            items(&owned["metadata"]["ownerReferences"]).iter().any(|owner| owner["uid"] == *uid),
            "{owned}"
        );
    }
}

#[test]
fn an_install_writes_in_stages_and_within_its_budget() {
    let ns = by_hand().namespace("stages").with_group_status();
    let cluster_wide = |csv: &mut Value| {
        let install = &mut csv["spec"]["install"]["spec"];
        install["clusterPermissions"] = install["permissions"].clone();
    };
    let bundle = Bundle::new(&ns.name, "1.0.0").edit_csv(cluster_wide);
    let bundle = bundle
        .object(object("ConfigMap", "settings", json!({})))
        .owns(&format!("{}.test", ns.name), "Thing");
    let _server = ns.serve(&Catalog::of(std::slice::from_ref(&bundle)));
    ns.wait_catalog("catalog", "READY");
    let audit = by_hand().audit();
    ns.subscribe(&ns.name);
    assert_eq!(items(&ns.wait_plan(&bundle.name(), "Complete")["status"]["plan"]).len(), 8);
    ns.mark_installed(&ns.name, &bundle.name());

    let mut writes = changes(&audit, &ns);
    writes.sort_by(|a, b| a.time.cmp(&b.time));
    let order: Vec<_> =
        writes.iter().map(|write| write.resource.replace("clusterrole", "role")).collect();
    let expected = "customresourcedefinitions clusterserviceversions serviceaccounts configmaps roles roles rolebindings rolebindings";
    assert_eq!(order.join(" "), expected);
    let requests: Vec<_> = audit
        .by("towline")
        .into_iter()
        .filter(|request| request.uri.contains(&ns.name))
        .map(|request| request.verb + " " + &request.uri)
        .collect();
    assert!(requests.len() <= 32, "{} requests: {requests:#?}", requests.len());
}

#[test]
fn large_bundles_make_small_plans() {
    let ns = shared().namespace("large");
    let mut random = fastrand::Rng::with_seed(17);
    let mut noise = |size: usize| {
        BASE64_STANDARD.encode((0..size / 4 * 3).map(|_| random.u8(..)).collect::<Vec<_>>())
    };
    let mut bundles: Vec<Bundle> = ["a", "b", "c"]
        .map(|package| {
            Bundle::new(package, "1.0.0").object(object(
                "ConfigMap",
                package,
                json!({"data": {"k": noise(700 << 10)}}),
            ))
        })
        .into();
    let many = Bundle::new("many", "1.0.0").property("example.com/large", noise(20 << 10).into());
    bundles.push((0..96).fold(many, |bundle, n| {
        bundle.object(object("ConfigMap", &format!("many-{n}"), json!({})))
    }));
    let _server = ns.serve(&Catalog::of(&bundles));
    for package in ["a", "b", "c", "many"] {
        ns.subscribe(package);
    }
    for bundle in &bundles {
        assert!(ns.wait_plan(&bundle.name(), "Complete").to_string().len() < 100 << 10);
    }
    assert_eq!(ns.select("ConfigMap", "olm.managed=true").len(), 99);
}

#[test]
fn a_bundle_that_cannot_be_installed_names_its_file_and_writes_nothing() {
    let mut old_crd = crd("old.test", "Old");
    old_crd["apiVersion"] = "apiextensions.k8s.io/v1beta1".into();
    for (manifest, words) in [
        (object("Pod", "stray", json!({})), ["Pod", "may not hold"]),
        (old_crd, ["v1beta1", "newer version"]),
    ] {
        let (ns, audit) = (shared().namespace("unfit"), shared().audit());
        let _server = ns.serve(&Catalog::of(&[a1().object(manifest)]));
        ns.subscribe("a");
        wait_blocked(&ns, "a.v1.0.0", "Failed", &words);
        ns.wait_condition("Subscription", "a", "InstallPlanFailed", "True");
        assert_eq!(changes(&audit, &ns).len(), 0);
    }
}

#[test]
fn a_plan_resumes_when_a_missing_api_arrives_and_unknown_fields_are_dropped() {
    let ns = isolated().namespace("api");
    let monitor = json!({
        "apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor", "metadata": {"name": "m"},
        "spec": {"jobLabel": "a\u{85}b\u{7f}", "typo": 1},
    });
    let service = object(
        "Service",
        "s",
        json!({"spec": {"ports": [{"port": 80, "typo": 1}]}, "status": {"loadBalancer": {}}}),
    );
    let _server = ns.serve(&Catalog::of(&[a1().object(monitor).object(service)]));
    ns.subscribe("a");
    wait_blocked(
        &ns,
        "a.v1.0.0",
        "Failed",
        &["does not serve ServiceMonitor in monitoring.coreos.com/v1"],
    );
    assert_eq!(ns.find(CSV, "a.v1.0.0"), None);

    let mut api = crd("monitoring.coreos.com", "ServiceMonitor");
    let spec = json!({"type": "object", "properties": {"jobLabel": {"type": "string"}}});
    api["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": spec}});
    ns.apply(api);
    ns.wait_installed("a", "a.v1.0.0");
    assert_eq!(ns.get("ServiceMonitor", "m")["spec"], json!({"jobLabel": "a\u{85}b\u{7f}"}));
    assert_eq!(ns.get("Service", "s")["spec"]["ports"][0]["port"], 80);
}

#[test]
fn a_warning_from_the_api_server_becomes_an_event() {
    let ns = shared().namespace("warned");
    let spec = json!({"clusterIP": "None", "sessionAffinity": "ClientIP", "ports": [{"port": 80}]});
    let metadata = json!({"annotations": {"service.kubernetes.io/topology-aware-hints": "auto"}});
    let _server = ns.serve(&Catalog::of(&[a1().object(object(
        "Service",
        "s",
        json!({"metadata": metadata, "spec": spec}),
    ))]));
    ns.subscribe("a");
    let plan = ns.wait_plan("a.v1.0.0", "Complete");
    let events = ns.list("Event.");
    let event = events.iter().find(|event| event["reason"] == "AppliedWithWarnings").unwrap();
    assert_eq!(event["involvedObject"]["name"], name(&plan));
    assert!(text(event, "/message").contains("Service s"), "{event}");
}

#[test]
fn an_approved_plan_waits_for_exactly_one_operator_group() {
    let ns = shared().namespace("groups");
    let _server = ns.serve(&Catalog::of(&[a1()]));
    ns.subscribe_with("a", json!({"installPlanApproval": "Manual"}));
    let plan = ns.wait_plan("a.v1.0.0", "RequiresApproval");
    ns.delete("OperatorGroup", "group");
    ns.wait_condition("Subscription", "a", "ResolutionFailed", "True");
    ns.approve(&plan);
    let plan = wait_blocked(&ns, "a.v1.0.0", "Installing", &["no OperatorGroup"]);
    assert_eq!(condition(&plan, "Installed")["reason"], "InstallCheckFailed");
    ns.operator_group(json!({"targetNamespaces": [ns.name]}));
    ns.wait_installed("a", "a.v1.0.0");
}
