//! The facts that a Guest's status is made from, and the metrics.

pub(crate) mod metrics;

use std::time::Duration;

use towline_controller::UNTRACKED;
use towline_kube_types::reasons::SubscriptionReason::VersionLimit;
use towline_proto::internal::v1::HealthCounts;
use towline_proto::v1::OperatorState;

use crate::guest::Cluster;

/// The passes that end within this time share one report.
const BATCH: Duration = Duration::from_millis(250);

/// Keeps the guest's facts current until this future is dropped.
pub(crate) async fn run(cluster: &Cluster) {
    // Nothing is reported until every namespace has had a pass, because the counts would be too low.
    let counted = || {
        let (subscriptions, summaries) =
            (cluster.subscriptions.list(UNTRACKED), cluster.summaries.namespaces.lock());
        let mut live = subscriptions
            .iter()
            .filter(|subscription| subscription.metadata.deletion_timestamp.is_none());
        live.all(|subscription| {
            subscription
                .metadata
                .namespace
                .as_ref()
                .is_some_and(|name| summaries.contains_key(name))
        })
    };
    while !counted() {
        tokio::time::sleep(BATCH).await;
    }
    let mut changes = cluster.summaries.changed.subscribe();
    loop {
        changes.mark_unchanged();
        let (mut counts, mut findings, mut predictions) =
            (HealthCounts::default(), Vec::new(), Vec::new());
        cluster.summaries.for_each(|summary| {
            findings.extend_from_slice(&summary.findings.problems);
            predictions.extend_from_slice(&summary.findings.predictions);
            for operator in &summary.operators {
                *match (operator.state(), operator.reason.as_str().into()) {
                    (OperatorState::Current, _) | (OperatorState::Held, VersionLimit) => {
                        &mut counts.healthy
                    }
                    (OperatorState::Failed, _) => &mut counts.failing,
                    _ => &mut counts.pending,
                } += 1;
            }
        });
        // Only the first hundred are shown, so failures come first.
        findings.append(&mut predictions);
        cluster.guest.report(|facts| {
            facts.subscriptions = Some(counts);
            // In one process the other services add their findings to the same list.
            facts.findings.retain(|finding| {
                !finding.object.starts_with("Subscription ")
                    && !finding.object.starts_with("Namespace ")
            });
            facts.findings.append(&mut findings);
        });
        let _ = changes.changed().await;
        tokio::time::sleep(BATCH).await;
    }
}
