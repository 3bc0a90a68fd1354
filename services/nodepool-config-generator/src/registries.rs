//! Looks up release metadata and image labels in registries.
//!
//! Content is held once for each digest. An answer is given only to the pull secret that a registry served its
//! manifest to, so one cluster never learns of an image through another's login.

use std::cell::RefCell;
use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;
use towline_controller::Tracked;
use towline_node_config::{Error, Found, Images, Inputs, Lookup, Release};
use towline_oci::{
    Access, Client, Digest, Image, Keyring, Limits, MirrorRule, Platform, Reference, Trust,
};
use towline_proxy_dialer::Dialer;
use towline_weak_map::WeakMap;

use crate::api::{ReadError, Reader};

/// How long the look-up of a tag is cached. HyperShift's own cache lasts as long.
pub(crate) const TAG_LIFE: Duration = Duration::from_mins(30);
const LOOKUP_TIME: Duration = Duration::from_mins(2);
const MAX_METADATA_BYTES: u64 = 16 << 20;
const MAX_ANSWERS: NonZeroUsize = NonZeroUsize::new(50_000).unwrap();
const PULLS_PER_REGISTRY: usize = 16;

/// A look-up, and the `.dockerconfigjson` with which it is made.
pub(crate) type LookupKey = (Lookup, Arc<[u8]>);

/// Whether a release or labels were read, and from which image.
type ContentKey = (std::mem::Discriminant<Lookup>, Digest);

#[derive(Default)]
struct CachedLookup {
    /// The answer, and when the attempt that last confirmed or failed to replace it ended.
    answer: Mutex<Option<(Result<Found, String>, Instant)>>,
    pulling: tokio::sync::Mutex<()>,
}

/// Looks images up, and remembers the answers.
pub struct Registries {
    client: Client,
    pub(crate) mirrors: Tracked<Vec<MirrorRule>>,
    lookups: Mutex<LruCache<LookupKey, Arc<CachedLookup>>>,
    content: Mutex<LruCache<ContentKey, Arc<OnceCell<Found>>>>,
    /// The limit on concurrent pulls for each registry, so that a stalled one holds up no other.
    pull_limits: WeakMap<String, Semaphore>,
    /// In the command line, an answer that any login has got is used for all logins. In the service this is `None`.
    any_login: Option<RwLock<HashMap<Lookup, Found>>>,
}

impl Registries {
    pub(crate) fn new(dialer: Dialer) -> Self {
        Self {
            client: Client::new(towline_fleet::LOCAL, dialer, Trust::default(), Limits::default()),
            mirrors: Tracked::default(),
            lookups: Mutex::new(LruCache::sparse(MAX_ANSWERS)),
            content: Mutex::new(LruCache::sparse(MAX_ANSWERS)),
            pull_limits: WeakMap::default(),
            any_login: None,
        }
    }

    /// For one user, who can read every pull secret that is passed in. Each image is looked up once.
    pub fn for_user(dialer: Dialer) -> Self {
        Self { any_login: Some(RwLock::default()), ..Self::new(dialer) }
    }

    /// Tries a management cluster's mirrors before each registry.
    pub async fn use_mirrors_of(&self, cluster: &Reader) -> Result<(), ReadError> {
        let rules = cluster.mirrors().await?;
        self.mirrors.update(|mirrors| *mirrors = rules);
        Ok(())
    }

    /// Runs `decide`, looking up what it asks for, until it has every answer.
    pub async fn answer<T>(
        &self,
        inputs: &Inputs,
        decide: impl Fn(&dyn Images) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let since = Instant::now();
        loop {
            let due = {
                let view = self.view(inputs, since);
                let outcome = decide(&view);
                match view.into_due() {
                    due if due.is_empty() => return outcome,
                    due => due,
                }
            };
            futures::future::join_all(due.iter().map(|(key, _)| self.fetch(key, since))).await;
        }
    }

