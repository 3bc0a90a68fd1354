//! Taking operators over from olm-operator, and giving them back.

use std::collections::BTreeMap;

use super::*;
use crate::fleet::hosted::olm_operator;
use crate::plans::interop::peer;

#[test]
fn nothing_is_run_while_an_olm_operator_has_pods() {
    let (plane, chain) = (plane(), Bundle::chain("a", &["1.0.0", "2.0.0"]));
    let olm = plane.within("olm");
    olm.apply(olm_operator(1));
    let cluster = Cluster::on(plane, |_| {});
    let ns = cluster.namespace("guarded");
    let waits = || {
        eventually("towline status", || {
            crate::fleet::cli(&cluster, &["status"]).stdout.find("olm/olm-operator has pods")
        })
    };
    apply_by_hand(&ns, &without_permissions(chain[0].clone()));
    waits();
    consistently(QUIET, "no status", || {
        ns.get("OperatorGroup", "group")["status"].is_null()
            && ns.get(CSV, "a.v1.0.0")["status"].is_null()
    });
    olm.delete("Deployment", "olm-operator");
    wait_succeeded(&ns, "a.v1.0.0");

    olm.apply(olm_operator(1));
    waits();
    apply_by_hand(&ns, &without_permissions(chain[1].clone()));
    consistently(QUIET, "no status", || ns.get(CSV, "a.v2.0.0")["status"].is_null());
    olm.delete("Deployment", "olm-operator");
    wait_succeeded(&ns, "a.v2.0.0");
}

#[test]
fn a_guest_is_told_what_would_differ_and_its_deployments_are_adopted_as_they_are() {
    let (fleet, guest) = (Fleet::take("run-operators"), plane());
    let (_towline, ns) = (fleet.run(), Namespace::new(&guest, "team"));
    fleet.kubeconfig(
        "acme",
        &guest.kubeconfig_text("towline", &format!("https://{}", guest.address)),
    );
    let set = |mode: &str, runs: bool| {
        let spec = json!({"kubeconfigSecretRef": {"name": "acme"}, "mode": mode, "runOperators": runs, "yieldToOlm": true});
        let written = fleet.home.apply(object(
            "towline.dev/v1alpha1",
            "Guest",
            "acme",
            json!({"spec": spec}),
        ));
        fleet.home.wait_field(
            "Guest",
            "acme",
            "/status/observedGeneration",
            written["metadata"]["generation"].clone(),
        );
    };
    let findings = |words: &str| {
        fleet
            .home
            .wait("Guest", "acme", |guest| guest["status"]["findings"].to_string().contains(words))
    };
    apply_by_hand(&ns, &without_permissions(Bundle::new("a", "1.0.0")));
    set("Manage", false);
    assert_eq!(ns.get(CSV, "a.v1.0.0")["status"], Value::Null);
    set("Manage", true);
    wait_succeeded(&ns, "a.v1.0.0");
    set("Observe", true);
    findings("1 running CSVs were compared with what Towline would write, with 0 findings");

    // Each of these would disturb the operator, and is reported for as long as it stands.
    let webhook =
        serving::with_webhook(Bundle::new("a", "1.0.0"), "swap.test").write(&scratch("bundle"));
    let webhook = read_yaml(webhook.join("manifests")).remove(0)["spec"].take();
    let strategy = |name: &str| json!({"install": {"strategy": name}});
    let (secured, plain) = (
        json!({"webhookdefinitions": webhook["webhookdefinitions"]}),
        json!({"webhookdefinitions": null}),
    );
    for (change, back, reason) in [
        (strategy("other"), strategy("deployment"), "WouldFail"),
        (secured, plain, "CertificateWouldChange"),
    ] {
        ns.patch(CSV, "a.v1.0.0", json!({"spec": change}));
        findings(reason);
        ns.patch(CSV, "a.v1.0.0", json!({"spec": back}));
        findings("with 0 findings");
    }

    // As OLM would have left it, with an edit of a user's.
    let labels = json!({"towline.dev/inputs": null, "olm.deployment-spec-hash": "theirs"});
    let audit = guest.audit();
    let edited = ns.patch("Deployment", "a", json!({"metadata": {"labels": labels}, "spec": {"template": {"spec": {"nodeSelector": {"a": "b"}}}}}));
    findings("spec.template.spec.nodeSelector.a");
    fleet.home.apply(olm_operator(1));
    set("Manage", true);
    findings("spec.template.spec.nodeSelector.a");
    assert!(audit.writes_by("towline").iter().all(|write| write.resource == "leases"));

    fleet.home.apply(olm_operator(0));
    let adopted = ns.wait("Deployment", "a", |live| {
        live["metadata"]["labels"]["towline.dev/inputs"].is_string()
    });
    assert_eq!(
        (&adopted["spec"], &adopted["metadata"]["labels"]["olm.deployment-spec-hash"]),
        (&edited["spec"], &json!("theirs"))
    );
    wait_state(&ns, "a.v1.0.0", "Succeeded", "InstallSucceeded", "keeps edits");
    fleet.home.wait_field("Guest", "acme", "/status/findings", Value::Null);
}

