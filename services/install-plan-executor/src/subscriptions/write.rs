//! The writes of a pass. Each is conditional on the object that the decision saw.

use std::sync::Arc;

use futures::{StreamExt, stream};
use kube::ResourceExt;
use kube::runtime::events::EventType::Normal;
use serde_json::json;
use towline_controller::{Failure, Precondition, Reads, TRACEPARENT};
use towline_kube_types::olm::InstallPlan;
use towline_subscriptions::decision::Decision;
use towline_subscriptions::events::{self, Event};
use towline_subscriptions::plans::{PlanWrite, Writes};
use towline_subscriptions::policies;
use towline_subscriptions::status::Assessment;
use towline_subscriptions::view::{Plan, name};

use crate::guest::Cluster;

const WRITES_AT_ONCE: usize = 16;

/// Writes the plans, and records what becomes of each. A refusal holds up no other plan, and the first is returned.
pub(super) async fn plans(
    cluster: &Cluster,
    read: &Reads,
    decision: &Decision<'_>,
    writes: &mut Writes<'_>,
) -> Result<Option<Failure>, Failure> {
    // If one was approved meanwhile, its deletion fails, and the pass ends before it creates a second plan.
    for plan in &writes.superseded {
        cluster.plans.delete(&plan.object, Precondition::ResourceVersion).await?;
        tracing::info!(
            namespace = decision.view.namespace,
            plan = plan.name(),
            "superseded a plan"
        );
        publish(cluster, events::of_superseded(decision, plan)).await;
    }

    let mut first_refusal = None;
    for batch in writes.plans.chunks(WRITES_AT_ONCE) {
        let outcomes =
            futures::future::join_all(batch.iter().map(|write| ensure(cluster, read, write))).await;
        for (write, outcome) in batch.iter().zip(outcomes) {
            match outcome {
                Ok(plan) => {
                    writes.results.written(write, plan);
                    for (subscription, csv, message) in policies::approvals(decision, write) {
                        cluster
                            .event(&subscription, Some(csv), Normal, "ApprovedToMinimum", &message)
                            .await;
                    }
                }
                // The decision was based on a stale plan. The watch will deliver the new one, which starts another
                // pass.
                Err(kube::Error::Api(status)) if status.is_conflict() => {
                    return Err(kube::Error::Api(status).into());
                }
                Err(error) => {
                    let refusal = Failure::from(error);
                    writes.results.refused(write, &refusal);
                    first_refusal.get_or_insert(refusal);
                }
            }
        }
    }
    Ok(first_refusal)
}

async fn ensure(
    cluster: &Cluster,
    read: &Reads,
    write: &PlanWrite,
) -> kube::Result<Arc<InstallPlan>> {
    let mut plan = Arc::clone(&write.plan);
    let name = name(&*write.plan);
    if plan.metadata.uid.is_none() {
        let mut new = InstallPlan::clone(&plan);
        new.annotations_mut().extend(
            towline_server::trace::traceparent().map(|parent| (TRACEPARENT.to_owned(), parent)),
        );

        plan = cluster.plans.create(&json!(new)).await?;
        let (csvs, approved) =
            (plan.spec.cluster_service_version_names.join(","), plan.spec.approved);
        tracing::info!(
            namespace = plan.metadata.namespace,
            plan = name,
            csvs,
            approved,
            "created a plan"
        );
    }
    if write.approve.is_some() || write.owners.is_some() {
        let mut patch = json!({"metadata": {"resourceVersion": plan.metadata.resource_version}});
        if let Some(owners) = &write.owners {
            patch["metadata"]["ownerReferences"] = json!(owners);
        }
        if let Some(approval) = &write.approve {
            patch["spec"] = json!({"approval": approval, "approved": true});
            tracing::info!(namespace = plan.metadata.namespace, plan = name, "approving a plan");
        }
        plan = cluster.plans.patch(&plan, patch).await?;
    }
    if let Some(status) = write.status_for(&plan) {
        let written =
            cluster.plans.set_status(read, &plan, &status, Precondition::ResourceVersion).await?;
        let gone = || kube::core::Status::failure("it has been deleted", "Conflict").with_code(409);
        plan = written.ok_or_else(|| kube::Error::Api(gone().boxed()))?;
    }
    Ok(plan)
}

pub(super) async fn collect(cluster: &Cluster, plans: &[&Plan]) -> kube::Result<()> {
    let deletions =
        plans.iter().map(|plan| cluster.plans.delete(&plan.object, Precondition::ResourceVersion));
    futures::future::try_join_all(deletions).await.map(drop)
}

/// Writes the statuses that changed. All are tried, whichever fails.
pub(super) async fn statuses(
    cluster: &Cluster,
    read: &Reads,
    assessments: &[Assessment<'_>],
) -> kube::Result<()> {
    let mut writes = Vec::new();
    for assessment in assessments {
        if assessment.subscription().status.as_ref() != Some(&assessment.status) {
            writes.push(status(cluster, read, assessment));
        }
    }
    let outcomes: Vec<_> = stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
    outcomes.into_iter().collect()
}

async fn status(cluster: &Cluster, read: &Reads, assessment: &Assessment<'_>) -> kube::Result<()> {
    let (old, status) = (assessment.subscription(), &assessment.status);
    if cluster.subscriptions.set_status(read, old, status, Precondition::Uid).await?.is_some() {
        if let Some(error) = events::new_resolution_failure(assessment) {
            let (namespace, subscription) = (&old.metadata.namespace, name(old));
            tracing::warn!(namespace, subscription, error, "resolution failed");
        }
        publish(cluster, events::of_status(assessment)).await;
    }
    Ok(())
}

async fn publish(cluster: &Cluster, events: Vec<Event>) {
    for (object, type_, reason, message) in events {
        cluster.event(&object, None, type_, reason, &message).await;
    }
}
