//! `Guest`: one cluster of a fleet.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::UpgradeWindow;
use crate::api_structs::Always;

/// The condition of a Guest with `spec.packages`.
pub const PACKAGES_SERVED: &str = "PackagesServed";
/// The condition of a Guest with `spec.defaultCatalogs`.
pub const DEFAULT_CATALOGS_PULLED: &str = "DefaultCatalogsPulled";
/// The condition of a Guest whose `spec.windows` has a mistake.
pub const WINDOWS_VALID: &str = "WindowsValid";

/// A cluster that Towline manages. Deleting it leaves that cluster as it is.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(derive = "PartialEq")]
#[kube(
    group = "towline.dev",
    version = "v1alpha1",
    kind = "Guest",
    doc = "A cluster that Towline manages. Deleting it leaves that cluster as it is.",
    namespaced,
    category = "towline",
    status = "GuestStatus",
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".status.mode"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Failing catalogs","type":"integer","jsonPath":".status.catalogs.failing"}"#,
    printcolumn = r#"{"name":"Failing subscriptions","type":"integer","jsonPath":".status.subscriptions.failing"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct GuestSpec {
    /// A kubeconfig in this namespace. It holds inline data only: no exec, auth provider or file path.
    pub kubeconfig_secret_ref: KubeconfigRef,
    /// The host of the API server, in place of the kubeconfig's. The port stays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_server_host: Option<String>,
    /// The namespace whose catalogs every namespace can see.
    #[serde(default = "olm")]
    pub global_catalog_namespace: String,
    /// The way to what lies inside the guest: its catalogs and registries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<GuestProxy>,
    /// Manage, or Observe, which reports and writes nothing to the guest.
    #[serde(default)]
    pub mode: GuestMode,
    /// Leaves the guest alone, without even reading it.
    #[serde(default)]
    pub paused: bool,
    /// If there are any, an upgrade of any operator starts only inside one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub windows: Vec<UpgradeWindow>,
    /// Also runs the guest's operators, in place of olm-operator.
    #[serde(default)]
    pub run_operators: bool,
    /// Serves the guest's PackageManifests, in place of packageserver, on the port in status.packagesPort.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packages: Option<GuestPackages>,
    /// Pulls HyperShift's default catalogs, in place of asking their pods in this namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_catalogs: Option<DefaultCatalogs>,
    /// Stands aside for the programs of OLM that run in this namespace, as they do under HyperShift.
    #[serde(default)]
    pub yield_to_olm: bool,
    /// A ClusterOperator to keep in the guest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_operator: Option<ClusterOperatorSpec>,
    /// What the guest may use of each replica, in place of the settings under budget.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<GuestBudget>,
}

api_structs! {
    /// What a guest may use of each replica that holds it.
    pub struct GuestBudget {
        /// Memory for its cached objects, catalogs and bundles, such as 1Gi.
        #[schemars(pattern(r"^[1-9][0-9]{0,5}[MGT]i?$"))]
        pub memory: Option<String>,
        /// Disk space for its catalogs and the images that are being unpacked, such as 12Gi.
        #[schemars(pattern(r"^[1-9][0-9]{0,5}[MGT]i?$"))]
        pub disk: Option<String>,
        /// Its watches and its connections to catalog servers.
        #[schemars(range(min = 1, max = 100_000))]
        pub streams: Option<i32>,
        /// Its resolutions and other long computations at once.
        #[schemars(range(min = 1, max = 1000))]
        pub concurrency: Option<i32>,
    }
}

/// How a guest's PackageManifests are served.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GuestPackages {
    /// A Secret with the tls.crt and tls.key that the guest's APIService trusts.
    pub tls_secret_ref: NameRef,
    /// The oldest version of TLS that is accepted.
    #[serde(default, rename = "minTLSVersion")]
    pub min_tls_version: TlsVersion,
    /// The ciphers that are accepted with TLS 1.2, by their names in OpenSSL. Without any, all are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub ciphers: Vec<String>,
    /// Adds Towline's replicas to the Service packageserver in this namespace.
    #[serde(default)]
    pub join_service: bool,
}

