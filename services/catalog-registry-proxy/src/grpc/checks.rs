//! The `Checks` API. It dials only what the guest's catalogs name, and only through the guest's dialers.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::timeout;
use tonic::transport::Endpoint;
use tonic::{Request, Response, Status};
use tower::util::MapResponse;
use towline_catalog::{Graph, Package};
use towline_controller::UNTRACKED;
use towline_proto::api::ListPackageRequest;
use towline_proto::api::registry_client::RegistryClient;
use towline_proto::v1::checks_server::Checks;
use towline_proto::v1::{
    CatalogHealth, CheckCatalogsRequest, CheckCatalogsResponse, CheckedHop, GetManifestsRequest,
};
use towline_proxy_dialer::{Dialer, Hop};

use super::catalogs::{Api, fetch};
use crate::client::reply;
use crate::registry::Replies;
use crate::replica::GuestState;
use crate::state::{Catalog, Service, State};

const SIDE_BY_SIDE: usize = 8;
const HOP_LIMIT: Duration = Duration::from_secs(10);
const PULL_LIMIT: Duration = Duration::from_mins(1);
const MAX_MESSAGE_BYTES: usize = 2048;

#[tonic::async_trait]
impl Checks for Api {
    type CheckCatalogsStream = Replies<CheckCatalogsResponse>;

    async fn check_catalogs(
        &self,
        request: Request<CheckCatalogsRequest>,
    ) -> Result<Response<Self::CheckCatalogsStream>, Status> {
        let CheckCatalogsRequest { guest, namespace, name, package } = request.into_inner();
        let guest_state = self.guest_state(&guest)?;
        let unlisted = |_| Status::unavailable("the guest's CatalogSources cannot be listed");
        timeout(HOP_LIMIT, guest_state.catalogs.ready()).await.map_err(unlisted)?;
        let mut catalogs = guest_state.catalogs.all();
        let fits = |wanted: &str, actual: &str| wanted.is_empty() || wanted == actual;
        catalogs.retain(|catalog| {
            fits(&namespace, &catalog.key.namespace) && fits(&name, &catalog.key.name)
        });
        if catalogs.is_empty() && !name.is_empty() {
            return Err(Status::not_found(format!("there is no CatalogSource {name:.253}")));
        }
        let checks = stream::iter(catalogs).map(move |catalog| {
            let (guest_state, package) = (Arc::clone(&guest_state), package.clone());
            async move {
                let mut hops = Hops::default();
                hops.check(&guest_state, &catalog, &package).await;
                let (namespace, name) = (catalog.key.namespace.clone(), catalog.key.name.clone());
                Ok(CheckCatalogsResponse { namespace, name, hops: hops.0 })
            }
        });
        Ok(Response::new(checks.buffered(SIDE_BY_SIDE).boxed()))
    }
}

/// The hops that have been checked. Each method returns `None` if its check failed.
#[derive(Default)]
struct Hops(Vec<CheckedHop>);

impl Hops {
    fn record(&mut self, hop: &str, outcome: Result<String, String>) -> Option<()> {
        let ok = outcome.is_ok();
        let (Ok(mut message) | Err(mut message)) = outcome;
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        self.0.push(CheckedHop { hop: hop.to_owned(), ok, message });
        ok.then_some(())
    }

    async fn check(
        &mut self,
        guest_state: &GuestState,
        catalog: &Catalog,
        package: &str,
    ) -> Option<()> {
        let (guest, state) = (&guest_state.catalogs.guest, catalog.state(UNTRACKED));
        let (source, _) = guest_state.catalogs.get(UNTRACKED, &catalog.key)?;
        // With a mirror or a refusal, the image's own registry is not to be dialled, and the pull's error names each cause.
        let may_dial = async |image: &str| {
            let puller = guest_state.images.pullers().puller(UNTRACKED, &source).await;
            puller.is_ok_and(|puller| {
                image.parse().is_ok_and(|image| puller.access.asks_only_source(&image))
            })
        };
        let has_pod =
            state.setup.as_ref().is_some_and(|setup| matches!(setup.service, Service::Pod { .. }));
        if let Some(address) = &state.address {
            let target = address.trim_start_matches("dns:///");
            self.dial(&guest.dialer, target).await?;
            if let Err(error) = ask(&guest.dialer, target).await {
                let message = format!("{address} does not serve a catalog: {error}");
                self.record("catalog", Err(message))?;
            }
        } else if state.health == CatalogHealth::Failing
            && !has_pod
            && !source.spec.image.is_empty()
            && may_dial(&source.spec.image).await
        {
            self.dial(&guest.registry_dialer, registry(&source.spec.image)).await?;
        }
        self.record("catalog", content(&state))?;

        let (package, bundle, image) = sample(state.snapshot.as_ref()?.graph(), package)?;
        let request = GetManifestsRequest {
            guest: guest.id.clone(),
            catalog_namespace: catalog.key.namespace.clone(),
            catalog_name: catalog.key.name.clone(),
            package,
            bundle,
            ..GetManifestsRequest::default()
        };
        let error = match timeout(PULL_LIMIT, fetch(guest_state, request, &catalog.meter())).await {
            Ok(Ok(_)) => return self.record("registry", Ok(format!("pulled {image}"))),
            Ok(Err(status)) => status.message().to_owned(),
            Err(_) => format!("{image} was not pulled within {PULL_LIMIT:?}"),
        };
        if may_dial(&image).await
            && self.dial(&guest.registry_dialer, registry(&image)).await.is_none()
        {
            let failed = self.0.last_mut()?;
            failed.message = format!("{} (needed for {image:.300})", failed.message);
            return None;
        }
        self.record("registry", Err(error))
    }

