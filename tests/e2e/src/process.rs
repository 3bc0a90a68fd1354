//! `towline run` as a process: its flags and endpoints, its replicas, and what it does when there is nothing to do.

use std::time::Instant;

use towline_testbed::prelude::*;

const CLUSTER_OPERATOR: &str = "operator-lifecycle-manager-catalog";

fn reconciles(towline: &Towline) -> u32 {
    let metrics = towline.metrics();
    let counts = metrics.lines().filter(|line| line.starts_with("towline_reconciles_total"));
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum()
}

/// Waits until a whole second passes without a reconcile.
fn settle(towline: &Towline) -> u32 {
    eventually("reconciles to stop", || {
        let before = reconciles(towline);
        std::thread::sleep(Duration::from_secs(1));
        (reconciles(towline) == before).then_some(before)
    })
}

pub(crate) fn replica(towline: &Towline) -> String {
    towline.grpc();
    let log = towline.json_log();
    text(log.iter().rfind(|line| line["message"] == "listening").unwrap(), "/replica").to_owned()
}

#[test]
fn an_idle_cluster_is_left_alone_and_foreign_status_writes_wake_nothing() {
    let cluster = Cluster::start();
    let namespace = cluster.namespace("idle");
    let unservable = json!({"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor", "metadata": {"name": "m"}, "spec": {}});
    let bundles = [
        Bundle::new("a", "1.0.0"),
        Bundle::new("b", "1.0.0"),
        Bundle::new("stuck", "1.0.0").object(unservable),
    ];
    let _server = namespace.serve(&Catalog::of(&bundles));
    namespace.subscribe("a");
    namespace.wait_installed("a", "a.v1.0.0");
    namespace.wait_plan("a.v1.0.0", "Complete");
    let settled = settle(&cluster.towline);

    let audit = cluster.audit();
    eventually("three Lease renewals", || (audit.writes_by("towline").len() >= 3).then_some(()));
    let mut requests = audit.by("towline");
    requests.retain(|request| {
        request.verb != "watch" && (&*request.verb, &*request.resource) != ("patch", "leases")
    });
    assert!(requests.is_empty(), "{requests:#?}");
    assert_eq!(reconciles(&cluster.towline), settled);

    namespace.subscribe("stuck");
    let plan = namespace
        .wait("Subscription", "stuck", |stuck| stuck["status"]["installPlanRef"].is_object());
    let plan = text(&plan, "/status/installPlanRef/name");
    namespace.wait_condition("InstallPlan", plan, "Installed", "False");
    namespace.subscribe("typo");
    namespace.wait_condition("Subscription", "typo", "ResolutionFailed", "True");
    namespace.catalog_source("invalid", json!({"sourceType": "grpc"}));
    namespace.wait_field("CatalogSource", "invalid", "/status/reason", "SpecInvalidError");
    let (before, start) = (settle(&cluster.towline), Instant::now());
    for index in 0..200 {
        let time = format!("2020-01-01T00:{:02}:{:02}Z", index / 60, index % 60);
        namespace.patch_status("Subscription", "typo", json!({"lastUpdated": time}));
        namespace.patch_status(
            "CatalogSource",
            "invalid",
            json!({"latestImageRegistryPoll": time}),
        );
        namespace.patch_status("InstallPlan", plan, json!({"message": time}));
    }
    let attempts = settle(&cluster.towline) - before;
    // Each of the three may retry on its own schedule, whose delays double from a second.
    let scheduled = 3 * ((start.elapsed().as_secs() + 1).ilog2() + 1);
    assert!(attempts <= scheduled, "{attempts} attempts, of which at most {scheduled} were due");

    namespace.patch("Subscription", "typo", json!({"spec": {"name": "b"}}));
    namespace.wait_installed("typo", "b.v1.0.0");
}

