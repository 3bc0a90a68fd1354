//! Holds equal catalogs once, however many guests have them.

use std::any::type_name;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use lru::LruCache;
use parking_lot::Mutex;
use towline_budget::{Budget, Exceeded, Meter, Resource, Share};
use towline_catalog::{Digest, Scratch, Snapshot};
use towline_packages::Index;
use towline_weak_map::WeakMap;

/// The limit is needed because a server that lists in a varying order gives a new hash on every load.
const MAX_INPUTS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// Something immutable that is named by a digest of all that it holds.
pub(crate) trait Content {
    fn digest(&self) -> Digest;
    /// What it takes in memory, and on disk.
    fn bytes(&self) -> [u64; 2];
}

impl Content for Snapshot {
    fn digest(&self) -> Digest {
        self.digest()
    }

    fn bytes(&self) -> [u64; 2] {
        [self.memory_bytes(), self.disk_bytes()]
    }
}

impl Content for Index {
    fn digest(&self) -> Digest {
        self.digest()
    }

    fn bytes(&self) -> [u64; 2] {
        [self.memory_bytes(), self.disk_bytes()]
    }
}

/// Content that counts towards one guest's budget, for as long as a clone of this lasts.
#[derive(Debug)]
pub(crate) struct Charged<T = Snapshot> {
    content: Arc<T>,
    shares: [Arc<Share>; 2],
}

impl<T: Content> Charged<T> {
    pub(crate) fn new(content: Arc<T>, budget: &Budget) -> Result<Self, Exceeded> {
        let (key, [memory, disk]) =
            (format!("{} {}", type_name::<T>(), content.digest()), content.bytes());
        let memory = budget.share(Resource::Content, &key, memory)?;
        Ok(Self { shares: [memory, budget.share(Resource::Disk, &key, disk)?], content })
    }
}

impl<T> Clone for Charged<T> {
    fn clone(&self) -> Self {
        Self { content: Arc::clone(&self.content), shares: self.shares.clone() }
    }
}

impl<T> Deref for Charged<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.content
    }
}

impl<T: Content> PartialEq for Charged<T> {
    fn eq(&self, other: &Self) -> bool {
        self.content.digest() == other.content.digest()
    }
}

/// Locked while the content is being built.
type Outcome<T> = tokio::sync::Mutex<Weak<T>>;

/// One kind of content, for all guests. A guest can share one only by fetching the same, never by naming a digest.
pub(crate) struct Shared<T> {
    by_digest: WeakMap<Digest, T>,
    /// By the hash of what it was built from, such as a server's replies or an image's files.
    inputs: Mutex<LruCache<Vec<u8>, Arc<Outcome<T>>>>,
}

impl<T: Content> Shared<T> {
    fn new() -> Self {
        Self { by_digest: WeakMap::default(), inputs: Mutex::new(LruCache::sparse(MAX_INPUTS)) }
    }

    /// Returns equal content that is already in memory, or else this. It is freed with its last user.
    pub(crate) fn share(&self, content: T) -> Arc<T> {
        self.by_digest.get_or_insert_with(content.digest(), || content)
    }

    /// What the input with this hash gave before, or else what `build` makes of it.
    ///
    /// Other guests with the same input wait for `build`, so it must not depend on any guest's network.
    pub(crate) async fn get_or_build<E>(
        &self,
        hash: &[u8],
        build: impl Future<Output = Result<T, E>>,
    ) -> Result<Arc<T>, E> {
        let outcome = Arc::clone(self.inputs.lock().get_or_insert(hash.to_vec(), Arc::default));
        let mut outcome = outcome.lock().await;
        if let Some(known) = outcome.upgrade() {
            return Ok(known);
        }
        let content = self.share(build.await?);
        *outcome = Arc::downgrade(&content);
        Ok(content)
    }

    pub(crate) fn count(&self) -> usize {
        self.by_digest.count()
    }
}

/// The snapshots of all guests, to which it dereferences, and the indexes of their packages.
pub(crate) struct Snapshots {
    scratch: PathBuf,
    catalogs: Shared<Snapshot>,
    pub(crate) indexes: Shared<Index>,
}

impl Snapshots {
    pub(crate) fn new(scratch: &Path) -> Self {
        Self { scratch: scratch.to_owned(), catalogs: Shared::new(), indexes: Shared::new() }
    }

    /// Where a load that is charged to `meter` keeps its manifests.
    pub(crate) fn scratch(&self, meter: &Meter) -> Scratch {
        Scratch { dir: self.scratch.clone(), meter: meter.clone() }
    }
}

impl Deref for Snapshots {
    type Target = Shared<Snapshot>;

    fn deref(&self) -> &Shared<Snapshot> {
        &self.catalogs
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
