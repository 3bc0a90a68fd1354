//! Limits on a rollout, pauses, a Guest's own windows, and what blocks a cluster's upgrade.

use super::*;

#[test]
fn guests_upgrade_one_at_a_time_through_a_restart_a_pause_and_a_tolerated_failure() {
    let fleet = Fleet::take("limit");
    let towline = fleet.run();
    let ([first, second, third], server) = three_waves(&fleet);
    for guest in ["g1", "g2"] {
        let labels = json!({"metadata": {"labels": {WAVE: "1"}}});
        fleet.management.within(&fleet.name).patch("Guest", guest, labels);
    }
    let limits = json!({"maxConcurrent": "50%", "maxFailures": 1});
    fleet
        .management
        .apply(policy("app", json!({"packages": [{"name": "app"}], "rollout": limits})));
    fleet.management.wait_field(POLICY, "app", "/status/packages/0/installed", 3);
    let slow = Bundle::new("app", "2.0.0").replaces("1.0.0").phase("Installing");
    server.publish(&catalog(&[Bundle::new("app", "1.0.0"), slow], &["1.0.0"]));

    let mut waiting = vec![first, second, third];
    // Whichever guest reports first is admitted first.
    let next = |waiting: &mut Vec<Namespace>| {
        let has_csv = |namespace: &Namespace| namespace.find(CSV, "app.v2.0.0").is_some();
        let found = eventually("an upgrade", || waiting.iter().position(has_csv));
        let started = waiting.remove(found);
        for namespace in waiting.iter() {
            held(namespace, "ConcurrencyLimit");
        }
        started
    };
    let stay = |waiting: &[Namespace]| {
        consistently(QUIET, "the others wait", || {
            waiting.iter().all(|namespace| namespace.find(CSV, "app.v2.0.0").is_none())
        });
    };
    let failing = next(&mut waiting);
    towline.kill();
    towline.restart();
    eventually("the new gate's review", || {
        towline.metrics().contains("reason=\"ConcurrencyLimit\"").then_some(())
    });
    stay(&waiting);

    let rollout = |args: &[&str]| cli(fleet.management, &[&["rollout"], args, &["app"]].concat());
    assert_eq!(rollout(&["pause", "--dry-run", "-o", "json"]).json()["dryRun"], true);
    assert!(fleet.management.get(POLICY, "app")["spec"]["paused"].is_null());
    assert!(rollout(&["pause"]).stdout.starts_with("Paused UpgradePolicy app."));
    held(&waiting[0], "RolloutPaused");
    set_phase(&failing, "app.v2.0.0", "Failed");
    fleet.management.wait_field(
        POLICY,
        "app",
        "/status/rollouts/0/tolerated/0/reason",
        "CSVFailed",
    );
    stay(&waiting);
    let paused = rollout(&["status", "--wait"]);
    assert!(paused.code == 1 && paused.stdout.contains("it is paused"), "{paused:?}");
    assert_eq!(rollout(&["resume", "-o", "json"]).json()["unpaused"], true);

    // The second failure halts it during a pause, and ending the pause leaves the halt.
    let also_failing = next(&mut waiting);
    assert_eq!(rollout(&["pause"]).code, 0);
    set_phase(&also_failing, "app.v2.0.0", "Failed");
    held(&waiting[0], "Halted");
    fleet.management.wait_field(POLICY, "app", "/status/rollouts/0/state", "Halted");
    let resumed = rollout(&["resume"]);
    assert!(resumed.code == 1 && resumed.stderr.contains("is still halted"), "{resumed:?}");
    assert!(rollout(&["resume", "--dry-run"]).stdout.ends_with("(dry run)\n"));
    stay(&waiting);
    assert_eq!(rollout(&["resume"]).code, 0);
    set_phase(&next(&mut waiting), "app.v2.0.0", "Succeeded");
    let ended = rollout(&["status", "--wait", "--timeout", "90s"]);
    assert!(ended.code == 0 && ended.stdout.contains("no upgrade is under way"), "{ended:?}");
}

#[test]
fn a_guests_windows_hold_its_upgrades_with_no_policy_and_the_inventory_says_what_blocks() {
    let fleet = Fleet::take("window");
    let _towline = fleet.run();
    let ([first, second, _third], server) = three_waves(&fleet);
    let home = fleet.management.within(&fleet.name);
    let set_window = |hours: [i64; 2], zone: &str| {
        let [start, end] = hours.map(|hours| {
            (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours))
                .strftime("%H:%M")
                .to_string()
        });
        let windows = json!([{"start": start, "end": end, "timeZone": zone}]);
        let generation = home.patch("Guest", "g0", json!({"spec": {"windows": windows}}))["metadata"]["generation"].take();
        home.wait_field("Guest", "g0", "/status/observedGeneration", generation)
    };
    let limited =
        |bundle: Bundle, max: &str| bundle.property("olm.maxOpenShiftVersion", json!(max));
    let mut app = vec![
        Bundle::new("app", "1.0.0"),
        limited(Bundle::new("app", "2.0.0").replaces("1.0.0"), "4.19"),
    ];
    let mistaken = set_window([2, 3], "Europe/Berln");
    let message = text(condition(&mistaken, "WindowsValid"), "/message");
    assert!(message.starts_with("spec.windows[0].timeZone"), "{mistaken}");
    server.publish(&catalog(&app, &["1.0.0"]));
    held(&first, "InvalidWindow");
    second.wait_installed("app", "app.v2.0.0");

    assert!(condition(&set_window([2, 3], "UTC"), "WindowsValid").is_null());
    assert!(held(&first, "OutsideWindow").contains("Guest has no window open; the next opening"));
    let with_new =
        |app: &[Bundle]| catalog(&[app, &[Bundle::new("new", "1.0.0")]].concat(), &["1.0.0"]);
    second.subscribe_with("app", json!({"installPlanApproval": "Manual"}));
    app.push(limited(Bundle::new("app", "3.0.0").replaces("2.0.0"), "4.19"));
    app.push(limited(Bundle::new("app", "4.0.0").replaces("3.0.0"), "4.20"));
    server.publish(&with_new(&app));
    first.subscribe("new");
    first.wait_installed("new", "new.v1.0.0");
    assert!(first.find(CSV, "app.v2.0.0").is_none());

    second.wait_plan("app.v3.0.0", "RequiresApproval");
    let blocks =
        |args: &[&str]| ask(&fleet, &[&["inventory", "-g", "g1", "--blocks"], args].concat());
    let listed = blocks(&["1.33"]);
    let row = "4.0.0     it supports OpenShift only up to 4.19; the upgrade passes 3.0.0\n";
    assert!(listed.code == 1 && listed.stdout.ends_with(row), "{listed:?}");
    let listed: Value = serde_json::from_str(&blocks(&["4.20", "-o", "json"]).stdout).unwrap();
    assert_eq!(listed["operators"][0]["blocker"]["nearest"], "4.0.0");
    let clear = blocks(&["4.19"]);
    assert_eq!(
        (clear.code, &*clear.stdout),
        (0, "No operator blocks OpenShift 4.19 (Kubernetes 1.32).\n")
    );
    assert_eq!(blocks(&["latest"]).code, 2);

    set_window([-1, 1], "UTC");
    first.wait_installed("app", "app.v4.0.0");
}
