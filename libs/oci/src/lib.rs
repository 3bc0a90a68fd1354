//! Image pulls through the dialer, under a cluster's credentials, mirrors and image policy.
//!
//! ```text
//! Reference ─▶ Policy ─▶ mirrors ─▶ each source, each login ─▶ manifest ─▶ signatures ─▶ Image
//!                                                    Image ─▶ layers ─▶ Tree (one folder, flattened, in the Cache)
//! ```
//!
//! - Registries, token realms and redirects are all dialled through the [`Client`]'s one dialer.
//! - A login goes only to its registry and to the realm which that registry names.
//! - Nothing is returned or cached before its digest has been verified.
//! - A layer cannot write outside its temporary folder, and no link is ever created on disk.
//! - Cached content is reached only through an [`Image`], so only after a registry has served its manifest to that
//!   caller, and only if that same registry served the content.

mod cache;
mod client;
mod digest;
mod error;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod image;
mod keyring;
mod layer;
mod manifest;
mod mirrors;
mod policy;
mod reference;
mod registries_conf;
mod registry;
mod root_of_trust;
mod settings;
mod signature;
mod tree;

pub use cache::Cache;
pub use client::Client;
pub use digest::Digest;
pub use error::{ErrorKind, PullError};
pub use image::Image;
pub use keyring::{Keyring, KeyringError};
pub use mirrors::{MirrorKind, MirrorRule};
pub use policy::{Policy, SignatureRule, SignedIdentity};
pub use reference::{Reference, check_scope};
pub use registries_conf::RegistriesConf;
pub use root_of_trust::{RootOfTrust, SigstoreInstance, Subject};
pub use settings::{Access, Limits, Platform, Trust};
pub use tree::Tree;

#[cfg(test)]
mod tests;
