//! The Subscription, the commands, the metrics and the manual's Argo CD check say the same of an
//! operator, however it is stuck.

use super::*;

/// Each state, with its condition on the Subscription and its health in Argo CD.
const STATES: [(&str, &str, &str); 5] = [
    ("Current", "", "Healthy"),
    ("Failed", "OperatorFailed", "Degraded"),
    ("Progressing", "OperatorProgressing", "Progressing"),
    ("Held", "OperatorWaiting", "Suspended"),
    ("AwaitingApproval", "OperatorWaiting", "Suspended"),
];

fn lua(value: &Value) -> String {
    let table = |items: Vec<String>| format!("{{{}}}", items.join(", "));
    match value {
        Value::Null => "nil".to_owned(),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => {
            table(fields.iter().map(|(key, value)| format!("[{key:?}] = {}", lua(value))).collect())
        }
        other => other.to_string(),
    }
}

/// Runs the health check as the manual gives it.
fn argo_cd(subscription: &Value) -> String {
    let manual = std::fs::read_to_string(repository("docs/subscriptions.md")).unwrap();
    let block = manual.split("```yaml\n").find(|block| block.starts_with("data:")).unwrap();
    let config_map = parse_yaml(block.split("```").next().unwrap()).remove(0);
    let check =
        &config_map["data"]["resource.customizations.health.operators.coreos.com_Subscription"];
    let program = format!(
        "obj = {{status = {}}}\nio.write((function()\n{}\nend)().status)",
        lua(&subscription["status"]),
        check.as_str().unwrap()
    );
    succeed(command("lua5.1").args(["-e", &program]))
}

/// Waits until `explain` gives this state with `words` in its message, and then until all else agrees.
#[track_caller]
fn agree(cluster: &Cluster, ns: &Namespace, state: &str, words: &str) {
    let run = |args: &[&str]| crate::operate::cli(cluster, &ns.name, args);
    let json = |args: &[&str]| run(&[args, &["-o", "json"]].concat()).json();
    let verdict = |of: &Value| ["/state", "/reason", "/message"].map(|at| text(of, at).to_owned());
    let expected = eventually(&format!("state {state} with {words:?}"), || {
        let verdict = verdict(&json(&["explain", "a"]));
        (verdict[0] == state && verdict[2].contains(words)).then_some(verdict)
    });
    let (_, type_, argo) = STATES.into_iter().find(|(name, ..)| *name == state).unwrap();
    let subscription = ns.wait(SUBSCRIPTION, "a", |subscription| {
        STATES[1..].iter().all(|(_, other, _)| {
            let found = condition(subscription, other);
            if *other == type_ { verdict(found)[1..] == expected[1..] } else { found.is_null() }
        })
    });
    assert_eq!(argo_cd(&subscription), argo);
    assert_eq!(verdict(&json(&["inventory"])["operators"][0]), expected);

    let status = run(&["status", "--all", "-o", "json"]);
    let items = status.json()["items"].take();
    let item = items.as_array().unwrap().iter().find(|item| item["kind"] == SUBSCRIPTION).unwrap();
    assert_eq!(verdict(item), expected.clone().map(|field| field.replace("Current", "OK")));
    assert_eq!(status.code, i32::from(state == "Failed"));

    let state = state.replace("Approval", "_approval").to_lowercase();
    let labels = [format!("state=\"{state}\""), format!("reason=\"{}\"", expected[1])];
    let metrics = cluster.towline.metrics();
    let mut series = metrics.lines().filter(|line| line.starts_with("towline_subscriptions{"));
    assert!(series.any(|line| labels.iter().all(|label| line.contains(label))), "{labels:?}");
}

fn set_phase(ns: &Namespace, csv: &str, phase: &str, reason: &str) {
    let status = json!({"phase": phase, "reason": reason, "message": format!("because {reason}")});
    ns.patch_status(CSV, csv, status);
}

