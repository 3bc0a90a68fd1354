//! A whole catalog at one moment: its graph in memory, and the rest on disk.

mod file;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Map, Value, json};

use crate::fields::Fields;
use crate::spool::{Record, Scratch, Spool, SpoolError};
use crate::{Bundle, Digest, Graph, Manifest, Omissions, Package, Text};

pub(crate) const CSV_API_VERSION: &str = "operators.coreos.com/v1alpha1";
pub(crate) const CSV_KIND: &str = "ClusterServiceVersion";

/// The keys of `olm.csv.metadata` that go into a CSV's `spec`, with their names there.
const METADATA_IN_SPEC: [(&str, &str); 12] = [
    ("apiServiceDefinitions", "apiservicedefinitions"),
    ("crdDescriptions", "customresourcedefinitions"),
    ("description", "description"),
    ("displayName", "displayName"),
    ("installModes", "installModes"),
    ("keywords", "keywords"),
    ("links", "links"),
    ("maintainers", "maintainers"),
    ("maturity", "maturity"),
    ("minKubeVersion", "minKubeVersion"),
    ("nativeAPIs", "nativeAPIs"),
    ("provider", "provider"),
];

/// An immutable catalog, named by a digest of its content. Methods that return a [`SpoolError`]
/// read the disk, and block.
#[derive(Debug)]
pub struct Snapshot {
    graph: Arc<Graph>,
    digest: Digest,
    spool: Spool,
    stored: Stored,
    omissions: Option<Omissions>,
    memory_bytes: u64,
}

/// What a snapshot has on disk.
#[derive(Debug, Default)]
pub(crate) struct Stored {
    /// Each record is a description and an icon.
    pub(crate) packages: BTreeMap<Text, Record>,
    /// By package and name.
    pub(crate) bundles: BTreeMap<(Text, Text), StoredBundle>,
    /// Blobs of other schemas, by schema and package.
    pub(crate) custom: BTreeMap<(Text, Text), Vec<Record>>,
}

#[derive(Debug, Default, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(crate) struct StoredBundle {
    /// One part for each inline manifest.
    pub(crate) objects: Option<Record>,
    /// The CSV's position among them.
    pub(crate) csv: Option<usize>,
    /// `olm.csv.metadata`, then the related images.
    pub(crate) metadata: Option<Record>,
}

/// A bundle's manifests as `api.Registry` shows them.
#[derive(Debug, Default)]
pub struct Listing {
    /// The inline CSV, or else one made from `olm.csv.metadata` that describes but cannot install.
    pub csv: Option<Bytes>,
    /// The inline manifests, or else only that generated CSV.
    pub objects: Vec<Bytes>,
}

/// Assembles a snapshot from a source that is not a file-based catalog.
#[derive(Debug)]
pub struct SnapshotWriter {
    spool: Spool,
    stored: Stored,
}

impl SnapshotWriter {
    /// Manifests will be kept in a nameless file in `scratch`.
    pub fn new(scratch: impl Into<Scratch>) -> Self {
        Self { spool: Spool::new(scratch.into()), stored: Stored::default() }
    }

    /// Stores a bundle's inline manifests, each a JSON object. Returns its CSV's `minKubeVersion`.
    pub fn inline(
        &mut self,
        package: &Text,
        bundle: &Text,
        objects: &[impl AsRef<[u8]>],
    ) -> Result<Option<Text>, SpoolError> {
        let csv = objects
            .iter()
            .enumerate()
            .find_map(|(position, object)| Some((position, as_csv(object.as_ref()).ok()??)));
        let stored = StoredBundle {
            objects: Some(self.spool.append(objects)?),
            csv: csv.as_ref().map(|(position, _)| *position),
            metadata: None,
        };
        self.stored.bundles.insert((package.clone(), bundle.clone()), stored);
        Ok(csv.and_then(|(_, csv)| csv.min_kube_version))
    }

    /// Makes the snapshot from the stored manifests and their graph.
    pub fn finish(self, graph: Graph) -> Snapshot {
        Snapshot::new(graph, self.spool, self.stored)
    }
}

pub(crate) struct CsvFacts {
    pub(crate) min_kube_version: Option<Text>,
}

/// What the graph keeps of a JSON manifest, if it is a CSV.
pub(crate) fn as_csv(object: &[u8]) -> serde_json::Result<Option<CsvFacts>> {
    let fields: Fields<'_> = serde_json::from_slice(object)?;
    Ok(fields.get::<String>("kind").is_ok_and(|kind| kind == CSV_KIND).then(|| CsvFacts {
        min_kube_version: fields.get("spec").ok().as_ref().and_then(min_kube_version),
    }))
}

pub(crate) fn min_kube_version(spec: &Fields<'_>) -> Option<Text> {
    spec.get::<Text>("minKubeVersion").ok().filter(|version| !version.is_empty())
}

impl PartialEq for Snapshot {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Snapshot {
    pub(crate) fn new(graph: Graph, spool: Spool, stored: Stored) -> Self {
        let spool = spool.into_shared();
        let mut parts = Vec::new();
        for package in graph.packages() {
            // Packages are hashed one at a time, because encoding the whole graph takes much memory.
            parts.push(Some(Digest::of([&*serde_json::to_vec(package).unwrap_or_default()])));
            parts.push(stored.packages.get(&package.name).map(|record| record.digest));
            for bundle in &package.bundles {
                let records = stored.bundles.get(&(package.name.clone(), bundle.name.clone()));
                parts.push(records.and_then(|records| Some(records.objects?.digest)));
                parts.push(records.and_then(|records| Some(records.metadata?.digest)));
            }
        }
        parts.extend(stored.custom.values().flatten().map(|record| Some(record.digest)));
        let digest =
            Digest::of(parts.iter().map(|part| part.as_ref().map_or(&[][..], Digest::as_bytes)));
        let records = stored.packages.len()
            + stored.bundles.len()
            + stored.custom.values().map(Vec::len).sum::<usize>();
        let memory_bytes = graph.memory_bytes() + (records * 2 * size_of::<StoredBundle>()) as u64;
        Self { graph: Arc::new(graph), digest, spool, stored, omissions: None, memory_bytes }
    }

