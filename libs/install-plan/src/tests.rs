use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use towline_kube_types::olm::{Step, SubscriptionSpec};

use crate::*;

fn csv(install: &Value) -> Value {
    json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion",
        "metadata": {"name": "a.v1", "namespace": "placeholder"},
        "spec": {"version": "1.0.0", "replaces": "a.v0", "install": {"strategy": "deployment", "spec": install}},
    })
}

fn manifest(kind: &str, name: &str) -> Value {
    let api_version =
        if kind == "CustomResourceDefinition" { "apiextensions.k8s.io/v1" } else { "v1" };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

fn parse(manifests: &[Value]) -> Result<Bundle, BundleError> {
    Bundle::parse(
        manifests
            .iter()
            .enumerate()
            .map(|(at, manifest)| (format!("{at}.yaml"), manifest.to_string())),
    )
}

fn permissions() -> Value {
    json!([{"serviceAccountName": "sa", "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]}])
}

fn desired(manifests: &[Value], kind: &str) -> Value {
    let uids = HashMap::from([("a.v1".to_owned(), "uid-1".to_owned())]);
    let objects = parse(manifests).unwrap().objects("ns", "a.v0-installed", "{}");
    let object = objects.iter().find(|object| object.kind == kind).unwrap();
    object
        .desired(Placement { namespace: "ns", plan: "install-x", csv: "a.v1", uids: &uids })
        .unwrap()
}

fn origin() -> Origin {
    Origin {
        catalog: "c".into(),
        catalog_namespace: "olm".into(),
        package: "a".into(),
        bundle: "a.v1".into(),
        image: "registry.example/a:1".into(),
        image_digest: format!("sha256:{:064}", 1),
        content_hash: format!("sha256:{:064}", 2),
        replaces: "a.v0".into(),
        properties: "p".repeat(20 << 10),
    }
}

#[test]
fn generated_rbac_has_olms_names_and_labels() {
    let bundle = [csv(&json!({"permissions": permissions(), "clusterPermissions": permissions()}))];
    let [role, binding, cluster_role] =
        ["Role", "RoleBinding", "ClusterRole"].map(|kind| desired(&bundle, kind));
    assert_eq!(role["metadata"]["name"], "a.v1-sa-6HIp6kY8eQMp87Ixs4JLen8CMeuyO98MlgmyRy");
    assert_eq!(cluster_role["metadata"]["name"], "a.v1-7OwwLr6lM47Pcx0K99tht1ap2B0mg6tbpbOWkC");
    assert_eq!(
        role["metadata"]["labels"]["olm.permissions.hash"],
        "11rrkxEvVvfh9HkCh7cyssbBqZFy9B7koZklln"
    );
    assert_eq!(
        binding["metadata"]["labels"]["olm.permissions.hash"],
        "8nJvPkuTujWJ22N1T1XvY0dtlvetx7vsr0ajED"
    );
    assert_eq!(role["metadata"]["ownerReferences"][0]["uid"], "uid-1");
    assert_eq!(cluster_role["metadata"]["labels"]["olm.owner.namespace"], "ns");
    assert_eq!(cluster_role["metadata"].get("ownerReferences"), None);
}

#[test]
fn a_restriction_in_the_wrong_case_still_restricts() {
    let rules = json!([{"apiGroups": [null], "resources": ["secrets"], "resourcenames": ["one"], "verbs": ["get"]}]);
    let role = desired(
        &[csv(&json!({"permissions": [{"serviceAccountName": "sa", "rules": rules}]}))],
        "Role",
    );
    assert_eq!(role["rules"][0]["resourceNames"], json!(["one"]));
    assert_eq!(role["rules"][0]["apiGroups"], json!([""]));
}

#[test]
fn keys_in_any_case_count_in_the_kinds_that_olm_decodes_and_only_there() {
    let mut role = json!({"apiVersion": "v1", "kind": "ClusterRole", "Metadata": {"Name": "r"}});
    role["rules"] = json!([{"resources": ["secrets"], "resourcenames": ["one"]}]);
    let mut budget = manifest("PodDisruptionBudget", "p");
    budget["spec"] = json!({"minavailable": 1});
    let mut csv = csv(&json!({}));
    csv["spec"]["customresourcedefinitions"] = json!({"owned": [{"resources": [{"Kind": "Pod"}]}]});
    let bundle = [csv, role, budget];
    let role = desired(&bundle, "ClusterRole");
    assert_eq!(role["metadata"]["name"], "r");
    assert_eq!(role["rules"], json!([{"resources": ["secrets"], "resourceNames": ["one"]}]));
    assert_eq!(
        desired(&bundle, "ClusterServiceVersion")["spec"]["customresourcedefinitions"]["owned"][0]
            ["resources"],
        json!([{"kind": "Pod", "name": "", "version": ""}])
    );
    assert_eq!(desired(&bundle, "PodDisruptionBudget")["spec"], json!({"minavailable": 1}));
}

#[test]
fn a_kind_is_known_by_its_group_and_its_name() {
    let rbac = "rbac.authorization.k8s.io/v1";
    for (kind, declared, written) in [
        ("Service", "serving.example.com/v1", "serving.example.com/v1"),
        ("Role", "iam.services.k8s.aws/v1alpha1", "iam.services.k8s.aws/v1alpha1"),
        ("Subscription", "messaging.example.com/v1", "messaging.example.com/v1"),
        ("Role", "authorization.openshift.io/v1", rbac),
        ("ClusterRole", "rbac.authorization.k8s.io/v1beta1", rbac),
        ("ClusterRole", "", rbac),
        ("ServiceAccount", rbac, "v1"),
        ("Service", "core/v1", "v1"),
    ] {
        let mut object = manifest(kind, "x");
        object["apiVersion"] = declared.into();
        assert_eq!(desired(&[csv(&json!({})), object], kind)["apiVersion"], written);
    }
    let mut namesake = manifest("Secret", "x");
    namesake["apiVersion"] = "example.com/v1".into();
    let bundle = parse(&[csv(&json!({})), manifest("Secret", "x"), namesake]).unwrap();
    let steps = bundle.steps("ns", &origin());
    assert_eq!([&steps[1].resource.group, &steps[2].resource.group], ["", "example.com"]);
}

#[test]
fn an_old_role_or_binding_gets_the_labels_of_a_new_one() {
    let bundle = [csv(&json!({"permissions": permissions()}))];
    for name in ["Role", "RoleBinding"] {
        let (mut object, kind) = (desired(&bundle, name), Kind::of("", name).unwrap());
        let labels = object["metadata"]["labels"].take();
        assert!(managed::is_olms(&kind, &object));
        assert_eq!(
            managed::label_patch(&object)["metadata"]["labels"],
            json!({"olm.managed": "true", "olm.permissions.hash": labels["olm.permissions.hash"]})
        );
        object["metadata"]["ownerReferences"][0]["apiVersion"] = "example.com/v1".into();
        assert!(!managed::is_olms(&kind, &object));
    }
}

#[test]
fn the_reference_in_a_step_is_a_stored_format() {
    let origin = Origin { properties: "{}".into(), ..origin() };
    let steps = parse(&[csv(&json!({}))]).unwrap().steps("ns", &origin);
    let (image_digest, content_hash) = (&origin.image_digest, &origin.content_hash);
    let reference = format!(
        r#"{{"towline":1,"package":"a","image":"registry.example/a:1","imageDigest":"{image_digest}","contentHash":"{content_hash}","version":"1.0.0","replaces":"a.v0","properties":"{{}}"}}"#
    );
    assert_eq!(steps[0].resource.manifest, reference);
    assert_eq!(plan_name(&steps, 3, ["uid-2", "uid-1"]), "install-dd8adf9972");
    // The annotation `towline.dev/content` holds the digits of this name.
    assert_eq!(plan_name(&steps, 0, []), "install-b031f3e2ee");
    assert_eq!(update::FIELD_MANAGER, "towline");
}

#[test]
fn steps_run_in_dependency_order() {
    let bundle = [
        manifest("Secret", "token"),
        manifest("ServiceAccount", "sa"),
        csv(&json!({"permissions": permissions()})),
        manifest("CustomResourceDefinition", "as.example.com"),
    ];
    let steps = parse(&bundle).unwrap().steps("ns", &origin());
    let kinds: Vec<&str> = steps.iter().map(|step| step.resource.kind.as_str()).collect();
    let expected = [
        "CustomResourceDefinition",
        "ClusterServiceVersion",
        "ServiceAccount",
        "BundleSecret",
        "Role",
        "RoleBinding",
    ];
    assert_eq!(kinds, expected);
}

#[test]
fn a_bundles_own_account_keeps_its_content_and_gains_an_owner() {
    let mut account = manifest("ServiceAccount", "sa");
    account["imagePullSecrets"] = json!([{"name": "pull"}]);
    let account =
        desired(&[csv(&json!({"permissions": permissions()})), account], "ServiceAccount");
    assert_eq!(account["imagePullSecrets"][0]["name"], "pull");
    assert_eq!(account["metadata"]["ownerReferences"][0]["name"], "a.v1");
}

#[test]
fn the_catalog_decides_what_a_csv_replaces() {
    let mut manifest = csv(&json!({}));
    manifest["apiVersion"] = "binding.operators.coreos.com/v1alpha1".into();
    manifest["spec"]["relatedImages"] = json!([{"image": "i"}]);
    let csv = desired(&[manifest], "ClusterServiceVersion");
    assert_eq!(csv["apiVersion"], "operators.coreos.com/v1alpha1");
    assert_eq!(csv["metadata"]["namespace"], "ns");
    assert_eq!(csv["spec"]["replaces"], "a.v0-installed");
    assert_eq!(csv["spec"]["relatedImages"][0]["name"], "");
    assert_eq!(csv["metadata"]["annotations"]["operatorframework.io/properties"], "{}");
}

#[test]
fn references_are_small_and_hold_the_properties_once() {
    let mut manifests = vec![csv(&json!({}))];
    manifests.extend((0..99).map(|n| manifest("ConfigMap", &format!("c{n}"))));
    let steps = parse(&manifests).unwrap().steps("ns", &origin());
    assert_eq!(steps.len(), 100);
    assert!(serde_json::to_string(&steps).unwrap().len() < 70 << 10);
    assert_eq!(Source::of(&steps[0]), Ok(Source::Catalog(origin())));
    assert_eq!(Origin::of(&steps[1]).unwrap().content_hash, origin().content_hash);
}

#[test]
fn olms_steps_are_told_apart() {
    let source = |kind: &str, manifest: Value| {
        let mut step = Step::default();
        (step.resource.kind, step.resource.manifest) = (kind.into(), manifest.to_string());
        Source::of(&step)
    };
    let unpacked =
        json!({"kind": "ConfigMap", "name": "x", "namespace": "olm", "catalogSourceName": "c"});
    assert!(
        matches!(source("Role", unpacked), Ok(Source::Unpacked(Unpacked { name, .. })) if name == "x")
    );
    assert_eq!(source("ConfigMap", manifest("ConfigMap", "x")), Ok(Source::Inline));
    assert_eq!(source("Secret", Value::Null), Ok(Source::GlobalSecret));
    assert!(source("Role", json!({"towline": 2})).is_err());
}

#[test]
fn a_plans_name_follows_content_generation_and_subscriptions() {
    let bundle = parse(&[csv(&json!({"permissions": permissions()}))]).unwrap();
    let steps = bundle.steps("ns", &origin());
    let name = plan_name(&steps, 1, ["u", "v"]);
    let mut reordered = steps.clone();
    reordered.reverse();
    reordered[0].status = towline_kube_types::olm::StepStatus::Created;
    assert_eq!(plan_name(&reordered, 1, ["v", "u"]), name);
    assert!(same_content(&steps, &reordered));

    let repushed = bundle.steps("ns", &Origin { content_hash: "other".into(), ..origin() });
    assert!(!same_content(&steps, &repushed));
    for other in [
        plan_name(&repushed, 1, ["u", "v"]),
        plan_name(&steps, 2, ["u", "v"]),
        plan_name(&steps, 1, ["u"]),
    ] {
        assert_ne!(other, name);
    }
}

#[test]
fn a_generated_subscription_has_a_legal_name() {
    for (channel, name) in
        [("stable-v1.2", "b-stable-v1.2-c-olm"), ("Fast_lane", "b-fast-lane-c-olm")]
    {
        let spec = SubscriptionSpec {
            name: "b".into(),
            channel: channel.into(),
            source: "c".into(),
            source_namespace: "olm".into(),
            ..Default::default()
        };
        assert_eq!(subscription_step("b.v1", &spec).resource.name, name);
    }
}

#[test]
fn what_cannot_be_installed_names_its_file() {
    let mut old_crd = manifest("CustomResourceDefinition", "as.example.com");
    old_crd["apiVersion"] = "apiextensions.k8s.io/v1beta1".into();
    let mut no_version = manifest("ServiceMonitor", "m");
    no_version["apiVersion"] = Value::Null;
    for (bad, cause) in [
        (manifest("Deployment", "d"), "may not hold"),
        (manifest("ConfigMap", "../secrets/x"), "metadata.name"),
        (no_version, "apiVersion"),
        (old_crd, "v1beta1"),
    ] {
        let objects = parse(&[csv(&json!({})), bad]).unwrap().objects("ns", "", "");
        let error =
            objects.iter().find_map(|object| object.installable().err()).unwrap().to_string();
        assert!(error.starts_with("1.yaml") && error.contains(cause), "{error}");
    }
    assert_eq!(parse(&[manifest("ConfigMap", "c")]).unwrap_err(), BundleError::NoCsv);
    assert!(matches!(
        parse(&[csv(&json!({"permissions": "all"}))]),
        Err(BundleError::Malformed { .. })
    ));
    let many: Vec<Value> =
        (0..2000).map(|_| manifest("ConfigMap", "c")).chain([csv(&json!({}))]).collect();
    assert_eq!(parse(&many).unwrap_err(), BundleError::TooMany { count: 2001 });
}

#[test]
fn a_vendors_suffix_is_not_a_prerelease() {
    for (needed, server, too_old) in [
        ("1.34.0", "v1.34.0-gke.1", false),
        ("1.35", "v1.34.3", true),
        ("", "v1.34.3", false),
        ("v1.9.0", "v1.34.3+k3s1", false),
    ] {
        let facts = CsvFacts { min_kube_version: needed.into(), ..CsvFacts::default() };
        assert_eq!(facts.needs_newer_than(server), too_old, "{needed} on {server}");
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let words = [
        "spec",
        "install",
        "permissions",
        "rules",
        "metadata",
        "labels",
        "data",
        "stringData",
        "name",
        "x",
    ];
    let word = move || proptest::sample::select(words.to_vec()).prop_map(String::from);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i8>().prop_map(Value::from),
        word().prop_map(Value::from)
    ];
    leaf.prop_recursive(5, 48, 4, move |inner| {
        prop_oneof![
            proptest::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            proptest::collection::vec((word(), inner), 0..4)
                .prop_map(|pairs| pairs.into_iter().collect()),
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_manifest_of_any_shape_ends_up_managed_in_the_plans_namespace(
        kind in proptest::sample::select(vec!["Secret", "ServiceAccount", "ClusterServiceVersion", "Subscription"]),
        (body, labels, live) in (any_json(), any_json(), any_json()),
    ) {
        let mut manifest = manifest(kind, "x");
        manifest["metadata"]["labels"] = labels;
        for key in ["spec", "data", "stringData", "imagePullSecrets"] {
            manifest[key] = body.clone();
        }
        let at = Placement { namespace: "ns", plan: "p", csv: "a.v1", uids: &HashMap::new() };
        let mut desired = Object::parse("f".into(), &manifest.to_string()).unwrap().desired(at).unwrap();
        update::keep_additions(&mut desired, &json!({"apiVersion": "v1", "kind": kind, "metadata": live, "data": body}), "a.v1", None);
        prop_assert_eq!(&desired["metadata"]["namespace"], "ns");
        prop_assert_eq!(&desired["metadata"]["labels"]["olm.managed"], "true");
    }
}

#[test]
fn an_inline_manifest_without_a_type_takes_its_steps() {
    let resource = serde_json::json!({"group": "rbac.authorization.k8s.io", "version": "v1", "kind": "Role", "name": "r", "manifest": r#"{"metadata": {"name": "r"}}"#});
    let step =
        serde_json::from_value(serde_json::json!({"resolving": "a.v1", "resource": resource}))
            .unwrap();
    let object = Object::inline("step 1".to_owned(), &step).unwrap();
    assert!(object.is_for(&step));
    assert_eq!(object.value().unwrap()["kind"], "Role");
    assert_eq!(object.declared_api_version, "rbac.authorization.k8s.io/v1");
}
