//! OLM's `api.Registry` over snapshots, with health and reflection.

mod custom;
mod encoded_listing;
mod replies;
mod request;

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tower::ServiceExt;
use towline_catalog::{Gvk, Snapshot};
use towline_proto::api;
use towline_proto::api::experimental_registry_server::ExperimentalRegistryServer;
use towline_proto::api::registry_server::{Registry, RegistryServer};
use towline_server::blocking;
use towline_server::http2::{Limits, Pool, accepted};
use towline_server::listen::connections;
use towline_server::server::reflection;

use self::encoded_listing::EncodedListing;
use self::replies::Cursor;
use self::request::{Api, Found, snapshot_of, stream_of};
pub(crate) use self::request::{Content, Replies};

/// The limit is low because a request holds only a few names.
const MAX_REQUEST_BYTES: usize = 64 << 10;
/// packageserver reloads a catalog whenever it has to connect again, so idle connections are kept long.
const PACKAGESERVER: Limits = Limits {
    clients: "registry",
    connections: 2048,
    streams: 128,
    window: 64 << 10,
    first_call: Duration::from_secs(30),
    idle: Duration::from_mins(30),
    ping: None,
    grace: Duration::from_secs(2),
};
/// One catalog server may serve a whole fleet, and OLM connects long before it asks for anything.
const ANY_CLIENT: Limits =
    Limits { connections: 10_000, first_call: PACKAGESERVER.idle, ..PACKAGESERVER };

/// Serves one catalog until `stop` is cancelled.
pub async fn serve_snapshot(
    snapshot: Snapshot,
    listener: TcpListener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let (listing, snapshot) = (EncodedListing::of(&snapshot)?, Arc::new(snapshot));
    serve_with(move |_| Some(Arc::clone(&snapshot)), Content::Whole, listing, listener, stop).await
}

/// Serves the catalog that `find` gives for the host that a client dialled, since requests name no catalog.
pub(crate) async fn serve(
    find: impl Fn(&str) -> Option<Arc<Snapshot>> + Send + Sync + 'static,
    content: Content,
    listener: TcpListener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    serve_with(find, content, None, listener, stop).await
}

async fn serve_with(
    find: impl Fn(&str) -> Option<Arc<Snapshot>> + Send + Sync + 'static,
    content: Content,
    listing: Option<EncodedListing>,
    listener: TcpListener,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let find = Arc::new(find);
    let attach = move |mut request: http::Request<tonic::body::Body>| {
        let host = request.uri().host().unwrap_or_default();
        let found: Found = find(host).ok_or_else(|| {
            Status::unavailable(format!("no catalog is loaded for the host {host:?}"))
        });
        accepted(&request);
        request.extensions_mut().insert(found);
        request.extensions_mut().insert(content);
        request
    };
    let reflection =
        || reflection(&["api.Registry", "api.ExperimentalRegistry", "grpc.health.v1.Health"]);
    let routes = Routes::default()
        .add_service(RegistryServer::new(Api).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(
            ExperimentalRegistryServer::new(Api).max_decoding_message_size(MAX_REQUEST_BYTES),
        )
        .add_service(HealthServer::new(Api).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_REQUEST_BYTES))
        .prepare();
    let routes = tower::service_fn(move |request| {
        let request = attach(request);
        match listing.as_ref().filter(|_| request.uri().path() == EncodedListing::ROUTE) {
            Some(listing) => listing.clone().answer(request).map(Ok).left_future(),
            None => routes.clone().oneshot(request).right_future(),
        }
    });
    let pool = Pool::new(match content {
        Content::Whole => ANY_CLIENT,
        Content::Descriptions => PACKAGESERVER,
    });
    let serving = connections(listener).for_each(|stream| {
        pool.serve(stream, routes.clone());
        std::future::ready(())
    });
    stop.run_until_cancelled(serving).await;
    pool.close().await;
    Ok(())
}

async fn answer<T: Send + 'static, R: Send + 'static>(
    request: Request<T>,
    work: impl FnOnce(&Snapshot, T) -> Result<R, Status> + Send + 'static,
) -> Result<Response<R>, Status> {
    let snapshot = snapshot_of(&request)?;
    blocking(move || work(&snapshot, request.into_inner())).await.map(Response::new)
}

async fn answer_with_bundle<T: Send + 'static>(
    request: Request<T>,
    work: impl FnOnce(&Snapshot, T) -> Result<api::Bundle, Status> + Send + 'static,
) -> Result<Response<api::Bundle>, Status> {
    let content = Content::of(&request);
    Ok(answer(request, work).await?.map(|bundle| content.trim(bundle)))
}

