//! Starts and stops work as this replica's standing and the list of Guests change.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use opentelemetry::KeyValue;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use towline_controller::Gate;
use towline_kube_types::v1alpha1::ClusterOperatorSpec;
use towline_proxy_dialer::Dialer;
use towline_server::settings::Common;
use tracing::Instrument;

use crate::api::fence::Fence;
use crate::api::transport::Link;
use crate::guests::{Assignment, Roster};
use crate::host::{Duties, Work};
use crate::lease::membership::MemberState;
use crate::lease::view::Share;
use crate::manager::claimant::{Claimant, Subject};
use crate::manager::record::Holder;
use crate::{LOCAL, ManagedCluster, ManagedReason, Verdict};

const RESTART_DELAY: Duration = Duration::from_secs(5);

/// What every worker of a process is made from.
pub(crate) struct Context {
    pub(crate) settings: Common,
    /// The process and its replica, for the user agent.
    pub(crate) who: String,
    pub(crate) home: Link,
    pub(crate) gate: Gate,
    pub(crate) catalog_dialer: Dialer,
    pub(crate) web_dialer: Dialer,
    pub(crate) duties: Duties,
    pub(crate) probes_tunnels: bool,
    /// Without a fleet, why the cluster is not written to. It is published in this replica's Lease, and as a gauge.
    pub(crate) unmanaged: watch::Sender<Option<Verdict>>,
}

/// Ordered, so that all services take up the guests in the same order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum WorkerId {
    Leader,
    Share,
    ManagedCluster(String),
}

/// A worker is started afresh when its configuration changes.
#[derive(Clone, PartialEq)]
enum WorkerConfig {
    Leader,
    Share(Share),
    ManagedCluster(Assignment),
}

pub(crate) struct Coordinator {
    context: Arc<Context>,
    roster: Option<Arc<Roster>>,
    held: HashMap<WorkerId, (WorkerConfig, CancellationToken)>,
    stopping: HashSet<WorkerId>,
    workers: JoinSet<WorkerId>,
    lease: Option<watch::Receiver<Instant>>,
}

impl Coordinator {
    pub(crate) fn new(context: Arc<Context>, roster: Option<Arc<Roster>>) -> Self {
        Self {
            context,
            roster,
            held: HashMap::new(),
            stopping: HashSet::new(),
            workers: JoinSet::new(),
            lease: None,
        }
    }

    /// Returns once `stop` has resolved and all work has ended.
    pub(crate) async fn run(
        mut self,
        mut member_state: watch::Receiver<Option<MemberState>>,
        stop: impl Future<Output = ()>,
    ) {
        let roster = self.roster.clone();
        let mut stop = std::pin::pin!(stop);
        loop {
            let now = member_state.borrow_and_update().clone();
            self.adjust(now.as_ref());
            tokio::select! {
                () = &mut stop => break,
                _ = member_state.changed() => {}
                Some(()) = futures::future::OptionFuture::from(roster.as_ref().map(|roster| roster.changed())) => {}
                Some(ended) = self.workers.join_next() => {
                    let others = std::iter::from_fn(|| self.workers.try_join_next());
                    for worker_id in std::iter::once(ended).chain(others).flatten() {
                        self.stopping.remove(&worker_id);
                    }
                }
            }
        }
        self.adjust(None);
        while self.workers.join_next().await.is_some() {}
    }

    fn adjust(&mut self, member_state: Option<&MemberState>) {
        let mut wanted =
            member_state.map(|member_state| self.wanted(member_state)).unwrap_or_default();
        let lease = member_state.map(|member_state| member_state.valid_until.clone());
        let same_lease =
            self.lease.as_ref().zip(lease.as_ref()).is_some_and(|(old, new)| old.same_channel(new));
        self.lease = lease;
        self.held.retain(|worker_id, (config, stop)| {
            if same_lease && wanted.get(worker_id) == Some(config) {
                wanted.remove(worker_id);
                return true;
            }
            stop.cancel();
            self.stopping.insert(worker_id.clone());
            false
        });
        let Some(MemberState { view, valid_until, yielded }) = member_state else { return };
        if self.stopping.is_empty() {
            yielded.send_if_modified(|yielded| {
                std::mem::replace(yielded, view.share.rivals.clone()) != *yielded
            });
        }
        for (worker_id, config) in
            wanted.into_iter().filter(|(worker_id, _)| !self.stopping.contains(worker_id))
        {
            let stop = CancellationToken::new();
            self.held.insert(worker_id.clone(), (config.clone(), stop.clone()));
            let (context, roster, lease) =
                (Arc::clone(&self.context), self.roster.clone(), valid_until.clone());
            self.workers.spawn(async move {
                match (config, roster) {
                    (WorkerConfig::ManagedCluster(assignment), Some(roster)) => {
                        roster.hold(&context, &assignment, &lease, &stop).await
                    }
                    (WorkerConfig::Share(share), _) => {
                        context.hold_home(Some(share), lease, &stop).await
                    }
                    _ => context.hold_home(None, lease, &stop).await,
                }
                worker_id
            });
        }
    }

