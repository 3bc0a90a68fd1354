//! Reads the bundles of a pass without letting a slow one hold up its namespace.
//!
//! A read that outlasts the pass goes on in the background, and wakes the namespace when it ends.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use towline_controller::Queue;
use towline_install_plan::Origin;
use towline_subscriptions::catalog::{FetchError, Fetched};
use towline_subscriptions::plans::Bundles;
use tracing::Instrument;

use crate::guest::Cluster;

/// How long after its start a read may keep a pass waiting.
const PATIENCE: Duration = Duration::from_secs(2);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LAST_BACKOFF: Duration = Duration::from_secs(30);

pub(super) struct Unpacker {
    cluster: Arc<Cluster>,
    queue: Queue<String>,
    namespaces: Mutex<HashMap<String, Reads>>,
}

#[derive(Default)]
struct Reads {
    open: HashMap<Origin, Read>,
    /// The probes that have succeeded.
    proven: HashSet<Origin>,
    /// Counts the reads that ended after their pass had.
    arrivals: Arc<AtomicU64>,
}

struct Read {
    outcome: watch::Receiver<Option<Result<Arc<Fetched>, FetchError>>>,
    due: Instant,
    /// The state of its catalog at the start. A read that hangs must not outlive its cause.
    epoch: Option<(String, (u64, u64))>,
    late: Arc<AtomicBool>,
    backoff: Duration,
    /// Set once a pass has seen it fail.
    retry_at: Option<Instant>,
    _task: AbortOnDropHandle<()>,
}

impl Unpacker {
    pub(super) fn new(cluster: Arc<Cluster>, queue: Queue<String>) -> Self {
        Self { cluster, queue, namespaces: Mutex::default() }
    }

    pub(super) fn arrivals(&self, namespace: &str) -> u64 {
        self.namespaces
            .lock()
            .get(namespace)
            .map_or(0, |reads| reads.arrivals.load(Ordering::SeqCst))
    }

    pub(super) fn is_reading(&self, namespace: &str) -> bool {
        let namespaces = self.namespaces.lock();
        let mut reads = namespaces.get(namespace).into_iter().flat_map(|reads| reads.open.values());
        reads.any(|read| read.outcome.borrow().is_none())
    }

    pub(super) fn forget(&self, namespace: &str) {
        self.namespaces.lock().remove(namespace);
    }

    /// Reads the `wanted` bundles, and those of `probes` that have never been read.
    pub(super) async fn read(
        &self,
        namespace: &str,
        mut wanted: HashSet<Origin>,
        probes: Vec<Origin>,
    ) -> Bundles {
        let (mut earlier, arrivals) = {
            let mut namespaces = self.namespaces.lock();
            let reads = namespaces.entry(namespace.to_owned()).or_default();
            reads.proven.retain(|origin| probes.contains(origin));
            wanted.extend(probes.iter().filter(|origin| !reads.proven.contains(origin)).cloned());
            (std::mem::take(&mut reads.open), Arc::clone(&reads.arrivals))
        };
        let mut open = HashMap::new();
        for origin in wanted {
            let source = self.cluster.catalogs.find(&origin.catalog_namespace, &origin.catalog);
            let epoch = source.map(|source| (source.digest.clone(), source.epoch));
            let read = match earlier.remove(&origin).filter(|read| read.epoch == epoch) {
                Some(read) if read.retry_at.is_none_or(|at| Instant::now() < at) => read,
                Some(failed) => Read {
                    due: Instant::now(),
                    backoff: LAST_BACKOFF.min(failed.backoff * 2),
                    ..self.start(namespace, origin.clone(), epoch, &arrivals)
                },
                None => self.start(namespace, origin.clone(), epoch, &arrivals),
            };
            open.insert(origin, read);
        }

        let mut bundles = Bundles::new();
        for (origin, read) in &mut open {
            drop(timeout_at(read.due, read.outcome.wait_for(Option::is_some)).await);
            // Set first: a read that ends now is either seen below or announces itself.
            if read.outcome.borrow().is_none() {
                read.late.store(true, Ordering::SeqCst);
            }
            bundles.extend(read.outcome.borrow().clone().map(|outcome| (origin.clone(), outcome)));
        }
        let all_ended = bundles.len() == open.len();
        open.retain(|origin, read| match bundles.get(origin) {
            None => true,
            // It waits for the others, or two slow ones would never meet.
            Some(Ok(_)) => !all_ended,
            // Each arrival is a new input, which ends the gate's backoff. So a slow failure has its own.
            Some(Err(_)) => {
                read.retry_at.get_or_insert(Instant::now() + read.backoff);
                read.late.load(Ordering::SeqCst)
            }
        });
        let mut namespaces = self.namespaces.lock();
        let reads = namespaces.entry(namespace.to_owned()).or_default();
        reads
            .proven
            .extend(probes.into_iter().filter(|origin| matches!(bundles.get(origin), Some(Ok(_)))));
        reads.open = open;
        bundles
    }

    fn start(
        &self,
        namespace: &str,
        origin: Origin,
        epoch: Option<(String, (u64, u64))>,
        arrivals: &Arc<AtomicU64>,
    ) -> Read {
        let (sender, outcome) = watch::channel(None);
        let late = Arc::new(AtomicBool::new(false));
        let (cluster, queue, namespace) =
            (Arc::clone(&self.cluster), self.queue.clone(), namespace.to_owned());
        let (was_late, arrivals) = (Arc::clone(&late), Arc::clone(arrivals));
        let traceparent = towline_server::trace::traceparent();
        let read = async move {
            sender.send_replace(Some(cluster.catalogs.bundle(&origin).await));
            if was_late.load(Ordering::SeqCst) {
                arrivals.fetch_add(1, Ordering::SeqCst);
                queue.notify_traced(namespace, traceparent);
            }
        };
        let task = AbortOnDropHandle::new(tokio::spawn(read.in_current_span()));
        Read {
            outcome,
            due: Instant::now() + PATIENCE,
            epoch,
            late,
            backoff: FIRST_BACKOFF,
            retry_at: None,
            _task: task,
        }
    }
}
