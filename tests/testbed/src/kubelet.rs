//! Stands in for the kubelet and the Deployment controller, on a control plane that has no node.

use std::time::Duration;

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, ResourceExt};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::Api;
use crate::wait::RUNTIME;

/// Gives each Deployment the status of one whose pods are ready, until it is dropped. It runs no pod.
pub struct FakeKubelet(JoinHandle<()>);

impl FakeKubelet {
    /// On a Deployment: its pods are not ready.
    pub const UNREADY: &str = "test.towline.dev/unready";

    /// Starts it on any cluster.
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
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", "Deployment"));
    let all = kube::Api::<DynamicObject>::all_with(client.clone(), &kind);
    let mut changes = watcher(all, watcher::Config::default()).applied_objects().boxed();
    while let Some(change) = changes.next().await {
        let Ok(deployment) = change else {
            tokio::time::sleep(Duration::from_millis(250)).await;
            continue;
        };
        // A change of annotations counts as a new generation too.
        let generation = json!(deployment.metadata.generation);
        if deployment.data["status"]["observedGeneration"] != generation {
            let is_ready = !deployment.annotations().contains_key(FakeKubelet::UNREADY);
            let (ready, available) = if is_ready { (1, "True") } else { (0, "False") };
            let status = json!({"status": {
                "observedGeneration": generation, "replicas": 1, "updatedReplicas": 1, "readyReplicas": ready,
                "availableReplicas": ready, "conditions": [{"type": "Available", "status": available}],
            }});
            let beside = kube::Api::<DynamicObject>::namespaced_with(
                client.clone(),
                &deployment.namespace().unwrap_or_default(),
                &kind,
            );
            // It may have been deleted meanwhile.
            let _ = beside
                .patch_status(
                    &deployment.name_any(),
                    &PatchParams::default(),
                    &Patch::Merge(status),
                )
                .await;
        }
    }
}
