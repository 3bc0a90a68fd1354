//! Reaches Towline's services from outside the cluster.
//!
//! A replica is found through its Lease, and must show a certificate from the CA that its installation has published.
//! The caller is the user of the kubeconfig.

mod credentials;
mod discovery;
mod route;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::TryStreamExt;
use hyper_util::rt::TokioIo;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};
use kube::{Api, ResourceExt};
use tokio::sync::{Mutex, OnceCell};
use tonic::body::Body;
use tonic::transport::Endpoint;
use tower::util::BoxCloneService;
use tower::{BoxError, ServiceBuilder};
use towline_fleet::{Installation, LOCAL, ManagedReason};
use towline_kube_types::olm;
use towline_kube_types::v1alpha1::Guest;
use towline_proto::v1::ListGuestsRequest;
use towline_proto::v1::gate_client::GateClient;
use towline_server::{ServiceName, describe};

use self::credentials::Credentials;
use crate::cluster::ClusterFlags;
use crate::output::suggestion;

const CONNECT_LIMIT: Duration = Duration::from_secs(15);
const PING: Duration = Duration::from_secs(10);

/// A connection to a replica, on which each call is made as the user.
pub(crate) type Channel = BoxCloneService<http::Request<Body>, http::Response<Body>, BoxError>;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ServiceFlags {
    #[command(flatten)]
    pub(crate) cluster: ClusterFlags,
    /// The namespace of Towline's Leases [default: wherever they are found]
    #[arg(long, value_name = "NAMESPACE")]
    towline_namespace: Option<String>,
}

/// The error for a name or a selector that matches nothing in this cluster, and may in another.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct NoMatch(pub(crate) String);

/// One installation, as its Leases stood when it was found.
pub(crate) struct Services {
    /// The cluster that Towline runs against: in a fleet, the management cluster.
    pub(crate) client: kube::Client,
    pub(crate) installation: Installation,
    /// The other installations that run against this cluster, and only observe it.
    pub(crate) observers: Vec<Installation>,
    config: kube::Config,
    ca: String,
    credentials: OnceCell<Credentials>,
    /// A failure is kept too, so that a dead replica costs one timeout and not one for each of its guests.
    open: Mutex<HashMap<(ServiceName, String), Result<Channel, String>>>,
}

impl Services {
    /// Finds the installation that the flags select. Of several, it is the one that manages the cluster.
    pub(crate) async fn find(flags: &ServiceFlags) -> anyhow::Result<Self> {
        let yields = |services: &Self| {
            let verdict = services.installation.unmanaged();
            verdict.is_some_and(|verdict| verdict.reason == ManagedReason::AnotherInstallation)
        };
        let (mut observers, mut found): (Vec<_>, Vec<_>) =
            Self::all(flags).await?.into_iter().partition(yields);
        if found.is_empty() {
            found = std::mem::take(&mut observers);
        }
        let places: Vec<&str> =
            found.iter().map(|found| found.installation.namespace.as_str()).collect();
        ensure!(
            places.windows(2).all(|pair| pair[0] == pair[1]),
            "Towline runs in several namespaces ({}); choose one with --towline-namespace",
            places.join(", ")
        );
        let chosen = found.pop().context("Towline has no Lease")?;
        let observers = observers.into_iter().map(|observer| observer.installation).collect();
        Ok(Self { observers, ..chosen })
    }

    /// Every installation that the flags lead to, of which there is at least one.
    pub(crate) async fn all(flags: &ServiceFlags) -> anyhow::Result<Vec<Self>> {
        let config = flags.cluster.config().await?;
        let client = crate::cluster::connect(config.clone()).await?;
        let only = flags.towline_namespace.as_deref();
        let found = discovery::installations(&client, &config.cluster_url, only).await?;
        let services = found.into_iter().map(|(installation, ca)| Self {
            client: client.clone(),
            installation,
            observers: Vec::new(),
            config: config.clone(),
            ca,
            credentials: OnceCell::new(),
            open: Mutex::default(),
        });
        Ok(services.collect())
    }

