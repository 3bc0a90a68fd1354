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
use crate::lease::membership::Standing;
use crate::lease::view::Share;
use crate::manager::claimant::{Claimant, Subject};
use crate::manager::record::Holder;
use crate::{Guest, LOCAL, ManagedReason, Verdict};

const RESTART_DELAY: Duration = Duration::from_secs(5);

/// What every tenure of a process is made from.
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
enum Post {
    Leader,
    Share,
    Guest(String),
}

/// A tenure is started afresh when its terms change.
#[derive(Clone, PartialEq)]
enum Terms {
    Leader,
    Share(Share),
    Guest(Assignment),
}

pub(crate) struct Coordinator {
    context: Arc<Context>,
    roster: Option<Arc<Roster>>,
    held: HashMap<Post, (Terms, CancellationToken)>,
    stopping: HashSet<Post>,
    tenures: JoinSet<Post>,
    lease: Option<watch::Receiver<Instant>>,
}

impl Coordinator {
    pub(crate) fn new(context: Arc<Context>, roster: Option<Arc<Roster>>) -> Self {
        Self {
            context,
            roster,
            held: HashMap::new(),
            stopping: HashSet::new(),
            tenures: JoinSet::new(),
            lease: None,
        }
    }

    /// Returns once `stop` has resolved and all work has ended.
    pub(crate) async fn run(
        mut self,
        mut standing: watch::Receiver<Option<Standing>>,
        stop: impl Future<Output = ()>,
    ) {
        let roster = self.roster.clone();
        let mut stop = std::pin::pin!(stop);
        loop {
            let now = standing.borrow_and_update().clone();
            self.adjust(now.as_ref());
            tokio::select! {
                () = &mut stop => break,
                _ = standing.changed() => {}
                Some(()) = futures::future::OptionFuture::from(roster.as_ref().map(|roster| roster.changed())) => {}
                Some(ended) = self.tenures.join_next() => {
                    let others = std::iter::from_fn(|| self.tenures.try_join_next());
                    for post in std::iter::once(ended).chain(others).flatten() {
                        self.stopping.remove(&post);
                    }
                }
            }
        }
        self.adjust(None);
        while self.tenures.join_next().await.is_some() {}
    }

    fn adjust(&mut self, standing: Option<&Standing>) {
        let mut wanted = standing.map(|standing| self.wanted(standing)).unwrap_or_default();
        let lease = standing.map(|standing| standing.valid_until.clone());
        let same_lease =
            self.lease.as_ref().zip(lease.as_ref()).is_some_and(|(old, new)| old.same_channel(new));
        self.lease = lease;
        self.held.retain(|post, (terms, stop)| {
            if same_lease && wanted.get(post) == Some(terms) {
                wanted.remove(post);
                return true;
            }
            stop.cancel();
            self.stopping.insert(post.clone());
            false
        });
        let Some(Standing { view, valid_until, yielded }) = standing else { return };
        if self.stopping.is_empty() {
            yielded.send_if_modified(|yielded| {
                std::mem::replace(yielded, view.share.rivals.clone()) != *yielded
            });
        }
        for (post, terms) in wanted.into_iter().filter(|(post, _)| !self.stopping.contains(post)) {
            let stop = CancellationToken::new();
            self.held.insert(post.clone(), (terms.clone(), stop.clone()));
            let (context, roster, lease) =
                (Arc::clone(&self.context), self.roster.clone(), valid_until.clone());
            self.tenures.spawn(async move {
                match (terms, roster) {
                    (Terms::Guest(assignment), Some(roster)) => {
                        roster.hold(&context, &assignment, &lease, &stop).await
                    }
                    (Terms::Share(share), _) => context.hold_home(Some(share), lease, &stop).await,
                    _ => context.hold_home(None, lease, &stop).await,
                }
                post
            });
        }
    }

    fn wanted(&self, Standing { view, .. }: &Standing) -> BTreeMap<Post, Terms> {
        let Context { settings, duties, .. } = &*self.context;
        let mut wanted = BTreeMap::new();
        if view.leader && !(settings.fleet && duties.as_leader.is_empty()) {
            wanted.insert(Post::Leader, Terms::Leader);
        }
        if view.active && settings.fleet {
            if !duties.each_share.is_empty() {
                wanted.insert(Post::Share, Terms::Share(view.share.clone()));
            }
            let guests = self.roster.iter().flat_map(|roster| roster.assignments());
            let mine = guests.filter(|guest| view.share.holds(&guest.id));
            wanted.extend(mine.map(|guest| (Post::Guest(guest.id.clone()), Terms::Guest(guest))));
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
    ) -> Option<Arc<Guest>> {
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
        let guest = Guest {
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
    guest: Arc<Guest>,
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
