//! Speaking to one API server: a bounded client, and caches that follow it.

pub(crate) mod fence;
pub(crate) mod health;
pub(crate) mod informers;
pub(crate) mod list;
mod opening;
pub(crate) mod reflect;
pub(crate) mod request;
pub(crate) mod store;
pub(crate) mod token;
pub(crate) mod transport;
pub(crate) mod watch;

#[cfg(test)]
mod tests;