    /// Without a fleet, a message that names OLM's missing CRDs. It uses discovery, which needs no rights.
    pub(crate) async fn missing_crds(&self) -> anyhow::Result<Option<String>> {
        if self.installation.fleet {
            return Ok(None);
        }
        let mut missing = Vec::new();
        for wanted in BTreeSet::from(olm::REQUIRED_CRDS.map(|(_, version)| version)) {
            let group_version = format!("{}/{wanted}", olm::GROUP);
            let served = match self.client.list_api_group_resources(&group_version).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
                listed => {
                    listed.map_err(api_error).context("cannot look for OLM's CRDs")?.resources
                }
            };
            let absent = olm::REQUIRED_CRDS.into_iter().filter(|(name, version)| {
                *version == wanted
                    && !served.iter().any(|kind| *name == format!("{}.{}", kind.name, olm::GROUP))
            });
            missing.extend(absent.map(|(name, _)| name.to_owned()));
        }
        missing.sort();
        Ok((!missing.is_empty()).then(|| olm::missing_crds_message(&missing)))
    }

    /// A channel to the replica of `service` that holds `key`, or with no key to its leader.
    pub(crate) async fn channel(
        &self,
        service: ServiceName,
        key: Option<&str>,
    ) -> anyhow::Result<Channel> {
        let address = self.installation.locate(service, key);
        let address = address.with_context(|| format!("no replica of {service} is running"))?;
        self.replica(service, &address).await
    }

    /// A channel to the replica at an address from [`Installation::replicas`].
    pub(crate) async fn replica(
        &self,
        service: ServiceName,
        address: &str,
    ) -> anyhow::Result<Channel> {
        let key = (service, address.to_owned());
        let mut open = self.open.lock().await;
        if !open.contains_key(&key) {
            let channel = self.connect(service, address).await;
            open.insert(key.clone(), channel.map_err(|error| describe(&*error)));
        }
        open[&key].clone().map_err(|cause| anyhow!("cannot reach {service} at {address}: {cause}"))
    }

    /// The Guests of a fleet with their ids, or `only` the one with that id. Without a fleet there are none.
    pub(crate) async fn guests(&self, only: Option<&str>) -> anyhow::Result<Vec<(String, Guest)>> {
        if !self.installation.fleet {
            return Ok(Vec::new());
        }
        let guests = match Api::<Guest>::all(self.client.clone()).list(&ListParams::default()).await
        {
            Err(kube::Error::Api(status)) if status.code == 403 => {
                Box::pin(self.visible_guests()).await
            }
            listed => listed.map(|list| list.items).map_err(api_error),
        };
        let guests = guests.context("cannot list the Guests")?.into_iter();
        let id = |guest: &Guest| {
            format!("{}/{}", guest.namespace().unwrap_or_default(), guest.name_any())
        };
        let guests = guests.map(|guest| (id(&guest), guest));
        Ok(guests.filter(|(id, _)| only.is_none_or(|only| only == id)).collect())
    }

    /// The Guests that a selector chooses, of which there must be one.
    pub(crate) async fn selected_guests(
        &self,
        selector: &LabelSelector,
    ) -> anyhow::Result<Vec<(String, Guest)>> {
        let (selector, mut guests) =
            (Selector::try_from(selector.clone())?, self.guests(None).await?);
        guests.retain(|(_, guest)| selector.matches(guest.labels()));
        ensure!(
            !guests.is_empty(),
            NoMatch("no Guest that you may get is selected; see their labels with: kubectl get guests -A --show-labels".into())
        );
        Ok(guests)
    }

    /// The Guests that the user may get. Kubernetes lists all or none, so the gate is asked.
    async fn visible_guests(&self) -> anyhow::Result<Vec<Guest>> {
        let mut gate = GateClient::new(self.channel(ServiceName::Gate, None).await?);
        let replies = gate.list_guests(ListGuestsRequest::default()).await.map_err(rpc_error)?;
        let replies: Vec<_> = replies.into_inner().try_collect().await.map_err(rpc_error)?;
        replies.iter().map(|reply| Ok(serde_json::from_str(&reply.object)?)).collect()
    }

    /// The id of the guest that `--guest` names, as `namespace/name` or by a name that only one has.
    pub(crate) async fn guest(&self, named: Option<&str>) -> anyhow::Result<String> {
        if !self.installation.fleet {
            ensure!(
                named.is_none_or(|name| name == LOCAL),
                "Towline manages one cluster here; leave out --guest"
            );
            return Ok(LOCAL.to_owned());
        }
        let named = named.context("Towline manages a fleet here; name a Guest with --guest")?;
        let guests = self.guests(None).await?;
        let mut ids: Vec<String> = guests
            .iter()
            .filter(|(id, guest)| id == named || guest.name_any() == named)
            .map(|(id, _)| id.clone())
            .collect();
        ensure!(ids.len() < 2, "several Guests are named {named}; choose among {}", ids.join(", "));
        ids.pop().ok_or_else(|| {
            let known = guests.iter().flat_map(|(id, guest)| [id.clone(), guest.name_any()]);
            NoMatch(format!(
                "there is no Guest {named}, or you may not get it{}",
                suggestion(named, known)
            ))
            .into()
        })
    }

    async fn connect(&self, service: ServiceName, address: &str) -> anyhow::Result<Channel> {
        let (config, ca) = (self.config.clone(), self.ca.clone());
        let load =
            async || tokio::task::spawn_blocking(move || Credentials::new(config, &ca)).await?;
        let Credentials { tls, token } = self.credentials.get_or_try_init(load).await?;
        let (route, tls) = (self.route(address).await?, tls.clone());
        let connector = tower::service_fn(move |_| {
            let (route, tls) = (route.clone(), tls.clone());
            async move {
                let stream = tls.connect(service.as_str().try_into()?, route.open().await?).await;
                let advice = "it did not show a certificate from the published CA, so upgrade it if it is of an older release";
                anyhow::Ok(TokioIo::new(stream.context(advice)?))
            }
        });
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?
            .connect_timeout(CONNECT_LIMIT)
            .http2_keep_alive_interval(PING)
            .keep_alive_timeout(PING);
        // tonic says only "transport error", so its source is shown instead.
        let channel = endpoint.connect_with_connector(connector).await.map_err(|error| {
            anyhow!(describe(std::error::Error::source(&error).unwrap_or(&error)))
        })?;
        let as_user = ServiceBuilder::new().boxed_clone().option_layer(token.as_ref());
        Ok(as_user.map_err(BoxError::from).service(channel))
    }
}

/// The API server's message, without kube's dump of its answer.
pub(crate) fn api_error(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        other => anyhow!(describe(&other)),
    }
}

/// A service's message, without tonic's dump of its answer.
#[expect(clippy::needless_pass_by_value, reason = "it is given to map_err")]
pub(crate) fn rpc_error(status: tonic::Status) -> anyhow::Error {
    match std::error::Error::source(&status) {
        Some(cause) => anyhow!(describe(cause)),
        None => anyhow!(status.message().to_owned()),
    }
}
