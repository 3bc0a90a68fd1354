//! Certificates, webhooks and aggregated APIs.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

/// Adds a webhook that validates the objects of an API group.
pub(crate) fn with_webhook(bundle: Bundle, group: &str) -> Bundle {
    let rules = json!([{"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["*"]}]);
    add_webhook(
        bundle,
        json!({"type": "ValidatingAdmissionWebhook", "generateName": format!("validate.{group}"), "rules": rules}),
    )
}

fn add_webhook(bundle: Bundle, mut webhook: Value) -> Bundle {
    bundle.edit_csv(|csv| {
        webhook["deploymentName"] =
            csv["spec"]["install"]["spec"]["deployments"][0]["name"].clone();
        (webhook["sideEffects"], webhook["admissionReviewVersions"], webhook["targetPort"]) =
            ("None".into(), json!(["v1"]), 9443.into());
        let earlier = csv["spec"]["webhookdefinitions"].as_array().cloned().unwrap_or_default();
        csv["spec"]["webhookdefinitions"] = earlier.into_iter().chain([webhook]).collect();
    })
}

/// Adds a webhook that converts the Things of an API group, for which the operator must serve all namespaces.
pub(super) fn with_conversion(bundle: Bundle, group: &str) -> Bundle {
    let webhook = json!({"type": "ConversionWebhook", "generateName": format!("convert.{group}"), "conversionCRDs": [format!("things.{group}")]});
    add_webhook(bundle, webhook).edit_csv(|csv| {
        csv["spec"]["installModes"] = json!([{"type": "AllNamespaces", "supported": true}])
    })
}

/// Puts a certificate of this age in the place of a Deployment's own, and returns the Secret's data.
pub(crate) fn age_certificate(ns: &Namespace, deployment: &str, age: Duration) -> Value {
    let (service, issued) = (format!("{deployment}-service"), jiff::Timestamp::now() - age);
    let data =
        towline_operators::certificate::issue(&service, &ns.name, None, issued).unwrap().data;
    ns.patch("Secret", &format!("{service}-cert"), json!({"data": data}));
    data
}

fn file(data: &Value, key: &str) -> std::path::PathBuf {
    write(
        scratch("certificate").join(key),
        BASE64_STANDARD.decode(data[key].as_str().unwrap()).unwrap(),
    )
}

fn trusted(ns: &Namespace, csv: &str) -> Value {
    let configurations = ns.select(
        "ValidatingWebhookConfiguration",
        &format!("olm.owner={csv},olm.owner.namespace={}", ns.name),
    );
    configurations
        .first()
        .map(|found| found["webhooks"][0]["clientConfig"]["caBundle"].clone())
        .unwrap_or_default()
}

/// Report 7.
#[test]
fn a_certificate_is_replaced_early_and_both_are_trusted_before_any_pod_has_the_new_one() {
    let (ns, csv) = (running().namespace("rotate"), "rotate.v1.0.0");
    let _server = install(&ns, &with_webhook(Bundle::new("rotate", "1.0.0"), "rotate.test"));
    let young = age_certificate(&ns, "rotate", Duration::from_hours(690 * 24));
    eventually_eq(young["olmCAKey"].clone(), || trusted(&ns, csv));
    let soon = (jiff::Timestamp::now() + Duration::from_hours(11 * 24)).to_string();
    let before = ns.wait(CSV, csv, |now| text(now, "/status/certsRotateAt") < &*soon);
    assert_eq!(ns.get("Secret", "rotate-service-cert")["data"], young);

    let (audit, old) =
        (running().audit(), age_certificate(&ns, "rotate", Duration::from_hours(710 * 24)));
    let secret = ns.wait("Secret", "rotate-service-cert", |secret| secret["data"] != old);
    let new = &secret["data"];
    assert_eq!(trusted(&ns, csv), new["olmCAKey"]);
    ns.wait("Deployment", "rotate", |live| {
        live["spec"]["template"]["metadata"]["annotations"]["olmcahash"]
            == secret["metadata"]["annotations"]["olmcahash"]
    });
    ns.wait(CSV, csv, |now| {
        text(now, "/status/certsRotateAt") > text(&before, "/status/certsRotateAt")
    });
    let written: Vec<_> = audit
        .writes_by("towline")
        .into_iter()
        .filter(|write| !write.uri.contains("dryRun"))
        .filter(|write| {
            write.name.starts_with("rotate-service") || write.name.contains("rotate.test")
        })
        .collect();
    assert_eq!(
        written.iter().map(|write| &*write.resource).collect::<Vec<_>>(),
        ["validatingwebhookconfigurations", "secrets"]
    );
    for data in [&old, new] {
        let mut verify = command("openssl");
        verify.args([
            "verify",
            "-verify_hostname",
            &format!("rotate-service.{}.svc", ns.name),
            "-CAfile",
        ]);
        succeed(verify.arg(file(new, "olmCAKey")).arg(file(data, "tls.crt")));
    }
    assert!(
        succeed(
            command("openssl").args(["ec", "-text", "-noout", "-in"]).arg(file(new, "tls.key"))
        )
        .contains("P-256")
    );
}

/// Reports 8 and 9.
#[test]
fn an_upgrade_rolls_pods_once_and_conversion_lasts_as_long_as_its_webhook() {
    let (ns, crd) = (running().empty_namespace("convert"), "things.convert.test");
    ns.operator_group(json!({}));
    let plain: Vec<_> = Bundle::chain("convert", &["1.0.0", "2.0.0", "3.0.0", "4.0.0"])
        .into_iter()
        .map(|bundle| bundle.owns("convert.test", "Thing"))
        .collect();
    let mut chain: Vec<_> =
        plain.iter().map(|bundle| with_conversion(bundle.clone(), "convert.test")).collect();
    chain[2] = plain[2].clone();
    let server = install(&ns, &chain[0]);
    let conversion = || ns.get(CRD, crd)["spec"]["conversion"].take();
    let upgrade = |to: usize| {
        server.publish(&Catalog::of(&chain[..=to]));
        ns.wait_installed("convert", &chain[to].name());
        ns.wait_gone(CSV, &chain[to - 1].name());
    };
    let (before, secret, audit) =
        (conversion(), ns.get("Secret", "convert-service-cert"), running().audit());
    assert_eq!(before["webhook"]["clientConfig"]["caBundle"], secret["data"]["olmCAKey"]);
    let generation = ns.get(CRD, crd)["metadata"]["generation"].take();
    upgrade(1);
    eventually("the count of upgrades", || {
        let is_counted =
            |line: &str| line.starts_with("csv_upgrade_count") && !line.ends_with(" 0");
        running().towline.metrics().lines().any(is_counted).then_some(())
    });
    consistently(QUIET, "the certificate stays", || {
        ns.get("Secret", "convert-service-cert")["data"] == secret["data"]
    });
    assert_eq!((conversion(), &ns.get(CRD, crd)["metadata"]["generation"]), (before, &generation));
    assert_eq!(
        audit
            .writes_by("towline")
            .iter()
            .filter(|write| write.namespace == ns.name
                && write.resource == "deployments"
                && write.code < 300)
            .count(),
        1
    );

    // A duplicate that never ran takes nothing with it.
    apply_by_hand(
        &ns,
        &without_permissions(chain[1].clone()).edit_csv(|csv| {
            (csv["metadata"]["name"], csv["spec"]["replaces"]) = ("duplicate".into(), "".into())
        }),
    );
    wait_state(&ns, "duplicate", "Failed", "OwnerConflict", crd);
    let binding = || ns.get("ClusterRoleBinding", "convert-service-system:auth-delegator");
    let before = binding();
    ns.delete(CSV, "duplicate");
    ns.wait_gone(CSV, "duplicate");
    assert_eq!((&ns.get(CRD, crd)["metadata"]["generation"], binding()), (&generation, before));

    upgrade(2);
    assert_eq!(conversion(), json!({"strategy": "None"}));
    ns.wait_gone("ClusterRoleBinding", "convert-service-system:auth-delegator");
    upgrade(3);
    assert_eq!(conversion()["strategy"], "Webhook");
    ns.delete("Subscription", "convert");
    ns.delete(CSV, &chain[3].name());
    ns.wait_gone(CSV, &chain[3].name());
    assert_eq!(conversion(), json!({"strategy": "None"}));
}

#[test]
fn a_dropped_conversion_ends_before_the_new_pods_are_ready() {
    let ns = running().empty_namespace("dropped");
    ns.operator_group(json!({}));
    let chain: Vec<_> = Bundle::chain("dropped", &["1.0.0", "2.0.0"])
        .into_iter()
        .map(|bundle| without_permissions(bundle.owns("dropped.test", "Thing")))
        .collect();
    apply_by_hand(&ns, &with_conversion(chain[0].clone(), "dropped.test"));
    wait_succeeded(&ns, "dropped.v1.0.0");
    let subscription =
        json!({"config": {"annotations": {FakeKubelet::PHASE: "Installing"}}, "source": "absent"});
    ns.subscribe_with("dropped", subscription);
    let properties = json!({"properties": [{"type": "olm.package", "value": {"packageName": "dropped", "version": "2.0.0"}}]});
    apply_by_hand(
        &ns,
        &chain[1].clone().annotation("operatorframework.io/properties", &properties.to_string()),
    );
    wait_state(&ns, "dropped.v2.0.0", "Installing", "InstallWaiting", "not available");
    assert_eq!(
        ns.get(CRD, "things.dropped.test")["spec"]["conversion"],
        json!({"strategy": "None"})
    );
}

#[test]
fn a_deleted_csv_leaves_a_conversion_that_points_elsewhere() {
    let ns = running().empty_namespace("elsewhere");
    let mut crd = crd("elsewhere.test", "Thing");
    let client =
        json!({"service": {"namespace": "other", "name": "elsewhere-service", "port": 443}});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}});
    apply_by_hand(
        &ns,
        &with_conversion(Bundle::new("elsewhere", "1.0.0").owns_crd(crd.clone()), "elsewhere.test"),
    );
    wait_state(&ns, "elsewhere.v1.0.0", "Failed", "NoOperatorGroup", "");
    ns.delete(CSV, "elsewhere.v1.0.0");
    ns.wait_gone(CSV, "elsewhere.v1.0.0");
    assert_eq!(
        ns.get(CRD, "things.elsewhere.test")["spec"]["conversion"],
        crd["spec"]["conversion"]
    );
}

