//! The metrics of Subscriptions and resolution, under OLM's names where it has them.

use std::collections::BTreeMap;
use std::sync::Arc;

use opentelemetry::metrics::AsyncInstrument;
use opentelemetry::{KeyValue, global};
use towline_controller::UNTRACKED;
use towline_kube_types::reasons::SubscriptionReason::{NoUpgradePath, VersionLimit};
use towline_proto::v1::OperatorState;

use crate::guest::{Cluster, Clusters};

/// Registers the instruments that are read from the caches at each scrape.
pub(crate) fn observe(clusters: &Arc<Clusters>, fleet: bool) {
    let meter = global::meter("towline");
    let gauge = |name: &'static str,
                 help: &'static str,
                 read: fn(&[Arc<Cluster>], &dyn AsyncInstrument<u64>)| {
        let clusters = Arc::clone(clusters);
        let gauge = meter.u64_observable_gauge(name).with_description(help);
        gauge.with_callback(move |gauge| read(&clusters.all(), gauge)).build();
    };
    gauge("subscription_count", "Subscriptions.", |clusters, gauge| {
        gauge.observe(
            clusters.iter().map(|cluster| cluster.subscriptions.list(UNTRACKED).len() as u64).sum(),
            &[],
        );
    });
    gauge("install_plan_count", "InstallPlans.", |clusters, gauge| {
        gauge.observe(
            clusters.iter().map(|cluster| cluster.plans.list(UNTRACKED).len() as u64).sum(),
            &[],
        );
    });
    gauge(
        "towline_subscriptions",
        "Subscriptions, by what they are doing or what stops them.",
        by_state,
    );
    gauge("towline_install_plans", "InstallPlans, by phase.", by_phase);

    // A series for each Subscription is too many for a fleet.
    if !fleet {
        let clusters = Arc::clone(clusters);
        let counter = meter
            .u64_observable_counter("subscription_sync")
            .with_description("Passes over a Subscription.");
        counter
            .with_callback(move |counter| {
                clusters.all().iter().for_each(|cluster| syncs(cluster, counter))
            })
            .build();
    }
}

fn by_state(clusters: &[Arc<Cluster>], gauge: &dyn AsyncInstrument<u64>) {
    for cluster in clusters {
        let mut counts = BTreeMap::new();
        cluster.summaries.for_each(|summary| {
            for operator in &summary.operators {
                let state = operator.state().as_str_name().trim_start_matches("OPERATOR_STATE_");
                // A held plan's reason is read from the guest, so it would be an unbounded label.
                let is_bounded = operator.state() != OperatorState::Held
                    || matches!(operator.reason.as_str().into(), VersionLimit | NoUpgradePath);
                let reason = if is_bounded { &operator.reason } else { "Blocked" };
                *counts.entry((state, reason.to_owned())).or_insert(0) += 1;
            }
        });
        for ((state, reason), count) in counts {
            let labels = [
                ("guest", cluster.guest.id.clone()),
                ("state", state.to_ascii_lowercase()),
                ("reason", reason),
            ];
            gauge.observe(count, &labels.map(|(key, value)| KeyValue::new(key, value)));
        }
    }
}

fn by_phase(clusters: &[Arc<Cluster>], gauge: &dyn AsyncInstrument<u64>) {
    use InstallPlanPhase::{Complete, Failed, Installing, RequiresApproval};
    use towline_kube_types::olm::InstallPlanPhase;
    for cluster in clusters {
        let plans = cluster.plans.list(UNTRACKED);
        for phase in [RequiresApproval, Installing, Complete, Failed] {
            let count = plans.iter().filter(|plan| *plan.phase() == phase).count();
            gauge.observe(
                count as u64,
                &[
                    KeyValue::new("guest", cluster.guest.id.clone()),
                    KeyValue::new("phase", String::from(phase)),
                ],
            );
        }
    }
}

fn syncs(cluster: &Cluster, counter: &dyn AsyncInstrument<u64>) {
    cluster.summaries.for_each(|summary| {
        for operator in &summary.operators {
            let labels = [
                ("name", operator.subscription.as_str()),
                ("installed", &operator.installed_csv),
                ("channel", &operator.channel),
                ("package", &operator.package),
                ("approval", if operator.manual { "Manual" } else { "Automatic" }),
            ];
            counter.observe(
                summary.passes,
                &labels.map(|(key, value)| KeyValue::new(key, value.to_owned())),
            );
        }
    });
}
