//! Subscriptions, plans and CSVs that were deleted, made again or restored.

use super::*;
use crate::operators::without_permissions;

#[test]
fn a_new_subscription_adopts_the_csv_that_was_left() {
    let ns = shared().namespace("adopt");
    let server = ns.serve(&Catalog::of(&[Bundle::new("a", "1.0.0"), Bundle::new("b", "1.0.0")]));
    ns.subscribe("a");
    settled(&ns, "a", "a.v1.0.0");
    let uid = ns.get(CSV, "a.v1.0.0")["metadata"]["uid"].take();
    ns.delete(SUBSCRIPTION, "a");
    ns.subscribe("a");
    settled(&ns, "a", "a.v1.0.0");
    assert_eq!(ns.get(CSV, "a.v1.0.0")["metadata"]["uid"], uid);

    // Without a Subscription it stays pinned, while its neighbour moves.
    ns.delete(SUBSCRIPTION, "a");
    server.publish(&Catalog::of(
        &[Bundle::chain("a", &["1.0.0", "2.0.0"]), Bundle::chain("b", &["1.0.0", "2.0.0"])]
            .concat(),
    ));
    ns.subscribe("b");
    settled(&ns, "b", "b.v2.0.0");
    assert!(ns.find(CSV, "a.v2.0.0").is_none());

    // A name alone does not prove where a CSV came from.
    ns.patch(CSV, "a.v1.0.0", json!({"spec": {"version": "1.0.1"}}));
    ns.patch(
        CSV,
        "b.v2.0.0",
        json!({"metadata": {"annotations": {"operatorframework.io/properties": "?"}}}),
    );
    // One watch carries both edits, so this shows that the first has arrived.
    wait_raised(&ns, "b", "ResolutionFailed", "is malformed");
    ns.subscribe("a");
    wait_raised(&ns, "a", "ResolutionFailed", "delete ClusterServiceVersion a.v1.0.0");
}

#[test]
fn an_old_plan_does_not_suppress_a_reinstall() {
    let ns = shared().namespace("reinstall");
    ns.subscribe("a");
    ns.subscribe("b");
    let _server = ns.serve(&one_of_each(&["a", "b"]));
    let first = settled(&ns, "a", "a.v1.0.0");
    settled(&ns, "b", "b.v1.0.0");
    ns.delete(CSV, "a.v1.0.0");
    wait_raised(&ns, "a", "UpgradeHeld", "was deleted");
    ns.delete(SUBSCRIPTION, "a");
    ns.subscribe("a");
    let second = settled(&ns, "a", "a.v1.0.0");
    assert_ne!(
        second["status"]["installPlanRef"]["name"],
        first["status"]["installPlanRef"]["name"]
    );
}

#[test]
fn deleting_a_pending_plan_makes_another_and_deleting_a_finished_one_is_reported() {
    let ns = shared().namespace("deleted");
    let _server = ns.serve(&one_of_each(&["a"]));
    ns.subscribe_with("a", manual());
    let first = pending_plan(&ns, "a", "a.v1.0.0");
    ns.delete(PLAN, name(&first));
    ns.wait_field(SUBSCRIPTION, "a", "/status/installPlanGeneration", 2);
    let second = pending_plan(&ns, "a", "a.v1.0.0");
    ns.approve(&second);
    settled(&ns, "a", "a.v1.0.0");
    ns.delete(PLAN, name(&second));
    assert_eq!(
        wait_raised(&ns, "a", "InstallPlanMissing", "")["reason"],
        "ReferencedInstallPlanNotFound"
    );
    assert!(ns.list(PLAN).is_empty());
}

#[test]
fn restored_objects_are_linked_again_and_nothing_upgrades() {
    let old = shared().namespace("backup");
    // With no permissions, the CSV runs although its roles are not restored.
    let bundles = Bundle::chain("a", &["1.0.0", "2.0.0"]).into_iter().map(without_permissions);
    let catalog = Catalog::of(&bundles.collect::<Vec<_>>());
    let _server = old.serve(&catalog);
    old.subscribe_with("a", manual_from("a.v1.0.0"));
    let plan = pending_plan(&old, "a", "a.v1.0.0");
    old.approve(&plan);
    old.wait_installed("a", "a.v1.0.0");

    let ns = shared().namespace("restored");
    let _server = ns.serve(&catalog);
    for object in [old.get(CSV, "a.v1.0.0"), old.get(PLAN, name(&plan))] {
        let mut metadata =
            json!({"name": name(&object), "annotations": object["metadata"]["annotations"]});
        // A CSV that names another namespace here is a copy.
        metadata["annotations"]["olm.operatorNamespace"] = json!(ns.name);
        ns.create(json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, "spec": object["spec"]}));
    }
    ns.wait_catalog("catalog", "READY");
    ns.wait_field(CSV, "a.v1.0.0", "/status/phase", "Succeeded");
    let subscription = ns.subscribe_with("a", manual_from("a.v1.0.0"));
    ns.wait_installed("a", "a.v1.0.0");
    let restored = ns.wait_field(PLAN, name(&plan), "/status/phase", "Complete");
    assert_eq!(restored["metadata"]["ownerReferences"][0]["uid"], subscription["metadata"]["uid"]);
    assert_eq!(pending_plan(&ns, "a", "a.v2.0.0")["spec"]["approved"], false);
    assert_eq!((ns.list(PLAN).len(), ns.list(CSV).len()), (2, 1));
}

#[test]
fn a_release_follows_a_deleted_csv_and_a_new_subscription_upgrades_one_that_is_no_longer_listed() {
    let ns = shared().namespace("dropped");
    let server = ns.serve(&chain(&["1.0.0"]));
    ns.subscribe_with("a", json!({"startingCSV": "a.v1.0.0"}));
    settled(&ns, "a", "a.v1.0.0");
    ns.delete(CSV, "a.v1.0.0");
    wait_raised(&ns, "a", "UpgradeHeld", "was deleted");
    server.publish(&chain(&["1.0.0", "2.0.0"]));
    settled(&ns, "a", "a.v2.0.0");

    ns.delete(SUBSCRIPTION, "a");
    server.publish(&Catalog::of(&[Bundle::new("a", "3.0.0").replaces("2.0.0")]));
    eventually_eq("Unmanaged", || {
        run(&ns, &["inventory", "-o", "json"]).json()["operators"][0]["state"].take()
    });
    ns.subscribe_with("a", json!({"startingCSV": "a.v3.0.0"}));
    settled(&ns, "a", "a.v3.0.0");
    ns.wait_gone(CSV, "a.v2.0.0");
}

#[test]
fn a_release_that_skips_a_refused_one_is_installed() {
    let ns = shared().namespace("skips-refused");
    let bundle = |version| Bundle::new("a", version).owns("refused.test", "Widget");
    let mut strict = crd("refused.test", "Widget");
    strict["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["required"] = json!(["spec"]);
    let mut bundles = vec![bundle("1.0.0")];
    let server = ns.serve(&Catalog::of(&bundles));
    ns.subscribe("a");
    settled(&ns, "a", "a.v1.0.0");
    ns.apply(json!({"apiVersion": "refused.test/v1", "kind": "Widget", "metadata": {"name": "w"}}));

    bundles.push(Bundle::new("a", "2.0.0").replaces("1.0.0").owns_crd(strict));
    server.publish(&Catalog::of(&bundles));
    wait_raised(&ns, "a", "InstallPlanFailed", "spec");
    bundles.push(bundle("3.0.0").replaces("1.0.0").skips(&["2.0.0"]));
    server.publish(&Catalog::of(&bundles));
    settled(&ns, "a", "a.v3.0.0");
}
