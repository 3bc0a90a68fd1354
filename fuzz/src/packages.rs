//! Requests for PackageManifests. The input is what follows the API's version in a URL, and on a second line `Accept`.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use towline_catalog::{GraphBuilder, SnapshotWriter};
use towline_kube_types::package_manifest::CatalogReference;
use towline_packages::Index;
use towline_packages::api::{Attributes, Body, Catalog, Request, answer};

/// The name of a catalog that only the namespace `other` may see.
const PRIVATE: &str = "private-catalog";

static CATALOGS: LazyLock<[Catalog; 2]> = LazyLock::new(|| {
    let (dir, mut graph) = (std::env::temp_dir(), GraphBuilder::new());
    graph.bundle("a", "1.0.0");
    let csv = json!({"kind": "ClusterServiceVersion", "metadata": {"name": "a.v1.0.0", "labels": {"tier": "1"}}, "spec": {}});
    let mut snapshot = SnapshotWriter::new(&dir);
    snapshot.inline(&"a".into(), &"a.v1.0.0".into(), &[csv.to_string()]).unwrap();
    let index = Arc::new(Index::of(&snapshot.finish(graph.build()), &dir).unwrap());
    [("olm", "global"), ("other", PRIVATE)].map(|(namespace, name)| Catalog {
        reference: CatalogReference {
            catalog_source: name.into(),
            catalog_source_namespace: namespace.into(),
            ..CatalogReference::default()
        },
        labels: [].into(),
        created: jiff::Timestamp::UNIX_EPOCH,
        priority: 0,
        index: Arc::clone(&index),
    })
});

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let input = crate::stretched_text(input)?;
    let (path, accept) = input.split_once('\n')?;
    let head = http::Request::get(format!("/apis/packages.operators.coreos.com/v1/{path}"))
        .header("accept", accept.trim());
    let request = Request::of(&head.body(()).ok()?.into_parts().0);
    let seen = CATALOGS
        .iter()
        .filter(|catalog| request.sees(&catalog.reference.catalog_source_namespace, "olm"));
    let (head, body) = answer(&request, seen.cloned().collect()).into_parts();
    let body = match body {
        Body::Whole(bytes) => bytes.to_vec(),
        Body::Parts(parts) => parts.flat_map(Result::unwrap).collect(),
    };
    assert!(!head.status.is_server_error());
    if head
        .headers
        .get("content-type")
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
    {
        serde_json::from_slice::<Value>(&body).unwrap();
    }
    head.status.is_success().then_some(())?;
    // The caller was authorised for the namespace in the attributes.
    if !matches!(&request.attributes, Attributes::Resource { namespace, .. } if namespace.is_empty() || namespace == "other")
    {
        assert!(input.contains(PRIVATE) || !String::from_utf8_lossy(&body).contains(PRIVATE));
    }
    Some(())
}
