//! One FleetSubscription with no cap. Each guest is a [`partition`] of one API server, and no olm-operator runs.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Instant;

use jiff::Timestamp;
use serde_json::{Value, json};
use towline_testbed::{
    Bundle, Catalog, ControlPlane, Namespace, Towline, condition, read_yaml, scratch,
};

use crate::guests::{SETTLING, add_guest_at};
use crate::installs::installed_objects;
use crate::report::{Figure, Goal, Report, Unit};
use crate::state_watch::StateWatch;
use crate::{Options, parallel, partition, usage};

const GUESTS: usize = 200;
const PACKAGE: &str = "widget";

pub(crate) fn measure(options: &Options, report: &mut Report) {
    // It has no cluster-scoped object, since the guests would share that.
    let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": PACKAGE}});
    let (count, bundle) = (options.size(GUESTS), Bundle::new(PACKAGE, "1.0.0").object(settings));
    let server = Catalog::of(std::slice::from_ref(&bundle)).serve();
    let source = json!({"sourceType": "grpc", "address": server.address});
    let floor = floor(count, &bundle, &source);

    let (plane, management) = (ControlPlane::start(), ControlPlane::bare());
    management.install_towline_crds();
    let (home, tenants) = (management.create_namespace("fleet"), prepare(&plane, count));
    parallel::for_each(count, |index| {
        let url = format!("http://{}", partition::serve(plane.client(), index));
        add_guest_at(&home, index, &plane, &url, json!({"proxy": {"noProxy": ["127.0.0.1"]}}));
    });
    let guests = StateWatch::watch(&management, ["towline.dev", "v1alpha1", "guests"], |guest| {
        let is_up =
            ["Ready", "Managed"].iter().all(|type_| condition(guest, type_)["status"] == "True");
        Vec::from_iter(is_up.then(|| "Managed".to_owned()))
    });
    let services = Towline::services(&management, crate::guests::fleet_flags);
    guests.wait("Managed", count);
    sleep(SETTLING);

    let used = || {
        (
            plane.apiserver.usage().cpu,
            usage::total(services.iter().map(|service| service.usage())).cpu,
        )
    };
    let (completed, audit, requests) =
        (StateWatch::completed_plans(&plane), management.audit(), plane.audit());
    let (start, before) = (Instant::now(), used());
    management.create(json!({
        "apiVersion": "towline.dev/v1alpha1", "kind": "FleetSubscription", "metadata": {"name": PACKAGE},
        "spec": {
            "guestSelector": {}, "namespace": {"name": partition::HOME}, "rollout": {"maxConcurrent": "100%"},
            "catalogSource": {"name": "catalog", "spec": source}, "subscription": {"spec": {"name": PACKAGE}},
        },
    }));
    let seconds = completed.wait(&bundle.name(), count).duration_since(start).as_secs_f64();
    let (after, requests) = (used(), requests.writes_by("towline"));
    let mut kinds = BTreeMap::<_, usize>::new();
    for request in &requests {
        *kinds.entry(format!("{} {}", request.verb, request.resource)).or_default() += 1;
    }
    eprintln!(
        "  CPU: API server {:.1} s, services {:.1} s; writes: {kinds:?}",
        after.0 - before.0,
        after.1 - before.1
    );
    parallel::for_each(count, |index| {
        tenants[index].get("ConfigMap", PACKAGE);
        tenants[index].patch_status(
            "ClusterServiceVersion",
            &bundle.name(),
            json!({"phase": "Succeeded"}),
        );
    });
    management.wait_field("FleetSubscription", PACKAGE, "/status/ready", count);
    sleep(SETTLING);

    let writes = audit.writes_by("towline");
    let times = |resource: &str| {
        let own = writes.iter().filter(|write| write.resource == resource);
        own.map(|write| write.time.parse().expect("a time")).collect::<Vec<Timestamp>>()
    };
    let gaps = times("fleetsubscriptions/status");
    let gap = gaps
        .windows(2)
        .map(|pair| pair[1].duration_since(pair[0]).as_secs_f64())
        .fold(f64::INFINITY, f64::min);
    let mut add = |name: &str, unit, value, goal| {
        report.add(Figure::new(
            &format!("FleetSubscription for {count} guests: {name}"),
            unit,
            value,
            goal,
        ))
    };
    add("until every plan is Complete", Unit::Seconds, seconds, Goal::None);
    add("floor", Unit::Seconds, floor, Goal::None);
    add("over the floor", Unit::Factor, seconds / floor, Goal::AtMost(3.0));
    add("its status writes a second, at the most", Unit::Factor, 1.0 / gap, Goal::AtMost(1.0));
    add(
        "writes of the Guests' own statuses",
        Unit::Count,
        times("guests/status").len() as f64,
        Goal::None,
    );
}

/// The namespaces of each partition. The first has an OperatorGroup, with the status that olm-operator would give it.
fn prepare(plane: &ControlPlane, count: usize) -> Vec<Namespace> {
    let one = |index| {
        let [home, system] = partition::namespaces(index);
        plane.create_namespace(&system);
        Namespace::new(plane, &home).with_group_status()
    };
    (0..count).map(one).collect()
}

/// Seconds to create what the installs leave behind, with one POST for each object and no status, watch or check.
fn floor(count: usize, bundle: &Bundle, source: &Value) -> f64 {
    let plane = ControlPlane::start();
    let (tenants, mut manifests) =
        (prepare(&plane, count), read_yaml(bundle.write(&scratch("bundle")).join("manifests")));
    manifests.push(json!({"apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource", "metadata": {"name": "catalog"}, "spec": source}));
    let objects = |tenant| {
        let all = installed_objects(tenant, PACKAGE, &manifests).into_iter();
        all.filter(|object| {
            object["kind"] != "ClusterRole" && object["kind"] != "ClusterRoleBinding"
        })
        .collect()
    };
    let objects: Vec<Vec<Value>> = tenants.iter().map(objects).collect();
    sleep(SETTLING);
    let start = Instant::now();
    parallel::for_each(count, |index| {
        for object in &objects[index] {
            tenants[index].create(object.clone());
        }
    });
    start.elapsed().as_secs_f64()
}
