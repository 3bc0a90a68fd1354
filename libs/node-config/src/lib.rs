//! A NodePool's configuration: what it is, whether it replaces machines, and why.
//!
//! ```text
//! files, lists, watches ─▶ Objects ─▶ Inputs ─▶ resolve ─▶ Resolved ─▶ status, publish, janitor, preview, pin
//!                                      Images ──┘
//! ```
//!
//! [`resolve`] is the only place that chooses an image, joins documents or computes a hash. Nothing here touches
//! the network: an image that has not been looked up yet comes back as [`Error::Unknown`], for the caller to fetch.
//!
//! Invariants:
//! - A document whose meaning is unchanged keeps the bytes that the pool's token Secrets hold. A hash therefore
//!   changes only when something on the machines would change.
//! - New and changed documents are written in our own text, which depends on nothing but their meaning.
//! - Errors and [`Change`]s name objects and never quote Secret data or a proxy's password.

mod change;
mod cluster_settings;
mod content;
mod diff;
mod document;
mod doubt;
mod error;
mod files;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod haproxy;
mod images;
mod inputs;
pub mod janitor;
mod mask;
mod name;
mod objects;
mod operator;
pub mod pin;
pub mod preview;
pub mod publish;
mod resolve;
mod route;
mod secret;
mod shape;
mod token;
mod well_known;
mod yaml;

#[cfg(test)]
mod tests;

pub use change::Change;
pub use content::Rendering;
pub use document::Parser;
pub use error::{Doubt, Error};
pub use files::{
    FILE_LIMITS, FileError, MAX_FILE_BYTES, REQUEST_LIMITS, read_objects, read_request,
};
pub use images::{Found, ImageInfo, Images, Lookup, Release};
pub use inputs::{Inputs, NotOnePool};
pub use name::Name;
pub use objects::{Kind, Malformed, Object, Objects};
pub use operator::{InvalidOverride, Operator, Overrides};
pub use resolve::{Live, Resolved, resolve};
pub use route::ImageSource;
pub use well_known::HAPROXY_IMAGE;

/// HyperShift's hash: 32-bit FNV-1a over the parts, with nothing between them.
fn hash<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut sum = 0x811c_9dc5_u32;
    for part in parts {
        for byte in part.as_ref() {
            sum = (sum ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
        }
    }
    format!("{sum:08x}")
}
