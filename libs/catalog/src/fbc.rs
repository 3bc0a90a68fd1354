//! File-based catalogs: finds the files, reads their blobs, and validates the whole.

mod blob;
mod names;
#[cfg(test)]
mod tests;
mod validate;
mod walk;

use std::io::Read;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use self::blob::{Blob, BlobError, Located};
pub(crate) use self::names::{is_image, is_package_name};
pub(crate) use self::validate::channel_faults;
use self::walk::{IGNORE_FILE, find_files};
use crate::files::{Root, in_parallel, with_deep_stack};
use crate::graph::Strings;
use crate::spool::Spool;
use crate::{LoadError, Problem, Snapshot, SpoolError, Text, documents};

const MAX_FILE_BYTES: u64 = 4 << 30;
const MAX_BLOBS: usize = 200_000;
/// The most memory that a catalog's names, edges and properties may take while it loads.
const MAX_GRAPH_BYTES: usize = 512 << 20;

/// What one file held.
#[derive(Default)]
struct Contents {
    blobs: Vec<Located<Blob>>,
    problems: Vec<Problem>,
}

/// What the readers of one catalog's files share.
struct Loader {
    spool: Spool,
    blobs: AtomicUsize,
    graph_bytes: AtomicUsize,
}

impl Snapshot {
    /// Reads and validates the file-based catalog in a folder, or in one file. Manifests are kept in
    /// the system's temporary folder.
    pub fn load_dir(dir: &Path) -> Result<Self, LoadError> {
        Self::load_dir_in(dir, &std::env::temp_dir())
    }

    /// Like [`Snapshot::load_dir`], with manifests kept in `scratch`. The snapshot does not read `dir` again.
    pub fn load_dir_in(dir: &Path, scratch: &Path) -> Result<Self, LoadError> {
        let root = Root::new(dir).map_err(|error| {
            LoadError::Invalid(vec![Problem::new(&dir.display().to_string(), "", error)])
        })?;
        let loader = Loader::new(scratch);
        let (files, problems) = find_files(&root);
        let mut contents = in_parallel(&files, |path| match root.open(path, MAX_FILE_BYTES) {
            Ok(file) => loader.read(&root.name(path), file),
            Err(error) => Ok(Contents {
                blobs: Vec::new(),
                problems: vec![Problem::new(&root.name(path), "", error)],
            }),
        });
        contents.push(Ok(Contents { blobs: Vec::new(), problems }));
        loader.finish(contents)
    }

    /// Reads and validates a file-based catalog that is in memory. Problems are reported under `name`.
    pub fn load_bytes(name: &str, bytes: &[u8]) -> Result<Self, LoadError> {
        let loader = Loader::new(&std::env::temp_dir());
        let contents = with_deep_stack(|| loader.read(name, bytes));
        loader.finish(vec![contents])
    }
}

impl Loader {
    fn new(scratch: &Path) -> Self {
        Self {
            spool: Spool::new(scratch),
            blobs: AtomicUsize::new(0),
            graph_bytes: AtomicUsize::new(0),
        }
    }

    fn read(&self, name: &str, input: impl Read) -> Result<Contents, SpoolError> {
        let file = Text::from(name);
        let mut contents = Contents::default();
        let mut strings = Strings::default();
        let mut failure = None;
        let mut position = 0;
        let outcome = documents::for_each_object(input, |fields| {
            position += 1;
            self.blobs.fetch_add(1, Ordering::Relaxed);
            if failure.is_some() || self.excess().is_some() {
                return;
            }
            let package = blob::package_of(fields);
            match blob::read(fields, &self.spool, &mut strings) {
                Ok(blob) => {
                    self.graph_bytes.fetch_add(package.len() + blob.weight(), Ordering::Relaxed);
                    contents.blobs.push(Located { file: file.clone(), package, item: blob });
                }
                Err(BlobError::Spool(error)) => failure = Some(error),
                Err(BlobError::Invalid(cause)) => {
                    let what = match fields.get::<String>("name") {
                        Ok(name) if !name.is_empty() => format!("{name:.253}"),
                        _ => String::new(),
                    };
                    let what = if what.is_empty() { what } else { format!(" ({what:?})") };
                    contents.problems.push(Problem::new(
                        name,
                        &package,
                        format!("document {position}{what}: {cause}"),
                    ));
                }
            }
        });
        if let Err(error) = outcome {
            let message =
                format!("{error}; if the file is no part of the catalog, list it in {IGNORE_FILE}");
            contents.problems.push(Problem::new(name, "", message));
        }
        failure.map_or(Ok(contents), Err)
    }

    fn excess(&self) -> Option<String> {
        if self.blobs.load(Ordering::Relaxed) > MAX_BLOBS {
            return Some(format!("it has more than {MAX_BLOBS} documents: split it"));
        }
        (self.graph_bytes.load(Ordering::Relaxed) > MAX_GRAPH_BYTES).then(|| {
            format!(
                "its names, edges and properties exceed {} MiB: split it",
                MAX_GRAPH_BYTES >> 20
            )
        })
    }

    fn finish(self, files: Vec<Result<Contents, SpoolError>>) -> Result<Snapshot, LoadError> {
        if let Some(excess) = self.excess() {
            return Err(LoadError::Invalid(vec![Problem::new("the catalog", "", excess)]));
        }
        let (mut blobs, mut problems) = (Vec::new(), Vec::new());
        for contents in files {
            let contents = contents?;
            blobs.extend(contents.blobs);
            problems.extend(contents.problems);
        }
        let (graph, stored) = validate::assemble(blobs, &mut problems);
        if !problems.is_empty() {
            problems.sort_by(|a, b| a.file.cmp(&b.file));
            return Err(LoadError::Invalid(problems));
        }
        Ok(Snapshot::new(graph, self.spool, stored))
    }
}
