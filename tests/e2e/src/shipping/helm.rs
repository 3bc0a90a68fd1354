//! The chart on a real kubelet, under the restricted Pod Security level and its own RBAC.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use towline_testbed::prelude::*;

use crate::nodepool::fixture::{Releases, Site, example, install_crds};
use crate::operators::serving::{age_certificate, with_webhook};
use crate::process::{allow_scraping, token_of_new_account};

const CHART: &str = "deploy/helm/towline";

/// Gives the node an image of each program in a folder.
fn load_images(folder: &Path, tag: &str) {
    for program in SERVICES.into_iter().chain(["towline"]) {
        let (name, file) = (format!("localhost/towline/{program}:{tag}"), folder.join(program));
        node().load(&image(&name, file.to_str().unwrap(), &[], None));
    }
}

/// A release of the chart, uninstalled when dropped.
struct Release {
    home: Api,
    namespace: &'static str,
    values: Value,
    /// The release image and pull secret of a NodePool, as pods must name them.
    pool: (String, String),
    _registry: Process,
}

impl Release {
    fn install(namespace: &'static str, values: Value) -> Self {
        Self::install_chart(&repository(CHART), "test", namespace, values)
    }

    fn install_chart(chart: &Path, tag: &str, namespace: &'static str, mut values: Value) -> Self {
        static IMAGES: LazyLock<()> = LazyLock::new(|| {
            load_images(binary("towline").parent().unwrap(), "test");
            install_crds(node());
        });
        LazyLock::force(&IMAGES);
        let home = node().create_namespace(namespace);
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        home.patch("Namespace", namespace, json!({"metadata": {"labels": labels}}));
        // The CRDs outlive an uninstall and belong to the release that made them, so they are deleted.
        for crd in home.select("CustomResourceDefinition", "app.kubernetes.io/name=towline") {
            home.delete("CustomResourceDefinition", text(&crd, "/metadata/name"));
            home.wait_gone("CustomResourceDefinition", text(&crd, "/metadata/name"));
        }

        // Off loopback a registry must speak TLS, so the pod gets a CA and an override.
        let (releases, ca) = (Releases::shared(), Ca::generate());
        let (registry, front) = behind_tls(releases.address, &ca.issue(&[Node::IP]));
        let (inner, outer) = (releases.address.to_string(), node().expose(front).to_string());
        let pool = (
            releases.image("4.20.3").replace(&inner, &outer),
            releases.pull_secret().replace(&inner, &outer),
        );
        let data = json!({"ca.crt": ca.pem});
        home.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "ca"}, "data": data}));
        values["image"] = json!({"tag": tag});
        values["settings"]["nodepool"]["registry_overrides"] = format!("{inner}={outer}").into();
        values["services"]["nodepool"] = json!({
            "env": [{"name": "SSL_CERT_FILE", "value": "/ca/ca.crt"}],
            "volumes": [{"name": "ca", "configMap": {"name": "ca"}}],
            "volumeMounts": [{"name": "ca", "mountPath": "/ca"}],
        });

        let release = Self { home, namespace, values, pool, _registry: registry };
        release.deploy("install", chart);
        assert_eq!(release.pods().len(), SERVICES.len());
        release
    }

    fn helm(&self, verb: &str) -> Command {
        let mut helm = node().command("helm");
        helm.env("HOME", scratch("helm")).args([
            verb,
            "towline",
            "-n",
            self.namespace,
            "--timeout=4m",
        ]);
        helm
    }

    fn deploy(&self, verb: &str, chart: &Path) {
        let values = write(scratch("values").join("values.yaml"), self.values.to_string());
        succeed(self.helm(verb).arg(chart).args(["--wait", "-f"]).arg(values));
    }

    fn pods(&self) -> Vec<Value> {
        let mut pods = self.home.select("Pod", "app.kubernetes.io/component");
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    fn log(&self, pod: &Value) -> String {
        let path = format!("{}/log", self.home.path("Pod", text(pod, "/metadata/name")));
        self.home
            .try_get(&path)
            .map(|log| log.as_str().map_or_else(|| log.to_string(), Into::into))
            .unwrap_or_default()
    }

    fn certificate(&self, holder: &str) -> Value {
        self.home.get("Secret", &format!("towline-{holder}-certificate"))["data"].take()
    }

    fn fills_a_node_config(&self) {
        let namespace = format!("{}-pools", self.namespace);
        let site = Site::of(node(), &namespace, example(&json!({})), &self.pool.0, &self.pool.1);
        let config = site.api.wait_condition("NodeConfig", "workers", "Ready", "True");
        assert_eq!(config["reason"], "Resolved");
        site.api.patch("NodeConfig", "workers", json!({"spec": {"mode": "Publish"}}));
        site.api.wait_condition("NodeConfig", "workers", "Published", "True");
        site.api.delete("NodePool", "workers");
        site.api.wait_gone("NodeConfig", "workers");
    }

    /// What the example client prints, with the token and the CA that the manual gives it.
    fn inventory(&self) -> String {
        let ca = write(scratch("client").join("ca.crt"), node().published_ca(self.namespace));
        let mut kubectl = node().command("kubectl");
        let token = succeed(kubectl.args([
            "-n",
            self.namespace,
            "create",
            "token",
            "towline-viewer",
            "--audience=towline.dev",
        ]));
        let mut client = node().command(binary("examples/inventory"));
        client.arg(format!("towline-executor.{}.svc:50051", self.namespace)).arg(ca);
        assert_ne!(capture(client.env("TOKEN", "wrong")).code, 0);
        succeed(client.env("TOKEN", token))
    }

    fn is_healthy(&self) {
        succeed(self.helm("test").arg("--logs"));
        // From outside the node, so only a port-forward can reach the pods.
        let mut check = towline();
        check.args(["check", "-n", self.namespace, "--towline-namespace", self.namespace]);
        let hops = succeed(check.arg("--kubeconfig").arg(&node().kubeconfig));
        assert!(SERVICES.iter().all(|service| hops.contains(service)), "{hops}");
        let metrics = |token: &str| {
            let mut curl = node().command("curl");
            curl.args(["-s", "-o", "/dev/null", "-w", "%{http_code}", "--oauth2-bearer", token]);
            succeed(curl.arg(format!("http://towline-gate.{}.svc:8080/metrics", self.namespace)))
        };
        assert_eq!(metrics("wrong"), "401");
        let token = token_of_new_account(&self.home);
        allow_scraping(node(), self.namespace);
        eventually_eq("200", || metrics(&token));
        for pod in self.pods() {
            assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0);
            let log = self.log(&pod);
            assert!(log.contains("listening") && !log.contains("is forbidden"), "{log}");
        }
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for pod in self.pods() {
                let log = self.log(&pod);
                let tail: Vec<_> = log.lines().rev().take(15).collect();
                eprintln!(
                    "--- {} {}, newest first\n{}",
                    pod["metadata"]["name"],
                    pod["status"]["phase"],
                    tail.join("\n")
                );
            }
        }
        capture(self.helm("uninstall").args(["--wait", "--cascade=foreground"]));
    }
}

