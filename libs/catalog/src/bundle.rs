//! Bundle folders in the registry+v1 format, from a checkout or an unpacked image.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::Manifest;
use crate::documents::{self, DocumentError};
use crate::files::Root;
use crate::snapshot::CSV_KIND;

const ANNOTATION_PREFIX: &str = "operators.operatorframework.io.bundle.";
const MAX_FILES: usize = 2_000;
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Of all files together, and again of the JSON that they become.
const MAX_BYTES: usize = 128 << 20;

/// What a bundle folder holds.
#[derive(Debug, Default)]
pub struct Folder {
    /// The first document of each file, sorted by file name. Exactly one is a CSV.
    pub manifests: Vec<Manifest>,
    /// Files that were skipped or only partly read, each with the reason.
    pub warnings: Vec<String>,
    /// The bundle's annotations, without their common prefix: `package.v1` and so on.
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) dependencies: Vec<Value>,
    pub(crate) properties: Vec<Value>,
}

/// A folder that is not a readable bundle.
#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    /// A file or folder could not be opened.
    #[error("{file}: {cause}")]
    Io {
        /// Relative to the bundle.
        file: String,
        /// Why not.
        cause: io::Error,
    },
    /// A file is too deep or expands too far. To skip it would install part of a bundle.
    #[error("{file}: {cause}")]
    Limit {
        /// Relative to the bundle.
        file: String,
        /// Which limit.
        cause: DocumentError,
    },
    /// It has too many files or bytes.
    #[error("the bundle has more than {MAX_FILES} files in a folder, or {} MiB in all", MAX_BYTES >> 20)]
    TooLarge,
    /// It is another kind of bundle.
    #[error("the bundle's media type is {0:?}, and only registry+v1 can be installed")]
    MediaType(String),
    /// The warnings may say why none was found.
    #[error("the bundle's manifests hold no ClusterServiceVersion{}", .0.iter().flat_map(|warning| ["; ", warning]).collect::<String>())]
    NoCsv(Vec<String>),
}

/// Reads the bundle whose `manifests` and `metadata` folders lie in `dir`. As in OLM, only the first
/// document of a file counts, and a file that is not a Kubernetes object is skipped. No link is
/// followed out of `dir`.
pub fn read(dir: &Path) -> Result<Folder, BundleError> {
    let root = Root::new(dir)
        .map_err(|cause| BundleError::Io { file: dir.display().to_string(), cause })?;
    let mut reader = Reader { root, folder: Folder::default(), read_bytes: 0 };
    if reader.root.path().join("metadata").is_dir() {
        reader.metadata()?;
    }
    let annotations = &reader.folder.annotations;
    if let Some(other) = annotations
        .get("mediatype.v1")
        .filter(|kind| ["plain", "helm"].iter().any(|it| kind.starts_with(it)))
    {
        return Err(BundleError::MediaType(other.clone()));
    }
    // The annotation names the folder in the image, which a checkout may not have.
    let named = annotations.get("manifests.v1").map(|path| PathBuf::from(path.trim_matches('/')));
    let named =
        named.filter(|path| !path.as_os_str().is_empty() && reader.root.resolve(path).is_ok());
    reader.manifests(&named.unwrap_or_else(|| "manifests".into()))?;
    Ok(reader.folder)
}

struct Reader {
    root: Root,
    folder: Folder,
    read_bytes: usize,
}

impl Reader {
    /// Files are told apart by content, as their names vary.
    fn metadata(&mut self) -> Result<(), BundleError> {
        for path in self.list(Path::new("metadata"))? {
            let Some(Value::Object(mut document)) = self.first_document(&path)? else { continue };
            let folder = &mut self.folder;
            if let (Some(Value::Object(annotations)), true) =
                (document.remove("annotations"), folder.annotations.is_empty())
            {
                for (key, value) in annotations {
                    if let (Some(key), Some(value)) =
                        (key.strip_prefix(ANNOTATION_PREFIX), text(&value))
                    {
                        folder.annotations.insert(key.to_owned(), value);
                    }
                }
            }
            for (key, list) in
                [("dependencies", &mut folder.dependencies), ("properties", &mut folder.properties)]
            {
                match document.remove(key) {
                    Some(Value::Array(items)) if list.is_empty() => *list = items,
                    None | Some(Value::Null) => {}
                    Some(Value::Array(_)) => folder
                        .warnings
                        .push(format!("{}: skipped, as an earlier file has {key}", path.display())),
                    Some(_) => folder
                        .warnings
                        .push(format!("{}: skipped, as {key:?} is not a list", path.display())),
                }
            }
        }
        Ok(())
    }

