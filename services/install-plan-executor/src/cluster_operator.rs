//! Keeps the ClusterOperator by which OpenShift follows the catalog operator through an upgrade.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use towline_controller::{Controller, Failure, Keys, Outcome, Precondition, Reads, Store, Watch};
use towline_fleet::ManagedCluster;
use towline_kube_types::conditions::Conditions;

const OLM_NAMESPACE: &str = "openshift-operator-lifecycle-manager";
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

struct ClusterOperatorController {
    name: String,
    /// The OpenShift release to report. It is empty if none is known.
    release: String,
    operators: Store<ClusterOperator>,
}

pub(crate) async fn run(guest: Arc<ManagedCluster>) {
    if let Some(wanted) = guest.cluster_operator.clone().filter(|_| !guest.observing()) {
        let operators = guest.watch(Watch::all().name(&wanted.name).metadata_keys(&[]));
        guest
            .run(Arc::new(ClusterOperatorController {
                name: wanted.name,
                release: wanted.version,
                operators,
            }))
            .await;
    }
}

impl Controller for ClusterOperatorController {
    type Key = String;
    type Inputs = Option<Arc<ClusterOperator>>;
    const NAME: &'static str = "clusteroperator";

    fn keys(&self, keys: &mut Keys<String>) {
        keys.always(self.name.clone());
    }

    fn inputs(&self, name: &String, read: &Reads) -> Option<Self::Inputs> {
        self.operators.served(read).then(|| self.operators.get(&read.children(), "", name))
    }

    async fn reconcile(
        &self,
        name: &String,
        found: Self::Inputs,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let mut operator = match found {
            Some(operator) => operator,
            None => self.operators.create(&json!(ClusterOperator::new(name, Spec {}))).await?,
        };
        // OpenShift expects an operator to be seen Progressing when its version moves.
        let old = operator.status.as_ref().and_then(|status| status.version("operator"));
        let moves = !self.release.is_empty() && old.is_some_and(|old| old != self.release);
        for progressing in [moves, false] {
            let status =
                operator.status.clone().unwrap_or_default().next(&self.release, progressing);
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
    fn next(mut self, release: &str, progressing: bool) -> Self {
        let mut conditions = Conditions::after(&self.conditions, None);
        for (type_, holds) in [
            ("Progressing", progressing),
            ("Degraded", false),
            ("Available", true),
            ("Upgradeable", true),
        ] {
            if !conditions.keep_if(type_, holds) {
                conditions.set(
                    type_,
                    Some(holds),
                    "AsExpected",
                    "Towline serves as the catalog operator",
                );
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