/// A package with a CRD, cluster-wide rights, and objects of several kinds.
fn catalog(package: &str, versions: &[&str]) -> Catalog {
    let rules = json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["delete"]}]);
    let budget = json!({"maxUnavailable": 1});
    let named = json!({"name": package});
    let bundles = Bundle::chain(package, versions).into_iter().map(|bundle| {
        bundle
            .without_pods()
            .owns(&format!("{package}.helm.test"), "Widget")
            .object(json!({"apiVersion": "v1", "kind": "Secret", "metadata": named}))
            .object(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": named, "spec": budget}))
            .edit_csv(|csv| {
                let permissions = json!([{"serviceAccountName": package, "rules": rules}]);
                csv["spec"]["install"]["spec"]["clusterPermissions"] = permissions;
            })
    });
    Catalog::of(&bundles.collect::<Vec<_>>())
}

/// Installs the package `a` and upgrades it to 2.0.0. Returns the server of its catalog.
fn install_and_upgrade(ns: &Namespace) -> CatalogServer {
    let server = ns.serve(&catalog("a", &["1.0.0"]));
    ns.subscribe("a");
    ns.wait_installed("a", "a.v1.0.0");
    server.publish(&catalog("a", &["1.0.0", "2.0.0"]));
    ns.wait_installed("a", "a.v2.0.0");
    server
}