#[test]
fn it_stands_in_for_olm_with_its_flags_and_one_replica_acts_at_a_time() {
    let (plane, ca) = (ControlPlane::start(), Ca::generate());
    let (serving, scraper) = (ca.issue(&["127.0.0.1"]), ca.issue(&["prometheus"]));
    let start = |version: &str| {
        let towline = Towline::run_with(&plane, |run| {
            run.env("RELEASE_VERSION", version).args(["--namespace", "openshift-marketplace"]);
            run.args([
                "--configmapServerImage=localhost/a",
                "--opmImage=localhost/a",
                "--util-image",
                "localhost/b",
            ]);
            run.args([
                "--writeStatusName",
                CLUSTER_OPERATOR,
                "--set-workload-user-id=false",
                "--interval",
                "15m",
            ]);
            run.arg("--tls-cert").arg(&serving.cert_file).arg("--tls-key").arg(&serving.key_file);
            run.arg("--client-ca").arg(&ca.file).args([
                "--http-listen",
                "127.0.0.1:0",
                "--set",
                "lease.duration=6s",
            ]);
        });
        towline.grpc();
        towline
    };
    let first = start("4.20.3");
    first.wait_for_log("holding a guest");
    let second = start("4.20.4");
    plane.apply_all([cluster_operator_crd()]);
    let version = |version| {
        plane.wait_field("ClusterOperator", CLUSTER_OPERATOR, "/status/versions/0/version", version)
    };
    assert_eq!(condition(&version("4.20.3"), "Available")["status"], "True");

    let status = |path: &str, flags: &[&str]| {
        let mut curl = command("curl");
        curl.args(["-s", "-o", "/dev/null", "-w", "%{http_code}", "--cacert"])
            .arg(&ca.file)
            .args(flags);
        succeed(curl.arg(format!("https://{}{path}", second.http())))
    };
    let (cert, key) = (scraper.cert_file.to_str().unwrap(), scraper.key_file.to_str().unwrap());
    assert_eq!(status("/healthz", &[]), "200");
    assert_eq!(status("/metrics", &[]), "401");
    assert_eq!(status("/metrics", &["--cert", cert, "--key", key]), "200");
    let bearer = format!("Authorization: Bearer {}", token_of_new_account(&plane.within("olm")));
    assert_eq!(status("/metrics", &["-H", &bearer]), "403");
    allow_scraping(&plane, "olm");
    eventually_eq("200", || status("/metrics", &["-H", &bearer]));

    let namespace = Namespace::new(&plane, "replicas");
    let server = namespace.serve(&Catalog::of(&[Bundle::new("a", "1.0.0")]));
    namespace.subscribe("a");
    namespace.wait_installed("a", "a.v1.0.0");
    let writes = |audit: &Audit, towline: &Towline| {
        let (replica, writes) = (replica(towline), audit.writes_by("towline"));
        let ours = |request: &&Request| request.resource != "leases";
        let own = writes.iter().filter(ours).filter(|request| request.agent.contains(&replica));
        own.map(|request| (request.code, request.uri.clone())).collect::<Vec<_>>()
    };
    assert_eq!(writes(&plane.audit().rewind(), &second), []);

    first.freeze();
    version("4.20.4");
    let audit = plane.audit();
    first.thaw();
    first.wait_for_log("joins again");
    server.publish(&Catalog::of(&Bundle::chain("a", &["1.0.0", "2.0.0"])));
    namespace.wait_installed("a", "a.v2.0.0");
    // A request that was being sent when the process froze arrives late, and its precondition then fails.
    let late = writes(&audit, &first);
    assert!(late.iter().all(|(code, _)| *code >= 400), "{late:?}");
    assert_ne!(writes(&audit, &second), []);

    for towline in [&first, &second] {
        assert_eq!(towline.terminate().code(), Some(0));
    }
    let leases = plane.within("kube-system").select("Lease", "towline.dev/replica-of");
    assert!(leases.is_empty(), "{leases:?}");
}

pub(crate) fn cluster_operator_crd() -> Value {
    let mut crd = crd("config.openshift.io", "ClusterOperator");
    crd["spec"]["scope"] = "Cluster".into();
    crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    crd
}

/// Lets the account `scraper` of this namespace get `/metrics`.
pub(crate) fn allow_scraping(api: &Api, namespace: &str) {
    api.apply(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "scrape"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "system:monitoring"},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": "scraper"}],
    }));
}

