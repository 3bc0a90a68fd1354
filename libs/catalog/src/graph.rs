//! The part of a catalog that stays in memory.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Property, Range, Version};

/// The version of [`Graph::encode`]'s output.
const FORMAT: u32 = 1;

/// A string that is cheap to clone.
pub type Text = Arc<str>;

/// A catalog's packages, channels and bundles, without manifests.
///
/// A graph from a file-based catalog has passed validation. One from a catalog server holds what
/// the server sent: a channel may have no head or several, and a default channel may be missing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Graph {
    packages: Vec<Package>,
}

/// An operator, in all its versions.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Package {
    /// Unique in the catalog.
    pub name: Text,
    /// The channel that is preferred when none is named.
    pub default_channel: Text,
    /// The message, if the package is deprecated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deprecation: Option<Text>,
    /// Sorted by name.
    pub channels: Vec<Channel>,
    /// Sorted by name.
    pub bundles: Vec<Bundle>,
}

/// A sequence of upgrades that a Subscription can follow.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel {
    /// Unique in the package.
    pub name: Text,
    /// The message, if the channel is deprecated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deprecation: Option<Text>,
    /// Sorted by name, which says nothing about the order of upgrades.
    pub entries: Vec<Entry>,
}

/// A bundle's place in a channel. The bundles that its edges name need not exist.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// The name of a bundle of the package.
    pub name: Text,
    /// The bundle before this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Text>,
    /// Bundles that upgrade straight to this one, and are no longer offered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skips: Vec<Text>,
    /// Versions that upgrade straight to this one, as written. See [`Entry::range`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skip_range: Option<Text>,
}

/// One version of an operator.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bundle {
    /// Unique in the package, and by custom the name of the CSV.
    pub name: Text,
    /// Absent only if a catalog server sent none that parses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    /// Absent if the manifests are inline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Text>,
    /// Every property except inline manifests and CSV metadata. It includes a catalog server's
    /// legacy `dependencies`, `requiredApis` and `providedApis`, and always has `olm.package`.
    pub properties: Vec<Property>,
    /// The CSV's `minKubeVersion` as written, where the catalog shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_kube_version: Option<Text>,
    /// The message, if the bundle is deprecated. It only warns, unlike the `olm.deprecated` property.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deprecation: Option<Text>,
}

/// Bytes that are not an encoded graph.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// The bytes are damaged.
    #[error("the catalog graph is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
    /// Another release of Towline wrote them.
    #[error(
        "the catalog graph has format {0}, not {FORMAT}: run the same release of every Towline service"
    )]
    Format(u32),
}

#[derive(Serialize, Deserialize)]
struct Encoded<T> {
    format: u32,
    packages: T,
}

impl Graph {
    /// Sorts the packages and interns their strings. Of items with the same name the first is kept,
    /// and an entry without a bundle is dropped.
    pub fn new(mut packages: Vec<Package>) -> Self {
        let mut interner = Interner::default();
        sort(&mut packages, |package| &package.name);
        for package in &mut packages {
            sort(&mut package.bundles, |bundle| &bundle.name);
            sort(&mut package.channels, |channel| &channel.name);
            for bundle in &mut package.bundles {
                interner.intern_properties(&mut bundle.properties);
                let Bundle { name, min_kube_version, deprecation, .. } = bundle;
                interner.intern(min_kube_version.iter_mut().chain(deprecation).chain([name]));
            }
            for channel in &mut package.channels {
                channel.entries.retain(|entry| {
                    find(&package.bundles, &entry.name, |bundle| &bundle.name).is_some()
                });
                sort(&mut channel.entries, |entry| &entry.name);
                for Entry { name, replaces, skips, skip_range } in &mut channel.entries {
                    interner
                        .intern(skips.iter_mut().chain(replaces).chain(skip_range).chain([name]));
                }
            }
        }
        Self { packages }
    }

    /// Every package, sorted by name.
    pub fn packages(&self) -> &[Package] {
        &self.packages
    }

    /// The package of that name.
    pub fn package(&self, name: &str) -> Option<&Package> {
        find(&self.packages, name, |package| &package.name)
    }

