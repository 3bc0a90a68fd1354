//! Shares work among replicas. Each replica keeps one Lease, whatever the size of the fleet.
//!
//! - A replica is a member from the creation of its Lease to its deletion. Others delete a Lease that has not been
//!   renewed for its duration. The deletion requires the version that they saw, so a stale watch evicts nobody.
//! - A replica writes only until two thirds of that duration after it *sent* its last good renewal.
//! - A new replica starts work only when each older member has published that it has yielded to it, which means that it
//!   has stopped working on the new replica's keys.

pub(crate) mod directory;
pub(crate) mod member;
pub(crate) mod membership;
mod presence;
pub(crate) mod view;
