//! The caches and settings that the pulls of all guests share.

use std::path::Path;
use std::sync::Arc;

use towline_fleet::ManagedCluster;
use towline_oci::{Cache, Reference};
use towline_server::metrics;

use super::bundle_cache::Parsed;
use super::node_pools::NodePools;
use super::registries::{Registries, RegistrySettings};
use super::settings::ImageSettings;

/// What the guests of this replica share.
pub(crate) struct Shared {
    pub(crate) settings: ImageSettings,
    pub(super) registries: Registries,
    pub(super) cache: Cache,
    pub(super) bundles: Parsed,
    pub(super) node_pools: NodePools,
}

impl Shared {
    pub(crate) fn new(
        cache_dir: &Path,
        settings: ImageSettings,
        registries: &RegistrySettings,
        fleet: bool,
    ) -> anyhow::Result<Arc<Self>> {
        if let Some(bad) = settings.global_pull_secrets.iter().find(|name| !name.contains('/')) {
            anyhow::bail!("catalog.images.global_pull_secrets: write {bad:?} as NAMESPACE/NAME");
        }
        let registries = registries.load()?;
        // The default `cache_dir` is shared by all users of the machine.
        let cache = Cache::open(
            &cache_dir.join(format!("towline-images-{}", rustix::process::geteuid().as_raw())),
            settings.cache_megabytes.saturating_mul(1 << 20),
        );
        let measured = cache.clone();
        metrics::CACHE_BYTES.observe(move |observe| observe(measured.size(), &[]));
        let bundles = Parsed::default();
        let node_pools = NodePools::new(fleet);
        Ok(Arc::new(Self { settings, registries, cache, bundles, node_pools }))
    }

    /// Whether a node may pull this image. Nodes know nothing of the image policy in Towline's settings.
    pub(crate) fn admits_pod(&self, image: &Reference) -> bool {
        self.registries.policy.admits_unverified(image)
    }

    /// Reads what the management cluster's NodePools say about pulls, until it is dropped.
    pub(crate) async fn follow_node_pools(self: Arc<Self>, management: Arc<ManagedCluster>) {
        self.node_pools.follow(&management).await;
    }
}
