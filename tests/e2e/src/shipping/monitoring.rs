//! The dashboards and alerts, against a real Prometheus.

use std::fmt::Write;
use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;

use towline_testbed::prelude::*;

use crate::nodepool::fixture::{Releases, Site, example, install_crds};

const DASHBOARDS: [&str; 5] = ["fleet", "catalogs", "installs", "node-config", "gate"];

fn dashboard(name: &str) -> Value {
    let file = fs::read(repository(&format!("deploy/dashboards/{name}.json"))).unwrap();
    serde_json::from_slice(&file).unwrap()
}

fn alerts() -> Vec<Value> {
    let mut file = read_yaml(repository("deploy/alerts/alerts.yaml")).remove(0);
    serde_json::from_value(file["groups"][0]["rules"].take()).unwrap()
}

#[test]
fn the_dashboards_are_what_their_source_makes() {
    for name in DASHBOARDS {
        let mut jq = command("jq");
        jq.args(["-n", "--arg", "name", name, "-f"]).arg(repository("deploy/dashboards.jq"));
        assert!(capture(&mut jq).json() == dashboard(name), "{name}: run `make generate`");
    }
}

#[test]
fn each_alert_fires_and_links_to_the_runbook() {
    let file = repository("deploy/alerts/tests.yaml");
    succeed(command("promtool").args(["test", "rules"]).arg(&file));
    let cases = read_yaml(file).remove(0);
    let checks = cases["tests"].as_array().unwrap().iter().map(|case| &case["alert_rule_test"][1]);
    let fired: Vec<_> = checks.filter(|check| check["exp_alerts"][0].is_object()).collect();
    let runbook = fs::read_to_string(repository("docs/runbook.md")).unwrap();
    for alert in alerts() {
        let name = text(&alert, "/alert");
        assert!(fired.iter().any(|check| check["alertname"] == name), "no case fires {name}");
        assert!(runbook.contains(&format!("\n## {name}\n")), "the runbook lacks {name}");
        let link = format!("docs/runbook.md#{}", name.to_lowercase());
        assert_eq!(alert["annotations"]["runbook_url"], link);
    }
}

struct Prometheus {
    address: SocketAddr,
    _process: Process,
}

impl Prometheus {
    fn scrape(services: &[Towline; 4]) -> Self {
        let jobs = SERVICES.iter().zip(services).map(|(name, service)| {
            json!({"job_name": name, "static_configs": [{"targets": [service.http()]}]})
        });
        let config =
            json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs.collect::<Value>()});
        let (dir, address) = (scratch("prometheus"), free_address());
        write(dir.join("prometheus.yml"), config.to_string());
        let mut prometheus = command("prometheus");
        prometheus
            .current_dir(dir)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        prometheus.arg(format!("--web.listen-address={address}"));
        Self { address, _process: Process::spawn("prometheus", prometheus) }
    }

    /// Whether a dashboard's query gives a number, with every guest selected.
    fn has_data(&self, query: &str) -> bool {
        let query = query.replace("$guest", ".*").replace("$__rate_interval", "10m");
        let mut path = "/api/v1/query?query=".to_owned();
        query.bytes().for_each(|byte| write!(path, "%{byte:02X}").unwrap());
        let reply = http_get(self.address, &path).unwrap_or_default();
        let reply: Value = serde_json::from_str(&reply).unwrap_or_default();
        reply["data"]["result"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|series| series["value"][1] != "NaN")
    }

    #[track_caller]
    fn wait_for(&self, queries: &[String]) {
        let mut empty = queries.to_vec();
        eventually_eq(Vec::<String>::new(), || {
            empty.retain(|query| !self.has_data(query));
            empty.clone()
        });
    }
}

fn ours(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "towline.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Two Guests: the management cluster itself, and an empty cluster whose proxy is dead.
fn add_guests(home: &Api, planes: [(&str, &ControlPlane, String); 2]) {
    for (name, plane, proxy) in planes {
        let data = json!({"kubeconfig": plane.kubeconfig_text("towline", &format!("https://{}", plane.address))});
        home.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}));
        let secret = json!({"name": name, "key": "kubeconfig"});
        home.apply(ours(
            "Guest",
            name,
            &json!({"kubeconfigSecretRef": secret, "proxy": {"url": proxy}, "runOperators": true}),
        ));
    }
}

