//! Decides whether this installation may write to a cluster, so that no cluster has two managers.
//!
//! ```text
//! OLM's Deployment and pods ─┐
//! the manager record ────────┼─▶ candidate ─▶ verdict ─▶ the fence, and the Guest's status
//! the holder's Leases ───────┘
//! ```
//!
//! - Nothing is written while OLM's catalog-operator runs in the cluster.
//! - The installation that manages a cluster names itself in a Lease there, the record. It writes the
//!   record once and never renews it. Its services, replicas and restarts all have the same name.
//! - Another installation only observes until the record is released, or its holder has given no sign of
//!   life for the record's duration. A holder that runs in the cluster shows life by renewing its
//!   replicas' Leases. A fleet keeps those elsewhere, so it is asked through the record, and answers there.
//!   Another Guest of the same fleet does not ask while the holder's Guest is meant to manage.
//! - Only another fleet takes a cluster from a silent fleet. An installation for one cluster waits for a release.

pub(crate) mod candidate;
pub(crate) mod olm;
pub(crate) mod record;
mod step;
