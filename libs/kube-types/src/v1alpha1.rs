//! Towline's own kinds, in the group `towline.dev`.

mod fleet_subscription;
mod guest;
mod node_config;
mod upgrade_policy;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use fleet_subscription::*;
pub use guest::*;
pub use node_config::*;
pub use upgrade_policy::*;

/// The CRDs of all these kinds.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![Guest::crd(), UpgradePolicy::crd(), NodeConfig::crd(), FleetSubscription::crd()]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn conditions_are_a_map_by_type() {
        for crd in super::crds() {
            let schema = &json!(crd.spec.versions[0].schema)["openAPIV3Schema"];
            let conditions = &schema["properties"]["status"]["properties"]["conditions"];
            assert_eq!(conditions["x-kubernetes-list-type"], "map", "{}", crd.spec.names.kind);
            assert_eq!(conditions["x-kubernetes-list-map-keys"], json!(["type"]));
        }
    }
}
