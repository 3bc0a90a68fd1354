//! The `Catalogs` API.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status};
use towline_catalog::{Digest, Manifest, content_hash};
use towline_controller::{ObjectKey, UNTRACKED};
use towline_proto::v1::catalogs_server::Catalogs;
use towline_proto::v1::get_manifests_response::Part;
use towline_proto::v1::{
    BundleSummary, CatalogHealth, GetGraphRequest, GetGraphResponse, GetManifestsRequest,
    GetManifestsResponse, ManifestChunk, WatchCatalogsRequest, WatchCatalogsResponse,
};
use towline_server::blocking;

use crate::metrics;
use crate::pull::Content;
use crate::registry::Replies;
use crate::replica::{GuestState, Replica};

const CHUNK_BYTES: usize = 1 << 20;
/// With this, a summary stays far below gRPC's limit on a message.
const MAX_WARNINGS: usize = 20;

pub(crate) struct Api(pub(crate) Arc<Replica>);

impl Api {
    pub(crate) fn guest_state(&self, guest: &str) -> Result<Arc<GuestState>, Status> {
        if guest.is_empty() {
            return Err(Status::invalid_argument("the request names no guest"));
        }
        self.0.guests.get(guest).ok_or_else(|| not_held(guest))
    }
}

fn not_held(guest: &str) -> Status {
    Status::unavailable(format!(
        "this replica of catalog-registry-proxy does not hold the guest {guest:?}"
    ))
}

#[tonic::async_trait]
impl Catalogs for Api {
    type WatchStream = Replies<WatchCatalogsResponse>;
    type GetGraphStream = Replies<GetGraphResponse>;
    type GetManifestsStream = Replies<GetManifestsResponse>;

    async fn watch(
        &self,
        request: Request<WatchCatalogsRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let guest = request.into_inner().guest;
        let catalogs = Arc::clone(&self.guest_state(&guest)?.catalogs);
        let stopped = catalogs.stopped.clone();
        let states = stream::once(async move {
            catalogs.ready().await;
            WatchStream::new(catalogs.context.changed.subscribe()).filter_map(move |()| {
                let states = catalogs.states();
                // Releasing the guest empties the list, and a client must not take that for the deletion of its
                // catalogs.
                std::future::ready(
                    (!catalogs.stopped.is_cancelled())
                        .then_some(Ok(WatchCatalogsResponse { catalogs: states })),
                )
            })
        });
        let end = stream::once(async move { Err(not_held(&guest)) });
        Ok(Response::new(states.flatten().take_until(stopped.cancelled_owned()).chain(end).boxed()))
    }

    async fn get_graph(
        &self,
        request: Request<GetGraphRequest>,
    ) -> Result<Response<Self::GetGraphStream>, Status> {
        let GetGraphRequest { guest, digest } = request.into_inner();
        let digest = parse_digest("digest", &digest)?;
        let catalogs = self.guest_state(&guest)?.catalogs.all();
        let snapshot = catalogs
            .iter()
            .filter_map(|catalog| catalog.state(UNTRACKED).snapshot)
            .find(|snapshot| snapshot.digest() == digest);
        let snapshot = snapshot.ok_or_else(|| {
            Status::not_found(format!("no catalog of {guest:?} has the snapshot {digest}"))
        })?;
        let encoded = blocking(move || Ok(snapshot.graph().encode())).await?;
        Ok(Response::new(
            stream::iter(chunks(encoded.into())).map(|data| Ok(GetGraphResponse { data })).boxed(),
        ))
    }

    async fn get_manifests(
        &self,
        request: Request<GetManifestsRequest>,
    ) -> Result<Response<Self::GetManifestsStream>, Status> {
        let guest_state = self.guest_state(&request.get_ref().guest)?;
        let outcome = fetch(&guest_state, request.into_inner()).await;
        metrics::bundle_served(outcome.as_ref().err());
        let (summary, manifests) = outcome?;
        let pieces = manifests.into_iter().flat_map(|Manifest { mut file, json }| {
            chunks(json).map(move |data| {
                Part::Chunk(ManifestChunk { file: std::mem::take(&mut file), data })
            })
        });
        let parts = std::iter::once(Part::Summary(summary)).chain(pieces);
        Ok(Response::new(
            stream::iter(parts).map(|part| Ok(GetManifestsResponse { part: Some(part) })).boxed(),
        ))
    }
}

