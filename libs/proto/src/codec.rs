//! Counts a message's fields before it is decoded.
//!
//! An empty item of a repeated field takes two bytes in a message and can take a hundred in memory,
//! so a limit on a message's size is not enough. Only the outermost fields are counted: lists lie
//! further in only in messages that Towline's own replicas send.

use std::marker::PhantomData;

use prost::bytes::{Buf, Bytes};
use prost::encoding::{DecodeContext, decode_key, skip_field};
use prost::{DecodeError, Message};
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder};
use tonic_prost::ProstEncoder;

const MAX_FIELDS: usize = 100_000;

/// Decodes a message, unless it has too many fields.
pub fn decode<M: Message + Default>(message: Bytes) -> Result<M, Status> {
    let malformed = |error: DecodeError| Status::internal(error.to_string());
    let mut rest = &*message;
    for _ in 0..MAX_FIELDS {
        if rest.is_empty() {
            break;
        }
        let (tag, wire_type) = decode_key(&mut rest).map_err(malformed)?;
        skip_field(wire_type, tag, &mut rest, DecodeContext::default()).map_err(malformed)?;
    }
    if !rest.is_empty() {
        return Err(Status::resource_exhausted(format!(
            "a message has more than the limit of {MAX_FIELDS} fields and list items"
        )));
    }
    M::decode(message).map_err(malformed)
}

/// The codec of every generated client and server. It sends `T` and receives `U`.
pub(crate) struct Bounded<T, U>(PhantomData<(T, U)>);

impl<T, U> Default for Bounded<T, U> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: Message + 'static, U: Message + Default + 'static> Codec for Bounded<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Self;

    fn encoder(&mut self) -> ProstEncoder<T> {
        ProstEncoder::new(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<T, U: Message + Default> Decoder for Bounded<T, U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        decode(message.copy_to_bytes(message.remaining())).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use tonic::transport::Server;
    use tonic::transport::server::TcpIncoming;
    use tonic::{Code, Request, Response};

    use super::*;
    use crate::v1::node_pools_client::NodePoolsClient;
    use crate::v1::node_pools_server::{NodePools, NodePoolsServer};
    use crate::v1::{PreviewRequest, PreviewResponse, RenderRequest, RenderResponse};

    struct CountsFiles;

    #[tonic::async_trait]
    impl NodePools for CountsFiles {
        async fn render(
            &self,
            _: Request<RenderRequest>,
        ) -> Result<Response<RenderResponse>, Status> {
            Err(Status::unimplemented("use Preview"))
        }

        async fn preview(
            &self,
            request: Request<PreviewRequest>,
        ) -> Result<Response<PreviewResponse>, Status> {
            let checked = request.get_ref().files.len().try_into().unwrap();
            Ok(Response::new(PreviewResponse { checked, ..PreviewResponse::default() }))
        }
    }

    #[tokio::test]
    async fn a_generated_server_refuses_a_request_with_too_many_fields() {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", incoming.local_addr().unwrap());
        let service = NodePoolsServer::new(CountsFiles);
        tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
        let mut client = NodePoolsClient::connect(url).await.unwrap();
        let files =
            |count| PreviewRequest { files: vec![String::new(); count], ..Default::default() };
        assert_eq!(client.preview(files(MAX_FIELDS)).await.unwrap().get_ref().checked, 100_000);
        let refusal = client.preview(files(MAX_FIELDS + 1)).await.unwrap_err();
        assert_eq!(refusal.code(), Code::ResourceExhausted);
        assert!(refusal.message().contains("limit of 100000 fields"), "{refusal}");
    }
}
