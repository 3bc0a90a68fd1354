//! A quiet guest's installs beside a guest that uses all that it can of the same four services.
//!
//! The noisy guest's own servers run at the lowest priority, because a real guest's are on other machines.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rustix::process::{Pid, setpriority_process};
use serde_json::{Value, json};
use towline_testbed::{
    Api, Bundle, Catalog, CatalogServer, ControlPlane, Namespace, Process, Towline, condition,
    free_address, scratch, write,
};

use crate::report::{Figure, Goal, Report, Unit, median};
use crate::state_watch::StateWatch;
use crate::workload::{operator, package_name};
use crate::{Options, parallel};

/// The installs that are timed in each phase, one a second.
const INSTALLS: usize = 21;
const HUGE_CATALOGS: usize = 12;
const HARD_NAMESPACES: usize = 40;
/// The objects of each of OLM's four kinds.
const SMALL_OBJECTS: usize = 8000;
const LARGE_OBJECTS: usize = 800;

/// Makes a guest noisy in one more way, and returns the servers that this needs.
type Phase = fn(&Options, &Api) -> Vec<CatalogServer>;

const PHASES: [(&str, Phase); 4] = [
    ("unsolvable resolutions", unsolvable_resolutions),
    ("huge catalogs too", huge_catalogs),
    ("a flood of small objects too", small_objects),
    ("a flood of large objects too", large_objects),
];

pub(crate) fn measure(options: &Options, report: &mut Report) {
    let (management, quiet, noisy) =
        (ControlPlane::bare(), ControlPlane::start(), ControlPlane::start());
    lower_priority(&noisy.apiserver);
    lower_priority(&noisy.etcd.process);
    management.install_towline_crds();
    let home = management.create_namespace("fleet");
    add_guest(&home, "quiet", &quiet);
    add_guest(&home, "noisy", &noisy);
    // This is the total of a replica with the chart's limit of 2 GiB.
    let services = Towline::services(&management, |command| {
        crate::guests::fleet_flags(command);
        command.args(["--set", "budget.replica_memory=1Gi"]);
    });
    let mut installs = QuietInstalls::new(&quiet);
    home.wait_condition("Guest", "quiet", "Ready", "True");
    let usual = installs.time();
    report.add(Figure::new("A quiet guest's install, alone", Unit::Seconds, usual, Goal::None));

    let (mut servers, churned) = (Vec::new(), Namespace::empty(&noisy, "churn"));
    for (name, phase) in PHASES {
        // The guest is paused while it fills up, so that the services meet all of it at once.
        home.patch("Guest", "noisy", json!({"spec": {"paused": true}}));
        let new = phase(options, &noisy);
        for server in &new {
            lower_priority(server);
        }
        servers.extend(new);
        home.patch("Guest", "noisy", json!({"spec": {"paused": false}}));
        let done = AtomicBool::new(false);
        let seconds = scope(|scope| {
            scope.spawn(|| churn(&churned, &done));
            let seconds =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| installs.time()));
            done.store(true, Ordering::Relaxed);
            seconds.expect("the quiet guest installs")
        });
        let ready = condition(&home.get("Guest", "noisy"), "Ready").clone();
        eprintln!(
            "  {name}: {seconds:.3} s; the noisy guest is {}: {}",
            ready["reason"], ready["message"]
        );
        report.add(Figure::new(
            &format!("That time, beside {name}"),
            Unit::Factor,
            seconds / usual,
            Goal::AtMost(2.0),
        ));
        if name.starts_with("huge") || name.contains("large") {
            home.wait_condition("Guest", "noisy", "Degraded", "True");
        }
    }
    home.wait_condition("Guest", "quiet", "Ready", "True");
    for (name, service) in ["The catalog service", "The executor"].into_iter().zip(&services) {
        let name = format!("{name}'s peak memory beside that guest");
        report.add(Figure::new(&name, Unit::Mebibytes, service.usage().peak, Goal::AtMost(2048.0)));
    }
    let peak = services[3].usage().peak;
    report.add(Figure::new(
        "The gate's peak memory beside that guest",
        Unit::Mebibytes,
        peak,
        Goal::AtMost(512.0),
    ));
}

