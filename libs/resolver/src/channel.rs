//! The order of a channel. Distance from the head decides; versions never do.

use std::collections::HashSet;

use towline_catalog::{Channel, Entry};

use crate::explain::list;

#[derive(Debug, thiserror::Error)]
pub(crate) enum OrderError {
    #[error("it has no head, because every entry is replaced or skipped")]
    NoHead,
    #[error("it has several heads: {0}")]
    SeveralHeads(String),
    #[error("its chain of replacements returns to {0}")]
    Cycle(String),
}

/// The entries that an upgrade in this channel may choose, best first. A malformed channel has none.
pub fn upgrade_targets(channel: &Channel) -> Vec<&Entry> {
    order(channel).unwrap_or_default()
}

/// The entries on the chain of replacements, head first, without those that any entry skips.
pub(crate) fn order(channel: &Channel) -> Result<Vec<&Entry>, OrderError> {
    let head = match channel.heads()[..] {
        [] => return Err(OrderError::NoHead),
        [head] => head,
        ref heads => return Err(OrderError::SeveralHeads(list(heads.iter().map(|e| &*e.name)))),
    };
    let skipped: HashSet<_> = channel.entries.iter().flat_map(|entry| &entry.skips).collect();
    let mut seen = HashSet::new();
    let mut chain = Vec::new();
    for entry in std::iter::successors(Some(head), |e| channel.entry(e.replaces.as_ref()?)) {
        if !seen.insert(&entry.name) {
            return Err(OrderError::Cycle(entry.name.to_string()));
        }
        if !skipped.contains(&entry.name) {
            chain.push(entry);
        }
    }
    Ok(chain)
}
