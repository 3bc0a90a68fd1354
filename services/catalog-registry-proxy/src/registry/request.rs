//! What the handlers of both registry APIs share.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Status};
use towline_catalog::Snapshot;
use towline_proto::api;

pub(crate) type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// How much of a catalog a server gives out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    Whole,
    /// What packageserver reads: the graph and the CSVs. Other manifests may be Secrets.
    Descriptions,
}

impl Content {
    pub(super) fn of<T>(request: &Request<T>) -> Self {
        request.extensions().get().copied().unwrap_or(Self::Descriptions)
    }

    pub(super) fn trim(self, mut bundle: api::Bundle) -> api::Bundle {
        if self == Self::Descriptions {
            bundle.object.clear();
        }
        bundle
    }
}

pub(super) struct Api;

/// The catalog that a request is for.
pub(super) type Found = Result<Arc<Snapshot>, Status>;

pub(super) fn snapshot_of<T>(request: &Request<T>) -> Found {
    request
        .extensions()
        .get::<Found>()
        .cloned()
        .unwrap_or_else(|| Err(Status::internal("no catalog was looked up")))
}

pub(super) fn stream_of<T: Send + 'static>(items: Vec<T>) -> Replies<T> {
    stream::iter(items).map(Ok).boxed()
}
