//! OLM's own catalog-operator, as HyperShift runs it in each control-plane namespace.

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

/// The name of its Deployment.
pub const NAME: &str = "catalog-operator";
/// Selects its pods.
pub const POD_LABEL: &str = "app=catalog-operator";

/// A Deployment, with only its replica counts.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct OlmDeployment {
    metadata: ObjectMeta,
    spec: Replicas,
    status: Replicas,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Replicas {
    replicas: Option<i32>,
}

impl OlmDeployment {
    /// Whether it has pods, or is about to.
    pub fn wants_pods(&self) -> bool {
        self.spec.replicas != Some(0) || self.status.replicas.unwrap_or_default() > 0
    }
}

impl k8s_openapi::Resource for OlmDeployment {
    const API_VERSION: &'static str = "apps/v1";
    const GROUP: &'static str = "apps";
    const KIND: &'static str = "Deployment";
    const VERSION: &'static str = "v1";
    const URL_PATH_SEGMENT: &'static str = "deployments";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for OlmDeployment {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
