//! Carrying InstallPlans out.

mod corpus;
mod crds;
mod faults;
mod interop;
mod migration;
mod scoped;
mod steps;
mod updates;

use std::sync::LazyLock;

use towline_testbed::prelude::*;

const CRD: &str = "CustomResourceDefinition";
const CSV: &str = "ClusterServiceVersion";

/// A cluster for what would upset the shared one's garbage collector, such as a dead conversion webhook.
fn isolated() -> &'static Cluster {
    static ISOLATED: LazyLock<Cluster> = LazyLock::new(Cluster::start);
    &ISOLATED
}

/// A manifest, with `fields` beside its metadata.
fn object(kind: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] =
        if kind.contains("Role") { "rbac.authorization.k8s.io/v1" } else { "v1" }.into();
    fields["kind"] = kind.into();
    fields["metadata"]["name"] = name.into();
    fields
}

fn token_secret(name: &str, account: &str) -> Value {
    let metadata = json!({"annotations": {"kubernetes.io/service-account.name": account}});
    object(
        "Secret",
        name,
        json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"}),
    )
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

fn step<'a>(plan: &'a Value, kind: &str) -> &'a Value {
    items(&plan["status"]["plan"]).iter().find(|step| step["resource"]["kind"] == kind).unwrap()
}

fn owners(object: &Value) -> Vec<&str> {
    let mut owners: Vec<_> =
        items(&object["metadata"]["ownerReferences"]).iter().map(|it| text(it, "/name")).collect();
    owners.sort_unstable();
    owners
}

/// Waits until the plan for `csv` is in `phase` and its `Installed` condition has all of `words`.
#[track_caller]
fn wait_blocked(ns: &Namespace, csv: &str, phase: &str, words: &[&str]) -> Value {
    let plan = ns.wait_plan(csv, phase);
    ns.wait("InstallPlan", name(&plan), |plan| {
        let installed = condition(plan, "Installed");
        let says = words.iter().all(|word| text(installed, "/message").contains(word));
        plan["status"]["phase"] == phase && installed["status"] == "False" && says
    })
}

/// Installs `a.v1.0.0` from a catalog that also has `a.v2.0.0`, and returns the upgrade's plan, unapproved.
#[track_caller]
fn before_upgrade(ns: &Namespace, old: Bundle, new: Bundle) -> (CatalogServer, Value) {
    let server = ns.serve(&Catalog::of(&[old, new.replaces("1.0.0")]));
    ns.subscribe_with("a", json!({"installPlanApproval": "Manual", "startingCSV": "a.v1.0.0"}));
    ns.approve(&ns.wait_plan("a.v1.0.0", "RequiresApproval"));
    ns.wait_installed("a", "a.v1.0.0");
    (server, ns.wait_plan("a.v2.0.0", "RequiresApproval"))
}

fn a1() -> Bundle {
    Bundle::new("a", "1.0.0")
}

fn a2() -> Bundle {
    Bundle::new("a", "2.0.0")
}

/// What Towline has changed in `ns`, or in CRDs of its name, apart from statuses and events.
fn changes(audit: &Audit, ns: &Namespace) -> Vec<Request> {
    let mut writes = audit.writes_by("towline");
    writes.retain(|it| {
        let ours = it.namespace == ns.name || it.name.contains(&ns.name);
        let bookkeeping =
            it.resource.ends_with("/status") || ["events", "installplans"].contains(&&*it.resource);
        ours && !bookkeeping && !it.uri.contains("dryRun")
    });
    writes
}
