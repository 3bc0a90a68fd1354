//! Approves the plan that a Subscription waits for: the `Approvals` API, and `towline approve`.

use std::sync::Arc;

use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tonic::{Request, Response, Status};
use towline_contracts::v1::approvals_server::Approvals;
use towline_contracts::v1::{ApproveRequest, ApproveResponse};
use towline_resources::olm::{InstallPlan, InstallPlanPhase, Subscription};

use crate::cluster::Clusters;

pub(crate) struct Service(pub(crate) Arc<Clusters>);

#[tonic::async_trait]
impl Approvals for Service {
    async fn approve(
        &self,
        request: Request<ApproveRequest>,
    ) -> Result<Response<ApproveResponse>, Status> {
        let request = request.into_inner();
        // There the caller's own RBAC decides, and the audit log names the caller.
        if request.guest == towline_fleet::LOCAL {
            return Err(Status::permission_denied(
                "in Towline's own cluster, approve a plan with your own credentials",
            ));
        }
        let guest = &request.guest;
        let cluster = self.0.get(guest).ok_or_else(|| {
            Status::unavailable(format!(
                "this replica does not hold guest {guest:?}, or has not read it yet"
            ))
        })?;
        if cluster.guest.observing() {
            return Err(Status::permission_denied(format!("guest {guest} is only observed")));
        }
        let approved = approve(&cluster.guest.client, &request).await?;
        tracing::info!(
            guest,
            namespace = request.namespace,
            plan = approved.install_plan,
            "approved a plan on request"
        );
        Ok(Response::new(approved))
    }
}

/// Does what `Approvals.Approve` does, as the identity of `client`. The request's guest plays no part.
pub async fn approve(
    client: &kube::Client,
    request: &ApproveRequest,
) -> Result<ApproveResponse, Status> {
    let ApproveRequest { namespace, name, csv, .. } = request;
    // These become a path, in which a slash would name some other resource.
    let is_name = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.len() <= 253
            && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'))
    };
    let absent =
        || Status::not_found(format!("namespace {namespace:.253} has no Subscription {name:.253}"));
    if !is_name(namespace) || !is_name(name) {
        return Err(absent());
    }
    let subscriptions = Api::<Subscription>::namespaced(client.clone(), namespace);
    let subscription = subscriptions.get_opt(name).await.map_err(refused)?.ok_or_else(absent)?;
    let plans = Api::<InstallPlan>::namespaced(client.clone(), namespace);
    let plan =
        match subscription.status.and_then(|it| it.install_plan_ref?.name).filter(|it| is_name(it))
        {
            Some(plan) => plans.get_opt(&plan).await.map_err(refused)?,
            None => None,
        };
    let plan = plan.filter(|it| *it.phase() != InstallPlanPhase::Complete).ok_or_else(|| {
        Status::failed_precondition(format!(
            "Subscription {namespace}/{name} has no plan that awaits approval; towline explain says where it stands"
        ))
    })?;
    let (install_plan, csvs) = (plan.name_any(), plan.spec.cluster_service_version_names.clone());
    if !csv.is_empty() && !csvs.contains(csv) {
        let message =
            format!("InstallPlan {install_plan} installs {}, not {csv:.253}", csvs.join(", "));
        return Err(Status::failed_precondition(message));
    }
    if !plan.spec.approved {
        let patch = json!({"metadata": {"uid": plan.uid()}, "spec": {"approved": true}});
        plans
            .patch(&install_plan, &PatchParams::default(), &Patch::Merge(patch))
            .await
            .map_err(refused)?;
    }
    Ok(ApproveResponse { install_plan, csvs, already_approved: plan.spec.approved })
}

fn refused(error: kube::Error) -> Status {
    match error {
        kube::Error::Api(status) => Status::aborted(status.message),
        other => Status::unavailable(towline_service::describe(&other)),
    }
}
