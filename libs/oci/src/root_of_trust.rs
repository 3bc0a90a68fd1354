//! Who must have made a signature. Nothing here calls a service.
//!
//! Fulcio certifies a key for a few minutes, to someone who has logged in. Rekor signs the time at which it was shown a
//! signature, and `cosign` stores that beside it. So a certificate that expired long ago can still be judged.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{self, ParsedPublicKey, VerificationAlgorithm};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use serde_json::{Value, json};
use sigstore_verify::trust_root::{self, TrustedRoot};
use sigstore_verify::types::{Bundle, DerPublicKey};
use sigstore_verify::{PublicKeyVerificationPolicy, SubjectAltName, VerificationPolicy, Verifier};

use crate::error::excerpt;
use crate::signature::Signature;

const MAX_INTERMEDIATES: usize = 4;
const ANOTHER_KEY: &str = "none of the image's signatures was made with the policy's key";

/// Sigstore hashes with SHA-256 whatever the key.
const ALGORITHMS: [&dyn VerificationAlgorithm; 5] = [
    &signature::ECDSA_P256_SHA256_ASN1,
    &signature::ECDSA_P384_SHA256_ASN1,
    &signature::ECDSA_P521_SHA256_ASN1,
    &signature::RSA_PKCS1_2048_8192_SHA256,
    &signature::ED25519,
];

/// Who must have made a signature. Keys and certificates are in PEM.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RootOfTrust {
    /// The holder of a key.
    PublicKey {
        /// Its public half.
        key: Vec<u8>,
        /// The key of a Rekor log that must have seen the signature.
        rekor_key: Option<Vec<u8>>,
    },
    /// Someone whom Fulcio has certified, and whose signature Rekor has seen.
    Fulcio {
        /// Which Fulcio and Rekor.
        instance: SigstoreInstance,
        /// The OpenID Connect provider at which the signer logged in.
        issuer: String,
        /// Who logged in.
        subject: Subject,
    },
}

/// A Fulcio and a Rekor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SigstoreInstance {
    /// Those of sigstore.dev, with the certificates and keys that they had when Towline was built.
    Public,
    /// Any others.
    Given {
        /// Fulcio's certificates.
        ca: Vec<u8>,
        /// Rekor's key.
        rekor_key: Vec<u8>,
    },
}

/// The name in a Fulcio certificate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// This email address.
    Email(String),
    /// This email address or URI.
    Exact(String),
    /// A URI that starts with this. A workflow's ends with its Git reference, which changes with each release.
    UriPrefix(String),
}

/// A [`RootOfTrust`] whose keys have been parsed.
pub(crate) enum Trusted<'a> {
    Key(ParsedPublicKey),
    LoggedKey(ParsedPublicKey, Box<Verifier>, PublicKeyVerificationPolicy),
    Certified(Box<Verifier>, VerificationPolicy, &'a Subject),
}

impl RootOfTrust {
    /// Checks that its keys and certificates can be used.
    pub fn check(&self) -> Result<(), String> {
        self.parse().map(drop)
    }

    pub(crate) fn parse(&self) -> Result<Trusted<'_>, String> {
        match self {
            Self::PublicKey { key, rekor_key } => {
                let (parsed, der) = public_key(key, "its key")?;
                let Some(rekor_key) = rekor_key else { return Ok(Trusted::Key(parsed)) };
                let policy = PublicKeyVerificationPolicy::new(DerPublicKey::new(der));
                Ok(Trusted::LoggedKey(parsed, verifier(&[], rekor_key)?, policy))
            }
            Self::Fulcio { instance, issuer, subject } => {
                if issuer.is_empty() || subject.text().is_empty() {
                    return Err("it must name both the OIDC issuer and the signer".into());
                }
                let policy = VerificationPolicy::any_identity().require_issuer(issuer);
                match instance {
                    SigstoreInstance::Public => {
                        let root =
                            TrustedRoot::from_embedded(trust_root::SigstoreInstance::PublicGood);
                        let root = root.map_err(|error| error.to_string())?;
                        let verifier = Verifier::new(&root).map_err(|error| error.to_string())?;
                        Ok(Trusted::Certified(verifier.into(), policy, subject))
                    }
                    SigstoreInstance::Given { ca, rekor_key } => {
                        let roots = certificates(ca).filter(|roots| !roots.is_empty());
                        let roots = roots.ok_or("its Fulcio CA holds no valid PEM certificate")?;
                        // No certificate transparency log is named, so its receipt is not checked. CRI-O does the same.
                        Ok(Trusted::Certified(
                            verifier(&roots, rekor_key)?,
                            policy.skip_sct(),
                            subject,
                        ))
                    }
                }
            }
        }
    }
}

impl Subject {
    fn text(&self) -> &str {
        let (Self::Email(text) | Self::Exact(text) | Self::UriPrefix(text)) = self;
        text
    }

    fn accepts(&self, name: &SubjectAltName) -> bool {
        match (self, name) {
            (Self::Email(wanted), SubjectAltName::Email(email)) => email == wanted,
            (Self::Exact(wanted), _) => name.as_str() == wanted,
            (Self::UriPrefix(start), SubjectAltName::Uri(uri)) => uri.starts_with(start),
            _ => false,
        }
    }
}

