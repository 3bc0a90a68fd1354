//! A fleet on a clock that moves only when told to.

mod follow;
mod limits;
mod minimums;
mod waves;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use towline_kube_types::v1alpha1::{
    RESUME_ANNOTATION, UpgradePolicy, UpgradePolicyStatus, WAVE_LABEL,
};

use crate::{
    Evaluator, Guest, Health, Hop, Operator, Policy, Reachability, Reading, Stage, Verdict, review,
};

const PACKAGE: &str = "etcd";

struct World {
    now: Timestamp,
    again: Option<Timestamp>,
    objects: Vec<UpgradePolicy>,
    guests: Vec<Guest>,
    /// The policy of each other management cluster, or why it cannot be read.
    followed: BTreeMap<&'static str, Result<UpgradePolicy, String>>,
}

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

/// A policy on [`PACKAGE`], unless `spec` lists packages itself.
fn object(name: &str, mut spec: Value) -> UpgradePolicy {
    if spec["packages"].is_null() {
        spec["packages"] = json!([{"name": PACKAGE}]);
    }
    UpgradePolicy::new(name, serde_json::from_value(spec).unwrap())
}

/// An operator that has succeeded at `from`, with an approved plan for `to` unless that is empty.
fn operator(from: &str, to: &str) -> Operator {
    Operator {
        hop: Hop { from: from.parse().ok(), to: to.parse().ok(), to_minimum: false },
        health: Health::Succeeded,
        stage: if to.is_empty() { Stage::Unplanned } else { Stage::Ready },
        ..Operator::default()
    }
}

fn unhealthy(version: &str, health: Health) -> Operator {
    Operator { health, detail: "crash loop".to_owned(), ..operator(version, "") }
}

impl World {
    /// One guest for each of `waves`, each of which wants to go from 1.0.0 to 2.0.0.
    fn new(specs: impl IntoIterator<Item = Value>, waves: &[&str]) -> Self {
        let guest = |(index, wave): (usize, &&str)| Guest {
            id: format!("fleet/g{index}"),
            labels: [(WAVE_LABEL.to_owned(), (*wave).to_owned())].into(),
            reachability: Reachability::Up(Timestamp::UNIX_EPOCH),
            windows: Vec::new(),
            operators: None,
            offered: Arc::default(),
        };
        let mut world = Self {
            now: at("2026-01-05T12:00:00Z"),
            again: None,
            followed: BTreeMap::new(),
            objects: specs
                .into_iter()
                .enumerate()
                .map(|(index, spec)| object(&format!("p{index}"), spec))
                .collect(),
            guests: waves.iter().enumerate().map(guest).collect(),
        };
        (0..waves.len()).for_each(|guest| world.set(guest, [operator("1.0.0", "2.0.0")]));
        world
    }

    fn set(&mut self, guest: usize, operators: impl IntoIterator<Item = Operator>) {
        let operators = BTreeMap::from([(PACKAGE.to_owned(), operators.into_iter().collect())]);
        self.guests[guest].operators = Some(Arc::new(operators));
    }

    fn wait(&mut self, minutes: i64) {
        self.now += SignedDuration::from_mins(minutes);
    }

    /// Reviews every policy, and gives each guest's verdict. Nothing but the stored status carries over.
    fn verdicts(&mut self) -> Vec<Option<Verdict>> {
        let mut policies: Vec<Policy> = self.objects.iter().map(Policy::new).collect();
        for policy in &mut policies {
            policy.read_followed(|cluster, _| match self.followed.get(cluster) {
                None => Reading::Connecting,
                Some(Ok(object)) => Reading::Read(object),
                Some(Err(cause)) => Reading::Failed(cause.clone()),
            });
        }
        let last: Vec<_> = self
            .objects
            .iter_mut()
            .map(|object| object.status.take().unwrap_or_default())
            .collect();
        let next = review(&policies, &last, &self.guests, self.now);
        assert!(next.again.is_none_or(|again| again > self.now));
        self.again = next.again;
        for (object, status) in self.objects.iter_mut().zip(next.statuses) {
            let stored: UpgradePolicyStatus = serde_json::from_value(json!(status)).unwrap();
            assert_eq!(stored, status, "a status that changes when stored is written for ever");
            object.status = Some(stored);
        }
        let statuses = self.objects.iter().map(|object| object.status.as_ref());
        let mut evaluator = Evaluator::new(policies.iter().zip(statuses), self.now);
        let verdicts = self.guests.iter().map(|guest| {
            let asking =
                guest.running(PACKAGE)?.iter().find(|operator| operator.stage == Stage::Ready)?;
            Some(evaluator.verdict(guest, PACKAGE, &asking.hop))
        });
        verdicts.collect()
    }

