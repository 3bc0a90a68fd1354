use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use towline_proxy_dialer::Stream;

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

/// The check that every write to a guest must pass before it is sent.
#[derive(Clone, Debug)]
pub struct Fence {
    /// The time until which this replica's Lease is valid, so that no other replica can have taken over.
    lease: watch::Receiver<Instant>,
    /// Whether the cluster is only observed, so that every write is refused.
    pub observing: bool,
    /// Cancelled once it is known that nobody else manages the cluster.
    confirmed: CancellationToken,
    closed: CancellationToken,
    writes: TaskTracker,
}

impl Fence {
    /// A fence that lets writes through while the replica's `lease` lasts.
    pub fn new(lease: watch::Receiver<Instant>, observing: bool) -> Self {
        let fence = Self::unconfirmed(lease, observing);
        fence.confirm();
        fence
    }

    /// A fence at which writes wait for [`Self::confirm`].
    pub fn unconfirmed(lease: watch::Receiver<Instant>, observing: bool) -> Self {
        let (confirmed, closed) = (CancellationToken::new(), CancellationToken::new());
        Self { lease, observing, confirmed, closed, writes: TaskTracker::new() }
    }

    /// Lets writes through, now that nobody else manages the cluster.
    pub fn confirm(&self) {
        self.confirmed.cancel();
    }

    /// If the Lease has lapsed, waits for a renewal, which can succeed only if nobody has taken over.
    pub(crate) async fn renewed(&self) -> Result<(), Refusal> {
        let mut lease = self.lease.clone();
        let valid = async { lease.wait_for(|until| *until > Instant::now()).await.ok().map(drop) };
        self.closed.run_until_cancelled(valid).await.flatten().ok_or(Refusal::Released)
    }

    /// Waits until the Lease has lapsed, so that another replica may have taken over.
    pub async fn lapsed(&self) {
        loop {
            let until = *self.lease.borrow();
            if until <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(until).await;
        }
    }

    /// Lets one write through.
    pub(crate) async fn pass(&self) -> Result<TaskTrackerToken, Refusal> {
        if self.observing {
            return Err(Refusal::Observing);
        }
        self.closed.run_until_cancelled(self.confirmed.cancelled()).await;
        self.renewed().await?;
        let token = self.writes.token();
        if self.closed.is_cancelled() { Err(Refusal::Released) } else { Ok(token) }
    }

    /// Refuses new writes, and waits for the answers to those in flight.
    pub async fn close(&self) {
        self.closed.cancel();
        self.writes.close();
        let _ = tokio::time::timeout(SETTLE_LIMIT, self.writes.wait()).await;
    }
}

/// A connection that sends nothing once the Lease has lapsed. A process can be paused with a write
/// past the fence but still in a buffer, and wake when another replica has taken over.
pub(crate) struct FencedStream {
    pub(crate) stream: Stream,
    pub(crate) fence: Option<Fence>,
}

impl AsyncWrite for FencedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.fence.as_ref().is_some_and(|fence| *fence.lease.borrow() <= Instant::now()) {
            return Poll::Ready(Err(io::Error::other("this replica's Lease has lapsed")));
        }
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl AsyncRead for FencedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl Connection for FencedStream {
    fn connected(&self) -> Connected {
        self.stream.connected()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn writes_wait_until_the_cluster_is_known_to_be_ours() {
        let (_lease, until) = watch::channel(Instant::now() + Duration::from_secs(10));
        let [ours, theirs] = [(); 2].map(|()| Fence::unconfirmed(until.clone(), false));
        let (mut granted, mut refused) = (Box::pin(ours.pass()), Box::pin(theirs.pass()));
        assert!((&mut granted).now_or_never().is_none() && (&mut refused).now_or_never().is_none());
        ours.confirm();
        theirs.close().await;
        assert!(granted.await.is_ok());
        assert_eq!(refused.await.unwrap_err(), Refusal::Released);
    }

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
