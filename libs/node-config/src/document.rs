//! One document of a node's configuration: its text, and what it means.

mod kinds;

use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use serde_json::json;
use towline_documents::Budget;

use crate::haproxy::ApiProxy;
use crate::shape::Field::Optional;
use crate::shape::{Mismatch, Shape};
use crate::well_known::MACHINE_CONFIG_API;
use crate::yaml::{self, MAX_CONFIG_BYTES};

const MAX_CACHED_BYTES: usize = 32 << 20;
const SEPARATOR: &str = "\n---\n";
const ROLE: &str = "machineconfiguration.openshift.io/role";

#[derive(Default)]
pub(crate) struct Document {
    /// `Kind/name`.
    pub(crate) title: String,
    /// The canonical text. Two documents mean the same if and only if this is equal.
    pub(crate) meaning: Arc<str>,
    /// Whether HyperShift keeps this kind as it was written.
    pub(crate) verbatim: bool,
    pub(crate) selects_runc: bool,
    /// What it forwards, if it looks like the generated HAProxy document.
    pub(crate) api_proxy: Option<ApiProxy>,
    /// How many values its aliases add.
    aliased_values: usize,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DocumentError {
    #[error(transparent)]
    Yaml(#[from] yaml::Error),
    #[error("it has no apiVersion and kind; a document may not hold only comments")]
    NoKind,
    #[error(
        "{0} is not allowed; use MachineConfig, KubeletConfig, ContainerRuntimeConfig, \
         ImageContentSourcePolicy, ImageDigestMirrorSet or ClusterImagePolicy"
    )]
    Unsupported(String),
    #[error(transparent)]
    Type(#[from] Mismatch),
}

/// Parses documents and caches them, because a fleet's pools share most of theirs.
#[derive(Default)]
pub struct Parser {
    cache: Mutex<DocumentCache>,
}

struct DocumentCache {
    documents: LruCache<Box<str>, Arc<Document>>,
    bytes: usize,
}

impl Default for DocumentCache {
    fn default() -> Self {
        Self { documents: LruCache::unbounded(), bytes: 0 }
    }
}

impl Parser {
    /// Parses one document. A cached one is charged to `budget` too, so that limits do not depend on the cache.
    pub(crate) fn document(
        &self,
        text: &str,
        budget: &Budget,
    ) -> Result<Arc<Document>, DocumentError> {
        if let Some(known) = self.cache.lock().documents.get(text) {
            budget.reuse(known.aliased_values).map_err(yaml::Error::from)?;
            return Ok(known.clone());
        }
        let document = Arc::new(Document::parse(text, budget)?);
        let mut cache = self.cache.lock();
        while cache.bytes > MAX_CACHED_BYTES
            && let Some((text, oldest)) = cache.documents.pop_lru()
        {
            cache.bytes -= text.len() + oldest.meaning.len();
        }
        // Another thread may have parsed the same text meanwhile.
        if cache.documents.put(text.into(), document.clone()).is_none() {
            cache.bytes += text.len() + document.meaning.len();
        }
        Ok(document)
    }

    /// The documents of one ConfigMap's `config`. `size` adds up the pool's documents as we would
    /// write them, which can be many times their text.
    pub(crate) fn config(
        &self,
        config: &str,
        budget: &Budget,
        size: &mut usize,
    ) -> Result<Vec<Arc<Document>>, String> {
        let parse = |(line, text): (usize, String)| {
            let document = self
                .document(&text, budget)
                .map_err(|error| format!("the document at line {line}: {error}"))?;
            *size += document.meaning.len();
            if *size > MAX_CONFIG_BYTES {
                let limit = MAX_CONFIG_BYTES >> 20;
                return Err(format!(
                    "the document at line {line} takes the pool's documents past {limit} MiB"
                ));
            }
            Ok(document)
        };
        split(config)?.into_iter().map(parse).collect()
    }

    /// The documents of a token Secret's configuration, each with its text.
    pub(crate) fn joined<'a>(&self, config: &'a str) -> Vec<(&'a str, Arc<Document>)> {
        let (mut size, budget) = (0, Budget::new(yaml::LIMITS));
        let parse = |text| {
            // A configuration this large cannot equal any pool's, so the rest of it is not parsed.
            let is_in_reach = size <= 2 * MAX_CONFIG_BYTES;
            let document = is_in_reach.then(|| self.document(text, &budget).ok()).flatten();
            size += document.as_ref().map_or(0, |document| document.meaning.len());
            let kept = document.filter(|document| document.may_keep(text));
            (text, kept.unwrap_or_else(|| Arc::new(Document::opaque(text))))
        };
        unjoin(config).into_iter().map(parse).collect()
    }
}

