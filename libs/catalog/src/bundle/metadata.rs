//! A bundle's annotations, dependencies and properties.

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use towline_documents::{Budget, Error as DocumentError};

use super::{BundleError, File, Reader, names, unreadable};
use crate::property;

/// The keys that a metadata file may have. Each has a usual file, which is named after it.
pub(super) const METADATA_KEYS: [&str; 3] = ["annotations", "dependencies", "properties"];

/// What a bundle's metadata files hold. They are told apart by content, as their names vary.
#[derive(Default, Deserialize)]
pub(crate) struct Metadata {
    pub(crate) annotations: Option<Annotations>,
    pub(crate) dependencies: Option<Vec<Value>>,
    pub(crate) properties: Option<Vec<Value>>,
}

/// The annotations that Towline uses. An empty value is read as `None`.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Annotations {
    #[serde(rename = "operators.operatorframework.io.bundle.package.v1")]
    #[serde(deserialize_with = "text")]
    pub(crate) package: Option<String>,
    #[serde(rename = "operators.operatorframework.io.bundle.channels.v1")]
    #[serde(deserialize_with = "text")]
    pub(crate) channels: Option<String>,
    #[serde(rename = "operators.operatorframework.io.bundle.channel.default.v1")]
    #[serde(deserialize_with = "text")]
    pub(crate) default_channel: Option<String>,
    #[serde(rename = "operators.operatorframework.io.bundle.mediatype.v1")]
    #[serde(deserialize_with = "text")]
    pub(super) media_type: Option<String>,
    #[serde(rename = "operators.operatorframework.io.bundle.manifests.v1")]
    #[serde(deserialize_with = "text")]
    pub(super) manifests: Option<String>,
}

fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    Ok(text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
}

impl Reader {
    pub(super) fn metadata(&mut self, mut files: Vec<File>) -> Result<Metadata, BundleError> {
        let is_usual = |file: &File| {
            let stem = file.path.file_stem().unwrap_or_default();
            names::is_document(&file.name())
                && METADATA_KEYS.iter().any(|key| stem.eq_ignore_ascii_case(key))
        };
        files.retain(|file| {
            if let Some(original) = &file.original {
                self.warn(&file.path, format_args!("skipped, as it is a copy of {original:?}"));
            }
            file.original.is_none()
        });
        files.sort_by_key(|file| !is_usual(file));
        let (budget, mut all) = (Budget::new(property::LIMITS), Metadata::default());
        for file in &files {
            let found = match self.metadata_file(file, &budget) {
                Ok(Some(found)) => found,
                Ok(None) if is_usual(file) => {
                    let message = format!("skipped, as it has none of the keys {METADATA_KEYS:?}");
                    self.warn(&file.path, message);
                    continue;
                }
                Ok(None) => continue,
                // opm skips such a file, and published bundles rely on that.
                Err(BundleError::Document {
                    cause: cause @ DocumentError::Syntax { .. }, ..
                }) if !file.name().to_ascii_lowercase().starts_with("annotations.") => {
                    self.warn(&file.path, format_args!("skipped, as by opm: {cause}"));
                    continue;
                }
                Err(error) => return Err(error),
            };
            let counts = |list: &Vec<Value>| is_usual(file) || !list.is_empty();
            let annotations = found.annotations.filter(|own| *own != Annotations::default());
            let repeated = [
                keep_first(&mut all.annotations, annotations),
                keep_first(&mut all.dependencies, found.dependencies.filter(counts)),
                keep_first(&mut all.properties, found.properties.filter(counts)),
            ];
            for (key, _) in METADATA_KEYS.iter().zip(repeated).filter(|(_, repeated)| *repeated) {
                self.warn(&file.path, format_args!("skipped, as another file has {key}"));
            }
            if !is_usual(file) && !repeated.contains(&true) {
                self.warn(&file.path, "it is read as metadata, though its name is unusual");
            }
        }
        Ok(all)
    }

    /// Returns `None` if the file has no metadata key, since other tools keep files in this folder too.
    fn metadata_file(
        &mut self,
        file: &File,
        budget: &Budget,
    ) -> Result<Option<Metadata>, BundleError> {
        let has_key = |shape: &Value| METADATA_KEYS.iter().any(|key| shape.get(key).is_some());
        let shape = self.first_document(file, budget)?.filter(has_key);
        shape.map(|_| parse_metadata(file).map_err(|cause| unreadable(file, cause))).transpose()
    }
}

/// Parses a file again, now that it is known to be metadata, so that a channel such as `4.10` keeps its spelling.
fn parse_metadata(file: &File) -> Result<Metadata, DocumentError> {
    let budget = Budget::new(property::LIMITS);
    let mut documents = budget.documents(&*file.bytes);
    while let Some(document) = documents.read()? {
        if let Some(metadata) = document.parse()? {
            return Ok(metadata);
        }
    }
    Ok(Metadata::default())
}

/// Keeps `found` unless a value is kept already. Returns whether `found` was discarded.
fn keep_first<T>(kept: &mut Option<T>, found: Option<T>) -> bool {
    let is_repeated = kept.is_some() && found.is_some();
    *kept = kept.take().or(found);
    is_repeated
}
