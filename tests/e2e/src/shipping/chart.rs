//! What the chart renders. `rights.rs` and `helm.rs` run it.

use towline_testbed::prelude::*;

fn helm() -> std::process::Command {
    let mut helm = command("helm");
    helm.args(["template", "towline", "-n", "towline"]).arg(repository("deploy/helm/towline"));
    helm
}

/// The objects for a file of values.
pub(crate) fn render_file(values: &Value) -> Vec<Value> {
    parse_yaml(&succeed(
        helm().arg("-f").arg(write(scratch("values").join("values.json"), values.to_string())),
    ))
}

fn template(values: &[&str]) -> Output {
    capture(helm().args(values.iter().flat_map(|value| ["--set", value])))
}

pub(crate) fn render(values: &[&str]) -> Vec<Value> {
    let output = template(values);
    assert_eq!(output.code, 0, "{}", output.stderr);
    parse_yaml(&output.stdout)
}

pub(super) fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

#[test]
fn the_charts_crds_are_those_of_our_types() {
    let objects = render(&[]);
    let ours = parse_yaml(&succeed(towline().arg("crds")));
    let charts = of_kind(&objects, "CustomResourceDefinition");
    assert_eq!(charts.len(), ours.len(), "run `make generate`");
    // Helm writes a bound of 1.0 as 1.
    let spec = |crd: &Value| crd["spec"].to_string().replace(".0,", ",");
    for crd in charts {
        assert!(ours.iter().any(|object| spec(object) == spec(crd)), "run `make generate`");
        assert_eq!(crd["metadata"]["annotations"]["helm.sh/resource-policy"], "keep");
    }
}

#[test]
fn only_packageserver_may_read_the_catalogs_of_every_namespace() {
    let admitted = |values: &[&str]| {
        let objects = render(values);
        let policies = of_kind(&objects, "NetworkPolicy").into_iter();
        let mut rules = policies.flat_map(|policy| policy["spec"]["ingress"].as_array().unwrap());
        rules.find(|rule| rule["ports"][0]["port"] == "registry").unwrap()["from"].clone()
    };
    let packageserver = |namespace| {
        json!({
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "podSelector": {"matchLabels": {"app": "packageserver"}},
        })
    };
    assert_eq!(
        admitted(&[]),
        json!(["olm", "openshift-operator-lifecycle-manager"].map(packageserver))
    );
    assert_eq!(
        admitted(&["networkPolicy.packageserverFrom[0].ipBlock.cidr=192.0.2.0/24"]),
        json!([{"ipBlock": {"cidr": "192.0.2.0/24"}}])
    );
}

#[test]
fn a_mistyped_value_is_refused() {
    for (value, named) in [("flet.enabled=true", "flet"), ("tls.mode=none", "mode")] {
        let output = template(&[value]);
        assert!(output.code != 0 && output.stderr.contains(named), "{output:?}");
    }
}

#[test]
fn a_changed_registry_file_restarts_only_the_catalog_service() {
    let templates = |ca: &str| {
        let objects = render_file(&json!({"registries": {"ca": ca}}));
        of_kind(&objects, "Deployment")
            .iter()
            .map(|found| found["spec"]["template"].clone())
            .collect::<Vec<_>>()
    };
    let changed =
        templates("one").into_iter().zip(templates("two")).filter(|(one, two)| one != two);
    let changed: Vec<_> =
        changed.map(|(pod, _)| pod["spec"]["containers"][0]["name"].clone()).collect();
    assert_eq!(changed, ["catalog-registry-proxy"]);
    let twice =
        template(&["registries.blocked={a.test}", "settings.catalog.registries.blocked={b.test}"]);
    assert!(twice.stderr.contains("keep one"), "{twice:?}");
}

#[test]
fn the_chart_renders_no_key_and_the_same_objects_each_time() {
    let objects = render(&[]);
    let secrets = of_kind(&objects, "Secret");
    assert!(secrets.len() == 5 && secrets.iter().all(|secret| secret["data"].is_null()));
    assert_eq!(objects, render(&[]));
}

