//! Counts the work of a resolution, so that tests can see how it grows without timing it.

#[cfg(test)]
thread_local! {
    /// The bundles, candidates, literals and propagations that this thread has handled.
    pub(crate) static DONE: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

#[cfg(test)]
pub(crate) fn count(items: usize) {
    DONE.set(DONE.get() + items);
}

#[cfg(not(test))]
pub(crate) fn count(_items: usize) {}