    fn manifests(&mut self, dir: &Path) -> Result<(), BundleError> {
        let mut csv = None;
        let mut json_bytes = 0;
        for path in self.list(dir)? {
            let Some(object) = self.first_document(&path)? else { continue };
            let file = path.file_name().unwrap_or_default().display().to_string();
            let mut skip = |cause: &str| {
                self.folder.warnings.push(format!("{}: skipped, as {cause}", path.display()));
            };
            match (object["kind"].as_str(), &csv) {
                (None | Some(""), _) => {
                    skip("it has no \"kind\"");
                    continue;
                }
                (Some(CSV_KIND), Some(first)) => {
                    skip(&format!("{first} is already the bundle's ClusterServiceVersion"));
                    continue;
                }
                (Some(CSV_KIND), None) => csv = Some(file.clone()),
                _ => {}
            }
            let json = object.to_string();
            json_bytes += json.len();
            if json_bytes > MAX_BYTES {
                return Err(BundleError::TooLarge);
            }
            self.folder.manifests.push(Manifest { file, json: json.into() });
        }
        csv.map(drop).ok_or_else(|| {
            BundleError::NoCsv(self.folder.warnings.iter().take(10).cloned().collect())
        })
    }

    /// The visible files of a folder, sorted.
    fn list(&mut self, dir: &Path) -> Result<Vec<PathBuf>, BundleError> {
        let failed = |cause| BundleError::Io { file: dir.display().to_string(), cause };
        let mut files = Vec::new();
        for (count, entry) in
            self.root.resolve(dir).and_then(fs::read_dir).map_err(failed)?.enumerate()
        {
            let entry = entry.map_err(failed)?;
            let path = dir.join(entry.file_name());
            if count == MAX_FILES {
                return Err(BundleError::TooLarge);
            } else if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            files.push((path, entry.file_type().map_err(failed)?.is_dir()));
        }
        files.sort();
        let (folders, files): (Vec<_>, Vec<_>) = files.into_iter().partition(|(_, is_dir)| *is_dir);
        self.folder.warnings.extend(
            folders
                .iter()
                .map(|(path, _)| format!("{}: skipped, as it is a folder", path.display())),
        );
        Ok(files.into_iter().map(|(path, _)| path).collect())
    }

    fn first_document(&mut self, path: &Path) -> Result<Option<Value>, BundleError> {
        let file = path.display().to_string();
        let mut bytes = Vec::new();
        match self
            .root
            .open(path, MAX_FILE_BYTES)
            .and_then(|mut opened| opened.read_to_end(&mut bytes))
        {
            Ok(length) => self.read_bytes += length,
            Err(cause) => return Err(BundleError::Io { file, cause }),
        }
        if self.read_bytes > MAX_BYTES {
            return Err(BundleError::TooLarge);
        }
        let (documents, error) = documents::read_until_error(&bytes, 2);
        match (documents.len(), error) {
            (0, Some(cause @ DocumentError::Limit(_))) => {
                return Err(BundleError::Limit { file, cause });
            }
            (0, Some(cause)) => self.folder.warnings.push(format!("{file}: skipped: {cause}")),
            (0, None) if !path.starts_with("metadata") => {
                self.folder.warnings.push(format!("{file}: skipped, as it is empty"));
            }
            (0 | 1, None) => {}
            _ => self
                .folder
                .warnings
                .push(format!("{file}: only its first document counts: give each a file")),
        }
        Ok(documents.into_iter().next())
    }
}

/// A scalar as text. Authors often leave a channel such as `4.1` unquoted.
pub(crate) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests;
