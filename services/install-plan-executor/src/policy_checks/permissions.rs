//! Finds the permissions that a waiting plan would gain, for the policies that have such an upgrade approved by hand.

use std::sync::Arc;

use towline_controller::{
    Controller, Failure, Keys, ObjectKey, Outcome, Precondition, Reads, Scope,
};
use towline_kube_types::olm::{Approval, InstallPlan, Subscription};
use towline_kube_types::reasons::PlanReason;

use crate::guest::Cluster;
use crate::install_plans::inspect;

/// A condition names no more than this many.
const MAX_NAMED: usize = 10;

pub(super) struct NewPermissions(pub(super) Arc<Cluster>);

impl Controller for NewPermissions {
    type Key = ObjectKey;
    type Inputs = Arc<InstallPlan>;
    const NAME: &'static str = "permissions";

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.0.plans);
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Arc<InstallPlan>> {
        let plan = self.0.plans.get(&read.with_status(), &key.namespace, &key.name)?;
        // One that was approved without asking, before the policy said so, is checked too while it is held.
        let is_held = matches!(plan.reason(), Some(PlanReason::Held(_)))
            && plan.status.as_ref()?.start_time.is_none();
        let is_open = !plan.spec.approved || (plan.spec.approval == Approval::Automatic && is_held);
        if !is_open || plan.steps().is_empty() || plan.rolls_back().is_some() {
            return None;
        }
        let (rules, csvs) =
            (self.0.policy.rules(read), plan.spec.cluster_service_version_names.clone());
        let is_approved = plan.spec.approved;
        let concerned = move |own: &Subscription| {
            let upgrades = || {
                own.status.as_ref().is_some_and(|status| {
                    !status.installed_csv.is_empty() && csvs.contains(&status.current_csv)
                })
            };
            (!is_approved || upgrades()).then(|| own.spec.name.clone())
        };
        let packages = self.0.subscriptions.pick(read, Scope::Namespace(&key.namespace), concerned);
        packages
            .iter()
            .any(|package| rules.holding_new_permissions(package).is_some())
            .then_some(plan)
    }

    async fn reconcile(
        &self,
        key: &ObjectKey,
        plan: Arc<InstallPlan>,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let gained = Box::pin(inspect::gained_permissions(&self.0, read, Arc::clone(&plan))).await;
        if plan.spec.approved && gained.as_ref().is_ok_and(|gained| !gained.is_empty()) {
            // The next pass makes it again, to wait for approval.
            self.0.plans.delete(&plan, Precondition::ResourceVersion).await?;
        }
        let named = gained.clone().map_err(|problem| problem.message).map(|mut lines| {
            if lines.len() > MAX_NAMED {
                lines.truncate(MAX_NAMED);
                lines.push("and more, which towline diff lists".to_owned());
            }
            lines
        });
        self.0
            .observe(&key.namespace, |seen| drop(seen.permissions.insert(key.name.clone(), named)));
        Ok(gained.map(|_| Outcome::Done)?)
    }

    fn forget(&self, key: &ObjectKey) {
        self.0.observe(&key.namespace, |seen| drop(seen.permissions.remove(&key.name)));
    }
}
