//! The etcd behind an API server, for objects that no request can write.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::api::items;
use crate::{Process, command, free_address, succeed, text};

/// An etcd with one member.
pub struct Etcd {
    /// Where it listens for clients.
    pub(crate) address: SocketAddr,
    /// Its process.
    pub process: Process,
}

impl Etcd {
    /// Starts one that keeps its data under `dir`, and waits until it listens.
    pub(crate) fn start(dir: &Path) -> Self {
        let (address, peer) = (free_address(), free_address());
        let mut etcd = command("etcd");
        etcd.current_dir(dir).args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            // Even a single member waits for an election timeout before it serves.
            "--heartbeat-interval=50",
            "--election-timeout=250",
            &format!("--listen-client-urls=http://{address}"),
            &format!("--advertise-client-urls=http://{address}"),
            &format!("--listen-peer-urls=http://{peer}"),
        ]);
        let process = Process::spawn("etcd", etcd);
        process.wait_for_port(address);
        Self { address, process }
    }

    /// Stores an object exactly as given, under a key such as `/registry/secrets/NAMESPACE/NAME`.
    #[track_caller]
    pub fn put(&self, key: &str, object: &Value) {
        succeed(self.etcdctl().args(["put", key, &object.to_string()]));
    }

    /// The objects that are stored as JSON, by their keys. Kubernetes' own kinds are among them
    /// only if the API server has the flag `--storage-media-type=application/json`.
    #[track_caller]
    pub fn objects(&self) -> BTreeMap<String, Value> {
        let reply = succeed(self.etcdctl().args(["get", "--prefix", "/registry/", "-w", "json"]));
        let reply: Value = serde_json::from_str(&reply).expect("JSON from etcdctl");
        let decode = |pair: &Value| {
            let field = |name| BASE64_STANDARD.decode(text(pair, name)).ok();
            let key = String::from_utf8(field("/key")?).ok()?;
            Some((key, serde_json::from_slice(&field("/value")?).ok()?))
        };
        items(&reply["kvs"]).iter().filter_map(decode).collect()
    }

    fn etcdctl(&self) -> Command {
        let mut etcdctl = command("etcdctl");
        etcdctl.arg(format!("--endpoints=http://{}", self.address));
        etcdctl
    }
}
