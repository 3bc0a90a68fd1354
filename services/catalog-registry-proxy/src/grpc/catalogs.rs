//! The `Catalogs` API.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status};
use towline_budget::{Budget, Exceeded, Meter, Resource, Work};
use towline_catalog::{Digest, Manifest, content_hash};
use towline_controller::{ObjectKey, UNTRACKED};
use towline_proto::v1::catalogs_server::Catalogs;
use towline_proto::v1::get_manifests_response::Part;
use towline_proto::v1::{
    BundleSummary, CatalogHealth, DescribePackagesRequest, DescribePackagesResponse,
    GetGraphRequest, GetGraphResponse, GetManifestsRequest, GetManifestsResponse, ManifestChunk,
    WatchCatalogsRequest, WatchCatalogsResponse,
};
use towline_server::blocking;

use super::descriptions;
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

pub(crate) fn not_held(guest: &str) -> Status {
    Status::unavailable(format!(
        "this replica of catalog-registry-proxy does not hold the guest {guest:?}"
    ))
}

#[tonic::async_trait]
impl Catalogs for Api {
    type WatchStream = Replies<WatchCatalogsResponse>;
    type DescribePackagesStream = Replies<DescribePackagesResponse>;
    type GetGraphStream = Replies<GetGraphResponse>;
    type GetManifestsStream = Replies<GetManifestsResponse>;

    async fn watch(
        &self,
        request: Request<WatchCatalogsRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let guest = request.into_inner().guest;
        let catalogs = Arc::clone(&self.guest_state(&guest)?.catalogs);
        let (stopped, held) = (catalogs.stopped.clone(), Arc::clone(&catalogs.guest));
        // A replica that is cut off from the API server does not learn that another has taken over.
        let stopped = async move { stopped.run_until_cancelled(held.lease_lapsed()).await };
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
        Ok(Response::new(states.flatten().take_until(stopped).chain(end).boxed()))
    }

    async fn get_graph(
        &self,
        request: Request<GetGraphRequest>,
    ) -> Result<Response<Self::GetGraphStream>, Status> {
        let GetGraphRequest { guest, digest } = request.into_inner();
        let digest = parse_digest("digest", &digest)?;
        let state = self.guest_state(&guest)?;
        let (catalogs, budget) = (state.catalogs.all(), state.catalogs.guest.budget());
        let snapshot = catalogs
            .iter()
            .filter_map(|catalog| catalog.state(UNTRACKED).snapshot)
            .find(|snapshot| snapshot.digest() == digest);
        let snapshot = snapshot.ok_or_else(|| {
            Status::not_found(format!("no catalog of {guest:?} has the snapshot {digest}"))
        })?;
        let mut charge = budget.open(Resource::Content);
        charge.grow(snapshot.memory_bytes()).map_err(|refusal| over_budget(budget, &refusal))?;
        let encoded = budget.clone().run(blocking(move || Ok(snapshot.graph().encode()))).await?;
        Ok(holding(charge, chunks(encoded.into()).map(|data| GetGraphResponse { data })))
    }

    async fn describe_packages(
        &self,
        request: Request<DescribePackagesRequest>,
    ) -> Result<Response<Self::DescribePackagesStream>, Status> {
        let catalogs = Arc::clone(&self.guest_state(&request.get_ref().guest)?.catalogs);
        Ok(Response::new(descriptions::describe(&catalogs, request.into_inner()).await))
    }

    async fn get_manifests(
        &self,
        request: Request<GetManifestsRequest>,
    ) -> Result<Response<Self::GetManifestsStream>, Status> {
        let guest_state = self.guest_state(&request.get_ref().guest)?;
        let budget = guest_state.catalogs.guest.budget().clone();
        let meter = Meter::new(&budget);
        let charged = meter.clone();
        let outcome = budget
            .clone()
            .run(async move { fetch(&guest_state, request.into_inner(), &charged).await })
            .await;
        let outcome =
            meter.refusal().map_or(outcome, |refusal| Err(over_budget(&budget, &refusal)));
        metrics::bundle_served(outcome.as_ref().err());
        let (summary, manifests) = outcome?;
        let pieces = manifests.into_iter().flat_map(|Manifest { mut file, json }| {
            chunks(json).map(move |data| {
                Part::Chunk(ManifestChunk { file: std::mem::take(&mut file), data })
            })
        });
        let parts = std::iter::once(Part::Summary(summary)).chain(pieces);
        Ok(holding(meter, parts.map(|part| GetManifestsResponse { part: Some(part) })))
    }
}

/// Replies that stay charged until the last has been sent.
fn holding<T>(
    charge: impl Send + 'static,
    replies: impl Iterator<Item = T> + Send + 'static,
) -> Response<Replies<T>> {
    let reply = move |reply| {
        let _kept = &charge;
        Ok(reply)
    };
    Response::new(stream::iter(replies).map(reply).boxed())
}

fn over_budget(budget: &Budget, refusal: &Exceeded) -> Status {
    budget.raise_briefly(refusal);
    Status::resource_exhausted(refusal.to_string())
}

fn parse_digest(field: &str, text: &str) -> Result<Digest, Status> {
    text.parse().map_err(|error| Status::invalid_argument(format!("{field}: {error}")))
}

/// Splits bytes into chunks. Empty input gives one empty chunk.
pub(crate) fn chunks(bytes: Bytes) -> impl Iterator<Item = Bytes> {
    (0..bytes.len().max(1))
        .step_by(CHUNK_BYTES)
        .map(move |start| bytes.slice(start..bytes.len().min(start + CHUNK_BYTES)))
}

pub(crate) async fn fetch(
    guest_state: &GuestState,
    mut request: GetManifestsRequest,
    meter: &Meter,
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
        _ if state.error.is_empty() => Status::unavailable(format!("the catalog {key} is loading")),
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
        let found = guest_state.catalogs.guest.budget().turn(Work::Bundle).await.run(move || {
            let Some(snapshot) = snapshot else { return Ok(None) };
            let Some(package) = snapshot.graph().package(&package) else { return Ok(None) };
            let Some(bundle) = package.bundle(&bundle) else { return Ok(None) };
            let manifests = if bundle.image.is_some() {
                Ok(Vec::new())
            } else {
                snapshot.manifests(package, bundle)
            };
            let manifests = manifests.map_err(|error| Status::aborted(error.to_string()))?;
            Ok::<_, Status>(Some((bundle.image.clone(), manifests)))
        });
        let found = found.await.map_err(|error| Status::internal(error.to_string()))??;
        match found.ok_or_else(|| gone(absent))? {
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
        content = guest_state
            .images
            .bundle(&source, &request.image, &request.image_digest, meter)
            .await?;
    }

    let Content { image_digest, manifests, mut warnings } = content;
    meter.finish();
    let bytes = manifests.iter().map(|manifest| manifest.json.len()).sum();
    meter.memory(bytes).map_err(|refusal| Status::resource_exhausted(refusal.to_string()))?;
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
