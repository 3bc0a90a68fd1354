use std::fs;

use super::*;
use crate::content_hash;

/// Approved plans pin this hash, so neither a new parser nor a new rule for files may change it.
#[test]
fn the_content_hash_of_yaml_files_never_changes() {
    let files = [
        (
            "csv.yaml",
            r#"# A comment.
kind: ClusterServiceVersion
metadata: {name: a.v1, name: a.v1.0.0, creationTimestamp: null}
spec:
  version: 1.0.0
  description: |
    Two lines, é
    and "quotes".
  folded: >-
    one
    line
---
kind: Secret
"#,
        ),
        (
            "scalars.YML",
            r#"kind: ConfigMap
booleans: [yes, No, on, OFF, y, true]
nulls: [~, null, ""]
integers: [0644, 0o17, 0x1F, 1_000, -0, +7, 09, 18446744073709551616]
floats: [4.10, 1e3, .5, 1.0, 0.1e-7, .inf, 12e4567]
text: [2020-01-02, 1:30, !!str 1, !!binary aGk=, "\u00e9\e\/"]
keys: {8080: a, 0xB: b, 11: c, true: d, 1.50: e}
base: &base {a: 1, b: 2, b: 3}
merged: {<<: *base, a: 0, copy: *base}
"#,
        ),
        ("without-extension", r#"{"kind": "Service", "z": 1.10, "a": [1e2, -0, "\u00e9"]}"#),
    ];
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("manifests")).unwrap();
    for (name, text) in files {
        fs::write(dir.path().join("manifests").join(name), text).unwrap();
    }
    let manifests = read(dir.path()).unwrap().manifests;
    assert_eq!(
        content_hash(&manifests).to_string(),
        "sha256:40b6fea23e67f9c9f036cca52b172208cad0d96457ee4257a5fa397d930bd618",
        "{manifests:?}"
    );
}

#[test]
fn a_copy_is_named_and_changes_no_object_of_another_file() {
    let object =
        |name: &str, age: &str| format!("{{kind: Role, metadata: {{name: {name}}}, age: {age}}}");
    let copies = [
        "x.yaml~",
        "x.yaml.orig",
        "x (copy).yaml",
        "x - Copy (2).yaml",
        "Copy of x.yaml",
        "x.bak",
        "#x.yaml#",
    ];
    for copy in copies {
        for (text, is_installed) in
            [(object("r", "old"), false), ("kind: [".into(), false), (object("other", "old"), true)]
        {
            let files = [
                ("csv.yaml", "kind: ClusterServiceVersion".into()),
                ("x.yaml", object("r", "new")),
                (copy, text),
            ];
            let folder =
                from_files(files.map(|(name, text)| (name.into(), text.into())).into()).unwrap();
            let names: Vec<_> =
                folder.manifests.iter().map(|manifest| manifest.file.as_str()).collect();
            assert!(names.is_sorted() && names.contains(&"x.yaml"), "{names:?}");
            assert_eq!(names.contains(&copy), is_installed, "{copy}");
            assert!(folder.warnings[0].starts_with(copy), "{:?}", folder.warnings);
        }
    }
}

#[test]
fn an_unreadable_backup_is_skipped_even_without_its_original() {
    let read = |name: &str| {
        let files: [(_, &[u8]); 2] =
            [("csv.yaml", b"kind: ClusterServiceVersion"), (name, b"b0VIM\0\0\nkind: Role\n")];
        from_files(files.map(|(name, bytes)| (name.into(), bytes.into())).into())
    };
    for name in ["gone.yaml.swp", "gone.yaml~", "gone.BAK", "#gone.yaml#"] {
        let warnings = read(name).unwrap().warnings;
        assert!(warnings[0].starts_with(&format!("{name}: skipped")), "{warnings:?}");
    }
    assert!(matches!(read("role"), Err(BundleError::Document { file, .. }) if file == "role"));
}
