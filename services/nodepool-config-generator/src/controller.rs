//! The controller that keeps a NodeConfig for each NodePool.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::json;
use tokio::time::Instant;
use towline_controller::{
    Controller, Failure, Keys, Outcome, Precondition, Reads, Store, Tracked, UNTRACKED, Watch,
};
use towline_fleet::{LOCAL, ManagedCluster, PerGuest};
use towline_kube_types::v1alpha1::{NodeConfig, NodeConfigMode, NodeConfigSpec};
use towline_node_config::janitor::Pool;
use towline_node_config::publish::{LastPublished, Published};
use towline_node_config::{
    Error, Inputs, Kind, Name, Objects, Operator, Parser, Resolved, resolve,
};

use crate::api::{Reader, mirror_resources, mirror_rules};
use crate::cache::ObjectCache;
use crate::registries::{LookupKey, Registries, Seen, TAG_LIFE};
use crate::secrets::{PendingDeletions, Secrets};
use crate::status::{self, Problem, Publication};

/// What outlives each run of the controller.
pub(crate) struct Shared {
    pub(crate) operator: Operator,
    pub(crate) janitor_grace: Duration,
    /// It is kept here so that no registry is asked again when the replicas' shares change.
    pub(crate) registries: OnceLock<Arc<Registries>>,
    pub(crate) parser: Arc<Parser>,
}

pub(crate) struct Pools {
    pub(crate) cache: Arc<ObjectCache>,
    pub(crate) registries: Arc<Registries>,
    guest: Arc<ManagedCluster>,
    configs: OnceLock<Store<NodeConfig>>,
    shared: Arc<Shared>,
    memories: Mutex<HashMap<Name, Memory>>,
}

/// What one reconcile of a pool leaves for the next.
#[derive(Default)]
struct Memory {
    published: Option<LastPublished>,
    pending_deletions: PendingDeletions,
}

/// What the cache has of one pool at one moment.
pub(crate) struct Snapshot {
    inputs: Option<Inputs>,
    config: Option<Arc<NodeConfig>>,
    secrets: Vec<Arc<Published>>,
    bootstraps: Vec<(Kind, Name)>,
}

/// Runs the controller, and lists it in `running` until this future is dropped.
pub(crate) async fn run(
    shared: Arc<Shared>,
    running: Arc<PerGuest<Pools>>,
    guest: Arc<ManagedCluster>,
) {
    // Another installation keeps this cluster's NodeConfigs.
    if guest.observing() {
        return;
    }
    let new_registries = || Arc::new(Registries::new(guest.registry_dialer.clone()));
    let registries = Arc::clone(shared.registries.get_or_init(new_registries));
    let (cache, configs, memories) = Default::default();
    let pools = Arc::new(Pools { cache, registries, guest, configs, shared, memories });
    let _registration = running.register(LOCAL, &pools);
    Arc::clone(&pools).run().await;
}

/// Inputs that are equal if all that comes from outside is. Our own tokens are read as children.
#[derive(Clone)]
struct Compared(Inputs);

impl PartialEq for Compared {
    fn eq(&self, other: &Self) -> bool {
        self.0.external() == other.0.external()
    }
}

impl Pools {
    async fn run(self: Arc<Self>) {
        let reader = Reader::assuming(self.guest.client.clone());
        let _pools = self.cache.follow(&self.guest, &reader, Kind::NodePool, None);
        self.cache.until(|cache| cache.has_node_pools() == Some(true)).await;

        // The janitor checks the version again before each deletion, so a wrong guess here deletes nothing.
        let reader = Reader::new(self.guest.client.clone()).await.unwrap_or(reader);
        let mirror_sets = mirror_resources()
            .map(|resource| self.guest.watch(Watch::<DynamicObject>::of(resource)));
        for store in &mirror_sets {
            let (stores, registries) = (mirror_sets.clone(), self.registries.clone());
            store.on_metadata(move |_, _| {
                registries.mirrors.update(|mirrors| {
                    let sets = stores.iter().flat_map(|store| store.list(UNTRACKED));
                    *mirrors = sets.flat_map(|set| mirror_rules(&set.data)).collect();
                });
            });
        }
        self.store();
        let reconcile = async {
            self.cache.until(ObjectCache::is_complete).await;
            // Image mirrors that we may not list must not stop every pool. A look-up that needed one is retried.
            let listed = futures::future::join_all(mirror_sets.iter().map(Store::ready));
            tokio::time::timeout(Duration::from_secs(10), listed).await.ok();
            self.guest.run(Arc::clone(&self)).await;
        };
        tokio::join!(self.cache.follow_inputs(&self.guest, &reader), reconcile);
    }

