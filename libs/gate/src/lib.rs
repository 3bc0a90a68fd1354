//! When a reconcile may run, and the loop that every controller runs on.
//!
//! ```text
//! watch event ─▶ Queue ─▶ fingerprint ─▶ local policy ─▶ Gate.Admit ─▶ reconcile ─▶ Gate.Report
//!                              unchanged: dropped here       └─ gate down: the local answer stands
//! ```
//!
//! An event only says "look again". Whether to run is decided by comparing a [`Fingerprint`] of the
//! inputs with that of the last run, so a controller's own status writes never wake it, and no event
//! can shorten or lengthen a backoff. [`policy`] and [`budget`] are pure: time is an argument.

mod bucket;
pub mod budget;
mod client;
mod controller;
mod fingerprint;
mod metrics;
pub mod policy;
mod queue;
mod runner;

pub use client::{Gate, Scope};
pub use controller::{Controller, Failure, Outcome};
pub use fingerprint::Fingerprint;
pub use queue::Queue;
