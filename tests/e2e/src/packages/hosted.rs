//! A HostedCluster goes to no OLM pod and back, under the chart's rights. The test does what HyperShift would.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;

use super::*;
use crate::fleet::mock::Mock;
use crate::shipping::release::Release;
use crate::shipping::rights::private_address;

const HOME: &str = "clusters-demo";
const DEBUG: &str = "hypershift.openshift.io/debug-deployments";
const CATALOG: &str = "redhat-operators-catalog";
/// Their names, replicas and MiB of requests.
const WORKLOADS: [(&str, u32, u32); 4] = [
    ("catalog-operator", 1, 110),
    ("olm-operator", 1, 190),
    ("packageserver", 3, 290),
    (CATALOG, 1, 420),
];

/// Scales OLM's Deployments as the annotation says, and stops and starts the catalog's server with its own.
fn scale(clusters: &Api, home: &Api, catalog: &CatalogServer) {
    let cluster = clusters.get("HostedCluster", "demo");
    for (name, usual, _) in WORKLOADS {
        let stopped = cluster["metadata"]["annotations"][DEBUG].as_str().unwrap_or_default();
        let replicas = if stopped.split(',').any(|other| other == name) { 0 } else { usual };
        if home.get("Deployment", name)["status"]["replicas"].as_u64().unwrap_or_default()
            != u64::from(replicas)
        {
            match (name, replicas) {
                (CATALOG, 0) => catalog.kill(),
                (CATALOG, _) => catalog.restart(),
                _ => {}
            }
            home.patch("Deployment", name, json!({"spec": {"replicas": replicas}}));
            home.patch_status(
                "Deployment",
                name,
                json!({"replicas": replicas, "readyReplicas": replicas}),
            );
        }
    }
}

/// Plays OLM's packageserver, with the one package `a`.
fn packageserver(identity: &Identity) -> (Mock, Process, SocketAddr) {
    let mock = Mock::start(|line, mut stream| {
        let resource = json!({"name": "packagemanifests", "namespaced": true, "kind": "PackageManifest", "verbs": ["get", "list"]});
        let (status, body) = match line
            .split([' ', '?'])
            .nth(1)
            .unwrap_or_default()
            .strip_prefix(ROOT)
        {
            Some("") => (
                "200 OK",
                json!({"kind": "APIResourceList", "groupVersion": &ROOT[6..], "resources": [resource]}),
            ),
            Some(_) => ("200 OK", json!({"items": [{"metadata": {"name": "a"}}]})),
            None => ("404 Not Found", json!({})),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length"
        );
        let _ = write!(stream, "{head}: {}\r\n\r\n{body}", body.to_string().len());
    });
    let (haproxy, address) = behind_tls(mock.address, identity);
    (mock, haproxy, address)
}

/// Asks for discovery, which must never fail, and for the packages, once more if told to.
fn assert_served(plane: &ControlPlane) {
    assert_eq!(plane.try_get(ROOT).unwrap()["kind"], "APIResourceList");
    let list = || plane.try_get(&format!("{ROOT}/packagemanifests"));
    let mut answer = list();
    if matches!(answer, Err(Refusal { code: 503, .. })) {
        thread::sleep(Duration::from_secs(2));
        answer = list();
    }
    assert_eq!(names(&answer.unwrap()), ["a"]);
}

struct Site {
    release: Release,
    plane: ControlPlane,
    home: Api,
    clusters: Api,
    registry: MockRegistry,
    catalog: CatalogServer,
    chain: Vec<Bundle>,
    /// Whether Towline's pods can be reached from the control plane.
    is_routed: Arc<AtomicBool>,
    _kept: (Vec<Process>, MutualTls, KubeProxy, Mock, Process),
}