    pub(crate) fn with_omissions(mut self, omissions: Option<Omissions>) -> Self {
        if let Some(Omissions { message, .. }) = &omissions {
            self.digest = Digest::of([self.digest.as_bytes(), message.as_bytes()]);
        }
        Self { omissions, ..self }
    }

    /// What was wrong with the source, if the snapshot holds only its valid parts.
    pub fn omissions(&self) -> Option<&Omissions> {
        self.omissions.as_ref()
    }

    /// The message of [`Self::omissions`], unless `only` names a package that is not among them.
    pub fn omissions_of(&self, only: Option<&str>) -> Option<&str> {
        let concerns =
            |omissions: &&Omissions| only.is_none_or(|name| omissions.packages.contains(name));
        self.omissions().filter(concerns).map(|omissions| omissions.message.as_str())
    }

    /// About how much memory it takes.
    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    /// How much it keeps on disk.
    pub fn disk_bytes(&self) -> u64 {
        self.spool.bytes()
    }

    /// The packages, channels and bundles.
    pub fn graph(&self) -> &Arc<Graph> {
        &self.graph
    }

    /// A digest of the graph and the data on disk. It does not depend on the source's file layout.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// A bundle's inline manifests, in the catalog's order. Empty if it has none.
    pub fn manifests(
        &self,
        package: &Package,
        bundle: &Bundle,
    ) -> Result<Vec<Manifest>, SpoolError> {
        let record = self.stored(package, bundle).and_then(|stored| stored.objects.as_ref());
        let manifest = |(json, n)| Manifest { file: format!("inline object {n}"), json };
        Ok(self.read(record)?.into_iter().zip(1..).map(manifest).collect())
    }

    /// A bundle's manifests, for clients that only describe it.
    pub fn listing(&self, package: &Package, bundle: &Bundle) -> Result<Listing, SpoolError> {
        let Some(stored) = self.stored(package, bundle) else { return Ok(Listing::default()) };
        let mut objects = self.read(stored.objects.as_ref())?;
        let mut csv = stored.csv.and_then(|position| objects.get(position)).cloned();
        if csv.is_none() && stored.metadata.is_some() {
            let metadata = self.read_pair(stored.metadata.as_ref())?;
            let about = self.read_pair(self.stored.packages.get(&package.name))?;
            csv = Some(describe(bundle, metadata, about).to_string().into());
            if objects.is_empty() {
                objects.extend(csv.clone());
            }
        }
        Ok(Listing { csv, objects })
    }

    /// The blob at `position` among those of a schema that OLM does not define, as JSON. `package` is
    /// empty for those that name none.
    pub fn custom_blob(
        &self,
        schema: &str,
        package: &str,
        position: usize,
    ) -> Result<Option<Bytes>, SpoolError> {
        let records = self.stored.custom.get(&(schema.into(), package.into()));
        Ok(self.read(records.and_then(|records| records.get(position)))?.pop())
    }

    fn stored(&self, package: &Package, bundle: &Bundle) -> Option<&StoredBundle> {
        self.stored.bundles.get(&(package.name.clone(), bundle.name.clone()))
    }

    fn read(&self, record: Option<&Record>) -> Result<Vec<Bytes>, SpoolError> {
        record.map_or(Ok(Vec::new()), |record| self.spool.read(record))
    }

    fn read_pair(&self, record: Option<&Record>) -> Result<[Value; 2], SpoolError> {
        let parts = self.read(record)?;
        Ok([0, 1].map(|n| {
            parts.get(n).and_then(|part| serde_json::from_slice(part).ok()).unwrap_or_default()
        }))
    }
}

/// Generates the CSV that packageserver reads, from the metadata of a bundle and its package.
fn describe(
    bundle: &Bundle,
    [metadata, related_images]: [Value; 2],
    [description, icon]: [Value; 2],
) -> Value {
    let field = |key: &str| {
        let (_, value) =
            metadata.as_object()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Some(value.clone()).filter(|value| !value.is_null() && value != "")
    };
    let mut spec: Map<String, Value> = METADATA_IN_SPEC
        .iter()
        .filter_map(|&(from, to)| Some((to.to_owned(), field(from)?)))
        .collect();
    // packageserver panics on a CSV without a strategy.
    spec.insert("install".into(), json!({"strategy": "deployment", "spec": {"deployments": null}}));
    spec.insert("version".into(), json!(bundle.version));
    let icons = if icon.is_null() { icon } else { json!([icon]) };
    for (key, value) in
        [("description", description), ("icon", icons), ("relatedImages", related_images)]
    {
        if !value.is_null() {
            spec.entry(key).or_insert(value);
        }
    }
    let mut meta = Map::from_iter([("name".to_owned(), json!(bundle.name))]);
    meta.extend(
        ["annotations", "labels"].iter().filter_map(|&key| Some((key.to_owned(), field(key)?))),
    );
    json!({"apiVersion": CSV_API_VERSION, "kind": CSV_KIND, "metadata": meta, "spec": spec})
}
