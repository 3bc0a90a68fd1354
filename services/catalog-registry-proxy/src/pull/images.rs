//! The state of one guest's pulls.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use kube::core::ObjectMeta;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use towline_controller::UNTRACKED;
use towline_oci::{Digest, Reference};

use super::pullers::Pullers;
use super::shared::Shared;
use crate::state::Catalogs;

/// The limit for each guest, so that one guest cannot take all of the disk's or the processors' time.
const CONCURRENT_PULLS: usize = 8;

const MAX_GRANTS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// One guest's images.
pub(crate) struct Images {
    pub(crate) shared: Arc<Shared>,
    pub(crate) catalogs: Arc<Catalogs>,
    pullers: OnceLock<Pullers>,
    /// Notified when the pull settings of some catalog may have changed.
    changed: watch::Sender<()>,
    /// The digest of the files that this guest has pulled, by pinned reference and the puller's hash.
    /// After any change of policy or pull secret, the registry and the policy are asked again.
    pub(super) grants: Mutex<LruCache<(Reference, u64), Digest>>,
    pub(super) permits: Semaphore,
}

impl Images {
    pub(crate) fn new(shared: Arc<Shared>, catalogs: Arc<Catalogs>) -> Arc<Self> {
        Arc::new(Self {
            shared,
            catalogs,
            pullers: OnceLock::new(),
            changed: watch::Sender::new(()),
            grants: Mutex::new(LruCache::sparse(MAX_GRANTS)),
            permits: Semaphore::new(CONCURRENT_PULLS),
        })
    }

    pub(crate) async fn run(self: &Arc<Self>) {
        let changed = self.changed.clone();
        self.catalogs.sources.on_metadata(move |old, new| {
            let version = |source: &ObjectMeta| (source.uid.clone(), source.generation);
            if old.map(version) != new.map(version) {
                changed.send_replace(());
            }
        });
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
            let hashes = pullers.hashes(&self.catalogs.sources.list(UNTRACKED));
            for (key, hash) in &hashes {
                if known.get(key).is_some_and(|before| before != hash)
                    && let Some((_, catalog)) = self.catalogs.get(UNTRACKED, key)
                {
                    catalog.renew_epoch();
                }
            }
            known = hashes;
        }
    }
}
