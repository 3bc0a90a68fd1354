//! Carrying InstallPlans out.

mod conflicts;
pub(crate) mod corpus;
mod crds;
mod edited;
mod faults;
pub(crate) mod interop;
mod manifests;
mod migration;
mod scoped;
mod secrecy;
mod sharing;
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

/// The CRD `things.<namespace>.test`, which stores the last of `versions`.
fn things(ns: &Namespace, versions: &[&str]) -> Value {
    let mut crd = crd(&format!("{}.test", ns.name), "Thing");
    let model = crd["spec"]["versions"][0].take();
    let version = |name: &&str| json!({"name": name, "served": true, "storage": versions.last() == Some(name), "schema": model["schema"]});
    crd["spec"]["versions"] = versions.iter().map(version).collect();
    crd
}

fn create_thing(ns: &Namespace, name: &str, spec: &Value) -> String {
    let things = format!("/apis/{0}.test/v1/namespaces/{0}/things", ns.name);
    let thing = json!({"apiVersion": format!("{}.test/v1", ns.name), "kind": "Thing", "metadata": {"name": name}, "spec": spec});
    ns.request("POST", &things, "application/json", &thing).unwrap();
    format!("{things}/{name}")
}

/// Declares these fields of `spec` in every version, and no others.
fn declaring(mut crd: Value, fields: &Value) -> Value {
    let spec = json!({"type": "object", "properties": fields});
    for version in crd["spec"]["versions"].as_array_mut().unwrap() {
        version["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "properties": {"spec": spec}});
    }
    crd
}

/// The fields of `spec` that the first version of the live CRD declares.
fn declared(ns: &Namespace, crd: &Value) -> Vec<String> {
    let live = ns.get(CRD, name(crd));
    let fields = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    live.pointer(fields).unwrap().as_object().unwrap().keys().cloned().collect()
}

fn create_as(ns: &Namespace, manager: &str, object: &Value) -> Value {
    let path = format!("{}?fieldManager={manager}", ns.path(text(object, "/kind"), ""));
    ns.request("POST", &path, "application/json", object).unwrap()
}

/// The messages of the namespace's events with this reason.
fn events(ns: &Namespace, reason: &str) -> Vec<String> {
    let events = ns.list("Event.").into_iter().filter(|event| event["reason"] == reason);
    events.map(|event| text(&event, "/message").to_owned()).collect()
}

/// Waits until the plan for `csv` is complete, and fails at once if it is refused.
#[track_caller]
fn wait_complete(ns: &Namespace, csv: &str) -> Value {
    let plan = eventually(&format!("the plan for {csv} to end"), || {
        ns.list("InstallPlan").into_iter().find(|plan| {
            items(&plan["spec"]["clusterServiceVersionNames"]).contains(&csv.into())
                && ["Complete", "Failed"].contains(&text(plan, "/status/phase"))
        })
    });
    assert_eq!(plan["status"]["phase"], "Complete", "{}", plan["status"]["message"]);
    plan
}

/// Installs the one bundle of a new catalog.
#[track_caller]
fn install(ns: &Namespace, package: &str, bundle: Bundle) -> CatalogServer {
    let csv = bundle.name();
    let server = ns.serve(&Catalog::of(&[bundle]));
    ns.subscribe(package);
    wait_complete(ns, &csv);
    server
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

/// The Role for the CSV's permissions. Its OperatorCondition has another.
fn planned_role(ns: &Namespace) -> Value {
    ns.select("Role", "olm.permissions.hash").remove(0)
}

fn owners(object: &Value) -> Vec<&str> {
    let mut owners: Vec<_> = items(&object["metadata"]["ownerReferences"])
        .iter()
        .map(|owner| text(owner, "/name"))
        .collect();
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

/// What plans have changed in `ns`, or in CRDs of its name, apart from statuses and events.
fn changes(audit: &Audit, ns: &Namespace) -> Vec<Request> {
    let mut writes = audit.writes_by("towline");
    writes.retain(|write| {
        let ours = write.namespace == ns.name || write.name.contains(&ns.name);
        let bookkeeping = write.resource.ends_with("/status")
            || ["events", "installplans"].contains(&&*write.resource);
        ours && !bookkeeping && !write.uri.contains("dryRun") && !write.runs_operator()
    });
    writes
}
