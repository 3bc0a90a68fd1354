//! `towline catalog render`, `validate` and `graph`.

use towline_testbed::prelude::*;

#[test]
fn rendered_bundles_validate_and_draw() {
    let dir = scratch("render");
    for bundle in Bundle::chain("a", &["1.0.0", "2.0.0"]) {
        bundle.write(&dir);
    }
    write(
        Bundle::new("b", "1.0.0").write(&dir).join("metadata/annotations.yaml"),
        "annotations: [",
    );
    let rendered = capture(towline().args(["catalog", "render"]).arg(&dir));
    assert_eq!(rendered.code, 1);
    assert!(
        rendered.stderr.contains("metadata/annotations.yaml: invalid YAML"),
        "{}",
        rendered.stderr
    );

    let catalog = scratch("rendered");
    write(catalog.join("catalog.json"), rendered.stdout);
    assert!(
        succeed(towline().args(["catalog", "validate"]).arg(&catalog))
            .contains("2 bundles of 1 package")
    );
    let graph =
        |args: &[&str]| capture(towline().args(["catalog", "graph"]).arg(&catalog).args(args));
    assert!(graph(&[]).stdout.contains("c0n0 --> c0n1"));
    assert!(graph(&["a/stable", "-o", "dot"]).stdout.contains("c0n0 -> c0n1"));
    assert!(graph(&["a/beta"]).stderr.contains("choose one of [\"stable\"]"));
}

#[test]
fn an_invalid_catalog_is_neither_valid_nor_served() {
    let dir = scratch("invalid");
    write(dir.join("a.yaml"), "schema: olm.package\nname: a\n");
    write(dir.join("b.json"), "{\"schema\": ");
    let report = capture(towline().args(["catalog", "validate", "-o", "json"]).arg(&dir));
    assert_eq!(report.code, 1);
    let problems = &report.json()["problems"];
    assert_eq!(
        [&problems[0]["file"], &problems[0]["package"], &problems[1]["file"]],
        ["a.yaml", "a", "b.json"]
    );

    let served = capture(
        towline().args(["catalog", "serve", "--listen", &free_address().to_string()]).arg(&dir),
    );
    assert!(served.code == 1 && served.stderr.contains("2 problems"), "{served:?}");
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_invalid_catalogs_are_refused_with_the_cause() {
    let cases = [
        ("mtv-v5.0", "default channel \"release-v5.0\" does not exist"),
        ("service-telemetry-fragment", "unknown package"),
    ];
    for (name, cause) in cases {
        let output = capture(
            towline().args(["catalog", "validate"]).arg(corpus("operators/catalogs").join(name)),
        );
        assert!(output.code == 1 && output.stderr.contains(cause), "{output:?}");
    }
}
