//! The limits on loading a catalog server, and why a load fails.

use std::time::Duration;

use tonic::Status;
use towline_budget::Exceeded;
use towline_budget::Panicked;
use towline_catalog::SpoolError;

pub(super) const TOTAL_LIMIT: Duration = Duration::from_mins(5);
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(30);
pub(super) const MAX_ENTRIES: usize = 200_000;
/// What a graph may take in memory while it loads.
pub(super) const MAX_GRAPH_BYTES: usize = 128 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("{0} failed: {message}", message = .1.message())]
    Call(&'static str, Status),
    #[error("it sent nothing for {SILENCE_LIMIT:?}")]
    Silent,
    #[error("it was not read within {TOTAL_LIMIT:?}")]
    Slow,
    #[error("it has over {MAX_ENTRIES} channel entries, or over {} MiB of names and properties: split it", MAX_GRAPH_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Spool(#[from] SpoolError),
    #[error(transparent)]
    Budget(#[from] Exceeded),
    #[error(transparent)]
    Task(#[from] Panicked),
}
