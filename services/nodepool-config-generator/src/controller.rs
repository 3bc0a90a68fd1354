//! The controller that keeps a NodeConfig for each NodePool.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;
use towline_controller::{Controller, Failure, Fingerprint, Outcome, Queue, Store, Watch};
use towline_fleet::ManagedCluster;
use towline_kube_types::v1alpha1::{NodeConfig, NodeConfigMode, NodeConfigSpec, NodeConfigStatus};
use towline_node_config::janitor::Pool;
use towline_node_config::publish::{LastPublished, Published};
use towline_node_config::{Error, Inputs, Kind, Name, Operator, Parser, Resolved, resolve};

use crate::Shared;
use crate::api::{Reader, mirror_resources, mirror_rules};
use crate::mirror::Mirror;
use crate::registries::{Question, Registries, Seen, TAG_LIFE};
use crate::secrets::{PendingDeletions, Secrets};
use crate::status::{self, Problem, Publication};

pub(crate) struct Pools {
    pub(crate) mirror: Arc<Mirror>,
    pub(crate) registries: Arc<Registries>,
    guest: Arc<ManagedCluster>,
    queue: Queue<Name>,
    configs: OnceLock<Store<NodeConfig>>,
    operator: Operator,
    parser: Arc<Parser>,
    janitor_grace: Duration,
    notes: Arc<Mutex<HashMap<Name, Notes>>>,
}

/// What one reconcile of a pool leaves for the next.
#[derive(Default)]
struct Notes {
    /// Counts the look-ups that brought the pool a new answer.
    answers: u64,
    memory: Option<LastPublished>,
    pending_deletions: PendingDeletions,
}

/// One pool in the mirror, at one moment.
struct Snapshot {
    inputs: Option<Inputs>,
    secrets: Vec<Arc<Published>>,
    /// The user data that Machines and their templates name, where the pool has Secrets.
    bootstraps: Vec<(Kind, Name)>,
}

impl Pools {
    pub(crate) fn new(shared: &Shared, guest: Arc<ManagedCluster>) -> Self {
        let queue = Queue::default();
        Self {
            mirror: Arc::new(Mirror::new(queue.clone())),
            registries: shared
                .registries
                .get_or_init(|| Arc::new(Registries::new(guest.registry_dialer.clone())))
                .clone(),
            guest,
            queue,
            configs: OnceLock::new(),
            operator: shared.operator.clone(),
            parser: shared.parser.clone(),
            janitor_grace: shared.janitor_grace,
            notes: Arc::default(),
        }
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let reader = Reader::assuming(self.guest.client.clone());
        self.mirror.follow(&self.guest, &reader, Kind::NodePool);
        self.mirror.until(|mirror| mirror.has_node_pools() == Some(true)).await;

        // The janitor asks again before each deletion, so a wrong guess here deletes nothing.
        let reader = Reader::new(self.guest.client.clone()).await.unwrap_or(reader);
        let mirror_sets = mirror_resources()
            .map(|resource| self.guest.watch(Watch::<DynamicObject>::of(resource)));
        for store in &mirror_sets {
            let (stores, registries) = (mirror_sets.clone(), self.registries.clone());
            store.on_change(move |_| {
                let sets = stores.iter().flat_map(Store::list);
                *registries.mirrors.write() =
                    sets.flat_map(|set| mirror_rules(&set.data)).collect();
            });
        }
        for kind in Kind::ALL.into_iter().filter(|kind| *kind != Kind::NodePool) {
            self.mirror.follow(&self.guest, &reader, kind);
        }
        let configs = self.configs.get_or_init(|| self.guest.watch(Watch::all()));
        let queue = self.queue.clone();
        configs.on_change(move |config| queue.notify(Name::of(config)));
        self.mirror.until(Mirror::is_complete).await;
        // Mirrors that we may not list must not stop every pool. A look-up that needed one is retried.
        let listed = futures::future::join_all(mirror_sets.iter().map(Store::ready));
        tokio::time::timeout(Duration::from_secs(10), listed).await.ok();

        let wake_all_when_served = async {
            let (mut changes, mut served) = (configs.changes(), false);
            loop {
                if configs.served() != served {
                    served = !served;
                    self.mirror
                        .objects()
                        .keys()
                        .into_iter()
                        .for_each(|pool| self.queue.notify(pool));
                }
                if changes.changed().await.is_err() {
                    return;
                }
            }
        };
        tokio::join!(self.guest.run(self.clone(), self.queue.clone()), wake_all_when_served);
    }

    pub(crate) fn configs(&self) -> Vec<Arc<NodeConfig>> {
        self.configs.get().map(Store::list).unwrap_or_default()
    }

