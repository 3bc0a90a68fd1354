//! A change to anything that a controller reads wakes that controller.
//!
//! Nothing resyncs, so a missed input would be a lasting fault. No test here may pass because
//! something else woke the controller: each waits until it is at rest, or repeats its change.

use std::sync::LazyLock;

use towline_testbed::prelude::*;

use crate::images::image_catalog;
use crate::nodepool::fixture::{Releases, Site, example, install_crds};

const CSV: &str = "ClusterServiceVersion";
const CSV_NAME: &str = "a.v1.0.0";
/// How often a change is repeated. Events left over from the setup can explain only the first few reactions.
const ROUNDS: usize = 6;

fn catalog() -> Catalog {
    Catalog::of(&[Bundle::new("a", "1.0.0")])
}

/// A cluster with NodePools, image mirrors, and CSVs that have no schema.
///
/// Its only catalog is global and never changes, because a change to any catalog may wake every plan.
fn isolated() -> &'static Cluster {
    static ISOLATED: LazyLock<(Cluster, CatalogServer)> = LazyLock::new(|| {
        let plane = ControlPlane::start();
        plane.install_towline_crds();
        install_crds(&plane);
        let mut mirror_sets = crd("config.openshift.io", "ImageDigestMirrorSet");
        mirror_sets["spec"]["scope"] = "Cluster".into();
        let csvs = "clusterserviceversions.operators.coreos.com";
        let mut spec = plane.get("CustomResourceDefinition", csvs)["spec"].take();
        spec["versions"][0]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        plane.patch("CustomResourceDefinition", csvs, json!({"spec": spec}));
        plane.apply_all([mirror_sets]);

        let cluster = Cluster::on(plane, |_| {});
        let global = Namespace::empty(&cluster, "olm").behind(&cluster.proxy);
        let server = global.serve(&catalog());
        global.wait_catalog("catalog", "READY");
        (cluster, server)
    });
    &ISOLATED.0
}

/// What `towline gate explain` says of one object, or null.
fn gate_state(cluster: &Cluster, namespace: &str, controller: &str, object: &str) -> Value {
    let args = ["gate", "explain", object, "-c", controller, "-o", "json"];
    let output = crate::operate::cli(cluster, namespace, &args);
    assert_eq!(output.code, 0, "{}", output.stderr);
    output.json()["states"][0].clone()
}

/// Waits until there is nothing left to do for a namespace's Subscriptions.
#[track_caller]
fn wait_settled(cluster: &Cluster, ns: &Namespace) {
    eventually_eq("Settled", || {
        gate_state(cluster, &ns.name, "subscriptions", &ns.name)["reason"].take()
    });
}

/// The namespace's one line of `towline inventory`.
fn inventory(cluster: &Cluster, ns: &Namespace) -> Value {
    crate::operate::cli(cluster, &ns.name, &["inventory", "-o", "json"]).json()["operators"][0]
        .clone()
}

/// Merges `status` into an object's again and again, and waits each time for the field `at` to be put back.
#[track_caller]
fn assert_repaired(api: &Api, object: &Value, at: &str, status: &Value) {
    let (kind, name) = (text(object, "/kind"), text(object, "/metadata/name"));
    let correct = object.pointer(at).unwrap();
    for _ in 0..ROUNDS {
        assert_ne!(api.patch_status(kind, name, status.clone()).pointer(at), Some(correct));
        api.wait_field(kind, name, at, correct.clone());
    }
}

#[test]
fn a_cleared_installed_csv_is_written_again() {
    let ns = shared().namespace("cleared");
    let _server = ns.serve(&catalog());
    ns.subscribe("a");
    let subscription = ns.wait_installed("a", CSV_NAME);
    ns.wait_plan(CSV_NAME, "Complete");
    wait_settled(shared(), &ns);
    assert_repaired(&ns, &subscription, "/status/installedCSV", &json!({"installedCSV": null}));
}

