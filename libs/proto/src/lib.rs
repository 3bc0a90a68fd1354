//! Generated gRPC code for Towline's APIs and OLM's `api.Registry`. The sources are in `proto/`.

pub mod codec;

/// Towline's own APIs.
#[allow(missing_docs, clippy::all, clippy::pedantic)]
pub mod v1 {
    tonic::include_proto!("towline.v1");
}

/// The calls that only the services make.
pub mod internal {
    /// Its one version, which may change in any release.
    #[allow(missing_docs, clippy::all, clippy::pedantic)]
    pub mod v1 {
        tonic::include_proto!("towline.internal.v1");
    }
}

/// OLM's catalog API.
#[allow(missing_docs, clippy::all, clippy::pedantic)]
pub mod api {
    tonic::include_proto!("api");
}

/// Every proto file, encoded for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
