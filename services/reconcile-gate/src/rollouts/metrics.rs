//! The gauges of policies. None has a series for each guest or version.

use std::collections::HashMap;
use std::sync::Arc;

use opentelemetry::{KeyValue, global};
use towline_kube_types::reasons::HoldReason;
use towline_kube_types::v1alpha1::{RolloutState, UpgradePolicyStatus};
use towline_upgrade_policy::Policy;

use super::RolloutStreams;

const STATES: [(&str, RolloutState); 5] = [
    ("progressing", RolloutState::Progressing),
    ("soaking", RolloutState::Soaking),
    ("halted", RolloutState::Halted),
    ("complete", RolloutState::Complete),
    ("banned", RolloutState::Banned),
];

type Series = Vec<(u64, Vec<KeyValue>)>;

/// The values of the last review.
#[derive(Default)]
pub(super) struct Gauges {
    rollouts: Series,
    valid: Series,
    guests: Series,
    held: Series,
}

impl Gauges {
    pub(super) fn new(
        policies: &[Policy],
        statuses: &[UpgradePolicyStatus],
        held: HashMap<HoldReason, u64>,
    ) -> Self {
        let held = held
            .into_iter()
            .map(|(reason, count)| (count, vec![KeyValue::new("reason", reason.as_str())]));
        let mut gauges = Self { held: held.collect(), ..Self::default() };
        for (policy, status) in policies.iter().zip(statuses) {
            let name = KeyValue::new("policy", policy.name().to_owned());
            gauges.valid.push((policy.error().is_none().into(), vec![name.clone()]));
            for package in &status.packages {
                let labels = |state: &'static str| {
                    vec![
                        name.clone(),
                        KeyValue::new("package", package.name.clone()),
                        KeyValue::new("state", state),
                    ]
                };
                for (label, state) in STATES {
                    let rollouts = status.rollouts.iter().filter(|rollout| {
                        rollout.package == package.name && rollout.state == state
                    });
                    gauges.rollouts.push((rollouts.count() as u64, labels(label)));
                }
                let counts = [
                    ("installed", package.installed),
                    ("upgrading", package.upgrading.count),
                    ("below_minimum", package.below_minimum.count),
                    ("banned", package.banned.count),
                    ("skipped", package.skipped.count),
                    ("unknown", package.unknown.count),
                ];
                gauges
                    .guests
                    .extend(counts.map(|(state, count)| (count.unsigned_abs(), labels(state))));
            }
        }
        gauges
    }
}

pub(super) fn observe(streams: &Arc<RolloutStreams>) {
    let meter = global::meter("towline");
    let gauge = |name: &'static str, help: &'static str, series: fn(&Gauges) -> &Series| {
        let streams = Arc::clone(streams);
        let gauge = meter.u64_observable_gauge(name).with_description(help);
        let gauge = gauge.with_callback(move |gauge| {
            for (value, labels) in series(&streams.gauges.lock()) {
                gauge.observe(*value, labels);
            }
        });
        gauge.build();
    };
    gauge("towline_rollouts", "Versions on their way through the waves, by state.", |gauges| {
        &gauges.rollouts
    });
    gauge(
        "towline_upgrade_policy_valid",
        "0 while a policy has a mistake, which holds its upgrades.",
        |gauges| &gauges.valid,
    );
    gauge(
        "towline_upgrade_policy_guests",
        "The guests of a policy, by where a package stands.",
        |gauges| &gauges.guests,
    );
    gauge(
        "towline_upgrades_held",
        "Upgrades that a policy holds, each counted once in a guest.",
        |gauges| &gauges.held,
    );
}
