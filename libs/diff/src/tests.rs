use serde_json::{Value, json};

use super::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

fn rule(resource: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [""], "resources": [resource], "verbs": verbs})
}

fn csv(list: &str, rules: &[Value]) -> Value {
    json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion",
        "metadata": {"name": "a", "namespace": "apps"},
        "spec": {"install": {"spec": {list: [{"serviceAccountName": "a", "rules": rules}]}}},
    })
}

fn role(labels: &Value, rules: &[Value]) -> Value {
    json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": "r", "labels": labels}, "rules": rules})
}

fn binding(role: &str) -> Value {
    json!({
        "apiVersion": RBAC, "kind": "ClusterRoleBinding", "metadata": {"name": "b"},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": "a", "namespace": "apps"}],
    })
}

/// Each object comes with its live counterpart, or null.
fn diff(subject: Subject, objects: &[(Value, Value)]) -> BundleDiff {
    let mut differ = Differ::new(subject);
    for (desired, live) in objects {
        differ.add(desired, Some(live).filter(|live| !live.is_null()), &Value::Null);
    }
    differ.finish()
}

#[test]
fn only_what_nothing_gave_before_is_gained() {
    let (get, both) = ([rule("pods", &["get"])], [rule("pods", &["get", "delete"])]);
    let (none, aggregated) =
        (json!({}), json!({"rbac.authorization.k8s.io/aggregate-to-view": "true"}));
    let same = || (csv("clusterPermissions", &get), csv("clusterPermissions", &get));
    for (objects, expected) in [
        (vec![same()], ""),
        (vec![(csv("permissions", &get), csv("permissions", &both))], ""),
        (vec![(csv("permissions", &both), csv("permissions", &[rule("*", &["*"])]))], ""),
        (vec![(csv("permissions", &get), csv("clusterPermissions", &get))], ""),
        (
            vec![(csv("permissions", &both), csv("permissions", &get))],
            "ServiceAccount a may delete pods in the operator's target namespaces",
        ),
        (
            vec![(csv("clusterPermissions", &get), csv("permissions", &get))],
            "ServiceAccount a may get pods in the whole cluster",
        ),
        (
            vec![(
                csv("clusterPermissions", &[rule("*", &["get"])]),
                csv("clusterPermissions", &get),
            )],
            "ServiceAccount a may get * in the whole cluster",
        ),
        (
            vec![same(), (binding("cluster-admin"), Value::Null)],
            "ServiceAccount a gets ClusterRole cluster-admin in the whole cluster",
        ),
        (vec![same(), (binding("view"), binding("view"))], ""),
        (
            vec![same(), (role(&none, &both), Value::Null), (binding("r"), Value::Null)],
            "ServiceAccount a may delete pods in the whole cluster",
        ),
        (vec![same(), (role(&none, &both), Value::Null)], ""),
        (
            vec![same(), (role(&none, &both), role(&none, &get))],
            "whoever has ClusterRole r may delete pods in the whole cluster",
        ),
        (
            vec![same(), (role(&aggregated, &get), role(&none, &get))],
            "whoever has a role that aggregates rbac.authorization.k8s.io/aggregate-to-view may get pods in the whole cluster",
        ),
    ] {
        assert_eq!(diff(Subject::Plan, &objects).permissions.join("\n"), expected, "{objects:?}");
    }
}

#[test]
fn another_account_and_a_label_that_joins_an_aggregated_role_are_gains() {
    let running_as = |account: &str| {
        let mut csv = csv("permissions", &[]);
        csv["spec"]["install"]["spec"]["deployments"] =
            json!([{"spec": {"template": {"spec": {"serviceAccountName": account}}}}]);
        csv
    };
    let (get, label) = ([rule("pods", &["get"])], json!({"a.test/controller": "true"}));
    let mut gathering = role(&json!({}), &[]);
    gathering["metadata"]["name"] = "all".into();
    gathering["aggregationRule"] = json!({"clusterRoleSelectors": [{"matchLabels": label}]});
    let to_edit = |value: &str| role(&json!({"aggregate-to-edit": value}), &get);
    for (objects, gains) in [
        (vec![(running_as("a"), running_as("a"))], 0),
        (vec![(running_as("admin"), running_as("a"))], 1),
        (vec![(role(&label, &get), Value::Null)], 0),
        (vec![(gathering.clone(), gathering.clone()), (role(&label, &get), Value::Null)], 1),
        (vec![(to_edit("true"), to_edit("false"))], 1),
    ] {
        assert_eq!(diff(Subject::Plan, &objects).permissions.len(), gains, "{objects:?}");
    }
}

#[test]
fn no_value_or_annotation_of_a_secret_is_shown() {
    let secret = |value: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "annotations": {"copy": value}}, "data": {"key": value}});
    for subject in [Subject::Plan, Subject::Installed] {
        let found = diff(
            subject,
            &[(secret("c2hpcHBlZA"), secret("ZmlsbGVk")), (secret("bmV3"), Value::Null)],
        );
        assert_eq!(
            found.objects[0].fields.iter().map(|field| &*field.path).collect::<Vec<_>>(),
            ["data.key"]
        );
        let shown = format!("{found:?}");
        assert!(
            ["c2hpcHBlZA", "ZmlsbGVk", "bmV3"].iter().all(|value| !shown.contains(value)),
            "{shown}"
        );
    }
}

#[test]
fn crds_webhooks_and_images_are_summed_up() {
    let version = |name: &str, storage: bool, field: &str| json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": {"properties": {field: {"type": "string"}}}}});
    let crd = |versions: &[Value]| json!({"kind": "CustomResourceDefinition", "metadata": {"name": "things.a.test"}, "spec": {"versions": versions}});
    let operator = |image: &str, hook: &str| {
        let mut csv = csv("permissions", &[]);
        let pod = json!({"spec": {"containers": [{"name": "main", "image": image}]}});
        csv["spec"]["install"]["spec"]["deployments"] =
            json!([{"name": "a", "spec": {"template": pod}}]);
        csv["spec"]["webhookdefinitions"] =
            json!([{"type": "MutatingAdmissionWebhook", "generateName": hook}]);
        csv
    };
    let found = diff(
        Subject::Plan,
        &[
            (
                crd(&[version("v1", false, "new"), version("v2", true, "new")]),
                crd(&[version("v1", true, "old")]),
            ),
            (crd(&[version("v1", true, "same")]), crd(&[version("v1", true, "same")])),
            (operator("a:2", "new"), operator("a:1", "old")),
        ],
    );
    assert_eq!(
        found.crds,
        [
            "things.a.test changes the schema of v1, and removes parts of it; adds version v2; stores objects as v2"
        ]
    );
    assert_eq!(
        found.webhooks,
        ["MutatingAdmissionWebhook new is new", "MutatingAdmissionWebhook old goes"]
    );
    assert_eq!(found.images, ["a/main: a:1 → a:2"]);
    assert_eq!(found.objects.len(), 2);
}
