//! A registry that follows the distribution specification over plain HTTP, and fails on request.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use towline_oci::Digest;

use crate::oci_image::{MANIFEST, descriptor};
use crate::{OciImage, free_address};

/// What goes wrong with each layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LayerFault {
    /// The connection closes halfway.
    Truncate,
    /// One byte is changed.
    Corrupt,
    /// Half is sent, and the connection stays open.
    Stall,
}

/// How a [`MockRegistry`] behaves, and what it has seen.
#[derive(Default)]
pub struct RegistryState {
    /// Demands bearer tokens, which `/token` gives for this `USER:PASSWORD`, or for its password as a refresh token.
    pub login: Option<String>,
    /// Where clients are sent for a token, in place of this server.
    pub realm: Option<SocketAddr>,
    /// The tokens that are valid, each with its scope.
    pub tokens: HashMap<String, String>,
    /// A token expires once it has been used.
    pub single_use: bool,
    /// A scope that tokens need beside the repository's own.
    pub extra_scope: Option<&'static str>,
    /// Answers that replace the usual ones, by `METHOD PATH`: a status, header lines and a body.
    pub canned: HashMap<String, Reply>,
    /// Requests are logged, and get no answer while this is set.
    pub held: bool,
    /// The `Accept` header of the last request.
    pub accept: String,
    /// Redirects requests for blobs to this server.
    pub blobs_at: Option<SocketAddr>,
    /// The links to [`realm`](Self::realm) and [`blobs_at`](Self::blobs_at) begin with `https`.
    pub links_use_tls: bool,
    /// The statuses, each with a `Retry-After`, that answer the next requests, last first.
    pub refusals: Vec<(u16, &'static str)>,
    /// The fault with which layers are served.
    pub fault: Option<LayerFault>,
    /// Each request as `METHOD PATH`, followed by its authorization scheme if it had one.
    pub requests: Vec<String>,
    /// The manifests and blobs, by their URL paths.
    pub content: HashMap<String, Vec<u8>>,
}

/// It serves until the tests end.
pub struct MockRegistry {
    /// Where it listens.
    pub address: SocketAddr,
    state: Arc<Mutex<RegistryState>>,
}

struct Request {
    method: String,
    path: String,
    /// The query or the form.
    params: Vec<(String, String)>,
    accept: String,
    authorization: String,
}

/// A status, header lines and a body.
type Reply = (u16, String, Vec<u8>);

impl MockRegistry {
    /// Starts it, empty and open to all.
    pub fn start() -> Self {
        Self::start_at(free_address())
    }

    /// Starts it at `address`, which may be any loopback address.
    pub fn start_at(address: SocketAddr) -> Self {
        let state = Arc::<Mutex<RegistryState>>::default();
        let (listener, shared) = (TcpListener::bind(address).expect("listen"), Arc::clone(&state));
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = Arc::clone(&shared);
                thread::spawn(move || serve(&socket, &state));
            }
        });
        Self { address, state }
    }

    /// Its behaviour and its log, locked.
    pub fn state(&self) -> MutexGuard<'_, RegistryState> {
        self.state.lock()
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state().requests)
    }

    /// Stores `image` as `REPOSITORY:TAG`, and returns its full reference.
    pub fn push(&self, name: &str, image: &OciImage) -> String {
        let (repository, _) = name.split_once(':').expect("a tag");
        let (manifest, blobs) = image.parts();
        for blob in blobs {
            self.push_blob(repository, "", blob);
        }
        self.push_manifest(name, manifest)
    }

    /// Stores any bytes as a blob, and returns its descriptor.
    pub fn push_blob(&self, repository: &str, media_type: &str, blob: Vec<u8>) -> Value {
        let descriptor = descriptor(media_type, &blob);
        self.state().content.insert(format!("/v2/{repository}/blobs/{}", Digest::of(&blob)), blob);
        descriptor
    }

    /// Stores a manifest list of images for these architectures.
    pub fn push_list(&self, name: &str, images: &[(&str, &OciImage)]) -> String {
        let entry = |(architecture, image): &(&str, &OciImage)| {
            self.push(name, image);
            let mut entry = descriptor(MANIFEST, &image.parts().0);
            entry["platform"] = json!({"os": "linux", "architecture": architecture});
            entry
        };
        let list =
            json!({"schemaVersion": 2, "manifests": images.iter().map(entry).collect::<Vec<_>>()});
        self.push_manifest(name, list.to_string().into_bytes())
    }

    /// Stores `image`'s manifest without its blobs.
    pub fn push_manifest_only(&self, name: &str, image: &OciImage) -> String {
        self.push_manifest(name, image.parts().0)
    }

    /// Stores any bytes as the manifest `REPOSITORY:TAG`, and returns its full reference.
    pub fn push_manifest(&self, name: &str, manifest: Vec<u8>) -> String {
        let (repository, tag) = name.split_once(':').expect("a tag");
        let content = &mut self.state().content;
        content.insert(
            format!("/v2/{repository}/manifests/{}", Digest::of(&manifest)),
            manifest.clone(),
        );
        content.insert(format!("/v2/{repository}/manifests/{tag}"), manifest);
        format!("{}/{name}", self.address)
    }
}

