//! Kubernetes types: OLM's, HyperShift's and Towline's own.

#[macro_use]
mod api_structs;
#[macro_use]
mod string_enums;

pub mod adoption;
pub mod conditions;
pub mod hypershift;
pub mod olm;
pub mod olm_workload;
pub mod package_manifest;
pub mod quantity;
pub mod reasons;
pub mod unparsed;
pub mod v1alpha1;
