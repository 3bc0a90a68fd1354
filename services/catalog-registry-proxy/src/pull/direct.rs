//! Direct mode: the catalog is pulled and read here, with no pod.
//!
//! The cache records which files each CatalogSource last served, so that its catalog outlives a restart during an outage.

use std::path::Path;
use std::sync::Arc;

use kube::ResourceExt;
use towline_budget::spawn_blocking;
use towline_budget::{Exceeded, Meter, Work};
use towline_catalog::{LoadError, Scratch, Snapshot, Tolerance};
use towline_controller::Reads;
use towline_fleet::LOCAL;
use towline_kube_types::olm::CatalogSource;
use towline_oci::{
    Access, Cache, Client, Digest, ErrorKind, Image, Keyring, Limits, PullError, Reference, Tree,
};
use towline_proxy_dialer::{Dialer, ProxyVars};

use super::images::Images;
use super::pullers::Puller;
use super::registries::RegistrySettings;
use super::snapshot_cache;
use crate::metrics;
use crate::snapshots::Charged;
use crate::state::Catalog;

const CONFIGS_LABEL: &str = "operators.operatorframework.io.index.configs.v1";
const DATABASE_LABEL: &str = "operators.operatorframework.io.index.database.v1";
const MAX_CATALOG_BYTES: u64 = 4 << 30;

/// The result of loading one image.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub(crate) digest: Digest,
    /// An `Err` means that the image's content is invalid, so pulling it again would not help.
    pub(crate) outcome: Result<Charged, String>,
    /// The digest of the snapshot's files, until the cache has recorded them as the last good catalog.
    pub(crate) unrecorded: Option<Digest>,
}

/// Why no image was read.
pub(crate) struct LoadFailure {
    pub(crate) message: String,
    /// Whether the image policy refused the pull, or else the registry and each of its mirrors did.
    pub(crate) is_refusal: bool,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("it is not a valid catalog: {0}")]
    Content(String),
    #[error(transparent)]
    Pull(#[from] PullError),
    #[error("{0}")]
    Disk(String),
}

impl From<Exceeded> for Fault {
    fn from(refusal: Exceeded) -> Self {
        Self::Disk(refusal.to_string())
    }
}

/// The pull of one CatalogSource's image.
pub(crate) struct CatalogPull<'a> {
    pub(crate) images: &'a Images,
    pub(crate) source: &'a CatalogSource,
    pub(crate) catalog: &'a Catalog,
    pub(crate) reference: &'a Reference,
    pub(crate) puller: Puller,
}