fn lower_priority(process: &Process) {
    let threads =
        std::fs::read_dir(format!("/proc/{}/task", process.id())).expect("a live process");
    for thread in threads
        .flatten()
        .filter_map(|thread| Pid::from_raw(thread.file_name().to_str()?.parse().ok()?))
    {
        // The thread may have ended meanwhile.
        let _ = setpriority_process(Some(thread), 19);
    }
}

fn add_guest(home: &Api, name: &str, plane: &ControlPlane) {
    let kubeconfig = plane.kubeconfig_text(name, &format!("https://{}", plane.address));
    home.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"kubeconfig": kubeconfig}}));
    home.create(json!({
        "apiVersion": "towline.dev/v1alpha1", "kind": "Guest", "metadata": {"name": name},
        "spec": {"kubeconfigSecretRef": {"name": name}, "proxy": {"noProxy": ["127.0.0.1"]}},
    }));
}

/// Each install is of a new package, in a namespace of its own.
struct QuietInstalls {
    waiting: Vec<(Namespace, String)>,
    completed: StateWatch,
    _server: CatalogServer,
}

impl QuietInstalls {
    fn new(plane: &ControlPlane) -> Self {
        let packages: Vec<_> = (0..INSTALLS * (PHASES.len() + 1)).map(package_name).collect();
        let bundles: Vec<_> = packages.iter().map(|package| operator(package, 1)).collect();
        let prepare = |package: String| {
            let namespace = Namespace::new(plane, &package);
            namespace.patch_status(
                "OperatorGroup",
                "group",
                json!({"namespaces": [package], "lastUpdated": "2020-01-01T00:00:00Z"}),
            );
            (namespace, package)
        };
        let (waiting, global) =
            (packages.into_iter().map(prepare).collect(), Namespace::empty(plane, "olm"));
        let server = global.serve(&Catalog::of(&bundles));
        global.wait_catalog("catalog", "READY");
        Self { waiting, completed: StateWatch::completed_plans(plane), _server: server }
    }

    /// The median seconds from a Subscription to its Complete plan.
    fn time(&mut self) -> f64 {
        let time = |(namespace, package): (Namespace, String)| {
            sleep(Duration::from_secs(1));
            let (subscription, start) = (
                namespace.subscription(&package, json!({"sourceNamespace": "olm"})),
                Instant::now(),
            );
            namespace.create(subscription);
            self.completed
                .wait(&operator(&package, 1).name(), 1)
                .duration_since(start)
                .as_secs_f64()
        };
        let times: Vec<_> = self.waiting.drain(..INSTALLS).map(time).collect();
        eprintln!("  {times:.2?}");
        median(times)
    }
}

fn olm_object(kind: &str, name: &str, padding: &str) -> Value {
    let (version, spec) = match kind {
        "Subscription" => {
            ("v1alpha1", json!({"name": name, "source": "absent", "sourceNamespace": "olm"}))
        }
        "InstallPlan" => (
            "v1alpha1",
            json!({"approval": "Manual", "approved": false, "clusterServiceVersionNames": [name]}),
        ),
        "ClusterServiceVersion" => {
            ("v1alpha1", json!({"displayName": name, "install": {"strategy": "deployment"}}))
        }
        "CatalogSource" => (
            "v1alpha1",
            json!({"sourceType": "configmap", "configMap": name, "description": padding}),
        ),
        _ => ("v1", json!({})),
    };
    // These are the annotations that the caches keep.
    let key = if kind == "ClusterServiceVersion" {
        "operatorframework.io/properties"
    } else {
        "towline.dev/padding"
    };
    json!({
        "apiVersion": format!("operators.coreos.com/{version}"), "kind": kind,
        "metadata": {"name": name, "annotations": {key: padding}}, "spec": spec,
    })
}

const KINDS: [&str; 5] =
    ["Subscription", "InstallPlan", "ClusterServiceVersion", "OperatorGroup", "CatalogSource"];

