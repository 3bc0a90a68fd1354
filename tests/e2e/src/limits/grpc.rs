//! The limits and rules of our gRPC servers, under the same caps. The client speaks plain HTTP/2,
//! since a gRPC library would enforce some of these itself.

use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::body::Body;
use tonic::{Code, Status};
use towline_testbed::prelude::*;

use super::{MIB, capped};

const PREVIEW: &str = "towline.v1.Installs/Preview";
const RENDER: &str = "towline.v1.NodePools/Render";
const GET_PACKAGE: &str = "api.Registry/GetPackage";
const HEALTH: &str = "grpc.health.v1.Health/Check";

struct Server {
    address: SocketAddr,
    _process: Process,
    _api: Option<TcpListener>,
}

impl Server {
    /// `towline run`, whose API server never answers: every limit here comes before the cluster.
    fn services() -> Self {
        let api = TcpListener::bind("127.0.0.1:0").unwrap();
        let cluster = json!({"server": format!("http://{}", api.local_addr().unwrap())});
        let kubeconfig = json!({
            "current-context": "c", "clusters": [{"name": "c", "cluster": cluster}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "users": [{"name": "u", "user": {}}],
        });
        let file = write(scratch("limit").join("kubeconfig"), kubeconfig.to_string());
        let mut run = capped();
        run.args(["run", "--kubeconfig"]).arg(file);
        Self::start(run, Some(api))
    }

    fn registry() -> Self {
        let (dir, mut serve) = (scratch("limit"), capped());
        Catalog::of(&[Bundle::new("a", "1.0.0")]).write(&dir);
        serve.args(["catalog", "serve"]).arg(dir);
        Self::start(serve, None)
    }

    fn start(mut command: Command, api: Option<TcpListener>) -> Self {
        let address = free_address();
        command.args(["--listen", &address.to_string()]);
        let process = Process::spawn("towline", command);
        process.wait_for_port(address);
        Self { address, _process: process, _api: api }
    }

    fn connect(&self) -> Client {
        wait(async {
            let stream = tokio::net::TcpStream::connect(self.address).await.unwrap();
            let (requests, driver) =
                handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
            tokio::spawn(driver);
            Client(requests)
        })
    }
}

struct Client(SendRequest<Body>);

impl Client {
    fn send(&self, request: Request<Body>) -> impl Future<Output = Status> + use<> {
        let response = self.0.clone().send_request(request);
        async move {
            let (head, body) = response.await.unwrap().into_parts();
            if let Some(status) = Status::from_header_map(&head.headers) {
                return status;
            }
            Status::from_header_map(body.collect().await.unwrap().trailers().unwrap()).unwrap()
        }
    }

