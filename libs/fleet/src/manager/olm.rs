//! Watches a cluster for OLM's own catalog-operator.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use towline_controller::{Store, UNTRACKED, Watch};
use towline_kube_types::olm_workload::{self, OlmDeployment};

use crate::ManagedCluster;
use crate::verdict::{ManagedReason, Verdict};

pub(super) struct Olm {
    pub(super) deployments: Store<OlmDeployment>,
    /// A Deployment stops counting a pod as soon as that begins to terminate, and a pod can outlive its Deployment.
    pub(super) pods: Store<Pod>,
}

impl Olm {
    pub(super) fn watch(guest: &ManagedCluster) -> Self {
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
    pub(super) fn verdict(&self) -> Option<Verdict> {
        let mut deployments = self.deployments.list(UNTRACKED).into_iter();
        let message = if let Some(deployment) = deployments
            .find(|deployment| deployment.wants_pods() && deployment.manages_own_cluster())
        {
            format!(
                "Towline only observes, because OLM's Deployment {:.63}/{} has pods; scale it to zero to hand \
                 the cluster to Towline",
                deployment.namespace().unwrap_or_default(),
                olm_workload::NAME
            )
        } else {
            let pod = self.pods.list(UNTRACKED).into_iter().next()?;
            format!(
                "Towline only observes, because OLM's pod {:.63}/{:.253} still runs; wait for it to end, or delete \
                 it and any ReplicaSet that owns it",
                pod.namespace().unwrap_or_default(),
                pod.name_any()
            )
        };
        Some(Verdict::new(ManagedReason::OlmIsRunning, message))
    }
}