    fn wanted(&self, MemberState { view, .. }: &MemberState) -> BTreeMap<WorkerId, WorkerConfig> {
        let Context { settings, duties, .. } = &*self.context;
        let mut wanted = BTreeMap::new();
        if view.leader && !(settings.fleet && duties.as_leader.is_empty()) {
            wanted.insert(WorkerId::Leader, WorkerConfig::Leader);
        }
        if view.active && settings.fleet {
            if !duties.each_share.is_empty() {
                wanted.insert(WorkerId::Share, WorkerConfig::Share(view.share.clone()));
            }
            let guests = self.roster.iter().flat_map(|roster| roster.assignments());
            let mine = guests.filter(|guest| view.share.holds(&guest.id));
            wanted.extend(mine.map(|guest| {
                (WorkerId::ManagedCluster(guest.id.clone()), WorkerConfig::ManagedCluster(guest))
            }));
        }
        wanted
    }
}

impl Context {
    /// Publishes [`Self::unmanaged`] as a gauge.
    pub(crate) fn observe_unmanaged(&self) {
        let unmanaged = self.unmanaged.subscribe();
        opentelemetry::global::meter("towline")
            .u64_observable_gauge("towline_cluster_unmanaged")
            .with_description(
                "1 while an installation for one cluster does not manage it, by reason.",
            )
            .with_callback(move |gauge| {
                if let Some(verdict) = &*unmanaged.borrow() {
                    gauge.observe(1, &[KeyValue::new("reason", verdict.reason.as_str())]);
                }
            })
            .build();
    }

    /// Works on the cluster of our own kubeconfig.
    async fn hold_home(
        &self,
        share: Option<Share>,
        lease: watch::Receiver<Instant>,
        stop: &CancellationToken,
    ) {
        let Duties { each_guest, each_share, as_leader } = &self.duties;
        if !self.settings.fleet {
            let own_kinds = [&each_share[..], as_leader].concat();
            tokio::join!(
                self.manage_home(Subject::Operators, each_guest, &lease, stop),
                self.manage_home(Subject::OwnKinds, &own_kinds, &lease, stop)
            );
            return;
        }
        let work = if share.is_some() { each_share } else { as_leader };
        if let Some(guest) = self.home_guest(share, Fence::new(lease, false), stop).await {
            serve(guest, work, stop.cancelled()).await;
        }
    }

    /// Runs `work` on the one cluster, and starts it afresh whenever another manager comes or goes.
    async fn manage_home(
        &self,
        subject: Subject,
        work: &[Work],
        lease: &watch::Receiver<Instant>,
        stop: &CancellationToken,
    ) {
        let claimant = Claimant {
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
        let mut observing = false;
        while !work.is_empty()
            && let Some(guest) =
                self.home_guest(None, Fence::unconfirmed(lease.clone(), observing), stop).await
        {
            let turned = claimant.follow(&guest, |verdict| publish(Some(verdict)));
            let until = Box::pin(stop.run_until_cancelled(turned));
            let verdict = serve(Arc::clone(&guest), work, until).await;
            publish(verdict.as_ref());
            let Some(verdict) = verdict else { return };
            observing = verdict.only_observes();
        }
    }

    /// The cluster of our own kubeconfig, behind `fence`. `None` if told to stop first.
    async fn home_guest(
        &self,
        share: Option<Share>,
        fence: Fence,
        stop: &CancellationToken,
    ) -> Option<Arc<ManagedCluster>> {
        let link = self.home.fenced(fence);
        // It reads the kubeconfig's files again, and one may be in the middle of a rotation.
        let client = loop {
            match link.client() {
                Ok(client) => break client,
                Err(error) => {
                    tracing::error!(error = format!("{error:#}"), "cannot use the kubeconfig")
                }
            }
            stop.run_until_cancelled(tokio::time::sleep(RESTART_DELAY)).await?;
        };
        let guest = ManagedCluster {
            id: LOCAL.to_owned(),
            client,
            dialer: self.catalog_dialer.clone(),
            registry_dialer: self.web_dialer.clone(),
            global_catalog_namespace: self.settings.namespace.clone(),
            cluster_operator: self.settings.cluster_operator.clone().map(|name| {
                ClusterOperatorSpec {
                    name,
                    version: std::env::var("RELEASE_VERSION").unwrap_or_default(),
                }
            }),
            link,
            gate: self.gate.clone(),
            share,
            facts: Arc::default(),
            released: CancellationToken::new(),
        };
        Some(Arc::new(guest))
    }
}

/// Runs `work` on a guest `until` told to stop. When it returns, no write is in flight and none will follow.
pub(crate) async fn serve<T>(
    guest: Arc<ManagedCluster>,
    work: &[Work],
    until: impl Future<Output = T>,
) -> T {
    tracing::info!(guest = guest.id, observing = guest.observing(), "holding a guest");
    let mut tasks = JoinSet::new();
    for work in work {
        let span = tracing::debug_span!(parent: None, "guest", guest = guest.id);
        let (work, guest) = (Arc::clone(work), Arc::clone(&guest));
        let task = async move {
            while AssertUnwindSafe(work(Arc::clone(&guest))).catch_unwind().await.is_err() {
                tracing::error!(
                    guest = guest.id,
                    "a controller panicked, and will be started again"
                );
                tokio::time::sleep(RESTART_DELAY).await;
            }
        };
        tasks.spawn(task.instrument(span));
    }
    let outcome = until.await;
    if let Some(fence) = &guest.link.fence {
        fence.close().await;
    }
    guest.released.cancel();
    tasks.shutdown().await;
    tracing::info!(guest = guest.id, "released a guest");
    outcome
}
