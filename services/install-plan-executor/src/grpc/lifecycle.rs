//! The `Lifecycle` API, behind `towline diff`, `repair`, `rollback`, `uninstall` and `install --dry-run`.

use std::sync::Arc;

use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use tonic::{Request, Response, Status};
use towline_access::Caller;
use towline_controller::UNTRACKED;
use towline_diff::Subject;
use towline_fleet::LOCAL;
use towline_fleet_subscription::Template;
use towline_kube_types::olm::{
    InstallPlan, InstallPlanPhase, ROLLBACK_FROM_ANNOTATION, Subscription,
};
use towline_kube_types::v1alpha1::{DesiredState, FLEET_SUBSCRIPTION_LABEL, FleetSubscription};
use towline_proto::v1::lifecycle_server::Lifecycle;
use towline_proto::v1::{
    DiffRequest, DiffResponse, PreviewFleetSubscriptionRequest, PreviewFleetSubscriptionResponse,
    RepairRequest, RepairResponse, RollbackRequest, RollbackResponse, UninstallRequest,
    UninstallResponse,
};
use towline_subscriptions::rollback::{self, Leaving};
use towline_subscriptions::view::{Plan, View, name};

use super::approvals::refused;
use super::installs::view;
use super::orders::{order_rollback, order_uninstall, uninstall_annotations};
use super::to_completion;
use crate::guest::claims::Claim;
use crate::guest::installed::{imagined_plan, steps_of};
use crate::guest::{Cluster, Clusters, cluster_of};
use crate::install_plans::inspect::{self, Problem};
use crate::uninstalls::{Stop, Uninstall};
use crate::{fleet_subscriptions, rollbacks};

pub(crate) struct Service(pub(crate) Arc<Clusters>);

/// The Subscription that a call names.
struct Named {
    cluster: Arc<Cluster>,
    view: View,
    subscription: Arc<Subscription>,
}

#[tonic::async_trait]
impl Lifecycle for Service {
    async fn diff(&self, request: Request<DiffRequest>) -> Result<Response<DiffResponse>, Status> {
        let DiffRequest { guest, namespace, name, installed } = request.into_inner();
        let named = self.find(&guest, &namespace, &name)?;
        Arc::clone(&named.cluster)
            .on_request(Box::pin(named.diff(installed)))
            .await
            .map(Response::new)
    }

    async fn repair(
        &self,
        request: Request<RepairRequest>,
    ) -> Result<Response<RepairResponse>, Status> {
        let (caller, RepairRequest { guest, namespace, name, dry_run }) =
            (Caller::of(&request)?, request.into_inner());
        let named = self.find(&guest, &namespace, &name)?.managed()?;
        to_completion(async move {
            Arc::clone(&named.cluster)
                .on_request(Box::pin(named.repair(caller, dry_run)))
                .await
                .map(Response::new)
        })
        .await
    }

    async fn rollback(
        &self,
        request: Request<RollbackRequest>,
    ) -> Result<Response<RollbackResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        refuse_local_write(&request.guest, request.dry_run)?;
        let named = self.find(&request.guest, &request.namespace, &request.name)?.managed()?;
        let cluster = Arc::clone(&named.cluster);
        let checked = cluster.on_request(Box::pin(named.check_rollback())).await?;
        to_completion(async move {
            if !request.dry_run {
                let (guest, RollbackResponse { from, to, .. }) = (&cluster.guest, &checked);
                let deed = format!(
                    "rolled Subscription {}/{} back from {from} to {to}",
                    request.namespace, request.name
                );
                guest
                    .audit
                    .write(
                        &caller,
                        "RollbackOrdered",
                        &deed,
                        order_rollback(&guest.client, &request, &checked),
                    )
                    .await
                    .map_err(refused)?;
            }
            Ok(Response::new(checked))
        })
        .await
    }

    async fn uninstall(
        &self,
        request: Request<UninstallRequest>,
    ) -> Result<Response<UninstallResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        refuse_local_write(&request.guest, request.dry_run)?;
        let named = self.find(&request.guest, &request.namespace, &request.name)?.managed()?;
        let cluster = Arc::clone(&named.cluster);
        let checked = cluster.on_request(Box::pin(named.check_uninstall(request.clone()))).await?;
        to_completion(async move {
            if !request.dry_run {
                let (guest, [_, (_, operands), (_, crds)]) =
                    (&cluster.guest, uninstall_annotations(&request));
                let deed = format!(
                    "uninstalled Subscription {}/{} (operands: {operands}, CRDs: {crds})",
                    request.namespace, request.name
                );
                guest
                    .audit
                    .write(
                        &caller,
                        "UninstallOrdered",
                        &deed,
                        order_uninstall(&guest.client, &request, &checked.uid),
                    )
                    .await
                    .map_err(refused)?;
            }
            Ok(Response::new(checked))
        })
        .await
    }

    async fn preview_fleet_subscription(
        &self,
        request: Request<PreviewFleetSubscriptionRequest>,
    ) -> Result<Response<PreviewFleetSubscriptionResponse>, Status> {
        let PreviewFleetSubscriptionRequest { guest, object, labels } = request.into_inner();
        let object: FleetSubscription = serde_json::from_str(&object).map_err(|error| {
            Status::invalid_argument(format!("object: {:.300}", error.to_string()))
        })?;
        let (cluster, template) = (cluster_of(&self.0, &guest)?, Template::new(&object));
        if let Some(error) = &template.error {
            return Err(Status::invalid_argument(error.to_string()));
        }
        let desired = template
            .desired(&labels.into_iter().collect(), &cluster.guest.global_catalog_namespace);
        let owned = Arc::clone(&cluster);
        let preview =
            async move { fleet_subscriptions::preview(&owned, UNTRACKED, &desired).await };
        let decided = cluster.on_request(Box::pin(preview)).await;
        Ok(Response::new(match decided.map_err(|error| Status::aborted(error.to_string()))? {
            Ok(writes) => PreviewFleetSubscriptionResponse {
                writes: writes.iter().map(ToString::to_string).collect(),
                conflict: String::new(),
            },
            Err(conflict) => {
                PreviewFleetSubscriptionResponse { writes: Vec::new(), conflict: conflict.message }
            }
        }))
    }
}

