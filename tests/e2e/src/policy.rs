//! UpgradePolicies and FleetSubscriptions, with three guests in three waves, and in one cluster.

mod fleet_subscriptions;
mod follow;
mod gates;
mod limits;
mod rollbacks;

use towline_testbed::prelude::*;

const CSV: &str = "ClusterServiceVersion";
const POLICY: &str = "UpgradePolicy";
const WAVE: &str = "towline.dev/wave";
const QUIET: Duration = Duration::from_secs(1);

fn policy(name: &str, spec: Value) -> Value {
    let mut policy =
        json!({"apiVersion": "towline.dev/v1alpha1", "kind": POLICY, "metadata": {"name": name}});
    policy["spec"] = spec;
    policy
}

pub(crate) fn cli(plane: &ControlPlane, args: &[&str]) -> Output {
    capture(towline().args(args).arg("--kubeconfig").arg(plane.kubeconfig_for("operator")))
}

/// Runs a command against this test's fleet, as the Leases of an earlier test may not have expired.
fn ask(fleet: &Fleet, args: &[&str]) -> Output {
    cli(
        fleet.management,
        &[args, &["-n", &fleet.name, "--towline-namespace", &fleet.name]].concat(),
    )
}

/// Waits until a Subscription has this condition for this reason, and returns the message.
#[track_caller]
pub(crate) fn says(namespace: &Namespace, subscription: &str, kind: &str, reason: &str) -> String {
    let found = namespace.wait("Subscription", subscription, |subscription| {
        condition(subscription, kind)["reason"] == reason
    });
    text(condition(&found, kind), "/message").to_owned()
}

#[track_caller]
fn held(namespace: &Namespace, reason: &str) -> String {
    says(namespace, "app", "UpgradeHeld", reason)
}

pub(crate) fn events(namespace: &Namespace, reason: &str) -> Vec<String> {
    let all = namespace.try_get(&format!("/api/v1/namespaces/{}/events", namespace.name)).unwrap();
    let events = all["items"].as_array().unwrap().iter().filter(|event| event["reason"] == reason);
    events.map(|event| text(event, "/message").to_owned()).collect()
}

/// Guests `g0` to `g2` in waves 1 to 3, each with `app` 1.0.0 and `free` 1.0.0 from one catalog.
fn three_waves(fleet: &Fleet) -> ([Namespace; 3], CatalogServer) {
    let server = catalog(&[Bundle::new("app", "1.0.0")], &["1.0.0"]).serve();
    let namespaces = [0, 1, 2].map(|index| {
        fleet.add_guest(index, &format!("g{index}"), |guest| {
            guest["metadata"]["labels"] = json!({WAVE: (index + 1).to_string()});
        });
        let namespace = fleet.namespace(index);
        let address = fleet.guests[index]
            .proxy
            .expose(&format!("catalog.{}.svc", fleet.name), server.address);
        namespace.catalog_source("catalog", json!({"sourceType": "grpc", "address": address}));
        namespace.subscribe("app");
        namespace.subscribe("free");
        namespace
    });
    for namespace in &namespaces {
        namespace.wait_installed("app", "app.v1.0.0");
    }
    (namespaces, server)
}

/// Guests `g0` to `g2` in waves 1 to 3 with the label `env=test`, each with an empty namespace.
fn three_guests(fleet: &Fleet, edit: impl Fn(usize, &mut Value)) -> [Namespace; 3] {
    [0, 1, 2].map(|index| {
        fleet.add_guest(index, &format!("g{index}"), |guest| {
            guest["metadata"]["labels"] = json!({WAVE: (index + 1).to_string(), "env": "test"});
            edit(index, guest);
        });
        Namespace::empty(&fleet.guests[index].plane, &fleet.name).behind(&fleet.guests[index].proxy)
    })
}

/// The spec of a CatalogSource by which every guest reaches `server`.
fn reach(fleet: &Fleet, server: &CatalogServer) -> Value {
    let [address, ..] = fleet
        .guests
        .each_ref()
        .map(|guest| guest.proxy.expose(&format!("catalog.{}.svc", fleet.name), server.address));
    json!({"sourceType": "grpc", "address": address})
}

fn catalog(app: &[Bundle], free: &[&str]) -> Catalog {
    Catalog::of(&[app, &Bundle::chain("free", free)].concat())
}

#[track_caller]
fn set_phase(namespace: &Namespace, csv: &str, phase: &str) {
    namespace.wait(CSV, csv, |_| true);
    namespace.patch(CSV, csv, json!({"metadata": {"annotations": {FakeKubelet::PHASE: phase}}}));
}

