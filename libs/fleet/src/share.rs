//! Divides keys among replicas, by rendezvous hashing.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// The member with the highest score for `key`. When one comes or goes, only its own keys move.
///
/// Replicas of different releases must agree on this, so it can never change.
pub(crate) fn holder<'a>(names: impl IntoIterator<Item = &'a str>, key: &str) -> Option<&'a str> {
    names
        .into_iter()
        .max_by_key(|name| (xxh3_64_with_seed(key.as_bytes(), xxh3_64(name.as_bytes())), *name))
}

/// The keys that belong to this replica, given the other members that run one of its services.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Share {
    pub(crate) me: String,
    pub(crate) others: BTreeSet<String>,
}

impl Share {
    pub(crate) fn holds(&self, key: &str) -> bool {
        holder(self.others.iter().chain([&self.me]).map(String::as_str), key) == Some(&self.me)
    }
}
