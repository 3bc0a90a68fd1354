use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use towline_kube_types::v1alpha1::FLEET_SUBSCRIPTION_LABEL as LABEL;

use super::template;
use crate::{Found, decide};

/// The writes, or the reason of the conflict.
fn outcome(fields: &Value, found: &Found) -> String {
    match decide(&template(fields).desired(&BTreeMap::new(), "olm"), found) {
        Ok(change) => change.writes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
        Err(conflict) => conflict.reason.to_owned(),
    }
}

fn labels(owner: &str) -> Value {
    if owner.is_empty() { json!({}) } else { json!({LABEL: owner}) }
}

/// A cluster whose namespace `apps` has an OperatorGroup that targets it.
fn prepared(group_owner: &str) -> Found {
    let group = json!({"metadata": {"name": "g", "namespace": "apps", "labels": labels(group_owner)}, "spec": {"targetNamespaces": ["apps"]}});
    Found {
        namespace: json!({"metadata": {"name": "apps", "labels": {"level": "restricted"}}}),
        groups: vec![Arc::new(serde_json::from_value(group).unwrap())],
        selecting: vec!["fleet".to_owned(), "rival".to_owned()],
        ..Found::default()
    }
}

fn subscribed(owner: &str, approval: &str) -> Found {
    let spec = json!({"name": "a", "source": "catalog", "sourceNamespace": "olm", "installPlanApproval": approval});
    Found {
        subscription: json!({"metadata": {"name": "own", "labels": labels(owner)}, "spec": spec}),
        ..prepared("")
    }
}

#[test]
fn a_subscription_is_changed_only_if_it_is_ours_free_or_adopted() {
    const UPDATE: &str = "update Subscription own";
    for (owner, approval, adopt, state, expected) in [
        ("", "", "IfMatching", "Present", UPDATE),
        ("", "Manual", "IfMatching", "Present", "SubscriptionDiffers"),
        ("", "Manual", "Always", "Present", UPDATE),
        ("", "Automatic", "Never", "Present", "SubscriptionExists"),
        ("fleet", "Manual", "Never", "Present", UPDATE),
        ("renamed", "Manual", "IfMatching", "Present", UPDATE),
        ("rival", "Automatic", "Always", "Present", "Overlapping"),
        ("rival", "Automatic", "Always", "Absent", "Overlapping"),
        ("", "Automatic", "Always", "Absent", "NotAdopted"),
        ("fleet", "Manual", "Never", "Absent", "uninstall Subscription own"),
    ] {
        let spec = json!({"name": "a", "source": "catalog", "installPlanApproval": "Automatic"});
        let fields = json!({"subscription": {"spec": spec}, "adopt": adopt, "state": state});
        assert_eq!(
            outcome(&fields, &subscribed(owner, approval)),
            expected,
            "{owner} {approval} {adopt} {state}"
        );
    }
}

#[test]
fn what_is_around_the_subscription_is_used_made_or_left_alone() {
    const CREATE: &str = "create Subscription a";
    let with = |mut found: Found, edit: &dyn Fn(&mut Found)| {
        edit(&mut found);
        found
    };
    let runs = |home: &'static str, package: &'static str| {
        move |found: &mut Found| found.operators.push((home.to_owned(), package.to_owned()))
    };
    let elsewhere = |targets: Value| {
        with(with(prepared(""), &runs("operators", "a")), &|found| {
            let group = json!({"metadata": {"namespace": "operators"}, "spec": {"targetNamespaces": targets}});
            found.groups.push(Arc::new(serde_json::from_value(group).unwrap()));
        })
    };
    let catalog = |owner: &str| {
        with(prepared(""), &|found| {
            found.catalog = json!({"metadata": {"name": "c", "labels": labels(owner)}, "spec": {"image": "old"}})
        })
    };
    let source = |image: &str| json!({"catalogSource": {"name": "c", "spec": {"image": image}}});
    let (global, level) = (
        json!({"operatorGroup": {}}),
        json!({"namespace": {"name": "apps", "labels": {"level": "privileged"}}}),
    );
    for (fields, found, expected) in [
        (
            source("new"),
            Found::default(),
            "create Namespace apps, create OperatorGroup towline, create CatalogSource c, create Subscription a",
        ),
        (json!({}), prepared(""), CREATE),
        (json!({"operatorGroup": {"targetNamespaces": ["apps"]}}), prepared(""), CREATE),
        (global.clone(), prepared(""), "OperatorGroupDiffers"),
        (global.clone(), prepared("rival"), "OperatorGroupDiffers"),
        (global.clone(), with(prepared("fleet"), &runs("apps", "b")), "OperatorGroupDiffers"),
        (global, prepared("fleet"), "update OperatorGroup g, create Subscription a"),
        (json!({}), elsewhere(json!([])), "InstalledElsewhere"),
        (json!({}), elsewhere(json!(["apps", "other"])), "InstalledElsewhere"),
        (json!({}), elsewhere(json!(["operators"])), CREATE),
        (source("old"), catalog(""), CREATE),
        (source("new"), catalog(""), "CatalogSourceDiffers"),
        (source("new"), catalog("fleet"), "update CatalogSource c, create Subscription a"),
        (level, prepared(""), "NamespaceDiffers"),
        (
            json!({}),
            with(subscribed("fleet", ""), &|found| found.subscription["spec"]["name"] = "b".into()),
            "NameTaken",
        ),
        (json!({"state": "Absent"}), Found::default(), ""),
        (json!({"state": "Absent"}), with(prepared(""), &runs("apps", "a")), "NoSubscription"),
    ] {
        assert_eq!(outcome(&fields, &found), expected, "{fields}");
    }
}

#[test]
fn only_a_new_revision_needs_a_turn_and_only_new_config_restarts() {
    let desired = |spec: Value| {
        template(&json!({"subscription": {"spec": spec}})).desired(&BTreeMap::new(), "olm")
    };
    let first =
        desired(json!({"name": "a", "source": "catalog", "config": {"env": [{"name": "A"}]}}));
    let mut found = prepared("");
    found.subscription = decide(&first, &found).unwrap().writes.remove(0).object;
    let change = |desired, found: &Found| {
        let change = decide(desired, found).unwrap();
        (change.writes.len(), change.is_new_revision, change.restarts)
    };
    assert_eq!(change(&first, &found), (0, false, false));
    let without_config = desired(json!({"name": "a", "source": "catalog"}));
    assert_eq!(change(&without_config, &found), (1, true, true));
    found.subscription["spec"]["channel"] = "undeclared".into();
    assert_eq!(change(&first, &found), (0, false, false));
    found.subscription["spec"]["source"] = "edited".into();
    assert_eq!(change(&first, &found), (1, false, false));
}