    fn call(&self, method: &str, bytes: Vec<u8>) -> Status {
        wait(self.send(request(method, bytes, None)))
    }
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    block_on(async { timeout(Duration::from_mins(1), future).await.expect("an answer") })
}

/// With `hold`, the request does not end until that is dropped.
fn request(method: &str, bytes: Vec<u8>, hold: Option<&watch::Sender<()>>) -> Request<Body> {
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
fn prefix(length: usize) -> Vec<u8> {
    [&[0][..], &u32::try_from(length).unwrap().to_be_bytes()].concat()
}

/// A message with one text field. It is six bytes longer than the text.
fn message(field: u8, text: &str) -> Vec<u8> {
    let digit = |shift: usize| u8::try_from((text.len() >> shift) & 0x7f).unwrap() | 0x80;
    let head = [(field << 3) | 2, digit(0), digit(7), digit(14), digit(21), 0];
    [&prefix(text.len() + 6)[..], &head, text.as_bytes()].concat()
}

#[test]
fn a_request_is_read_up_to_its_limit_and_refused_unread_past_it() {
    let (services, registry) = (Server::services(), Server::registry());
    for (server, method, limit, when_read) in [
        (&services, PREVIEW, 4 * MIB, Code::Unavailable),
        (&services, "towline.internal.v1.Gate/Admit", 4 * MIB, Code::InvalidArgument),
        (&services, "towline.internal.v1.Rollouts/FollowRollouts", 4 * MIB, Code::InvalidArgument),
        (&services, RENDER, 64 * MIB, Code::InvalidArgument),
        (&registry, GET_PACKAGE, 64 << 10, Code::Unknown),
        (&registry, HEALTH, 64 << 10, Code::Ok),
    ] {
        let (client, hold) = (server.connect(), watch::Sender::new(()));
        for length in [limit + 1, u32::MAX as usize] {
            let status = wait(client.send(request(method, prefix(length), Some(&hold))));
            assert_eq!(status.code(), Code::ResourceExhausted, "{method}: {status}");
            assert!(status.message().contains(&limit.to_string()), "{method}: {status}");
        }
        let unknown_field = message(15, &"a".repeat(limit - 6));
        assert_eq!(client.call(method, unknown_field).code(), when_read, "{method}");
    }
}

#[test]
fn a_crowd_of_calls_is_refused_and_the_services_own_calls_go_on() {
    let server = Server::services();
    for (method, limit, when_read) in
        [(PREVIEW, 256, Code::Unavailable), (RENDER, 8, Code::InvalidArgument)]
    {
        let (clients, hold) = ([server.connect(), server.connect()], watch::Sender::new(()));
        let call = |client: &Client| client.send(request(method, prefix(0), Some(&hold)));
        let mut calls: FuturesUnordered<_> =
            clients.iter().cycle().take(limit + 1).map(call).collect();
        let refusal = wait(calls.next()).unwrap();
        assert_eq!(refusal.code(), Code::ResourceExhausted, "{method}: {refusal}");
        assert!(refusal.message().contains(&format!("limit of {limit} ")), "{refusal}");
        let client = &clients[0];
        assert_eq!(client.call(HEALTH, prefix(0)).code(), Code::Ok);
        assert_eq!(
            client.call("towline.internal.v1.Gate/Admit", prefix(0)).code(),
            Code::InvalidArgument
        );

        drop(hold);
        let codes: Vec<_> = wait(calls.map(|status| status.code()).collect());
        assert_eq!(codes, vec![when_read; limit]);
        assert_eq!(client.call(method, prefix(0)).code(), when_read);
    }
}

#[test]
fn a_registry_makes_one_connections_further_calls_wait() {
    let server = Server::registry();
    let (client, hold) = (server.connect(), watch::Sender::new(()));
    let ask = |hold| client.send(request(GET_PACKAGE, message(1, "a"), hold));
    let mut stalled: Vec<_> = (0..127).map(|_| ask(Some(&hold))).collect();
    assert_eq!(wait(ask(None)).code(), Code::Ok);
    stalled.push(ask(Some(&hold)));
    let mut further = Box::pin(ask(None));
    assert_eq!(server.connect().call(GET_PACKAGE, message(1, "a")).code(), Code::Ok);
    wait(async { timeout(Duration::from_millis(300), &mut further).await }).unwrap_err();
    drop(hold);
    assert!(
        wait(futures::future::join_all(stalled)).iter().all(|status| status.code() == Code::Ok)
    );
    assert_eq!(wait(further).code(), Code::Ok);
}

#[test]
fn deadlines_long_messages_and_other_protocols_get_grpcs_answers() {
    let (services, registry) = (Server::services(), Server::registry());
    let hold = watch::Sender::new(());
    for (server, method, hold) in [
        (&services, PREVIEW, Some(&hold)),
        (&services, "grpc.health.v1.Health/Watch", None),
        (&registry, GET_PACKAGE, Some(&hold)),
    ] {
        let mut request = request(method, prefix(0), hold);
        request.headers_mut().insert("grpc-timeout", "200m".try_into().unwrap());
        assert_eq!(wait(server.connect().send(request)).code(), Code::DeadlineExceeded, "{method}");
    }
    for (server, method, code) in
        [(&services, PREVIEW, Code::Unavailable), (&registry, GET_PACKAGE, Code::Unknown)]
    {
        let mut client = server.connect();
        let status = client.call(method, message(1, &"é".repeat(30_000)));
        assert_eq!(status.code(), code, "{method}");
        assert!((2000..=2048).contains(&status.message().len()), "{method}");

        let page = Request::get("http://towline/").body(Body::empty()).unwrap();
        let response = wait(client.0.send_request(page)).unwrap();
        assert_eq!(response.status(), StatusCode::UNSUPPORTED_MEDIA_TYPE);
    }
}

#[test]
fn health_knows_each_service_by_name() {
    let server = Server::services();
    let check = |name: &str| {
        let mut call = command("grpcurl");
        call.args(["-plaintext", "-d", &json!({"service": name}).to_string()]);
        capture(call.args([&server.address.to_string(), HEALTH]))
    };
    for name in ["", "towline.v1.Gate", "towline.v1.Installs"] {
        assert_eq!(check(name).json()["status"], "SERVING", "{name}");
    }
    assert!(check("towline.v1.Other").stderr.contains("NotFound"));
}
