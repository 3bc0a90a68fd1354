//! An image whose manifest has been verified, and what can be read from it.

use std::collections::BTreeMap;
use std::io::{self, Read};

use bytes::{Buf, Bytes};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::error::{blocking, excerpt};
use crate::layer::{self, Change, normalize, within};
use crate::manifest::{Descriptor, Manifest};
use crate::registry::Repository;
use crate::tree::Flattener;
use crate::{Cache, Digest, ErrorKind, PullError, Reference, Tree};

const MAX_LAYERS: usize = 256;
const MAX_CONFIG_BYTES: u64 = 4 << 20;

/// An image that the policy admits and the registry lets us read.
pub struct Image {
    reference: Reference,
    digest: Digest,
    config: Option<Descriptor>,
    layers: Vec<Descriptor>,
    repository: Repository,
}

impl Image {
    pub(crate) fn new(
        reference: Reference,
        digest: Digest,
        manifest: Manifest,
        repository: Repository,
    ) -> Result<Self, PullError> {
        let layers = manifest.layers.unwrap_or_default();
        let limit = repository.limits().download_bytes;
        if layers.len() > MAX_LAYERS
            || layers.iter().map(|layer| layer.size).fold(0, u64::saturating_add) > limit
        {
            let message = format!(
                "the image exceeds the limit of {MAX_LAYERS} layers or {limit} compressed bytes"
            );
            return Err(PullError::too_large(message));
        }
        Ok(Self { reference, digest, config: manifest.config, layers, repository })
    }

    /// The digest that the reference led to: for a manifest list, the list's.
    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    /// The labels in the image's configuration. An artifact has none.
    pub async fn labels(&self) -> Result<BTreeMap<String, String>, PullError> {
        #[derive(Deserialize)]
        struct Document {
            config: Option<Config>,
        }
        #[derive(Deserialize)]
        struct Config {
            #[serde(rename = "Labels")]
            labels: Option<BTreeMap<String, String>>,
        }
        let Some(config) = self.config.as_ref().filter(|config| config.is_image_config()) else {
            return Ok(BTreeMap::new());
        };
        let failed = |error: PullError| {
            error.context(format_args!("cannot pull {}: its config", self.reference))
        };
        let bytes = self.repository.small_blob(config, MAX_CONFIG_BYTES).await.map_err(failed)?;
        let document: Document = serde_json::from_slice(&bytes)
            .map_err(|error| failed(PullError::invalid(excerpt(&error.to_string()))))?;
        Ok(document.config.and_then(|config| config.labels).unwrap_or_default())
    }

