//! Records what a release stores, for the test beside this file.

use std::path::Path;

use towline_testbed::prelude::*;

use super::{CATALOG, CSV, REGISTRY, cluster, copy_cache, images};
use crate::images::image_catalog;
use crate::images::pods::{SERVING, make_ready, next_pod};

/// Versions of package `a`, each with a CRD, a ConfigMap key of its own and the same password.
pub(super) fn settled_bundles(versions: &[&str]) -> Vec<Bundle> {
    let fill = |(bundle, version): (Bundle, &&str)| {
        let settings = json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"},
            "data": {*version: "on"},
        });
        bundle.owns("stored.test", "Thing").object(settings).object(secret("login", "password"))
    };
    Bundle::chain("a", versions).into_iter().zip(versions).map(fill).collect()
}

fn secret(name: &str, key: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name},
        "data": {key: "dmFsdWU="},
    })
}

fn write_pairs(file: &Path, mut pairs: Vec<(String, Value)>) {
    pairs.sort_by(|one, other| one.0.cmp(&other.0));
    let lines: Vec<_> = pairs.iter().map(|pair| json!(pair).to_string() + "\n").collect();
    write(file, lines.concat());
}

#[test]
#[ignore = "it writes fixtures; see docs/contributing.md"]
fn record() {
    let number = std::env::var("FORMAT").expect("set FORMAT to the number of the format");
    let format = repository("tests/e2e/stored").join(number);
    let (plane, cache) =
        (ControlPlane::bare_with(&["--storage-media-type=application/json"]), scratch("cache"));
    plane.install_olm_crds();
    plane.install_towline_crds();
    plane.create_namespace("olm");
    let before = plane.etcd.objects();

    let (registry, pulled) = (MockRegistry::start_at(REGISTRY), Bundle::new("b", "1.0.0"));
    let image = registry.push("b:1", &OciImage::bundle(&pulled));
    let mut bundles = settled_bundles(&["1.0.0", "2.0.0"]);
    bundles.extend([
        pulled.image(&image),
        Bundle::new("c", "1.0.0").object(secret("late", "key")),
        Bundle::new("d", "1.0.0"),
        Bundle::new("d", "2.0.0").replaces("1.0.0").phase("Failed"),
    ]);
    Catalog::of(&bundles).write(&format.join("catalog"));
    let _server = CatalogServer::start(&format.join("catalog"), CATALOG);
    plane.within("olm").apply(json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource",
        "metadata": {"name": "catalog"}, "spec": {"sourceType": "grpc", "address": CATALOG},
    }));

    let cluster = cluster(plane, &cache);
    settle_an_upgrade(&cluster);
    let unapproved = Namespace::new(&cluster, "unapproved");
    unapproved
        .subscribe_with("b", json!({"sourceNamespace": "olm", "installPlanApproval": "Manual"}));
    unapproved.wait_plan("b.v1.0.0", "RequiresApproval");
    stop_a_plan_halfway(&cluster);
    halt_a_rollout(&cluster);
    start_a_catalog_pod(&cluster);
    cluster.towline.kill();

    let mut objects = cluster.etcd.objects();
    objects.retain(|key, object| {
        !before.contains_key(key)
            && text(object, "/metadata/namespace") != "kube-system"
            && !["Event", "IPAddress", "ResourceQuota"].contains(&text(object, "/kind"))
    });
    write_pairs(&format.join("etcd.jsonl"), objects.into_iter().collect());
    // Layers are compressed, so only manifests and configs are text.
    let content = registry.state().content.clone().into_iter();
    let texts =
        content.filter_map(|(path, body)| Some((path, String::from_utf8(body).ok()?.into())));
    write_pairs(&format.join("registry.jsonl"), texts.collect());
    copy_cache(&images(&cache), &format.join("cache"));
}

fn settle_an_upgrade(cluster: &Cluster) {
    let namespace = Namespace::new(cluster, "settled");
    namespace.subscribe_with("a", json!({"sourceNamespace": "olm", "startingCSV": "a.v1.0.0"}));
    namespace.wait_installed("a", "a.v2.0.0");
    namespace.wait_gone(CSV, "a.v1.0.0");
    namespace.patch("Secret", "login", json!({"stringData": {"password": "mine"}}));
}

/// A quota refuses the bundle's Secret. The quota is not recorded, so the next build can finish.
fn stop_a_plan_halfway(cluster: &Cluster) {
    let (namespace, none) = (Namespace::new(cluster, "unfinished"), json!({"secrets": "0"}));
    namespace.apply(json!({
        "apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "quota"},
        "spec": {"hard": none},
    }));
    namespace.patch_status("ResourceQuota", "quota", json!({"hard": none, "used": none}));
    namespace.subscribe_with("c", json!({"sourceNamespace": "olm"}));
    eventually("a plan that the quota stops after its first write", || {
        let plan = namespace.list("InstallPlan").pop()?.to_string();
        (plan.contains("exceeded quota") && plan.contains("Created")).then_some(())
    });
}

fn halt_a_rollout(cluster: &Cluster) {
    cluster.apply(json!({
        "apiVersion": "towline.dev/v1alpha1", "kind": "UpgradePolicy", "metadata": {"name": "waves"},
        "spec": {"packages": [{"name": "d"}], "waves": {}},
    }));
    cluster.wait_condition("UpgradePolicy", "waves", "Ready", "True");
    let namespace = Namespace::new(cluster, "halted");
    namespace.subscribe_with("d", json!({"sourceNamespace": "olm", "startingCSV": "d.v1.0.0"}));
    cluster.wait_field("UpgradePolicy", "waves", "/status/rollouts/0/state", "Halted");
}

fn start_a_catalog_pod(cluster: &Cluster) {
    let namespace = Namespace::empty(cluster, "pod");
    image_catalog(&namespace, "catalog", "pod", "localhost/catalog:1", json!({}));
    let pod = next_pod(&namespace, SERVING, &Value::Null);
    make_ready(&namespace, &pod, &OciImage::default().digest());
    namespace.wait("Service", "catalog", |_| true);
}
