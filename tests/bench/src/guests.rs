//! A fleet of idle guests in `Observe`. They share two API servers, a proxy and a catalog server,
//! but each has connections, watches and caches of its own.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use towline_testbed::{
    Api, CatalogServer, ControlPlane, Namespace, Proxy, Towline, Usage, condition, free_address,
};

use crate::report::{Figure, Goal, Report, Unit};
use crate::state_watch::StateWatch;
use crate::workload::{large_catalog, operator};
use crate::{Options, parallel, usage};

const GUESTS: usize = 100;
const PACKAGES: usize = 30;
pub(crate) const SETTLING: Duration = Duration::from_secs(10);
/// API servers send each watch a bookmark once a minute.
const IDLE: Duration = Duration::from_mins(1);

struct Run {
    ready: f64,
    idle_cores: f64,
    usage: Usage,
}

pub(crate) fn measure(options: &Options, report: &mut Report) {
    let proxy = Proxy::socks5();
    let (dir, _) = large_catalog(PACKAGES);
    towline_testbed::Catalog::of(&[operator("widget", 1)]).write(&dir.join("widget"));
    let server = CatalogServer::start(&dir, free_address());
    let address = proxy.expose("catalog.olm.svc", server.address);
    let planes = [(); 2].map(|()| installed_cluster(&address, &proxy));

    let sizes = [1, 10].map(|factor| factor * options.size(GUESTS));
    let runs = sizes.map(|count| run(count, &planes, &proxy, options.one_process));
    let ([few, many], [small, large]) = (sizes, &runs);
    let per_guest = (large.usage.resident - small.usage.resident) / (many - few) as f64;
    report.add(Figure::new(
        "Memory for each added guest",
        Unit::Mebibytes,
        per_guest,
        Goal::AtMost(2.0),
    ));
    let name = format!("{many} guests: until all are Ready");
    report.add(Figure::new(&name, Unit::Seconds, large.ready, Goal::AtMost(60.0)));
    let name = format!("{many} guests: share of a core when idle");
    report.add(Figure::new(&name, Unit::Percent, 100.0 * large.idle_cores, Goal::AtMost(5.0)));
    let mut add = |name, unit, values| report.grow("guests", sizes, name, unit, values);
    add("Until Ready", Unit::Seconds, runs.each_ref().map(|run| run.ready));
    add("Idle CPU", Unit::Percent, runs.each_ref().map(|run| 100.0 * run.idle_cores));
    add("Memory", Unit::Mebibytes, runs.each_ref().map(|run| run.usage.resident));
}

/// A cluster with a global catalog and one installed operator.
fn installed_cluster(address: &str, proxy: &Proxy) -> ControlPlane {
    let plane = ControlPlane::start();
    let source = json!({"sourceType": "grpc", "address": address});
    Namespace::empty(&plane, "olm").catalog_source("catalog", source);
    let towline = Towline::run_with(&plane, |run| {
        run.env("GRPC_PROXY", &proxy.url);
    });
    let team = Namespace::new(&plane, "team");
    team.subscribe_with("widget", json!({"sourceNamespace": "olm"}));
    team.wait_installed("widget", &operator("widget", 1).name());
    towline.terminate();
    plane
}

/// Makes the Guest `guest-<index>` with this spec, and its Secret.
pub(crate) fn add_guest(home: &Api, index: usize, plane: &ControlPlane, spec: Value) {
    add_guest_at(home, index, plane, &format!("https://{}", plane.address), spec);
}

/// Like [`add_guest`], where the API server is reached at another URL.
pub(crate) fn add_guest_at(
    home: &Api,
    index: usize,
    plane: &ControlPlane,
    url: &str,
    mut spec: Value,
) {
    let name = format!("guest-{index}");
    let kubeconfig = plane.kubeconfig_text(&name, url);
    home.create(json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name},
        "stringData": {"kubeconfig": kubeconfig},
    }));
    spec["kubeconfigSecretRef"] = json!({"name": name, "key": "kubeconfig"});
    home.create(json!({
        "apiVersion": "towline.dev/v1alpha1", "kind": "Guest", "metadata": {"name": name}, "spec": spec,
    }));
}

fn run(count: usize, planes: &[ControlPlane], proxy: &Proxy, one_process: bool) -> Run {
    let management = ControlPlane::bare();
    management.install_towline_crds();
    let home = management.create_namespace("fleet");
    parallel::for_each(count, |index| {
        let spec = json!({"proxy": {"url": proxy.url}, "mode": "Observe"});
        add_guest(&home, index, &planes[index % planes.len()], spec);
    });
    let guests = StateWatch::watch(&management, ["towline.dev", "v1alpha1", "guests"], |guest| {
        let (status, ready) = (&guest["status"], condition(guest, "Ready")["status"] == "True");
        let read = status["catalogs"]["healthy"] == 1 && status["subscriptions"]["healthy"] == 1;
        Vec::from_iter((ready && read).then(|| "Ready".to_owned()))
    });

    let flags = |command: &mut Command| {
        command.args(["--fleet", "--namespace", "fleet"]);
    };
    let servers =
        || planes.iter().chain([&management]).map(|plane| plane.apiserver.usage().cpu).sum::<f64>();
    let (start, before) = (Instant::now(), servers());
    let services = if one_process {
        vec![Towline::run_with(&management, flags)]
    } else {
        Towline::services(&management, flags).into()
    };
    let ready = guests.wait("Ready", count).duration_since(start).as_secs_f64();
    let used = || usage::total(services.iter().map(|service| service.usage()));
    let (servers, own) = (servers() - before, used().cpu);
    eprintln!(
        "  {count} Ready in {ready:.1} s; CPU: API servers {servers:.1} s, services {own:.1} s"
    );
    sleep(SETTLING);
    let before: Vec<_> = services.iter().map(|service| service.usage()).collect();
    sleep(IDLE);
    for (service, before) in services.iter().zip(&before) {
        let now = service.usage();
        eprintln!("  {:.2} s of CPU while idle; {now:.2?}", now.cpu - before.cpu);
    }
    let (before, usage) = (usage::total(before), used());
    let unready = |guest: &_| condition(guest, "Ready")["status"] != "True";
    assert_eq!(home.list("Guest").into_iter().find(unready), None, "a guest did not stay Ready");
    Run { ready, idle_cores: (usage.cpu - before.cpu) / IDLE.as_secs_f64(), usage }
}
