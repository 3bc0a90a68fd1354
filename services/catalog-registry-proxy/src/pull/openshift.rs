//! What OpenShift's configuration objects say about pulls. Any cluster may have these CRDs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use towline_oci::{
    MirrorKind, MirrorRule, RootOfTrust, SignatureRule, SignedIdentity, SigstoreInstance, Subject,
};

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
    let (mut root, signed) =
        (root_of_trust(&spec["policy"]["rootOfTrust"]), &spec["policy"]["signedIdentity"]);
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
            root = Err(format!("Towline does not know the matchPolicy {other:.40?}"));
            SignedIdentity::default()
        }
    };
    SignatureRule { origin, scopes: texts(&spec["scopes"]), namespaced, root, identity }
}

fn root_of_trust(root: &Value) -> Result<RootOfTrust, String> {
    let decode = |part: &Value, field: &str| {
        let encoded = text(&part[field]).replace(['\r', '\n'], "");
        STANDARD.decode(encoded).map_err(|_| format!("its {field} is not base64"))
    };
    match text(&root["policyType"]) {
        "PublicKey" => {
            let (key, rekor_key) = (
                decode(&root["publicKey"], "keyData")?,
                decode(&root["publicKey"], "rekorKeyData")?,
            );
            Ok(RootOfTrust::PublicKey {
                key,
                rekor_key: (!rekor_key.is_empty()).then_some(rekor_key),
            })
        }
        "FulcioCAWithRekor" => {
            let fulcio = &root["fulcioCAWithRekor"];
            let (ca, rekor_key) =
                (decode(fulcio, "fulcioCAData")?, decode(fulcio, "rekorKeyData")?);
            Ok(RootOfTrust::Fulcio {
                instance: SigstoreInstance::Given { ca, rekor_key },
                issuer: text(&fulcio["fulcioSubject"]["oidcIssuer"]).into(),
                subject: Subject::Email(text(&fulcio["fulcioSubject"]["signedEmail"]).into()),
            })
        }
        other => Err(format!(
            "Towline cannot verify the policyType {other:.40?}; give this scope a PublicKey or FulcioCAWithRekor policy"
        )),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_that_cannot_be_verified_has_no_root_of_trust() {
        let root = |policy| signature_rule(String::new(), false, &json!({"policy": policy})).root;
        let by_key = json!({"policyType": "PublicKey", "publicKey": {"keyData": "a2V5", "rekorKeyData": "eA=="}});
        let expected = RootOfTrust::PublicKey { key: b"key".into(), rekor_key: Some(b"x".into()) };
        assert_eq!(root(json!({"rootOfTrust": by_key})), Ok(expected));
        for policy in [
            json!({}),
            json!({"rootOfTrust": {"policyType": "PKI"}}),
            json!({"rootOfTrust": {"policyType": "FulcioCAWithRekor"}}),
            json!({"rootOfTrust": by_key, "signedIdentity": {"matchPolicy": "Future"}}),
        ] {
            assert!(root(policy).and_then(|root| root.check()).is_err());
        }
    }
}
