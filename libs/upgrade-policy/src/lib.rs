//! Decides which upgrades an UpgradePolicy lets start. It does no I/O, and the caller gives it the time.
//!
//! ```text
//! UpgradePolicy ─▶ Policy ─┬─▶ minimum, bans ─▶ what the executor plans and approves
//!                          │
//! guests, last status ─────┴─▶ review ─▶ admit ─▶ next status ─▶ Evaluator ─▶ may this upgrade start?
//! ```
//!
//! - An upgrade starts only if every policy that covers it agrees, so overlap is always stricter.
//! - An upgrade is held if its policy has a mistake, a guest has not reported, or the status is not saved.
//! - Waves come from the management cluster's labels, and a halt ends only by an edit of the policy.
//!   What a guest reports can delay others, but cannot move it ahead or lift a halt.
//! - A verdict is shown inside a guest, so it never names or quotes another.

mod admission;
mod finished;
mod fleet;
mod follow;
mod hand_back;
mod health_check;
mod limits;
mod minimum;
mod path;
mod policy;
mod readiness;
mod review;
mod schedule;
mod verdict;
mod waves;
mod wire;

pub use fleet::{Guest, Health, Hop, Operator, Reachability, Stage, wave_rank};
pub use follow::Reading;
pub use hand_back::reason_to_hold;
pub use health_check::HealthRule;
pub use limits::Limits;
pub use minimum::UnmetMinimum;
pub use path::{NoPath, shortest_path};
pub use policy::{Exclusion, Hold, Policy, SpecError, parse_duration};
pub use review::{Clock, Review, count, review};
pub use schedule::check_windows;
pub use verdict::{Evaluator, Verdict};
pub use wire::{hold_from_wire, hold_to_wire};

#[cfg(test)]
mod tests;
