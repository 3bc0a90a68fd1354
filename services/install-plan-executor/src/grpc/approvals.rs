//! Approves the plan that a Subscription waits for: the `Approvals` API, and `towline approve`.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tonic::{Request, Response, Status};
use towline_access::Caller;
use towline_fleet::Audit;
use towline_kube_types::olm::{Approval, InstallPlan, InstallPlanPhase, Subscription};
use towline_proto::v1::approvals_server::Approvals;
use towline_proto::v1::{ApproveRequest, ApproveResponse};
use towline_subscriptions::view::Plan;

use super::to_completion;
use crate::guest::{Clusters, cluster_of};

const MAX_NAMED: usize = 1000;
const READS_AT_ONCE: usize = 16;

pub(crate) struct Service(pub(crate) Arc<Clusters>);

#[tonic::async_trait]
impl Approvals for Service {
    async fn approve(
        &self,
        request: Request<ApproveRequest>,
    ) -> Result<Response<ApproveResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        // In Towline's own cluster, the caller's RBAC should decide and the audit log should name the caller.
        if request.guest == towline_fleet::LOCAL {
            return Err(Status::permission_denied(
                "in Towline's own cluster, approve a plan with your own credentials",
            ));
        }
        let guest = &request.guest;
        let cluster = cluster_of(&self.0, guest)?;
        if cluster.guest.observing() {
            return Err(Status::permission_denied(format!("guest {guest} is only observed")));
        }
        to_completion(async move {
            let audit = Some((&cluster.guest.audit, &caller));
            approve_and_record(&cluster.guest.client, &request, audit).await.map(Response::new)
        })
        .await
    }
}

/// Does what `Approvals.Approve` does, as the identity of `client`. The request's guest plays no part.
pub async fn approve(
    client: &kube::Client,
    request: &ApproveRequest,
) -> Result<ApproveResponse, Status> {
    approve_and_record(client, request, None).await
}

async fn approve_and_record(
    client: &kube::Client,
    request: &ApproveRequest,
    audit: Option<(&Audit, &Caller)>,
) -> Result<ApproveResponse, Status> {
    let ApproveRequest { namespace, name, csv, others, .. } = request;
    if others.len() > MAX_NAMED {
        let message = format!("an approval names at most {MAX_NAMED} other Subscriptions");
        return Err(Status::invalid_argument(message));
    }
    let absent =
        || Status::not_found(format!("namespace {namespace:.253} has no Subscription {name:.253}"));
    if !is_name(namespace) || !is_name(name) {
        return Err(absent());
    }
    let subscriptions = Api::<Subscription>::namespaced(client.clone(), namespace);
    let subscription = subscriptions.get_opt(name).await.map_err(refused)?.ok_or_else(absent)?;
    let plans = Api::<InstallPlan>::namespaced(client.clone(), namespace);
    let plan = match subscription
        .status
        .and_then(|status| status.install_plan_ref?.name)
        .filter(|plan| is_name(plan))
    {
        Some(plan) => plans.get_opt(&plan).await.map_err(refused)?,
        None => None,
    };
    let plan = plan.filter(|plan| *plan.phase() != InstallPlanPhase::Complete).ok_or_else(|| {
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
    let (already_approved, uid) = (plan.spec.approved, plan.uid());
    check_consent(&subscriptions, &Plan::new(Arc::new(plan)), request).await?;
    if !already_approved {
        let patch = Patch::Merge(json!({"metadata": {"uid": uid}, "spec": {"approved": true}}));
        let params = PatchParams::default();
        let write = plans.patch(&install_plan, &params, &patch);
        let deed =
            format!("approved InstallPlan {namespace}/{install_plan} for {}", csvs.join(", "));
        let written = match audit {
            Some((audit, caller)) => audit.write(caller, "InstallPlanApproved", &deed, write).await,
            None => write.await,
        };
        written.map_err(refused)?;
    }
    Ok(ApproveResponse { install_plan, csvs, already_approved })
}

/// Refuses a plan that does not move every Subscription named, or moves a Manual one that is not.
async fn check_consent(
    subscriptions: &Api<Subscription>,
    plan: &Plan,
    request: &ApproveRequest,
) -> Result<(), Status> {
    let ApproveRequest { name, others, all, .. } = request;
    let needs_consent = !all && !plan.object.spec.approved && plan.csvs().nth(1).is_some();
    if !needs_consent && others.is_empty() {
        return Ok(());
    }
    // Every Subscription that a plan serves owns it, and reading those needs no right to list.
    let owners = plan.object.owner_references().iter();
    let owners = owners.filter(|owner| owner.kind == "Subscription" && is_name(&owner.name));
    let reads: Vec<_> = owners.map(|owner| subscriptions.get_opt(&owner.name)).collect();
    let owners: Vec<_> =
        stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await.map_err(refused)?;
    let moved: Vec<_> =
        owners.iter().flatten().filter_map(|owner| Some((owner, csv_for(plan, owner)?))).collect();

    let is_moved = |other: &&String| moved.iter().any(|(owner, _)| owner.name_any() == **other);
    if let Some(other) = others.iter().find(|other| !is_moved(other)) {
        return Err(Status::failed_precondition(format!(
            "InstallPlan {} installs nothing for Subscription {other:.253}; approve that one on its own",
            plan.name()
        )));
    }
    let unnamed = moved.iter().filter(|(owner, _)| {
        let own_name = owner.name_any();
        owner.spec.install_plan_approval == Approval::Manual
            && own_name != *name
            && !others.contains(&own_name)
    });
    let unnamed: Vec<_> = unnamed
        .map(|(owner, csv)| format!("{csv} for Subscription {}", owner.name_any()))
        .collect();
    if needs_consent && !unnamed.is_empty() {
        return Err(Status::failed_precondition(format!(
            "InstallPlan {} also installs {}, which needs approval too. Name every Manual \
             Subscription that it moves, or give --all. To approve {name} alone, annotate it with \
             towline.dev/install-plans=separate.",
            plan.name(),
            unnamed.join(", ")
        )));
    }
    Ok(())
}

/// The CSV that a plan installs for a Subscription. OLM's plans do not name their packages.
fn csv_for<'p>(plan: &'p Plan, subscription: &Subscription) -> Option<&'p str> {
    let heading_for = subscription.status.as_ref().map(|status| &*status.current_csv);
    plan.csvs().find(|&csv| match plan.origins.get(csv) {
        Some(origin) => origin.package == subscription.spec.name,
        None => Some(csv) == heading_for,
    })
}

/// Whether text can be an object's name in a path, where a slash would name some other resource.
pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.len() <= 253
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'))
}

pub(crate) fn refused(error: kube::Error) -> Status {
    match error {
        kube::Error::Api(status) => Status::aborted(status.message),
        other => Status::unavailable(towline_server::describe(&other)),
    }
}
