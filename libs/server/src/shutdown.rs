use std::io;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// How long work may take to finish at shutdown. It is short, because all work is safe to interrupt.
const DRAIN_LIMIT: Duration = Duration::from_secs(4);

/// The two steps of a shutdown: *draining* starts no new work, *stopped* ends what is left.
#[derive(Clone, Debug, Default)]
pub struct Shutdown {
    requested: CancellationToken,
    draining: CancellationToken,
    stopped: CancellationToken,
    work: TaskTracker,
}

impl Shutdown {
    /// A shutdown that is [`requested`](Self::requested) by SIGTERM or SIGINT.
    pub fn on_signals() -> io::Result<Self> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let shutdown = Self::default();
        let requested = shutdown.requested.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            requested.cancel();
        });
        Ok(shutdown)
    }

    /// Resolves once a signal has come. Its caller starts the [`drain`](Self::drain).
    pub async fn requested(&self) {
        self.requested.cancelled().await;
    }

    /// Resolves once no new work should start.
    pub async fn draining(&self) {
        self.draining.cancelled().await;
    }

    /// Resolves once the drain is over.
    pub async fn stopped(&self) {
        self.stopped.cancelled().await;
    }

    /// Makes the drain wait until the token is dropped. It is `None` if the drain has already begun.
    pub fn begin_work(&self) -> Option<TaskTrackerToken> {
        let token = self.work.token();
        (!self.draining.is_cancelled()).then_some(token)
    }

    /// Lets running work finish, for a few seconds at most, and then stops.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.work.close();
        if tokio::time::timeout(DRAIN_LIMIT, self.work.wait()).await.is_err() {
            tracing::warn!(
                unfinished = self.work.len(),
                "the drain ran out of time; the next replica resumes this work"
            );
        }
        self.stopped.cancel();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_drain_waits_for_work_in_hand_and_refuses_more() {
        let shutdown = Shutdown::default();
        let work = shutdown.begin_work().unwrap();
        let mut drain = Box::pin(shutdown.drain());
        assert!((&mut drain).now_or_never().is_none());
        assert!(shutdown.begin_work().is_none());
        assert!(shutdown.stopped().now_or_never().is_none());
        drop(work);
        drain.await;
        assert!(shutdown.stopped().now_or_never().is_some());
    }
}
