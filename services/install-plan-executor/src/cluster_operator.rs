//! Keeps the ClusterOperator by which OpenShift follows the catalog operator through an upgrade.

use std::sync::Arc;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use towline_controller::{Controller, Failure, Fingerprint, Outcome, Queue, Store, Watch};
use towline_fleet::ManagedCluster;
use towline_kube_types::v1alpha1::ClusterOperatorSpec;

const OLM_NAMESPACE: &str = "openshift-operator-lifecycle-manager";
const OLM_OPERAND: &str = "operator-lifecycle-manager";

struct ClusterOperatorController {
    wanted: ClusterOperatorSpec,
    kind: ApiResource,
    api: Api<DynamicObject>,
    operators: Store<DynamicObject>,
}

pub(crate) async fn run(guest: Arc<ManagedCluster>) {
    let Some(wanted) = guest.cluster_operator.clone().filter(|_| !guest.observing()) else {
        return;
    };
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
        "config.openshift.io",
        "v1",
        "ClusterOperator",
    ));
    let operators = guest.watch(Watch::of(kind.clone()).name(&wanted.name));
    let (queue, name, mut changes) = (Queue::default(), wanted.name.clone(), operators.changes());
    let controller = ClusterOperatorController {
        wanted,
        api: Api::all_with(guest.client.clone(), &kind),
        kind,
        operators,
    };
    let follow = async {
        loop {
            queue.notify(name.clone());
            let _ = changes.changed().await;
        }
    };
    tokio::join!(guest.run(Arc::new(controller), queue.clone()), follow);
}

impl ClusterOperatorController {
    async fn write(
        &self,
        operator: &DynamicObject,
        status: Value,
    ) -> Result<DynamicObject, Failure> {
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": operator.resource_version()}, "status": status}),
        );
        Ok(self.api.patch_status(&self.wanted.name, &PatchParams::default(), &patch).await?)
    }
}

impl Controller for ClusterOperatorController {
    type Key = String;
    const NAME: &'static str = "clusteroperator";

    fn fingerprint(&self, name: &String) -> Option<Fingerprint> {
        let live = self.operators.get("", name);
        let settled = live.is_some_and(|live| {
            live.data["status"] == status(&live.data["status"], &self.wanted.version, false)
        });
        self.operators.served().then(|| Fingerprint::default().child(&settled))
    }

    async fn reconcile(&self, name: &String) -> Result<Outcome, Failure> {
        let mut operator = match self.operators.get("", name) {
            Some(operator) => Arc::unwrap_or_clone(operator),
            None => {
                self.api
                    .create(
                        &PostParams::default(),
                        &DynamicObject::new(name, &self.kind).data(json!({"spec": {}})),
                    )
                    .await?
            }
        };
        // OpenShift expects an operator to be seen Progressing when its version moves.
        let moves = version(&operator.data["status"], "operator")
            .is_some_and(|old| *old != self.wanted.version);
        for progressing in [moves && !self.wanted.version.is_empty(), false] {
            let next = status(&operator.data["status"], &self.wanted.version, progressing);
            if next != operator.data["status"] {
                operator = self.write(&operator, next).await?;
            }
        }
        self.operators.observe(operator);
        Ok(Outcome::Done)
    }
}

fn find<'a>(list: &'a Value, field: &str, value: &str) -> Option<&'a Value> {
    list.as_array()?.iter().find(|item| item[field] == value)
}

fn version<'a>(status: &'a Value, operand: &str) -> Option<&'a Value> {
    find(&status["versions"], "name", operand).map(|entry| &entry["version"])
}

/// `old`, changed only where it is wrong, so that taking over from OLM writes nothing.
fn status(old: &Value, release: &str, progressing: bool) -> Value {
    let mut status = if old.is_object() { old.clone() } else { json!({}) };
    let conditions = [
        ("Progressing", progressing),
        ("Degraded", false),
        ("Available", true),
        ("Upgradeable", true),
    ];
    let conditions = conditions.map(|(kind, on)| {
        let value = if on { "True" } else { "False" };
        find(&old["conditions"], "type", kind).filter(|old| old["status"] == value).cloned().unwrap_or_else(|| {
            let now = format!("{:.0}", jiff::Timestamp::now());
            json!({"type": kind, "status": value, "reason": "AsExpected", "message": "Towline serves as the catalog operator", "lastTransitionTime": now})
        })
    });
    if !conditions
        .iter()
        .all(|one| old["conditions"].as_array().is_some_and(|old| old.contains(one)))
    {
        status["conditions"] = json!(conditions);
    }
    if !release.is_empty() && version(old, "operator").is_none_or(|old| old != release) {
        let olm =
            version(old, OLM_OPERAND).cloned().unwrap_or_else(|| env!("CARGO_PKG_VERSION").into());
        status["versions"] = json!([{"name": "operator", "version": release}, {"name": OLM_OPERAND, "version": olm}]);
    }
    if old["relatedObjects"].is_null() {
        let all = |resource| json!({"group": "operators.coreos.com", "resource": resource, "namespace": OLM_NAMESPACE, "name": ""});
        let namespace = json!({"group": "", "resource": "namespaces", "name": OLM_NAMESPACE});
        status["relatedObjects"] = json!([namespace, all("subscriptions"), all("installplans")]);
    }
    status
}
