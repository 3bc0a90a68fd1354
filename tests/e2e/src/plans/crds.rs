//! CRD safety, and CRDs that several installations share.

use towline_testbed::prelude::*;

use super::*;

fn requiring_x(mut crd: Value, version: usize) -> Value {
    let spec =
        json!({"type": "object", "required": ["x"], "properties": {"x": {"type": "integer"}}});
    crd["spec"]["versions"][version]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"spec": spec});
    crd
}

fn webhook(service: &str) -> Value {
    let client = json!({"service": {"namespace": "nowhere", "name": service, "port": 443}});
    json!({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}})
}

fn installations(crd: &Value) -> Vec<&str> {
    let mut all: Vec<_> = crd["metadata"]["annotations"]
        .as_object()
        .unwrap()
        .values()
        .filter_map(Value::as_str)
        .collect();
    all.sort_unstable();
    all
}

#[test]
fn an_object_that_the_new_schema_refuses_holds_the_upgrade() {
    let ns = isolated().namespace("schema");
    let old = things(&ns, &["v2", "v1"]);
    let (_server, plan) =
        before_upgrade(&ns, a1().owns_crd(old.clone()), a2().owns_crd(requiring_x(old, 0)));
    // There is more than one page of objects, and the one that differs comes last.
    for n in 0..250 {
        create_thing(&ns, &format!("good-{n}"), &json!({"x": n}));
    }
    let path = create_thing(&ns, "odd", &json!({"y": 1}));
    let audit = isolated().audit();
    ns.approve(&plan);
    wait_blocked(
        &ns,
        "a.v2.0.0",
        "Failed",
        &[&format!("Thing {}/odd", ns.name), "version v2", "spec", "\"x\""],
    );
    assert_eq!(changes(&audit, &ns).len(), 0);

    ns.request("PATCH", &path, "application/merge-patch+json", &json!({"spec": {"x": 1}})).unwrap();
    ns.wait_installed("a", "a.v2.0.0");
}

#[test]
fn objects_too_large_for_one_page_are_checked_in_smaller_ones() {
    let ns = isolated().namespace("bulky");
    let old = things(&ns, &["v2", "v1"]);
    let (_server, plan) =
        before_upgrade(&ns, a1().owns_crd(old.clone()), a2().owns_crd(requiring_x(old, 0)));
    let spec = json!({"x": 1, "padding": "p".repeat(1 << 20)});
    let mut paths: Vec<_> =
        (0..65).map(|n| create_thing(&ns, &format!("good-{n}"), &spec)).collect();
    paths.push(create_thing(&ns, "odd", &json!({"y": 1})));
    ns.approve(&plan);
    wait_blocked(&ns, "a.v2.0.0", "Failed", &[&format!("Thing {}/odd", ns.name)]);
    ns.delete("Subscription", "a");
    for path in paths {
        ns.request("DELETE", &path, "application/json", &Value::Null).unwrap();
    }
}

#[test]
fn dropping_a_stored_version_waits_for_the_migration() {
    let ns = isolated().namespace("stored");
    let old = things(&ns, &["v1alpha1", "v2"]);
    let (_server, plan) =
        before_upgrade(&ns, a1().owns_crd(old.clone()), a2().owns_crd(things(&ns, &["v2"])));
    ns.patch_status(CRD, name(&old), json!({"storedVersions": ["v1alpha1", "v2"]}));
    let audit = isolated().audit();
    ns.approve(&plan);
    wait_blocked(&ns, "a.v2.0.0", "Failed", &["drops version v1alpha1", "storedVersions"]);
    assert_eq!(changes(&audit, &ns).len(), 0);
    assert_eq!(ns.get(CSV, "a.v1.0.0")["status"]["phase"], "Succeeded");

    ns.patch_status(CRD, name(&old), json!({"storedVersions": ["v2"]}));
    ns.wait_installed("a", "a.v2.0.0");
    assert_eq!(items(&ns.get(CRD, name(&old))["spec"]["versions"]).len(), 1);
}

