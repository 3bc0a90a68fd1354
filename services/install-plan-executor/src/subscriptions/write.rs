//! The writes of a pass. Each is conditional on the object that the decision saw.

use std::sync::Arc;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use serde_json::json;
use towline_controller::{Failure, Precondition, Reads, TRACEPARENT};
use towline_kube_types::olm::{
    InstallPlan, InstallPlanPhase, InstallPlanStatus, RESOLUTION_FAILED, SubscriptionStatus,
    UPGRADE_HELD,
};
use towline_kube_types::reasons::SubscriptionReason;
use towline_subscriptions::conditions::UNPACK_FAILED;
use towline_subscriptions::decision::Decision;
use towline_subscriptions::plans::{PlanWrite, Unplanned, Writes};
use towline_subscriptions::policies;
use towline_subscriptions::progress::SubscriptionProgress;
use towline_subscriptions::view::{Plan, name};

use crate::guest::Cluster;

const WRITES_AT_ONCE: usize = 16;

/// Plans that exist, each with the Subscriptions that it serves and their CSVs.
pub(super) type Planned = Vec<(Plan, Vec<(String, String)>)>;

/// The plans that need no write to exist.
pub(super) fn existing(writes: &Writes<'_>) -> Planned {
    let existing = writes.plans.iter().filter(|write| write.plan.metadata.uid.is_some());
    existing.map(|write| (Plan::new(Arc::clone(&write.plan)), write.serves.clone())).collect()
}

/// A plan that is refused is noted in `writes` and in `failure`, and holds up no other.
pub(super) async fn plans(
    cluster: &Cluster,
    read: &Reads,
    decision: &Decision<'_>,
    writes: &mut Writes<'_>,
    failure: &mut Option<Failure>,
) -> Result<Planned, Failure> {
    // If one was approved meanwhile, its deletion fails, and no rival to it is made.
    for plan in &writes.superseded {
        cluster.plans.delete(&plan.object, Precondition::ResourceVersion).await?;
        tracing::info!(
            namespace = decision.view.namespace,
            plan = plan.name(),
            "superseded a plan"
        );
        let csvs = plan.csvs().collect::<Vec<_>>().join(", ");
        let message = format!(
            "InstallPlan {} for {csvs} no longer matches the resolution, and was deleted",
            plan.name()
        );
        for progress in decision
            .subscriptions
            .iter()
            .filter(|progress| progress.plan.is_some_and(|own| own.name() == plan.name()))
        {
            let subscription = progress.subscription.object_ref(&());
            cluster
                .event(&subscription, EventType::Normal, "InstallPlanSuperseded", &message)
                .await;
        }
    }

    let mut planned = Planned::new();
    for batch in writes.plans.chunks(WRITES_AT_ONCE) {
        let outcomes = futures::future::join_all(
            batch.iter().map(|write| ensure(cluster, read, &decision.view.namespace, write)),
        )
        .await;
        for (write, outcome) in batch.iter().zip(outcomes) {
            match outcome {
                Ok(plan) => {
                    planned.push((Plan::new(plan), write.serves.clone()));
                    for (subscription, csv, message) in policies::approvals(decision, write) {
                        cluster.csv_event(&subscription, csv, "ApprovedToMinimum", &message).await;
                    }
                }
                // The decision rests on a stale plan. Its new state is on the way, and is a new input.
                Err(kube::Error::Api(status)) if status.is_conflict() => {
                    return Err(kube::Error::Api(status).into());
                }
                Err(error) => {
                    let refusal = Failure::from(error);
                    let message =
                        format!("cannot write InstallPlan {}: {refusal}", name(&*write.plan));
                    let served = write.serves.iter().map(|(subscription, _)| subscription.clone());
                    writes
                        .unplanned
                        .extend(served.map(|name| (name, Unplanned::Refused(message.clone()))));
                    if write.plan.metadata.uid.is_some() {
                        planned.push((Plan::new(Arc::clone(&write.plan)), write.serves.clone()));
                    }
                    failure.get_or_insert(refusal);
                }
            }
        }
    }
    Ok(planned)
}

