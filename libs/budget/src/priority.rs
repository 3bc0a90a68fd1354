//! Runs the work of a guest that uses much processor time at the lowest priority.
//!
//! Such a guest still gets whatever time the others leave, so nothing is slowed on a replica that has time to spare.

use std::future::poll_fn;
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use crate::Budget;
use crate::account::Account;

/// A guest earns a second of processor time in this many seconds. An unoptimised build takes about ten times as long
/// for the same work, and would otherwise count every install as heavy.
const EARNING: u32 = if cfg!(debug_assertions) { 1 } else { 10 };
/// How much it may use at once, beyond what it has earned.
const BURST: Duration = Duration::from_secs(2);
/// Use beyond the burst and this much is forgiven, so that a guest is back to normal soon after it has calmed down.
const MAX_DEBT: Duration = Duration::from_secs(2);
/// A download holds a thread while it lasts.
const MAX_BLOCKING_THREADS: usize = 10_000;

/// Tasks share one type, because tokio's code for a task is large and is compiled anew for each type.
type Task = BoxFuture<'static, ()>;

tokio::task_local! {
    static CURRENT: Budget;
}

/// A thread cannot raise its priority again, so the lowest priority has threads of its own.
static BACKGROUND: LazyLock<Option<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.enable_all().max_blocking_threads(MAX_BLOCKING_THREADS).thread_name("background");
    builder.on_thread_start(|| Thread::current().lower_priority()).build().ok()
});

/// Only Linux gives each thread a priority of its own. Elsewhere, all work keeps that of the process.
#[derive(Clone, Copy)]
pub(crate) struct Thread(Option<rustix::process::Pid>);

impl Thread {
    pub(crate) fn current() -> Self {
        #[cfg(target_os = "linux")]
        return Self(Some(rustix::thread::gettid()));
        #[cfg(not(target_os = "linux"))]
        Self(None)
    }

    pub(crate) fn lower_priority(self) {
        if self.0.is_some() {
            let _ = rustix::process::setpriority_process(self.0, 19);
        }
    }
}

impl Account {
    pub(crate) fn is_heavy(&self) -> bool {
        self.earned_at.lock().saturating_duration_since(Instant::now()) > BURST * EARNING
    }

    pub(crate) fn spend(&self, time: Duration) {
        let (mut earned_at, now) = (self.earned_at.lock(), Instant::now());
        *earned_at = (earned_at.max(now) + time * EARNING).min(now + (BURST + MAX_DEBT) * EARNING);
    }

    /// Counts the time for which this thread runs, and not that for which it waits for a processor.
    pub(crate) fn measure<T>(&self, work: impl FnOnce() -> T) -> T {
        let clock =
            || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let (start, outcome) = (clock(), work());
        self.spend(clock().saturating_sub(start));
        outcome
    }
}

impl Budget {
    /// The budget under which the present task runs, or else one with no limits.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Spawns a task that [runs](Self::run) under this budget.
    pub fn spawn(&self, task: Task) -> JoinHandle<()> {
        match &self.0 {
            Some(account) => account.replica.runtime.spawn(self.clone().run_task(task)),
            None => tokio::spawn(task),
        }
    }

    /// Runs a future as this guest's work. Between two polls, it moves to the threads of the priority that is due.
    pub fn run<F: Future<Output: Send> + Send + 'static>(
        self,
        future: F,
    ) -> impl Future<Output = F::Output> + Send {
        let (task, output) = future.remote_handle();
        self.run_task(Box::pin(task)).then(|()| output)
    }

    fn run_task(self, task: Task) -> Task {
        let mut task: Task = Box::pin(CURRENT.scope(self.clone(), task));
        Box::pin(async move {
            let Some(account) = self.shared_account() else { return task.await };
            while let Some(rest) = poll_while(Arc::clone(account), false, task).await {
                let Some(background) = &*BACKGROUND else { return rest.await };
                let lowered = background.spawn(poll_while(Arc::clone(account), true, rest));
                task = match AbortOnDropHandle::new(lowered).await {
                    Ok(Some(rest)) => rest,
                    Ok(None) => return,
                    // That runtime never shuts down, so the task has panicked.
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                };
            }
        })
    }

    /// The account, if the guest shares its replica with others.
    pub(crate) fn shared_account(&self) -> Option<&Arc<Account>> {
        self.0.as_ref().filter(|account| !account.is_sole)
    }
}

/// Polls a task for as long as whether the guest is heavy equals `heavy`, and then gives it back unless it has ended.
async fn poll_while(account: Arc<Account>, heavy: bool, mut task: Task) -> Option<Task> {
    let is_unfinished = poll_fn(|context| {
        if account.is_heavy() != heavy {
            return Poll::Ready(true);
        }
        account.measure(|| task.as_mut().poll(context)).map(|()| false)
    });
    is_unfinished.await.then_some(task)
}
