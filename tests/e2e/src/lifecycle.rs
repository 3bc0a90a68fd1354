//! `install`, `diff`, `repair`, `uninstall` and `rollback` in one cluster. `policy` has them across a fleet.

mod diff;
mod faults;
mod rollback;
mod uninstall;

use towline_testbed::prelude::*;

use crate::operators::object;
use crate::plans::interop::peer;
use crate::policy::{cli, says};

const CSV: &str = "ClusterServiceVersion";
const CRD: &str = "CustomResourceDefinition";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const ROLLBACK_FROM: &str = "towline.dev/rollback-from";
const QUIET: Duration = Duration::from_secs(1);

/// Runs a command in a namespace.
fn run(cluster: &Cluster, ns: &Namespace, line: &str) -> Output {
    let args: Vec<_> = line.split(' ').chain(["-n", &ns.name]).collect();
    cli(cluster, &args)
}

/// Runs a command that must succeed, and gives what it prints.
#[track_caller]
fn done(cluster: &Cluster, ns: &Namespace, line: &str) -> String {
    let output = run(cluster, ns, line);
    assert_eq!(output.code, 0, "{output:?}");
    output.stdout
}

/// Runs a command that must be refused with these words, and checks that nothing was written in the namespace.
#[track_caller]
fn refused(cluster: &Cluster, ns: &Namespace, line: &str, words: &[&str]) {
    let before = (versions(ns), ns.list("InstallPlan").len());
    let output = run(cluster, ns, line);
    assert!(
        output.code == 1 && words.iter().all(|word| output.stderr.contains(word)),
        "{output:?}"
    );
    assert_eq!((versions(ns), ns.list("InstallPlan").len()), before);
}

/// What users have set on the Subscriptions and CSVs of a namespace.
fn versions(ns: &Namespace) -> Vec<Value> {
    let set = |object: Value| {
        let metadata = &object["metadata"];
        json!([
            metadata["name"],
            metadata["generation"],
            metadata["annotations"],
            metadata["deletionTimestamp"]
        ])
    };
    ["Subscription", CSV].into_iter().flat_map(|kind| ns.list(kind)).map(set).collect()
}

fn annotate(ns: &Namespace, subscription: &str, annotations: Value) {
    ns.patch(
        "Subscription",
        subscription,
        Value::from_iter([("metadata", Value::from_iter([("annotations", annotations)]))]),
    );
}

fn with_cluster_permissions(bundle: Bundle) -> Bundle {
    bundle.edit_csv(|csv| {
        let install = &mut csv["spec"]["install"]["spec"];
        install["clusterPermissions"] = install["permissions"].clone();
    })
}

/// A ClusterRole that a bundle ships, and that no CSV owns.
fn reader(name: &str) -> Value {
    object(
        RBAC,
        "ClusterRole",
        name,
        json!({"rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]}),
    )
}

fn config() -> Value {
    json!({"config": {"env": [{"name": "PROXY", "value": "on"}]}})
}

fn has_config(ns: &Namespace, deployment: &str) -> bool {
    let deployment = ns.find("Deployment", deployment).unwrap_or_default();
    deployment["spec"]["template"]["spec"]["containers"][0]["env"].to_string().contains("PROXY")
}

/// The names of a namespace's CSVs, each with its phase.
fn phases(ns: &Namespace) -> Vec<String> {
    ns.list(CSV)
        .iter()
        .map(|csv| format!("{} {}", text(csv, "/metadata/name"), text(csv, "/status/phase")))
        .collect()
}

/// Waits until this is the namespace's only CSV, and has succeeded.
#[track_caller]
fn wait_alone(ns: &Namespace, csv: &str) {
    eventually_eq([format!("{csv} Succeeded")], || phases(ns));
    ns.wait_installed(csv.split('.').next().unwrap(), csv);
    // A CSV can succeed before its plan has verified the other objects.
    eventually_eq(false, || {
        ns.list("InstallPlan").iter().any(|plan| plan["status"]["phase"] == "Installing")
    });
}

#[test]
#[ignore = "needs upstream's binaries"]
fn interop_rolls_back_and_uninstalls_beside_olm_operator() {
    let plane = ControlPlane::start().with_controllers();
    let olm_operator = peer("olm", &plane);
    faults::killed_after_every_write(&plane, beside_olm);
    let cluster = Cluster::on(plane, beside_olm);
    for case in rollback::CASES.into_iter().chain(uninstall::CASES) {
        case(&cluster);
    }
    assert!(olm_operator.exit_status().is_none(), "{}", olm_operator.log());
}

#[test]
fn install_makes_what_fits_and_changes_nothing_that_exists() {
    let cluster = shared();
    let ns = cluster.empty_namespace("install");
    let own_only = Bundle::new("solo", "1.0.0").edit_csv(|csv| {
        csv["spec"]["installModes"] = json!([{"type": "OwnNamespace", "supported": true}])
    });
    let _server = ns.serve(&Catalog::of(&[own_only, Bundle::new("second", "1.0.0")]));
    ns.wait_catalog("catalog", "READY");
    let tried = done(cluster, &ns, "install solo --dry-run");
    assert_eq!(
        tried,
        "create OperatorGroup towline (dry run)\ncreate Subscription solo (dry run)\n"
    );
    refused(cluster, &ns, "install sollo", &["no catalog", "\"sollo\""]);
    refused(cluster, &ns, "install solo/beta", &["no channel \"beta\"", "stable"]);
    refused(cluster, &ns, "install solo --target-namespaces other", &["SingleNamespace"]);
    refused(cluster, &ns, "install solo -l env=test", &["one cluster"]);
    assert!(ns.list("OperatorGroup").is_empty());

    assert_eq!(run(cluster, &ns, "install solo --wait -o json").json()["succeeded"], "solo.v1.0.0");
    assert_eq!(ns.get("OperatorGroup", "towline")["spec"]["targetNamespaces"], json!([ns.name]));
    assert!(done(cluster, &ns, "install solo").contains("already"));
    refused(cluster, &ns, "install solo --manual", &["spec.installPlanApproval"]);
    refused(
        cluster,
        &ns,
        "install second --target-namespaces other",
        &["OperatorGroup towline differs"],
    );
    done(cluster, &ns, "install second --wait");

    // The group goes with its last operator, and the catalog and the namespace are not Towline's to remove.
    assert!(!done(cluster, &ns, "uninstall solo --wait").contains("OperatorGroup"));
    assert!(
        done(cluster, &ns, "uninstall second --wait").contains("deleting OperatorGroup towline")
    );
    assert!(ns.list("OperatorGroup").is_empty() && ns.list(CSV).is_empty());
    assert_eq!(ns.list("CatalogSource").len(), 1);
}
