//! Keeps parsed catalogs in the image cache, so that a restart need not parse them again.

use std::path::Path;
use std::sync::LazyLock;

use towline_catalog::Snapshot;
use towline_oci::{Cache, Digest};

/// Tells this build from others, whose parsers may give other results.
static BUILD: LazyLock<Option<String>> = LazyLock::new(|| {
    let program = std::env::current_exe().and_then(|path| path.metadata()).ok()?;
    Some(format!("{} {} {:?}", env!("CARGO_PKG_VERSION"), program.len(), program.modified().ok()?))
});

/// `files` is the digest of the catalog's files.
fn key(files: &Digest) -> Option<String> {
    Some(format!("snapshot {files} {}", BUILD.as_ref()?))
}

/// What this build has made of these files before. It blocks, and the caller must check the right to read them.
pub(super) fn get(cache: &Cache, files: &Digest) -> Option<Snapshot> {
    let file = cache.get(&cache.lookup(&key(files)?)?)?;
    let opened = Snapshot::open(file, Path::new("the image cache"));
    opened.inspect_err(|error| tracing::warn!(%error, "a cached catalog will be parsed again")).ok()
}

/// It blocks.
pub(super) fn put(cache: &Cache, files: &Digest, snapshot: &Snapshot) {
    let Some(key) = key(files) else { return };
    let bytes = snapshot.disk_bytes() + snapshot.memory_bytes();
    if let Err(error) = cache.put_if_small(&key, bytes, |mut out| snapshot.write(&mut out)) {
        tracing::warn!(%error, "a catalog is loaded, but a restart will parse it again");
    }
}

/// Counts as a use, so that it is not evicted while its catalog is served. It blocks.
pub(super) fn refresh(cache: &Cache, files: &Digest) {
    key(files).and_then(|key| cache.refresh(&key));
}
