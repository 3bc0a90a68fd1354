//! The limits and rules of our gRPC servers, under the same caps.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::LazyLock;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::{Request, StatusCode};
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::Code;
use tonic::body::Body;
use towline_testbed::prelude::*;

use super::{MIB, capped};
use crate::grpc::{Client, ca_of, grpcurl, message, prefix, request, wait};

const PREVIEW: &str = "towline.v1.Installs/Preview";
const ADMIT: &str = "towline.internal.v1.Gate/Admit";
const RENDER: &str = "towline.v1.NodePools/Render";
const GET_PACKAGE: &str = "api.Registry/GetPackage";
const HEALTH: &str = "grpc.health.v1.Health/Check";

struct Server {
    address: SocketAddr,
    _process: Process,
    /// A user's certificate and the executor's, if it speaks TLS.
    callers: Option<[Identity; 2]>,
}

impl Server {
    /// `towline run` for a fleet with no guests. Every limit here comes before a guest is looked for.
    fn services() -> Self {
        static PLANE: LazyLock<ControlPlane> = LazyLock::new(ControlPlane::bare);
        let (own, mut run) = (Ca::generate().issue(&SERVICES), capped());
        let namespace = format!("limits-{}", free_port());
        PLANE.create_namespace(&namespace);
        run.args(["run", "--fleet", "--namespace", &namespace, "--kubeconfig"])
            .arg(PLANE.kubeconfig());
        run.env("TOWLINE_TLS__DIR", &own.dir);
        let user = PLANE.ca.issue_user("caller", "system:masters").trusting(&ca_of(&own));
        Self::start(run, Some([user, own]))
    }

    fn registry() -> Self {
        let (dir, mut serve) = (scratch("limit"), capped());
        Catalog::of(&[Bundle::new("a", "1.0.0")]).write(&dir);
        serve.args(["catalog", "serve"]).arg(dir);
        Self::start(serve, None)
    }

    fn start(mut command: Command, callers: Option<[Identity; 2]>) -> Self {
        let address = free_address();
        command.args(["--listen", &address.to_string()]);
        let process = Process::spawn("towline", command);
        process.wait_for_port(address);
        Self { address, _process: process, callers }
    }

    /// Connects as a caller that may call `method`.
    fn connect(&self, method: &str) -> Client {
        let Some(callers) = &self.callers else { return Client::plaintext(self.address) };
        let caller = &callers[usize::from(method.contains(".internal."))];
        Client::tls(self.address, SERVICES[0], &ca_of(caller), Some(caller))
    }
}

#[test]
fn a_request_is_read_up_to_its_limit_and_refused_unread_past_it() {
    let (services, registry) = (Server::services(), Server::registry());
    for (server, method, limit, when_read) in [
        (&services, PREVIEW, 4 * MIB, Code::Unavailable),
        (&services, ADMIT, 4 * MIB, Code::InvalidArgument),
        (&services, "towline.internal.v1.Rollouts/FollowRollouts", 4 * MIB, Code::InvalidArgument),
        (&services, RENDER, 64 * MIB, Code::InvalidArgument),
        (&registry, GET_PACKAGE, 64 << 10, Code::Unknown),
        (&registry, HEALTH, 64 << 10, Code::Ok),
    ] {
        let (client, hold) = (server.connect(method), watch::Sender::new(()));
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
        let (clients, hold) =
            ([server.connect(method), server.connect(method)], watch::Sender::new(()));
        let call = |client: &Client| client.send(request(method, prefix(0), Some(&hold)));
        let mut calls: FuturesUnordered<_> =
            clients.iter().cycle().take(limit + 1).map(call).collect();
        let refusal = wait(calls.next()).unwrap();
        assert_eq!(refusal.code(), Code::ResourceExhausted, "{method}: {refusal}");
        assert!(refusal.message().contains(&format!("limit of {limit} ")), "{refusal}");
        let client = &clients[0];
        assert_eq!(client.call(HEALTH, prefix(0)).code(), Code::Ok);
        assert_eq!(server.connect(ADMIT).call(ADMIT, prefix(0)).code(), Code::InvalidArgument);

        drop(hold);
        let codes: Vec<_> = wait(calls.map(|status| status.code()).collect());
        assert_eq!(codes, vec![when_read; limit]);
        assert_eq!(client.call(method, prefix(0)).code(), when_read);
    }
}

#[test]
fn a_registry_makes_one_connections_further_calls_wait() {
    let server = Server::registry();
    let (client, hold) = (server.connect(GET_PACKAGE), watch::Sender::new(()));
    let ask = |hold| client.send(request(GET_PACKAGE, message(1, "a"), hold));
    let mut stalled: Vec<_> = (0..127).map(|_| ask(Some(&hold))).collect();
    assert_eq!(wait(ask(None)).code(), Code::Ok);
    stalled.push(ask(Some(&hold)));
    let mut further = Box::pin(ask(None));
    assert_eq!(server.connect(GET_PACKAGE).call(GET_PACKAGE, message(1, "a")).code(), Code::Ok);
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
        assert_eq!(
            wait(server.connect(method).send(request)).code(),
            Code::DeadlineExceeded,
            "{method}"
        );
    }
    for (server, method, code) in
        [(&services, PREVIEW, Code::Unavailable), (&registry, GET_PACKAGE, Code::Unknown)]
    {
        let mut client = server.connect(method);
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
        let mut call = grpcurl(&server.callers.as_ref().unwrap()[0]);
        call.args(["-authority", SERVICES[0], "-d", &json!({"service": name}).to_string()]);
        capture(call.args([&server.address.to_string(), HEALTH]))
    };
    for name in ["", "towline.v1.Gate", "towline.v1.Installs"] {
        assert_eq!(check(name).json()["status"], "SERVING", "{name}");
    }
    assert!(check("towline.v1.Other").stderr.contains("NotFound"));
}

#[test]
fn users_who_hold_every_connection_leave_the_services_theirs() {
    let server = Server::services();
    let held: Vec<_> = (0..257).map(|_| server.connect(HEALTH)).collect();
    let mut answered = 0;
    for client in &held {
        let answer = wait(client.0.clone().send_request(request(HEALTH, prefix(0), None)));
        answered += usize::from(answer.is_ok());
    }
    assert_eq!(answered, 256);
    assert_eq!(server.connect(ADMIT).call(ADMIT, prefix(0)).code(), Code::InvalidArgument);
}