    /// A namespace of the pool whose Secrets and ConfigMaps are not known yet, if there is one.
    pub(crate) fn unlisted_namespace(&self, read: &Reads, pool: &Name) -> Option<String> {
        let control_plane = self.pick(read, pool, Objects::control_plane)?;
        let mut namespaces = [pool.namespace.clone(), control_plane].into_iter();
        namespaces.find(|namespace| !self.cache.has_listed(read, namespace.clone()))
    }

    /// The NodeConfigs. Their watch starts at the first call, so that a cluster without NodePools has none.
    fn store(&self) -> &Store<NodeConfig> {
        self.configs.get_or_init(|| self.guest.watch(Watch::all().metadata_keys(&[])))
    }

    pub(crate) fn configs(&self) -> Vec<Arc<NodeConfig>> {
        self.configs.get().map(|store| store.list(UNTRACKED)).unwrap_or_default()
    }

    /// Replicas share pools by control plane, which is to say by HostedCluster.
    pub(crate) fn holds(&self, read: &Reads, pool: &Name) -> bool {
        let control_plane = self.pick(read, pool, Objects::control_plane);
        self.guest.holds(&control_plane.unwrap_or_else(|| pool.to_string()))
    }

    fn pick<V>(
        &self,
        read: &Reads,
        pool: &Name,
        view: impl Fn(&Objects, &Name) -> V + Send + 'static,
    ) -> V
    where
        V: Clone + PartialEq + Send + 'static,
    {
        let name = pool.clone();
        self.cache.objects.pick_in(read, pool, move |objects| view(objects, &name))
    }

    /// Resolves a pool with the cached image look-ups, and starts those that are due. Also returns whether any is of a
    /// tag.
    fn resolve(&self, read: &Reads, inputs: &Inputs) -> (Result<Resolved, Error>, bool) {
        let since = Instant::now();
        let view = self.registries.view(inputs, since);
        let resolved = tokio::task::block_in_place(|| resolve(inputs, &view, &self.shared.parser));
        let uses_tags = view.uses_tags();
        for (key, seen) in view.into_due() {
            self.look_up(read, key, seen, since);
        }
        (resolved, uses_tags)
    }

    /// Asks a registry in the background. A new answer wakes the pool, and so does a new mirror.
    fn look_up(&self, read: &Reads, key: LookupKey, seen: Seen, since: Instant) {
        let (registries, has_news) = (self.registries.clone(), Tracked::new(false));
        has_news.pick(read, |has_news| *has_news);
        registries.mirrors.pick(read, Vec::clone);
        tokio::spawn(async move {
            let answer = registries.fetch(&key, since).await;
            // A repeated failure does not wake the pool, even with another message, so that the backoff applies.
            has_news
                .update(|has_news| *has_news = seen.answer.map(Result::ok) != Some(answer.ok()));
        });
    }

