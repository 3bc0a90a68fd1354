//! Inputs that are small as text, and costly as a tree, as a walk or as a report.

use std::os::unix::fs::symlink;

use super::*;
use crate::catalog::config_maps::config_map;

/// A list of small maps, in JSON that is also YAML. Parsed, each mebibyte would take ninety.
fn tiny_objects(mebibytes: usize) -> String {
    format!("[{}{{}}]", r#"{"a":1},"#.repeat(mebibytes * MIB / 8))
}

/// A kilobyte that expands to 100,000 small maps.
fn modest_aliases() -> String {
    let list = |item: &str, count| vec![item; count].join(",");
    format!("x: &x [{}]\ny: &y [{}]\nz: [{}]\n", list("{a: 1}", 20), list("*x", 50), list("*y", 99))
}

fn render_with(dir: &Path, file: &str, text: &str) -> Vec<OsString> {
    write(Bundle::new("a", "1.0.0").write(dir).join(file), text);
    arguments("catalog render", dir)
}

#[test]
fn trees_in_bundles_and_catalogs() {
    try_each(&[
        ("JSON manifest", "128 MiB of memory", |dir| {
            render_with(
                dir,
                "manifests/a.json",
                &format!(r#"{{"kind":"Role","a":{}}}"#, tiny_objects(15)),
            )
        }),
        ("YAML manifest", "128 MiB of memory", |dir| {
            render_with(dir, "manifests/a.yaml", &format!("kind: Role\na: {}", tiny_objects(15)))
        }),
        ("YAML that is one list", "128 MiB of memory", |dir| {
            render_with(dir, "manifests/a.yaml", &format!("[{}]", tiny_objects(15)))
        }),
        ("deep manifest", "120 levels", |dir| {
            let deep = "[".repeat(5000) + &"]".repeat(5000);
            render_with(dir, "manifests/a.json", &format!(r#"{{"kind":"Role","a":{deep}}}"#))
        }),
        ("declared property", "32 MiB of memory", |dir| {
            let text = format!(r#"{{"properties":[{{"type":"a","value":{}}}]}}"#, tiny_objects(15));
            render_with(dir, "metadata/properties.yaml", &text)
        }),
        ("annotated property", "32 MiB of memory", |dir| {
            Bundle::new("a", "1.0.0").annotation("olm.properties", &tiny_objects(10)).write(dir);
            arguments("catalog render", dir)
        }),
        ("catalog property", "128 MiB of memory", |dir| {
            let blob = Bundle::new("a", "1.0.0").property("a", json!("VALUE"));
            let blobs: String = Catalog::of(&[blob]).blobs.iter().map(Value::to_string).collect();
            validate(dir, "a.json", &blobs.replace("\"VALUE\"", &tiny_objects(30)))
        }),
    ]);
}

#[test]
fn trees_in_node_config_kubeconfigs_and_settings() {
    fn nodepool(dir: &Path, text: &str) -> Vec<OsString> {
        arguments("nodepool render -f", &write(dir.join("objects"), text))
    }
    fn run(dir: &Path, flags: Vec<OsString>) -> Vec<OsString> {
        [arguments("run --kubeconfig", &dir.join("absent")), flags].concat()
    }
    try_each(&[
        ("JSON objects", "384 MiB of memory", |dir| {
            nodepool(dir, &format!(r#"{{"kind":"List","items":{}}}"#, tiny_objects(30)))
        }),
        ("YAML objects", "384 MiB of memory", |dir| {
            nodepool(dir, &format!("kind: List\nitems:\n{}", "- a: 1\n".repeat(4_000_000)))
        }),
        ("kubeconfig size", "16 MiB", |dir| {
            sparse(&dir.join("config"), 1 << 40);
            arguments("status --kubeconfig", &dir.join("config"))
        }),
        ("kubeconfig aliases", "100000 values", |dir| {
            arguments("status --kubeconfig", &write(dir.join("config"), aliases()))
        }),
        ("--set index", "limit of 1000", |dir| run(dir, vec!["--set=a[999999999]=1".into()])),
        ("deep TOML", "towline.toml", |dir| {
            let level = format!("{}a = {{", "a.".repeat(70));
            let text = format!("{}{}", level.repeat(70), "}".repeat(70));
            run(dir, arguments("--config", &write(dir.join("towline.toml"), text)))
        }),
    ]);
}

/// These inputs are not refused, but their answers must stay within the caps.
#[test]
fn what_repeats_is_bounded() {
    type Prepare = fn(&Path) -> Vec<OsString>;
    let cases: [(&str, i32, &str, Prepare); 4] = [
        ("aliases in many documents", 1, "1000000 values", |dir| {
            validate(dir, "a.yaml", &format!("---\nschema: a\n{}", modest_aliases()).repeat(1000))
        }),
        ("a long name", 1, "limit of 1024 bytes", |dir| {
            let entries: Value = (0..5000).map(|n| json!({"name": format!("v{n}")})).collect();
            let name = "c".repeat(MIB);
            let channel =
                json!({"schema": "olm.channel", "package": "a", "name": name, "entries": entries});
            validate(dir, "a.json", &channel.to_string())
        }),
        ("links between folders", 0, "rendered 1 bundle", |dir| {
            Bundle::new("a", "1.0.0").write(&dir.join("14"));
            for (level, link) in (0..14).flat_map(|level| (0..8).map(move |link| (level, link))) {
                fs::create_dir_all(dir.join(level.to_string())).unwrap();
                symlink(format!("../{}", level + 1), dir.join(format!("{level}/{link}"))).unwrap();
            }
            arguments("catalog render", dir)
        }),
        ("many NodePool documents", 0, "Config hash", |dir| {
            let head = "apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig";
            let documents: Vec<_> =
                (0..10_000).map(|n| format!("{head}\nmetadata: {{name: m{n}}}\n")).collect();
            let mut objects = read_yaml(repository("examples/nodepool/objects.yaml"));
            let config =
                objects.iter_mut().find(|object| object["metadata"]["name"] == "max-pods").unwrap();
            config["data"]["config"] = documents.join("---\n").into();
            let file = write(
                dir.join("objects.json"),
                json!({"kind": "List", "items": objects}).to_string(),
            );
            let images = repository("examples/nodepool/image-info.json");
            [arguments("nodepool render -f", &file), arguments("--image-info", &images)].concat()
        }),
    ];
    let faults = cases.map(|(name, expected, words, prepare)| {
        let Output { code, stdout, stderr } = capture(capped().args(prepare(&scratch("repeats"))));
        let said = stderr + &stdout;
        (code != expected || !said.contains(words))
            .then(|| format!("{name}: exit code {code}: {said:.600}"))
    });
    assert_eq!(faults.into_iter().flatten().collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn costly_catalogs_and_bundles_are_refused_and_others_install() {
    let plane = ControlPlane::start();
    let mut run = command("prlimit");
    run.args([&format!("--data={}", 1024 * MIB), "--core=0"]).arg(binary("towline"));
    run.args(["run", "--run-operators", "--kubeconfig"]).arg(plane.kubeconfig());
    run.arg("--set").arg(format!("catalog.cache_dir={}", scratch("cache").display()));
    let towline = Process::spawn("towline", run);

    let noisy = Namespace::new(&plane, "aliases");
    let mut catalog = config_map(1);
    let csv = format!("- {}\n", modest_aliases().trim_end().replace('\n', "\n  "));
    catalog["data"]["clusterServiceVersions"] = csv.repeat(3).into();
    noisy.apply(catalog);
    let names = ["c0", "c1", "c2", "c3", "c4", "c5"];
    for name in names {
        noisy.catalog_source(name, json!({"sourceType": "configmap", "configMap": "operators"}));
    }

    let costly = Namespace::new(&plane, "tiny-objects");
    let mut catalog = Catalog::of(&[Bundle::new("a", "1.0.0")]);
    let data = catalog.blobs[2].pointer_mut("/properties/1/value/data").unwrap();
    let csv = String::from_utf8(BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap();
    *data = BASE64_STANDARD.encode(format!(r#"{{"a":{},{}"#, tiny_objects(16), &csv[1..])).into();
    let _server = costly.serve(&catalog);
    costly.subscribe("a");

    let says = |object: &Value, words| {
        assert_eq!(towline.exit_status(), None);
        object["status"].to_string().contains(words)
    };
    for name in names {
        noisy.wait("CatalogSource", name, |source| says(source, "the limit of"));
    }
    costly
        .wait("Subscription", "a", |subscription| says(subscription, "limit of 128 MiB of memory"));
    let quiet = Namespace::new(&plane, "quiet");
    let _server = quiet.serve(&Catalog::of(&[Bundle::new("a", "1.0.0")]));
    quiet.subscribe("a");
    quiet.wait_installed("a", "a.v1.0.0");
}
