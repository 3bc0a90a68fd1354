//! What an uninstall removes, in which order, and what it leaves.

use super::*;

/// These also run beside upstream's olm-operator.
pub(super) const CASES: [fn(&Cluster); 4] = [operands, two_installations, dependents, mid_upgrade];

/// These have a cluster of their own, because any CSV whose bundle is not known would keep the shipped roles.
#[test]
fn operands_go_first_or_refuse_what_others_use_stays_and_a_kill_loses_nothing() {
    let cluster = Cluster::on(ControlPlane::start().with_controllers(), |_| {});
    operands(&cluster);
    two_installations(&cluster);
    hand_back(&cluster);
    faults::killed_after_every_write(&cluster, |_| {});
}

#[test]
fn an_operator_that_another_needs_stays_and_so_does_a_generated_subscription() {
    dependents(shared());
}

#[test]
fn both_csvs_of_an_unfinished_upgrade_go_oldest_first() {
    mid_upgrade(shared());
}

/// It stops the cluster's Towline.
fn hand_back(cluster: &Cluster) {
    let ns = cluster.namespace("handed");
    ns.subscribe("a");
    annotate(&ns, "a", json!({"towline.dev/on-delete": "uninstall"}));
    ns.wait_field("Subscription", "a", "/metadata/finalizers/0", "towline.dev/uninstall");
    cluster.towline.terminate();
    let output = cli(cluster, &["hand-back"]);
    assert!(
        output.stdout.contains("removed the finalizer towline.dev/uninstall from Subscription"),
        "{output:?}"
    );
    ns.delete("Subscription", "a");
    assert!(ns.list("Subscription").is_empty());
}

fn operands(cluster: &Cluster) {
    let ns = cluster.namespace("operands");
    let bundle = with_cluster_permissions(Bundle::new("a", "1.0.0"))
        .owns("operands.test", "Kettle")
        .object(reader("operands-reader"));
    let _server = ns.serve(&Catalog::of(&[bundle]));
    ns.subscribe_with("a", config());
    wait_alone(&ns, "a.v1.0.0");
    eventually_eq(true, || has_config(&ns, "a"));
    ns.apply(object(
        "operands.test/v1",
        "Kettle",
        "one",
        json!({"metadata": {"finalizers": ["operands.test/drain"]}}),
    ));
    refused(cluster, &ns, "uninstall a", &["Kettle", "/one", "--operands"]);
    let tried = done(cluster, &ns, "uninstall a --operands delete --delete-crds --dry-run");
    for going in [
        "Kettle",
        "ClusterServiceVersion a.v1.0.0",
        "ClusterRole operands-reader",
        "CustomResourceDefinition kettles",
        "Subscription a",
    ] {
        assert!(tried.contains(&format!("deleting {going}")), "{tried}");
    }
    assert!(ns.get("Subscription", "a")["metadata"]["finalizers"].is_null());

    // The annotation leads to the same refusal, which lasts until the operands are asked for.
    annotate(&ns, "a", json!({"towline.dev/on-delete": "uninstall"}));
    ns.wait_field("Subscription", "a", "/metadata/finalizers/0", "towline.dev/uninstall");
    let pods = ns.get("Deployment", "a")["spec"].take();
    ns.delete("Subscription", "a");
    says(&ns, "a", "Uninstalling", "OperandsExist");
    done(cluster, &ns, "uninstall a --operands delete --delete-crds");
    ns.wait("Subscription", "a", |own| {
        text(condition(own, "Uninstalling"), "/message").contains("held by operands.test/drain")
    });
    consistently(QUIET, "the operator runs as it did", || {
        phases(&ns) == ["a.v1.0.0 Succeeded"] && ns.get("Deployment", "a")["spec"] == pods
    });
    ns.patch("Kettle", "one", json!({"metadata": {"finalizers": null}}));
    ns.wait_gone("Subscription", "a");
    assert!(ns.list(CSV).is_empty() && ns.find("ClusterRole", "operands-reader").is_none());
    assert!(
        ns.select(
            "ClusterRoleBinding",
            &format!("olm.owner.namespace={},olm.owner=a.v1.0.0", ns.name)
        )
        .is_empty()
    );
    ns.wait_gone(CRD, "kettles.operands.test");
    ns.wait_gone("Operator", &format!("a.{}", ns.name));
    assert_eq!(ns.list("OperatorGroup").len(), 1);
}

fn two_installations(cluster: &Cluster) {
    let mut global = crd("twice.test", "Landmark");
    global["spec"]["scope"] = "Cluster".into();
    let bundle = Bundle::new("a", "1.0.0")
        .owns("twice.test", "Bench")
        .owns_crd(global)
        .object(reader("twice-reader"));
    let [(going, _first), (staying, _second)] = ["going", "staying"].map(|label| {
        let ns = cluster.namespace(label);
        let server = ns.serve(&Catalog::of(std::slice::from_ref(&bundle)));
        ns.subscribe("a");
        wait_alone(&ns, "a.v1.0.0");
        ns.apply(object("twice.test/v1", "Bench", "one", json!({})));
        (ns, server)
    });
    going.apply(object("twice.test/v1", "Landmark", "one", json!({})));
    let said = done(cluster, &going, "uninstall a --operands delete --delete-crds --wait");
    assert!(
        said.contains(&format!(
            "keeping CustomResourceDefinition benchs.twice.test: {}/a.v1.0.0",
            staying.name
        )),
        "{said}"
    );
    assert!(going.list("Bench").is_empty() && going.list(CSV).is_empty());
    for (kind, name) in [
        ("Bench", "one"),
        ("Landmark", "one"),
        ("ClusterRole", "twice-reader"),
        (CRD, "benchs.twice.test"),
        (CRD, "landmarks.twice.test"),
    ] {
        assert!(staying.get(kind, name)["metadata"]["deletionTimestamp"].is_null(), "{kind}");
    }
    wait_alone(&staying, "a.v1.0.0");

    // With `keep`, the last installation leaves its operands too, and the CRDs that they need.
    done(cluster, &staying, "uninstall a --operands keep --delete-crds --wait");
    assert!(staying.find("ClusterRole", "twice-reader").is_none());
    assert_eq!((staying.list("Bench").len(), staying.list("Landmark").len()), (1, 1));
}