    /// The pool's NodeConfig, owned by the pool so that it goes when the pool does.
    async fn ensure_config(
        &self,
        inputs: &Inputs,
        existing: Option<Arc<NodeConfig>>,
        secrets: &[Arc<Published>],
    ) -> Result<Option<Arc<NodeConfig>>, Failure> {
        let name = inputs.name();
        let is_live = inputs.pool().meta().deletion_timestamp.is_none();
        let Some(owner) = inputs.pool().owner_ref(&()).filter(|_| is_live) else {
            return Ok(existing);
        };
        let written = match existing {
            Some(config)
                if config.owner_references().iter().any(|other| other.uid == owner.uid) =>
            {
                return Ok(Some(config));
            }
            Some(config) => {
                let others =
                    config.owner_references().iter().filter(|other| other.kind != owner.kind);
                let owners: Vec<_> = others.chain([&owner]).collect();
                let patch = json!({"metadata": {"resourceVersion": config.resource_version(), "ownerReferences": owners}});
                self.store().patch(&config, patch).await?
            }
            None => {
                // A pool that lost its NodeConfig, as in a restore, must not lose its Secrets with it.
                let publishing = secrets.iter().any(|secret| secret.is_serving());
                let mode =
                    if publishing { NodeConfigMode::Publish } else { NodeConfigMode::Shadow };
                let mut config = NodeConfig::new(&name.name, NodeConfigSpec { mode });
                config.metadata.owner_references = Some(vec![owner]);
                config.metadata.namespace = Some(name.namespace);
                self.store().create(&json!(config)).await?
            }
        };
        Ok(Some(written))
    }

    async fn sweep(
        &self,
        secrets: &Secrets<'_>,
        pool: Pool<'_>,
        config: Option<&NodeConfig>,
    ) -> Result<Option<Duration>, Problem> {
        let mut pending = std::mem::take(&mut self.memory(secrets.pool).pending_deletions);
        let grace = self.shared.janitor_grace;
        let wait = secrets.sweep(pool, config, &mut pending, grace).await;
        self.memory(secrets.pool).pending_deletions = pending;
        wait
    }

    fn memory(&self, pool: &Name) -> MappedMutexGuard<'_, Memory> {
        MutexGuard::map(self.memories.lock(), |memories| memories.entry(pool.clone()).or_default())
    }

    async fn reconcile_absent(
        &self,
        read: &Reads,
        config: Option<Arc<NodeConfig>>,
        secrets: &Secrets<'_>,
    ) -> Result<Outcome, Failure> {
        let problem =
            Problem::new("NodePoolNotFound", format!("NodePool {} does not exist", secrets.pool));
        if let Some(config) = config {
            let publication = match config.spec.mode {
                NodeConfigMode::Shadow => Publication::Shadow,
                NodeConfigMode::Publish => Publication::Held(problem.clone()),
            };
            let status = status::next(&config, Err(problem), &publication, secrets.now);
            self.store().set_status(read, &config, &status, Precondition::Uid).await?;
        }
        let wait = self.sweep(secrets, Pool::Missing, None).await?;
        Ok(wait.map_or(Outcome::Done, Outcome::Again))
    }
}

/// The user data that Machines and their templates name, among that of a pool's own Secrets.
fn bootstraps(objects: &Objects, pool: &Name) -> Vec<(Kind, Name)> {
    let secrets = objects.published(pool);
    let namespaces: BTreeSet<_> =
        secrets.iter().map(|secret| secret.name.namespace.as_str()).collect();
    let named = namespaces.into_iter().flat_map(|namespace| {
        objects
            .bootstraps(namespace)
            .map(move |(kind, secret)| (kind, Name::new(namespace, secret)))
    });
    // Duplicates are removed, so that scaling a pool does not change its inputs.
    let named: BTreeSet<_> = named
        .filter(|(_, named)| secrets.iter().any(|secret| named.name.ends_with(&secret.hash)))
        .collect();
    named.into_iter().collect()
}

impl Controller for Pools {
    type Key = Name;
    type Inputs = Snapshot;

    const NAME: &'static str = "nodepool";

    fn keys(&self, keys: &mut Keys<Name>) {
        keys.scopes(
            &self.cache.objects,
            |objects| objects.keys().into_iter().collect(),
            |objects, pool| objects.control_plane(pool).is_some(),
        );
        keys.map(self.store(), |config| {
            Some(Name::new(config.namespace.as_ref()?, config.name.as_ref()?))
        });
    }

