//! Builds small graphs in code, for tests.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{Bundle, Channel, Entry, Graph, Package, Property, Text, Version, property};

/// Builds a graph bundle by bundle, without validating it.
///
/// ```text
/// let mut catalog = GraphBuilder::new();
/// catalog.bundle("a", "1.0.0").provides("example.com/v1/Widget");
/// catalog.bundle("a", "2.0.0").replaces("a.v1.0.0").requires_package("b", ">=1.0.0");
/// let graph = catalog.build();
/// ```
#[derive(Debug, Default)]
pub struct GraphBuilder {
    bundles: Vec<BundleBuilder>,
}

/// One bundle of a [`GraphBuilder`], and its entry in each of its channels.
#[derive(Debug)]
pub struct BundleBuilder {
    package: Text,
    channels: Vec<Text>,
    entry: Entry,
    bundle: Bundle,
}

impl GraphBuilder {
    /// An empty catalog.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the bundle `<package>.v<version>` to the channel `stable`. A package's default channel
    /// is the first channel of its first bundle.
    pub fn bundle(&mut self, package: &str, version: &str) -> &mut BundleBuilder {
        let identity = json!({"packageName": package, "version": version});
        let bundle = Bundle {
            name: format!("{package}.v{version}").into(),
            version: Version::parse_lenient(version).ok(),
            properties: vec![Property::new(property::PACKAGE, &identity)],
            ..Bundle::default()
        };
        let (channels, entry) = (vec!["stable".into()], Entry::default());
        self.bundles.push_mut(BundleBuilder { package: package.into(), channels, entry, bundle })
    }

    /// The graph so far.
    pub fn build(&self) -> Graph {
        let mut packages: BTreeMap<&Text, Package> = BTreeMap::new();
        for item in &self.bundles {
            let package = packages.entry(&item.package).or_insert_with(|| Package {
                name: item.package.clone(),
                default_channel: item.channels.first().cloned().unwrap_or_default(),
                ..Package::default()
            });
            package.bundles.push(item.bundle.clone());
            for name in &item.channels {
                let entry = Entry { name: item.bundle.name.clone(), ..item.entry.clone() };
                match package.channels.iter_mut().find(|channel| channel.name == *name) {
                    Some(channel) => channel.entries.push(entry),
                    None => package.channels.push(Channel {
                        name: name.clone(),
                        deprecation: None,
                        entries: vec![entry],
                    }),
                }
            }
        }
        Graph::new(packages.into_values().collect())
    }
}

impl BundleBuilder {
    /// Puts the bundle in these channels in place of `stable`.
    pub fn channels(&mut self, names: &[&str]) -> &mut Self {
        self.channels = names.iter().map(|&name| name.into()).collect();
        self
    }

    /// Sets the bundle that this one replaces.
    pub fn replaces(&mut self, name: &str) -> &mut Self {
        self.entry.replaces = Some(name.into());
        self
    }

    /// Adds a skipped bundle.
    pub fn skips(&mut self, name: &str) -> &mut Self {
        self.entry.skips.push(name.into());
        self
    }

    /// Sets the skip range.
    pub fn skip_range(&mut self, range: &str) -> &mut Self {
        self.entry.skip_range = Some(range.into());
        self
    }

    /// Adds a provided API, written `group/version/Kind`.
    pub fn provides(&mut self, api: &str) -> &mut Self {
        self.property(property::GVK, &gvk(api))
    }

    /// Adds a required API, written `group/version/Kind`.
    pub fn requires(&mut self, api: &str) -> &mut Self {
        self.property(property::GVK_REQUIRED, &gvk(api))
    }

    /// Adds a required package.
    pub fn requires_package(&mut self, package: &str, range: &str) -> &mut Self {
        let required = json!({"packageName": package, "versionRange": range});
        self.property(property::PACKAGE_REQUIRED, &required)
    }

    /// Adds any property.
    pub fn property(&mut self, kind: &str, value: &Value) -> &mut Self {
        self.bundle.properties.push(Property::new(kind, value));
        self
    }
}

fn gvk(api: &str) -> Value {
    let mut parts = api.rsplitn(3, '/');
    let [kind, version, group] = [(); 3].map(|()| parts.next().unwrap_or_default());
    json!({"group": group, "version": version, "kind": kind})
}
