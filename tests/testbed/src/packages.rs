//! Asks a server of PackageManifests directly, with no API server in between.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::{ControlPlane, Identity, capture, command, eventually_within, succeed};

const LOAD_LIMIT: Duration = Duration::from_mins(2);

/// An administrator of one cluster.
pub struct PackagesClient(Identity);

impl PackagesClient {
    /// Issues its certificate.
    pub fn of(plane: &ControlPlane) -> Self {
        Self(plane.ca.issue_user("admin", "system:masters"))
    }

    fn curl(&self, server: SocketAddr, query: &str) -> Command {
        let mut curl = command("curl");
        curl.args(["--silent", "--fail", "--insecure", "--max-time", "30", "--cert"])
            .arg(&self.0.cert_file);
        curl.arg("--key").arg(&self.0.key_file);
        curl.arg(format!(
            "https://{server}/apis/packages.operators.coreos.com/v1/packagemanifests{query}"
        ));
        curl
    }

    /// The packages, unless the server refuses or breaks off. An answer that claims to be whole must be a list.
    pub fn list(&self, server: SocketAddr, query: &str) -> Option<Vec<Value>> {
        let output = capture(&mut self.curl(server, query));
        (output.code == 0)
            .then(|| serde_json::from_value(output.json()["items"].take()).expect("a list"))
    }

    /// Waits until a list has `count` packages.
    pub fn await_packages(&self, server: SocketAddr, query: &str, count: usize) {
        eventually_within(LOAD_LIMIT, "the packages", || {
            self.list(server, query).filter(|items| items.len() == count)
        });
    }

    /// Seconds from the end of the TLS handshake to the last byte of a full list, and its size.
    pub fn time_list(&self, server: SocketAddr) -> [f64; 2] {
        let format = "[%{time_appconnect}, %{time_total}, %{size_download}]";
        let written =
            succeed(self.curl(server, "").args(["--output", "/dev/null", "--write-out", format]));
        let [connected, done, bytes]: [f64; 3] =
            serde_json::from_str(&written).expect("curl's figures");
        [done - connected, bytes]
    }
}
