//! Signatures that Fulcio and Rekor vouch for. The test plays both, and `cosign` confirms that it does so rightly.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SigningKey,
    date_time_ymd,
};
use towline_oci::{
    Access, Digest, Policy, RootOfTrust, SignatureRule, SignedIdentity, SigstoreInstance, Subject,
};
use towline_proxy_dialer::Dialer;
use towline_testbed::prelude::*;

use super::distribution::{client, sample};
use super::{manifest_of, push_json};

pub(super) const ISSUER: &str = "https://login.test";
pub(super) const EMAIL: &str = "release@example.test";
const WORKFLOW: &str = "https://git.test/acme/op/release.yaml@refs/tags/v1";
/// Noon on 1 January 2024. A signer's certificate lasts for that day alone.
const SIGNED_AT: i64 = 1_704_110_400;
const DAY: i64 = 86_400;

/// A Fulcio, with a root and an intermediate, and a Rekor.
pub(super) struct Sigstore {
    root: CertifiedIssuer<'static, KeyPair>,
    intermediate: CertifiedIssuer<'static, KeyPair>,
    rekor: KeyPair,
}

/// One signature, as the layer of a signature's manifest holds it.
#[derive(Clone)]
pub(super) struct Signed {
    payload: String,
    annotations: Value,
}

fn key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn sha256(bytes: &[u8]) -> String {
    Digest::of(bytes).as_str().replace("sha256:", "")
}

impl Sigstore {
    pub(super) fn new() -> Self {
        let authority = |name: &str| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, name);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
            params
        };
        let root = CertifiedIssuer::self_signed(authority("root"), key()).unwrap();
        let intermediate =
            CertifiedIssuer::signed_by(authority("intermediate"), key(), &root).unwrap();
        Self { root, intermediate, rekor: key() }
    }

    /// Fulcio's root certificate and Rekor's key.
    pub(super) fn pems(&self) -> [String; 2] {
        [self.root.pem(), self.rekor.public_key_pem()]
    }

    /// Signs `image`, whose manifest has `digest`, as an email address or a URI.
    pub(super) fn sign(&self, image: &str, digest: &str, subject: &str) -> Signed {
        self.sign_at(image, digest, subject, SIGNED_AT)
    }

    fn sign_at(&self, image: &str, digest: &str, subject: &str, time: i64) -> Signed {
        let (mut params, key) = (CertificateParams::default(), key());
        let name = if subject.contains("://") { SanType::URI } else { SanType::Rfc822Name };
        params.subject_alt_names = vec![name(subject.try_into().unwrap())];
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
        params.custom_extensions = vec![CustomExtension::from_oid_content(
            &[1, 3, 6, 1, 4, 1, 57264, 1, 1],
            ISSUER.into(),
        )];
        (params.not_before, params.not_after) =
            (date_time_ymd(2024, 1, 1), date_time_ymd(2024, 1, 2));
        let certificate = params.signed_by(&key, &self.intermediate).unwrap().pem();
        let mut signed = self.log(image, digest, &key, &certificate, time);
        signed.annotations["dev.sigstore.cosign/certificate"] = certificate.into();
        signed.annotations["dev.sigstore.cosign/chain"] =
            (self.intermediate.pem() + &self.root.pem()).into();
        signed
    }

    /// Signs with `key`, and adds Rekor's receipt, which names the signer by `verifier`.
    fn log(&self, image: &str, digest: &str, key: &KeyPair, verifier: &str, time: i64) -> Signed {
        let payload = json!({"critical": {
            "type": "cosign container image signature",
            "image": {"docker-manifest-digest": digest},
            "identity": {"docker-reference": image},
        }})
        .to_string();
        let signature = STANDARD.encode(key.sign(payload.as_bytes()).unwrap());
        let body = json!({"apiVersion": "0.0.1", "kind": "hashedrekord", "spec": {
            "data": {"hash": {"algorithm": "sha256", "value": sha256(payload.as_bytes())}},
            "signature": {"content": signature, "publicKey": {"content": STANDARD.encode(verifier)}},
        }});
        // Rekor signs canonical JSON, so the keys are in order.
        let entry = json!({
            "body": STANDARD.encode(body.to_string()),
            "integratedTime": time,
            "logID": sha256(&self.rekor.subject_public_key_info()),
            "logIndex": 7,
        });
        let timestamp = STANDARD.encode(self.rekor.sign(entry.to_string().as_bytes()).unwrap());
        let receipt = json!({"SignedEntryTimestamp": timestamp, "Payload": entry}).to_string();
        let annotations = json!({"dev.cosignproject.cosign/signature": signature, "dev.sigstore.cosign/bundle": receipt});
        Signed { payload, annotations }
    }
}

