//! The annotations that say which installations a CRD came with.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::Hasher;

use serde_json::{Map, Value, json};

use crate::field_sets::FieldSets;
use crate::{CsvFacts, Incoming, Installation, section, text};

/// A CRD's annotations with this prefix name the CSVs that it was installed with.
pub const ALONGSIDE_PREFIX: &str = "operatorframework.io/installed-alongside-";
/// Names the packages that are installed alongside a CRD although their own copy of it was not written.
const NOT_WRITTEN_BY: &str = "towline.dev/not-written-by";
/// Kubernetes' limit for the keys and values of an object's annotations.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;
/// What the record leaves free for annotations that others add later.
const HEADROOM: usize = 32 << 10;

/// Who installed a live CRD, from the point of view of the package that is being installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// This package, and no other.
    Own,
    /// This package and another.
    Shared,
    /// Another package, or somebody without OLM.
    Foreign,
}

/// Whether an annotation is part of the record.
pub(crate) fn is_record(key: &str) -> bool {
    key.starts_with(ALONGSIDE_PREFIX) || key == NOT_WRITTEN_BY
}

impl Installation {
    /// The key of the annotation that records it.
    pub fn annotation(&self) -> String {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(self.to_string().as_bytes());
        format!("{ALONGSIDE_PREFIX}{:x}", hasher.finish())
    }

    /// The installations that the annotations of `crd` record.
    pub fn recorded_on(crd: &Value) -> BTreeSet<Self> {
        annotations(crd)
            .filter(|(key, _)| key.starts_with(ALONGSIDE_PREFIX))
            .filter_map(|(_, value)| value.split_once('/'))
            .map(|(namespace, csv)| Self { namespace: namespace.into(), csv: csv.into() })
            .collect()
    }

    fn size(&self) -> usize {
        self.annotation().len() + self.to_string().len()
    }
}

/// Whether olm-operator lets `csv` start, given the CRD's `metadata`. It holds a CSV Pending while the CRD names its
/// predecessor in `namespace` and not the CSV itself. A CRD that names neither is no obstacle.
pub fn admits(metadata: &Value, namespace: &str, csv: &CsvFacts) -> bool {
    let names = |csv: &str| {
        let installation = Installation { namespace: namespace.into(), csv: csv.into() };
        metadata["annotations"].get(installation.annotation()).is_some()
    };
    names(&csv.name) || !names(&csv.replaces)
}

/// Who installed `live`. `others` are its installations that still exist or are under way.
pub fn provenance(
    live: &Value,
    incoming: &Incoming<'_>,
    others: &[(Installation, CsvFacts)],
) -> Provenance {
    let (recorded, not_written_by) = (Installation::recorded_on(live), not_written_by(live));
    let known: BTreeMap<_, _> = others.iter().map(|(other, csv)| (other, csv)).collect();
    let (mut by_us, mut by_another) = (false, false);
    for installation in &recorded {
        // A deleted CSV is known only by its name, but it still counts, because its custom resources may remain.
        let deleted = CsvFacts { name: installation.csv.clone(), ..CsvFacts::default() };
        let csv = known.get(installation).copied().unwrap_or(&deleted);
        if incoming.compare(csv).is_some() {
            by_us = true;
        } else {
            by_another |= !not_written_by.contains(csv.operator());
        }
    }
    // Old releases of OLM kept no record.
    if recorded.is_empty() && FieldSets::of(live).root().field("spec").is_ours() {
        by_us = others
            .iter()
            .any(|(other, csv)| incoming.takes_place_of(other) && incoming.compare(csv).is_some());
    }
    match (by_us && !not_written_by.contains(incoming.csv.operator()), by_another) {
        (true, false) => Provenance::Own,
        (true, true) => Provenance::Shared,
        (false, _) => Provenance::Foreign,
    }
}

/// The record that one write leaves on a CRD.
pub struct Record<'a> {
    /// The CRD before the write, or null.
    pub live: &'a Value,
    /// The installations of `live` that still exist or are under way.
    pub others: &'a [(Installation, CsvFacts)],
    /// The installations to add. The first is the writer's.
    pub added: Vec<&'a Installation>,
    /// The CSV of those installations.
    pub csv: &'a CsvFacts,
    /// Whether the CRD is somebody else's, and stays as it is.
    pub leaves_foreign_crd: bool,
}

