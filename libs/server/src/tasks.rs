//! Supervises the tasks that other work relies on, so that none of them ends unnoticed.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use towline_budget::{Budget, Degradation};

use crate::metrics;

/// The tasks of a process, or those of one guest. Their owner waits for [`Self::failed`], and then starts afresh.
#[derive(Clone, Debug, Default)]
pub struct Tasks {
    /// The budget under which they run.
    pub budget: Budget,
    failure: watch::Sender<Option<Degradation>>,
}

impl Tasks {
    /// No task has failed yet.
    pub fn new(budget: Budget) -> Self {
        Self { budget, failure: watch::Sender::default() }
    }

    /// Spawns a task that fails if it panics. `name` completes a sentence, as "the watch of pods" does.
    pub fn spawn(
        &self,
        name: impl Display + Send + 'static,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> JoinHandle<()> {
        self.spawn_boxed(Box::new(name), Box::pin(task))
    }

    fn spawn_boxed(
        &self,
        name: Box<dyn Display + Send>,
        task: BoxFuture<'static, ()>,
    ) -> JoinHandle<()> {
        let tasks = self.clone();
        self.budget.spawn(Box::pin(async move { _ = tasks.catch(name, task).await }))
    }

    /// Runs a future in place. If it panics, that is a failure, and there is no output.
    pub fn catch<F: Future>(
        &self,
        name: impl Display,
        future: F,
    ) -> impl Future<Output = Option<F::Output>> {
        let caught = AssertUnwindSafe(Box::pin(future)).catch_unwind();
        caught
            .map(move |outcome| outcome.map_err(|_| self.report(&format!("{name} panicked"))).ok())
    }

    /// Spawns a task that fails if it panics or ends.
    pub fn spawn_lasting(&self, name: &'static str, task: impl Future + Send + 'static) {
        let tasks = self.clone();
        self.spawn(name, task.map(move |_| tasks.report(&format!("{name} ended"))));
    }

    /// What failed first, if anything has.
    pub fn failure(&self) -> Option<Degradation> {
        self.failure.borrow().clone()
    }

    /// Waits until a task has failed, and says which.
    pub async fn failed(&self) -> Degradation {
        let mut changes = self.failure.subscribe();
        loop {
            if let Some(failure) = self.failure() {
                return failure;
            }
            let _ = changes.changed().await;
        }
    }

    /// Tells the owner that a task cannot go on.
    pub fn fail(&self, cause: Degradation) {
        self.failure.send_modify(|first| _ = first.get_or_insert(cause));
    }

    fn report(&self, what: &str) {
        let message = format!("{what}, which is a bug in Towline; see its log");
        tracing::error!(error = message, "a task has failed");
        metrics::TASK_FAILURES.increment(&[]);
        self.fail(Degradation { reason: "TaskFailed".to_owned(), message });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_a_failure_and_so_is_the_end_of_a_lasting_task() {
        let tasks = Tasks::default();
        tasks.spawn("a short task", async {}).await.unwrap();
        let aborted = tasks.spawn("an aborted task", std::future::pending());
        aborted.abort();
        aborted.await.unwrap_err();
        assert_eq!(tasks.failure(), None);
        tasks.spawn("a broken task", async { panic!() });
        assert_eq!(tasks.failed().await.message.split(',').next(), Some("a broken task panicked"));

        let tasks = Tasks::default();
        tasks.spawn_lasting("a listener", async {});
        assert_eq!(tasks.failed().await.message.split(',').next(), Some("a listener ended"));
    }
}