#[test]
fn a_bad_upgrade_stops_in_wave_1_through_restarts_and_a_tenants_edits_until_it_is_resumed() {
    let fleet = Fleet::take("halt");
    let services = Towline::services(fleet.management, |command| fleet.flags(command));
    let ([first, second, third], server) = three_waves(&fleet);
    fleet
        .management
        .apply(policy("app", json!({"packages": [{"name": "app"}], "waves": {"soak": "0s"}})));
    fleet.management.wait_field(POLICY, "app", "/status/packages/0/installed", 3);

    let bad = Bundle::new("app", "2.0.0").replaces("1.0.0").phase("Failed");
    server.publish(&catalog(&[Bundle::new("app", "1.0.0"), bad], &["1.0.0", "2.0.0"]));
    first.wait_field(CSV, "app.v2.0.0", "/status/phase", "Failed");
    first.wait_field("Subscription", "app", "/status/installedCSV", "app.v2.0.0");
    for namespace in [&second, &third] {
        let message = held(namespace, "Halted");
        assert!(
            message.contains("UpgradePolicy app halted app 2.0.0") && !message.contains("g0"),
            "{message}"
        );
        namespace.wait_installed("free", "free.v2.0.0");
    }
    let halted = fleet.management.wait_field(POLICY, "app", "/status/rollouts/0/state", "Halted");
    let halt = &halted["status"]["rollouts"][0]["halt"];
    assert_eq!(halt["guest"], format!("{}/g0", fleet.name));
    let status = cli(fleet.management, &["rollout", "status", "app", "--wait"]);
    assert!(
        status.code == 1 && status.stdout.contains("g0 (CSVFailed)"),
        "{}{}",
        status.stdout,
        status.stderr
    );
    eventually("the gauge of halts", || {
        let metrics = services[3].metrics();
        let mut gauges = metrics.lines().filter(|line| line.starts_with("towline_rollouts{"));
        gauges.any(|line| line.contains("halted") && line.ends_with(" 1")).then_some(())
    });

    let inventory = ask(&fleet, &["inventory", "-p", "app", "-r", "<2.0.0", "-o", "json"]).json();
    let stragglers = inventory["operators"].as_array().unwrap().iter();
    let stragglers: Vec<_> = stragglers
        .map(|straggler| format!("{} {}", text(straggler, "/guest"), text(straggler, "/reason")))
        .collect();
    assert_eq!(
        stragglers,
        ["g0 BeingReplaced", "g1 Halted", "g2 Halted"]
            .map(|entry| format!("{}/{entry}", fleet.name))
    );

    // The first tenant hides its failure, and the last claims the first wave and resumes.
    set_phase(&first, "app.v2.0.0", "Succeeded");
    first.wait_installed("app", "app.v2.0.0");
    let claims = json!({"metadata": {"labels": {WAVE: "0"}, "annotations": {WAVE: "0", "towline.dev/resume": halt["id"]}}});
    third.patch("Subscription", "app", claims.clone());
    third.patch("Namespace", &third.name, claims.clone());
    third.patch(
        "InstallPlan",
        text(&third.wait_plan("app.v2.0.0", "Installing"), "/metadata/name"),
        claims,
    );
    for service in &services {
        service.kill();
    }
    for service in &services {
        service.restart();
        service.wait_ready();
    }
    eventually("the new gate's review", || {
        services[3].metrics().contains("reason=\"Halted\"").then_some(())
    });
    fleet.management.wait_field(POLICY, "app", "/status/packages/0/installed", 3);
    consistently(QUIET, "the halt", || {
        [&second, &third].iter().all(|namespace| namespace.find(CSV, "app.v2.0.0").is_none())
    });
    // A Subscription reports an unknown annotation in place of the halt, so they are removed.
    third.patch("Subscription", "app", json!({"metadata": {"annotations": null}}));
    held(&third, "Halted");
    assert_eq!(fleet.management.get(POLICY, "app")["status"]["rollouts"][0]["halt"], *halt);

    let resumed = cli(fleet.management, &["rollout", "resume", "app"]);
    assert!(
        resumed.code == 0 && resumed.stdout.starts_with("Resumed app 2.0.0"),
        "{}",
        resumed.stderr
    );
    second.wait_field(CSV, "app.v2.0.0", "/status/phase", "Failed");
    fleet.management.wait_field(
        POLICY,
        "app",
        "/status/rollouts/0/halt/guest",
        format!("{}/g1", fleet.name),
    );
    assert!(third.find(CSV, "app.v2.0.0").is_none());

    let resume = |package: &str| {
        cli(fleet.management, &["rollout", "resume", "app", "-o", "json", "-p", package])
    };
    let misspelt = resume("ap");
    assert!(misspelt.code == 1 && misspelt.stderr.contains("has no package ap;"), "{misspelt:?}");
    let guest = format!("{}/g1", fleet.name);
    assert_eq!(
        resume("app").json()["resumed"],
        json!([{"package": "app", "version": "2.0.0", "guest": guest}])
    );
}