#[test]
fn every_view_agrees_on_a_csv_that_does_not_run() {
    let ns = by_hand().namespace("dead").with_group_status();
    let server = ns.serve(&chain(&["4.1.0"]));
    ns.subscribe_with("a", manual());
    let plan = pending_plan(&ns, "a", "a.v4.1.0");
    agree(by_hand(), &ns, "AwaitingApproval", "a.v4.1.0");
    ns.approve(&plan);
    ns.wait_plan("a.v4.1.0", "Complete");
    agree(by_hand(), &ns, "Progressing", "has no phase");
    for (phase, reason, state) in [
        ("Pending", "RequirementsNotMet", "Progressing"),
        ("Installing", "InstallWaiting", "Progressing"),
        ("Failed", "InstallCheckFailed", "Failed"),
        ("Failed", "ComponentUnhealthy", "Failed"),
    ] {
        set_phase(&ns, "a.v4.1.0", phase, reason);
        agree(by_hand(), &ns, state, &format!("because {reason}"));
        assert_eq!(
            wait_raised(&ns, "a", "ClusterServiceVersionNotReady", reason)["reason"],
            reason
        );
    }
    set_phase(&ns, "a.v4.1.0", "Succeeded", "InstallSucceeded");
    agree(by_hand(), &ns, "Current", "nothing newer");

    server.publish(&chain(&["4.1.0", "4.2.0"]));
    let plan = pending_plan(&ns, "a", "a.v4.2.0");
    assert_eq!(argo_cd(&ns.get(SUBSCRIPTION, "a")), "Healthy");
    ns.approve(&plan);
    ns.wait_plan("a.v4.2.0", "Complete");
    set_phase(&ns, "a.v4.1.0", "Replacing", "BeingReplaced");
    set_phase(&ns, "a.v4.2.0", "Pending", "RequirementsUnknown");
    agree(by_hand(), &ns, "Progressing", "RequirementsUnknown");
    let args = ["inventory", "-p", "a", "-r", "<4.2.0", "-o", "json"];
    let old = crate::operate::cli(by_hand(), &ns.name, &args).json();
    assert_eq!(old["operators"][0]["installedCSV"], "a.v4.1.0");

    ns.delete(CSV, "a.v4.2.0");
    pending_plan(&ns, "a", "a.v4.2.0");
    agree(by_hand(), &ns, "Failed", "successor was deleted");
    ns.delete(CSV, "a.v4.1.0");
    agree(by_hand(), &ns, "Failed", "a.v4.1.0 was deleted");
}

#[test]
fn every_view_agrees_on_an_operator_that_cannot_upgrade() {
    let ns = shared().namespace("stranded");
    let annotate = |annotations: Value| {
        ns.patch(SUBSCRIPTION, "a", json!({"metadata": {"annotations": annotations}}));
    };
    let first = Bundle::new("a", "1.0.0");
    let next = Bundle::new("a", "2.0.0").replaces("1.0.0").channels(&["fast"]);
    let server = ns.serve(&Catalog::of(&[first, next]));
    ns.subscribe_with("a", json!({"channel": "stable"}));
    settled(&ns, "a", "a.v1.0.0");
    agree(shared(), &ns, "Current", "fast");

    annotate(json!({"towline.dev/version": "<1.0.0"}));
    agree(shared(), &ns, "Failed", "<1.0.0");
    annotate(json!({"towline.dev/version": null, "towline.dev/verison": "1.x"}));
    agree(shared(), &ns, "Failed", "towline.dev/verison");
    annotate(json!({"towline.dev/verison": null}));
    server.publish(&chain(&["2.0.0", "3.0.0"]));
    agree(shared(), &ns, "Held", "a.v3.0.0");
    assert_eq!(wait_raised(&ns, "a", "UpgradeHeld", "a.v1.0.0")["reason"], "NoUpgradePath");

    // Without its Subscription, the operator is flagged only once it fails.
    let flagged = || run(&ns, &["status", "-o", "json"]).json()["items"].take();
    ns.delete(SUBSCRIPTION, "a");
    eventually_eq(json!([]), flagged);
    ns.patch(CSV, "a.v1.0.0", json!({"metadata": {"annotations": {FakeKubelet::PHASE: "Failed"}}}));
    let item = eventually("the CSV to be flagged", || flagged().get(0).cloned());
    assert_eq!([&item["kind"], &item["name"], &item["state"]], [CSV, "a.v1.0.0", "Failed"]);
}