#[test]
fn every_dashboard_query_has_data_after_a_run_with_failures() {
    let (plane, empty, proxy) =
        (ControlPlane::start(), ControlPlane::bare(), Arc::new(Proxy::socks5()));
    plane.install_towline_crds();
    install_crds(&plane);
    let services = Towline::services(&plane, |run| _ = run.arg("--fleet"));
    let prometheus = Prometheus::scrape(&services);
    let dead = format!("socks5://{}", free_address());
    add_guests(
        &plane.within("olm"),
        [("good", &plane, proxy.url.clone()), ("cut-off", &empty, dead)],
    );
    let freeze =
        json!({"start": "2020-01-01T00:00:00Z", "end": "2120-01-01T00:00:00Z", "reason": "test"});
    let frozen =
        json!({"guestSelector": {}, "packages": [{"name": "frozen"}], "freezes": [freeze]});
    plane.apply(ours("UpgradePolicy", "frozen", &frozen));
    let subscription = json!({"spec": {"name": "a", "source": "catalog"}});
    let unselected = json!({"guestSelector": {"matchLabels": {"no": "guest"}}, "namespace": {"name": "a"}, "subscription": subscription});
    plane.apply(ours("FleetSubscription", "a", &unselected));

    let catalog = |versions: &[&str]| {
        let missing = format!("{}/missing:1", free_address());
        let others = [Bundle::new("unpulled", "1.0.0").image(&missing)];
        Catalog::of(
            &[Bundle::chain("a", versions), Bundle::chain("frozen", versions), others.into()]
                .concat(),
        )
    };
    let ns = Namespace::new(&plane, "busy").behind(&proxy);
    let server = ns.serve(&catalog(&["1.0.0"]));
    for package in ["a", "frozen", "unpulled", "mistyped"] {
        ns.subscribe(package);
    }
    // This has its own namespace, since one Manual Subscription makes a shared plan wait.
    let careful = Namespace::new(&plane, "careful").behind(&proxy);
    let _manual = careful.serve(&Catalog::of(&[Bundle::new("manual", "1.0.0")]));
    careful.subscribe_with("manual", json!({"installPlanApproval": "Manual"}));
    let lost = Namespace::new(&plane, "lost");
    lost.catalog_source("gone", json!({"sourceType": "grpc", "address": "gone.lost.svc:50051"}));

    let releases = Releases::shared();
    let pool = |name, release: &str| {
        Site::of(
            &plane,
            name,
            example(&json!({})),
            &releases.image(release),
            &releases.pull_secret(),
        )
    };
    let (site, _broken) = (pool("pools", "4.20.3"), pool("broken", "0.0.0"));
    site.api.wait_condition("NodeConfig", "workers", "Ready", "True");
    site.api.patch("NodeConfig", "workers", json!({"spec": {"mode": "Publish"}}));

    // A rate needs a change between two scrapes.
    ns.wait_installed("frozen", "frozen.v1.0.0");
    prometheus.wait_for(&[
        "towline_catalog_load_duration_seconds_count".into(),
        "towline_plan_steps_total".into(),
    ]);
    server.publish(&catalog(&["1.0.0", "2.0.0"]));
    ns.wait_installed("a", "a.v2.0.0");

    let panels =
        DASHBOARDS.map(|name| dashboard(name)["panels"].as_array().unwrap().clone()).concat();
    let queries = panels.iter().map(|panel| text(panel, "/targets/0/expr").to_owned());
    let (without_gate, mut with_gate): (Vec<_>, Vec<_>) =
        queries.partition(|query| query.contains("ungated"));
    // `promtool` feeds the alerts made-up series, so here they meet the real names and labels.
    let firing = ["GuestNotReady", "CatalogFailing", "SubscriptionFailed", "NodePoolFailed"];
    let fires = |alert: &Value| firing.iter().any(|name| text(alert, "/alert").ends_with(name));
    with_gate.extend(alerts().into_iter().filter(fires).map(|alert| text(&alert, "/expr").into()));
    prometheus.wait_for(&with_gate);
    services[3].kill();
    ns.subscribe("another-typo");
    prometheus.wait_for(&without_gate);
}