impl CatalogPull<'_> {
    /// Reads the catalog that the reference names now. If that is still `known`, this is one request.
    pub(crate) async fn load(&self, known: Option<&Loaded>) -> Result<Loaded, LoadFailure> {
        let Self { images: Images { shared, permits, .. }, reference, puller, .. } = self;
        let failed = |error: PullError| LoadFailure {
            message: puller.explain(&error),
            is_refusal: !error.is_outage()
                && matches!(
                    error.kind(),
                    ErrorKind::Forbidden | ErrorKind::Denied | ErrorKind::NotFound
                ),
        };
        if let Some(known) = known {
            let (cache, record) = (shared.cache.clone(), self.record());
            let refresh = move || {
                cache.refresh(&record).inspect(|files| snapshot_cache::refresh(&cache, files))
            };
            let _ = spawn_blocking(refresh).await;
            let digest = puller.client.resolve(reference, &puller.access).await;
            metrics::pulled("poll", digest.as_ref().err());
            if digest.map_err(failed)? == known.digest {
                return Ok(known.clone());
            }
        }
        let _permit = permits.acquire().await;
        let started = tokio::time::Instant::now();
        let image = puller.client.open(reference, &puller.access).await;
        let image =
            image.inspect_err(|error| metrics::pulled("catalog", Some(error))).map_err(failed)?;
        let read = self.read(&image).await;
        let pull_error = if let Err(Fault::Pull(error)) = &read { Some(error) } else { None };
        metrics::pulled("catalog", pull_error);
        metrics::loaded(started.elapsed(), read.is_ok());
        let unrecorded = read.as_ref().ok().map(|(_, files)| files.clone());
        let outcome = match read {
            Ok((snapshot, _)) => Ok(snapshot),
            Err(Fault::Content(why)) => Err(format!("{reference} is not a valid catalog: {why}")),
            Err(Fault::Pull(error)) if error.kind() == ErrorKind::TooLarge => {
                Err(error.to_string())
            }
            Err(Fault::Pull(error)) => return Err(failed(error)),
            Err(Fault::Disk(why)) => {
                let message = format!("cannot load {reference}: {why}");
                return Err(LoadFailure { message, is_refusal: false });
            }
        };
        Ok(Loaded { digest: image.digest().clone(), outcome, unrecorded })
    }

    /// Records `files` as the last good catalog, once they are served.
    pub(crate) async fn remember(&self, files: Digest) {
        let (cache, record) = (self.images.shared.cache.clone(), self.record());
        if let Ok(Err(error)) = spawn_blocking(move || cache.link(&record, &files)).await {
            tracing::warn!(%error, "a catalog is loaded, but a restart will need its registry");
        }
    }

    /// Gives a catalog that has no snapshot the one that its CatalogSource last served, if the cache still has it and
    /// `cause` returns an error to show with it.
    pub(crate) async fn restore(
        &self,
        read: &Reads,
        cause: impl FnOnce(&Snapshot) -> Option<String>,
    ) {
        let catalog = self.catalog;
        if catalog.snapshot(read).is_some() {
            return;
        }
        let _permit = self.images.permits.acquire().await;
        let (cache, record) = (self.images.shared.cache.clone(), self.record());
        let last_good = async {
            let (cache, files) =
                spawn_blocking(move || cache.lookup(&record).map(|files| (cache, files)))
                    .await
                    .ok()??;
            if let Some(snapshot) = self.parsed_before(&files).await {
                return Some(snapshot);
            }
            let tree = spawn_blocking(move || Tree::cached(&cache, &files)).await.ok()??;
            self.snapshot_of(tree, String::new(), &catalog.meter()).await.ok()
        };
        if let Some(snapshot) = last_good.await
            && let Ok(snapshot) = Charged::new(snapshot, self.images.catalogs.guest.budget())
            && let Some(error) = cause(&snapshot)
        {
            catalog.restore(snapshot, error);
        }
    }

    /// The cache's key for what one CatalogSource of one guest has pulled. No other CatalogSource has the same key, and
    /// the key changes with the image and with the policy that admitted it.
    fn record(&self) -> String {
        let Self { images, source, reference, puller, .. } = self;
        let owner =
            (&images.catalogs.guest.id, source.namespace(), source.name_any(), source.uid());
        let (folder, policy) = (catalog_dir(source), &puller.access.policies);
        format!("last good {owner:?} {reference} {folder:?} {policy:?}")
    }

    /// Returns the image's catalog, and the digest of its files in the cache.
    async fn read(&self, image: &Image) -> Result<(Charged, Digest), Fault> {
        let folder = match catalog_dir(self.source) {
            Some(folder) => folder.to_owned(),
            None => labelled_folder(image).await?,
        };
        let (meter, mut files) = (self.catalog.meter(), image.digest().clone());
        let load = async {
            let cache = self.images.shared.cache.metered(meter.clone());
            if let Some(unpacked) = image.unpacked(&folder, MAX_CATALOG_BYTES, &cache).await
                && let Some(snapshot) = self.parsed_before(&unpacked).await
            {
                files = unpacked;
                return Ok(snapshot);
            }
            let tree = image.unpack(&folder, MAX_CATALOG_BYTES, &cache).await?;
            files.clone_from(tree.digest());
            self.snapshot_of(tree, folder, &meter).await
        };
        Ok((self.catalog.charge(&meter, load.await, Fault::from)?, files))
    }

    /// The snapshot of these files, if another guest has it or the cache does. The files themselves are not read.
    async fn parsed_before(&self, files: &Digest) -> Option<Arc<Snapshot>> {
        let Images { catalogs, shared, .. } = self.images;
        let (cache, wanted) = (shared.cache.clone(), files.clone());
        let turn = catalogs.guest.budget().turn(Work::Catalog).await;
        let open = async {
            turn.run(move || snapshot_cache::get(&cache, &wanted)).await.ok().flatten().ok_or(())
        };
        catalogs.context.snapshots.get_or_build(files.as_str().as_bytes(), open).await.ok()
    }

    /// `folder` names the tree in messages.
    async fn snapshot_of(
        &self,
        tree: Tree,
        folder: String,
        meter: &Meter,
    ) -> Result<Arc<Snapshot>, Fault> {
        let (catalogs, files) = (&self.images.catalogs, tree.digest().to_string());
        let scratch = catalogs.context.snapshots.scratch(meter);
        let (cache, digest) = (self.images.shared.cache.clone(), tree.digest().clone());
        let load = move || {
            let parsed = tree.with_files(|root, links| parse(root, links, &folder, scratch))?;
            parsed.inspect(|snapshot| snapshot_cache::put(&cache, &digest, snapshot))
        };
        let turn = catalogs.guest.budget().turn(Work::Catalog).await;
        let build = async { turn.run(load).await.map_err(|e| Fault::Disk(e.to_string()))? };
        catalogs.context.snapshots.get_or_build(files.as_bytes(), build).await
    }
}

