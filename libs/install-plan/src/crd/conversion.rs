//! A CRD's conversion webhook, which olm-operator, CA injectors and operators set up after the CRD is written.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::{remove, section, text};

pub(crate) const CLIENT_CONFIG: &str = "/spec/conversion/webhook/clientConfig";

/// What becomes of the live CRD's conversion webhook.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LiveWebhook {
    /// No CSV claims the webhook. It stays only if a third party set it up and the bundle does not override it.
    #[default]
    Unclaimed,
    /// The new CSV declares one, so it stays until olm-operator points it at the new deployment.
    Declared,
    /// Another package that is installed relies on it, so it stays unless the bundle has a webhook of its own.
    InUse,
    /// The webhook's Service is gone. The webhook is removed, because it makes the objects unreadable.
    Dead,
}

/// Whether objects of `crd` are converted by a webhook.
pub fn has_webhook(crd: &Value) -> bool {
    crd["spec"]["conversion"]["strategy"] == "Webhook"
}

/// The namespace and name of the Service that converts objects of `crd`.
pub fn webhook_service(crd: &Value) -> Option<(&str, &str)> {
    let service = &crd.pointer(CLIENT_CONFIG)?["service"];
    service["namespace"].as_str().zip(service["name"].as_str())
}

/// Gives `desired` the conversion that it is written with. `live` is null if the CRD is new.
pub fn settle_conversion(desired: &mut Value, live: &Value, webhook: LiveWebhook) {
    let kept = match webhook {
        _ if !has_webhook(live) => None,
        LiveWebhook::Declared => Some(live["spec"]["conversion"].clone()),
        _ if has_webhook(desired) => None,
        LiveWebhook::InUse => Some(live["spec"]["conversion"].clone()),
        LiveWebhook::Dead => Some(json!({"strategy": "None"})),
        LiveWebhook::Unclaimed => None,
    };
    if let Some(conversion) = kept {
        section(desired, "spec")["conversion"] = conversion;
    }

    // Generators write `Cg==` and the like where an injector is to put the certificate. Kubernetes does not establish
    // a CRD with such a `caBundle`, and refuses it in place of a real one.
    if ca_bundle(desired).is_some_and(|bundle| !has_certificate(bundle)) {
        remove(desired, CLIENT_CONFIG, "caBundle");
        if let Some(injected) = ca_bundle(live).filter(|bundle| has_certificate(bundle))
            && let Some(client) = desired.pointer_mut(CLIENT_CONFIG)
        {
            client["caBundle"] = injected.clone();
        }
    }
}

fn ca_bundle(crd: &Value) -> Option<&Value> {
    crd.pointer(CLIENT_CONFIG)?.get("caBundle")
}

fn has_certificate(ca_bundle: &Value) -> bool {
    // Go's base64 decoder ignores line breaks.
    let pem = STANDARD.decode(text(ca_bundle).replace(['\r', '\n'], "")).unwrap_or_default();
    let certificates = CertificateDer::pem_slice_iter(&pem).map_while(Result::ok);
    let (valid, _) = RootCertStore::empty().add_parsable_certificates(certificates);
    valid > 0
}
