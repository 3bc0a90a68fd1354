//! Lists a resource in pages, whatever the size of its objects and however long that takes.

use bytes::Bytes;
use http::header::ACCEPT;
use http::{Request, StatusCode};
use kube::Resource;
use kube::client::Body;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::transport::{ResponseLimit, is_too_large};
use super::watch::Watch;

const PAGE_SIZE: u32 = 250;
/// A guest lists many kinds at once, and pages on their way are not charged to its budget.
const SMALL_PAGE: ResponseLimit = ResponseLimit(8 << 20);
const MAX_PAGES: u32 = 10_000;
/// How often one list starts again because its continue token has expired. The last time, it asks for
/// everything in one answer, which cannot expire.
const MAX_RESTARTS: u32 = 3;
/// Anything larger is parsed off the runtime's threads.
const INLINE_BYTES: usize = 64 << 10;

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

/// Why a list or a watch failed.
#[derive(Debug, thiserror::Error)]
pub enum ListError {
    /// There was no answer.
    #[error(transparent)]
    Transport(#[from] kube::Error),
    /// The API server refused.
    #[error("the API server answered {code}: {message:.300}")]
    Status {
        /// The HTTP status.
        code: u16,
        /// The server's own words.
        message: String,
    },
    /// The answer cannot be decoded. serde's own text is left out, because it can quote a Secret.
    #[error("the API server's answer is not a valid list or event")]
    Malformed,
    /// The answer is past one of our limits.
    #[error("{0}")]
    Limit(&'static str),
}

impl ListError {
    pub(crate) fn from_status(code: u16, body: &[u8]) -> Self {
        let status: kube::core::Status = serde_json::from_slice(body).unwrap_or_default();
        Self::Status {
            code: if status.code == 0 { code } else { status.code },
            message: status.message,
        }
    }

    pub(crate) fn is(&self, status: StatusCode) -> bool {
        matches!(self, Self::Status { code, .. } if *code == status.as_u16())
    }

    /// Whether the cluster does not serve this resource.
    pub fn is_not_served(&self) -> bool {
        self.is(StatusCode::NOT_FOUND)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Position {
    pub(crate) resource_version: String,
    r#continue: String,
}

/// An object or a list, of which only the position is read.
#[derive(Deserialize)]
pub(crate) struct Positioned {
    pub(crate) metadata: Position,
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, ListError> {
    serde_json::from_slice(json).map_err(|_| ListError::Malformed)
}

/// Runs `work`, which parses `bytes` of JSON. Large input goes to another thread, so other guests are not delayed.
pub(crate) async fn parsing<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T, ListError> + Send + 'static,
) -> Result<T, ListError> {
    if bytes <= INLINE_BYTES {
        tokio::task::coop::consume_budget().await;
        return work();
    }
    let parsed = towline_budget::spawn_blocking(work).await;
    parsed.unwrap_or_else(|panic| std::panic::resume_unwind(Box::new(panic)))
}

impl Source {
    /// Sends one request. `metadata_kind` is what to ask for if only metadata is wanted.
    pub(crate) async fn get(
        &self,
        client: &kube::Client,
        metadata_kind: &str,
        query: &[(&str, &str)],
        limit: ResponseLimit,
    ) -> Result<Body, ListError> {
        let selectors = [("labelSelector", &self.labels), ("fieldSelector", &self.fields)];
        let selectors =
            selectors.map(|(name, selector)| (name, selector.as_deref().unwrap_or_default()));
        let pairs = query.iter().chain(&selectors).filter(|(_, value)| !value.is_empty());
        let query =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let mut request = Request::get(format!("{}?{query}", self.path)).extension(limit);
        if self.metadata_only {
            request = request
                .header(ACCEPT, format!("application/json;as={metadata_kind};g=meta.k8s.io;v=v1"));
        }
        let response =
            client.send(request.body(Body::empty()).map_err(kube::Error::HttpError)?).await?;
        match response.status() {
            StatusCode::OK => Ok(response.into_body()),
            other => Err(ListError::from_status(
                other.as_u16(),
                &response.into_body().collect_bytes().await?,
            )),
        }
    }
}

/// One page of a list, not yet decoded.
pub struct Page {
    /// Whether the list begins here. After a restart of the list, the caller must discard the earlier pages.
    pub first: bool,
    pub(crate) resource_version: String,
    pub(crate) body: Bytes,
}

impl Page {
    /// Its objects.
    pub fn items(&self) -> Result<Vec<&RawValue>, ListError> {
        #[derive(Deserialize)]
        struct List<'a> {
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        Ok(parse::<List>(&self.body)?.items.unwrap_or_default())
    }
}

/// Reads a list page by page. It asks for fewer objects when a page is too large, and starts again
/// when the server no longer has the version that the list began at.
pub struct Pager {
    client: kube::Client,
    source: Source,
    size: u32,
    /// The limit for a page that could be made smaller.
    limit: ResponseLimit,
    /// Empty before the first page, and `None` after the last.
    token: Option<String>,
    requests: u32,
    restarts: u32,
}

impl Pager {
    /// Lists the objects that `selection` would watch.
    pub fn new<K: Resource>(client: &kube::Client, selection: &Watch<K>) -> Self {
        Self::of(client, selection.source())
    }

    pub(crate) fn of(client: &kube::Client, source: Source) -> Self {
        let (client, token) = (client.clone(), Some(String::new()));
        Self {
            client,
            source,
            size: PAGE_SIZE,
            limit: ResponseLimit::default(),
            token,
            requests: 0,
            restarts: 0,
        }
    }

    /// Begins with pages of this many objects.
    #[must_use]
    pub fn page_size(self, size: u32) -> Self {
        Self { size, ..self }
    }

    pub(crate) fn small_pages(self) -> Self {
        Self { limit: SMALL_PAGE, ..self }
    }

    /// The next page, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Page>, ListError> {
        while let Some(token) = &self.token {
            self.requests += 1;
            if self.requests > MAX_PAGES {
                return Err(ListError::Limit("its list has more than the limit of 10,000 pages"));
            }
            let (first, paged) = (token.is_empty(), self.restarts < MAX_RESTARTS);
            let size = if paged { self.size.to_string() } else { String::new() };
            let query = [("limit", size.as_str()), ("continue", token)];
            let limit = if paged && self.size > 1 { self.limit } else { ResponseLimit::default() };
            match self.source.get(&self.client, "PartialObjectMetadataList", &query, limit).await {
                Err(ListError::Transport(error))
                    if is_too_large(&error) && paged && self.size > 1 =>
                {
                    self.size = self.size.div_ceil(8);
                }
                Err(error) if error.is(StatusCode::GONE) && !first && paged => {
                    self.restarts += 1;
                    self.token = Some(String::new());
                }
                answer => {
                    let body = answer?.collect_bytes().await?;
                    let json = body.clone();
                    let Position { resource_version, r#continue } =
                        parsing(json.len(), move || parse::<Positioned>(&json)).await?.metadata;
                    self.token = Some(r#continue).filter(|token| !token.is_empty());
                    return Ok(Some(Page { first, resource_version, body }));
                }
            }
        }
        Ok(None)
    }

    /// Every object of the list.
    pub async fn collect<K: DeserializeOwned + Send + 'static>(self) -> Result<Vec<K>, ListError> {
        self.map(|item| parse(item.get().as_bytes())).await?.into_iter().collect()
    }

    /// Calls `read` on every object of the list. Each page is read on another thread while the next is fetched.
    pub async fn map<T: Send + 'static>(
        mut self,
        read: impl Fn(&RawValue) -> T + Copy + Send + 'static,
    ) -> Result<Vec<T>, ListError> {
        let (mut objects, mut reading) = (Vec::new(), None);
        loop {
            let page = self.next().await?;
            if page.as_ref().is_some_and(|page| page.first) {
                (objects, reading) = (Vec::new(), None);
            }
            let read_page = move |page: Page| {
                page.items().map(|items| items.into_iter().map(read).collect::<Vec<_>>())
            };
            let next = page.map(|page| towline_budget::spawn_blocking(move || read_page(page)));
            if let Some(task) = std::mem::replace(&mut reading, next) {
                objects.extend(task.await.map_err(|_| ListError::Malformed)??);
            }
            if reading.is_none() {
                return Ok(objects);
            }
        }
    }
}
