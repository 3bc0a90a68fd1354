//! What one guest may use of a replica's memory, disk, streams and processors.
//!
//! ```text
//! caches, catalogs, bundles ─▶ Charge, Meter, Share ─▶ the guest's Budget ─▶ the Replica's total
//!                                                          └─ refused: a Degradation of that guest alone
//! tasks and blocking work ───▶ Budget::run, Turn ─▶ a guest that uses much processor time runs at the lowest priority
//! ```
//!
//! - Whatever is charged is given back when the value that holds the charge is dropped.
//! - Memory is estimated by those who charge it. So a replica's total is only half of its container's limit.
//! - Content that several guests have counts in full for each of them, and once for the replica.

mod account;
mod blocking;
mod charge;
mod degradation;
mod priority;
mod replica;
mod settings;
mod turn;

#[cfg(test)]
mod tests;

pub use account::Budget;
pub use blocking::{Panicked, spawn_blocking};
pub use charge::{Charge, Exceeded, Meter, Resource, Share};
pub use degradation::{Degradation, Degradations, Raised};
pub use replica::Replica;
pub use settings::Settings;
pub use turn::{Turn, Work};
