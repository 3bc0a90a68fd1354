//! A cluster's pull secrets, CAs, Proxy, mirrors and image policy, with a real registry behind a real proxy.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use towline_testbed::prelude::*;

use super::keyless::{EMAIL, ISSUER, Sigstore};
use super::{image_catalog, polled, up_to, wait_message, wait_refused};

/// A cluster with OpenShift's configuration APIs, whose Proxy alone can name the registry.
pub(super) struct Site {
    pub(super) cluster: Cluster,
    pub(super) registry: Registry,
    /// The registry, as `NAME:PORT`.
    host: String,
    _proxy: Proxy,
}

const PROXY_PASSWORD: &str = "proxy-password";

fn config(kind: &str, name: &str, spec: Value) -> Value {
    let mut object =
        json!({"apiVersion": "config.openshift.io/v1", "kind": kind, "metadata": {"name": name}});
    object["spec"] = spec;
    object
}

pub(super) fn site() -> &'static Site {
    static SITE: LazyLock<Site> = LazyLock::new(|| {
        // Logins must stay out of the log at every level.
        let cluster = Cluster::on(ControlPlane::start(), |run| {
            run.args(["--set", "log=trace"]);
        });
        let (registry, proxy) =
            (Registry::start(), Proxy::connect_with_password("me", PROXY_PASSWORD));
        let host = proxy.expose(Registry::NAME, registry.address);
        for kind in [
            "Image",
            "Proxy",
            "ImageDigestMirrorSet",
            "ImageTagMirrorSet",
            "ClusterImagePolicy",
            "ImagePolicy",
        ] {
            let mut crd = crd("config.openshift.io", kind);
            let plural = text(&crd, "/spec/names/plural").replace("ys", "ies");
            let name = format!("{plural}.config.openshift.io");
            (crd["metadata"]["name"], crd["spec"]["names"]["plural"]) =
                (name.clone().into(), plural.into());
            crd["spec"]["scope"] =
                if kind == "ImagePolicy" { "Namespaced" } else { "Cluster" }.into();
            cluster.apply(crd);
            cluster.wait_condition("CustomResourceDefinition", &name, "Established", "True");
        }
        cluster.create_namespace("openshift-config").apply(json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "cas"},
            "data": {host.replace(':', ".."): registry.ca.pem},
        }));
        cluster.apply(config("Image", "cluster", json!({"additionalTrustedCA": {"name": "cas"}})));
        cluster.apply(config("Proxy", "cluster", json!({"httpsProxy": proxy.url})));
        Site { cluster, registry, host, _proxy: proxy }
    });
    &SITE
}

impl Site {
    /// A namespace whose Secret `right` opens the registry.
    fn namespace(&self, label: &str) -> Namespace {
        let ns = self.cluster.namespace(label);
        ns.apply(pull_secret("right", &self.host, Registry::USER, Registry::PASSWORD));
        ns
    }

    fn push(&self, name: &str, image: &OciImage, flags: &[&str]) -> String {
        self.registry.push(name, image, flags);
        format!("{}/{name}", self.host)
    }
}

#[test]
fn a_new_image_or_a_moved_tag_starts_the_upgrade() {
    let site = site();
    let (ns, other) = (site.namespace("moved"), site.cluster.namespace("moved"));
    let global = Namespace::empty(&site.cluster, "olm");
    global.apply(pull_secret("right", &site.host, Registry::USER, Registry::PASSWORD));
    let mut spec = json!({"secrets": ["right"]});
    let publish =
        |tag, head| site.push(&format!("catalog:{tag}"), &OciImage::catalog(&up_to(head)), &[]);
    let both_reach = |csv| [&ns, &other].map(|ns| ns.wait_installed("a", csv));

    image_catalog(&global, "moved", "direct", &publish("one", 1), spec.clone());
    for ns in [&ns, &other] {
        ns.subscribe_with("a", json!({"source": "moved", "sourceNamespace": "olm"}));
    }
    both_reach("a.v1.0.0");
    spec["updateStrategy"] = polled()["updateStrategy"].take();
    image_catalog(&global, "moved", "direct", &publish("two", 2), spec);
    both_reach("a.v2.0.0");
    publish("two", 3);
    both_reach("a.v3.0.0");
    global.delete("CatalogSource", "moved");
}

