//! Registries that a node would reach, given its CAs and its list of insecure registries.

use std::net::SocketAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use towline_testbed::prelude::*;

use super::settings::site;
use super::{image_catalog, up_to, wait_message, wait_refused};
use crate::proxies::routing_proxy;

const MALFORMED: &str = "-----BEGIN CERTIFICATE-----\nnot base64!\n-----END CERTIFICATE-----\n";

/// A registry behind TLS, with a catalog in it.
struct Secured {
    registry: MockRegistry,
    address: SocketAddr,
    image: String,
    _front: Process,
}

impl Secured {
    fn start(identity: &Identity, catalog: &OciImage) -> Self {
        let registry = MockRegistry::start();
        registry.push("c:1", catalog);
        let (front, address) = behind_tls(registry.address, identity);
        Self { registry, address, image: format!("{address}/c:1"), _front: front }
    }

    fn signed_by(ca: &Ca) -> Self {
        Self::start(&ca.issue(&["127.0.0.1"]), &OciImage::catalog(&up_to(1)))
    }

    fn key(&self) -> String {
        self.address.to_string().replace(':', "..")
    }

    /// Lists `pem` for this registry under `additionalTrustedCA`.
    fn list(&self, pem: &str) {
        let config = site().cluster.within("openshift-config");
        config.patch("ConfigMap", "cas", json!({"data": {self.key(): pem}}));
    }

    /// A new namespace whose CatalogSource `catalog` names this registry.
    fn pull(&self, label: &str) -> Namespace {
        let ns = site().cluster.namespace(label);
        image_catalog(&ns, "catalog", "direct", &self.image, json!({}));
        ns
    }
}

fn config_map(name: &str, data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

#[test]
fn the_users_ca_bundle_is_trusted_though_no_proxy_names_it() {
    let ca = Ca::generate();
    let registry = Secured::signed_by(&ca);
    let ns = registry.pull("user-bundle");
    wait_message(&ns, "catalog", "UnknownIssuer");
    let bundle = config_map("user-ca-bundle", &json!({"ca-bundle.crt": ca.pem}));
    site().cluster.within("openshift-config").apply(bundle);
    ns.wait_catalog("catalog", "READY");
}

#[test]
fn a_registrys_ca_covers_its_token_server_and_its_storage_and_no_other_registry() {
    let (ca, catalog) = (Ca::generate(), OciImage::catalog(&up_to(1)));
    let identity = ca.issue(&["127.0.0.1"]);
    let [registry, storage] = [(); 2].map(|()| Secured::start(&identity, &catalog));
    let (_front, token_server) = behind_tls(registry.registry.address, &identity);
    {
        let mut state = registry.registry.state();
        (state.login, state.links_use_tls) = (Some("me:right".into()), true);
        (state.realm, state.blobs_at) = (Some(token_server), Some(storage.address));
    }
    registry.list(&ca.pem);
    let ns = site().cluster.namespace("token-trust");
    ns.apply(pull_secret("login", &registry.address.to_string(), "me", "right"));
    image_catalog(&ns, "catalog", "direct", &registry.image, json!({"secrets": ["login"]}));
    ns.wait_catalog("catalog", "READY");
    assert!(storage.registry.take_requests().iter().any(|request| request.contains("/blobs/")));

    // A connection to the storage may still be open, and must not serve this pull.
    wait_message(&storage.pull("token-trust"), "catalog", "UnknownIssuer");
}

#[test]
fn a_registry_may_serve_the_self_signed_ca_certificate_that_is_listed_for_it() {
    let (identity, catalog) = (Identity::self_signed("127.0.0.1"), OciImage::catalog(&up_to(1)));
    let [listed, other] = [(); 2].map(|()| Secured::start(&identity, &catalog));
    listed.list(&identity.cert);
    listed.pull("self-signed").wait_catalog("catalog", "READY");
    wait_message(&other.pull("self-signed"), "catalog", "if its CA is private");
}

#[test]
fn a_bad_certificate_is_named_and_does_not_spoil_the_good_ones() {
    let ca = Ca::generate();
    let registry = Secured::signed_by(&ca);
    registry.list(MALFORMED);
    let ns = registry.pull("bad-ca");
    let complaint = format!("{} in ConfigMap openshift-config/cas holds no valid", registry.key());
    registry.list(&format!("{MALFORMED}{}", ca.pem));
    ns.wait_catalog("catalog", "READY");

    registry.list(MALFORMED);
    wait_message(&ns, "catalog", &complaint);
    registry.list(&STANDARD.encode(&ca.pem));
    ns.wait("CatalogSource", "catalog", |source| condition(source, "Degraded").is_null());
}

#[test]
fn an_insecure_registry_is_tried_on_port_80() {
    let (site, registry) = (site(), MockRegistry::start());
    registry.push("c:1", &OciImage::catalog(&up_to(1)));
    // The site's proxy for HTTPS does not know these names, which stands in for a closed port 443.
    let address = registry.address;
    let port_80 = routing_proxy(move |_| Ok(address));
    site.cluster.patch("Proxy", "cluster", json!({"spec": {"httpProxy": port_80}}));
    let sources = json!({"registrySources": {"insecureRegistries": ["plain.test"]}});
    site.cluster.patch("Image", "cluster", json!({"spec": sources}));

    let ns = site.cluster.namespace("port-80");
    for name in ["plain", "unlisted"] {
        image_catalog(&ns, name, "direct", &format!("{name}.test/c:1"), json!({}));
    }
    ns.wait_catalog("plain", "READY");
    let refused = wait_message(&ns, "unlisted", "unlisted.test:443");
    assert_eq!(refused["status"]["connectionState"]["lastObservedState"], "TRANSIENT_FAILURE");
}

#[test]
fn the_internal_registry_serves_bundles_to_a_namespaces_service_account() {
    let cluster = &site().cluster;
    for (namespace, name) in [
        ("openshift-config-managed", "image-registry-ca"),
        ("openshift-image-registry", "image-registry-certificates"),
    ] {
        let (ca, bundle) = (Ca::generate(), Bundle::new("a", "1.0.0"));
        let internal = Secured::start(&ca.issue(&["127.0.0.1"]), &OciImage::bundle(&bundle));
        internal.registry.state().login = Some("<token>:right".into());
        cluster
            .create_namespace(namespace)
            .apply(config_map(name, &json!({internal.key(): ca.pem})));
        let catalog = Catalog::of(&[bundle.image(&internal.image)]);

        let [ns, stranger] = [(); 2].map(|()| cluster.namespace("internal"));
        let _servers = [&ns, &stranger].map(|ns| ns.serve(&catalog));
        ns.apply(pull_secret(
            "default-dockercfg",
            &internal.address.to_string(),
            "<token>",
            "right",
        ));
        ns.subscribe("a");
        wait_refused(&ns, "a", "no pull secret has a login");
        ns.apply(json!({
            "apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"},
            "imagePullSecrets": [{"name": "default-dockercfg"}],
        }));
        ns.wait_installed("a", "a.v1.0.0");
        stranger.subscribe("a");
        wait_refused(&stranger, "a", "no pull secret has a login");
    }
}
