//! Catalogs in pod mode: with the kubelet's part played by the test, and on a real one.

use towline_testbed::prelude::*;

use super::{image_catalog, polled, up_to, wait_message};

pub(crate) const SERVING: &str = "olm.catalogSource=catalog";
pub(crate) const WAITING: &str = "catalogsource.operators.coreos.com/update=catalog";

fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

/// Waits until `labels` select one pod, which is not `before`.
#[track_caller]
pub(crate) fn next_pod(ns: &Namespace, labels: &str, before: &Value) -> Value {
    eventually(&format!("a new pod with {labels}"), || match &ns.select("Pod", labels)[..] {
        [pod] if pod["metadata"]["uid"] != before["metadata"]["uid"] => Some(pod.clone()),
        _ => None,
    })
}

pub(crate) fn make_ready(ns: &Namespace, pod: &Value, digest: &str) {
    let container = json!({"name": "registry-server", "image": "c", "imageID": format!("c@{digest}"), "ready": true, "restartCount": 0});
    let conditions = json!([{"type": "Ready", "status": "True"}]);
    ns.patch_status(
        "Pod",
        name(pod),
        json!({"phase": "Running", "conditions": conditions, "containerStatuses": [container]}),
    );
}

#[test]
fn pod_mode_makes_olms_objects_and_mends_them() {
    let (ns, registry) = (shared().namespace("pod-objects"), MockRegistry::start());
    ns.patch(
        "Namespace",
        &ns.name,
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    );
    let image = registry.push("c:1", &OciImage::catalog(&up_to(1)));
    let config = json!({"nodeSelector": {"role": "infra"}, "tolerations": [{"operator": "Exists"}], "memoryTarget": "80Mi"});
    image_catalog(
        &ns,
        "catalog",
        "pod",
        &image,
        json!({"secrets": ["login"], "grpcPodConfig": config}),
    );

    let pod = next_pod(&ns, SERVING, &Value::Null);
    let spec = &pod["spec"];
    assert_eq!(
        (&spec["nodeSelector"], &spec["tolerations"][0]),
        (&config["nodeSelector"], &config["tolerations"][0])
    );
    assert_eq!(spec["containers"][0]["env"], json!([{"name": "GOMEMLIMIT", "value": "80MiB"}]));
    assert_eq!(spec["imagePullSecrets"], json!([{"name": "login"}]));
    ns.wait_field("CatalogSource", "catalog", "/status/registryService/serviceName", "catalog");
    let objects = [
        ("Service", "catalog"),
        ("ServiceAccount", "catalog"),
        ("NetworkPolicy", "catalog-grpc-server"),
    ];
    for (kind, name) in objects {
        let uid = ns.get(kind, name)["metadata"]["uid"].take();
        ns.delete(kind, name);
        ns.wait(kind, name, |object| object["metadata"]["uid"] != uid);
    }
    ns.patch_status("Pod", name(&pod), json!({"phase": "Failed", "reason": "Evicted"}));
    let pod = next_pod(&ns, SERVING, &pod);

    image_catalog(&ns, "catalog", "direct", &image, json!({}));
    ns.wait_catalog("catalog", "READY");
    for (kind, name) in objects.into_iter().chain([("Pod", name(&pod))]) {
        ns.wait_gone(kind, name);
    }
}

#[test]
fn a_restricted_pod_gets_run_as_non_root_only_together_with_a_user() {
    let enforced = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let restricted = json!({"grpcPodConfig": {"securityContextConfig": "restricted"}});
    for (labels, expected) in [(json!({}), json!([null, null])), (enforced, json!([true, 1001]))] {
        let ns = shared().empty_namespace("pod-user");
        ns.patch("Namespace", &ns.name, json!({"metadata": {"labels": labels}}));
        image_catalog(&ns, "catalog", "pod", "localhost/c:1", restricted.clone());
        let context = next_pod(&ns, SERVING, &Value::Null)["spec"]["securityContext"].take();
        assert_eq!(json!([context["runAsNonRoot"], context["runAsUser"]]), expected);
        ns.delete("CatalogSource", "catalog");
    }
}

#[test]
fn a_pod_is_started_only_when_the_digest_moves_or_cannot_be_seen() {
    let (ns, registry) = (shared().namespace("pod-polls"), MockRegistry::start());
    let (old, new) = (OciImage::catalog(&up_to(1)), OciImage::catalog(&up_to(2)));
    image_catalog(&ns, "catalog", "pod", &registry.push("c:1", &old), polled());
    let first = next_pod(&ns, SERVING, &Value::Null);
    make_ready(&ns, &first, &old.digest());
    eventually("three polls", || (registry.state().requests.len() >= 3).then_some(()));
    assert!(registry.take_requests().iter().all(|request| request == "HEAD /v2/c/manifests/1"));
    assert_eq!(ns.list("Pod").len(), 1);

    registry.push("c:1", &new);
    let second = next_pod(&ns, WAITING, &Value::Null);
    assert_eq!(name(&next_pod(&ns, SERVING, &Value::Null)), name(&first));
    make_ready(&ns, &second, &new.digest());
    assert_eq!(name(&next_pod(&ns, SERVING, &first)), name(&second));

    // Only the nodes have a login now.
    registry.state().login = Some("node:only".into());
    let unchanged = next_pod(&ns, WAITING, &second);
    make_ready(&ns, &unchanged, &new.digest());
    let changed = next_pod(&ns, WAITING, &unchanged);
    assert_eq!(name(&next_pod(&ns, SERVING, &Value::Null)), name(&second));
    make_ready(&ns, &changed, &old.digest());
    assert_eq!(name(&next_pod(&ns, SERVING, &second)), name(&changed));
    ns.delete("CatalogSource", "catalog");
}

