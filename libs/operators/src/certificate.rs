//! The serving certificate of an operator's webhooks and aggregated APIs.
//!
//! Each has a CA of its own, whose key is thrown away. After a rotation the old CA stays in the bundle, behind the new
//! one, so that the pods which still have the old certificate keep answering.

use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use kube::core::ObjectMeta;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::RootCertStore;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use serde::Serialize;
use serde_json::{Value, json};
use x509_parser::extensions::GeneralName;

/// The key of the Secret that holds the CAs' certificates. The name is OLM's, and it holds no key.
const CA_KEY: &str = "olmCAKey";
const LIFE: Duration = Duration::from_hours(730 * 24);
/// A certificate is valid from this long before it is made, because clocks differ.
const SKEW: Duration = Duration::from_hours(1);
/// A certificate is replaced this long before it expires, or for a short-lived one with a third of its life left.
const NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// During an upgrade, the old CSV's webhooks would not learn of a new CA, so a rotation waits until this long is left.
const LAST_NOTICE: SignedDuration = SignedDuration::from_hours(24);

/// The public part of a serving certificate.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Certificate {
    /// The PEM of the CAs that clients trust, with the signer first.
    ca_bundle: String,
    /// When it becomes valid.
    pub not_before: Timestamp,
    not_after: Timestamp,
}

/// A new certificate. It has no `Debug`, because it holds the key.
pub struct Issued {
    /// The public part.
    pub certificate: Certificate,
    /// The data of its Secret.
    pub data: Value,
}

fn host_names(service: &str, namespace: &str) -> [String; 3] {
    ["", ".svc", ".svc.cluster.local"].map(|suffix| format!("{service}.{namespace}{suffix}"))
}

fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(
        &pem::Pem::new(label, der),
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    )
}

impl Certificate {
    /// Reads a Secret. There is none unless its first CA has signed it for all three names of its Service.
    pub(crate) fn of_secret(secret: &ObjectMeta, data: &Value) -> Option<Self> {
        let service = secret.name.as_deref()?.strip_suffix("-cert")?;
        let file = |key: &str| BASE64_STANDARD.decode(data[key].as_str()?).ok();
        let ca_bundle = String::from_utf8(file(CA_KEY)?).ok()?;
        let ca = CertificateDer::from_pem_slice(ca_bundle.as_bytes()).ok()?;
        let leaf = CertificateDer::from_pem_slice(&file("tls.crt")?).ok()?;
        let validity =
            |der: &[u8]| Some(x509_parser::parse_x509_certificate(der).ok()?.1.validity().clone());
        let (of_ca, of_leaf) = (validity(&ca)?, validity(&leaf)?);
        let (start, end) = (
            of_ca.not_before.max(of_leaf.not_before).timestamp(),
            of_ca.not_after.min(of_leaf.not_after).timestamp(),
        );

        let mut roots = RootCertStore::empty();
        roots.add(ca).ok()?;
        let algorithms =
            rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        let time = UnixTime::since_unix_epoch(Duration::from_secs(start.try_into().ok()?));
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(&leaf).ok()?,
            &roots,
            &[],
            time,
            algorithms.all,
        )
        .ok()?;
        // The names are compared as text, because rustls refuses one that ends in a namespace of digits.
        let (_, parsed) = x509_parser::parse_x509_certificate(&leaf).ok()?;
        let names = &parsed.subject_alternative_name().ok()??.value.general_names;
        if !host_names(service, secret.namespace.as_deref()?)
            .iter()
            .all(|name| names.contains(&GeneralName::DNSName(name)))
        {
            return None;
        }
        Some(Self {
            ca_bundle,
            not_before: Timestamp::from_second(start).ok()?,
            not_after: Timestamp::from_second(end).ok()?,
        })
    }

    /// When it is to be replaced.
    pub fn rotate_at(&self, is_upgrading: bool) -> Timestamp {
        let notice = if is_upgrading { LAST_NOTICE } else { NOTICE };
        let notice = notice.min(self.not_after.duration_since(self.not_before) / 3);
        Timestamp::from_second(self.not_after.as_second() - notice.as_secs())
            .unwrap_or(self.not_after)
    }

    /// The CAs, as the field `caBundle` holds them.
    pub(crate) fn encoded_ca(&self) -> String {
        BASE64_STANDARD.encode(&self.ca_bundle)
    }

    /// The value of the annotation `olmcahash`, whose change rolls the pods.
    pub(crate) fn ca_hash(&self) -> String {
        hex::encode(digest(&SHA256, self.ca_bundle.as_bytes()))
    }
}

/// Makes a CA and a certificate for a Service. The signer of the `old` one stays trusted.
pub fn issue(
    service: &str,
    namespace: &str,
    old: Option<&Certificate>,
    now: Timestamp,
) -> Result<Issued, rcgen::Error> {
    let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let (not_before, not_after) = (now - SKEW, now + LIFE);
    let params = |subject: String, names: &[String]| {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, subject);
        (params.not_before, params.not_after) =
            (SystemTime::from(not_before).into(), SystemTime::from(not_after).into());
        Ok::<_, rcgen::Error>(params)
    };
    // Some clients try only the first CA with the right subject, so the two in a bundle must differ.
    let mut ca = params(format!("towline-{}", now.as_second()), &[])?;
    (ca.is_ca, ca.key_usages) =
        (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
    let ca = CertifiedIssuer::self_signed(ca, new_key()?)?;

    let (mut leaf, key) =
        (params(format!("{service:.63}"), &host_names(service, namespace))?, new_key()?);
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    leaf.use_authority_key_identifier_extension = true;
    let leaf = leaf.signed_by(&key, &ca)?;
    // Operators that were written for OLM may read only its form of key.
    let sec1 = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, key.serialized_der()).ok();
    let sec1 = sec1
        .and_then(|pair| pair.private_key().as_der().ok())
        .ok_or(rcgen::Error::CouldNotParseKeyPair)?;

    let old = old.and_then(|old| CertificateDer::from_pem_slice(old.ca_bundle.as_bytes()).ok());
    let ca_bundle: String =
        [ca.der()].into_iter().chain(&old).map(|der| to_pem("CERTIFICATE", der)).collect();
    let [cert, key, cas] = [
        to_pem("CERTIFICATE", leaf.der()),
        to_pem("EC PRIVATE KEY", sec1.as_ref()),
        ca_bundle.clone(),
    ]
    .map(|pem| BASE64_STANDARD.encode(pem));
    Ok(Issued {
        certificate: Certificate { ca_bundle, not_before, not_after },
        data: json!({"tls.crt": cert, "tls.key": key, CA_KEY: cas}),
    })
}
