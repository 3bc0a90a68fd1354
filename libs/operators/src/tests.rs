//! Tables and seeded properties. The end-to-end suite compares whole installs with what OLM wrote.

mod deployments;
mod groups;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::rbac::v1::PolicyRule;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_kube_types::olm::{CsvPhase, OperatorCondition, PROPERTIES_ANNOTATION};

use crate::certificate::issue;
use crate::copies::{Copying, copying};
use crate::deployment::Readiness;
use crate::ownership::Owners;
use crate::phase::{self, Reason, State};
use crate::rules::Coverage;
use crate::*;

/// The CSV `ns/a.v1` with the Deployment `a`, after `edit`.
fn csv(edit: impl FnOnce(&mut Value)) -> Csv {
    let labels = json!({"app": "a"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a:1"}]}});
    let deployments =
        json!([{"name": "a", "spec": {"selector": {"matchLabels": labels}, "template": template}}]);
    let mut csv = json!({
        "metadata": {"namespace": "ns", "name": "a.v1", "uid": "1"},
        "spec": {"install": {"strategy": "deployment", "spec": {"deployments": deployments}}},
    });
    edit(&mut csv);
    Csv::deserialize(csv).unwrap()
}

fn at(second: i64) -> Time {
    Time(jiff::Timestamp::from_second(second).unwrap())
}

/// A CSV that has been in this phase since the time 0.
fn in_phase(phase: &str, reason: &str) -> Csv {
    csv(|csv| {
        csv["status"] = json!({"phase": phase, "reason": reason, "lastTransitionTime": at(0)})
    })
}

#[test]
fn a_csv_whose_pods_are_not_ready_is_installing_for_five_minutes_and_never_reinstalled() {
    use CsvPhase::{Failed, Installing};
    for (before, reason, has_rolled, now, expected) in [
        ("Pending", "", true, 900, (Installing, Some(300))),
        ("Succeeded", "", false, 900, (Installing, Some(300))),
        ("Installing", "", false, 299, (Installing, Some(1))),
        ("Installing", "", false, 300, (Failed, None)),
        ("Failed", "InstallCheckFailed", false, 1, (Failed, None)),
        ("Failed", "InstallCheckFailed", true, 900, (Installing, Some(300))),
        ("Failed", "NoOperatorGroup", false, 900, (Installing, Some(300))),
    ] {
        let (state, left) = phase::of_installed(
            &in_phase(before, reason),
            Readiness::Waiting("x".into()),
            has_rolled,
            &[],
            &at(now),
        );
        assert_eq!((state.phase, left.map(|left| left.as_secs())), expected, "{before} {reason}");
    }
}

#[test]
fn a_status_changes_only_with_its_state_and_keeps_twenty_entries() {
    let mut csv = in_phase("Pending", "");
    for (second, reason) in
        (1..30).zip([Reason::NoOperatorGroup, Reason::OwnerConflict].into_iter().cycle())
    {
        let state = State::failed(reason, "é".repeat(5000));
        csv.status = Some(state.next_status(&csv, &at(second)));
        assert_eq!(Some(state.next_status(&csv, &at(100))), csv.status);
    }
    let status = csv.status.unwrap();
    assert_eq!(
        (status.conditions.len(), status.message.len(), status.last_transition_time),
        (20, 2048, Some(at(1)))
    );
}

#[test]
fn only_the_oldest_of_a_chain_is_retired_and_only_once_a_later_one_has_run() {
    // Each CSV replaces the one before. A phase in lower case had been Succeeded.
    for (phases, retired) in [
        ("Replacing Installing", ""),
        ("Replacing Succeeded", "0"),
        ("Replacing Replacing Pending", ""),
        ("Replacing replacing Pending", "0"),
        ("Replacing Replacing Succeeded", "0"),
        ("Replacing failed", ""),
        ("Deleting", "0"),
    ] {
        let member = |(index, phase): (usize, &str)| {
            Arc::new(csv(|csv| {
                let history = json!([{"phase": if phase.starts_with(char::is_lowercase) { "Succeeded" } else { "Pending" }}]);
                (csv["metadata"]["name"], csv["spec"]["replaces"]) =
                    (index.to_string().into(), index.wrapping_sub(1).to_string().into());
                csv["status"] = json!({"phase": phase[..1].to_uppercase() + &phase[1..], "conditions": history});
            }))
        };
        let all: Vec<_> = phases.split(' ').enumerate().map(member).collect();
        let found: String = all
            .iter()
            .filter(|csv| phase::is_retired(&Chain::among(csv, &all)))
            .map(|csv| csv.name())
            .collect();
        assert_eq!(found, retired, "{phases}");
    }
    let looped = [("a", "b"), ("b", "a"), ("c", "c")].map(|(name, replaces)| {
        Arc::new(csv(|csv| {
            (csv["metadata"]["name"], csv["spec"]["replaces"], csv["status"]) =
                (name.into(), replaces.into(), json!({"phase": "Succeeded"}))
        }))
    });
    assert!(!looped.iter().any(|csv| phase::is_retired(&Chain::among(csv, &looped))));
}

#[test]
fn a_spec_of_the_wrong_shape_names_its_field() {
    let malformed =
        csv(|csv| csv["spec"]["installModes"] = json!([{"supported": "yes"}])).malformed;
    assert!(malformed.unwrap().starts_with("spec.installModes[0].supported: invalid type"));
    let listed = csv(|csv| {
        csv["spec"]["customresourcedefinitions"]["owned"] = json!([{"kind": "Other.v1.g,X"}])
    });
    assert!(listed.provided_apis().is_empty() && listed.malformed.unwrap().contains("has a comma"));
}

#[test]
fn rules_are_covered_as_rbac_would_cover_them() {
    let rule = |text: &str| {
        let lists = ["verbs", "apiGroups", "resources", "resourceNames", "nonResourceURLs"]
            .into_iter()
            .zip(text.split(' '));
        PolicyRule::deserialize(
            lists
                .filter(|(_, list)| *list != "-")
                .map(|(key, list)| (key, json!(list.split(',').collect::<Vec<_>>())))
                .collect::<Value>(),
        )
        .unwrap()
    };
    for (granted, needed, expected) in [
        (&["get apps a", "list apps a,b"][..], "get,list apps a", true),
        (&["get apps a", "list apps a,b"], "get,list apps a,b", false),
        (&["* * *"], "get apps a/status x", true),
        (&["get apps a"], "* apps a", false),
        (&["get apps */status"], "get apps a/status", true),
        (&["get apps a x"], "get apps a", false),
        (&["get apps a x"], "get apps a x", true),
        (&["get - - - /api/*"], "get - - - /api/v1", true),
        (&["get * *"], "get - - - /metrics", false),
    ] {
        let rules: Vec<_> = granted.iter().map(|text| rule(text)).collect();
        assert_eq!(
            Coverage::default().covers(&Vec::from_iter(&rules), &rule(needed)),
            expected,
            "{granted:?} {needed}"
        );
    }
    let many = vec!["x"; 2000].join(",");
    assert!(
        !Coverage::default().covers(&[&rule("* * *")], &rule(&format!("{many} {many} {many}")))
    );
}

#[test]
fn whose_an_object_is_decides_whether_it_is_written() {
    let all = [("a.v1", "a.v0"), ("a.v0", "")].map(|(name, replaces)| {
        Arc::new(csv(|csv| {
            (csv["metadata"]["name"], csv["spec"]["replaces"]) = (name.into(), replaces.into())
        }))
    });
    let (chain, exists) = (Chain::among(&all[0], &all), |_: &str, name: &str| name != "gone");
    let manifest = Manifest::new(Kind::Role, "ns", "r", json!({}))
        .owned_by(Kind::ClusterServiceVersion, &all[0].metadata);
    for (kind, owner, uid, is_managed, expected) in [
        ("ClusterServiceVersion", "a.v1", "1", true, "Current"),
        ("ClusterServiceVersion", "a.v1", "earlier", true, "Stale"),
        ("ClusterServiceVersion", "a.v0", "0", false, "Stale"),
        ("ClusterServiceVersion", "gone", "0", true, "Stale"),
        ("ClusterServiceVersion", "b.v1", "0", true, "Taken"),
        ("Widget", "w", "0", true, "Taken"),
        ("", "", "", true, "Stale"),
        ("", "", "", false, "Taken"),
    ] {
        let owners = (!kind.is_empty())
            .then(|| json!([{"apiVersion": "v", "kind": kind, "name": owner, "uid": uid}]));
        let metadata = json!({"namespace": "ns", "ownerReferences": owners, "labels": is_managed.then(|| json!({"olm.managed": "true"}))});
        let verdict = manifest.judge(
            &Component::of(Kind::Role, &json!({"metadata": metadata})),
            &Owners::new(&chain, "ns", &exists),
        );
        assert!(format!("{verdict:?}").starts_with(expected), "{kind} {owner}: {verdict:?}");
    }
    assert_eq!(
        manifest.judge(
            &Component::of(Kind::Role, &manifest.object),
            &Owners::new(&chain, "ns", &exists)
        ),
        Verdict::Current
    );
}

#[test]
fn a_certificate_is_read_back_only_for_its_own_service_and_no_key_is_cached() {
    let (now, day) = (at(1_800_000_000).0, Duration::from_hours(24));
    let old = issue("a-service", "ns", None, now).unwrap();
    let new = issue("a-service", "ns", Some(&old.certificate), now + 700 * day).unwrap();
    let read = |namespace: &str, data: &Value| {
        Component::of(
            Kind::Secret,
            &json!({"metadata": {"namespace": namespace, "name": "a-service-cert"}, "data": data}),
        )
    };
    assert_eq!(read("ns", &new.data).facts, Facts::Certificate(new.certificate));
    assert!(
        !json!(read("ns", &old.data)).to_string().contains(old.data["tls.key"].as_str().unwrap())
    );
    assert_eq!(
        [false, true].map(|is_upgrading| old.certificate.rotate_at(is_upgrading)),
        [now + 700 * day, now + 729 * day]
    );
    let numeric = issue("a-service", "12345", None, now).unwrap();
    assert_eq!(read("12345", &numeric.data).facts, Facts::Certificate(numeric.certificate));
    assert_eq!(read("other", &old.data).facts, Facts::None);
    assert_eq!(
        read("ns", &json!({"tls.crt": old.data["tls.crt"], "olmCAKey": new.data["olmCAKey"]}))
            .facts,
        Facts::None
    );
}

#[test]
fn only_a_settled_phase_is_copied_to_all_namespaces() {
    let later = |seconds| Copying::Later(Some(Duration::from_secs(seconds)));
    for (phase, reason, is_global, now, expected) in [
        ("Succeeded", "", true, 0, Copying::Now),
        ("Installing", "", true, 10, later(50)),
        ("Installing", "", true, 60, Copying::Now),
        ("Installing", "", false, 0, Copying::Now),
        ("Failed", "UnsupportedOperatorGroup", false, 99, Copying::Later(None)),
        ("Failed", "InterOperatorGroupOwnerConflict", true, 0, Copying::Never),
    ] {
        assert_eq!(
            copying(&in_phase(phase, reason), is_global, &at(now)),
            expected,
            "{phase} {reason}"
        );
    }
}

#[test]
fn an_override_decides_alone_and_a_stale_condition_holds_an_upgrade() {
    let said = |status: &str, generation: i64| {
        if status.is_empty() {
            json!([])
        } else {
            json!([{"type": "Upgradeable", "status": status, "observedGeneration": generation}])
        }
    };
    for (overrides, spec, (status, seen), allows) in [
        ("", "", ("", 0), true),
        ("", "False", ("True", 2), false),
        ("", "Unknown", ("False", 1), true),
        ("", "", ("True", 1), false),
        ("True", "False", ("False", 2), true),
        ("Unknown", "True", ("True", 2), false),
    ] {
        let live = json!({"metadata": {"generation": 2}, "spec": {"overrides": said(overrides, 0), "conditions": said(spec, 0)}, "status": {"conditions": said(status, seen)}});
        assert_eq!(
            operator_condition::check_upgradeable(&OperatorCondition::deserialize(&live).unwrap())
                .is_ok(),
            allows,
            "{live}"
        );
    }
}

#[test]
fn a_maximum_below_the_next_minor_release_blocks_it_and_so_does_one_that_is_unclear() {
    for (values, release, blocks) in [
        (json!([]), "", false),
        (json!(["4.21"]), "4.20.3", false),
        (json!([4.21]), "4.20.3", false),
        (json!(["4.20"]), "4.20.3", true),
        (json!(["4.23"]), "4.22.0", false),
        (json!(["5.0"]), "4.23.0-rc.1", true),
        (json!(["4.21.1"]), "4.20.3", true),
        (json!(["soon"]), "4.20.3", true),
        (json!(["4.21", "4.22"]), "4.20.3", true),
        (json!(["4.21"]), "", true),
    ] {
        let properties: Value = values
            .as_array()
            .unwrap()
            .iter()
            .map(|value| json!({"type": "olm.maxOpenShiftVersion", "value": value}))
            .collect();
        let csv = csv(|csv| {
            csv["metadata"]["annotations"][PROPERTIES_ANNOTATION] =
                json!({"properties": properties}).to_string().into()
        });
        assert_eq!(
            openshift::upgrade_blocker(&csv, release).is_some(),
            blocks,
            "{values} {release}"
        );
    }
}

#[test]
fn a_maximum_that_is_a_number_keeps_its_last_zero() {
    let properties = r#"{"properties": [{"type": "olm.maxOpenShiftVersion", "value": 4.20}]}"#;
    let csv = csv(|csv| csv["metadata"]["annotations"][PROPERTIES_ANNOTATION] = properties.into());
    assert_eq!(openshift::upgrade_blocker(&csv, "4.18.0"), None);
}

#[test]
fn an_operators_label_is_cut_to_fit() {
    let long = "p".repeat(62);
    for (package, expected) in
        [("a", Some("a.ns")), (&long, Some(&*long)), ("Not Valid", None), ("", None)]
    {
        assert_eq!(
            operator_api::label(package, "ns"),
            expected.map(|name| format!("operators.coreos.com/{name}"))
        );
    }
}
