//! Turns bytes into text, and YAML or JSON into values, within a budget.
//!
//! ```text
//! bytes ── decode ──▶ text ── Documents ──▶ Document ── Budget ──▶ Value, or a caller's type
//! ```
//!
//! - Text is UTF-8, or UTF-16 with a byte-order mark. Anything else is refused, and never guessed at.
//! - Content decides the format. YAML is read as Kubernetes reads it: `yes` is true, `0644` is
//!   octal, and the last of two equal keys wins.
//! - A [`Budget`] counts the memory that values take, which can be a hundred times their text, and
//!   the work that aliases cause.
//! - An [`Error`] gives a line and never quotes it, since the input may hold secrets.
//! - [`printable`] escapes control characters, so that such text is safe to print on a terminal.

mod budget;
pub mod difference;
mod error;
mod files;
pub mod json;
mod printable;
mod stream;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod yaml;

pub use budget::{Budget, Limits};
pub use error::{Error, Limit, json_cause};
pub use files::{files_of, read_file};
pub use printable::{printable, printable_with};
pub use stream::{Document, Documents};
pub use text::{lines, read_text};
