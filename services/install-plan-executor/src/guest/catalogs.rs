//! One guest's catalogs, as catalog-registry-proxy streams them.
//!
//! A guest is handed a graph only after the stream has named its digest for that guest.

mod bundles;
mod graphs;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;
use towline_backoff::Backoff;
use towline_budget::Budget;
use towline_controller::{Reads, Tracked};
use towline_fleet::ManagedCluster;
use towline_proto::v1::catalogs_client::CatalogsClient;
use towline_proto::v1::{CatalogHealth, CatalogState, WatchCatalogsRequest};
use towline_resolver::{CatalogName, Content};
use towline_server::{Channel, trace};
use towline_subscriptions::catalog::{Health, Source};
use towline_weak_map::WeakMap;
use tracing::Instrument;

use self::graphs::{Loaded, SharedGraph, Unusable};

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const MAX_RETRY: Duration = Duration::from_secs(1);
/// How long the catalog service may be absent before Subscriptions are told.
const GRACE: Duration = Duration::from_secs(30);
/// The pauses before a graph that did not fit the budget is asked for again.
const OVER_BUDGET: Backoff =
    Backoff::new(Duration::from_secs(2), Duration::from_mins(1)).with_jitter(0.5);

/// The content that the guests of this process share. It is held for as long as one of them uses it.
#[derive(Default)]
pub(crate) struct SharedContent {
    graphs: WeakMap<String, SharedGraph>,
    bundles: WeakMap<String, towline_install_plan::Bundle>,
}

/// All of a guest's catalogs. A source that did not change keeps its allocation.
#[derive(Clone, Default)]
pub(crate) enum Sources {
    #[default]
    Awaited,
    /// The service has never answered. Once it has, its last answer stays in use through an outage.
    Unreachable(String),
    Known(Arc<BTreeMap<CatalogName, Arc<Source>>>),
}

pub(crate) struct Catalogs {
    guest: String,
    budget: Budget,
    client: CatalogsClient<Channel>,
    shared: Arc<SharedContent>,
    /// A scope is a namespace, or `None` for whether anything is known at all.
    pub(crate) sources: Tracked<Sources, Option<String>>,
    /// Why the catalog service has given no answer for longer than the grace period, if it has not.
    pub(crate) outage: Tracked<Option<String>>,
    recent: bundles::Recent,
}

impl Sources {
    pub(crate) fn get(&self, name: &CatalogName) -> Option<&Arc<Source>> {
        self.known()?.get(name)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.known().into_iter().flat_map(BTreeMap::values)
    }

    pub(crate) fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Arc<Source>> {
        let from = self.known().map(|all| all.range(CatalogName::new(namespace, "")..));
        let from = from.into_iter().flatten().map(|(_, source)| source);
        from.take_while(move |source| source.name.namespace == namespace)
    }

    fn known(&self) -> Option<&BTreeMap<CatalogName, Arc<Source>>> {
        if let Self::Known(all) = self { Some(all) } else { None }
    }
}

impl Catalogs {
    pub(crate) fn new(
        guest: &ManagedCluster,
        channel: Channel,
        shared: Arc<SharedContent>,
    ) -> Self {
        Self {
            guest: guest.id.clone(),
            budget: guest.budget().clone(),
            client: CatalogsClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES),
            shared,
            sources: Tracked::default(),
            outage: Tracked::default(),
            recent: bundles::Recent::default(),
        }
    }

    pub(crate) fn find(&self, read: &Reads, namespace: &str, name: &str) -> Option<Arc<Source>> {
        let name = CatalogName::new(namespace, name);
        self.sources
            .pick_in(read, &Some(namespace.to_owned()), move |sources| sources.get(&name).cloned())
    }

    /// Follows the guest's catalogs until this future is dropped.
    pub(crate) async fn run(&self) {
        let mut lost = Instant::now();
        let mut follower =
            Follower { catalogs: self, connection: 0, listed: Vec::new(), graphs: HashMap::new() };
        let mut backoff = Backoff::new(Duration::from_millis(25), MAX_RETRY);
        loop {
            let before = follower.connection;
            let Err(status) = follower.follow().await;
            if follower.connection != before {
                tracing::warn!(
                    guest = self.guest,
                    error = status.message(),
                    "lost the stream of catalogs"
                );
                backoff.reset();
                lost = Instant::now();
            }
            if lost.elapsed() >= GRACE && self.outage.untracked().is_none() {
                self.announce_outage(status.message());
            }
            sleep(backoff.fail()).await;
        }
    }

    /// Keeps the content of each catalog, but no longer calls it healthy.
    fn announce_outage(&self, cause: &str) {
        let error = format!("catalog-registry-proxy has not answered for {GRACE:?}: {cause}");
        self.outage.update(|outage| *outage = Some(error.clone()));
        self.sources.update_in(None, |sources| {
            let unknown = |source: &Arc<Source>| {
                let source = Source {
                    health: Health::Unknown,
                    error: error.clone(),
                    ..Source::clone(source)
                };
                (source.name.clone(), Arc::new(source))
            };
            let scopes: BTreeSet<_> =
                sources.all().map(|source| Some(source.name.namespace.clone())).collect();
            *sources = match sources {
                Sources::Known(_) => Sources::Known(Arc::new(sources.all().map(unknown).collect())),
                _ => Sources::Unreachable(cause.to_owned()),
            };
            scopes.into_iter().chain([None])
        });
    }
}

struct Follower<'a> {
    catalogs: &'a Catalogs,
    /// Counts the streams that have answered. A restarted service may repeat its epochs.
    connection: u64,
    listed: Vec<CatalogState>,
    /// By digest.
    graphs: HashMap<String, GraphState>,
}

