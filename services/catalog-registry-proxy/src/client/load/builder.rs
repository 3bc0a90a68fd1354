//! Builds a snapshot from a catalog server's replies.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};
use towline_budget::Meter;
use towline_catalog::property::{self, Property};
use towline_catalog::{
    Bundle, Channel, Entry, Graph, Package, Snapshot, SnapshotWriter, Text, Version,
};
use towline_documents::{Budget, Error as DocumentError};
use towline_proto::api;

use super::error::{LoadError, MAX_ENTRIES, MAX_GRAPH_BYTES};

pub(super) struct Builder {
    writer: SnapshotWriter,
    packages: BTreeMap<Text, Parts>,
    strings: HashSet<Text>,
    entries: usize,
    bytes: usize,
    meter: Meter,
    /// What has yet to be charged. A string counts each time here, as it does for the finished graph.
    uncharged: usize,
}

#[derive(Default)]
struct Parts {
    package: Package,
    channels: BTreeMap<Text, Channel>,
    bundles: HashSet<Text>,
}

impl Builder {
    pub(super) fn new(writer: SnapshotWriter, meter: Meter) -> Self {
        Self {
            writer,
            packages: BTreeMap::new(),
            strings: HashSet::new(),
            entries: 0,
            bytes: 0,
            meter,
            uncharged: 0,
        }
    }

    /// Shares equal strings, and counts the memory that they take.
    fn text(&mut self, text: &str) -> Text {
        self.bytes += size_of::<Text>();
        self.uncharged += 64 + text.len();
        if let Some(shared) = self.strings.get(text) {
            return Arc::clone(shared);
        }
        self.bytes += 48 + text.len();
        let shared = Text::from(text);
        self.strings.insert(Arc::clone(&shared));
        shared
    }

    fn optional(&mut self, text: &str) -> Option<Text> {
        (!text.is_empty()).then(|| self.text(text))
    }

    fn message(&mut self, deprecation: Option<api::Deprecation>) -> Option<Text> {
        self.optional(&deprecation?.message)
    }

    fn check_size(&mut self) -> Result<(), LoadError> {
        self.meter.memory(std::mem::take(&mut self.uncharged))?;
        if self.entries > MAX_ENTRIES || self.bytes > MAX_GRAPH_BYTES {
            Err(LoadError::TooLarge)
        } else {
            Ok(())
        }
    }

    pub(super) fn add(&mut self, reply: api::Bundle) -> Result<(), LoadError> {
        let [package, channel, name] =
            [&reply.package_name, &reply.channel_name, &reply.csv_name].map(|text| self.text(text));
        let entry = Entry {
            name: name.clone(),
            replaces: self.optional(&reply.replaces),
            skips: reply.skips.iter().filter_map(|skip| self.optional(skip)).collect(),
            skip_range: self.optional(&reply.skip_range),
        };
        self.entries += 1;
        let is_new = self.packages.get(&package).is_none_or(|parts| !parts.bundles.contains(&name));
        let bundle = is_new.then(|| self.bundle(&package, &name, reply)).transpose()?;
        let parts = self.packages.entry(package).or_default();
        parts.bundles.insert(name);
        parts.package.bundles.extend(bundle);
        parts.channels.entry(channel).or_default().entries.push(entry);
        self.check_size()
    }

    fn bundle(
        &mut self,
        package: &Text,
        name: &Text,
        reply: api::Bundle,
    ) -> Result<Bundle, LoadError> {
        let mut min_kube_version = None;
        if reply.bundle_path.is_empty() {
            let is_csv = |json: &String| {
                serde_json::from_str::<Kind>(json)
                    .is_ok_and(|object| object.kind == "ClusterServiceVersion")
            };
            let apart = !reply.csv_json.is_empty()
                && !reply.object.contains(&reply.csv_json)
                && !reply.object.iter().any(is_csv);
            let objects = apart.then_some(&reply.csv_json).into_iter().chain(&reply.object);
            min_kube_version = self.writer.inline(
                package,
                name,
                &objects.map(String::as_bytes).collect::<Vec<_>>(),
            )?;
        }
        self.bytes += reply.version.len();
        Ok(Bundle {
            name: name.clone(),
            version: Version::parse_lenient(&reply.version).ok(),
            image: self.optional(&reply.bundle_path),
            properties: properties(&reply)
                .iter()
                .map(|property| Property {
                    kind: self.text(&property.kind),
                    value: self.text(&property.value),
                })
                .collect(),
            min_kube_version: min_kube_version.map(|version| self.text(&version)),
            deprecation: self.message(reply.deprecation),
        })
    }

    pub(super) fn describe(
        &mut self,
        name: &str,
        reply: Option<api::Package>,
    ) -> Result<(), LoadError> {
        let (Some((name, mut parts)), Some(reply)) = (self.packages.remove_entry(name), reply)
        else {
            return Ok(());
        };
        parts.package.default_channel = self.text(&reply.default_channel_name);
        parts.package.deprecation = self.message(reply.deprecation);
        for described in reply.channels {
            if let Some(channel) = parts.channels.get_mut(described.name.as_str()) {
                channel.deprecation = self.message(described.deprecation);
            }
        }
        self.packages.insert(name, parts);
        self.check_size()
    }