#[tonic::async_trait]
impl Registry for Api {
    type ListPackagesStream = Replies<api::PackageName>;
    type ListBundlesStream = Replies<api::Bundle>;
    type GetChannelEntriesThatReplaceStream = Replies<api::ChannelEntry>;
    type GetChannelEntriesThatProvideStream = Replies<api::ChannelEntry>;
    type GetLatestChannelEntriesThatProvideStream = Replies<api::ChannelEntry>;

    async fn list_packages(
        &self,
        request: Request<api::ListPackageRequest>,
    ) -> Result<Response<Self::ListPackagesStream>, Status> {
        let snapshot = snapshot_of(&request)?;
        let names = snapshot
            .graph()
            .packages()
            .iter()
            .map(|package| api::PackageName { name: package.name.to_string() });
        Ok(Response::new(stream_of(names.collect())))
    }

    async fn get_package(
        &self,
        request: Request<api::GetPackageRequest>,
    ) -> Result<Response<api::Package>, Status> {
        replies::package(snapshot_of(&request)?.graph(), &request.get_ref().name).map(Response::new)
    }

    async fn list_bundles(
        &self,
        request: Request<api::ListBundlesRequest>,
    ) -> Result<Response<Self::ListBundlesStream>, Status> {
        let (snapshot, content) = (snapshot_of(&request)?, Content::of(&request));
        // A page is made only when the client has taken the last, so a slow one holds no thread and little memory.
        let pages = stream::try_unfold(Cursor::default(), move |mut cursor| {
            let snapshot = Arc::clone(&snapshot);
            blocking(move || {
                let page = cursor.next_page(&snapshot)?;
                Ok((!page.is_empty()).then(|| (stream_of(page), cursor)))
            })
        });
        Ok(Response::new(pages.try_flatten().map_ok(move |bundle| content.trim(bundle)).boxed()))
    }

    async fn get_bundle(
        &self,
        request: Request<api::GetBundleRequest>,
    ) -> Result<Response<api::Bundle>, Status> {
        answer_with_bundle(request, replies::named).await
    }

    async fn get_bundle_for_channel(
        &self,
        request: Request<api::GetBundleInChannelRequest>,
    ) -> Result<Response<api::Bundle>, Status> {
        answer_with_bundle(request, replies::head).await
    }

    async fn get_bundle_that_replaces(
        &self,
        request: Request<api::GetReplacementRequest>,
    ) -> Result<Response<api::Bundle>, Status> {
        answer_with_bundle(request, replies::successor).await
    }

    async fn get_channel_entries_that_replace(
        &self,
        request: Request<api::GetAllReplacementsRequest>,
    ) -> Result<Response<Self::GetChannelEntriesThatReplaceStream>, Status> {
        answer(request, |snapshot, request| {
            replies::successors(snapshot.graph(), &request.csv_name).map(stream_of)
        })
        .await
    }

    async fn get_channel_entries_that_provide(
        &self,
        request: Request<api::GetAllProvidersRequest>,
    ) -> Result<Response<Self::GetChannelEntriesThatProvideStream>, Status> {
        answer(request, |snapshot, request| {
            let api = Gvk { group: request.group, kind: request.kind, version: request.version };
            replies::providers(snapshot.graph(), &api).map(stream_of)
        })
        .await
    }

    async fn get_latest_channel_entries_that_provide(
        &self,
        request: Request<api::GetLatestProvidersRequest>,
    ) -> Result<Response<Self::GetLatestChannelEntriesThatProvideStream>, Status> {
        answer(request, |snapshot, request| {
            let api = Gvk { group: request.group, kind: request.kind, version: request.version };
            replies::latest_providers(snapshot.graph(), &api).map(stream_of)
        })
        .await
    }

    async fn get_default_bundle_that_provides(
        &self,
        request: Request<api::GetDefaultProviderRequest>,
    ) -> Result<Response<api::Bundle>, Status> {
        answer_with_bundle(request, |snapshot, request| {
            let api = Gvk { group: request.group, kind: request.kind, version: request.version };
            replies::default_provider(snapshot, &api)
        })
        .await
    }
}

#[tonic::async_trait]
impl Health for Api {
    type WatchStream = Replies<HealthCheckResponse>;

    /// Callers name `Registry` or nothing, so any name will do.
    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        let status = if snapshot_of(&request).is_ok() {
            ServingStatus::Serving
        } else {
            ServingStatus::NotServing
        };
        Ok(Response::new(HealthCheckResponse { status: status.into() }))
    }

    async fn watch(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        Err(Status::unimplemented("use Check"))
    }
}
