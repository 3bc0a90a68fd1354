//! Installs and upgrades on one cluster: by Towline, by OLM, and by no controller at all.

use std::collections::BTreeMap;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use towline_testbed::{
    Audit, Bundle, Catalog, CatalogServer, ControlPlane, Namespace, OlmOperator, Process, Towline,
    Usage, command, eventually_within, read_yaml, scratch, text,
};

use crate::report::{Figure, Goal, Report, Unit, median};
use crate::state_watch::StateWatch;
use crate::workload::{STEPS, operator, package_name};
use crate::{Options, parallel};

const NAMESPACES: usize = 50;
const SUBSCRIPTIONS: usize = 20;
/// Single installs, each of another package, so that each creates its CRD.
const SINGLES: usize = 5;
const PACKAGE: &str = "widget";
/// A controller has finished once it has been silent for this long. That also refills OLM's rate limit.
const IDLE_PERIOD: Duration = Duration::from_secs(2);
const WAIT_LIMIT: Duration = Duration::from_mins(10);
/// The user whose requests are counted.
const USER: &str = "controller";

/// The cost of one piece of work. Requests are counted until the controller is idle.
struct Timing {
    seconds: f64,
    requests: f64,
}

struct Timings {
    single: Timing,
    install: Timing,
    upgrade: Timing,
    usage: Usage,
}

pub(crate) fn measure(options: &Options, report: &mut Report) {
    let count = options.size(NAMESPACES);
    let floor = floor(count);
    let ours = time_installs(None, count);
    let theirs = options.peer("catalog").map(|olm| time_installs(Some(&olm), count));
    let mut add = |name: &str, unit, goal, read: fn(&Timings) -> f64| {
        report.add(Figure::new(name, unit, read(&ours), goal).beside(theirs.as_ref().map(read)));
    };
    let (seconds, requests) = (Unit::Seconds, Unit::Count);
    add("One install", seconds, Goal::Times(10.0), |run| run.single.seconds);
    add("One install: requests", requests, Goal::Times(1.5), |run| run.single.requests);
    add(&format!("{count} installs at once"), seconds, Goal::Times(30.0), |run| {
        run.install.seconds
    });
    add(&format!("{count} installs: requests"), requests, Goal::None, |run| run.install.requests);
    add(&format!("{count} upgrades at once"), seconds, Goal::Times(20.0), |run| {
        run.upgrade.seconds
    });
    add(&format!("{count} upgrades: requests"), requests, Goal::None, |run| run.upgrade.requests);
    add("CPU for all installs and upgrades", seconds, Goal::Times(3.0), |run| run.usage.cpu);
    add("Peak memory for them", Unit::Mebibytes, Goal::Times(2.0), |run| run.usage.peak);
    add("Private memory after them", Unit::Mebibytes, Goal::None, |run| run.usage.private);
    let name = format!("Floor: creating the objects of {count} installs");
    report.add(Figure::new(&name, seconds, floor, Goal::None));
    let name = format!("{count} installs, over the floor");
    report.add(Figure::new(&name, Unit::Factor, ours.install.seconds / floor, Goal::AtMost(2.0)));
}

pub(crate) fn grow_namespaces(options: &Options, report: &mut Report) {
    let sizes = [1, 10].map(|factor| factor * options.size(NAMESPACES));
    let (runs, floors) = (sizes.map(|count| time_installs(None, count)), sizes.map(floor));
    let mut add = |name, unit, values| report.grow("namespaces", sizes, name, unit, values);
    add("Floor", Unit::Seconds, floors);
    add("Install", Unit::Seconds, runs.each_ref().map(|run| run.install.seconds));
    add("Upgrade", Unit::Seconds, runs.each_ref().map(|run| run.upgrade.seconds));
    add("Requests", Unit::Count, runs.each_ref().map(|run| run.install.requests));
    add("CPU", Unit::Seconds, runs.each_ref().map(|run| run.usage.cpu));
    add("Peak memory", Unit::Mebibytes, runs.each_ref().map(|run| run.usage.peak));
}

pub(crate) fn grow_subscriptions(options: &Options, report: &mut Report) {
    let sizes = [1, 10].map(|factor| factor * options.size(SUBSCRIPTIONS));
    let runs = sizes.map(|count| {
        let bundles: Vec<_> = (0..count).map(|index| operator(&package_name(index), 1)).collect();
        let setup = Setup::new(None, &bundles, 1);
        let timing = setup.time(|| {
            parallel::for_each(count, |index| setup.subscribe(0, &package_name(index)));
            let done = bundles.iter().map(|bundle| setup.completed.wait(&bundle.name(), 1));
            done.max().expect("a Subscription")
        });
        (timing, setup.controller.process().usage())
    });
    let mut add = |name, unit, values| report.grow("Subscriptions", sizes, name, unit, values);
    add("Install", Unit::Seconds, runs.each_ref().map(|(timing, _)| timing.seconds));
    add("Requests", Unit::Count, runs.each_ref().map(|(timing, _)| timing.requests));
    add("CPU", Unit::Seconds, runs.each_ref().map(|(_, usage)| usage.cpu));
    add("Peak memory", Unit::Mebibytes, runs.each_ref().map(|(_, usage)| usage.peak));
}

