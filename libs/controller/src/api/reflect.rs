//! Lists and watches one resource for ever, and hands each object to a [`Sink`] undecoded.
//!
//! kube's own watcher fails a whole list for one bad object, limits no size, and resets its backoff on each attempt.
//! That is unsafe with a guest that is not trusted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::StatusCode;
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};
use towline_backoff::Backoff;
use towline_budget::{Budget, Resource};

use super::health::Health;
use super::list::{ListError as Error, Page, Pager, Positioned, Source, parse, parsing};
use super::transport::ResponseLimit;

const MAX_EVENT_BYTES: usize = 16 << 20;
const BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(250), Duration::from_secs(30)).with_jitter(0.25);
/// A watch that lasted this long was healthy, however it ended.
const STEADY: Duration = Duration::from_secs(5);
/// A role is often bound just after it is first needed, so the first refusals are not worth a warning.
const REFUSALS_UNTIL_LOGGED: u32 = 4;
/// A new CRD is served a moment after its last event.
const CRD_GRACE: Duration = Duration::from_millis(500);

/// Receives the objects that are listed and watched.
pub(crate) trait Sink: Send + Sync + 'static {
    fn begin_list(&self) {}
    /// Takes an object, or its deletion.
    fn put(&self, object: &RawValue, deleted: bool) -> Result<(), Error>;
    /// Ends a list at a resource version, which is `None` if the cluster does not serve this API.
    fn end_list(&self, version: Option<&str>);
    /// The watch has delivered everything up to this resource version.
    fn reached(&self, _version: &str) {}
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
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
    /// The name of its task.
    pub(crate) fn name(&self) -> String {
        format!("the watch of {}", self.source.resource)
    }

    pub(crate) async fn run(self) {
        let mut stream = Budget::current().open(Resource::Streams);
        stream.force(1);
        let mut version = None;
        let mut backoff = BACKOFF;
        loop {
            let mut opened = None;
            let outcome = self.follow(&mut version, &mut opened).await;
            let recovered = self.health.recovered.notified();
            // The backoff also applies to a server that ends each watch at once without an error.
            let steady = opened.is_some_and(|opened| opened.elapsed() > STEADY);
            let delay = if steady {
                backoff.reset();
                Duration::ZERO
            } else {
                backoff.fail()
            };
            if let Err(error) = outcome {
                // A new list would add load to a server that is throttling or down, so then the watch is resumed.
                if !matches!(error, Error::Transport(_)) && !error.is(StatusCode::TOO_MANY_REQUESTS)
                {
                    version = None;
                }
                if !steady && !error.is(StatusCode::GONE) {
                    self.report(&error, backoff.failures());
                }
            }
            tokio::select! {
                () = sleep(delay) => {}
                () = recovered => {}
            }
        }
    }

    fn report(&self, error: &Error, failures: u32) {
        let Source { path, resource, .. } = &self.source;
        let (is_forbidden, error) =
            (error.is(StatusCode::FORBIDDEN), towline_server::describe(error));
        let is_new = self.health.watch(path, Some(format!("cannot watch {resource}: {error}")));
        let is_logged = if is_forbidden { failures == REFUSALS_UNTIL_LOGGED } else { is_new };
        if is_logged {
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
            let sink = Arc::clone(&self.sink);
            *version = parsing(line.len(), move || apply_event(&*sink, &line)).await?;
        }
        Ok(())
    }

    /// Lists the resource. While the cluster lacks the API, the sink is left empty and the API's CRD is watched.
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
                Err(error) if error.is_not_served() => {
                    self.sink.begin_list();
                    self.sink.end_list(None);
                    self.health.served(&self.source.resource, false);
                }
                listed => {
                    return listed.inspect(|_| self.health.served(&self.source.resource, true));
                }
            }
            self.health.watch(&self.source.path, None);
            changed = !changed;
            if changed {
                self.until_changed(&crd, &mut version).await?;
            } else {
                sleep(CRD_GRACE).await;
            }
        }
    }

    /// Returns when `crd` is first found, or has changed since `version`.
    ///
    /// It lists before it watches: a watch with no version is refused by API servers whose etcd
    /// cannot report its progress.
    async fn until_changed(&self, crd: &Source, version: &mut Option<String>) -> Result<(), Error> {
        let seen = AnyObject::default();
        let version = if let Some(version) = version {
            version
        } else {
            let page = Pager::of(&self.client, crd.clone()).next().await?;
            version.insert(apply_page(&seen, page.ok_or(Error::Malformed)?)?)
        };
        while !seen.get() {
            let mut events = self.watch(crd, version).await?;
            while let Some(line) = events.next().await? {
                *version = apply_event(&seen, &line)?;
                if seen.get() {
                    return Ok(());
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }

    async fn list(&self) -> Result<String, Error> {
        let (mut pager, mut version) =
            (Pager::of(&self.client, self.source.clone()).small_pages(), String::new());
        while let Some(page) = pager.next().await? {
            if page.first {
                self.sink.begin_list();
            }
            let sink = Arc::clone(&self.sink);
            version = parsing(page.body.len(), move || apply_page(&*sink, page)).await?;
        }
        self.sink.end_list(Some(&version));
        Ok(version)
    }

    async fn watch(&self, source: &Source, version: &str) -> Result<Lines, Error> {
        let seconds = fastrand::u64(900..1800);
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds.to_string()),
            ("resourceVersion", version),
        ];
        let body = source
            .get(&self.client, "PartialObjectMetadata", &query, ResponseLimit::default())
            .await?;
        Ok(Lines { body, buffer: BytesMut::new(), silence: Duration::from_secs(seconds + 30) })
    }
}

/// A sink that records only whether it was given an object.
#[derive(Default)]
struct AnyObject(AtomicBool);

impl AnyObject {
    fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Sink for AnyObject {
    fn put(&self, _object: &RawValue, _deleted: bool) -> Result<(), Error> {
        self.0.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn end_list(&self, _version: Option<&str>) {}
}

/// Returns the resource version of the list.
fn apply_page(sink: &dyn Sink, page: Page) -> Result<String, Error> {
    page.items()?.into_iter().try_for_each(|item| sink.put(item, false))?;
    Ok(page.resource_version)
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
