//! Real servers on loopback for tests, benchmarks and the demo.
//!
//! ```text
//! test ── Api ──▶ ControlPlane ◀── Towline ──▶ Proxy ──▶ CatalogServer
//!                   ▲      └─▶ audit log
//!              FakeKubelet
//! ```
//!
//! - Every call blocks, and panics with the cause when it cannot do its job: a missing server is
//!   a failed test, never a skipped one.
//! - Every child process and scratch file goes when this process does, however it ends. Set
//!   `TOWLINE_KEEP=1` to keep the files and logs.
//! - Most tests take a [`Namespace`] of the [`shared`] cluster. A test that kills or restarts
//!   something starts a [`Cluster`] or a [`ControlPlane`] of its own.

#![expect(
    clippy::panic,
    clippy::expect_used,
    clippy::missing_panics_doc,
    reason = "a fixture that cannot do its job fails the test that uses it"
)]
#![allow(clippy::return_self_not_must_use, reason = "builders for tests")]

mod api;
mod audit;
mod beside_olm;
mod bundle;
mod catalog;
mod certificates;
mod cluster;
mod control_plane;
mod etcd;
mod fleet;
mod kubelet;
mod mock_registry;
mod node;
mod oci_image;
mod packages;
mod ports;
mod process;
mod proxy;
mod registry;
mod scratch;
mod secrecy;
mod tools;
mod towline;
mod usage;
mod wait;

pub use api::{Api, Refusal, condition, parse_yaml, read_yaml, text};
pub use audit::{Audit, Request};
pub use beside_olm::{beside_olm, by_hand, olm_workload};
pub use bundle::{Bundle, crd, supports};
pub use catalog::{Catalog, CatalogServer};
pub use certificates::{Ca, Identity};
pub use cluster::{Cluster, Namespace, shared};
pub use control_plane::ControlPlane;
pub use etcd::Etcd;
pub use fleet::{Fleet, GuestCluster};
pub use kubelet::FakeKubelet;
pub use mock_registry::{LayerFault, MockRegistry, RegistryState};
pub use node::{Node, image, node};
pub use oci_image::{OciImage, pull_secret};
pub use packages::PackagesClient;
pub use ports::{free_address, free_port, http_get, wait_for_port};
pub use process::{Output, Process, at_exit, capture, command, succeed};
pub use proxy::{MutualTls, Proxy, behind_tls, with_hosts};
pub use registry::Registry;
pub use scratch::{corpus, repository, scratch, write};
pub use secrecy::assert_undisclosed;
pub use towline::{SERVICES, Towline, binary, towline};
pub use towline_kube_types::olm::crds as derived_olm_crds;
pub use usage::Usage;
pub use wait::{block_on, consistently, eventually, eventually_eq, eventually_within};

/// Everything a test needs.
pub mod prelude {
    pub use std::time::Duration;

    pub use serde_json::{Value, json};

    pub use crate::*;
}
