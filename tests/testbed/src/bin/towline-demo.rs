//! `make demo`: installs and upgrades an operator on a throw-away control plane, from a catalog
//! that only a SOCKS5 proxy can name, and renders a NodePool.
//!
//! Usage: `towline-demo [BUNDLES [PACKAGE [FILE]]]`. With a file it stays up, and writes there the shell commands
//! that lead to its cluster.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;
use std::{env, panic};

use towline_testbed::prelude::*;

/// A failure that a Subscription has reported for this long will not mend by itself.
const STUCK: Duration = Duration::from_secs(5);

fn main() -> ExitCode {
    panic::set_hook(Box::new(|panic| {
        eprintln!("\nThe demo failed: {}", panic.payload_as_str().unwrap_or("no reason given"));
    }));
    let [bundles, package, stay] =
        [1, 2, 3].map(|place| env::args().nth(place).filter(|arg| !arg.is_empty()));
    let bundles = bundles.map_or_else(|| repository("examples/bundles"), PathBuf::from);
    match panic::catch_unwind(|| demo(&bundles, package.as_deref(), stay.as_deref())) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(reason)) => eprintln!("\nThe demo failed: {reason}"),
        Err(_) => {}
    }
    ExitCode::FAILURE
}

fn demo(bundles: &Path, package: Option<&str>, stay: Option<&str>) -> Result<(), String> {
    let mut clock = Clock(Instant::now());

    let catalog = Catalog::render(bundles);
    let scenario = Scenario::choose(&catalog, package)?;
    let count = blobs(&catalog, "olm.bundle").count();
    clock.done(&format!("Rendered {count} bundles as a catalog"));

    let plane = ControlPlane::start().with_controllers();
    clock.done("Started etcd, kube-apiserver and kube-controller-manager");
    note("There is no OLM, and no node: a fake kubelet calls every Deployment ready.");

    let cluster = Cluster::on(plane, |_| {});
    let server = scenario.before.as_ref().map_or(&catalog, |(_, before)| before).serve();
    let address = cluster.proxy.expose("catalog.olm.svc", server.address);
    let global = Namespace::empty(&cluster, "olm");
    global.catalog_source("catalog", json!({"sourceType": "grpc", "address": address}));
    global.wait_catalog("catalog", "READY");
    clock.done(&format!("Started Towline; the catalog at {address} is READY"));
    note(&format!("Only the SOCKS5 proxy at {} can resolve that name.", cluster.proxy.address));

    let ns = Namespace::new(&cluster, "demo");
    if !scenario.supports_own_namespace(&catalog) {
        ns.operator_group(json!({}));
    }
    ns.wait("OperatorGroup", "group", |group| group["status"]["namespaces"].is_array());
    clock.0 = Instant::now();
    ns.subscribe_with(
        &scenario.package,
        json!({"sourceNamespace": "olm", "channel": scenario.channel}),
    );
    let first = scenario.before.as_ref().map_or(&scenario.head, |(name, _)| name);
    let plan = await_install(&ns, &scenario.package, first)?;
    clock.done(&format!("Subscribed to {} and installed {first}", scenario.package));
    describe(&ns, &plan);

    if scenario.before.is_some() {
        server.publish(&catalog);
        clock.done(&format!("Restarted the catalog with {} in it", scenario.head));
        let plan = await_install(&ns, &scenario.package, &scenario.head)?;
        clock.done(&format!("Saw the change and upgraded to {}", scenario.head));
        describe(&ns, &plan);
    } else {
        note("It replaces no other bundle in its channel, so there is no upgrade to show.");
    }

    let pool = render_node_pool();
    clock.done("Rendered the config of the NodePool in examples/nodepool");
    let (image, source) = (text(&pool, "/haproxyImage"), text(&pool, "/haproxyImageSource"));
    note(&format!("HAProxy image {image} (source: {source}), hash {}", text(&pool, "/configHash")));

    if let Some(file) = stay {
        write(file, environment(&cluster));
        println!(
            "\nThe cluster stays up until you press Ctrl-C. In another terminal, run\n\n    . {file}\n\nand follow docs/tutorial.md."
        );
        loop {
            std::thread::park();
        }
    }
    drop((server, cluster));
    clock.done("Stopped everything");
    println!("\nTo try it yourself, run `make demo STAY=1` and follow docs/tutorial.md.");
    Ok(())
}

/// The shell commands that put `towline` and `kubectl` on the path, and point them at the cluster.
fn environment(cluster: &Cluster) -> String {
    let [kubeconfig, programs, tools] = [
        cluster.kubeconfig_for("you"),
        binary("towline").with_file_name(""),
        repository(".tools/bin"),
    ]
    .map(|path| format!("'{}'", path.display().to_string().replace('\'', r"'\''")));
    format!("export KUBECONFIG={kubeconfig}\nexport PATH={programs}:\"$PATH\":{tools}\n")
}

/// What to install, and from which catalog.
struct Scenario {
    package: String,
    channel: String,
    head: String,
    /// The bundle before the head, and the catalog as it was when that one was the newest.
    before: Option<(String, Catalog)>,
}

