//! Bundle images and image catalogs.

mod catalogs;
mod distribution;
mod expansion;
mod faults;
mod keyless;
mod limits;
mod node_pools;
pub(crate) mod pods;
mod registries;
mod settings;
mod tenants;
mod trust;

use towline_testbed::prelude::*;

/// The manifest of an image in `repository` whose layers are these bytes, and whose catalog is `/c`. Its blobs are pushed.
fn manifest_of(registry: &MockRegistry, repository: &str, layers: Vec<Vec<u8>>) -> Value {
    let push = |kind, blob| {
        registry.push_blob(repository, &format!("application/vnd.oci.image.{kind}"), blob)
    };
    let labels = json!({"operators.operatorframework.io.index.configs.v1": "/c"});
    let config = push("config.v1+json", json!({"config": {"Labels": labels}}).to_string().into());
    let layers: Value = layers.into_iter().map(|layer| push("layer.v1.tar", layer)).collect();
    json!({"schemaVersion": 2, "config": config, "layers": layers})
}

/// Pushes `manifest` as `name`, and returns its reference and its descriptor.
fn push_json(registry: &MockRegistry, name: &str, manifest: &Value) -> (String, Value) {
    let bytes = manifest.to_string().into_bytes();
    let entry = json!({"digest": towline_oci::Digest::of(&bytes).as_str(), "size": bytes.len()});
    (registry.push_manifest(name, bytes), entry)
}

/// Applies a CatalogSource for `image`. `spec` adds to its spec.
pub(crate) fn image_catalog(ns: &Namespace, name: &str, mode: &str, image: &str, mut spec: Value) {
    (spec["sourceType"], spec["image"]) = ("grpc".into(), image.into());
    ns.apply(json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource",
        "metadata": {"name": name, "annotations": {"towline.dev/catalog-mode": mode}}, "spec": spec,
    }));
}

pub(crate) fn polled() -> Value {
    json!({"updateStrategy": {"registryPoll": {"interval": "1s"}}})
}

/// A catalog of package `a`, from 1.0.0 to `head`.0.0.
fn up_to(head: u32) -> Catalog {
    let versions: Vec<_> = (1..=head).map(|major| format!("{major}.0.0")).collect();
    let chain = Bundle::chain("a", &versions.iter().map(String::as_str).collect::<Vec<_>>());
    Catalog::of(&chain.into_iter().map(Bundle::without_pods).collect::<Vec<_>>())
}

/// Waits until the pull for a Subscription has failed with these words, and checks that nothing was installed.
#[track_caller]
fn wait_refused(ns: &Namespace, package: &str, words: &str) -> String {
    let message = |subscription: &Value| {
        text(condition(subscription, "BundleUnpackFailed"), "/message").to_owned()
    };
    let subscription =
        ns.wait("Subscription", package, |subscription| message(subscription).contains(words));
    assert_eq!(ns.find("ClusterServiceVersion", &format!("{package}.v1.0.0")), None);
    message(&subscription)
}

/// Waits until a CatalogSource's message has these words.
#[track_caller]
fn wait_message(ns: &Namespace, name: &str, words: &str) -> Value {
    ns.wait("CatalogSource", name, |source| text(source, "/status/message").contains(words))
}

#[test]
fn a_failed_pull_is_retried() {
    let (ns, registry, bundle) =
        (shared().namespace("retried"), MockRegistry::start(), Bundle::new("a", "1.0.0"));
    let _server =
        ns.serve(&Catalog::of(&[bundle.clone().image(&format!("{}/a:1", registry.address))]));
    ns.subscribe("a");
    wait_refused(&ns, "a", "404 Not Found: MANIFEST_UNKNOWN: manifest unknown");

    registry.push("a:1", &OciImage::bundle(&bundle));
    ns.wait_installed("a", "a.v1.0.0");
    ns.wait("Subscription", "a", |subscription| {
        condition(subscription, "BundleUnpackFailed").is_null()
    });
}

#[test]
fn a_bundle_may_exceed_a_config_map() {
    let (ns, registry) = (shared().namespace("large"), MockRegistry::start());
    let mut random = fastrand::Rng::with_seed(16);
    let kinds = ["One", "Two", "Three", "Four"];
    let bundle = kinds.iter().fold(Bundle::new("a", "1.0.0"), |bundle, kind| {
        let mut crd = crd("large.test", kind);
        let noise: String =
            std::iter::repeat_with(|| random.alphanumeric()).take(600 << 10).collect();
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = noise.into();
        bundle.owns_crd(crd)
    });
    let image = registry.push("a:1", &OciImage::bundle(&bundle));
    let _server = ns.serve(&Catalog::of(&[bundle.image(&image)]));
    ns.subscribe("a");
    ns.wait_installed("a", "a.v1.0.0");
    for kind in kinds {
        let name = format!("{}s.large.test", kind.to_lowercase());
        assert!(ns.get("CustomResourceDefinition", &name).to_string().len() > 600 << 10);
        // The large CRD is deleted, because it would slow down other tests that list CRDs.
        ns.delete("CustomResourceDefinition", &name);
    }
}

#[test]
fn what_was_approved_is_installed_wherever_its_tag_has_moved() {
    let (ns, registry) = (shared().namespace("pinned"), MockRegistry::start());
    let build = |mark| Bundle::new("a", "1.0.0").annotation("build", mark);
    let image = registry.push("a:1", &OciImage::bundle(&build("approved")));
    let _server = ns.serve(&Catalog::of(&[build("approved").image(&image)]));
    ns.subscribe_with("a", json!({"installPlanApproval": "Manual"}));
    let plan = ns.wait_plan("a.v1.0.0", "RequiresApproval");

    registry.push("a:1", &OciImage::bundle(&build("swapped")));
    ns.approve(&plan);
    ns.wait_installed("a", "a.v1.0.0");
    assert_eq!(
        ns.get("ClusterServiceVersion", "a.v1.0.0")["metadata"]["annotations"]["build"],
        "approved"
    );
}
