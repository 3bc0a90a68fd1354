//! Implements the rules of gRPC that tonic leaves to a server.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::{self, BoxFuture};
use futures::stream::poll_fn;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::StreamBody;
use hyper::body::{Body as _, Frame};
use tokio::time::{Sleep, sleep};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::Service;

/// A client may refuse trailers of over 8 KiB, and then shows neither code nor message.
const MAX_ENCODED_MESSAGE_BYTES: usize = 7 << 10;
/// The length to which a longer message is cut. Percent-encoding triples it at worst.
const CUT_MESSAGE_BYTES: usize = 2 << 10;

/// Wraps a server's routes, so that clients in any language get the answers that they expect:
///
/// - A request that is not gRPC gets HTTP 415, and no 200 that reads as success.
/// - A deadline ends a call with `DEADLINE_EXCEEDED`, even once its replies have begun.
/// - A request that is too large gets `RESOURCE_EXHAUSTED`.
/// - A status fits the trailers, however much of the request it quotes.
#[derive(Clone)]
pub(crate) struct Conforming<S>(pub(crate) S);

impl<S> Service<Request<Body>> for Conforming<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    S::Future: Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let kind = request.headers().get(CONTENT_TYPE);
        if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
            let mut refusal = Response::new(Body::empty());
            *refusal.status_mut() = StatusCode::UNSUPPORTED_MEDIA_TYPE;
            return Box::pin(future::ok(refusal));
        }
        // This timer starts before tonic's own, which would end the call with `CANCELLED`.
        let mut deadline = time_allowed(request.headers()).map(|time| Box::pin(sleep(time)));
        let answer = self.0.call(request);
        Box::pin(async move {
            let mut response = match &mut deadline {
                None => answer.await?,
                Some(deadline) => tokio::select! {
                    biased;
                    () = deadline => return Ok(deadline_exceeded().into_http()),
                    response = answer => response?,
                },
            };
            normalize_status(response.headers_mut());
            Ok(response.map(|body| conforming_replies(body, deadline)))
        })
    }
}

/// Runs the part of a call that reads the disk or takes long, on a thread that may block.
pub async fn blocking<R: Send + 'static>(
    work: impl FnOnce() -> Result<R, Status> + Send + 'static,
) -> Result<R, Status> {
    towline_budget::spawn_blocking(work)
        .await
        .map_err(|error| Status::internal(error.to_string()))?
}

fn time_allowed(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at(text.len().checked_sub(1)?);
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

fn deadline_exceeded() -> Status {
    Status::deadline_exceeded("the call's deadline has passed")
}

fn normalize_status(headers: &mut HeaderMap) {
    let Some(encoded) = headers.get(Status::GRPC_MESSAGE) else { return };
    let fits = encoded.len() <= MAX_ENCODED_MESSAGE_BYTES;
    let Some(status) = Status::from_header_map(headers) else { return };
    // Only tonic returns OUT_OF_RANGE here, and it does so for a message that is too large.
    let code =
        if status.code() == Code::OutOfRange { Code::ResourceExhausted } else { status.code() };
    let message = status.message();
    let end = if fits { message.len() } else { message.floor_char_boundary(CUT_MESSAGE_BYTES) };
    let _ = Status::new(code, &message[..end]).add_header(headers);
}

/// Ends the replies when the deadline passes, and normalizes the status in their trailers.
fn conforming_replies(mut body: Body, mut deadline: Option<Pin<Box<Sleep>>>) -> Body {
    // A response whose status is in its headers must end with them.
    if body.is_end_stream() {
        return body;
    }
    Body::new(StreamBody::new(poll_fn(move |context| {
        if deadline.take_if(|deadline| deadline.as_mut().poll(context).is_ready()).is_some() {
            body = Body::empty();
            let mut trailers = HeaderMap::new();
            let written = deadline_exceeded().add_header(&mut trailers);
            return Poll::Ready(Some(written.map(|()| Frame::trailers(trailers))));
        }
        let mut frame = ready!(Pin::new(&mut body).poll_frame(context)).transpose()?;
        if let Some(trailers) = frame.as_mut().and_then(Frame::trailers_mut) {
            normalize_status(trailers);
            deadline = None;
        }
        Poll::Ready(frame.map(Ok))
    })))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_read_in_each_unit_and_a_malformed_one_is_none() {
        let read = |text: &'static str| {
            let mut headers = HeaderMap::new();
            headers.insert("grpc-timeout", http::HeaderValue::from_static(text));
            time_allowed(&headers)
        };
        for text in ["1H", "60M", "3600S", "3600000m"] {
            assert_eq!(read(text), Some(Duration::from_hours(1)), "{text}");
        }
        assert_eq!([read("2000u"), read("2000000n")], [Some(Duration::from_millis(2)); 2]);
        assert_eq!(["", "S", "1", "1s", "-1S", "99999999999H"].map(read), [None; 6]);
    }
}
