//! When a reconcile may run, and the loop that every controller runs on.
//!
//! ```text
//! watch event ─▶ Queue ─▶ fingerprint ─▶ history ─▶ Gate.Admit ─▶ reconcile ─▶ Gate.Report
//!                           unchanged: dropped here    └─ gate down: it runs without a budget
//! ```
//!
//! An event only says "look again". Whether to run is decided by comparing a [`Fingerprint`] of the
//! inputs with that of the last run, so a controller's own status writes never wake it, and no event
//! can shorten or lengthen a backoff. The gate only grants budgets, and keeps what is reported for `gate explain`.

mod api;
mod bucket;
mod client;
mod controller;
mod fingerprint;
mod history;
mod metrics;
mod queue;
mod runner;

pub use api::fence::Fence;
pub use api::informers::{Informers, Observer};
pub use api::list::{ListError, Page, Pager};
pub use api::store::{Store, Undecodable};
pub use api::token::prepare_token;
pub use api::transport::{Link, PING_INTERVAL, connect};
pub use api::watch::Watch;
pub use bucket::{Bucket, Rate};
pub use client::{Gate, Scope};
pub use controller::{Controller, Failure, Outcome};
pub use fingerprint::Fingerprint;
pub use history::Hold;
pub use queue::Queue;
