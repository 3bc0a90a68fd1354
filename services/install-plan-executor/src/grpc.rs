//! The gRPC APIs of this service.

pub(crate) mod approvals;
pub(crate) mod handovers;
pub(crate) mod installs;
mod inventory;
