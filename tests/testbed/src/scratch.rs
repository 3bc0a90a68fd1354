//! Where files live.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs};

/// Holds every scratch folder of this process. The reaper removes it.
pub(crate) static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = env::temp_dir().join(format!("towline-test-{:012x}", fastrand::u64(..) >> 16));
    let mut folder = fs::DirBuilder::new();
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    folder
        .create(&root)
        .unwrap_or_else(|error| panic!("cannot create {}: {error}", root.display()));
    root
});

/// A new, empty folder, removed when this process ends.
pub fn scratch(label: &str) -> PathBuf {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    LazyLock::force(&crate::process::REAPER);
    let dir = ROOT.join(format!("{label}-{}", NEXT.fetch_add(1, Ordering::Relaxed)));
    fs::create_dir(&dir).unwrap_or_else(|error| panic!("cannot create {}: {error}", dir.display()));
    dir
}

/// Writes a file, with any folders it needs, and returns its path.
pub fn write(path: impl Into<PathBuf>, content: impl AsRef<[u8]>) -> PathBuf {
    let path = path.into();
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(&path, content))
        .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
    path
}

/// A path in this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A path in the corpus of published bundles, catalogs and CRDs that `$TOWLINE_CORPUS` names.
pub fn corpus(path: &str) -> PathBuf {
    let path = corpus_root().expect("set TOWLINE_CORPUS to the corpus's folder").join(path);
    assert!(path.exists(), "the corpus lacks {}", path.display());
    path
}

pub(crate) fn corpus_root() -> Option<PathBuf> {
    env::var_os("TOWLINE_CORPUS").filter(|root| !root.is_empty()).map(PathBuf::from)
}
