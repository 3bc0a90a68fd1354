//! Carries out approved InstallPlans.
//!
//! ```text
//! plan ─▶ sources ─▶ checks ─▶ start ─▶ CRDs ─▶ CSV ─▶ accounts ─▶ objects ─▶ roles ─▶ bindings ─▶ verify ─▶ status
//! ```
//!
//! - Every write can be repeated, so an attempt may be cut off anywhere. Progress is saved once, at its end.
//! - Nothing is written until every check has passed.
//! - `Complete` means that every object was seen to exist after the last write.
//! - When the OperatorGroup names a ServiceAccount, only new CRDs and the package's own are written as Towline.

mod api;
mod attempt;
mod checks;
mod crds;
mod kinds;
mod labels;
mod objects;
mod problem;
mod progress;
mod shared;
mod sources;
mod triggers;
mod write;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use kube::ResourceExt;
use towline_controller::{Controller, Failure, Fingerprint, Outcome, Queue};
use towline_install_plan::{CONTENT_CHANGED, SUPERSEDED};
use towline_kube_types::olm::{InstallPlan, InstallPlanPhase, Subscription};
use towline_subscriptions::options;
use towline_subscriptions::rules::{POLICY_UNKNOWN, is_hold};

use self::crds::Crds;
use self::problem::HELD_BY_SUBSCRIPTION;
use self::progress::Progress;
use self::triggers::RetryTriggers;
use crate::guest::Cluster;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Key {
    namespace: String,
    name: String,
}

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
    let queue = Queue::default();
    let notify = queue.clone();
    cluster.plans.on_change(move |plan| {
        notify.notify_traced(Key::of(plan), plan.annotations().get(crate::TRACEPARENT).cloned());
    });
    let (notify, plans) = (queue.clone(), cluster.plans.clone());
    let in_namespace = move |namespace: Option<String>| {
        notify_unfinished(&notify, &plans.in_namespace(&namespace.unwrap_or_default()));
    };
    let (for_groups, for_policies) = (in_namespace.clone(), in_namespace.clone());
    cluster.policy.on_change(move |namespace| for_policies(Some(namespace.to_owned())));
    cluster.groups.on_change(move |group| for_groups(group.namespace()));
    let for_subscriptions = in_namespace.clone();
    cluster
        .subscriptions
        .on_change(move |subscription| for_subscriptions(subscription.namespace()));
    cluster.csvs.on_change(move |csv| in_namespace(csv.namespace()));

    let triggers = RetryTriggers::new(Arc::clone(&cluster.guest), queue.clone());
    let executor = Executor { cluster: Arc::clone(&cluster), crds: Crds::default(), triggers };
    let mut catalogs = cluster.catalogs.subscribe();
    let follow_catalogs = async {
        while catalogs.changed().await.is_ok() {
            notify_unfinished(&queue, &cluster.plans.list());
        }
    };
    tokio::join!(
        cluster.guest.run(Arc::new(executor), queue.clone()),
        follow_catalogs,
        labels::run(&cluster)
    );
}

fn notify_unfinished(queue: &Queue<Key>, plans: &[Arc<InstallPlan>]) {
    for plan in plans.iter().filter(|plan| *plan.phase() != InstallPlanPhase::Complete) {
        queue.notify(Key::of(plan));
    }
}

fn plan_of(subscription: &Subscription) -> Option<&str> {
    subscription.status.as_ref()?.install_plan_ref.as_ref()?.name.as_deref()
}

impl Executor {
    /// The plan, if there is work to do on it.
    fn runnable(&self, key: &Key) -> Option<Arc<InstallPlan>> {
        let plan = self.cluster.plans.get(&key.namespace, &key.name)?;
        let wanted = match plan.phase() {
            InstallPlanPhase::RequiresApproval => true,
            InstallPlanPhase::Installing => !is_abandoned(&self.cluster, &plan),
            InstallPlanPhase::Failed => may_resume(&self.cluster, &plan),
            _ => false,
        };
        let live = plan.metadata.deletion_timestamp.is_none();
        (wanted && live && plan.spec.approved && !plan.steps().is_empty()).then_some(plan)
    }
}