#[test]
fn a_good_upgrade_reaches_wave_3_in_order_and_holds_alone_while_the_gate_is_down() {
    let fleet = Fleet::take("waves");
    let [_catalogs, executor, _nodes, gate] =
        Towline::services(fleet.management, |command| fleet.flags(command));
    let ([first, second, third], server) = three_waves(&fleet);
    fleet.add_guest(0, "asleep", |guest| {
        (guest["metadata"]["labels"], guest["spec"]["paused"]) = (json!({WAVE: "1"}), json!(true));
    });
    fleet
        .management
        .apply(policy("app", json!({"packages": [{"name": "app"}], "waves": {"soak": "1h"}})));
    fleet.management.wait_field(POLICY, "app", "/status/packages/0/installed", 3);

    gate.kill();
    executor.restart();
    let slow = Bundle::new("app", "2.0.0").replaces("1.0.0").phase("Installing");
    server.publish(&catalog(&[Bundle::new("app", "1.0.0"), slow], &["1.0.0", "2.0.0"]));
    for namespace in [&first, &second, &third] {
        namespace.wait_installed("free", "free.v2.0.0");
        held(namespace, "GateUnavailable");
        assert!(namespace.find(CSV, "app.v2.0.0").is_none());
    }

    gate.restart();
    first.wait_field(CSV, "app.v2.0.0", "/status/phase", "Installing");
    assert!(
        held(&second, "WaitingForWave").ends_with("reach wave 2 once it has succeeded in wave 1")
    );
    set_phase(&first, "app.v2.0.0", "Succeeded");
    let soaking = held(&second, "Soaking");
    gate.kill();
    held(&second, "GateUnavailable");
    gate.restart();
    assert_eq!(held(&second, "Soaking"), soaking, "the soak ends when it would have");
    assert!(second.find(CSV, "app.v2.0.0").is_none());

    fleet.management.patch(POLICY, "app", json!({"spec": {"waves": {"soak": "1s"}}}));
    second.wait_field(CSV, "app.v2.0.0", "/status/phase", "Installing");
    eventually("wave 3 to wait for wave 2", || {
        held(&third, "WaitingForWave").ends_with("in wave 2").then_some(())
    });
    assert!(third.find(CSV, "app.v2.0.0").is_none());
    set_phase(&second, "app.v2.0.0", "Succeeded");
    set_phase(&third, "app.v2.0.0", "Succeeded");
    let status = cli(fleet.management, &["rollout", "status", "--wait", "--timeout", "90s"]);
    assert!(
        status.code == 0 && status.stdout.contains("asleep (Paused)"),
        "{}{}",
        status.stdout,
        status.stderr
    );
    assert_eq!(fleet.management.get(POLICY, "app")["status"]["rollouts"][0]["state"], "Complete");
    third.wait("Subscription", "app", |subscription| {
        condition(subscription, "UpgradeHeld").is_null()
    });
}