/// Changes an object of each watched kind, as fast as the API server allows.
fn churn(namespace: &Namespace, done: &AtomicBool) {
    for round in (0..100_000).take_while(|_| !done.load(Ordering::Relaxed)) {
        for kind in KINDS {
            namespace.apply(olm_object(kind, "churn", &round.to_string()));
        }
        namespace.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "churn"}, "data": {"round": round.to_string()}}));
    }
}

fn flood(api: &Api, name: &str, count: usize, padding: usize) -> Vec<CatalogServer> {
    let namespaces: Vec<_> = (0..count.div_ceil(20))
        .map(|index| api.create_namespace(&format!("{name}-{index}")))
        .collect();
    let padding = "x".repeat(padding);
    parallel::for_each(count, |index| {
        for kind in KINDS {
            namespaces[index / 20].create(olm_object(kind, &format!("object-{index}"), &padding));
        }
    });
    Vec::new()
}

fn small_objects(options: &Options, api: &Api) -> Vec<CatalogServer> {
    flood(api, "small", options.size(SMALL_OBJECTS), 1)
}

fn large_objects(_: &Options, api: &Api) -> Vec<CatalogServer> {
    flood(api, "large", LARGE_OBJECTS, 200_000)
}

/// Sixteen packages each need one of fifteen APIs to itself, which no solver disproves in time.
fn unsolvable_resolutions(options: &Options, api: &Api) -> Vec<CatalogServer> {
    let versions: Vec<_> = (1..16).map(|major| format!("{major}.0.0")).collect();
    let versions: Vec<_> = versions.iter().map(String::as_str).collect();
    let (mut bundles, mut hard) = (Vec::new(), Bundle::new("hard", "1.0.0"));
    for package in (0..16).map(package_name) {
        let chain = Bundle::chain(&package, &versions).into_iter().zip(1..);
        bundles.extend(chain.map(|(bundle, api)| bundle.owns("bench.test", &format!("Kind{api}"))));
        hard = hard.requires_package(&package, ">0.0.0");
    }
    bundles.push(hard);
    let server = Namespace::empty(api, "olm").serve(&Catalog::of(&bundles));
    for index in 0..options.size(HARD_NAMESPACES) {
        Namespace::new(api, &format!("hard-{index}"))
            .subscribe_with("hard", json!({"sourceNamespace": "olm"}));
    }
    vec![server]
}

/// Different catalogs with 100 MiB of properties each, ConfigMap catalogs whose aliases expand, and a bundle of three
/// million tiny objects.
fn huge_catalogs(_: &Options, api: &Api) -> Vec<CatalogServer> {
    let namespace = Namespace::new(api, "huge");
    let mut aliases = "- &l0 {a: 1}\n".to_owned();
    for level in 1..10 {
        let _ = writeln!(
            aliases,
            "- &l{level} {{a: [{}]}}",
            vec![format!("*l{}", level - 1); 9].join(",")
        );
    }
    for name in (0..6).map(|index| format!("aliases-{index}")) {
        let data = json!({"packages": "[]", "clusterServiceVersions": aliases});
        namespace.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}));
        namespace.catalog_source(&name, json!({"sourceType": "configmap", "configMap": name}));
    }
    let dense = Bundle::new("dense", "1.0.0")
        .edit_csv(|csv| csv["spec"]["x"] = vec![json!({}); 3_000_000].into());
    let dense_namespace = Namespace::new(api, "dense");
    let mut servers = vec![dense_namespace.serve(&Catalog::of(&[dense]))];
    dense_namespace.subscribe("dense");
    for catalog in 0..HUGE_CATALOGS {
        let mut text = String::new();
        for package in (0..2000).map(package_name) {
            let label = json!({"label": format!("{catalog} {package} {}", "x".repeat(52_000))});
            let bundle =
                Bundle::new(&package, "1.0.0").image("localhost/bundle").property("padding", label);
            for blob in Catalog::of(&[bundle]).blobs {
                let _ = writeln!(text, "{blob}");
            }
        }
        let dir = scratch("huge-catalog");
        write(dir.join("catalog.json"), text);
        let server = CatalogServer::start(&dir, free_address());
        namespace.catalog_source(
            &format!("huge-{catalog}"),
            json!({"sourceType": "grpc", "address": server.address.to_string()}),
        );
        servers.push(server);
    }
    servers
}
