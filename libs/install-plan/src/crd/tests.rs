use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::*;

fn crd(versions: &[&str], stored: &[&str]) -> Value {
    let versions: Vec<Value> = versions
        .iter()
        .map(|name| json!({"name": name, "served": true, "schema": {"openAPIV3Schema": {"type": "object"}}}))
        .collect();
    json!({"metadata": {"name": "as.example.com"}, "spec": {"versions": versions}, "status": {"storedVersions": stored}})
}

fn installed(namespace: &str, package: &str, major: u8, uses: &str) -> (Installation, CsvFacts) {
    let facts = CsvFacts {
        name: format!("{package}.v{major}"),
        package: package.into(),
        version: format!("{major}.0.0"),
        apis: vec![("as.example.com".into(), uses.into())],
        ..CsvFacts::default()
    };
    (Installation { namespace: namespace.into(), csv: facts.name.clone() }, facts)
}

type Other = (Installation, CsvFacts);

fn incoming<T>(ours: &CsvFacts, retired: &[&str], decide: impl FnOnce(&Incoming<'_>) -> T) -> T {
    let retired = retired.iter().map(|&name| name.to_owned()).collect();
    decide(&Incoming::new("here", ours, &retired, None))
}

/// `live` after `writer` has written it, or has only been recorded on it.
fn recorded(live: &Value, others: &[Other], writer: &Other, leaves_foreign_crd: bool) -> Value {
    let mut crd = live.clone();
    Record { live, others, added: vec![&writer.0], csv: &writer.1, leaves_foreign_crd }
        .write_to(&mut crd);
    crd
}

#[test]
fn a_shared_crd_follows_the_newest_installation() {
    let [(_, a1), (_, a3)] = [1, 3].map(|major| installed("here", "a", major, "v1"));
    let [a2, b9] = [installed("there", "a", 2, "v2"), installed("there", "b", 9, "v2")];
    let retired = installed("here", "c", 2, "v2");
    let (old, new, only_new) =
        (crd(&["v1"], &[]), crd(&["v1", "v2"], &["v1"]), crd(&["v2"], &["v2"]));
    let (newer, replace) =
        (KeepReason::Newer(a2.0.clone()), Verdict::Replace { revalidate: vec![] });
    for (live, desired, ours, other, expected) in [
        (&new, &old, &a1, &a2, Ok(Verdict::Keep(newer.clone()))),
        (
            &only_new,
            &old,
            &a1,
            &a2,
            Err(Refusal::KeptLacksVersion { reason: newer, version: "v1".into() }),
        ),
        (&new, &old, &a1, &b9, Err(Refusal::InUse { other: b9.0.clone(), version: "v2".into() })),
        (&new, &old, &a3, &a2, Ok(replace.clone())),
        (&new, &only_new, &a3, &a2, Err(Refusal::DropsStoredVersion { version: "v1".into() })),
        (&new, &old, &a1, &retired, Ok(replace.clone())),
        (&new, &old, &a1, &installed("here", "a", 2, "v2"), Ok(replace)),
    ] {
        let others = std::slice::from_ref(other);
        let verdict = incoming(ours, &["a.v2", "c.v2"], |ours| judge(live, desired, ours, others));
        assert_eq!(verdict, expected, "{} beside {}", ours.name, other.0);
    }
}

#[test]
fn a_crd_is_a_packages_own_only_if_that_package_wrote_it() {
    let [p1, q1] = ["p", "q"].map(|package| installed("there", package, 1, "v1"));
    let both = [p1.clone(), q1.clone()];
    let by_hand = crd(&["v1"], &[]);
    let by_p = recorded(&by_hand, &[], &p1, false);
    let kept_for_q = recorded(&by_p, &both, &q1, true);
    let by_both = recorded(&kept_for_q, &both, &q1, false);
    for (live, others, expected) in [
        (&by_hand, &both[..], [Provenance::Foreign, Provenance::Foreign]),
        (&by_p, &both, [Provenance::Own, Provenance::Foreign]),
        (&by_p, &[], [Provenance::Own, Provenance::Foreign]),
        (&kept_for_q, &both, [Provenance::Own, Provenance::Foreign]),
        (&recorded(&kept_for_q, &both, &p1, false), &both, [Provenance::Own, Provenance::Foreign]),
        (&by_both, &both, [Provenance::Shared, Provenance::Shared]),
        (&by_both, &[], [Provenance::Shared, Provenance::Shared]),
    ] {
        let seen = ["p", "q"].map(|package| {
            incoming(&installed("here", package, 2, "v1").1, &[], |ours| {
                provenance(live, ours, others)
            })
        });
        assert_eq!(seen, expected, "{}", live["metadata"]);
    }
}

#[test]
fn the_record_of_five_thousand_namespaces_fits_and_holds_no_csv_pending() {
    let namespaces: Vec<String> = (0..5000).map(|number| format!("tenant-{number}")).collect();
    let mut others: Vec<Other> = (namespaces.iter())
        .flat_map(|namespace| [1, 2].map(|major| installed(namespace, "a", major, "v1")))
        .collect();
    others.push(installed("zzz", "b", 1, "v1"));
    let mut live = crd(&["v1"], &[]);
    live["metadata"]["annotations"] =
        others.iter().map(|(other, _)| (other.annotation(), other.to_string())).collect();
    live["metadata"]["annotations"]["note"] = "n".repeat(100 << 10).into();
    let writer = installed("tenant-999", "a", 3, "v1");
    let written = recorded(&live, &others, &writer, false);

    let annotations = written["metadata"]["annotations"].as_object().unwrap();
    let size: usize = annotations.iter().map(|(key, value)| key.len() + text(value).len()).sum();
    assert!((200 << 10..=224 << 10).contains(&size), "{size}");
    let recorded = Installation::recorded_on(&written);
    assert!(recorded.contains(&writer.0) && recorded.contains(&others[10_000].0));
    let a2 = CsvFacts { replaces: "a.v1".into(), ..others[1].1.clone() };
    assert!(namespaces.iter().all(|namespace| admits(&written["metadata"], namespace, &a2)));
    let a4 = CsvFacts { name: "a.v4".into(), replaces: "a.v3".into(), ..a2 };
    assert!(!admits(&written["metadata"], "tenant-999", &a4));
}

#[test]
fn conversion_keeps_what_works_and_takes_no_placeholder() {
    let pem = rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap().cert.pem();
    let certificate = Some(STANDARD.encode(pem));
    let webhook = |url: &str, ca_bundle: Option<String>| {
        let mut client = json!({"url": url});
        client
            .as_object_mut()
            .unwrap()
            .extend(ca_bundle.map(|bundle| ("caBundle".into(), bundle.into())));
        json!({"strategy": "Webhook", "webhook": {"clientConfig": client}})
    };
    let (live, none) = (webhook("live", certificate.clone()), json!({"strategy": "None"}));
    let mut cases = vec![
        (&live, LiveWebhook::Declared, none.clone(), live.clone()),
        (&live, LiveWebhook::InUse, Value::Null, live.clone()),
        (&live, LiveWebhook::Dead, Value::Null, none.clone()),
        (&live, LiveWebhook::Dead, webhook("new", None), webhook("new", None)),
        (&live, LiveWebhook::Unclaimed, Value::Null, Value::Null),
        (&none, LiveWebhook::Unclaimed, live.clone(), live.clone()),
    ];
    let fake = STANDARD.encode("-----BEGIN CERTIFICATE-----\nCg==\n-----END CERTIFICATE-----\n");
    for placeholder in ["Cg==", "", "${CA_BUNDLE}", &fake] {
        let shipped = webhook("new", Some(placeholder.into()));
        cases.push((
            &live,
            LiveWebhook::Unclaimed,
            shipped.clone(),
            webhook("new", certificate.clone()),
        ));
        cases.push((&none, LiveWebhook::Unclaimed, shipped, webhook("new", None)));
    }
    for (live, state, shipped, expected) in cases {
        let mut desired = json!({"spec": {"conversion": shipped}});
        settle_conversion(&mut desired, &json!({"spec": {"conversion": live}}), state);
        assert_eq!(desired["spec"]["conversion"], expected, "{state:?}");
    }
}

fn with_spec(spec: &Value) -> Value {
    let mut crd = crd(&["v1"], &[]);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = json!({"spec": spec});
    crd
}

#[test]
fn a_value_is_pruned_exactly_where_the_api_server_would_prune_it() {
    let (open, closed) =
        (json!({"x-kubernetes-preserve-unknown-fields": true}), json!({"type": "object"}));
    for (schema, spec, expected) in [
        (
            json!({"properties": {"size": {}}}),
            json!({"size": 1, "backup": "daily"}),
            Some("spec.backup"),
        ),
        (closed.clone(), json!({"backup": null}), None),
        (open.clone(), json!({"backup": {"deep": 1}}), None),
        (
            json!({"x-kubernetes-preserve-unknown-fields": true, "properties": {"a": closed}}),
            json!({"a": {"b": 1}}),
            Some("spec.a.b"),
        ),
        (
            json!({"items": {"properties": {"a": {}}}}),
            json!([{"a": 1}, {"b": 1}]),
            Some("spec[1].b"),
        ),
        (json!({"additionalProperties": open}), json!({"any": {"b": 1}}), None),
        (json!({"additionalProperties": closed}), json!({"any": {"b": 1}}), Some("spec.any.b")),
        (
            json!({"x-kubernetes-embedded-resource": true}),
            json!({"kind": "Pod", "metadata": {"name": "p"}}),
            None,
        ),
    ] {
        let mut object = json!({"kind": "A", "metadata": {"name": "a"}, "spec": spec});
        assert_eq!(
            pruned_field(&with_spec(&schema), "v1", &mut object).as_deref(),
            expected,
            "{schema}"
        );
    }
}

#[test]
fn objects_are_at_risk_from_a_changed_schema_and_from_a_new_storage_version() {
    let live = with_spec(&json!({"properties": {"backup": {}}}));
    let mut two = crd(&["v1", "v2"], &[]);
    two["spec"]["versions"][0] = live["spec"]["versions"][0].clone();
    two["spec"]["versions"][1]["storage"] = true.into();
    assert_eq!(pruning_risks(&live, &live, false), [].into());
    assert_eq!(pruning_risks(&live, &with_spec(&json!({})), true), [("v1", "v1")].into());
    assert_eq!(pruning_risks(&live, &two, false), [("v1", "v2")].into());
    assert_eq!(pruning_risks(&live, &two, true), [].into());
}

#[test]
fn a_stored_object_is_pruned_and_defaulted_before_it_is_judged() {
    let (integer, defaulted) =
        (json!({"type": "integer"}), json!({"type": "integer", "default": 1}));
    for (schema, spec, fits) in [
        (json!({"properties": {"size": integer}}), json!({"size": null}), true),
        (
            json!({"properties": {"size": integer}, "required": ["size"]}),
            json!({"size": null}),
            false,
        ),
        (
            json!({"properties": {"size": defaulted}, "required": ["size"]}),
            json!({"size": null}),
            true,
        ),
        (json!({"properties": {"size": defaulted}, "minProperties": 1}), json!({}), true),
        (
            json!({"properties": {"size": defaulted}, "oneOf": [{"required": ["size"]}]}),
            json!({}),
            true,
        ),
        (
            json!({"properties": {"size": integer}, "maxProperties": 1}),
            json!({"size": 1, "old": 1}),
            true,
        ),
        (json!({"additionalProperties": integer}), json!({"any": null}), true),
        (json!({"items": {"properties": {"size": integer}}}), json!([{"size": null}]), true),
        (json!({"items": defaulted}), json!([null]), true),
        (json!({"items": integer}), json!([null]), false),
    ] {
        let compiled = Schema::new(schema_of(&with_spec(&schema), "v1")).unwrap();
        assert_eq!(compiled.violation(&json!({"spec": spec})).is_none(), fits, "{schema}");
    }
}

#[test]
fn only_a_changed_rule_calls_for_revalidation() {
    let live = crd(&["v1"], &["v1"]);
    for (schema, expected) in [
        (
            json!({"type": "object", "description": "new", "nullable": false, "required": []}),
            vec![],
        ),
        (json!({"type": "object", "required": ["spec"]}), vec!["v1".to_owned()]),
    ] {
        let mut desired = live.clone();
        desired["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema;
        let verdict = incoming(&CsvFacts::default(), &[], |ours| judge(&live, &desired, ours, &[]));
        assert_eq!(verdict, Ok(Verdict::Replace { revalidate: expected }));
    }
}

#[test]
fn the_alongside_annotation_is_olms() {
    let installation = Installation { namespace: "apps".into(), csv: "etcdoperator.v0.9.2".into() };
    assert_eq!(
        installation.annotation(),
        "operatorframework.io/installed-alongside-4bc857822b3b18b9"
    );
}

#[test]
fn schemas_speak_kubernetes_dialect() {
    let schema = Schema::new(&json!({"type": "object", "properties": {"spec": {
        "type": "object",
        "required": ["x", "x", "defaulted"],
        "properties": {
            "x": {"x-kubernetes-int-or-string": true},
            "defaulted": {"type": "string", "default": "d"},
            "maybe": {"type": "string", "nullable": true, "enum": ["a"]},
            "word": {"type": "string", "pattern": "^(?i)[[:alpha:]]+$"},
        },
    }}}))
    .unwrap();
    assert_eq!(schema.violation(&json!({"spec": {"x": "1", "maybe": null, "word": "Ab"}})), None);
    for (spec, named) in [
        (json!({}), "\"x\""),
        (json!({"x": true}), "spec.x"),
        (json!({"x": 1, "word": "s3cret"}), "spec.word"),
    ] {
        let violation = schema.violation(&json!({"spec": spec})).unwrap();
        assert!(violation.contains(named) && !violation.contains("s3cret"), "{violation}");
    }
}

#[test]
fn a_pattern_that_only_go_reads_leaves_the_other_rules_in_force() {
    let schema =
        Schema::new(&json!({"required": ["x"], "properties": {"x": {"pattern": "\\Qa.b\\E"}}}))
            .unwrap();
    assert_eq!(schema.violation(&json!({"x": "a.b"})), None);
    assert!(schema.violation(&json!({})).is_some());
}
