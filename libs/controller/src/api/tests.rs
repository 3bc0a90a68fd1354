//! Tests the client against a scripted server, because a real one cannot be made to answer in a given order.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;

use super::health::Health;
use super::list::{ListError as Error, Pager, Source};
use super::reflect::{Reflector, Sink};
use super::transport::Link;

const WAIT_LIMIT: Duration = Duration::from_mins(1);

struct Seen {
    query: String,
    authorization: String,
    certificate: Vec<u8>,
    at: Instant,
}

struct Server {
    config: kube::Config,
    seen: mpsc::UnboundedReceiver<Seen>,
    dials: Arc<Mutex<usize>>,
}

/// How the server ends its first connection, on the first request.
#[derive(Clone, Copy)]
enum Ending {
    /// GOAWAY, naming the last stream that it may have acted on.
    GoAway(u8),
    RefusedStream,
}

impl Server {
    /// Gives each answer once, in order, and leaves later requests waiting.
    async fn start(ending: Option<Ending>, answers: Vec<Response<Full<Bytes>>>) -> Self {
        Self::trusting(&[], ending, answers).await
    }

    /// The same, and asks for one of these certificates.
    async fn trusting(
        clients: &[rcgen::Certificate],
        ending: Option<Ending>,
        answers: Vec<Response<Full<Bytes>>>,
    ) -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(clients.iter().map(|client| client.der().clone()));
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let verifier = verifier.build().unwrap_or_else(|_| WebPkiClientVerifier::no_client_auth());
        let mut tls = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![identity.cert.der().clone()], key)
            .unwrap();
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let mut config = kube::Config::new(url.parse().unwrap());
        config.root_cert = Some(vec![identity.cert.der().to_vec()]);

        let (answers, (sender, seen)) =
            (Arc::new(Mutex::new(VecDeque::from(answers))), mpsc::unbounded_channel());
        let answer = move |request: Request<hyper::body::Incoming>, certificate| {
            let header =
                request.headers().get("authorization").and_then(|header| header.to_str().ok());
            let query = request.uri().query().unwrap_or_default().split('&');
            let query: Vec<_> = query.filter(|pair| !pair.starts_with("timeoutSeconds")).collect();
            let (query, authorization) = (query.join("&"), header.unwrap_or_default().into());
            drop(sender.send(Seen { query, authorization, certificate, at: Instant::now() }));
            let answer = answers.lock().pop_front();
            async move {
                let Some(answer) = answer else { return std::future::pending().await };
                Ok::<_, Infallible>(answer)
            }
        };
        let (acceptor, mut ending) = (TlsAcceptor::from(Arc::new(tls)), ending);
        let dials = Arc::new(Mutex::new(0));
        let count = Arc::clone(&dials);
        tokio::spawn(async move {
            loop {
                let stream = listener.accept().await.unwrap().0;
                *count.lock() += 1;
                let stream = acceptor.accept(stream).await.unwrap();
                if let Some(ending) = ending.take() {
                    tokio::spawn(end_connection(stream, ending));
                } else {
                    let chain = stream.get_ref().1.peer_certificates();
                    let certificate = chain.map(|chain| chain[0].to_vec()).unwrap_or_default();
                    let answer = answer.clone();
                    let service = hyper::service::service_fn(move |request| {
                        answer(request, certificate.clone())
                    });
                    let http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                    tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
                }
            }
        });
        Self { config, seen, dials }
    }

    fn link(&self) -> Link {
        Link::new(self.config.clone(), "test").unwrap()
    }

    async fn next(&mut self) -> Seen {
        timeout(WAIT_LIMIT, self.seen.recv()).await.expect("another request").unwrap()
    }

    fn reflect(&self) -> (JoinHandle<()>, Arc<Recorder>, Arc<Health>) {
        let (link, sink) = (self.link(), Arc::new(Recorder::default()));
        let source = Source {
            path: "/api/v1/configmaps".into(),
            resource: "configmaps".into(),
            labels: None,
            fields: None,
            metadata_only: false,
        };
        let (client, health, guest) = (link.client().unwrap(), link.health.clone(), "guest".into());
        let task =
            tokio::spawn(Reflector { client, health, guest, source, sink: sink.clone() }.run());
        (task, sink, link.health)
    }

    /// Runs a reflector until it has sent these queries, and returns what it told its sink.
    async fn follow(&mut self, queries: &[&str]) -> Vec<String> {
        let (task, sink, _) = self.reflect();
        for query in queries {
            let seen = self.next().await.query;
            assert_eq!(seen.replace("watch=true&allowWatchBookmarks=true&", "watch "), *query);
        }
        task.abort();
        sink.0.lock().clone()
    }
}

