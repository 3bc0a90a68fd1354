use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// A frozen API server must not hold up a handover for long.
const SETTLE_LIMIT: Duration = Duration::from_secs(2);

/// Why a write was not sent.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("this guest is only observed, so nothing is written to it")]
    Observing,
    #[error("this replica no longer holds the guest")]
    Released,
}

/// Stands between the controllers and every write to a guest.
#[derive(Clone, Debug)]
pub(crate) struct Fence {
    /// Until when no other replica can have started.
    lease: watch::Receiver<Instant>,
    pub(crate) observing: bool,
    closed: CancellationToken,
    writes: TaskTracker,
}

impl Fence {
    pub(crate) fn new(lease: watch::Receiver<Instant>, observing: bool) -> Self {
        Self { lease, observing, closed: CancellationToken::new(), writes: TaskTracker::new() }
    }

    /// Lets one write through. If the Lease has lapsed it waits for a renewal, which can succeed
    /// only if nobody has taken over.
    pub(crate) async fn pass(&self) -> Result<TaskTrackerToken, Refusal> {
        if self.observing {
            return Err(Refusal::Observing);
        }
        let mut lease = self.lease.clone();
        let valid = async { lease.wait_for(|until| *until > Instant::now()).await.is_ok() };
        let valid = self.closed.run_until_cancelled(valid).await;
        let token = self.writes.token();
        if valid == Some(true) && !self.closed.is_cancelled() {
            Ok(token)
        } else {
            Err(Refusal::Released)
        }
    }

    /// Refuses new writes, and waits for the answers to those in flight.
    pub(crate) async fn close(&self) {
        self.closed.cancel();
        self.writes.close();
        let _ = tokio::time::timeout(SETTLE_LIMIT, self.writes.wait()).await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn writes_wait_out_a_lapsed_lease_and_end_with_the_fence() {
        let (lease, until) = watch::channel(Instant::now() + Duration::from_secs(10));
        assert_eq!(Fence::new(until.clone(), true).pass().await.unwrap_err(), Refusal::Observing);
        let fence = Fence::new(until, false);
        let in_flight = fence.pass().await.unwrap();

        tokio::time::advance(Duration::from_secs(10)).await;
        let mut late = Box::pin(fence.pass());
        assert!((&mut late).now_or_never().is_none());
        lease.send_replace(Instant::now() + Duration::from_secs(10));
        drop(late.await.unwrap());

        let mut closing = Box::pin(fence.close());
        assert!((&mut closing).now_or_never().is_none());
        assert_eq!(fence.pass().await.unwrap_err(), Refusal::Released);
        drop(in_flight);
        assert!(closing.now_or_never().is_some());
    }
}
