//! Terminal escapes and line ends in an input stay text in every command, log line and metric.

use std::fs;

use towline_testbed::prelude::*;

const ESCAPES: &str = "x\u{1b}[2J\u{9b}2J\u{7f}\r\nforged";

#[track_caller]
fn assert_text(what: &str, output: &str) {
    assert!(output.contains("forged"), "{what} does not show the name: {output:?}");
    let is_text = !output.contains(|c: char| c.is_control() && c != '\n');
    assert!(is_text && !output.contains("\nforged"), "{what}: {output:?}");
}

#[test]
fn in_commands() {
    let (catalog, bundles, dir) = (scratch("catalog"), scratch("bundles"), scratch("files"));
    let a = Bundle::new("a", "1.0.0").channels(&[ESCAPES]);
    let unmet = json!({"failureMessage": ESCAPES, "cel": {"rule": "false"}});
    Catalog::of(&[a.clone(), Bundle::new("b", "1.0.0").property("olm.constraint", unmet)])
        .write(&catalog);
    write(a.write(&bundles).join("manifests").join(ESCAPES), "no: kind");
    write(dir.join("invalid").join(ESCAPES), "[");
    let objects = fs::read_to_string(repository("examples/nodepool/objects.yaml")).unwrap();
    let objects = objects.replace("name: workers", r#"name: "x\e[2J\x9b2J\r\nforged""#);
    let objects = write(dir.join("objects.yaml"), objects);
    for (words, path) in [
        ("resolve a --catalog", &catalog),
        ("resolve a -o json --catalog", &catalog),
        ("resolve b --catalog", &catalog),
        ("catalog graph", &catalog),
        ("catalog render", &bundles),
        ("catalog validate", &dir.join("invalid")),
        ("catalog validate -o json", &dir.join("invalid")),
        ("catalog render", &dir.join(ESCAPES)),
        ("nodepool render --image-info image-info.json -f", &objects),
        ("nodepool render -f", &dir.join(ESCAPES)),
        ("status --kubeconfig", &dir.join(ESCAPES)),
    ] {
        let mut run = towline();
        run.current_dir(repository("examples/nodepool"));
        let Output { stdout, stderr, .. } = capture(run.args(words.split(' ')).arg(path));
        assert_text(words, &(stdout + &stderr));
    }
}

#[test]
fn in_logs_and_metrics() {
    let ns = shared().namespace("escapes");
    let _server = ns.serve(&Catalog::of(&[Bundle::new("a", "1.0.0").channels(&[ESCAPES])]));
    // An apply is read as YAML, which may not hold these characters.
    ns.create(ns.subscription("a", json!({"channel": ESCAPES})));
    ns.wait_installed("a", "a.v1.0.0");
    let metrics = || Some(shared().towline.metrics()).filter(|metrics| metrics.contains("forged"));
    assert_text("the metrics", &eventually("a metric with the channel", metrics));

    ns.create(ns.subscription("b", json!({"name": ESCAPES})));
    shared().towline.wait_for_log("forged");
    assert_text("the log", &shared().towline.log());
}
