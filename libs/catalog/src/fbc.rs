//! File-based catalogs: finds the files, reads their blobs, and validates the whole.

mod blob;
mod names;
#[cfg(test)]
mod tests;
mod validate;
mod walk;

use std::fmt::Display;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use towline_documents::{Budget, Document, Limits};

use self::blob::{Blob, Located};
pub(crate) use self::names::{check_length, is_image, is_package_name};
pub(crate) use self::validate::channel_faults;
use self::walk::{IGNORE_FILE, find_files};
use crate::fields::Fields;
use crate::files::{Root, in_parallel};
use crate::graph::Interner;
use crate::problem::{ItemError, Problems};
use crate::spool::{Scratch, Spool};
use crate::{LoadError, Problem, Snapshot, SpoolError, Text, Tolerance};

const MAX_FILE_BYTES: u64 = 4 << 30;
const MAX_BLOBS: usize = 200_000;
/// The most memory that a catalog's names, edges and properties may take while it loads.
const MAX_GRAPH_BYTES: usize = 512 << 20;
/// The total is unlimited, because each parsed blob is dropped before the next is read.
pub(crate) const BLOB_LIMITS: Limits = Limits { total_memory: usize::MAX, ..Limits::MANIFESTS };

/// What the readers of one catalog's files share.
struct Loader {
    spool: Spool,
    budget: Budget,
    blobs: AtomicUsize,
    graph_bytes: AtomicUsize,
    problems: Mutex<Problems>,
}

/// The blobs of one file.
type Contents = Result<Vec<Located<Blob>>, SpoolError>;

impl Snapshot {
    /// Reads and validates the file-based catalog in a folder, or in one file. Manifests are kept in
    /// the system's temporary folder.
    pub fn load_dir(dir: &Path) -> Result<Self, LoadError> {
        Self::load_dir_in(dir, &std::env::temp_dir(), Tolerance::Nothing)
    }

    /// Like [`Snapshot::load_dir`], with manifests kept in `scratch`. The snapshot does not read
    /// `dir` again, and [`Snapshot::omissions`] reports the problems that were tolerated.
    pub fn load_dir_in(
        dir: &Path,
        scratch: impl Into<Scratch>,
        tolerance: Tolerance,
    ) -> Result<Self, LoadError> {
        let root = Root::new(dir).map_err(|error| {
            LoadError::Invalid(vec![Problem::new(&dir.display().to_string(), "", error)])
        })?;
        let loader = Loader::new(scratch.into());
        let (files, problems) = find_files(&root);
        for Problem { file, message, .. } in problems {
            loader.report(&file, "", message);
        }
        let read = |path: &PathBuf| match root.open(path, MAX_FILE_BYTES) {
            Ok(file) => loader.read(&root.name(path), file),
            Err(error) => {
                loader.report(&root.name(path), "", error);
                Ok(Vec::new())
            }
        };
        let contents = if loader.spool.meter.has_neighbours() {
            files.iter().map(read).collect()
        } else {
            in_parallel(&files, read)
        };
        loader.finish(contents, tolerance)
    }

    /// Reads and validates a file-based catalog that is in memory. Problems are reported under `name`.
    pub fn load_bytes(name: &str, bytes: &[u8]) -> Result<Self, LoadError> {
        let loader = Loader::new(Scratch::from(&std::env::temp_dir()));
        let contents = loader.read(name, bytes);
        loader.finish(vec![contents], Tolerance::Nothing)
    }
}

impl Loader {
    fn new(scratch: Scratch) -> Self {
        Self {
            spool: Spool::new(scratch),
            budget: Budget::new(BLOB_LIMITS),
            blobs: AtomicUsize::new(0),
            graph_bytes: AtomicUsize::new(0),
            problems: Mutex::default(),
        }
    }

    fn read(&self, name: &str, input: impl Read) -> Contents {
        let (file, mut interner, mut blobs) = (Text::from(name), Interner::default(), Vec::new());
        let mut documents = self.budget.documents(input);
        for position in (1..).take_while(|_| self.exceeded_limit().is_none()) {
            match documents.read() {
                Ok(Some(document)) => {
                    self.blobs.fetch_add(1, Ordering::Relaxed);
                    blobs.extend(self.blob(&file, position, &document, &mut interner)?);
                }
                Ok(None) => break,
                Err(error) => {
                    self.not_a_blob(name, error);
                    break;
                }
            }
        }
        Ok(blobs)
    }

    fn blob(
        &self,
        file: &Text,
        position: usize,
        document: &Document<'_>,
        interner: &mut Interner,
    ) -> Result<Option<Located<Blob>>, SpoolError> {
        let Ok(json) = document.json().map_err(|error| self.not_a_blob(file, error)) else {
            return Ok(None);
        };
        let fields = serde_json::from_str::<Option<Fields<'_>>>(&json)
            .map_err(|_| self.not_a_blob(file, format!("document {position} is not an object")));
        let Ok(Some(fields)) = fields else { return Ok(None) };
        let package = blob::package_of(&fields);
        match blob::read(&fields, &self.spool, &self.budget, interner) {
            Ok(item) => {
                let bytes = package.len() + item.memory_bytes();
                self.graph_bytes.fetch_add(bytes, Ordering::Relaxed);
                self.spool.charge_memory(size_of::<Located<Blob>>() + bytes)?;
                Ok(Some(Located { file: file.clone(), package, item }))
            }
            Err(ItemError::Spool(error)) => Err(error),
            Err(ItemError::Invalid(cause)) => {
                let name = format!("{:.253}", fields.get::<String>("name").unwrap_or_default());
                let name = if name.is_empty() { name } else { format!(" ({name:?})") };
                self.report(file, &package, format_args!("document {position}{name}: {cause}"));
                Ok(None)
            }
        }
    }

    fn not_a_blob(&self, file: &str, cause: impl Display) {
        let remedy = "if the file is no part of the catalog, list it in";
        self.report(file, "", format_args!("{cause}; {remedy} {IGNORE_FILE}"));
    }

    fn report(&self, file: &str, package: &str, message: impl Display) {
        self.problems.lock().add(file, package, message);
    }

    fn exceeded_limit(&self) -> Option<String> {
        if self.blobs.load(Ordering::Relaxed) > MAX_BLOBS {
            return Some(format!("it has more than {MAX_BLOBS} documents: split it"));
        }
        let limit = MAX_GRAPH_BYTES >> 20;
        (self.graph_bytes.load(Ordering::Relaxed) > MAX_GRAPH_BYTES)
            .then(|| format!("its names, edges and properties exceed {limit} MiB: split it"))
    }

    fn finish(self, files: Vec<Contents>, tolerance: Tolerance) -> Result<Snapshot, LoadError> {
        if let Some(exceeded_limit) = self.exceeded_limit() {
            return Err(LoadError::Invalid(vec![Problem::new("the catalog", "", exceeded_limit)]));
        }
        let blobs = files.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten();
        let mut problems = self.problems.into_inner();
        let (graph, stored) = validate::assemble(blobs, &mut problems);
        let omissions = problems.into_omissions(tolerance, &graph)?;
        Ok(Snapshot::new(graph, self.spool, stored).with_omissions(omissions))
    }
}
