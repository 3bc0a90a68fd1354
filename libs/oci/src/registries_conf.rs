//! `registries.conf`, in which CRI-O, Podman and skopeo keep their mirrors.
//!
//! One entry applies to an image: that with the longest prefix. The keys on short names and on credential helpers are
//! accepted and have no effect.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::error::excerpt;
use crate::{MirrorKind, PullError, Reference, check_scope};

const MAX_ENTRIES: usize = 10_000;
const IGNORED_KEYS: [&str; 5] = [
    "additional-layer-store-auth-helper",
    "aliases",
    "credential-helpers",
    "short-name-mode",
    "unqualified-search-registries",
];

/// The entries of some files. Of those with one prefix, that of the last file counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RegistriesConf {
    entries: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    /// The file or the setting, for messages.
    origin: String,
    prefix: String,
    /// What replaces the prefix once the mirrors have failed.
    location: Option<String>,
    mirrors: Vec<Mirror>,
    insecure: bool,
    blocked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Mirror {
    location: String,
    insecure: bool,
    only: Option<MirrorKind>,
}

type OtherKeys = BTreeMap<String, serde_json::Value>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    registry: Vec<RegistryTable>,
    registries: VersionOne,
    #[serde(flatten)]
    other: OtherKeys,
}

/// The deprecated format, which has no mirrors.
#[derive(Default, Deserialize)]
#[serde(default)]
struct VersionOne {
    insecure: VersionOneList,
    block: VersionOneList,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VersionOneList {
    registries: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct RegistryTable {
    prefix: String,
    location: String,
    insecure: bool,
    blocked: bool,
    mirror: Vec<MirrorTable>,
    mirror_by_digest_only: bool,
    #[serde(flatten)]
    other: OtherKeys,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct MirrorTable {
    location: String,
    insecure: bool,
    pull_from_mirror: String,
    #[serde(flatten)]
    other: OtherKeys,
}

impl RegistriesConf {
    /// Adds the entries of one file, which is called `origin` in messages. It returns the keys that it does not know.
    pub fn add_file(&mut self, origin: &str, text: &str) -> Result<Vec<String>, String> {
        let File { registry, registries, other } = toml::from_str(text).map_err(|error| {
            let before = &text[..text.floor_char_boundary(error.span().unwrap_or_default().start)];
            format!("line {}: {}", before.matches('\n').count() + 1, excerpt(error.message()))
        })?;
        let mut unknown: Vec<_> =
            other.into_keys().filter(|key| !IGNORED_KEYS.contains(&key.as_str())).collect();

        let mut entries = BTreeMap::new();
        for (number, table) in (1..).zip(registry) {
            unknown.extend(table.other.keys().map(|key| format!("registry.{key}")));
            let of_mirrors = table.mirror.iter().flat_map(|mirror| mirror.other.keys());
            unknown.extend(of_mirrors.map(|key| format!("registry.mirror.{key}")));
            let entry = table
                .entry(origin)
                .map_err(|cause| format!("[[registry]] number {number}: {cause}"))?;
            entries.entry(entry.prefix.clone()).or_insert(entry);
        }
        for (list, blocks) in [(registries.insecure, false), (registries.block, true)] {
            for text in &list.registries {
                let prefix = scope(text)?;
                let new =
                    Entry { origin: origin.into(), prefix: prefix.clone(), ..Entry::default() };
                let entry = entries.entry(prefix).or_insert(new);
                *(if blocks { &mut entry.blocked } else { &mut entry.insecure }) = true;
            }
        }
        if self.entries.len() + entries.len() > MAX_ENTRIES {
            return Err(format!("there are more than {MAX_ENTRIES} entries"));
        }
        self.entries.extend(entries);
        Ok(unknown)
    }

    /// Adds mirrors that serve tags and digests, after any that `source` has. `blocks_source` leaves only the mirrors.
    pub fn add_mirrors(
        &mut self,
        origin: &str,
        source: &str,
        mirrors: &[String],
        blocks_source: bool,
    ) -> Result<(), String> {
        let prefix = scope(source)?;
        let new = Entry { origin: origin.into(), prefix: prefix.clone(), ..Entry::default() };
        let entry = self.entries.entry(prefix).or_insert(new);
        for mirror in mirrors {
            entry.mirrors.push(Mirror { location: location(mirror)?, insecure: false, only: None });
        }
        if blocks_source {
            (entry.blocked, entry.origin) = (true, origin.into());
        }
        Ok(())
    }

    /// The locations that may use any certificate, or plain HTTP.
    pub fn insecure(&self) -> impl Iterator<Item = &str> {
        self.entries.values().flat_map(|entry| {
            let mirrors = entry.mirrors.iter().filter(|mirror| mirror.insecure);
            let own = entry.insecure.then_some(entry.location.as_ref().unwrap_or(&entry.prefix));
            mirrors.map(|mirror| &mirror.location).chain(own).map(String::as_str)
        })
    }

    pub(crate) fn entry(&self, reference: &Reference) -> Option<&Entry> {
        let rated = self
            .entries
            .values()
            .filter_map(|entry| Some((reference.specificity(&entry.prefix)?, entry)));
        rated.max_by_key(|(specificity, _)| *specificity).map(|(_, entry)| entry)
    }

    /// Why `reference` may not be contacted, if so.
    pub(crate) fn block_of(&self, reference: &Reference) -> Option<String> {
        let entry = self.entry(reference).filter(|entry| entry.blocked)?;
        Some(format!("{} is blocked in {}", entry.prefix, entry.origin))
    }
}

impl Entry {
    pub(crate) fn mirrors_of(
        &self,
        reference: &Reference,
    ) -> impl Iterator<Item = Result<Reference, PullError>> {
        let serving = self.mirrors.iter().filter(|mirror| mirror.serves(reference));
        serving.map(|mirror| reference.moved(&self.prefix, &mirror.location))
    }

    /// The reference at its primary location.
    pub(crate) fn locate(&self, reference: &Reference) -> Result<Reference, PullError> {
        match &self.location {
            Some(location) => reference.moved(&self.prefix, location),
            None => Ok(reference.clone()),
        }
    }

    /// Why none of the mirrors serves `reference`, if so.
    pub(crate) fn idle_mirrors(&self, reference: &Reference) -> Option<String> {
        let is_idle = self.mirrors.iter().all(|mirror| !mirror.serves(reference));
        let served = match self.mirrors.first().filter(|_| is_idle)?.only? {
            MirrorKind::Digest => "digests",
            MirrorKind::Tag => "tags",
        };
        Some(format!("the mirrors of {} in {} serve only {served}", self.prefix, self.origin))
    }
}

impl Mirror {
    fn serves(&self, reference: &Reference) -> bool {
        self.only.is_none_or(|kind| kind.serves(reference))
    }
}

impl RegistryTable {
    fn entry(self, origin: &str) -> Result<Entry, String> {
        let location = Some(&self.location).filter(|text| !text.is_empty());
        let prefix = Some(&self.prefix).filter(|text| !text.is_empty()).or(location);
        let prefix = scope(prefix.ok_or("it has neither a prefix nor a location")?)?;
        let location = location.filter(|text| scope(text).as_ref() != Ok(&prefix));
        let mirror = |table: &MirrorTable| {
            let only = match (table.pull_from_mirror.as_str(), self.mirror_by_digest_only) {
                ("" | "all", false) => None,
                ("" | "digest-only", _) => Some(MirrorKind::Digest),
                ("tag-only", false) => Some(MirrorKind::Tag),
                ("all" | "tag-only", true) => {
                    return Err(
                        "pull-from-mirror contradicts mirror-by-digest-only; remove one".into()
                    );
                }
                (other, _) => {
                    let other = excerpt(other);
                    return Err(format!(
                        "pull-from-mirror is {other:?}; write all, digest-only or tag-only"
                    ));
                }
            };
            Ok(Mirror {
                location: self::location(&table.location)?,
                insecure: table.insecure,
                only,
            })
        };
        Ok(Entry {
            origin: origin.into(),
            prefix,
            location: location.map(|text| self::location(text)).transpose()?,
            mirrors: self.mirror.iter().map(mirror).collect::<Result<_, String>>()?,
            insecure: self.insecure,
            blocked: self.blocked,
        })
    }
}

fn scope(text: &str) -> Result<String, String> {
    check_scope(text).map(|()| text.trim().trim_end_matches('/').to_owned())
}

fn location(text: &str) -> Result<String, String> {
    scope(text).ok().filter(|location| !location.starts_with('*')).ok_or_else(|| {
        format!(
            "{:?} is no location; write HOST[:PORT] or HOST/PATH, with no https://",
            excerpt(text)
        )
    })
}