#[test]
fn conversion_never_lapses() {
    let ns = isolated().namespace("conversion");
    let base = things(&ns, &["v1", "v2"]);
    let (mut old, mut new) = (base.clone(), base.clone());
    old["spec"]["conversion"] = webhook("old");
    new["spec"]["conversion"] = json!({"strategy": "None"});
    new["spec"]["names"]["shortNames"] = json!(["th"]);
    let declare = |csv: &mut Value| {
        csv["spec"]["webhookdefinitions"] = json!([{
            "type": "ConversionWebhook", "generateName": "convert", "sideEffects": "None",
            "admissionReviewVersions": ["v1"], "conversionCRDs": [name(&base)],
        }]);
    };
    let (_server, plan) =
        before_upgrade(&ns, a1().owns_crd(old), a2().owns_crd(new).edit_csv(declare));
    let before = ns.get(CRD, name(&base));
    ns.approve(&plan);
    wait_complete(&ns, "a.v2.0.0");
    let after = ns.get(CRD, name(&base));
    assert_eq!(after["spec"]["conversion"], webhook("old"));
    assert_eq!(after["spec"]["names"]["shortNames"], json!(["th"]));
    // The spec changed only once, so there was no state in between.
    assert_eq!(
        after["metadata"]["generation"],
        before["metadata"]["generation"].as_u64().unwrap() + 1
    );
}

#[test]
fn the_webhook_of_an_old_csv_goes_with_it() {
    let ns = isolated().namespace("unconverted");
    let base = things(&ns, &["v1"]);
    let mut old = base.clone();
    old["spec"]["conversion"] = webhook("placeholder");
    let (_server, plan) = before_upgrade(&ns, a1().owns_crd(old), a2().owns_crd(base.clone()));
    let path = format!("{}?fieldManager=olm", ns.path(CRD, name(&base)));
    ns.request(
        "PATCH",
        &path,
        "application/merge-patch+json",
        &json!({"spec": {"conversion": webhook("real")}}),
    )
    .unwrap();
    ns.approve(&plan);
    ns.wait_installed("a", "a.v2.0.0");
    assert_eq!(ns.get(CRD, name(&base))["spec"]["conversion"], json!({"strategy": "None"}));
}

#[test]
fn the_newer_crd_stays() {
    for (served, works) in [(&["v1", "v2"][..], true), (&["v2"][..], false)] {
        let (first, second) = (isolated().namespace("newer"), isolated().namespace("older"));
        let (old, new) = (things(&first, &["v1"]), things(&first, served));
        let _new = first.serve(&Catalog::of(&[a2().owns_crd(new.clone())]));
        first.subscribe("a");
        first.wait_installed("a", "a.v2.0.0");
        let spec = first.get(CRD, name(&new))["spec"].clone();

        let _old = second.serve(&Catalog::of(&[a1().owns_crd(old)]));
        second.subscribe("a");
        let mut expected = vec![format!("{}/a.v2.0.0", first.name)];
        if works {
            second.wait_installed("a", "a.v1.0.0");
            let events = second.list("Event.");
            let event = events.iter().find(|event| event["reason"] == "NewerCRDKept").unwrap();
            assert!(text(event, "/message").contains(&expected[0]));
            expected.push(format!("{}/a.v1.0.0", second.name));
        } else {
            wait_blocked(
                &second,
                "a.v1.0.0",
                "Failed",
                &[&expected[0], "does not serve version v1"],
            );
            assert_eq!(second.find(CSV, "a.v1.0.0"), None);
        }
        let live = first.get(CRD, name(&new));
        assert_eq!(live["spec"], spec);
        assert_eq!(installations(&live), expected);
    }
}

