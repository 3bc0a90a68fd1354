//! A large catalog: served by `towline catalog serve` and by `opm serve`, and resolved in.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tonic::transport::Endpoint;
use towline_catalog::Snapshot;
use towline_proto::api::ListBundlesRequest;
use towline_proto::api::registry_client::RegistryClient;
use towline_resolver::{Catalog, CatalogName, Content, Index, Request, Subscription, resolve};
use towline_testbed::{Process, Usage, block_on, command, free_address, scratch, towline};

use crate::Options;
use crate::report::{Figure, Goal, Report, Unit, median};
use crate::workload::{CHAIN, VERSIONS, large_catalog, package_name};

const PACKAGES: usize = 300;
const LISTINGS: usize = 7;

struct Served {
    start: f64,
    list: f64,
    /// The usage once the listings are done.
    usage: Usage,
}

pub(crate) fn measure(options: &Options, report: &mut Report) {
    let packages = options.size(PACKAGES);
    let (dir, bytes) = large_catalog(packages);
    let ours = serve(None, &dir, packages);
    let theirs = options.peer("opm").map(|opm| serve(Some(&opm), &dir, packages));
    let mut add = |name: &str, unit, times, read: fn(&Served) -> f64| {
        let figure = Figure::new(name, unit, read(&ours), Goal::Times(times));
        report.add(figure.beside(theirs.as_ref().map(read)));
    };
    let name = format!("Cold start on {} bundles, {} MB", packages * VERSIONS, bytes / 1_000_000);
    add(&name, Unit::Seconds, 20.0, |run| run.start);
    add("ListBundles", Unit::Seconds, 20.0, |run| run.list);
    add("Private memory to serve it", Unit::Mebibytes, 1.0, |run| run.usage.private);
    let [first, later] = resolutions(&dir, packages);
    let name = format!("Resolving a package with {} dependencies", CHAIN - 1);
    report.add(Figure::new(&name, Unit::Seconds, later, Goal::AtMost(0.01)));
    let name = "The first such resolution, which indexes the catalog";
    report.add(Figure::new(name, Unit::Seconds, first, Goal::AtMost(0.01)));
    fs::remove_dir_all(dir).expect("remove the catalog");
}

pub(crate) fn grow(options: &Options, report: &mut Report) {
    let packages = [1, 10].map(|factor| factor * options.size(PACKAGES));
    let runs = packages.map(|packages| {
        let (dir, _) = large_catalog(packages);
        let run = (serve(None, &dir, packages), resolutions(&dir, packages));
        fs::remove_dir_all(dir).expect("remove the catalog");
        run
    });
    let sizes = packages.map(|packages| packages * VERSIONS);
    for (name, read) in
        [("Cold start", (|run| run.start) as fn(&Served) -> f64), ("ListBundles", |run| run.list)]
    {
        let factor = read(&runs[1].0) / read(&runs[0].0);
        report.add(Figure::new(
            &format!("{name}, with ten times the bundles"),
            Unit::Factor,
            factor,
            Goal::AtMost(11.0),
        ));
    }
    let mut add = |name, unit, values| report.grow("bundles", sizes, name, unit, values);
    add("Cold start", Unit::Seconds, runs.each_ref().map(|(run, _)| run.start));
    add("ListBundles", Unit::Seconds, runs.each_ref().map(|(run, _)| run.list));
    add("First resolution", Unit::Seconds, runs.each_ref().map(|(_, [first, _])| *first));
    add("Resolution", Unit::Seconds, runs.each_ref().map(|(_, [_, later])| *later));
    add("Memory", Unit::Mebibytes, runs.each_ref().map(|(run, _)| run.usage.private));
}

/// Each server starts without a cache of its own, but with the files in the page cache.
fn serve(opm: Option<&Path>, dir: &Path, packages: usize) -> Served {
    // Otherwise the kernel writes the new catalog back while the clock runs.
    rustix::fs::sync();
    let address = free_address();
    let mut run = opm.map_or_else(towline, command);
    if opm.is_some() {
        let home = scratch("opm");
        run.env("TMPDIR", &home).arg("serve").arg(dir).arg(format!("--port={}", address.port()));
        run.arg("--termination-log").arg(home.join("termination-log"));
    } else {
        run.args(["catalog", "serve"]).arg(dir).arg(format!("--listen={address}"));
    }
    let start = Instant::now();
    let server = Process::spawn("catalog-server", run);
    while TcpStream::connect(address).is_err() {
        assert!(server.exit_status().is_none(), "the server ended");
        assert!(start.elapsed() < Duration::from_mins(10), "the server never listened");
        sleep(Duration::from_millis(5));
    }
    let start = start.elapsed().as_secs_f64();
    let list = median((0..LISTINGS).map(|_| block_on(list(address, packages * VERSIONS))));
    Served { start, list, usage: server.usage() }
}

/// Seconds to receive and decode every bundle.
async fn list(address: SocketAddr, expected: usize) -> f64 {
    let endpoint = Endpoint::from_shared(format!("http://{address}")).expect("a valid URL");
    let mut client = RegistryClient::new(endpoint.connect().await.expect("connect"));
    let (start, mut count) = (Instant::now(), 0);
    let mut stream = client.list_bundles(ListBundlesRequest {}).await.expect("list").into_inner();
    while stream.message().await.expect("read a bundle").is_some() {
        count += 1;
    }
    assert_eq!(count, expected, "the bundles listed");
    start.elapsed().as_secs_f64()
}

/// Seconds for the first resolution in a loaded catalog, and the median over the head of each chain.
fn resolutions(dir: &Path, packages: usize) -> [f64; 2] {
    let snapshot = Snapshot::load_dir(dir).expect("load the catalog");
    let (name, mut start) = (CatalogName::new("olm", "catalog"), Instant::now());
    let content = Content::Loaded(Arc::new(Index::new(Arc::clone(snapshot.graph()))));
    let catalog = Catalog { name: name.clone(), priority: 0, content };
    let mut request = Request { catalogs: vec![catalog], ..Request::default() };
    let mut times = Vec::new();
    for chain in 0..packages / CHAIN {
        let package = package_name(chain * CHAIN);
        let (name, catalog) = (package.clone(), name.clone());
        request.subscriptions =
            vec![Subscription { name, catalog, package, ..Subscription::default() }];
        let resolution = resolve(&request);
        times.push(start.elapsed().as_secs_f64());
        assert_eq!(resolution.install.len(), CHAIN, "{:?}", resolution.failed);
        start = Instant::now();
    }
    [times[0], median(times)]
}
