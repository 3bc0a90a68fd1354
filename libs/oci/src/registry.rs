//! The distribution API: manifests and blobs of one repository, under one login.

mod auth;
mod transport;

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, StatusCode};
use lru::LruCache;
use parking_lot::Mutex;
use towline_proxy_dialer::Dialer;

use self::auth::{Challenge, Token};
use self::transport::{Reply, Transport, table};
use crate::keyring::Login;
use crate::manifest::{self, Descriptor, Manifest};
use crate::reference::DOCKER_HUB;
use crate::{Digest, ErrorKind, Limits, PullError, Reference, Trust};

const MAX_MANIFEST_BYTES: u64 = 4 << 20;
pub(crate) struct Registries {
    tenant: String,
    transport: Transport,
    learned: Mutex<Learned>,
}

/// A repository's name, and the id of a login.
type Session = (String, Option<Digest>);

/// What earlier requests have shown. Losing an entry only costs another request.
struct Learned {
    /// The last challenge of each host, or of each repository that demands extra scopes.
    challenges: LruCache<String, Challenge>,
    tokens: LruCache<Session, Token>,
    /// The login that last worked for each repository.
    last_login: LruCache<String, Option<Digest>>,
    /// Layers that hold nothing for a folder, such as the base image under each version of a catalog.
    irrelevant: LruCache<(Digest, String), ()>,
}

impl Registries {
    pub(crate) fn new(tenant: &str, dialer: Dialer, trust: Trust, limits: Limits) -> Self {
        Self {
            tenant: tenant.to_owned(),
            transport: Transport::new(dialer, trust, limits),
            learned: Mutex::new(Learned {
                challenges: table(),
                tokens: table(),
                last_login: table(),
                irrelevant: table(),
            }),
        }
    }

    pub(crate) fn repository(
        self: &Arc<Self>,
        source: &Reference,
        login: Option<Login>,
    ) -> Repository {
        Repository { registries: Arc::clone(self), source: source.clone(), login }
    }
}

#[derive(Clone)]
pub(crate) struct Repository {
    registries: Arc<Registries>,
    source: Reference,
    login: Option<Login>,
}

impl Repository {
    pub(crate) fn limits(&self) -> Limits {
        self.registries.transport.limits
    }

    /// The part of a cache key that says who served the content. It names the tenant if the tenant could impersonate
    /// the registry, so that what it serves never reaches another tenant.
    pub(crate) fn cache_scope(&self) -> String {
        let tenant = if self.registries.transport.is_authentic(self.host()) {
            ""
        } else {
            &self.registries.tenant
        };
        format!("{tenant:?} {}", self.source.name())
    }

    /// The tenant whose proxy carries this repository's downloads, if any. Other tenants must not wait for those.
    pub(crate) fn routing_tenant(&self) -> Option<&str> {
        let ours = self.registries.transport.is_own_route(self.host());
        (!ours).then_some(self.registries.tenant.as_str())
    }

    pub(crate) fn worked_last(&self) -> bool {
        let (name, login) = self.session();
        self.registries.learned.lock().last_login.get(&name) == Some(&login)
    }

    pub(crate) fn note_success(&self) {
        let (name, login) = self.session();
        self.registries.learned.lock().last_login.put(name, login);
    }

    pub(crate) fn is_irrelevant(&self, layer: &Digest, folder: &str) -> bool {
        self.registries.learned.lock().irrelevant.promote(&(layer.clone(), folder.to_owned()))
    }

    pub(crate) fn note_irrelevant(&self, layer: &Digest, folder: &str) {
        self.registries.learned.lock().irrelevant.put((layer.clone(), folder.to_owned()), ());
    }

    pub(crate) async fn head(&self, selector: &str) -> Result<Digest, PullError> {
        let reply = self.request(Method::HEAD, "manifests", selector).await?;
        let reply = if reply.status() == StatusCode::METHOD_NOT_ALLOWED {
            None
        } else {
            Some(reply.success().await?)
        };
        match reply.as_ref().and_then(claimed_digest) {
            Some(digest) => Ok(digest),
            None => Ok(self.manifest(selector).await?.0),
        }
    }

    /// `selector` is a tag or a digest.
    pub(crate) async fn manifest(&self, selector: &str) -> Result<(Digest, Manifest), PullError> {
        let reply = self.request(Method::GET, "manifests", selector).await?.success().await?;
        let pinned = selector.parse::<Digest>().ok();
        // The content type is ignored for a pull by digest, since the digest already fixes the content.
        let served_as =
            reply.header("content-type").filter(|_| pinned.is_none()).map(str::to_owned);
        let expected = pinned.or_else(|| claimed_digest(&reply));
        let bytes = reply.bytes(MAX_MANIFEST_BYTES).await?;
        // Parsing comes before verifying, so that a schema 1 manifest is reported as such and not as a wrong digest.
        let manifest = Manifest::parse(&bytes)?;
        manifest.check_type(served_as.as_deref())?;
        match expected {
            Some(digest) => digest.verify(&bytes).map(|()| (digest, manifest)),
            None => Ok((Digest::of(&bytes), manifest)),
        }
    }

