//! Runs work on threads that may block.

use futures::FutureExt;
use tokio::sync::oneshot;

use crate::Budget;

/// Blocking work has ended without a result.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("a computation panicked, which is a bug in Towline; see its log")]
pub struct Panicked;

/// Jobs share one type, because tokio's code for a job is large and is compiled anew for each type.
pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// Splits `work` into a job and its result.
pub(crate) fn job<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> (Job, impl Future<Output = Result<T, Panicked>> + Send) {
    let (sender, result) = oneshot::channel();
    (Box::new(move || _ = sender.send(work())), result.map(|result| result.or(Err(Panicked))))
}

/// Starts `work` at once, like tokio's `spawn_blocking`, and counts the processor time for the
/// [current](Budget::current) guest. Work that can take long needs a [`Turn`](crate::Turn) instead.
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T, Panicked>> + Send {
    let (job, result) = job(work);
    start(job);
    result
}

fn start(job: Job) {
    let budget = Budget::current();
    tokio::task::spawn_blocking(move || match budget.shared_account() {
        Some(account) => account.measure(job),
        None => job(),
    });
}