    pub(super) fn finish(self) -> Snapshot {
        let packages = self.packages.into_iter().map(|(name, Parts { package, channels, .. })| {
            let channels =
                channels.into_iter().map(|(name, channel)| Channel { name, ..channel }).collect();
            Package { name, channels, ..package }
        });
        self.writer.finish(Graph::new(packages.collect()))
    }
}

#[derive(serde::Deserialize)]
struct Kind {
    kind: String,
}

/// A reply's properties, including those that its legacy fields imply.
fn properties(reply: &api::Bundle) -> Vec<Property> {
    let of_api = |kind, api: &api::GroupVersionKind| {
        Property::new(kind, &json!({"group": api.group, "version": api.version, "kind": api.kind}))
    };
    let identity = || {
        let value = json!({"packageName": reply.package_name, "version": reply.version});
        Property::new(property::PACKAGE, &value)
    };
    let stated = reply.properties.iter().filter(|property| {
        ![property::BUNDLE_OBJECT, property::CSV_METADATA].contains(&&*property.r#type)
    });
    let budget = Budget::new(property::LIMITS);
    let values = stated.clone().map(|property| &property.value);
    for value in values.chain(reply.dependencies.iter().map(|dependency| &dependency.value)) {
        if let Err(DocumentError::Limit(_, limit)) = budget.admit(value) {
            // A constraint that nothing meets keeps the bundle from being installed, and tells a Subscription why.
            let message = format!("one of its properties {limit}");
            let cause = json!({"failureMessage": message, "cel": {"rule": "false"}});
            return vec![Property::new(property::CONSTRAINT, &cause), identity()];
        }
    }
    let mut properties: Vec<_> = stated
        .map(|property| Property {
            kind: property.r#type.as_str().into(),
            value: property.value.as_str().into(),
        })
        .collect();
    let mut implied = Vec::new();
    if reply.properties.is_empty() {
        implied.extend(reply.provided_apis.iter().map(|api| of_api(property::GVK, api)));
    }
    if reply.dependencies.is_empty() {
        implied.extend(reply.required_apis.iter().map(|api| of_api(property::GVK_REQUIRED, api)));
    }
    implied.extend(reply.dependencies.iter().filter_map(|dependency| {
        let requirement = serde_json::from_str(&dependency.value)
            .and_then(|value: Value| Property::from_dependency(&dependency.r#type, &value));
        // An unreadable requirement becomes a malformed constraint, so that the bundle cannot be installed without it.
        requirement.unwrap_or_else(|_| {
            let value = json!({"unreadableDependency": dependency.value});
            Some(Property::new(property::CONSTRAINT, &value))
        })
    }));
    if !properties.iter().any(|property| &*property.kind == property::PACKAGE) {
        implied.push(identity());
    }
    let mut seen: HashSet<Property> =
        if implied.is_empty() { HashSet::new() } else { properties.iter().cloned().collect() };
    properties.extend(implied.into_iter().filter(|property| seen.insert(property.clone())));
    properties
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_property_that_is_costly_to_parse_becomes_a_constraint_that_nothing_meets() {
        let value = format!("[{}]", vec![r#"{"a":1}"#; 50_000].join(","));
        let property = api::Property { r#type: "costly".into(), value };
        let read = properties(&api::Bundle { properties: vec![property], ..Default::default() });
        let kinds: Vec<&str> = read.iter().map(|property| &*property.kind).collect();
        assert_eq!(kinds, [property::CONSTRAINT, property::PACKAGE]);
        assert!(read[0].value.contains("limit of 32 MiB"), "{}", read[0].value);
    }

    #[test]
    fn legacy_fields_become_properties() {
        let api = |kind: &str| api::GroupVersionKind {
            group: "g".into(),
            version: "v1".into(),
            kind: kind.into(),
            plural: "p".into(),
        };
        let listed = |reply: &api::Bundle| {
            properties(reply)
                .iter()
                .map(|property| format!("{} {}", property.kind, property.value))
                .collect::<Vec<_>>()
        };
        let mut reply = api::Bundle {
            package_name: "a".into(),
            version: "1.0.0".into(),
            provided_apis: vec![api("P")],
            required_apis: vec![api("R")],
            ..api::Bundle::default()
        };
        let package = r#"olm.package {"packageName":"a","version":"1.0.0"}"#;
        let provided = r#"olm.gvk {"group":"g","kind":"P","version":"v1"}"#;
        assert_eq!(
            listed(&reply),
            [provided, r#"olm.gvk.required {"group":"g","kind":"R","version":"v1"}"#, package]
        );

        let required = r#"{"packageName":"b","versionRange":"1.x"}"#;
        reply.properties = vec![api::Property {
            r#type: property::PACKAGE_REQUIRED.into(),
            value: required.into(),
        }];
        let dependencies = [
            (property::PACKAGE, r#"{"packageName":"b","version":"1.x"}"#),
            (property::GVK, "oops"),
        ];
        reply.dependencies = dependencies
            .map(|(kind, value)| api::Dependency { r#type: kind.into(), value: value.into() })
            .into();
        let unreadable = r#"olm.constraint {"unreadableDependency":"oops"}"#;
        assert_eq!(
            listed(&reply),
            [&format!("olm.package.required {required}"), unreadable, package]
        );
    }
}