#[test]
fn pull_secrets_are_tried_in_turn_and_serve_only_their_catalog() {
    let site = site();
    let (ns, stranger, bundle) =
        (site.namespace("logins"), site.cluster.namespace("logins"), Bundle::new("p", "1.0.0"));
    let image = site.push("private:1", &OciImage::bundle(&bundle), &[]);
    let catalog = Catalog::of(&[bundle.image(&image)]);
    let catalog_image = site.push("private-catalog:1", &OciImage::catalog(&catalog), &[]);
    ns.apply(pull_secret("wrong", &site.host, Registry::USER, "wrongpassword"));

    image_catalog(&ns, "catalog", "direct", &catalog_image, json!({"secrets": ["wrong", "typo"]}));
    let source =
        wait_message(&ns, "catalog", &format!("tried the logins in Secret {}/wrong", ns.name));
    assert!(text(&source, "/status/message").contains("/typo is absent"));
    image_catalog(&ns, "catalog", "direct", &catalog_image, json!({"secrets": ["wrong", "right"]}));
    ns.subscribe("p");
    ns.wait_installed("p", "p.v1.0.0");
    assert_eq!(ns.list("Secret").len(), 2);

    let _server = stranger.serve(&catalog);
    stranger.subscribe("p");
    wait_refused(&stranger, "p", &format!("no pull secret has a login for {}", site.host));
    let global = site.cluster.within("openshift-config");
    global.apply(pull_secret(
        "pull-secret",
        &format!("{}/private", site.host),
        Registry::USER,
        Registry::PASSWORD,
    ));
    stranger.wait_installed("p", "p.v1.0.0");
    let passwords = [Registry::PASSWORD, "wrongpassword", PROXY_PASSWORD];
    assert_undisclosed(&site.cluster.towline.log(), &passwords);
}

#[test]
fn a_tag_needs_a_tag_mirror() {
    let (site, mirror) = (site(), MockRegistry::start());
    let ns = site.namespace("mirrored");
    let source = format!("{}/upstream", free_address());
    let (by_digest, by_tag) = (Bundle::new("d", "1.0.0"), Bundle::new("t", "1.0.0"));
    let image = OciImage::bundle(&by_digest);
    mirror.push("copy/d:1", &image);
    mirror.push("copy/t:1", &OciImage::bundle(&by_tag));
    let rule = json!([{"source": source, "mirrors": [format!("{}/copy", mirror.address)]}]);
    ns.apply(config("ImageDigestMirrorSet", "digests", json!({"imageDigestMirrors": rule})));
    let bundles = [
        by_digest.image(&format!("{source}/d@{}", image.digest())),
        by_tag.image(&format!("{source}/t:1")),
    ];
    let _server = ns.serve(&Catalog::of(&bundles));

    ns.subscribe("d");
    ns.wait_installed("d", "d.v1.0.0");
    ns.subscribe("t");
    wait_refused(&ns, "t", "only a tag mirror rule (ImageTagMirrorSet) would apply");
    ns.apply(config("ImageTagMirrorSet", "tags", json!({"imageTagMirrors": rule})));
    ns.wait_installed("t", "t.v1.0.0");
}

#[test]
fn a_malformed_login_does_not_spoil_its_pull_secret() {
    let (ns, registry, bundle) =
        (shared().namespace("bad-login"), MockRegistry::start(), Bundle::new("a", "1.0.0"));
    registry.state().login = Some("me:right".into());
    let image = registry.push("a:1", &OciImage::bundle(&bundle));
    let host = registry.address.to_string();
    let store = |auth: &str| {
        let auths =
            json!({&host: {"auth": auth}, "a.test": {"auth": "not base64"}, "z.test": "text"});
        let mut secret = pull_secret("logins", "", "", "");
        secret["stringData"][".dockerconfigjson"] = json!({"auths": auths}).to_string().into();
        ns.apply(secret);
    };
    let _server = ns.serve(&Catalog::of(&[bundle.image(&image)]));
    ns.patch("CatalogSource", "catalog", json!({"spec": {"secrets": ["logins"]}}));
    store("hunter2!");
    ns.subscribe("a");
    let message =
        wait_refused(&ns, "a", &format!("the entry for {host} in Secret {}/logins", ns.name));
    assert!(!message.contains("hunter2") && !message.contains("a.test"), "{message}");
    store(&STANDARD.encode("me:right"));
    ns.wait_installed("a", "a.v1.0.0");
}

