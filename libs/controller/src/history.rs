//! Decides from an object's earlier runs when it may run again. Time is an argument, so this is pure.

use std::time::Duration;

use tokio::time::Instant;
use towline_backoff::Backoff;

use crate::bucket::{Bucket, Rate};
use crate::reads::Change;
use crate::{Failure, Outcome};

const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(1));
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
#[derive(Clone, Copy, Debug)]
pub(crate) struct History {
    last: Option<Hold>,
    backoff: Backoff,
    churn: Bucket,
}

impl Default for History {
    fn default() -> Self {
        Self { last: None, backoff: BACKOFF, churn: Bucket::default() }
    }
}

impl History {
    /// What holds an object after `change`. `None` means that it may run.
    pub(crate) fn hold(&self, change: Change, now: Instant) -> Option<Hold> {
        let hold = self.last?;
        let ignored = if matches!(hold, Hold::Backoff(_)) { Change::Child } else { Change::None };
        if change <= ignored && hold.until().is_none_or(|until| until > now) {
            return Some(hold);
        }
        self.churning(now)
    }

    /// The breaker's hold, if it has tripped.
    pub(crate) fn churning(&self, now: Instant) -> Option<Hold> {
        self.churn.empty_until(BREAKER, now).map(Hold::Breaker)
    }

    /// Notes a run that followed `change` and has just ended, and gives the hold that follows it.
    pub(crate) fn finish(&mut self, change: Change, ending: Ending, now: Instant) -> Hold {
        if change == Change::Input || matches!(ending, Ending::Done | Ending::Again(_)) {
            self.backoff.reset();
        }
        self.churn.charge(BREAKER, 1, now);
        *self.last.insert(match ending {
            Ending::Done => Hold::Settled,
            Ending::Again(delay) => Hold::Scheduled(now + delay.min(MAX_DELAY)),
            Ending::Failed => Hold::Backoff(now + self.backoff.fail()),
            Ending::Stalled => {
                self.backoff.fail();
                Hold::Stalled
            }
        })
    }

    /// Failures in a row with the same inputs.
    pub(crate) fn failures(&self) -> u32 {
        self.backoff.failures()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_follows_each_ending() {
        let now = Instant::now();
        let minute = Duration::from_mins(1);
        fastrand::seed(1);
        let first_backoff = History::default().backoff.fail();
        for (ending, same, child_runs) in [
            (Ending::Done, Hold::Settled, true),
            (Ending::Again(minute), Hold::Scheduled(now + minute), true),
            (Ending::Stalled, Hold::Stalled, true),
            (Ending::Failed, Hold::Backoff(now + first_backoff), false),
        ] {
            fastrand::seed(1);
            let mut history = History::default();
            assert_eq!(history.hold(Change::None, now), None);
            history.finish(Change::Input, ending, now);
            assert_eq!(history.hold(Change::None, now), Some(same));
            assert_eq!(history.hold(Change::Child, now).is_none(), child_runs, "{ending:?}");
            assert_eq!(history.hold(Change::Input, now), None);
            assert_eq!(history.hold(Change::None, now + minute).is_none(), same.until().is_some());
        }
    }

    #[test]
    fn inputs_that_never_settle_trip_the_breaker_until_they_rest() {
        let (mut history, now) = (History::default(), Instant::now());
        let mut runs = 0;
        while history.hold(Change::Input, now).is_none() {
            history.finish(Change::Input, Ending::Done, now);
            runs += 1;
        }
        let reopens = now + Duration::from_millis(500);
        assert_eq!((runs, history.hold(Change::Input, now)), (401, Some(Hold::Breaker(reopens))));
        assert_eq!(history.hold(Change::Input, reopens), None);
    }
}
