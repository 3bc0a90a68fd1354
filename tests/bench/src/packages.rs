//! The PackageManifests of a large catalog: listed from Towline, and from upstream's `package-server`.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use towline_testbed::{
    CatalogServer, ControlPlane, Identity, Namespace, Process, Towline, Usage, capture, command,
    eventually_within, free_address, scratch, succeed,
};

use crate::Options;
use crate::report::{Figure, Goal, Report, Unit, median};
use crate::workload::large_catalog;

const PACKAGES: usize = 300;
const LISTINGS: usize = 21;
const LOAD_LIMIT: Duration = Duration::from_mins(2);

/// An administrator who asks a server of PackageManifests directly.
pub(crate) struct Client(Identity);

impl Client {
    pub(crate) fn of(plane: &ControlPlane) -> Self {
        Self(plane.ca.issue_user("admin", "system:masters"))
    }

    fn curl(&self, server: SocketAddr, query: &str) -> Command {
        let mut curl = command("curl");
        curl.args(["--silent", "--fail", "--insecure", "--cert"]).arg(&self.0.cert_file);
        curl.arg("--key").arg(&self.0.key_file);
        curl.arg(format!(
            "https://{server}/apis/packages.operators.coreos.com/v1/packagemanifests{query}"
        ));
        curl
    }

    /// Waits until a list has `count` packages.
    pub(crate) fn await_packages(&self, server: SocketAddr, query: &str, count: usize) {
        eventually_within(LOAD_LIMIT, "the packages", || {
            let list: Value =
                serde_json::from_str(&capture(&mut self.curl(server, query)).stdout).ok()?;
            (list["items"].as_array()?.len() == count).then_some(())
        });
    }

    /// Seconds from the end of the TLS handshake to the last byte of a full list, and its size.
    pub(crate) fn time_list(&self, server: SocketAddr) -> [f64; 2] {
        let format = "[%{time_appconnect}, %{time_total}, %{size_download}]";
        let written =
            succeed(self.curl(server, "").args(["--output", "/dev/null", "--write-out", format]));
        let [connected, done, bytes]: [f64; 3] =
            serde_json::from_str(&written).expect("curl's figures");
        [done - connected, bytes]
    }
}

pub(crate) fn measure(options: &Options, report: &mut Report) {
    let (packages, plane) = (options.size(PACKAGES), ControlPlane::start());
    let (dir, _) = large_catalog(packages);
    let (catalog, client) = (CatalogServer::start(&dir, free_address()), Client::of(&plane));
    let source = json!({"sourceType": "grpc", "address": catalog.address});
    Namespace::empty(&plane, "olm").catalog_source("catalog", source);
    let run = |server: SocketAddr, usage: &dyn Fn() -> Usage| {
        client.await_packages(server, "", packages);
        let lists: Vec<_> = (0..LISTINGS).map(|_| client.time_list(server)).collect();
        eprintln!("  {} bytes; {:.2?}", lists[0][1], usage());
        median(lists.iter().map(|[seconds, _]| *seconds))
    };
    let [ours, theirs] = [(); 2].map(|()| free_address());
    // Towline goes on running, because upstream's server reads the status that a catalog-operator writes.
    let towline = Towline::run_with(&plane, |run| _ = run.arg(format!("--packages-listen={ours}")));
    let ours = run(ours, &|| towline.usage());
    let theirs = options.peer("package-server").map(|program| {
        let server = package_server(&program, &plane, theirs);
        run(theirs, &|| server.usage())
    });
    let name = format!("A list of {packages} PackageManifests");
    report.add(Figure::new(&name, Unit::Seconds, ours, Goal::Times(10.0)).beside(theirs));
    std::fs::remove_dir_all(dir).expect("remove the catalog");
}

fn package_server(program: &Path, plane: &ControlPlane, address: SocketAddr) -> Process {
    // It starts only in a pod, though it then uses the kubeconfig. So it gets a private folder with a token that opens nothing.
    let script = r#"dir=/var/run/secrets/kubernetes.io/serviceaccount
        mount -t tmpfs tmpfs /var/run && mkdir -p $dir && echo unused >$dir/token && exec "$@""#;
    let (mut run, kubeconfig) = (command("unshare"), plane.kubeconfig_for("packageserver"));
    run.args(["--mount", "sh", "-c", script, "sh"]).arg(program);
    run.env("KUBERNETES_SERVICE_HOST", plane.address.ip().to_string());
    run.env("KUBERNETES_SERVICE_PORT", plane.address.port().to_string());
    for flag in ["--kubeconfig", "--authentication-kubeconfig", "--authorization-kubeconfig"] {
        run.arg(flag).arg(&kubeconfig);
    }
    run.arg("--cert-dir").arg(scratch("package-server")).arg("--global-namespace=olm");
    run.args([
        format!("--bind-address={}", address.ip()),
        format!("--secure-port={}", address.port()),
    ]);
    Process::spawn("package-server", run)
}
