//! `towline catalog serve`, as OLM's clients see it.

use std::fs;
use std::io::{BufWriter, Write};

use futures::TryStreamExt;
use towline_proto::api::ListBundlesRequest;
use towline_proto::api::registry_client::RegistryClient;
use towline_testbed::prelude::*;

use super::{channel, grpcurl};

#[test]
fn grpcurl_calls_every_method_by_reflection() {
    let mut catalog = Catalog::of(&[
        Bundle::new("a", "1.0.0").owns("grpcurl.test", "K"),
        Bundle::new("a", "2.0.0")
            .replaces("1.0.0")
            .skips(&["1.5.0"])
            .owns("grpcurl.test", "K")
            .image("example.com/a:2"),
        Bundle::new("b", "1.0.0").requires("grpcurl.test", "K").requires_package("a", ">=1.0.0"),
    ]);
    catalog.blobs.push(json!({"schema": "example.note", "package": "a", "text": ["hello"]}));
    let server = catalog.serve();
    let call = |method: &str, request: Value| {
        grpcurl(server.address, &[], &format!("api.Registry/{method}"), &request)
    };
    let fields = |method: &str, request: Value, names: &[&str]| -> Vec<String> {
        let row = |reply: &Value| {
            names.iter().map(|name| text(reply, name)).collect::<Vec<_>>().join(" ")
        };
        call(method, request).unwrap().iter().map(row).collect()
    };
    let (bundle, entry) = (["/csvName", "/replaces"], ["/bundleName", "/replaces"]);
    let api =
        || json!({"group": "grpcurl.test", "version": "v1", "kind": "K", "plural": "ignored"});
    let in_a = |csv: &str| json!({"pkgName": "a", "channelName": "stable", "csvName": csv});

    assert_eq!(fields("ListPackages", json!({}), &["/name"]), ["a", "b"]);
    assert_eq!(
        fields("GetPackage", json!({"name": "a"}), &["/defaultChannelName", "/channels/0/csvName"]),
        ["stable a.v2.0.0"]
    );
    assert_eq!(
        fields("ListBundles", json!({}), &bundle),
        ["a.v1.0.0 ", "a.v2.0.0 a.v1.0.0", "b.v1.0.0 "]
    );
    assert_eq!(fields("GetBundle", in_a("a.v2.0.0"), &bundle), ["a.v2.0.0 "]);
    assert_eq!(
        fields("GetBundleForChannel", json!({"pkgName": "a", "channelName": "stable"}), &bundle),
        ["a.v2.0.0 "]
    );
    assert_eq!(fields("GetBundleThatReplaces", in_a("a.v1.5.0"), &bundle), ["a.v2.0.0 "]);
    assert_eq!(
        fields("GetChannelEntriesThatReplace", json!({"csvName": "a.v1.5.0"}), &entry),
        ["a.v2.0.0 a.v1.0.0"]
    );
    assert_eq!(
        fields("GetChannelEntriesThatProvide", api(), &entry),
        ["a.v1.0.0 ", "a.v2.0.0 a.v1.0.0", "a.v2.0.0 a.v1.5.0"]
    );
    assert_eq!(fields("GetLatestChannelEntriesThatProvide", api(), &entry), ["a.v2.0.0 a.v1.0.0"]);
    assert_eq!(fields("GetDefaultBundleThatProvides", api(), &bundle), ["a.v2.0.0 "]);

    let listed = call("ListBundles", json!({})).unwrap();
    assert!(
        text(&listed[0], "/csvJson").contains("a.v1.0.0")
            && listed[0]["object"].as_array().unwrap().len() == 2
    );
    assert!(listed[1]["csvJson"].is_null() && listed[1]["object"].is_null());
    assert_eq!(
        listed[2]["requiredApis"],
        json!([{"group": "grpcurl.test", "version": "v1", "kind": "K"}])
    );
    assert!(listed[2]["dependencies"].as_array().unwrap().contains(
        &json!({"type": "olm.package", "value": r#"{"packageName":"a","version":">=1.0.0"}"#})
    ));

    for (method, request) in [
        ("GetPackage", json!({"name": "c"})),
        ("GetBundle", in_a("c")),
        ("GetChannelEntriesThatProvide", json!({})),
    ] {
        assert!(call(method, request).unwrap_err().contains("Code: Unknown"), "{method}");
    }
    let health = grpcurl(
        server.address,
        &[],
        "grpc.health.v1.Health/Check",
        &json!({"service": "Registry"}),
    );
    assert_eq!(health.unwrap(), [json!({"status": "SERVING"})]);
    let custom = |flags: &[&str]| {
        let request = json!({"schema": "example.note", "packageName": "a"});
        grpcurl(
            server.address,
            flags,
            "api.ExperimentalRegistry/ExperimentalListPackageCustomSchemas",
            &request,
        )
        .unwrap()
    };
    assert_eq!(
        custom(&["-H", "x-acknowledge-experimental: true"]),
        catalog.blobs[catalog.blobs.len() - 1..]
    );
    assert!(custom(&[]).is_empty());
    assert!(server.terminate().success());
}

/// Manifests of 96 MB, two listings at once, and less than half as much memory. Keeping either the
/// manifests or one listing in memory would pass that by far.
#[test]
fn memory_follows_metadata_not_manifests() {
    const PACKAGES: usize = 24;
    const BUNDLES: usize = 20;
    const MANIFEST_BYTES: usize = 200 << 10;
    let dir = scratch("large");
    // {"kind":"ConfigMap","x":"xx...x"}
    let data =
        format!("eyJraW5kIjoiQ29uZmlnTWFwIiwieCI6Inh4{}eCJ9", "eHh4".repeat(MANIFEST_BYTES / 3));
    let mut file = BufWriter::new(fs::File::create(dir.join("catalog.json")).unwrap());
    for package in (0..PACKAGES).map(|n| format!("p{n}")) {
        let entries: Vec<_> = (1..=BUNDLES)
            .map(|n| json!({"name": format!("v{n}"), "replaces": format!("v{}", n - 1)}))
            .collect();
        writeln!(
            file,
            "{}",
            json!({"schema": "olm.package", "name": package, "defaultChannel": "c"})
        )
        .unwrap();
        writeln!(
            file,
            "{}",
            json!({"schema": "olm.channel", "package": package, "name": "c", "entries": entries})
        )
        .unwrap();
        for n in 1..=BUNDLES {
            let properties = json!([
                {"type": "olm.package", "value": {"packageName": package, "version": format!("{n}.0.0")}},
                {"type": "olm.bundle.object", "value": {"data": "DATA"}},
            ]);
            let blob = json!({"schema": "olm.bundle", "package": package, "name": format!("v{n}"), "properties": properties});
            writeln!(file, "{}", blob.to_string().replace("DATA", &data)).unwrap();
        }
    }
    file.flush().unwrap();
    let peak = |server: &CatalogServer| -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", server.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
    };
    let baseline = peak(&Catalog::default().serve());
    let server = CatalogServer::start(&dir, free_address());
    fs::remove_dir_all(&dir).unwrap();
    let list = |mut client: RegistryClient<_>| async move {
        let replies = client.list_bundles(ListBundlesRequest {}).await?.into_inner();
        replies.try_fold(0, |bytes, reply| async move { Ok(bytes + reply.object[0].len()) }).await
    };
    let [one, other] = [(); 2].map(|()| list(RegistryClient::new(channel(server.address))));
    let (one, other) = block_on(futures::future::try_join(one, other)).unwrap();
    let total = PACKAGES * BUNDLES * MANIFEST_BYTES;
    assert!(one >= total && other == one);
    let grown = peak(&server).saturating_sub(baseline);
    assert!(grown < total / 2, "{grown} bytes of memory for {total} of manifests");
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_replies_equal_opms() {
    let files: Vec<_> = fs::read_dir(corpus("operators/expected"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!files.is_empty());
    for file in files {
        let want: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        let server = CatalogServer::start(
            &corpus("operators/catalogs").join(file.file_stem().unwrap()),
            free_address(),
        );
        let call = |method: &str, request: Value| {
            grpcurl(server.address, &[], &format!("api.Registry/{method}"), &request).unwrap()
        };
        let names: Vec<Value> =
            call("ListPackages", json!({})).iter().map(|reply| reply["name"].clone()).collect();
        assert_eq!(json!(names), want["listPackages"], "{}", file.display());
        for name in names {
            assert_eq!(
                call("GetPackage", json!({"name": name}))[0],
                want["getPackage"][name.as_str().unwrap()]
            );
        }
        let mut bundles = call("ListBundles", json!({}));
        for bundle in &mut bundles {
            // The recordings leave out manifests, and have only the types of properties.
            let fields = bundle.as_object_mut().unwrap();
            assert_eq!(
                fields.remove("csvJson").and(fields.remove("object")).is_some(),
                !fields.contains_key("bundlePath")
            );
            let properties = fields.remove("properties").unwrap();
            let types: Vec<_> = properties
                .as_array()
                .unwrap()
                .iter()
                .map(|property| text(property, "/type"))
                .collect();
            bundle["propertyTypes"] = json!(types);
        }
        let (got, want) = (canonical(json!(bundles)), canonical(want["listBundles"].clone()));
        assert_eq!(
            got.as_array().unwrap().len(),
            want.as_array().unwrap().len(),
            "{}",
            file.display()
        );
        for (got, want) in got.as_array().unwrap().iter().zip(want.as_array().unwrap()) {
            assert_eq!(got, want, "{}", file.display());
        }
    }
}

/// Sorts lists, as opm's order is arbitrary, and drops the empty fields that protobuf does not send.
fn canonical(value: Value) -> Value {
    match value {
        Value::Array(items) => {
            let mut items: Vec<Value> = items.into_iter().map(canonical).collect();
            items.sort_by_cached_key(Value::to_string);
            items.into()
        }
        Value::Object(fields) => {
            let kept = fields
                .into_iter()
                .filter(|(_, value)| !value.is_null() && value != "" && *value != json!([]));
            kept.map(|(name, value)| (name, canonical(value))).collect()
        }
        scalar => scalar,
    }
}