impl Signed {
    /// Stores it as the only signature of the manifest with `digest`.
    pub(super) fn push(&self, registry: &MockRegistry, repository: &str, digest: &str) {
        let mut manifest = manifest_of(registry, repository, vec![self.payload.clone().into()]);
        manifest["mediaType"] = "application/vnd.oci.image.manifest.v1+json".into();
        manifest["layers"][0]["mediaType"] =
            "application/vnd.dev.cosign.simplesigning.v1+json".into();
        manifest["layers"][0]["annotations"] = self.annotations.clone();
        push_json(registry, &format!("{repository}:{}.sig", digest.replace(':', "-")), &manifest);
    }

    /// With the annotation `dev.sigstore.cosign/NAME` changed, or removed by null.
    fn with(&self, name: &str, value: Value) -> Self {
        let mut changed = self.clone();
        changed.annotations[format!("dev.sigstore.cosign/{name}")] = value;
        changed.annotations.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        changed
    }

    fn part(&self, name: &str) -> Value {
        self.annotations[format!("dev.sigstore.cosign/{name}")].clone()
    }
}

/// The refusal, or nothing if the image is admitted.
fn refusal(image: &str, root: RootOfTrust) -> String {
    let rule = SignatureRule {
        origin: "the policy".into(),
        scopes: vec![image.into()],
        namespaced: false,
        root: Ok(root),
        identity: SignedIdentity::default(),
    };
    let access = Access {
        policies: vec![Policy { signatures: vec![rule], ..Policy::default() }],
        ..Access::default()
    };
    let opened = block_on(client("t", Dialer::direct()).open(&image.parse().unwrap(), &access));
    opened.err().map(|error| error.to_string()).unwrap_or_default()
}

fn cosign_admits(image: &str, sigstore: &Sigstore) -> bool {
    let start = json!({"start": "2020-01-01T00:00:00Z"});
    let key = sigstore.rekor.subject_public_key_info();
    let id =
        (0..64).step_by(2).map(|at| u8::from_str_radix(&sha256(&key)[at..at + 2], 16).unwrap());
    let chain = [&sigstore.intermediate, &sigstore.root]
        .map(|ca| json!({"rawBytes": STANDARD.encode(ca.der())}));
    let root = json!({
        "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
        "certificateAuthorities": [{"certChain": {"certificates": chain}, "validFor": start}],
        "tlogs": [{
            "hashAlgorithm": "SHA2_256",
            "publicKey": {"rawBytes": STANDARD.encode(&key), "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": start},
            "logId": {"keyId": STANDARD.encode(id.collect::<Vec<_>>())},
        }],
    });
    let mut cosign = command("cosign");
    cosign.args([
        "verify",
        "--offline",
        "--insecure-ignore-sct",
        "--new-bundle-format=false",
        "--allow-http-registry",
    ]);
    cosign.args([
        "--certificate-identity",
        EMAIL,
        "--certificate-oidc-issuer",
        ISSUER,
        "--trusted-root",
    ]);
    let output = capture(
        cosign.arg(write(scratch("sigstore").join("root.json"), root.to_string())).arg(image),
    );
    eprintln!("cosign: {}", output.stderr);
    output.code == 0
}

