use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use towline_kube_types::package_manifest::CatalogReference;

use super::*;
use crate::index::tests::index;

const ROOT: &str = "/apis/packages.operators.coreos.com/v1";

fn catalog(namespace: &str, name: &str, priority: i64, packages: &[&str], csv: &Value) -> Catalog {
    Catalog {
        reference: CatalogReference {
            catalog_source: name.into(),
            catalog_source_namespace: namespace.into(),
            ..CatalogReference::default()
        },
        labels: [("tier", "source"), ("catalog", "other")]
            .map(|(k, v)| (k.into(), v.into()))
            .into(),
        created: jiff::Timestamp::UNIX_EPOCH,
        priority,
        index: Arc::new(index(packages, |_, _| csv.clone())),
    }
}

fn request(method: &str, uri: &str, accept: &str) -> Option<Request> {
    let head = http::Request::builder().method(method).uri(uri).header("accept", accept).body(());
    Some(Request::of(&head.ok()?.into_parts().0))
}

fn send(catalogs: &[Catalog], request: &Request) -> http::Response<Vec<Bytes>> {
    let seen =
        |catalog: &&Catalog| request.sees(&catalog.reference.catalog_source_namespace, "olm");
    answer(request, catalogs.iter().filter(seen).cloned().collect()).map(|body| match body {
        Body::Whole(bytes) => vec![bytes],
        Body::Parts(parts) => parts.map(Result::unwrap).collect(),
    })
}

fn get(catalogs: &[Catalog], path: &str, accept: &str) -> Value {
    let response = send(catalogs, &request("GET", &format!("{ROOT}/{path}"), accept).unwrap());
    let body = response.body().concat();
    if response.headers()[CONTENT_TYPE] == "application/yaml" {
        return serde_saphyr::from_slice(&body).unwrap();
    }
    serde_json::from_slice(&body).unwrap()
}

#[test]
fn a_namespace_sees_its_own_catalogs_first_and_no_other_namespaces() {
    let csv = json!({"spec": {}});
    let catalogs = [("olm", "a", 0), ("olm", "b", 9), ("team", "own", -9), ("other", "secret", 99)]
        .map(|(namespace, name, priority)| catalog(namespace, name, priority, &["p"], &csv));
    let sources = |path| {
        let list = get(&catalogs, path, "");
        let items = list["items"].as_array().unwrap().iter();
        items.map(|item| item["status"]["catalogSource"].clone()).collect::<Value>()
    };
    assert_eq!(sources("namespaces/team/packagemanifests"), json!(["own", "b", "a"]));
    assert_eq!(sources("namespaces/olm/packagemanifests"), json!(["b", "a"]));
    assert_eq!(sources("packagemanifests"), json!(["b", "a", "secret", "own"]));
    assert_eq!(
        get(&catalogs, "namespaces/x/packagemanifests/p", "")["status"]["catalogSource"],
        "b"
    );
    assert_eq!(get(&catalogs, "packagemanifests/p", "")["code"], 404);
}

#[test]
fn the_csvs_labels_win_and_only_a_missing_platform_gets_a_default() {
    let labels = json!({"tier": "csv", "operatorframework.io/arch.arm64": "supported"});
    let csv = json!({"metadata": {"labels": labels}, "spec": {"provider": {"name": "A, Inc."}}});
    let found = get(&[catalog("olm", "c", 0, &["p"], &csv)], "namespaces/x/packagemanifests/p", "");
    let expected = json!({
        "tier": "csv", "catalog": "c", "catalog-namespace": "olm", "provider": "A, Inc.", "provider-url": "",
        "operatorframework.io/arch.arm64": "supported", "operatorframework.io/os.linux": "supported",
    });
    assert_eq!(found["metadata"]["labels"], expected);
}

#[test]
fn a_long_list_comes_in_parts_and_says_the_same_in_yaml() {
    let csv =
        json!({"spec": {"description": format!("no\n  - a: \"b\"\n{}\n\n", "x".repeat(100_000))}});
    let catalogs = [catalog("olm", "c", 0, &["1", "a", "b", "null", "y"], &csv)];
    let parts = send(&catalogs, &request("GET", &format!("{ROOT}/packagemanifests"), "").unwrap());
    assert_eq!(parts.body().len(), 3);
    for path in [
        "packagemanifests",
        "packagemanifests?labelSelector=none",
        "namespaces/x/packagemanifests/a",
    ] {
        for shape in ["", ";as=Table;g=meta.k8s.io;v=v1"] {
            let [json, yaml] = ["json", "yaml"]
                .map(|kind| get(&catalogs, path, &format!("application/{kind}{shape}")));
            assert!(json["code"].is_null() && json == yaml, "{path} {shape}");
        }
    }
    let table = "application/vnd.kubernetes.protobuf,application/json;q=0.5,application/json;as=Table;g=meta.k8s.io;v=v1";
    let rows = get(&catalogs, "packagemanifests?includeObject=Object", table)["rows"].take();
    assert_eq!(rows[4]["object"], get(&catalogs, "namespaces/olm/packagemanifests/y", ""));
}

#[test]
fn an_icon_is_never_served_as_a_page() {
    for (stated, served) in [
        ("image/svg+xml", "image/svg+xml"),
        ("text/html", "application/octet-stream"),
        ("image/png, text/html", "application/octet-stream"),
        ("image/\npng", "application/octet-stream"),
    ] {
        let csv = json!({"spec": {"icon": [{"base64data": "aGk=", "mediatype": stated}]}});
        let icon =
            request("GET", &format!("{ROOT}/namespaces/x/packagemanifests/p/icon"), "").unwrap();
        let response = send(&[catalog("olm", "c", 0, &["p"], &csv)], &icon);
        assert_eq!(response.headers()[CONTENT_TYPE], served, "{stated:?}");
        assert_eq!(response.headers()[CONTENT_SECURITY_POLICY], "sandbox");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..ProptestConfig::default() })]

    /// However a path is spelled, the package of another namespace shows only to who has the right there.
    #[test]
    fn what_is_answered_is_what_was_authorised(
        segments in prop::collection::vec(prop::sample::select(&["namespaces", "packagemanifests", "team", "other", "hidden", "icon", "", "..", "%2F", "watch"][..]), 0..6),
        query in "(watch|fieldSelector|labelSelector)=(metadata.name)?[a-z=!,()%]{0,6}",
    ) {
        static CATALOGS: std::sync::LazyLock<[Catalog; 1]> = std::sync::LazyLock::new(|| {
            [catalog("other", "secret", 0, &["hidden"], &json!({"spec": {}}))]
        });
        if let Some(request) = request("GET", &format!("{ROOT}/{}?{query}", segments.join("/")), "") {
            let body = send(&*CATALOGS, &request).body().concat();
            if String::from_utf8(body).unwrap().contains("secret") {
                prop_assert!(request.is_for_package_manifests());
                prop_assert!(["", "other"].contains(&request.attributes.namespace()));
            }
        }
    }
}