/// A failed plan that no Subscription refers to must stay failed: nobody wants it, and it would undo later ones.
fn may_resume(cluster: &Cluster, plan: &InstallPlan) -> bool {
    let key = Key::of(plan);
    let reason = plan.installed_condition().map_or("", |condition| &condition.reason);
    let subscriptions = cluster.subscriptions.in_namespace(&key.namespace);
    let current = subscriptions.iter().any(|it| plan_of(it) == Some(&key.name));
    ![CONTENT_CHANGED, SUPERSEDED].contains(&reason) && current
}

/// Whether a plan was held for a Subscription that no longer wants it. Kubernetes does not delete one without owners.
fn is_abandoned(cluster: &Cluster, plan: &InstallPlan) -> bool {
    let reason = plan.installed_condition().map_or("", |condition| &condition.reason);
    let was_held = reason == HELD_BY_SUBSCRIPTION || (is_hold(reason) && reason != POLICY_UNKNOWN);
    was_held && plan.owner_references().is_empty() && !may_resume(cluster, plan)
}

impl Controller for Executor {
    type Key = Key;
    const NAME: &'static str = "installplan";
    const WORKERS: usize = 64;

    fn fingerprint(&self, key: &Key) -> Option<Fingerprint> {
        let plan = self.runnable(key)?;
        let mut fingerprint = Fingerprint::of(&plan.metadata, &[]).input(&self.triggers.fired(key));
        let policy = &self.cluster.policy;
        fingerprint = fingerprint.input(&(policy.rules().identity(), policy.epoch(&key.namespace)));
        for subscription in self.cluster.subscriptions.in_namespace(&key.namespace) {
            let options = options::inputs(&*subscription);
            if options.iter().any(|entries| !entries.is_empty()) {
                fingerprint = fingerprint.input(&(&subscription.spec.name, options));
            }
        }
        for group in self.cluster.groups.in_namespace(&key.namespace) {
            fingerprint = fingerprint.input(&options::inputs(&*group));
        }
        let mut catalogs = BTreeSet::new();
        let mut awaited = BTreeSet::new();
        for step in plan.steps() {
            let resource = &step.resource;
            fingerprint = fingerprint.input(&(&resource.kind, &resource.name, &resource.manifest));
            catalogs.insert((&resource.source_namespace, &resource.source_name));
            awaited.insert(&step.resolving);
        }
        for step in plan.steps().iter().filter(|step| step.resource.kind == "ClusterServiceVersion")
        {
            awaited.remove(&step.resource.name);
        }
        for csv in awaited {
            fingerprint =
                fingerprint.input(&self.cluster.csvs.get(&key.namespace, csv).map(|csv| csv.uid()));
        }
        for (namespace, name) in catalogs {
            let source = self.cluster.catalogs.find(namespace, name);
            fingerprint = fingerprint.input(&source.as_ref().map(|source| source.identity()));
        }
        Some(
            fingerprint
                .content(&checks::account(&self.cluster, &key.namespace).map_err(|it| it.message)),
        )
    }

    async fn reconcile(&self, key: &Key) -> Result<Outcome, Failure> {
        let Some(plan) = self.runnable(key) else { return Ok(Outcome::Done) };
        let mut progress = Progress::new(&self.cluster, plan);
        // Boxed, because the attempt's state is large.
        let outcome = Box::pin(attempt::carry_out(&self.cluster, &self.crds, &mut progress)).await;
        self.triggers.set(key, outcome.as_ref().err().map_or(&[], |problem| &problem.triggers));
        progress.finish(outcome.as_ref().err()).await?;
        match outcome {
            // A hold is no failure, and its end is an input.
            Err(problem) if !is_hold(problem.reason) => Err(problem.into()),
            _ => Ok(Outcome::Done),
        }
    }

    fn forget(&self, key: &Key) {
        self.triggers.forget(key);
    }
}

impl Key {
    fn of(plan: &InstallPlan) -> Self {
        Self { namespace: plan.namespace().unwrap_or_default(), name: plan.name_any() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
