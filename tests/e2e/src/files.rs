//! Files as people and their tools save them: each gives the clean file's result, or is named with the cause.

mod escapes;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use towline_testbed::prelude::*;

const PREFIX: &str = "operators.operatorframework.io.bundle";
const CSV: &str = "a/1/manifests/csv.yaml";
const ROLE: &str = "a/1/manifests/role.yaml";
const ANNOTATIONS: &str = "a/1/metadata/annotations.yaml";
const DEPENDENCIES: &str = "a/1/metadata/dependencies.yaml";
const CI: &str = "a/ci.yaml";
const CATALOG: &str = "a/catalog.yaml";

/// A way to save a text, and the cause that a refusal must give. Without one, the result must be the same.
pub(crate) type FileVariant = (&'static str, Option<&'static str>, fn(&str) -> Vec<u8>);

pub(crate) const FILE_VARIANTS: [FileVariant; 7] = [
    ("CRLF", None, |text| text.replace('\n', "\r\n").into()),
    ("a mark", None, |text| format!("\u{feff}{text}").into()),
    ("comments", None, |text| format!("\n# é\n\n{text}\n\n# end").into()),
    ("UTF-16LE", None, |text| utf16(text, u16::to_le_bytes)),
    ("UTF-16BE", None, |text| utf16(text, u16::to_be_bytes)),
    ("Windows-1252", Some("not UTF-8"), |text| [b"# caf\xe9\n", text.as_bytes()].concat()),
    ("empty documents", None, |text| format!("\u{feff}---\n\u{feff}---\n{text}\n---\n").into()),
];

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

/// Writes two versions of a bundle in YAML, whose `ci.yaml` decides their edge.
fn bundles() -> PathBuf {
    let dir = scratch("bundles");
    for n in [1, 2] {
        let csv = format!(
            "kind: ClusterServiceVersion\nmetadata: {{name: a.v{n}}}\nspec: {{version: {n}.0.0}}\n"
        );
        write(dir.join(format!("a/{n}/manifests/csv.yaml")), csv);
        let annotations =
            format!("annotations:\n  {PREFIX}.package.v1: a\n  {PREFIX}.channels.v1: stable\n");
        write(dir.join(format!("a/{n}/metadata/annotations.yaml")), annotations);
    }
    write(dir.join(ROLE), "kind: Role\nmetadata: {name: r}\nage: new\n");
    write(dir.join(DEPENDENCIES), "dependencies:\n- {type: olm.label, value: {label: new}}\n");
    write(dir.join(CI), "updateGraph: semver-mode\n");
    dir
}

fn catalog() -> PathBuf {
    let dir = scratch("catalog");
    let blobs = Catalog::of(&[Bundle::new("a", "1.0.0")]).blobs;
    write(
        dir.join(CATALOG),
        blobs.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n"),
    );
    write(dir.join(".indexignore"), "*.md\n");
    write(dir.join("README.md"), "Not a catalog: [");
    dir
}

fn render(dir: &Path) -> Output {
    capture(towline().args(["catalog", "render"]).arg(dir))
}

fn validate(dir: &Path) -> Output {
    capture(towline().args(["catalog", "validate", "-o", "json"]).arg(dir))
}

fn edit(path: &Path, change: impl Fn(&str) -> Vec<u8>) {
    fs::write(path, change(&fs::read_to_string(path).unwrap())).unwrap();
}

/// Saves `file` in each way, and returns what went wrong.
pub(crate) fn try_variants(
    file: &Path,
    savings: &[FileVariant],
    run: impl Fn() -> Output,
) -> Vec<String> {
    let (text, clean) = (fs::read_to_string(file).unwrap(), run());
    assert_eq!(clean.code, 0, "{clean:?}");
    let name = file.file_name().unwrap().to_str().unwrap();
    let faults = savings.iter().filter_map(|(saving, cause, save)| {
        fs::write(file, save(&text)).unwrap();
        let Output { code, stdout, stderr } = run();
        let said = format!("{stderr}{stdout}");
        let is_right = match cause {
            None => code == 0 && stdout == clean.stdout,
            Some(cause) => code == 1 && said.contains(name) && said.contains(cause),
        };
        (!is_right).then(|| format!("{name} with {saving}: exit code {code}: {said:.300}"))
    });
    let faults = faults.collect();
    fs::write(file, text).unwrap();
    faults
}

