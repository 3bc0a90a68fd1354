//! Bundle images and image catalogs.
//!
//! ```text
//! pull secrets, mirrors, CAs, Proxy, image policy ─▶ Puller ─▶ bundle manifests
//!                                                      └─────▶ direct mode: a snapshot; pod mode: a digest
//! ```
//!
//! - Nothing is pulled until the cluster's image policy has been read.
//! - Content is parsed once for the fleet, and found only by the digest of files that the guest has pulled.
//! - A guest with no images starts none of these watches.

mod bundles;
pub(crate) mod direct;
mod node_pools;
mod openshift;
mod pullers;
mod trust;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::Counter;
use serde::Deserialize;
use tokio::sync::{Semaphore, watch};
use towline_controller::UNTRACKED;
use towline_fleet::ManagedCluster;
use towline_oci::{Cache, ErrorKind, PullError};
use towline_server::settings::{duration, list};

pub(crate) use self::bundles::Content;
use self::node_pools::NodePools;
use self::pullers::Pullers;
use crate::state::Catalogs;

/// For each guest, so that none can take all of the disk's or the processors' time.
const CONCURRENT_PULLS: usize = 8;

/// The settings under `[catalog.images]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ImageSettings {
    /// How an image catalog without the `towline.dev/catalog-mode` annotation runs.
    pub mode: CatalogMode,
    /// The size of the cache of pulled content.
    pub cache_megabytes: u64,
    /// The Secrets, as `NAMESPACE/NAME`, that are tried in each cluster after a catalog's own.
    #[serde(deserialize_with = "list")]
    pub global_pull_secrets: Vec<String>,
    /// The longest silence from a registry.
    #[serde(deserialize_with = "duration")]
    pub stall_timeout: Duration,
    /// The image that serves a catalog with `extractContent` in pod mode.
    pub opm_image: Option<String>,
    /// The image that copies such a catalog.
    pub util_image: Option<String>,
    /// Whether every restricted catalog pod runs as user 1001. OpenShift assigns users itself.
    pub set_workload_user_id: bool,
}

impl Default for ImageSettings {
    fn default() -> Self {
        Self {
            mode: CatalogMode::Pod,
            cache_megabytes: 2048,
            global_pull_secrets: vec![
                "openshift-config/pull-secret".into(),
                "kube-system/global-pull-secret".into(),
            ],
            stall_timeout: Duration::from_secs(30),
            opm_image: None,
            util_image: None,
            set_workload_user_id: false,
        }
    }
}

/// How an image catalog runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CatalogMode {
    /// As a pod in its cluster.
    Pod,
    /// Pulled and read by Towline.
    Direct,
}

/// What the guests of this replica share.
pub(crate) struct Shared {
    pub(crate) settings: ImageSettings,
    cache: Cache,
    bundles: bundles::Parsed,
    node_pools: Arc<NodePools>,
    pulls: Counter<u64>,
}

impl Shared {
    pub(crate) fn new(
        cache_dir: &Path,
        settings: ImageSettings,
        fleet: bool,
    ) -> anyhow::Result<Arc<Self>> {
        if let Some(bad) = settings.global_pull_secrets.iter().find(|name| !name.contains('/')) {
            anyhow::bail!("catalog.images.global_pull_secrets: write {bad:?} as NAMESPACE/NAME");
        }
        // The default `cache_dir` is shared by all users of the machine.
        let cache = Cache::open(
            &cache_dir.join(format!("towline-images-{}", rustix::process::geteuid().as_raw())),
            settings.cache_megabytes.saturating_mul(1 << 20),
        );
        let meter = opentelemetry::global::meter("towline");
        let measured = cache.clone();
        meter
            .u64_observable_gauge("towline_cache_bytes")
            .with_description("The size of the cache of pulled content.")
            .with_callback(move |gauge| gauge.observe(measured.size(), &[]))
            .build();
        let pulls = meter
            .u64_counter("towline_image_pulls")
            .with_description("Pulls and polls of images.")
            .build();
        let bundles = bundles::Parsed::default();
        let node_pools = Arc::new(NodePools::new(fleet));
        Ok(Arc::new(Self { settings, cache, bundles, node_pools, pulls }))
    }

    /// Reads what the management cluster's NodePools say about pulls, until it is dropped.
    pub(crate) async fn follow_node_pools(self: Arc<Self>, management: Arc<ManagedCluster>) {
        self.node_pools.follow(&management).await;
    }

    pub(crate) fn count(&self, kind: &'static str, error: Option<&PullError>) {
        let label = match error.map(PullError::kind) {
            None => "succeeded",
            Some(ErrorKind::Forbidden) => "forbidden",
            Some(ErrorKind::Denied) => "denied",
            Some(ErrorKind::NotFound) => "not_found",
            Some(ErrorKind::Unreachable | ErrorKind::Unavailable) => "unavailable",
            Some(ErrorKind::Storage) => "storage",
            Some(_) => "invalid",
        };
        self.pulls.add(1, &[KeyValue::new("kind", kind), KeyValue::new("outcome", label)]);
    }
}

/// One guest's images.
pub(crate) struct Images {
    pub(crate) shared: Arc<Shared>,
    pub(crate) catalogs: Arc<Catalogs>,
    pullers: OnceLock<Pullers>,
    /// Ticks when the pull settings of some catalog may have changed.
    changed: watch::Sender<()>,
    grants: bundles::Grants,
    turns: Semaphore,
}

impl Images {
    pub(crate) fn new(shared: Arc<Shared>, catalogs: Arc<Catalogs>) -> Arc<Self> {
        Arc::new(Self {
            shared,
            catalogs,
            pullers: OnceLock::new(),
            changed: watch::Sender::new(()),
            grants: bundles::Grants::default(),
            turns: Semaphore::new(CONCURRENT_PULLS),
        })
    }

    pub(crate) async fn run(self: &Arc<Self>) {
        let changed = self.changed.clone();
        self.catalogs.sources.on_metadata(move |_, _| changed.send_replace(()));
        tokio::join!(
            self.announce_settings(),
            self.shared.node_pools.announce(&self.catalogs.guest.id, &self.changed)
        );
    }

    pub(crate) fn pullers(&self) -> &Pullers {
        self.pullers
            .get_or_init(|| Pullers::start(&self.catalogs.guest, &self.shared, &self.changed))
    }

    /// Tells the catalogs' clients of a new pull secret, mirror or policy, so that they retry what failed without it.
    async fn announce_settings(&self) {
        let mut changes = self.changed.subscribe();
        let mut known = HashMap::new();
        while changes.changed().await.is_ok() {
            let Some(pullers) = self.pullers.get() else { continue };
            pullers.ready(UNTRACKED).await;
            let stamps = pullers.stamps(&self.catalogs.sources.list(UNTRACKED));
            for (key, stamp) in &stamps {
                if known.get(key).is_some_and(|before| before != stamp)
                    && let Some((_, catalog)) = self.catalogs.get(UNTRACKED, key)
                {
                    catalog.renew_epoch();
                }
            }
            known = stamps;
        }
    }
}

/// Runs disk or CPU work off the async threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())
}

pub(crate) fn hash_of(value: &impl std::hash::Hash) -> u64 {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    value.hash(&mut hasher);
    std::hash::Hasher::finish(&hasher)
}
