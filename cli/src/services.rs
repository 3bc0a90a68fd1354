//! Reaches Towline's services from outside the cluster.
//!
//! A replica is found through its Lease. A pod's address is reached by a port-forward, and any other,
//! such as loopback, directly. The client certificate comes from a Secret beside the Leases.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, OnceCell};
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};
use towline_fleet::{Installation, LOCAL, ManagedReason};
use towline_kube_types::olm;
use towline_kube_types::v1alpha1::Guest;
use towline_proxy_dialer::Dialer;
use towline_proxy_dialer::tls::{client_config, roots};
use towline_server::{ServiceName, describe};

use crate::cluster::ClusterFlags;

const CERTIFICATE_LABEL: &str = "towline.dev/client-certificate=true";
const TLS_FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];
const CONNECT_LIMIT: Duration = Duration::from_secs(15);
const PING: Duration = Duration::from_secs(10);

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ServiceFlags {
    #[command(flatten)]
    pub(crate) cluster: ClusterFlags,
    /// The namespace of Towline's Leases [default: wherever they are found]
    #[arg(long, value_name = "NAMESPACE")]
    towline_namespace: Option<String>,
    /// A folder with tls.crt, tls.key and ca.crt [default: the installation's client Secret]
    #[arg(long, value_name = "DIR")]
    tls_dir: Option<PathBuf>,
}

/// One installation, as its Leases stood when it was found.
pub(crate) struct Services {
    /// The cluster that Towline runs against: in a fleet, the management cluster.
    pub(crate) client: kube::Client,
    pub(crate) installation: Installation,
    /// The other installations that run against this cluster, and only observe it.
    pub(crate) observers: Vec<Installation>,
    config: kube::Config,
    tls_dir: Option<PathBuf>,
    tls: OnceCell<Option<TlsConnector>>,
    /// A failure is kept too, so that a dead replica costs one timeout and not one for each of its guests.
    open: Mutex<HashMap<(ServiceName, String), Result<Channel, String>>>,
}

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

