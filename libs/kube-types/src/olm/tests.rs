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

#[test]
fn empty_structs_write_only_the_fields_that_are_always_written() {
    #[track_caller]
    fn check<T: Default + Serialize>(expected: &str) {
        let written = json!(T::default());
        let keys: Vec<_> = written.as_object().unwrap().keys().map(String::as_str).collect();
        assert_eq!(keys.join(" "), expected);
    }
    check::<CatalogSourceSpec>("priority sourceType");
    check::<Icon>("base64data mediatype");
    check::<UpdateStrategy>("");
    check::<RegistryPoll>("");
    check::<GrpcPodConfig>("");
    check::<ExtractContent>("catalogDir");
    check::<CatalogSourceStatus>("");
    check::<ConfigMapReference>("name namespace");
    check::<RegistryService>("");
    check::<ConnectionState>("lastObservedState");
    check::<ClusterServiceVersionSpec>("apiservicedefinitions customresourcedefinitions");
    check::<ApiDescriptions>("");
    check::<ApiDescription>("kind name version");
    check::<ClusterServiceVersionStatus>("");
    check::<InstallPlanSpec>("approval approved clusterServiceVersionNames generation");
    check::<InstallPlanStatus>("catalogSources phase");
    check::<Step>("resolving resource status");
    check::<StepResource>("group kind name sourceName sourceNamespace version");
    check::<BundleLookup>("catalogSourceRef identifier path replaces");
    check::<InstallPlanCondition>("status type");
    check::<OperatorGroupSpec>("");
    check::<OperatorGroupStatus>("");
    check::<SubscriptionSpec>("name source sourceNamespace");
    check::<SubscriptionStatus>("");
    check::<LegacyPlanReference>("apiVersion kind name uuid");
    check::<CatalogHealth>("catalogSourceRef healthy");
    check::<SubscriptionCondition>("status type");
}

#[test]
fn an_open_enum_is_shown_as_it_was_read_and_can_be_cut_short() {
    for (text, phase, short) in [
        ("", CsvPhase::Unset, ""),
        ("Failed", CsvPhase::Failed, "Fai"),
        ("Unset", CsvPhase::Other("Unset".into()), "Uns"),
        ("Other", CsvPhase::Other("Other".into()), "Oth"),
    ] {
        assert_eq!(CsvPhase::from(text), phase);
        assert_eq!(phase.to_string(), text);
        assert_eq!(format!("{phase:.3}"), short);
    }
}
