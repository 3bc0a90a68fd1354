//! Guests, the Leases through which replicas share them, and the start of a process.
//!
//! ```text
//! Leases ─▶ view ─┐
//!                 ├─▶ coordinator ─▶ a worker for each guest ─▶ ManagedCluster ─▶ the services' controllers
//! Guests ─────────┘                                               └─ facts ─▶ gate ─▶ Guest status
//! ```
//!
//! A service registers its work with a [`Host`], and is given a [`ManagedCluster`] for as long as this replica holds
//! that cluster. This is the same with or without a fleet. The API client enforces three rules for every controller: an
//! observed guest gets no write, no write is sent until it is known that nobody else manages the cluster, and a replica
//! that cannot renew its Lease stops writing before another starts.

mod audit;
mod coordinator;
mod guests;
mod host;
mod kubeconfig;
mod lease;
mod managed_cluster;
mod manager;
mod per_guest;
mod process;
mod reports;
mod share;
mod supervisor;
mod verdict;
mod worker;

pub use audit::{Audit, MAX_EVENT_BYTES};
pub use guests::kubeconfig::parse as parse_inline_kubeconfig;
pub use host::{Host, Peers};
pub use kubeconfig::{kubeconfig_contexts, load_kubeconfig};
pub use lease::directory::Installation;
pub use managed_cluster::{ManagedCluster, RunOperators};
pub use manager::olm::Olm;
pub use manager::record::ManagerRecord;
pub use per_guest::PerGuest;
pub use process::{Process, Start, main};
pub use towline_access::LOCAL;
pub use verdict::{ManagedReason, Verdict};
