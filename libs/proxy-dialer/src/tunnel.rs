//! The handshakes that turn a connection to a proxy into a connection to a target.

mod refusal;

use std::fmt::Write as _;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::ServerName;
use secrecy::ExposeSecret;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_socks::Error as SocksError;
use tokio_socks::tcp::Socks5Stream;
use tokio_util::io::InspectReader;

use crate::hosts::Address;
use crate::proxy::Protocol;
use crate::{DialError, Hop, Proxy, Stream, tls};

const MAX_REPLY_BYTES: u64 = 16 * 1024;
const MAX_REPLY_HEADERS: usize = 64;
const CHECK_LOGIN: &str = "check the user name and password given for it";

/// A failed handshake: the hop at fault, and a message.
pub(crate) enum Failure {
    /// The proxy answered, and gave no tunnel.
    Refused(Hop, String),
    /// The proxy stayed silent, hung up, or could not be understood.
    Unanswered(Hop, String),
}

/// Asks `proxy`, at the far end of `stream`, for a tunnel to `target`.
pub(crate) async fn open(
    stream: Stream,
    proxy: &Proxy,
    target: &Address,
    limit: Duration,
) -> Result<Stream, DialError> {
    request(stream, proxy, target, limit).await.map_err(|failure| {
        let (Failure::Refused(hop, why) | Failure::Unanswered(hop, why)) = failure;
        match hop {
            Hop::Target => {
                DialError::new(hop, format!("proxy {proxy} cannot reach {target}: {why}"))
            }
            _ => DialError::new(hop, format!("cannot use proxy {proxy} for {target}: {why}")),
        }
    })
}

/// Like [`open`], for a caller that needs to know whether the proxy answered.
pub(crate) async fn request(
    stream: Stream,
    proxy: &Proxy,
    target: &Address,
    limit: Duration,
) -> Result<Stream, Failure> {
    match proxy.protocol {
        Protocol::Socks5 => socks5(stream, proxy, target, limit).await,
        Protocol::Connect => connect(stream, proxy, target, limit).await,
        Protocol::ConnectOverTls => {
            let stream = secure(stream, proxy, limit).await;
            let stream = stream.map_err(|why| Failure::Unanswered(Hop::Proxy, why))?;
            connect(stream, proxy, target, limit).await
        }
    }
}

/// Checks that the proxy answers in its protocol. Over TLS this also tests our client certificate.
pub(crate) async fn greet(
    mut stream: Stream,
    proxy: &Proxy,
    limit: Duration,
) -> Result<(), String> {
    let (greeting, expected): (&[u8], u8) = match proxy.protocol {
        // This offers SOCKS version 5, with either no login or a password.
        Protocol::Socks5 => (&[5, 2, 0, 2], 5),
        Protocol::Connect | Protocol::ConnectOverTls => {
            (b"OPTIONS * HTTP/1.1\r\nHost: proxy\r\nConnection: close\r\n\r\n", b'H')
        }
    };
    if matches!(proxy.protocol, Protocol::ConnectOverTls) {
        stream = secure(stream, proxy, limit).await?;
    }
    let exchange = async {
        stream.write_all(greeting).await?;
        stream.flush().await?;
        stream.read_u8().await
    };
    match timeout(limit, exchange).await {
        Ok(Ok(first)) if first == expected => Ok(()),
        Ok(Ok(_)) => Err("it speaks another protocol; check the scheme in its URL".into()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("no reply within {limit:?}")),
    }
}

async fn secure(stream: Stream, proxy: &Proxy, limit: Duration) -> Result<Stream, String> {
    let config = match &proxy.tls {
        Some(provider) => provider()?,
        None => tls::system_roots_with(None::<&[u8]>)
            .and_then(|roots| tls::client_config(roots, None))
            .map(Arc::new)
            .map_err(|error| error.to_string())?,
    };
    let name =
        ServerName::try_from(proxy.address.host.clone()).map_err(|error| error.to_string())?;
    match timeout(limit, TlsConnector::from(config).connect(name, stream)).await {
        Ok(Ok(stream)) => Ok(Stream::new(stream)),
        Ok(Err(error)) => Err(format!("TLS handshake: {error}")),
        Err(_) => Err(format!("TLS handshake timed out after {limit:?}")),
    }
}

