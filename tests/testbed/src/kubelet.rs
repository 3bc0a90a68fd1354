//! Stands in for the kubelet and the Deployment controller, on a control plane that has no node.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::Api;
use crate::wait::RUNTIME;

const RETRY: Duration = Duration::from_millis(250);

/// Gives each operator's Deployment the status of one whose pods are ready, until it is dropped. It runs no pod.
pub struct FakeKubelet(JoinHandle<()>);

impl FakeKubelet {
    /// The phase to which the pods should bring their CSV. With `Installing` they are never ready, and with `Failed`
    /// they pass their progress deadline. It is an annotation of the Deployment or of its pod template, which has
    /// those of the CSV.
    pub const PHASE: &str = "test.towline.dev/phase";

    /// Starts it on any cluster. A [`ControlPlane`](crate::ControlPlane) has one already.
    pub fn start(api: &Api) -> Self {
        Self(RUNTIME.spawn(run(api.client())))
    }
}

impl Drop for FakeKubelet {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn run(client: Client) {
    let owned = watcher::Config::default().labels("olm.owner");
    let changes = watcher(kube::Api::<Deployment>::all(client.clone()), owned).applied_objects();
    let follow = async |change: watcher::Result<Deployment>| match change {
        Ok(deployment) => report(&client, &deployment).await,
        Err(_) => sleep(RETRY).await,
    };
    changes.for_each_concurrent(4, follow).await;
}

async fn report(client: &Client, deployment: &Deployment) {
    // A change of annotations counts as a new generation too.
    let seen = deployment.status.as_ref().and_then(|status| status.observed_generation);
    if seen == deployment.metadata.generation {
        return;
    }
    let namespace = deployment.namespace().unwrap_or_default();
    let beside = kube::Api::<Deployment>::namespaced(client.clone(), &namespace);
    let version = json!({"resourceVersion": deployment.metadata.resource_version});
    let patch = Patch::Merge(json!({"metadata": version, "status": status(deployment)}));
    loop {
        match beside.patch_status(&deployment.name_any(), &PatchParams::default(), &patch).await {
            Ok(_) => return,
            // It has gone, or its next version is on its way.
            Err(kube::Error::Api(refusal)) if [404, 409].contains(&refusal.code) => return,
            Err(_) => sleep(RETRY).await,
        }
    }
}

fn status(deployment: &Deployment) -> Value {
    let template = deployment.spec.as_ref().and_then(|spec| spec.template.metadata.as_ref());
    let phase = std::iter::once(&deployment.metadata)
        .chain(template)
        .find_map(|metadata| metadata.annotations.as_ref()?.get(FakeKubelet::PHASE));
    let (ready, condition) = match phase.map(String::as_str) {
        Some("Installing") => (0, json!({"type": "Available", "status": "False"})),
        Some("Failed") => (
            0,
            json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}),
        ),
        _ => (1, json!({"type": "Available", "status": "True"})),
    };
    json!({
        "observedGeneration": deployment.metadata.generation, "replicas": 1, "updatedReplicas": 1,
        "readyReplicas": ready, "availableReplicas": ready, "conditions": [condition],
    })
}
