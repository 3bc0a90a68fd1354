//! Watches a cluster for one of OLM's own programs.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use towline_controller::{Store, UNTRACKED, Watch};
use towline_kube_types::olm_workload::{self, OlmDeployment};

use crate::ManagedCluster;
use crate::verdict::{ManagedReason, Verdict};

/// Tells whether one of OLM's programs runs in a cluster.
pub struct Olm {
    pub(super) deployments: Store<OlmDeployment>,
    /// A Deployment stops counting a pod as soon as that begins to terminate, and a pod can outlive its Deployment.
    pub(super) pods: Store<Pod>,
}

impl Olm {
    /// Watches for the program whose Deployment has this name.
    pub fn watch(guest: &ManagedCluster, name: &str) -> Self {
        let pods =
            Watch::all().labels(olm_workload::pod_label(name)).fields(olm_workload::LIVE_PODS);
        let pods = pods.shape(|pod: &mut Pod| {
            pod.status = None;
            pod.spec.take().is_some_and(|spec| olm_workload::manages_own_cluster(&spec))
        });
        Self { deployments: guest.watch(Watch::all().name(name)), pods: guest.watch(pods) }
    }

    /// Waits until it is known whether the program runs.
    pub async fn ready(&self) {
        tokio::join!(self.deployments.ready(), self.pods.ready());
    }

    /// Waits until [`Self::running`] gives something else than `known`.
    pub async fn until_other_than(&self, known: Option<&str>) {
        let (mut deployments, mut pods) = (self.deployments.changes(), self.pods.changes());
        while self.running().as_deref() == known {
            tokio::select! {
                _ = deployments.changed() => {}
                _ = pods.changed() => {}
            }
        }
    }

    /// If the program runs, this says where, and how to stop it.
    pub fn running(&self) -> Option<String> {
        let mut deployments = self.deployments.list(UNTRACKED).into_iter();
        if let Some(deployment) = deployments
            .find(|deployment| deployment.wants_pods() && deployment.manages_own_cluster())
        {
            return Some(format!(
                "OLM's Deployment {:.63}/{} has pods; scale it to zero to hand the cluster to Towline",
                deployment.namespace().unwrap_or_default(),
                deployment.name_any()
            ));
        }
        let pod = self.pods.list(UNTRACKED).into_iter().next()?;
        Some(format!(
            "OLM's pod {:.63}/{:.253} still runs; wait for it to end, or delete it and any ReplicaSet that owns it",
            pod.namespace().unwrap_or_default(),
            pod.name_any()
        ))
    }

    /// The verdict, if the program runs.
    pub(super) fn verdict(&self) -> Option<Verdict> {
        Some(Verdict::new(
            ManagedReason::OlmIsRunning,
            format!("Towline only observes, because {}", self.running()?),
        ))
    }
}
