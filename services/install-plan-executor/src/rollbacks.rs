//! Checks each rollback against the cluster before the pass makes its plan, and orders those that a policy asks for after
//! a failure.

use std::sync::Arc;

use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use serde_json::json;
use towline_catalog::Version;
use towline_controller::{Controller, Failure, Keys, ObjectKey, Outcome, Reads, Scope};
use towline_kube_types::olm::{ROLLBACK_FROM_ANNOTATION, ROLLS_BACK_ANNOTATION, Subscription};
use towline_kube_types::reasons::RollbackReason::{
    self, CheckFailed, NoPreviousBundle, NotUpgradeable, ObjectsRefused, RequirementsNotMet,
    UnsupportedChain,
};
use towline_kube_types::v1alpha1::RollbackCause;
use towline_subscriptions::catalog::FetchError;
use towline_subscriptions::observations::{RollbackCheck, RollbackRefusal};
use towline_subscriptions::rollback::{self, Rollback, Target};

use crate::guest::Cluster;
use crate::guest::api::{ApiError, Path};
use crate::guest::installed::{imagined_plan, read_steps};
use crate::guest::triggers::RetryTrigger;
use crate::guest::view::{unmet_requirements, view};
use crate::install_plans::{inspect, veto};

/// olm-operator follows the chain of a CSV with this label without end, and a rollback makes a brief cycle of it.
const CLUSTER_OPERATOR_LABEL: &str = "olm.clusteroperator.name";

struct Rollbacks(Arc<Cluster>);

enum Task {
    /// Annotates the Subscription, because its upgrade to this version has failed.
    Order(Arc<Subscription>, Version),
    Check(Box<Rollback>),
}

/// Why a rollback must not begin, and the changes that may end that.
pub(crate) struct Refused {
    pub(crate) refusal: RollbackRefusal,
    triggers: Vec<RetryTrigger>,
}

/// Runs until this future is dropped.
pub(crate) async fn run(cluster: &Arc<Cluster>) {
    if !cluster.guest.observing() {
        cluster.guest.run(Arc::new(Rollbacks(Arc::clone(cluster)))).await;
    }
}

impl Controller for Rollbacks {
    type Key = ObjectKey;
    type Inputs = Task;
    const NAME: &'static str = "rollback";

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.0.subscriptions);
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Task> {
        let cluster = &*self.0;
        let asked = |own: &Subscription| {
            Some((own.spec.name.clone(), own.annotations().contains_key(ROLLBACK_FROM_ANNOTATION)))
        };
        let (package, is_annotated) = cluster
            .subscriptions
            .pick(read, Scope::Object(&key.namespace, &key.name), asked)
            .pop()?;
        let rules = cluster.policy.rules(read);
        let [after_failure, after_ban] = [RollbackCause::Failed, RollbackCause::Banned]
            .map(|cause| rules.policies.iter().any(|policy| policy.rolls_back(&package, cause)));
        let failed = after_failure
            .then(|| cluster.policy.answers.pick(read, |answers| answers.failed.clone()));
        let mut failed = failed
            .iter()
            .flatten()
            .filter(|(own, _)| *own == package)
            .filter_map(|(_, version)| version.parse().ok())
            .peekable();
        if !is_annotated && !after_ban && failed.peek().is_none() {
            return None;
        }
        let view = view(cluster, read, &key.namespace)?;
        match failed.find(|version| rollback::has_failed_upgrade(&view, &key.name, version)) {
            Some(version) => Some(Task::Order(Arc::clone(view.subscription(&key.name)?), version)),
            None => rollback::of(&view, &key.name)
                .filter(|rollback| rollback.target.is_ok())
                .map(|rollback| Task::Check(rollback.into())),
        }
    }

    async fn reconcile(
        &self,
        key: &ObjectKey,
        task: Task,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let cluster = &*self.0;
        let rollback = match task {
            Task::Order(subscription, version) => {
                return order(cluster, &subscription, &version).await;
            }
            Task::Check(rollback) => rollback,
        };
        let Ok(target) = &rollback.target else { return Ok(Outcome::Done) };
        let refused =
            Box::pin(check(cluster, read, &key.namespace, &rollback.from, target)).await.err();
        let outcome = RollbackCheck {
            hop: rollback.hop(target),
            refusal: refused.as_ref().map(|refused| refused.refusal.clone()),
        };
        cluster
            .observe(&key.namespace, |seen| drop(seen.rollbacks.insert(key.name.clone(), outcome)));
        let Some(Refused { refusal: (reason, message), triggers }) = refused else {
            return Ok(Outcome::Done);
        };
        for trigger in &triggers {
            cluster.triggers.subscribe(&cluster.guest, read, trigger);
        }
        Err(Failure::retry(reason.as_str(), message))
    }

    fn forget(&self, key: &ObjectKey) {
        self.0.observe(&key.namespace, |seen| drop(seen.rollbacks.remove(&key.name)));
    }
}

