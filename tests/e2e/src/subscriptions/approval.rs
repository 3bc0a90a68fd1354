//! Manual approval, and what a Subscription can opt into.

use super::*;

#[test]
fn a_corrected_release_supersedes_the_unapproved_plan() {
    let ns = shared().namespace("supersede");
    let server = ns.serve(&chain(&["1.0.0", "2.0.0"]));
    ns.subscribe_with("a", manual_from("a.v1.0.0"));
    ns.approve(&pending_plan(&ns, "a", "a.v1.0.0"));
    let bad = pending_plan(&ns, "a", "a.v2.0.0");

    server.publish(&chain(&["1.0.0", "3.0.0"]));
    let good = pending_plan(&ns, "a", "a.v3.0.0");
    assert_eq!(good["spec"]["approved"], false);
    assert!(ns.find(PLAN, name(&bad)).is_none());
    ns.approve(&good);
    settled(&ns, "a", "a.v3.0.0");
}

#[test]
fn separate_plans_let_an_automatic_neighbour_through() {
    let ns = shared().namespace("separate");
    let _server = ns.serve(&one_of_each(&["a", "b"]));
    ns.subscribe_with("a", manual());
    pending_plan(&ns, "a", "a.v1.0.0");
    ns.subscribe("b");
    let together = pending_plan(&ns, "b", "b.v1.0.0");
    assert_eq!(together["spec"]["clusterServiceVersionNames"], json!(["a.v1.0.0", "b.v1.0.0"]));

    subscribe_annotated(&ns, "a", manual(), "towline.dev/install-plans", "separate");
    settled(&ns, "b", "b.v1.0.0");
    let own = pending_plan(&ns, "a", "a.v1.0.0");
    assert_eq!(own["spec"]["clusterServiceVersionNames"], json!(["a.v1.0.0"]));
    assert!(ns.find(CSV, "a.v1.0.0").is_none());
}

#[test]
fn a_declared_range_stops_the_upgrade_and_reports_what_it_holds() {
    let ns = shared().namespace("ceiling");
    let _server = ns.serve(&chain(&["1.0.0", "2.0.0", "3.0.0"]));
    let pin = |range| {
        subscribe_annotated(
            &ns,
            "a",
            json!({"startingCSV": "a.v1.0.0"}),
            "towline.dev/version",
            range,
        )
    };
    pin("<=2.0.0");
    ns.wait_installed("a", "a.v2.0.0");
    assert_eq!(wait_raised(&ns, "a", "UpgradeHeld", "a.v3.0.0 is held")["reason"], "VersionLimit");

    pin("^3");
    wait_raised(&ns, "a", "ResolutionFailed", "towline.dev/version");
    assert_eq!(ns.list(PLAN).len(), 2);
    pin("3.x");
    settled(&ns, "a", "a.v3.0.0");
}

#[test]
fn only_the_first_install_is_approved() {
    let ns = shared().namespace("first");
    let _server = ns.serve(&chain(&["1.0.0", "2.0.0"]));
    subscribe_annotated(
        &ns,
        "a",
        manual_from("a.v1.0.0"),
        "towline.dev/approve-first-install",
        "true",
    );
    ns.wait_installed("a", "a.v1.0.0");
    assert_eq!(pending_plan(&ns, "a", "a.v2.0.0")["spec"]["approved"], false);
}

#[test]
fn switching_to_automatic_releases_the_waiting_plan() {
    let ns = shared().namespace("switch");
    let _server = ns.serve(&chain(&["1.0.0", "2.0.0"]));
    ns.subscribe_with("a", manual_from("a.v1.0.0"));
    ns.approve(&pending_plan(&ns, "a", "a.v1.0.0"));
    let waiting = pending_plan(&ns, "a", "a.v2.0.0");
    ns.patch(SUBSCRIPTION, "a", json!({"spec": {"installPlanApproval": "Automatic"}}));
    assert_eq!(settled(&ns, "a", "a.v2.0.0")["status"]["installPlanRef"]["name"], name(&waiting));
}

#[test]
fn approve_moves_no_manual_subscription_that_was_not_named() {
    for consent in ["y", "--all"] {
        let ns = shared().namespace("consent");
        let approve = |args: &[&str]| run(&ns, &[&["approve"], args].concat());
        let needy = Bundle::new("x", "1.0.0").requires_package("needed", ">0.0.0");
        let others = ["y", "automatic", "needed"].map(|package| Bundle::new(package, "1.0.0"));
        let _server = ns.serve(&Catalog::of(&[&[needy][..], &others].concat()));
        ns.subscribe_with("x", manual());
        ns.subscribe_with("y", manual());
        ns.subscribe("automatic");
        let plan = pending_plan(&ns, "automatic", "automatic.v1.0.0");
        for subscription in ["x", "y"] {
            ns.wait_field(SUBSCRIPTION, subscription, "/status/installPlanRef/name", name(&plan));
        }

        for (args, cause) in [
            (&["x"][..], "also installs y.v1.0.0 for Subscription y, which"),
            (&["x", "--csv", "x.v1.0.0"], "also installs y.v1.0.0"),
            (&["x", "y", "nobody"], "installs nothing for Subscription nobody"),
        ] {
            let refused = approve(args);
            assert!(refused.code == 1 && refused.stderr.contains(cause), "{args:?}: {refused:?}");
        }
        assert_eq!(ns.get(PLAN, name(&plan))["spec"]["approved"], false);
        assert!(run(&ns, &["explain", "x"]).stdout.contains("towline approve x y -n"));
        let approved = approve(&["x", consent, "--wait"]);
        assert_eq!(approved.code, 0, "{approved:?}");
        settled(&ns, "y", "y.v1.0.0");
    }
}