async fn socks5(
    mut stream: Stream,
    proxy: &Proxy,
    target: &Address,
    limit: Duration,
) -> Result<Stream, Failure> {
    let mut received = Vec::new();
    let socket = InspectReader::new(&mut stream, |bytes| received.extend_from_slice(bytes));
    let target = (target.host.as_str(), target.port);
    let handshake = async {
        match &proxy.login {
            Some((user, password)) => {
                Socks5Stream::connect_with_password_and_socket(
                    socket,
                    target,
                    user,
                    password.expose_secret(),
                )
                .await
            }
            None => Socks5Stream::connect_with_socket(socket, target).await,
        }
        .map(drop)
    };
    let outcome = timeout(limit, handshake).await;
    // These are the bytes after the login. If the proxy got that far it works, so a timeout is the target's fault.
    let reply = match received.as_slice() {
        [5, 0, reply @ ..] | [5, 2, 1, 0, reply @ ..] => Some(reply),
        _ => None,
    };
    let silent = if reply.is_some() { Hop::Target } else { Hop::Proxy };
    let unanswered = |why| Err(Failure::Unanswered(silent, why));
    let (hop, why) = match outcome {
        Ok(Ok(())) => return Ok(stream),
        Err(_) => return unanswered(format!("SOCKS5 handshake timed out after {limit:?}")),
        Ok(Err(error)) => match error {
            SocksError::Io(error) => return unanswered(format!("SOCKS5 handshake: {error}")),
            SocksError::GeneralSocksServerFailure => (
                Hop::Target,
                "general SOCKS failure, which often means that the name is unknown there".into(),
            ),
            SocksError::ConnectionNotAllowedByRuleset
            | SocksError::NetworkUnreachable
            | SocksError::HostUnreachable
            | SocksError::ConnectionRefused
            | SocksError::TtlExpired
            | SocksError::AddressTypeNotSupported => (Hop::Target, error.to_string()),
            // tokio-socks gives this for a reply code that RFC 1928 leaves unassigned, too.
            SocksError::UnknownAuthMethod => match reply {
                Some([_, code, ..]) => (Hop::Target, format!("SOCKS failure {code:#04x}")),
                _ => (Hop::Proxy, "it demands a login other than by user name and password".into()),
            },
            SocksError::NoAcceptableAuthMethods
            | SocksError::AuthorizationRequired
            | SocksError::InvalidAuthValues(_)
            | SocksError::PasswordAuthFailure(_) => (Hop::Proxy, format!("{error}; {CHECK_LOGIN}")),
            _ => (Hop::Proxy, format!("{error}; check that it speaks SOCKS5")),
        },
    };
    Err(Failure::Refused(hop, why))
}

async fn connect(
    stream: Stream,
    proxy: &Proxy,
    target: &Address,
    limit: Duration,
) -> Result<Stream, Failure> {
    let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
    let mut secrets = Vec::new();
    if let Some((user, password)) = &proxy.login {
        let login = STANDARD.encode(format!("{user}:{}", password.expose_secret()));
        let _ = write!(request, "Proxy-Authorization: Basic {login}\r\n");
        secrets = vec![login, password.expose_secret().to_owned()];
    }
    request.push_str("\r\n");

    // The buffer stays with the stream: a gRPC server speaks first, and its bytes may arrive with the reply.
    let mut stream = BufReader::with_capacity(256, stream);
    let exchange = async {
        let broken = |error| match proxy.protocol {
            // Under TLS 1.3 a refused client certificate shows only now.
            Protocol::ConnectOverTls => {
                format!("CONNECT: {error}; check that it accepts our client certificate")
            }
            _ => format!("CONNECT: {error}"),
        };
        stream.write_all(request.as_bytes()).await.map_err(broken)?;
        stream.flush().await.map_err(broken)?;
        let mut head = Vec::new();
        let mut reply = (&mut stream).take(MAX_REPLY_BYTES);
        loop {
            if reply.read_until(b'\n', &mut head).await.map_err(broken)? == 0 {
                return Err(match reply.limit() {
                    0 => format!("its reply to CONNECT exceeds {MAX_REPLY_BYTES} bytes"),
                    _ => broken(std::io::ErrorKind::UnexpectedEof.into()),
                });
            }
            match parse_reply(&head)? {
                // An informational reply is skipped, except for 101, after which no HTTP follows.
                Some(status) if status.is_informational() && status != 101 => head.clear(),
                Some(status) => return Ok((status, head)),
                // Leading blank lines are dropped, or each would be parsed again with every new line.
                None if head.trim_ascii().is_empty() => head.clear(),
                None => {}
            }
        }
    };
    match timeout(limit, exchange).await {
        Ok(Ok((status, _))) if status.is_success() => Ok(Stream::new(stream)),
        Ok(Ok((status, head))) => {
            let reason = refusal::reason(&head, stream).await;
            // The body may echo the request, and messages go into logs and conditions.
            let echoes = secrets.iter().any(|secret| !secret.is_empty() && reason.contains(secret));
            Err(refusal::failure(status, if echoes { "" } else { &reason }))
        }
        Ok(Err(why)) => Err(Failure::Unanswered(Hop::Proxy, why)),
        // CONNECT has no greeting, and a proxy stays silent for as long as its own dial lasts.
        Err(_) => {
            Err(Failure::Unanswered(Hop::Target, format!("no reply to CONNECT within {limit:?}")))
        }
    }
}

/// The status of a reply, or `None` while its head is incomplete.
pub(crate) fn parse_reply(head: &[u8]) -> Result<Option<http::StatusCode>, String> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_REPLY_HEADERS];
    let mut reply = httparse::Response::new(&mut headers);
    match reply.parse(head) {
        Ok(httparse::Status::Partial) => Ok(None),
        Ok(httparse::Status::Complete(_)) => {
            match reply.code.and_then(|code| http::StatusCode::from_u16(code).ok()) {
                None => Err("its reply to CONNECT has no valid status".into()),
                status => Ok(status),
            }
        }
        Err(httparse::Error::TooManyHeaders) => {
            Err(format!("its reply to CONNECT has over {MAX_REPLY_HEADERS} headers"))
        }
        Err(error) => {
            Err(format!("its reply to CONNECT is not HTTP ({error}); check the scheme in its URL"))
        }
    }
}