/// Report 6.
#[test]
fn installations_share_the_bindings_whose_names_omit_the_namespace() {
    let (bundle, name) = (
        with_webhook(Bundle::new("share", "1.0.0"), "share.test"),
        "share-service-system:auth-delegator",
    );
    let [one, other] = ["one", "other"].map(|label| running().namespace(label));
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "system:auth-delegator"});
    let subjects = json!([{"kind": "ServiceAccount", "namespace": "users-own", "name": "a"}]);
    one.apply(object(
        "rbac.authorization.k8s.io/v1",
        "ClusterRoleBinding",
        name,
        json!({"roleRef": role, "subjects": subjects}),
    ));
    let _servers = [install(&one, &bundle), install(&other, &bundle)];
    let bound = || {
        one.get("ClusterRoleBinding", name)["subjects"]
            .as_array()
            .unwrap()
            .iter()
            .map(|subject| subject["namespace"].clone())
            .collect::<Value>()
    };
    assert_eq!(bound(), json!(["users-own", one.name, other.name]));
    assert_eq!(one.get("ClusterRoleBinding", name)["metadata"]["labels"]["olm.managed"], "true");
    for (ns, left) in [(&one, json!(["users-own", other.name])), (&other, json!(["users-own"]))] {
        ns.delete("Subscription", "share");
        ns.delete(CSV, &bundle.name());
        ns.wait_gone(CSV, &bundle.name());
        assert_eq!((bound(), trusted(ns, &bundle.name())), (left, Value::Null));
    }
}

