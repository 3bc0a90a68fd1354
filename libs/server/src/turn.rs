//! A place in a line that nobody can keep for long.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

/// Holds a permit until it is dropped, or until its time is up.
#[derive(Debug)]
pub struct Turn {
    _holder: AbortOnDropHandle<()>,
}

impl Turn {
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
    async fn a_turn_ends_when_dropped_or_by_itself() {
        static LINE: Semaphore = Semaphore::const_new(1);
        let (start, length) = (Instant::now(), Duration::from_secs(2));
        drop(Turn::new(LINE.acquire().await, length));
        let _kept = Turn::new(LINE.acquire().await, length);
        assert_eq!(start.elapsed(), Duration::ZERO);
        drop(LINE.acquire().await);
        assert_eq!(start.elapsed(), length);
    }
}
