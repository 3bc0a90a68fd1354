//! Works out the entries and edges of a package's channels.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::fbc::channel_faults;
use crate::{Channel, Entry, Text, Version};

/// Limits the size of a package's channels, each of which repeats the bundles that its own replace.
const MAX_LISTED_BYTES: usize = 64 << 20;
/// The memory overhead of a listed name or range.
const NAME_BYTES: usize = 64;

/// Where a channel's `replaces` edges come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// From each CSV's `spec.replaces`. A channel also includes the bundles that its members replace.
    Replaces,
    /// From the order of versions.
    Semver,
}

/// The version, edges and channels that a bundle declares.
pub(super) struct Member {
    pub(super) entry: Entry,
    pub(super) version: Version,
    pub(super) release: String,
    /// Never empty.
    pub(super) channels: Vec<String>,
    pub(super) default_channel: Option<String>,
}

impl Member {
    pub(super) fn order(&self, other: &Self) -> Ordering {
        let key = |member: &Self| {
            let release =
                semver::Prerelease::new(&member.release).ok().filter(|release| !release.is_empty());
            (release, semver::BuildMetadata::new(member.version.build()).ok())
        };
        self.version.cmp(&other.version).then_with(|| key(self).cmp(&key(other)))
    }
}

/// `members` are sorted by version. Without a mode, a channel keeps its CSVs' edges if they are valid.
pub(super) fn arrange(
    members: &[&Member],
    mode: Option<Mode>,
    notes: &mut Vec<String>,
) -> Result<Vec<Channel>, String> {
    let mut declared: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
    for (position, member) in members.iter().enumerate() {
        for channel in &member.channels {
            declared.entry(channel).or_default().insert(position);
        }
    }
    let positions: HashMap<&Text, usize> =
        members.iter().enumerate().map(|(n, member)| (&member.entry.name, n)).collect();
    let (mut channels, mut listed_bytes) = (Vec::new(), 0);
    for (name, inside) in declared {
        let entries = match mode {
            Some(Mode::Semver) => by_version(members, &positions, &inside),
            None | Some(Mode::Replaces) => by_replaces(members, &positions, &inside),
        };
        let listed = entries.iter().flat_map(Entry::texts);
        listed_bytes += listed.map(|text| NAME_BYTES + text.len()).sum::<usize>();
        if listed_bytes > MAX_LISTED_BYTES {
            return Err(format!(
                "its channels would list over the limit of {} MiB of entries and edges: use fewer channels, or olm.skipRange",
                MAX_LISTED_BYTES >> 20
            ));
        }
        let mut channel = Channel { name: name.into(), deprecation: None, entries };
        let faults = match mode {
            Some(Mode::Semver) => String::new(),
            None | Some(Mode::Replaces) => channel_faults(&channel).join("; "),
        };
        if !faults.is_empty() {
            if mode == Some(Mode::Replaces) {
                return Err(format!("channel {name:?}: {faults}; or render in semver mode"));
            }
            if channel.entries.iter().any(|entry| entry.replaces.is_some()) {
                notes.push(format!(
                    "channel {name:?} is ordered by version, since by its CSVs' edges {faults}"
                ));
            }
            channel.entries = by_version(members, &positions, &inside);
        }
        channels.push(channel);
    }
    Ok(channels)
}

fn by_replaces(
    members: &[&Member],
    positions: &HashMap<&Text, usize>,
    declared: &BTreeSet<usize>,
) -> Vec<Entry> {
    let mut inside = BTreeSet::new();
    for &start in declared {
        let mut next = Some(start);
        while let Some(position) = next.filter(|&position| inside.insert(position)) {
            let older = members[position].entry.replaces.as_ref();
            next = older.and_then(|older| positions.get(older)).copied();
        }
    }
    inside.into_iter().map(|position| members[position].entry.clone()).collect()
}

fn by_version(
    members: &[&Member],
    positions: &HashMap<&Text, usize>,
    declared: &BTreeSet<usize>,
) -> Vec<Entry> {
    let mut entries = Vec::new();
    for &position in declared {
        let mut entry = members[position].entry.clone();
        let is_older = |name: &Text| positions.get(name).is_none_or(|&other| other < position);
        entry.skips.retain(is_older);
        entry.replaces = entry.replaces.filter(is_older);
        entries.push(entry);
    }
    // No entry replaces a skipped one, because the entries before that one could not upgrade.
    let skipped: HashSet<Text> = entries.iter().flat_map(|entry| entry.skips.clone()).collect();
    let mut previous = None;
    for entry in &mut entries {
        // The oldest keeps its own edge, which may lead in from another channel or an earlier catalog.
        entry.replaces = previous.clone().or(entry.replaces.take());
        if !skipped.contains(&entry.name) {
            previous = Some(entry.name.clone());
        }
    }
    entries
}

/// The default channel that the newest bundle names, of those that exist.
pub(super) fn default<'a>(members: &[&'a Member]) -> Option<&'a String> {
    let existing: HashSet<&String> = members.iter().flat_map(|member| &member.channels).collect();
    let mut named = members.iter().rev().filter_map(|member| member.default_channel.as_ref());
    named.find(|name| existing.contains(name)).or_else(|| members.last()?.channels.first())
}