/// Every pod template, certificate and trusted CA in the cluster.
fn what_must_not_change(plane: &ControlPlane) -> BTreeMap<String, Value> {
    let parts = [
        ("Deployment", "/spec/template"),
        ("Secret", "/data"),
        ("ValidatingWebhookConfiguration", "/webhooks"),
        (CRD, "/spec/conversion"),
    ];
    let objects = parts.into_iter().flat_map(|(kind, part)| {
        plane.list(kind).into_iter().map(move |object| (kind, part, object))
    });
    objects
        .map(|(kind, part, object)| {
            (
                format!("{kind} {}", text(&object, "/metadata/name")),
                json!([object["metadata"]["uid"], object.pointer(part)]),
            )
        })
        .collect()
}

#[test]
#[ignore = "needs upstream's binaries"]
fn interop_swapping_with_olm_operator_changes_no_pod_template_and_no_certificate() {
    // Upstream's program runs on the CRDs that Towline generates.
    let plane = plane();
    let homes = ["global", "listed", "tenant"].map(|name| Namespace::empty(&plane, name));
    homes[0].operator_group(json!({}));
    homes[1].operator_group(json!({"targetNamespaces": ["listed", "tenant"]}));
    let chain = |package: &str, count: usize| -> Vec<Bundle> {
        let (group, plain) = (
            format!("{package}.test"),
            Bundle::chain(package, &["1.0.0", "2.0.0", "3.0.0"][..count]),
        );
        let served = plain.into_iter().map(|bundle| {
            serving::with_webhook(bundle.owns(&group, "Thing").annotation("note", "a<b"), &group)
        });
        served
            .map(
                |bundle| {
                    if package == "a" { serving::with_conversion(bundle, &group) } else { bundle }
                },
            )
            .collect()
    };
    let catalog = |count: usize| Catalog::of(&[chain("a", count), chain("b", count)].concat());
    let config = json!({
        "env": [{"name": "LEVEL", "value": "debug"}], "resources": {"requests": {"cpu": "0.5"}}, "annotations": {"added": "yes"},
        "tolerations": [{"operator": "Exists"}], "volumes": [{"name": "data", "emptyDir": {}}], "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let global = Namespace::empty(&plane, "olm");
    let server = global.serve(&catalog(1));
    let running = |version: &str| {
        for (ns, package) in homes.iter().zip(["a", "b"]) {
            ns.wait_installed(package, &format!("{package}.v{version}"));
            eventually_eq(1, || ns.select(CSV, "!olm.copiedFrom").len());
        }
    };
    let settled = || {
        let mut last = what_must_not_change(&plane);
        eventually("a steady state", || {
            std::thread::sleep(Duration::from_secs(5));
            (std::mem::replace(&mut last, what_must_not_change(&plane)) == last)
                .then(|| last.clone())
        })
    };
    let unchanged = |before: &BTreeMap<String, Value>, version: &str| {
        consistently(Duration::from_secs(15), "nothing changes", || {
            assert_eq!(&what_must_not_change(&plane), before);
            true
        });
        running(version);
    };
    let (olm, catalogs) = (peer("olm", &plane), Towline::run_with(&plane, beside_olm));
    for (ns, package) in homes.iter().zip(["a", "b"]) {
        ns.subscribe_with(package, json!({"sourceNamespace": "olm", "config": config}));
    }
    running("1.0.0");
    let before = settled();
    olm.terminate();
    catalogs.terminate();
    let towline = Towline::run(&plane);
    homes[0].wait("Deployment", "a", |live| {
        live["metadata"]["labels"]["towline.dev/inputs"].is_string()
    });
    unchanged(&before, "1.0.0");
    // The message would name any field in which Towline's template differs from OLM's.
    assert_eq!(
        homes[0].get(CSV, "a.v1.0.0")["status"]["message"],
        "install strategy completed with no errors"
    );

    server.publish(&catalog(2));
    running("2.0.0");
    let aged = serving::age_certificate(&homes[1], "b", Duration::from_hours(710 * 24));
    homes[1].wait("Secret", "b-service-cert", |secret| secret["data"] != aged);
    let before = settled();
    let hash =
        || homes[0].get("Deployment", "a")["metadata"]["labels"]["olm.deployment-spec-hash"].take();
    let ours = hash();
    towline.terminate();
    catalogs.restart();
    olm.restart();
    eventually("OLM's own hash", || (hash() != ours).then_some(()));
    unchanged(&before, "2.0.0");
    server.publish(&catalog(3));
    running("3.0.0");
}