/// Single installs, then one in each of `count` namespaces, then an upgrade of those.
fn time_installs(olm: Option<&Path>, count: usize) -> Timings {
    let mut bundles: Vec<_> = (0..SINGLES).map(|index| operator(&package_name(index), 1)).collect();
    bundles.push(operator(PACKAGE, 1));
    let setup = Setup::new(olm, &bundles, count + SINGLES);

    let single = |index| {
        setup.time(|| {
            setup.subscribe(count + index, &package_name(index));
            setup.completed.wait(&bundles[index].name(), 1)
        })
    };
    let singles: Vec<_> = (0..SINGLES).map(single).collect();
    let single = Timing {
        seconds: median(singles.iter().map(|timing| timing.seconds)),
        requests: median(singles.iter().map(|timing| timing.requests)),
    };

    let install = setup.time(|| {
        parallel::for_each(count, |index| setup.subscribe(index, PACKAGE));
        setup.completed.wait(&operator(PACKAGE, 1).name(), count)
    });
    setup.verify(1, count);
    settle(&setup.plane, "ClusterServiceVersion", |csv| csv["status"]["phase"] == "Succeeded");
    await_silence(&setup.plane);

    bundles.push(operator(PACKAGE, 2));
    let upgrade = setup.time(|| {
        setup.server.publish(&Catalog::of(&bundles));
        setup.completed.wait(&operator(PACKAGE, 2).name(), count)
    });
    setup.verify(2, count);
    let usage = setup.controller.process().usage();
    eprintln!("  {usage:.2?}");
    Timings { single, install, upgrade, usage }
}

enum Controller {
    Towline(Towline),
    Olm(Process),
}

impl Controller {
    fn start(olm: Option<&Path>, plane: &ControlPlane) -> Self {
        let kubeconfig = plane.kubeconfig_for(USER);
        let Some(olm) = olm else {
            return Self::Towline(Towline::run_with(plane, |run| {
                run.arg("--kubeconfig").arg(&kubeconfig);
            }));
        };
        let mut run = command(olm);
        run.args(["--namespace", "olm", "--kubeconfig"]).arg(&kubeconfig);
        Self::Olm(Process::spawn("catalog-operator", run))
    }

    fn process(&self) -> &Process {
        match self {
            Self::Towline(towline) => towline,
            Self::Olm(process) => process,
        }
    }
}

/// A fresh cluster with one global catalog, empty namespaces and a controller at rest.
struct Setup {
    completed: StateWatch,
    controller: Controller,
    namespaces: Vec<Namespace>,
    server: CatalogServer,
    plane: ControlPlane,
}

impl Setup {
    fn new(olm: Option<&Path>, bundles: &[Bundle], namespaces: usize) -> Self {
        let plane = ControlPlane::start();
        let namespaces = prepare(&plane, namespaces);
        let global = Namespace::empty(&plane, "olm");
        let server = global.serve(&Catalog::of(bundles));
        let controller = Controller::start(olm, &plane);
        global.wait_catalog("catalog", "READY");
        await_silence(&plane);
        let completed = StateWatch::completed_plans(&plane);
        Self { completed, controller, namespaces, server, plane }
    }

    fn subscribe(&self, namespace: usize, package: &str) {
        let namespace = &self.namespaces[namespace];
        namespace.create(subscription(namespace, package));
    }

    /// Times `work`, which returns the moment at which it was done.
    fn time(&self, work: impl FnOnce() -> Instant) -> Timing {
        let (audit, start) = (self.plane.audit(), Instant::now());
        let used = || {
            [&self.plane.apiserver, self.controller.process()].map(|process| process.usage().cpu)
        };
        let before = used();
        let seconds = work().duration_since(start).as_secs_f64();
        let [server, own] = [0, 1].map(|index| used()[index] - before[index]);
        await_silence(&self.plane);
        let kinds = count_requests(&audit);
        eprintln!(
            "  {seconds:.3} s; CPU: API server {server:.2} s, controller {own:.2} s; {kinds:?}"
        );
        Timing { seconds, requests: kinds.values().sum::<usize>() as f64 }
    }

