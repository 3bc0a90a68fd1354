//! Chooses a pool's HAProxy image, and the route from its nodes to the API server.

use std::net::IpAddr;

use kube::ResourceExt;
use serde::Serialize;
use towline_kube_types::hypershift::HostedCluster;

use crate::cluster_settings::{self, uses_shared_ingress};
use crate::haproxy::{Address, ApiProxy, Url, Via};
use crate::objects::router;
use crate::well_known::{CANONICAL_IMAGES, SWIFT};
use crate::{Error, HAPROXY_IMAGE, Inputs, Name, Release};

/// Where a pool's HAProxy image came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ImageSource {
    /// The NodePool's annotation.
    Annotation,
    /// The operator's `IMAGE_SHARED_INGRESS_HAPROXY`.
    Environment,
    /// The image built into the operator.
    Default,
    /// The `haproxy-router` component of the pool's release.
    Release,
}

impl ImageSource {
    /// The name used in status and output.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Annotation => "annotation",
            Self::Environment => "environment",
            Self::Default => "default",
            Self::Release => "release",
        }
    }
}

pub(crate) fn choose_image(
    inputs: &Inputs,
    cluster: &HostedCluster,
    release: &Release,
) -> Result<(String, ImageSource), Error> {
    let (pool, operator) = (&inputs.pool, &inputs.operator);
    if let Some(image) = pool
        .annotations()
        .get(HAPROXY_IMAGE)
        .map(|image| image.trim())
        .filter(|image| !image.is_empty())
    {
        return Ok((image.to_owned(), ImageSource::Annotation));
    }
    if uses_shared_ingress(cluster) {
        return Ok(match operator.shared_ingress_image.as_str() {
            "" => (operator.built_in_image.clone(), ImageSource::Default),
            image => (image.to_owned(), ImageSource::Environment),
        });
    }
    let canonical = release.images.get("haproxy-router").ok_or_else(|| Error::Release {
        pool: inputs.name(),
        version: release.version.clone(),
        problem: format!("has no haproxy-router image; choose another release, or set the annotation {HAPROXY_IMAGE}"),
    })?;
    // A pool that already runs an overridden image keeps it until its version changes, because switching to the
    // canonical image would replace its machines.
    let settled = pool.status.as_ref().is_some_and(|status| status.version == release.version);
    let rewrite =
        settled && pool.annotations().get(CANONICAL_IMAGES).is_none_or(|value| value != "true");
    Ok((
        if rewrite { operator.overrides.apply(canonical) } else { canonical.clone() },
        ImageSource::Release,
    ))
}

/// `Public`, `PublicAndPrivate`, `Private`, or empty where the platform has no such notion.
fn access(cluster: &HostedCluster) -> &str {
    let platform = &cluster.spec.platform;
    match platform.r#type.as_str() {
        "AWS" => &platform.aws.endpoint_access,
        "GCP" => &platform.gcp.endpoint_access,
        "Azure" => &platform.azure.topology,
        _ => "",
    }
}

fn is_private(inputs: &Inputs, cluster: &HostedCluster) -> bool {
    let platform = &cluster.spec.platform;
    match access(cluster) {
        "" if platform.r#type == "Azure" => {
            let legacy = inputs.operator.managed_service == "ARO-HCP"
                && cluster.annotations().get(SWIFT).is_some_and(|value| !value.is_empty());
            platform.azure.private.r#type == "Swift" || legacy
        }
        access => matches!(access, "Private" | "PublicAndPrivate"),
    }
}

