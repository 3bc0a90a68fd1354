//! The certificate by which the other services know this process.

use std::path::{Path, PathBuf};

use anyhow::Context;
use tokio::sync::watch;

use crate::tls::read;

/// A certificate, its key, and the CA of all services. It has no `Debug`, so that the key cannot reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Pem {
    /// The certificate, and any intermediate ones.
    pub cert: String,
    /// The private key.
    pub key: String,
    /// The CA's certificate.
    pub ca: String,
}

/// Where a process gets its [`Pem`]. It asks again for each new connection, so a rotation needs no restart.
#[derive(Clone)]
pub enum Identity {
    /// A folder laid out like a mounted TLS Secret, with `tls.crt`, `tls.key` and `ca.crt`.
    Files(PathBuf),
    /// The certificate that this process last signed for itself, if it has done so yet.
    Issued(watch::Receiver<Option<Pem>>),
}

impl Identity {
    /// The certificate as it is now.
    pub fn current(&self) -> anyhow::Result<Pem> {
        match self {
            Self::Files(dir) => read_dir(dir),
            Self::Issued(issued) => issued.borrow().clone().context("it has no certificate yet"),
        }
    }

    /// Waits until there is a certificate.
    pub async fn ready(&self) {
        if let Self::Issued(issued) = self {
            let _ = issued.clone().wait_for(Option::is_some).await;
        }
    }
}

fn read_dir(dir: &Path) -> anyhow::Result<Pem> {
    let [cert, key, ca] = ["tls.crt", "tls.key", "ca.crt"].map(|name| read(&dir.join(name)));
    Ok(Pem { cert: cert?, key: key?, ca: ca? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_with_a_byte_order_mark_are_read() {
        let made = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
        let (cert, key) = (made.cert.pem(), made.signing_key.serialize_pem());
        let dir = tempfile::tempdir().unwrap();
        let identity = Identity::Files(dir.path().into());
        let encodings: [fn(String) -> Vec<u8>; 2] =
            [String::into_bytes, |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect()];
        for encode in encodings {
            for (name, pem) in [("tls.crt", &cert), ("ca.crt", &cert), ("tls.key", &key)] {
                std::fs::write(dir.path().join(name), encode(format!("\u{feff}{pem}"))).unwrap();
            }
            crate::tls::grpc_server(&identity.current().unwrap()).unwrap();
            crate::tls::grpc_client(&identity.current().unwrap()).unwrap();
        }
        std::fs::write(dir.path().join("tls.key"), [key.as_bytes(), b"\xe9"].concat()).unwrap();
        let message = format!("{:#}", identity.current().err().unwrap());
        assert!(message.contains("tls.key") && message.contains("not UTF-8"), "{message}");
    }
}