    /// Checks the objects that the plans made, because a `Complete` phase does not prove them.
    fn verify(&self, major: usize, count: usize) {
        let csv = operator(PACKAGE, major).name();
        let mut plans = self.plane.list("InstallPlan");
        plans.retain(|plan| plan["spec"]["clusterServiceVersionNames"] == json!([csv]));
        assert!(plans.len() >= count, "{} plans for {csv}", plans.len());
        for plan in plans {
            assert_eq!(plan["status"]["plan"].as_array().map(Vec::len), Some(STEPS), "{plan}");
        }
        let mut maps = self.plane.list("ConfigMap");
        maps.retain(|map| text(map, "/metadata/name") == PACKAGE);
        maps.retain(|map| text(map, "/data/version") == major.to_string());
        assert_eq!(maps.len(), count, "the ConfigMaps of {csv}");
    }
}

fn subscription(namespace: &Namespace, package: &str) -> Value {
    namespace.subscription(package, json!({"sourceNamespace": "olm", "channel": "stable"}))
}

fn prepare(plane: &ControlPlane, count: usize) -> Vec<Namespace> {
    let namespaces: Vec<_> =
        (0..count).map(|index| Namespace::new(plane, &format!("team-{index}"))).collect();
    settle(plane, "OperatorGroup", |group| group["status"]["namespaces"].is_array());
    namespaces
}

/// Runs the stand-in for olm-operator until every object of a kind is `done`. It never runs during
/// a measurement, because its requests would compete for the API server.
fn settle(plane: &ControlPlane, kind: &str, done: fn(&Value) -> bool) {
    let _operator = OlmOperator::start(plane);
    eventually_within(WAIT_LIMIT, kind, || plane.list(kind).iter().all(done).then_some(()));
}

/// The controller's requests by verb and resource. Lease renewals are left out, as they never stop.
fn count_requests(audit: &Audit) -> BTreeMap<String, usize> {
    let mut kinds = BTreeMap::new();
    for request in audit.by(USER).iter().filter(|request| request.resource != "leases") {
        *kinds.entry(format!("{} {}", request.verb, request.resource)).or_default() += 1;
    }
    kinds
}

fn await_silence(plane: &ControlPlane) {
    eventually_within(WAIT_LIMIT, "the controller to fall silent", || {
        let audit = plane.audit();
        sleep(IDLE_PERIOD);
        count_requests(&audit).is_empty().then_some(())
    });
}

/// Seconds to create what `count` installs leave behind, with one POST for each object, 16 at a
/// time, and no status, watch or check.
fn floor(count: usize) -> f64 {
    let plane = ControlPlane::start();
    let namespaces = prepare(&plane, count + SINGLES);
    let manifests = |package: &str| {
        let objects = read_yaml(operator(package, 1).write(&scratch("bundle")).join("manifests"));
        objects.into_iter().partition(|object| object["kind"] == "CustomResourceDefinition")
    };
    let install = |package: &str, namespaces: &[Namespace]| {
        let (definitions, others): (Vec<_>, Vec<_>) = manifests(package);
        let objects: Vec<_> = namespaces
            .iter()
            .map(|namespace| installed_objects(namespace, package, &others))
            .collect();
        let start = Instant::now();
        for definition in definitions {
            plane.create(definition);
        }
        parallel::for_each(namespaces.len(), |index| {
            for object in &objects[index] {
                namespaces[index].create(object.clone());
            }
        });
        start.elapsed().as_secs_f64()
    };
    // The same warm-up as the controllers get.
    for index in 0..SINGLES {
        install(&package_name(index), &namespaces[count + index..][..1]);
    }
    sleep(IDLE_PERIOD);
    let server = plane.apiserver.usage().cpu;
    let seconds = install(PACKAGE, &namespaces[..count]);
    let server = plane.apiserver.usage().cpu - server;
    eprintln!("  floor: {seconds:.3} s, {server:.2} s of the API server's CPU");
    seconds
}

fn installed_objects(namespace: &Namespace, package: &str, manifests: &[Value]) -> Vec<Value> {
    let metadata = json!({"name": format!("{package}-{}", namespace.name)});
    let mut objects = vec![
        subscription(namespace, package),
        json!({
            "apiVersion": "operators.coreos.com/v1alpha1", "kind": "InstallPlan", "metadata": metadata,
            "spec": {
                "approval": "Automatic", "approved": true,
                "clusterServiceVersionNames": [operator(package, 1).name()],
            },
        }),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": package}}),
    ];
    objects.extend_from_slice(manifests);
    let version = "rbac.authorization.k8s.io/v1";
    for role in ["Role", "ClusterRole"] {
        let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]);
        objects.push(
            json!({"apiVersion": version, "kind": role, "metadata": metadata, "rules": rules}),
        );
        objects.push(json!({
            "apiVersion": version, "kind": format!("{role}Binding"), "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role, "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": package, "namespace": namespace.name}],
        }));
    }
    objects
}
