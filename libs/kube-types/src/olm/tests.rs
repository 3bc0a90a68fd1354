use serde_json::json;

use super::*;
use crate::reasons::PlanReason;

#[test]
fn unknown_values_and_missing_fields_decode() {
    let plan: InstallPlan = serde_json::from_value(json!({
        "spec": {"approval": "manual", "novel": 1},
        "status": {"phase": "Paused", "plan": [{"status": "Created"}]},
    }))
    .unwrap();
    assert_eq!(plan.spec.approval, Approval::Other("manual".into()));
    assert_eq!(plan.steps()[0].status, StepStatus::Created);
    assert_eq!(serde_json::to_value(&plan).unwrap()["status"]["phase"], "Paused");
}

#[test]
fn irregular_field_names_round_trip() {
    let wire = json!({
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "Subscription",
        "metadata": {"name": "a"},
        "spec": {"name": "a", "source": "c", "sourceNamespace": "olm", "startingCSV": "a.v1"},
        "status": {
            "currentCSV": "a.v2",
            "installedCSV": "a.v1",
            "installplan": {"apiVersion": "v", "kind": "InstallPlan", "name": "p", "uuid": "u"},
            "conditions": [{"type": "InstallPlanPending", "status": "True"}],
        },
    });
    let subscription: Subscription = serde_json::from_value(wire.clone()).unwrap();
    assert_eq!(serde_json::to_value(subscription).unwrap(), wire);
}

#[test]
fn each_sign_of_a_copy_counts() {
    for (csv, copy) in [
        (
            json!({"metadata": {"namespace": "a", "annotations": {"olm.operatorNamespace": "a"}}}),
            false,
        ),
        (
            json!({"metadata": {"namespace": "a", "annotations": {"olm.operatorNamespace": "b"}}}),
            true,
        ),
        (json!({"metadata": {"labels": {"olm.copiedFrom": "b"}}}), true),
        (json!({"status": {"reason": "Copied"}}), true),
    ] {
        assert_eq!(ClusterServiceVersion::deserialize(&csv).unwrap().is_copy(), copy, "{csv}");
    }
}

#[test]
fn the_stored_reasons_of_plans_keep_their_meaning() {
    let read = |text: &str| {
        let condition = json!({"type": "Installed", "status": "False", "reason": text});
        InstallPlan::deserialize(json!({"status": {"conditions": [condition]}})).unwrap().reason()
    };
    let holds = "AwaitingGate Banned Frozen GateUnavailable GuestNotReady Halted InvalidPolicy NoVersion \
                 OutsideWindow PolicyUnknown ProgressNotSaved Soaking TooManyRollouts WaitingForWave";
    for text in holds.split(' ') {
        assert!(
            matches!(read(text), Some(PlanReason::Held(hold)) if hold.as_str() == text),
            "{text}"
        );
    }
    assert!(matches!(read("HeldByPolicy"), Some(PlanReason::Held(_))));
    for (text, is_terminal) in [
        ("ContentChanged", Some(true)),
        ("Superseded", Some(true)),
        ("HeldBySubscription", Some(false)),
        ("InstallCheckFailed", Some(false)),
        ("Novel", None),
    ] {
        assert_eq!(read(text).map(PlanReason::is_terminal), is_terminal, "{text}");
    }
}
