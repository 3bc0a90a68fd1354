//! The chart's rights are enough: whatever the services do, the API server must refuse them nothing.
//!
//! `runOperators` is off here, because its rights would hide a missing one.

use std::net::SocketAddr;
use std::sync::Arc;

use towline_testbed::prelude::*;

use super::release::{ACCOUNTS, Release, object};
use crate::catalog::config_maps::{config_map, owned_by};
use crate::fleet::hosted::olm_deployment;
use crate::images::pods::{SERVING, WAITING, make_ready, next_pod};
use crate::images::{image_catalog, polled};
use crate::nodepool::fixture::{Releases, Site, example};
use crate::process::cluster_operator_crd;

const POLICY: &str = "UpgradePolicy";

/// One manifest of each kind that a CSV owns. Those that Kubernetes lacks get a CRD.
fn every_kind(api: &Api) -> Vec<Value> {
    let rbac = "rbac.authorization.k8s.io/v1";
    let binding = |kind: &str| json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": "extra"}});
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]}]});
    let built_in = [
        ("v1", "Secret", json!({})),
        ("v1", "ConfigMap", json!({})),
        ("v1", "ServiceAccount", json!({})),
        ("v1", "Service", json!({"spec": {"ports": [{"port": 80}]}})),
        ("policy/v1", "PodDisruptionBudget", json!({"spec": {"maxUnavailable": 1}})),
        ("networking.k8s.io/v1", "NetworkPolicy", json!({"spec": {"podSelector": {}}})),
        ("scheduling.k8s.io/v1", "PriorityClass", json!({"value": 1})),
        (rbac, "Role", rules.clone()),
        (rbac, "ClusterRole", rules),
        (rbac, "RoleBinding", binding("Role")),
        (rbac, "ClusterRoleBinding", binding("ClusterRole")),
    ];
    let console = ["YAMLSample", "QuickStart", "CLIDownload", "Link", "Plugin"].map(|kind| {
        let mut crd = crd("console.openshift.io", &format!("Console{kind}"));
        crd["spec"]["scope"] = "Cluster".into();
        crd
    });
    let mut autoscalers = crd("autoscaling.k8s.io", "VerticalPodAutoscaler");
    autoscalers["metadata"]["annotations"] = json!({"api-approved.kubernetes.io": "unapproved"});
    let mut crds = vec![
        crd("monitoring.coreos.com", "PrometheusRule"),
        crd("monitoring.coreos.com", "ServiceMonitor"),
        autoscalers,
    ];
    crds.extend(console);
    api.apply_all(crds.clone());
    let custom = crds.iter().map(|crd| {
        let version = format!("{}/v1", text(crd, "/spec/group"));
        object(&version, text(crd, "/spec/names/kind"), "extra", json!({"spec": {}}))
    });
    let built_in = built_in.map(|(version, kind, fields)| object(version, kind, "extra", fields));
    custom.chain(built_in).collect()
}