#[test]
fn a_keyless_signature_needs_its_certificate_its_signer_and_a_time_from_rekor() {
    let (registry, ours, other) = (MockRegistry::start(), Sigstore::new(), Sigstore::new());
    let (image, digest) = (registry.push("app:1", &sample()), sample().digest());
    registry.state().canned.insert("GET /v2/".into(), (200, String::new(), Vec::new()));
    let root = |issuer: &str, subject| {
        let [ca, rekor_key] = ours.pems().map(String::into_bytes);
        RootOfTrust::Fulcio {
            instance: SigstoreInstance::Given { ca, rekor_key },
            issuer: issuer.into(),
            subject,
        }
    };
    let by_email = || root(ISSUER, Subject::Email(EMAIL.into()));
    let [good, second] = [(); 2].map(|()| ours.sign(&image, &digest, EMAIL));
    let late = ours.sign_at(&image, &digest, EMAIL, SIGNED_AT + DAY);
    let backdated = late
        .part("bundle")
        .as_str()
        .unwrap()
        .replace(&(SIGNED_AT + DAY).to_string(), &SIGNED_AT.to_string());
    let mut other_fulcio = Sigstore::new();
    other_fulcio.rekor = KeyPair::from_pem(&ours.rekor.serialize_pem()).unwrap();

    for (signed, words) in [
        (good.clone(), ""),
        (
            ours.sign(&image, &digest, "intern@example.test"),
            "it was signed by \"intern@example.test\"",
        ),
        (ours.sign(&image, Digest::of(b"").as_str(), EMAIL), "for another image"),
        (other.sign(&image, &digest, EMAIL), "unknown transparency log"),
        (other_fulcio.sign(&image, &digest, EMAIL), "certificate chain is invalid"),
        (late.with("bundle", backdated.into()), "invalid inclusion promise"),
        (late, "expired"),
        (good.with("bundle", second.part("bundle")), "log entry does not match"),
        (good.with("certificate", second.part("certificate")), "is not valid"),
        (good.with("bundle", Value::Null), "has no Rekor entry"),
        (good.with("bundle", "{}".into()), "Rekor entry is malformed"),
    ] {
        signed.push(&registry, "app", &digest);
        let said = refusal(&image, by_email());
        assert!(said.contains(words) && said.is_empty() == words.is_empty(), "{words}: {said}");
        assert_eq!(cosign_admits(&format!("{image}@{digest}"), &ours), words.is_empty(), "{words}");
    }

    good.push(&registry, "app", &digest);
    assert!(
        refusal(&image, root("https://other.test", Subject::Email(EMAIL.into())))
            .contains("issuer mismatch")
    );
    let public = RootOfTrust::Fulcio {
        instance: SigstoreInstance::Public,
        issuer: ISSUER.into(),
        subject: Subject::Exact(EMAIL.into()),
    };
    assert!(refusal(&image, public).contains("unknown transparency log"));
    good.with("certificate", Value::Null).push(&registry, "app", &digest);
    assert!(refusal(&image, by_email()).contains("has no Fulcio certificate"));

    ours.sign(&image, &digest, WORKFLOW).push(&registry, "app", &digest);
    for (subject, is_admitted) in [
        (Subject::Exact(WORKFLOW.into()), true),
        (Subject::UriPrefix("https://git.test/acme/op/".into()), true),
        (Subject::UriPrefix("https://git.test/acme/other/".into()), false),
        (Subject::Email(WORKFLOW.into()), false),
    ] {
        assert_eq!(
            refusal(&image, root(ISSUER, subject.clone())).is_empty(),
            is_admitted,
            "{subject:?}"
        );
    }
}

#[test]
fn a_key_with_a_rekor_key_needs_that_logs_receipt() {
    let (registry, ours, signer) = (MockRegistry::start(), Sigstore::new(), key());
    let (image, digest, pem) =
        (registry.push("app:1", &sample()), sample().digest(), signer.public_key_pem());
    let good = ours.log(&image, &digest, &signer, &pem, SIGNED_AT);
    let second = ours.log(&image, &digest, &signer, &pem, SIGNED_AT);
    for (signed, words) in [
        (good.clone(), ""),
        (good.with("bundle", Value::Null), "has no Rekor entry"),
        (good.with("bundle", second.part("bundle")), "log entry does not match"),
        (
            Sigstore::new().log(&image, &digest, &signer, &pem, SIGNED_AT),
            "unknown transparency log",
        ),
        (ours.log(&image, &digest, &key(), &pem, SIGNED_AT), "with the policy's key"),
    ] {
        signed.push(&registry, "app", &digest);
        let rekor_key = Some(ours.rekor.public_key_pem().into());
        let said = refusal(&image, RootOfTrust::PublicKey { key: pem.clone().into(), rekor_key });
        assert!(said.contains(words) && said.is_empty() == words.is_empty(), "{words}: {said}");
    }
}
