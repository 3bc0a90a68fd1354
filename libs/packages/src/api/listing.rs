//! Writes PackageManifests, one at a time or as a list that is never whole in memory.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::{Value, json};
use towline_catalog::SpoolError;
use towline_kube_types::package_manifest::CatalogReference;

use super::format::{Format, RowObject, Shape, yaml};
use super::selector::Selection;
use crate::index::{Entry, Index, encode};

const API_VERSION: &str = "packages.operators.coreos.com/v1";
/// A part of a list ends with the package that takes it past this size.
const PART_BYTES: usize = 256 << 10;
/// Consoles filter by these. Each is added unless the package has a label with its prefix.
const PLATFORMS: [(&str, &str); 2] = [
    ("operatorframework.io/os", "operatorframework.io/os.linux"),
    ("operatorframework.io/arch", "operatorframework.io/arch.amd64"),
];

/// A CatalogSource, and the packages that it has now.
#[derive(Clone, Debug)]
pub struct Catalog {
    /// Its name, namespace and publisher.
    pub reference: CatalogReference,
    /// Its labels, which its packages get too.
    pub labels: BTreeMap<String, String>,
    /// When it was created.
    pub created: Timestamp,
    /// Its `spec.priority`.
    pub priority: i64,
    /// Its packages.
    pub index: Arc<Index>,
}

/// One package, as it is seen from one namespace.
struct Item<'a> {
    catalog: &'a Catalog,
    entry: &'a Entry,
    namespace: &'a str,
    labels: BTreeMap<&'a str, &'a str>,
}

impl<'a> Item<'a> {
    fn new(catalog: &'a Catalog, entry: &'a Entry, namespace: &'a str) -> Self {
        let CatalogReference { catalog_source: name, catalog_source_namespace: home, .. } =
            &catalog.reference;
        let pairs = |map: &'a BTreeMap<String, String>| {
            map.iter().map(|(key, value)| (key.as_str(), value.as_str()))
        };
        let origin = [("catalog", name.as_str()), ("catalog-namespace", home)];
        let mut labels: BTreeMap<_, _> =
            pairs(&catalog.labels).chain(origin).chain(pairs(&entry.labels)).collect();
        for (prefix, label) in PLATFORMS {
            if !labels.keys().any(|key| key.starts_with(prefix)) {
                labels.insert(label, "supported");
            }
        }
        // Clients refuse an object that is not in the namespace that they asked for.
        Self {
            catalog,
            entry,
            namespace: if namespace.is_empty() { home } else { namespace },
            labels,
        }
    }

    fn metadata(&self) -> Value {
        json!({
            "name": self.entry.name, "namespace": self.namespace,
            "creationTimestamp": self.catalog.created.to_string(), "labels": self.labels,
        })
    }

    /// The whole object. The stored part of its status is copied in without being parsed.
    fn object(&self, has_kind: bool) -> Result<Vec<u8>, SpoolError> {
        let mut start = json!({"metadata": self.metadata(), "spec": {}});
        if has_kind {
            (start["kind"], start["apiVersion"]) = ("PackageManifest".into(), API_VERSION.into());
        }
        let stored = self.catalog.index.status_json(self.entry)?;
        let mut status = encode(&self.catalog.reference);
        status.pop();
        let (mut json, fields) =
            (open_field(&start, "status"), stored.get(1..).unwrap_or_default());
        for piece in [&status[..], b",", fields, b"}"] {
            json.extend_from_slice(piece);
        }
        Ok(json)
    }

    fn partial(&self, format: Format) -> Vec<u8> {
        let (kind, version) = ("PartialObjectMetadata", format.meta_version);
        encode(&json!({"kind": kind, "apiVersion": version, "metadata": self.metadata()}))
    }

    /// What stands for the package in a list.
    fn element(&self, format: Format) -> Result<Vec<u8>, SpoolError> {
        let object = match format.shape {
            Shape::Object => return self.object(false),
            Shape::Metadata => return Ok(self.partial(format)),
            Shape::Table(RowObject::None) => b"null".to_vec(),
            Shape::Table(RowObject::Metadata) => self.partial(format),
            Shape::Table(RowObject::Object) => self.object(true)?,
        };
        let age = age(Timestamp::now().as_second() - self.catalog.created.as_second());
        let cells = [&*self.entry.name, &self.catalog.reference.catalog_source_display_name, &age];
        Ok([&open_field(&json!({"cells": cells}), "object"), &object, &b"}"[..]].concat())
    }
}

/// The JSON of an object, up to the value of one more field.
fn open_field(object: &Value, field: &str) -> Vec<u8> {
    let mut json = encode(object);
    json.pop();
    json.extend_from_slice(format!(",\"{field}\":").as_bytes());
    json
}

/// A list without its elements, and the field that holds them.
fn envelope(format: Format) -> (Value, &'static str) {
    let list =
        |kind: &str, version: &str| json!({"kind": kind, "apiVersion": version, "metadata": {}});
    match format.shape {
        Shape::Object => (list("PackageManifestList", API_VERSION), "items"),
        Shape::Metadata => (list("PartialObjectMetadataList", format.meta_version), "items"),
        Shape::Table(_) => {
            let mut table = list("Table", format.meta_version);
            let columns = [
                ("Name", "name", "The name of the package."),
                ("Catalog", "", "The display name of its CatalogSource."),
                ("Age", "", "The age of that CatalogSource."),
            ];
            table["columnDefinitions"] = json!(columns.map(|(name, format, description)| {
                json!({"name": name, "type": "string", "format": format, "description": description, "priority": 0})
            }));
            (table, "rows")
        }
    }
}

