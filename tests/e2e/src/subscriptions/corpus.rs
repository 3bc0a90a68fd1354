//! Published operators, and the statuses that OLM wrote for one of them.

use std::path::PathBuf;

use super::faults::SeparateServices;
use super::*;

/// Copies bundle folders, each `package` or `package/version`, into a folder of their own.
fn folders(bundles: &[&str]) -> PathBuf {
    let dir = scratch("bundles");
    for bundle in bundles {
        let from = corpus(&format!("operators/bundles/{bundle}"));
        succeed(command("cp").arg("-r").arg(from).arg(dir.join(bundle.replace('/', "-"))));
    }
    dir
}

fn etcd_releases() -> [Catalog; 2] {
    [&["etcd/0.9.0", "etcd/0.9.2"][..], &["etcd"]].map(|bundles| Catalog::render(folders(bundles)))
}

/// Blanks what differs from run to run, and drops the steps, whose form is our own.
fn comparable(value: &Value) -> Value {
    let volatile =
        ["uid", "uuid", "lastUpdated", "lastTransitionTime", "lastUpdateTime", "startTime", "plan"];
    match value {
        Value::String(name) if name.starts_with("install-") => "install-".into(),
        Value::Array(items) => items.iter().map(comparable).collect(),
        Value::Object(fields) => (fields.iter())
            .filter(|(key, _)| *key != "resourceVersion")
            .map(|(key, value)| {
                (
                    key,
                    if volatile.contains(&key.as_str()) { Value::Null } else { comparable(value) },
                )
            })
            .collect(),
        other => other.clone(),
    }
}

#[track_caller]
fn agrees_with_olm(ns: &Namespace, recording: &str) {
    let stable_part = |objects: Vec<Value>| {
        let mut objects: Vec<Value> = (objects.iter())
            .filter(|object| object["kind"] == SUBSCRIPTION || object["kind"] == PLAN)
            .map(|object| {
                comparable(&json!([
                    object["spec"],
                    object["status"],
                    object["metadata"]["ownerReferences"]
                ]))
            })
            .collect();
        objects.sort_by_key(|pair| pair[0]["generation"].as_i64());
        objects
    };
    let recorded = read_yaml(corpus(&format!("olm-recorded/{recording}.yaml")));
    let recorded = recorded.into_iter().flat_map(|document| {
        document["items"].as_array().cloned().unwrap_or_else(|| vec![document])
    });
    eventually_eq(stable_part(recorded.collect()), || {
        stable_part([ns.list(SUBSCRIPTION), ns.list(PLAN)].concat())
    });
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_etcd_installs_and_upgrades_through_socks5_with_the_statuses_of_olm() {
    let cluster = Cluster::start();
    let [first, second] = etcd_releases();
    let server = Namespace::empty(&cluster, "olm").behind(&cluster.proxy).serve(&first);
    let address = cluster.within("olm").get("CatalogSource", "catalog")["spec"]["address"].take();
    assert!(address.as_str().unwrap().starts_with("catalog.olm.svc:"));

    let ns = Namespace::new(&cluster, "apps");
    ns.subscribe_with(
        "etcd",
        json!({"channel": "singlenamespace-alpha", "sourceNamespace": "olm"}),
    );
    settled(&ns, "etcd", "etcdoperator.v0.9.2");
    agrees_with_olm(&ns, "etcd-1-installed");

    ns.patch(SUBSCRIPTION, "etcd", json!({"spec": manual()}));
    server.publish(&second);
    let plan = pending_plan(&ns, "etcd", "etcdoperator.v0.9.4");
    agrees_with_olm(&ns, "etcd-2-awaiting-approval");

    ns.approve(&plan);
    settled(&ns, "etcd", "etcdoperator.v0.9.4");
    agrees_with_olm(&ns, "etcd-3-upgraded");

    let exclusion = json!({"olm.operatorframework.io/exclude-global-namespace-resolution": "true"});
    ns.patch("OperatorGroup", "group", json!({"metadata": {"annotations": exclusion}}));
    wait_raised(&ns, "etcd", "ResolutionFailed", "is not visible from this namespace");
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_etcd_upgrades_under_four_processes_whichever_is_killed() {
    let [first, second] = etcd_releases();
    let releases = [(&first, "etcdoperator.v0.9.2"), (&second, "etcdoperator.v0.9.4")];
    SeparateServices::start().survives_each_death(
        "etcd",
        &json!({"channel": "singlenamespace-alpha"}),
        releases,
    );
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_kuadrant_brings_its_dependencies() {
    let cluster = Cluster::start();
    let ns = cluster.namespace("kuadrant");
    ns.patch("OperatorGroup", "group", json!({"spec": {"targetNamespaces": null}}));
    let packages =
        ["kuadrant-operator", "authorino-operator", "limitador-operator", "dns-operator"];
    let _server = ns.serve(&Catalog::render(folders(&packages)));
    ns.subscribe_with("kuadrant-operator", json!({"channel": "stable"}));
    settled(&ns, "kuadrant-operator", "kuadrant-operator.v0.11.1");
    eventually_eq(
        [
            "authorino-operator.v0.13.0",
            "dns-operator.v0.6.0",
            "kuadrant-operator.v0.11.1",
            "limitador-operator.v0.11.0",
        ],
        || {
            ns.list(SUBSCRIPTION)
                .iter()
                .map(|subscription| subscription["status"]["installedCSV"].clone())
                .collect::<Vec<_>>()
        },
    );
    assert_eq!(ns.list(PLAN).len(), 1);
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_ack_sqs_controller_climbs_its_whole_chain() {
    const PACKAGE: &str = "ack-sqs-controller";
    let cluster = Cluster::start();
    let ns = cluster.namespace("ack");
    ns.patch("OperatorGroup", "group", json!({"spec": {"targetNamespaces": null}}));
    let _server = ns.serve(&Catalog::render(folders(&[PACKAGE])));
    // The second release changes its Deployment's selector.
    let start = json!({"startingCSV": "ack-sqs-controller.v0.0.1"});
    subscribe_annotated(&ns, PACKAGE, start, "towline.dev/recreate-deployments", "true");
    let releases =
        std::fs::read_dir(corpus("operators/bundles/ack-sqs-controller")).unwrap().count() as u64;
    for hops in 1..=releases {
        ns.wait(SUBSCRIPTION, PACKAGE, |subscription| {
            subscription["status"]["installPlanGeneration"].as_u64() >= Some(hops)
        });
    }
    assert_eq!(
        settled(&ns, PACKAGE, "ack-sqs-controller.v1.6.1")["status"]["installPlanGeneration"],
        releases
    );
    eventually_eq((5, 1), || (ns.list(PLAN).len(), ns.list(CSV).len()));
}
