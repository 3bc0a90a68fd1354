//! Bounds the total rate of periodic checks, however many things there are to check.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tokio::time::Instant;

/// Checks fall on multiples of this, so that many share one wake-up of the process.
const TICK: Duration = Duration::from_millis(500);

/// An interval between checks that grows once its members would together exceed a rate.
#[derive(Clone, Debug)]
pub struct Pace {
    shortest: Duration,
    per_second: u32,
    origin: Instant,
    members: Arc<AtomicU32>,
}

/// Counts towards a [`Pace`] until it is dropped.
#[derive(Debug)]
pub struct Paced(Pace);

impl Pace {
    /// Each member checks every `shortest`, while all together make at most `per_second` checks.
    pub fn new(shortest: Duration, per_second: u32) -> Self {
        let per_second = per_second.max(1);
        Self { shortest, per_second, origin: Instant::now(), members: Arc::default() }
    }

    /// Adds a member.
    pub fn join(&self) -> Paced {
        self.members.fetch_add(1, Ordering::Relaxed);
        Paced(self.clone())
    }
}

impl Paced {
    /// The time between one member's checks, at present.
    pub fn interval(&self) -> Duration {
        let Pace { shortest, per_second, members, .. } = &self.0;
        (Duration::from_secs(members.load(Ordering::Relaxed).into()) / *per_second).max(*shortest)
    }

    /// When the next check is due: on the last tick within an interval from now.
    pub fn next(&self) -> Instant {
        let due = Instant::now() + self.interval().max(TICK);
        let past = (due - self.0.origin).as_nanos() % TICK.as_nanos();
        due - Duration::from_nanos_u128(past)
    }
}

impl Drop for Paced {
    fn drop(&mut self) {
        self.0.members.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_interval_follows_the_members() {
        let pace = Pace::new(Duration::from_secs(2), 10);
        let mut members: Vec<_> = (0..100).map(|_| pace.join()).collect();
        for (count, seconds) in [(100, 10), (30, 3), (20, 2), (1, 2)] {
            members.truncate(count);
            assert_eq!(members[0].interval(), Duration::from_secs(seconds), "{count} members");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn checks_share_a_tick_and_are_never_late() {
        let (start, member) = (Instant::now(), Pace::new(Duration::from_millis(1500), 10).join());
        for (advance, due) in [(0, 1500), (10, 1500), (489, 1500), (1, 2000), (1001, 3000)] {
            tokio::time::advance(Duration::from_millis(advance)).await;
            assert_eq!(member.next() - start, Duration::from_millis(due));
        }
    }
}