async fn order(
    cluster: &Cluster,
    subscription: &Subscription,
    version: &Version,
) -> Result<Outcome, Failure> {
    let annotations =
        json!({ROLLBACK_FROM_ANNOTATION: rollback::annotation_with(subscription, version)});
    let change = json!({"metadata": {"resourceVersion": subscription.metadata.resource_version, "annotations": annotations}});
    cluster.subscriptions.patch(subscription, change).await?;
    let message =
        format!("the upgrade to {version} has failed, and an UpgradePolicy has it rolled back");
    cluster
        .event(&subscription.object_ref(&()), None, EventType::Warning, "RollbackOrdered", &message)
        .await;
    Ok(Outcome::Done)
}

/// Everything that a rollback needs of the cluster. It writes nothing.
pub(crate) async fn check(
    cluster: &Cluster,
    read: &Reads,
    namespace: &str,
    from: &str,
    target: &Target,
) -> Result<(), Refused> {
    let (api, to) = (cluster.api(), &target.csv.name);
    if let Some(unmet) = unmet_requirements(
        cluster,
        read,
        namespace,
        vec![from.to_owned()],
        Some(target.csv.clone()),
    )
    .await
    {
        return Err(refuse(
            RequirementsNotMet,
            format!("with {to} in its place, nothing would meet this: {unmet}"),
            None,
        ));
    }
    for csv in [from, to] {
        let metadata = api.metadata(&Path::csv(namespace, csv)).await?.unwrap_or_default();
        if !metadata["labels"][CLUSTER_OPERATOR_LABEL].is_null() {
            return Err(refuse(
                UnsupportedChain,
                format!(
                    "{csv} has the label {CLUSTER_OPERATOR_LABEL}, on which olm-operator could hang"
                ),
                None,
            ));
        }
    }
    if let Some((message, trigger)) = veto(cluster, namespace, from).await? {
        return Err(refuse(NotUpgradeable, message, Some(trigger)));
    }

    let steps = read_steps(cluster, read, namespace, &target.origin).await.map_err(|error| {
        let reason = if matches!(error, FetchError::Gone(_) | FetchError::Invalid(_)) {
            NoPreviousBundle
        } else {
            CheckFailed
        };
        refuse(reason, format!("the bundle {to} cannot be read: {error}"), None)
    })?;
    if let Some(step) = steps.iter().find(|step| step.resolving != *to) {
        return Err(refuse(
            NoPreviousBundle,
            format!("the bundle that was found for {to} holds {}", step.resolving),
            None,
        ));
    }
    let mut plan = imagined_plan(namespace, steps);
    plan.annotations_mut().insert(ROLLS_BACK_ANNOTATION.to_owned(), from.to_owned());
    inspect::check(cluster, read, plan).await.map_err(|problem| {
        let reason = if problem.is_refusal() { ObjectsRefused } else { CheckFailed };
        Refused { refusal: (reason, problem.message), triggers: problem.triggers }
    })
}

fn refuse(reason: RollbackReason, message: String, trigger: Option<RetryTrigger>) -> Refused {
    Refused { refusal: (reason, message), triggers: Vec::from_iter(trigger) }
}

impl From<ApiError> for Refused {
    fn from(error: ApiError) -> Self {
        refuse(CheckFailed, error.to_string(), None)
    }
}
