//! Towline in olm-operator's place. Only the kubelet is faked. A report is one of OLM's public bug reports.

mod corpus;
mod groups;
mod life;
mod openshift;
mod privilege;
mod recorded;
pub(crate) mod serving;
mod swap;

use std::sync::LazyLock;

use towline_testbed::prelude::*;

const CSV: &str = "ClusterServiceVersion";
const CRD: &str = "CustomResourceDefinition";
const QUIET: Duration = Duration::from_secs(2);

/// A control plane with the CRDs that `towline crds --olm` prints, and with Kubernetes' controllers.
fn plane() -> ControlPlane {
    let plane = ControlPlane::bare();
    plane.apply_all(derived_olm_crds());
    plane.create_namespace("olm");
    plane.with_controllers()
}

/// The cluster that these tests share. Each uses packages and API groups of its own.
fn running() -> &'static Cluster {
    static RUNNING: LazyLock<Cluster> = LazyLock::new(|| Cluster::on(plane(), |_| {}));
    &RUNNING
}

/// Subscribes to the package of `bundle`, and waits until that runs.
#[track_caller]
fn install(ns: &Namespace, bundle: &Bundle) -> CatalogServer {
    let (server, csv) = (ns.serve(&Catalog::of(std::slice::from_ref(bundle))), bundle.name());
    let package = csv.split('.').next().unwrap();
    ns.subscribe(package);
    ns.wait_installed(package, &csv);
    // Its Operator is written after the last label, so later writes are the test's to explain.
    let operator = format!("{:.63}", format!("{package}.{}", ns.name));
    ns.wait("Operator", &operator, |operator| operator.to_string().contains("InstallSucceeded"));
    server
}

/// Applies a bundle's manifests by hand, with no plan and so with no roles.
fn apply_by_hand(ns: &Namespace, bundle: &Bundle) {
    ns.apply_path(bundle.write(&scratch("bundle")).join("manifests"));
}

/// A bundle that needs no right, and so runs without a plan.
pub(crate) fn without_permissions(bundle: Bundle) -> Bundle {
    bundle.edit_csv(|csv| csv["spec"]["install"]["spec"]["permissions"] = json!([]))
}

/// Waits until a CSV has this phase and reason and a message with these words.
#[track_caller]
fn wait_state(ns: &Api, csv: &str, phase: &str, reason: &str, words: &str) -> Value {
    ns.wait(CSV, csv, |csv| {
        let status = &csv["status"];
        status["phase"] == phase
            && status["reason"] == reason
            && text(status, "/message").contains(words)
    })
}

#[track_caller]
fn wait_succeeded(ns: &Api, csv: &str) -> Value {
    wait_state(ns, csv, "Succeeded", "InstallSucceeded", "")
}

fn annotate(api: &Api, kind: &str, name: &str, key: &str, value: Option<&str>) {
    api.patch(kind, name, json!({"metadata": {"annotations": {key: value}}}));
}

pub(crate) fn object(api_version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"], fields["metadata"]["name"]) =
        (api_version.into(), kind.into(), name.into());
    fields
}

/// A role of `kind` with these rules, and its binding to a ServiceAccount.
fn grant(ns: &Namespace, kind: &str, name: &str, account: &str, rules: &Value) {
    let rbac = "rbac.authorization.k8s.io/v1";
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": ns.name}],
    });
    ns.apply_all([
        object(rbac, kind, name, json!({"rules": rules})),
        object(rbac, &format!("{kind}Binding"), name, binding),
    ]);
}

/// Whether the account `account` of `home` may get ConfigMaps in `namespace`, as every [`Bundle`] asks to.
pub(crate) fn may_read(api: &Api, home: &str, account: &str, namespace: &str) -> bool {
    let attributes = json!({"namespace": namespace, "verb": "get", "resource": "configmaps"});
    let review = json!({"spec": {"user": format!("system:serviceaccount:{home}:{account}"), "resourceAttributes": attributes}});
    let answer = api.request(
        "POST",
        "/apis/authorization.k8s.io/v1/subjectaccessreviews",
        "application/json",
        &review,
    );
    answer.unwrap()["status"]["allowed"] == true
}

fn template(ns: &Api, deployment: &str) -> Value {
    ns.get("Deployment", deployment)["spec"]["template"].take()
}
