//! The dialer, through real proxies.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use towline_proxy_dialer::{self as dialer, AllowList, DialError, Dialer, Hop, tls};
use towline_testbed::prelude::*;

/// A server that speaks first, as gRPC servers do.
fn greeter() -> SocketAddr {
    let listener = TcpListener::bind(free_address()).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        listener.incoming().flatten().try_for_each(|mut socket| socket.write_all(b"hello"))
    });
    address
}

/// Starts a CONNECT proxy, and returns its URL. For each `HOST:PORT`, `route` gives a server, or a refusal from its
/// status code onwards.
pub(crate) fn routing_proxy(
    route: impl Fn(&str) -> Result<SocketAddr, &'static str> + Send + Sync + 'static,
) -> String {
    let (address, route) = (free_address(), Arc::new(route));
    let serve = move |client| {
        let route = Arc::clone(&route);
        async move {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while client.read_line(&mut head).await? > 2 {}
            let target = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next());
            match target.map_or(Err("200 OK\r\n\r\n"), &*route) {
                Ok(server) => {
                    let mut server = tokio::net::TcpStream::connect(server).await?;
                    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                    copy_bidirectional(&mut client, &mut server).await.map(drop)
                }
                Err(answer) => client.write_all(format!("HTTP/1.1 {answer}").as_bytes()).await,
            }
        }
    };
    block_on(async {
        let listener = tokio::net::TcpListener::bind(address).await.unwrap();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client));
            }
        });
    });
    format!("http://{address}")
}

fn through(proxy: dialer::Proxy) -> Dialer {
    Dialer::tenant(Some(proxy), AllowList::default()).with_timeout(Duration::from_mins(1))
}

fn greet(dialer: &Dialer, host: &str, port: u16) -> Result<(), DialError> {
    block_on(async {
        let mut greeting = [0; 5];
        dialer.dial(host, port).await?.read_exact(&mut greeting).await.unwrap();
        assert_eq!(&greeting, b"hello");
        Ok(())
    })
}

#[test]
fn each_proxy_resolves_names_and_each_failure_names_its_hop() {
    let server = greeter();
    for proxy in [
        Proxy::socks5(),
        Proxy::socks5_with_password("me", "hunter2"),
        Proxy::connect(),
        Proxy::connect_with_password("me", "hunter2"),
    ] {
        proxy.expose("private.test", server);
        let dialer = through(dialer::Proxy::parse(&proxy.url).unwrap());
        let hop = |dialer: &Dialer, host, port| {
            let error = greet(dialer, host, port).unwrap_err();
            assert!(!error.to_string().contains("hunter"), "{error}");
            error.hop()
        };
        greet(&dialer, "private.test", server.port()).unwrap();
        assert_eq!(hop(&dialer, "unknown.test", server.port()), Hop::Target);
        assert_eq!(hop(&dialer, "private.test", free_port()), Hop::Target);
        if proxy.url.contains('@') {
            for url in
                [proxy.url.replace("hunter2", "hunter3"), proxy.url.replace("me:hunter2@", "")]
            {
                let refused = through(dialer::Proxy::parse(&url).unwrap());
                assert_eq!(hop(&refused, "private.test", server.port()), Hop::Proxy);
            }
        }
        proxy.kill();
        // The server is one direct dial away, which must not be tried.
        assert_eq!(hop(&dialer, "127.0.0.1", server.port()), Hop::Proxy);
    }
}

#[test]
fn mutual_tls_takes_up_a_rotated_certificate() {
    let (server, front) = (greeter(), Proxy::connect().behind_mutual_tls());
    front.proxy.expose("private.test", server);
    let identity = Arc::new(Mutex::new(Ca::generate().issue(&["client"])));
    let (current, roots) = (Arc::clone(&identity), tls::roots(front.ca.pem.as_bytes()).unwrap());
    let proxy = dialer::Proxy::parse(&front.url).unwrap();
    let dialer = through(proxy.clone().with_tls(Arc::new(move || {
        let Identity { cert, key, .. } = &*current.lock().unwrap();
        Ok(Arc::new(
            tls::client_config(Arc::clone(&roots), Some((cert.as_bytes(), key.as_bytes())))
                .unwrap(),
        ))
    })));

    assert_eq!(greet(&dialer, "private.test", server.port()).unwrap_err().hop(), Hop::Proxy);
    *identity.lock().unwrap() = front.client.clone();
    greet(&dialer, "private.test", server.port()).unwrap();
    let untrusted = greet(&through(proxy), "private.test", server.port()).unwrap_err();
    assert!(untrusted.to_string().contains("certificate"), "{untrusted}");
}

#[test]
fn a_guests_own_proxy_is_reached_through_its_tunnel() {
    let (server, tunnel, corporate) = (greeter(), Proxy::socks5(), Proxy::connect());
    corporate.expose("registry.test", server);
    let inside =
        dialer::Proxy::parse(&tunnel.expose("proxy.corp.test", corporate.address)).unwrap();
    let dialer = through(dialer::Proxy::parse(&tunnel.url).unwrap())
        .with_cluster_proxies(dialer::ProxyRules::new(Some(inside), None, ""));
    greet(&dialer, "registry.test", server.port()).unwrap();
    corporate.kill();
    assert_eq!(greet(&dialer, "registry.test", server.port()).unwrap_err().hop(), Hop::Proxy);
}

#[test]
fn a_konnectivity_server_without_an_agent_is_not_called_reachable() {
    let (fleet, server) =
        (Fleet::take("no-agent"), Catalog::of(&[Bundle::new("a", "1.0.0")]).serve());
    let (has_agent, catalog) = (Arc::new(AtomicBool::new(false)), server.address);
    let is_connected = Arc::clone(&has_agent);
    let url = routing_proxy(move |target| match (is_connected.load(Ordering::Relaxed), target) {
        (false, _) => Err(
            "500 Internal Server Error\r\n\r\ncurrently no tunnels available: No agent available",
        ),
        (true, "catalog.test:50051") => Ok(catalog),
        (true, _) => Err("502 Bad Gateway\r\n\r\ndial tcp: no such host"),
    });
    let _towline = fleet.run();
    fleet.add_guest(0, "hosted", |guest| guest["spec"]["proxy"]["url"] = url.into());
    let tunnel = fleet.home.wait_condition("Guest", "hosted", "TunnelReachable", "False");
    assert!(text(&tunnel, "/message").contains("No agent available"), "{tunnel}");
    fleet.home.wait_condition("Guest", "hosted", "Ready", "False");

    let ns = fleet.namespace(0);
    ns.catalog_source("catalog", json!({"sourceType": "grpc", "address": "catalog.test:50051"}));
    let source = ns.wait_catalog("catalog", "TRANSIENT_FAILURE");
    assert!(text(&source, "/status/message").contains("No agent available"), "{source}");
    has_agent.store(true, Ordering::Relaxed);
    ns.wait_catalog("catalog", "READY");
    fleet.home.wait_condition("Guest", "hosted", "TunnelReachable", "True");
}