#[test]
fn the_inventory_follows_a_failed_csv_whose_message_alone_changes() {
    let ns = by_hand().namespace("cause").with_group_status();
    let _server = ns.serve(&catalog());
    ns.subscribe("a");
    ns.wait_plan(CSV_NAME, "Complete");
    ns.patch_status(CSV, CSV_NAME, json!({"phase": "Failed"}));
    wait_settled(by_hand(), &ns);
    for round in 0..ROUNDS {
        let cause = format!("{round} replicas are ready");
        ns.patch_status(CSV, CSV_NAME, json!({"message": cause}));
        eventually(&format!("the inventory to say that {cause}"), || {
            text(&inventory(by_hand(), &ns), "/message").contains(&cause).then_some(())
        });
    }
}

#[test]
fn an_adopted_csv_that_turns_pending_gets_a_plan_for_the_rest_of_its_bundle() {
    let ns = by_hand().namespace("turns-pending").with_group_status();
    let _server = ns.serve(&catalog());
    ns.wait_catalog("catalog", "READY");
    ns.apply_path(Bundle::new("a", "1.0.0").write(&scratch("bundle")).join("manifests"));
    ns.patch_status(CSV, CSV_NAME, json!({"phase": "Succeeded"}));
    // Otherwise the Subscription might meet the CSV as it was before it had a phase.
    eventually_eq("Succeeded", || inventory(by_hand(), &ns)["phase"].take());
    ns.subscribe("a");
    ns.wait_installed("a", CSV_NAME);
    wait_settled(by_hand(), &ns);
    assert!(ns.list("InstallPlan").is_empty());

    ns.patch_status(CSV, CSV_NAME, json!({"phase": "Pending"}));
    ns.wait_plan(CSV_NAME, "Complete");
    ns.get("ServiceAccount", "a");
}

#[test]
fn a_subscription_notices_that_its_undecodable_csv_was_deleted() {
    let ns = isolated().namespace("undecodable-csv");
    ns.subscribe_with("a", json!({"sourceNamespace": "olm"}));
    ns.wait_installed("a", CSV_NAME);
    ns.wait_plan(CSV_NAME, "Complete");
    ns.patch(CSV, CSV_NAME, json!({"spec": {"skips": "not a list"}}));
    ns.wait("Subscription", "a", |subscription| {
        condition(subscription, "ClusterServiceVersionNotReady")["reason"] == "Undecodable"
    });
    wait_settled(isolated(), &ns);
    assert_eq!(inventory(isolated(), &ns)["installedCSV"], CSV_NAME);

    ns.delete(CSV, CSV_NAME);
    ns.wait("Subscription", "a", |subscription| {
        text(condition(subscription, "UpgradeHeld"), "/message").contains("was deleted")
    });
    assert_eq!(text(&inventory(isolated(), &ns), "/installedCSV"), "");
}

#[test]
fn a_plan_resumes_when_the_undecodable_operator_group_that_stalled_it_is_deleted() {
    let ns = isolated().namespace("undecodable-group");
    let wait_words = |words: &str, present: bool| {
        ns.wait("Subscription", "a", |subscription| {
            subscription["status"]["conditions"].to_string().contains(words) == present
        })
    };
    ns.subscribe_with("a", json!({"sourceNamespace": "olm", "installPlanApproval": "Manual"}));
    ns.wait_plan(CSV_NAME, "RequiresApproval");
    ns.apply(json!({"apiVersion": "operators.coreos.com/v1", "kind": "OperatorGroup", "metadata": {"name": "second"}, "spec": {}}));
    ns.wait("OperatorGroup", "second", |group| group["status"].is_object());
    wait_words("2 OperatorGroups", true);
    // OLM's schema admits this time, which is past the last one that Towline can decode.
    ns.patch_status("OperatorGroup", "second", json!({"lastUpdated": "9999-12-31T23:59:59Z"}));
    wait_words("2 OperatorGroups", false);
    let plan = ns.wait_plan(CSV_NAME, "RequiresApproval");
    ns.approve(&plan);

    // A write to the Subscription wakes its plan too, so the last one has to be over.
    wait_words("OperatorGroup second cannot be read", true);
    wait_settled(isolated(), &ns);
    // A stalled plan is never retried.
    let plan = text(&plan, "/metadata/name");
    eventually_eq("Stalled", || {
        gate_state(isolated(), &ns.name, "installplan", plan)["reason"].take()
    });
    ns.delete("OperatorGroup", "second");
    ns.wait_field("InstallPlan", plan, "/status/phase", "Complete");
}

