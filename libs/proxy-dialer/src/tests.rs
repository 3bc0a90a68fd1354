use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tower::ServiceExt;

use crate::hosts::{Address, NoProxy};
use crate::tunnel::parse_reply;
use crate::*;

fn proxy(url: &str) -> Proxy {
    Proxy::parse(url).unwrap()
}

fn route(dialer: &Dialer, host: &str) -> String {
    dialer
        .route(host, 443)
        .map_or_else(|error| format!("{:?}", error.hop()), |route| format!("{route:?}"))
}

/// A proxy that answers each read with the next reply, then holds the connection. It returns what it read.
async fn scripted(scheme: &str, replies: &[&[u8]]) -> (Dialer, JoinHandle<Vec<u8>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("{scheme}{}", listener.local_addr().unwrap());
    let replies: Vec<_> = replies.iter().map(|reply| reply.to_vec()).collect();
    let server = tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        let mut seen = Vec::with_capacity(4096);
        for reply in replies {
            socket.read_buf(&mut seen).await.unwrap();
            socket.write_all(&reply).await.unwrap();
        }
        let _ = socket.read_to_end(&mut seen).await;
        seen
    });
    (Dialer::tenant(Some(proxy(&url)), AllowList::default()), server)
}

#[test]
fn no_proxy_follows_go() {
    for (list, host, port, bypassed) in [
        ("", "localhost", 1, true),
        ("", "127.9.9.9", 1, true),
        ("", "[::1]", 1, true),
        ("", "a.test", 1, false),
        ("*", "a.test", 1, true),
        ("a.test", "a.test", 1, true),
        ("a.test", "b.a.test", 1, true),
        ("a.test", "ba.test", 1, false),
        (".a.test", "a.test", 1, false),
        (".a.test", "b.a.test", 1, true),
        ("*.a.test", "a.test", 1, false),
        ("*.a.test", "c.b.a.test", 1, true),
        (" x , A.Test:80 ,, bad entry", "a.TEST", 80, true),
        ("a.test:80", "a.test", 81, false),
        ("a.test:080,a.test:+80", "a.test", 80, false),
        ("192.0.2.0/24", "192.0.2.7", 1, true),
        ("192.0.2.0/24", "::ffff:192.0.2.7", 1, true),
        ("::ffff:192.0.2.0/120", "192.0.2.7", 1, true),
        ("192.0.2.0/24", "192.0.3.7", 1, false),
        ("192.0.2.7:80", "192.0.2.7", 81, false),
        ("2.7", "192.0.2.7", 1, false),
        ("2001:db8::1", "[2001:db8:0::1]", 1, true),
        ("[2001:db8::1]:80", "2001:db8::1", 80, true),
        ("[2001:db8::1]:80", "2001:db8::1", 81, false),
        ("2001:db8::/32", "2001:db8::5", 1, true),
    ] {
        let address = Address::new(host, port).unwrap();
        assert_eq!(NoProxy::parse(list).bypasses(&address), bypassed, "{list:?} and {address}");
    }
}

#[test]
fn variables_are_read_in_both_cases_and_by_scheme() {
    let env = |name: &str| match name {
        "HTTPS_PROXY" => Some(String::new()),
        "https_proxy" => Some("secure.test:3128".to_owned()),
        "no_proxy" => Some(".svc".to_owned()),
        "GRPC_PROXY" => Some("socks4://me:hunter2@p.test".to_owned()),
        _ => None,
    };
    let dialer = Dialer::from_rules(ProxyRules::from_vars(ProxyVars::WEB, env).unwrap());
    assert_eq!(route(&dialer, "a.test"), "[http://secure.test:3128]");
    assert_eq!(route(&dialer, "a.b.svc"), "[]");
    assert!(dialer.proxies(&Address::new("a.test", 80).unwrap(), true).unwrap().is_empty());

    let error = ProxyRules::from_vars(ProxyVars::GRPC, env).unwrap_err().to_string();
    assert!(error.starts_with("GRPC_PROXY: ") && !error.contains("hunter2"), "{error}");
    assert!(Proxy::parse("http://me:12/34@p.test").is_err());
}

#[test]
fn a_tenant_gets_no_implicit_bypass() {
    let direct = AllowList::parse(["registry.test", "*.cdn.test"]).unwrap();
    let proxied = Dialer::tenant(Some(proxy("socks5h://me:hunter2@guest.test")), direct.clone());
    let bare = Dialer::tenant(None, direct);
    for host in ["localhost", "127.0.0.1", "::1", "sub.registry.test", "cdn.test"] {
        assert_eq!(route(&proxied, host), "[socks5://guest.test:1080]");
        assert_eq!(route(&bare, host), "Policy");
    }
    for host in ["registry.test", "eu.cdn.test"] {
        assert_eq!(route(&proxied, host), "[]");
        assert_eq!(route(&bare, host), "[]");
    }
    assert_eq!(route(&proxied, "a.test\r\nHost: b.test"), "Policy");
    assert!(!format!("{proxied:?}").contains("hunter2"));
    assert!(AllowList::parse(["https://registry.test"]).is_err());
}