/// Answers for the aggregated API of a Deployment, with the certificate that was made for it.
pub(super) fn serve_api(
    ns: &Namespace,
    deployment: &str,
    port: u16,
    api_version: &str,
    kind: &str,
) -> Process {
    let name = format!("{deployment}-service");
    let (data, service) = (
        ns.wait("Secret", &format!("{name}-cert"), |_| true)["data"].take(),
        ns.wait("Service", &name, |_| true),
    );
    let both = ["tls.crt", "tls.key"]
        .map(|key| std::fs::read_to_string(file(&data, key)).unwrap())
        .concat();
    let resource = json!({"name": format!("{}s", kind.to_lowercase()), "singularName": "", "kind": kind, "namespaced": true, "verbs": ["get"]});
    let (dir, listed) = (
        scratch("aggregated"),
        json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": [resource]}),
    );
    write(dir.join("both.pem"), both);
    write(dir.join("listed.json"), listed.to_string());
    let config = format!(
        "frontend api\n mode http\n timeout client 1m\n bind {}:{port} ssl crt both.pem\n \
         http-request return content-type application/json file listed.json if {{ path /apis/{api_version} }}\n http-request return status 404\n",
        text(&service, "/spec/clusterIP")
    );
    let mut haproxy = command("haproxy");
    haproxy.current_dir(&dir).args(["-db", "-f"]).arg(write(dir.join("haproxy.cfg"), config));
    let haproxy = Process::spawn("haproxy", haproxy);
    haproxy.wait_for_port(format!("{}:{port}", text(&service, "/spec/clusterIP")).parse().unwrap());
    // The API server requires an endpoint, and then dials the cluster IP, which is on loopback.
    let slice = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": name}}, "addressType": "IPv4",
        "endpoints": [{"addresses": ["192.0.2.1"], "conditions": {"ready": true}}], "ports": [{"name": port.to_string(), "port": port}],
    });
    ns.apply(object("discovery.k8s.io/v1", "EndpointSlice", &name, slice));
    haproxy
}

