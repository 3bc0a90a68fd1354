//! A HostedCluster is adopted and released. HAProxy and tinyproxy stand in for konnectivity, and
//! the test does what HyperShift would.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use towline_testbed::prelude::*;

use super::Reasons;
use crate::process::cluster_operator_crd;

const HOME: &str = "clusters-demo";
const DEBUG: &str = "hypershift.openshift.io/debug-deployments";

/// `towline run --fleet`, with the management cluster's Service names in its `/etc/hosts`.
fn run_with_hosts(fleet: &Fleet, hosts: &str) -> Process {
    let mut run = with_hosts(&write(scratch("hosts").join("hosts"), hosts), binary("towline"));
    run.env("TMPDIR", scratch("home"))
        .arg("run")
        .arg("--kubeconfig")
        .arg(fleet.management.kubeconfig());
    fleet.flags(&mut run);
    Process::spawn("towline", run)
}

pub(crate) fn olm_deployment(replicas: u32) -> Value {
    let labels = json!({"app": "catalog-operator"});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "catalog-operator"},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels}, "spec": {"containers": [{"name": "catalog", "image": "localhost/olm"}]},
        }},
    })
}

pub(crate) fn olm_operator(replicas: u32) -> Value {
    serde_json::from_str(
        &olm_deployment(replicas).to_string().replace("catalog-operator", "olm-operator"),
    )
    .unwrap()
}

/// The control-plane namespace, as HyperShift fills it.
fn control_plane(fleet: &Fleet, konnectivity: &MutualTls) -> Api {
    let (home, plane) = (fleet.management.create_namespace(HOME), &fleet.guests[0].plane);
    let kubeconfig = plane
        .kubeconfig_text("towline", &format!("https://kube-apiserver:{}", plane.address.port()));
    home.apply_all([
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "service-network-admin-kubeconfig"}, "stringData": {"kubeconfig": kubeconfig}}),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "konnectivity-ca-bundle"}, "data": {"ca.crt": konnectivity.ca.pem}}),
        olm_deployment(1),
    ]);
    home
}

fn client_certificate(home: &Api, identity: &Identity) {
    let data = json!({"tls.crt": identity.cert, "tls.key": identity.key});
    home.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "konnectivity-client"}, "stringData": data}));
}

/// One catalog is a Service in the guest, and one lives beside the control plane.
fn subscribe(namespace: &Namespace) -> [CatalogServer; 2] {
    let port = free_port();
    let service = namespace.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "catalog"}, "spec": {"ports": [{"port": port}]}}));
    let cluster_ip: IpAddr = text(&service, "/spec/clusterIP").parse().unwrap();
    let inside = Catalog::of(&[Bundle::new("a", "1.0.0")]).serve_at((cluster_ip, port).into());
    let beside = Catalog::of(&[Bundle::new("b", "1.0.0")]).serve();
    namespace.catalog_source(
        "catalog",
        json!({"sourceType": "grpc", "address": format!("catalog.{}.svc:{port}", namespace.name)}),
    );
    namespace.catalog_source("redhat", json!({"sourceType": "grpc", "address": format!("redhat-operators:{}", beside.address.port())}));
    namespace.subscribe("a");
    namespace.subscribe_with("b", json!({"source": "redhat"}));

    [inside, beside]
}