impl ApiProxy {
    pub(crate) fn new(
        inputs: &Inputs,
        cluster: &HostedCluster,
        haproxy: &str,
        forwarder: &str,
    ) -> Result<Self, Error> {
        let invalid = |problem: &str| Error::invalid("HostedCluster", Name::of(cluster), problem);
        let networking = &cluster.spec.networking;
        let ipv6 =
            networking.service_network.first().is_some_and(|network| network.cidr.contains(':'));
        let host = networking.api_server.advertise_address.as_deref();
        let host = host.unwrap_or(if ipv6 { "fd00::1" } else { "172.20.0.1" });
        let listen = Address::new(host, networking.api_server.port.unwrap_or(6443))
            .filter(|_| host.parse::<IpAddr>().is_ok())
            .ok_or_else(|| {
                invalid("spec.networking.apiServer must give an IP address and a port")
            })?;
        let (upstream, shared) = upstream(inputs, cluster)?;

        let proxy = cluster_settings::proxy(cluster, "httpsProxy");
        let (image, via) = if !proxy.is_empty() && needs_proxy(cluster, &listen, &upstream) {
            let url = Url::parse(proxy).ok_or_else(|| {
                invalid("spec.configuration.proxy.httpsProxy must be http[s]://[user:password@]host[:port], percent-encoded")
            })?;
            (forwarder, Via::HttpProxy(url.without_scheme()))
        } else {
            let cluster_id = shared.then(|| cluster.spec.cluster_id.clone());
            let is_safe = |id: &str| id.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
            if !cluster_id.as_deref().is_none_or(is_safe) {
                return Err(invalid("spec.clusterID must be a UUID"));
            }
            let ibm = cluster.spec.platform.r#type == "IBMCloud";
            let health_path =
                if ibm { "/livez?exclude=etcd&exclude=log" } else { "/version" }.to_owned();
            (haproxy, Via::Haproxy { cluster_id, health_path })
        };
        if image.len() > 1024
            || !image.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._/:@+[]".contains(&b))
        {
            let shown: String = image.chars().take(120).collect();
            let problem = format!(
                "{shown:?} is not an image reference; check the annotation {HAPROXY_IMAGE} first"
            );
            return Err(Error::invalid("NodePool", inputs.name(), problem));
        }
        Ok(Self { image: image.to_owned(), listen, upstream, via })
    }
}

/// Where the API server is, and whether it is behind a shared ingress.
fn upstream(inputs: &Inputs, cluster: &HostedCluster) -> Result<(Address, bool), Error> {
    let name = Name::of(cluster);
    if is_private(inputs, cluster) {
        let mut services = cluster.spec.services.iter();
        let balanced = services.any(|service| {
            service.service == "APIServer"
                && service.service_publishing_strategy.r#type == "LoadBalancer"
        });
        let port = if balanced { 6443 } else { 443 };
        let address = Address::new(&format!("api.{}.hypershift.local", name.name), port);
        let invalid = || Error::invalid("HostedCluster", name, "its name is not a DNS name");
        return Ok((address.ok_or_else(invalid)?, false));
    }
    let secret = cluster
        .status
        .as_ref()
        .map(|status| &status.kubeconfig.name)
        .filter(|name| !name.is_empty());
    let Some(secret) = secret.map(|secret| name.sibling(secret)) else {
        let problem = "has no status.kubeconfig yet; wait for its control plane";
        return Err(Error::missing("HostedCluster", name, problem));
    };
    let Some(server) = inputs.kubeconfig.as_ref().and_then(|secret| secret.server.as_ref()) else {
        return Err(Error::missing(
            "Secret",
            secret,
            "does not exist, or lacks the key kubeconfig",
        ));
    };
    let Some(public) = Url::parse(server) else {
        let problem = "the kubeconfig's current context must name a server by an HTTP(S) URL";
        return Err(Error::invalid("Secret", secret, problem));
    };
    if !uses_shared_ingress(cluster) {
        return Ok((public.address, false));
    }
    let ip = inputs.router.as_deref().filter(|ip| ip.parse::<IpAddr>().is_ok());
    let missing =
        || Error::missing("Service", router(), "does not exist, or has no load balancer IP");
    Ok((ip.and_then(|ip| Address::new(ip, 6443)).ok_or_else(missing)?, true))
}

fn needs_proxy(cluster: &HostedCluster, listen: &Address, upstream: &Address) -> bool {
    let over_internet =
        cluster.spec.platform.r#type == "GCP" || matches!(access(cluster), "" | "Public");
    let no_proxy = cluster_settings::proxy(cluster, "noProxy");
    let networking = &cluster.spec.networking;
    let firsts = [networking.service_network.first(), networking.cluster_network.first()];
    let names_cluster = |entry: &str| {
        entry.contains("kubernetes") || firsts.iter().flatten().any(|network| network.cidr == entry)
    };
    let exempt = listen.bypasses(no_proxy)
        || upstream.bypasses(no_proxy)
        || no_proxy.split(',').map(str::trim).any(names_cluster);
    over_internet && !exempt
}
