//! FleetSubscriptions: what they write, where they stop, and that only `Absent` removes anything.

use std::collections::BTreeMap;

use towline_fleet_subscription::{Member, Outcome, Template, report, review};
use towline_kube_types::v1alpha1::FleetSubscriptionStatus;
use towline_proto::internal::v1::InstallationReport;
use towline_upgrade_policy::{Clock, Reachability};

use super::*;

pub(super) const FLEET_SUBSCRIPTION: &str = "FleetSubscription";

fn declare(fleet: &Fleet, source: &Value) -> Value {
    let spec = json!({
        "guestSelector": {"matchLabels": {"env": "test"}},
        "namespace": {"name": fleet.name},
        "operatorGroup": {"targetNamespaces": [fleet.name]},
        "catalogSource": {"name": "catalog", "spec": source},
        "subscription": {"spec": {"name": "app", "installPlanApproval": "Automatic"}},
    });
    fleet.management.apply(json!({"apiVersion": "towline.dev/v1alpha1", "kind": FLEET_SUBSCRIPTION, "metadata": {"name": "app"}, "spec": spec}))
}

/// Waits for the status of the present generation.
#[track_caller]
fn wait_status(fleet: &Fleet, check: impl Fn(&Value) -> bool) -> Value {
    let is_wanted = |own: &Value| {
        own["status"]["observedGeneration"] == own["metadata"]["generation"]
            && check(&own["status"])
    };
    fleet.management.wait(FLEET_SUBSCRIPTION, "app", is_wanted)["status"].take()
}

#[test]
fn what_disagrees_is_left_alone_and_nothing_but_absent_removes_an_operator() {
    let fleet = Fleet::take("claims");
    let _towline = fleet.run();
    let [manual, elsewhere, plain] = three_guests(&fleet, |_, _| {});
    let server = Catalog::of(&[Bundle::new("app", "1.0.0")]).serve();
    let source = reach(&fleet, &server);
    let mut theirs = manual.subscription("app", json!({"installPlanApproval": "Manual"}));
    theirs["metadata"]["name"] = "theirs".into();
    manual.apply(theirs);
    // It has no catalog, so no CSV is copied to the namespaces of other tests.
    let operators = Namespace::empty(&fleet.guests[1].plane, "operators");
    operators.operator_group(json!({}));
    operators.subscribe("app");
    for (ns, name) in [(&manual, "theirs"), (&operators, "app")] {
        ns.wait("Subscription", name, |own| own["status"].is_object());
    }
    declare(&fleet, &source);
    let status =
        wait_status(&fleet, |status| status["ready"] == 1 && status["conflict"]["count"] == 2);
    assert!(
        text(&status, "/conflict/items/0/message")
            .contains("theirs differs in spec.installPlanApproval"),
        "{status}"
    );
    assert!(text(&status, "/conflict/items/1/message").contains("namespace operators"), "{status}");
    assert_eq!(status["versions"], json!([{"version": "1.0.0", "guests": 1}]));
    for ns in [&manual, &elsewhere] {
        assert!(
            ["OperatorGroup", "CatalogSource"].iter().all(|kind| ns.list(kind).is_empty())
                && ns.find("Subscription", "app").is_none()
        );
    }
    assert_eq!(manual.get("Subscription", "theirs")["metadata"]["generation"], 1);

    // A tenant's edit is undone, and a deleted Subscription adopts the running CSV again.
    let csv = plain.get(CSV, "app.v1.0.0")["metadata"]["uid"].take();
    plain.patch(
        "Subscription",
        "app",
        json!({"spec": {"installPlanApproval": "Manual", "channel": "stable"}}),
    );
    let restored =
        plain.wait_field("Subscription", "app", "/spec/installPlanApproval", "Automatic");
    assert_eq!(restored["spec"]["channel"], "stable");
    plain.delete("Subscription", "app");
    plain.wait_installed("app", "app.v1.0.0");

    operators.delete("Subscription", "app");
    fleet.management.patch(FLEET_SUBSCRIPTION, "app", json!({"spec": {"adopt": "Always"}}));
    wait_status(&fleet, |status| status["ready"] == 3);
    manual.wait_installed("theirs", "app.v1.0.0");

    fleet.home.patch("Guest", "g2", json!({"metadata": {"labels": {"env": null}}}));
    wait_status(&fleet, |status| status["guests"] == 2 && status["deselected"]["count"] == 1);
    let all_run = || {
        [&manual, &elsewhere, &plain].iter().all(|ns| {
            matches!(&ns.list("Subscription")[..], [own] if own["metadata"]["deletionTimestamp"].is_null())
                && ns.get(CSV, "app.v1.0.0")["status"]["phase"] == "Succeeded"
        })
    };
    // No Guest can be listed meanwhile.
    fleet.management.apiserver.kill();
    let outage = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        consistently(QUIET * 2, "every operator runs", all_run)
    }));
    fleet.management.restart();
    outage.unwrap();
    fleet.management.delete(FLEET_SUBSCRIPTION, "app");
    consistently(QUIET * 2, "every operator runs", all_run);
    assert_eq!(plain.get(CSV, "app.v1.0.0")["metadata"]["uid"], csv);
}

