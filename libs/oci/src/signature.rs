//! Sigstore signatures, as `cosign` and `skopeo` attach them: under the tag `sha256-<hex>.sig`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::error::{blocking, excerpt};
use crate::registry::Repository;
use crate::{Digest, ErrorKind, PullError, Reference, SignatureRule};

const PAYLOAD_TYPE: &str = "cosign container image signature";
const MAX_SIGNATURES: usize = 64;
const MAX_PAYLOAD_BYTES: u64 = 64 * 1024;

#[derive(Default)]
pub(crate) struct Signature {
    pub(crate) payload: Vec<u8>,
    pub(crate) bytes: Vec<u8>,
    /// The signer's certificate from Fulcio, and the certificates above it.
    pub(crate) certificate: Option<String>,
    pub(crate) chain: Option<String>,
    /// Rekor's signed receipt, as JSON.
    pub(crate) rekor_bundle: Option<String>,
}

/// Checks that each rule is met by a signature over one of `digests`: a manifest, or the list that names it.
pub(crate) async fn enforce(
    rules: Vec<SignatureRule>,
    image: &Reference,
    repository: &Repository,
    digests: Vec<Digest>,
) -> Result<(), PullError> {
    if rules.is_empty() {
        return Ok(());
    }
    let (mut found, mut unreadable) = (Vec::new(), None);
    for digest in &digests {
        let signatures = fetch(repository, digest).await.unwrap_or_else(|error| vec![Err(error)]);
        for signature in signatures {
            match signature {
                Ok(signature) => found.push(signature),
                Err(error) => unreadable = unreadable.or(Some(error)),
            }
        }
    }
    let image = image.clone();
    let meets = move |rule: &SignatureRule| {
        // A signature that cannot be read matters only if the others do not meet the rule.
        judge(rule, &image, &digests, &found).map_err(|why| match &unreadable {
            Some(error) => error.clone().context("reading its signatures"),
            None => {
                PullError::new(ErrorKind::Forbidden, format!("{} refuses it: {why}", rule.origin))
            }
        })
    };
    blocking(move || rules.iter().try_for_each(meets)).await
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
        let annotation = |key: &str| layer.annotations.as_ref()?.get(key).cloned();
        let encoded = annotation("dev.cosignproject.cosign/signature");
        let Some(signature) = encoded.and_then(|text| STANDARD.decode(text).ok()) else { continue };
        match repository.small_blob(layer, MAX_PAYLOAD_BYTES).await {
            // After an outage the remaining signatures are not fetched, since each would wait and fail too.
            Err(error) if error.is_outage() => return Err(error),
            payload => found.push(payload.map(|payload| Signature {
                payload,
                bytes: signature,
                certificate: annotation("dev.sigstore.cosign/certificate"),
                chain: annotation("dev.sigstore.cosign/chain"),
                rekor_bundle: annotation("dev.sigstore.cosign/bundle"),
            })),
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
    let trusted = rule.root.as_ref().map_err(Clone::clone)?.parse()?;
    let (mut by_others, mut misdirected) = (None, None);
    for signed in signatures {
        if let Err(why) = trusted.verify(signed) {
            by_others.get_or_insert(why);
            continue;
        }
        let payload: Value = serde_json::from_slice(&signed.payload).unwrap_or_default();
        let field = |path| payload.pointer(path).and_then(Value::as_str).unwrap_or_default();
        let (digest, name) = (
            field("/critical/image/docker-manifest-digest"),
            field("/critical/identity/docker-reference"),
        );
        if field("/critical/type") != PAYLOAD_TYPE
            || digests.iter().all(|ours| ours.as_str() != digest)
        {
            misdirected = Some("the signature is for another image".into());
        } else if rule.identity.accepts(image, name) {
            return Ok(());
        } else {
            misdirected = Some(format!(
                "the signature is for {:?}, which the policy's signedIdentity does not accept",
                excerpt(name)
            ));
        }
    }
    Err(misdirected.or(by_others).unwrap_or_else(|| {
        "the image has no sigstore signature; sign it, or copy its signatures to this registry"
            .into()
    }))
}
