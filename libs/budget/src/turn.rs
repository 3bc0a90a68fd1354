//! Has guests take turns at long computations, such as resolutions.
//!
//! A replica has as many turns as it has cores, and each guest waits for one at a time. Work that outlasts its turn goes
//! on at the lowest priority, so a guest waits for one short turn of each other guest at most.

use std::sync::Arc;
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::Budget;
use crate::blocking::{Job, Panicked, job};
use crate::priority::Thread;

const LENGTH: Duration = Duration::from_millis(500);
/// The parsed manifests that one guest's installs may hold at once. Those below the second size are not counted.
const PARSED_BYTES: u32 = 128 << 20;
const SMALL_PARSED_BYTES: usize = 128 << 10;
/// With this much stack, the YAML parser need not allocate another for each document.
const STACK_BYTES: usize = 16 << 20;

/// A kind of long computation. Parsing takes much memory that is not charged, so a guest parses only one catalog and one
/// bundle at a time.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// Reads a catalog.
    Catalog,
    /// Reads a bundle.
    Bundle,
    /// Anything else.
    Other,
}

/// What one guest's computations wait for.
#[derive(Debug)]
pub(crate) struct Queue {
    /// For catalogs and for bundles.
    parsers: [Arc<Semaphore>; 2],
    concurrency: Arc<Semaphore>,
    parsed: Arc<Semaphore>,
    /// Locked while the guest waits for one of the replica's turns.
    waiting: tokio::sync::Mutex<()>,
}

impl Queue {
    pub(crate) fn new(concurrency: usize) -> Self {
        let semaphore = |permits| Arc::new(Semaphore::new(permits));
        Self {
            parsers: [1; 2].map(semaphore),
            concurrency: semaphore(concurrency),
            parsed: semaphore(PARSED_BYTES as usize),
            waiting: tokio::sync::Mutex::default(),
        }
    }
}

/// Room in a guest's budget for one computation.
#[must_use]
pub struct Turn {
    budget: Budget,
    _permits: Vec<OwnedSemaphorePermit>,
}

impl Budget {
    /// Waits until the guest may hold a manifest that takes this much memory once parsed. Keep the result meanwhile.
    pub async fn room_for_parsed(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let account = self.shared_account().filter(|_| bytes > SMALL_PARSED_BYTES)?;
        let permits = u32::try_from(bytes).unwrap_or(u32::MAX).min(PARSED_BYTES);
        Arc::clone(&account.queue.parsed).acquire_many_owned(permits).await.ok()
    }

    /// Waits until the guest may start such work. Call it before taking a lock that other guests wait for.
    pub async fn turn(&self, work: Work) -> Turn {
        let mut permits = Vec::new();
        if let Some(Queue { parsers, concurrency, .. }) =
            self.0.as_ref().map(|account| &account.queue)
        {
            for semaphore in parsers.get(work as usize).into_iter().chain([concurrency]) {
                permits.extend(Arc::clone(semaphore).acquire_owned().await);
            }
        }
        Turn { budget: self.clone(), _permits: permits }
    }
}

impl Turn {
    /// Runs `work` on a thread that may block. It keeps its room until it ends, even if this future is dropped.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Panicked> {
        let (job, result) = job(work);
        self.run_job(job).await;
        result.await
    }

    async fn run_job(self, job: Job) {
        let Some(account) = self.budget.shared_account().cloned() else {
            return drop(spawn_blocking(move || (job(), drop(self))).await);
        };
        let waiting = account.queue.waiting.lock().await;
        let is_heavy = account.is_heavy();
        let mut turn = Some(account.replica.turns[usize::from(is_heavy)].acquire().await);
        drop(waiting);

        let thread = Arc::new(Mutex::new(None));
        let (running, measured) = (Arc::clone(&thread), Arc::clone(&account));
        let mut ended = account.replica.runtime.spawn_blocking(move || {
            let _turn = self;
            on_own_thread(is_heavy, &running, || measured.measure(job));
        });
        while timeout(LENGTH, &mut ended).await.is_err() {
            drop(turn.take());
            if let Some(thread) = *thread.lock() {
                thread.lower_priority();
            }
        }
    }
}

/// The thread is a new one, because its priority may be lowered for good. `running` names it while it lasts.
fn on_own_thread(is_low: bool, running: &Mutex<Option<Thread>>, work: impl FnOnce() + Send) {
    let job = || {
        let thread = *running.lock().insert(Thread::current());
        if is_low {
            thread.lower_priority();
        }
        work();
        *running.lock() = None;
    };
    let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
    // A panic drops the job's result, and so does a thread that cannot be started. The caller learns of both from that.
    std::thread::scope(|scope| drop(builder.spawn_scoped(scope, job).map(ScopedJoinHandle::join)));
}
