//! The `Handovers` API, behind `towline guest release`.

use std::sync::Arc;

use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tonic::{Request, Response, Status};
use towline_access::Caller;
use towline_catalog::Version;
use towline_controller::UNTRACKED;
use towline_kube_types::olm::{
    Approval, ON_DELETE_ANNOTATION, Subscription, UNINSTALL_FINALIZER, has_uninstall_finalizer,
    uninstall_finalizer_patch,
};
use towline_proto::v1::handovers_server::Handovers;
use towline_proto::v1::{HeldSubscription, HoldSubscriptionsRequest, HoldSubscriptionsResponse};

use super::approvals::refused;
use super::to_completion;
use crate::guest::{Cluster, Clusters, cluster_of};

pub(crate) struct Service(pub(crate) Arc<Clusters>);

#[tonic::async_trait]
impl Handovers for Service {
    async fn hold_subscriptions(
        &self,
        request: Request<HoldSubscriptionsRequest>,
    ) -> Result<Response<HoldSubscriptionsResponse>, Status> {
        let (caller, guest) = (Caller::of(&request)?, request.into_inner().guest);
        if guest == towline_fleet::LOCAL {
            return Err(Status::permission_denied(
                "in Towline's own cluster, run towline hand-back with your own credentials",
            ));
        }
        let cluster = cluster_of(&self.0, &guest)?;
        to_completion(hold(cluster, caller)).await.map(Response::new)
    }
}

async fn hold(cluster: Arc<Cluster>, caller: Caller) -> Result<HoldSubscriptionsResponse, Status> {
    let (rules, observed) = (cluster.policy.rules(UNTRACKED), cluster.guest.observing());
    if let Some(cause) = &rules.unknown {
        return Err(Status::unavailable(format!("the guest's policies are not known: {cause}")));
    }
    // It would make Automatic again what is made Manual here.
    let declared = cluster
        .claims
        .untracked()
        .values()
        .flatten()
        .next()
        .map(|claim| claim.template.name.clone());
    if let Some(name) = declared.filter(|_| !observed) {
        return Err(Status::failed_precondition(format!(
            "FleetSubscription {name} still selects the guest; change its spec.guestSelector or the guest's labels first, which removes nothing"
        )));
    }
    let (all, mut subscriptions) = (cluster.subscriptions.list(UNTRACKED), Vec::new());
    for own in all.iter().filter(|own| has_uninstall_finalizer(&own.metadata)) {
        let obstacle = if observed {
            format!(
                "has the finalizer {UNINSTALL_FINALIZER}, which OLM would never remove; remove it, or run towline hand-back in the guest"
            )
        } else if own.is_uninstalling() {
            format!(
                "is being uninstalled; let that finish, or call it off with {ON_DELETE_ANNOTATION}=keep"
            )
        } else {
            continue;
        };
        return Err(Status::failed_precondition(format!(
            "Subscription {}/{} {obstacle}",
            own.namespace().unwrap_or_default(),
            own.name_any()
        )));
    }
    for subscription in all {
        let (namespace, name) =
            (subscription.namespace().unwrap_or_default(), subscription.name_any());
        if has_uninstall_finalizer(&subscription.metadata) {
            release(&cluster, &caller, &subscription).await?;
        }
        let csv = subscription
            .status
            .as_ref()
            .and_then(|status| cluster.csvs.get(UNTRACKED, &namespace, &status.installed_csv));
        let installed = csv.and_then(|csv| Version::parse_lenient(&csv.spec.version).ok());
        let policies = rules.policies.iter().map(AsRef::as_ref);
        let Some(cause) =
            towline_upgrade_policy::reason_to_hold(&subscription, installed.as_ref(), policies)
        else {
            continue;
        };
        if !observed {
            let deed = format!("made Subscription {namespace}/{name} Manual");
            let write = make_manual(&cluster.guest.client, &subscription);
            let changed =
                cluster.guest.audit.write(&caller, "SubscriptionHeld", &deed, write).await;
            cluster.subscriptions.observe(changed.map_err(refused)?);
        }
        subscriptions.push(HeldSubscription { namespace, name, cause });
    }
    Ok(HoldSubscriptionsResponse { subscriptions, observed })
}

/// OLM would never remove the finalizer, so the Subscription could not be deleted.
async fn release(
    cluster: &Cluster,
    caller: &Caller,
    subscription: &Subscription,
) -> Result<(), Status> {
    let name =
        format!("{}/{}", subscription.namespace().unwrap_or_default(), subscription.name_any());
    // With the annotation, the finalizer would come back for as long as Towline still runs.
    let mut change = uninstall_finalizer_patch(&subscription.metadata, false);
    change["metadata"]["annotations"] = json!({ON_DELETE_ANNOTATION: null});
    let deed = format!("removed the finalizer and {ON_DELETE_ANNOTATION} from Subscription {name}");
    let write = cluster.subscriptions.patch(subscription, change);
    cluster
        .guest
        .audit
        .write(caller, "SubscriptionReleased", &deed, write)
        .await
        .map(drop)
        .map_err(refused)
}

/// Sets a Subscription's approval to Manual. It fails if a new Subscription has taken the same name.
pub async fn make_manual(
    client: &kube::Client,
    subscription: &Subscription,
) -> kube::Result<Subscription> {
    let api = Api::namespaced(client.clone(), &subscription.namespace().unwrap_or_default());
    let change = json!({"metadata": {"uid": subscription.uid()}, "spec": {"installPlanApproval": Approval::Manual}});
    api.patch(&subscription.name_any(), &PatchParams::default(), &Patch::Merge(change)).await
}
