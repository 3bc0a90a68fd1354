//! Describes a catalog's packages, and answers the API `packages.operators.coreos.com`. It opens no connection.
//!
//! ```text
//! Graph, and the CSV at the head of each channel ─▶ Index ─┐
//!                                          CatalogSource ──┼─▶ api::answer ─▶ a response, in parts
//!                                 an HTTP request's head ──┘
//! ```
//!
//! - An [`Index`] has nothing of a CatalogSource in it, so all guests with the same catalog can share one.
//! - It keeps names and labels in memory. Descriptions and icons are on disk, already encoded.
//! - A channel or a package that cannot be described is left out, and named in [`Index::problems`].

pub mod api;
mod head;
mod index;
mod package;

pub use head::Head;
pub use index::{Index, IndexWriter, Overview};