#[test]
#[ignore = "needs a kubelet"]
fn cluster_helm_serves_one_cluster_and_loses_nothing_in_an_upgrade() {
    let proxy = Arc::new(Proxy::socks5());
    let env = json!([{"name": "GRPC_PROXY", "value": format!("socks5://{}", node().expose(proxy.address))}]);
    let mut release = Release::install("towline", json!({"env": env, "runOperators": true}));
    let ns = Namespace::new(node(), "helm-single").behind(&proxy);
    let _server = install_and_upgrade(&ns);
    release.fills_a_node_config();
    release.is_healthy();
    eventually("the inventory", || release.inventory().find("helm-single a.v2.0.0"));

    // This install stops half-way, until the ServiceAccount of its token Secret appears.
    let metadata =
        json!({"name": "late", "annotations": {"kubernetes.io/service-account.name": "late"}});
    let type_ = "kubernetes.io/service-account-token";
    let token = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": type_});
    let _second = ns.serve_as(
        "second",
        &Catalog::of(&[Bundle::new("b", "1.0.0").without_pods().object(token)]),
    );
    ns.subscribe_with("b", json!({"source": "second"}));
    ns.wait("ClusterServiceVersion", "b.v1.0.0", |_| true);
    let plan = ns.wait_plan("b.v1.0.0", "Installing");
    let (certificate, old_pods) = (release.certificate("executor"), release.pods());

    release.values["settings"]["log"] = "info,towline_controller=debug".into();
    release.deploy("upgrade", &repository(CHART));
    for pod in old_pods {
        release.home.wait_gone("Pod", text(&pod, "/metadata/name"));
    }
    ns.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "late"}}));
    ns.wait_installed("b", "b.v1.0.0");
    assert_eq!(ns.wait_plan("b.v1.0.0", "Complete")["metadata"]["uid"], plan["metadata"]["uid"]);
    assert_eq!(ns.list("InstallPlan").len(), 3);
    ns.wait("Secret", "late", |secret| secret["data"]["token"].is_string());
    assert_eq!(release.certificate("executor"), certificate);
    release.is_healthy();

    let home = release.home.clone();
    drop(release);
    assert!(home.list("Deployment").is_empty());
    home.get("CustomResourceDefinition", "guests.towline.dev");
    node().remove_operators();
    ns.delete("Namespace", &ns.name);
}

#[test]
#[ignore = "needs a kubelet"]
fn cluster_helm_serves_a_fleet() {
    let release = Release::install("towline-fleet", json!({"fleet": {"enabled": true}}));
    let (guest, proxy) = (ControlPlane::start(), Arc::new(Proxy::socks5()));
    let kubeconfig =
        guest.kubeconfig_text("towline", &format!("https://{}", node().expose(guest.address)));
    let (tenant, named) = (node().create_namespace("helm-tenant"), json!({"name": "acme"}));
    let data = json!({"kubeconfig": kubeconfig});
    tenant.apply(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": named, "stringData": data}),
    );
    tenant.apply(
        json!({"apiVersion": "towline.dev/v1alpha1", "kind": "Guest", "metadata": named, "spec": {
            "kubeconfigSecretRef": {"name": "acme", "key": "kubeconfig"},
            "proxy": {"url": format!("socks5://{}", node().expose(proxy.address))},
            "runOperators": true,
        }}),
    );
    tenant.wait_condition("Guest", "acme", "Ready", "True");

    let ns = Namespace::new(&guest, "helm-fleet").behind(&proxy);
    let _server = install_and_upgrade(&ns);
    release.fills_a_node_config();
    release.is_healthy();
    eventually("the inventory", || {
        release.inventory().find("helm-tenant/acme helm-fleet a.v2.0.0")
    });

    for (account, verb, resource) in
        [("gate", "get", "secrets"), ("executor", "create", "clusterroles")]
    {
        let user = format!("--as=system:serviceaccount:towline-fleet:towline-{account}");
        let answer =
            capture(node().command("kubectl").args(["auth", "can-i", verb, resource, &user]));
        assert_eq!(answer.stdout.trim(), "no", "{account} may {verb} {resource}");
    }
}