#[test]
fn a_crd_that_was_applied_is_not_checked_again() {
    let ns = isolated().namespace("recheck");
    let old = things(&ns, &["v2", "v1"]);
    let mut new = requiring_x(old.clone(), 0);
    new["spec"]["conversion"] = webhook("not-serving-yet");
    let (_server, plan) = before_upgrade(
        &ns,
        a1().owns_crd(old),
        a2().owns_crd(new).object(token_secret("pause", "late")),
    );
    create_thing(&ns, "thing", &json!({}));
    ns.approve(&plan);
    let plan = wait_blocked(&ns, "a.v2.0.0", "Installing", &["ServiceAccount late"]);
    assert!(ns.list("Event.").iter().any(|event| event["reason"] == "CRDValidation"));

    // This simulates a conflict on the write that records the progress.
    let (audit, mut steps) = (isolated().audit(), plan["status"]["plan"].clone());
    steps.as_array_mut().unwrap().iter_mut().for_each(|step| step["status"] = "Unknown".into());
    ns.patch_status("InstallPlan", name(&plan), json!({"plan": steps}));
    ns.create(object("ServiceAccount", "late", json!({})));
    ns.wait_plan("a.v2.0.0", "Complete");
    assert!(
        !audit
            .by("towline")
            .iter()
            .any(|request| request.resource == "things" && request.uri.contains(&ns.name))
    );
}

#[test]
fn fifty_namespaces_share_a_crd_through_an_upgrade() {
    let all: Vec<Namespace> = (0..50).map(|_| isolated().namespace("sharing")).collect();
    let old = things(&all[0], &["v1"]);
    let bundles =
        [a1().owns_crd(old.clone()), a2().replaces("1.0.0").owns_crd(requiring_x(old.clone(), 0))];
    let server = Catalog::of(&bundles[..1]).serve();
    let global = Namespace::empty(isolated(), "olm");
    global.catalog_source("fifty", json!({"sourceType": "grpc", "address": server.address}));
    for ns in &all {
        ns.subscribe_with("a", json!({"source": "fifty", "sourceNamespace": "olm"}));
    }
    let recorded = |csv: &str| {
        for ns in &all {
            ns.wait_installed("a", csv);
        }
        let live = all[0].get(CRD, name(&old));
        let recorded = installations(&live);
        assert!(
            all.iter().all(|ns| recorded.contains(&&*format!("{}/{csv}", ns.name))),
            "{recorded:?}"
        );
    };
    recorded("a.v1.0.0");
    // Each Operator labels the CRD, and that could conflict with the upgrade too.
    all[0].wait(CRD, name(&old), |live| {
        live["metadata"]["labels"].to_string().matches("operators.coreos.com/").count() == all.len()
    });
    let audit = isolated().audit();
    server.publish(&Catalog::of(&bundles));
    recorded("a.v2.0.0");
    let conflicts = audit
        .by("towline")
        .into_iter()
        .filter(|request| request.name == name(&old) && request.code == 409);
    assert_eq!(conflicts.count(), 0);
    global.delete("CatalogSource", "fifty");
}

#[test]
fn a_null_that_the_api_server_prunes_holds_no_upgrade() {
    let ns = isolated().namespace("null");
    let old = things(&ns, &["v1"]);
    let new = declaring(old.clone(), &json!({"size": {"type": "integer"}}));
    let (_server, plan) = before_upgrade(&ns, a1().owns_crd(old), a2().owns_crd(new));
    let path = create_thing(&ns, "thing", &json!({"size": null}));
    assert_eq!(ns.try_get(&path).unwrap()["spec"], json!({"size": null}));
    ns.approve(&plan);
    wait_complete(&ns, "a.v2.0.0");
}

