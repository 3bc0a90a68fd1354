//! Decides what a FleetSubscription writes in each guest, and when. It does no I/O.
//!
//! ```text
//! FleetSubscription ─▶ Template ─▶ Desired, and what is Found in a guest ─▶ writes or a conflict ─▶ report
//!                          └─────▶ review of every guest's report ─▶ status ─▶ the guests that may change
//! ```
//!
//! - Only `state: Absent` removes anything, and only a Subscription that bears the label of a FleetSubscription.
//! - A conflict stops every write in its guest.
//! - Under a limit, a guest may change only once the status that names it is saved, so a restart admits no more.

mod desired;
mod report;
mod review;
mod template;
#[cfg(test)]
mod tests;
mod writes;

pub use desired::{Desired, object_name};
pub use report::{Outcome, report};
pub use review::{Member, Review, review};
pub use template::Template;
pub use writes::{Action, Change, Conflict, Found, Write, decide};
