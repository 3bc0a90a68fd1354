//! The CAs that an OpenShift node trusts for pulls, read from the ConfigMaps through which it gets them.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;
use towline_oci::Trust;
use towline_proxy_dialer::tls;

use super::openshift::{text, texts};

pub(super) const CONFIG_NAMESPACE: &str = "openshift-config";
/// The CAs of the internal registry, by host. Older releases have only the second ConfigMap.
pub(super) const INTERNAL_REGISTRY: [(&str, &str); 2] = [
    ("openshift-config-managed", "image-registry-ca"),
    ("openshift-image-registry", "image-registry-certificates"),
];
/// Nodes get this bundle whether or not the Proxy names it.
const USER_BUNDLE: &str = "user-ca-bundle";
const BUNDLE_KEY: &str = "ca-bundle.crt";

/// Returns the trust, and a sentence on each entry that is left out because it holds no certificate.
///
/// `image` and `proxy` are the cluster's objects of those kinds. `find` takes a namespace and a name.
pub(super) fn read(
    image: &Value,
    proxy: &Value,
    find: impl Fn(&str, &str) -> Option<Arc<ConfigMap>>,
) -> (Trust, Vec<String>) {
    let insecure = texts(&image["spec"]["registrySources"]["insecureRegistries"]);
    let (mut trust, mut unusable) = (Trust { insecure, ..Trust::default() }, Vec::new());
    let mut usable_entries = |(namespace, name), only_key: Option<&str>| {
        let mut entries = find(namespace, name).as_deref().map(entries).unwrap_or_default();
        entries.retain(|(key, _)| only_key.is_none_or(|only| only == key));
        entries.retain(|(key, pem)| {
            let is_usable = tls::roots(pem).is_ok();
            if !is_usable && !pem.trim_ascii().is_empty() {
                unusable.push(format!(
                    "{key} in ConfigMap {namespace}/{name} holds no valid PEM certificate"
                ));
            }
            is_usable
        });
        entries
    };

    let mut bundles = vec![USER_BUNDLE, text(&proxy["spec"]["trustedCA"]["name"])];
    bundles.dedup();
    for name in bundles {
        let entries = usable_entries((CONFIG_NAMESPACE, name), Some(BUNDLE_KEY));
        trust.roots.extend(entries.into_iter().map(|(_, pem)| pem));
    }
    let additional = (CONFIG_NAMESPACE, text(&image["spec"]["additionalTrustedCA"]["name"]));
    for config_map in INTERNAL_REGISTRY.into_iter().chain([additional]) {
        for (key, pem) in usable_entries(config_map, None) {
            // A ConfigMap's key cannot hold a colon.
            trust.add_host_roots(key.replace("..", ":"), &pem);
        }
    }
    (trust, unusable)
}

/// The machine-config-operator takes `binaryData` too, and decodes a value of `data` that is in base64.
fn entries(config_map: &ConfigMap) -> Vec<(String, Vec<u8>)> {
    let decode = |value: &String| {
        STANDARD.decode(value.replace(['\r', '\n'], "")).unwrap_or_else(|_| value.clone().into())
    };
    let texts = config_map.data.iter().flatten().map(|(key, value)| (key.clone(), decode(value)));
    let bytes = config_map.binary_data.iter().flatten();
    texts.chain(bytes.map(|(key, value)| (key.clone(), value.0.clone()))).collect()
}
