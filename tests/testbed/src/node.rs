//! A real single-node Kubernetes, by way of `node.sh`. It needs root.

use std::ffi::OsStr;
use std::net::{SocketAddr, TcpListener};
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::thread;

use parking_lot::Mutex;

use crate::process::at_exit;
use crate::{
    Api, Process, binary, command, free_address, free_port, read_yaml, repository, scratch,
    succeed, write,
};

/// The node that `cluster_*` tests share, with OLM's CRDs and the namespace `olm`. They run one at
/// a time, and each must remove any Towline that it started there.
pub fn node() -> &'static Node {
    static NODE: LazyLock<Node> = LazyLock::new(Node::start);
    &NODE
}

/// A kubelet, containerd, cluster DNS and a control plane, in a network namespace with no uplink.
/// It dereferences to an [`Api`] of its administrator.
pub struct Node {
    api: Api,
    name: String,
    relays: Mutex<Vec<Process>>,
    /// Holds `log/`, and `conf/certs.d/` where containerd looks for registries' CAs.
    pub state: PathBuf,
    /// For programs outside the node, such as `helm`. Those inside get theirs in `$KUBECONFIG`.
    pub kubeconfig: PathBuf,
}

impl Node {
    /// The address at which pods reach programs started by [`command`](Self::command).
    pub const IP: &str = "10.244.0.1";

    fn start() -> Self {
        let name = format!("towline-{:08x}", fastrand::u32(..));
        let state = scratch("node").join("state");
        let script = repository("tests/testbed/node.sh");
        let (dir, script) = (state.display(), script.display());
        at_exit(&format!("NODE_NAME='{name}' NODE_STATE='{dir}' '{script}' down"));
        succeed(node_sh(&name, &state).arg("up"));

        let address = forward(&name, &format!("{}:6443", Self::IP));
        let mut config = read_yaml(state.join("conf/super-admin.conf")).remove(0);
        config["clusters"][0]["cluster"]["server"] = format!("https://{address}").into();
        config["clusters"][0]["cluster"]["tls-server-name"] = "kubernetes".into();
        let api = Api::connect(&config.to_string());
        api.install_olm_crds();
        api.create_namespace("olm");
        let kubeconfig = write(scratch("kubeconfig").join("config"), config.to_string());
        Self { api, name, relays: Mutex::default(), state, kubeconfig }
    }

    /// A command that runs on the node's network, where Service names resolve, with `$KUBECONFIG`
    /// set. It sees the same files as the test.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let script = "mount --bind \"$0\" /etc/resolv.conf && exec \"$@\"";
        let mut command = on_network(&self.name);
        command
            .args(["unshare", "-m", "sh", "-c", script])
            .arg(self.state.join("conf/resolv.conf"));
        command.arg(program).env("KUBECONFIG", self.state.join("conf/super-admin.conf"));
        command
    }

    /// A loopback address of the test's that leads to `ip:port` on the node's network.
    pub fn forward(&self, target: &str) -> SocketAddr {
        forward(&self.name, target)
    }

    /// An address on the node, reachable from pods, that leads to `server` on the test's loopback.
    pub fn expose(&self, server: SocketAddr) -> SocketAddr {
        let port = free_port();
        let mut relay = on_network(&self.name);
        relay.args(["busybox", "nc", "-ll", "-p", &port.to_string(), "-e", "nsenter"]);
        relay.arg(format!("--net=/proc/{}/ns/net", std::process::id()));
        relay.args(["busybox", "nc", &server.ip().to_string(), &server.port().to_string()]);
        self.relays.lock().push(Process::spawn("relay", relay));
        SocketAddr::new(Self::IP.parse().expect("an IP address"), port)
    }

    /// Imports an image archive. Pods need a tag other than `latest` to use it without a pull.
    pub fn load(&self, archive: &Path) {
        succeed(node_sh(&self.name, &self.state).arg("load").arg(archive));
    }
}

impl Deref for Node {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

/// Packs one of our binaries as `make images` does, and returns the archive, which
/// [`Node::load`], `docker load` and skopeo's `docker-archive:` all read.
///
/// The binary is the entry point, and `args` are its default arguments. `files`, if given, is a
/// folder to lay over the image's root.
pub fn image(name: &str, program: &str, args: &[&str], files: Option<&Path>) -> PathBuf {
    let archive = scratch("image").join("image.tar");
    let mut pack = command(repository("deploy/images/pack.sh"));
    pack.envs(files.map(|files| ("FILES", files))).arg(name).arg(&archive).arg(binary(program));
    succeed(pack.args(args));
    archive
}

fn node_sh(name: &str, state: &Path) -> Command {
    let mut script = command(repository("tests/testbed/node.sh"));
    script.env("NODE_NAME", name).env("NODE_STATE", state).env("NODE_TIMEOUT", "240");
    script
}

fn on_network(name: &str) -> Command {
    let mut nsenter = command("nsenter");
    nsenter.arg(format!("--net=/run/netns/{name}"));
    nsenter
}

/// A socket keeps its own network namespace, so each one is handed to a `nc` inside the node's.
fn forward(name: &str, target: &str) -> SocketAddr {
    let target: SocketAddr = target.parse().expect("an IP address and a port");
    let (name, address) = (name.to_owned(), free_address());
    let listener = TcpListener::bind(address).expect("listen on a free port");
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let Ok(copy) = socket.try_clone() else { continue };
            let mut relay = on_network(&name);
            relay.args(["busybox", "nc", &target.ip().to_string(), &target.port().to_string()]);
            relay.stdin(OwnedFd::from(socket)).stdout(OwnedFd::from(copy)).stderr(Stdio::null());
            thread::spawn(move || relay.status());
        }
    });
    address
}