#[test]
fn a_catalogs_pod_is_replaced_when_the_pod_security_label_of_its_namespace_changes() {
    let ns = shared().empty_namespace("pod-security");
    let enforce = |level: Option<&str>| {
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        ns.patch("Namespace", &ns.name, json!({"metadata": {"labels": labels}}));
    };
    let non_root = || -> Vec<bool> {
        let pods = ns.list("Pod");
        pods.iter().map(|pod| pod["spec"]["securityContext"]["runAsNonRoot"] == true).collect()
    };
    enforce(Some("restricted"));
    image_catalog(&ns, "catalog", "pod", "localhost/c:1", json!({}));
    eventually_eq([true], non_root);
    for level in [None, Some("restricted")].into_iter().cycle().take(ROUNDS) {
        // Each new pod wakes the controller again.
        eventually_eq("Settled", || {
            gate_state(shared(), &ns.name, "image-catalog", "catalog")["reason"].take()
        });
        enforce(level);
        eventually_eq([level.is_some()], non_root);
    }
    ns.delete("CatalogSource", "catalog");
}

#[test]
fn a_catalog_sources_address_is_repaired_after_another_writer_changes_it() {
    let ns = shared().namespace("wrong-address");
    let _server = ns.serve(&catalog());
    let source = ns.wait_catalog("catalog", "READY");
    let wrong = json!({"connectionState": {"address": "wrong.test:50051"}});
    assert_repaired(&ns, &source, "/status/connectionState/address", &wrong);
}

#[test]
fn a_guests_status_is_repaired_after_another_writer_changes_it() {
    let fleet = Fleet::take("wrong-status");
    let _towline = fleet.run();
    fleet.add_guest(0, "acme", |_| {});
    let guest = fleet.home.wait("Guest", "acme", |guest| {
        ["Ready", "TunnelReachable"].iter().all(|type_| condition(guest, type_)["status"] == "True")
            && guest["status"]["subscriptions"].is_object()
    });
    let wrong = json!({"subscriptions": {"failing": 7}});
    assert_repaired(&fleet.home, &guest, "/status/subscriptions/failing", &wrong);
}

/// A HostedCluster and its NodePool `workers`, with this release image.
fn site(namespace: &str, release: &str) -> Site {
    Site::of(isolated(), namespace, example(&json!({})), release, &Releases::shared().pull_secret())
}

#[test]
fn a_node_configs_status_is_repaired_after_another_writer_changes_it() {
    let site = site("wrong-hash", &Releases::shared().image("4.20.3"));
    site.api.wait_condition("NodeConfig", "workers", "Ready", "True");
    let config = site.api.get("NodeConfig", "workers");
    assert_repaired(&site.api, &config, "/status/configHash", &json!({"configHash": "0badcafe"}));
}

#[test]
fn a_new_mirror_ends_the_backoff_of_a_pool_whose_release_was_not_found() {
    let (source, empty_mirror) = (MockRegistry::start(), MockRegistry::start());
    let site = site("mirrored", &format!("{}/release:4.20.3", source.address));
    let mirror_at = |address| {
        let rule = json!({"source": format!("{}/release", source.address), "mirrors": [format!("{address}/release")]});
        isolated().apply(json!({
            "apiVersion": "config.openshift.io/v1", "kind": "ImageDigestMirrorSet",
            "metadata": {"name": "releases"}, "spec": {"imageDigestMirrors": [rule]},
        }));
    };
    let failures =
        || gate_state(isolated(), "mirrored", "nodepool", "workers")["failures"].as_u64();
    let before = eventually("four failures in a row", || failures().filter(|count| *count >= 4));

    // A retry would find a good mirror too. With one that lacks the release, a retry raises the count
    // of failures, and only a change of inputs starts it again.
    mirror_at(empty_mirror.address);
    eventually("the count of failures to start again", || {
        failures().filter(|count| *count < before)
    });
    eventually("a request to the mirror", || empty_mirror.take_requests().pop());

    mirror_at(Releases::shared().address);
    site.api.wait_condition("NodeConfig", "workers", "Ready", "True");
}
