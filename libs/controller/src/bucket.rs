use std::time::Duration;

use tokio::time::Instant;

/// A steady rate with a burst.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    /// The tokens that are added each second.
    pub per_second: u32,
    /// The tokens that a full bucket holds.
    pub burst: u32,
}

impl Rate {
    fn time_for(self, tokens: u32) -> Duration {
        Duration::from_secs(tokens.into()) / self.per_second.max(1)
    }
}

/// A token bucket that can go into debt, because a reconcile's cost is known only afterwards.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bucket {
    full_at: Option<Instant>,
}

impl Bucket {
    /// Takes `tokens` out, even if the bucket lacks them.
    pub fn charge(&mut self, rate: Rate, tokens: u32, now: Instant) {
        self.full_at = Some(self.full_at.map_or(now, |full| full.max(now)) + rate.time_for(tokens));
    }

    /// When the debt is paid, if there is one.
    pub fn empty_until(&self, rate: Rate, now: Instant) -> Option<Instant> {
        let missing = self.full_at?.saturating_duration_since(now);
        missing
            .checked_sub(rate.time_for(rate.burst))
            .filter(|debt| !debt.is_zero())
            .map(|debt| now + debt)
    }
}
