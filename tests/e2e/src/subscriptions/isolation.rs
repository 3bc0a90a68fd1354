//! A failure stays with the Subscriptions that it concerns.

use super::*;

fn healthy(subscription: &Value, catalog: &str) -> Option<bool> {
    let health = subscription["status"]["catalogHealth"].as_array()?;
    health.iter().find(|entry| entry["catalogSourceRef"]["name"] == catalog)?["healthy"].as_bool()
}

fn dead_catalog(ns: &Namespace, name: &str, priority: i64) {
    let address = free_address().to_string();
    ns.catalog_source(
        name,
        json!({"sourceType": "grpc", "address": address, "priority": priority}),
    );
    ns.wait_catalog(name, "TRANSIENT_FAILURE");
}

#[test]
fn a_typo_holds_up_nobody_else() {
    let ns = shared().namespace("typo");
    let _server = ns.serve(&one_of_each(&["a"]));
    ns.subscribe("missing");
    ns.subscribe("a");
    settled(&ns, "a", "a.v1.0.0");
    let failure = wait_raised(&ns, "missing", "ResolutionFailed", "has no package missing");
    assert_eq!(failure["reason"], "ConstraintsNotSatisfiable");
    eventually("an event on the Namespace", || {
        let is_failure = |event: &Value| {
            event["involvedObject"]["name"] == ns.name && event["reason"] == "ResolutionFailed"
        };
        ns.within("default").try_get("/api/v1/events").ok()?["items"]
            .as_array()?
            .iter()
            .any(is_failure)
            .then_some(())
    });
}

#[test]
fn the_error_goes_when_the_catalog_returns() {
    let ns = shared().namespace("returns");
    let _server = ns.serve(&one_of_each(&["a"]));
    ns.subscribe("a");
    settled(&ns, "a", "a.v1.0.0");
    let spec = ns.get("CatalogSource", "catalog")["spec"].take();
    ns.delete("CatalogSource", "catalog");
    wait_raised(&ns, "a", "ResolutionFailed", "does not exist");
    wait_raised(&ns, "a", "CatalogSourcesUnhealthy", "is missing");
    ns.catalog_source("catalog", spec);
    settled(&ns, "a", "a.v1.0.0");
    assert_eq!(ns.list(PLAN).len(), 1);
}

#[test]
fn a_conflict_names_both_objects_and_the_remedy() {
    let ns = shared().namespace("conflict");
    let provider = |package| Bundle::new(package, "1.0.0").owns("conflict.test", "Knob");
    let _server = ns.serve(&Catalog::of(&[provider("a"), provider("x")]));
    ns.subscribe("x");
    settled(&ns, "x", "x.v1.0.0");
    ns.delete(SUBSCRIPTION, "x");
    ns.subscribe("a");
    let failure =
        wait_raised(&ns, "a", "ResolutionFailed", "delete ClusterServiceVersion x.v1.0.0");
    assert_eq!(failure["reason"], "ConstraintsNotSatisfiable");
    assert!(
        text(&failure, "/message").contains(
            "conflict.test/v1/Knob can have only one provider among x.v1.0.0 and a.v1.0.0"
        )
    );
    ns.delete(CSV, "x.v1.0.0");
    settled(&ns, "a", "a.v1.0.0");
}

#[test]
fn a_dead_catalog_holds_up_nobody_else() {
    let ns = shared().namespace("dead");
    let _server = ns.serve(&one_of_each(&["a"]));
    dead_catalog(&ns, "dead", 10);
    ns.subscribe_with("b", json!({"source": "dead"}));
    ns.subscribe("a");
    let subscription = settled(&ns, "a", "a.v1.0.0");
    assert_eq!(
        (healthy(&subscription, "catalog"), healthy(&subscription, "dead")),
        (Some(true), Some(false))
    );
    wait_raised(&ns, "b", "CatalogSourcesUnhealthy", "dead is unhealthy");
    assert_eq!(
        wait_raised(&ns, "b", "ResolutionFailed", "cannot be read")["reason"],
        "ErrorPreventedResolution"
    );
}

#[test]
fn a_dead_catalog_is_not_taken_for_an_empty_one() {
    let ns = shared().namespace("outranked");
    dead_catalog(&ns, "d", 10);
    let _own =
        ns.serve(&Catalog::of(&[Bundle::new("a", "1.0.0").requires("outranked.test", "Knob")]));
    let _other =
        ns.serve_as("e", &Catalog::of(&[Bundle::new("k", "1.0.0").owns("outranked.test", "Knob")]));
    ns.wait_catalog("e", "READY");
    ns.subscribe("a");
    wait_raised(&ns, "a", "ResolutionFailed", &format!("catalog {}/d,", ns.name));
    wait_raised(&ns, "a", "CatalogSourcesUnhealthy", "/d is unhealthy");
    assert!(ns.list(PLAN).is_empty());

    ns.patch("CatalogSource", "d", json!({"spec": {"priority": -1}}));
    settled(&ns, "a", "a.v1.0.0");
    ns.get(CSV, "k.v1.0.0");
}

#[test]
fn a_frozen_catalog_holds_up_nobody_else() {
    let ns = shared().namespace("frozen");
    let _server = ns.serve(&one_of_each(&["a"]));
    // One catalog server freezes after its catalog is loaded, and one before.
    let late = ns.serve_as("late", &one_of_each(&["b"]));
    ns.wait_catalog("late", "READY");
    late.freeze();
    let early = one_of_each(&["c"]).serve();
    early.freeze();
    ns.catalog_source("early", json!({"sourceType": "grpc", "address": early.address.to_string()}));
    ns.subscribe_with("b", json!({"source": "late"}));
    ns.subscribe_with("c", json!({"source": "early"}));
    ns.subscribe("a");
    settled(&ns, "a", "a.v1.0.0");
    assert!(ns.find(CSV, "c.v1.0.0").is_none());

    late.thaw();
    early.thaw();
    settled(&ns, "b", "b.v1.0.0");
    settled(&ns, "c", "c.v1.0.0");
}

#[test]
fn a_bundle_that_cannot_be_pulled_holds_up_nobody_else() {
    let ns = shared().namespace("stalled");
    // One registry accepts connections and never answers, and the other is not there.
    let silent = std::net::TcpListener::bind(free_address()).unwrap();
    let _server = ns.serve(&Catalog::of(&[
        Bundle::new("a", "1.0.0"),
        Bundle::new("slow", "1.0.0").image(&format!("{}/slow:1", silent.local_addr().unwrap())),
        Bundle::new("absent", "1.0.0").image(&format!("{}/absent:1", free_address())),
    ]));
    ns.subscribe("slow");
    ns.subscribe("absent");
    wait_raised(&ns, "slow", "BundleUnpacking", "slow.v1.0.0");
    ns.subscribe("a");
    settled(&ns, "a", "a.v1.0.0");
    wait_raised(&ns, "absent", "BundleUnpackFailed", "absent.v1.0.0");
}
