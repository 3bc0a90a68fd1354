use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::*;
use crate::bundle::BundleError;

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// Writes `a/<version>`, with `spec` added to its CSV.
fn add(root: &Path, version: &str, channels: &str, spec: &str) -> PathBuf {
    let dir = root.join("a").join(version);
    let prefix = "operators.operatorframework.io.bundle";
    write(
        &dir.join("metadata/annotations.yaml"),
        &format!("annotations:\n  {prefix}.package.v1: a\n  {prefix}.channels.v1: {channels}\n"),
    );
    let csv = format!(
        "kind: ClusterServiceVersion\nmetadata: {{name: a.v{version}}}\nspec: {{version: {version}, {spec}}}\n"
    );
    write(&dir.join("manifests/csv.yaml"), &csv);
    dir
}

fn rendered(root: &Path, mode: Option<Mode>) -> (Snapshot, Rendered) {
    let mut out = Vec::new();
    let report = render(root, mode, &mut out).unwrap();
    (Snapshot::load_bytes("rendered", &out).unwrap(), report)
}

fn edges(snapshot: &Snapshot, channel: &str) -> Vec<String> {
    let entries = &snapshot.graph().package("a").unwrap().channel(channel).unwrap().entries;
    entries
        .iter()
        .map(|entry| format!("{}>{}", entry.replaces.as_deref().unwrap_or_default(), entry.name))
        .collect()
}

#[test]
fn replaces_mode_takes_in_what_a_channel_replaces() {
    let root = tempfile::tempdir().unwrap();
    add(root.path(), "2.0.0", "old", "");
    add(root.path(), "1.0.0", "4.1", "replaces: a.v2.0.0");
    let (snapshot, _) = rendered(root.path(), None);
    assert_eq!(edges(&snapshot, "4.1"), ["a.v2.0.0>a.v1.0.0", ">a.v2.0.0"]);
    assert_eq!(edges(&snapshot, "old"), [">a.v2.0.0"]);

    write(&root.path().join("a/ci.yaml"), "updateGraph: semver-mode\n");
    assert_eq!(edges(&rendered(root.path(), None).0, "4.1"), [">a.v1.0.0"]);
}

#[test]
fn semver_mode_passes_by_skipped_bundles() {
    let root = tempfile::tempdir().unwrap();
    add(root.path(), "1.9.0", "stable", "");
    add(root.path(), "1.10.0-rc.1", "stable, fast", "");
    add(root.path(), "1.10.0", "stable", "skips: [a.v1.10.0-rc.1]");
    let (snapshot, _) = rendered(root.path(), None);
    assert_eq!(
        edges(&snapshot, "stable"),
        ["a.v1.9.0>a.v1.10.0", "a.v1.9.0>a.v1.10.0-rc.1", ">a.v1.9.0"]
    );

    let (_, report) = rendered(root.path(), Some(Mode::Replaces));
    assert!(report.errors[0].message.contains("several heads"), "{report:?}");
}

#[test]
fn what_channels_take_in_is_limited_for_the_whole_package() {
    let root = tempfile::tempdir().unwrap();
    let names = |prefix: &str, count| {
        (0..count).map(|n| format!("{prefix}{n}")).collect::<Vec<_>>().join(",")
    };
    add(root.path(), "1.0.0", "stable", &format!("skips: [{}]", names(&"s".repeat(1000), 100)));
    add(root.path(), "2.0.0", &names("c", 700), "replaces: a.v1.0.0");
    let report = render(root.path(), None, &mut io::sink()).unwrap();
    assert!(report.errors[0].message.contains("limit of 64 MiB of entries"), "{report:?}");
    assert_eq!(rendered(root.path(), Some(Mode::Semver)).1.bundles, 2);
}

#[test]
fn properties_come_from_every_source() {
    let root = tempfile::tempdir().unwrap();
    let dir = add(
        root.path(),
        "1.0.0",
        "stable",
        "customresourcedefinitions: {required: [{name: rs.b.io, version: v1, kind: R}]}",
    );
    write(
        &dir.join("manifests/crd.yaml"),
        "kind: CustomResourceDefinition\nspec: {group: a.io, version: v1, names: {kind: K}}",
    );
    write(
        &dir.join("metadata/properties.yaml"),
        "properties: [{type: olm.maxOpenShiftVersion, value: '4.20'}]",
    );
    let dependencies = "dependencies:
- {type: olm.package, value: {packageName: b, version: '>1.0.0'}}
- {type: olm.gvk, value: {group: b.io, version: v1, kind: R}}
- {type: olm.label, value: {label: fast}}";
    write(&dir.join("metadata/dependencies.yaml"), dependencies);
    let (snapshot, _) = rendered(root.path(), None);
    let properties = &snapshot.graph().packages()[0].bundles[0].properties;
    let want = [
        r#"olm.gvk {"group":"a.io","kind":"K","version":"v1"}"#,
        r#"olm.gvk.required {"group":"b.io","kind":"R","version":"v1"}"#,
        r#"olm.label.required {"label":"fast"}"#,
        r#"olm.maxOpenShiftVersion "4.20""#,
        r#"olm.package {"packageName":"a","version":"1.0.0"}"#,
        r#"olm.package.required {"packageName":"b","versionRange":">1.0.0"}"#,
    ];
    assert_eq!(
        properties
            .iter()
            .map(|property| format!("{} {}", property.kind, property.value))
            .collect::<Vec<_>>(),
        want
    );
}