/// Installs from a direct catalog, with both it and its bundles behind a login, and upgrades when a
/// policy allows.
fn installs_private_images_under_a_policy(plane: &ControlPlane, registry: &MockRegistry) {
    let (ns, extras) = (Namespace::new(plane, "direct").with_group_status(), every_kind(plane));
    ns.apply(pull_secret("login", &registry.address.to_string(), "me", "right"));
    let bundles = Bundle::chain("a", &["1.0.0", "2.0.0"]).into_iter().map(|bundle| {
        let mut widgets = crd("rights.test", "Widget");
        widgets["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
            json!({"spec": {"type": "object", "properties": {bundle.name(): {"type": "string"}}}});
        let bundle = extras.iter().cloned().fold(bundle.owns_crd(widgets), Bundle::object);
        let image = registry.push(&format!("a:{}", bundle.name()), &OciImage::bundle(&bundle));
        bundle.image(&image)
    });
    let catalog = OciImage::catalog(&Catalog::of(&bundles.collect::<Vec<_>>()));
    let version = ns.try_get("/version").unwrap();
    registry.push(&format!("direct:{}", text(&version, "/minor")), &catalog);
    let template = format!("{}/direct:{{kube_minor_version}}", registry.address);
    let absent = format!("{}/direct:absent", registry.address);
    image_catalog(&ns, "catalog", "direct", &absent, json!({"secrets": ["login"]}));
    let annotations = json!({"olm.catalogImageTemplate": template});
    ns.patch("CatalogSource", "catalog", json!({"metadata": {"annotations": annotations}}));
    ns.subscribe_with("a", json!({"installPlanApproval": "Manual", "startingCSV": "a.v1.0.0"}));
    ns.approve(&ns.wait_plan("a.v1.0.0", "RequiresApproval"));
    ns.mark_installed("a", "a.v1.0.0");

    let packages = json!([{"name": "a", "minimum": "2.0.0", "approveToMinimum": true}]);
    plane.apply(object(
        "towline.dev/v1alpha1",
        POLICY,
        "a",
        json!({"spec": {"packages": packages}}),
    ));
    ns.mark_installed("a", "a.v2.0.0");
    ns.wait_plan("a.v2.0.0", "Complete");
    plane.wait_field(POLICY, "a", "/status/packages/0/installed", 1);
    for kind in ["Secret", "ServiceMonitor"] {
        assert!(ns.get(kind, "extra")["metadata"]["ownerReferences"].to_string().contains("a.v2"));
    }
}

/// Takes the operator of the last step to its end. The test plays olm-operator.
fn repairs_rolls_back_and_uninstalls(release: &Release) {
    let plane = &release.plane;
    let ns = Namespace::empty(plane, "direct");
    let run = |args: &[&str]| capture(&mut release.cli(&[args, &["a", "-n", "direct"]].concat()));
    ns.delete("ConfigMap", "extra");
    assert!(run(&["diff"]).stdout.contains("Missing ConfigMap extra"));
    assert_eq!(run(&["repair"]).stdout, "restored ConfigMap extra\n");
    plane.delete(POLICY, "a");
    eventually("the rollback", || (run(&["rollback"]).code == 0).then_some(()));
    ns.wait_field("ClusterServiceVersion", "a.v2.0.0", "/status/phase", "Replacing");
    eventually("the rollback's plan", || {
        let all = ns.list("InstallPlan");
        (all.len() == 3 && all.iter().all(|plan| plan["status"]["phase"] == "Complete"))
            .then_some(())
    });
    ns.mark_installed("a", "a.v1.0.0");
    ns.apply(object("rights.test/v1", "Widget", "one", json!({})));
    let uninstalled = run(&["uninstall", "--operands", "delete", "--delete-crds", "--wait"]);
    assert_eq!(uninstalled.code, 0, "{uninstalled:?}");
    plane.wait_gone("CustomResourceDefinition", "widgets.rights.test");
}

/// The test plays the kubelet, and serves what the pod would.
fn runs_and_replaces_a_catalog_pod(plane: &ControlPlane, registry: &MockRegistry, proxy: &Proxy) {
    let ns = Namespace::new(plane, "pods").with_group_status();
    ns.apply(pull_secret("login", &registry.address.to_string(), "me", "right"));
    let catalogs = [&["1.0.0"][..], &["1.0.0", "2.0.0"]]
        .map(|versions| Catalog::of(&Bundle::chain("b", versions)));
    let [old, new] = catalogs.each_ref().map(OciImage::catalog);
    let server = catalogs[0].serve_at(private_address(50051));
    proxy.expose("catalog.pods.svc", server.address);
    let (image, mut spec) = (registry.push("pods:1", &old), polled());
    spec["secrets"] = json!(["login"]);
    image_catalog(&ns, "catalog", "pod", &image, spec.clone());
    let first = next_pod(&ns, SERVING, &Value::Null);
    make_ready(&ns, &first, &old.digest());
    ns.subscribe("b");
    ns.mark_installed("b", "b.v1.0.0");

    registry.push("pods:1", &new);
    make_ready(&ns, &next_pod(&ns, WAITING, &Value::Null), &new.digest());
    next_pod(&ns, SERVING, &first);
    server.publish(&catalogs[1]);
    ns.mark_installed("b", "b.v2.0.0");

    // With no garbage collector, the objects of the first CatalogSource pass to the second.
    ns.delete("CatalogSource", "catalog");
    image_catalog(&ns, "catalog", "pod", &image, spec.clone());
    let uid = ns.get("CatalogSource", "catalog")["metadata"]["uid"].take();
    let objects = [
        ("Service", "catalog"),
        ("ServiceAccount", "catalog"),
        ("NetworkPolicy", "catalog-grpc-server"),
    ];
    for (kind, name) in objects {
        ns.wait_field(kind, name, "/metadata/ownerReferences/0/uid", uid.clone());
    }
    image_catalog(&ns, "catalog", "direct", &image, spec.clone());
    for (kind, name) in objects {
        ns.wait_gone(kind, name);
    }
    ns.wait("EndpointSlice", "towline-catalog", |_| true);
    image_catalog(&ns, "catalog", "pod", &image, spec);
    ns.wait_gone("EndpointSlice", "towline-catalog");
}

fn installs_from_a_config_map_as_a_groups_account(plane: &ControlPlane) {
    let (ns, rbac) = (Namespace::empty(plane, "scoped"), "rbac.authorization.k8s.io");
    ns.apply(object("v1", "ServiceAccount", "installer", json!({})));
    let binding = json!({
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "scoped", "name": "installer"}],
    });
    ns.apply(object(&format!("{rbac}/v1"), "RoleBinding", "installer", binding));
    ns.operator_group(json!({"targetNamespaces": ["scoped"], "serviceAccountName": "installer"}));
    let ns = ns.with_group_status();
    let source =
        ns.catalog_source("catalog", json!({"sourceType": "configmap", "configMap": "operators"}));
    ns.create(owned_by(config_map(1), &source));
    ns.subscribe("a");
    ns.mark_installed("a", "a.v1.0.0");
    ns.wait_field("ConfigMap", "operators", "/metadata/ownerReferences", Value::Null);
    ns.wait_condition("CatalogSource", "catalog", "PackageManifestsAvailable", "True");
    ns.apply(config_map(2));
    ns.mark_installed("a", "a.v2.0.0");
}

