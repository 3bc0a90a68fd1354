//! Towline's own kinds, in the group `towline.dev`.

mod guest;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use guest::{
    ClusterOperatorSpec, Finding, Guest, GuestMode, GuestProxy, GuestSpec, GuestStatus,
    HealthCounts, KubeconfigRef, NameRef,
};

/// The CRDs of all these kinds.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![Guest::crd()]
}
