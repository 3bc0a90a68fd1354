//! The descriptions of all packages of one catalog.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use towline_catalog::{
    Channel, Digest, Graph, Package, Record, Scratch, Snapshot, Spool, SpoolError, Text,
};
use towline_kube_types::package_manifest::PackageStatus;

use crate::head::Head;
use crate::package::{Described, describe, with_all_channels};

/// The limit on the CSVs of all channels of one package together.
const MAX_PACKAGE_BYTES: usize = 16 << 20;
/// A report only counts further problems.
const MAX_PROBLEMS: usize = 10;
/// About what a label takes in memory, besides its text.
const LABEL_BYTES: usize = 96;

/// The packages of a catalog that could be described. It is immutable, and named by a digest of its content.
#[derive(Debug)]
pub struct Index {
    /// Sorted by name.
    entries: Vec<Entry>,
    spool: Spool,
    /// What was left out, each with the name of its package.
    problems: Vec<(Text, String)>,
    digest: Digest,
    memory_bytes: usize,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) name: Text,
    pub(crate) labels: BTreeMap<String, String>,
    /// The [`PackageStatus`] as JSON, and then the labels, so that the digest covers them.
    status: Record,
    /// The media type, the entity tag and the data.
    icon: Option<Record>,
}

/// What `towline search` and `towline info` know of a package.
#[derive(Debug, Deserialize, Serialize)]
pub struct Overview {
    /// What a PackageManifest says.
    pub status: PackageStatus,
    /// Its upgrade graph and its bundles' properties, if the package was asked for by name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graph: Option<Package>,
}

impl Overview {
    /// That of the package `name`. It reads the disk.
    ///
    /// With `has_graph`, it also has the channels that could not be described, since those can still be installed.
    pub fn of(
        index: &Index,
        graph: &Graph,
        name: &str,
        has_graph: bool,
    ) -> Result<Option<Self>, SpoolError> {
        let (status, graph) = (index.status(name)?, graph.package(name).filter(|_| has_graph));
        let status = match graph {
            Some(package) => Some(with_all_channels(package, status.unwrap_or_default())),
            None => status,
        };
        Ok(status.map(|status| Self { status, graph: graph.cloned() }))
    }
}

/// Makes an [`Index`] from packages that are added in the order of their names. Its methods write to the disk.
#[derive(Debug)]
pub struct IndexWriter {
    entries: Vec<Entry>,
    spool: Spool,
    problems: Vec<(Text, String)>,
    memory_bytes: usize,
    /// The heads of the package that is being added, under the names of their channels.
    heads: BTreeMap<Text, Head>,
    /// How many of its channels have been added, and the size of those heads.
    channels: usize,
    head_bytes: usize,
}

impl IndexWriter {
    /// Descriptions will be kept in a nameless file in `scratch`.
    pub fn new(scratch: impl Into<Scratch>) -> Self {
        let (entries, problems, memory_bytes, heads, channels, head_bytes) = Default::default();
        let spool = Spool::new(scratch.into());
        Self { entries, spool, problems, memory_bytes, heads, channels, head_bytes }
    }

    /// Every channel, in the order in which they must be added. A default one comes first, so no other takes its room.
    pub fn order(graph: &Graph) -> impl Iterator<Item = (&Package, &Channel)> {
        graph.packages().iter().flat_map(|package| {
            let others =
                package.channels.iter().filter(|channel| channel.name != package.default_channel);
            let channels = package.channel(&package.default_channel).into_iter().chain(others);
            channels.map(move |channel| (package, channel))
        })
    }

    /// Adds the head of a channel, or the reason why it cannot be read.
    pub fn add(
        &mut self,
        package: &Package,
        channel: &str,
        head: Result<Head, String>,
    ) -> Result<(), SpoolError> {
        let too_large = || {
            format!(
                "the heads of the package's channels exceed {} MiB together",
                MAX_PACKAGE_BYTES >> 20
            )
        };
        let fits = |head: &Head| self.head_bytes + head.bytes <= MAX_PACKAGE_BYTES;
        match head.and_then(|head| Some(head).filter(fits).ok_or_else(too_large)) {
            Ok(mut head) => {
                // Only the first can be that of the default channel.
                head.icon = head.icon.filter(|_| self.heads.is_empty());
                self.head_bytes += head.bytes;
                self.heads.insert(channel.into(), head);
            }
            Err(cause) => {
                let name = &package.name;
                let problem = format!(
                    "channel {channel:.100} of package {name:.100} is left out of listings: {cause:.300}"
                );
                self.charge(size_of::<(Text, String)>() + problem.len())?;
                self.problems.push((name.clone(), problem));
            }
        }
        self.channels += 1;
        if self.channels < package.channels.len() { Ok(()) } else { self.end_package(package) }
    }

