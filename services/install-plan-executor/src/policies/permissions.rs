//! Finds the permissions that a waiting plan would gain, for the policies that have such an upgrade approved by hand.

use std::sync::Arc;

use towline_controller::{Controller, Failure, Keys, ObjectKey, Outcome, Reads};
use towline_kube_types::olm::InstallPlan;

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
        if plan.spec.approved || plan.steps().is_empty() || plan.rolls_back().is_some() {
            return None;
        }
        let (rules, scope) =
            (self.0.policy.rules(read), towline_controller::Scope::Namespace(&key.namespace));
        let packages = self
            .0
            .subscriptions
            .pick(read, scope, |subscription| Some(subscription.spec.name.clone()));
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
        let gained = Box::pin(inspect::gained_permissions(&self.0, read, plan)).await;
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
