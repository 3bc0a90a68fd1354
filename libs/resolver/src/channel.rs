//! Orders a channel's entries by their distance from the head, and never by version.

use std::collections::{HashMap, HashSet};

use towline_catalog::{Channel, Entry, Package};

use crate::text::list;

#[derive(Debug, thiserror::Error)]
pub(crate) enum OrderError {
    #[error("it has no head, because every entry is replaced or skipped")]
    NoHead,
    #[error("it has several heads: {0}")]
    SeveralHeads(String),
    #[error("its chain of replacements returns to {0}")]
    Cycle(String),
}

/// The chain of replacements that runs from a channel's head.
pub(crate) struct Chain<'a> {
    /// The entries that may be chosen, head first. They are those that no entry skips.
    pub(crate) entries: Vec<&'a Entry>,
    /// How far each entry of the chain is from the head, skipped entries included.
    pub(crate) distances: HashMap<&'a str, usize>,
}

pub(crate) fn chain(channel: &Channel) -> Result<Chain<'_>, OrderError> {
    let head = match channel.heads()[..] {
        [] => return Err(OrderError::NoHead),
        [head] => head,
        ref heads => {
            return Err(OrderError::SeveralHeads(list(heads.iter().map(|entry| &*entry.name))));
        }
    };
    let skipped: HashSet<_> = channel.entries.iter().flat_map(|entry| &entry.skips).collect();
    let mut chain = Chain { entries: Vec::new(), distances: HashMap::new() };
    let entries =
        std::iter::successors(Some(head), |entry| channel.entry(entry.replaces.as_ref()?));
    for (distance, entry) in entries.enumerate() {
        if chain.distances.insert(&entry.name, distance).is_some() {
            return Err(OrderError::Cycle(entry.name.to_string()));
        }
        if !skipped.contains(&entry.name) {
            chain.entries.push(entry);
        }
    }
    Ok(chain)
}

/// A package's channels in order of preference: the default, then the others by name.
pub(crate) fn by_preference(package: &Package) -> Vec<&Channel> {
    let mut channels: Vec<&Channel> = package.channels.iter().collect();
    channels.sort_by_key(|channel| channel.name != package.default_channel);
    channels
}
