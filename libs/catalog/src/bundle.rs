//! Bundles in the registry+v1 format, from a checkout, an unpacked image or OLM's ConfigMap.
//!
//! As in OLM, only the first document of a file counts, and a file that is no Kubernetes object is
//! skipped. Unlike in OLM, a file that is meant as a manifest or as metadata and cannot be read
//! fails the bundle, since the operator would otherwise be installed without it. A file that is
//! named like a copy of another never takes that one's place.

mod metadata;
mod names;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;
use towline_documents::{Budget, Error as DocumentError, Limits};

use self::metadata::METADATA_KEYS;
pub(crate) use self::metadata::{Annotations, Metadata};
use crate::Manifest;
use crate::files::{Root, is_hidden, list};
use crate::snapshot::CSV_KIND;

const MAX_FILES: usize = 2_000;
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Limits the size of all files together, and separately that of the JSON made from them.
const MAX_BYTES: usize = 128 << 20;

/// What a bundle installs.
#[derive(Debug, Default)]
pub struct Folder {
    /// The first document of each file, sorted by file name. Exactly one is a CSV.
    pub manifests: Vec<Manifest>,
    /// Files that were skipped or only partly read, each with the reason.
    pub warnings: Vec<String>,
}

/// A folder that is not a readable bundle.
#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    /// A file or folder could not be opened.
    #[error("{}: {cause}", .file.escape_debug())]
    Io {
        /// Relative to the bundle.
        file: String,
        /// The underlying error.
        cause: io::Error,
    },
    /// A manifest or a metadata file could not be parsed.
    #[error("{}: {cause}", .file.escape_debug())]
    Document {
        /// Relative to the bundle.
        file: String,
        /// The underlying error.
        cause: DocumentError,
    },
    /// It has too many files or bytes.
    #[error("the bundle has more than {MAX_FILES} files in a folder, or {} MiB in all", MAX_BYTES >> 20)]
    TooLarge,
    /// It is another kind of bundle.
    #[error("the bundle's media type is {0:?}, and only registry+v1 can be installed")]
    MediaType(String),
    /// It has no CSV. The warnings about skipped files may say why.
    #[error("the bundle's manifests hold no ClusterServiceVersion{}", .0.iter().flat_map(|warning| ["; ", warning]).collect::<String>())]
    NoCsv(Vec<String>),
}

/// Reads the bundle whose `manifests` and `metadata` folders lie in `dir`. No link is followed out of `dir`.
pub fn read(dir: &Path) -> Result<Folder, BundleError> {
    read_with_metadata(dir).map(|(folder, _)| folder)
}

/// Reads manifests that are in memory, each under its file's name.
pub fn from_files(files: BTreeMap<String, Vec<u8>>) -> Result<Folder, BundleError> {
    let files = files.into_iter().map(|(name, bytes)| (name.into(), bytes));
    Reader::default().manifests(File::all(files.collect()))
}

pub(crate) fn read_with_metadata(dir: &Path) -> Result<(Folder, Metadata), BundleError> {
    let root = Root::new(dir)
        .map_err(|cause| BundleError::Io { file: dir.display().to_string(), cause })?;
    let mut reader = Reader::default();
    let mut metadata = Metadata::default();
    if root.path().join("metadata").is_dir() {
        let files = reader.files(&root, Path::new("metadata"))?;
        metadata = reader.metadata(files)?;
    }
    let Annotations { media_type, manifests, .. } =
        metadata.annotations.clone().unwrap_or_default();
    if let Some(other) =
        media_type.filter(|kind| kind.starts_with("plain") || kind.starts_with("helm"))
    {
        return Err(BundleError::MediaType(other));
    }
    // The annotation names a folder of the image. A checkout may lack it, and use `manifests`.
    let named = manifests.map(|path| PathBuf::from(path.trim_matches('/')));
    let named = named.filter(|path| !path.as_os_str().is_empty() && root.resolve(path).is_ok());
    let files = reader.files(&root, &named.unwrap_or_else(|| "manifests".into()))?;
    Ok((reader.manifests(files)?, metadata))
}

struct File {
    /// Relative to the bundle.
    path: PathBuf,
    bytes: Vec<u8>,
    /// If this file is named like a copy of another in its folder, that other file's name.
    original: Option<String>,
}

impl File {
    /// The files of one folder.
    fn all(contents: Vec<(PathBuf, Vec<u8>)>) -> Vec<Self> {
        let files = contents.into_iter().map(|(path, bytes)| Self { path, bytes, original: None });
        let mut files: Vec<Self> = files.collect();
        let present: HashSet<String> = files.iter().map(Self::name).collect();
        for file in &mut files {
            let mut originals = names::originals(&file.name()).into_iter();
            file.original = originals.find(|name| present.contains(name));
        }
        files
    }

    fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().display().to_string()
    }

    /// Whether the file is meant as YAML or JSON, judging by its extension or else by its keys.
    fn is_document(&self) -> bool {
        let has_key = |line: &[u8]| {
            let mut keys = METADATA_KEYS.iter().chain(&["kind"]);
            keys.any(|key| {
                line.strip_prefix(key.as_bytes()).is_some_and(|rest| rest.starts_with(b":"))
            })
        };
        let name = self.name().to_ascii_lowercase();
        names::is_document(&name)
            || !name.starts_with("readme")
                && !names::is_backup(&name)
                && self.path.extension().is_none_or(|extension| extension != "md")
                && (self.bytes.starts_with(b"{")
                    || self.bytes.split(|&byte| byte == b'\n').any(has_key))
    }
}

