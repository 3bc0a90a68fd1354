//! Shows a part of one real API server as a cluster of its own, since 200 API servers do not fit on one machine.
//!
//! A partition has two namespaces, [`HOME`] and `kube-system`, which have other names on the server. A list or a watch
//! across namespaces sees only the first. Cluster-scoped objects are shared.

use std::net::SocketAddr;

use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use towline_testbed::block_on;

/// The namespace in which a partition's operators are installed, as it sees that.
pub(crate) const HOME: &str = "tenant-home";
const SEEN: [&str; 2] = [HOME, "kube-system"];
const CLUSTER_SCOPED: [&str; 4] =
    ["namespaces", "customresourcedefinitions", "clusterroles", "clusterrolebindings"];

type Error = Box<dyn std::error::Error + Send + Sync>;

/// The server's names for a partition's namespaces. They are as long as those that it sees, so no length changes.
pub(crate) fn namespaces(index: usize) -> [String; 2] {
    [format!("tenant-{index:04}"), format!("system-{index:04}")]
}

/// Serves one partition over plain HTTP for as long as the program runs.
pub(crate) fn serve(server: kube::Client, index: usize) -> SocketAddr {
    block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("listen on loopback");
        let address = listener.local_addr().expect("an address");
        tokio::spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                connection.set_nodelay(true).ok();
                let server = server.clone();
                let service = hyper::service::service_fn(move |request| {
                    forward(server.clone(), index, request)
                });
                tokio::spawn(
                    http1::Builder::new().serve_connection(TokioIo::new(connection), service),
                );
            }
        });
        address
    })
}

async fn forward(
    server: kube::Client,
    index: usize,
    request: http::Request<Incoming>,
) -> Result<http::Response<impl hyper::body::Body<Data = Bytes, Error = Error>>, Error> {
    let ((mut head, body), real) = (request.into_parts(), namespaces(index));
    let inward = |text: &str| text.replace(SEEN[0], &real[0]).replace(SEEN[1], &real[1]);
    let uri = format!("{}?{}", confine(head.uri.path()), head.uri.query().unwrap_or_default());
    head.uri = inward(&uri).parse()?;
    for header in ["host", "accept-encoding"] {
        head.headers.remove(header);
    }
    let body = inward(std::str::from_utf8(&body.collect().await?.to_bytes())?);
    let (head, body) =
        server.send(http::Request::from_parts(head, body.into_bytes().into())).await?.into_parts();

    // Whole lines are translated, because a name may be split between two chunks.
    let (chunks, mut pending) =
        (body.into_data_stream().map_ok(Some).chain(stream::iter([Ok(None)])), Vec::new());
    let lines = chunks.map(move |chunk| {
        let end = match chunk? {
            Some(chunk) => {
                pending.extend_from_slice(&chunk);
                pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1)
            }
            None => pending.len(),
        };
        let text = String::from_utf8(pending.drain(..end).collect())?;
        Ok(Frame::data(Bytes::from(text.replace(&real[0], SEEN[0]).replace(&real[1], SEEN[1]))))
    });
    Ok(http::Response::from_parts(head, StreamBody::new(lines)))
}

/// Narrows a request for all namespaces to [`HOME`].
fn confine(path: &str) -> String {
    match path.split('/').collect::<Vec<_>>()[..] {
        ["", "api", _, plural] | ["", "apis", _, _, plural]
            if !CLUSTER_SCOPED.contains(&plural) =>
        {
            format!("{}namespaces/{HOME}/{plural}", path.trim_end_matches(plural))
        }
        _ => path.to_owned(),
    }
}
