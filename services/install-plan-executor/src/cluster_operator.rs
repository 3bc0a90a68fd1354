//! Keeps the ClusterOperators by which OpenShift follows the parts of OLM through an upgrade.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::time::timeout;
use towline_budget::Degradation;
use towline_controller::{
    Controller, Failure, Keys, Outcome, Precondition, Reads, Store, Tracked, Watch,
};
use towline_fleet::ManagedCluster;
use towline_kube_types::conditions::Conditions;

use crate::guest::Cluster;
use crate::guest::catalogs::Sources;

const SYNC_LIMIT: Duration = Duration::from_mins(1);
pub(crate) const OLM_NAMESPACE: &str = "openshift-operator-lifecycle-manager";
const OLM_OPERAND: &str = "operator-lifecycle-manager";

#[derive(Clone, CustomResource, Debug, Deserialize, PartialEq, Serialize)]
#[kube(group = "config.openshift.io", version = "v1", kind = "ClusterOperator")]
#[kube(status = "Status", derive = "PartialEq", schema = "disabled")]
struct Spec {}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    versions: Vec<Value>,
    related_objects: Value,
    #[serde(flatten)]
    other: Map<String, Value>,
}

struct ClusterOperatorController<F> {
    name: String,
    /// The OpenShift release to report. It is empty if none is known.
    release: String,
    operators: Store<ClusterOperator>,
    seen: F,
}

/// What has been seen of the work on the cluster.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Seen {
    /// Whether operators can be installed. It is `None` just after a start, when that is not known yet.
    pub(crate) available: Option<Result<(), Degradation>>,
    pub(crate) degraded: Option<Degradation>,
    /// What keeps the cluster from its next minor release.
    pub(crate) blocker: Option<Degradation>,
}

/// Keeps the catalog operator's ClusterOperator, if the guest has one.
pub(crate) async fn run(cluster: &Cluster) {
    let guest = &cluster.guest;
    let Some(wanted) = guest.cluster_operator.clone().filter(|_| !guest.observing()) else {
        return;
    };
    let seen = Arc::new(Tracked::<Seen>::default());
    let shown = Arc::clone(&seen);
    let keep = keep(guest, wanted.name, wanted.version, move |read| shown.pick(read, Seen::clone));
    tokio::join!(follow(cluster, &seen), keep);
}

/// Keeps a ClusterOperator at `release`. Nothing is written while `seen` gives its default.
pub(crate) async fn keep(
    guest: &ManagedCluster,
    name: String,
    release: String,
    seen: impl Fn(&Reads) -> Seen + Send + Sync + 'static,
) {
    let operators = guest.watch(Watch::all().name(&name).metadata_keys(&[]));
    guest.run(Arc::new(ClusterOperatorController { name, release, operators, seen })).await;
}

/// Keeps `seen` current with the caches, the catalog service and the guest's degradations.
async fn follow(cluster: &Cluster, seen: &Tracked<Seen>) {
    let degraded =
        cluster.guest.degradations.follow(|first| seen.update(|seen| seen.degraded = first));
    let failing = |reason: &str, message| Degradation { reason: reason.to_owned(), message };
    let available = async {
        if timeout(SYNC_LIMIT, cluster.ready()).await.is_err() {
            let message = format!(
                "OLM's kinds have not been listed within {SYNC_LIMIT:?}; towline status says why"
            );
            seen.update(|seen| seen.available = Some(Err(failing("CachesNotSynced", message))));
            cluster.ready().await;
        }
        let (mut sources, mut outage) =
            (cluster.catalogs.sources.watch_untracked(), cluster.catalogs.outage.watch_untracked());
        let _ = sources.wait_for(|sources| !matches!(sources, Sources::Awaited)).await;
        loop {
            let cause = outage
                .borrow_and_update()
                .clone()
                .map(|cause| failing("CatalogServiceUnreachable", cause));
            seen.update(|seen| seen.available = Some(cause.map_or(Ok(()), Err)));
            let _ = outage.changed().await;
        }
    };
    tokio::join!(degraded, available);
}

