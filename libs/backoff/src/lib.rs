//! Delays that double between attempts.
//!
//! `backon` computes them. It is wrapped because by default it stops after three attempts, and because its jitter can
//! double the longest delay.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// After this many doublings any first delay has reached any maximum that is used.
const MAX_DOUBLINGS: usize = 32;

/// The delays after failures in a row. They never end, and none is longer than the maximum.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    max: Duration,
    jitter: f64,
    failures: u32,
}

impl Backoff {
    /// Doubles from `first` to `max`. Each delay is shortened by up to a tenth, so that those who failed together
    /// spread out.
    pub const fn new(first: Duration, max: Duration) -> Self {
        Self { first, max, jitter: 0.1, failures: 0 }
    }

    /// Shortens each delay by up to this share of it, which must lie between 0 and 1.
    #[must_use]
    pub const fn with_jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }
    }

    /// Counts a failure, and gives the delay before the next attempt.
    pub fn fail(&mut self) -> Duration {
        let delays = ExponentialBuilder::new().with_min_delay(self.first).with_max_delay(self.max);
        let doublings = MAX_DOUBLINGS.min(self.failures as usize);
        let full = delays.without_max_times().build().nth(doublings).unwrap_or(self.max);
        self.failures = self.failures.saturating_add(1);
        full.saturating_sub(full.mul_f64(self.jitter * fastrand::f64()))
    }

    /// Starts again from the first delay.
    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// The number of failures since the last reset.
    pub fn failures(&self) -> u32 {
        self.failures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_to_the_maximum_and_jitter_only_shortens_them() {
        fastrand::seed(1);
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(1));
        for _ in 0..20 {
            for failures in 0..200 {
                let full = Duration::from_secs((1 << failures.min(6)).min(60));
                assert!((full * 9 / 10..=full).contains(&backoff.fail()), "after {failures}");
            }
            backoff.reset();
        }
    }
}