#[derive(Default)]
struct Reader {
    warnings: Vec<String>,
    read_bytes: usize,
}

impl Reader {
    fn warn(&mut self, path: &Path, message: impl std::fmt::Display) {
        self.warnings.push(format!("{}: {message}", path.display().to_string().escape_debug()));
    }

    /// The visible files of a folder, sorted.
    fn files(&mut self, root: &Root, dir: &Path) -> Result<Vec<File>, BundleError> {
        let failed =
            |path: &Path, cause| BundleError::Io { file: path.display().to_string(), cause };
        let paths = root.resolve(dir).and_then(|real| list(&real, MAX_FILES + 1));
        let paths = paths.map_err(|cause| failed(dir, cause))?;
        if paths.len() > MAX_FILES {
            return Err(BundleError::TooLarge);
        }
        let names = paths.iter().filter_map(|path| path.file_name());
        let mut files = Vec::new();
        for path in names.filter(|name| !is_hidden(name)).map(|name| dir.join(name)) {
            if root.resolve(&path).is_ok_and(|real| real.is_dir()) {
                self.warn(&path, "skipped, as it is a folder");
                continue;
            }
            let mut bytes = Vec::new();
            self.read_bytes += root
                .open(&path, MAX_FILE_BYTES)
                .and_then(|mut opened| opened.read_to_end(&mut bytes))
                .map_err(|cause| failed(&path, cause))?;
            if self.read_bytes > MAX_BYTES {
                return Err(BundleError::TooLarge);
            }
            files.push((path, bytes));
        }
        Ok(File::all(files))
    }

    fn manifests(mut self, mut files: Vec<File>) -> Result<Folder, BundleError> {
        let budget = Budget::new(Limits::MANIFESTS);
        let (mut manifests, mut json_bytes) = (Vec::<Manifest>::new(), 0);
        let mut positions = HashMap::<_, usize>::new();
        files.sort_by_key(|file| file.original.is_some());
        for file in files {
            let warnings = self.warnings.len();
            let Some(object) = self.first_document(&file, &budget)? else {
                if self.warnings.len() == warnings {
                    self.warn(&file.path, "skipped, as it is empty");
                }
                continue;
            };
            let identity = match object["kind"].as_str() {
                None | Some("") => {
                    self.warn(&file.path, "skipped, as it has no \"kind\"");
                    continue;
                }
                Some(CSV_KIND) => None,
                Some(kind) => Some((kind.to_owned(), object["metadata"]["name"].to_string())),
            };
            let json = object.to_string();
            let earlier = positions.get(&identity).map(|&position| &manifests[position]);
            if !self.accepts(&file, &json, identity.is_none(), earlier) {
                continue;
            }
            json_bytes += json.len();
            if json_bytes > MAX_BYTES {
                return Err(BundleError::TooLarge);
            }
            positions.insert(identity, manifests.len());
            manifests.push(Manifest { file: file.name(), json: json.into() });
        }
        if !positions.contains_key(&None) {
            self.warnings.truncate(10);
            return Err(BundleError::NoCsv(self.warnings));
        }
        manifests.sort_by(|a, b| a.file.cmp(&b.file));
        Ok(Folder { manifests, warnings: self.warnings })
    }

    /// Decides whether a manifest is installed, and warns if it repeats another. `earlier` is the
    /// bundle's CSV if this is a CSV too, or else a manifest of the same kind and name.
    fn accepts(
        &mut self,
        file: &File,
        json: &str,
        is_csv: bool,
        earlier: Option<&Manifest>,
    ) -> bool {
        let other = earlier.filter(|earlier| is_csv || earlier.json != json);
        let (is_installed, warning) = match (other.map(|other| &other.file), &file.original) {
            (None, None) => return true,
            (Some(csv), _) if is_csv => {
                (false, format!("skipped, as {csv:?} is already the bundle's {CSV_KIND}"))
            }
            (Some(other), Some(_)) => (false, format!("skipped, as it is a copy of {other:?}")),
            (Some(other), None) => (
                true,
                format!("{other:?} holds another object of the same kind and name: remove one"),
            ),
            // OLM installs a copy that contradicts nothing, and authors rely on that.
            (None, Some(original)) => {
                (true, format!("it is installed, though it is named like a copy of {original:?}"))
            }
        };
        self.warn(&file.path, warning);
        is_installed
    }

    fn first_document(
        &mut self,
        file: &File,
        budget: &Budget,
    ) -> Result<Option<Value>, BundleError> {
        let mut documents = budget.values(&*file.bytes);
        match documents.next().transpose() {
            Ok(first) => {
                if documents.next().is_some() {
                    self.warn(&file.path, "only its first document counts: give each a file");
                }
                Ok(first)
            }
            Err(cause @ DocumentError::Limit(..)) => Err(unreadable(file, cause)),
            Err(cause) if file.is_document() && file.original.is_none() => {
                Err(unreadable(file, cause))
            }
            Err(cause) => {
                self.warn(&file.path, format_args!("skipped: {cause}"));
                Ok(None)
            }
        }
    }
}

fn unreadable(file: &File, cause: DocumentError) -> BundleError {
    BundleError::Document { file: file.path.display().to_string(), cause }
}

#[cfg(test)]
mod tests;