impl Document {
    fn parse(text: &str, budget: &Budget) -> Result<Self, DocumentError> {
        let before = budget.aliased_values();
        let value = budget.yaml(text).map_err(yaml::Error::from)?;
        let aliased_values = budget.aliased_values() - before;
        let (Some(api), Some(kind)) = (value["apiVersion"].as_str(), value["kind"].as_str()) else {
            return Err(DocumentError::NoKind);
        };
        macro_rules! object {
            ($spec:expr) => {
                Shape::Struct(&[
                    Optional("metadata", kinds::METADATA),
                    Optional("spec", $spec),
                    Optional("status", kinds::STATUS),
                ])
            };
        }
        let shape = match (api, kind) {
            (MACHINE_CONFIG_API, "MachineConfig") => Shape::Struct(&[
                Optional("metadata", kinds::METADATA),
                Optional("spec", kinds::MACHINE_CONFIG),
            ]),
            (MACHINE_CONFIG_API, "KubeletConfig") => object!(kinds::KUBELET_CONFIG),
            (MACHINE_CONFIG_API, "ContainerRuntimeConfig") => {
                object!(kinds::CONTAINER_RUNTIME_CONFIG)
            }
            ("operator.openshift.io/v1alpha1", "ImageContentSourcePolicy") => {
                object!(kinds::CONTENT_SOURCE_POLICY)
            }
            ("config.openshift.io/v1", "ImageDigestMirrorSet") => object!(kinds::DIGEST_MIRROR_SET),
            ("config.openshift.io/v1" | "config.openshift.io/v1alpha1", "ClusterImagePolicy") => {
                object!(kinds::CLUSTER_IMAGE_POLICY)
            }
            _ => return Err(DocumentError::Unsupported(format!("{kind:.80} of {api:.80}"))),
        };
        let mut typed = shape.conform(&value)?;
        let title =
            format!("{kind}/{:.253}", typed["metadata"]["name"].as_str().unwrap_or_default());
        if api != MACHINE_CONFIG_API {
            let meaning = match api {
                "config.openshift.io/v1alpha1" => {
                    text.replacen(api, "config.openshift.io/v1", 1).into()
                }
                _ => text.into(),
            };
            return Ok(Self { title, meaning, verbatim: true, aliased_values, ..Self::default() });
        }

        typed["apiVersion"] = api.into();
        typed["kind"] = kind.into();
        if kind == "MachineConfig" {
            typed["metadata"]["labels"][ROLE] = "worker".into();
        } else {
            typed["spec"]["machineConfigPoolSelector"] =
                json!({"matchLabels": {"machineconfiguration.openshift.io/mco-built-in": ""}});
        }
        if let Some(parts) = typed.as_object_mut() {
            parts.retain(|_, part| part.as_object().is_none_or(|fields| !fields.is_empty()));
        }
        Ok(Self {
            title,
            meaning: yaml::write(&typed).into(),
            verbatim: false,
            selects_runc: typed["spec"]["containerRuntimeConfig"]["defaultRuntime"] == "runc",
            api_proxy: ApiProxy::read(&typed),
            aliased_values,
        })
    }

    /// Whether `text`, which this was read from, can stand for it in a joined configuration.
    pub(crate) fn may_keep(&self, text: &str) -> bool {
        // HyperShift ends every line. Without that, [`unjoin`] would not find the next document.
        text.ends_with('\n') && (!self.verbatim || *self.meaning == *text)
    }

    /// A live document that we cannot read. It equals nothing that a ConfigMap can hold.
    pub(crate) fn opaque(text: &str) -> Self {
        let title = "an unreadable document".to_owned();
        Self { title, meaning: text.into(), verbatim: true, ..Self::default() }
    }
}

/// Cuts a ConfigMap's text as Kubernetes' YAML reader does, giving each document with its first line's number.
fn split(config: &str) -> Result<Vec<(usize, String)>, String> {
    let mut documents = Vec::new();
    let (mut start, mut text) = (1, String::new());
    for (line, number) in config.lines().zip(1..) {
        if let Some(rest) = line.strip_prefix("---").map(str::trim) {
            if !rest.is_empty() && !rest.starts_with('#') {
                return Err(format!("line {number}: only a comment may follow the separator ---"));
            }
            if !text.is_empty() {
                documents.push((start, std::mem::take(&mut text)));
                start = number + 1;
                continue;
            }
        }
        text.extend([line, "\n"]);
    }
    documents.push((start, text));
    documents.retain(|(_, text)| !text.trim().is_empty());
    Ok(documents)
}

pub(crate) fn join(mut texts: Vec<&str>) -> String {
    texts.sort_unstable();
    texts.join(SEPARATOR)
}

/// Undoes [`join`]. Only a document's first line can be a separator, and no blank line precedes that one.
pub(crate) fn unjoin(mut joined: &str) -> Vec<&str> {
    let mut texts = Vec::new();
    while let Some(end) = joined.find("\n\n---\n") {
        texts.push(&joined[..=end]);
        joined = &joined[end + 1 + SEPARATOR.len()..];
    }
    texts.extend((!joined.is_empty()).then_some(joined));
    texts
}