#[test]
fn a_floor_takes_manual_subscriptions_over_three_hops_around_a_ban_and_stops_there() {
    let fleet = Fleet::take("floor");
    let _towline = fleet.run();
    let (namespaces, server) = three_waves(&fleet);
    for namespace in &namespaces {
        namespace.subscribe_with("app", json!({"installPlanApproval": "Manual"}));
    }
    let audits = fleet.guests.each_ref().map(|guest| guest.plane.audit());
    let mut app = Bundle::chain("app", &["1.0.0", "1.1.0", "1.2.0", "1.3.0"]);
    app.push(Bundle::new("app", "1.4.0").replaces("1.3.0").skip_range(">=1.2.0 <1.4.0"));
    app.push(Bundle::new("app", "2.0.0").replaces("1.4.0").skip_range(">=1.1.0 <2.0.0"));
    server.publish(&catalog(&app, &["1.0.0"]));
    namespaces[2].wait_plan("app.v1.1.0", "RequiresApproval");

    let spec = |minimum: &str| {
        json!({
            "packages": [{
                "name": "app", "minimum": minimum, "banned": "1.3.0",
                "approveToMinimum": true, "bypassToMinimum": ["Soak", "Freezes"],
            }],
            "waves": {"soak": "1h"},
            "freezes": [{"start": "2000-01-01T00:00:00Z", "end": "2999-01-01T00:00:00Z"}],
        })
    };
    fleet.management.apply(policy("app", spec("3.0.0")));
    let why = says(&namespaces[0], "app", "BelowMinimumVersion", "NoPathToMinimum");
    assert!(why.contains("at least 3.0.0, but its channel has no version that high"), "{why}");
    fleet.management.wait_field(
        POLICY,
        "app",
        "/status/packages/0/belowMinimum/items/2/reason",
        "NoPath",
    );
    assert!(namespaces[0].find(CSV, "app.v1.1.0").is_none());

    fleet.management.apply(policy("app", spec("1.3.0")));
    for namespace in &namespaces {
        namespace.wait_installed("app", "app.v1.4.0");
        namespace.wait_plan("app.v2.0.0", "RequiresApproval");
        assert_eq!(events(namespace, "ApprovedToMinimum").len(), 3);
        assert_eq!(events(namespace, "BypassedToMinimum").len(), 3);
    }
    assert!(
        events(&namespaces[2], "BypassedToMinimum")
            .iter()
            .all(|message| message.contains("the soak of") && message.contains("a freeze of"))
    );

    let approved = ask(&fleet, &["approve", "app", "-g", "g0", "--csv", "app.v2.0.0"]);
    assert_eq!(approved.code, 0, "{}", approved.stderr);
    assert!(
        held(&namespaces[0], "Frozen").ends_with("the next opening is at 2999-01-01T00:00:00Z")
    );
    for audit in audits {
        let mut written = audit.writes_by("towline");
        written.retain(|write| {
            write.resource == "clusterserviceversions"
                && write.namespace == fleet.name
                && write.code == 201
        });
        let mut names: Vec<_> = written
            .into_iter()
            .map(|write| write.name)
            .filter(|name| name.starts_with("app."))
            .collect();
        names.dedup();
        assert_eq!(names, ["app.v1.1.0", "app.v1.2.0", "app.v1.4.0"]);
    }
}

#[test]
fn in_one_cluster_a_mistake_holds_a_window_opens_and_a_ban_binds_first_installs() {
    let cluster = Cluster::start();
    let namespace = cluster.namespace("policy");
    let server = namespace.serve(&catalog(&[Bundle::new("app", "1.0.0")], &["1.0.0", "2.0.0"]));
    namespace.subscribe("app");
    namespace.wait_installed("app", "app.v1.0.0");

    cluster.install_towline_crds();
    let window = |zone: &str| json!([{"start": "00:00", "end": "24:00", "timeZone": zone}]);
    let packages = json!([{"name": "app"}, {"name": "free", "banned": ">=2.0.0"}]);
    cluster
        .apply(policy("night", json!({"packages": packages, "windows": window("Europe/Berln")})));
    let refused = cluster.wait_condition(POLICY, "night", "Ready", "False");
    assert!(text(&refused, "/message").starts_with("spec.windows[0].timeZone"));
    // The executor has a watch of its own, which may be a moment behind the gate's.
    cluster.patch(
        POLICY,
        "night",
        json!({"spec": {"packages": [{"name": "app", "minimum": "1.5.0"}, packages[1]]}}),
    );
    says(&namespace, "app", "BelowMinimumVersion", "NoPathToMinimum");

    server.publish(&catalog(&Bundle::chain("app", &["1.0.0", "2.0.0"]), &["1.0.0", "2.0.0"]));
    assert!(held(&namespace, "InvalidPolicy").contains("spec.windows[0].timeZone"));
    namespace.subscribe("free");
    namespace.wait_installed("free", "free.v1.0.0");
    assert!(
        says(&namespace, "free", "UpgradeHeld", "VersionLimit")
            .contains("UpgradePolicy night bans free")
    );

    let end = jiff::Timestamp::now() + Duration::from_secs(3);
    let freeze = json!([{"start": "2000-01-01T00:00:00Z", "end": end.to_string()}]);
    cluster.apply(policy("audit", json!({"packages": [{"name": "app"}], "freezes": freeze})));
    cluster.wait_condition(POLICY, "night", "Overlapping", "True");
    cluster.patch(POLICY, "night", json!({"spec": {"windows": window("Europe/Berlin")}}));
    let plan = namespace.wait_plan("app.v2.0.0", "Complete");
    let started: jiff::Timestamp = text(&plan, "/status/startTime").parse().unwrap();
    assert!(
        started.as_second() >= end.as_second(),
        "it started at {started}, in a freeze until {end}"
    );

    cluster.delete(POLICY, "night");
    namespace.wait_installed("free", "free.v2.0.0");
}

