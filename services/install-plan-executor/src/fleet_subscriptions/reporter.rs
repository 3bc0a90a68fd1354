//! Reports where one guest stands with each FleetSubscription, and records which of them the gate lets change it.

use std::collections::HashMap;
use std::time::Duration;

use kube::ResourceExt;
use tokio::sync::watch;
use towline_controller::UNTRACKED;
use towline_fleet_subscription::{Outcome, report};
use towline_kube_types::olm::CsvPhase;
use towline_kube_types::v1alpha1::FLEET_SUBSCRIPTION_LABEL;
use towline_proto::internal::v1::fleet_subscriptions_client::FleetSubscriptionsClient;
use towline_proto::internal::v1::{
    FollowFleetSubscriptionsRequest, FollowFleetSubscriptionsResponse, InstallationReport,
    InstallationState,
};
use towline_proto::v1::Operator;
use towline_server::Channel;

use super::Shared;
use crate::gate_stream::{GateState, exchange};
use crate::guest::Cluster;
use crate::policies::FleetView;

/// Changes within this time are sent in one report.
const BATCH: Duration = Duration::from_millis(20);

pub(super) async fn run(
    cluster: &Cluster,
    shared: &Shared,
    mut fleet: watch::Receiver<FleetView>,
    gate: Channel,
) {
    let (request, gate_state) = (
        watch::Sender::<FollowFleetSubscriptionsRequest>::default(),
        watch::Sender::<GateState<FollowFleetSubscriptionsResponse>>::default(),
    );
    let keep_current = async {
        let (mut outcomes, mut summaries) =
            (shared.outcomes.subscribe(), cluster.summaries.changed.subscribe());
        loop {
            let view = fleet.borrow_and_update().clone();
            let new = FollowFleetSubscriptionsRequest {
                guest: cluster.guest.id.clone(),
                reports: reports(cluster, shared, &view),
            };
            request.send_if_modified(|old| std::mem::replace(old, new) != *old);
            tokio::select! {
                _ = fleet.changed() => {}
                _ = outcomes.changed() => {}
                _ = summaries.changed() => {}
            }
            tokio::time::sleep(BATCH).await;
        }
    };
    let record_answers = async {
        let mut answers = gate_state.subscribe();
        while answers.changed().await.is_ok() {
            let new = match answers.borrow_and_update().clone() {
                GateState::Answer(FollowFleetSubscriptionsResponse { admitted }) => admitted,
                _ => HashMap::new(),
            };
            shared.admitted.update(|admitted| *admitted = new);
        }
    };
    let call = |reports| {
        let mut client = FleetSubscriptionsClient::new(gate.clone());
        async move { client.follow_fleet_subscriptions(reports).await }
    };
    let is_made = |request: &FollowFleetSubscriptionsRequest| !request.reports.is_empty();
    tokio::join!(
        keep_current,
        record_answers,
        exchange(
            &cluster.guest.id,
            "the changes of FleetSubscriptions",
            &request,
            is_made,
            &gate_state,
            call
        )
    );
}

fn reports(
    cluster: &Cluster,
    shared: &Shared,
    view: &FleetView,
) -> HashMap<String, InstallationReport> {
    let (mut reports, claims) = (HashMap::new(), cluster.claims.untracked().clone());
    for (uid, (claim, outcome)) in shared.outcomes.borrow().iter() {
        let (desired, rivals) =
            (&claim.desired, claims.get(&claim.desired.package).map_or(&[][..], Vec::as_slice));
        // The outcome of an earlier claim says nothing of this one, even at the same generation, if a label has changed.
        if !rivals.contains(claim) {
            continue;
        }
        let operator = cluster.summaries.operator(
            &desired.namespace.name,
            &desired.package,
            &desired.revision,
        );
        let seen = operator
            .as_ref()
            .filter(|(_, is_current)| *is_current || *outcome == Outcome::Pending)
            .map(|(operator, _)| operator);
        let unchecked = seen
            .filter(|_| *outcome == Outcome::Written)
            .and_then(|operator| unchecked(cluster, operator))
            .map(Outcome::Changing);
        let rivals = rivals.iter().filter(|other| {
            other.template.uid != *uid && other.desired.namespace.name == desired.namespace.name
        });
        let overlapping = rivals.map(|other| other.template.name.clone()).collect();
        reports.insert(
            uid.clone(),
            InstallationReport {
                generation: claim.template.generation,
                overlapping,
                ..report(unchecked.as_ref().unwrap_or(outcome), seen)
            },
        );
    }
    let subscriptions = cluster.subscriptions.list(UNTRACKED);
    for template in view.templates.iter().filter(|template| !template.selects(&view.labels)) {
        let mut marked = subscriptions
            .iter()
            .filter(|own| own.labels().get(FLEET_SUBSCRIPTION_LABEL) == Some(&template.name));
        if marked.any(|own| template.is_for(&own.namespace().unwrap_or_default(), &own.spec.name)) {
            reports.insert(
                template.uid.clone(),
                InstallationReport {
                    state: InstallationState::Deselected.into(),
                    ..InstallationReport::default()
                },
            );
        }
    }
    reports
}

/// Why an operator that runs is not ready, if a policy's health checks have yet to pass for it.
fn unchecked(cluster: &Cluster, operator: &Operator) -> Option<String> {
    let checks = cluster.policy.rules(UNTRACKED).health_checks(&operator.package);
    if checks.is_empty() || CsvPhase::from(&*operator.phase) != CsvPhase::Succeeded {
        return None;
    }
    let observations = cluster.observations(UNTRACKED, &operator.namespace);
    match observations.health.get(&operator.subscription) {
        Some(report) if report.csv == operator.installed_csv && report.checks == checks => {
            report.failure.clone()
        }
        _ => Some("its health checks have not run yet".to_owned()),
    }
}