#[test]
fn a_clusters_own_proxy_is_reached_by_the_tenant_rule() {
    let rules = |url| ProxyRules::new(Some(proxy(url)), None, "inside.test");
    let with_cluster = |dialer: Dialer| dialer.with_cluster_proxies(rules("corp.test:1"));
    let direct = AllowList::parse(["registry.test"]).unwrap();

    let proxied = with_cluster(
        Dialer::from_rules(rules("ours.test:2")).for_tenant(Some(proxy("g.test:3")), direct),
    );
    assert_eq!(route(&proxied, "a.test"), "[http://g.test:3, http://corp.test:1]");
    assert_eq!(route(&proxied, "inside.test"), "[http://g.test:3]");
    assert_eq!(route(&proxied, "localhost"), "[http://g.test:3]");
    assert_eq!(route(&proxied, "registry.test"), "[http://ours.test:2]");
    assert_eq!(
        route(&with_cluster(Dialer::tenant(None, AllowList::default())), "a.test"),
        "Policy"
    );
    assert_eq!(route(&with_cluster(Dialer::direct()), "a.test"), "[http://corp.test:1]");
    assert_eq!(
        route(&with_cluster(Dialer::from_rules(rules("ours.test:2"))), "a.test"),
        "[http://ours.test:2]"
    );
}

#[tokio::test]
async fn socks5_gets_the_name_unresolved() {
    let (dialer, server) =
        scripted("socks5://", &[b"\x05\x00", b"\x05\x00\x00\x01\0\0\0\0\0\0"]).await;
    drop(dialer.dial("c.ns.test", 258).await.unwrap());
    assert!(server.await.unwrap().ends_with(b"\x03\x09c.ns.test\x01\x02"));
}

#[tokio::test]
async fn socks5_speaks_each_address_type_and_keeps_early_bytes() {
    let longest = "a".repeat(255);
    let name = [b"\x03\xff", longest.as_bytes()].concat();
    let ipv6 = [&[4][..], &[0; 15], &[1]].concat();
    for (host, address) in [("192.0.2.7", vec![1, 192, 0, 2, 7]), ("[::1]", ipv6), (&longest, name)]
    {
        let reply = [b"\x05\0\0", address.as_slice(), b"\0\0hi"].concat();
        let (dialer, server) =
            scripted("socks5://me:p%40@", &[b"\x05\x02", b"\x01\0", &reply]).await;
        let early = dialer.dial(host, 258).await.unwrap().read_u16().await.unwrap();
        assert_eq!(early.to_be_bytes(), *b"hi");
        let start = b"\x05\x02\0\x02\x01\x02me\x02p@\x05\x01\0";
        assert_eq!(server.await.unwrap(), [start, address.as_slice(), b"\x01\x02"].concat());
    }
}

#[test]
fn what_socks5_cannot_carry_is_refused_before_a_dial() {
    let (longest, long) = ("a".repeat(255), "a".repeat(256));
    let dialer = Dialer::tenant(
        Some(proxy(&format!("socks5://{longest}:{longest}@p.test"))),
        AllowList::default(),
    );
    assert!(dialer.route(&long, 1).unwrap_err().to_string().contains("255 bytes"));
    for login in [format!("{long}:a"), format!("a:{long}"), "a".into(), ":a".into()] {
        let error = Proxy::parse(&format!("socks5://{login}@p.test")).unwrap_err().to_string();
        assert!(error.contains("1 to 255 bytes") && !error.contains(&long), "{error}");
        proxy(&format!("http://{login}@p.test"));
    }
}

#[tokio::test]
async fn each_socks5_reply_code_is_told() {
    for (code, hop, words) in [
        (1, Hop::Target, "general SOCKS failure"),
        (2, Hop::Target, "ruleset"),
        (3, Hop::Target, "Network unreachable"),
        (4, Hop::Target, "Host unreachable"),
        (5, Hop::Target, "refused"),
        (6, Hop::Target, "TTL expired"),
        (7, Hop::Proxy, "Command not supported"),
        (8, Hop::Target, "Address type"),
        (9, Hop::Target, "SOCKS failure 0x09"),
        (255, Hop::Target, "SOCKS failure 0xff"),
    ] {
        let reply = [5, code, 0, 1, 0, 0, 0, 0, 0, 0];
        let (dialer, _server) = scripted("socks5://", &[b"\x05\x00", &reply]).await;
        let error = dialer.dial("a.test", 1).await.unwrap_err();
        assert!(error.hop() == hop && error.to_string().contains(words), "{error:?}");
    }
}

