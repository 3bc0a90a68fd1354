//! Kubernetes types: OLM's, HyperShift's and Towline's own.

pub mod hypershift;
pub mod olm;
