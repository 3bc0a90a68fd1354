//! A worker runs the services' work on one cluster, for as long as this replica holds that cluster.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use towline_budget::{Budget, Degradations, Replica};
use towline_controller::{Fence, Gate, Informers, Link};
use towline_kube_types::v1alpha1::ClusterOperatorSpec;
use towline_proxy_dialer::Dialer;
use towline_server::Tasks;
use towline_server::settings::Common;

use crate::host::{RegisteredWork, Work};
use crate::manager::candidate::{Candidate, Subject};
use crate::manager::record::Holder;
use crate::share::Share;
use crate::supervisor::Supervisor;
use crate::{Audit, LOCAL, ManagedCluster, ManagedReason, PerGuest, RunOperators, Verdict};

pub(crate) const RESTART_DELAY: Duration = Duration::from_secs(5);

/// What every worker of a process is made from.
pub(crate) struct Context {
    pub(crate) settings: Common,
    /// The process and its replica, for the user agent.
    pub(crate) agent: String,
    pub(crate) local: Link,
    /// A client of `local`, for what belongs to no worker.
    pub(crate) client: kube::Client,
    pub(crate) gate: Gate,
    pub(crate) catalog_dialer: Dialer,
    pub(crate) web_dialer: Dialer,
    pub(crate) registered: RegisteredWork,
    pub(crate) probes_tunnels: bool,
    pub(crate) totals: Arc<Replica>,
    /// The budgets of a fleet's guests, for their gauge.
    pub(crate) budgets: Arc<PerGuest<Budget>>,
    /// Those of this replica and of its own cluster. Each guest of a fleet has its own.
    pub(crate) degradations: Degradations,
    /// Without a fleet, why the cluster is not written to. It is published in this replica's Lease.
    pub(crate) unmanaged: watch::Sender<Option<Verdict>>,
}

impl Context {
    /// Works on the cluster of our own kubeconfig.
    pub(crate) async fn run_local(
        &self,
        share: Option<Share>,
        lease: watch::Receiver<Instant>,
        stop: &CancellationToken,
    ) {
        let RegisteredWork { each_guest, each_share, as_leader } = &self.registered;
        if !self.settings.fleet {
            let own_kinds = [&each_share[..], as_leader].concat();
            tokio::join!(
                self.manage_local(Subject::Operators, each_guest, &lease, stop),
                self.manage_local(Subject::OwnKinds, &own_kinds, &lease, stop)
            );
            return;
        }
        let work = if share.is_some() { each_share } else { as_leader };
        let mut supervisor = Supervisor::new(Budget::default(), self.degradations.clone());
        while let Some(guest) = self
            .local_cluster(share.clone(), Fence::new(lease.clone(), false), &supervisor, stop)
            .await
            && let Err(pause) = supervisor.serve(&guest, work, stop.cancelled()).await
        {
            drop(guest);
            stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    /// Runs `work` on the one cluster, and starts it afresh whenever another manager comes or goes.
    async fn manage_local(
        &self,
        subject: Subject,
        work: &[Work],
        lease: &watch::Receiver<Instant>,
        stop: &CancellationToken,
    ) {
        let candidate = Candidate {
            holder: Holder::Cluster { namespace: self.settings.lease_namespace().to_owned() },
            subject,
            management: None,
            lease,
            lease_duration: self.settings.lease.duration,
        };
        let publish = |verdict: Option<&Verdict>| {
            let new = verdict.filter(|verdict| verdict.reason != ManagedReason::Managing).cloned();
            let changed = subject == Subject::Operators
                && self
                    .unmanaged
                    .send_if_modified(|old| std::mem::replace(old, new.clone()) != new);
            if let Some(Verdict { reason, message }) = new.filter(|_| changed) {
                tracing::warn!(
                    reason = reason.as_str(),
                    cause = message,
                    "the cluster is not managed"
                );
            }
        };
        let budget = match subject {
            Subject::Operators => Budget::of_sole_cluster(&self.totals, self.degradations.clone()),
            Subject::OwnKinds => Budget::default(),
        };
        let (mut observing, mut supervisor) =
            (false, Supervisor::new(budget, self.degradations.clone()));
        while !work.is_empty()
            && let Some(guest) = self
                .local_cluster(
                    None,
                    Fence::unconfirmed(lease.clone(), observing),
                    &supervisor,
                    stop,
                )
                .await
        {
            let next_verdict = candidate.follow(&guest, |verdict| publish(Some(verdict)));
            let until = Box::pin(stop.run_until_cancelled(next_verdict));
            let verdict = match supervisor.serve(&guest, work, until).await {
                Ok(verdict) => verdict,
                Err(pause) => {
                    drop(guest);
                    stop.run_until_cancelled(sleep(pause)).await;
                    continue;
                }
            };
            publish(verdict.as_ref());
            let Some(verdict) = verdict else { return };
            observing = verdict.only_observes();
        }
    }

    /// The cluster of our own kubeconfig, behind `fence`. `None` if told to stop first.
    async fn local_cluster(
        &self,
        share: Option<Share>,
        fence: Fence,
        supervisor: &Supervisor,
        stop: &CancellationToken,
    ) -> Option<Arc<ManagedCluster>> {
        if stop.is_cancelled() {
            return None;
        }
        let link = self.local.fenced(fence);
        // It reads the kubeconfig's files again, and one may be in the middle of a rotation.
        let client = loop {
            match link.client() {
                Ok(client) => break client,
                Err(error) => {
                    tracing::error!(error = format!("{error:#}"), "cannot use the kubeconfig")
                }
            }
            stop.run_until_cancelled(sleep(RESTART_DELAY)).await?;
        };
        let version = std::env::var("RELEASE_VERSION").unwrap_or_default();
        let cluster_operator = |name| ClusterOperatorSpec { name, version };
        let guest = ManagedCluster {
            id: LOCAL.to_owned(),
            object: None,
            informers: Informers::new(
                &link,
                client.clone(),
                LOCAL,
                Tasks::new(supervisor.budget.clone()),
            ),
            client,
            dialer: self.catalog_dialer.clone(),
            registry_dialer: self.web_dialer.clone(),
            global_catalog_namespace: self.settings.namespace.clone(),
            cluster_operator: self.settings.cluster_operator.clone().map(cluster_operator),
            run_operators: if self.settings.run_operators {
                RunOperators::Yes
            } else {
                RunOperators::No
            },
            audit: Audit { guest: LOCAL.to_owned(), object: None },
            degradations: supervisor.degradations.clone(),
            link,
            gate: self.gate.clone(),
            share,
            facts: Arc::default(),
        };
        Some(Arc::new(guest))
    }
}
