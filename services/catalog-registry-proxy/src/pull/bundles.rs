//! Bundle images.

use std::path::Path;
use std::sync::Arc;

use tonic::Status;
use towline_budget::spawn_blocking;
use towline_budget::{Meter, Work};
use towline_catalog::Manifest;
use towline_catalog::bundle::{self, Folder};
use towline_controller::UNTRACKED;
use towline_kube_types::olm::CatalogSource;
use towline_oci::{Digest, ErrorKind, PullError, Reference, Tree};

use super::images::Images;
use super::pullers::Puller;
use crate::metrics;

/// The limit is high because some bundles are built on a full base image.
const MAX_IMAGE_BYTES: u64 = 512 << 20;

/// A bundle's content, from an image or from the catalog itself.
#[derive(Default)]
pub(crate) struct Content {
    pub(crate) image_digest: String,
    pub(crate) manifests: Vec<Manifest>,
    pub(crate) warnings: Vec<String>,
}

impl Images {
    /// Pulls a bundle with the settings of the catalog that lists it, at `pin` unless that is empty.
    #[tracing::instrument(name = "pull bundle", skip(self, source, meter))]
    pub(crate) async fn bundle(
        &self,
        source: &CatalogSource,
        image: &str,
        pin: &str,
        meter: &Meter,
    ) -> Result<Content, Status> {
        let mut reference: Reference =
            image.parse().map_err(|e: PullError| Status::failed_precondition(e.to_string()))?;
        if !pin.is_empty() {
            let digest = pin
                .parse()
                .map_err(|error| Status::invalid_argument(format!("image_digest: {error}")))?;
            reference = reference.pinned(digest);
        }
        let puller = self.pullers().puller(UNTRACKED, source).await;
        let puller =
            puller.map_err(|why| Status::aborted(format!("cannot pull {reference}: {why}")))?;
        let content = |digest: &Digest, folder: Arc<Folder>| Content {
            image_digest: digest.to_string(),
            manifests: folder.manifests.clone(),
            warnings: folder.warnings.clone(),
        };

        let granted = self.grants.lock().get(&(reference.clone(), puller.hash)).cloned();
        if let (Some(digest), Some(files)) = (reference.digest(), granted) {
            if let Some(folder) = self.shared.bundles.get(&files) {
                return Ok(content(digest, folder));
            }
            let cache = self.shared.cache.clone();
            if let Ok(Some(tree)) = spawn_blocking(move || Tree::cached(&cache, &files)).await {
                return Ok(content(digest, self.parse(&reference, tree).await?));
            }
        }

        let _permit = self.permits.acquire().await;
        let outcome = self.download(&puller, &reference, meter).await;
        metrics::pulled("bundle", outcome.as_ref().err());
        let (digest, tree) = outcome.map_err(|error| match error.kind() {
            ErrorKind::NotFound if !pin.is_empty() => Status::not_found(puller.explain(&error)),
            _ => Status::aborted(puller.explain(&error)),
        })?;
        self.grants
            .lock()
            .put((reference.pinned(digest.clone()), puller.hash), tree.digest().clone());
        Ok(content(&digest, self.parse(&reference, tree).await?))
    }

    async fn download(
        &self,
        puller: &Puller,
        reference: &Reference,
        meter: &Meter,
    ) -> Result<(Digest, Tree), PullError> {
        let image = puller.client.open(reference, &puller.access).await?;
        Ok((
            image.digest().clone(),
            image.unpack("/", MAX_IMAGE_BYTES, &self.shared.cache.metered(meter.clone())).await?,
        ))
    }

    async fn parse(&self, reference: &Reference, tree: Tree) -> Result<Arc<Folder>, Status> {
        let files = tree.digest().clone();
        if let Some(folder) = self.shared.bundles.get(&files) {
            return Ok(folder);
        }
        let folder = self
            .catalogs
            .guest
            .budget()
            .turn(Work::Bundle)
            .await
            .run(|| tree.with_files(read))
            .await;
        let folder = folder.map_err(|error| Status::internal(error.to_string()))?;
        let folder = folder.map_err(|error| Status::aborted(format!("{reference}: {error}")))?;
        let folder = Arc::new(
            folder.map_err(|why| Status::failed_precondition(format!("{reference}: {why}")))?,
        );
        self.shared.bundles.keep(files, &folder);
        Ok(folder)
    }
}

fn read(root: &Path, links: &[String]) -> Result<Folder, String> {
    match links.iter().find(|path| matches!(path.split('/').next(), Some("manifests" | "metadata")))
    {
        Some(link) => {
            Err(format!("{link:?} is a link to no file in the image; copy the file there"))
        }
        None => bundle::read(root).map_err(|error| error.to_string()),
    }
}