    fn charge(&mut self, bytes: usize) -> Result<(), SpoolError> {
        self.memory_bytes += bytes;
        self.spool.charge_memory(bytes)
    }

    fn end_package(&mut self, package: &Package) -> Result<(), SpoolError> {
        (self.channels, self.head_bytes) = (0, 0);
        let (mut heads, name) = (std::mem::take(&mut self.heads), &package.name);
        let heads = package
            .channels
            .iter()
            .filter_map(|channel| Some((channel, heads.remove(&channel.name)?)));
        let Some(Described { labels, status, icon }) = describe(package, heads.collect()) else {
            return Ok(());
        };
        let sizes = labels.iter().map(|(key, value)| LABEL_BYTES + key.len() + value.len());
        self.charge(size_of::<Entry>() + name.len() + sizes.sum::<usize>())?;
        let status = self.spool.append(&[encode(&status), encode(&labels)])?;
        let icon = icon.map(|(icon, tag)| {
            self.spool.append(&[icon.media_type.as_bytes(), tag.as_bytes(), &icon.data])
        });
        self.entries.push(Entry { name: name.clone(), labels, status, icon: icon.transpose()? });
        Ok(())
    }

    /// Makes the index.
    pub fn finish(self) -> Index {
        let Self { entries, spool, problems, memory_bytes, .. } = self;
        let records = entries.iter().flat_map(|entry| entry.icon.iter().chain([&entry.status]));
        let records = records.map(|record| record.digest.as_bytes());
        let digest =
            Digest::of(records.chain(problems.iter().map(|(_, problem)| problem.as_bytes())));
        Index { entries, spool: spool.into_shared(), problems, digest, memory_bytes }
    }
}

/// Structs and maps of strings always serialise.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}

impl Head {
    /// Reads the head of a channel from a snapshot. It reads the disk.
    pub fn of(
        snapshot: &Snapshot,
        package: &Package,
        channel: &Channel,
    ) -> Result<Result<Self, String>, SpoolError> {
        let head = channel.heads().first().and_then(|entry| package.bundle(&entry.name));
        let Some(head) = head else { return Ok(Err("it has no head".to_owned())) };
        Ok(Self::parse(&snapshot.listing(package, head)?.csv.unwrap_or_default()))
    }
}

impl Index {
    /// Describes a catalog whose snapshot has the CSVs, or their metadata.
    pub fn of(snapshot: &Snapshot, scratch: impl Into<Scratch>) -> Result<Self, SpoolError> {
        let mut writer = IndexWriter::new(scratch);
        for (package, channel) in IndexWriter::order(snapshot.graph()) {
            writer.add(package, &channel.name, Head::of(snapshot, package, channel)?)?;
        }
        Ok(writer.finish())
    }

    /// What was left out of all packages, or of `only` one, and why.
    pub fn problems(&self, only: Option<&str>) -> Vec<String> {
        let mut all =
            self.problems.iter().filter(|(package, _)| only.is_none_or(|only| *only == **package));
        let mut listed: Vec<_> =
            all.by_ref().take(MAX_PROBLEMS).map(|(_, problem)| problem.clone()).collect();
        let more = all.count();
        listed.extend((more > 0).then(|| format!("{more} more channels are left out")));
        listed
    }

