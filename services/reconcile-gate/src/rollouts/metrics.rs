//! The gauges of policies. None has a series for each guest or version.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use towline_kube_types::reasons::HoldReason;
use towline_kube_types::v1alpha1::{RolloutState, UpgradePolicyStatus};
use towline_server::metrics::{self, Observe, Observed};
use towline_upgrade_policy::Policy;

use super::RolloutStreams;

const STATES: [(&str, RolloutState); 5] = [
    ("progressing", RolloutState::Progressing),
    ("soaking", RolloutState::Soaking),
    ("halted", RolloutState::Halted),
    ("complete", RolloutState::Complete),
    ("banned", RolloutState::Banned),
];

/// The outcome of the last review.
#[derive(Default)]
pub(super) struct Gauges {
    pub(super) policies: Vec<(Policy, UpgradePolicyStatus)>,
    pub(super) held: HashMap<HoldReason, u64>,
}

/// Registers the gauges, which show what the leader puts into the result.
pub(super) fn observe(streams: &Arc<RolloutStreams>) -> Arc<Mutex<Gauges>> {
    let last = Arc::<Mutex<Gauges>>::default();
    let register = |metric: &Observed, read: fn(&Gauges, Observe<'_>)| {
        let (streams, last) = (Arc::clone(streams), Arc::clone(&last));
        metric.observe(move |observe| {
            if streams.is_leading() {
                read(&last.lock(), observe);
            }
        });
    };
    register(&metrics::ROLLOUTS, |gauges, observe| {
        for (policy, status) in &gauges.policies {
            for name in status.packages.iter().map(|package| &package.name) {
                let rollouts = || status.rollouts.iter().filter(|rollout| rollout.package == *name);
                for (label, state) in STATES {
                    let count = rollouts().filter(|rollout| rollout.state == state).count();
                    observe(count as u64, &labels(policy.name(), name, label));
                }
            }
        }
    });
    register(&metrics::UPGRADE_POLICY_VALID, |gauges, observe| {
        for (policy, _) in &gauges.policies {
            observe(policy.error().is_none().into(), &[("policy", policy.name())]);
        }
    });
    register(&metrics::UPGRADE_POLICY_GUESTS, |gauges, observe| {
        for (policy, status) in &gauges.policies {
            for package in &status.packages {
                for (state, count) in [
                    ("installed", package.installed),
                    ("upgrading", package.upgrading.count),
                    ("below_minimum", package.below_minimum.count),
                    ("banned", package.banned.count),
                    ("skipped", package.skipped.count),
                    ("unknown", package.unknown.count),
                ] {
                    observe(count.unsigned_abs(), &labels(policy.name(), &package.name, state));
                }
            }
        }
    });
    register(&metrics::UPGRADES_HELD, |gauges, observe| {
        for (reason, count) in &gauges.held {
            observe(*count, &[("reason", reason.as_str())]);
        }
    });
    last
}

fn labels<'a>(policy: &'a str, package: &'a str, state: &'a str) -> [(&'static str, &'a str); 3] {
    [("policy", policy), ("package", package), ("state", state)]
}
