//! All that a controller needs: the API client, caches, writes, and the loop that runs it.
//!
//! ```text
//! watch ─▶ Store ─▶ did the last reconcile read this? ─▶ history ─▶ Gate.Admit ─▶ reconcile ─▶ Gate.Report
//!                     no, or it is unchanged: dropped                  └─ gate down: it runs without a budget
//! ```
//!
//! - A [`Store`] or a [`Tracked`] value can be read only through [`Reads`], and reading is what subscribes a key. So an
//!   input cannot be forgotten, and there is no resync.
//! - A controller's own status writes never wake it, and only a changed input can shorten a backoff.
//! - The gate only grants budgets, and keeps what is reported for `gate explain`.
//!
//! `docs/contributing.md` shows how to write a [`Controller`].

mod api;
mod bucket;
mod client;
mod controller;
mod history;
mod keys;
mod outcome;
mod queue;
mod reads;
mod runner;
mod tracked;

pub use api::fence::Fence;
pub use api::health::Health;
pub use api::informers::{Informers, Observer};
pub use api::list::{ListError, Page, Pager};
pub use api::object_key::ObjectKey;
pub use api::request::{get_json, post_json};
pub use api::store::{Owner, Precondition, Scope, Store, Undecodable, replace_status};
pub use api::token::prepare_token;
pub use api::transport::{ACCESS_REVIEWS, Link, PING_INTERVAL, TOKEN_REVIEWS, connect};
pub use api::watch::Watch;
pub use bucket::{Bucket, Rate};
pub use client::{Gate, Target};
pub use controller::{Controller, Key};
pub use history::Hold;
pub use keys::{Keys, TRACEPARENT};
pub use outcome::{Failure, Outcome};
pub use reads::{Reads, UNTRACKED};
pub use tracked::Tracked;
