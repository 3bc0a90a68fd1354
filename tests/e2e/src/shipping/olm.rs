//! The chart with `runOperators`, on a cluster that has never had OLM.

use towline_testbed::prelude::*;

use super::release::Release;
use crate::operators::serving::with_webhook;

const CRD: &str = "CustomResourceDefinition";

#[test]
fn one_helm_install_adds_what_a_cluster_lacks_of_olm_and_an_uninstall_keeps_it() {
    let plane = ControlPlane::bare();
    let helm = |args: &[&str]| {
        let mut helm = command("helm");
        succeed(
            helm.env("HOME", scratch("helm"))
                .args(args)
                .args(["-n", "towline", "--kubeconfig"])
                .arg(plane.kubeconfig_for("helm")),
        )
    };
    let chart = repository("deploy/helm/towline");
    let deploy = || {
        helm(&[
            "upgrade",
            "--install",
            "--create-namespace",
            "towline",
            chart.to_str().unwrap(),
            "--set",
            "runOperators=true",
        ])
    };
    let mut existing = crd("operators.coreos.com", "OLMConfig");
    existing["spec"]["scope"] = "Cluster".into();
    plane.apply_all([existing]);
    plane.create_namespace("olm");
    let theirs =
        || [plane.get(CRD, "olmconfigs.operators.coreos.com"), plane.get("Namespace", "olm")];
    let (before, operators) = (theirs(), plane.within("operators"));

    deploy();
    let group = operators.get("OperatorGroup", "global-operators");
    deploy();
    assert!(
        helm(&["get", "manifest", "towline"]).contains("name: subscriptions.operators.coreos.com")
    );
    helm(&["uninstall", "towline"]);
    assert_eq!((theirs(), operators.get("OperatorGroup", "global-operators")), (before, group));
    assert!(plane.get("Namespace", "operators")["metadata"]["deletionTimestamp"].is_null());
    plane.get("ClusterRole", "aggregate-olm-edit");
    for crd in derived_olm_crds().iter().filter(|crd| crd["spec"]["names"]["kind"] != "OLMConfig") {
        let schemas = |crd: &Value| crd["spec"]["versions"].clone();
        assert_eq!(
            schemas(&plane.get(CRD, text(crd, "/metadata/name"))),
            schemas(crd),
            "run `make generate`"
        );
    }
    deploy();
}

#[test]
fn the_executors_rights_are_enough_to_run_upgrade_and_remove_an_operator() {
    let release = Release::install(&["runOperators=true", "olm.install=false"]);
    let _services = release.start("", |_| {});
    let (ns, tenant) =
        (Namespace::empty(&release.plane, "team"), release.plane.create_namespace("tenant"));
    ns.operator_group(json!({"targetNamespaces": ["tenant"]}));
    let chain: Vec<_> = Bundle::chain("a", &["1.0.0", "2.0.0"])
        .into_iter()
        .map(|bundle| with_webhook(bundle.owns("rights.test", "Thing"), "rights.test"))
        .collect();
    let server = ns.serve(&Catalog::of(&chain[..1]));
    ns.subscribe("a");
    ns.wait_installed("a", "a.v1.0.0");
    ns.operator_group(json!({}));
    server.publish(&Catalog::of(&chain));
    ns.wait_installed("a", "a.v2.0.0");
    tenant.wait_field("ClusterServiceVersion", "a.v2.0.0", "/status/reason", "Copied");
    ns.delete("Subscription", "a");
    ns.delete("ClusterServiceVersion", "a.v2.0.0");
    tenant.wait_gone("ClusterServiceVersion", "a.v2.0.0");
    release.assert_used(&[
        "executor patch deployments",
        "executor delete validatingwebhookconfigurations",
        "executor patch operators/status",
        "executor patch namespaces",
    ]);
}
