//! Holds equal catalogs once, however many guests have them.

use std::num::NonZeroUsize;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use lru::LruCache;
use parking_lot::Mutex;
use towline_budget::{Budget, Exceeded, Meter, Resource, Share};
use towline_catalog::{Digest, Scratch, Snapshot};
use towline_weak_map::WeakMap;

/// The limit is needed because a server that lists in a varying order gives a new hash on every load.
const MAX_INPUTS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// Locked while the snapshot is being built.
type Outcome = tokio::sync::Mutex<Weak<Snapshot>>;

/// A snapshot that counts towards one guest's budget, for as long as a clone of this lasts.
#[derive(Clone, Debug)]
pub(crate) struct Charged {
    snapshot: Arc<Snapshot>,
    _shares: [Arc<Share>; 2],
}

impl Charged {
    pub(crate) fn new(snapshot: Arc<Snapshot>, budget: &Budget) -> Result<Self, Exceeded> {
        let key = format!("snapshot {}", snapshot.digest());
        let memory = budget.share(Resource::Content, &key, snapshot.memory_bytes())?;
        Ok(Self {
            _shares: [memory, budget.share(Resource::Disk, &key, snapshot.disk_bytes())?],
            snapshot,
        })
    }
}

impl Deref for Charged {
    type Target = Arc<Snapshot>;

    fn deref(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }
}

impl PartialEq for Charged {
    fn eq(&self, other: &Self) -> bool {
        self.snapshot == other.snapshot
    }
}

/// The snapshots of all guests. A guest can share one only by fetching the same content, never by naming a digest.
pub(crate) struct Snapshots {
    scratch: PathBuf,
    by_digest: WeakMap<Digest, Snapshot>,
    /// By the hash of what a snapshot was built from: a server's replies, or an image's files.
    inputs: Mutex<LruCache<Vec<u8>, Arc<Outcome>>>,
}

impl Snapshots {
    pub(crate) fn new(scratch: &Path) -> Self {
        Self {
            scratch: scratch.to_owned(),
            by_digest: WeakMap::default(),
            inputs: Mutex::new(LruCache::sparse(MAX_INPUTS)),
        }
    }

    /// Where a load that is charged to `meter` keeps its manifests.
    pub(crate) fn scratch(&self, meter: &Meter) -> Scratch {
        Scratch { dir: self.scratch.clone(), meter: meter.clone() }
    }

    /// Returns an equal snapshot that is already in memory, or else this one. It is freed with its last user.
    pub(crate) fn share(&self, snapshot: Snapshot) -> Arc<Snapshot> {
        self.by_digest.get_or_insert_with(snapshot.digest(), || snapshot)
    }

    /// The snapshot that the input with this hash gave before, or else the one that `build` makes of it.
    ///
    /// Other guests with the same input wait for `build`, so it must not depend on any guest's network.
    pub(crate) async fn get_or_build<E>(
        &self,
        hash: &[u8],
        build: impl Future<Output = Result<Snapshot, E>>,
    ) -> Result<Arc<Snapshot>, E> {
        let outcome = Arc::clone(self.inputs.lock().get_or_insert(hash.to_vec(), Arc::default));
        let mut outcome = outcome.lock().await;
        if let Some(known) = outcome.upgrade() {
            return Ok(known);
        }
        let snapshot = self.share(build.await?);
        *outcome = Arc::downgrade(&snapshot);
        Ok(snapshot)
    }

    pub(crate) fn count(&self) -> usize {
        self.by_digest.count()
    }
}

#[cfg(test)]
mod tests {
    use towline_catalog::{GraphBuilder, SnapshotWriter};

    use super::*;

    #[test]
    fn equal_content_is_held_once_and_no_longer_than_needed() {
        let snapshots = Snapshots::new(&std::env::temp_dir());
        let share = |manifest: &str| {
            let mut catalog = GraphBuilder::new();
            catalog.bundle("a", "1.0.0");
            let mut writer = SnapshotWriter::new(snapshots.scratch(&Meter::default()));
            writer.inline(&"a".into(), &"a.v1.0.0".into(), &[manifest.as_bytes()]).unwrap();
            snapshots.share(writer.finish(catalog.build()))
        };
        let (first, same, other) = (share(r#"{"n":1}"#), share(r#"{"n":1}"#), share(r#"{"n":2}"#));
        assert!(Arc::ptr_eq(&first, &same) && !Arc::ptr_eq(&first, &other));
        drop((first, other));
        assert_eq!(snapshots.count(), 1);
    }

    #[tokio::test]
    async fn replies_are_built_once_while_their_snapshot_is_held() {
        let snapshots = Snapshots::new(&std::env::temp_dir());
        let empty = SnapshotWriter::new(snapshots.scratch(&Meter::default()))
            .finish(GraphBuilder::new().build());
        let refuse = |hash| snapshots.get_or_build(hash, async { Err("built") });
        let first = snapshots.get_or_build(b"x", async { Ok::<_, ()>(empty) }).await.unwrap();
        assert!(Arc::ptr_eq(&first, &refuse(b"x").await.unwrap()));
        assert_eq!(refuse(b"y").await.unwrap_err(), "built");
        drop(first);
        assert_eq!(refuse(b"x").await.unwrap_err(), "built");
    }
}