#[derive(Clone)]
enum Route {
    Direct(String, u16),
    Pod(Arc<Api<Pod>>, String, u16),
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
        let client = towline_controller::connect(&config)?;
        let leases: Api<Lease> = match &flags.towline_namespace {
            Some(namespace) => Api::namespaced(client.clone(), namespace),
            None => Api::all(client.clone()),
        };
        let leases = match leases.list(&ListParams::default().labels(Installation::SELECTOR)).await
        {
            Err(kube::Error::Api(status))
                if status.code == 403 && flags.towline_namespace.is_none() =>
            {
                bail!("{}; name Towline's namespace with --towline-namespace", status.message)
            }
            listed => listed.map_err(api_error).context("cannot look for Towline's Leases")?,
        };
        let found = Installation::among(&leases.items, jiff::Timestamp::now());
        ensure!(
            !found.is_empty(),
            "Towline is not running against {}: it has no Lease there",
            config.cluster_url
        );
        let services = found.into_iter().map(|installation| Self {
            client: client.clone(),
            installation,
            observers: Vec::new(),
            config: config.clone(),
            tls_dir: flags.tls_dir.clone(),
            tls: OnceCell::new(),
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
        let listed = Api::<Guest>::all(self.client.clone()).list(&ListParams::default()).await;
        let guests = listed.map_err(api_error).context("cannot list the Guests")?.into_iter();
        let id = |guest: &Guest| {
            format!("{}/{}", guest.namespace().unwrap_or_default(), guest.name_any())
        };
        let guests = guests.map(|guest| (id(&guest), guest));
        Ok(guests.filter(|(id, _)| only.is_none_or(|only| only == id)).collect())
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
        let guests = self.guests(None).await?.into_iter();
        let mut ids: Vec<String> = guests
            .filter(|(id, guest)| id == named || guest.name_any() == named)
            .map(|(id, _)| id)
            .collect();
        ensure!(ids.len() < 2, "several Guests are named {named}; choose among {}", ids.join(", "));
        ids.pop().with_context(|| format!("there is no Guest {named}"))
    }

    async fn connect(&self, service: ServiceName, address: &str) -> anyhow::Result<Channel> {
        let (host, port) = address.rsplit_once(':').context("its Lease gives no port")?;
        let port = port.parse().context("its Lease gives no port")?;
        let ip = address.parse::<SocketAddr>().ok().map(|address| address.ip());
        let loopback = ip.is_some_and(|ip| ip.is_loopback());
        let route = match ip.filter(|_| !loopback) {
            Some(ip) => self.pod(&ip.to_string(), port).await?,
            None => None,
        };
        let route = route.unwrap_or_else(|| Route::Direct(host.to_owned(), port));
        let tls = self.tls.get_or_try_init(|| self.certificate(loopback)).await?.clone();
        let connector = tower::service_fn(move |_| {
            let (route, tls) = (route.clone(), tls.clone());
            async move {
                let stream = route.open().await?;
                let stream: Box<dyn Io> = match tls {
                    Some(tls) => Box::new(tls.connect(service.as_str().try_into()?, stream).await?),
                    None => stream,
                };
                anyhow::Ok(TokioIo::new(stream))
            }
        });
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?
            .connect_timeout(CONNECT_LIMIT)
            .http2_keep_alive_interval(PING)
            .keep_alive_timeout(PING);
        // tonic says only "transport error", so its source is shown instead.
        endpoint
            .connect_with_connector(connector)
            .await
            .map_err(|error| anyhow!(describe(std::error::Error::source(&error).unwrap_or(&error))))
    }

    async fn pod(&self, ip: &str, port: u16) -> anyhow::Result<Option<Route>> {
        let namespace = &self.installation.namespace;
        let running =
            ListParams::default().fields(&format!("status.podIP={ip},status.phase=Running"));
        let pods =
            Api::<Pod>::namespaced(self.client.clone(), namespace).list_metadata(&running).await;
        let pods = pods.map_err(api_error).context("cannot look for its pod")?;
        let Some(pod) = pods.items.first() else { return Ok(None) };
        // A WebSocket needs HTTP/1.1, and our own client may choose HTTP/2, so this uses kube's.
        let mut config = self.config.clone();
        towline_controller::prepare_token(&mut config)?;
        let client = kube::Client::try_from(config)?;
        Ok(Some(Route::Pod(Api::namespaced(client, namespace).into(), pod.name_any(), port)))
    }

    /// `None` if the installation has no client certificate, and so speaks plaintext.
    async fn certificate(&self, loopback: bool) -> anyhow::Result<Option<TlsConnector>> {
        let [ca, chain, key] = if let Some(dir) = &self.tls_dir {
            let read = |name| std::fs::read(dir.join(name));
            TLS_FILES.map(|name| {
                read(name).with_context(|| format!("cannot read {}", dir.join(name).display()))
            })
        } else {
            let secrets =
                Api::<Secret>::namespaced(self.client.clone(), &self.installation.namespace);
            let secret = match secrets.list(&ListParams::default().labels(CERTIFICATE_LABEL)).await
            {
                Ok(listed) => listed.into_iter().next(),
                Err(_) if loopback => None,
                Err(error) => {
                    return Err(api_error(error)
                        .context("cannot read the client certificate; --tls-dir gives one"));
                }
            };
            let Some(secret) = secret else { return Ok(None) };
            TLS_FILES.map(|name| {
                let data = secret.data.as_ref().and_then(|data| data.get(name));
                data.map(|bytes| bytes.0.clone())
                    .with_context(|| format!("Secret {} lacks {name}", secret.name_any()))
            })
        };
        let mut config = client_config(roots(&ca?)?, Some((&chain?, &key?)))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Some(Arc::new(config).into()))
    }
}

impl Route {
    async fn open(self) -> anyhow::Result<Box<dyn Io>> {
        match self {
            Self::Direct(host, port) => Ok(Box::new(Dialer::direct().dial(&host, port).await?)),
            Self::Pod(pods, name, port) => {
                let forwarder = pods.portforward(&name, &[port]).await.map_err(api_error);
                let mut forwarder = forwarder.with_context(|| {
                    format!("cannot port-forward to pod {name}, which needs the right to get and create pods/portforward")
                })?;
                let stream =
                    forwarder.take_stream(port).context("the port-forward has no stream")?;
                Ok(Box::new(stream))
            }
        }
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
