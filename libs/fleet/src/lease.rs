//! How replicas share work. Each keeps one Lease, whatever the size of the fleet.
//!
//! - A replica is a member from the creation of its Lease to its deletion. Others delete a Lease that
//!   has not moved for its duration, on condition of its version, so a stale watch evicts nobody.
//! - A replica writes only until two thirds of that duration after it *sent* its last good renewal.
//! - A newcomer starts only when each older member has published that it has yielded to it.

pub(crate) mod directory;
pub(crate) mod member;
pub(crate) mod membership;
mod presence;
pub(crate) mod view;