    fn inputs(&self, pool: &Name, read: &Reads) -> Option<Snapshot> {
        if !self.store().served(read)
            || !self.holds(read, pool)
            || self.unlisted_namespace(read, pool).is_some()
        {
            return None;
        }
        let shared = Arc::clone(&self.shared);
        // The Secrets are read first, so that what is known of their users is no older than they are.
        let secrets = self.pick(&read.children(), pool, Objects::published);
        let (inputs, bootstraps) = self.pick(read, pool, move |objects, pool| {
            (objects.inputs(pool, &shared.operator).map(Compared), bootstraps(objects, pool))
        });
        let inputs = inputs.map(|Compared(inputs)| inputs);
        let config = self.store().get(read, &pool.namespace, &pool.name);
        let exists = inputs.is_some() || !secrets.is_empty() || config.is_some();
        exists.then_some(Snapshot { inputs, config, secrets, bootstraps })
    }

    async fn reconcile(
        &self,
        pool: &Name,
        snapshot: Snapshot,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let memory = self.memory(pool).published.clone();
        let Snapshot { inputs, config, secrets: known, bootstraps } = snapshot;
        let (client, parser, now) = (&self.guest.client, &*self.shared.parser, Timestamp::now());
        let mut secrets = Secrets { client, parser, pool, now, known, bootstraps };
        let Some(inputs) = inputs else {
            return self.reconcile_absent(read, config, &secrets).await;
        };
        let Some(mut config) = self.ensure_config(&inputs, config, &secrets.known).await? else {
            return Ok(Outcome::Done);
        };

        let (resolved, uses_tags) = self.resolve(read, &inputs);
        let state = resolved.as_ref().map_err(Problem::from);
        let published = config.status.as_ref().and_then(|status| status.published.as_ref());
        let recorded = published.map(|published| published.config_version_hash.as_str());
        let publication = match config.spec.mode {
            NodeConfigMode::Shadow => Ok(Publication::Shadow),
            NodeConfigMode::Publish => {
                secrets.publish(&inputs, state.clone(), recorded, memory.as_ref()).await
            }
        };
        let failed_write = publication.as_ref().err().cloned();
        let publication = publication.unwrap_or_else(Publication::Refused);
        let (current, known) = match &publication {
            Publication::Shadow => (None, true),
            Publication::Current(plan) => (Some(plan), true),
            Publication::Held(_) | Publication::Refused(_) => (None, false),
        };
        if known {
            self.memory(pool).published = current.map(|plan| plan.memory.clone());
        }

        // While an image is being looked up, as after a restart, the last status is still the best that is known.
        if !matches!(resolved, Err(Error::Unknown(_))) || config.status.is_none() {
            let status =
                status::next(&config, state.map(|resolved| (&inputs, resolved)), &publication, now);
            config = self
                .store()
                .set_status(read, &config, &status, Precondition::ResourceVersion)
                .await?
                .unwrap_or(config);
        }
        let state_of_pool = Pool::Present {
            inputs: &inputs,
            resolved: resolved.as_ref().ok().filter(|_| known),
            published: current.map(|plan| plan.hash.as_str()),
        };
        let grace = self.sweep(&secrets, state_of_pool, Some(&config)).await?;

        let pause = inputs
            .paused_until(now)
            .filter(|end| *end != Timestamp::MAX)
            .map(|end| end.duration_since(now).unsigned_abs());
        let wait = [grace, pause, uses_tags.then_some(TAG_LIFE)].into_iter().flatten().min();
        match (failed_write, &resolved, publication) {
            (Some(problem), ..) => Err(problem.into()),
            (_, Err(error @ Error::Image { .. }), _) => Err(Problem::from(error).into()),
            (_, Err(Error::Unknown(_)), _) => Ok(Outcome::Done),
            // Every other cause of failure is an input, so the pool needs no retry unless a timer is running.
            (_, Err(error), _) if wait.is_none() => Err(Failure::stalled(error.reason(), error)),
            (_, _, Publication::Refused(problem)) if wait.is_none() => {
                Err(Failure::stalled(problem.reason, problem.message))
            }
            _ => Ok(wait.map_or(Outcome::Done, Outcome::Again)),
        }
    }

    fn forget(&self, pool: &Name) {
        self.memories.lock().remove(pool);
    }
}
