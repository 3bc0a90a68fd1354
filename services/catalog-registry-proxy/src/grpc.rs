//! The gRPC APIs of this service.

pub(crate) mod catalogs;
mod checks;
mod descriptions;
pub(crate) mod packageserver;
