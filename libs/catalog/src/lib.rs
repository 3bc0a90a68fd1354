//! Operator catalogs and bundles: reading, validating, rendering and querying.
//!
//! ```text
//! bundle folders ── render ──▶ file-based catalog ──┐              ┌─ Graph, in memory
//!                              ConfigMap ───────────┼─▶ Snapshot ──┤
//!                              a catalog server ────┘              └─ manifests, on disk
//! ```
//!
//! - A [`Graph`] holds what resolution needs, and no manifests. It is immutable, sorted by name at
//!   every level, and holds equal strings once.
//! - A [`Snapshot`] is named by a digest of its content, and never reads its source again.
//! - Input is not trusted: every reader has limits, and none opens a network connection.

mod builder;
pub mod bundle;
mod config_map;
mod csv;
mod drawing;
mod fbc;
mod fields;
mod files;
mod filter;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod graph;
mod manifests;
pub mod platform;
mod problem;
pub mod property;
mod range;
mod render;
mod snapshot;
mod spool;
mod version;

pub use builder::{BundleBuilder, GraphBuilder};
pub use drawing::{Notation, draw};
pub use filter::VersionFilter;
pub use graph::{Bundle, Channel, DecodeError, Entry, Graph, Package, Text};
pub use manifests::{Digest, DigestError, Manifest, content_hash};
pub use problem::{LoadError, Omissions, Problem, Tolerance};
pub use property::{Gvk, Property};
pub use range::{Range, RangeError};
pub use render::{Mode, RenderError, Rendered, render};
pub use snapshot::{Listing, Snapshot, SnapshotWriter};
pub use spool::{Record, Scratch, Spool, SpoolError};
pub use version::{Version, VersionError};