#[test]
fn a_malformed_mirror_does_not_spoil_its_list() {
    let (ns, mirror) = (site().namespace("bad-mirror"), MockRegistry::start());
    mirror.push("copy/c:1", &OciImage::catalog(&up_to(1)));
    let mirrors = ["https://mirror.test".to_owned(), format!("{}/copy", mirror.address)];
    let rule = json!([{"source": "mirrored.test", "mirrors": mirrors}]);
    ns.apply(config("ImageTagMirrorSet", "one-bad", json!({"imageTagMirrors": rule})));
    image_catalog(&ns, "catalog", "direct", "mirrored.test/c:1", json!({}));
    ns.wait_catalog("catalog", "READY");
}

#[test]
fn only_a_bundle_that_the_image_policy_admits_installs() {
    let (site, keys) = (site(), scratch("keys"));
    for name in ["trusted", "other"] {
        let mut cosign = command("cosign");
        cosign.env("COSIGN_PASSWORD", "").current_dir(&keys);
        succeed(cosign.args(["generate-key-pair", "--output-key-prefix", name]));
    }
    let publish = |package: &str, key: Option<&str>| {
        let (bundle, name) = (Bundle::new(package, "1.0.0"), format!("guarded/{package}:1"));
        let image = site.push(&name, &OciImage::bundle(&bundle), &[]);
        if let Some(key) = key {
            site.registry.sign(&name, &image, &keys.join(key));
        }
        bundle.image(&image)
    };
    let public_key = STANDARD.encode(std::fs::read(keys.join("trusted.pub")).unwrap());
    let policy = |scope: &str, root: Value| json!({"scopes": [format!("{}/{scope}", site.host)], "policy": {"rootOfTrust": root}});
    let trusted = json!({"policyType": "PublicKey", "publicKey": {"keyData": public_key}});
    site.cluster.apply(config("ClusterImagePolicy", "ours", policy("guarded", trusted.clone())));
    let [ca, rekor] = Sigstore::new().pems().map(|pem| STANDARD.encode(pem));
    let signer = json!({"oidcIssuer": ISSUER, "signedEmail": EMAIL});
    let fulcio = json!({"fulcioCAData": ca, "rekorKeyData": rekor, "fulcioSubject": signer});
    let keyless = json!({"policyType": "FulcioCAWithRekor", "fulcioCAWithRekor": fulcio});
    site.cluster.apply(config("ClusterImagePolicy", "keyless", policy("guarded/keyless", keyless)));
    let open = Bundle::new("open", "1.0.0");
    let open = open.clone().image(&site.push("open:1", &OciImage::bundle(&open), &[]));
    let server = Catalog::of(&[
        publish("signed", Some("trusted.key")),
        publish("unsigned", None),
        publish("foreign", Some("other.key")),
        publish("keyless", Some("trusted.key")),
        open,
    ])
    .serve();
    let subscribe_in = |ns: Namespace, package| {
        ns.catalog_source(
            "catalog",
            json!({"sourceType": "grpc", "address": server.address, "secrets": ["right"]}),
        );
        ns.subscribe(package);
        ns
    };
    let subscribe = |package| subscribe_in(site.namespace("policy"), package);

    subscribe("signed").wait_installed("signed", "signed.v1.0.0");
    wait_refused(
        &subscribe("unsigned"),
        "unsigned",
        "ClusterImagePolicy ours refuses it: the image has no sigstore signature",
    );
    wait_refused(
        &subscribe("foreign"),
        "foreign",
        "none of the image's signatures was made with the policy's key",
    );
    wait_refused(
        &subscribe("keyless"),
        "keyless",
        "keyless refuses it: the signature has no Fulcio certificate",
    );

    // From here on the bundles are in the cache, which must not get them past a policy.
    let strict = site.namespace("policy");
    strict.apply(config("ImagePolicy", "local", policy("open", trusted)));
    subscribe("open").wait_installed("open", "open.v1.0.0");
    wait_refused(&subscribe_in(strict, "open"), "open", "/local refuses it");

    let (blocked, scope) = (site.namespace("policy"), format!("{}/guarded", site.host));
    site.cluster.patch(
        "Image",
        "cluster",
        json!({"spec": {"registrySources": {"blockedRegistries": [scope]}}}),
    );
    image_catalog(
        &blocked,
        "sign-of-the-change",
        "direct",
        &format!("{scope}/catalog:1"),
        json!({}),
    );
    wait_message(&blocked, "sign-of-the-change", "blockedRegistries");
    wait_refused(&subscribe_in(blocked, "signed"), "signed", "blockedRegistries");
}
