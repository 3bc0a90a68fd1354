//! Throw-away certificates.

use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair,
};

use crate::{scratch, write};

/// A certificate authority.
pub struct Ca {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// Its certificate, as PEM.
    pub pem: String,
    /// A file, `ca.crt`, that holds [`pem`](Self::pem) and is alone in its folder.
    pub file: PathBuf,
}

/// A certificate, good for servers and clients, and its key.
#[derive(Clone)]
pub struct Identity {
    /// The certificate, as PEM.
    pub cert: String,
    /// The PKCS #8 key, as PEM.
    pub key: String,
    /// A folder laid out like a mounted TLS Secret: `tls.crt`, `tls.key` and `ca.crt`.
    pub dir: PathBuf,
    /// `tls.crt` in that folder.
    pub cert_file: PathBuf,
    /// `tls.key` in that folder.
    pub key_file: PathBuf,
}

impl Ca {
    /// A new authority, unrelated to any other.
    pub fn generate() -> Self {
        let mut params = params(&format!("test-ca-{:x}", fastrand::u32(..)), &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, key()).expect("sign a CA");
        let pem = issuer.pem();
        Self { file: write(scratch("ca").join("ca.crt"), &pem), pem, issuer }
    }

    /// A certificate for these DNS names and IP addresses. The first is also its common name.
    pub fn issue(&self, names: &[&str]) -> Identity {
        self.sign(params(names.first().expect("at least one name"), names))
    }

    /// A certificate that Kubernetes reads as this user in this group.
    pub fn issue_user(&self, user: &str, group: &str) -> Identity {
        let mut params = params(user, &[]);
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.sign(params)
    }

    fn sign(&self, mut params: CertificateParams) -> Identity {
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = key();
        let cert = params.signed_by(&key, &self.issuer).expect("sign a certificate").pem();
        Identity::stored(cert, &key, &self.pem)
    }
}

impl Identity {
    /// A Secret with the certificate and its key.
    pub fn secret(&self, name: &str) -> serde_json::Value {
        let data = serde_json::json!({"tls.crt": self.cert, "tls.key": self.key});
        serde_json::json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
    }

    /// The same certificate in a new folder, whose `ca.crt` is `ca`.
    pub fn trusting(&self, ca: &str) -> Self {
        Self::stored(self.cert.clone(), &KeyPair::from_pem(&self.key).expect("read a key"), ca)
    }

    /// A certificate for one name that signs itself and says `CA:TRUE`, as `openssl req -x509` makes it.
    pub fn self_signed(name: &str) -> Self {
        let (mut params, key) = (params(name, &[name]), key());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let cert = params.self_signed(&key).expect("sign a certificate").pem();
        Self::stored(cert.clone(), &key, &cert)
    }

    fn stored(cert: String, key: &KeyPair, ca: &str) -> Self {
        let (key, dir) = (key.serialize_pem(), scratch("tls"));
        write(dir.join("ca.crt"), ca);
        let cert_file = write(dir.join("tls.crt"), &cert);
        let key_file = write(dir.join("tls.key"), &key);
        Self { cert, key, dir, cert_file, key_file }
    }
}

fn key() -> KeyPair {
    KeyPair::generate().expect("generate a key")
}

fn params(common_name: &str, names: &[&str]) -> CertificateParams {
    let names: Vec<_> = names.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(names).expect("valid certificate names");
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}