    /// A digest of all that it holds.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// About how much memory it takes.
    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes as u64
    }

    /// How much it keeps on disk.
    pub fn disk_bytes(&self) -> u64 {
        self.spool.bytes()
    }

    /// The status of a package, if it has been described. It reads the disk.
    fn status(&self, package: &str) -> Result<Option<PackageStatus>, SpoolError> {
        let json = self.entry(package).map(|entry| self.status_json(entry)).transpose()?;
        Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub(crate) fn entry(&self, package: &str) -> Option<&Entry> {
        let position = self.entries.binary_search_by(|entry| (*entry.name).cmp(package));
        position.ok().map(|position| &self.entries[position])
    }

    pub(crate) fn status_json(&self, entry: &Entry) -> Result<Bytes, SpoolError> {
        Ok(self.spool.read(&entry.status)?.into_iter().next().unwrap_or_default())
    }

    /// The icon's media type, its entity tag and its data.
    pub(crate) fn icon(&self, entry: &Entry) -> Result<Option<[Bytes; 3]>, SpoolError> {
        let parts = entry.icon.as_ref().map(|record| self.spool.read(record)).transpose()?;
        Ok(parts.and_then(|parts| parts.try_into().ok()))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::{Value, json};
    use towline_catalog::GraphBuilder;

    use super::*;

    /// Each package has the channels `fast`, which is the default, and `stable`. `csv` gives the head of each.
    pub(crate) fn index(packages: &[&str], csv: impl Fn(&str, &str) -> Value) -> Index {
        let mut builder = GraphBuilder::new();
        for package in packages {
            builder.bundle(package, "1.9.0").channels(&["fast", "stable"]);
            builder.bundle(package, "1.10.0").channels(&["fast"]);
        }
        let mut writer = IndexWriter::new(&std::env::temp_dir());
        for (package, channel) in IndexWriter::order(&builder.build()) {
            let head = Head::parse(csv(&package.name, &channel.name).to_string().as_bytes());
            writer.add(package, &channel.name, head).unwrap();
        }
        writer.finish()
    }

    #[test]
    fn a_broken_channel_or_package_is_left_out_and_named() {
        let index =
            index(&["broken", "half", "whole"], |package, channel| match (package, channel) {
                ("broken", _) | ("half", "fast") => json!({"spec": {"links": 1}}),
                _ => json!({"spec": {"provider": {"name": channel}}}),
            });
        assert_eq!(index.status("broken").unwrap(), None);
        let [half, whole] = ["half", "whole"].map(|name| index.status(name).unwrap().unwrap());
        assert_eq!((&*half.default_channel, &*half.provider.name), ("stable", "stable"));
        assert_eq!((&*whole.default_channel, &*whole.provider.name), ("fast", "fast"));
        let versions = whole.channels[0].entries.iter().map(|entry| &entry.version);
        assert_eq!(versions.collect::<Vec<_>>(), ["1.10.0", "1.9.0"]);
        let [all, of_half] = [None, Some("half")].map(|only| index.problems(only));
        assert_eq!((all.len(), &of_half[..]), (3, &all[2..]));
        assert!(
            of_half[0]
                .starts_with("channel fast of package half is left out of listings: spec.links")
        );
    }

    #[test]
    fn an_oversized_head_takes_no_other_with_it_and_icons_do_not_count() {
        let large = "A".repeat(MAX_PACKAGE_BYTES * 2 / 3 / 4 * 4);
        let index = index(&["both", "icons", "one"], |package, channel| match (package, channel) {
            ("both", _) => json!({"spec": {"description": large}}),
            ("icons", _) => json!({"spec": {"icon": [{"base64data": large}]}}),
            (_, "fast") => json!({"spec": {"description": large.repeat(2)}}),
            _ => json!({"spec": {}}),
        });
        let channels = ["both", "icons", "one"].map(|name| {
            let channels = index.status(name).unwrap().unwrap().channels;
            channels.into_iter().map(|channel| channel.name).collect::<Vec<_>>().join(" ")
        });
        assert_eq!(channels, ["fast", "fast stable", "stable"]);
    }

    #[test]
    fn the_digest_covers_descriptions_labels_and_icons() {
        let csvs = [
            json!({"spec": {}}),
            json!({"spec": {"description": "a"}}),
            json!({"spec": {}, "metadata": {"labels": {"a": "b"}}}),
            json!({"spec": {"icon": [{"base64data": "aGk="}]}}),
        ];
        let digest = |csv: &Value| index(&["a"], |_, _| csv.clone()).digest();
        let digests: std::collections::BTreeSet<_> = csvs.iter().chain(&csvs).map(digest).collect();
        assert_eq!(digests.len(), csvs.len());
    }
}