impl Service {
    fn find(&self, guest: &str, namespace: &str, name: &str) -> Result<Named, Status> {
        let cluster = cluster_of(&self.0, guest)?;
        let view = view(&cluster, namespace)?;
        let absent = || {
            Status::not_found(format!("namespace {namespace:.253} has no Subscription {name:.253}"))
        };
        let subscription = Arc::clone(view.subscription(name).ok_or_else(absent)?);
        Ok(Named { cluster, view, subscription })
    }
}

impl Named {
    fn managed(self) -> Result<Self, Status> {
        if self.cluster.guest.observing() {
            return Err(Status::permission_denied(format!(
                "guest {} is only observed",
                self.cluster.guest.id
            )));
        }
        Ok(self)
    }

    /// The Subscription's plan, unless that has completed.
    fn open_plan(&self) -> Option<&Plan> {
        let wanted =
            self.subscription.status.as_ref()?.install_plan_ref.as_ref()?.name.as_deref()?;
        self.view.plans.iter().find(|plan| {
            plan.name() == wanted && *plan.object.phase() != InstallPlanPhase::Complete
        })
    }

    /// The steps of a Subscription's installed CSV, as a plan.
    async fn installed(&self, subscription: &Subscription) -> Result<InstallPlan, String> {
        let csv = subscription.status.as_ref().map_or("", |status| &status.installed_csv);
        if !self.view.csvs.contains_key(csv) {
            return Err(format!(
                "Subscription {} has no CSV; towline explain says where it stands",
                name(subscription)
            ));
        }
        Ok(imagined_plan(
            &self.view.namespace,
            steps_of(&self.cluster, UNTRACKED, &self.view, subscription, csv).await?,
        ))
    }

    async fn diff(self, only_installed: bool) -> Result<DiffResponse, Status> {
        let mut previous = Vec::new();
        let (subject, plan) = match self.open_plan().filter(|_| !only_installed) {
            Some(plan) => {
                let is_moved = |other: &&Arc<Subscription>| {
                    other
                        .status
                        .as_ref()
                        .is_some_and(|status| plan.csvs().any(|csv| csv == status.current_csv))
                };
                for moved in self.view.subscriptions.iter().filter(is_moved) {
                    previous
                        .extend_from_slice(self.installed(moved).await.unwrap_or_default().steps());
                }
                (Subject::Plan, Arc::clone(&plan.object))
            }
            None => (
                Subject::Installed,
                Arc::new(
                    self.installed(&self.subscription)
                        .await
                        .map_err(Status::failed_precondition)?,
                ),
            ),
        };
        let install_plan = name(&*plan).to_owned();
        let diff = inspect::diff(
            &self.cluster,
            UNTRACKED,
            subject,
            plan,
            &imagined_plan(&self.view.namespace, previous),
        )
        .await;
        Ok(DiffResponse { install_plan, diff: Some(diff.map_err(status_of)?) })
    }

