//! The rule for one object. The gate and its clients both apply it, and agree.

use std::time::Duration;

use tokio::time::Instant;

use crate::bucket::{Bucket, Rate};
use crate::{Failure, Fingerprint, Outcome};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_mins(1);
const MAX_DELAY: Duration = Duration::from_hours(24 * 366);
/// The burst leaves room for an operator that climbs a long upgrade chain without a pause.
const BREAKER: Rate = Rate { per_second: 2, burst: 400 };

/// How a run ended, as far as the policy cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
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

/// The past of one object.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    last: Option<(Fingerprint, Hold)>,
    failures: u32,
    churn: Bucket,
}

impl Record {
    /// What holds an object whose inputs are now `fingerprint`. `None` means that it may run.
    pub fn hold(&self, fingerprint: Fingerprint, now: Instant) -> Option<Hold> {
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
    pub fn churning(&self, now: Instant) -> Option<Hold> {
        self.churn.empty_until(BREAKER, now).map(Hold::Breaker)
    }

    /// Notes a run that began from `fingerprint` and has just ended.
    pub fn finish(&mut self, fingerprint: Fingerprint, ending: Ending, now: Instant) {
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
            Ending::Failed => Hold::Backoff(now + backoff(self.failures, fingerprint)),
            Ending::Stalled => Hold::Stalled,
        };
        self.last = Some((fingerprint, hold));
    }

    /// Failures in a row with the same inputs.
    pub fn failures(&self) -> u32 {
        self.failures
    }
}

/// Doubles to the cap, less up to a tenth. The jitter comes from the fingerprint, so that objects
/// spread out while the gate and its client compute the same time.
fn backoff(failures: u32, fingerprint: Fingerprint) -> Duration {
    let full = (FIRST_BACKOFF * 2u32.pow(failures.clamp(1, 16) - 1)).min(MAX_BACKOFF);
    let jitter =
        fastrand::Rng::with_seed(fingerprint.inputs.wrapping_add(failures.into())).u32(0..=1000);
    full.saturating_sub(full * jitter / 10_000)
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
        for (ending, same, child_runs) in [
            (Ending::Done, Hold::Settled, true),
            (Ending::Again(minute), Hold::Scheduled(now + minute), true),
            (Ending::Stalled, Hold::Stalled, true),
            (Ending::Failed, Hold::Backoff(now + backoff(1, inputs(1))), false),
        ] {
            let mut record = Record::default();
            assert_eq!(record.hold(inputs(1), now), None);
            record.finish(inputs(1), ending, now);
            assert_eq!(record.hold(inputs(1), now), Some(same));
            assert_eq!(record.hold(inputs(1).child(&1), now).is_none(), child_runs, "{ending:?}");
            assert_eq!(record.hold(inputs(2), now), None);
            assert_eq!(record.hold(inputs(1), now + minute).is_none(), same.until().is_some());
        }
    }

    #[test]
    fn inputs_that_never_settle_trip_the_breaker_until_they_rest() {
        let (mut record, now) = (Record::default(), Instant::now());
        let mut runs = 0;
        while record.hold(inputs(runs), now).is_none() {
            record.finish(inputs(runs), Ending::Done, now);
            runs += 1;
        }
        let reopens = now + Duration::from_millis(500);
        assert_eq!((runs, record.hold(inputs(runs), now)), (401, Some(Hold::Breaker(reopens))));
        assert_eq!(record.hold(inputs(runs), reopens), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn backoff_doubles_from_a_second_to_a_minute(seed: u64, failures in 1u32..200) {
            let full = Duration::from_secs(1 << (failures - 1).min(6)).min(Duration::from_mins(1));
            let delay = backoff(failures, inputs(seed));
            prop_assert!(full * 9 / 10 <= delay && delay <= full);
        }
    }
}