    /// Replicas share pools by control plane, which is to say by HostedCluster.
    pub(crate) fn holds(&self, pool: &Name) -> bool {
        let control_plane = self.mirror.objects().control_plane(pool);
        self.guest.holds(&control_plane.unwrap_or_else(|| pool.to_string()))
    }

    fn config(&self, pool: &Name) -> Option<Arc<NodeConfig>> {
        self.configs.get()?.get(&pool.namespace, &pool.name)
    }

    fn snapshot(&self, pool: &Name) -> Snapshot {
        let objects = self.mirror.objects();
        let secrets = objects.published(pool);
        let namespaces: BTreeSet<_> =
            secrets.iter().map(|secret| secret.name.namespace.as_str()).collect();
        let named = namespaces.into_iter().flat_map(|namespace| {
            objects
                .bootstraps(namespace)
                .map(move |(kind, secret)| (kind, Name::new(namespace, secret)))
        });
        // A set, so that scaling a pool is no change.
        let named: BTreeSet<_> = named
            .filter(|(_, named)| secrets.iter().any(|s| named.name.ends_with(&s.hash)))
            .collect();
        Snapshot {
            inputs: objects.inputs(pool, &self.operator),
            bootstraps: named.into_iter().collect(),
            secrets,
        }
    }

    /// Resolves from the answers at hand, and sends for those that are due. Says whether any rests on a tag.
    fn resolve(&self, inputs: &Inputs) -> (Result<Resolved, Error>, bool) {
        let since = Instant::now();
        let view = self.registries.view(inputs, since);
        let resolved = tokio::task::block_in_place(|| resolve(inputs, &view, &self.parser));
        let uses_tags = view.uses_tags();
        for (question, seen) in view.into_due() {
            self.look_up(inputs.name(), question, seen, since);
        }
        (resolved, uses_tags)
    }

    fn look_up(&self, pool: Name, question: Question, seen: Seen, since: Instant) {
        let (registries, notes, queue) =
            (self.registries.clone(), self.notes.clone(), self.queue.clone());
        tokio::spawn(async move {
            let answer = registries.fetch(&question, since).await;
            // One failure after another is no news, whatever its words, so it keeps to the backoff.
            if seen.answer.map(Result::ok) != Some(answer.ok()) {
                notes.lock().entry(pool.clone()).and_modify(|notes| notes.answers += 1);
                queue.notify(pool);
            }
        });
    }

    /// The pool's NodeConfig, owned by the pool so that it goes when the pool does.
    async fn ensure_config(
        &self,
        inputs: &Inputs,
        secrets: &[Arc<Published>],
    ) -> Result<Option<Arc<NodeConfig>>, Failure> {
        let name = inputs.name();
        let existing = self.config(&name);
        let Some(owner) = inputs
            .pool()
            .owner_ref(&())
            .filter(|_| inputs.pool().meta().deletion_timestamp.is_none())
        else {
            return Ok(existing);
        };
        let api: Api<NodeConfig> = Api::namespaced(self.guest.client.clone(), &name.namespace);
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
                api.patch(&name.name, &PatchParams::default(), &Patch::Merge(patch)).await?
            }
            None => {
                // A pool that lost its NodeConfig, as in a restore, must not lose its Secrets with it.
                let publishing = secrets.iter().any(|secret| secret.is_serving());
                let mode =
                    if publishing { NodeConfigMode::Publish } else { NodeConfigMode::Shadow };
                let mut config = NodeConfig::new(&name.name, NodeConfigSpec { mode });
                config.metadata.owner_references = Some(vec![owner]);
                api.create(&PostParams::default(), &config).await?
            }
        };
        Ok(Some(self.observe(written)))
    }

    fn observe(&self, config: NodeConfig) -> Arc<NodeConfig> {
        if let Some(store) = self.configs.get() {
            store.observe(config.clone());
        }
        Arc::new(config)
    }

    async fn write_status(
        &self,
        config: Arc<NodeConfig>,
        status: NodeConfigStatus,
    ) -> Result<Arc<NodeConfig>, Failure> {
        if config.status.as_ref() == Some(&status) {
            return Ok(config);
        }
        let name = Name::of(&*config);
        let api: Api<NodeConfig> = Api::namespaced(self.guest.client.clone(), &name.namespace);
        // A status patch ignores a UID, so the version is what keeps it off a re-created object.
        let metadata = json!({"resourceVersion": config.resource_version()});
        let patch = Patch::Merge(json!({"metadata": metadata, "status": status}));
        match api.patch_status(&name.name, &PatchParams::default(), &patch).await {
            Err(kube::Error::Api(gone)) if gone.is_not_found() => Ok(config),
            written => Ok(self.observe(written?)),
        }
    }

    async fn sweep(
        &self,
        secrets: &mut Secrets<'_>,
        pool: Pool<'_>,
        config: Option<&NodeConfig>,
        bootstraps: &[(Kind, Name)],
    ) -> Result<Option<Duration>, Problem> {
        let mut pending_deletions = std::mem::take(
            &mut self.notes.lock().entry(secrets.pool.clone()).or_default().pending_deletions,
        );
        let wait = secrets
            .sweep(pool, config, bootstraps, &mut pending_deletions, self.janitor_grace)
            .await;
        self.notes.lock().entry(secrets.pool.clone()).or_default().pending_deletions =
            pending_deletions;
        wait
    }

    async fn reconcile_absent(
        &self,
        mut secrets: Secrets<'_>,
        bootstraps: &[(Kind, Name)],
    ) -> Result<Outcome, Failure> {
        let problem =
            Problem::new("NodePoolNotFound", format!("NodePool {} does not exist", secrets.pool));
        if let Some(config) = self.config(secrets.pool) {
            let publication = match config.spec.mode {
                NodeConfigMode::Shadow => Publication::Shadow,
                NodeConfigMode::Publish => Publication::Held(problem.clone()),
            };
            let status = status::next(&config, Err(problem), &publication, secrets.now);
            self.write_status(config, status).await?;
        }
        Ok(self
            .sweep(&mut secrets, Pool::Missing, None, bootstraps)
            .await?
            .map_or(Outcome::Done, Outcome::Again))
    }
}