    async fn repair(self, caller: Caller, dry_run: bool) -> Result<RepairResponse, Status> {
        let (cluster, subscription) = (&*self.cluster, &*self.subscription);
        if subscription.is_uninstalling() {
            return Err(Status::failed_precondition("it is being uninstalled"));
        }
        if let Some(plan) = self.open_plan().filter(|plan| self.view.has_begun(plan)) {
            return Err(Status::failed_precondition(format!(
                "InstallPlan {} has begun and is not complete; let it finish first",
                plan.name()
            )));
        }
        let plan = self.installed(subscription).await.map_err(Status::failed_precondition)?;
        let outcome = inspect::repair(cluster, UNTRACKED, plan, dry_run).await;
        let what = match &outcome {
            Ok(restored) if restored.is_empty() => None,
            Ok(restored) => Some(format!("restored {}", restored.join(", "))),
            Err(_) => Some("may have restored some objects".to_owned()),
        };
        if let Some(what) = what.filter(|_| !dry_run) {
            cluster
                .guest
                .audit
                .record(
                    &caller,
                    "Repaired",
                    &format!(
                        "{what} for Subscription {}/{}",
                        self.view.namespace,
                        name(subscription)
                    ),
                )
                .await;
            cluster
                .event(
                    &subscription.object_ref(&()),
                    None,
                    EventType::Normal,
                    "Repaired",
                    &format!("towline repair {what}"),
                )
                .await;
        }
        Ok(RepairResponse { restored: outcome.map_err(status_of)? })
    }

    async fn check_rollback(self) -> Result<RollbackResponse, Status> {
        let (own, mut view) = (name(&*self.subscription), self.view.clone());
        let refuse = |cause: &str| {
            Status::failed_precondition(format!("Subscription {own} is not rolled back: {cause}"))
        };
        let Leaving { csv, version, staying } =
            rollback::leaving(&view, own).map_err(|cause| refuse(&cause))?;
        let (annotation, uid) = (
            rollback::annotation_with(&self.subscription, &version),
            self.subscription.uid().unwrap_or_default(),
        );
        if let Some(to) = staying {
            return Ok(RollbackResponse { from: csv, to, annotation, uid });
        }
        for imagined in view.subscriptions.iter_mut().filter(|other| other.name_any() == own) {
            Arc::make_mut(imagined)
                .annotations_mut()
                .insert(ROLLBACK_FROM_ANNOTATION.to_owned(), annotation.clone());
        }
        let wanted = rollback::of(&view, own)
            .ok_or_else(|| refuse("its annotation would name too many versions"))?;
        let target = wanted.target.map_err(|(_, cause)| refuse(&cause))?;
        rollbacks::check(&self.cluster, UNTRACKED, &view.namespace, &wanted.from, &target)
            .await
            .map_err(|refused| refuse(&refused.refusal.1))?;
        Ok(RollbackResponse { from: wanted.from, to: target.csv.name, annotation, uid })
    }

    async fn check_uninstall(self, request: UninstallRequest) -> Result<UninstallResponse, Status> {
        let mut imagined = Subscription::clone(&self.subscription);
        let refuse = |cause: &str| {
            Status::failed_precondition(format!(
                "Subscription {} is not uninstalled: {cause}",
                request.name
            ))
        };
        let declares = |claim: &&Claim| {
            claim.desired.state == DesiredState::Present
                && claim.desired.namespace.name == self.view.namespace
                && imagined.labels().contains_key(FLEET_SUBSCRIPTION_LABEL)
        };
        let owner = self
            .cluster
            .claims
            .untracked()
            .get(&imagined.spec.name)
            .and_then(|claims| Some(claims.iter().find(declares)?.template.name.clone()));
        if let Some(owner) = owner {
            return Err(refuse(&format!(
                "FleetSubscription {owner} would install it again. Give this guest an override with state: Absent, or deselect it first."
            )));
        }
        imagined.annotations_mut().extend(
            uninstall_annotations(&request).map(|(key, value)| (key.to_owned(), value.to_owned())),
        );
        let preview = async {
            Uninstall::new(&self.cluster, UNTRACKED, &self.view, &imagined)?.preview().await
        };
        preview.await.map_err(|Stop((_, cause))| refuse(&cause))
    }
}

/// In Towline's own cluster, the caller's RBAC should decide and the audit log should name the caller.
fn refuse_local_write(guest: &str, dry_run: bool) -> Result<(), Status> {
    if guest == LOCAL && !dry_run {
        return Err(Status::permission_denied(
            "in Towline's own cluster, ask for a dry run and then edit the Subscription with your own credentials",
        ));
    }
    Ok(())
}

fn status_of(problem: Problem) -> Status {
    if problem.is_refusal() {
        Status::failed_precondition(problem.message)
    } else {
        Status::aborted(problem.message)
    }
}
