//! A service or a watch that has stopped is never taken for a healthy one.

use towline_testbed::prelude::*;

use super::{Reasons, cli};

#[test]
fn nothing_is_called_healthy_while_the_catalog_service_is_gone() {
    let fleet = Fleet::take("silent");
    let [catalogs, ..] = &Towline::services(fleet.management, |command| fleet.flags(command));
    let (ns, guest) = (fleet.namespace(0), &fleet.guests[0].plane);
    let _server = ns.serve(&Catalog::of(&[Bundle::new("a", "1.0.0")]));
    guest.apply_all([crate::process::cluster_operator_crd()]);
    fleet
        .add_guest(0, "acme", |guest| guest["spec"]["clusterOperator"] = json!({"name": "silent"}));
    ns.subscribe("a");
    let wait_healthy = || {
        ns.wait_condition("Subscription", "a", "CatalogSourcesUnhealthy", "False");
        guest.wait_condition("ClusterOperator", "silent", "Available", "True");
        guest.wait_condition("ClusterOperator", "silent", "Degraded", "False");
        fleet.home.wait_condition("Guest", "acme", "Ready", "True");
    };
    wait_healthy();
    ns.wait_installed("a", "a.v1.0.0");

    catalogs.kill();
    let unknown = ns.wait_condition("Subscription", "a", "CatalogSourcesUnhealthy", "Unknown");
    let unavailable = guest.wait_condition("ClusterOperator", "silent", "Available", "False");
    assert_eq!([&unknown["reason"], &unavailable["reason"]], ["CatalogServiceUnreachable"; 2]);
    guest.wait_condition("ClusterOperator", "silent", "Degraded", "True");
    assert_eq!(ns.get("Subscription", "a")["status"]["catalogHealth"][0]["healthy"], false);
    let silent = fleet.home.wait_reason("acme", "Ready", "NotReported");
    assert!(text(condition(&silent, "Ready"), "/message").contains(SERVICES[0]), "{silent}");

    catalogs.restart();
    wait_healthy();
}

#[test]
fn a_failing_watch_and_a_lapsed_lease_show_in_metrics_and_status() {
    let plane = ControlPlane::start();
    plane.apply_all([crate::process::cluster_operator_crd()]);
    let refuse = " http-request deny if { path_end /operatorgroups } { urlp(watch) -m found }";
    let ([_kubectl, haproxy], kubeconfig) = plane.behind_haproxy(refuse);
    let towline = Towline::run_with(&plane, |run| {
        run.args([
            "--set",
            "cluster_operator=catalog",
            "--set",
            "lease.duration=6s",
            "--kubeconfig",
        ])
        .arg(&kubeconfig);
    });
    let wait_metric =
        |line: &str| eventually(line, || towline.metrics().lines().position(|own| own == line));
    let degraded = plane.wait_condition("ClusterOperator", "catalog", "Degraded", "True");
    assert!(text(&degraded, "/message").contains("cannot watch operatorgroups"), "{degraded}");
    wait_metric("towline_replica_degraded{reason=\"WatchFailing\"} 1");
    eventually("towline status", || {
        cli(&plane, &["status"]).stdout.find("cannot watch operatorgroups")
    });

    wait_metric("towline_lease_valid 1");
    haproxy.freeze();
    wait_metric("towline_lease_valid 0");
    assert_eq!(http_get(towline.http(), "/readyz"), None);
    haproxy.thaw();
    towline.wait_ready();
}