    /// The regular file at `path`, from the newest layer that has it. Older layers are not downloaded.
    pub async fn read_file(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>, PullError> {
        let Some(mut path) = normalize(path) else { return Ok(None) };
        let mut budget = self.budget();
        for layer in self.layers.iter().rev() {
            // A hard link's target is earlier in the same layer, so that layer is read a second time.
            for last in [false, true] {
                let wanted = path.clone();
                let search = move |content| {
                    Ok((budget.spend(|left| search(content, left, &wanted, limit))?, budget))
                };
                let found;
                (found, budget) = self.read_layer(layer, search).await?;
                match found {
                    Found::Nothing => break,
                    Found::File(content) => return Ok(Some(content)),
                    Found::HardLink(target) if !last => path = target,
                    Found::HardLink(_) | Found::Other => return Ok(None),
                }
            }
        }
        Ok(None)
    }

    /// The files under `folder`, at most `limit` bytes of them. A cache hit downloads nothing.
    pub async fn unpack(&self, folder: &str, limit: u64, cache: &Cache) -> Result<Tree, PullError> {
        let folder = normalize(folder).ok_or_else(|| {
            PullError::invalid(format!("the folder {:?} lies outside the image", excerpt(folder)))
        })?;
        let key = self.tree_key(&folder, limit);
        let (lookup, name) = (cache.clone(), key.clone());
        let _filling =
            cache.lock_key(format!("{:?} {key}", self.repository.routing_tenant())).await;
        if let Some(tree) = blocking(move || {
            Ok(lookup.lookup(&name).and_then(|digest| Tree::cached(&lookup, &digest)))
        })
        .await?
        {
            return Ok(tree);
        }

        let mut flattener = Flattener::new(cache.clone(), folder.clone(), limit)?;
        let mut budget = self.budget();
        for layer in &self.layers {
            if self.repository.is_irrelevant(&layer.digest, &folder) {
                continue;
            }
            let apply = move |content| {
                Ok((budget.spend(|left| flattener.apply(content, left))?, flattener, budget))
            };
            let relevant;
            (relevant, flattener, budget) = self.read_layer(layer, apply).await?;
            if !relevant {
                self.repository.note_irrelevant(&layer.digest, &folder);
            }
        }
        let cache = cache.clone();
        blocking(move || {
            let tree = flattener.finish()?;
            cache.link(&key, tree.digest())?;
            Ok(tree)
        })
        .await
        .map_err(|error| error.context(format_args!("cannot unpack {}", self.reference)))
    }

    /// The digest of the tree that [`Self::unpack`] would find in the cache. The tree is not read.
    pub async fn unpacked(&self, folder: &str, limit: u64, cache: &Cache) -> Option<Digest> {
        let (key, cache) = (self.tree_key(&normalize(folder)?, limit), cache.clone());
        blocking(move || Ok(cache.refresh(&key))).await.ok()?
    }

    /// The key includes the manifest's digest, because a registry grants access by manifest. Otherwise a manifest that
    /// lists another image's layers could read them from the cache.
    fn tree_key(&self, folder: &str, limit: u64) -> String {
        let layers: Vec<_> = self.layers.iter().map(|layer| layer.digest.as_str()).collect();
        let scope = self.repository.cache_scope();
        format!("tree {scope} {} {layers:?} {folder:?} {limit}", self.digest)
    }

    fn budget(&self) -> Budget {
        let limit = self.repository.limits().expanded_bytes;
        Budget { limit, left: limit }
    }

    /// Runs `read` on a layer while it downloads. Its result counts only if the layer matches its digest.
    async fn read_layer<T: Send + 'static>(
        &self,
        layer: &Descriptor,
        read: impl FnOnce(Download) -> Result<T, PullError> + Send + 'static,
    ) -> Result<T, PullError> {
        let (sender, chunks) = mpsc::channel(8);
        let limit = self.repository.limits().layer_time;
        let download = async {
            timeout(limit, self.repository.stream_blob(layer, sender)).await.unwrap_or_else(|_| {
                Err(PullError::new(
                    ErrorKind::Unreachable,
                    format!("its download took over {limit:?}"),
                ))
            })
        };
        let (verdict, result) =
            tokio::join!(download, blocking(|| read(Download { chunks, current: Bytes::new() })));
        verdict.and(result).map_err(|error| {
            error.context(format_args!("cannot pull {}: layer {}", self.reference, layer.digest))
        })
    }
}

/// What an image's layers may still expand to.
#[derive(Clone, Copy)]
struct Budget {
    limit: u64,
    left: u64,
}

impl Budget {
    fn spend<T>(
        &mut self,
        read: impl FnOnce(&mut u64) -> Result<T, PullError>,
    ) -> Result<T, PullError> {
        read(&mut self.left).map_err(|error| {
            if self.left > 0 {
                return error;
            }
            let (bytes, entries) = (self.limit, self.limit / layer::LEAST_ENTRY_BYTES);
            let message = format!(
                "the image's layers expand past the limit of {bytes} bytes or {entries} entries; make the image smaller"
            );
            PullError::too_large(message)
        })
    }
}

/// What one layer has at a path.
enum Found {
    Nothing,
    File(Vec<u8>),
    HardLink(String),
    /// Something that is no regular file, and hides what lower layers have there.
    Other,
}

fn search(
    content: Download,
    budget: &mut u64,
    wanted: &str,
    limit: u64,
) -> Result<Found, PullError> {
    let (mut found, mut hidden) = (None, false);
    layer::read(content, budget, |path, change| {
        match change {
            Change::File(_, size) if path == wanted && size > limit => {
                let message = format!("/{path} exceeds the limit of {limit} bytes");
                return Err(PullError::too_large(message));
            }
            Change::File(content, _) if path == wanted => {
                let mut bytes = Vec::new();
                content.read_to_end(&mut bytes).map_err(|error| layer::unreadable(&error))?;
                found = Some(Found::File(bytes));
            }
            Change::HardLink(target) if path == wanted => found = Some(Found::HardLink(target)),
            Change::Folder => hidden |= path == wanted,
            _ => hidden |= within(wanted, path).is_some(),
        }
        Ok(())
    })?;
    Ok(found.unwrap_or(if hidden { Found::Other } else { Found::Nothing }))
}

struct Download {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Download {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.chunks.blocking_recv() else { return Ok(0) };
            self.current = chunk;
        }
        (&mut self.current).reader().read(buf)
    }
}
