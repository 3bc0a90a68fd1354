//! Counts the work of a resolution, so that tests can see how it grows without timing it.

#[cfg(test)]
thread_local! {
    /// The bundles, candidates, literals and propagations that this thread has handled.
    pub(crate) static DONE: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

#[cfg_attr(not(test), expect(unused_variables, reason = "only tests count"))]
pub(crate) fn count(items: usize) {
    #[cfg(test)]
    DONE.set(DONE.get() + items);
}