impl Scenario {
    /// The default channel of `package`, else of the first package that has an upgrade.
    fn choose(catalog: &Catalog, package: Option<&str>) -> Result<Self, String> {
        let packages = || blobs(catalog, "olm.package");
        let wanted = packages().filter(|blob| package.is_none_or(|name| blob["name"] == name));
        let stories = wanted.filter_map(|package| Self::of(catalog, package));
        stories.min_by_key(|scenario| scenario.before.is_none()).ok_or_else(|| {
            let names: Vec<_> = packages().map(|blob| text(blob, "/name")).collect();
            format!("no such package among the bundles; they hold: {}", names.join(", "))
        })
    }

    fn supports_own_namespace(&self, catalog: &Catalog) -> bool {
        catalog.csv(&self.head).is_some_and(|csv| supports(&csv, "OwnNamespace"))
    }

    fn of(catalog: &Catalog, package: &Value) -> Option<Self> {
        let name = &package["name"];
        let channel = blobs(catalog, "olm.channel")
            .find(|blob| blob["package"] == *name && blob["name"] == package["defaultChannel"])?;
        let entries = channel["entries"].as_array()?;
        let follows = |new: &Value, old: &Value| {
            let skips = new["skips"].as_array().is_some_and(|skips| skips.contains(&old["name"]));
            skips || new["replaces"] == old["name"]
        };
        let head = entries.iter().find(|old| !entries.iter().any(|new| follows(new, old)))?;
        let replaced = |new: &&Value| entries.iter().find(|old| new["replaces"] == old["name"]);
        let previous = replaced(&head).or_else(|| entries.iter().rfind(|old| follows(head, old)));

        let before = previous.map(|previous| {
            let chain: Vec<_> =
                std::iter::successors(Some(previous), replaced).take(entries.len()).collect();
            let mut before = catalog.clone();
            before.blobs.retain(|blob| {
                blob["package"] != *name || chain.iter().any(|entry| entry["name"] == blob["name"])
            });
            before.blobs.push(channel.clone());
            let last = before.blobs.len() - 1;
            before.blobs[last]["entries"] = json!(chain);
            (text(previous, "/name").into(), before)
        });
        let [package, channel, head] =
            [package, channel, head].map(|blob| text(blob, "/name").into());
        Some(Self { package, channel, head, before })
    }
}

fn blobs<'a>(catalog: &'a Catalog, schema: &'a str) -> impl Iterator<Item = &'a Value> {
    catalog.blobs.iter().filter(move |blob| blob["schema"] == schema)
}

/// The Complete plan for `csv`, or the Subscription's own account of why there is none.
fn await_install(ns: &Namespace, subscription: &str, csv: &str) -> Result<Value, String> {
    let mut failing_since = None;
    eventually(&format!("{csv} to be installed"), || {
        let subscription = ns.get("Subscription", subscription);
        let phase = ns.find("ClusterServiceVersion", csv).map(|csv| csv["status"]["phase"].clone());
        if subscription["status"]["installedCSV"] == csv
            && phase.is_some_and(|phase| phase == "Succeeded")
        {
            return Some(Ok(ns.wait_plan(csv, "Complete")));
        }
        let failures =
            ["ResolutionFailed", "BundleUnpackFailed", "InstallPlanFailed", "OperatorFailed"];
        let mut conditions = failures.iter().map(|type_| condition(&subscription, type_));
        let Some(failure) = conditions.find(|condition| condition["status"] == "True") else {
            failing_since = None;
            return None;
        };
        let stuck = failing_since.get_or_insert_with(Instant::now).elapsed() > STUCK;
        stuck.then(|| Err(format!("{}: {}", text(failure, "/type"), text(failure, "/message"))))
    })
}

fn describe(ns: &Namespace, plan: &Value) {
    const SHOWN: usize = 12;
    let steps = plan["status"]["plan"].as_array().map_or(&[][..], Vec::as_slice);
    for step in steps.iter().take(SHOWN) {
        let [status, kind, name] =
            ["/status", "/resource/kind", "/resource/name"].map(|field| text(step, field));
        note(&format!("{status:8} {kind} {name}"));
    }
    if steps.len() > SHOWN {
        note(&format!("and {} more steps", steps.len() - SHOWN));
    }
    for deployment in ns.list("Deployment") {
        let [name, image] = ["/metadata/name", "/spec/template/spec/containers/0/image"]
            .map(|field| text(&deployment, field));
        note(&format!("Deployment {name} has the image {image}"));
    }
}

fn render_node_pool() -> Value {
    let mut render = towline();
    render.current_dir(repository("examples/nodepool")).args(["nodepool", "render", "-o", "json"]);
    render.args(["-f", "objects.yaml", "--image-info", "image-info.json"]);
    parse_yaml(&succeed(&mut render)).remove(0)
}

/// Times each step from the end of the one before.
struct Clock(Instant);

impl Clock {
    fn done(&mut self, step: &str) {
        println!("✔ {:6.2} s  {step}", self.0.elapsed().as_secs_f64());
        self.0 = Instant::now();
    }
}

fn note(line: &str) {
    println!("{:14}{line}", "");
}
