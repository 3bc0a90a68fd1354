//! Bundle images and image catalogs.
//!
//! ```text
//! pull secrets, mirrors, CAs, Proxy, image policy ─▶ Puller ─▶ bundle manifests
//!                                                      └─────▶ direct mode: a snapshot; pod mode: a digest
//! ```
//!
//! - Nothing is pulled until the cluster's image policy has been read.
//! - Content is parsed once for the fleet, and found only by the digest of files that the guest has pulled.
//! - A guest with no images starts none of these watches.

mod bundle_cache;
mod bundles;
pub(crate) mod direct;
mod images;
mod node_pools;
mod openshift;
mod pullers;
mod settings;
mod shared;
mod trust;

pub(crate) use self::bundles::Content;
pub(crate) use self::images::Images;
pub(crate) use self::pullers::hash_of;
pub use self::settings::{CatalogMode, ImageSettings};
pub(crate) use self::shared::Shared;