/// A version of TLS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TlsVersion {
    /// TLS 1.2.
    #[default]
    VersionTLS12,
    /// TLS 1.3.
    VersionTLS13,
}

/// How HyperShift's default catalogs are pulled for a guest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DefaultCatalogs {
    /// A Secret whose .dockerconfigjson opens their images.
    pub pull_secret_ref: NameRef,
}

fn olm() -> String {
    "olm".to_owned()
}

fn kubeconfig() -> String {
    "kubeconfig".to_owned()
}

/// A key of a Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KubeconfigRef {
    /// The Secret.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key.
    #[serde(default = "kubeconfig")]
    pub key: String,
}

api_structs! {
    /// A SOCKS5 or HTTP CONNECT proxy into a guest.
    // Whoever may list Guests would read a login in the URL. One that is stored already may stay as it is.
    // The rule is on the whole object, because the refusal of a string would quote it.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.url) || !self.url.contains('@') || (oldSelf.hasValue() && has(oldSelf.value().url) && oldSelf.value().url == self.url)",
        "optionalOldSelf": true,
        "message": "url must not hold a login; put username and password in a Secret, and name it in credentialsSecretRef",
    }]))]
    pub struct GuestProxy {
        /// socks5://, http:// or https://, with no login. Without it, only what noProxy names can be dialled.
        #[schemars(length(max = 2048))]
        pub url: String,
        /// A Secret with the keys username and password, which are the proxy's login.
        pub credentials_secret_ref: Option<NameRef>,
        /// Hosts, .domains and CIDRs that the guest may have Towline dial directly. Loopback is not implied.
        #[schemars(length(max = 256))]
        pub no_proxy: Vec<String>,
        /// Names that its catalogs may use for hosts on the management side, which are dialled directly.
        pub aliases: BTreeMap<String, String>,
        /// Asks the proxy for the cluster IP of a Service in the guest, in place of its name.
        pub resolve_services: bool,
        /// A Secret with tls.crt and tls.key for an https:// proxy, and its ca.crt unless caConfigMapRef is set.
        pub tls_secret_ref: Option<NameRef>,
        /// A ConfigMap whose ca.crt verifies an https:// proxy.
        pub ca_config_map_ref: Option<NameRef>,
    }
}

/// An object in the Guest's namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NameRef {
    /// Its name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// Whether Towline writes to a guest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum GuestMode {
    /// Installs and upgrades operators.
    #[default]
    Manage,
    /// Reports what it would do, and writes nothing.
    Observe,
}

/// The ClusterOperator by which OpenShift follows the catalog operator through an upgrade.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterOperatorSpec {
    /// Its name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The release version that it reports.
    #[serde(default)]
    pub version: String,
}

api_structs! {
    /// What the services report about a guest.
    pub struct GuestStatus {
        /// The generation that this status is about.
        pub observed_generation: i64,
        /// The mode in force, which is Observe while OLM or another installation manages the cluster.
        pub mode: Option<GuestMode>,
        /// Ready, APIServerReachable, TunnelReachable and Managed, Degraded while that is true, and PackagesServed and DefaultCatalogsPulled where the spec asks for those.
        #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
        pub conditions: Always<Vec<Condition>>,
        /// CatalogSources by health.
        pub catalogs: Option<HealthCounts>,
        /// Subscriptions by health.
        pub subscriptions: Option<HealthCounts>,
        /// The port on which every replica of catalog-registry-proxy serves the guest's PackageManifests.
        pub packages_port: Option<i32>,
        /// While observing: what would happen on taking over. At most 100 are listed.
        pub findings: Vec<Finding>,
    }
}

/// Objects of one kind, by health.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HealthCounts {
    /// Those that need nothing.
    pub healthy: i64,
    /// Those under way, or awaiting approval.
    pub pending: i64,
    /// Those that need attention.
    pub failing: i64,
}

/// Something that Towline would do, or could not do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The object in the guest.
    pub object: String,
    /// A stable name for the finding.
    pub reason: String,
    /// The details.
    pub message: String,
}