struct GraphState {
    /// Its load ends when this is dropped.
    wanted: Arc<()>,
    /// `None` until the first load has ended.
    outcome: Option<Result<Loaded, Unusable>>,
    backoff: Backoff,
}

impl Follower<'_> {
    /// Graphs load concurrently, so that a large catalog delays no other.
    async fn follow(&mut self) -> Result<std::convert::Infallible, Status> {
        let catalogs = self.catalogs;
        let load = async |digest: String, wanted, pause: Option<Duration>| {
            futures::future::OptionFuture::from(pause.map(sleep)).await;
            (catalogs.load_graph(&digest, wanted).await, digest)
        };
        let request = WatchCatalogsRequest { guest: catalogs.guest.clone() };
        let mut stream = catalogs.client.clone().watch(request).await?.into_inner();
        let silent = |_| Status::unavailable("it has not listed the CatalogSources");
        let mut message = Some(timeout(GRACE, stream.message()).await.map_err(silent)?);
        let (connection, mut loads) = (self.connection + 1, FuturesUnordered::new());
        self.graphs.retain(|_, graph| matches!(graph.outcome, Some(Ok(_))));
        loop {
            if let Some(message) = message.take() {
                self.listed =
                    message?.ok_or_else(|| Status::unavailable("the stream ended"))?.catalogs;
                self.connection = connection;
                for CatalogState { digest, traceparent, .. } in &self.listed {
                    if digest.is_empty() || self.graphs.contains_key(digest) {
                        continue;
                    }
                    let graph =
                        GraphState { wanted: Arc::default(), outcome: None, backoff: OVER_BUDGET };
                    let span =
                        trace::follow(tracing::info_span!("load_graph", digest), traceparent);
                    loads.push(
                        load(digest.clone(), Arc::downgrade(&graph.wanted), None).instrument(span),
                    );
                    self.graphs.insert(digest.clone(), graph);
                }
            }
            self.publish();
            tokio::select! {
                next = stream.message() => message = Some(next),
                Some((outcome, digest)) = loads.next() => {
                    let Some((graph, outcome)) = self.graphs.get_mut(&digest).zip(outcome) else { continue };
                    if graph.outcome.insert(outcome).as_ref().is_err_and(|unusable| unusable.is_over_budget) {
                        let again = load(digest, Arc::downgrade(&graph.wanted), Some(graph.backoff.fail()));
                        loads.push(again.instrument(tracing::Span::none()));
                    }
                }
            }
        }
    }

    fn publish(&mut self) {
        if self.catalogs.outage.untracked().is_some() {
            self.catalogs.outage.update(|outage| *outage = None);
        }
        let old = self.catalogs.sources.untracked().clone();
        let sources: BTreeMap<_, _> = (self.listed.iter())
            .map(|state| {
                let name = CatalogName::new(&state.namespace, &state.name);
                let known = old.get(&name).filter(|known| known.uid == state.uid);
                (name.clone(), self.source(name, state, known))
            })
            .collect();
        // A restarted service lists its catalogs without digests at first, and then with the same ones.
        if self.listed.iter().all(|state| state.health() != CatalogHealth::Loading)
            || self.graphs.len() > 2 * self.listed.len()
        {
            let wanted: std::collections::HashSet<_> =
                self.listed.iter().map(|state| &state.digest).collect();
            self.graphs.retain(|digest, _| wanted.contains(digest));
        }
        let changed: Vec<_> =
            sources.values().filter(|source| old.get(&source.name) != Some(source)).collect();
        let traceparent = changed.iter().find_map(|source| source.traceparent.clone());
        let changed = changed
            .into_iter()
            .chain(old.all().filter(|source| !sources.contains_key(&source.name)));
        let mut scopes: BTreeSet<_> =
            changed.map(|source| Some(source.name.namespace.clone())).collect();
        scopes.extend(old.known().is_none().then_some(None));
        self.catalogs.sources.update_in(traceparent.as_deref(), |old| {
            *old = Sources::Known(Arc::new(sources));
            scopes
        });
    }

    fn source(
        &self,
        name: CatalogName,
        state: &CatalogState,
        known: Option<&Arc<Source>>,
    ) -> Arc<Source> {
        let mut health = match state.health() {
            CatalogHealth::Ready => Health::Ready,
            CatalogHealth::Failing | CatalogHealth::Invalid => Health::Failing,
            CatalogHealth::Loading | CatalogHealth::Unspecified => Health::Loading,
        };
        let (mut error, mut digest) = (state.error.clone(), String::new());
        let content = match self.graphs.get(&state.digest).map(|graph| &graph.outcome) {
            Some(Some(Ok(Loaded { index, .. }))) => {
                digest.clone_from(&state.digest);
                Content::Loaded(Arc::clone(index))
            }
            Some(None) => {
                if let Some(known) = known {
                    return Arc::clone(known);
                }
                health = Health::Loading;
                Content::Loading
            }
            Some(Some(Err(Unusable { message: unusable, .. }))) => {
                (health, error) = (Health::Failing, unusable.clone());
                Content::Unreadable(unusable.clone())
            }
            None if health == Health::Failing => Content::Unreadable(error.clone()),
            None => Content::Loading,
        };
        let source = Source {
            name,
            uid: state.uid.clone(),
            priority: state.priority,
            health,
            error,
            digest,
            content,
            epoch: (self.connection, state.epoch),
            traceparent: Some(state.traceparent.clone()).filter(|text| !text.is_empty()),
        };
        known.filter(|known| ***known == source).cloned().unwrap_or_else(|| Arc::new(source))
    }
}