#[test]
fn a_conversion_webhook_that_was_left_behind_goes_unless_its_service_is_there() {
    // A bundle that declares only `other` would erase `size`, so the live schema stays.
    for (stored_in, is_served, field) in
        [("v1", false, "size"), ("v2", false, "size"), ("v2", false, "other"), ("v2", true, "size")]
    {
        let ns = isolated().namespace("left-behind");
        let crd = things(&ns, &["v1", "v2"]);
        // An object that is stored in v1 cannot be read at all while the webhook is dead.
        ns.apply_all([things(&ns, &[if stored_in == "v1" { "v2" } else { "v1" }, stored_in])]);
        let path = create_thing(&ns, "thing", &json!({"size": 1}));
        let mut conversion = webhook("convert");
        conversion["webhook"]["clientConfig"]["service"]["namespace"] = ns.name.as_str().into();
        if is_served {
            ns.create(object("Service", "convert", json!({"spec": {"ports": [{"port": 443}]}})));
        }
        let versions = &crd["spec"]["versions"];
        ns.patch(
            CRD,
            name(&crd),
            json!({"spec": {"conversion": conversion, "versions": versions}}),
        );

        let shipped = if is_served {
            crd.clone()
        } else {
            declaring(crd.clone(), &json!({field: {"type": "integer"}}))
        };
        let _server = install(&ns, "a", a1().owns_crd(shipped));
        let expected = if is_served { conversion } else { json!({"strategy": "None"}) };
        assert_eq!(ns.get(CRD, name(&crd))["spec"]["conversion"], expected);
        for path in [path.replace("/v1/", "/v2/"), path].iter().filter(|_| !is_served) {
            assert_eq!(eventually(path, || ns.try_get(path).ok())["spec"], json!({"size": 1}));
        }
    }
}

#[test]
fn a_webhook_that_does_not_answer_holds_up_no_csv_that_declares_its_own() {
    for (stored_in, has_service) in [("v1", false), ("v2", false), ("v2", true)] {
        let ns = isolated().namespace("declared");
        let crd = things(&ns, &["v1", "v2"]);
        ns.apply_all([things(&ns, &[if stored_in == "v1" { "v2" } else { "v1" }, stored_in])]);
        create_thing(&ns, "thing", &json!({"size": 1}));
        let mut conversion = webhook("convert");
        conversion["webhook"]["clientConfig"]["service"]["namespace"] = ns.name.as_str().into();
        if has_service {
            let nowhere = json!({"type": "ExternalName", "externalName": "localhost"});
            conversion["webhook"]["clientConfig"]["service"]["port"] = free_port().into();
            ns.create(object("Service", "convert", json!({"spec": nowhere})));
        }
        let spec = json!({"conversion": conversion, "versions": crd["spec"]["versions"]});
        ns.patch(CRD, name(&crd), json!({"spec": spec}));

        let declare = |csv: &mut Value| {
            csv["spec"]["webhookdefinitions"] = json!([{
                "type": "ConversionWebhook", "generateName": "convert", "sideEffects": "None",
                "admissionReviewVersions": ["v1"], "conversionCRDs": [name(&crd)],
            }]);
        };
        let fields = json!({"added": {"type": "string"}, "size": {"type": "integer"}});
        let shipped = declaring(crd.clone(), &fields);
        let _server = install(&ns, "a", a1().owns_crd(shipped).edit_csv(declare));
        assert_eq!(declared(&ns, &crd), ["added", "size"]);
    }
}

#[test]
fn a_crd_from_v1beta1_that_preserves_unknown_fields_takes_a_schema_with_defaults() {
    let ns = isolated().namespace("preserving");
    let old = things(&ns, &["v1"]);
    ns.apply_all([old.clone()]);
    let path = create_thing(&ns, "thing", &json!({}));
    let key = format!("/registry/apiextensions.k8s.io/customresourcedefinitions/{}", name(&old));
    let mut stored = isolated().etcd.objects().remove(&key).unwrap();
    stored["spec"]["preserveUnknownFields"] = true.into();
    isolated().etcd.put(&key, &stored);
    ns.wait_field(CRD, name(&old), "/spec/preserveUnknownFields", true);

    let new = declaring(old, &json!({"size": {"type": "integer", "default": 3}}));
    let _server = install(&ns, "a", a1().owns_crd(new));
    eventually_eq(json!({"size": 3}), || ns.try_get(&path).unwrap_or_default()["spec"].take());
}