    /// The manifest that an entry of a list names.
    pub(crate) async fn child(&self, entry: &Descriptor) -> Result<Manifest, PullError> {
        let manifest =
            Manifest::parse(&self.document("manifests", entry, MAX_MANIFEST_BYTES).await?)?;
        manifest.check_type(entry.media_type.as_deref()).map(|()| manifest)
    }

    pub(crate) async fn small_blob(
        &self,
        blob: &Descriptor,
        limit: u64,
    ) -> Result<Vec<u8>, PullError> {
        self.document("blobs", blob, limit).await
    }

    async fn document(
        &self,
        kind: &str,
        Descriptor { digest, size, .. }: &Descriptor,
        limit: u64,
    ) -> Result<Vec<u8>, PullError> {
        if *size > limit {
            let message = format!("{digest} has {size} bytes, past the limit of {limit}");
            return Err(PullError::too_large(message));
        }
        let reply = self.request(Method::GET, kind, digest.as_str()).await?.success().await?;
        let bytes = reply.bytes(limit).await?;
        digest.verify(&bytes)?;
        if bytes.len() as u64 != *size {
            let message = format!(
                "wrong size: {digest} has {} bytes, and the manifest gives {size}; push the image again",
                bytes.len()
            );
            return Err(PullError::new(ErrorKind::Corrupt, message));
        }
        Ok(bytes)
    }

    /// Streams a blob into `sink`. What was sent is verified only once this has returned `Ok`.
    pub(crate) async fn stream_blob(
        &self,
        blob: &Descriptor,
        sink: tokio::sync::mpsc::Sender<Bytes>,
    ) -> Result<(), PullError> {
        let mut reply =
            self.request(Method::GET, "blobs", blob.digest.as_str()).await?.success().await?;
        let (mut hasher, mut received) = (blob.digest.hasher(), 0);
        let truncated = |received| format!("truncated after {received} of {} bytes", blob.size);
        while let Some(chunk) =
            reply.chunk().await.map_err(|error| error.context(truncated(received)))?
        {
            received += chunk.len() as u64;
            if received > blob.size {
                let message = format!(
                    "the registry sent more than the {} bytes that the manifest gives",
                    blob.size
                );
                return Err(PullError::new(ErrorKind::Corrupt, message));
            }
            hasher.update(&chunk);
            // The download goes on if the reader has stopped, because the digest must still be verified.
            let _ = sink.send(chunk).await;
        }
        if received < blob.size {
            return Err(PullError::new(ErrorKind::Corrupt, truncated(received)));
        }
        blob.digest.expect(&hasher.finish())
    }

    fn host(&self) -> &str {
        if self.source.registry() == DOCKER_HUB {
            "registry-1.docker.io"
        } else {
            self.source.registry()
        }
    }

    fn session(&self) -> Session {
        (self.source.name(), self.login.as_ref().map(|login| login.id.clone()))
    }

    async fn request(
        &self,
        method: Method,
        kind: &str,
        selector: &str,
    ) -> Result<Reply, PullError> {
        let Registries { transport, learned, .. } = &*self.registries;
        let path = format!("/v2/{}/{kind}/{selector}", self.source.repository());
        let accept = if kind == "manifests" { manifest::ACCEPT } else { "*/*" };
        let (host, name) = (self.host(), self.source.name());

        let known = {
            let challenges = &mut learned.lock().challenges;
            challenges.get(&name).cloned().or_else(|| challenges.get(host).cloned())
        };
        let (sent, fresh) = match &known {
            // If the known token server fails, the request is sent without a token, to get a new challenge.
            Some(challenge) => self.authorization(challenge).await.unwrap_or((None, false)),
            None => (None, false),
        };
        let reply = transport.registry(method.clone(), host, &path, accept, sent.as_ref()).await?;
        let Some(challenge) = Challenge::of(&reply, self.source.repository()) else {
            return Ok(reply);
        };
        if fresh && known.as_ref() == Some(&challenge) {
            return Ok(reply);
        }
        {
            let mut learned = learned.lock();
            learned.tokens.pop(&self.session());
            learned.challenges.pop(&name);
            let key = if challenge.is_general() { host.to_owned() } else { name };
            learned.challenges.put(key, challenge.clone());
        }
        match self.authorization(&challenge).await?.0 {
            Some(header) => transport.registry(method, host, &path, accept, Some(&header)).await,
            None => Ok(reply),
        }
    }

    /// The header that answers `challenge`, and whether it is fresh, in which case fetching it again would not help.
    async fn authorization(
        &self,
        challenge: &Challenge,
    ) -> Result<(Option<secrecy::SecretString>, bool), PullError> {
        let Registries { transport, learned, .. } = &*self.registries;
        let Challenge::Bearer(realm) = challenge else {
            return Ok((self.login.as_ref().map(|login| login.basic.clone()), true));
        };
        if let Some(header) = learned.lock().tokens.get(&self.session()).and_then(Token::header) {
            return Ok((Some(header), false));
        }
        let token = realm
            .token(transport, self.host(), self.source.repository(), self.login.as_ref())
            .await?;
        let header = token.header();
        learned.lock().tokens.put(self.session(), token);
        Ok((header, true))
    }
}

fn claimed_digest(reply: &Reply) -> Option<Digest> {
    reply.header("docker-content-digest")?.parse().ok()
}
