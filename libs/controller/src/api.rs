//! Speaking to one API server: a bounded client, and caches that follow it.

pub(crate) mod fence;
mod first_request;
mod footprint;
pub(crate) mod health;
pub(crate) mod informers;
pub(crate) mod list;
pub(crate) mod object_key;
pub(crate) mod reflect;
pub(crate) mod request;
pub(crate) mod store;
pub(crate) mod token;
pub(crate) mod transport;
pub(crate) mod watch;

#[cfg(test)]
mod tests;
