//! In a fleet, checks that a guest's API server can reach Towline, and reports that in the Guest's status.
//!
//! Asking the API server would not show it. That keeps one connection, which may lead to OLM's packageserver for as long
//! as one runs. So the check dials the same endpoints through the same tunnel, and trusts the same CA.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use towline_backoff::Backoff;
use towline_controller::{Failure, UNTRACKED, Watch};
use towline_documents::json::{items, text};
use towline_fleet::ManagedCluster;
use towline_kube_types::package_manifest::API_SERVICE;
use towline_kube_types::reasons::{API_SERVICE_UNAVAILABLE, NOT_ROUTED};
use towline_proto::internal::v1::GuestCheck;
use towline_proxy_dialer::tls;

use super::dispatch::SERVED_FOR;
use super::guest_ports::PortStates;
use crate::state::Fault;

/// Each connection may lead to one of OLM's pods. With three of those and one replica, 30 miss it once in 5,000 times.
const CONNECTIONS: usize = 30;
const CONNECTION_LIMIT: Duration = Duration::from_secs(5);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_mins(1));

pub(super) fn api_services() -> Watch<DynamicObject> {
    let kind = GroupVersionKind::gvk("apiregistration.k8s.io", "v1", "APIService");
    Watch::of(ApiResource::from_gvk(&kind)).name(API_SERVICE).metadata_keys(&[])
}

/// Checks again whenever the port or the APIService changes, and with a backoff while it fails.
pub(super) async fn run(guest: &ManagedCluster, ports: &PortStates) {
    if guest.object.is_none() {
        return;
    }
    let (port, services) = (ports.of(&guest.id), guest.watch(api_services()));
    services.ready().await;
    let (mut port, mut changes, mut backoff) = (port.subscribe(), services.changes(), BACKOFF);
    loop {
        let (state, service) =
            (port.borrow_and_update().clone(), services.get(UNTRACKED, "", API_SERVICE));
        let is_checked = matches!(state, Some(Ok(()))) && service.is_some();
        let outcome = match state {
            Some(Ok(())) => Some(check(guest, service.as_deref()).await),
            unopened => unopened,
        };
        let is_retried = is_checked && matches!(outcome, Some(Err(_)));
        guest.report(|facts| facts.packages = outcome.map(report));
        if !is_retried {
            backoff.reset();
        }
        tokio::select! {
            _ = port.changed() => backoff.reset(),
            _ = changes.changed() => {}
            () = sleep(backoff.fail()), if is_retried => {}
        }
    }
}

fn report(outcome: Result<(), Fault>) -> GuestCheck {
    match outcome {
        Ok(()) => GuestCheck {
            ok: true,
            reason: "Answers".into(),
            message: "the APIService leads to Towline".into(),
        },
        Err(Fault { reason, message }) => GuestCheck { ok: false, reason: reason.into(), message },
    }
}

async fn check(guest: &ManagedCluster, service: Option<&DynamicObject>) -> Result<(), Fault> {
    let not_routed = |message| Fault { reason: NOT_ROUTED, message };
    let service =
        service.ok_or_else(|| not_routed(format!("the guest has no APIService {API_SERVICE}")))?;
    reach(guest, &service.data["spec"]).await.map_err(|error| not_routed(format!("{error:#}")))?;
    let conditions = items(&service.data["status"]["conditions"]);
    match conditions.iter().find(|condition| condition["type"] == "Available") {
        Some(available) if available["status"] == "True" => Ok(()),
        other => Err(Fault {
            reason: API_SERVICE_UNAVAILABLE,
            message: format!(
                "the API server does not call {API_SERVICE} available: {}",
                other.map_or("it has not checked yet", |available| text(&available["message"]))
            ),
        }),
    }
}

/// Connects until Towline answers for this guest. Any connection that fails would fail for the API server too.
async fn reach(guest: &ManagedCluster, spec: &Value) -> anyhow::Result<()> {
    let [name, namespace] = ["name", "namespace"].map(|field| text(&spec["service"][field]));
    let config = if spec["insecureSkipTLSVerify"] == true {
        tls::unverified_config()?
    } else {
        let ca = BASE64_STANDARD.decode(text(&spec["caBundle"])).unwrap_or_default();
        tls::client_config(tls::roots(&ca).context("the APIService's caBundle")?, None)?
    };
    let (connector, server) =
        (TlsConnector::from(Arc::new(config)), format!("{name}.{namespace}.svc"));
    let endpoints = endpoints(guest, namespace, name).await?;
    for (host, port) in endpoints.iter().cycle().take(CONNECTIONS) {
        let ask = async {
            let stream = guest.dialer.dial(host, *port).await?;
            let stream = connector.connect(server.clone().try_into()?, stream).await?;
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            let request = http::Request::get("/healthz")
                .header("host", &server)
                .body(Empty::<&[u8]>::new())?;
            let _connection = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
            let response = sender.send_request(request).await?;
            anyhow::Ok(response.headers().get(SERVED_FOR).is_some_and(|id| *id == guest.id))
        };
        let answer = timeout(CONNECTION_LIMIT, ask).await.context("it does not answer").flatten();
        if answer
            .with_context(|| format!("a connection to {server} at {host}:{port} has failed"))?
        {
            return Ok(());
        }
    }
    if endpoints.is_empty() {
        bail!("the guest's Service {namespace}/{name} has no endpoint")
    }
    bail!("none of {CONNECTIONS} connections to {server} has led to Towline")
}

/// The addresses and ports of a Service in the guest.
async fn endpoints(
    guest: &ManagedCluster,
    namespace: &str,
    name: &str,
) -> anyhow::Result<Vec<(String, u16)>> {
    let selection =
        ListParams::default().labels(&format!("kubernetes.io/service-name={name}")).limit(10);
    let slices =
        Api::<EndpointSlice>::namespaced(guest.client.clone(), namespace).list(&selection).await;
    let slices = slices.map_err(|error| {
        anyhow::anyhow!("cannot list the guest's EndpointSlices: {}", Failure::from(error))
    })?;
    let mut found = Vec::new();
    for slice in slices {
        let Some(port) =
            slice.ports.iter().flatten().find_map(|port| u16::try_from(port.port?).ok())
        else {
            continue;
        };
        let ready = slice.endpoints.into_iter().filter(|endpoint| {
            endpoint.conditions.as_ref().and_then(|conditions| conditions.ready) != Some(false)
        });
        found.extend(
            ready.filter_map(|endpoint| Some((endpoint.addresses.into_iter().next()?, port))),
        );
    }
    Ok(found)
}