    async fn dial(&mut self, dialer: &Dialer, address: &str) -> Option<()> {
        let Some((host, port)) = split(address) else {
            return self.record("route", Err(format!("{address:?} is not HOST:PORT")));
        };
        let proxy = match dialer.route(&host, port) {
            Ok(route) => route.first().map(ToString::to_string),
            Err(refusal) => return self.record("route", Err(refusal.to_string())),
        };
        match &proxy {
            None => self.record("dns", look_up(&host).await)?,
            Some(proxy) => {
                let found = look_up(&split(proxy).unwrap_or_default().0).await;
                let outcome = found.map(|found| format!("{found}; {host} is left to the proxy"));
                self.record("dns", outcome)?;
            }
        }
        let dialled = dialer.dial(&host, port).await;
        match (&dialled, proxy) {
            (Err(error), _) if error.hop() == Hop::Policy => {
                self.record("route", Err(error.to_string()))?
            }
            (Err(error), _) if error.hop() == Hop::Proxy => {
                self.record("proxy", Err(error.to_string()))?
            }
            (_, Some(proxy)) => self.record("proxy", Ok(format!("{proxy} answers")))?,
            (_, None) => {}
        }
        let accepts = |_| format!("{host}:{port} accepts connections");
        self.record("connect", dialled.map(accepts).map_err(|error| error.to_string()))
    }
}

fn split(address: &str) -> Option<(String, u16)> {
    let uri: http::Uri = address.parse().ok()?;
    Some((uri.host()?.to_owned(), uri.port_u16().unwrap_or(443)))
}

async fn look_up(host: &str) -> Result<String, String> {
    if host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() {
        return Ok(format!("{host} needs no look-up"));
    }
    match timeout(HOP_LIMIT, tokio::net::lookup_host((host, 0))).await {
        Ok(Ok(_)) => Ok(format!("{host} resolves")),
        Ok(Err(error)) => Err(format!("{host} does not resolve where Towline runs: {error}")),
        Err(_) => Err(format!("looking up {host} took more than {HOP_LIMIT:?}")),
    }
}

/// Lists the server's packages, since an earlier load does not show whether it answers now.
async fn ask(dialer: &Dialer, address: &str) -> Result<(), String> {
    let call = async {
        let endpoint = Endpoint::from_shared(format!("http://{address}"));
        let endpoint = endpoint.map_err(|error| Status::invalid_argument(error.to_string()))?;
        let channel = endpoint.connect_with_connector_lazy(dialer.clone());
        let mut client = RegistryClient::new(MapResponse::new(channel, reply::checked));
        client.list_packages(ListPackageRequest {}).await?.into_inner().message().await
    };
    let answer =
        timeout(HOP_LIMIT, call).await.map_err(|_| format!("no answer within {HOP_LIMIT:?}"))?;
    answer.map(drop).map_err(|status| format!("{:?}: {}", status.code(), status.message()))
}

fn content(state: &State) -> Result<String, String> {
    match (&state.snapshot, state.health) {
        (Some(snapshot), CatalogHealth::Ready) if state.error.is_empty() => {
            let count = snapshot.graph().packages().len();
            Ok(format!("serves {count} package{}", if count == 1 { "" } else { "s" }))
        }
        _ if state.error.is_empty() => Err("it has not finished loading".to_owned()),
        _ => Err(state.error.clone()),
    }
}

/// The package, name and image of the head of a default channel.
fn sample(graph: &Graph, wanted: &str) -> Option<(String, String, String)> {
    let head = |package: &Package| {
        let bundle =
            package.bundle(&package.channel(&package.default_channel)?.heads().first()?.name)?;
        Some((
            package.name.to_string(),
            bundle.name.to_string(),
            bundle.image.as_deref()?.to_owned(),
        ))
    };
    let is_wanted = |package: &&Package| wanted.is_empty() || *package.name == *wanted;
    graph.packages().iter().filter(is_wanted).find_map(head)
}

fn registry(image: &str) -> &str {
    match image.split_once('/') {
        Some((host, _))
            if host != "docker.io" && (host.contains(['.', ':']) || host == "localhost") =>
        {
            host
        }
        _ => "registry-1.docker.io",
    }
}
