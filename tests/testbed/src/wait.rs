//! Waiting for conditions, and for futures.

use std::fmt::Debug;
use std::sync::{LazyLock, mpsc};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

/// How long a wait may last. It is generous, since it costs nothing when the test passes.
pub(crate) const WAIT_LIMIT: Duration = Duration::from_secs(90);

/// The runtime outlives every test, because the connections of shared fixtures must.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("start a runtime")
});

/// Runs async code, such as a gRPC call, from a plain `#[test]`.
pub fn block_on<F: Future>(future: F) -> F::Output {
    RUNTIME.block_on(future)
}

/// Like [`block_on`], but also callable from within another runtime.
pub(crate) fn run<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    RUNTIME.spawn(async move { sender.send(future.await).is_ok() });
    receiver.recv().expect("a fixture's task panicked")
}

/// Polls until `check` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    eventually_within(WAIT_LIMIT, what, check)
}

/// Polls until `check` gives a value, for at most `limit`.
#[track_caller]
pub fn eventually_within<T>(limit: Duration, what: &str, check: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(limit, check) else { panic!("waited {limit:?} for {what}") };
    value
}

/// Polls until `read` gives `expected`. A failure shows the last value.
#[track_caller]
pub fn eventually_eq<T, E>(expected: E, mut read: impl FnMut() -> T)
where
    T: PartialEq<E> + Debug,
    E: Debug,
{
    let mut last = None;
    let found = poll(WAIT_LIMIT, || (*last.insert(read()) == expected).then_some(()));
    assert!(found.is_some(), "waited {WAIT_LIMIT:?} for {expected:?}; last saw {last:?}");
}

/// Requires `check` to hold throughout `period`: for showing that something does not happen.
#[track_caller]
pub fn consistently(period: Duration, what: &str, mut check: impl FnMut() -> bool) {
    assert!(poll(period, || (!check()).then_some(())).is_none(), "no longer true: {what}");
}

pub(crate) fn poll<T>(limit: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return Some(value);
        }
        let waited = start.elapsed();
        if waited > limit {
            return None;
        }
        // The interval grows, so that a short wait ends quickly and a long one costs little.
        sleep((waited / 10).clamp(Duration::from_millis(10), Duration::from_millis(300)));
    }
}
