use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use towline_documents::{Budget, Limits};

use crate::{LoadError, Snapshot, Tolerance};

const CATALOG: &str = "
schema: olm.package
name: a
defaultChannel: stable
description: About a
icon: {base64data: aWNvbg==, mediatype: image/png}
---
schema: olm.channel
package: a
name: stable
entries:
- {name: a.v1}
- {name: a.v2, replaces: a.v1, skips: [a.v0], skipRange: <2.0.0}
---
schema: olm.bundle
package: a
name: a.v1
image: example.com/a:1
properties:
- {type: olm.package, value: {packageName: a, version: 1.0.0}}
---
schema: olm.bundle
package: a
name: a.v2
image: example.com/a:2
relatedImages: [{name: app, image: example.com/app}]
properties:
- {type: olm.package, value: {packageName: a, version: 2.0.0}}
- {type: olm.csv.metadata, value: {displayName: A, minKubeVersion: 1.30.0, annotations: {k: v}}}
- {type: example.custom, value: {z: 1, a: [true]}}
---
schema: olm.deprecations
package: a
entries:
- {reference: {schema: olm.package}, message: old package}
- {reference: {schema: olm.channel, name: stable}, message: old channel}
- {reference: {schema: olm.bundle, name: a.v1}, message: old bundle}
---
schema: example.note
package: a
text: hello
";

fn load(text: &str) -> Result<Snapshot, LoadError> {
    Snapshot::load_bytes("catalog.yaml", text.as_bytes())
}

fn problems(outcome: Result<Snapshot, LoadError>) -> Vec<String> {
    match outcome {
        Err(LoadError::Invalid(problems)) => problems.iter().map(ToString::to_string).collect(),
        other => panic!("expected problems, got {other:?}"),
    }
}