/// A loopback address of this test's own, for a port that is fixed.
pub(crate) fn private_address(port: u16) -> SocketAddr {
    let [high, low] = free_port().to_be_bytes();
    SocketAddr::from(([127, 81, high, low], port))
}

#[test]
fn one_cluster_needs_no_right_that_the_chart_lacks() {
    let release = Release::install(&["settings.cluster_operator=catalog"]);
    let (plane, proxy, registry) = (&release.plane, Proxy::socks5(), MockRegistry::start());
    registry.state().login = Some("me:right".into());
    plane.apply_all([cluster_operator_crd()]);
    let _services = release.start("", |run| {
        run.env("GRPC_PROXY", &proxy.url).env("RELEASE_VERSION", "4.20.3");
        // The pod's address is only written down. The server listens on loopback.
        let settings = ["host=192.0.2.1", "bind=127.0.0.1", "port=0"];
        run.args(settings.map(|setting| format!("--set=catalog.registry_{setting}")));
    });
    installs_from_a_config_map_as_a_groups_account(plane);
    plane.within("scoped").delete("Subscription", "a");
    runs_and_replaces_a_catalog_pod(plane, &registry, &proxy);
    installs_private_images_under_a_policy(plane, &registry);
    repairs_rolls_back_and_uninstalls(&release);
    plane.wait_field("ClusterOperator", "catalog", "/status/versions/0/version", "4.20.3");
    let inventory = |namespace| capture(&mut release.cli(&["inventory", "-n", namespace]));
    let (mistyped, empty) = (inventory("nosuch"), inventory("kube-system"));
    assert!(mistyped.code != 0 && mistyped.stderr.contains("nosuch"), "{mistyped:?}");
    assert_eq!(empty.code, 0, "{empty:?}");
    release.assert_used(&[
        "executor get namespaces",
        "catalog get secrets",
        "catalog patch catalogsources",
        "catalog delete pods",
        "catalog delete endpointslices",
        "executor create serviceaccounts/token",
        "executor list widgets",
        "executor delete widgets",
        "executor patch clusterserviceversions/status",
        "executor create events",
        "nodepool watch nodepools",
        "gate patch upgradepolicies/status",
    ]);
}

