//! Opens a connection to a replica. A pod is reached by a port-forward, and any other address directly.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use tokio::io::{AsyncRead, AsyncWrite};
use towline_proxy_dialer::Dialer;

use super::{Services, api_error};

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

#[derive(Clone)]
pub(super) enum Route {
    Direct(String, u16),
    Pod(Arc<Api<Pod>>, String, u16),
}

impl Services {
    /// The route to the `host:port` that a Lease gives.
    pub(super) async fn route(&self, address: &str) -> anyhow::Result<Route> {
        let (host, port) = address.rsplit_once(':').context("its Lease gives no port")?;
        let port = port.parse().context("its Lease gives no port")?;
        let ip = address.parse::<SocketAddr>().ok().map(|address| address.ip());
        let route = match ip.filter(|ip| !ip.is_loopback()) {
            Some(ip) => self.pod(&ip.to_string(), port).await?,
            None => None,
        };
        Ok(route.unwrap_or_else(|| Route::Direct(host.to_owned(), port)))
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
}

impl Route {
    pub(super) async fn open(self) -> anyhow::Result<Box<dyn Io>> {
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
