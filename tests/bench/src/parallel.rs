//! Blocking calls, side by side.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// This many threads keep an API server's cores busy.
const THREADS: usize = 16;

/// Calls `work` once for each number below `count`.
pub(crate) fn for_each(count: usize, work: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|index| *index < count);
    thread::scope(|scope| {
        for _ in 0..THREADS.min(count) {
            scope.spawn(|| std::iter::from_fn(take).for_each(&work));
        }
    });
}