impl Controller for Pools {
    type Key = Name;

    const NAME: &'static str = "nodepool";

    fn fingerprint(&self, pool: &Name) -> Option<Fingerprint> {
        if !self.configs.get()?.served() || !self.holds(pool) {
            return None;
        }
        let (config, Snapshot { inputs, secrets, bootstraps }) =
            (self.config(pool), self.snapshot(pool));
        if inputs.is_none() && secrets.is_empty() && config.is_none() {
            return None;
        }
        let identity = inputs.as_ref().map(|inputs| Fingerprint::of(inputs.pool().meta(), &[]));
        let mode = config.as_ref().map(|config| config.spec.mode).unwrap_or_default();
        let answers = self.notes.lock().get(pool).map_or(0, |notes| notes.answers);
        let config =
            config.as_ref().map(|config| (&config.metadata.uid, config.metadata.generation));
        Some(
            identity
                .unwrap_or_default()
                .input(&(inputs, mode, answers, bootstraps))
                .child(&(config, secrets)),
        )
    }

    async fn reconcile(&self, pool: &Name) -> Result<Outcome, Failure> {
        let memory = self.notes.lock().entry(pool.clone()).or_default().memory.clone();
        let Snapshot { inputs, secrets: known, bootstraps } = self.snapshot(pool);
        let now = Timestamp::now();
        let mut secrets =
            Secrets { client: &self.guest.client, parser: &self.parser, pool, now, known };
        let Some(inputs) = inputs else { return self.reconcile_absent(secrets, &bootstraps).await };
        let Some(mut config) = self.ensure_config(&inputs, &secrets.known).await? else {
            return Ok(Outcome::Done);
        };

        let (resolved, uses_tags) = self.resolve(&inputs);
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
            self.notes.lock().entry(pool.clone()).or_default().memory =
                current.map(|plan| plan.memory.clone());
        }

        // While an image is being looked up, as after a restart, the last status is still the best that is known.
        if !matches!(resolved, Err(Error::Unknown(_))) || config.status.is_none() {
            let status =
                status::next(&config, state.map(|resolved| (&inputs, resolved)), &publication, now);
            config = self.write_status(config, status).await?;
        }
        let standing = Pool::Present {
            inputs: &inputs,
            resolved: resolved.as_ref().ok().filter(|_| known),
            published: current.map(|plan| plan.hash.as_str()),
        };
        let grace = self.sweep(&mut secrets, standing, Some(&config), &bootstraps).await?;

        let pause = inputs
            .paused_until(now)
            .filter(|end| *end != Timestamp::MAX)
            .map(|end| end.duration_since(now).unsigned_abs());
        let wait = [grace, pause, uses_tags.then_some(TAG_LIFE)].into_iter().flatten().min();
        match (failed_write, &resolved, publication) {
            (Some(problem), ..) => Err(problem.into()),
            (_, Err(error @ Error::Image { .. }), _) => Err(Problem::from(error).into()),
            (_, Err(Error::Unknown(_)), _) => Ok(Outcome::Done),
            // Every other cause is watched, so only a timer is a reason to come back unasked.
            (_, Err(error), _) if wait.is_none() => Err(Failure::stalled(error.reason(), error)),
            (_, _, Publication::Refused(problem)) if wait.is_none() => {
                Err(Failure::stalled(problem.reason, problem.message))
            }
            _ => Ok(wait.map_or(Outcome::Done, Outcome::Again)),
        }
    }

    fn forget(&self, pool: &Name) {
        self.notes.lock().remove(pool);
    }
}
