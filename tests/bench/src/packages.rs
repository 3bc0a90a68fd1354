//! The PackageManifests of a large catalog: listed from Towline, and from upstream's `package-server`.

use std::net::SocketAddr;
use std::path::Path;

use serde_json::json;
use towline_testbed::{
    CatalogServer, ControlPlane, Namespace, PackagesClient, Process, Towline, Usage, command,
    free_address, scratch,
};

use crate::Options;
use crate::report::{Figure, Goal, Report, Unit, median};
use crate::workload::large_catalog;

const PACKAGES: usize = 300;
const LISTINGS: usize = 21;

pub(crate) fn measure(options: &Options, report: &mut Report) {
    let (packages, plane) = (options.size(PACKAGES), ControlPlane::start());
    let (dir, _) = large_catalog(packages);
    let (catalog, client) =
        (CatalogServer::start(&dir, free_address()), PackagesClient::of(&plane));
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

/// Starts upstream's `package-server`.
pub(crate) fn package_server(program: &Path, plane: &ControlPlane, address: SocketAddr) -> Process {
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