#[test]
fn a_bad_bundle_is_named_and_stops_no_other() {
    let root = tempfile::tempdir().unwrap();
    let good = add(root.path(), "1.0.0", "stable", "");
    write(&good.join("manifests/two.yaml"), "kind: Service\n---\nkind: Secret\n");
    let unclear = add(root.path(), "7.0.0", "stable", "");
    write(&unclear.join("metadata/dependencies.yaml"), "dependencies: []\n\u{feff}more: []");
    write(&good.join("metadata/dependencies.yaml"), "dependencies: [");
    write(&add(root.path(), "2.0.0", "stable", "").join("manifests/csv.yaml"), "kind: [");
    add(root.path(), "3.0.0", "stable", "version: 1.0.0");
    add(root.path(), "4.0.0", "stable", "release: 2");
    let owner = add(
        root.path(),
        "6.0.0",
        "stable",
        "customresourcedefinitions: {owned: [{name: ks.a.io}]}",
    );
    write(&owner.join("manifests/crd.yaml"), "");
    fs::remove_dir_all(add(root.path(), "5.0.0", "stable", "").join("metadata")).unwrap();
    let (snapshot, report) = rendered(root.path(), None);
    assert_eq!(edges(&snapshot, "stable"), [">a.v1.0.0"]);
    let all = |problems: &[Problem]| {
        problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
    };
    let (errors, warnings) = (all(&report.errors), all(&report.warnings));
    for want in [
        "a/2.0.0: ",
        "manifests/csv.yaml: invalid YAML",
        "a/7.0.0: metadata/dependencies.yaml: line 2 has a byte-order mark",
        "also that of a/1.0.0",
        "must be named",
        "owns the CRD \"ks.a.io\": add that to the manifests; manifests/crd.yaml: skipped",
        "a/5.0.0: metadata",
    ] {
        assert!(errors.contains(want), "{want} in {errors}");
    }
    for want in ["manifests/two.yaml: only its first", "metadata/dependencies.yaml: skipped"] {
        assert!(warnings.contains(want), "{want} in {warnings}");
    }
}

#[test]
fn a_bundle_reads_nothing_outside_its_folder() {
    let root = tempfile::tempdir().unwrap();
    let (dir, other) =
        (add(root.path(), "1.0.0", "stable", ""), add(root.path(), "2.0.0", "stable", ""));
    write(
        &dir.join("metadata/annotations.yaml"),
        "annotations: {operators.operatorframework.io.bundle.manifests.v1: ../2.0.0/manifests}",
    );
    let csv: Value =
        serde_json::from_slice(&bundle::read(&dir).unwrap().manifests[0].json).unwrap();
    assert_eq!(csv["metadata"]["name"], "a.v1.0.0");
    std::os::unix::fs::symlink(other.join("manifests/csv.yaml"), dir.join("manifests/link.yaml"))
        .unwrap();
    assert!(
        matches!(bundle::read(&dir), Err(BundleError::Io { file, .. }) if file == "manifests/link.yaml")
    );
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_bundle_properties_equal_opms() {
    let operators = PathBuf::from(std::env::var("TOWLINE_CORPUS").unwrap()).join("operators");
    let expected: BTreeMap<String, Value> =
        serde_json::from_slice(&fs::read(operators.join("bundles-rendered.json")).unwrap())
            .unwrap();
    let (snapshot, report) = rendered(&operators.join("bundles"), None);
    assert_eq!(report.errors, []);
    assert_eq!(report.bundles, expected.len());
    let sorted =
        |properties: &[Value]| properties.iter().map(Value::to_string).collect::<BTreeSet<_>>();
    let mut wrong = Vec::new();
    for (dir, want) in &expected {
        let package = snapshot.graph().package(want["package"].as_str().unwrap()).unwrap();
        let bundle = package.bundle(want["name"].as_str().unwrap()).unwrap();
        let got: Vec<Value> = bundle
            .properties
            .iter()
            .map(|property| json!({"type": property.kind, "value": property.parse::<Value>().unwrap()}))
            .collect();
        let got =
            (got.len(), sorted(&got), json!(snapshot.manifests(package, bundle).unwrap().len()));
        let want = (
            items(&want["properties"]).len(),
            sorted(items(&want["properties"])),
            want["objects"].clone(),
        );
        if got != want {
            wrong.push(format!("{dir}: got {got:?}, want {want:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