/// Speaks HTTP/2 by hand, since no server library ends a connection this abruptly.
async fn end_connection(mut stream: impl AsyncRead + AsyncWrite + Unpin, ending: Ending) {
    const HEADERS: u8 = 1;
    const RST_STREAM: u8 = 3;
    const SETTINGS: u8 = 4;
    const GOAWAY: u8 = 7;
    stream.read_exact(&mut [0; 24]).await.unwrap();
    stream.write_all(&[0, 0, 0, SETTINGS, 0, 0, 0, 0, 0]).await.unwrap();
    let mut head = [0; 9];
    while head[3] != HEADERS {
        stream.read_exact(&mut head).await.unwrap();
        stream
            .read_exact(&mut vec![0; u16::from_be_bytes([head[1], head[2]]).into()])
            .await
            .unwrap();
    }
    let last = match ending {
        Ending::GoAway(last) => last,
        Ending::RefusedStream => {
            stream.write_all(&[0, 0, 4, RST_STREAM, 0, 0, 0, 0, 1, 0, 0, 0, 7]).await.unwrap();
            1
        }
    };
    stream.write_all(&[0, 0, 8, GOAWAY, 0, 0, 0, 0, 0, 0, 0, 0, last, 0, 0, 0, 0]).await.unwrap();
    stream.shutdown().await.unwrap();
    drop(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await);
}

#[derive(Default)]
struct Recorder(Mutex<Vec<String>>);

impl Sink for Recorder {
    fn begin_list(&self) {
        self.0.lock().push("begin".into());
    }

    fn put(&self, object: &RawValue, _deleted: bool) -> Result<(), Error> {
        let object: Value = serde_json::from_str(object.get()).unwrap();
        self.0.lock().push(object["metadata"]["name"].as_str().unwrap().into());
        Ok(())
    }

    fn end_list(&self, version: Option<&str>) {
        self.0.lock().push(format!("end {}", version.unwrap()));
    }
}

fn ok(body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    Response::new(Full::new(body.into()))
}

fn refusal(code: u16, retry_after: Option<u32>) -> Response<Full<Bytes>> {
    let mut answer = ok(json!({"kind": "Status", "code": code}).to_string());
    *answer.status_mut() = code.try_into().unwrap();
    answer
        .headers_mut()
        .extend(retry_after.map(|seconds| (http::header::RETRY_AFTER, seconds.into())));
    answer
}

fn page(name: &str, version: &str, next: &str) -> Response<Full<Bytes>> {
    let metadata = json!({"resourceVersion": version, "continue": next});
    ok(json!({"metadata": metadata, "items": [{"metadata": {"name": name}}]}).to_string())
}

fn event(kind: &str, object: &Value) -> Response<Full<Bytes>> {
    ok(format!("{}\n", json!({"type": kind, "object": object})))
}

async fn post(client: &kube::Client) -> kube::Result<String> {
    client.request_text(Request::post("/api/v1/namespaces").body(b"{}".to_vec()).unwrap()).await
}

#[tokio::test]
async fn the_first_requests_share_one_handshake() {
    let server = Server::start(None, (0..4).map(|_| ok("done")).collect()).await;
    let client = server.link().client().unwrap();
    futures::future::try_join_all((0..4).map(|_| post(&client))).await.unwrap();
    assert_eq!(*server.dials.lock(), 1);
}

#[tokio::test]
async fn a_list_follows_its_pages_and_starts_again_when_they_expire() {
    let answers =
        vec![page("a", "5", "x=/"), refusal(410, None), page("b", "9", "y"), page("c", "9", "")];
    let queries = [
        "limit=250",
        "limit=250&continue=x%3D%2F",
        "limit=250",
        "limit=250&continue=y",
        "watch resourceVersion=9",
    ];
    let told = Server::start(None, answers).await.follow(&queries).await;
    assert_eq!(told, ["begin", "a", "begin", "b", "c", "end 9"]);
}