impl<F: Fn(&Reads) -> Seen + Send + Sync + 'static> Controller for ClusterOperatorController<F> {
    type Key = String;
    type Inputs = (Option<Arc<ClusterOperator>>, Seen);
    const NAME: &'static str = "clusteroperator";

    fn keys(&self, keys: &mut Keys<String>) {
        keys.always(self.name.clone());
    }

    fn inputs(&self, name: &String, read: &Reads) -> Option<Self::Inputs> {
        let seen = (self.seen)(read);
        (self.operators.served(read) && seen != Seen::default())
            .then(|| (self.operators.get(&read.children(), "", name), seen))
    }

    async fn reconcile(
        &self,
        name: &String,
        (found, seen): Self::Inputs,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let mut operator = match found {
            Some(operator) => operator,
            None => self.operators.create(&json!(ClusterOperator::new(name, Spec {}))).await?,
        };
        // OpenShift expects an operator to be seen Progressing when its version moves.
        let old = operator.status.as_ref().and_then(|status| status.version("operator"));
        // A release counts as reached only once it has been seen to work.
        let release = if seen.available == Some(Ok(())) { &*self.release } else { "" };
        let moves = !release.is_empty() && old.is_some_and(|old| old != release);
        for progressing in [moves, false] {
            let status =
                operator.status.clone().unwrap_or_default().next(release, progressing, &seen);
            let written =
                self.operators.set_status(read, &operator, &status, Precondition::ResourceVersion);
            operator = written.await?.unwrap_or(operator);
        }
        Ok(Outcome::Done)
    }
}

impl Status {
    fn version(&self, operand: &str) -> Option<&str> {
        self.versions.iter().find(|entry| entry["name"] == operand)?["version"].as_str()
    }

    /// Changes only what is wrong, so that taking over from OLM writes nothing.
    fn next(mut self, release: &str, progressing: bool, seen: &Seen) -> Self {
        let mut conditions = Conditions::after(&self.conditions, None);
        // Work that is degraded from its very start is being restarted after a failure.
        let unavailable = seen
            .available
            .as_ref()
            .map_or(seen.degraded.as_ref(), |available| available.as_ref().err());
        // Each row has a condition, its status when all is well, and what is wrong.
        for (type_, holds, cause) in [
            ("Progressing", progressing, None),
            ("Degraded", false, seen.degraded.as_ref().or(unavailable)),
            ("Available", true, unavailable),
            ("Upgradeable", true, seen.blocker.as_ref()),
        ] {
            match cause {
                Some(Degradation { reason, message }) => {
                    conditions.set(type_, Some(!holds), reason, message)
                }
                None if type_ == "Available" && seen.available.is_none() => {
                    _ = conditions.keep(type_)
                }
                None if conditions.keep_if(type_, holds) => {}
                None => conditions.set(
                    type_,
                    Some(holds),
                    "AsExpected",
                    "Towline serves in place of OLM",
                ),
            }
        }
        self.conditions = conditions.finish_with_others(|_| true);
        if !release.is_empty() && self.version("operator") != Some(release) {
            let olm = self.version(OLM_OPERAND).unwrap_or(env!("CARGO_PKG_VERSION"));
            self.versions = vec![
                json!({"name": "operator", "version": release}),
                json!({"name": OLM_OPERAND, "version": olm}),
            ];
        }
        if self.related_objects.is_null() {
            let all = |resource| json!({"group": "operators.coreos.com", "resource": resource, "namespace": OLM_NAMESPACE, "name": ""});
            let namespace = json!({"group": "", "resource": "namespaces", "name": OLM_NAMESPACE});
            self.related_objects = json!([namespace, all("subscriptions"), all("installplans")]);
        }
        self
    }
}