fn parse_digest(field: &str, text: &str) -> Result<Digest, Status> {
    text.parse().map_err(|error| Status::invalid_argument(format!("{field}: {error}")))
}

/// Splits bytes into chunks. Empty input gives one empty chunk.
fn chunks(bytes: Bytes) -> impl Iterator<Item = Bytes> {
    (0..bytes.len().max(1))
        .step_by(CHUNK_BYTES)
        .map(move |start| bytes.slice(start..bytes.len().min(start + CHUNK_BYTES)))
}

pub(crate) async fn fetch(
    guest_state: &GuestState,
    mut request: GetManifestsRequest,
) -> Result<(BundleSummary, Vec<Manifest>), Status> {
    let pin = (!request.content_hash.is_empty())
        .then(|| parse_digest("content_hash", &request.content_hash))
        .transpose()?;
    let key = ObjectKey {
        namespace: request.catalog_namespace.clone(),
        name: request.catalog_name.clone(),
    };
    let (source, catalog) = guest_state
        .catalogs
        .get(UNTRACKED, &key)
        .ok_or_else(|| Status::unavailable(format!("there is no CatalogSource {key}")))?;
    let state = catalog.state(UNTRACKED);
    // A bundle is reported as gone only by a ready catalog, since the snapshot of any other may be out of date.
    let gone = |what: String| match state.health {
        CatalogHealth::Ready => Status::not_found(what),
        _ => Status::unavailable(format!("the catalog {key} is not ready: {}", state.error)),
    };
    let absent = format!(
        "the catalog {key} has no bundle {:?} of package {:?}",
        request.bundle, request.package
    );

    let mut content = Content::default();
    if request.image.is_empty() {
        let (snapshot, package, bundle) =
            (state.snapshot.clone(), request.package.clone(), request.bundle.clone());
        let found = blocking(move || {
            let Some(snapshot) = snapshot else { return Ok(None) };
            let Some(package) = snapshot.graph().package(&package) else { return Ok(None) };
            let Some(bundle) = package.bundle(&bundle) else { return Ok(None) };
            let manifests = if bundle.image.is_some() {
                Ok(Vec::new())
            } else {
                snapshot.manifests(package, bundle)
            };
            let manifests = manifests.map_err(|error| Status::aborted(error.to_string()))?;
            Ok(Some((bundle.image.clone(), manifests)))
        });
        match found.await?.ok_or_else(|| gone(absent))? {
            (Some(image), _) => request.image = image.to_string(),
            (None, manifests) if manifests.is_empty() => {
                return Err(Status::failed_precondition(format!(
                    "the catalog {key} gives {:?} no image and no manifests",
                    request.bundle
                )));
            }
            (None, manifests) => content.manifests = manifests,
        }
    }
    if !request.image.is_empty() {
        content = guest_state.images.bundle(&source, &request.image, &request.image_digest).await?;
    }

    let Content { image_digest, manifests, mut warnings } = content;
    let (hash, manifests) = blocking(move || Ok((content_hash(&manifests), manifests))).await?;
    if let Some(pin) = pin.filter(|&pin| pin != hash) {
        let changed = format!(
            "the manifests of {:?} in the catalog {key} are now {hash}, not {pin}",
            request.bundle
        );
        return Err(if request.image.is_empty() {
            gone(changed)
        } else {
            Status::not_found(changed)
        });
    }
    warnings.truncate(MAX_WARNINGS);
    let (image, content_hash) = (request.image, hash.to_string());
    Ok((BundleSummary { image, image_digest, content_hash, warnings }, manifests))
}
