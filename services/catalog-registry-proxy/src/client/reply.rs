//! Checks a catalog server's reply before tonic reads it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{HeaderMap, Response, StatusCode};
use hyper::body::{Body as HttpBody, Bytes, Frame};
use tonic::Status;
use tonic::body::Body;

/// Makes a reply that ends with no status `UNAVAILABLE`. tonic would call it `UNKNOWN`, which is also
/// how a catalog says that it has no such package.
pub(crate) fn checked(mut response: Response<Body>) -> Response<Body> {
    let (http, has_status) = (response.status(), clean(response.headers_mut()));
    response.map(|body| Body::new(Reply { body, http, has_status }))
}

/// Drops a status's details, on which tonic panics unless they are base64. Says if there is a status.
fn clean(headers: &mut HeaderMap) -> bool {
    headers.remove(Status::GRPC_STATUS_DETAILS);
    headers.contains_key(Status::GRPC_STATUS)
}

struct Reply {
    body: Body,
    http: StatusCode,
    has_status: bool,
}

impl HttpBody for Reply {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let mut frame = ready!(Pin::new(&mut self.body).poll_frame(context)).transpose()?;
        if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
            self.has_status |= clean(trailers);
        }
        if !self.has_status && frame.as_ref().is_none_or(Frame::is_trailers) {
            let message = format!("its reply (HTTP {}) ended with no gRPC status", self.http);
            return Poll::Ready(Some(Err(Status::unavailable(message))));
        }
        Poll::Ready(frame.map(Ok))
    }
}
