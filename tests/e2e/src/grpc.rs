//! Clients of our gRPC servers.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::Status;
use tonic::body::Body;
use tonic::transport::{self, Certificate, Channel, ClientTlsConfig, Endpoint};
use towline_proxy_dialer::tls::{client_config, roots};
use towline_testbed::prelude::*;

/// The CA that an identity trusts.
pub(crate) fn ca_of(identity: &Identity) -> String {
    std::fs::read_to_string(identity.dir.join("ca.crt")).unwrap()
}

/// A channel on which an administrator calls.
pub(crate) fn channel(towline: &Towline) -> Channel {
    let caller = towline.caller();
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(ca_of(&caller)))
        .identity(transport::Identity::from_pem(caller.cert, caller.key));
    let endpoint = Endpoint::try_from(format!("https://{}", towline.grpc())).unwrap();
    block_on(endpoint.tls_config(tls).unwrap().connect()).unwrap()
}

/// `grpcurl` with the certificate and the CA of `caller`.
pub(crate) fn grpcurl(caller: &Identity) -> Command {
    let mut grpcurl = command("grpcurl");
    grpcurl.args(["-connect-timeout", "30", "-cacert"]).arg(caller.dir.join("ca.crt"));
    grpcurl.arg("-cert").arg(&caller.cert_file).arg("-key").arg(&caller.key_file);
    grpcurl
}

/// A plain HTTP/2 client, since a gRPC library would enforce some limits itself.
pub(crate) struct Client(pub(crate) SendRequest<Body>);

impl Client {
    pub(crate) fn plaintext(address: SocketAddr) -> Self {
        wait(async { Self::over(TcpStream::connect(address).await.unwrap()).await })
    }

    /// Connects to `service`, which `ca` must vouch for, and shows it `identity`.
    pub(crate) fn tls(
        address: SocketAddr,
        service: &'static str,
        ca: &str,
        identity: Option<&Identity>,
    ) -> Self {
        let identity = identity.map(|identity| (identity.cert.as_bytes(), identity.key.as_bytes()));
        let mut config = client_config(roots(ca.as_bytes()).unwrap(), identity).unwrap();
        config.alpn_protocols = vec![b"h2".to_vec()];
        wait(async {
            let (tls, stream) =
                (TlsConnector::from(Arc::new(config)), TcpStream::connect(address).await.unwrap());
            Self::over(tls.connect(service.try_into().unwrap(), stream).await.unwrap()).await
        })
    }

    async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        let (requests, driver) =
            handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
        tokio::spawn(driver);
        Self(requests)
    }

    pub(crate) fn send(&self, request: Request<Body>) -> impl Future<Output = Status> + use<> {
        let response = self.0.clone().send_request(request);
        async move {
            let (head, body) = response.await.unwrap().into_parts();
            if let Some(status) = Status::from_header_map(&head.headers) {
                return status;
            }
            Status::from_header_map(body.collect().await.unwrap().trailers().unwrap()).unwrap()
        }
    }

    pub(crate) fn call(&self, method: &str, bytes: Vec<u8>) -> Status {
        wait(self.send(request(method, bytes, None)))
    }
}

pub(crate) fn wait<T>(future: impl Future<Output = T>) -> T {
    block_on(async { timeout(Duration::from_mins(1), future).await.expect("an answer") })
}

/// With `hold`, the request does not end until that is dropped.
pub(crate) fn request(
    method: &str,
    bytes: Vec<u8>,
    hold: Option<&watch::Sender<()>>,
) -> Request<Body> {
    let hold = hold.map(watch::Sender::subscribe);
    let end = async {
        if let Some(mut hold) = hold {
            hold.changed().await.unwrap_err();
        }
        Bytes::new()
    };
    let data = stream::iter([Bytes::from(bytes)]).chain(end.into_stream());
    let frames = data.filter_map(|data| async {
        (!data.is_empty()).then(|| Ok::<_, Infallible>(Frame::data(data)))
    });
    let request = Request::post(format!("http://towline/{method}"));
    let request = request.header("content-type", "application/grpc").header("te", "trailers");
    request.body(Body::new(StreamBody::new(frames))).unwrap()
}

/// What precedes a message of this length.
pub(crate) fn prefix(length: usize) -> Vec<u8> {
    [&[0][..], &u32::try_from(length).unwrap().to_be_bytes()].concat()
}

/// A message with one text field. It is six bytes longer than the text.
pub(crate) fn message(field: u8, text: &str) -> Vec<u8> {
    let digit = |shift: usize| u8::try_from((text.len() >> shift) & 0x7f).unwrap() | 0x80;
    let head = [(field << 3) | 2, digit(0), digit(7), digit(14), digit(21), 0];
    [&prefix(text.len() + 6)[..], &head, text.as_bytes()].concat()
}