#[tokio::test]
async fn a_collected_list_drops_the_pages_that_expired_and_asks_for_all_at_once_in_the_end() {
    let collect = async |answers| {
        let server = Server::start(None, answers).await;
        let pager = Pager::new(&server.link().client().unwrap(), &crate::Watch::<ConfigMap>::all());
        let objects = pager.collect::<Value>().await?;
        Ok::<_, Error>(objects.iter().map(|object| object["metadata"]["name"].clone()).collect())
    };
    let expiring = || [page("a", "5", "x"), refusal(410, None)];
    let answers = expiring().into_iter().chain([page("b", "9", "y"), page("c", "9", "")]);
    let names: Vec<Value> = collect(answers.collect()).await.unwrap();
    assert_eq!(names, ["b", "c"]);

    let answers = (0..3).flat_map(|_| expiring()).chain([page("whole", "9", "")]);
    let mut queries = ["limit=250", "limit=250&continue=x"].repeat(3);
    queries.extend(["", "watch resourceVersion=9"]);
    let told = Server::start(None, answers.collect()).await.follow(&queries).await;
    assert_eq!(told[told.len() - 3..], ["begin", "whole", "end 9"]);
}

#[tokio::test]
async fn a_watch_resumes_from_its_bookmark_and_lists_again_once_expired() {
    let bookmark = event("BOOKMARK", &json!({"metadata": {"resourceVersion": "7"}}));
    let expiry = event("ERROR", &json!({"kind": "Status", "code": 410, "reason": "Expired"}));
    let answers = vec![page("a", "5", ""), bookmark, expiry, page("b", "20", "")];
    let queries = [
        "limit=250",
        "watch resourceVersion=5",
        "watch resourceVersion=7",
        "limit=250",
        "watch resourceVersion=20",
    ];
    let told = Server::start(None, answers).await.follow(&queries).await;
    assert_eq!(told, ["begin", "a", "end 5", "begin", "b", "end 20"]);
}

#[tokio::test]
async fn a_throttled_watch_does_not_cost_the_server_a_list() {
    let mut answers = vec![page("a", "5", "")];
    answers.extend((0..5).map(|_| refusal(429, Some(0))));
    let queries = [&["limit=250"][..], &["watch resourceVersion=5"; 6]].concat();
    Server::start(None, answers).await.follow(&queries).await;
}

#[tokio::test]
async fn a_refused_watch_is_reported_however_long_its_list_took() {
    let answers =
        vec![refusal(429, Some(5)), refusal(429, Some(0)), page("a", "5", ""), refusal(403, None)];
    let mut server = Server::start(None, answers).await;
    let (_task, _, health) = server.reflect();
    // The fifth request is the next list.
    for _ in 0..5 {
        server.next().await;
    }
    let watches = health.observed.borrow().watches.clone();
    assert!(watches.values().any(|problem| problem.contains("403")), "{watches:?}");
}

#[tokio::test]
async fn a_server_error_with_a_delay_repeats_a_read_but_no_write() {
    let answers =
        vec![refusal(500, Some(0)), refusal(504, Some(0)), ok("read"), refusal(504, Some(0))];
    let client = Server::start(None, answers).await.link().client().unwrap();
    let read = client.request_text(Request::get("/api").body(Vec::new()).unwrap());
    assert_eq!(read.await.unwrap(), "read");
    assert!(matches!(post(&client).await, Err(kube::Error::Api(status)) if status.code == 504));
}

#[tokio::test]
async fn a_delay_past_the_time_limit_is_not_cut_short_and_is_named() {
    let mut server = Server::start(None, vec![refusal(429, Some(32)), ok("too soon")]).await;
    let link = server.link();
    let (client, mut observed) = (link.client().unwrap(), link.health.observed.subscribe());
    let hurry = async {
        observed.changed().await.unwrap();
        tokio::time::pause();
    };
    let error = tokio::join!(post(&client), hurry).0.unwrap_err().to_string();
    assert!(error.contains("asked to wait"), "{error}");
    server.next().await;
    assert!(server.seen.is_empty());
}

#[tokio::test]
async fn a_throttled_write_waits_as_asked_and_gives_up_after_five_tries() {
    let mut answers = vec![refusal(429, Some(1)), refusal(503, Some(0)), ok("made")];
    answers.push(refusal(503, None));
    answers.extend((0..5).map(|_| refusal(429, Some(0))));
    answers.push(ok("not reached"));
    let mut server = Server::start(None, answers).await;
    let client = server.link().client().unwrap();
    assert_eq!(post(&client).await.unwrap(), "made");
    let (first, second) = (server.next().await, server.next().await);
    assert!(second.at - first.at >= Duration::from_secs(1));
    for code in [503, 429] {
        assert!(
            matches!(post(&client).await, Err(kube::Error::Api(status)) if status.code == code)
        );
    }
}

