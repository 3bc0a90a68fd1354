//! This build carries on from what each released format left in a cluster and on disk.
//!
//! A folder of `tests/e2e/stored` holds one format, as [`record`] wrote it with that release's binaries.

mod record;

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use towline_testbed::prelude::*;

use crate::images::pods::SERVING;

/// Stored objects and cache keys hold these addresses, so they cannot be chosen afresh.
const HOST: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 71, 0, 1));
const CATALOG: SocketAddr = SocketAddr::new(HOST, 15051);
const REGISTRY: SocketAddr = SocketAddr::new(HOST, 15000);

const CSV: &str = "ClusterServiceVersion";

/// Runs Towline with `cache` as its `catalog.cache_dir`.
fn cluster(plane: ControlPlane, cache: &Path) -> Cluster {
    Cluster::on(plane, |run| {
        run.arg("--set").arg(format!("catalog.cache_dir={}", cache.display()));
    })
}

/// The folder of pulled content under `catalog.cache_dir`.
fn images(cache: &Path) -> PathBuf {
    cache.join(format!("towline-images-{}", rustix::process::geteuid().as_raw()))
}

fn copy_cache(from: &Path, to: &Path) {
    for folder in ["v1/blobs", "v1/links"] {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(to.join(folder)).unwrap();
        for entry in fs::read_dir(from.join(folder)).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), to.join(folder).join(entry.file_name())).unwrap();
        }
    }
}

/// The entries of a file that has one JSON pair of key and value on each line.
fn read_pairs(file: &Path) -> BTreeMap<String, Value> {
    let lines = fs::read_to_string(file).unwrap();
    lines.lines().map(|line| serde_json::from_str::<(String, Value)>(line).unwrap()).collect()
}

fn uids(api: &Api, kind: &str) -> Vec<String> {
    api.list(kind).iter().map(|object| text(object, "/metadata/uid").to_owned()).collect()
}

#[track_caller]
fn wait_installed(namespace: &Api, csv: &str) {
    namespace.wait_field(CSV, csv, "/status/phase", "Succeeded");
}

#[test]
fn this_build_carries_on_from_every_released_format() {
    let formats: Vec<_> = fs::read_dir(repository("tests/e2e/stored")).unwrap().collect();
    assert!(!formats.is_empty());
    let registry = MockRegistry::start_at(REGISTRY);
    for format in formats {
        carry_on(&format.unwrap().path(), &registry);
    }
}

fn carry_on(format: &Path, registry: &MockRegistry) {
    let (plane, cache) = (ControlPlane::start(), scratch("cache"));
    plane.install_towline_crds();
    for (key, object) in read_pairs(&format.join("etcd.jsonl")) {
        plane.etcd.put(&key, &object);
    }
    copy_cache(&format.join("cache"), &images(&cache));
    registry.state().content = read_pairs(&format.join("registry.jsonl"))
        .into_iter()
        .map(|(path, body)| (path, body.as_str().unwrap().into()))
        .collect();
    let server = CatalogServer::start(&format.join("catalog"), CATALOG);

    let [settled, unapproved, unfinished, halted, pod] =
        ["settled", "unapproved", "unfinished", "halted", "pod"].map(|name| plane.within(name));
    let all = plane.within("");
    let (install_plans, pods) = (uids(&all, "InstallPlan"), uids(&all, "Pod"));
    let halt = all.get("UpgradePolicy", "waves")["status"]["rollouts"][0]["halt"].take();
    assert!(halt["id"].is_string() && pods.len() == 1);
    let audit = plane.audit();
    let _cluster = cluster(plane, &cache);

    wait_installed(&unfinished, "c.v1.0.0");
    assert_eq!(unfinished.get("Secret", "late")["data"]["key"], "dmFsdWU=");

    // The registry has no layers, so the approved content can only come from the cache.
    let plan = unapproved.list("InstallPlan").remove(0);
    let approval = json!({"spec": {"approved": true}});
    unapproved.patch("InstallPlan", text(&plan, "/metadata/name"), approval);
    wait_installed(&unapproved, "b.v1.0.0");

    // A deleted Service comes back, which shows that the catalog's pod has been judged too.
    let service = pod.get("Service", "catalog")["metadata"]["uid"].take();
    pod.delete("Service", "catalog");
    pod.wait("Service", "catalog", |found| found["metadata"]["uid"] != service);
    assert_eq!(pod.select("Pod", SERVING).len(), 1);

    // A new generation shows that the policy has been reviewed too.
    let soak = json!({"spec": {"waves": {"soak": "2s"}}});
    let generation = all.patch("UpgradePolicy", "waves", soak)["metadata"]["generation"].take();
    let policy = all.wait("UpgradePolicy", "waves", |policy| {
        condition(policy, "Ready")["observedGeneration"] == generation
    });
    assert_eq!(policy["status"]["rollouts"][0]["halt"], halt);
    assert_eq!(halted.get(CSV, "d.v2.0.0")["status"]["phase"], "Failed");

    assert_eq!((uids(&all, "InstallPlan"), uids(&all, "Pod")), (install_plans, pods));
    let mut reinstalls = audit.writes_by("towline");
    reinstalls.retain(|request| {
        ["settled", "halted"].contains(&request.namespace.as_str())
            && !request.resource.ends_with("/status")
            && request.resource != "events"
            // The operators of the first format had no Deployment when they were recorded.
            && !(format.ends_with("1") && request.runs_operator())
    });
    assert!(reinstalls.is_empty(), "{reinstalls:#?}");

    // The next upgrade updates the stored objects.
    let catalog = Catalog::of(&record::settled_bundles(&["1.0.0", "2.0.0", "3.0.0"]));
    drop(server);
    let _server = catalog.serve_at(CATALOG);
    wait_installed(&settled, "a.v3.0.0");
    assert_eq!(settled.get("ConfigMap", "settings")["data"], json!({"3.0.0": "on"}));
    assert_eq!(settled.get("Secret", "login")["data"]["password"], "bWluZQ==");
}
