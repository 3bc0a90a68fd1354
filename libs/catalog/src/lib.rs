//! Operator catalogs and bundles: reading, validating, rendering and querying.
//!
//! Every kind of catalog becomes a [`Graph`]: the packages, channels and bundle properties that
//! resolution needs, and no manifests. A graph is immutable, sorted by name at every level,
//! and holds equal strings once. Share it behind an `Arc`.

mod builder;
mod graph;
mod manifests;
pub mod property;
mod range;
mod version;

pub use builder::{BundleBuilder, GraphBuilder};
pub use graph::{Bundle, Channel, DecodeError, Entry, Graph, Package, Text};
pub use manifests::{Digest, DigestError, Manifest, content_hash};
pub use property::{Gvk, Property};
pub use range::{Range, RangeError};
pub use version::{Version, VersionError};