/// Takes the operators over in a second step, once HyperShift has stopped olm-operator.
fn adopt_operators(
    mut command: Command,
    home: &Api,
    namespace: &Namespace,
    marks: impl FnMut() -> [Value; 2],
) {
    home.apply(olm_operator(1));
    command.arg("--run-operators");
    let adopt = Process::spawn("adopt", command);
    eventually_eq([json!("manage"), json!("other,catalog-operator,olm-operator")], marks);
    assert_eq!(namespace.find("Deployment", "a"), None);
    home.apply(olm_operator(0));
    assert!(adopt.wait().success() && adopt.log().contains("DeploymentDiffers"), "{}", adopt.log());
    for package in ["a", "b"] {
        namespace.wait("Deployment", package, |live| live["status"]["readyReplicas"] == 1);
    }
    namespace.wait_condition("ClusterOperator", "operator-lifecycle-manager", "Available", "True");
    namespace.wait_installed("a", "a.v2.0.0");
    namespace.wait_installed("b", "b.v1.0.0");
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_a_hosted_cluster_is_adopted_through_konnectivity_and_released() {
    let fleet = Fleet::take("hosted");
    let (management, plane) = (fleet.management, &fleet.guests[0].plane);
    let tunnel =
        SocketAddr::from(([127, 80, 90, u8::try_from(free_port() % 250).unwrap() + 1], 8090));
    let konnectivity = Proxy::connect()
        .behind_mutual_tls_at(tunnel, &format!("konnectivity-server-local.{HOME}.svc"));
    let hosts = format!(
        "127.0.0.1 localhost kube-apiserver.{HOME}.svc redhat-operators.{HOME}.svc\n{} konnectivity-server-local.{HOME}.svc\n",
        tunnel.ip()
    );
    let _towline = run_with_hosts(&fleet, &hosts);
    let crds = read_yaml(corpus("hypershift/crds")).into_iter();
    management.apply_all(crds.filter(|crd| crd["spec"]["names"]["kind"] == "HostedCluster"));
    let clusters = management.create_namespace("clusters");
    clusters.apply_path(corpus("hypershift/examples/hostedcluster.yaml"));
    clusters.patch("HostedCluster", "demo", json!({"metadata": {"annotations": {DEBUG: "other"}}}));
    let release = |version: &str| {
        let desired = json!({"version": version, "image": "localhost/release"});
        clusters.patch_status(
            "HostedCluster",
            "demo",
            json!({"controlPlaneVersion": {"desired": desired}}),
        );
    };
    release("4.20.3");
    let home = control_plane(&fleet, &konnectivity);
    client_certificate(&home, &Ca::generate().issue(&["another-cluster"]));

    plane.apply_all([cluster_operator_crd()]);
    let namespace = Namespace::new(plane, &fleet.name).with_group_status();
    let [inside, _beside] = subscribe(&namespace);

    let guest = |verb: &str, timeout: &str| -> Command {
        let mut command = towline();
        command
            .args(["guest", verb, "demo", "-n", "clusters", "--timeout", timeout, "--kubeconfig"])
            .arg(management.kubeconfig_for("admin"));
        command
    };
    let marks = || {
        let metadata = clusters.get("HostedCluster", "demo")["metadata"].take();
        [metadata["labels"]["towline.dev/guest"].clone(), metadata["annotations"][DEBUG].clone()]
    };
    let audit = plane.audit();
    let refused = capture(&mut guest("adopt", "5s"));
    assert!(
        refused.code == 1 && refused.stderr.contains("nothing was handed over"),
        "{}",
        refused.stderr
    );
    assert_eq!(marks(), [Value::Null, json!("other")]);

    clusters.patch(
        "HostedCluster",
        "demo",
        json!({"metadata": {"labels": {"towline.dev/guest": "observe"}}}),
    );
    home.wait_condition("Guest", "demo", "TunnelReachable", "False");
    client_certificate(&home, &konnectivity.client);
    let adopt = Process::spawn("adopt", guest("adopt", "90s"));
    eventually_eq([json!("manage"), json!("other,catalog-operator")], marks);
    home.wait_reason("demo", "Managed", "OLMIsRunning");
    assert!(audit.writes_by("towline").is_empty());
    home.apply(olm_deployment(0));
    assert!(adopt.wait().success(), "{}", adopt.log());
    namespace.mark_installed("a", "a.v1.0.0");
    namespace.mark_installed("b", "b.v1.0.0");
    assert!(konnectivity.proxy.log().contains(&format!("CONNECT {}", inside.address)));
    assert_eq!(
        home.get("NetworkPolicy", "towline-konnectivity")["spec"]["ingress"][0]["ports"][0]["port"],
        8090
    );
    for version in ["4.20.3", "4.20.4"] {
        release(version);
        plane.wait_field(
            "ClusterOperator",
            "operator-lifecycle-manager-catalog",
            "/status/versions/0/version",
            version,
        );
    }

    home.apply(olm_deployment(1));
    home.wait_reason("demo", "Managed", "OLMIsRunning");
    let audit = plane.audit();
    inside.publish(&Catalog::of(&Bundle::chain("a", &["1.0.0", "2.0.0"])));
    home.wait("Guest", "demo", |guest| {
        guest["status"]["findings"].to_string().contains("a.v2.0.0")
    });
    assert!(audit.writes_by("towline").is_empty());
    home.apply(olm_deployment(0));
    namespace.mark_installed("a", "a.v2.0.0");
    namespace.subscribe("typo");
    home.wait_field("Guest", "demo", "/status/subscriptions/failing", 1);
    assert!(capture(&mut guest("release", "90s")).stderr.contains("unfinished plan"));
    namespace.delete("Subscription", "typo");
    let healthy = json!({"healthy": 2, "pending": 0, "failing": 0});
    home.wait_field("Guest", "demo", "/status/subscriptions", healthy);

    adopt_operators(guest("adopt", "90s"), &home, &namespace, marks);
    eventually("the release", || (capture(&mut guest("release", "90s")).code == 0).then_some(()));
    assert_eq!(marks(), [Value::Null, json!("other")]);
    home.wait_gone("Guest", "demo");
    eventually_eq(0, || home.list("NetworkPolicy").len());
    namespace.wait_installed("a", "a.v2.0.0");
}