#[test]
fn every_schema_is_read() {
    let snapshot = load(CATALOG).unwrap();
    let package = snapshot.graph().package("a").unwrap();
    assert_eq!(package.deprecation.as_deref(), Some("old package"));
    assert_eq!(package.channels[0].deprecation.as_deref(), Some("old channel"));
    assert_eq!(package.bundles[0].deprecation.as_deref(), Some("old bundle"));
    let head = &package.bundles[1];
    assert_eq!(head.min_kube_version.as_deref(), Some("1.30.0"));
    let values: Vec<&str> = head.properties.iter().map(|property| &*property.value).collect();
    assert_eq!(values, [r#"{"packageName":"a","version":"2.0.0"}"#, r#"{"a":[true],"z":1}"#]);
    assert!(snapshot.custom_blob("example.note", "a", 0).unwrap().is_some());
    assert!(snapshot.custom_blob("example.note", "a", 1).unwrap().is_none());

    let listing = snapshot.listing(package, head).unwrap();
    let csv: Value = serde_json::from_slice(listing.csv.as_ref().unwrap()).unwrap();
    assert_eq!(listing.objects, [listing.csv.unwrap()]);
    assert_eq!(csv["metadata"], json!({"name": "a.v2", "annotations": {"k": "v"}}));
    assert_eq!(csv["spec"]["description"], "About a");
    assert_eq!(csv["spec"]["icon"], json!([{"base64data": "aWNvbg==", "mediatype": "image/png"}]));
    assert_eq!(csv["spec"]["install"]["strategy"], "deployment");
    assert_eq!(csv["spec"]["relatedImages"][0]["image"], "example.com/app");
    assert!(
        snapshot.manifests(package, head).unwrap().is_empty(),
        "a made-up CSV must never be installed"
    );
}

#[test]
fn the_digest_follows_content_and_not_spelling() {
    let digest = |text: &str| load(text).unwrap().digest();
    let blobs: Vec<_> = Budget::new(Limits::MANIFESTS).values(CATALOG.as_bytes()).collect();
    let as_json: String = blobs.into_iter().rev().map(|blob| blob.unwrap().to_string()).collect();
    let spellings = [
        as_json,
        format!("\u{feff}---\n---{}---\n", CATALOG.replace('\n', "\r\n")),
        CATALOG
            .replace("defaultChannel", "DefaultChannel")
            .replace("packageName", "packagename")
            .replace("skipRange", "SkipRange"),
    ];
    for text in spellings {
        assert_eq!(digest(&text), digest(CATALOG), "{text}");
    }
    for (from, to) in [
        ("About a", "About"),
        ("displayName: A", "displayName: B"),
        ("a.v0", "a.v00"),
        ("hello", "bye"),
    ] {
        assert_ne!(digest(&CATALOG.replace(from, to)), digest(CATALOG), "{from}");
    }
}

#[test]
fn inline_manifests_may_be_yaml() {
    let object = |text: &str| {
        format!(
            "- {{type: olm.bundle.object, value: {{data: '{}'}}}}\n",
            BASE64_STANDARD.encode(text)
        )
    };
    let objects = object(r#"{"kind": "Service"}"#)
        + &object("kind: ClusterServiceVersion\nspec: {minKubeVersion: 1.2.3}");
    let snapshot = load(
        &CATALOG
            .replace("image: example.com/a:1\nproperties:\n", &format!("properties:\n{objects}")),
    )
    .unwrap();
    let package = snapshot.graph().package("a").unwrap();
    let manifests = snapshot.manifests(package, &package.bundles[0]).unwrap();
    assert_eq!(
        manifests[1].json,
        r#"{"kind":"ClusterServiceVersion","spec":{"minKubeVersion":"1.2.3"}}"#
    );
    assert_eq!(
        snapshot.listing(package, &package.bundles[0]).unwrap().csv.unwrap(),
        manifests[1].json
    );
    assert_eq!(package.bundles[0].min_kube_version.as_deref(), Some("1.2.3"));
}

#[test]
fn each_rule_gives_one_problem() {
    let cases = [
        (
            "defaultChannel: stable",
            "defaultChannel: beta",
            "default channel \"beta\" does not exist: add it, or choose one of \"stable\"",
        ),
        ("defaultChannel: stable", "", "no default channel"),
        ("schema: olm.package\n", "schema: other\n", "unknown package"),
        ("schema: example.note", "schema: olm.package\nname: a", "duplicate package"),
        (
            "schema: example.note",
            "schema: olm.channel\nname: stable\nentries: [{name: a.v1}]",
            "duplicate channel",
        ),
        ("schema: example.note", "schema: olm.channel\nname: empty", "no entries"),
        ("schema: example.note", "schema: olm.channel\nname: 4.1", "quote it"),
        ("schema: example.note", "schema: olm.deprecations", "second olm.deprecations"),
        ("schema: example.note", "schema: a/b", "may hold only"),
        ("schema: example.note", "kind: Pod", "no \"schema\""),
        ("text: hello", "text: hello\nText: bye", "differ only in case"),
        ("text: hello", "text: [", "invalid YAML"),
        ("text: hello", "---\njust words", "document 7 is not an object"),
        ("replaces: a.v1, ", "", "several heads (\"a.v1\", \"a.v2\")"),
        ("{name: a.v1}\n", "{name: a.v1, replaces: a.v2}\n", "no head"),
        ("{name: a.v1}\n", "{name: a.v1, replaces: a.v1}\n", "closes a cycle"),
        ("{name: a.v1}\n", "{name: a.v1}\n- {name: a.v1}\n", "there twice"),
        ("{name: a.v1}\n", "{name: a.v1}\n- {name: a.v0}\n", "\"a.v0\" has no bundle"),
        ("- {name: a.v1}\n", "", "in no channel"),
        (
            "{name: a.v1}\n- {name: a.v2, replaces: a.v1,",
            "{name: a.v1, replaces: a.v1}\n- {name: a.v2,",
            "\"a.v1\" cannot upgrade",
        ),
        ("[a.v0]", "['']", "skips an empty name"),
        ("<2.0.0", "<v2.0.0", "skipRange \"<v2.0.0\""),
        ("version: 2.0.0", "version: 1.0.0", "also that of \"a.v1\""),
        ("version: 2.0.0", "version: v2.0.0", "not a version"),
        ("version: 2.0.0", "version: 2.0.0, release: '1'", "must be named \"a-v2.0.0-1\""),
        ("packageName: a, version: 2", "packageName: b, version: 2", "names the package \"b\""),
        (
            "olm.package, value: {packageName: a, version: 2",
            "x, value: {packageName: a, version: 2",
            "0 olm.package",
        ),
        ("example.custom", "olm.csv.metadata", "2 olm.csv.metadata"),
        ("example.custom, value: {", "olm.bundle.object, value: {data: '?', ", "not base64"),
        ("image: example.com/a:1", "", "no manifests"),
        ("example.com/app", "'not an image'", "not an image reference"),
        ("olm.bundle, name: a.v1", "olm.bundle, name: a.v9", "does not exist"),
        ("{schema: olm.package}", "{schema: olm.package, name: a}", "has no name"),
        ("message: old bundle", "message: ''", "\"message\" is missing"),
    ];
    for (from, to, want) in cases {
        assert!(CATALOG.contains(from), "{from}");
        let found = problems(load(&CATALOG.replace(from, to)));
        assert!(
            found.len() == 1 && found[0].starts_with("catalog.yaml: ") && found[0].contains(want),
            "{to}: {found:#?}"
        );
    }
}

#[test]
fn a_folder_reports_all_its_problems_and_honours_indexignore() {
    let (dir, outside) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let write = |path: &str, text: &str| fs::write(dir.path().join(path), text).unwrap();
    fs::create_dir(dir.path().join("a")).unwrap();
    write("a/index", &CATALOG.replace("<2.0.0", "^2").replace("defaultChannel: stable", ""));
    write("a/README.md", "# Title\n\nWords.\n");
    std::os::unix::fs::symlink(outside.path(), dir.path().join("link.md")).unwrap();
    let found = problems(Snapshot::load_dir(dir.path()));
    let wanted = [
        "a/README.md: ",
        "a/index: package \"a\": it has no default",
        "a/index: package \"a\": channel",
        "link.md: it is a link",
    ];
    assert_eq!(found.len(), wanted.len(), "{found:#?}");
    assert!(
        found.iter().zip(wanted).all(|(problem, start)| problem.starts_with(start)),
        "{found:#?}"
    );

    write("a/index", CATALOG);
    write(".indexignore", "\u{feff}*.md\r\nindex\r\n");
    write("a/.indexignore", "!index\n");
    let snapshot = Snapshot::load_dir(dir.path()).unwrap();
    drop(dir);
    assert_eq!(snapshot.digest(), load(CATALOG).unwrap().digest());
    assert_eq!(
        (0..).map_while(|n| snapshot.custom_blob("example.note", "a", n).unwrap()).count(),
        1,
        "the snapshot outlives its files"
    );
}

#[test]
fn a_scratch_folder_that_cannot_be_written_is_our_fault() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, CATALOG).unwrap();
    assert!(matches!(
        Snapshot::load_dir_in(file.path(), &file.path().join("scratch"), Tolerance::Nothing),
        Err(LoadError::Spool(_))
    ));
}

#[test]
fn a_problem_costs_only_what_the_tolerance_allows() {
    let package = |name: &str| {
        format!(
            "---\n{{schema: olm.package, name: {name}, defaultChannel: c}}
---\n{{schema: olm.channel, package: {name}, name: c, entries: [{{name: v1, skipRange: <1.0.0}}]}}
---\n{{schema: olm.bundle, package: {name}, name: v1, image: i, properties: [
  {{type: olm.package, value: {{packageName: {name}, version: 1.0.0}}}}]}}\n"
        )
    };
    let (both, only_a, refused) = (Some("a b"), Some("a"), None);
    let cases = [
        ("<1.0.0", "<v2.0.0", [refused, both, both]),
        ("defaultChannel: c", "defaultChannel: d", [refused, refused, only_a]),
        ("image: i", "image: 'not an image'", [refused, refused, only_a]),
        ("version: 1.0.0", "version: one", [refused, refused, only_a]),
        ("name: c,", "name: 4.10,", [refused, refused, only_a]),
        ("]}\n", "]\n", [refused; 3]),
    ];
    let dir = tempfile::tempdir().unwrap();
    for (from, to, expected) in cases {
        fs::write(dir.path().join("c.yaml"), package("a") + &package("b").replace(from, to))
            .unwrap();
        let tolerances = [Tolerance::Nothing, Tolerance::SkipRanges, Tolerance::Packages];
        let names = tolerances.map(|tolerance| {
            let snapshot = Snapshot::load_dir_in(dir.path(), dir.path(), tolerance).ok()?;
            assert!(snapshot.omissions().unwrap().message.contains("package \"b\""), "{to}");
            Some(
                snapshot
                    .graph()
                    .packages()
                    .iter()
                    .map(|package| &*package.name)
                    .collect::<Vec<_>>()
                    .join(" "),
            )
        });
        assert_eq!(names.each_ref().map(Option::as_deref), expected, "{to}");
    }
}

#[test]
fn the_inline_manifests_of_one_bundle_are_limited_together() {
    let yaml = format!("a: &a \"{}\"\nb: [{}]\n", "\\e".repeat(100_000), "*a,".repeat(57));
    let object =
        json!({"type": "olm.bundle.object", "value": {"data": BASE64_STANDARD.encode(yaml)}});
    let last = "- {type: example.custom, value: {z: 1, a: [true]}}\n";
    let found = problems(load(&CATALOG.replace(last, &format!("- {object}\n").repeat(2))));
    assert!(found[0].contains("inline manifests are over the limit of 64 MiB"), "{found:?}");
}
