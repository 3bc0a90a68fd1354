//! Installs and upgrades on one cluster: by Towline, by OLM, and by no controller at all.

use std::path::Path;
use std::thread::sleep;
use std::time::Instant;

use serde_json::{Value, json};
use towline_testbed::{
    Bundle, Catalog, CatalogServer, ControlPlane, Namespace, PackagesClient, Process, Usage,
    beside_olm, free_address, read_yaml, scratch, text,
};

use crate::controllers::{Controllers, IDLE_PERIOD, Timing, await_silence};
use crate::report::{Figure, Goal, Report, Unit, median};
use crate::state_watch::StateWatch;
use crate::workload::{STEPS, operator, package_name};
use crate::{Options, parallel};

const NAMESPACES: usize = 50;
const SUBSCRIPTIONS: usize = 20;
/// Single installs, each of another package, so that each creates its CRD.
const SINGLES: usize = 5;
const PACKAGE: &str = "widget";

struct Timings {
    single: Timing,
    install: Timing,
    upgrade: Timing,
    usage: Usage,
}

/// When an install counts as done, and who does it.
#[derive(Clone, Copy)]
enum Work<'a> {
    /// Until its plan is Complete. No operator is run, because those requests would compete for the API server.
    Complete,
    /// Until its CSV has succeeded, while PackageManifests are served.
    Succeeded,
    /// The same by upstream's `catalog`, `olm` and `package-server`.
    Upstream([&'a Path; 3]),
}

pub(crate) fn measure(options: &Options, report: &mut Report) {
    let count = options.size(NAMESPACES);
    let (floor, ours) = (floor(count, installed_objects), time_installs(Work::Complete, count));
    for (name, timing) in [
        ("One install".to_owned(), &ours.single),
        (format!("{count} installs"), &ours.install),
        (format!("{count} upgrades"), &ours.upgrade),
    ] {
        report.add(Figure::new(
            &format!("{name} to Complete"),
            Unit::Seconds,
            timing.seconds,
            Goal::None,
        ));
        report.add(Figure::new(
            &format!("{name} to Complete: requests"),
            Unit::Count,
            timing.requests,
            Goal::None,
        ));
    }
    let name = format!("{count} installs, over their floor of {}", Unit::Seconds.show(floor));
    report.add(Figure::new(&name, Unit::Factor, ours.install.seconds / floor, Goal::AtMost(2.0)));
}

pub(crate) fn measure_succeeded(options: &Options, report: &mut Report) {
    let count = options.size(NAMESPACES);
    let (floor, ours) = (floor(count, running_objects), time_installs(Work::Succeeded, count));
    let theirs = match ["catalog", "olm", "package-server"].map(|name| options.peer(name)) {
        [Some(catalog), Some(olm), Some(packages)] => {
            Some(time_installs(Work::Upstream([&catalog, &olm, &packages]), count))
        }
        _ => None,
    };
    let mut add = |name: &str, unit, goal, read: fn(&Timings) -> f64| {
        report.add(Figure::new(name, unit, read(&ours), goal).beside(theirs.as_ref().map(read)));
    };
    let (seconds, requests) = (Unit::Seconds, Unit::Count);
    add("One install to Succeeded", seconds, Goal::Times(10.0), |run| run.single.seconds);
    let (installs, upgrades) =
        (format!("{count} installs to Succeeded"), format!("{count} upgrades to Succeeded"));
    add(&installs, seconds, Goal::None, |run| run.install.seconds);
    add(&format!("{installs}: requests"), requests, Goal::None, |run| run.install.requests);
    add(&upgrades, seconds, Goal::None, |run| run.upgrade.seconds);
    add(&format!("{upgrades}: requests"), requests, Goal::None, |run| run.upgrade.requests);
    add("CPU for those installs and upgrades", seconds, Goal::Times(8.0), |run| run.usage.cpu);
    add("Private memory after them", Unit::Mebibytes, Goal::Times(3.0), |run| run.usage.private);
    let name = format!("{installs}, over their floor of {}", Unit::Seconds.show(floor));
    report.add(Figure::new(&name, Unit::Factor, ours.install.seconds / floor, Goal::AtMost(2.5)));
}

pub(crate) fn grow_namespaces(options: &Options, report: &mut Report) {
    let sizes = [1, 10].map(|factor| factor * options.size(NAMESPACES));
    let runs = sizes.map(|count| time_installs(Work::Complete, count));
    let floors = sizes.map(|count| floor(count, installed_objects));
    let mut add = |name, unit, values| report.grow("namespaces", sizes, name, unit, values);
    add("Floor", Unit::Seconds, floors);
    add("Install", Unit::Seconds, runs.each_ref().map(|run| run.install.seconds));
    add("Upgrade", Unit::Seconds, runs.each_ref().map(|run| run.upgrade.seconds));
    add("Requests", Unit::Count, runs.each_ref().map(|run| run.install.requests));
    add("CPU", Unit::Seconds, runs.each_ref().map(|run| run.usage.cpu));
    add("Memory", Unit::Mebibytes, runs.each_ref().map(|run| run.usage.private));
}

pub(crate) fn grow_subscriptions(options: &Options, report: &mut Report) {
    let sizes = [1, 10].map(|factor| factor * options.size(SUBSCRIPTIONS));
    let runs = sizes.map(|count| {
        let bundles: Vec<_> = (0..count).map(|index| operator(&package_name(index), 1)).collect();
        let setup = Setup::new(Work::Complete, &bundles, 1);
        let timing = setup.time(|| {
            parallel::for_each(count, |index| setup.subscribe(0, &package_name(index)));
            let done = bundles.iter().map(|bundle| setup.completed.wait(&bundle.name(), 1));
            done.max().expect("a Subscription")
        });
        (timing, setup.controllers.usage())
    });
    let mut add = |name, unit, values| report.grow("Subscriptions", sizes, name, unit, values);
    add("Install", Unit::Seconds, runs.each_ref().map(|(timing, _)| timing.seconds));
    add("Requests", Unit::Count, runs.each_ref().map(|(timing, _)| timing.requests));
    add("CPU", Unit::Seconds, runs.each_ref().map(|(_, usage)| usage.cpu));
    add("Memory", Unit::Mebibytes, runs.each_ref().map(|(_, usage)| usage.private));
}

/// Single installs, then one in each of `count` namespaces, then an upgrade of those.
fn time_installs(work: Work<'_>, count: usize) -> Timings {
    let mut bundles: Vec<_> = (0..SINGLES).map(|index| operator(&package_name(index), 1)).collect();
    bundles.push(operator(PACKAGE, 1));
    let setup = Setup::new(work, &bundles, count + SINGLES);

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
    for csv in setup
        .plane
        .list("ClusterServiceVersion")
        .into_iter()
        .filter(|_| matches!(work, Work::Complete))
    {
        let (home, name) = (text(&csv, "/metadata/namespace"), text(&csv, "/metadata/name"));
        let status = json!({"phase": "Succeeded"});
        setup.plane.within(home).patch_status("ClusterServiceVersion", name, status);
    }
    await_silence(&setup.plane);

    bundles.push(operator(PACKAGE, 2));
    let upgrade = setup.time(|| {
        setup.server.publish(&Catalog::of(&bundles));
        setup.completed.wait(&operator(PACKAGE, 2).name(), count)
    });
    setup.verify(2, count);
    let mut usage = setup.controllers.usage();
    usage.private += setup.package_server.as_ref().map_or(0.0, |server| server.usage().private);
    eprintln!("  {usage:.2?}");
    Timings { single, install, upgrade, usage }
}

/// A fresh cluster with one global catalog, empty namespaces and a controller at rest.
struct Setup {
    completed: StateWatch,
    controllers: Controllers,
    package_server: Option<Process>,
    namespaces: Vec<Namespace>,
    server: CatalogServer,
    plane: ControlPlane,
}

impl Setup {
    fn new(work: Work<'_>, bundles: &[Bundle], namespaces: usize) -> Self {
        let plane = ControlPlane::start();
        let mut namespaces = prepare(&plane, namespaces);
        let global = Namespace::empty(&plane, "olm");
        let server = global.serve(&Catalog::of(bundles));
        let (packages, mut package_server) = (free_address(), None);
        let controllers = match work {
            Work::Complete => {
                namespaces = namespaces.into_iter().map(Namespace::with_group_status).collect();
                Controllers::towline(&plane, beside_olm)
            }
            Work::Succeeded => Controllers::towline(&plane, |run| {
                _ = run.arg(format!("--packages-listen={packages}"))
            }),
            Work::Upstream([catalog, olm, program]) => {
                package_server = Some(crate::packages::package_server(program, &plane, packages));
                Controllers::upstream(&plane, &[catalog, olm])
            }
        };
        global.wait_catalog("catalog", "READY");
        let completed = if matches!(work, Work::Complete) {
            StateWatch::completed_plans(&plane)
        } else {
            PackagesClient::of(&plane).await_packages(packages, "", bundles.len());
            StateWatch::succeeded_csvs(&plane, "clusterserviceversions")
        };
        await_silence(&plane);
        Self { completed, controllers, package_server, namespaces, server, plane }
    }

    fn subscribe(&self, namespace: usize, package: &str) {
        let namespace = &self.namespaces[namespace];
        namespace.create(subscription(namespace, package));
    }

    fn time(&self, work: impl FnOnce() -> Instant) -> Timing {
        self.controllers.time(&self.plane, work)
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
    (0..count).map(|index| Namespace::new(plane, &format!("team-{index}"))).collect()
}

/// Seconds to create what `count` installs leave behind, with one POST for each object, 16 at a
/// time, and no status, watch or check.
fn floor(count: usize, objects_of: fn(&Namespace, &str, &[Value]) -> Vec<Value>) -> f64 {
    let plane = ControlPlane::start();
    let namespaces = prepare(&plane, count + SINGLES);
    let manifests = |package: &str| {
        let objects = read_yaml(operator(package, 1).write(&scratch("bundle")).join("manifests"));
        objects.into_iter().partition(|object| object["kind"] == "CustomResourceDefinition")
    };
    let install = |package: &str, namespaces: &[Namespace]| {
        let (definitions, others): (Vec<_>, Vec<_>) = manifests(package);
        let objects: Vec<_> =
            namespaces.iter().map(|namespace| objects_of(namespace, package, &others)).collect();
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

pub(crate) fn installed_objects(
    namespace: &Namespace,
    package: &str,
    manifests: &[Value],
) -> Vec<Value> {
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

/// The [`installed_objects`], and those that running the operator adds in its namespace.
fn running_objects(namespace: &Namespace, package: &str, manifests: &[Value]) -> Vec<Value> {
    let mut objects = installed_objects(namespace, package, manifests);
    let csv =
        manifests.iter().find(|object| object["kind"] == "ClusterServiceVersion").expect("a CSV");
    let (deployment, metadata) = (
        &csv["spec"]["install"]["spec"]["deployments"][0],
        json!({"name": csv["metadata"]["name"]}),
    );
    // The OperatorCondition has a role and a binding of its own.
    let roles =
        objects.iter().filter(|object| matches!(text(object, "/kind"), "Role" | "RoleBinding"));
    let mut roles: Vec<_> = roles.cloned().collect();
    for role in &mut roles {
        role["metadata"] = metadata.clone();
    }
    objects.extend(roles);
    objects.extend([
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": deployment["name"]}, "spec": deployment["spec"]}),
        json!({"apiVersion": "operators.coreos.com/v2", "kind": "OperatorCondition", "metadata": metadata, "spec": {}}),
        json!({"apiVersion": "operators.coreos.com/v1", "kind": "Operator", "metadata": {"name": format!("{package}.{}", namespace.name)}}),
    ]);
    objects
}
