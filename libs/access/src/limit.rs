//! Limits how much is in progress at once, for each caller and for all together.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use towline_weak_map::WeakMap;

/// A limit on something that is in progress.
pub struct Limit {
    /// What is limited, in the plural.
    what: &'static str,
    each: usize,
    total: usize,
    callers: WeakMap<String, Semaphore>,
    all: Arc<Semaphore>,
}

impl Limit {
    /// `what` is plural. `each` is the limit for one caller.
    pub fn new(what: &'static str, each: usize, total: usize) -> Self {
        Self {
            what,
            each,
            total,
            callers: WeakMap::default(),
            all: Arc::new(Semaphore::new(total)),
        }
    }

    /// Returns permits to keep until the work has ended.
    pub fn take(&self, caller: &str) -> Result<[OwnedSemaphorePermit; 2], Status> {
        let refuse = |whose: &str, limit: usize| {
            let what = self.what;
            Status::resource_exhausted(format!(
                "{whose} is at its limit of {limit} {what} at once; try again shortly"
            ))
        };
        let own = self.callers.get_or_insert_with(caller.to_owned(), || Semaphore::new(self.each));
        let own = own.try_acquire_owned().map_err(|_| refuse("the caller", self.each))?;
        let all = Arc::clone(&self.all).try_acquire_owned();
        Ok([own, all.map_err(|_| refuse("this replica", self.total))?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_caller_cannot_take_all() {
        let limit = Limit::new("calls", 2, 3);
        let held = ["a", "a"].map(|caller| limit.take(caller).unwrap());
        assert!(
            limit.take("a").unwrap_err().message().starts_with("the caller is at its limit of 2 ")
        );
        let _other = limit.take("b").unwrap();
        assert!(
            limit
                .take("c")
                .unwrap_err()
                .message()
                .starts_with("this replica is at its limit of 3 ")
        );
        drop(held);
        assert!(limit.take("a").is_ok());
    }
}