/// The answer to a request for one package.
pub(super) fn manifest(
    catalog: &Catalog,
    entry: &Entry,
    namespace: &str,
    format: Format,
) -> Result<Vec<u8>, SpoolError> {
    let item = Item::new(catalog, entry, namespace);
    let json = match format.shape {
        Shape::Object => item.object(true)?,
        Shape::Metadata => item.partial(format),
        Shape::Table(_) => {
            let (table, field) = envelope(format);
            [&open_field(&table, field), &b"["[..], &item.element(format)?, b"]}"].concat()
        }
    };
    Ok(if format.is_yaml { yaml(&json) } else { json })
}

/// The parts of a list.
pub(super) struct Listing {
    catalogs: Vec<Catalog>,
    namespace: String,
    selection: Selection,
    format: Format,
    /// The next catalog and its next package, or `None` once the last part has been made.
    position: Option<(usize, usize)>,
    written: usize,
}

impl Listing {
    pub(super) fn new(
        catalogs: Vec<Catalog>,
        namespace: &str,
        selection: Selection,
        format: Format,
    ) -> Self {
        let namespace = namespace.to_owned();
        Self { catalogs, namespace, selection, format, position: Some((0, 0)), written: 0 }
    }

    fn part(
        &mut self,
        (mut catalog_at, mut entry_at): (usize, usize),
    ) -> Result<Bytes, SpoolError> {
        let (mut part, is_yaml) = (Vec::new(), self.format.is_yaml);
        if (catalog_at, entry_at) == (0, 0) {
            let (list, field) = envelope(self.format);
            part = if is_yaml {
                [yaml(&encode(&list)), format!("{field}:\n").into()].concat()
            } else {
                [open_field(&list, field), b"[".into()].concat()
            };
        }
        while let Some(catalog) = self.catalogs.get(catalog_at) {
            let Some(entry) = catalog.index.entries().get(entry_at) else {
                (catalog_at, entry_at) = (catalog_at + 1, 0);
                continue;
            };
            entry_at += 1;
            let item = self
                .selection
                .has_name(&entry.name)
                .then(|| Item::new(catalog, entry, &self.namespace));
            let is_selected =
                |item: &Item<'_>| self.selection.has_labels(|key| item.labels.get(key).copied());
            let Some(item) = item.filter(is_selected) else { continue };
            let element = item.element(self.format)?;
            if is_yaml {
                part.extend(yaml(&[b"[", &element[..], b"]"].concat()));
            } else {
                part.extend((self.written > 0).then_some(b','));
                part.extend(element);
            }
            self.written += 1;
            if part.len() > PART_BYTES {
                self.position = Some((catalog_at, entry_at));
                return Ok(part.into());
            }
        }
        part.extend_from_slice(match (is_yaml, self.written) {
            (false, _) => b"]}\n",
            (true, 0) => b"  []\n",
            (true, _) => b"",
        });
        Ok(part.into())
    }
}

impl Iterator for Listing {
    type Item = Result<Bytes, SpoolError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.position.take().map(|position| self.part(position))
    }
}

/// An age as kubectl shows it, with a second unit while the first is small.
fn age(seconds: i64) -> String {
    const SECOND: (i64, char) = (1, 's');
    const MINUTE: (i64, char) = (60, 'm');
    const HOUR: (i64, char) = (3600, 'h');
    const DAY: (i64, char) = (24 * HOUR.0, 'd');
    const YEAR: (i64, char) = (365 * DAY.0, 'y');
    let steps = [
        (2 * MINUTE.0, SECOND, None),
        (10 * MINUTE.0, MINUTE, Some(SECOND)),
        (3 * HOUR.0, MINUTE, None),
        (8 * HOUR.0, HOUR, Some(MINUTE)),
        (2 * DAY.0, HOUR, None),
        (8 * DAY.0, DAY, Some(HOUR)),
        (2 * YEAR.0, DAY, None),
        (8 * YEAR.0, YEAR, Some(DAY)),
    ];
    let seconds = seconds.max(0);
    let step = steps.into_iter().find(|(limit, ..)| seconds < *limit);
    let (_, (large, letter), small) = step.unwrap_or((0, YEAR, None));
    let mut text = format!("{}{letter}", seconds / large);
    if let Some((small, letter)) = small.filter(|(small, _)| seconds % large >= *small) {
        let _ = write!(text, "{}{letter}", seconds % large / small);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_are_written_as_kubectl_writes_them() {
        let ages = [
            -5,
            119,
            120,
            125,
            600,
            3 * 3600 + 60,
            47 * 3600,
            49 * 3600,
            400 * 86_400,
            3000 * 86_400,
        ];
        assert_eq!(
            ages.map(age),
            ["0s", "119s", "2m", "2m5s", "10m", "3h1m", "47h", "2d1h", "400d", "8y"]
        );
    }
}
