//! A CSV gets no more than its group's account may give, and takes nothing of anybody else's.

use super::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

#[test]
fn a_groups_account_limits_deployments_promoted_roles_and_the_roles_of_claimed_crds() {
    let (ns, csv) = (running().empty_namespace("scoped"), "scoped.v1.0.0");
    ns.operator_group(json!({"serviceAccountName": "installer"}));
    ns.apply(crd("claimed.test", "Thing"));
    let claim = json!([{"name": "things.claimed.test", "version": "v1", "kind": "Thing"}]);
    let bundle = Bundle::new("scoped", "1.0.0")
        .edit_csv(|csv| csv["spec"]["customresourcedefinitions"]["owned"] = claim);
    apply_by_hand(&ns, &bundle);
    wait_state(
        &ns,
        csv,
        "Pending",
        "RequirementsNotMet",
        "ServiceAccount installer, which OperatorGroup group names",
    );
    let owner = json!([{"apiVersion": "operators.coreos.com/v1alpha1", "kind": CSV, "name": csv, "uid": ns.get(CSV, csv)["metadata"]["uid"]}]);
    let labels = json!({"olm.managed": "true", "olm.owner": csv, "olm.owner.kind": CSV, "olm.owner.namespace": ns.name});
    let mark = |name: &str| {
        ["Role", "RoleBinding"].map(|kind| {
            ns.patch(kind, name, json!({"metadata": {"labels": labels, "ownerReferences": owner}}))
        })
    };
    let asked = ns.get(CSV, csv)["spec"]["install"]["spec"]["permissions"][0]["rules"].take();
    // The second role has the CSV's marks, and rules that the CSV does not ask for.
    for (name, rules) in [
        ("asked", &asked),
        ("forged", &json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"]}])),
    ] {
        grant(&ns, "Role", name, "scoped", rules);
        mark(name);
    }
    ns.apply_all(
        ["scoped", "installer"].map(|name| object("v1", "ServiceAccount", name, json!({}))),
    );
    wait_state(
        &ns,
        csv,
        "Failed",
        "InstallComponentFailedNoRetry",
        "ClusterRole asked: clusterroles.rbac.authorization.k8s.io is forbidden",
    );

    let rules = json!([
        {"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["clusterroles", "clusterrolebindings"], "verbs": ["create"]},
        {"apiGroups": [""], "resources": ["configmaps", "namespaces"], "verbs": ["get", "list", "watch"]},
    ]);
    grant(&ns, "ClusterRole", "scoped-installer", "installer", &rules);
    wait_state(
        &ns,
        csv,
        "Failed",
        "InstallComponentFailedNoRetry",
        "deployments.apps is forbidden",
    );
    grant(
        &ns,
        "Role",
        "installer",
        "installer",
        &json!([{"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["create", "update"]}]),
    );
    wait_state(
        &ns,
        csv,
        "Succeeded",
        "InstallSucceeded",
        "users get no role for one API: ClusterRole things.claimed.test-v1-admin",
    );
    let exists = |name| ns.find("ClusterRole", name).is_some();
    assert_eq!(
        ["asked", "forged", "things.claimed.test-v1-admin"].map(exists),
        [true, false, false]
    );

    // OLM updates a Deployment, so its account may lack the right to patch one.
    annotate(&ns, CSV, csv, "note", Some("new"));
    eventually_eq(json!("new"), || {
        template(&ns, "scoped")["metadata"]["annotations"]["note"].take()
    });

    // Where an administrator has given the operator its rights everywhere, the account need not.
    grant(&ns, "ClusterRole", "scoped-by-hand", "scoped", &asked);
    ns.delete("ClusterRoleBinding", "scoped-installer");
    ns.delete("ClusterRoleBinding", "asked");
    annotate(&ns, CSV, csv, "note", Some("newer"));
    eventually_eq(json!("newer"), || {
        template(&ns, "scoped")["metadata"]["annotations"]["note"].take()
    });
    wait_succeeded(&ns, csv);

    grant(
        &ns,
        "ClusterRole",
        "scoped-administrator",
        "installer",
        &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]),
    );
    ns.wait("ClusterRole", "things.claimed.test-v1-admin", |_| true);
}

#[test]
fn a_users_objects_and_another_csvs_are_neither_changed_nor_deleted() {
    let (ns, bundle) =
        (running().namespace("taken"), without_permissions(Bundle::new("taken", "1.0.0")));
    let spec = read_yaml(bundle.write(&scratch("bundle")).join("manifests"))[0]["spec"]["install"]
        ["spec"]["deployments"][0]["spec"]
        .take();
    ns.apply(object("apps/v1", "Deployment", "taken", json!({"spec": spec})));
    let role = ns.apply(object(RBAC, "Role", &bundle.name(), json!({"rules": []})));
    let before = template(&ns, "taken");
    apply_by_hand(&ns, &bundle);
    wait_state(&ns, &bundle.name(), "Failed", "OwnerConflict", "no ClusterServiceVersion made it");
    // A conflict of APIs deletes a CSV's Deployments, but not one that only has the name.
    ns.operator_group(json!({"targetNamespaces": [ns.name], "staticProvidedAPIs": true}));
    let owned = json!([{"name": "things.taken.test", "version": "v1", "kind": "Thing"}]);
    ns.patch(CSV, &bundle.name(), json!({"spec": {"customresourcedefinitions": {"owned": owned}}}));
    wait_state(&ns, &bundle.name(), "Failed", "CannotModifyStaticOperatorGroupProvidedAPIs", "");
    assert_eq!((template(&ns, "taken"), ns.get("Role", &bundle.name())), (before, role));

    ns.patch(CSV, &bundle.name(), json!({"spec": {"customresourcedefinitions": null}}));
    ns.patch("Deployment", "taken", json!({"metadata": {"labels": {"olm.managed": "true"}}}));
    wait_succeeded(&ns, &bundle.name());
    let rival = bundle.clone().edit_csv(|csv| csv["metadata"]["name"] = "rival.v1.0.0".into());
    apply_by_hand(&ns, &rival);
    wait_state(
        &ns,
        "rival.v1.0.0",
        "Failed",
        "OwnerConflict",
        &format!("belongs to {CSV} {}/taken.v1.0.0", ns.name),
    );
    let before = ns.get("Deployment", "taken");
    ns.delete(CSV, "rival.v1.0.0");
    ns.wait_gone(CSV, "rival.v1.0.0");
    assert_eq!(ns.get("Deployment", "taken"), before);
}

#[test]
fn a_malformed_csv_fails_alone_with_its_field_named_and_can_be_deleted() {
    let ns = running().namespace("malformed");
    let (long, sound) = ("x".repeat(70), without_permissions(Bundle::new("sound", "1.0.0")));
    let cases = [
        ("strategy", "/spec/install/strategy", json!("helm"), "spec.install.strategy"),
        (
            "verbs",
            "/spec/install/spec/permissions/0/rules/0/verbs",
            json!([]),
            "spec.install.spec.permissions[0].rules[0]",
        ),
        (
            "nameless",
            "/spec/install/spec/deployments/0/name",
            json!(""),
            "spec.install.spec.deployments[0].name",
        ),
        (
            "empty",
            "/spec/install/spec/deployments/0/spec/template",
            json!({}),
            "deployments[0].spec.template.spec.containers",
        ),
        (&long, "/spec/version", json!("1.0.0"), "metadata.name"),
    ];
    for (package, field, value, named) in cases {
        let bundle =
            Bundle::new(package, "1.0.0").edit_csv(|csv| *csv.pointer_mut(field).unwrap() = value);
        apply_by_hand(&ns, &bundle);
        wait_state(&ns, &bundle.name(), "Failed", "InvalidInstallStrategy", named);
    }
    apply_by_hand(&ns, &sound);
    wait_succeeded(&ns, &sound.name());
    ns.delete(CSV, &format!("{long}.v1.0.0"));
    ns.wait_gone(CSV, &format!("{long}.v1.0.0"));
}

#[test]
fn an_account_that_gets_no_token_is_named_and_towlines_identity_is_not_used_instead() {
    let plane = plane();
    let (_proxies, kubeconfig) = plane.behind_haproxy(" http-request deny if { path_end /token }");
    let cluster = Cluster::on(plane, |run| _ = run.arg("--kubeconfig").arg(kubeconfig));
    let ns = cluster.empty_namespace("tokenless");
    ns.operator_group(json!({"targetNamespaces": [ns.name], "serviceAccountName": "default"}));
    apply_by_hand(&ns, &without_permissions(Bundle::new("a", "1.0.0")));
    wait_state(
        &ns,
        "a.v1.0.0",
        "Failed",
        "InstallComponentFailed",
        "cannot act as ServiceAccount default",
    );
    assert_eq!(ns.find("Deployment", "a"), None);
}