#[test]
fn a_halted_version_is_kept_from_first_installs_and_a_ban_settles_the_policy() {
    let cluster = Cluster::start();
    cluster.install_towline_crds();
    let [first, second] = ["halted", "newcomer"].map(|name| cluster.namespace(name));
    let good = Bundle::new("app", "1.0.0");
    let server = first.serve(&Catalog::of(std::slice::from_ref(&good)));
    first.subscribe("app");
    first.wait_installed("app", "app.v1.0.0");
    let packages = json!([{"name": "app", "banned": "0.5.0"}]);
    cluster.apply(policy("app", json!({"packages": packages, "waves": {}})));
    // Only a policy that the executor knows can be reported on.
    cluster.wait_field(POLICY, "app", "/status/packages/0/installed", 1);

    let both = Catalog::of(&[good, Bundle::new("app", "2.0.0").replaces("1.0.0").phase("Failed")]);
    server.publish(&both);
    cluster.wait_field(POLICY, "app", "/status/rollouts/0/state", "Halted");
    let _server = second.serve(&both);
    second.subscribe("app");
    let subscribed = second.wait("Subscription", "app", |subscription| {
        subscription["status"]["installedCSV"].is_string()
    });
    assert_eq!(subscribed["status"]["installedCSV"], "app.v1.0.0");
    held(&second, "Halted");

    let status = cli(&cluster, &["rollout", "status", "app"]).stdout;
    let offer = status.lines().find(|line| line.starts_with("To ban app 2.0.0: kubectl patch"));
    let patch: Value = serde_json::from_str(offer.unwrap().split('\'').nth(1).unwrap()).unwrap();
    let ban = "0.5.0 || 2.0.0";
    assert_eq!(patch, json!([{"op": "add", "path": "/spec/packages/0/banned", "value": ban}]));
    cluster.patch(POLICY, "app", json!({"spec": {"packages": [{"name": "app", "banned": ban}]}}));
    let settled = cluster
        .wait(POLICY, "app", |policy| condition(policy, "Progressing")["reason"] == "Settled");
    let message = text(condition(&settled, "Ready"), "/message");
    assert!(message.ends_with("app is left at a banned version in local (CSVFailed)"), "{message}");
    assert!(second.find(CSV, "app.v2.0.0").is_none());

    cluster.apply(policy("typo", json!({"packages": [{"name": "apq", "banned": "2.x"}]})));
    let unknown = cluster.wait_condition(POLICY, "typo", "Ready", "False");
    assert!(text(&unknown, "/message").contains("has the package apq,"), "{unknown}");
}

#[test]
fn without_the_crd_nothing_is_held_even_for_an_account_that_may_not_list_policies() {
    let plane = ControlPlane::start();
    let rbac = |kind: &str, mut object: Value| {
        object["apiVersion"] = "rbac.authorization.k8s.io/v1".into();
        (object["kind"], object["metadata"]) = (kind.into(), json!({"name": "narrow"}));
        plane.apply(object);
    };
    let groups = [
        "",
        "operators.coreos.com",
        "coordination.k8s.io",
        "apiextensions.k8s.io",
        "rbac.authorization.k8s.io",
        "apps",
        "admissionregistration.k8s.io",
        "apiregistration.k8s.io",
        "config.openshift.io",
    ];
    rbac(
        "ClusterRole",
        json!({"rules": [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]}),
    );
    let (role, account) = (
        json!({"kind": "ClusterRole", "name": "narrow"}),
        json!({"kind": "ServiceAccount", "name": "narrow", "namespace": "default"}),
    );
    rbac("ClusterRoleBinding", json!({"roleRef": role, "subjects": [account]}));
    plane.within("default").apply(
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "narrow"}}),
    );
    let kubeconfig = scratch("narrow").join("kubeconfig");
    let mut config =
        parse_yaml(&plane.kubeconfig_text("towline", &format!("https://{}", plane.address)))
            .remove(0);
    config["users"][0]["user"]["as"] = "system:serviceaccount:default:narrow".into();
    std::fs::write(&kubeconfig, config.to_string()).unwrap();

    let cluster = Cluster::on(plane, |run| _ = run.arg("--kubeconfig").arg(&kubeconfig));
    let namespace = cluster.namespace("narrow");
    let _server = namespace.serve(&Catalog::of(&Bundle::chain("app", &["1.0.0", "2.0.0"])));
    namespace.subscribe_with("app", json!({"startingCSV": "app.v1.0.0"}));
    namespace.wait_installed("app", "app.v2.0.0");
    assert!(cluster.towline.log().contains("upgradepolicies.towline.dev is forbidden"));
}
