//! Lists and watches one resource for ever, and hands each object to a [`Sink`] undecoded.
//!
//! kube's own watcher fails a whole list for one bad object, limits no size, and resets its backoff
//! on each attempt. None of that will do for a guest that is not trusted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::header::ACCEPT;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use super::health::Health;
use super::transport::is_too_large;

const PAGE_SIZE: u32 = 250;
const MAX_PAGES: u32 = 10_000;
const MAX_EVENT_BYTES: usize = 16 << 20;
/// Anything larger is parsed off the runtime's threads.
const INLINE_BYTES: usize = 64 << 10;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(30);
/// A watch that lasted this long was healthy, however it ended.
const STEADY: Duration = Duration::from_secs(5);
/// A new CRD is served a moment after its last event.
const CRD_GRACE: Duration = Duration::from_millis(500);

/// What to list and watch.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub(crate) path: String,
    /// `plural.group`, which is also the name of its CRD.
    pub(crate) resource: String,
    pub(crate) labels: Option<String>,
    pub(crate) fields: Option<String>,
    pub(crate) metadata_only: bool,
}

/// Where objects go.
pub(crate) trait Sink: Send + Sync + 'static {
    fn begin_list(&self) {}
    /// Takes an object, or its deletion.
    fn put(&self, object: &RawValue, deleted: bool) -> Result<(), Error>;
    /// Ends a list at a resource version. `None`: the cluster does not serve this API.
    fn end_list(&self, version: Option<&str>);
    /// The watch has delivered everything up to this resource version.
    fn reached(&self, _version: &str) {}
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Transport(#[from] kube::Error),
    #[error("the API server answered {code}: {message:.300}")]
    Status { code: u16, message: String },
    // serde's own text can quote the object.
    #[error("the API server's answer is not a valid list or event")]
    Malformed,
    #[error("{0}")]
    Limit(&'static str),
}

impl Error {
    fn from_status(code: u16, body: &[u8]) -> Self {
        let status: kube::core::Status = serde_json::from_slice(body).unwrap_or_default();
        Self::Status {
            code: if status.code == 0 { code } else { status.code },
            message: status.message,
        }
    }

    fn is(&self, status: StatusCode) -> bool {
        matches!(self, Self::Status { code, .. } if *code == status.as_u16())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Positioned {
    metadata: Position,
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|_| Error::Malformed)
}

pub(crate) struct Reflector {
    pub(crate) client: kube::Client,
    pub(crate) health: Arc<Health>,
    pub(crate) guest: String,
    pub(crate) source: Source,
    pub(crate) sink: Arc<dyn Sink>,
}

impl Drop for Reflector {
    fn drop(&mut self) {
        self.health.watch(&self.source.path, None);
    }
}

impl Reflector {
    pub(crate) async fn run(self) {
        let mut version = None;
        let mut delay = Duration::ZERO;
        loop {
            let mut opened = None;
            let outcome = self.follow(&mut version, &mut opened).await;
            let recovered = self.health.recovered.notified();
            // A server that ends each watch at once is backed off from too, even if it gives no error.
            let steady = opened.is_some_and(|opened| opened.elapsed() > STEADY);
            delay = if steady { Duration::ZERO } else { (delay * 2).clamp(FIRST_RETRY, MAX_RETRY) };
            if let Err(error) = outcome {
                // A list is the last thing that a throttling server needs.
                if !matches!(error, Error::Transport(_)) && !error.is(StatusCode::TOO_MANY_REQUESTS)
                {
                    version = None;
                }
                if !steady && !error.is(StatusCode::GONE) {
                    self.report(&error);
                }
            }
            tokio::select! {
                () = sleep(delay.mul_f32(0.75 + fastrand::f32() / 4.0)) => {}
                () = recovered => {}
            }
        }
    }

    fn report(&self, error: &Error) {
        let Source { path, resource, .. } = &self.source;
        let error = towline_service::describe(error);
        if self.health.watch(path, Some(format!("cannot watch {resource}: {error}"))) {
            tracing::warn!(
                guest = self.guest,
                resource,
                error,
                "a watch is failing, and will be retried"
            );
        }
    }

    /// Lists if there is no `version` to resume from, and then follows one watch to its end.
    /// `opened` is when the server accepted that watch.
    async fn follow(
        &self,
        version: &mut Option<String>,
        opened: &mut Option<Instant>,
    ) -> Result<(), Error> {
        let version = match version {
            Some(version) => version,
            None => version.insert(self.list_once_served().await?),
        };
        let mut events = self.watch(&self.source, version).await?;
        *opened = Some(Instant::now());
        self.health.watch(&self.source.path, None);
        while let Some(line) = events.next().await? {
            *version = self.digest(line, apply_event).await?;
        }
        Ok(())
    }

    /// An API that the cluster lacks is empty, and is awaited by watching its CRD.
    async fn list_once_served(&self) -> Result<String, Error> {
        let crd = Source {
            path: "/apis/apiextensions.k8s.io/v1/customresourcedefinitions".to_owned(),
            fields: Some(format!("metadata.name={}", self.source.resource)),
            labels: None,
            metadata_only: true,
            ..self.source.clone()
        };
        let mut version = None;
        let mut changed = false;
        loop {
            match self.list().await {
                Err(error) if error.is(StatusCode::NOT_FOUND) => self.sink.end_list(None),
                listed => return listed,
            }
            self.health.watch(&self.source.path, None);
            changed = !changed;
            if changed {
                self.until_touched(&crd, &mut version).await?;
            } else {
                sleep(CRD_GRACE).await;
            }
        }
    }

    /// Returns when `crd` is first found, or has changed since `version`.
    ///
    /// It lists before it watches: a watch with no version is refused by API servers whose etcd
    /// cannot report its progress.
    async fn until_touched(&self, crd: &Source, version: &mut Option<String>) -> Result<(), Error> {
        let touched = Touched::default();
        let version = if let Some(version) = version {
            version
        } else {
            let body = self.get(crd, "PartialObjectMetadataList", &[]).await?;
            version
                .insert(apply_page(&touched, &body.collect().await?.to_bytes())?.resource_version)
        };
        while !touched.get() {
            let mut events = self.watch(crd, version).await?;
            while let Some(line) = events.next().await? {
                *version = apply_event(&touched, &line)?;
                if touched.get() {
                    return Ok(());
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }

    async fn list(&self) -> Result<String, Error> {
        self.sink.begin_list();
        let mut limit = PAGE_SIZE;
        let mut position = Position::default();
        for _ in 0..MAX_PAGES {
            let query = [("limit", &*limit.to_string()), ("continue", &position.r#continue)];
            let body = match self.get(&self.source, "PartialObjectMetadataList", &query).await {
                Err(Error::Transport(error)) if is_too_large(&error) && limit > 1 => {
                    limit = limit.div_ceil(8);
                    continue;
                }
                body => body?.collect().await?.to_bytes(),
            };
            position = self.digest(body, apply_page).await?;
            if position.r#continue.is_empty() {
                self.sink.end_list(Some(&position.resource_version));
                return Ok(position.resource_version);
            }
        }
        Err(Error::Limit("its list has more than the limit of 10,000 pages"))
    }

    async fn watch(&self, source: &Source, version: &str) -> Result<Lines, Error> {
        let seconds = fastrand::u64(900..1800);
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds.to_string()),
            ("resourceVersion", version),
        ];
        let body = self.get(source, "PartialObjectMetadata", &query).await?;
        Ok(Lines { body, buffer: BytesMut::new(), silence: Duration::from_secs(seconds + 30) })
    }

    async fn get(
        &self,
        source: &Source,
        metadata_kind: &str,
        query: &[(&str, &str)],
    ) -> Result<Body, Error> {
        let selectors = [("labelSelector", &source.labels), ("fieldSelector", &source.fields)];
        let selectors =
            selectors.map(|(name, selector)| (name, selector.as_deref().unwrap_or_default()));
        let pairs = query.iter().chain(&selectors).filter(|(_, value)| !value.is_empty());
        let query =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let mut request = Request::get(format!("{}?{query}", source.path));
        if source.metadata_only {
            request = request
                .header(ACCEPT, format!("application/json;as={metadata_kind};g=meta.k8s.io;v=v1"));
        }
        let response =
            self.client.send(request.body(Body::empty()).map_err(kube::Error::HttpError)?).await?;
        match response.status() {
            StatusCode::OK => Ok(response.into_body()),
            other => Err(Error::from_status(
                other.as_u16(),
                &response.into_body().collect().await?.to_bytes(),
            )),
        }
    }

    async fn digest<T: Send + 'static>(
        &self,
        json: Bytes,
        apply: fn(&dyn Sink, &[u8]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if json.len() <= INLINE_BYTES {
            tokio::task::coop::consume_budget().await;
            return apply(&*self.sink, &json);
        }
        let sink = Arc::clone(&self.sink);
        tokio::task::spawn_blocking(move || apply(&*sink, &json))
            .await
            .map_err(|_| Error::Malformed)?
    }
}

/// Notes only that there was an object.
#[derive(Default)]
struct Touched(AtomicBool);

impl Touched {
    fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Sink for Touched {
    fn put(&self, _object: &RawValue, _deleted: bool) -> Result<(), Error> {
        self.0.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn end_list(&self, _version: Option<&str>) {}
}

fn apply_page(sink: &dyn Sink, json: &[u8]) -> Result<Position, Error> {
    let page: Page = parse(json)?;
    page.items.into_iter().flatten().try_for_each(|item| sink.put(item, false))?;
    Ok(page.metadata)
}

fn apply_event(sink: &dyn Sink, json: &[u8]) -> Result<String, Error> {
    let event: Event = parse(json)?;
    match event.r#type {
        "ERROR" => return Err(Error::from_status(500, event.object.get().as_bytes())),
        "BOOKMARK" => {}
        kind => sink.put(event.object, kind == "DELETED")?,
    }
    let version = parse::<Positioned>(event.object.get().as_bytes())?.metadata.resource_version;
    sink.reached(&version);
    Ok(version)
}

/// The events of a watch, one to a line.
struct Lines {
    body: Body,
    buffer: BytesMut,
    silence: Duration,
}

impl Lines {
    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.buffer[searched..].iter().position(|byte| *byte == b'\n') {
                let line = self.buffer.split_to(searched + end + 1).freeze();
                if self.buffer.is_empty() {
                    // An idle watch should not keep the allocation of its largest event.
                    self.buffer = BytesMut::new();
                }
                return Ok(Some(line));
            }
            searched = self.buffer.len();
            if searched > MAX_EVENT_BYTES {
                return Err(Error::Limit("one object is larger than the limit of 16 MiB"));
            }
            let Ok(Some(frame)) = timeout(self.silence, self.body.frame()).await else {
                return Ok(None);
            };
            self.buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
    }
}
