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
pub(crate) mod default_catalogs;
pub(crate) mod direct;
mod images;
mod node_pools;
mod node_settings;
mod openshift;
mod pullers;
mod registries;
mod settings;
mod shared;
mod snapshot_cache;
mod trust;

pub(crate) use self::bundles::Content;
pub use self::direct::load_image;
pub(crate) use self::images::Images;
pub(crate) use self::pullers::{Puller, hash_of};
pub use self::registries::RegistrySettings;
pub use self::settings::{CatalogMode, ImageSettings};
pub(crate) use self::shared::Shared;