impl Site {
    fn start() -> Self {
        let (release, plane) = (Release::install(&["fleet.enabled=true"]), ControlPlane::start());
        let (management, tunnel, catalog) =
            (&release.plane, private_address(8090), private_address(50051));
        let crds = read_yaml(corpus("hypershift/crds")).into_iter();
        let crd = "hostedclusters.hypershift.openshift.io";
        management.delete("CustomResourceDefinition", crd);
        management.wait_gone("CustomResourceDefinition", crd);
        management.apply_all(crds.filter(|found| found["metadata"]["name"] == crd));
        let server = format!("konnectivity-server-local.{HOME}.svc");
        let konnectivity = Proxy::connect().behind_mutual_tls_at(tunnel, &server);
        let hosts = format!(
            "127.0.0.1 kube-apiserver.{HOME}.svc\n{} {server}\n{} redhat-operators.{HOME}.svc\n",
            tunnel.ip(),
            catalog.ip()
        );
        let port = free_port();
        let services = release.start(&hosts, |run| {
            run.args([
                "--set=catalog.packages.advertise=192.0.2.1".into(),
                format!("--set=gate.packages_ports={port}-{port}"),
            ]);
        });

        let (home, registry, ca) =
            (management.create_namespace(HOME), MockRegistry::start(), Ca::generate());
        let (chain, identity) = (Bundle::chain("a", &["1.0.0", "2.0.0"]), ca.issue(&[SERVER_NAME]));
        registry.state().login = Some("me:right".into());
        let image = push_catalog(&registry, &chain[..1]);
        let kubeconfig = plane.kubeconfig_text("towline", &format!("https://{}", plane.address));
        home.apply_all([
            object(
                "v1",
                "Secret",
                "service-network-admin-kubeconfig",
                json!({"stringData": {"kubeconfig": kubeconfig}}),
            ),
            konnectivity.client.secret("konnectivity-client"),
            object(
                "v1",
                "ConfigMap",
                "konnectivity-ca-bundle",
                json!({"data": {"ca.crt": konnectivity.ca.pem}}),
            ),
            identity.secret("packageserver-cert"),
            pull_secret("pull-secret", &registry.address.to_string(), "me", "right"),
            object(
                "networking.k8s.io/v1",
                "NetworkPolicy",
                "management-kas",
                json!({"spec": {"podSelector": {}}}),
            ),
        ]);
        home.apply_all(
            WORKLOADS.map(|(name, replicas, memory)| olm_workload(name, &image, replicas, memory)),
        );
        let clusters = management.create_namespace("clusters");
        clusters.apply_path(corpus("hypershift/examples/hostedcluster.yaml"));
        let catalog = Catalog::of(&chain[..1]).serve_at(catalog);
        scale(&clusters, &home, &catalog);

        let ((mock, haproxy, olm), is_routed) =
            (packageserver(&identity), Arc::new(AtomicBool::new(false)));
        let (control_plane, route) = (home.clone(), Arc::clone(&is_routed));
        let kube_proxy =
            KubeProxy::start(register(&plane, &ca, Some(&konnectivity.proxy)), move || {
                let mut backends = slice_backends(&control_plane, |_| [127, 0, 0, 1].into());
                backends.retain(|_| route.load(Ordering::Relaxed));
                backends.extend(
                    control_plane.get("Deployment", "packageserver")["status"]["readyReplicas"]
                        .as_u64()
                        .map(|_| olm),
                );
                backends
            });
        plane.wait_condition("APIService", API_SERVICE, "Available", "True");
        let source = json!({"sourceType": "grpc", "address": "redhat-operators:50051"});
        Namespace::empty(&plane, "openshift-marketplace")
            .catalog_source("redhat-operators", source);
        let kept = (services, konnectivity, kube_proxy, mock, haproxy);
        Self { release, plane, home, clusters, registry, catalog, chain, is_routed, _kept: kept }
    }

    fn guest(&self, line: &str) -> Output {
        let words: Vec<_> = ["guest"]
            .into_iter()
            .chain(line.split(' '))
            .chain(["demo", "-n", "clusters"])
            .collect();
        capture(&mut self.release.cli(&words))
    }

    /// Returns what the command has printed on stdout.
    #[track_caller]
    fn succeeds(&self, line: &str) -> String {
        let output = self.guest(line);
        assert_eq!(output.code, 0, "{line}: {output:?}");
        output.stdout
    }

    fn pods(&self) -> [u64; 4] {
        WORKLOADS.map(|(name, ..)| {
            self.home.get("Deployment", name)["spec"]["replicas"].as_u64().unwrap()
        })
    }

