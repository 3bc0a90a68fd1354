//! Sigstore signatures, as `cosign` and `skopeo` attach them: under the tag `sha256-<hex>.sig`.

use aws_lc_rs::signature::{self, ParsedPublicKey, VerificationAlgorithm};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use crate::error::excerpt;
use crate::registry::Repository;
use crate::{Digest, ErrorKind, PullError, Reference, SignatureRule};

const ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const PAYLOAD_TYPE: &str = "cosign container image signature";
const MAX_SIGNATURES: usize = 64;
const MAX_PAYLOAD_BYTES: u64 = 64 * 1024;

/// Sigstore hashes with SHA-256 whatever the key.
const ALGORITHMS: [&dyn VerificationAlgorithm; 5] = [
    &signature::ECDSA_P256_SHA256_ASN1,
    &signature::ECDSA_P384_SHA256_ASN1,
    &signature::ECDSA_P521_SHA256_ASN1,
    &signature::RSA_PKCS1_2048_8192_SHA256,
    &signature::ED25519,
];

pub(crate) struct Signature {
    pub(crate) payload: Vec<u8>,
    pub(crate) signature: Vec<u8>,
}

/// Checks that each rule is met by a signature over one of `digests`: a manifest, or the list that names it.
pub(crate) async fn enforce(
    rules: &[&SignatureRule],
    image: &Reference,
    repository: &Repository,
    digests: &[Digest],
) -> Result<(), PullError> {
    if rules.is_empty() {
        return Ok(());
    }
    let (mut found, mut unreadable) = (Vec::new(), None);
    for digest in digests {
        let signatures = fetch(repository, digest).await.unwrap_or_else(|error| vec![Err(error)]);
        for signature in signatures {
            match signature {
                Ok(signature) => found.push(signature),
                Err(error) => unreadable = unreadable.or(Some(error)),
            }
        }
    }
    rules.iter().try_for_each(|rule| {
        // A signature that cannot be read matters only if the others do not meet the rule.
        judge(rule, image, digests, &found).map_err(|why| match &unreadable {
            Some(error) => error.clone().context("reading its signatures"),
            None => {
                PullError::new(ErrorKind::Forbidden, format!("{} refuses it: {why}", rule.origin))
            }
        })
    })
}

/// The signatures over `digest`, and an error in the place of each that cannot be read.
async fn fetch(
    repository: &Repository,
    digest: &Digest,
) -> Result<Vec<Result<Signature, PullError>>, PullError> {
    let manifest =
        match repository.manifest(&format!("{}.sig", digest.as_str().replace(':', "-"))).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            other => other?.1,
        };
    let mut found = Vec::new();
    // Signers append, so the newest are last.
    for layer in manifest.layers.iter().flatten().rev().take(MAX_SIGNATURES) {
        let encoded =
            layer.annotations.as_ref().and_then(|annotations| annotations.get(ANNOTATION));
        let Some(signature) = encoded.and_then(|text| STANDARD.decode(text).ok()) else { continue };
        match repository.small_blob(layer, MAX_PAYLOAD_BYTES).await {
            // After an outage the remaining signatures are not fetched, since each would wait and fail too.
            Err(error) if error.is_outage() => return Err(error),
            payload => found.push(payload.map(|payload| Signature { payload, signature })),
        }
    }
    Ok(found)
}

pub(crate) fn judge(
    rule: &SignatureRule,
    image: &Reference,
    digests: &[Digest],
    signatures: &[Signature],
) -> Result<(), String> {
    let pem = rule.key.as_ref().map_err(Clone::clone)?;
    let key = SubjectPublicKeyInfoDer::from_pem_slice(pem)
        .ok()
        .and_then(|der| {
            ALGORITHMS.iter().find_map(|algorithm| ParsedPublicKey::new(*algorithm, &der).ok())
        })
        .ok_or("its keyData is not a PEM public key of type ECDSA, RSA or Ed25519")?;

    let mut why = match signatures {
        [] => {
            "the image has no sigstore signature; sign it, or copy its signatures to this registry"
                .to_owned()
        }
        _ => "none of the image's signatures was made with the policy's key".to_owned(),
    };
    for signed in signatures
        .iter()
        .filter(|signed| key.verify_sig(&signed.payload, &signed.signature).is_ok())
    {
        let payload: Value = serde_json::from_slice(&signed.payload).unwrap_or_default();
        let field = |path| payload.pointer(path).and_then(Value::as_str).unwrap_or_default();
        let (digest, name) = (
            field("/critical/image/docker-manifest-digest"),
            field("/critical/identity/docker-reference"),
        );
        if field("/critical/type") != PAYLOAD_TYPE
            || digests.iter().all(|ours| ours.as_str() != digest)
        {
            why = "the signature is for another image".into();
        } else if rule.identity.accepts(image, name) {
            return Ok(());
        } else {
            why = format!(
                "the signature is for {:?}, which the policy's signedIdentity does not accept",
                excerpt(name)
            );
        }
    }
    Err(why)
}
