//! Carries a request to another replica, and its response back.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tonic::body::Body;
use tonic::{Request, Status};
use towline_proto::internal::v1::packages_client::PackagesClient;
use towline_proto::internal::v1::packages_server::Packages;
use towline_proto::internal::v1::{ForwardRequest, ForwardResponse, Header};
use towline_server::Channel;

use super::dispatch::{Call, Response};
use super::holder;
use crate::grpc::catalogs::{chunks, not_held};
use crate::registry::Replies;
use crate::replica::Replica;

pub(super) struct Api(pub(super) Arc<Replica>);

pub(super) async fn send(channel: Channel, call: &Call) -> Result<Response, Status> {
    let request = ForwardRequest {
        guest: call.guest.to_string(),
        method: call.head.method.to_string(),
        uri: call.head.uri.path_and_query().map_or("/", |path| path.as_str()).to_owned(),
        headers: encode(&call.head.headers),
        certificates: call.certificates.iter().map(|der| Bytes::copy_from_slice(der)).collect(),
        address: call.address.to_string(),
    };
    let mut parts = PackagesClient::new(channel).forward(request).await?.into_inner();
    let first = parts.message().await?.unwrap_or_default();
    let status = u16::try_from(first.status).ok().and_then(|code| StatusCode::from_u16(code).ok());
    let body = StreamBody::new(parts.map_ok(|part| Frame::data(part.body)));
    let mut response = Response::new(Body::new(body));
    *response.status_mut() =
        status.ok_or_else(|| Status::unavailable("a replica sent no status"))?;
    *response.headers_mut() = decode(first.headers);
    Ok(response)
}

#[tonic::async_trait]
impl Packages for Api {
    type ForwardStream = Replies<ForwardResponse>;

    async fn forward(
        &self,
        request: Request<ForwardRequest>,
    ) -> Result<tonic::Response<Self::ForwardStream>, Status> {
        let call = call_of(request.into_inner());
        let call = call.ok_or_else(|| Status::invalid_argument("the HTTP request is malformed"))?;
        let guest = self.0.guests.get(&call.guest).ok_or_else(|| not_held(&call.guest))?;
        let (head, body) = holder::answer(&guest, &call).await?.into_parts();
        let (status, headers) = (head.status.as_u16().into(), encode(&head.headers));
        let first = stream::iter([Ok(ForwardResponse { status, headers, body: Bytes::new() })]);
        let part = |body| Ok(ForwardResponse { body, ..ForwardResponse::default() });
        let rest = body.into_data_stream().map_ok(move |data| stream::iter(chunks(data).map(part)));
        Ok(tonic::Response::new(first.chain(rest.try_flatten()).boxed()))
    }
}

fn call_of(request: ForwardRequest) -> Option<Call> {
    let head = http::Request::builder().method(&*request.method).uri(request.uri).body(());
    let (mut head, ()) = head.ok()?.into_parts();
    head.headers = decode(request.headers);
    Some(Call {
        guest: request.guest.into(),
        head,
        certificates: request.certificates.into_iter().map(|der| Vec::from(der).into()).collect(),
        address: request.address.parse().ok()?,
    })
}

fn encode(headers: &HeaderMap) -> Vec<Header> {
    let header = |(name, value): (&HeaderName, &HeaderValue)| Header {
        name: name.to_string(),
        value: Bytes::copy_from_slice(value.as_bytes()),
    };
    headers.iter().map(header).collect()
}

fn decode(headers: Vec<Header>) -> HeaderMap {
    let header = |Header { name, value }| {
        HeaderName::try_from(name).ok().zip(HeaderValue::from_maybe_shared(value).ok())
    };
    headers.into_iter().filter_map(header).collect()
}
