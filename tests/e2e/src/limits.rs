//! The limits on files, tried from the command line under a cap on memory and CPU time. A limit
//! must give exit code 1 and a short message before the kernel enforces a cap with a signal.

mod costly;
mod grpc;

use std::ffi::OsString;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::Write as _;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use towline_testbed::prelude::*;

const MIB: usize = 1 << 20;
/// The cap on memory, which includes thread stacks.
const MEMORY_CAP: usize = 768 * MIB;
/// The cap on CPU time in an unoptimised build. Unlike the wall clock, it does not depend on the machine's load.
const CPU_CAP_SECONDS: u32 = 40;

/// A name, what the refusal says, and a function that writes the input and gives the arguments.
type Case = (&'static str, &'static str, fn(&Path) -> Vec<OsString>);

/// A command for `towline` under the caps.
fn capped() -> Command {
    let (mut run, home) = (command("prlimit"), scratch("home"));
    run.args([format!("--data={MEMORY_CAP}"), format!("--cpu={CPU_CAP_SECONDS}")]);
    run.arg("--core=0").arg(binary("towline"));
    run.envs(["HOME", "TMPDIR", "XDG_CACHE_HOME"].map(|name| (name, &home)));
    run
}

fn try_each(cases: &[Case]) {
    let mut failures = String::new();
    for (name, expected, prepare) in cases {
        let dir = scratch("limit");
        let Output { code, stderr, .. } = capture(capped().args(prepare(&dir)));
        if code != 1 || !stderr.contains(expected) || stderr.len() > 8192 {
            let length = stderr.len();
            writeln!(failures, "{name}: exit code {code}, {length} bytes: {stderr:.600}").unwrap();
        }
        fs::remove_dir_all(dir).unwrap();
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn catalogs() {
    try_each(&[
        ("file size", "4096 MiB", |dir| {
            sparse(&dir.join("big.json"), (4 << 30) + 1);
            arguments("catalog validate", dir)
        }),
        ("JSON document size", "64 MiB", |dir| {
            validate(dir, "a.json", &format!(r#"{{"schema": "{}"}}"#, "a".repeat(65 * MIB)))
        }),
        ("YAML nesting", "120 levels", |dir| validate(dir, "a.yaml", &nested(100_000))),
        ("YAML aliases of long text", "64 MiB", |dir| {
            let copies = vec!["*a"; 5000].join(",");
            validate(dir, "a.yaml", &format!("a: &a {}\nb: [{copies}]", "x".repeat(MIB)))
        }),
        ("documents", "200000", |dir| {
            validate(dir, "a.json", &"{\"schema\":\"a\"}\n".repeat(200_001))
        }),
        ("files", "100000", |dir| {
            for number in 0..=100_000 {
                File::create(dir.join(number.to_string())).unwrap();
            }
            arguments("catalog validate", dir)
        }),
        (".indexignore size", "1 MiB", |dir| validate(dir, ".indexignore", &"#".repeat(MIB + 1))),
        (".indexignore patterns", "1000", |dir| {
            validate(dir, ".indexignore", &"*a*\n".repeat(1001))
        }),
        ("range length", "16384", |dir| {
            let range = vec![">1.0.0"; 3000].join(" || ");
            Catalog::of(&[Bundle::new("a", "1.0.0").skip_range(&range)]).write(dir);
            arguments("catalog validate", dir)
        }),
    ]);
}

#[test]
fn bundles() {
    fn render(dir: &Path, files: usize, bytes: usize) -> Vec<OsString> {
        let folder = Bundle::new("a", "1.0.0").write(dir).join("manifests");
        let data = "a".repeat(bytes);
        for name in 0..files {
            let head =
                format!(r#""apiVersion":"v1","kind":"ConfigMap","metadata":{{"name":"c{name}"}}"#);
            write(
                folder.join(format!("c{name}.json")),
                format!(r#"{{{head},"data":{{"a":"{data}"}}}}"#),
            );
        }
        arguments("catalog render", dir)
    }
    try_each(&[
        ("files", "2000", |dir| render(dir, 2000, 1)),
        ("file size", "16 MiB", |dir| render(dir, 1, 16 * MIB)),
        ("total size", "128 MiB", |dir| render(dir, 9, 15 * MIB)),
        ("aliases", "1000000", |dir| {
            write(Bundle::new("a", "1.0.0").write(dir).join("manifests/a.yaml"), aliases());
            arguments("catalog render", dir)
        }),
    ]);
}

#[test]
fn resolution() {
    fn constrained(dir: &Path, constraint: Value) -> Vec<OsString> {
        let bundle = Bundle::new("a", "1.0.0").property("olm.constraint", constraint);
        Catalog::of(&[bundle, Bundle::new("b", "1.0.0")]).write(dir);
        arguments("resolve a --catalog", dir)
    }
    fn rule(dir: &Path, rule: &str) -> Vec<OsString> {
        constrained(dir, json!({"cel": {"rule": rule}}))
    }
    fn needs_b() -> Value {
        json!({"package": {"packageName": "b", "versionRange": ">=1.0.0"}})
    }
    try_each(&[
        ("constraint size", "131072", |dir| {
            constrained(dir, json!({"all": {"constraints": vec![needs_b(); 3000]}}))
        }),
        ("constraint depth", "32", |dir| {
            let wrap = |inner, _| json!({"all": {"constraints": [inner]}});
            constrained(dir, (0..33).fold(needs_b(), wrap))
        }),
        ("CEL size", "4096", |dir| rule(dir, &format!("'{}' != ''", "a".repeat(4096)))),
        ("CEL brackets", "limit of 32 levels", |dir| {
            rule(dir, &format!("{}true{}", "(".repeat(2000), ")".repeat(2000)))
        }),
        ("CEL operators", "limit of 32 levels", |dir| {
            rule(dir, &format!("{} > 0", vec!["1"; 2000].join("+")))
        }),
        ("CEL loops", "16 MiB", |dir| {
            let wrap = |inner, depth| format!("[0,1,2,3,4,5,6,7,8,9].all(x{depth}, {inner})");
            rule(dir, &(0..12).fold("true".to_owned(), wrap))
        }),
        ("CEL doubling", "16 MiB", |dir| {
            rule(dir, &format!("['aaaaaaaa']{}.size() > 0", ".map(x, x + x + x + x)".repeat(20)))
        }),
        ("solver time", "share of the 10s", |dir| {
            // The pigeonhole problem is hard for a solver: each package needs an API of its own, and there are too few.
            let (pigeons, mut root, mut bundles) = (0..20, Bundle::new("a", "1.0.0"), Vec::new());
            for package in pigeons.map(|pigeon| format!("p{pigeon}")) {
                root = root.requires_package(&package, ">=0.0.0");
                let versions: Vec<_> = (0..19).map(|hole| format!("1.{hole}.0")).collect();
                let versions: Vec<_> = versions.iter().map(String::as_str).collect();
                let chain = Bundle::chain(&package, &versions).into_iter().enumerate();
                bundles.extend(
                    chain.map(|(hole, bundle)| bundle.owns("holes.test", &format!("Hole{hole}"))),
                );
            }
            bundles.push(root);
            Catalog::of(&bundles).write(dir);
            arguments("resolve a --catalog", dir)
        }),
    ]);
}

#[test]
fn node_config_and_settings() {
    const HEAD: &str = "apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig";
    fn render(dir: &Path, extra: Value) -> Vec<OsString> {
        let mut objects = read_yaml(repository("examples/nodepool/objects.yaml"));
        objects.retain(|object| object["metadata"] != extra["metadata"]);
        objects.push(extra);
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        render_file(&write(dir.join("objects.json"), list.to_string()))
    }
    fn render_file(file: &Path) -> Vec<OsString> {
        let images = repository("examples/nodepool/image-info.json");
        [arguments("nodepool render -f", file), arguments("--image-info", &images)].concat()
    }
    fn configured(dir: &Path, rest: &str) -> Vec<OsString> {
        render(
            dir,
            json!({
                "apiVersion": "v1", "kind": "ConfigMap",
                "metadata": {"name": "max-pods", "namespace": "clusters"},
                "data": {"config": format!("{HEAD}\nmetadata: {{name: a}}\n{rest}")},
            }),
        )
    }
    try_each(&[
        ("file size", "256 MiB", |dir| {
            sparse(&dir.join("big.yaml"), 1 << 40);
            render_file(&dir.join("big.yaml"))
        }),
        ("file aliases", "with its aliases expanded", |dir| {
            render_file(&write(dir.join("a.yaml"), aliases()))
        }),
        ("file nesting", "limit of 64 levels", |dir| {
            render_file(&write(dir.join("a.yaml"), nested(100_000)))
        }),
        ("config size", "16 MiB", |dir| {
            let half = format!("spec: {{osImageURL: {}}}", "a".repeat(9 * MIB));
            configured(dir, &format!("{half}\n---\n{HEAD}\nmetadata: {{name: b}}\n{half}"))
        }),
        ("config nesting", "limit of 64 levels", |dir| configured(dir, &nested(100_000))),
        ("config aliases", "limit of 250000 values", |dir| configured(dir, &aliases())),
        ("config aliases of long text", "limit of 16 MiB of text", |dir| {
            let copies = vec!["*a"; 5000].join(",");
            configured(dir, &format!("a: &a {}\nb: [{copies}]", "x".repeat(MIB / 2)))
        }),
        ("token expansion", "16 MiB", |dir| {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
            gzip.write_all(&vec![b'a'; MIB]).unwrap();
            let config = BASE64_STANDARD.encode(gzip.finish().unwrap().repeat(1024));
            render(
                dir,
                json!({
                    "apiVersion": "v1", "kind": "Secret",
                    "metadata": {"name": "token-workers-00000000", "namespace": "clusters-acme"},
                    "stringData": {"config": config, "release-version": "4.20.3"},
                }),
            )
        }),
        ("settings size", "1 MiB", |dir| {
            sparse(&dir.join("towline.toml"), 1 << 40);
            let kubeconfig = arguments("--kubeconfig", &dir.join("absent"));
            [arguments("run --config", &dir.join("towline.toml")), kubeconfig].concat()
        }),
    ]);
}

fn arguments(words: &str, last: &Path) -> Vec<OsString> {
    words.split(' ').map(OsString::from).chain([last.into()]).collect()
}

fn validate(dir: &Path, file: &str, text: &str) -> Vec<OsString> {
    write(dir.join(file), text);
    arguments("catalog validate", dir)
}

fn sparse(path: &Path, bytes: u64) {
    File::create(path).unwrap().set_len(bytes).unwrap();
}

fn nested(depth: usize) -> String {
    format!("a: {}{}", "[".repeat(depth), "]".repeat(depth))
}

/// A few hundred bytes that expand to ten billion values.
fn aliases() -> String {
    (1..=10).fold("a0: &a0 x\n".to_owned(), |text, level| {
        let copies = vec![format!("*a{}", level - 1); 10].join(",");
        format!("{text}a{level}: &a{level} [{copies}]\n")
    })
}