fn serve(mut socket: &TcpStream, state: &Mutex<RegistryState>) -> Option<()> {
    let Some(request) = read_request(socket) else {
        // This is how Go's plain HTTP server answers a TLS handshake.
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").ok()?;
        return socket.read_to_end(&mut Vec::new()).ok().map(drop);
    };
    let ((status, headers, mut body), fault) = {
        let mut state = state.lock();
        (state.answer(&request, socket.local_addr().ok()?), state.fault)
    };
    while state.lock().held {
        thread::sleep(Duration::from_millis(10));
    }
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status} X\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    let fault = fault.filter(|_| body.starts_with(&[0x1f, 0x8b]));
    match fault {
        _ if request.method == "HEAD" => body.clear(),
        Some(LayerFault::Corrupt) => body[length / 2] ^= 1,
        Some(LayerFault::Truncate | LayerFault::Stall) => body.truncate(length / 2),
        None => {}
    }
    socket.write_all(&[head.into_bytes(), body].concat()).ok()?;
    if fault == Some(LayerFault::Stall) {
        socket.read_to_end(&mut Vec::new()).ok()?;
    }
    Some(())
}

fn read_request(socket: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(socket);
    reader.fill_buf().ok()?.first().filter(|first| first.is_ascii_uppercase())?;
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let mut form = vec![0; header("content-length: ").parse().unwrap_or(0)];
    reader.read_exact(&mut form).ok()?;
    let mut words = head.first()?.split([' ', '?']);
    let (method, path) = (words.next()?.to_owned(), words.next()?.to_owned());
    let params =
        url::form_urlencoded::parse(if form.is_empty() { words.next()?.as_bytes() } else { &form });
    let (params, authorization) =
        (params.into_owned().collect(), header("authorization: ").to_owned());
    Some(Request { method, path, params, accept: header("accept: ").to_owned(), authorization })
}

fn error(status: u16, headers: String, code: &str) -> Reply {
    let body =
        json!({"errors": [{"code": code, "message": code.to_lowercase().replace('_', " ")}]});
    (status, headers, body.to_string().into_bytes())
}

impl RegistryState {
    fn answer(&mut self, request: &Request, own: SocketAddr) -> Reply {
        let Request { method, path, authorization, .. } = request;
        let (scheme, credential) = authorization.split_once(' ').unwrap_or_default();
        self.requests.push(format!("{method} {path} {scheme}").trim_end().to_owned());
        self.accept.clone_from(&request.accept);
        if let Some(reply) = self.canned.get(&format!("{method} {path}")) {
            return reply.clone();
        }
        if let Some((status, wait)) = self.refusals.pop() {
            return error(status, format!("Retry-After: {wait}\r\n"), "TOOMANYREQUESTS");
        }
        if path == "/token" {
            return self.token(request, credential);
        }
        let mut parts = path.trim_start_matches("/v2/").rsplitn(3, '/').skip(1);
        let (kind, repository) =
            (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let scope =
            format!("repository:{repository}:pull {}", self.extra_scope.unwrap_or_default());
        let scope = scope.trim_end().to_owned();
        let link_scheme = if self.links_use_tls { "https" } else { "http" };
        if self.login.is_some() && self.tokens.get(credential) != Some(&scope) {
            let realm = format!("{link_scheme}://{}/token", self.realm.unwrap_or(own));
            let challenge = format!(
                "WWW-Authenticate: Bearer realm=\"{realm}\",service=\"mock\",scope=\"{scope}\"\r\n"
            );
            return error(401, challenge, "UNAUTHORIZED");
        }
        if self.single_use {
            self.tokens.remove(credential);
        }
        match (self.blobs_at.filter(|_| kind == "blobs"), self.content.get(path)) {
            (Some(other), _) => (
                307,
                format!("Location: {link_scheme}://{other}{path}?signature=presigned\r\n"),
                Vec::new(),
            ),
            (None, Some(body)) => {
                (200, format!("Docker-Content-Digest: {}\r\n", Digest::of(body)), body.clone())
            }
            (None, None) => error(
                404,
                String::new(),
                if kind == "blobs" { "BLOB_UNKNOWN" } else { "MANIFEST_UNKNOWN" },
            ),
        }
    }

    fn token(&mut self, request: &Request, credential: &str) -> Reply {
        let param = |name: &str| {
            let values = request.params.iter().filter(|(key, _)| key == name);
            values.map(|(_, value)| value.as_str()).collect::<Vec<_>>().join(" ")
        };
        let login = self.login.as_deref().unwrap_or_default();
        let refreshed = param("grant_type") == "refresh_token"
            && login.split(':').nth(1) == Some(&param("refresh_token"));
        if param("service") != "mock" || !(refreshed || credential == STANDARD.encode(login)) {
            return error(401, String::new(), "DENIED");
        }
        let token = format!("{:032x}", fastrand::u128(..));
        self.tokens.insert(token.clone(), param("scope"));
        let field = if refreshed { "access_token" } else { "token" };
        (200, String::new(), json!({field: token, "expires_in": 3600}).to_string().into_bytes())
    }
}
