//! Towline beside upstream's `olm`, and swapped with upstream's `catalog`. `make interop` runs this.

use std::collections::BTreeMap;
use std::path::PathBuf;

use towline_testbed::prelude::*;

use super::*;

const VERSIONS: [&str; 4] = ["1.0.0", "2.0.0", "3.0.0", "4.0.0"];
/// Upstream's catalog-operator makes five requests a second.
const WAIT_LIMIT: Duration = Duration::from_mins(10);

struct Setup {
    plane: ControlPlane,
    namespaces: Vec<Namespace>,
    server: CatalogServer,
}

pub(crate) fn peer(name: &str, plane: &ControlPlane) -> Process {
    let routes = std::fs::read_to_string("/proc/self/net/route").unwrap();
    assert!(
        routes.lines().count() <= 1,
        "upstream listens on every interface: run this through `make interop`"
    );
    let folder = PathBuf::from(
        std::env::var_os("PEER_BIN").expect("PEER_BIN names the folder with `olm` and `catalog`"),
    );
    let (mut command, kubeconfig) = (command(folder.join(name)), plane.kubeconfig_for(name));
    command.env("KUBECONFIG", &kubeconfig).args(["--namespace", "olm"]);
    if name == "catalog" {
        command.arg("--kubeconfig").arg(kubeconfig);
    }
    Process::spawn(name, command)
}

/// The first `count` versions of `a`, and one package to install after each swap.
fn catalog(count: usize) -> Catalog {
    let fill = |bundle: Bundle| {
        let settings = object("ConfigMap", "settings", json!({"data": {bundle.name(): "x"}}));
        bundle
            .owns("interop.test", "Thing")
            .object(settings)
            .object(token_secret("token", "a"))
            .edit_csv(|csv| {
                let install = &mut csv["spec"]["install"]["spec"];
                install["clusterPermissions"] = install["permissions"].clone();
            })
    };
    let mut bundles: Vec<_> =
        Bundle::chain("a", &VERSIONS[..count]).into_iter().map(fill).collect();
    bundles.extend(["by-olm", "by-towline"].map(|package| Bundle::new(package, "1.0.0")));
    Catalog::of(&bundles)
}

fn until(what: &str, mut done: impl FnMut() -> bool) {
    eventually_within(WAIT_LIMIT, what, || done().then_some(()));
    println!("ok: {what}");
}

impl Setup {
    fn until_succeeded(&self, who: &str, csv: &str) {
        until(&format!("olm-operator takes {who}'s {csv} to Succeeded in ten namespaces"), || {
            self.namespaces.iter().all(|ns| {
                let alone = matches!(&ns.list(CSV)[..], [only] if name(only) == csv && only["status"]["phase"] == "Succeeded");
                let plan = ns.list("InstallPlan").iter().any(|plan| {
                    plan["spec"]["clusterServiceVersionNames"][0] == csv && plan["status"]["phase"] == "Complete"
                });
                alone && plan && ns.get("Subscription", "a")["status"]["installedCSV"] == csv
            })
        });
        for ns in &self.namespaces {
            assert_eq!(ns.get("ConfigMap", "settings")["data"], json!({csv: "x"}));
        }
    }

    /// The version of everything that was installed for `a`, and of its plans.
    fn versions(&self) -> BTreeMap<String, Value> {
        let kinds =
            [CSV, CRD, "InstallPlan", "Deployment", "ServiceAccount", "Secret", "ConfigMap"];
        let all = kinds
            .into_iter()
            .chain(["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"])
            .flat_map(|kind| {
                self.plane.list(kind).into_iter().filter_map(move |object| {
                    let metadata = &object["metadata"];
                    let key = format!("{kind} {}/{}", text(metadata, "/namespace"), name(&object));
                    let ours = key.contains(" tenant-")
                        || key.contains("/a.v")
                        || key.contains("interop.test");
                    ours.then(|| (key, metadata["resourceVersion"].clone()))
                })
            });
        all.collect()
    }

    /// Starts a successor, lets it prove that it has caught up, and checks that it has changed nothing.
    fn swap<T>(&self, package: &str, start: impl FnOnce() -> T) -> T {
        let mut before = self.versions();
        until("olm-operator has settled", || {
            std::thread::sleep(Duration::from_secs(5));
            std::mem::replace(&mut before, self.versions()) == before
        });
        let successor = start();
        let ns = Namespace::new(&self.plane, package);
        ns.subscribe_with(package, json!({"sourceNamespace": "olm"}));
        until(&format!("{package} is installed"), || {
            ns.list(CSV).iter().any(|csv| csv["status"]["phase"] == "Succeeded")
        });
        consistently(Duration::from_secs(20), "no change to any object", || {
            assert_eq!(self.versions(), before);
            true
        });
        println!("ok: the swap changed none of {} objects", before.len());
        successor
    }
}

#[test]
#[ignore = "needs upstream's binaries"]
fn interop_with_upstream() {
    // The real olm-operator needs all of OLM's CRDs.
    assert!(corpus("operators/crds/olm").is_dir());
    let plane = ControlPlane::start().with_controllers();
    let _olm_operator = peer("olm", &plane);
    let (server, global) = (catalog(1).serve(), Namespace::empty(&plane, "olm"));
    global.catalog_source("catalog", json!({"sourceType": "grpc", "address": server.address}));
    let namespaces = (0..10).map(|n| Namespace::new(&plane, &format!("tenant-{n}"))).collect();
    let setup = Setup { plane, namespaces, server };

    let first = Towline::run_with(&setup.plane, beside_olm);
    for ns in &setup.namespaces {
        ns.subscribe_with("a", json!({"sourceNamespace": "olm"}));
    }
    setup.until_succeeded("Towline", "a.v1.0.0");
    setup.server.publish(&catalog(2));
    setup.until_succeeded("Towline", "a.v2.0.0");

    // One install awaits approval when Towline goes.
    let manual = Namespace::new(&setup.plane, "manual");
    manual.subscribe_with(
        "by-olm",
        json!({"sourceNamespace": "olm", "installPlanApproval": "Manual"}),
    );
    let unfinished = manual.wait_plan("by-olm.v1.0.0", "RequiresApproval");
    manual.wait_field("Subscription", "by-olm", "/status/installPlanRef/name", name(&unfinished));
    let upstream = setup.swap("by-olm", || {
        assert!(first.terminate().success());
        print!(
            "{}",
            succeed(towline().arg("hand-back").arg("--kubeconfig").arg(setup.plane.kubeconfig()))
        );
        peer("catalog", &setup.plane)
    });
    let replanned = manual.wait_plan("by-olm.v1.0.0", "RequiresApproval");
    assert_ne!(name(&replanned), name(&unfinished));
    setup.server.publish(&catalog(3));
    setup.until_succeeded("OLM", "a.v3.0.0");

    let _second = setup.swap("by-towline", || {
        upstream.terminate();
        Towline::run_with(&setup.plane, beside_olm)
    });
    manual.approve(&replanned);
    until("Towline finishes a plan that OLM made", || {
        manual.get("InstallPlan", name(&replanned))["status"]["phase"] == "Complete"
            && manual.get(CSV, "by-olm.v1.0.0")["status"]["phase"] == "Succeeded"
    });
    setup.server.publish(&catalog(4));
    setup.until_succeeded("Towline", "a.v4.0.0");
}
