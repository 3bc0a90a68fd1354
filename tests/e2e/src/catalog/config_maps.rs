//! `configmap` and `internal` catalogs, and how packageserver reaches them.

use tonic::Code;
use towline_testbed::prelude::*;

use super::packageserver::{head, in_cluster, serve_at};

/// A catalog of the package `a`, from 1.0.0 to `<newest>.0.0`.
pub(crate) fn config_map(newest: u32) -> Value {
    let csv = |major: u32| {
        let mut spec = json!({"version": format!("{major}.0.0"), "displayName": "A", "install": {"strategy": "deployment"}});
        spec["installModes"] = json!([{"type": "OwnNamespace", "supported": true}]);
        if major > 1 {
            spec["replaces"] = json!(format!("a.v{}.0.0", major - 1));
        }
        json!({"metadata": {"name": format!("a.v{major}.0.0")}, "spec": spec})
    };
    let data = json!({
        "clusterServiceVersions": json!((1..=newest).map(csv).collect::<Vec<_>>()).to_string(),
        "packages": format!("- packageName: a\n  channels:\n  - {{name: stable, currentCSV: a.v{newest}.0.0}}\n"),
    });
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "operators"}, "data": data})
}

/// Adds `owner` to an object's owners, as OLM does.
pub(crate) fn owned_by(mut object: Value, owner: &Value) -> Value {
    let mut owners = object["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
    owners.push(json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": false, "blockOwnerDeletion": false,
        "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
    }));
    object["metadata"]["ownerReferences"] = owners.into();
    object
}

#[test]
fn a_users_config_map_loses_its_catalog_source_as_an_owner() {
    let (cluster, _) = &*in_cluster();
    let ns = cluster.empty_namespace("owners");
    let source =
        ns.catalog_source("catalog", json!({"sourceType": "configmap", "configMap": "invalid"}));
    let other = ns.apply(config_map(1));
    let create = |name: &str, labels: Value| {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}, "data": {"packages": "- ["}});
        ns.create(owned_by(owned_by(object, &source), &other));
    };
    let owners = |name| {
        let owners = ns.get("ConfigMap", name)["metadata"]["ownerReferences"].take();
        owners
            .as_array()
            .unwrap()
            .iter()
            .map(|owner| text(owner, "/kind").to_owned())
            .collect::<Vec<_>>()
    };
    create("invalid", json!({}));
    eventually_eq(["ConfigMap"], || owners("invalid"));

    create("a-bundle-that-olm-unpacked", json!({"olm.managed": "true"}));
    create("named-earlier", json!({"olm.managed": "false"}));
    cluster.towline.restart();
    eventually_eq(["ConfigMap"], || owners("named-earlier"));
    assert_eq!(owners("a-bundle-that-olm-unpacked"), ["CatalogSource", "ConfigMap"]);
}

#[test]
fn a_config_map_catalog_installs_upgrades_and_outlives_a_bad_edit() {
    let ns = shared().namespace("config-map");
    ns.catalog_source("catalog", json!({"sourceType": "internal", "configMap": "operators"}));
    let absent = ns.wait_field("CatalogSource", "catalog", "/status/reason", "ConfigMapError");
    assert!(text(&absent, "/status/message").contains("does not exist"), "{absent}");
    ns.apply(config_map(1));
    ns.subscribe("a");
    ns.wait_installed("a", "a.v1.0.0");
    let labelled = ns.wait_field("ConfigMap", "operators", "/metadata/labels/olm.managed", "false");
    assert_eq!(labelled["metadata"]["ownerReferences"], Value::Null);

    let mut broken = config_map(1);
    broken["data"]["packages"] = json!("- [");
    ns.apply(broken);
    ns.wait_condition("CatalogSource", "catalog", "Degraded", "True");
    let stale = ns.get("CatalogSource", "catalog");
    let message = text(&stale, "/status/message");
    assert!(
        message.contains("packages: invalid YAML") && message.contains("last good catalog"),
        "{stale}"
    );
    assert_eq!(stale["status"]["connectionState"]["lastObservedState"], "READY");

    let mended = ns.apply(config_map(2));
    ns.wait_installed("a", "a.v2.0.0");
    let version = mended["metadata"]["resourceVersion"].clone();
    let source = ns.wait_field(
        "CatalogSource",
        "catalog",
        "/status/configMapReference/resourceVersion",
        version,
    );
    assert!(
        source["status"]["reason"].is_null() && source["status"]["registryService"].is_null(),
        "{source}"
    );
    assert_eq!(condition(&source, "PackageManifestsAvailable")["reason"], "NotInCluster");
}

/// Every write but a Lease's succeeds, and is answered with a timeout.
#[test]
fn lost_responses_make_no_more_objects_and_packageserver_is_served() {
    let plane = ControlPlane::start();
    let registry = free_address();
    let (_proxies, kubeconfig) = plane.behind_haproxy(
        "http-request set-var(txn.lose) bool(true) if !{ method GET } !{ path_sub /leases }
         http-response return status 504 if { var(txn.lose) -m bool }",
    );
    let _towline = Towline::run_with(&plane, |run| {
        run.arg("--kubeconfig").arg(kubeconfig);
        serve_at(run, registry);
    });

    let (ns, audit) = (Namespace::empty(&plane, "lossy"), plane.audit());
    let head = |host: &str| head(registry, host);
    ns.apply(config_map(1));
    ns.catalog_source("catalog", json!({"sourceType": "configmap", "configMap": "operators"}));
    ns.wait_condition("CatalogSource", "catalog", "PackageManifestsAvailable", "True");
    let source = ns.get("CatalogSource", "catalog");
    let [name, namespace, port] = ["serviceName", "serviceNamespace", "port"]
        .map(|key| text(&source["status"]["registryService"], &format!("/{key}")));
    let host = format!("{name}.{namespace}.svc:{port}");
    assert!(head(&host).unwrap().csv_json.contains("a.v1.0.0"));
    assert_eq!(head("towline-other.lossy.svc:50051").unwrap_err().code(), Code::Unavailable);
    let slice = ns.get("EndpointSlice", name);
    assert_eq!(
        (&slice["endpoints"][0]["addresses"][0], &slice["ports"][0]["port"]),
        (&json!("192.0.2.1"), &json!(registry.port()))
    );

    let edited = ns.apply(config_map(2))["metadata"]["resourceVersion"].clone();
    ns.wait_field("CatalogSource", "catalog", "/status/configMapReference/resourceVersion", edited);
    assert_eq!(head(&host).unwrap().csv_name, "a.v2.0.0");
    let deleted = ns.get("Service", name)["metadata"]["uid"].clone();
    ns.delete("Service", name);
    ns.wait("Service", name, |service| service["metadata"]["uid"] != deleted);

    let writes = || {
        audit.writes_by("towline").into_iter().filter(|write| write.resource != "leases").count()
    };
    consistently(Duration::from_secs(3), "few writes", || writes() < 40);
    assert_eq!(["Pod", "Service", "EndpointSlice"].map(|kind| ns.list(kind).len()), [0, 1, 1]);
}
