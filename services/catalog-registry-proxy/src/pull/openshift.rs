//! What OpenShift's configuration objects say about pulls. Any cluster may have these CRDs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use towline_oci::{MirrorKind, MirrorRule, SignatureRule, SignedIdentity};

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}

/// The rules in the spec of an ImageDigestMirrorSet, ImageTagMirrorSet or ImageContentSourcePolicy.
pub(super) fn mirror_rules(spec: &Value) -> Vec<MirrorRule> {
    let lists = [
        ("imageDigestMirrors", MirrorKind::Digest),
        ("repositoryDigestMirrors", MirrorKind::Digest),
        ("imageTagMirrors", MirrorKind::Tag),
    ];
    let mut rules = Vec::new();
    for (field, kind) in lists {
        rules.extend(spec[field].as_array().into_iter().flatten().map(|rule| MirrorRule {
            source: text(&rule["source"]).to_owned(),
            mirrors: texts(&rule["mirrors"]),
            kind,
            never_contact_source: rule["mirrorSourcePolicy"] == "NeverContactSource",
        }));
    }
    // The API ignores an entry without mirrors.
    rules.retain(|rule| !rule.mirrors.is_empty());
    rules
}

/// The rule in the spec of a ClusterImagePolicy or ImagePolicy. An unsupported policy refuses every image in its scope.
pub(super) fn signature_rule(origin: String, namespaced: bool, spec: &Value) -> SignatureRule {
    let (root, signed) = (&spec["policy"]["rootOfTrust"], &spec["policy"]["signedIdentity"]);
    let cannot = |what: &str| {
        format!("Towline cannot verify {what}; give this scope a PublicKey policy without Rekor")
    };
    let mut key = match text(&root["policyType"]) {
        "PublicKey" if text(&root["publicKey"]["rekorKeyData"]).is_empty() => STANDARD
            .decode(text(&root["publicKey"]["keyData"]).replace(['\r', '\n'], ""))
            .map_err(|_| "its keyData is not base64".to_owned()),
        "PublicKey" => Err(cannot("Rekor entries")),
        other => Err(cannot(&format!("the policyType {other:.40?}"))),
    };
    let identity = match text(&signed["matchPolicy"]) {
        "" | "MatchRepoDigestOrExact" => SignedIdentity::MatchRepoDigestOrExact,
        "MatchRepository" => SignedIdentity::MatchRepository,
        "ExactRepository" => {
            SignedIdentity::ExactRepository(text(&signed["exactRepository"]["repository"]).into())
        }
        "RemapIdentity" => SignedIdentity::Remap {
            prefix: text(&signed["remapIdentity"]["prefix"]).into(),
            signed_prefix: text(&signed["remapIdentity"]["signedPrefix"]).into(),
        },
        other => {
            key = Err(format!("Towline does not know the matchPolicy {other:.40?}"));
            SignedIdentity::default()
        }
    };
    SignatureRule { origin, scopes: texts(&spec["scopes"]), namespaced, key, identity }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_that_cannot_be_verified_has_no_key() {
        let key = |policy| signature_rule(String::new(), false, &json!({"policy": policy})).key;
        let root = json!({"policyType": "PublicKey", "publicKey": {"keyData": "a2V5"}});
        assert_eq!(key(json!({"rootOfTrust": root})).unwrap(), b"key");
        for policy in [
            json!({}),
            json!({"rootOfTrust": {"policyType": "FulcioCAWithRekor"}}),
            json!({"rootOfTrust": {"policyType": "PublicKey", "publicKey": {"keyData": "a2V5", "rekorKeyData": "eA=="}}}),
            json!({"rootOfTrust": root, "signedIdentity": {"matchPolicy": "Future"}}),
        ] {
            assert!(key(policy).is_err());
        }
    }
}
