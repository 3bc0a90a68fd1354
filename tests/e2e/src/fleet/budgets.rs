//! A guest that passes a budget is degraded alone, says which budget that is, and recovers unaided.

use towline_testbed::prelude::*;

use super::{Reasons, cli};

#[track_caller]
fn wait_degraded(fleet: &Fleet, guest: &str, reason: &str, mend: &str) {
    let guest = fleet.home.wait_reason(guest, "Degraded", reason);
    let (degraded, ready) = (condition(&guest, "Degraded"), condition(&guest, "Ready"));
    assert!(text(degraded, "/message").contains(mend), "{degraded}");
    assert_eq!([&ready["status"], &ready["reason"]], ["False", reason]);
}

#[track_caller]
fn wait_recovered(fleet: &Fleet, guest: &str) {
    fleet.home.wait("Guest", guest, |guest| {
        condition(guest, "Ready")["status"] == "True" && condition(guest, "Degraded").is_null()
    });
}

fn set_budget(fleet: &Fleet, guest: &str, budget: &Value) {
    fleet.home.patch("Guest", guest, json!({"spec": {"budget": budget}}));
}

fn add_large_subscriptions(ns: &Namespace) {
    for index in 0..12 {
        let env = json!([{"name": "PAD", "value": "x".repeat(500_000)}]);
        let mut subscription =
            ns.subscription(&format!("large-{index}"), json!({"config": {"env": env}}));
        subscription["metadata"]["annotations"] =
            json!({"towline.dev/padding": "x".repeat(250_000)});
        ns.apply(subscription);
    }
}

fn delete_large_subscriptions(ns: &Namespace) {
    (0..12).for_each(|index| ns.delete("Subscription", &format!("large-{index}")));
}

#[test]
fn a_guest_whose_objects_do_not_fit_is_stopped_alone_until_they_do() {
    let fleet = Fleet::take("caches");
    let (towline, [loud, quiet]) = (fleet.run(), [0, 1].map(|index| fleet.namespace(index)));
    let _servers = [&loud, &quiet].map(|ns| ns.serve(&Catalog::of(&[Bundle::new("a", "1.0.0")])));
    fleet.add_guest(0, "loud", |guest| guest["spec"]["budget"] = json!({"memory": "2Mi"}));
    fleet.add_guest(1, "quiet", |_| {});
    wait_recovered(&fleet, "loud");

    add_large_subscriptions(&loud);
    wait_degraded(&fleet, "loud", "MemoryBudgetExceeded", "raise spec.budget.memory");
    for ns in [&loud, &quiet] {
        ns.subscribe("a");
    }
    quiet.wait_installed("a", "a.v1.0.0");
    wait_recovered(&fleet, "quiet");
    let status = cli(fleet.management, &["status", "--towline-namespace", &fleet.name]);
    assert!(status.code == 1 && status.stdout.contains("MemoryBudgetExceeded"), "{status:?}");

    delete_large_subscriptions(&loud);
    loud.wait_installed("a", "a.v1.0.0");
    wait_recovered(&fleet, "loud");

    // All that was charged is given back when the guests go.
    for guest in ["loud", "quiet"] {
        fleet.home.delete("Guest", guest);
    }
    eventually_eq(Vec::<String>::new(), || {
        let metrics = towline.metrics();
        let used = metrics
            .lines()
            .filter(|line| line.starts_with("towline_replica_budget_bytes{amount=\"used\""));
        let used: Vec<_> = used.collect();
        assert_eq!(used.len(), 2);
        used.into_iter().filter(|line| !line.ends_with(" 0")).map(str::to_owned).collect::<Vec<_>>()
    });
}

