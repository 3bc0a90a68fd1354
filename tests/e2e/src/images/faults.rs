//! Faults of a registry or of our own disk: each is reported, loses nothing and is recovered from.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use towline_testbed::prelude::*;

use super::{image_catalog, polled, up_to, wait_message};
use crate::catalog::config_maps::config_map;

#[test]
fn each_fault_is_named_and_heals() {
    let (plane, registry, disk) = (ControlPlane::start(), MockRegistry::start(), scratch("disk"));
    let mut run = command("unshare");
    run.arg(if rustix::process::geteuid().is_root() { "-m" } else { "-Urm" });
    run.args(["sh", "-c", "mount -t tmpfs -o size=4m tmpfs \"$0\" && exec \"$@\""]).arg(&disk);
    // Without this capability, a folder can be read-only for root too.
    run.args(["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]);
    run.arg(binary("towline"))
        .args(["run", "--run-operators", "--kubeconfig"])
        .arg(plane.kubeconfig());
    run.args(["--set", "catalog.images.stall_timeout=3s", "--set"])
        .arg(format!("catalog.cache_dir={}/cache", disk.display()));
    let towline = Process::spawn("towline", run);
    let disk = PathBuf::from(format!("/proc/{}/root{}", towline.id(), disk.display()));

    let ns = Namespace::new(&plane, "faults");
    let images = [1, 2, 3, 4, 5, 6, 7].map(|head| OciImage::catalog(&up_to(head)));
    let publish = |head: usize| registry.push("c:1", &images[head - 1]);
    image_catalog(&ns, "catalog", "direct", &publish(1), polled());
    ns.subscribe("a");
    ns.wait_installed("a", "a.v1.0.0");
    let update = |head, words, heal: &dyn Fn()| {
        publish(head);
        let source = wait_message(&ns, "catalog", words);
        assert_eq!(source["status"]["connectionState"]["lastObservedState"], "READY");
        heal();
        ns.wait_installed("a", &format!("a.v{head}.0.0"));
        ns.wait("CatalogSource", "catalog", |source| condition(source, "Degraded").is_null());
    };
    for (head, fault, words) in [
        (2, LayerFault::Truncate, "truncated after"),
        (3, LayerFault::Corrupt, "wrong digest"),
        (4, LayerFault::Stall, "stalled"),
    ] {
        registry.state().fault = Some(fault);
        update(head, words, &|| registry.state().fault = None);
    }
    fs::write(disk.join("filler"), vec![1; 5 << 20]).unwrap_err();
    update(5, "No space left on device", &|| fs::remove_file(disk.join("filler")).unwrap());

    // It is root in its own user namespace.
    let cache = disk.join("cache/towline-images-0");
    for blob in fs::read_dir(cache.join("v1/blobs")).unwrap() {
        fs::write(blob.unwrap().path(), "corrupt").unwrap();
    }
    // A catalog that is in memory is not read again, so this is one that has been replaced.
    let image = registry.push("c:earlier", &images[1]);
    image_catalog(&ns, "after-corruption", "direct", &image, json!({}));
    ns.wait_catalog("after-corruption", "READY");
    towline.wait_for_log("dropping a corrupt cache file");

    let subscribe_afresh = |label| {
        let ns = Namespace::new(&plane, label);
        ns.subscribe_with("a", json!({"source": "loaded", "sourceNamespace": "olm"}));
        ns.wait_installed("a", "a.v1.0.0");
    };
    let (global, first) = (Namespace::empty(&plane, "olm"), OciImage::catalog(&up_to(1)));
    image_catalog(&global, "loaded", "direct", &registry.push("loaded:1", &first), json!({}));
    global.wait_catalog("loaded", "READY");
    let chmod = |mode| _ = succeed(command("chmod").args(["-R", mode]).arg(&disk));
    chmod("a-w");
    subscribe_afresh("while-read-only");
    let add_config_map_catalog = |label| {
        let ns = Namespace::empty(&plane, label);
        ns.apply(config_map(1));
        ns.catalog_source("catalog", json!({"sourceType": "configmap", "configMap": "operators"}));
        ns
    };
    let added = add_config_map_catalog("added-while-read-only");
    wait_message(&added, "catalog", "/cache: Permission denied");
    update(6, "towline-images-0/v1: Permission denied", &|| chmod("u+w"));
    added.wait_catalog("catalog", "READY");

    fs::remove_dir_all(disk.join("cache")).unwrap();
    subscribe_afresh("while-deleted");
    add_config_map_catalog("added-while-deleted").wait_catalog("catalog", "READY");
    publish(7);
    ns.wait_installed("a", "a.v7.0.0");
    assert_eq!(cache.metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_restart_reads_neither_the_layers_nor_the_files_of_a_parsed_catalog() {
    let (registry, dir) = (MockRegistry::start(), scratch("cache"));
    let cluster = Cluster::on(ControlPlane::start(), |run| {
        run.arg(format!("--set=catalog.cache_dir={}", dir.display()));
    });
    let ns = cluster.namespace("warm");
    image_catalog(
        &ns,
        "catalog",
        "direct",
        &registry.push("c:1", &OciImage::catalog(&up_to(1))),
        json!({}),
    );
    ns.wait_catalog("catalog", "READY");
    cluster.towline.terminate();

    let cache = dir.join(format!("towline-images-{}", rustix::process::geteuid().as_raw()));
    let blobs = fs::read_dir(cache.join("v1/blobs")).unwrap().map(|blob| blob.unwrap().path());
    let archives: Vec<_> =
        blobs.filter(|blob| fs::read(blob).unwrap().starts_with(b"catalog.json")).collect();
    assert_eq!(archives.len(), 1);
    fs::write(&archives[0], "corrupt").unwrap();
    registry.state().fault = Some(LayerFault::Truncate);
    cluster.towline.restart();
    ns.subscribe("a");
    ns.wait_installed("a", "a.v1.0.0");
}
