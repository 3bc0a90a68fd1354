//! The caches and metrics that the pulls of all guests share.

use std::path::Path;
use std::sync::Arc;

use towline_fleet::ManagedCluster;
use towline_oci::{Cache, ErrorKind, PullError};
use towline_server::metrics::{Counter, gauge};

use super::bundle_cache::Parsed;
use super::node_pools::NodePools;
use super::settings::ImageSettings;

/// What the guests of this replica share.
pub(crate) struct Shared {
    pub(crate) settings: ImageSettings,
    pub(super) cache: Cache,
    pub(super) bundles: Parsed,
    pub(super) node_pools: NodePools,
    pulls: Counter,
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
        let measured = cache.clone();
        gauge("towline_cache_bytes", "The size of the cache of pulled content.", move |observe| {
            observe(measured.size(), &[])
        });
        let pulls = Counter::new("towline_image_pulls", "Pulls and polls of images.");
        let bundles = Parsed::default();
        let node_pools = NodePools::new(fleet);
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
        self.pulls.increment(&[("kind", kind), ("outcome", label)]);
    }
}
