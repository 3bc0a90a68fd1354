//! Serves HTTP/1.1 and HTTP/2 over TLS, as an API server's clients expect.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tonic::body::Body;

use crate::tls;

/// A client then connects again, and so meets a renewed certificate or another replica.
const LIFETIME: Duration = Duration::from_mins(10);
/// How long requests get to end when their connection is closed.
const GRACE: Duration = Duration::from_mins(1);
/// How long an HTTP/1.1 connection may be idle, and how long the answer to a ping may take.
const SILENCE_LIMIT: Duration = Duration::from_secs(45);
const MAX_STREAMS: u32 = 100;
const MAX_HEAD_BYTES: u32 = 128 << 10;

/// Serves one connection until it ends or `close` resolves. `answer` gets each request without its body, and the
/// client's certificates, which nobody has verified yet.
pub async fn serve<F>(
    stream: TcpStream,
    config: Arc<ServerConfig>,
    close: impl Future<Output = ()>,
    answer: impl Fn(Parts, Arc<[CertificateDer<'static>]>) -> F + Send + Sync + 'static,
) where
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let Ok(stream) = tls::handshake(config, stream).await else { return };
    let certificates: Arc<[_]> = stream.get_ref().1.peer_certificates().unwrap_or_default().into();
    let service = hyper::service::service_fn(move |request: Request<_>| {
        let response = answer(request.into_parts().0, Arc::clone(&certificates));
        async move { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    let mut http1 = builder.http1();
    http1.timer(TokioTimer::new()).header_read_timeout(SILENCE_LIMIT);
    http1.max_buf_size(MAX_HEAD_BYTES as usize);
    let mut http2 = builder.http2();
    http2
        .timer(TokioTimer::new())
        .keep_alive_interval(SILENCE_LIMIT)
        .keep_alive_timeout(SILENCE_LIMIT);
    http2.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEAD_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        () = close => {}
        () = sleep(LIFETIME) => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = timeout(GRACE, connection).await;
}
