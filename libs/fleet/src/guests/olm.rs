//! Tells whether one of OLM's programs runs in the namespace of a Guest that yields to it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use kube::core::PartialObjectMeta;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use towline_controller::{Informers, Scope, Store, UNTRACKED, Watch};
use towline_kube_types::olm_workload::{self, OlmDeployment};

pub(super) struct OlmWatch {
    /// The name of its Deployment.
    name: &'static str,
    informers: Arc<Informers>,
    deployments: Store<OlmDeployment>,
    /// By namespace, so that no right to other pods is needed.
    pods: Mutex<HashMap<String, Store<PartialObjectMeta<Pod>>>>,
    changed: Arc<Notify>,
}

impl OlmWatch {
    /// `changed` is notified whenever an answer may have changed.
    pub(super) fn start(
        name: &'static str,
        informers: Arc<Informers>,
        changed: Arc<Notify>,
    ) -> Self {
        let deployments = notifying(&informers, Watch::all().name(name), &changed);
        Self { name, informers, deployments, pods: Mutex::default(), changed }
    }

    /// Whether it runs or is meant to, or `None` until that is known. The first call for a namespace starts its watch.
    pub(super) fn runs(&self, namespace: &str) -> Option<bool> {
        let start = || {
            let pods = Watch::all().namespace(namespace).labels(olm_workload::pod_label(self.name));
            let pods = pods.fields(olm_workload::LIVE_PODS).metadata_keys(&[]);
            notifying(&self.informers, pods, &self.changed)
        };
        let pods = self.pods.lock().entry(namespace.to_owned()).or_insert_with(start).clone();
        (self.deployments.served(UNTRACKED) && pods.served(UNTRACKED)).then(|| {
            let deployment = self.deployments.get(UNTRACKED, namespace, self.name);
            deployment.is_some_and(|olm| olm.wants_pods())
                || !pods.pick(UNTRACKED, Scope::All, |_| Some(())).is_empty()
        })
    }

    /// Ends the watches of all other namespaces.
    pub(super) fn retain(&self, namespaces: &HashSet<String>) {
        self.pods.lock().retain(|namespace, _| namespaces.contains(namespace));
    }
}

fn notifying<K>(informers: &Informers, watch: Watch<K>, changed: &Arc<Notify>) -> Store<K>
where
    K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let (store, changed) = (informers.watch(watch), Arc::clone(changed));
    let mut ticks = store.changes();
    informers.tasks.spawn("the watch for OLM", async move {
        loop {
            changed.notify_one();
            if ticks.changed().await.is_err() {
                return;
            }
        }
    });
    store
}
