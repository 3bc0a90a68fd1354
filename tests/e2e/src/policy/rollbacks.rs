//! An operator's whole life across a fleet, and the rollbacks that a policy orders.

use super::fleet_subscriptions::FLEET_SUBSCRIPTION;
use super::*;
use crate::plans::interop::peer;

#[test]
fn an_operator_is_installed_by_label_halted_rolled_back_mended_and_uninstalled() {
    let fleet = Fleet::take("story");
    let _services = Towline::services(fleet.management, |command| fleet.flags(command));
    let guests = three_guests(&fleet, |_, _| {});
    let [first, second, third] = &guests;
    let version = |version: &str| Bundle::new("app", version).owns("story.test", "Tale");
    let mut bundles = vec![version("1.0.0")];
    let server = Catalog::of(&bundles).serve();
    for ns in &guests {
        ns.catalog_source("catalog", reach(&fleet, &server));
    }
    for (index, ns) in guests.iter().enumerate() {
        ns.wait_catalog("catalog", "READY");
        fleet.home.wait_condition("Guest", &format!("g{index}"), "Ready", "True");
    }
    let install = |flags: &[&str]| {
        ask(&fleet, &[&["install", "app", "--target-namespaces", &fleet.name], flags].concat())
    };
    assert!(install(&[]).stderr.contains("-l or --all-guests"));
    assert!(install(&["-l", "env=tset"]).stderr.contains("no Guest"));
    let tried = install(&["-l", "env=test", "--dry-run"]);
    assert_eq!(
        tried.stdout.matches(": create OperatorGroup towline, create Subscription app").count(),
        3,
        "{tried:?}"
    );
    assert!(fleet.management.list(FLEET_SUBSCRIPTION).is_empty());
    let installed = install(&["-l", "env=test", "--wait"]);
    assert!(installed.stdout.ends_with("3 of 3 guests are ready\n"), "{installed:?}");

    fleet
        .management
        .apply(policy("app", json!({"packages": [{"name": "app"}], "waves": {"soak": "0s"}})));
    fleet.management.wait_field(POLICY, "app", "/status/packages/0/installed", 3);
    bundles.push(version("2.0.0").replaces("1.0.0").phase("Failed"));
    server.publish(&Catalog::of(&bundles));
    fleet.management.wait_field(POLICY, "app", "/status/rollouts/0/state", "Halted");
    first.wait_field(CSV, "app.v2.0.0", "/status/phase", "Failed");
    let undone = cli(fleet.management, &["rollout", "undo", "app", "-p", "app", "-o", "json"]);
    assert_eq!(undone.json()["banned"], "2.0.0");
    let repeated = cli(fleet.management, &["rollout", "undo", "app", "-p", "app"]);
    assert!(repeated.code == 1 && repeated.stderr.contains("--from"), "{repeated:?}");
    let wait = |goal: &[&str]| {
        cli(
            fleet.management,
            &[&["rollout", "status", "app", "--wait", "--timeout"], goal].concat(),
        )
    };
    let waited = wait(&["90s"]);
    assert!(waited.code == 0 && !waited.stdout.contains("banned version"), "{waited:?}");
    first.wait_gone(CSV, "app.v2.0.0");
    first.wait_installed("app", "app.v1.0.0");
    assert!(wait(&["1s", "--for", "app=2.0.1"]).stderr.contains("has not ended"));
    assert!([second, third].iter().all(|ns| ns.find(CSV, "app.v2.0.0").is_none()));

    bundles.push(version("2.0.1").replaces("1.0.0").skips(&["2.0.0"]));
    server.publish(&Catalog::of(&bundles));
    assert_eq!(wait(&["90s", "--for", "app=2.0.1"]).code, 0);
    let created = guests
        .each_ref()
        .map(|ns| text(&ns.get(CSV, "app.v2.0.1"), "/metadata/creationTimestamp").to_owned());
    assert!(created.is_sorted(), "{created:?}");

    let refused = ask(&fleet, &["uninstall", "app", "-g", "g1"]);
    assert!(refused.stderr.contains("FleetSubscription app would install it again"), "{refused:?}");
    let retired = json!({"guestSelector": {"matchLabels": {WAVE: "2"}}, "state": "Absent"});
    fleet.management.patch(FLEET_SUBSCRIPTION, "app", json!({"spec": {"overrides": [retired]}}));
    second.wait_gone("Subscription", "app");
    assert!(second.list(CSV).is_empty() && second.list("OperatorGroup").is_empty());
    let status = fleet.management.wait(FLEET_SUBSCRIPTION, "app", |own| {
        own["status"]["observedGeneration"] == 2 && own["status"]["ready"] == 3
    });
    assert_eq!(status["status"]["versions"], json!([{"version": "2.0.1", "guests": 2}]));

    // Once it is deselected, a guest's operator is its administrators' to roll back and remove.
    fleet.home.patch("Guest", "g2", json!({"metadata": {"labels": {"env": null}}}));
    fleet.management.wait_field(FLEET_SUBSCRIPTION, "app", "/status/deselected/count", 1);
    third.wait_plan("app.v2.0.1", "Complete");
    for command in ["rollback", "uninstall"] {
        let output = ask(&fleet, &[command, "app", "-g", "g2", "--wait"]);
        assert_eq!(output.code, 0, "{output:?}");
    }
    assert!(third.list(CSV).is_empty());
    first.wait_installed("app", "app.v2.0.1");
}

