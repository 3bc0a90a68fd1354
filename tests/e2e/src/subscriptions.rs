//! Subscriptions: resolution, plans, approval and status, on a real API server.

mod approval;
mod corpus;
mod faults;
mod health;
mod installs_api;
mod isolation;
mod recovery;

use towline_testbed::prelude::*;

const SUBSCRIPTION: &str = "Subscription";
const PLAN: &str = "InstallPlan";
const CSV: &str = "ClusterServiceVersion";
/// How long to watch for something that must not happen, once it could have happened.
const QUIET: Duration = Duration::from_millis(700);

fn manual() -> Value {
    json!({"installPlanApproval": "Manual"})
}

fn manual_from(csv: &str) -> Value {
    json!({"installPlanApproval": "Manual", "startingCSV": csv})
}

fn one_of_each(packages: &[&str]) -> Catalog {
    Catalog::of(&packages.iter().map(|package| Bundle::new(package, "1.0.0")).collect::<Vec<_>>())
}

fn chain(versions: &[&str]) -> Catalog {
    Catalog::of(&Bundle::chain("a", versions))
}

fn subscribe_annotated(ns: &Namespace, package: &str, spec: Value, key: &str, value: &str) {
    let mut subscription = ns.subscription(package, spec);
    subscription["metadata"]["annotations"] = json!({key: value});
    ns.apply(subscription);
}

/// Runs an operating command on a namespace of the shared cluster.
fn run(ns: &Namespace, args: &[&str]) -> Output {
    crate::operate::cli(shared(), &ns.name, args)
}

fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

/// Waits until a Subscription refers to a plan for `csv` that awaits approval, and returns that plan.
#[track_caller]
fn pending_plan(ns: &Namespace, subscription: &str, csv: &str) -> Value {
    let subscription = ns.wait(SUBSCRIPTION, subscription, |subscription| {
        subscription["status"]["currentCSV"] == csv
            && condition(subscription, "InstallPlanPending")["reason"] == "RequiresApproval"
    });
    ns.get(PLAN, text(&subscription, "/status/installPlanRef/name"))
}

/// Waits until `csv` is installed and every condition of its Subscription is False.
#[track_caller]
fn settled(ns: &Namespace, subscription: &str, csv: &str) -> Value {
    ns.wait_installed(subscription, csv);
    ns.wait(SUBSCRIPTION, subscription, |subscription| {
        let conditions = subscription["status"]["conditions"].as_array();
        subscription["status"]["state"] == "AtLatestKnown"
            && conditions
                .is_some_and(|all| all.iter().all(|condition| condition["status"] == "False"))
    })
}

/// Waits for a condition to be True with `words` in its message, and returns it.
#[track_caller]
fn wait_raised(ns: &Namespace, subscription: &str, type_: &str, words: &str) -> Value {
    let subscription = ns.wait(SUBSCRIPTION, subscription, |subscription| {
        let condition = condition(subscription, type_);
        condition["status"] == "True" && text(condition, "/message").contains(words)
    });
    condition(&subscription, type_).clone()
}

#[test]
fn an_operator_installs_with_its_dependency_and_upgrades_hop_by_hop() {
    let ns = shared().namespace("hops");
    let needy = |version| Bundle::new("a", version).requires("hops.test", "Widget");
    let mut bundles =
        vec![needy("1.0.0"), Bundle::new("widgets", "1.0.0").owns("hops.test", "Widget")];
    let server = ns.serve(&Catalog::of(&bundles));
    ns.subscribe("a");
    settled(&ns, "a", "a.v1.0.0");
    let generated = settled(&ns, &format!("widgets-stable-catalog-{}", ns.name), "widgets.v1.0.0");
    let [plan] = &ns.list(PLAN)[..] else { panic!("one plan installs both") };
    assert_eq!(generated["status"]["installPlanRef"]["name"], name(plan));

    bundles.extend((2..=8).map(|n| {
        Bundle::new("a", &format!("{n}.0.0"))
            .replaces(&format!("{}.0.0", n - 1))
            .requires("hops.test", "Widget")
    }));
    server.publish(&Catalog::of(&bundles));
    let subscription = settled(&ns, "a", "a.v8.0.0");
    assert_eq!(subscription["status"]["installPlanGeneration"], 8);
    // The oldest plan stays, because the dependency's Subscription still refers to it.
    eventually_eq(vec![1, 5, 6, 7, 8], || {
        let mut kept: Vec<_> =
            ns.list(PLAN).iter().filter_map(|plan| plan["spec"]["generation"].as_i64()).collect();
        kept.sort_unstable();
        kept
    });

    let metrics = shared().towline.metrics();
    for series in [
        "subscription_count ",
        "install_plan_count ",
        "olm_resolution_duration_seconds_count{outcome=\"succeeded\"}",
        "subscription_sync_total{",
        "towline_subscriptions{",
        "towline_install_plans{",
    ] {
        assert!(
            metrics.lines().any(|line| line.starts_with(series)),
            "{series} is missing from {metrics}"
        );
    }
}

