//! A client for a catalog's own server, which speaks OLM's `api.Registry`.

mod connection;
mod load;
mod load_permit;
pub(crate) mod reply;

pub(crate) use self::connection::{ConnectError, Connection, Target};
pub(crate) use self::load::{describe, load};