fn dependents(cluster: &Cluster) {
    let ns = cluster.namespace("dependents");
    let bundles = [
        Bundle::new("a", "1.0.0").owns("needed.test", "Pipe"),
        Bundle::new("b", "1.0.0").requires("needed.test", "Pipe"),
    ];
    let _server = ns.serve(&Catalog::of(&bundles));
    ns.subscribe("b");
    eventually_eq(["a.v1.0.0 Succeeded", "b.v1.0.0 Succeeded"], || phases(&ns));
    ns.wait_plan("b.v1.0.0", "Complete");
    let generated = text(&ns.list("Subscription")[0], "/metadata/name").to_owned();
    ns.wait_installed(&generated, "a.v1.0.0");
    refused(cluster, &ns, &format!("uninstall {generated}"), &["b.v1.0.0", "Pipe"]);
    let said = done(cluster, &ns, "uninstall b --wait");
    assert!(said.contains(&format!("keeping Subscription {generated}")), "{said}");
    assert_eq!(
        (phases(&ns), ns.list("Subscription").len()),
        (vec!["a.v1.0.0 Succeeded".to_owned()], 1)
    );
}

fn mid_upgrade(cluster: &Cluster) {
    let ns = cluster.empty_namespace("midway");
    ns.operator_group(
        json!({"targetNamespaces": [ns.name], "upgradeStrategy": "TechPreviewUnsafeFailForward"}),
    );
    let bundles =
        [Bundle::new("a", "1.0.0"), Bundle::new("a", "2.0.0").replaces("1.0.0").phase("Failed")];
    let _server = ns.serve(&Catalog::of(&bundles));
    ns.subscribe_with("a", json!({"startingCSV": "a.v1.0.0"}));
    eventually_eq(["a.v1.0.0 Replacing", "a.v2.0.0 Failed"], || phases(&ns));
    let audit = cluster.audit();
    done(cluster, &ns, "uninstall a --wait");
    let mut deleted = audit.writes_by("towline");
    deleted.retain(|write| {
        write.namespace == ns.name
            && write.verb == "delete"
            && write.resource == "clusterserviceversions"
            && write.code == 200
    });
    assert_eq!(
        deleted.iter().map(|write| &write.name).collect::<Vec<_>>(),
        ["a.v1.0.0", "a.v2.0.0"]
    );
    consistently(QUIET, "no CSV comes back", || ns.list(CSV).is_empty());
}

#[test]
fn removing_the_manual_operator_does_not_approve_its_neighbours_upgrade() {
    let (cluster, chain) = (shared(), Bundle::chain("auto", &["1.0.0", "2.0.0", "3.0.0"]));
    let ns = cluster.namespace("gated");
    let catalog =
        |count: usize| Catalog::of(&[&chain[..count], &[Bundle::new("careful", "1.0.0")]].concat());
    let server = ns.serve(&catalog(1));
    ns.subscribe("auto");
    wait_alone(&ns, "auto.v1.0.0");
    ns.subscribe_with("careful", json!({"installPlanApproval": "Manual"}));
    ns.approve(&ns.wait_plan("careful.v1.0.0", "RequiresApproval"));
    ns.wait_installed("careful", "careful.v1.0.0");
    server.publish(&catalog(2));
    ns.wait_plan("auto.v2.0.0", "RequiresApproval");
    let output = run(cluster, &ns, "uninstall careful --wait");
    assert!(
        output.code == 0 && output.stderr.contains("Subscription auto still needs the approval"),
        "{output:?}"
    );
    consistently(QUIET, "the upgrade waits", || phases(&ns) == ["auto.v1.0.0 Succeeded"]);
    done(cluster, &ns, "approve auto --wait");
    server.publish(&catalog(3));
    wait_alone(&ns, "auto.v3.0.0");
}

#[test]
fn an_uninstall_can_be_called_off_and_never_holds_a_namespace() {
    let cluster = shared();
    let ns = cluster.namespace("undecided");
    let bundles = [("a", "Lamp"), ("b", "Shade")]
        .map(|(package, kind)| Bundle::new(package, "1.0.0").owns("undecided.test", kind));
    let _server = ns.serve(&Catalog::of(&bundles));
    for (package, kind) in [("a", "Lamp"), ("b", "Shade")] {
        ns.subscribe(package);
        annotate(&ns, package, json!({"towline.dev/on-delete": "uninstall"}));
        ns.wait_installed(package, &format!("{package}.v1.0.0"));
        ns.wait_field("Subscription", package, "/metadata/finalizers/0", "towline.dev/uninstall");
        ns.apply(object("undecided.test/v1", kind, "one", json!({})));
    }
    annotate(&ns, "a", json!({"towline.dev/operands": "purge"}));
    ns.delete("Subscription", "a");
    assert!(says(&ns, "a", "Uninstalling", "InvalidAnnotation").contains("purge"));
    annotate(&ns, "a", json!({"towline.dev/on-delete": "keep"}));
    ns.wait_gone("Subscription", "a");
    assert_eq!((phases(&ns).len(), ns.list("Lamp").len()), (2, 1));
    ns.delete("Namespace", &ns.name);
    ns.wait_gone("Subscription", "b");
}