#[tokio::test]
async fn a_write_is_sent_again_only_if_the_server_says_that_it_did_not_act() {
    let cases =
        [(Ending::GoAway(0), true), (Ending::RefusedStream, true), (Ending::GoAway(1), false)];
    for (ending, repeated) in cases {
        let link = Server::start(Some(ending), vec![ok("made")]).await.link();
        let outcome = post(&link.client().unwrap()).await;
        assert_eq!(outcome.is_ok(), repeated, "{outcome:?}");
        assert_eq!(link.health.observed.borrow().link.as_ref().unwrap().is_ok(), repeated);
    }
}

#[tokio::test]
async fn an_expired_token_is_replaced_without_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("credential");
    let issue = |token: &str| {
        let status = json!({"token": token, "expirationTimestamp": jiff::Timestamp::now()});
        std::fs::write(&file, json!({"kind": "ExecCredential", "status": status}).to_string())
    };
    let mut server = Server::start(None, vec![refusal(401, None), ok("made")]).await;
    let exec = json!({"command": "cat", "args": [file], "interactiveMode": "Never"});
    server.config.auth_info.exec = Some(serde_json::from_value(exec).unwrap());
    issue("old").unwrap();
    let link = server.link();
    let client = link.client().unwrap();
    for (token, accepted) in [("old", false), ("new", true)] {
        issue(token).unwrap();
        assert_eq!(post(&client).await.is_ok(), accepted);
        assert_eq!(server.next().await.authorization, format!("Bearer {token}"));
        assert_eq!(link.health.observed.borrow().link.as_ref().unwrap().is_ok(), accepted);
    }
}

#[tokio::test]
async fn a_refused_token_is_read_again_from_its_file_or_program() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("credential");
    let exec = json!({"command": "cat", "args": [file], "interactiveMode": "Never"});
    for (user, form) in [
        (json!({"tokenFile": file}), "TOKEN"),
        (json!({"tokenFile": file}), "TOKEN\n"),
        (json!({"tokenFile": file, "token": "outranked"}), "TOKEN"),
        (json!({"exec": exec}), r#"{"kind": "ExecCredential", "status": {"token": "TOKEN"}}"#),
    ] {
        let issue = |token| std::fs::write(&file, form.replace("TOKEN", token)).unwrap();
        let mut server = Server::start(None, vec![refusal(401, None), ok("made")]).await;
        server.config.auth_info = serde_json::from_value(user).unwrap();
        issue("old");
        let client = server.link().client().unwrap();
        issue("new");
        for (token, accepted) in [("old", false), ("new", true)] {
            assert_eq!(post(&client).await.is_ok(), accepted, "{form}");
            assert_eq!(server.next().await.authorization, format!("Bearer {token}"));
        }
    }
}

#[tokio::test]
async fn a_refused_certificate_is_read_again_and_shown_on_a_new_connection() {
    let dir = tempfile::tempdir().unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let certificates = ["old", "new"].map(|name| {
        rcgen::CertificateParams::new([name.to_owned()]).unwrap().self_signed(&key).unwrap()
    });
    let [cert_file, key_file] = ["tls.crt", "tls.key"].map(|name| dir.path().join(name));
    std::fs::write(&key_file, key.serialize_pem()).unwrap();
    std::fs::write(&cert_file, certificates[0].pem()).unwrap();
    let answers = vec![refusal(401, None), ok("made")];
    let mut server = Server::trusting(&certificates, None, answers).await;
    let user = json!({"client-certificate": cert_file, "client-key": key_file});
    server.config.auth_info = serde_json::from_value(user).unwrap();
    let client = server.link().client().unwrap();
    std::fs::write(&cert_file, certificates[1].pem()).unwrap();
    for (certificate, accepted) in certificates.iter().zip([false, true]) {
        assert_eq!(post(&client).await.is_ok(), accepted);
        assert_eq!(server.next().await.certificate, certificate.der().to_vec());
    }
}

#[tokio::test]
async fn an_oversized_page_is_asked_for_in_parts_and_an_oversized_event_is_dropped() {
    let spaces = |mebibytes: usize| ok(vec![b' '; (mebibytes << 20) + 1]);
    let answers = vec![spaces(64), page("a", "5", ""), spaces(16), page("b", "9", "")];
    let queries = [
        "limit=250",
        "limit=32",
        "watch resourceVersion=5",
        "limit=250",
        "watch resourceVersion=9",
    ];
    let told = Server::start(None, answers).await.follow(&queries).await;
    assert_eq!(told, ["begin", "a", "end 5", "begin", "b", "end 9"]);
}
