//! Installs and upgrades on one cluster: by Towline, by OLM, and by no controller at all.

use std::path::Path;
use std::thread::sleep;
use std::time::Instant;

use serde_json::{Value, json};
use towline_testbed::{
    Bundle, Catalog, CatalogServer, ControlPlane, Namespace, Usage, beside_olm, read_yaml, scratch,
    text,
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
        (timing, setup.controllers.usage())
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
    // No olm-operator runs in this row, because its requests would compete for the API server.
    for csv in setup.plane.list("ClusterServiceVersion") {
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
    let usage = setup.controllers.usage();
    eprintln!("  {usage:.2?}");
    Timings { single, install, upgrade, usage }
}

/// A fresh cluster with one global catalog, empty namespaces and a controller at rest.
struct Setup {
    completed: StateWatch,
    controllers: Controllers,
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
        let controllers = match olm {
            Some(catalog) => Controllers::upstream(&plane, &[catalog]),
            None => Controllers::towline(&plane, beside_olm),
        };
        global.wait_catalog("catalog", "READY");
        await_silence(&plane);
        let completed = StateWatch::completed_plans(&plane);
        Self { completed, controllers, namespaces, server, plane }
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
    let namespace = |index| Namespace::new(plane, &format!("team-{index}")).with_group_status();
    (0..count).map(namespace).collect()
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
