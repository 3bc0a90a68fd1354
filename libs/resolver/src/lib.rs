//! Chooses the bundles that a namespace's Subscriptions install next. Values in, values out.
//!
//! ```text
//! Request ─▶ problem: candidates in OLM's order of preference, expanded only when reached
//!         ─▶ search: the first candidate of each choice that leaves a solution
//!         ─▶ Resolution: bundles to install, and who failed or is held, and why
//! ```
//!
//! Where OLM finds a solution, this is one that OLM could give: OLM takes Subscriptions in random
//! order, and we take the installed ones first, then by name. Where OLM fails a whole namespace,
//! we set aside the Subscriptions in the smallest conflict, leave their CSVs as they are, and
//! solve again for the rest.
//!
//! An unreadable catalog is taken to offer whatever is asked of it, at its place in the order of
//! preference. A Subscription fails on its account only if the search picks that offer.

mod cel_rule;
mod channel;
mod coupling;
mod explain;
mod index;
mod problem;
mod request;
mod requirement;
mod resolution;
mod sat;
mod search;
mod subscription;

pub use channel::upgrade_targets;
pub use index::Index;
pub use request::{
    Catalog, CatalogName, Content, Installed, Request, Subscription, TIME_LIMIT, VersionLimit,
};
pub use resolution::{Cause, Failure, Held, HeldBy, Resolution, Selection};
pub use search::resolve;

#[cfg(test)]
mod oracle;
#[cfg(test)]
mod tests;