#[tokio::test]
async fn any_2xx_opens_a_tunnel_whatever_it_says_of_a_body() {
    let most_headers = format!("200 OK{}", "\r\nX: y".repeat(64));
    for head in [
        "204 No Content",
        "200 OK\r\nContent-Length: 2",
        "299 \r\nTransfer-Encoding: chunked",
        "100 Go\r\n\r\nHTTP/1.1 103 Hints\r\nX: y\r\n\r\nHTTP/1.1 200 OK",
        &most_headers,
    ] {
        let reply = format!("HTTP/1.1 {head}\r\n\r\nhi");
        let (dialer, _server) = scripted("http://", &[reply.as_bytes()]).await;
        let early = dialer.dial("a.test", 1).await.unwrap().read_u16().await.unwrap();
        assert_eq!(early.to_be_bytes(), *b"hi", "{head}");
    }
}

#[tokio::test]
async fn connect_keeps_early_bytes_and_asks_for_the_mapped_name() {
    let (dialer, server) =
        scripted("http://a:p%40ss@", &[b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.0 200 OK\r\n\r\nhi"]).await;
    let dialer =
        dialer.with_name_mapper(Arc::new(|_| Box::pin(async { Some("2001:db8::1".to_owned()) })));
    assert_eq!(
        dialer.dial("c.ns.test", 1).await.unwrap().read_u16().await.unwrap().to_be_bytes(),
        *b"hi"
    );
    assert_eq!(
        String::from_utf8(server.await.unwrap()).unwrap(),
        "CONNECT [2001:db8::1]:1 HTTP/1.1\r\nHost: [2001:db8::1]:1\r\nProxy-Authorization: Basic YTpwQHNz\r\n\r\n"
    );
}

#[tokio::test]
async fn blank_lines_before_a_connect_reply_count_toward_its_limit() {
    for (lines, opens) in [(16_000, true), (16_384, false)] {
        let reply = "\n".repeat(lines) + "HTTP/1.1 200 OK\r\n\r\n";
        let (dialer, _server) = scripted("http://", &[reply.as_bytes()]).await;
        assert_eq!(dialer.dial("a.test", 1).await.is_ok(), opens);
    }
}

#[tokio::test]
async fn failures_name_their_hop() {
    let endless = [b"HTTP/1.1 200 OK\r\nX: ".as_slice(), &vec![b'x'; 20_000]].concat();
    let crowded = format!("HTTP/1.1 200 OK\r\n{}\r\n", "X: y\r\n".repeat(65));
    let interim = "HTTP/1.1 100 Go\r\n\r\n".repeat(1000);
    let cases: [(&str, &[&[u8]], Hop, &str); 14] = [
        ("socks5://a:hunter2@", &[b"\x05\x02"], Hop::Proxy, "timed out"),
        ("socks5://", &[b"\x05\x01"], Hop::Proxy, "a login other than"),
        ("http://", &[b"HTTP/1.1 101 Other\r\n\r\n"], Hop::Proxy, "101"),
        ("http://", &[crowded.as_bytes()], Hop::Proxy, "over 64 headers"),
        ("http://", &[interim.as_bytes()], Hop::Proxy, "exceeds 16384"),
        ("socks5://", &[], Hop::Proxy, "timed out"),
        ("socks5://", &[b"\x05\x00"], Hop::Target, "timed out"),
        ("socks5://", &[b"\x05\x00", b"\x05\x05\x00\x01\0\0\0\0\0\0"], Hop::Target, "refused"),
        ("socks5://a:hunter2@", &[b"\x05\x02", b"\x01\x01"], Hop::Proxy, "password"),
        ("http://a:hunter2@", &[b"HTTP/1.1 407 No\r\n\r\n"], Hop::Proxy, "407"),
        ("http://", &[b"HTTP/1.1 502 No\r\n\r\n"], Hop::Target, "502"),
        ("http://", &[b"SSH-2.0\r\n"], Hop::Proxy, "not HTTP"),
        ("http://", &[&endless], Hop::Proxy, "exceeds"),
        ("https://", &[], Hop::Proxy, "TLS handshake timed out"),
    ];
    futures::future::join_all(cases.map(|(scheme, replies, hop, words)| async move {
        let (dialer, _server) = scripted(scheme, replies).await;
        let limit = Duration::from_secs(if words.contains("timed out") { 3 } else { 60 });
        let error = dialer.with_timeout(limit).dial("a.test", 1).await.unwrap_err();
        let text = error.to_string();
        assert!(
            error.hop() == hop && text.contains(words) && !text.contains("hunter2"),
            "{error:?}"
        );
    }))
    .await;
}

/// What a konnectivity server sends when no agent is connected.
const NO_AGENT: &str = "HTTP/1.1 500 Internal Server Error\r\nContent-Type: text/plain\r\n\r\n\
    currently no tunnels available: No agent available";

#[tokio::test]
async fn a_refusal_is_quoted_if_it_is_plain_text_without_our_login() {
    let refusal = |rest: &str| format!("HTTP/1.1 502 No\r\n{rest}");
    for (reply, hop, ending) in [
        (NO_AGENT.to_owned(), Hop::Proxy, "agent runs on the guest's nodes"),
        (refusal("Content-Length: 7\r\n\r\nrefused and more"), Hop::Target, "Gateway: refused"),
        (refusal("Transfer-Encoding: chunked\r\n\r\n2\r\nno\r\n"), Hop::Target, "Gateway: no"),
        (refusal("\r\na\x1b[2Jb\nsecond line"), Hop::Target, "Gateway: a [2Jb"),
        (refusal(&format!("\r\n{}y", "x".repeat(300))), Hop::Target, "xx"),
        (refusal("Content-Type: text/html\r\n\r\n<html>\n"), Hop::Target, "Gateway"),
        (refusal("\r\nyou sent YTpodW50ZXIy\n"), Hop::Target, "Gateway"),
        (refusal("\r\nyou sent hunter2\n"), Hop::Target, "Gateway"),
    ] {
        let (dialer, _server) = scripted("http://a:hunter2@", &[reply.as_bytes()]).await;
        let error = dialer.dial("a.test", 1).await.unwrap_err();
        assert!(error.hop() == hop && error.to_string().ends_with(ending), "{error:?}");
    }
}

#[tokio::test]
async fn a_probe_passes_only_if_the_proxy_would_give_a_tunnel() {
    let cases: [(_, &[&[u8]], _); 6] = [
        ("http://", &[b"HTTP/1.1 502 No\r\n\r\nno such host\n"], None),
        ("http://", &[b"HTTP/1.1 200 OK\r\n\r\n"], None),
        ("socks5://", &[b"\x05\x00", b"\x05\x04\x00\x01\0\0\0\0\0\0"], None),
        ("http://", &[NO_AGENT.as_bytes()], Some("No agent available")),
        ("http://", &[b"HTTP/1.1 407 No\r\n\r\n"], Some("password")),
        ("socks5://a:b@", &[b"\x05\x02", b"\x01\x01"], Some("password")),
    ];
    for (scheme, replies, words) in cases {
        let (dialer, _server) = scripted(scheme, replies).await;
        match (dialer.probe().await, words) {
            (Err(error), Some(words)) => assert!(error.to_string().contains(words), "{error}"),
            (outcome, _) => assert!(outcome.is_ok() && words.is_none(), "{replies:?}: {outcome:?}"),
        }
    }
}

#[test]
fn an_unusable_proxy_fails_only_the_dials_that_need_it() {
    let good = Some(Ok(proxy("http://p.test")));
    let rules = ProxyRules::with_faults(good, Some(Err("malformed".into())), "inside.test");
    let dialer = Dialer::direct().with_cluster_proxies(rules);
    let hops = |host, plain_http| {
        let route = dialer.proxies(&Address::new(host, 1).unwrap(), plain_http);
        route.map(|route| route.len()).map_err(|error| error.to_string())
    };
    assert_eq!(hops("a.test", false), Ok(1));
    assert_eq!(hops("inside.test", true), Ok(0));
    assert_eq!(hops("a.test", true), Err("malformed".into()));
}

#[tokio::test]
async fn an_error_is_found_behind_wrappers() {
    let refusing = Dialer::tenant(None, AllowList::default());
    let error = refusing.clone().oneshot("http://a.test:99999".parse().unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("port"), "{error}");
    assert!(root_cause(&std::io::Error::other(error)).downcast_ref::<DialError>().is_some());

    let client = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new());
    let error = client
        .build::<_, String>(refusing)
        .get("http://a.test".parse().unwrap())
        .await
        .unwrap_err();
    assert_eq!(root_cause(&error).downcast_ref::<DialError>().unwrap().hop(), Hop::Policy);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_longer_no_proxy_never_bypasses_less(a in r"[ab1.:*/\[\], é]{0,12}", b in ".{0,12}", host in "[ab1.]{1,5}") {
        let address = Address::new(&host, 1).unwrap();
        let longer = NoProxy::parse(&format!("{a},{b}"));
        prop_assert!(longer.bypasses(&address) || !NoProxy::parse(&a).bypasses(&address));
    }

    #[test]
    fn a_connect_reply_succeeds_only_with_2xx(reply in "(HTTP/1\\.[01] )?[0-9]{2,4}( .{0,5})?(\r?\n.{0,4}){0,3}") {
        if let Ok(Some(status)) = parse_reply(reply.as_bytes()) {
            prop_assert_eq!(status.is_success(), reply.as_bytes()[9] == b'2');
        }
    }
}
