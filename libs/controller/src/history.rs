//! Decides from an object's earlier runs when it may run again. Time is an argument, so this is pure.

use std::time::Duration;

use tokio::time::Instant;

use crate::bucket::{Bucket, Rate};
use crate::{Failure, Fingerprint, Outcome};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_mins(1);
const MAX_DELAY: Duration = Duration::from_hours(24 * 366);
/// The burst leaves room for an operator that climbs a long upgrade chain without a pause.
const BREAKER: Rate = Rate { per_second: 2, burst: 400 };

/// How a run ended, without its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It succeeded.
    Done,
    /// It succeeded, and wants to run again after this long.
    Again(Duration),
    /// It failed, and may succeed later.
    Failed,
    /// It failed, and will until an input changes.
    Stalled,
}

impl From<&Result<Outcome, Failure>> for Ending {
    fn from(result: &Result<Outcome, Failure>) -> Self {
        match result {
            Ok(Outcome::Done) => Self::Done,
            Ok(Outcome::Again(delay)) => Self::Again(*delay),
            Err(failure) if failure.retry => Self::Failed,
            Err(_) => Self::Stalled,
        }
    }
}

/// Why an object does not run now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Its last run succeeded, and nothing changed.
    Settled,
    /// Its last run failed for good, and nothing changed.
    Stalled,
    /// It asked to run at this time.
    Scheduled(Instant),
    /// It failed, and is retried at this time.
    Backoff(Instant),
    /// Its inputs never settle, so it is slowed until this time.
    Breaker(Instant),
}

impl Hold {
    /// When the hold ends by itself, if it does.
    pub fn until(self) -> Option<Instant> {
        match self {
            Self::Settled | Self::Stalled => None,
            Self::Scheduled(time) | Self::Backoff(time) | Self::Breaker(time) => Some(time),
        }
    }
}

/// The earlier runs of one object.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct History {
    last: Option<(Fingerprint, Hold)>,
    failures: u32,
    churn: Bucket,
}

impl History {
    /// What holds an object whose inputs are now `fingerprint`. `None` means that it may run.
    pub(crate) fn hold(&self, fingerprint: Fingerprint, now: Instant) -> Option<Hold> {
        let (last, hold) = self.last.filter(|(last, _)| last.identity == fingerprint.identity)?;
        let merges = matches!(hold, Hold::Backoff(_)) || last.children == fingerprint.children;
        if last.inputs == fingerprint.inputs
            && merges
            && hold.until().is_none_or(|until| until > now)
        {
            return Some(hold);
        }
        self.churning(now)
    }

    /// The breaker's hold, if it has tripped.
    pub(crate) fn churning(&self, now: Instant) -> Option<Hold> {
        self.churn.empty_until(BREAKER, now).map(Hold::Breaker)
    }

    /// Notes a run that began from `fingerprint` and has just ended, and gives the hold that follows it.
    pub(crate) fn finish(
        &mut self,
        fingerprint: Fingerprint,
        ending: Ending,
        now: Instant,
    ) -> Hold {
        match self.last {
            Some((last, _)) if last.identity != fingerprint.identity => *self = Self::default(),
            Some((last, _)) if last.inputs != fingerprint.inputs => self.failures = 0,
            _ => {}
        }
        self.churn.charge(BREAKER, 1, now);
        self.failures = match ending {
            Ending::Done | Ending::Again(_) => 0,
            Ending::Failed | Ending::Stalled => self.failures.saturating_add(1),
        };
        let hold = match ending {
            Ending::Done => Hold::Settled,
            Ending::Again(delay) => Hold::Scheduled(now + delay.min(MAX_DELAY)),
            Ending::Failed => Hold::Backoff(now + backoff(self.failures, fastrand::f64())),
            Ending::Stalled => Hold::Stalled,
        };
        self.last = Some((fingerprint, hold));
        hold
    }

    /// Failures in a row with the same inputs.
    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }
}

/// Doubles to the cap, less up to a tenth, so that objects which failed together spread out. `jitter` is below 1.
fn backoff(failures: u32, jitter: f64) -> Duration {
    let full = (FIRST_BACKOFF * 2u32.pow(failures.clamp(1, 16) - 1)).min(MAX_BACKOFF);
    full.saturating_sub(full.mul_f64(jitter / 10.0))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn inputs(value: u64) -> Fingerprint {
        Fingerprint::default().input(&value)
    }

    #[test]
    fn what_follows_each_ending() {
        let now = Instant::now();
        let minute = Duration::from_mins(1);
        fastrand::seed(1);
        let first_backoff = backoff(1, fastrand::f64());
        for (ending, same, child_runs) in [
            (Ending::Done, Hold::Settled, true),
            (Ending::Again(minute), Hold::Scheduled(now + minute), true),
            (Ending::Stalled, Hold::Stalled, true),
            (Ending::Failed, Hold::Backoff(now + first_backoff), false),
        ] {
            fastrand::seed(1);
            let mut history = History::default();
            assert_eq!(history.hold(inputs(1), now), None);
            history.finish(inputs(1), ending, now);
            assert_eq!(history.hold(inputs(1), now), Some(same));
            assert_eq!(history.hold(inputs(1).child(&1), now).is_none(), child_runs, "{ending:?}");
            assert_eq!(history.hold(inputs(2), now), None);
            assert_eq!(history.hold(inputs(1), now + minute).is_none(), same.until().is_some());
        }
    }

    #[test]
    fn inputs_that_never_settle_trip_the_breaker_until_they_rest() {
        let (mut history, now) = (History::default(), Instant::now());
        let mut runs = 0;
        while history.hold(inputs(runs), now).is_none() {
            history.finish(inputs(runs), Ending::Done, now);
            runs += 1;
        }
        let reopens = now + Duration::from_millis(500);
        assert_eq!((runs, history.hold(inputs(runs), now)), (401, Some(Hold::Breaker(reopens))));
        assert_eq!(history.hold(inputs(runs), reopens), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn backoff_doubles_from_a_second_to_a_minute(jitter in 0.0..1.0, failures in 1u32..200) {
            let full = Duration::from_secs(1 << (failures - 1).min(6)).min(Duration::from_mins(1));
            let delay = backoff(failures, jitter);
            prop_assert!(full * 9 / 10 <= delay && delay <= full);
        }
    }
}