    fn hand_over_and_back(&self) {
        let marks = || {
            self.clusters.get("HostedCluster", "demo")["metadata"]
                .to_string()
                .contains("\"towline.dev/")
        };
        for (line, words) in [
            ("adopt --only catalogs", "only together with catalog-operator"),
            ("adopt --only packageserver --timeout 10s", "has led to Towline"),
        ] {
            let refused = self.guest(line);
            assert!(refused.code == 1 && refused.stderr.contains(words), "{refused:?}");
            assert_eq!((marks(), self.pods()), (false, [1, 1, 3, 1]));
        }
        self.home.wait_gone("EndpointSlice", "towline-packageserver");
        self.is_routed.store(true, Ordering::Relaxed);
        // A label that an interrupted check has left hands nothing over.
        let left = json!({"metadata": {"labels": {"towline.dev/run-operators": "true"}}});
        self.clusters.patch("HostedCluster", "demo", left);
        assert_eq!(
            self.succeeds("adopt --only packageserver"),
            "freed 3 pods and 870 MiB of memory requests\n"
        );
        assert_eq!(self.pods(), [1, 1, 0, 1]);
        assert_eq!(
            self.home.get("NetworkPolicy", "towline-packageserver")["spec"]["policyTypes"],
            json!(["Egress"])
        );
        assert!(self.plane.audit().rewind().writes_by("towline").is_empty());

        // The first pull takes longer than a list waits for a catalog, so the pod must be asked meanwhile.
        self.registry.state().held = true;
        let refused = self.guest("adopt --all --timeout 13s");
        assert_eq!((refused.code, self.pods()), (1, [1, 1, 0, 1]), "{refused:?}");
        self.registry.state().held = false;
        let adopted = self.guest("adopt --all");
        assert!(
            adopted.stdout.ends_with("freed 3 pods and 720 MiB of memory requests\n"),
            "{adopted:?}"
        );
        assert!(adopted.stderr.contains("has one replica"), "{adopted:?}");
        assert_eq!(self.pods(), [0; 4]);
        let team = Namespace::new(&self.plane, "team");
        team.subscribe_with(
            "a",
            json!({"source": "redhat-operators", "sourceNamespace": "openshift-marketplace"}),
        );
        team.wait_installed("a", "a.v1.0.0");
        let container =
            json!({"name": "registry", "image": push_catalog(&self.registry, &self.chain)});
        self.home.patch(
            "Deployment",
            CATALOG,
            json!({"spec": {"template": {"spec": {"containers": [container]}}}}),
        );
        team.wait_installed("a", "a.v2.0.0");
        team.wait_field("PackageManifest", "a", "/status/channels/0/currentCSV", "a.v2.0.0");

        assert!(self.guest("release --only packageserver").stderr.contains("release both"));
        self.succeeds("release --only olm-operator");
        assert_eq!(
            eventually("olm-operator", || Some(self.pods()).filter(|pods| pods[1] == 1)),
            [0, 1, 0, 0]
        );
        self.home.wait_field("Guest", "demo", "/status/subscriptions/healthy", 1);
        self.succeeds("release");
        eventually_eq([1, 1, 3, 1], || self.pods());
        assert!(!marks());
        for (kind, name) in [
            ("Guest", "demo"),
            ("EndpointSlice", "towline-packageserver"),
            ("NetworkPolicy", "towline-packageserver"),
        ] {
            self.home.wait_gone(kind, name);
        }

        // An interrupted release has left no label for a part that is still stopped.
        self.clusters.patch(
            "HostedCluster",
            "demo",
            json!({"metadata": {"annotations": {DEBUG: "olm-operator"}}}),
        );
        self.succeeds("release");
        assert_eq!(
            self.clusters.get("HostedCluster", "demo")["metadata"]["annotations"][DEBUG],
            Value::Null
        );
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_a_hosted_cluster_goes_to_no_olm_pod_and_back_and_is_served_throughout() {
    let (site, rounds) = (Site::start(), AtomicU32::new(0));
    thread::scope(|scope| {
        let story = Arc::new(scope.spawn(|| site.hand_over_and_back()));
        let (site, other) = (&site, Arc::clone(&story));
        scope.spawn(move || {
            while !other.is_finished() {
                scale(&site.clusters, &site.home, &site.catalog);
                thread::sleep(Duration::from_millis(100));
            }
        });
        while !story.is_finished() {
            assert_served(&site.plane);
            rounds.fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(100));
        }
    });
    assert_served(&site.plane);
    assert!(rounds.into_inner() > 20);
    site.release.assert_used(&[
        "gate patch endpointslices",
        "gate delete endpointslices",
        "catalog watch deployments",
    ]);
}
