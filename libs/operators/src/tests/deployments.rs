use super::*;
use crate::deployment::{Settings, differing_fields, edited_fields, manifest};

fn render(csv: &Csv, config: &Value, overrides: &str) -> Result<Manifest, State> {
    let subscription = json!({"metadata": {"name": "s", "annotations": {"towline.dev/deployments": overrides}}, "spec": {"config": config}});
    let settings =
        Settings::new(csv, Some(&Component::of(Kind::Subscription, &subscription)), None)?;
    Ok(manifest(csv, &csv.spec.install.spec.deployments[0], &settings, None))
}

/// If this digest changed, an upgrade of Towline would rewrite every Deployment and so undo users' edits.
#[test]
fn the_digest_of_a_deployments_inputs_is_a_stored_format() {
    let manifest =
        render(&csv(|_| {}), &json!({"env": [{"name": "A", "value": "b"}]}), "").unwrap();
    assert_eq!(
        manifest.object["metadata"]["labels"]["towline.dev/inputs"],
        "6Y8Bx9TObYu8r7eM95wGbViOVP5u8JcSQleZL6"
    );
}

#[test]
fn affinity_is_merged_as_olm_merges_it() {
    let (node, pod) = (json!({"nodeAffinity": {"a": 1}}), json!({"podAffinity": {"b": 1}}));
    for (own, wanted, expected) in [
        (&node, json!({}), Value::Null),
        (&Value::Null, json!({"podAntiAffinity": {}}), json!({"podAntiAffinity": {}})),
        (&node, pod.clone(), json!({"nodeAffinity": {"a": 1}, "podAffinity": {"b": 1}})),
        (&node, json!({"nodeAffinity": {}}), Value::Null),
        (&node, json!({"podAffinity": {"b": 1}, "podAntiAffinity": {}}), Value::Null),
        (&pod, Value::Null, pod.clone()),
    ] {
        let csv = csv(|csv| {
            csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"]["affinity"] =
                own.clone()
        });
        let manifest = render(&csv, &json!({"affinity": wanted}), "").unwrap();
        assert_eq!(
            manifest.object["spec"]["template"]["spec"]["affinity"], expected,
            "{own} {wanted}"
        );
    }
}

#[test]
fn overrides_are_read_as_people_type_them_and_a_slip_is_named() {
    let read = |text: &str| {
        render(&csv(|_| {}), &Value::Null, text)
            .map(|manifest| manifest.object["spec"]["replicas"].clone())
    };
    for text in [
        "a: {replicas: 2}",
        "\u{feff}a:\r\n  replicas: 2 # two\r\n",
        "{\"a\": {\"replicas\": 2}}",
        "---\na:\n    replicas: 2\n\n",
    ] {
        assert_eq!(read(text), Ok(json!(2)), "{text:?}");
    }
    for (text, named) in [
        ("b: {replicas: 2}", "no Deployment b; this CSV has a"),
        ("a: {replica: 2}", "unknown field `replica`"),
        ("a: {replicas: -1}", "a.replicas"),
        ("a: {containers: {a: {resources: {limit: {}}}}}", "unknown variant `limit`"),
        ("a: [", "towline.dev/deployments of Subscription s"),
    ] {
        let message = read(text).unwrap_err().message;
        assert!(message.contains(named), "{message}");
    }
}

#[test]
fn defaults_are_not_edits() {
    let manifest =
        render(&csv(|_| {}), &json!({"resources": {"limits": {"memory": "1024Mi"}}}), "").unwrap();
    let container = "/spec/template/spec/containers/0";
    for (parent, key, value, edited, differing) in [
        ("/spec", "replicas", json!(1), false, false),
        ("/spec", "replicas", json!(0), true, true),
        (container, "imagePullPolicy", json!("IfNotPresent"), false, false),
        (container, "resources", json!({"limits": {"memory": "1Gi"}}), false, false),
        (container, "resources", json!({"limits": {"memory": "2Gi"}}), true, true),
        (container, "resources", json!({}), false, true),
        (container, "args", json!(["-v"]), true, true),
    ] {
        let mut live = manifest.object.clone();
        live.pointer_mut(parent).unwrap()[key] = value.clone();
        let live = Component::of(Kind::Deployment, &live);
        assert_eq!(
            (
                edited_fields(&manifest, &live).is_some(),
                differing_fields(&manifest, &live).is_some()
            ),
            (edited, differing),
            "{key}: {value}"
        );
    }
}

#[test]
fn a_repeated_variable_has_its_last_value_each_time() {
    let manifest = render(
        &csv(|_| {}),
        &json!({"env": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]}),
        "",
    )
    .unwrap();
    let env = &manifest.object["spec"]["template"]["spec"]["containers"][0]["env"];
    assert_eq!([&env[0]["value"], &env[1]["value"]], ["2", "2"]);
}