    /// Go, the reason of a hold, or - for a guest that asks for nothing.
    fn reasons(&mut self) -> Vec<&'static str> {
        let reason = |verdict| match verdict {
            None => "-",
            Some(Verdict::Go(_)) => "Go",
            Some(Verdict::Hold(reason, _)) => reason.as_str(),
        };
        self.verdicts().into_iter().map(reason).collect()
    }

    fn message(&mut self, guest: usize) -> String {
        match self.verdicts().remove(guest).unwrap() {
            Verdict::Go(notes) => notes.join(", "),
            Verdict::Hold(_, message) => message,
        }
    }

    fn status(&self) -> Value {
        json!(self.objects[0].status)
    }

    fn condition(&self, kind: &str) -> Value {
        let status = self.status();
        status["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|condition| condition["type"] == kind)
            .unwrap()
            .clone()
    }

    fn resume(&mut self) {
        let rollouts = &self.objects[0].status.as_ref().unwrap().rollouts;
        let ids: Vec<_> =
            rollouts.iter().filter_map(|rollout| Some(rollout.halt.clone()?.id)).collect();
        self.objects[0].metadata.annotations =
            Some([(RESUME_ANNOTATION.to_owned(), ids.join(","))].into());
    }
}

#[test]
fn a_mistake_is_named_by_its_field_and_holds_upgrades() {
    let package = |field: &str, value: Value| json!({"packages": [{"name": "other"}, {"name": PACKAGE, field: value}]});
    let window = |field: &str, value: Value| json!({"windows": [{"start": "00:00", "end": "24:00", field: value}]});
    let freeze = |start: &str, end: &str| json!({"freezes": [{"start": start, "end": end}]});
    let cases = [
        (package("minimum", json!("one")), "spec.packages[1].minimum"),
        (package("banned", json!("=>1.0.0")), "spec.packages[1].banned"),
        (package("approveToMinimum", json!(true)), "spec.packages[1].approveToMinimum"),
        (package("bypassToMinimum", json!(["Soak"])), "spec.packages[1].bypassToMinimum"),
        (json!({"packages": [{"name": PACKAGE}, {"name": PACKAGE}]}), "spec.packages[1].name"),
        (window("timeZone", json!("Europe/Berln")), "spec.windows[0].timeZone"),
        (window("timeZone", json!("Etc/Unknown")), "spec.windows[0].timeZone"),
        (window("timeZone", json!("../../etc/passwd")), "spec.windows[0].timeZone"),
        (window("start", json!("24:00")), "spec.windows[0].start"),
        (window("end", json!("10pm")), "spec.windows[0].end"),
        (window("days", json!(["Mon", "Mön"])), "spec.windows[0].days[1]"),
        (freeze("2020-01-01T00:00:00", "2020-02-01T00:00:00Z"), "spec.freezes[0].start"),
        (freeze("2020-02-01T00:00:00Z", "2020-01-01T00:00:00Z"), "spec.freezes[0].end"),
        (json!({"waves": {"soak": "30"}}), "spec.waves.soak"),
        (json!({"waves": {"soak": "-5m"}}), "spec.waves.soak"),
        (json!({"waves": {"timeout": "0s"}}), "spec.waves.timeout"),
        (json!({"rollout": {"maxConcurrent": "0%"}}), "spec.rollout.maxConcurrent"),
        (json!({"rollout": {"maxConcurrent": "2.5%"}}), "spec.rollout.maxConcurrent"),
        (json!({"rollout": {"maxFailures": "101%"}}), "spec.rollout.maxFailures"),
        (json!({"rollout": {"maxFailures": -1}}), "spec.rollout.maxFailures"),
        (
            json!({"guestSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}),
            "spec.guestSelector",
        ),
    ];
    for (spec, field) in cases {
        let mut world = World::new([spec], &["1"]);
        assert_eq!(world.reasons(), ["InvalidPolicy"], "{field}");
        assert!(world.message(0).contains(&format!("{field}: ")), "{field}: {}", world.message(0));
        let ready = world.condition("Ready");
        assert_eq!((&ready["status"], &ready["reason"]), (&json!("False"), &json!("InvalidSpec")));
        assert!(ready["message"].as_str().unwrap().starts_with(field));
    }
}

#[test]
fn a_package_that_no_guest_runs_is_named_and_one_that_no_catalog_has_is_a_mistake() {
    let spec = json!({"packages": [{"name": PACKAGE}, {"name": "etdc", "banned": "2.x"}]});
    // What the catalogs of two guests say of it, and whether the second guest reports.
    for (offered, reports, ready) in [
        ([Some(false), Some(false)], true, "False"),
        ([Some(false), None], true, "False"),
        ([Some(false), Some(true)], true, "True"),
        ([None, None], true, "True"),
        ([Some(false), None], false, "True"),
    ] {
        let mut world = World::new([spec.clone()], &["1", "2"]);
        for (guest, offered) in world.guests.iter_mut().zip(offered) {
            guest.offered =
                Arc::new(offered.map(|is| ("etdc".to_owned(), is)).into_iter().collect());
        }
        world.guests[1].operators.take_if(|_| !reports);
        assert_eq!(world.reasons()[0], "Go");
        let condition = world.condition("Ready");
        assert_eq!(condition["status"], ready, "{offered:?}");
        assert_eq!(condition["reason"] == "UnknownPackage", ready == "False");
        assert!(condition["message"].as_str().unwrap().contains("etdc"), "{condition}");
    }
}

#[test]
fn a_ban_forbids_first_installs_too_and_one_that_cannot_be_read_forbids_all() {
    let forbids = |banned: &str, version: &str| {
        let policy =
            Policy::new(&object("p", json!({"packages": [{"name": PACKAGE, "banned": banned}]})));
        assert_eq!(policy.forbids("other", None), None);
        policy.forbids(PACKAGE, version.parse().ok().as_ref()).map(|(reason, _)| reason.as_str())
    };
    assert_eq!(forbids("0.9.3", "0.9.3"), Some("Banned"));
    assert_eq!(forbids("0.9.3", "0.9.3+rebuilt"), Some("Banned"));
    assert_eq!(forbids("0.9.3", "no version"), Some("Banned"));
    assert_eq!(forbids("0.9.3", "0.9.4"), None);
    assert_eq!(forbids("", "0.9.3"), None);
    assert_eq!(forbids("0.9.3 or so", "0.9.4"), Some("InvalidPolicy"));
}

#[test]
fn overlapping_policies_combine_to_the_stricter_and_say_so() {
    let strict = json!({"guestSelector": {"matchLabels": {WAVE_LABEL: "2"}}, "packages": [{"name": PACKAGE, "banned": "2.x"}]});
    let mut world =
        World::new([json!({}), strict, json!({"packages": [{"name": "other"}]})], &["1", "2"]);
    assert_eq!(world.reasons(), ["Go", "Banned"]);
    let overlap = world.condition("Overlapping");
    assert_eq!(overlap["status"], "True");
    assert!(
        overlap["message"]
            .as_str()
            .unwrap()
            .starts_with("UpgradePolicy p1 also covers etcd. The stricter")
    );
    world.guests.pop();
    world.verdicts();
    assert_eq!(world.condition("Overlapping")["status"], "False");
}
