//! Decides the next step of a namespace's Subscriptions, and their status. It does no I/O.
//!
//! ```text
//! view ─▶ progress ─▶ decision ─▶ (the caller reads bundles) ─▶ plans ─▶ (the caller writes them) ─▶ status ─▶ events
//! ```
//!
//! One such run is a pass. A pass may stop after any write: the next one finds the same plan under the same name, and
//! rebuilds the statuses from it.

pub mod catalog;
mod conditions;
mod csv_state;
pub mod decision;
pub mod events;
mod health;
pub mod options;
pub mod plans;
pub mod platform;
pub mod policies;
mod progress;
pub mod rules;
pub mod status;
pub mod summary;
#[cfg(test)]
mod tests;
pub mod unfinished;
pub mod view;