impl Trusted<'_> {
    /// Checks who has signed the payload. What the payload says is the caller's concern.
    pub(crate) fn verify(&self, signed: &Signature) -> Result<(), String> {
        let by_key = |key: &ParsedPublicKey| {
            key.verify_sig(&signed.payload, &signed.bytes).map_err(|_| ANOTHER_KEY.to_owned())
        };
        let invalid = |error: sigstore_verify::Error| {
            format!("the signature is not valid: {}", excerpt(&error.to_string()))
        };
        match self {
            Self::Key(key) => by_key(key),
            Self::LoggedKey(key, verifier, policy) => {
                by_key(key)?;
                let bundle = bundle(signed, json!({"publicKey": {"hint": ""}}))?;
                verifier
                    .verify(signed.payload.as_slice(), &bundle, policy)
                    .map(drop)
                    .map_err(invalid)
            }
            Self::Certified(verifier, policy, subject) => {
                let leaf = signed.certificate.as_ref().and_then(|pem| certificates(pem.as_bytes()));
                let mut chain = leaf.filter(|leaf| leaf.len() == 1).ok_or(
                    "the signature has no Fulcio certificate; sign the image without a key",
                )?;
                let others = signed.chain.as_ref().and_then(|pem| certificates(pem.as_bytes()));
                chain.extend(others.into_iter().flatten().take(MAX_INTERMEDIATES));
                let bundle =
                    bundle(signed, json!({"x509CertificateChain": {"certificates": chain}}))?;
                let outcome =
                    verifier.verify(signed.payload.as_slice(), &bundle, policy).map_err(invalid)?;
                let name = outcome.identity().ok_or("the signature's certificate names nobody")?;
                subject.accepts(name).then_some(()).ok_or_else(|| {
                    let (name, wanted) = (excerpt(name.as_str()), excerpt(subject.text()));
                    format!("it was signed by {name:?}, and the policy asks for {wanted:?}")
                })
            }
        }
    }
}

/// A key, and its encoding in DER. `what` names it in the error.
fn public_key(pem: &[u8], what: &str) -> Result<(ParsedPublicKey, Vec<u8>), String> {
    let parse = || {
        let der = SubjectPublicKeyInfoDer::from_pem_slice(pem).ok()?;
        let key =
            ALGORITHMS.iter().find_map(|algorithm| ParsedPublicKey::new(*algorithm, &der).ok())?;
        Some((key, der.to_vec()))
    };
    parse().ok_or_else(|| format!("{what} is not a PEM public key of type ECDSA, RSA or Ed25519"))
}

/// PEM certificates, each in the form that sigstore's documents give it.
fn certificates(pem: &[u8]) -> Option<Vec<Value>> {
    let entry = |der: CertificateDer<'_>| json!({"rawBytes": STANDARD.encode(der)});
    CertificateDer::pem_slice_iter(pem).map(|der| der.ok().map(entry)).collect()
}

/// A verifier that trusts these certificates and one log.
fn verifier(roots: &[Value], rekor_key: &[u8]) -> Result<Box<Verifier>, String> {
    let (_, key) = public_key(rekor_key, "its Rekor key")?;
    let log = json!({
        "baseUrl": "",
        "hashAlgorithm": "SHA2_256",
        "publicKey": {"rawBytes": STANDARD.encode(&key), "keyDetails": "PUBLIC_KEY_DETAILS_UNSPECIFIED"},
        "logId": {"keyId": STANDARD.encode(digest(&SHA256, &key))},
    });
    let authority =
        (!roots.is_empty()).then(|| json!({"uri": "", "certChain": {"certificates": roots}}));
    let root = json!({
        "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
        "tlogs": [log],
        "certificateAuthorities": Vec::from_iter(authority),
    });
    let unusable = |error: &dyn std::error::Error| {
        format!("its Fulcio CA or Rekor key cannot be used: {}", excerpt(&error.to_string()))
    };
    let root = TrustedRoot::from_json(&root.to_string()).map_err(|error| unusable(&error))?;
    Verifier::new(&root).map(Box::new).map_err(|error| unusable(&error))
}

/// Puts a signature and Rekor's receipt for it into a sigstore bundle. `material` says who signed.
fn bundle(signed: &Signature, mut material: Value) -> Result<Bundle, String> {
    let receipt = signed.rekor_bundle.as_ref();
    let receipt = receipt
        .ok_or("the signature has no Rekor entry; sign it again and upload it to the log")?;
    let receipt: Value = serde_json::from_str(receipt).unwrap_or_default();
    let entry = &receipt["Payload"];
    let log = hex::decode(entry["logID"].as_str().unwrap_or_default()).unwrap_or_default();
    material["tlogEntries"] = json!([{
        "logIndex": entry["logIndex"].to_string(),
        "logId": {"keyId": STANDARD.encode(log)},
        "kindVersion": {"kind": "hashedrekord", "version": "0.0.1"},
        "integratedTime": entry["integratedTime"].to_string(),
        "inclusionPromise": {"signedEntryTimestamp": receipt["SignedEntryTimestamp"]},
        "canonicalizedBody": entry["body"],
    }]);
    let bundle = json!({
        "mediaType": "application/vnd.dev.sigstore.bundle+json;version=0.1",
        "verificationMaterial": material,
        "messageSignature": {
            "messageDigest": {"algorithm": "SHA2_256", "digest": STANDARD.encode(digest(&SHA256, &signed.payload))},
            "signature": STANDARD.encode(&signed.bytes),
        },
    });
    Bundle::from_json(&bundle.to_string())
        .map_err(|_| "the signature's Rekor entry is malformed".to_owned())
}
