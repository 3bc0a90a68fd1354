//! A plan's status: what an attempt has done so far, and the writes that record it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use towline_controller::{Precondition, Reads};
use towline_kube_types::conditions::{Conditions, now};
use towline_kube_types::olm::{InstallPlan, InstallPlanPhase, InstallPlanStatus, StepStatus};
use towline_kube_types::reasons::PlanReason;
use towline_server::metrics;

use super::problem::{Problem, Severity};
use crate::guest::Cluster;
use crate::guest::api::ApiError;

pub(super) struct Progress<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) read: &'a Reads,
    /// The plan as the server last showed it.
    pub(super) plan: Arc<InstallPlan>,
    status: InstallPlanStatus,
}

impl<'a> Progress<'a> {
    pub(super) fn new(cluster: &'a Cluster, read: &'a Reads, plan: Arc<InstallPlan>) -> Self {
        Self { cluster, read, status: plan.status.clone().unwrap_or_default(), plan }
    }

    pub(super) fn is_done(&self, step: usize) -> bool {
        self.is_written(step) || self.status.plan[step].status == StepStatus::NotCreated
    }

    /// Whether the step's object was written, so that it has to exist.
    pub(super) fn is_written(&self, step: usize) -> bool {
        matches!(self.status.plan[step].status, StepStatus::Created | StepStatus::Present)
    }

    /// Whether any step may have changed the cluster.
    pub(super) fn has_written(&self) -> bool {
        use StepStatus::{Created, NotPresent, Present, WaitingForApi};
        let mut steps = self.status.plan.iter();
        steps.any(|step| matches!(step.status, Created | Present | NotPresent | WaitingForApi))
    }

    pub(super) fn has_started(&self) -> bool {
        self.status.start_time.is_some()
    }

    /// Clears the start time of a plan that has written nothing. OLM sets it at a plan's first error.
    pub(super) fn undo_start(&mut self) {
        self.status.start_time = None;
    }

    pub(super) fn run_as(&mut self, account: Option<ObjectReference>) {
        self.status.attenuated_service_account_ref = account;
    }

    /// Notes how trying a step ended. `None` is a failure, which leaves its status as it was.
    pub(super) fn tried(&mut self, step: usize, status: Option<StepStatus>) {
        let outcome = match &status {
            Some(StepStatus::Created) => "created",
            Some(StepStatus::Present) => "present",
            Some(StepStatus::WaitingForApi) => "waiting",
            _ => "failed",
        };
        metrics::PLAN_STEPS.increment(&[("outcome", outcome)]);
        if let Some(status) = status {
            self.set(step, status);
        }
    }

    pub(super) fn set(&mut self, step: usize, status: StepStatus) {
        let step = &mut self.status.plan[step];
        if step.status != status {
            tracing::info!(
                plan = self.plan.metadata.name,
                namespace = self.plan.metadata.namespace,
                resource_version = self.plan.metadata.resource_version,
                kind = step.resource.kind,
                name = step.resource.name,
                from = %step.status,
                to = %status,
                "step"
            );
            step.status = status;
        }
    }

    /// Marks the point after which the plan may have written something.
    ///
    /// A first install that nothing has held needs no such mark in advance, and saves the request.
    pub(super) async fn start(&mut self, upgrade: bool) -> Result<(), Problem> {
        if self.status.start_time.is_some() {
            return Ok(());
        }
        let fresh =
            self.status.phase == InstallPlanPhase::Installing && self.status.conditions.is_empty();
        let before = self.status.clone();
        self.status.start_time = Some(now());
        if fresh && !upgrade {
            return Ok(());
        }
        self.status.phase = InstallPlanPhase::Installing;
        self.status.conditions.retain(|condition| condition.type_ != "Installed");
        self.status.message.clear();
        self.save().await.inspect_err(|_| self.status = before)
    }

    pub(super) async fn finish(&mut self, problem: Option<&Problem>) -> Result<(), Problem> {
        self.status.phase = match problem.map(|problem| problem.severity) {
            None => InstallPlanPhase::Complete,
            Some(Severity::Pending | Severity::Waiting) => InstallPlanPhase::Installing,
            Some(Severity::Failed | Severity::Final) => InstallPlanPhase::Failed,
        };
        let (reason, message) =
            problem.map_or(("", ""), |problem| (problem.reason.as_str(), &problem.message));
        message.clone_into(&mut self.status.message);
        let mut conditions = Conditions::after(&self.status.conditions, None);
        conditions.set("Installed", Some(problem.is_none()), reason, message);
        self.status.conditions = conditions.finish_with_others(|_| true);
        self.save().await
    }

    async fn save(&mut self) -> Result<(), Problem> {
        if self.plan.status.as_ref() == Some(&self.status) {
            return Ok(());
        }
        // The write does not depend on the resourceVersion, because olm-operator labels plans while they run.
        let same_phase = Precondition::Field("/status/phase", self.plan.phase().as_str());
        let unsaved = |cause: String| {
            Problem::new(
                Severity::Waiting,
                PlanReason::StatusNotSaved,
                format_args!("cannot save the plan's status: {cause}"),
            )
        };
        let written =
            self.cluster.plans.set_status(self.read, &self.plan, &self.status, same_phase).await;
        // The server's message could quote a step, and an inline step may be a Secret.
        let written = written.map_err(|error| unsaved(ApiError::from(error).without_values()))?;
        let plan = written.ok_or_else(|| unsaved("it has been deleted".into()))?;
        tracing::info!(
            plan = plan.metadata.name,
            namespace = plan.metadata.namespace,
            resource_version = plan.metadata.resource_version,
            from = %self.plan.phase(),
            to = %plan.phase(),
            "saved a plan's status"
        );
        self.plan = plan;
        Ok(())
    }
}