pub(crate) fn token_of_new_account(api: &Api) -> String {
    api.apply(
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "scraper"}}),
    );
    let path = format!("{}/token", api.path("ServiceAccount", "scraper"));
    text(
        &api.request("POST", &path, "application/json", &json!({"spec": {}})).unwrap(),
        "/status/token",
    )
    .to_owned()
}

#[test]
fn metrics_off_loopback_need_a_token_unless_olms_flags_are_given() {
    let fleet = Fleet::take("metrics");
    let start = |more: &[&str]| {
        let towline = Towline::run_with(fleet.management, |run| {
            fleet.flags(run.args(["--http-listen", "[::]:0"]).args(more))
        });
        (towline.http().port(), towline)
    };
    let status = |port: u16, path: &str, flags: &[&str]| {
        let mut curl = command("curl");
        curl.args(["-s", "-o", "/dev/null", "-w", "%{http_code}"]).args(flags);
        succeed(curl.arg(format!("http://127.0.0.1:{port}{path}")))
    };
    let (port, _guarded) = start(&[]);
    let bearer = format!("Authorization: Bearer {}", token_of_new_account(&fleet.home));
    assert_eq!(status(port, "/healthz", &[]), "200");
    assert_eq!(status(port, "/metrics", &[]), "401");
    assert_eq!(status(port, "/metrics", &["-H", &bearer]), "403");
    allow_scraping(fleet.management, &fleet.name);
    eventually_eq("200", || status(port, "/metrics", &["-H", &bearer]));

    let (port, _as_olm) = start(&["--interval", "15m"]);
    assert_eq!(status(port, "/metrics", &[]), "200");
}

#[test]
fn the_charts_listen_address_serves_both_ip_families() {
    let fleet = Fleet::take("families");
    let services = Towline::services(fleet.management, |command| {
        command.args(["--listen", "[::]:0", "--http-listen", "[::]:0"]);
        fleet.flags(command.env("TOWLINE_ADVERTISE", "::1"));
    });
    for service in &services {
        for host in ["127.0.0.1", "[::1]"] {
            let address = format!("{host}:{}", service.http().port()).parse().unwrap();
            service.wait_until("readiness", || http_get(address, "/readyz"));
        }
    }
    // The Guest's status is written only once the other services have reached the gate.
    fleet.add_guest(0, "acme", |_| {});
    fleet.home.wait_condition("Guest", "acme", "Ready", "True");
    let check = crate::fleet::cli(fleet.management, &["check", "--towline-namespace", &fleet.name]);
    assert!(check.code == 0 && check.stdout.contains("[::1]:"), "{check:?}");
}

#[test]
fn it_logs_json_and_serves_health_and_reflection() {
    let towline = &shared().towline;
    let call = |method: &str| {
        succeed(crate::grpc::grpcurl(&towline.caller()).args([&towline.grpc().to_string(), method]))
    };
    assert!(call("grpc.health.v1.Health/Check").contains("SERVING"));
    let services = call("list");
    for service in ["Catalogs", "Gate", "Installs"] {
        assert!(services.contains(&format!("towline.v1.{service}")), "{services}");
    }
    assert!(!services.contains("api.Registry"), "only what this port serves: {services}");
    let first: Value = serde_json::from_str(towline.log().lines().next().unwrap()).unwrap();
    let shape: String =
        text(&first, "/time").chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    assert_eq!(shape, "0000-00-00T00:00:00.000Z");
}

#[test]
fn bad_settings_stop_it_with_the_key_and_the_mend() {
    let kubeconfig = shared().kubeconfig();
    for (flags, expected) in [
        (["--set", "gate.guest_concurency=3"], "guest_concurency"),
        (["--set", "gate.guest_concurrency=0"], "guest_concurrency"),
        (["--listen", "0.0.0.0:0"], "advertise"),
        (["--set", "tls.insecure=true"], "insecure"),
        (["--set", "tls.dir=absent"], "absent/tls.crt"),
        (["--config", "absent.toml"], "absent.toml"),
    ] {
        let output = capture(towline().arg("run").arg("--kubeconfig").arg(&kubeconfig).args(flags));
        assert!(output.code == 1 && output.stderr.contains(expected), "{}", output.stderr);
    }
}
