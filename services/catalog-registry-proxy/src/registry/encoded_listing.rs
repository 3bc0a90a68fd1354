//! The replies of ListBundles, encoded once for a catalog that never changes.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use prost::Message;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use towline_catalog::Snapshot;

use super::MAX_REQUEST_BYTES;
use super::replies::Cursor;
use crate::undecoded::Undecoded;

/// Each item is an encoded `api.Bundle`.
#[derive(Clone)]
pub(super) struct EncodedListing(Arc<[Bytes]>);

impl EncodedListing {
    pub(super) const ROUTE: &str = "/api.Registry/ListBundles";

    /// There is none if a bundle has no image, because its reply holds its manifests, which are too large to keep.
    pub(super) fn of(snapshot: &Snapshot) -> Result<Option<Self>, Status> {
        let mut bundles = snapshot.graph().packages().iter().flat_map(|package| &package.bundles);
        if bundles.any(|bundle| bundle.image.is_none()) {
            return Ok(None);
        }
        let (mut cursor, mut replies) = (Cursor::default(), Vec::new());
        loop {
            let page = cursor.next_page(snapshot)?;
            if page.is_empty() {
                return Ok(Some(Self(replies.into())));
            }
            replies.extend(page.iter().map(|bundle| Bytes::from(bundle.encode_to_vec())));
        }
    }

    pub(super) async fn answer(self, request: http::Request<Body>) -> http::Response<Body> {
        let list = tower::service_fn(move |_: Request<Bytes>| {
            let replies = Arc::clone(&self.0);
            let replies =
                stream::iter(0..replies.len()).map(move |index| Ok(replies[index].clone()));
            std::future::ready(Ok::<_, Status>(Response::new(replies)))
        });
        Grpc::new(Undecoded)
            .max_decoding_message_size(MAX_REQUEST_BYTES)
            .server_streaming(list, request)
            .await
    }
}