    /// About how much memory it takes. A string counts each time that it is used, as it does in [`Self::encode`].
    pub fn memory_bytes(&self) -> u64 {
        fn sum<'a>(texts: impl Iterator<Item = &'a Text>) -> usize {
            texts.map(|text| size_of::<Text>() + text.len()).sum()
        }
        let bundle =
            |Bundle { name, image, properties, min_kube_version, deprecation, .. }: &Bundle| {
                let properties =
                    properties.iter().flat_map(|property| [&property.kind, &property.value]);
                size_of::<Bundle>()
                    + sum(properties
                        .chain(image)
                        .chain(min_kube_version)
                        .chain(deprecation)
                        .chain([name]))
            };
        let channel = |Channel { name, deprecation, entries }: &Channel| {
            let texts = entries.iter().flat_map(Entry::texts).chain(deprecation).chain([name]);
            size_of::<Channel>() + size_of_val(&**entries) + sum(texts)
        };
        let package =
            |Package { name, default_channel, deprecation, channels, bundles }: &Package| {
                let parts = channels.iter().map(channel).chain(bundles.iter().map(bundle));
                size_of::<Package>()
                    + sum(deprecation.iter().chain([name, default_channel]))
                    + parts.sum::<usize>()
            };
        self.packages.iter().map(package).sum::<usize>() as u64
    }

    /// The graph as JSON. Equal graphs give equal bytes.
    pub fn encode(&self) -> Vec<u8> {
        // Structs of strings always serialise.
        serde_json::to_vec(&Encoded { format: FORMAT, packages: &self.packages })
            .unwrap_or_default()
    }

    /// Reads what [`Graph::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        match serde_json::from_slice::<Encoded<Vec<Package>>>(bytes) {
            Ok(Encoded { format: FORMAT, packages }) => Ok(Self::new(packages)),
            Ok(Encoded { format, .. }) => Err(DecodeError::Format(format)),
            Err(error) => match serde_json::from_slice::<Encoded<serde::de::IgnoredAny>>(bytes) {
                Ok(Encoded { format, .. }) if format != FORMAT => Err(DecodeError::Format(format)),
                _ => Err(error.into()),
            },
        }
    }
}

impl Package {
    /// The channel of that name.
    pub fn channel(&self, name: &str) -> Option<&Channel> {
        find(&self.channels, name, |channel| &channel.name)
    }

    /// The bundle of that name. In a [`Graph`], every entry has one.
    pub fn bundle(&self, name: &str) -> Option<&Bundle> {
        find(&self.bundles, name, |bundle| &bundle.name)
    }
}

impl Channel {
    /// The entry of that name.
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        find(&self.entries, name, |entry| &entry.name)
    }

    /// The entries that no entry replaces or skips. A valid channel has exactly one.
    pub fn heads(&self) -> Vec<&Entry> {
        let superseded: HashSet<&Text> = self.entries.iter().flat_map(Entry::edges).collect();
        self.entries.iter().filter(|entry| !superseded.contains(&entry.name)).collect()
    }
}

impl Entry {
    /// The bundles that this entry replaces or skips by name.
    pub fn edges(&self) -> impl Iterator<Item = &Text> {
        self.replaces.iter().chain(&self.skips)
    }

    /// Every name and range that the entry holds.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &Text> {
        self.edges().chain(&self.skip_range).chain([&self.name])
    }

    /// The skip range. One that does not parse counts as none, as in OLM.
    pub fn range(&self) -> Option<Range> {
        self.skip_range.as_deref()?.parse().ok()
    }
}

impl Bundle {
    /// The properties of one type.
    pub fn properties_of<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Property> {
        self.properties.iter().filter(move |property| &*property.kind == kind)
    }
}

/// Makes equal strings share one allocation.
#[derive(Default)]
pub(crate) struct Interner(HashSet<Text>);

impl Interner {
    fn intern<'a>(&mut self, texts: impl Iterator<Item = &'a mut Text>) {
        for text in texts {
            match self.0.get(text) {
                Some(shared) => *text = Arc::clone(shared),
                None => drop(self.0.insert(Arc::clone(text))),
            }
        }
    }

    pub(crate) fn intern_properties(&mut self, properties: &mut Vec<Property>) {
        properties.shrink_to_fit();
        self.intern(properties.iter_mut().flat_map(|Property { kind, value }| [kind, value]));
    }
}

fn sort<T>(items: &mut Vec<T>, name: fn(&T) -> &Text) {
    items.sort_by(|a, b| name(a).cmp(name(b)));
    items.dedup_by(|a, b| name(a) == name(b));
    items.shrink_to_fit();
}

fn find<'a, T>(items: &'a [T], wanted: &str, name: fn(&T) -> &Text) -> Option<&'a T> {
    items.binary_search_by(|item| (**name(item)).cmp(wanted)).ok().map(|index| &items[index])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::GraphBuilder;

    #[test]
    fn a_graph_survives_encoding_and_shares_its_strings() {
        let mut builder = GraphBuilder::new();
        builder.bundle("b", "2.0.0").replaces("b.v1.0.0").provides("example.com/v1/K");
        builder.bundle("b", "1.0.0").provides("example.com/v1/K");
        builder.bundle("a", "1.0.0+build").channels(&["fast", "beta"]);
        let graph = builder.build();
        let decoded = Graph::decode(&graph.encode()).unwrap();
        assert_eq!(decoded.encode(), graph.encode());
        assert_eq!(&*decoded.packages()[0].default_channel, "fast");
        let b = decoded.package("b").unwrap();
        assert_eq!(
            b.channel("stable").unwrap().heads(),
            [b.channels[0].entry("b.v2.0.0").unwrap()]
        );
        assert!(Arc::ptr_eq(&b.bundles[0].properties[1].value, &b.bundles[1].properties[1].value));
    }

    #[test]
    fn another_format_is_named() {
        assert!(matches!(
            Graph::decode(br#"{"format":2,"packages":{}}"#),
            Err(DecodeError::Format(2))
        ));
    }
}
