//! Towline's CA, which is kept in a Secret.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use towline_controller::Failure;
use towline_server::Pem;

const YEAR: Duration = Duration::from_hours(24 * 365);
/// A certificate is valid from this long before it is made, because clocks differ.
const SKEW: Duration = Duration::from_hours(1);

/// It has no `Debug`, so that its key cannot reach a log.
pub(super) struct Authority {
    cert: String,
    key: KeyPair,
}

impl Authority {
    /// Reads the CA from a Secret. It makes one if the Secret is absent or empty, and renews one that is due.
    pub(super) async fn load(secrets: &Api<Secret>, name: &str) -> anyhow::Result<Self> {
        loop {
            let found = secrets.get_opt(name).await.map_err(refusal)?;
            let mut secret = found.unwrap_or_else(|| Secret {
                metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
                ..Secret::default()
            });
            let stored = Self::stored(&secret)?;
            let now = SystemTime::now();
            let authority = match stored {
                Some(authority) if !is_due(&authority.cert, now) => return Ok(authority),
                // With the same key, the certificates from before and after a renewal trust each other.
                Some(Self { key, .. }) => Self::new(key, now)?,
                None => Self::new(KeyPair::generate()?, now)?,
            };
            let files =
                [("tls.crt", authority.cert.clone()), ("tls.key", authority.key.serialize_pem())];
            secret.data = Some(data(files));
            let written = match secret.metadata.resource_version {
                Some(_) => secrets.replace(name, &PostParams::default(), &secret).await,
                None => secrets.create(&PostParams::default(), &secret).await,
            };
            match written {
                // Another process wrote first.
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                written => return written.map(|_| authority).map_err(refusal),
            }
        }
    }

    fn stored(secret: &Secret) -> anyhow::Result<Option<Self>> {
        if secret.data.as_ref().is_none_or(BTreeMap::is_empty) {
            return Ok(None);
        }
        let read = || {
            let cert = text(secret, "tls.crt").filter(|cert| validity(cert).is_some())?;
            Some(Self { cert, key: KeyPair::from_pem(&text(secret, "tls.key")?).ok()? })
        };
        read().map(Some).context("it does not hold a CA in tls.crt and tls.key; delete its data")
    }

    fn new(key: KeyPair, now: SystemTime) -> anyhow::Result<Self> {
        Ok(Self { cert: own_params(now)?.self_signed(&key)?.pem(), key })
    }

    /// Signs a certificate for both ends of a connection, with these DNS names and IP addresses.
    pub(super) fn issue(&self, names: &[String], now: SystemTime) -> anyhow::Result<Pem> {
        let mut params = params(names.first().map_or("", String::as_str), names, now, YEAR)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let cert = params.signed_by(&key, &Issuer::new(own_params(now)?, &self.key))?.pem();
        Ok(Pem { cert, key: key.serialize_pem(), ca: self.cert.clone() })
    }

    /// Whether a certificate came from this CA, and has more than half of its life left.
    pub(super) fn keeps(&self, pem: &Pem, now: SystemTime) -> bool {
        pem.ca == self.cert && !is_due(&pem.cert, now)
    }
}

/// The subject is a stored format, because a certificate names its issuer by it.
fn own_params(now: SystemTime) -> anyhow::Result<CertificateParams> {
    let mut params = params("towline-authority", &[], now, 10 * YEAR)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

fn params(
    subject: &str,
    names: &[String],
    now: SystemTime,
    life: Duration,
) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    (params.not_before, params.not_after) = ((now - SKEW).into(), (now + life).into());
    Ok(params)
}

/// When the first certificate of a PEM text is valid, in seconds since 1970.
pub(super) fn validity(cert: &str) -> Option<Range<i64>> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(cert.as_bytes()).ok()?;
    let validity = pem.parse_x509().ok()?.validity().clone();
    Some(validity.not_before.timestamp()..validity.not_after.timestamp())
}

fn is_due(cert: &str, now: SystemTime) -> bool {
    let now = jiff::Timestamp::try_from(now).unwrap_or_default().as_second();
    validity(cert).is_none_or(|Range { start, end }| now > start.midpoint(end))
}

pub(super) fn text(secret: &Secret, key: &str) -> Option<String> {
    String::from_utf8(secret.data.as_ref()?.get(key)?.0.clone()).ok()
}

pub(super) fn data<const N: usize>(files: [(&str, String); N]) -> BTreeMap<String, ByteString> {
    files.map(|(name, text)| (name.to_owned(), ByteString(text.into()))).into()
}

pub(super) fn refusal(error: kube::Error) -> anyhow::Error {
    anyhow::anyhow!("{}", Failure::from(error))
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;
    use towline_server::tls::verify_client;

    use super::*;

    fn is_trusted(pem: &Pem, authority: &Authority) -> bool {
        let leaf = CertificateDer::from_pem_slice(pem.cert.as_bytes()).unwrap();
        verify_client(&[leaf], &authority.cert).is_ok()
    }

    #[test]
    fn a_certificate_is_renewed_halfway_and_outlives_a_renewal_of_its_ca() {
        let (now, names) = (SystemTime::now(), ["reconcile-gate".to_owned()]);
        let old = Authority::new(KeyPair::generate().unwrap(), now - 6 * YEAR).unwrap();
        let pem = old.issue(&names, now).unwrap();
        assert!(old.keeps(&pem, now + YEAR / 3) && !old.keeps(&pem, now + 2 * YEAR / 3));
        assert!(is_due(&old.cert, now));

        let renewed =
            Authority::new(KeyPair::from_pem(&old.key.serialize_pem()).unwrap(), now).unwrap();
        assert!(
            is_trusted(&pem, &renewed) && is_trusted(&renewed.issue(&names, now).unwrap(), &old)
        );
        assert!(!renewed.keeps(&pem, now));
        assert!(!is_trusted(&pem, &Authority::new(KeyPair::generate().unwrap(), now).unwrap()));
        assert!(!is_trusted(&old.issue(&names, now - 2 * YEAR).unwrap(), &old));
    }
}