#[test]
fn only_the_guest_whose_upgrade_has_failed_is_rolled_back_and_only_once() {
    after_a_failure(false);
}

#[test]
#[ignore = "needs upstream's binaries"]
fn interop_rolls_a_failed_upgrade_back_beside_olm_operator() {
    after_a_failure(true);
}

fn after_a_failure(beside_olm: bool) {
    let fleet = Fleet::take("failed");
    let _towline = fleet.run();
    let _olm_operator = beside_olm.then(|| peer("olm", &fleet.guests[0].plane));
    let guests = three_guests(&fleet, |index, guest| {
        guest["metadata"]["labels"][WAVE] = ["1", "1", "2"][index].into();
        guest["spec"]["runOperators"] = (index > 0 || !beside_olm).into();
    });
    let [failing, healthy, later] = &guests;
    let first = [Bundle::new("app", "1.0.0"), Bundle::new("doomed", "1.0.0")];
    let servers = guests.each_ref().map(|ns| {
        ns.operator_group(json!({"targetNamespaces": [ns.name]}));
        let server = ns.serve(&Catalog::of(&first));
        ns.subscribe("app");
        server
    });
    let mut separate = failing.subscription("doomed", json!({}));
    separate["metadata"]["annotations"] = json!({"towline.dev/install-plans": "separate"});
    failing.apply(separate);
    failing.wait_installed("doomed", "doomed.v1.0.0");
    for ns in &guests {
        ns.wait_installed("app", "app.v1.0.0");
    }
    let packages = ["app", "doomed"].map(|name| json!({"name": name, "rollback": ["Failed"]}));
    fleet.management.apply(policy("app", json!({"packages": packages, "waves": {"soak": "0s"}})));
    fleet.management.wait_field(POLICY, "app", "/status/packages/0/installed", 3);

    let second = |package: &str| Bundle::new(package, "2.0.0").replaces("1.0.0");
    servers[1].publish(&Catalog::of(&[first[0].clone(), second("app")]));
    healthy.wait_installed("app", "app.v2.0.0");
    let broken = [
        first[0].clone(),
        second("app").phase("Failed"),
        first[1].clone(),
        second("doomed").phase("Installing"),
    ];
    servers[0].publish(&Catalog::of(&broken));
    says(failing, "app", "RolledBack", "Succeeded");
    failing.wait_gone(CSV, "app.v2.0.0");
    failing.wait_installed("app", "app.v1.0.0");
    servers[2].publish(&Catalog::of(&[first[0].clone(), second("app")]));
    held(later, "Halted");

    // The Subscription's config outlasts the rollback, so the first version fails too.
    failing.wait_field(CSV, "doomed.v2.0.0", "/status/phase", "Installing");
    let annotations = json!({"annotations": {FakeKubelet::PHASE: "Failed"}});
    failing.patch("Subscription", "doomed", json!({"spec": {"config": annotations}}));
    failing.patch("Deployment", "doomed", json!({"metadata": annotations}));
    says(failing, "doomed", "RolledBack", "Failed");
    // A failure after an upgrade has finished is not that upgrade's.
    healthy.wait_gone(CSV, "app.v1.0.0");
    healthy.patch(
        "Deployment",
        "app",
        json!({"metadata": {"annotations": {FakeKubelet::PHASE: "Failed"}}}),
    );
    healthy.wait_field(CSV, "app.v2.0.0", "/status/phase", "Failed");
    let plans = || {
        failing
            .list("InstallPlan")
            .iter()
            .map(|plan| plan["metadata"]["uid"].clone())
            .collect::<Vec<_>>()
    };
    let before = plans();
    consistently(QUIET * 2, "nothing more is tried", || {
        plans() == before
            && healthy.find(CSV, "app.v1.0.0").is_none()
            && later.find(CSV, "app.v2.0.0").is_none()
    });
    assert_eq!(
        failing.get("Subscription", "doomed")["metadata"]["annotations"]["towline.dev/rollback-from"],
        "2.0.0"
    );
}
