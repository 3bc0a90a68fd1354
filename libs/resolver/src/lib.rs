//! Chooses the bundles that a namespace's Subscriptions install next. It does no I/O.
//!
//! ```text
//! Request ─▶ problem: candidates in OLM's order of preference, expanded only when reached
//!         ─▶ search: the first candidate of each choice that leaves a solution
//!         ─▶ Resolution: bundles to install, and who failed, is held or is at a dead end, and why
//! ```
//!
//! Where OLM finds a solution, this is one that OLM could give: OLM takes Subscriptions in random
//! order, and we take the installed ones first, then by name. Where OLM fails a whole namespace, we
//! exclude the Subscriptions of each conflict, leave their CSVs as they are, and solve again for
//! the rest. The same goes for a Subscription that takes the solver too long. Where OLM would
//! upgrade in a cycle, the path ends: see [`Upgrades`].
//!
//! An unreadable catalog is assumed to offer whatever is asked of it, at its position in the order
//! of preference. A Subscription fails because of it only if the search picks that offer.

mod cel_rule;
mod channel;
mod clock;
mod conflict;
mod coupling;
mod dead_end;
mod dependents;
mod explain;
mod goal;
mod hop_limits;
mod index;
mod problem;
mod request;
mod requirement;
mod resolution;
mod sat;
mod search;
mod sets;
mod subscription;
mod text;
mod upgrades;
mod work;

pub use cel_rule::{Rule, RuleError};
pub use dependents::{Unmet, newly_unmet};
pub use hop_limits::HopLimits;
pub use index::Index;
pub use request::{
    Catalog, CatalogName, Content, Installed, Request, Subscription, TIME_LIMIT, VersionLimit,
};
pub use resolution::{Cause, DeadEnd, DeadEndKind, Failure, Held, HeldBy, Resolution, Selection};
pub use search::resolve;
pub use upgrades::{Target, Upgrades};

#[cfg(test)]
mod oracle;
#[cfg(test)]
mod tests;
