//! Carries out approved InstallPlans.
//!
//! ```text
//! plan ─▶ sources ─▶ checks ─▶ start ─▶ CRDs ─▶ CSV ─▶ accounts ─▶ objects ─▶ roles ─▶ bindings ─▶ verify ─▶ status
//! ```
//!
//! - The plan of a rollback also leads olm-operator back to the earlier CSV, before it is `Complete`.
//! - Every write can be repeated, so an attempt may be cut off anywhere. Progress is saved once, at its end.
//! - Nothing is written until every check has passed.
//! - `Complete` means that every object was seen to exist after the last write.
//! - When the OperatorGroup names a ServiceAccount, only new CRDs and the package's own are written as Towline.

mod attempt;
mod checks;
mod crds;
pub(crate) mod inspect;
mod kinds;
mod labels;
mod lineage;
mod objects;
mod problem;
mod progress;
mod rollback;
mod shared;
mod sources;
mod write;

use std::sync::Arc;

use kube::ResourceExt;
use towline_controller::{Controller, Failure, Keys, ObjectKey, Outcome, Reads, Scope};
use towline_kube_types::olm::{InstallPlan, InstallPlanPhase, Subscription};
use towline_kube_types::reasons::{HoldReason, PlanReason};

use self::crds::Crds;
use self::progress::Progress;
pub(crate) use self::rollback::veto;
use crate::guest::Cluster;
use crate::guest::triggers::RetryTriggers;

struct Executor {
    cluster: Arc<Cluster>,
    crds: Crds,
    triggers: RetryTriggers,
}

/// Carries out one guest's plans until this future is dropped.
pub(crate) async fn run(cluster: Arc<Cluster>) {
    if cluster.guest.observing() {
        return std::future::pending().await;
    }
    let executor = Executor {
        cluster: Arc::clone(&cluster),
        crds: Crds::default(),
        triggers: RetryTriggers::default(),
    };
    tokio::join!(cluster.guest.run(Arc::new(executor)), labels::run(&cluster));
}

/// Whether a failed plan is tried again. One that no Subscription refers to is not, because it would undo later ones.
fn may_resume(cluster: &Cluster, read: &Reads, plan: &InstallPlan) -> bool {
    let ObjectKey { namespace, name } = ObjectKey::of(&plan.metadata);
    let refers_to_plan = move |subscription: &Subscription| {
        (*subscription.status.as_ref()?.install_plan_ref.as_ref()?.name.as_ref()? == name)
            .then_some(())
    };
    !plan.reason().is_some_and(PlanReason::is_terminal)
        && !cluster
            .subscriptions
            .pick(read, Scope::Namespace(&namespace), refers_to_plan)
            .is_empty()
}

/// Whether a plan was held for a Subscription that no longer wants it. Kubernetes does not delete one without owners.
fn is_abandoned(cluster: &Cluster, read: &Reads, plan: &InstallPlan) -> bool {
    let was_held = match plan.reason() {
        Some(PlanReason::Held(hold)) => hold != HoldReason::PolicyUnknown,
        reason => reason == Some(PlanReason::HeldBySubscription),
    };
    was_held && plan.owner_references().is_empty() && !may_resume(cluster, read, plan)
}

impl Controller for Executor {
    type Key = ObjectKey;
    type Inputs = Arc<InstallPlan>;
    const NAME: &'static str = "installplan";
    const WORKERS: usize = 64;

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.cluster.plans);
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Arc<InstallPlan>> {
        let plan = self.cluster.plans.get(read, &key.namespace, &key.name)?;
        let wanted = match plan.phase() {
            InstallPlanPhase::RequiresApproval => true,
            InstallPlanPhase::Installing => !is_abandoned(&self.cluster, read, &plan),
            InstallPlanPhase::Failed => may_resume(&self.cluster, read, &plan),
            _ => false,
        };
        let live = plan.metadata.deletion_timestamp.is_none();
        (wanted && live && plan.spec.approved && !plan.steps().is_empty()).then_some(plan)
    }

    async fn reconcile(
        &self,
        _: &ObjectKey,
        plan: Arc<InstallPlan>,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let mut progress = Progress::new(&self.cluster, read, plan);
        // Boxed, because the attempt's state is large.
        let outcome = Box::pin(attempt::carry_out(&self.crds, &mut progress)).await;
        for trigger in outcome.as_ref().err().into_iter().flat_map(|problem| &problem.triggers) {
            self.triggers.subscribe(&self.cluster.guest, read, trigger);
        }
        progress.finish(outcome.as_ref().err()).await?;
        match outcome {
            // A held plan needs no retry, because lifting the hold changes its inputs.
            Err(problem) if !matches!(problem.reason, PlanReason::Held(_)) => Err(problem.into()),
            _ => Ok(Outcome::Done),
        }
    }
}