#[test]
fn every_reader_takes_every_way_of_saving() {
    let (bundles, catalog, mut faults) = (bundles(), catalog(), Vec::new());
    for file in [CSV, ROLE, ANNOTATIONS, DEPENDENCIES, CI] {
        faults.extend(try_variants(&bundles.join(file), &FILE_VARIANTS, || render(&bundles)));
    }
    for file in [CATALOG, ".indexignore"] {
        faults.extend(try_variants(&catalog.join(file), &FILE_VARIANTS, || validate(&catalog)));
    }
    let [objects, images] = ["objects.yaml", "image-info.json"].map(|name| {
        let example = fs::read(repository("examples/nodepool").join(name)).unwrap();
        write(scratch("nodepool").join(name), example)
    });
    let nodepool = |from_stdin: bool| {
        let mut run = towline();
        run.args(["nodepool", "render", "--image-info"]).arg(&images).arg("-f");
        run.arg(if from_stdin { Path::new("-") } else { &objects });
        capture(run.stdin(fs::File::open(&objects).unwrap()))
    };
    faults.extend(try_variants(&objects, &FILE_VARIANTS, || nodepool(false)));
    faults.extend(try_variants(&objects, &FILE_VARIANTS[..5], || nodepool(true)));
    faults.extend(try_variants(&images, &FILE_VARIANTS[3..6], || nodepool(false)));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn litter_and_older_copies_change_no_bundle() {
    let clean = render(&bundles()).stdout;
    for file in [CSV, ROLE, ANNOTATIONS, DEPENDENCIES] {
        let stem = file.strip_suffix(".yaml").unwrap();
        for ending in [".yaml~", ".yaml.orig", " (copy).yaml", " copy.yaml", ".bak"] {
            let (dir, copy) = (bundles(), format!("{stem}{ending}"));
            let older = fs::read_to_string(dir.join(file)).unwrap();
            let older =
                older.replace("new", "old").replace("stable", "old").replace("1.0.0", "0.1.0");
            write(dir.join(&copy), older);
            let Output { code, stdout, stderr } = render(&dir);
            assert!(
                code == 0 && stdout == clean && stderr.contains(&copy[4..]),
                "{copy}: {stderr}"
            );
        }
    }
    let dir = bundles();
    for folder in
        ["", "a/1/manifests", "a/1/metadata", "__MACOSX/a/1/manifests", "__MACOSX/a/1/metadata"]
    {
        for name in [".DS_Store", "Thumbs.db", "._csv.yaml", ".csv.yaml.swp"] {
            write(dir.join(folder).join(name), b"\0\x05\x16\x07\xff");
        }
        write(dir.join(folder).join("README.md"), "# Notes\n\nSee: this: [and that");
    }
    fs::rename(dir.join(CSV), dir.join(CSV).with_extension("YAML")).unwrap();
    let Output { code, stdout, stderr } = render(&dir);
    assert!(code == 0 && stdout == clean, "{stderr}");
}

#[test]
fn an_unquoted_channel_keeps_its_spelling() {
    for channel in ["4.10", "on", "010", "1e3"] {
        let dir = bundles();
        edit(&dir.join(ANNOTATIONS), |text| text.replace("stable", channel).into());
        let blobs = Catalog::render(&dir).blobs;
        let channels = blobs.iter().filter(|blob| blob["schema"] == "olm.channel");
        assert_eq!(
            channels.map(|blob| text(blob, "/name")).collect::<Vec<_>>(),
            [channel, "stable"]
        );
    }
}

#[test]
fn a_mounted_config_map_reads_as_its_files_do() {
    for (dir, run) in [(catalog(), validate as fn(&Path) -> Output), (bundles(), render)] {
        let (clean, mount) = (run(&dir).stdout, scratch("mount"));
        fs::rename(&dir, mount.join("..2026_01_01")).unwrap();
        symlink("..2026_01_01", mount.join("..data")).unwrap();
        for entry in fs::read_dir(mount.join("..data")).unwrap() {
            let name = entry.unwrap().file_name();
            symlink(Path::new("..data").join(&name), mount.join(name)).unwrap();
        }
        let mounted = run(&mount);
        assert!(mounted.code == 0 && mounted.stdout == clean, "{mounted:?}");
    }
}

#[test]
fn a_kubeconfig_reads_as_in_kubectl() {
    let (ns, dir) = (shared().namespace("kubeconfig"), scratch("kubeconfig"));
    let mut config: Value = read_yaml(shared().kubeconfig_for("operator")).remove(0);
    let cluster = &mut config["clusters"][0]["cluster"];
    cluster["server"] = format!("{}/", text(cluster, "/server")).into();
    let (start, end) = text(cluster, "/certificate-authority-data").split_at(64);
    cluster["certificate-authority-data"] = format!("{start}\n{end}\n").into();
    let files = [
        write(dir.join("empty"), ""),
        write(dir.join("blank"), "current-context: \"\"\nclusters: null\nkind: Config\n"),
        write(dir.join("config"), format!("{config:#}")),
    ];
    let run = || {
        let mut run = towline();
        run.env("KUBECONFIG", std::env::join_paths(&files).unwrap());
        capture(run.args(["status", "-n", &ns.name]))
    };
    eventually_eq(0, || run().code);
    let faults =
        try_variants(&files[2], &FILE_VARIANTS, || Output { stdout: String::new(), ..run() });
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