    /// The cached answers for a pool's pull secret. Failures from before `since` are due to be tried again.
    pub(crate) fn view(&self, inputs: &Inputs, since: Instant) -> View<'_> {
        let login = inputs.pull_secret().cloned().unwrap_or_default();
        View { registries: self, login, since, asked: RefCell::default() }
    }

    pub(crate) fn shares_logins(&self) -> bool {
        self.any_login.is_some()
    }

    /// Asks the registry, unless the cached answer is newer than `since`. A failure does not replace an earlier
    /// success.
    pub(crate) async fn fetch(&self, key: &LookupKey, since: Instant) -> Result<Found, String> {
        let cached = Arc::clone(self.lookups.lock().get_or_insert(key.clone(), Arc::default));
        let _pulling = cached.pulling.lock().await;
        let old = cached.answer.lock().clone();
        if let Some((answer, _)) = old.as_ref().filter(|(_, at)| *at >= since) {
            return answer.clone();
        }
        let new = self.pull(key).await.map_err(|error| error.to_string());
        towline_server::metrics::NODEPOOL_IMAGE_LOOKUPS
            .increment(&[("outcome", if new.is_ok() { "success" } else { "failure" })]);
        let answer = match (new, old) {
            (Err(error), Some((Ok(found), _))) => {
                tracing::warn!(image = %key.0, error, "a tag could not be looked up again; its last answer stands");
                Ok(found)
            }
            (new, _) => new,
        };
        if let (Some(any_login), Ok(found)) = (&self.any_login, &answer) {
            any_login.write().insert(key.0.clone(), found.clone());
        }
        *cached.answer.lock() = Some((answer.clone(), Instant::now()));
        answer
    }

    async fn pull(&self, (lookup, login): &LookupKey) -> anyhow::Result<Found> {
        let reference: Reference = name(lookup).parse()?;
        let keyrings = vec![Keyring::parse("the HostedCluster's pull secret", login)?];
        let mirrors = self.mirrors.untracked().clone();
        let access = Access { keyrings, mirrors, platform: Platform::First, ..Access::default() };
        let new_limit = || Semaphore::new(PULLS_PER_REGISTRY);
        let limit = self.pull_limits.get_or_insert_with(reference.registry().to_owned(), new_limit);
        let _permit = limit.acquire().await;
        let pull = async {
            let image = self.client.open(&reference, &access).await?;
            let key = (std::mem::discriminant(lookup), image.digest().clone());
            let content = Arc::clone(self.content.lock().get_or_insert(key, Arc::default));
            content.get_or_try_init(|| read(lookup, &image)).await.cloned()
        };
        tokio::time::timeout(LOOKUP_TIME, pull).await.context("no answer in two minutes")?
    }
}

fn name(lookup: &Lookup) -> &str {
    let (Lookup::Release(image) | Lookup::Labels(image)) = lookup;
    image
}

fn is_tag(lookup: &Lookup) -> bool {
    !name(lookup).contains('@')
}

async fn read(lookup: &Lookup, image: &Image) -> anyhow::Result<Found> {
    const PATH: &str = Release::PATH;
    if let Lookup::Labels(_) = lookup {
        return Ok(Found::Labels(Arc::new(image.labels().await?)));
    }
    let Some(file) = image.read_file(PATH, MAX_METADATA_BYTES).await? else {
        bail!("it has no {PATH}, so it is not an OpenShift release");
    };
    match Release::from_image_references(&file) {
        Ok(release) => Ok(Found::Release(Arc::new(release))),
        Err(error) => bail!("its {PATH} is not an ImageStream: {:.300}", error.to_string()),
    }
}

/// The cached answers for one pull secret. It records which look-ups it is asked for.
pub(crate) struct View<'a> {
    registries: &'a Registries,
    login: Arc<[u8]>,
    since: Instant,
    asked: RefCell<HashMap<Lookup, Seen>>,
}

/// What a view gave for one look-up. It gives the same every time.
pub(crate) struct Seen {
    pub(crate) answer: Option<Result<Found, String>>,
    due: bool,
}

impl View<'_> {
    /// Whether any look-up was of a tag, whose answer may change.
    pub(crate) fn uses_tags(&self) -> bool {
        self.asked.borrow().keys().any(is_tag)
    }

    /// The look-ups that should be sent to a registry now.
    pub(crate) fn into_due(self) -> Vec<(LookupKey, Seen)> {
        let due = self.asked.into_inner().into_iter().filter(|(_, seen)| seen.due);
        due.map(|(lookup, seen)| ((lookup, self.login.clone()), seen)).collect()
    }

    fn look(&self, lookup: &Lookup) -> Seen {
        let any_login = self.registries.any_login.as_ref();
        if let Some(found) = any_login.and_then(|answers| answers.read().get(lookup).cloned()) {
            return Seen { answer: Some(Ok(found)), due: false };
        }
        let cached =
            self.registries.lookups.lock().get(&(lookup.clone(), self.login.clone())).cloned();
        match cached.and_then(|cached| cached.answer.lock().clone()) {
            None => Seen { answer: None, due: true },
            Some((answer, at)) => {
                let expires = answer.is_err() || is_tag(lookup) && at.elapsed() >= TAG_LIFE;
                Seen { answer: Some(answer), due: expires && at < self.since }
            }
        }
    }
}

impl Images for View<'_> {
    fn get(&self, lookup: &Lookup) -> Option<Result<Found, String>> {
        let mut asked = self.asked.borrow_mut();
        asked.entry(lookup.clone()).or_insert_with(|| self.look(lookup)).answer.clone()
    }
}
