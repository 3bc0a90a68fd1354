//! `NodeConfig`: what one NodePool's machines should run.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The configuration of the NodePool of the same name. Towline creates one for each pool.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(derive = "PartialEq")]
#[kube(
    group = "towline.dev",
    version = "v1alpha1",
    kind = "NodeConfig",
    doc = "The configuration of the NodePool of the same name. Towline creates one for each pool.",
    namespaced,
    category = "towline",
    status = "NodeConfigStatus",
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".spec.mode"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Rollout","type":"string","jsonPath":".status.conditions[?(@.type==\"RolloutPending\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"RolloutPending\")].reason"}"#,
    printcolumn = r#"{"name":"Hash","type":"string","jsonPath":".status.configVersionHash"}"#,
    printcolumn = r#"{"name":"Image source","type":"string","jsonPath":".status.haproxyImageSource"}"#,
    printcolumn = r#"{"name":"Image","type":"string","priority":1,"jsonPath":".status.haproxyImage"}"#,
    printcolumn = r#"{"name":"User data","type":"string","priority":1,"jsonPath":".status.published.userDataSecret"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct NodeConfigSpec {
    /// Shadow only compares and predicts. Publish also keeps token and user-data Secrets of Towline's own.
    #[serde(default)]
    pub mode: NodeConfigMode,
}

/// What Towline writes for a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum NodeConfigMode {
    /// Only the NodeConfig.
    #[default]
    Shadow,
    /// Token and user-data Secrets too.
    Publish,
}

/// What a pool resolves to. An absent field is written as null, so that a merge patch removes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeConfigStatus {
    /// The generation of this object that the status reflects.
    pub observed_generation: Option<i64>,
    /// The chosen HAProxy image, even where the pool does not run HAProxy.
    pub haproxy_image: Option<String>,
    /// Where that image came from: annotation, environment, default or release.
    pub haproxy_image_source: Option<String>,
    /// What carries a node's API traffic: HAProxy, HTTPProxy, or ControlPlane if that supplies the document.
    pub variant: Option<String>,
    /// The version of the pool's release.
    pub version: Option<String>,
    /// HyperShift's hash of the documents.
    pub config_hash: Option<String>,
    /// The hash that names a pool's Secrets. Machines roll when it moves.
    pub config_version_hash: Option<String>,
    /// The hash of the token Secret that the pool's machines boot from.
    pub live_hash: Option<String>,
    /// The last live hash that Towline reproduced.
    pub verified_hash: Option<String>,
    /// The Secrets that machines should now be provisioned from, in Publish mode.
    pub published: Option<PublishedSecrets>,
    /// Ready and RolloutPending; in Publish mode, Published and PayloadGenerated too.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// A pool's current pair of Secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PublishedSecrets {
    /// The control plane's namespace, which holds both.
    pub namespace: String,
    /// What a machine boots from.
    pub user_data_secret: String,
    /// What ignition-server renders from.
    pub token_secret: String,
    /// The hash in both names.
    pub config_version_hash: String,
}