#[test]
fn installs_and_edits_go_to_one_guest_at_a_time_and_halt_at_the_first_failure() {
    let fleet = Fleet::take("turns");
    let towline = fleet.run();
    let guests = three_guests(&fleet, |_, _| {});
    let server = Catalog::of(&[Bundle::new("app", "1.0.0").phase("Installing")]).serve();
    declare(&fleet, &reach(&fleet, &server));
    let having = |has: &dyn Fn(&Namespace) -> bool| {
        (0..3).filter(|index| has(&guests[*index])).collect::<Vec<_>>()
    };
    let subscribed = || having(&|ns| ns.find("Subscription", "app").is_some());
    let first = &guests[eventually("the first install", || subscribed().pop())];
    first.wait_field(CSV, "app.v1.0.0", "/status/phase", "Installing");
    towline.restart();
    set_phase(first, "app.v1.0.0", "Failed");
    let halted = wait_status(&fleet, |status| status["conditions"][0]["reason"] == "Halted");
    assert_eq!(
        (&halted["failed"]["count"], &halted["progressing"]["count"]),
        (&json!(1), &json!(2))
    );
    let status = ask(&fleet, &["status"]);
    assert!(status.code == 1 && status.stdout.contains("FleetSubscription"), "{status:?}");
    assert_eq!(subscribed().len(), 1);

    server.publish(&Catalog::of(&[Bundle::new("app", "1.0.0")]));
    set_phase(first, "app.v1.0.0", "Succeeded");
    for ns in &guests {
        ns.wait(CSV, "app.v1.0.0", |_| true);
    }
    wait_status(&fleet, |status| status["ready"] == 3);

    // A config whose pods never run reaches one guest, although its CSV had succeeded.
    let configure = |phase: &str| {
        let config = json!({"annotations": {FakeKubelet::PHASE: phase}, "env": [{"name": "PHASE", "value": phase}]});
        fleet.management.patch(
            FLEET_SUBSCRIPTION,
            "app",
            json!({"spec": {"subscription": {"spec": {"config": config}}}}),
        );
    };
    let configured = || having(&|ns| ns.get("Subscription", "app")["spec"]["config"].is_object());
    first.patch(
        CSV,
        "app.v1.0.0",
        json!({"metadata": {"annotations": {FakeKubelet::PHASE: null}}}),
    );
    configure("Failed");
    wait_status(&fleet, |status| status["conditions"][0]["reason"] == "Halted");
    consistently(QUIET, "the others keep their config", || configured().len() == 1);
    configure("Succeeded");
    wait_status(&fleet, |status| status["ready"] == 3);
    assert_eq!(configured().len(), 3);
}

/// The reports are made up, because 2,000 guests do not fit on one machine. The API server stores what follows from them.
#[test]
fn the_status_stays_small_when_two_thousand_guests_fail_with_long_messages() {
    let fleet = Fleet::take("many");
    let mut object = declare(&fleet, &json!({"sourceType": "grpc"}));
    object["spec"]["rollout"] = json!({"maxConcurrent": "100%"});
    let template = Template::new(&serde_json::from_value(object).unwrap());
    let ids: Vec<_> = (0..2000).map(|number| format!("{number:063}/{number:0253}")).collect();
    let (labels, mut status) = (
        BTreeMap::from([("env".to_owned(), "test".to_owned())]),
        FleetSubscriptionStatus::default(),
    );
    for outcome in [Outcome::Pending, Outcome::Rejected("\u{1}".repeat(4096))] {
        let own = InstallationReport { generation: template.generation, ..report(&outcome, None) };
        let reachability = Reachability::Up(jiff::Timestamp::UNIX_EPOCH);
        let members: Vec<_> = ids
            .iter()
            .map(|id| Member { id, labels: &labels, reachability, report: Some(&own) })
            .collect();
        status =
            review(&template, &status, Some(&members), &Clock::at(jiff::Timestamp::now())).status;
    }
    let stored = fleet.management.patch_status(FLEET_SUBSCRIPTION, "app", json!(status));
    assert_eq!(stored["status"]["failed"]["count"], 2000);
    assert!(stored.to_string().len() < 100 << 10, "{}", stored.to_string().len());
}