#[test]
fn a_fleet_needs_no_right_that_the_chart_lacks() {
    const HOME: &str = "clusters-demo";
    let release = Release::install(&["fleet.enabled=true"]);
    let (plane, tunnel) = (&release.plane, private_address(8090));
    let server = format!("konnectivity-server-local.{HOME}.svc");
    let MutualTls { ca, client, proxy, haproxy: _haproxy, .. } =
        Proxy::connect().behind_mutual_tls_at(tunnel, &server);
    let hosts = format!("127.0.0.1 kube-apiserver.{HOME}.svc\n{} {server}\n", tunnel.ip());
    let _services = release.start(&hosts, |_| {});

    // The guest is the same API server, under an administrator's name.
    let home = plane.create_namespace(HOME);
    let secret = |name, data: Value| object("v1", "Secret", name, json!({"stringData": data}));
    let kubeconfig = plane.kubeconfig_text("guest", &format!("https://{}", plane.address));
    home.apply_all([
        secret("service-network-admin-kubeconfig", json!({"kubeconfig": kubeconfig})),
        secret("konnectivity-client", json!({"tls.crt": client.cert, "tls.key": client.key})),
        object("v1", "ConfigMap", "konnectivity-ca-bundle", json!({"data": {"ca.crt": ca.pem}})),
        olm_deployment(1),
    ]);
    let ns = Namespace::new(plane, "tenant").with_group_status().behind(&Arc::new(proxy));
    let catalog = ns.serve(&Catalog::of(&[Bundle::new("a", "1.0.0")]));
    ns.subscribe("a");
    let spec = json!({"spec": {"packages": [{"name": "a"}], "waves": {"soak": "0s"}}});
    plane.apply(object("towline.dev/v1alpha1", POLICY, "a", spec));
    let cluster =
        object("hypershift.openshift.io/v1beta1", "HostedCluster", "demo", json!({"spec": {}}));
    plane.create_namespace("clusters").apply(cluster);

    let guest = |verb| release.cli(&["guest", verb, "demo", "-n", "clusters", "--timeout", "90s"]);
    let adopt = Process::spawn("adopt", guest("adopt"));
    home.wait("Guest", "demo", |guest| condition(guest, "Managed")["reason"] == "OLMIsRunning");
    home.apply(olm_deployment(0));
    assert!(adopt.wait().success(), "{}", adopt.log());
    assert_eq!(home.list("NetworkPolicy").len(), 2);
    ns.mark_installed("a", "a.v1.0.0");
    catalog.publish(&Catalog::of(&Bundle::chain("a", &["1.0.0", "2.0.0"])));
    ns.mark_installed("a", "a.v2.0.0");
    plane.wait_field(POLICY, "a", "/status/rollouts/0/state", "Complete");
    let declared = json!({"guestSelector": {}, "namespace": {"name": "tenant"}, "subscription": {"spec": {"name": "a", "source": "catalog", "sourceNamespace": "tenant"}, "annotations": {"towline.dev/on-delete": "uninstall"}}, "adopt": "Always"});
    plane.apply(object(
        "towline.dev/v1alpha1",
        "FleetSubscription",
        "a",
        json!({"spec": declared}),
    ));
    plane.wait_field("FleetSubscription", "a", "/status/ready", 1);
    ns.wait_field("Subscription", "a", "/metadata/finalizers/0", "towline.dev/uninstall");
    plane.delete("FleetSubscription", "a");
    let ban = json!({"spec": {"packages": [{"name": "a", "banned": "3.0.0"}]}});
    plane.patch(POLICY, "a", ban);
    catalog.publish(&Catalog::of(&Bundle::chain("a", &["1.0.0", "2.0.0", "3.0.0"])));
    ns.wait("Subscription", "a", |held| condition(held, "UpgradeHeld")["reason"] == "VersionLimit");
    // OLM is now stopped by other means than the annotation that `adopt` set.
    let unmarked = json!({"metadata": {"annotations": null}});
    plane.within("clusters").patch("HostedCluster", "demo", unmarked);
    // The Guest's counts follow a moment later, and the release is refused until then.
    let output = eventually("the release", || {
        Some(capture(&mut guest("release"))).filter(|output| output.code == 0)
    });
    assert!(output.stdout.contains("made Subscription tenant/a Manual"), "{output:?}");
    let given_back = ns.get("Subscription", "a");
    assert!(
        given_back["spec"]["installPlanApproval"] == "Manual"
            && given_back["metadata"]["finalizers"].is_null(),
        "{given_back}"
    );
    home.wait_gone("Guest", "demo");

    let releases = Releases::shared();
    let (image, login) = (releases.image("4.20.3"), releases.pull_secret());
    let pools = Site::of(plane, "pools", example(&json!({})), &image, &login).api;
    pools.wait_condition("NodeConfig", "workers", "Ready", "True");
    pools.patch("NodeConfig", "workers", json!({"spec": {"mode": "Publish"}}));
    pools.wait_condition("NodeConfig", "workers", "Published", "True");
    release.assert_used(&[
        "catalog get configmaps",
        "executor get secrets",
        "nodepool create secrets",
        "gate delete networkpolicies",
    ]);

    names_a_right_that_is_taken_away(&release, &home);
}

fn names_a_right_that_is_taken_away(release: &Release, home: &Api) {
    let (role, user) = ("towline:towline-guest-credentials", format!("{ACCOUNTS}towline-executor"));
    let rules = home.get("ClusterRole", role)["rules"].take();
    let mut fewer = rules.as_array().unwrap().clone();
    fewer.retain(|rule| rule["resources"][0] != "secrets");
    home.patch("ClusterRole", role, json!({"rules": fewer}));
    let secret = "service-network-admin-kubeconfig";
    let spec =
        json!({"kubeconfigSecretRef": {"name": secret, "key": "kubeconfig"}, "mode": "Observe"});
    home.apply(object("towline.dev/v1alpha1", "Guest", "refused", json!({"spec": spec})));
    let guest = home.wait("Guest", "refused", |guest| {
        condition(guest, "Ready")["reason"] == "CredentialsForbidden"
    });
    let message = text(condition(&guest, "Ready"), "/message");
    assert!(message.contains(secret) && message.contains(ACCOUNTS), "{message}");
    assert!(release.refusals().contains(&format!("{user} get secrets")));
    home.patch("ClusterRole", role, json!({"rules": rules}));
    home.wait_condition("Guest", "refused", "Ready", "True");
}