#[test]
#[ignore = "needs a kubelet, and a built checkout of the last release in $RELEASED"]
fn an_upgrade_from_the_last_release_reinstalls_no_operator() {
    let released = PathBuf::from(std::env::var_os("RELEASED").expect("RELEASED names a checkout"));
    load_images(&released.join("target/debug"), "released");
    let mut release =
        Release::install_chart(&released.join(CHART), "released", "towline", json!({}));
    let ns = Namespace::new(node(), "helm-upgrade").with_group_status();
    let server = catalog("a", &["1.0.0"]).serve();
    ns.catalog_source(
        "catalog",
        json!({"sourceType": "grpc", "address": node().expose(server.address)}),
    );
    ns.subscribe("a");
    ns.mark_installed("a", "a.v1.0.0");
    let installed = || {
        let kinds = [
            "ClusterServiceVersion",
            "InstallPlan",
            "ServiceAccount",
            "Role",
            "RoleBinding",
            "Secret",
        ];
        let objects = kinds.into_iter().flat_map(|kind| ns.list(kind));
        objects.map(|object| object["metadata"]["resourceVersion"].clone()).collect::<Vec<_>>()
    };
    let (before, old_pods) = (installed(), release.pods());

    release.values["image"]["tag"] = "test".into();
    release.deploy("upgrade", &repository(CHART));
    for pod in old_pods {
        release.home.wait_gone("Pod", text(&pod, "/metadata/name"));
    }
    eventually("the inventory", || release.inventory().find("helm-upgrade a.v1.0.0"));
    consistently(Duration::from_secs(10), "no installed object changes", || installed() == before);
    assert_eq!(release.home.find("Secret", "towline-client-tls"), None);

    server.publish(&catalog("a", &["1.0.0", "2.0.0"]));
    ns.mark_installed("a", "a.v2.0.0");
    release.is_healthy();
}

/// HAProxy plays the operator. Its webhook refuses every object, and gives the operator's version as the cause.
fn refusing_operator(bundle: Bundle) -> Bundle {
    static IMAGE: LazyLock<()> = LazyLock::new(|| {
        let answer = r#"{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {
            "uid": "%[req.body,json_query('$.request.uid')]", "allowed": false, "status": {"message": "%[env(OPERATOR_CONDITION_NAME)] says no"}}}"#;
        let config = "global\n maxconn 100\n ssl-load-extra-del-ext\nfrontend webhook\n mode http\n timeout client 1m\n option http-buffer-request\n \
            bind :9443 ssl crt /tmp/k8s-webhook-server/serving-certs/tls.crt\n http-request return content-type application/json lf-file /answer.json\n";
        let (files, program) =
            (scratch("operator"), succeed(command("sh").args(["-c", "command -v haproxy"])));
        write(files.join("answer.json"), answer);
        write(files.join("haproxy.cfg"), config);
        node().load(&image(
            "localhost/operator:test",
            program.trim(),
            &["-db", "-f", "/haproxy.cfg"],
            Some(&files),
        ));
    });
    LazyLock::force(&IMAGE);
    with_webhook(bundle.owns("refused.test", "Thing"), "refused.test").edit_csv(|csv| {
        let pod = &mut csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"];
        pod["terminationGracePeriodSeconds"] = 4.into();
        let container = &mut pod["containers"][0];
        container["image"] = "localhost/operator:test".into();
        container["readinessProbe"] = json!({"tcpSocket": {"port": 9443}, "periodSeconds": 1});
        // It keeps answering until the node no longer sends it requests.
        container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 3}}});
    })
}

