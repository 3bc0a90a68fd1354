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
const FREEZES: usize = 3;
pub(crate) const SETTLING: Duration = Duration::from_secs(10);
/// API servers send each watch a bookmark once a minute.
const IDLE: Duration = Duration::from_mins(1);

struct Run {
    ready: f64,
    idle_cores: f64,
    frozen_catalog: f64,
    usage: Usage,
}

/// What the guests share. The first guest alone has the last API server, and the catalog server that it names.
pub(crate) struct Servers {
    planes: [ControlPlane; 3],
    catalogs: [CatalogServer; 2],
    proxy: Proxy,
}

impl Servers {
    pub(crate) fn start() -> Self {
        let (proxy, (dir, _)) = (Proxy::socks5(), large_catalog(PACKAGES));
        towline_testbed::Catalog::of(&[operator("widget", 1)]).write(&dir.join("widget"));
        let catalogs = [(); 2].map(|()| CatalogServer::start(&dir, free_address()));
        let planes = [0, 0, 1].map(|index| {
            installed_cluster(
                &proxy.expose(&format!("catalog-{index}.olm.svc"), catalogs[index].address),
                &proxy,
            )
        });
        Self { planes, catalogs, proxy }
    }

    /// Starts a management cluster with `count` Guests in the namespace `fleet`, and a watch of those that are `Ready`.
    pub(crate) fn fleet(&self, count: usize) -> (ControlPlane, StateWatch) {
        let management = ControlPlane::bare();
        management.install_towline_crds();
        let home = management.create_namespace("fleet");
        parallel::for_each(count, |index| {
            let spec = json!({"proxy": {"url": self.proxy.url}, "mode": "Observe"});
            add_guest(&home, index, &self.planes[if index == 0 { 2 } else { index % 2 }], spec);
        });
        let guests =
            StateWatch::watch(&management, ["towline.dev", "v1alpha1", "guests"], |guest| {
                Vec::from_iter(is_ready(guest).then(|| "Ready".to_owned()))
            });
        (management, guests)
    }

    /// The CPU time of the guests' API servers.
    pub(crate) fn cpu(&self) -> f64 {
        self.planes.iter().map(|plane| plane.apiserver.usage().cpu).sum()
    }

    /// Freezes the first guest's catalog server, and times until the Guest's status shows it.
    fn time_frozen_catalog(&self, home: &Api) -> f64 {
        let start = Instant::now();
        self.catalogs[1].freeze();
        home.wait("Guest", "guest-0", |guest| guest["status"]["catalogs"]["failing"] == 1);
        let seconds = start.elapsed().as_secs_f64();
        self.catalogs[1].thaw();
        home.wait("Guest", "guest-0", is_ready);
        seconds
    }
}

/// Whether a Guest is Ready, with its catalog and its Subscription read.
pub(crate) fn is_ready(guest: &Value) -> bool {
    let status = &guest["status"];
    condition(guest, "Ready")["status"] == "True"
        && status["catalogs"]["healthy"] == 1
        && status["subscriptions"]["healthy"] == 1
}

pub(crate) fn fleet_flags(command: &mut Command) {
    command.args(["--fleet", "--namespace", "fleet"]);
}

pub(crate) fn measure(options: &Options, report: &mut Report) {
    let (servers, sizes) = (Servers::start(), [1, 10].map(|factor| factor * options.size(GUESTS)));
    let runs = sizes.map(|count| run(count, &servers, options.one_process));
    let ([few, many], [small, large]) = (sizes, &runs);
    let per_guest = (large.usage.private - small.usage.private) / (many - few) as f64;
    report.add(Figure::new(
        "Memory for each added guest",
        Unit::Mebibytes,
        per_guest,
        Goal::AtMost(1.5),
    ));
    for (what, unit, value, limit) in [
        ("until all are Ready", Unit::Seconds, large.ready, 60.0),
        ("share of a core when idle", Unit::Percent, 100.0 * large.idle_cores, 2.0),
        ("until a frozen catalog is noticed", Unit::Seconds, large.frozen_catalog, 10.0),
    ] {
        report.add(Figure::new(
            &format!("{many} guests: {what}"),
            unit,
            value,
            Goal::AtMost(limit),
        ));
    }
    let mut add = |name, unit, values| report.grow("guests", sizes, name, unit, values);
    add("Until Ready", Unit::Seconds, runs.each_ref().map(|run| run.ready));
    add("Idle CPU", Unit::Percent, runs.each_ref().map(|run| 100.0 * run.idle_cores));
    add("Memory", Unit::Mebibytes, runs.each_ref().map(|run| run.usage.private));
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

fn run(count: usize, shared: &Servers, one_process: bool) -> Run {
    let (management, guests) = shared.fleet(count);
    let home = management.within("fleet");
    let servers = || shared.cpu() + management.apiserver.usage().cpu;
    let (start, before) = (Instant::now(), servers());
    let services = if one_process {
        vec![Towline::run_with(&management, fleet_flags)]
    } else {
        Towline::services(&management, fleet_flags).into()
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
    let frozen_catalog =
        (0..FREEZES).map(|_| shared.time_frozen_catalog(&home)).fold(0.0, f64::max);
    Run { ready, frozen_catalog, idle_cores: (usage.cpu - before.cpu) / IDLE.as_secs_f64(), usage }
}
