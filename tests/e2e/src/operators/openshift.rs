//! What Towline does for operators only on OpenShift.

use super::*;
use crate::process::cluster_operator_crd;

#[test]
fn the_proxy_the_namespace_label_and_the_cluster_operators_follow_the_csvs() {
    let (plane, mut proxies) = (plane(), crd("config.openshift.io", "Proxy"));
    (proxies["metadata"]["name"], proxies["spec"]["names"]["plural"]) =
        ("proxies.config.openshift.io".into(), "proxies".into());
    proxies["spec"]["scope"] = "Cluster".into();
    plane.apply_all([cluster_operator_crd(), proxies]);
    let cluster = Cluster::on(plane, |run| {
        _ = run.env("RELEASE_VERSION", "4.20.3").args(["--set", "cluster_operator=catalog"])
    });
    let olm = "operator-lifecycle-manager";
    cluster.wait_condition("ClusterOperator", olm, "Upgradeable", "True");
    cluster.wait_field("ClusterOperator", olm, "/status/versions/0/version", "4.20.3");

    let ns = Namespace::new(&cluster, "openshift-logging").behind(&cluster.proxy);
    let _server =
        install(&ns, &Bundle::new("a", "1.0.0").property("olm.maxOpenShiftVersion", json!("4.20")));
    let blocked = cluster.wait_condition("ClusterOperator", olm, "Upgradeable", "False");
    assert_eq!(blocked["reason"], "IncompatibleOperatorsInstalled");
    assert!(
        text(&blocked, "/message")
            .ends_with("openshift-logging/a.v1.0.0 supports OpenShift only up to 4.20"),
        "{blocked}"
    );
    let label = "/metadata/labels/security.openshift.io~1scc.podSecurityLabelSync";
    cluster.wait_field("Namespace", &ns.name, label, "true");

    let variables = || {
        template(&ns, "a")["spec"]["containers"][0]["env"]
            .as_array()
            .unwrap()
            .iter()
            .map(|variable| variable["name"].clone())
            .collect::<Value>()
    };
    cluster.apply(object(
        "config.openshift.io/v1",
        "Proxy",
        "cluster",
        json!({"status": {"httpsProxy": "http://proxy.test", "noProxy": ".svc"}}),
    ));
    eventually_eq(json!(["HTTPS_PROXY", "NO_PROXY", "OPERATOR_CONDITION_NAME"]), variables);
    ns.subscribe_with("a", json!({"config": {"env": [{"name": "HTTP_PROXY", "value": ""}]}}));
    eventually_eq(json!(["HTTP_PROXY", "OPERATOR_CONDITION_NAME"]), variables);

    let (platform, packages) =
        (Namespace::new(&cluster, &format!("openshift-{olm}")), format!("{olm}-packageserver"));
    assert_eq!(cluster.find("ClusterOperator", &packages), None);
    apply_by_hand(
        &platform,
        &without_permissions(Bundle::new("p", "1.0.0"))
            .edit_csv(|csv| csv["metadata"]["name"] = "packageserver".into()),
    );
    cluster.wait_condition("ClusterOperator", &packages, "Available", "True");
    annotate(&platform, "Deployment", "p", FakeKubelet::PHASE, Some("Installing"));
    cluster.wait_condition("ClusterOperator", &packages, "Available", "False");
    assert_eq!(cluster.get("Namespace", &platform.name).pointer(label), None);
    ns.delete("Subscription", "a");
    ns.delete(CSV, "a.v1.0.0");
    cluster.wait_condition("ClusterOperator", olm, "Upgradeable", "True");
}