#[test]
#[ignore = "needs a kubelet"]
fn cluster_helm_runs_an_operator_whose_webhook_answers_through_an_upgrade_and_a_rotation() {
    // The chart must bring everything, so the node loses what other tests have given it.
    node().remove_operators();
    for crd in derived_olm_crds() {
        node().delete("CustomResourceDefinition", text(&crd, "/metadata/name"));
        node().wait_gone("CustomResourceDefinition", text(&crd, "/metadata/name"));
    }
    for namespace in ["olm", "operators"] {
        node().delete("Namespace", namespace);
        node().wait_gone("Namespace", namespace);
    }
    let release = Release::install(
        "towline-operators",
        json!({"runOperators": true, "packages": {"enabled": true}}),
    );
    let (ns, chain) =
        (Namespace::empty(node(), "operators"), Bundle::chain("refuser", &["1.0.0", "2.0.0"]));
    let chain: Vec<_> = chain.into_iter().map(refusing_operator).collect();
    let server = Catalog::of(&chain[..1]).serve();
    ns.catalog_source(
        "catalog",
        json!({"sourceType": "grpc", "address": node().expose(server.address)}),
    );
    ns.subscribe("refuser");
    ns.wait_installed("refuser", "refuser.v1.0.0");
    node().wait_condition("APIService", "v1.packages.operators.coreos.com", "Available", "True");
    ns.wait_field("PackageManifest", "refuser", "/status/defaultChannel", "stable");
    let answer = || {
        ns.try_apply(
            json!({"apiVersion": "refused.test/v1", "kind": "Thing", "metadata": {"name": "a"}}),
        )
        .unwrap_err()
        .message
    };
    let first_answer = || eventually("the webhook", || answer().find("says no"));
    let answers_until = |what: &str, is_done: &dyn Fn() -> bool| {
        eventually(what, || {
            let answer = answer();
            assert!(answer.ends_with("says no"), "{answer}");
            is_done().then_some(())
        });
    };
    let pods = || {
        ns.select("Pod", "app=refuser")
            .iter()
            .map(|pod| text(pod, "/metadata/annotations/olmcahash").to_owned())
            .collect::<Vec<_>>()
    };
    let ca_hash = || {
        text(&ns.get("Secret", "refuser-service-cert"), "/metadata/annotations/olmcahash")
            .to_owned()
    };
    first_answer();
    let first = ca_hash();
    server.publish(&Catalog::of(&chain));
    answers_until("the upgrade", &|| {
        ns.find("ClusterServiceVersion", "refuser.v1.0.0").is_none() && pods().len() == 1
    });
    assert!(answer().contains("refuser.v2.0.0"));
    assert_eq!((ns.list("ReplicaSet").len(), pods()), (2, vec![first.clone()]));

    // This certificate becomes due once the pods have it.
    let aged = age_certificate(
        &ns,
        "refuser",
        Duration::from_hours(700 * 24).saturating_sub(Duration::from_secs(30)),
    );
    eventually("pods with that certificate", || {
        matches!(&pods()[..], [only] if *only != first).then_some(())
    });
    first_answer();
    assert_eq!(
        ns.get("Secret", "refuser-service-cert")["data"],
        aged,
        "it was replaced before the test could watch"
    );
    answers_until("the rotation", &|| ca_hash() != first && pods() == [ca_hash()]);

    ns.delete("Subscription", "refuser");
    ns.delete("ClusterServiceVersion", "refuser.v2.0.0");
    ns.wait_gone("Deployment", "refuser");
    assert!(release.pods().iter().all(|pod| !release.log(pod).contains("is forbidden")));
}
