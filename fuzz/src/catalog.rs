//! File-based catalogs. The input is one file of a catalog.

use std::collections::HashSet;
use std::fs;

use serde_json::Value;
use serde_json::value::RawValue;
use towline_catalog::{Graph, LoadError, Snapshot};

use crate::documents;

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let snapshot = match Snapshot::load_bytes("catalog", input) {
        Ok(snapshot) => snapshot,
        Err(LoadError::Invalid(problems)) => {
            assert!(
                !problems.is_empty() && problems.iter().all(|problem| problem.file == "catalog")
            );
            return None;
        }
        Err(error) => panic!("the disk is blamed for a catalog: {error}"),
    };
    let graph = &**snapshot.graph();
    assert_eq!(&Graph::decode(&graph.encode()).unwrap(), graph);
    assert_invariants(&snapshot);

    // Where keys differ only in case their order decides, and a `Value` forgets it.
    let blobs =
        documents::read(input).ok().filter(|blobs| !blobs.iter().any(has_ambiguous_keys))?;
    let count = |schema: &str| {
        let fields = blobs.iter().filter_map(Value::as_object).flatten();
        fields
            .filter(|(key, value)| key.eq_ignore_ascii_case("schema") && **value == schema)
            .count()
    };
    let packages = graph.packages();
    assert_eq!(count("olm.package"), packages.len());
    assert_eq!(
        count("olm.channel"),
        packages.iter().map(|package| package.channels.len()).sum::<usize>()
    );
    assert_eq!(
        count("olm.bundle"),
        packages.iter().map(|package| package.bundles.len()).sum::<usize>()
    );

    let folder = tempfile::tempdir().unwrap();
    for (number, blobs) in blobs.rchunks(3).enumerate() {
        let json: String = blobs.iter().rev().map(Value::to_string).collect();
        fs::write(folder.path().join(format!("{number}.json")), json).unwrap();
    }
    let respelled = Snapshot::load_dir(folder.path()).unwrap();
    assert_eq!(&**respelled.graph(), graph, "format, order or files changed the graph");
    Some(())
}

/// Asserts what the resolver and the servers assume of a snapshot.
fn assert_invariants(snapshot: &Snapshot) {
    for package in snapshot.graph().packages() {
        assert!(package.channel(&package.default_channel).is_some());
        for channel in &package.channels {
            let entries = &channel.entries;
            let heads = entries.iter().filter(|entry| {
                !entries.iter().any(|other| other.edges().any(|to| *to == entry.name))
            });
            assert_eq!(heads.count(), 1);
            assert!(
                entries.iter().all(|entry| entry.skip_range.is_some() == entry.range().is_some())
            );
        }
        for bundle in &package.bundles {
            assert!(bundle.version.is_some());
            assert!(package.channels.iter().any(|channel| channel.entry(&bundle.name).is_some()));
            let manifests = snapshot.manifests(package, bundle).unwrap();
            assert!(bundle.image.is_some() || !manifests.is_empty());
            let listing = snapshot.listing(package, bundle).unwrap();
            for object in listing.objects.iter().chain(&listing.csv) {
                let json: &RawValue = serde_json::from_slice(object).unwrap();
                assert!(json.get().starts_with('{'), "{json}");
            }
        }
    }
}

fn has_ambiguous_keys(value: &Value) -> bool {
    match value {
        Value::Object(map) => {
            let keys: HashSet<_> = map.keys().map(|key| key.to_ascii_lowercase()).collect();
            keys.len() < map.len() || map.values().any(has_ambiguous_keys)
        }
        Value::Array(items) => items.iter().any(has_ambiguous_keys),
        _ => false,
    }
}
