//! The metrics of Subscriptions and resolution, under OLM's names where it has them.

use std::collections::BTreeMap;
use std::sync::Arc;

use towline_controller::UNTRACKED;
use towline_kube_types::olm::InstallPlanPhase::{Complete, Failed, Installing, RequiresApproval};
use towline_kube_types::reasons::SubscriptionReason::{NoUpgradePath, VersionLimit};
use towline_proto::v1::OperatorState;
use towline_server::metrics::{self, Observe, Observed};

use crate::guest::{Cluster, Clusters};

/// Registers the instruments that are read from the caches at each scrape.
pub(crate) fn observe(clusters: &Arc<Clusters>, fleet: bool) {
    let register = |metric: &Observed, read: fn(&Cluster, Observe<'_>)| {
        let clusters = Arc::clone(clusters);
        metric.observe(move |observe| {
            clusters.all().iter().for_each(|cluster| read(cluster, observe))
        });
    };
    let total = |metric: &Observed, count: fn(&Cluster) -> usize| {
        let clusters = Arc::clone(clusters);
        metric.observe(move |observe| {
            observe(clusters.all().iter().map(|cluster| count(cluster) as u64).sum(), &[])
        });
    };
    total(&metrics::SUBSCRIPTION_COUNT, |cluster| cluster.subscriptions.list(UNTRACKED).len());
    total(&metrics::INSTALL_PLAN_COUNT, |cluster| cluster.plans.list(UNTRACKED).len());
    register(&metrics::SUBSCRIPTIONS, by_state);
    register(&metrics::INSTALL_PLANS, by_phase);
    // A series for each Subscription is too many for a fleet.
    if !fleet {
        register(&metrics::SUBSCRIPTION_SYNC, syncs);
    }
}

fn by_state(cluster: &Cluster, observe: Observe<'_>) {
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
        observe(
            count,
            &[
                ("guest", &cluster.guest.id),
                ("state", &state.to_ascii_lowercase()),
                ("reason", &reason),
            ],
        );
    }
}

fn by_phase(cluster: &Cluster, observe: Observe<'_>) {
    let plans = cluster.plans.list(UNTRACKED);
    for phase in [RequiresApproval, Installing, Complete, Failed] {
        let count = plans.iter().filter(|plan| *plan.phase() == phase).count();
        observe(count as u64, &[("guest", &cluster.guest.id), ("phase", phase.as_str())]);
    }
}

fn syncs(cluster: &Cluster, observe: Observe<'_>) {
    cluster.summaries.for_each(|summary| {
        for operator in &summary.operators {
            let labels = [
                ("name", operator.subscription.as_str()),
                ("installed", &operator.installed_csv),
                ("channel", &operator.channel),
                ("package", &operator.package),
                ("approval", if operator.manual { "Manual" } else { "Automatic" }),
            ];
            observe(summary.passes, &labels);
        }
    });
}