/// Pulls and reads a catalog image as direct mode does, with no cluster. It keeps its files in the folder `scratch`.
pub async fn load_image(
    reference: &Reference,
    keyrings: Vec<Keyring>,
    registries: &RegistrySettings,
    scratch: &Path,
) -> anyhow::Result<Snapshot> {
    let (registries, dialer) = (registries.load()?, Dialer::from_env(ProxyVars::WEB)?);
    let mut access = Access { keyrings, ..Access::default() };
    registries.restrict(&mut access);
    let client = Client::new(LOCAL, dialer, registries.trust.clone(), Limits::default());
    let image = client.open(reference, &access).await?;
    let load = async {
        let (folder, cache) =
            (labelled_folder(&image).await?, Cache::open(&scratch.join("images"), u64::MAX));
        let tree = image.unpack(&folder, MAX_CATALOG_BYTES, &cache).await?;
        tree.with_files(|root, links| parse(root, links, &folder, scratch.into()))?
    };
    load.await.map_err(|fault: Fault| anyhow::anyhow!("cannot read {reference}: {fault}"))
}

/// The folder that an image's label gives for its catalog.
async fn labelled_folder(image: &Image) -> Result<String, Fault> {
    let mut labels = image.labels().await?;
    labels.remove(CONFIGS_LABEL).ok_or_else(|| {
        Fault::Content(if labels.contains_key(DATABASE_LABEL) {
            "it is a SQLite catalog, which only its own server reads; set towline.dev/catalog-mode to pod".into()
        } else {
            format!("it has no label {CONFIGS_LABEL}; set spec.grpcPodConfig.extractContent.catalogDir")
        })
    })
}

/// The folder of the image that holds the catalog, if the CatalogSource names one.
pub(crate) fn catalog_dir(source: &CatalogSource) -> Option<&str> {
    let extract = source.spec.grpc_pod_config.as_ref()?.extract_content.as_ref()?;
    Some(extract.catalog_dir.as_str()).filter(|folder| !folder.is_empty())
}

fn parse(root: &Path, links: &[String], folder: &str, scratch: Scratch) -> Result<Snapshot, Fault> {
    if let Some(link) = links.first() {
        return Err(Fault::Content(format!(
            "{link:?} is a link to no file within {folder:?}; copy the file there"
        )));
    }
    if root.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(Fault::Content(format!("it has no files in {folder:?}")));
    }
    Snapshot::load_dir_in(root, scratch, Tolerance::Packages).map_err(|error| match error {
        LoadError::Invalid(_) => Fault::Content(error.to_string()),
        LoadError::Spool(_) => Fault::Disk(error.to_string()),
    })
}
