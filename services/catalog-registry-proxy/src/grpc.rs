//! The gRPC APIs of this service.

pub(crate) mod catalogs;
mod checks;
pub(crate) mod packageserver;
