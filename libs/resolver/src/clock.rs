//! Shares a namespace's time among the steps of its resolution, so that no step can take it all.

use std::time::{Duration, Instant};

/// A step gets at least this fraction of the time that is left, however many steps wait.
const SMALLEST_SHARE: u32 = 16;
/// This fraction of the limit is kept for the Subscriptions that do not need the SAT solver.
const RESERVE: u32 = 10;

#[derive(Debug)]
pub(crate) struct OutOfTime;

pub(crate) struct Clock {
    pub(crate) limit: Duration,
    pub(crate) end: Instant,
}

impl Clock {
    pub(crate) fn start(limit: Duration) -> Self {
        Self { limit, end: Instant::now() + limit }
    }

    /// The deadline of the first of `steps` costly steps. Together they get half of what is left.
    pub(crate) fn share(&self, steps: usize) -> Instant {
        let now = Instant::now();
        let left = self.end.saturating_duration_since(now).saturating_sub(self.limit / RESERVE);
        let shares = u32::try_from(steps * 2).unwrap_or(u32::MAX);
        now + left / shares.clamp(2, SMALLEST_SHARE)
    }

    /// The deadline of a step that is usually cheap. It may use the reserved time.
    pub(crate) fn small_share(&self) -> Instant {
        let now = Instant::now();
        now + self.end.saturating_duration_since(now) / SMALLEST_SHARE
    }
}

pub(crate) fn check(deadline: Instant) -> Result<(), OutOfTime> {
    if Instant::now() >= deadline { Err(OutOfTime) } else { Ok(()) }
}
