//! Checks a catalog server's reply before tonic reads it.

use std::pin::Pin;
use std::task::{Poll, ready};

use futures::stream::poll_fn;
use http::{HeaderMap, Response};
use http_body_util::StreamBody;
use hyper::body::{Body as _, Frame};
use tonic::Status;
use tonic::body::Body;

/// Makes a reply that ends with no status `UNAVAILABLE`. tonic would call it `UNKNOWN`, which is also
/// how a catalog says that it has no such package.
pub(crate) fn checked(mut response: Response<Body>) -> Response<Body> {
    let (http, mut has_status) = (response.status(), clean(response.headers_mut()));
    response.map(|mut body| {
        Body::new(StreamBody::new(poll_fn(move |context| {
            let mut frame = ready!(Pin::new(&mut body).poll_frame(context)).transpose()?;
            if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
                has_status |= clean(trailers);
            }
            if !has_status && frame.as_ref().is_none_or(Frame::is_trailers) {
                let message = format!("its reply (HTTP {http}) ended with no gRPC status");
                return Poll::Ready(Some(Err(Status::unavailable(message))));
            }
            Poll::Ready(frame.map(Ok))
        })))
    })
}

/// Drops a status's details, on which tonic panics unless they are base64. Says if there is a status.
fn clean(headers: &mut HeaderMap) -> bool {
    headers.remove(Status::GRPC_STATUS_DETAILS);
    headers.contains_key(Status::GRPC_STATUS)
}
