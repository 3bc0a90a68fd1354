//! Installs that run as the OperatorGroup's ServiceAccount.

use towline_testbed::prelude::*;

use super::*;

fn grant(ns: &Namespace, name: &str, groups: &[&str]) {
    let verbs = ["get", "create", "patch"];
    ns.create(object(
        "Role",
        name,
        json!({"rules": [{"apiGroups": groups, "resources": ["*"], "verbs": verbs}]}),
    ));
    let subjects = json!([{"kind": "ServiceAccount", "name": "installer", "namespace": ns.name}]);
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name});
    ns.create(object("RoleBinding", name, json!({"subjects": subjects, "roleRef": role})));
}

/// What only a plan changes in a CRD. Its annotations say who has installed it.
fn definition(crd: &Value) -> [&Value; 2] {
    [&crd["spec"], &crd["metadata"]["annotations"]]
}

#[test]
fn every_step_but_crds_runs_as_the_account_and_a_grant_resumes_the_plan() {
    let (ns, audit) = (shared().empty_namespace("scoped"), shared().audit());
    ns.operator_group(json!({"targetNamespaces": [ns.name], "serviceAccountName": "installer"}));
    let bundle = a1().owns(&format!("{}.test", ns.name), "Thing").object(object(
        "ConfigMap",
        "c",
        json!({}),
    ));
    let _server = ns.serve(&Catalog::of(&[bundle]));
    ns.subscribe("a");
    wait_blocked(&ns, "a.v1.0.0", "Installing", &["OperatorGroup group"]);

    let account = format!("system:serviceaccount:{}:installer", ns.name);
    ns.create(object("ServiceAccount", "installer", json!({})));
    wait_blocked(&ns, "a.v1.0.0", "Installing", &[&account, "clusterserviceversions"]);
    grant(&ns, "first", &["", "operators.coreos.com"]);
    wait_blocked(&ns, "a.v1.0.0", "Installing", &[&account, "\"roles\""]);
    grant(&ns, "second", &["rbac.authorization.k8s.io"]);
    let plan = ns.wait_plan("a.v1.0.0", "Complete");
    assert_eq!(plan["status"]["attenuatedServiceAccountRef"]["name"], "installer");

    let writes = changes(&audit, &ns);
    assert_eq!(writes.iter().filter(|write| write.code == 201 && write.user == account).count(), 5);
    for write in writes {
        let ours =
            ["customresourcedefinitions", "serviceaccounts/token"].contains(&&*write.resource);
        assert_eq!(write.user, if ours { "towline" } else { &account }, "{write:?}");
    }
}

#[test]
fn an_account_changes_only_the_crds_that_its_package_installed_or_that_it_has_the_right_to() {
    let ns = shared().empty_namespace("scoped-crds");
    ns.create(object("ServiceAccount", "installer", json!({})));
    grant(&ns, "all", &["", "apps", "operators.coreos.com", "rbac.authorization.k8s.io"]);
    ns.operator_group(json!({"targetNamespaces": [ns.name], "serviceAccountName": "installer"}));
    let [foreign, own] = ["Foreign", "Own"].map(|kind| crd(&format!("{}.test", ns.name), kind));
    let with =
        |crd: &Value, field: &str| declaring(crd.clone(), &json!({field: {"type": "string"}}));
    ns.apply_all([with(&foreign, "old")]);
    let before = ns.get(CRD, name(&foreign));

    // A copy that changes nothing needs no right, and does not make the CRD the package's own.
    let bundle =
        |bundle: Bundle, field| bundle.owns_crd(with(&foreign, field)).owns_crd(with(&own, field));
    let (_server, plan) = before_upgrade(&ns, bundle(a1(), "old"), bundle(a2(), "new"));
    ns.approve(&plan);
    let outcome =
        ns.wait("InstallPlan", name(&plan), |plan| !condition(plan, "Installed").is_null());
    let message = text(&outcome, "/status/message");
    assert!(
        message.contains(name(&foreign)) && message.contains("did not install it"),
        "{message}"
    );
    assert_eq!(definition(&ns.get(CRD, name(&foreign))), definition(&before));

    let right = json!({
        "apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"],
        "resourceNames": [name(&foreign)], "verbs": ["patch"],
    });
    ns.create(object("ClusterRole", &ns.name, json!({"rules": [right]})));
    let subjects = json!([{"kind": "ServiceAccount", "name": "installer", "namespace": ns.name}]);
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": ns.name});
    ns.create(object(
        "ClusterRoleBinding",
        &ns.name,
        json!({"subjects": subjects, "roleRef": role}),
    ));
    wait_complete(&ns, "a.v2.0.0");
    assert_eq!([declared(&ns, &foreign), declared(&ns, &own)], [["new"], ["new"]]);
}

#[test]
fn a_tenants_install_of_the_same_package_erases_no_field_of_another_namespace() {
    let (owner, tenant) = (shared().namespace("owner"), shared().empty_namespace("tenant"));
    let with =
        |field: &str| declaring(things(&owner, &["v1"]), &json!({field: {"type": "string"}}));
    let _first = install(&owner, "a", a1().owns_crd(with("old")));
    let path = create_thing(&owner, "thing", &json!({"old": "precious"}));
    let before = owner.get(CRD, name(&with("old")));

    tenant.create(object("ServiceAccount", "installer", json!({})));
    let group = json!({"targetNamespaces": [tenant.name], "serviceAccountName": "installer"});
    tenant.operator_group(group);
    let _second = tenant.serve(&Catalog::of(&[a2().owns_crd(with("new"))]));
    tenant.subscribe("a");
    wait_blocked(&tenant, "a.v2.0.0", "Installing", &["clusterserviceversions"]);
    assert_eq!(definition(&owner.get(CRD, name(&before))), definition(&before));

    grant(&tenant, "all", &["", "apps", "operators.coreos.com", "rbac.authorization.k8s.io"]);
    tenant.wait_plan("a.v2.0.0", "Complete");
    assert_eq!(declared(&owner, &before), ["old"]);
    assert_eq!(owner.try_get(&path).unwrap()["spec"], json!({"old": "precious"}));
}

#[test]
fn an_upgrade_that_needs_more_than_the_account_has_does_not_begin() {
    let ns = shared().empty_namespace("scoped-upgrade");
    ns.create(object("ServiceAccount", "installer", json!({})));
    grant(&ns, "all", &["", "apps", "operators.coreos.com", "rbac.authorization.k8s.io"]);
    ns.operator_group(json!({"targetNamespaces": [ns.name], "serviceAccountName": "installer"}));
    let more = |csv: &mut Value| {
        csv["spec"]["install"]["spec"]["permissions"][0]["rules"][0]["verbs"] = json!(["delete"])
    };
    let (_server, plan) = before_upgrade(&ns, a1(), a2().edit_csv(more));
    ns.approve(&plan);
    wait_blocked(&ns, "a.v2.0.0", "Installing", &["not currently held"]);
    assert_eq!(ns.find(CSV, "a.v2.0.0"), None);
}