#[test]
fn a_pod_that_olm_made_is_kept_until_the_spec_changes() {
    let (ns, image) = (shared().namespace("pod-adopt"), "localhost/c:1");
    // Towline leaves a catalog in an unknown mode alone.
    image_catalog(&ns, "catalog", "not-yet", image, json!({}));
    let source = ns.get("CatalogSource", "catalog");
    let owner = json!({"apiVersion": source["apiVersion"], "kind": "CatalogSource", "name": "catalog", "uid": source["metadata"]["uid"]});
    let labels = json!({"olm.catalogSource": "catalog", "olm.managed": "true"});
    ns.wait("ServiceAccount", "default", |_| true);
    let olms = ns.create(json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "olms", "labels": labels, "ownerReferences": [owner]},
        "spec": {"containers": [{"name": "registry-server", "image": image}]},
    }));
    make_ready(&ns, &olms, "sha256:1");

    image_catalog(&ns, "catalog", "pod", image, json!({}));
    ns.wait("CatalogSource", "catalog", |source| {
        source["status"]["reason"] == "RegistryServerError"
    });
    ns.wait("NetworkPolicy", "catalog-grpc-server", |_| true);
    consistently(Duration::from_secs(1), "OLM's pod alone", || {
        ns.list("Pod").iter().map(name).eq(["olms"])
    });
    image_catalog(&ns, "catalog", "pod", image, json!({"grpcPodConfig": {"memoryTarget": "1Gi"}}));
    make_ready(&ns, &next_pod(&ns, WAITING, &Value::Null), "sha256:1");
    ns.wait_gone("Pod", "olms");
    ns.delete("CatalogSource", "catalog");
}

#[test]
#[ignore = "needs a kubelet"]
fn cluster_pod_mode_installs_polls_and_outlives_a_bad_update() {
    let node = node();
    let dir = scratch("registry");
    let config = json!({
        "version": "0.1", "http": {"addr": "127.0.0.1:5000"}, "storage": {"filesystem": {"rootdirectory": dir.join("data")}},
    });
    let mut serve = node.command("docker-registry");
    serve.arg("serve").arg(write(dir.join("config.yml"), config.to_string()));
    let registry = Process::spawn("docker-registry", serve);
    registry.wait_for_log("listening on");
    let reference = "localhost:5000/catalog:live";
    let publish = |catalog: Catalog| {
        let files = scratch("files");
        catalog.write(&files.join("configs"));
        let arguments = ["catalog", "serve", "/configs", "--listen", "0.0.0.0:50051"];
        let archive = image(reference, "towline", &arguments, Some(&files));
        let mut skopeo = node.command("skopeo");
        skopeo.args(["--insecure-policy", "copy", "--dest-tls-verify=false"]);
        succeed(
            skopeo
                .arg(format!("docker-archive:{}", archive.display()))
                .arg(format!("docker://{reference}")),
        );
    };
    publish(up_to(1));
    let mut run = node.command(binary("towline"));
    run.args(["run", "--run-operators"]);
    let _towline = Process::spawn("towline", run);

    let ns = Namespace::new(node, "pod-mode");
    ns.patch(
        "Namespace",
        &ns.name,
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    );
    image_catalog(&ns, "catalog", "pod", reference, polled());
    ns.subscribe("a");
    ns.wait_installed("a", "a.v1.0.0");
    let first = next_pod(&ns, SERVING, &Value::Null);
    ns.delete("Pod", name(&first));
    let second = next_pod(&ns, SERVING, &first);
    ns.wait_condition("Pod", name(&second), "Ready", "True");

    let mut broken = up_to(2);
    broken.blobs.retain(|blob| blob["schema"] != "olm.channel");
    publish(broken);
    wait_message(&ns, "catalog", "the last good catalog is still served");
    ns.wait_catalog("catalog", "READY");
    assert_eq!(name(&next_pod(&ns, SERVING, &Value::Null)), name(&second));

    publish(up_to(2));
    ns.wait_installed("a", "a.v2.0.0");
    ns.wait("CatalogSource", "catalog", |source| condition(source, "Degraded").is_null());
    eventually_eq(1, || ns.list("Pod").len());
    node.remove_operators();
}
