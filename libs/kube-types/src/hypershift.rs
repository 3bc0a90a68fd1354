//! HyperShift's kinds, cut down to the fields that decide a node's configuration.
//!
//! Towline never writes these back whole: they would lose every field that is not listed here.

use kube::CustomResource;
use serde::{Deserialize, Serialize};

/// The catalogs that HyperShift runs beside a control plane. Releases up to 4.21 have `redhat-marketplace`.
pub const DEFAULT_CATALOGS: [&str; 4] =
    ["certified-operators", "community-operators", "redhat-marketplace", "redhat-operators"];

/// The Deployment of one of the [`DEFAULT_CATALOGS`].
pub fn catalog_deployment(catalog: &str) -> String {
    format!("{catalog}-catalog")
}

/// Defines a struct whose fields are all optional on the wire.
macro_rules! lean {
    ($($(#[$meta:meta])* pub struct $name:ident { $($body:tt)* })*) => {$(
        #[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name { $($body)* }
    )*};
}

/// A set of worker machines that share one configuration.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[kube(group = "hypershift.openshift.io", version = "v1beta1", kind = "NodePool", namespaced)]
#[kube(
    status = "NodePoolStatus",
    schema = "disabled",
    derive = "PartialEq",
    doc = "A set of worker machines."
)]
#[serde(default, rename_all = "camelCase")]
pub struct NodePoolSpec {
    /// The HostedCluster, in the same namespace.
    pub cluster_name: String,
    /// The OpenShift release that the machines run.
    pub release: Release,
    /// ConfigMaps in the same namespace, each with documents under the key `config`.
    pub config: Vec<Named>,
    /// How machines take a new configuration.
    pub management: Management,
    /// `true`, or the RFC 3339 time until which nothing may be written for this pool.
    pub paused_until: Option<String>,
    /// The operating system stream.
    pub os_image_stream: Named,
    /// The number of machines asked for.
    pub replicas: Option<u32>,
}

/// An OpenShift cluster whose control plane runs in the management cluster.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[kube(group = "hypershift.openshift.io", version = "v1beta1", kind = "HostedCluster", namespaced)]
#[kube(
    status = "HostedClusterStatus",
    schema = "disabled",
    derive = "PartialEq",
    doc = "A hosted cluster."
)]
#[serde(default, rename_all = "camelCase")]
pub struct HostedClusterSpec {
    /// The cluster's release.
    pub release: Release,
    /// The control plane's release, where it differs.
    pub control_plane_release: Option<Release>,
    /// The identifier by which a shared ingress tells clusters apart.
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    /// Where the cluster runs.
    pub platform: Platform,
    /// Its networks.
    pub networking: Networking,
    /// How each control plane service is published.
    pub services: Vec<PublishedService>,
    /// The Secret that holds `.dockerconfigjson`.
    pub pull_secret: Named,
    /// The ConfigMap that holds `ca-bundle.crt`.
    pub additional_trust_bundle: Named,
    /// Image mirrors. Only whether there are any matters here.
    pub image_content_sources: Vec<serde_json::Value>,
    /// Optional components.
    pub capabilities: Capabilities,
    /// OpenShift's cluster-wide settings, whole, because all of them are hashed.
    pub configuration: Option<serde_json::Value>,
}

lean! {
    /// What HyperShift reports about a pool.
    pub struct NodePoolStatus {
        /// The version that the last finished rollout reached.
        pub version: String,
        /// The number of machines that exist.
        pub replicas: u32,
        /// The operating system stream in use.
        pub os_image_stream: Named,
    }

    /// What HyperShift reports about a cluster.
    pub struct HostedClusterStatus {
        /// The host, and perhaps port, of its ignition-server.
        pub ignition_endpoint: String,
        /// The Secret that holds the administrator's `kubeconfig`.
        pub kubeconfig: Named,
    }

    /// A reference by name.
    pub struct Named {
        /// Empty when unset.
        pub name: String,
    }

    /// A union of which only the discriminator matters.
    pub struct Typed {
        /// The chosen member.
        pub r#type: String,
    }

    /// An OpenShift release.
    pub struct Release {
        /// Its pull spec.
        pub image: String,
    }

    /// How a pool's machines are updated.
    pub struct Management {
        /// `Replace` or `InPlace`.
        pub upgrade_type: String,
    }

    /// A cluster's infrastructure.
    pub struct Platform {
        /// `AWS`, `Azure`, `GCP`, `IBMCloud`, `KubeVirt`, `None` and so on.
        pub r#type: String,
        /// Set on AWS.
        pub aws: Cloud,
        /// Set on GCP.
        pub gcp: Cloud,
        /// Set on Azure.
        pub azure: Azure,
    }

    /// What AWS and GCP have in common.
    pub struct Cloud {
        /// `Public`, `PublicAndPrivate` or `Private`.
        pub endpoint_access: String,
        /// The cloud's region.
        pub region: String,
    }

    /// A cluster on Azure.
    pub struct Azure {
        /// `Public`, `PublicAndPrivate` or `Private`.
        pub topology: String,
        /// The kind of private link.
        pub private: Typed,
        /// How the cluster signs in to Azure.
        pub azure_authentication_config: AzureAuthentication,
    }

    /// How a cluster signs in to Azure.
    pub struct AzureAuthentication {
        /// `ManagedIdentities` or `WorkloadIdentities`.
        pub azure_authentication_config_type: String,
    }

    /// A cluster's networks.
    pub struct Networking {
        /// Where machines are.
        pub machine_network: Vec<Network>,
        /// Where pods are.
        pub cluster_network: Vec<Network>,
        /// Where Services are. The first decides the address family.
        pub service_network: Vec<Network>,
        /// The address at which a node finds the API server on its own loopback interface.
        pub api_server: ApiServerNetworking,
    }

    /// One network.
    pub struct Network {
        /// Its range.
        pub cidr: String,
    }

    /// The node-local address of the API server.
    pub struct ApiServerNetworking {
        /// An IP address.
        pub advertise_address: Option<String>,
        /// Its port.
        pub port: Option<u16>,
    }

    /// How one control plane service is published.
    pub struct PublishedService {
        /// `APIServer`, `Ignition` and so on.
        pub service: String,
        /// `LoadBalancer`, `Route` or `NodePort`.
        pub service_publishing_strategy: Typed,
    }

    /// A cluster's optional components.
    pub struct Capabilities {
        /// Those switched off.
        pub disabled: Vec<String>,
    }
}

/// The namespace in which the control plane of the HostedCluster `namespace/name` runs.
pub fn control_plane_namespace(namespace: &str, name: &str) -> String {
    format!("{namespace}-{}", name.replace('.', "-"))
}