#[test]
fn cert_manager_issues_every_certificate_that_a_pod_mounts() {
    let objects = render(&["tls.mode=certManager"]);
    assert!(of_kind(&objects, "Secret").is_empty());
    let (certificates, deployments) =
        (of_kind(&objects, "Certificate"), of_kind(&objects, "Deployment"));
    assert_eq!(deployments.len(), SERVICES.len());
    for deployment in deployments {
        let pod = &deployment["spec"]["template"]["spec"];
        let secret = &pod["volumes"][1]["secret"]["secretName"];
        let certificate = certificates
            .iter()
            .find(|certificate| certificate["spec"]["secretName"] == *secret)
            .unwrap();
        assert_eq!(certificate["spec"]["dnsNames"][0], pod["containers"][0]["name"]);
    }
}

#[test]
fn services_listen_in_both_ip_families_or_where_the_settings_say() {
    let chosen = ["settings.listen=0.0.0.0:7000", "settings.http.listen=0.0.0.0:7001"];
    for (values, host, ports) in
        [(&[][..], "[::]", [50051, 8080]), (&chosen, "0.0.0.0", [7000, 7001])]
    {
        let objects = render(values);
        let settings = of_kind(&objects, "ConfigMap")
            .into_iter()
            .find_map(|map| map["data"]["towline.toml"].as_str())
            .unwrap();
        for (index, port) in ports.into_iter().enumerate() {
            assert!(settings.contains(&format!("listen = \"{host}:{port}\"")), "{settings}");
            for deployment in of_kind(&objects, "Deployment") {
                let container = &deployment["spec"]["template"]["spec"]["containers"][0];
                assert_eq!(container["ports"][index]["containerPort"], port);
            }
        }
    }
}

#[test]
fn the_service_monitor_sends_the_token_of_an_account_that_may_only_get_metrics() {
    let objects = render(&["monitoring.serviceMonitor.enabled=true"]);
    let named = |kind: &str, name: &Value| {
        *of_kind(&objects, kind).iter().find(|object| object["metadata"]["name"] == *name).unwrap()
    };
    let endpoint = &of_kind(&objects, "ServiceMonitor")[0]["spec"]["endpoints"][0];
    let secret = named("Secret", &endpoint["authorization"]["credentials"]["name"]);
    let account = &secret["metadata"]["annotations"]["kubernetes.io/service-account.name"];
    named("ServiceAccount", account);
    let bindings = of_kind(&objects, "ClusterRoleBinding");
    let binding =
        bindings.iter().find(|binding| binding["subjects"][0]["name"] == *account).unwrap();
    let rules = &named("ClusterRole", &binding["roleRef"]["name"])["rules"];
    assert_eq!(*rules, json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]));
}

#[test]
fn monitoring_objects_carry_the_alerts_and_dashboards() {
    let objects = render(&[
        "monitoring.serviceMonitor.enabled=true",
        "monitoring.rules.enabled=true",
        "monitoring.rules.runbookURL=https://wiki.example/towline",
        "monitoring.dashboards.enabled=true",
    ]);
    assert_eq!(of_kind(&objects, "ServiceMonitor").len(), 1);
    let rules = &of_kind(&objects, "PrometheusRule")[0]["spec"];
    let link = text(rules, "/groups/0/rules/0/annotations/runbook_url");
    assert!(link.starts_with("https://wiki.example/towline#"), "{link}");
    let maps = of_kind(&objects, "ConfigMap");
    let map = maps.iter().find(|map| map["metadata"]["name"] == "towline-dashboards").unwrap();
    let files = std::fs::read_dir(repository("deploy/dashboards")).unwrap().flatten();
    let files =
        files.filter(|file| file.path().extension().is_some_and(|extension| extension == "json"));
    assert_eq!(map["data"].as_object().unwrap().len(), files.count());
}
