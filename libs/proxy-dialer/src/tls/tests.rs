use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{ServerName, UnixTime};

use super::*;

type Issuer = CertifiedIssuer<'static, KeyPair>;

fn params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// A self-signed certificate that says `CA:TRUE`.
fn authority(name: &str, last_year: i32) -> Issuer {
    let mut params = params(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = date_time_ymd(last_year, 1, 1);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn accepts(bundle: &str, certificate: &CertificateDer<'_>, name: &'static str) -> bool {
    let verifier = Verifier {
        roots: Some(roots(bundle.as_bytes()).unwrap()),
        algorithms: default_provider().signature_verification_algorithms,
    };
    let name = ServerName::try_from(name).unwrap();
    verifier.verify_server_cert(certificate, &[], &name, &[], UnixTime::now()).is_ok()
}

#[test]
fn a_listed_certificate_serves_its_own_names_until_it_expires() {
    let (listed, namesake) = (authority("r.test", 3000), authority("r.test", 3000));
    assert!(accepts(&listed.pem(), listed.der(), "r.test"));
    assert!(!accepts(&listed.pem(), listed.der(), "other.test"));
    assert!(!accepts(&listed.pem(), namesake.der(), "r.test"));

    let expired = authority("r.test", 2001);
    assert!(!accepts(&expired.pem(), expired.der(), "r.test"));

    let unlisted = authority("ca.test", 3000);
    let leaf = params("r.test").signed_by(&KeyPair::generate().unwrap(), &unlisted).unwrap();
    assert!(accepts(&leaf.pem(), leaf.der(), "r.test"));
    assert!(!accepts(&listed.pem(), leaf.der(), "r.test"));
}

#[test]
fn a_bad_certificate_does_not_spoil_its_bundle() {
    let good = authority("r.test", 3000);
    for bad in [
        "-----BEGIN CERTIFICATE-----\nnot base64!\n-----END CERTIFICATE-----\n",
        "-----BEGIN CERTIFICATE-----\nbm90IERFUg==\n-----END CERTIFICATE-----\n",
        "-----BEGIN CERTIFICATE-----\nMIIB\n",
        "-----BEGIN CERTIFICATE--\n",
        "\u{feff}",
    ] {
        for bundle in [format!("{bad}{}", good.pem()), format!("{}{bad}", good.pem())] {
            assert!(accepts(&bundle, good.der(), "r.test"), "{bundle}");
        }
        assert!(roots(bad.as_bytes()).is_err(), "{bad}");
    }
}

#[test]
fn a_bundle_may_have_comments_in_any_encoding() {
    let bundle = [b"# Autorit\xe9\n", authority("r.test", 3000).pem().as_bytes()].concat();
    assert_eq!(roots(&bundle).unwrap().len(), 1);
}

#[test]
fn a_chain_may_begin_with_a_byte_order_mark() {
    let marked = format!("\u{feff}{}", authority("r.test", 3000).pem());
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(certificates(marked.as_bytes()).unwrap(), certificates(&utf16).unwrap());
}
