//! A real image registry, with TLS and a password.

use std::net::SocketAddr;
use std::path::Path;

use crate::{Ca, OciImage, Process, command, free_address, scratch, succeed, write};

/// `docker-registry`. Its certificate covers `127.0.0.1` and [`Registry::NAME`].
pub struct Registry {
    /// Where it listens.
    pub address: SocketAddr,
    /// Signs its certificate.
    pub ca: Ca,
    _process: Process,
}

impl Registry {
    /// A name for it, to give to a proxy.
    pub const NAME: &str = "registry.test";
    /// Its one user.
    pub const USER: &str = "puller";
    /// That user's password.
    pub const PASSWORD: &str = "registrypassword";

    /// Starts it, empty.
    pub fn start() -> Self {
        let (dir, address, ca) = (scratch("registry"), free_address(), Ca::generate());
        let identity = ca.issue(&[Self::NAME, "127.0.0.1"]);
        let users =
            succeed(command("htpasswd").args(["-Bbn", "-C", "4", Self::USER, Self::PASSWORD]));
        let config = serde_json::json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": dir.join("data")}},
            "http": {"addr": address, "tls": {"certificate": identity.cert_file, "key": identity.key_file}},
            "auth": {"htpasswd": {"realm": "test", "path": write(dir.join("users"), users)}},
        });
        let mut serve = command("docker-registry");
        serve.arg("serve").arg(write(dir.join("config.yml"), config.to_string()));
        let process = Process::spawn("docker-registry", serve);
        process.wait_for_port(address);
        Self { address, ca, _process: process }
    }

    /// Pushes `image` as `REPOSITORY:TAG` with `skopeo copy`, which also gets `flags`.
    pub fn push(&self, name: &str, image: &OciImage, flags: &[&str]) {
        let mut skopeo = command("skopeo");
        skopeo.args(["--insecure-policy", "copy"]).args(flags);
        skopeo.arg("--dest-cert-dir").arg(self.ca.file.parent().expect("the CA's folder"));
        skopeo.arg(format!("--dest-creds={}:{}", Self::USER, Self::PASSWORD));
        succeed(
            skopeo
                .arg(format!("oci:{}", image.layout().display()))
                .arg(format!("docker://{}/{name}", self.address)),
        );
    }

    /// Signs `REPOSITORY:TAG` as `identity` with `cosign`, whose `key` has no password. It uses no public service.
    pub fn sign(&self, name: &str, identity: &str, key: &Path) {
        let mut cosign = command("cosign");
        cosign.env("COSIGN_PASSWORD", "").args(["sign", "--yes", "--key"]).arg(key);
        cosign.args([
            "--tlog-upload=false",
            "--use-signing-config=false",
            "--new-bundle-format=false",
        ]);
        cosign.args(["--registry-username", Self::USER, "--registry-password", Self::PASSWORD]);
        cosign.arg("--registry-cacert").arg(&self.ca.file);
        succeed(
            cosign
                .args(["--sign-container-identity", identity])
                .arg(format!("{}/{name}", self.address)),
        );
    }
}
