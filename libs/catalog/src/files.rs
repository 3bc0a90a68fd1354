//! Opens the files of a folder whose content is not trusted.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use towline_documents::{Error as DocumentError, read_text};

/// More threads would multiply the memory that loading takes, for little gain.
const MAX_THREADS: usize = 4;
/// With this much stack, the YAML parser need not allocate another for each document.
const STACK_BYTES: usize = 16 << 20;

/// An archive made on macOS repeats every folder under this one, with attributes in place of files.
pub(crate) const MACOS_ATTRIBUTES: &str = "__MACOSX";

/// A folder that links may not lead out of.
pub(crate) struct Root(PathBuf);

impl Root {
    pub(crate) fn new(dir: &Path) -> io::Result<Self> {
        dir.canonicalize().map(Self)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Follows links, as long as they stay inside.
    pub(crate) fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let real = self.0.join(path).canonicalize()?;
        if !real.starts_with(&self.0) {
            let message = "it is a link that leads out of the folder: put a copy in its place";
            return Err(io::Error::other(message));
        }
        Ok(real)
    }

    /// Opens a regular file of at most `limit` bytes.
    pub(crate) fn open(&self, path: &Path, limit: u64) -> io::Result<File> {
        let real = self.resolve(path)?;
        let metadata = real.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if metadata.len() > limit {
            let limit = usize::try_from(limit).unwrap_or(usize::MAX);
            return Err(io::Error::other(DocumentError::TooLarge(limit)));
        }
        File::open(real)
    }

    /// Reads a regular file's text of at most `limit` bytes.
    pub(crate) fn text(&self, path: &Path, limit: usize) -> Result<String, DocumentError> {
        read_text(self.open(path, limit as u64)?, limit)
    }

    /// A path as messages show it.
    pub(crate) fn name(&self, path: &Path) -> String {
        let inside =
            path.strip_prefix(&self.0).ok().filter(|inside| !inside.as_os_str().is_empty());
        inside.or(path.file_name().map(Path::new)).unwrap_or(path).display().to_string()
    }
}

/// The paths of at most `limit` entries of a folder, sorted.
pub(crate) fn list(dir: &Path, limit: usize) -> io::Result<Vec<PathBuf>> {
    let entries = dir.read_dir()?.take(limit).map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

pub(crate) fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

/// Maps items on a few threads, and keeps their order.
pub(crate) fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        claims.map_while(|index| Some((index, work(items.get(index)?)))).collect::<Vec<_>>()
    };
    let threads = match items.len() {
        few @ (0 | 1) => few,
        many => thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS).min(many),
    };
    let mut results = thread::scope(|scope| {
        let spawn =
            |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, worker).ok();
        let workers: Vec<_> = (0..threads).filter_map(spawn).collect();
        let joined = workers.into_iter().flat_map(|thread| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        let mut results: Vec<_> = joined.collect();
        // This does the work here if no thread could be started, and otherwise finds none left.
        results.extend(worker());
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
