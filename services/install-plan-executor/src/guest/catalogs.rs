//! One guest's catalogs, as catalog-registry-proxy streams them.
//!
//! A snapshot's graph is downloaded and indexed once, however many guests and catalogs have it. A
//! guest is handed a graph only after the stream has named its digest for that guest.

mod bundles;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status};
use towline_backoff::Backoff;
use towline_catalog::Graph;
use towline_controller::{Reads, Tracked};
use towline_proto::v1::catalogs_client::CatalogsClient;
use towline_proto::v1::{CatalogHealth, CatalogState, GetGraphRequest, WatchCatalogsRequest};
use towline_resolver::{CatalogName, Content, Index};
use towline_server::{Channel, trace};
use towline_subscriptions::catalog::{Health, Source};
use towline_weak_map::WeakMap;
use tracing::Instrument;

const MAX_GRAPH_BYTES: usize = 256 << 20;
const MAX_MESSAGE_BYTES: usize = 16 << 20;
const GRAPH_TIME_LIMIT: Duration = Duration::from_mins(1);
const MAX_RETRY: Duration = Duration::from_secs(1);
/// How long the catalog service may be absent at the start before Subscriptions are told.
const STARTUP_GRACE: Duration = Duration::from_secs(30);

type SharedGraph = OnceCell<Arc<Index>>;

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
    client: CatalogsClient<Channel>,
    shared: Arc<SharedContent>,
    /// A scope is a namespace, or `None` for whether anything is known at all.
    pub(crate) sources: Tracked<Sources, Option<String>>,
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
    pub(crate) fn new(guest: &str, channel: Channel, shared: Arc<SharedContent>) -> Self {
        Self {
            guest: guest.to_owned(),
            client: CatalogsClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES),
            shared,
            sources: Tracked::default(),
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
        let started = Instant::now();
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
            }
            if started.elapsed() > STARTUP_GRACE
                && matches!(*self.sources.untracked(), Sources::Awaited)
            {
                self.sources.update_in(None, |sources| {
                    *sources = Sources::Unreachable(status.message().to_owned());
                    [None]
                });
            }
            sleep(backoff.fail()).await;
        }
    }

    async fn download(&self, digest: &str) -> Result<Arc<Index>, Status> {
        let request = GetGraphRequest { guest: self.guest.clone(), digest: digest.to_owned() };
        let mut stream = self.client.clone().get_graph(request).await?.into_inner();
        let mut bytes = Vec::new();
        while let Some(piece) = stream.message().await? {
            if bytes.len() + piece.data.len() > MAX_GRAPH_BYTES {
                return Err(Status::data_loss(format!(
                    "its graph exceeds {} MiB",
                    MAX_GRAPH_BYTES >> 20
                )));
            }
            bytes.extend_from_slice(&piece.data);
        }
        let index =
            tokio::task::spawn_blocking(move || Graph::decode(&bytes).map(Index::new)).await;
        let index = index.map_err(|error| Status::internal(error.to_string()))?;
        index.map(Arc::new).map_err(|error| Status::data_loss(error.to_string()))
    }

    /// Fills a shared graph, unless another guest does so first. Only content that is unusable is an error.
    async fn load(&self, digest: &str, shared: Weak<SharedGraph>) -> Result<(), String> {
        while let Some(shared) = shared.upgrade() {
            match timeout(GRAPH_TIME_LIMIT, shared.get_or_try_init(|| self.download(digest))).await
            {
                Ok(Ok(_)) => break,
                Ok(Err(status)) if status.code() == Code::DataLoss => {
                    return Err(status.message().to_owned());
                }
                Ok(Err(status)) => {
                    tracing::debug!(digest, error = status.message(), "cannot download a graph")
                }
                Err(_) => tracing::warn!(digest, "a graph did not arrive in time"),
            }
            drop(shared);
            sleep(MAX_RETRY).await;
        }
        Ok(())
    }
}

struct Follower<'a> {
    catalogs: &'a Catalogs,
    /// Counts the streams that have answered. A restarted service may repeat its epochs.
    connection: u64,
    listed: Vec<CatalogState>,
    /// By digest: a graph that is loaded or on its way, or why it is unusable.
    graphs: HashMap<String, Result<Arc<SharedGraph>, String>>,
}

impl Follower<'_> {
    /// Graphs load concurrently, so that a large catalog delays no other.
    async fn follow(&mut self) -> Result<std::convert::Infallible, Status> {
        let catalogs = self.catalogs;
        let request = WatchCatalogsRequest { guest: catalogs.guest.clone() };
        let mut stream = catalogs.client.clone().watch(request).await?.into_inner();
        let connection = self.connection + 1;
        let mut loads = FuturesUnordered::new();
        self.graphs.retain(|_, shared| shared.as_ref().is_ok_and(|shared| shared.initialized()));
        loop {
            tokio::select! {
                message = stream.message() => {
                    self.listed = message?.ok_or_else(|| Status::unavailable("the stream ended"))?.catalogs;
                    self.connection = connection;
                    for CatalogState { digest, traceparent, .. } in &self.listed {
                        if digest.is_empty() || self.graphs.contains_key(digest) {
                            continue;
                        }
                        let shared = catalogs.shared.graphs.get_or_insert_with(digest.clone(), SharedGraph::new);
                        let span = trace::follow(tracing::info_span!("load_graph", digest), traceparent);
                        let (name, weak) = (digest.clone(), Arc::downgrade(&shared));
                        loads.push(async move { (catalogs.load(&name, weak).await, name) }.instrument(span));
                        self.graphs.insert(digest.clone(), Ok(shared));
                    }
                }
                Some((outcome, digest)) = loads.next() => {
                    if let Err(error) = outcome {
                        self.graphs.insert(digest, Err(error));
                    }
                }
            }
            self.publish();
        }
    }

    fn publish(&mut self) {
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
        let content = match self
            .graphs
            .get(&state.digest)
            .map(|shared| shared.as_ref().map(|shared| shared.get()))
        {
            Some(Ok(Some(index))) => {
                digest.clone_from(&state.digest);
                Content::Loaded(Arc::clone(index))
            }
            Some(Ok(None)) => {
                if let Some(known) = known {
                    return Arc::clone(known);
                }
                health = Health::Loading;
                Content::Loading
            }
            Some(Err(unusable)) => {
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
