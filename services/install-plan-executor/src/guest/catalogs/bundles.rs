//! Reads bundles from catalog-registry-proxy. One read serves a burst of installs.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};
use towline_budget::{Exceeded, Resource, Share, Work};
use towline_install_plan::{Bundle, Origin};
use towline_proto::v1::get_manifests_response::Part;
use towline_proto::v1::{BundleSummary, GetManifestsRequest};
use towline_subscriptions::catalog::{FetchError, Fetched, Revision, Source};
use towline_weak_map::WeakMap;

use super::Catalogs;

const MAX_BUNDLE_BYTES: usize = 256 << 20;
const TIME_LIMIT: Duration = Duration::from_mins(10);
/// A bundle is kept long enough that the pass and the plan's first attempt share one read.
const REMEMBERED_FOR: Duration = Duration::from_secs(5);

type Read = OnceCell<Result<Arc<Fetched>, FetchError>>;

/// A request, and the revision of its catalog, which changes with the content and with the rules for pulls.
type Key = (Origin, Option<Revision>);

/// One guest's reads that are under way, or have just succeeded.
#[derive(Default)]
pub(super) struct Recent(WeakMap<Key, Read>);

impl Recent {
    fn entry(&self, key: Key) -> Arc<Read> {
        if self.0.get(&key).is_some_and(|read| matches!(read.get(), Some(Err(_)))) {
            self.0.remove(&key);
        }
        self.0.get_or_insert_with(key, Read::new)
    }
}

impl Catalogs {
    /// Reads a bundle from its catalog, `source`. If `origin` has a content hash, only that content will do.
    pub(crate) async fn bundle(
        &self,
        origin: &Origin,
        source: Option<&Source>,
    ) -> Result<Arc<Fetched>, FetchError> {
        let origin =
            Origin { replaces: String::new(), properties: String::new(), ..origin.clone() };
        let state = source.map(Source::revision);
        let read = self.recent.entry((origin.clone(), state.clone()));
        let fetch = async {
            let late = || FetchError::Pull(format!("it did not arrive within {TIME_LIMIT:?}"));
            let (fetched, share) =
                timeout(TIME_LIMIT, self.fetch(&origin)).await.unwrap_or_else(|_| Err(late()))?;
            let (image_digest, content_hash) =
                (fetched.image_digest.clone(), fetched.content_hash.clone());
            let pinned =
                self.recent.entry((Origin { image_digest, content_hash, ..origin.clone() }, state));
            let fetched = Arc::new(fetched);
            // Also keep the result under its pinned origin, by which the plan will ask. That entry may be set already.
            let _ = pinned.set(Ok(Arc::clone(&fetched)));
            let (kept, in_use) = ((Arc::clone(&read), pinned), Arc::downgrade(&fetched));
            tokio::spawn(async move {
                sleep(REMEMBERED_FOR).await;
                drop(kept);
                while in_use.strong_count() > 0 {
                    sleep(REMEMBERED_FOR).await;
                }
                drop(share);
            });
            Ok(fetched)
        };
        read.get_or_init(|| fetch).await.clone()
    }

    #[tracing::instrument(name = "read_bundle", skip_all, fields(bundle = origin.bundle))]
    async fn fetch(&self, origin: &Origin) -> Result<(Fetched, Arc<Share>), FetchError> {
        let request = GetManifestsRequest {
            guest: self.guest.clone(),
            catalog_namespace: origin.catalog_namespace.clone(),
            catalog_name: origin.catalog.clone(),
            package: origin.package.clone(),
            bundle: origin.bundle.clone(),
            image: origin.image.clone(),
            image_digest: origin.image_digest.clone(),
            content_hash: origin.content_hash.clone(),
        };
        let refused = |status: Status| refusal(&status);
        let mut stream =
            self.client.clone().get_manifests(request).await.map_err(refused)?.into_inner();
        let Some(Part::Summary(summary)) =
            stream.message().await.map_err(refused)?.and_then(|message| message.part)
        else {
            return Err(FetchError::Unavailable("the catalog service sent no summary".to_owned()));
        };
        let BundleSummary { image_digest, content_hash, warnings, .. } = summary;
        // The summary is this guest's proof that it may read the content.
        if let Some(bundle) = self.shared.bundles.get(&content_hash) {
            return self.charge(Fetched { bundle, image_digest, content_hash });
        }
        for warning in warnings {
            tracing::warn!(
                guest = self.guest,
                bundle = origin.bundle,
                warning,
                "a bundle was read only in part"
            );
        }

        let mut files: Vec<(String, Vec<u8>)> = Vec::new();
        let (mut size, mut charge) = (0, self.budget.open(Resource::Content));
        while let Some(message) = stream.message().await.map_err(refused)? {
            let Some(Part::Chunk(chunk)) = message.part else { continue };
            size += chunk.data.len();
            if size > MAX_BUNDLE_BYTES {
                return Err(FetchError::Invalid(format!(
                    "it exceeds {} MiB",
                    MAX_BUNDLE_BYTES >> 20
                )));
            }
            // A buffer that grows may take twice its content.
            charge.resize(2 * size as u64).map_err(|refusal| self.over_budget(&refusal))?;
            match files.last_mut() {
                Some((_, json)) if chunk.file.is_empty() => json.extend_from_slice(&chunk.data),
                _ => files.push((chunk.file, chunk.data.into())),
            }
        }
        let parsed = self.budget.turn(Work::Bundle).await.run(move || parse(files)).await;
        let parsed = parsed.map_err(|error| FetchError::Unavailable(error.to_string()))??;
        let bundle = self.shared.bundles.get_or_insert_with(content_hash.clone(), || parsed);
        drop(charge);
        self.charge(Fetched { bundle, image_digest, content_hash })
    }

    fn charge(&self, fetched: Fetched) -> Result<(Fetched, Arc<Share>), FetchError> {
        let key = format!("bundle {}", fetched.content_hash);
        let share = self.budget.share(Resource::Content, &key, fetched.bundle.text_bytes() as u64);
        Ok((fetched, share.map_err(|refusal| self.over_budget(&refusal))?))
    }

    fn over_budget(&self, refusal: &Exceeded) -> FetchError {
        self.budget.raise_briefly(refusal);
        FetchError::Pull(refusal.to_string())
    }
}

fn parse(files: Vec<(String, Vec<u8>)>) -> Result<Bundle, FetchError> {
    let texts = files.into_iter().map(|(file, json)| match String::from_utf8(json) {
        Ok(json) => Ok((file, json)),
        Err(error) => Err(FetchError::Invalid(format!("{file}: {error}"))),
    });
    Bundle::parse(texts.collect::<Result<Vec<_>, _>>()?)
        .map_err(|error| FetchError::Invalid(error.to_string()))
}

fn refusal(status: &Status) -> FetchError {
    let message = status.message().to_owned();
    match status.code() {
        Code::NotFound => FetchError::Gone(message),
        Code::Aborted | Code::ResourceExhausted => FetchError::Pull(message),
        Code::FailedPrecondition | Code::InvalidArgument => FetchError::Invalid(message),
        _ => FetchError::Unavailable(message),
    }
}
