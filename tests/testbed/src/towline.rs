//! The binaries under test.

use std::env;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;

use serde_json::Value;

use crate::beside_olm::RUN_OPERATORS;
use crate::{Api, ControlPlane, Identity, Process, command, http_get, scratch};

/// The binaries of the four services.
pub const SERVICES: [&str; 4] = [
    "catalog-registry-proxy",
    "install-plan-executor",
    "nodepool-config-generator",
    "reconcile-gate",
];

/// One of our built binaries: from `$TOWLINE_BIN`, else from the running program's target folder.
pub fn binary(name: &str) -> PathBuf {
    let dir = env::var_os("TOWLINE_BIN").map_or_else(
        || {
            let program = env::current_exe().expect("find the running program");
            let mut folders = program.ancestors().skip(1);
            folders.find(|dir| !dir.ends_with("deps")).expect("a target folder").into()
        },
        PathBuf::from,
    );
    let path = dir.join(name);
    assert!(path.exists(), "{} is missing: run `make build`", path.display());
    path
}

/// A [`command`] for `towline`.
pub fn towline() -> Command {
    ours("towline")
}

/// A command for one of our binaries, with a home and temporary folder of its own.
fn ours(name: &str) -> Command {
    let (mut command, home) = (command(binary(name)), scratch("home"));
    command.envs(["HOME", "TMPDIR", "XDG_CACHE_HOME"].map(|name| (name, &home)));
    command
}

/// A running `towline run`, or one service. It dereferences to its [`Process`].
pub struct Towline {
    process: Process,
    api: Api,
    administrator: Box<Identity>,
}

impl Towline {
    /// Runs it as the user `towline`, with `olm` as the global catalog namespace. It runs the operators too.
    pub fn run(plane: &ControlPlane) -> Self {
        Self::run_with(plane, |_| {})
    }

    /// Like [`run`](Self::run), after `configure` has added flags or variables.
    pub fn run_with(plane: &ControlPlane, configure: impl FnOnce(&mut Command)) -> Self {
        let mut run = towline();
        run.arg("run");
        Self::start("towline", run, plane, configure)
    }

    /// Runs one service, named as in [`SERVICES`], as a process of its own.
    pub fn service(name: &str, plane: &ControlPlane, configure: impl FnOnce(&mut Command)) -> Self {
        Self::start(name, ours(name), plane, configure)
    }

    /// Runs the four [`SERVICES`], in that order, as four processes.
    pub fn services(plane: &ControlPlane, configure: impl Fn(&mut Command)) -> [Self; 4] {
        SERVICES.map(|name| Self::service(name, plane, &configure))
    }

    /// Where it serves gRPC.
    pub fn grpc(&self) -> SocketAddr {
        self.listening("grpc")
    }

    /// The certificate of `caller`, an administrator of its cluster, with the CA that it has published.
    pub fn caller(&self) -> Identity {
        self.administrator
            .trusting(&self.api.published_ca(&self.listening::<String>("lease_namespace")))
    }

    /// Where it serves `/healthz`, `/readyz` and `/metrics`.
    pub fn http(&self) -> SocketAddr {
        self.listening("http")
    }

    /// Waits until `/readyz` answers 200.
    #[track_caller]
    pub fn wait_ready(&self) {
        self.wait_until("readiness", || http_get(self.http(), "/readyz"));
    }

    /// The text of `/metrics`.
    #[track_caller]
    pub fn metrics(&self) -> String {
        self.wait_until("its metrics", || http_get(self.http(), "/metrics"))
    }

    fn listening<T: FromStr>(&self, field: &str) -> T {
        self.wait_until("the line that says where it listens", || {
            let log = self.log_since_start();
            let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.find(|line| line["message"] == "listening")?[field].as_str()?.parse().ok()
        })
    }

    fn start(
        name: &str,
        mut run: Command,
        plane: &ControlPlane,
        configure: impl FnOnce(&mut Command),
    ) -> Self {
        configure(&mut run);
        // In a fleet, each Guest says whether its operators are run.
        if !run.get_args().any(|arg| arg == "--fleet")
            && !run.get_envs().any(|(name, _)| name == RUN_OPERATORS)
        {
            run.arg("--run-operators");
        }
        if !run.get_args().any(|arg| arg == "--kubeconfig") {
            run.arg("--kubeconfig").arg(plane.kubeconfig());
        }
        if !run.get_args().any(|arg| arg == "--namespace") {
            run.args(["--namespace", "olm"]);
        }
        let administrator = plane.ca.issue_user("caller", "system:masters").into();
        Self { process: Process::spawn(name, run), api: Api::clone(plane), administrator }
    }
}

impl Api {
    /// Waits for the CA of the installation whose Leases are in `namespace`.
    #[track_caller]
    pub fn published_ca(&self, namespace: &str) -> String {
        let has_ca = |published: &Value| published["data"]["ca.crt"].is_string();
        let published =
            self.within("kube-public").wait("ConfigMap", &format!("towline-{namespace}"), has_ca);
        crate::text(&published, "/data/ca.crt").to_owned()
    }
}

impl Deref for Towline {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
