//! Fields of other managers that conflict with the bundle's.

use base64::prelude::{BASE64_STANDARD, Engine};
use towline_testbed::prelude::*;

use super::*;

fn service(name: &str, ports: &Value) -> Value {
    object("Service", name, json!({"spec": {"ports": ports}}))
}

fn annotated(mut object: Value) -> Value {
    object["metadata"]["annotations"] = json!({"note": "mine"});
    object
}

fn ports(service: &Value) -> Value {
    items(&service["spec"]["ports"]).iter().map(|port| port["port"].clone()).collect()
}

#[test]
fn the_bundle_wins_where_a_merge_would_be_invalid_and_the_rest_stays() {
    let ns = isolated().namespace("conflicts");
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "budget"},
        "spec": {"minAvailable": 1},
    });
    let mut existing = annotated(service("existing", &json!([{"port": 8080}])));
    existing["spec"]["type"] = "NodePort".into();
    let existing = ns.create(existing);
    let old = a1().object(budget.clone()).object(service("existing", &json!([{"port": 8443}])));
    let new = a2()
        .object(budget)
        .object(service("webhook", &json!([{"port": 443}])))
        .object(service("renumbered", &json!([{"name": "https", "port": 443}])));
    let server = install(&ns, "a", old.clone());
    let after = ns.get("Service", "existing");
    assert_eq!(ports(&after), json!([8443]));
    for kept in ["/spec/type", "/spec/clusterIP", "/metadata/annotations/note"] {
        assert_eq!(after.pointer(kept), existing.pointer(kept), "{kept}");
    }

    create_as(&ns, "olm", &annotated(service("webhook", &json!([{"name": "9443", "port": 9443}]))));
    let two = json!([{"name": "https", "port": 8443}, {"name": "metrics", "port": 9090}]);
    ns.create(annotated(service("renumbered", &two)));
    let swapped = json!({"spec": {"minAvailable": null, "maxUnavailable": 1}});
    ns.patch("PodDisruptionBudget", "budget", annotated(swapped));
    server.publish(&Catalog::of(&[old, new.replaces("1.0.0")]));
    wait_complete(&ns, "a.v2.0.0");

    let [webhook, renumbered] = ["webhook", "renumbered"].map(|name| ns.get("Service", name));
    let budget = ns.get("PodDisruptionBudget", "budget");
    assert_eq!([ports(&webhook), ports(&renumbered)], [json!([443]), json!([443, 9090])]);
    assert_eq!(budget["spec"], json!({"minAvailable": 1}));
    for object in [webhook, renumbered, budget] {
        assert_eq!(object["metadata"]["annotations"]["note"], "mine", "{object}");
        assert!(owners(&object).contains(&"a.v2.0.0"), "{object}");
    }
    let events = events(&ns, "FieldsReplaced");
    assert!(events.iter().any(|event| event.ends_with(": spec.maxUnavailable")), "{events:?}");
}

#[test]
fn an_injected_ca_bundle_goes_with_its_webhook_and_outlasts_a_placeholder() {
    let ns = isolated().namespace("injected");
    ns.create(service("convert", &json!([{"port": 443}])));
    let webhook = |ca_bundle: Option<&str>| {
        let mut client = json!({"service": {"namespace": ns.name, "name": "convert", "port": 443}});
        if let Some(ca_bundle) = ca_bundle {
            client["caBundle"] = ca_bundle.into();
        }
        json!({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}})
    };
    let (injected, none) =
        (BASE64_STANDARD.encode(&isolated().ca.pem), json!({"strategy": "None"}));
    let cases = [
        ("Absent", Value::Null, none.clone()),
        ("Off", none.clone(), none),
        ("Placeholder", webhook(Some("Cg==")), webhook(Some(&injected))),
    ];
    let converted = |kind: &str, conversion: &Value| {
        let mut crd = crd(&format!("{}.test", ns.name), kind);
        if !conversion.is_null() {
            crd["spec"]["conversion"] = conversion.clone();
        }
        crd
    };
    let (mut old, mut new) = (a1(), a2());
    for (kind, shipped, _) in &cases {
        old = old.owns_crd(converted(kind, &webhook(None)));
        new = new.owns_crd(converted(kind, shipped));
    }
    let (_server, plan) = before_upgrade(&ns, old, new);
    for (kind, shipped, _) in &cases {
        let injection = json!({"spec": {"conversion": webhook(Some(&injected))}});
        ns.patch(CRD, name(&converted(kind, shipped)), annotated(injection));
    }
    ns.approve(&plan);
    wait_complete(&ns, "a.v2.0.0");
    for (kind, shipped, expected) in &cases {
        let live = ns.get(CRD, name(&converted(kind, shipped)));
        assert_eq!(live["spec"]["conversion"], *expected, "{kind}");
        assert_eq!(live["metadata"]["annotations"]["note"], "mine", "{kind}");
    }
}

#[test]
fn a_copy_of_the_csv_holds_the_plan_before_its_first_write_until_it_goes() {
    let (ns, audit) = (by_hand().namespace("copied").with_group_status(), by_hand().audit());
    let copy = json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": CSV,
        "metadata": {"name": "a.v1.0.0", "labels": {"olm.copiedFrom": "elsewhere"}},
        "spec": {"displayName": "a", "version": "1.0.0", "install": {"strategy": "deployment"}},
    });
    ns.create(copy);
    ns.patch_status(CSV, "a.v1.0.0", json!({"phase": "Succeeded", "reason": "Copied"}));
    let _server = ns.serve(&Catalog::of(&[a1().owns_crd(things(&ns, &["v1"]))]));
    ns.subscribe("a");
    let subscription = ns.wait("Subscription", "a", |subscription| {
        assert_eq!(text(subscription, "/status/installedCSV"), "");
        let mut conditions = items(&subscription["status"]["conditions"]).iter();
        conditions.any(|condition| text(condition, "/message").contains("a copy of"))
    });
    assert!(subscription["status"].to_string().contains("namespace elsewhere"), "{subscription}");
    assert_eq!(changes(&audit, &ns).len(), 0);

    ns.delete(CSV, "a.v1.0.0");
    ns.mark_installed("a", "a.v1.0.0");
}
