//! Reads the bundles of a pass without letting a slow one hold up its namespace.
//!
//! A fetch that outlasts the pass goes on in the background, and wakes the namespace when it ends.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use towline_backoff::Backoff;
use towline_controller::{Reads, Tracked};
use towline_install_plan::Origin;
use towline_subscriptions::catalog::{FetchError, Fetched, Revision, Source};
use towline_subscriptions::plans::Bundles;
use tracing::Instrument;

use crate::guest::Cluster;

/// How long after its start a fetch may keep a pass waiting.
const WAIT_LIMIT: Duration = Duration::from_secs(2);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));

pub(super) struct Unpacker {
    cluster: Arc<Cluster>,
    namespaces: Mutex<HashMap<String, Fetches>>,
}

#[derive(Default)]
struct Fetches {
    open: HashMap<Origin, Fetch>,
    /// The probes that have succeeded.
    proven: HashSet<Origin>,
}

struct Fetch {
    /// Set once, when the fetch ends.
    outcome: Arc<OnceLock<Result<Arc<Fetched>, FetchError>>>,
    has_ended: Arc<Tracked<bool>>,
    due: Instant,
    /// The revision of its catalog at the start. A fetch that hangs is dropped when that changes.
    revision: Option<Revision>,
    /// Whether a pass has gone on without it.
    is_late: bool,
    backoff: Backoff,
    /// Set once a pass has seen it fail.
    retry_at: Option<Instant>,
    _task: AbortOnDropHandle<()>,
}

impl Unpacker {
    pub(super) fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, namespaces: Mutex::default() }
    }

    pub(super) fn forget(&self, namespace: &str) {
        self.namespaces.lock().remove(namespace);
    }

    /// Reads the `wanted` bundles, and those of `probes` that have never been read. Also says whether any is still on
    /// its way.
    pub(super) async fn read(
        &self,
        read: &Reads,
        namespace: &str,
        mut wanted: HashSet<Origin>,
        probes: Vec<Origin>,
    ) -> (Bundles, bool) {
        let Fetches { open: mut earlier, mut proven } =
            self.namespaces.lock().remove(namespace).unwrap_or_default();
        proven.retain(|origin| probes.contains(origin));
        wanted.extend(probes.iter().filter(|origin| !proven.contains(origin)).cloned());
        let mut open = HashMap::new();
        for origin in wanted {
            let source =
                self.cluster.catalogs.find(read, &origin.catalog_namespace, &origin.catalog);
            let fetch = match earlier
                .remove(&origin)
                .filter(|fetch| fetch.revision == source.as_deref().map(Source::revision))
            {
                Some(fetch) if fetch.retry_at.is_none_or(|at| Instant::now() < at) => fetch,
                Some(failed) => Fetch {
                    due: Instant::now(),
                    backoff: failed.backoff,
                    ..self.start(origin.clone(), source)
                },
                None => self.start(origin.clone(), source),
            };
            open.insert(origin, fetch);
        }

        let mut bundles = Bundles::new();
        for (origin, fetch) in &mut open {
            let mut changes = fetch.has_ended.changes();
            if fetch.outcome.get().is_none() {
                let _ = timeout_at(fetch.due, changes.changed()).await;
            }
            fetch.is_late |= fetch.outcome.get().is_none()
                && !fetch.has_ended.pick(read, |has_ended| *has_ended);
            bundles.extend(fetch.outcome.get().map(|outcome| (origin.clone(), outcome.clone())));
        }
        let is_reading = bundles.len() < open.len();
        open.retain(|origin, fetch| match bundles.get(origin) {
            None => true,
            // It is kept until the others have ended, or two slow ones would never be seen together.
            Some(Ok(_)) => is_reading,
            // The end of a late fetch wakes the namespace at once, so the fetch needs a backoff of its own.
            Some(Err(_)) => {
                fetch.retry_at.get_or_insert_with(|| Instant::now() + fetch.backoff.fail());
                fetch.is_late
            }
        });
        proven
            .extend(probes.into_iter().filter(|origin| matches!(bundles.get(origin), Some(Ok(_)))));
        self.namespaces.lock().insert(namespace.to_owned(), Fetches { open, proven });
        (bundles, is_reading)
    }

    fn start(&self, origin: Origin, source: Option<Arc<Source>>) -> Fetch {
        let (outcome, has_ended) = (Arc::new(OnceLock::new()), Arc::new(Tracked::new(false)));
        let revision = source.as_deref().map(Source::revision);
        let (cluster, result, ended) =
            (Arc::clone(&self.cluster), Arc::clone(&outcome), Arc::clone(&has_ended));
        let fetch = async move {
            let _ = result.set(cluster.catalogs.bundle(&origin, source.as_deref()).await);
            ended.update(|has_ended| *has_ended = true);
        };
        let task = AbortOnDropHandle::new(
            self.cluster
                .guest
                .informers
                .tasks
                .spawn("the read of a bundle", fetch.in_current_span()),
        );
        let due = Instant::now() + WAIT_LIMIT;
        Fetch {
            outcome,
            has_ended,
            due,
            revision,
            is_late: false,
            backoff: BACKOFF,
            retry_at: None,
            _task: task,
        }
    }
}
