//! Watches a cluster for OLM's own catalog-operator.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use towline_resources::olm_workload::{self, OlmDeployment};

use super::verdict::{ManagedReason, Verdict};
use crate::{Guest, Store, Watch};

pub(super) struct Olm {
    pub(super) deployments: Store<OlmDeployment>,
    /// A Deployment stops counting a pod as soon as that begins to terminate.
    pub(super) pods: Store<Pod>,
}

impl Olm {
    pub(super) fn watch(guest: &Guest) -> Self {
        let pods = Watch::all().labels(olm_workload::POD_LABEL).fields(olm_workload::LIVE_PODS);
        let pods = pods.shape(|pod: &mut Pod| {
            pod.status = None;
            pod.spec.take().is_some_and(|spec| olm_workload::manages_own_cluster(&spec))
        });
        Self {
            deployments: guest.watch(Watch::all().name(olm_workload::NAME)),
            pods: guest.watch(pods),
        }
    }

    /// The verdict, if OLM runs.
    pub(super) fn objection(&self) -> Option<Verdict> {
        let namespace = self.deployments.list().into_iter().find_map(|deployment| {
            let namespace = deployment.namespace().unwrap_or_default();
            let runs = deployment.wants_pods() && deployment.manages_own_cluster()
                || !self.pods.in_namespace(&namespace).is_empty();
            runs.then_some(namespace)
        })?;
        let message = format!(
            "Towline only observes, because OLM's Deployment {namespace:.63}/{} has pods; scale it to zero to hand \
             the cluster to Towline",
            olm_workload::NAME
        );
        Some(Verdict::new(ManagedReason::OlmIsRunning, message))
    }
}