#[test]
fn an_aggregated_api_must_answer_takes_no_other_and_goes_even_without_the_finalizer() {
    // An APIService that does not answer would hold up the garbage collector of the shared cluster.
    let cluster = Cluster::on(plane(), |_| {});
    let ns = cluster.namespace("aggregated");
    let bundle = |package: &str, group: &str| {
        let api = json!([{"name": "readings", "group": group, "version": "v1", "kind": "Reading", "deploymentName": package, "containerPort": 5443}]);
        without_permissions(Bundle::new(package, "1.0.0"))
            .edit_csv(|csv| csv["spec"]["apiservicedefinitions"]["owned"] = api)
    };
    apply_by_hand(&ns, &bundle("thief", "apps"));
    wait_state(&ns, "thief.v1.0.0", "Failed", "OwnerConflict", "APIService v1.apps exists");
    apply_by_hand(&ns, &bundle("a", "aggregated.test"));
    wait_state(
        &ns,
        "a.v1.0.0",
        "Installing",
        "InstallWaiting",
        "waiting for APIService v1.aggregated.test to become available",
    );
    let _server = serve_api(&ns, "a", 5443, "aggregated.test/v1", "Reading");
    wait_succeeded(&ns, "a.v1.0.0");

    assert!(cluster.towline.terminate().success());
    ns.patch(CSV, "a.v1.0.0", json!({"metadata": {"finalizers": null}}));
    ns.delete(CSV, "a.v1.0.0");
    cluster.towline.restart();
    cluster.wait_gone("APIService", "v1.aggregated.test");
    assert_eq!(ns.find("Deployment", "thief"), None);
}