#[test]
fn a_catalog_past_a_budget_fails_alone_and_loads_once_the_budget_is_raised() {
    let fleet = Fleet::take("content");
    let (_towline, ns) = (fleet.run(), fleet.namespace(0));
    let budget = json!({"memory": "3Mi", "disk": "1Mi", "streams": 100});
    fleet.add_guest(0, "acme", |guest| guest["spec"]["budget"] = budget);
    let _small = ns.serve(&Catalog::of(&[Bundle::new("a", "1.0.0")]));
    ns.wait_catalog("catalog", "READY");

    let padded = |bytes| {
        Bundle::new("b", "1.0.0")
            .edit_csv(|csv| csv["spec"]["description"] = "x".repeat(bytes).into())
    };
    let _large = ns.serve_as("large", &Catalog::of(&[padded(4 << 20)]));
    wait_degraded(&fleet, "acme", "MemoryBudgetExceeded", "raise spec.budget.memory");
    ns.wait("CatalogSource", "large", |source| {
        source["status"]["message"].to_string().contains("spec.budget.memory")
    });
    ns.subscribe("a");
    ns.delete("CatalogSource", "large");
    wait_recovered(&fleet, "acme");
    ns.wait_installed("a", "a.v1.0.0");

    set_budget(&fleet, "acme", &json!({"memory": null}));
    let registry = MockRegistry::start();
    let image = registry.push("catalog:1", &OciImage::catalog(&Catalog::of(&[padded(2 << 20)])));
    fleet.home.patch(
        "Guest",
        "acme",
        json!({"spec": {"proxy": {"noProxy": [registry.address.to_string()]}}}),
    );
    crate::images::image_catalog(&ns, "image", "direct", &image, json!({}));
    wait_degraded(&fleet, "acme", "DiskBudgetExceeded", "raise spec.budget.disk");
    set_budget(&fleet, "acme", &json!({"disk": "1Gi"}));
    ns.wait_catalog("image", "READY");
    wait_recovered(&fleet, "acme");

    set_budget(&fleet, "acme", &json!({"streams": 1}));
    wait_degraded(&fleet, "acme", "StreamBudgetExceeded", "raise spec.budget.streams");
    set_budget(&fleet, "acme", &Value::Null);
    wait_recovered(&fleet, "acme");
    let mut mistyped = fleet.home.get("Guest", "acme");
    (mistyped["spec"]["budget"], mistyped["metadata"]) =
        (json!({"memory": "1GB"}), json!({"name": "acme"}));
    assert!(fleet.home.try_apply(mistyped).unwrap_err().message.contains("spec.budget.memory"));
}

#[test]
fn one_cluster_past_the_replicas_total_says_so_in_its_status_metrics_and_cluster_operator() {
    let plane = ControlPlane::start();
    plane.apply_all([crate::process::cluster_operator_crd()]);
    let cluster = Cluster::on(plane, |run| {
        run.args(["--set", "budget.replica_memory=2Mi", "--set", "cluster_operator=catalog"]);
    });
    cluster.wait_condition("ClusterOperator", "catalog", "Available", "True");
    let ns = cluster.namespace("total");
    add_large_subscriptions(&ns);
    cluster.towline.wait_for_log("work on a guest has stopped");
    let degraded = cluster.wait_condition("ClusterOperator", "catalog", "Degraded", "True");
    assert_eq!(degraded["reason"], "ReplicaBudgetExceeded");
    assert!(
        cluster
            .towline
            .metrics()
            .contains("towline_replica_degraded{reason=\"ReplicaBudgetExceeded\"} 1")
    );
    eventually("towline status", || {
        cli(&cluster, &["status"]).stdout.find("budget.replica_memory")
    });

    delete_large_subscriptions(&ns);
    cluster.wait_condition("ClusterOperator", "catalog", "Degraded", "False");
    eventually_eq(0, || cli(&cluster, &["status"]).code);
}

#[test]
fn more_watches_than_a_connection_has_streams_hold_up_no_request() {
    let fleet = Fleet::take("streams");
    let _towline = fleet.run();
    let guest = |name: &str| {
        let spec = json!({"kubeconfigSecretRef": {"name": name}});
        json!({"apiVersion": "towline.dev/v1alpha1", "kind": "Guest", "metadata": {"name": name}, "spec": spec})
    };
    // Each of these waits for its Secret, with a watch on the management cluster.
    fleet.home.apply_all((0..120).map(|index| guest(&format!("waiting-{index}"))));
    for index in 0..120 {
        fleet.home.wait_reason(&format!("waiting-{index}"), "Ready", "CredentialsMissing");
    }
    fleet.add_guest(0, "waiting-119", |_| {});
    fleet.home.wait_condition("Guest", "waiting-119", "Ready", "True");
}
