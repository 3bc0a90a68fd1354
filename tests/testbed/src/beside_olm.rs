//! For the few tests of Towline without `--run-operators`, which write by hand what `olm-operator` would.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::{Cluster, ControlPlane, Namespace, text};

const CSV: &str = "ClusterServiceVersion";
/// The setting `run_operators`, as a variable.
pub(crate) const RUN_OPERATORS: &str = "TOWLINE_RUN_OPERATORS";

/// Makes a [`Towline`](crate::Towline) leave CSVs and OperatorGroups to somebody else.
pub fn beside_olm(command: &mut Command) {
    command.env(RUN_OPERATORS, "false");
}

/// Like [`shared`](crate::shared), for tests that write the statuses of CSVs themselves.
pub fn by_hand() -> &'static Cluster {
    static BY_HAND: LazyLock<Cluster> =
        LazyLock::new(|| Cluster::on(ControlPlane::start(), beside_olm));
    &BY_HAND
}

impl Namespace {
    /// Gives the OperatorGroup `group` the status that its spec leads to.
    #[track_caller]
    pub fn with_group_status(self) -> Self {
        let group = self.get("OperatorGroup", "group");
        let account = group["spec"]["serviceAccountName"].as_str().map(|name| {
            let uid = self.get("ServiceAccount", name)["metadata"]["uid"].take();
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "namespace": self.name, "name": name, "uid": uid})
        });
        let status = json!({
            "namespaces": group["spec"]["targetNamespaces"], "serviceAccountRef": account,
            "lastUpdated": group["metadata"]["creationTimestamp"],
        });
        self.patch_status("OperatorGroup", "group", status);
        self
    }

    /// Waits for the plan of `csv`, calls that CSV `Succeeded`, and deletes the one that it replaces.
    #[track_caller]
    pub fn mark_installed(&self, subscription: &str, csv: &str) {
        self.wait_plan(csv, "Complete");
        let running = self.patch_status(CSV, csv, json!({"phase": "Succeeded"}));
        match text(&running, "/spec/replaces") {
            "" => {}
            replaced => self.delete(CSV, replaced),
        }
        self.wait_installed(subscription, csv);
    }
}

/// A Deployment of OLM's beside a hosted control plane. Each of its pods requests this much memory.
pub fn olm_workload(name: &str, image: &str, replicas: u32, mebibytes: u32) -> Value {
    let (labels, requests) = (json!({"app": name}), json!({"memory": format!("{mebibytes}Mi")}));
    let pod = json!({"containers": [{"name": "registry", "image": image, "resources": {"requests": requests}}]});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}
