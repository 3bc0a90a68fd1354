//! A permit that is released after a time limit, so that a slow holder cannot block the others.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

/// Holds a permit until it is dropped, or until its time is up.
#[derive(Debug)]
pub struct TimedPermit {
    _holder: AbortOnDropHandle<()>,
}

impl TimedPermit {
    /// Drops `permit` after `length` at the latest.
    pub fn new(permit: impl Send + 'static, length: Duration) -> Self {
        let holder = tokio::spawn(async move {
            tokio::time::sleep(length).await;
            drop(permit);
        });
        Self { _holder: AbortOnDropHandle::new(holder) }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::Semaphore;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_permit_ends_when_dropped_or_by_itself() {
        static PERMITS: Semaphore = Semaphore::const_new(1);
        let (start, length) = (Instant::now(), Duration::from_secs(2));
        drop(TimedPermit::new(PERMITS.acquire().await, length));
        let _kept = TimedPermit::new(PERMITS.acquire().await, length);
        assert_eq!(start.elapsed(), Duration::ZERO);
        drop(PERMITS.acquire().await);
        assert_eq!(start.elapsed(), length);
    }
}