impl Record<'_> {
    /// Puts the record on `crd`, in place of any that its manifest came with.
    pub fn write_to(&self, crd: &mut Value) {
        let record = self.annotations_beside(crd);
        if let Some(annotations) = section(section(crd, "metadata"), "annotations").as_object_mut()
        {
            annotations.retain(|key, _| !is_record(key));
            annotations.extend(record);
        }
    }

    /// The merge patch that changes nothing of the live CRD but its record.
    pub fn patch(&self) -> Value {
        let mut changes = self.annotations_beside(&Value::Null);
        for (key, _) in annotations(self.live).filter(|(key, _)| is_record(key)) {
            changes.entry(key).or_insert(Value::Null);
        }
        json!({"metadata": {"resourceVersion": self.live["metadata"]["resourceVersion"], "annotations": changes}})
    }

    /// The record's annotations, for a CRD that has those of `manifest` and of the live CRD as well.
    fn annotations_beside(&self, manifest: &Value) -> Map<String, Value> {
        let mut operators = not_written_by(self.live);
        operators.retain(|&operator| self.others.iter().any(|(_, csv)| csv.operator() == operator));
        operators.remove(self.csv.operator());
        operators.extend(self.leaves_foreign_crd.then(|| self.csv.operator()));
        let operators = Vec::from_iter(operators).join(",");
        let operators = (!operators.is_empty()).then_some((NOT_WRITTEN_BY, operators.as_str()));

        let besides = annotations(self.live).chain(annotations(manifest));
        let besides: BTreeMap<_, _> =
            besides.filter(|(key, _)| !is_record(key)).chain(operators).collect();
        let used = besides.iter().map(|(key, value)| key.len() + value.len()).sum();
        let fitting = self.fitting(used).into_iter();
        fitting
            .map(|installation| (installation.annotation(), installation.to_string().into()))
            .chain(operators.map(|(key, value)| (key.to_owned(), value.into())))
            .collect()
    }

    /// The installations that fit beside `used` bytes of other annotations.
    ///
    /// A namespace is recorded whole or not at all, which keeps [`admits`] true for it. The writer's namespace comes
    /// first, then one namespace for each CSV, so that the record still tells which packages installed the CRD.
    fn fitting(&self, mut used: usize) -> Vec<&Installation> {
        let recorded = Installation::recorded_on(self.live);
        let others =
            self.others.iter().map(|(other, _)| other).filter(|other| recorded.contains(other));
        let mut namespaces: BTreeMap<&str, BTreeSet<&Installation>> = BTreeMap::new();
        for installation in others.chain(self.added.iter().copied()) {
            namespaces.entry(&installation.namespace).or_default().insert(installation);
        }
        let mut csvs = HashSet::new();
        let samples =
            namespaces.values().flatten().filter(|installation| csvs.insert(&installation.csv));
        let order: Vec<&str> = (self.added.first().into_iter().chain(samples))
            .map(|installation| installation.namespace.as_str())
            .chain(namespaces.keys().copied())
            .collect();

        let (mut fitting, mut limit) = (Vec::new(), MAX_ANNOTATION_BYTES);
        for installations in order.into_iter().filter_map(|namespace| namespaces.remove(namespace))
        {
            let size: usize = installations.iter().map(|installation| installation.size()).sum();
            if used + size <= limit {
                used += size;
                fitting.extend(installations);
            }
            limit = MAX_ANNOTATION_BYTES - HEADROOM;
        }
        fitting
    }
}

fn annotations(crd: &Value) -> impl Iterator<Item = (&str, &str)> {
    let annotations = crd["metadata"]["annotations"].as_object().into_iter().flatten();
    annotations.map(|(key, value)| (key.as_str(), text(value)))
}

fn not_written_by(crd: &Value) -> BTreeSet<&str> {
    text(&crd["metadata"]["annotations"][NOT_WRITTEN_BY]).split_terminator(',').collect()
}
