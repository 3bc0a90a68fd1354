mod review;
mod writes;

use serde_json::{Value, json};
use towline_kube_types::v1alpha1::FleetSubscription;

use crate::Template;

/// A FleetSubscription `fleet` for the package `a` in the namespace `apps`, with these fields in its spec.
fn template(fields: &Value) -> Template {
    let mut spec = json!({"guestSelector": {}, "namespace": {"name": "apps"}, "subscription": {"spec": {"name": "a", "source": "catalog"}}});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let object = json!({"metadata": {"name": "fleet", "generation": 1}, "spec": spec});
    Template::new(&serde_json::from_value::<FleetSubscription>(object).unwrap())
}

#[test]
fn a_mistake_is_named_by_its_field() {
    let all = |fields: Value| {
        let mut own = fields;
        own["guestSelector"] = json!({});
        json!({"overrides": [own]})
    };
    for (fields, field) in [
        (
            json!({"guestSelector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}),
            "spec.guestSelector",
        ),
        (json!({"rollout": {"maxConcurrent": "0%"}}), "spec.rollout.maxConcurrent"),
        (json!({"timeout": "soon"}), "spec.timeout"),
        (json!({"subscription": {"spec": {"name": "a"}}}), "spec.subscription.spec.source"),
        (
            all(json!({"subscription": {"spec": {"name": "b"}}})),
            "spec.overrides[0].subscription.spec.name",
        ),
        (
            all(json!({"catalogSource": {"spec": {"image": "i"}}})),
            "spec.overrides[0].catalogSource",
        ),
        (
            all(json!({"subscription": {"annotations": {"towline.dev/fleet-revision": "1"}}})),
            "spec.overrides[0].subscription.annotations",
        ),
    ] {
        let error = template(&fields).error.unwrap().to_string();
        assert!(error.starts_with(&format!("{field}: ")), "{error}");
    }
    assert_eq!(template(&json!({})).error, None);
}

#[test]
fn the_first_override_that_selects_a_guest_is_merged_in() {
    let own = |label: &str, config: Value| json!({"guestSelector": {"matchLabels": {label: "yes"}}, "subscription": {"spec": {"config": config}}});
    let template = template(&json!({
        "catalogSource": {"name": "own", "spec": {"image": "i"}},
        "subscription": {"spec": {"name": "a", "config": {"env": [{"name": "A"}], "nodeSelector": {"os": "linux"}}}},
        "overrides": [own("first", json!({"env": [{"name": "B"}], "nodeSelector": {"zone": "z"}})), own("second", json!({"env": []}))],
    }));
    let desired = |labels: &[&str]| {
        template.desired(
            &labels.iter().map(|key| ((*key).to_owned(), "yes".to_owned())).collect(),
            "olm",
        )
    };
    let config = json!({"env": [{"name": "B"}], "nodeSelector": {"os": "linux", "zone": "z"}});
    assert_eq!(
        desired(&["first", "second"]).subscription["spec"],
        json!({"name": "a", "source": "own", "sourceNamespace": "apps", "config": config})
    );
    assert_eq!(desired(&["other"]).revision, desired(&[]).revision);
    assert_ne!(desired(&["second"]).revision, desired(&[]).revision);
}