#[test]
fn one_trace_follows_a_catalog_change_to_the_steps_of_its_plan() {
    let ns = shared().namespace("trace");
    let server = ns.serve(&chain(&["1.0.0"]));
    ns.subscribe("a");
    settled(&ns, "a", "a.v1.0.0");
    server.kill();
    wait_raised(&ns, "a", "CatalogSourcesUnhealthy", "Connection refused");
    server.publish(&chain(&["1.0.0", "2.0.0"]));
    let subscription = settled(&ns, "a", "a.v2.0.0");

    let log = shared().towline.json_log();
    let catalog = format!("{}/catalog", ns.name);
    let change = log
        .iter()
        .rfind(|line| line["catalog"] == catalog && line["message"] == "catalog is ready")
        .unwrap();
    let plan = &subscription["status"]["installPlanRef"]["name"];
    let lines: Vec<_> = log.iter().filter(|line| line["plan"] == *plan).collect();
    assert!(
        lines.iter().any(|line| line["message"] == "created a plan")
            && lines.iter().any(|line| line["kind"] == CSV)
    );
    assert!(change["trace_id"].is_string());
    assert!(
        lines.iter().all(|line| line["trace_id"] == change["trace_id"]),
        "{change}\n{lines:#?}"
    );
}

#[test]
fn the_next_hop_waits_for_a_failed_csv_unless_the_group_fails_forward() {
    let ns = shared().namespace("forward");
    let mut bundles = Bundle::chain("a", &["1.0.0", "2.0.0", "3.0.0"]);
    bundles[1] = bundles[1].clone().phase("Failed");
    let server = ns.serve(&Catalog::of(&bundles[..1]));
    ns.subscribe("a");
    settled(&ns, "a", "a.v1.0.0");
    server.publish(&Catalog::of(&bundles));
    ns.wait_field(CSV, "a.v2.0.0", "/status/phase", "Failed");
    assert_eq!(wait_raised(&ns, "a", "UpgradeHeld", "a.v1.0.0")["reason"], "ReplacementInProgress");
    assert_eq!(ns.list(PLAN).len(), 2);

    ns.operator_group(
        json!({"targetNamespaces": [ns.name], "upgradeStrategy": "TechPreviewUnsafeFailForward"}),
    );
    settled(&ns, "a", "a.v3.0.0");
}

#[test]
fn a_missing_or_second_operator_group_is_a_condition() {
    let ns = shared().empty_namespace("groups");
    let _server = ns.serve(&one_of_each(&["a"]));
    ns.subscribe("a");
    wait_raised(&ns, "a", "ResolutionFailed", "has no OperatorGroup");
    let group = ns.operator_group(json!({"targetNamespaces": [ns.name]}));
    settled(&ns, "a", "a.v1.0.0");
    ns.apply(json!({"apiVersion": group["apiVersion"], "kind": group["kind"], "metadata": {"name": "second"}, "spec": group["spec"]}));
    wait_raised(&ns, "a", "ResolutionFailed", "2 OperatorGroups, among them group, second");
    ns.delete("OperatorGroup", "second");
    settled(&ns, "a", "a.v1.0.0");
}

#[test]
fn a_subscription_says_why_its_upgrade_waits() {
    let ns = shared().namespace("kube-version");
    let too_new = Bundle::new("a", "2.0.0")
        .replaces("1.0.0")
        .edit_csv(|csv| csv["spec"]["minKubeVersion"] = "1.99.0".into());
    let mut bundles = vec![Bundle::new("a", "1.0.0"), too_new];
    let server = ns.serve(&Catalog::of(&bundles));
    ns.subscribe_with("a", json!({"startingCSV": "a.v1.0.0"}));
    let subscription = ns.wait(SUBSCRIPTION, "a", |subscription| {
        subscription["status"]["conditions"].to_string().contains("1.99.0")
    });
    assert_eq!(subscription["status"]["installedCSV"], "a.v1.0.0");
    assert!(ns.find(CSV, "a.v2.0.0").is_none());

    // The plan has written nothing, so a release that does fit takes its place.
    bundles[1] = Bundle::new("a", "2.0.1").replaces("1.0.0");
    server.publish(&Catalog::of(&bundles));
    settled(&ns, "a", "a.v2.0.1");
}
