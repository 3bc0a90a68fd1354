//! `towline resolve`.

use std::path::{Path, PathBuf};

use towline_testbed::prelude::*;

fn resolve(catalog: &Path, args: &[&str]) -> Output {
    capture(towline().arg("resolve").arg("--catalog").arg(catalog).args(args))
}

fn names(output: &Output) -> Vec<Value> {
    output.json()["install"].as_array().unwrap().iter().map(|step| step["name"].clone()).collect()
}

fn catalog() -> PathBuf {
    let dir = scratch("resolve");
    let mut bundles = Bundle::chain("a", &["1.0.0", "2.0.0", "3.0.0"]);
    bundles[0] = Bundle::new("a", "1.0.0").replaces("0.9.0");
    bundles.push(Bundle::new("b", "1.0.0").requires_package("a", "<3.0.0"));
    Catalog::of(&bundles).write(&dir);
    dir
}

#[test]
fn prints_the_next_step() {
    let dir = catalog();
    let upgrade = resolve(&dir, &["a/stable", "--installed", "a.v1.0.0", "-o", "json"]);
    let step = json!({"name": "a.v2.0.0", "package": "a", "channel": "stable", "version": "2.0.0", "replaces": "a.v1.0.0"});
    assert_eq!(upgrade.json(), json!({"install": [step]}));
    assert_eq!(
        resolve(&dir, &["a", "--installed", "a.v3.0.0", "-o", "json"]).json(),
        json!({"install": []})
    );
    assert_eq!(
        names(&resolve(&dir, &["a", "--installed", "a.v0.9.0", "-o", "json"])),
        ["a.v1.0.0"]
    );
    assert_eq!(names(&resolve(&dir, &["a", "--within", "a=<=2.0.0", "-o", "json"])), ["a.v2.0.0"]);
    assert_eq!(
        resolve(&dir, &["b"]).stdout,
        "install a.v2.0.0 from a/stable, needed by b\ninstall b.v1.0.0 from b/stable\n"
    );
}

#[test]
fn exits_with_the_reason_when_there_is_no_step() {
    let dir = catalog();
    for (args, reason) in [
        (&["missing"][..], "has no package missing"),
        (&["a/fast"], "has no channel fast. Choose among stable."),
        (&["b", "--installed", "a.v3.0.0"], "b.v1.0.0 requires package a <3.0.0"),
        (&["a", "--installed", "x.v1"], "no catalog knows the installed CSV x.v1"),
        (&["a", "--within", "aa=<2.0.0"], "the package aa, which no catalog has"),
    ] {
        let output = resolve(&dir, args);
        assert!(
            output.code == 1 && output.stdout.is_empty() && output.stderr.contains(reason),
            "{output:?}"
        );
    }
}

#[test]
fn an_upgrade_never_moves_away_from_the_head() {
    let dir = scratch("backwards");
    let older = Bundle::new("a", "2.2.0").skip_range(">=2.0.0 <2.2.0");
    Catalog::of(&[older, Bundle::new("a", "2.1.0").replaces("2.2.0")]).write(&dir);
    let next = |csv| names(&resolve(&dir, &["a", "--installed", csv, "-o", "json"]));
    assert_eq!(next("a.v2.2.0"), ["a.v2.1.0"]);
    assert_eq!(next("a.v2.1.0"), [""; 0]);
}

#[test]
fn a_dead_end_names_the_head_of_the_channel() {
    let (dir, args) = (catalog(), ["a/stable", "--installed", "a.v0.5.0", "-o"]);
    let text = resolve(&dir, &[&args[..], &["text"]].concat()).stdout;
    assert!(text.contains("from a.v0.5.0 to a.v3.0.0, the head of channel stable"), "{text}");
    let answer = resolve(&dir, &[&args[..], &["json"]].concat()).json();
    assert_eq!(answer["install"], json!([]));
    assert_eq!(answer["deadEnds"][0]["reason"], "NoUpgradePath");
}

#[test]
fn a_range_keeps_out_the_builds_of_its_bound_and_is_reached_through_lower_hops() {
    let dir = scratch("ranges");
    Catalog::of(&Bundle::chain("a", &["4.14.0-1", "4.15.0-1", "4.16.0-1"])).write(&dir);
    let next = |args: &[&str]| names(&resolve(&dir, &[&["a", "-o", "json"], args].concat()));
    assert_eq!(next(&["--within", "a=<4.16.0"]), ["a.v4.15.0-1"]);
    assert_eq!(next(&["--within", "a=4.16.x", "--installed", "a.v4.14.0-1"]), ["a.v4.15.0-1"]);
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_every_recorded_answer_of_olm_is_given() {
    let cases = std::fs::read_to_string(corpus("olm-recorded/resolver.jsonl")).unwrap();
    let dir = scratch("recorded");
    let (mut installs, mut failures, mut paths) = (0, 0, 0);
    for case in cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let blobs: Vec<String> =
            case["catalog"].as_array().unwrap().iter().map(Value::to_string).collect();
        write(dir.join("catalog.json"), blobs.join("\n"));
        let wish = text(&case, "/subscribe");
        if let Some(path) = case["path"].as_array() {
            let mut walked = vec![case["installed"].clone()];
            for _ in 0..=path.len() {
                let installed = walked.last().unwrap().as_str().unwrap();
                walked
                    .extend(names(&resolve(&dir, &[wish, "--installed", installed, "-o", "json"])));
            }
            assert_eq!(&walked[1..], path, "{wish}");
            paths += 1;
        } else if let Some(install) = case["install"].as_array() {
            assert_eq!(&names(&resolve(&dir, &[wish, "-o", "json"])), install, "{wish}");
            installs += 1;
        } else {
            let output = resolve(&dir, &[wish]);
            assert!(
                output.code == 1 && output.stderr.contains("constraints not satisfiable"),
                "{wish}: {output:?}"
            );
            failures += 1;
        }
    }
    println!("{installs} installs, {failures} failures and {paths} upgrade paths agree");
    assert!(installs > 0 && failures > 0 && paths > 0);
}
