//! Direct mode: the catalog is pulled and read here, with no pod.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use towline_catalog::{LoadError, Snapshot};
use towline_oci::{Digest, ErrorKind, Image, PullError, Reference};
use towline_resources::olm::CatalogSource;

use super::cluster::Puller;
use super::{Images, blocking};
use crate::metrics;

const CONFIGS_LABEL: &str = "operators.operatorframework.io.index.configs.v1";
const DATABASE_LABEL: &str = "operators.operatorframework.io.index.database.v1";
const MAX_CATALOG_BYTES: u64 = 4 << 30;

/// Snapshots by the digest of their files. Whoever holds an entry's lock is parsing it for all.
#[derive(Default)]
pub(super) struct Parsed(Mutex<HashMap<Digest, Arc<tokio::sync::Mutex<Weak<Snapshot>>>>>);

/// What came of one image.
#[derive(Clone)]
pub(super) struct Loaded {
    pub(super) digest: Digest,
    /// An `Err` is the image's own fault, so pulling it again would not help.
    pub(super) outcome: Result<Arc<Snapshot>, String>,
}

enum Fault {
    Content(String),
    Pull(PullError),
    Disk(String),
}

impl From<PullError> for Fault {
    fn from(error: PullError) -> Self {
        Self::Pull(error)
    }
}

impl Images {
    /// Reads the catalog that `reference` names now. If that is still `known`, this is one request.
    pub(super) async fn load(
        &self,
        source: &CatalogSource,
        reference: &Reference,
        puller: &Puller,
        known: Option<&Loaded>,
    ) -> Result<Loaded, String> {
        let failed = |error| puller.explain(&error);
        if let Some(known) = known {
            let digest = puller.client.resolve(reference, &puller.access).await;
            self.shared.count("poll", digest.as_ref().err());
            if digest.map_err(failed)? == known.digest {
                return Ok(known.clone());
            }
        }
        let _turn = self.turns.acquire().await;
        let started = tokio::time::Instant::now();
        let image = puller.client.open(reference, &puller.access).await;
        let image =
            image.inspect_err(|error| self.shared.count("catalog", Some(error))).map_err(failed)?;
        let read = self.read(source, &image).await;
        self.shared
            .count("catalog", if let Err(Fault::Pull(error)) = &read { Some(error) } else { None });
        metrics::loaded(started.elapsed(), read.is_ok());
        let outcome = match read {
            Ok(snapshot) => Ok(snapshot),
            Err(Fault::Content(why)) => Err(format!("{reference} is not a valid catalog: {why}")),
            Err(Fault::Pull(error)) if error.kind() == ErrorKind::TooLarge => {
                Err(error.to_string())
            }
            Err(Fault::Pull(error)) => return Err(failed(error)),
            Err(Fault::Disk(why)) => return Err(format!("cannot load {reference}: {why}")),
        };
        Ok(Loaded { digest: image.digest().clone(), outcome })
    }

    async fn read(&self, source: &CatalogSource, image: &Image) -> Result<Arc<Snapshot>, Fault> {
        let extract =
            source.spec.grpc_pod_config.as_ref().and_then(|config| config.extract_content.as_ref());
        let folder = if let Some(extract) =
            extract.filter(|extract| !extract.catalog_dir.is_empty())
        {
            extract.catalog_dir.clone()
        } else {
            let mut labels = image.labels().await?;
            labels.remove(CONFIGS_LABEL).ok_or_else(|| {
                Fault::Content(if labels.contains_key(DATABASE_LABEL) {
                    "it is a SQLite catalog, which only its own server reads; set towline.dev/catalog-mode to pod".into()
                } else {
                    format!("it has no label {CONFIGS_LABEL}; set spec.grpcPodConfig.extractContent.catalogDir")
                })
            })?
        };
        let tree = image.unpack(&folder, MAX_CATALOG_BYTES, &self.shared.cache).await?;

        let entry = {
            let mut parsed = self.shared.catalogs.0.lock();
            parsed.retain(|_, it| {
                Arc::strong_count(it) > 1 || it.try_lock().is_ok_and(|it| it.strong_count() > 0)
            });
            Arc::clone(parsed.entry(tree.digest().clone()).or_default())
        };
        let mut held = entry.lock().await;
        if let Some(snapshot) = held.upgrade() {
            return Ok(snapshot);
        }
        let scratch = self.catalogs.snapshots.scratch().to_owned();
        let snapshot = blocking(move || {
            tree.with_files(|root, links| parse(root, links, &folder, &scratch))?
        })
        .await
        .map_err(Fault::Disk)??;
        let snapshot = self.catalogs.snapshots.hold(snapshot);
        *held = Arc::downgrade(&snapshot);
        Ok(snapshot)
    }
}

fn parse(root: &Path, links: &[String], folder: &str, scratch: &Path) -> Result<Snapshot, Fault> {
    if let Some(link) = links.first() {
        return Err(Fault::Content(format!(
            "{link:?} is a link to no file within {folder:?}; copy the file there"
        )));
    }
    if root.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(Fault::Content(format!("it has no files in {folder:?}")));
    }
    Snapshot::load_dir_in(root, scratch).map_err(|error| match error {
        LoadError::Invalid(_) => Fault::Content(error.to_string()),
        LoadError::Spool(_) => Fault::Disk(error.to_string()),
    })
}
