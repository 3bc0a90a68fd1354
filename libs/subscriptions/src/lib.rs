//! Decides the next step of a namespace's Subscriptions, and their status. It does no I/O.
//!
//! ```text
//! view ─▶ progress ─▶ decision ─▶ (the caller reads bundles) ─▶ plans ─▶ (the caller writes them) ─▶ status ─▶ events
//! ```
//!
//! One such run is a pass. A pass may stop after any write: the next one finds the same plan under the same name, and
//! rebuilds the statuses from it.

pub mod bundles;
pub mod catalog;
mod conditions;
mod csv_state;
pub mod decision;
pub mod dependents;
pub mod events;
mod health;
pub mod observations;
pub mod options;
pub mod plans;
pub mod platform;
pub mod policies;
mod progress;
pub mod rollback;
pub mod rules;
pub mod status;
pub mod summary;
#[cfg(test)]
mod tests;
pub mod unfinished;
pub mod uninstall;
pub mod view;