async fn ensure(
    cluster: &Cluster,
    read: &Reads,
    namespace: &str,
    write: &PlanWrite,
) -> kube::Result<Arc<InstallPlan>> {
    let mut plan = Arc::clone(&write.plan);
    let name = name(&*write.plan);
    if plan.metadata.uid.is_none() {
        let mut new = InstallPlan::clone(&plan);
        new.annotations_mut().extend(
            towline_server::trace::traceparent().map(|parent| (TRACEPARENT.to_owned(), parent)),
        );
        new.metadata.namespace = Some(namespace.to_owned());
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
    if let Some(steps) = write.steps.as_ref().filter(|_| plan.steps().is_empty()) {
        let mut catalog_sources: Vec<String> =
            steps.iter().map(|step| step.resource.source_name.clone()).collect();
        catalog_sources.sort_unstable();
        catalog_sources.dedup();
        let phase = if plan.spec.approved {
            InstallPlanPhase::Installing
        } else {
            InstallPlanPhase::RequiresApproval
        };
        let status = InstallPlanStatus {
            phase,
            catalog_sources,
            plan: steps.clone(),
            // Old versions of OLM wrote these before the steps.
            bundle_lookups: Vec::new(),
            ..plan.status.clone().unwrap_or_default()
        };
        let written =
            cluster.plans.set_status(read, &plan, &status, Precondition::ResourceVersion).await?;
        plan = written.unwrap_or(plan);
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
    decision: &Decision<'_>,
    statuses: Vec<SubscriptionStatus>,
) -> kube::Result<()> {
    let mut writes = Vec::new();
    for (progress, new) in decision.subscriptions.iter().zip(statuses) {
        if progress.subscription.status.as_ref() != Some(&new) {
            writes.push(status(cluster, read, progress, new));
        }
    }
    let outcomes: Vec<_> = stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
    outcomes.into_iter().collect()
}

async fn status(
    cluster: &Cluster,
    read: &Reads,
    progress: &SubscriptionProgress<'_>,
    new: SubscriptionStatus,
) -> kube::Result<()> {
    let subscription = progress.subscription;
    if cluster
        .subscriptions
        .set_status(read, subscription, &new, Precondition::Uid)
        .await?
        .is_none()
    {
        return Ok(());
    }

    let own = subscription.object_ref(&());
    if progress.adopts {
        let message = format!(
            "took over ClusterServiceVersion {}, which had no Subscription",
            new.installed_csv
        );
        cluster.event(&own, EventType::Normal, "Adopted", &message).await;
    }
    let old = subscription.status.iter().flat_map(|status| &status.conditions);
    for condition in &new.conditions {
        let (kind, message) = (condition.type_.as_str(), condition.message.as_str());
        if old.clone().any(|old| old.type_ == kind && old.message == message) {
            continue;
        }
        match kind {
            RESOLUTION_FAILED => {
                tracing::warn!(
                    namespace = own.namespace,
                    subscription = own.name,
                    error = message,
                    "resolution failed"
                );
                let namespace = ObjectReference {
                    api_version: Some("v1".to_owned()),
                    kind: Some("Namespace".to_owned()),
                    name: own.namespace.clone(),
                    ..ObjectReference::default()
                };
                let message = format!("Subscription {}: {message}", progress.name());
                cluster.event(&namespace, EventType::Warning, kind, &message).await;
            }
            UNPACK_FAILED => cluster.event(&own, EventType::Warning, kind, message).await,
            UPGRADE_HELD
                if matches!(
                    condition.reason.as_str().into(),
                    SubscriptionReason::VersionLimit
                        | SubscriptionReason::ConstraintsNotSatisfiable
                        | SubscriptionReason::NoUpgradePath
                ) =>
            {
                cluster.event(&own, EventType::Normal, kind, message).await;
            }
            _ => {}
        }
    }
    Ok(())
}
