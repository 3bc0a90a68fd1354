//! What a policy can require besides a Succeeded CSV: approval of new permissions, and health checks.

use super::*;

#[test]
fn new_permissions_wait_for_approval_and_a_wave_waits_for_its_health_checks() {
    let fleet = Fleet::take("gates");
    let _towline = fleet.run();
    let ([first, second, third], server) = three_waves(&fleet);
    let check = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "state", "expression": "self.data.ready == version"});
    let packages = json!([{"name": "app", "holdNewPermissions": true, "healthChecks": [check]}]);
    fleet.management.apply(policy("app", json!({"packages": packages, "waves": {"soak": "0s"}})));
    fleet.management.wait_field(POLICY, "app", "/status/packages/0/installed", 3);
    let report = |ns: &Namespace, version: &str| {
        ns.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "state"}, "data": {"ready": version}}));
    };
    for ns in [&first, &second, &third] {
        report(ns, "1.0.0");
    }

    let mut app = Bundle::chain("app", &["1.0.0", "2.0.0"]);
    server.publish(&catalog(&app, &["1.0.0"]));
    first.wait_installed("app", "app.v2.0.0");
    eventually("the failing check", || {
        let explained = ask(&fleet, &["explain", "app", "-g", "g0"]).stdout;
        explained.contains("the health check of ConfigMap does not pass").then_some(())
    });
    consistently(QUIET, "wave 2 waits", || second.find(CSV, "app.v2.0.0").is_none());
    for ns in [&first, &second, &third] {
        ns.wait_installed("app", "app.v2.0.0");
        report(ns, "2.0.0");
    }
    fleet.management.wait_field(POLICY, "app", "/status/rollouts/0/state", "Complete");

    app.push(Bundle::new("app", "3.0.0").replaces("2.0.0").edit_csv(|csv| {
        csv["spec"]["install"]["spec"]["permissions"][0]["rules"][0]["verbs"] =
            json!(["get", "delete"]);
    }));
    // These plans are approved, and wait for the gate, before the hold is asked for again.
    fleet.management.patch(
        POLICY,
        "app",
        json!({"spec": {"paused": true, "packages": [{"name": "app"}]}}),
    );
    fleet.management.wait_field(POLICY, "app", "/status/observedGeneration", 2);
    server.publish(&catalog(&app, &["1.0.0"]));
    for ns in [&first, &second, &third] {
        held(ns, "RolloutPaused");
    }
    fleet.management.patch(POLICY, "app", json!({"spec": {"packages": packages}}));
    for ns in [&first, &second, &third] {
        assert!(held(ns, "NewPermissions").contains("delete configmaps"));
    }
    third.patch(CSV, "app.v2.0.0", json!({"spec": {"displayName": "edited"}}));
    let diffs: Value =
        serde_json::from_str(&ask(&fleet, &["diff", "app", "-o", "json"]).stdout).unwrap();
    let sizes: Vec<_> = diffs["groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(|group| group["subscriptions"].as_array().unwrap().len())
        .collect();
    assert_eq!(sizes, [2, 1], "{diffs}");
    let one = ask(&fleet, &["diff", "app", "-l", &format!("{WAVE}=1")]);
    assert!(
        one.code == 1
            && one.stdout.starts_with("In 1 guest:")
            && one.stdout.contains("delete configmaps"),
        "{one:?}"
    );
    fleet.management.patch(POLICY, "app", json!({"spec": {"paused": false}}));
    assert_eq!(ask(&fleet, &["approve", "app", "-g", "g0", "--wait"]).code, 0);
    assert!(second.find(CSV, "app.v3.0.0").is_none());
    the_command_line_narrows_by_label(&fleet, [&first, &second, &third]);
}

/// The first guest runs 3.0.0, and the others wait for its approval.
fn the_command_line_narrows_by_label(fleet: &Fleet, guests: [&Namespace; 3]) {
    let later = format!("{WAVE} in (2, 3)");
    for command in [&["guest", "list"][..], &["inventory", "-p", "app"], &["status", "--all"]] {
        let listed = ask(fleet, &[command, &["-l", &later, "--no-headers"]].concat()).stdout;
        let shown = ["GUEST", "/g0", "/g1", "/g2"].map(|word| listed.contains(word));
        assert_eq!(shown, [false, false, true, true], "{listed}");
    }
    for (command, meant) in
        [(["explain", "app", "-g", "G1"], "g1"), (["explain", "apq", "-g", "g1"], "app")]
    {
        let refused = ask(fleet, &command);
        assert!(refused.stderr.ends_with(&format!("; did you mean {meant}?\n")), "{refused:?}");
    }
    assert!(ask(fleet, &["approve", "--all"]).stderr.contains("--guest or -l"));
    let tried =
        ask(fleet, &["-o", "json", "approve", "--all", "-A", "-l", WAVE, "--dry-run"]).json();
    assert_eq!(tried["plans"].as_array().unwrap().len(), 2, "{tried}");
    held(guests[1], "NewPermissions");
    for ns in guests {
        ns.patch("ConfigMap", "state", json!({"data": {"ready": "3.0.0"}}));
    }
    let approved = ask(fleet, &["approve", "app", "-l", &later, "--wait"]);
    assert!(
        approved.code == 0 && approved.stdout.matches("approved: app.v3.0.0").count() == 2,
        "{approved:?}"
    );
    assert_eq!(guests[2].get(CSV, "app.v3.0.0")["status"]["phase"], "Succeeded");
}
