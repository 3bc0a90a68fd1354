//! Installs and upgrades go on while services die, API servers and catalogs restart, and proxies
//! are cut. Once the faults stop, nothing may be left undone, doubled or missing.
//!
//! The seed fixes the order of events, and not their timing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Instant;

use fastrand::Rng;
use towline_testbed::prelude::*;

const PACKAGES: [&str; 3] = ["alpha", "beta", "gamma"];
/// Every version of `gamma` needs it, so Towline subscribes to it by itself.
const DEPENDENCY: &str = "base";
const NAMESPACES: usize = 3;
/// Backoffs reach a minute, and each upgrade is one version.
const RECOVERY: Duration = Duration::from_mins(4);

#[test]
fn short() {
    let mut soak = Soak::start(1, 1);
    soak.round(&[Fault::Service, Fault::Catalog, Fault::Proxy, Fault::Service, Fault::ApiServer]);
}

/// The first half of the run also kills services. In the second they live on, so that a leak shows.
#[test]
#[ignore = "takes 20 minutes: make soak"]
fn long() {
    let number = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
    let number = |name| number(name).map(|text| text.parse::<u64>().expect("a whole number"));
    let seed = number("SOAK_SEED").unwrap_or_else(|| fastrand::u64(..1_000_000));
    let half = Duration::from_secs(30 * number("SOAK_MINUTES").unwrap_or(20));
    let mut soak = Soak::start(seed, 2);
    let mut phase = |kinds: &[Fault]| {
        let (start, mut memory) = (Instant::now(), Vec::new());
        while start.elapsed() < half {
            let faults: Vec<_> = (0..8).map(|_| *soak.rng.choice(kinds).unwrap()).collect();
            soak.round(&faults);
            memory.push(soak.services.each_ref().map(|service| service.usage().private));
            println!("round {} is whole; MiB: {:.1?}", soak.rounds, memory.last().unwrap());
        }
        memory
    };
    let around = [Fault::Catalog, Fault::Proxy, Fault::FrozenProxy, Fault::ApiServer];
    phase(
        &[&around[..], &[Fault::Service; 4], &[Fault::FrozenService, Fault::Management]].concat(),
    );
    let memory = phase(&[&around[..], &[Fault::Management]].concat());

    assert!(memory.len() >= 4, "too few rounds to judge memory: run it for longer");
    let (early, late) = memory.split_at(memory.len() / 2);
    for (index, name) in SERVICES.iter().enumerate() {
        let most =
            |rounds: &[[f64; 4]]| rounds.iter().map(|round| round[index]).fold(0.0, f64::max);
        let (early, late) = (most(early), most(late));
        assert!(late <= early * 1.2 + 1.0, "{name} grew from {early:.1} to {late:.1} MiB");
    }
    println!("seed {seed}: {} rounds, {} plans, faults {:?}", soak.rounds, soak.plans, soak.faults);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Service,
    FrozenService,
    Management,
    ApiServer,
    Catalog,
    Proxy,
    FrozenProxy,
}

/// A guest, whose catalog is behind its proxy.
struct Site {
    namespaces: Vec<Namespace>,
    catalog: CatalogServer,
    proxy: Arc<Proxy>,
    plane: ControlPlane,
}

struct Soak {
    services: [Towline; 4],
    sites: Vec<Site>,
    management: ControlPlane,
    rng: Rng,
    /// Each package's newest version.
    heads: BTreeMap<&'static str, u32>,
    rounds: u32,
    plans: usize,
    faults: BTreeMap<Fault, u32>,
}

impl Soak {
    fn start(seed: u64, guests: usize) -> Self {
        println!("seed {seed}");
        let heads = PACKAGES.into_iter().chain([DEPENDENCY]).map(|name| (name, 1)).collect();
        let management = ControlPlane::bare();
        management.install_towline_crds();
        let home = management.create_namespace("fleet");
        let site = |index| {
            let (plane, name) = (ControlPlane::start(), format!("guest-{index}"));
            let proxy = Arc::new(if index % 2 == 0 { Proxy::socks5() } else { Proxy::connect() });
            let catalog = Namespace::empty(&plane, "olm").behind(&proxy).serve(&catalog(&heads));
            let server = format!("https://{}", plane.address);
            home.create(json!({
                "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name},
                "stringData": {"kubeconfig": plane.kubeconfig_text("towline", &server)},
            }));
            home.create(json!({
                "apiVersion": "towline.dev/v1alpha1", "kind": "Guest", "metadata": {"name": name},
                "spec": {
                    "kubeconfigSecretRef": {"name": name, "key": "kubeconfig"},
                    "proxy": {"url": proxy.url},
                    "runOperators": true,
                },
            }));
            let namespaces =
                (0..NAMESPACES).map(|n| Namespace::new(&plane, &format!("team-{n}"))).collect();
            Site { namespaces, catalog, proxy, plane }
        };
        let sites = (0..guests).map(site).collect();
        let services = Towline::services(&management, |command| {
            command.args(["--fleet", "--namespace", "fleet"]);
        });
        home.wait_condition("Guest", "guest-0", "Ready", "True");
        let (rng, faults) = (Rng::with_seed(seed), BTreeMap::new());
        Self { services, sites, management, rng, heads, rounds: 0, plans: 0, faults }
    }

    /// Starts work before each fault, then waits for it all, checks it, and clears it away.
    fn round(&mut self, faults: &[Fault]) {
        self.rounds += 1;
        for (turn, fault) in faults.iter().enumerate() {
            if turn > 0 {
                self.release();
            }
            self.subscribe();
            sleep(Duration::from_millis(self.rng.u64(..400)));
            self.inject(*fault);
        }
        let deadline = Instant::now() + RECOVERY;
        while let Err(flaw) = self.namespaces().try_for_each(|namespace| self.check(namespace)) {
            assert!(Instant::now() < deadline, "round {}: {flaw}", self.rounds);
            sleep(Duration::from_millis(300));
        }
        self.plans +=
            self.namespaces().map(|namespace| namespace.list("InstallPlan").len()).sum::<usize>();
        for service in &self.services {
            assert_eq!(service.exit_status(), None, "a service ended by itself");
            assert!(!service.log().contains("panicked"), "a service panicked");
        }
        self.namespaces().for_each(clear);
    }

    fn namespaces(&self) -> impl Iterator<Item = &Namespace> {
        self.sites.iter().flat_map(|site| &site.namespaces)
    }

    fn subscribe(&mut self) {
        for namespace in self.sites.iter().flat_map(|site| &site.namespaces) {
            let package = self.rng.choice(PACKAGES).unwrap();
            namespace.subscribe_with(package, json!({"sourceNamespace": "olm"}));
        }
    }

    fn release(&mut self) {
        for head in self.heads.values_mut() {
            *head += u32::from(self.rng.bool());
        }
        let catalog = catalog(&self.heads);
        self.sites.iter().for_each(|site| site.catalog.publish(&catalog));
    }

    fn inject(&mut self, fault: Fault) {
        *self.faults.entry(fault).or_default() += 1;
        let (site, service) = (self.rng.usize(..self.sites.len()), self.rng.usize(..8));
        // The executor and the catalog service are chosen most, because they can lose unfinished work.
        let service = [0, 0, 1, 1, 1, 1, 2, 3][service];
        let outage = Duration::from_millis(self.rng.u64(..1000));
        println!("  {fault:?} (guest {site}, {}) for {outage:?}", SERVICES[service]);
        let (site, service) = (&self.sites[site], &self.services[service]);
        let kill = |process: &Process| {
            process.kill();
            sleep(outage);
        };
        let freeze = |process: &Process| {
            process.freeze();
            // The pause is sometimes long enough to outlast a Lease or a keep-alive.
            sleep(outage * 25);
            process.thaw();
        };
        match fault {
            Fault::Service => {
                kill(service);
                service.restart();
            }
            Fault::Management => self.management.restart(),
            Fault::ApiServer => site.plane.restart(),
            Fault::Catalog => {
                kill(&site.catalog);
                site.catalog.restart();
            }
            Fault::Proxy => {
                kill(&site.proxy);
                site.proxy.restart();
            }
            Fault::FrozenService => freeze(service),
            Fault::FrozenProxy => freeze(&site.proxy),
        }
    }

    /// Returns an error for a fault that may still go away, and panics for one that cannot.
    fn check(&self, namespace: &Namespace) -> Result<(), String> {
        let require = |holds: bool, what: String| {
            if holds { Ok(()) } else { Err(format!("{}: {what}", namespace.name)) }
        };
        let subscriptions = namespace.list("Subscription");
        let packages: Vec<_> =
            subscriptions.iter().map(|subscription| text(subscription, "/spec/name")).collect();
        let dependents = usize::from(packages.contains(&"gamma"));
        let dependencies = packages.iter().filter(|package| **package == DEPENDENCY).count();
        assert!(dependencies <= dependents, "{} has {packages:?}", namespace.name);
        require(dependencies == dependents, "the dependency has no Subscription".into())?;

        let mut planned = BTreeMap::new();
        for plan in namespace.list("InstallPlan") {
            let (name, phase) = (text(&plan, "/metadata/name"), text(&plan, "/status/phase"));
            require(phase == "Complete", format!("{name} is {phase:?}"))?;
            for csv in plan["spec"]["clusterServiceVersionNames"].as_array().unwrap() {
                let earlier = planned.insert(csv.to_string(), name.to_owned());
                assert_eq!(earlier, None, "{}: {name} is a second plan for {csv}", namespace.name);
            }
        }

        let csvs = namespace.list("ClusterServiceVersion");
        require(csvs.len() == packages.len(), format!("{} CSVs for {packages:?}", csvs.len()))?;
        for (subscription, package) in subscriptions.iter().zip(packages) {
            let (status, head) = (&subscription["status"], self.heads[package]);
            let csv = bundle(package, head).name();
            let done = status["installedCSV"] == csv && status["state"] == "AtLatestKnown";
            require(done, format!("{package} is not at {csv}: {status}"))?;
            let phase = |object: &Value| {
                object["metadata"]["name"] == csv && object["status"]["phase"] == "Succeeded"
            };
            require(csvs.iter().any(phase), format!("{csv} has not succeeded"))?;

            let owned = format!("olm.owner%3D{csv}");
            let counts = ["Role", "RoleBinding"].map(|kind| namespace.select(kind, &owned).len());
            assert_eq!(counts, [1, 1], "{}: the role and binding of {csv}", namespace.name);
            namespace.get("ServiceAccount", package);
            namespace.get("CustomResourceDefinition", &format!("widgets.{package}.soak.test"));
            let version = namespace.get("ConfigMap", package)["data"]["version"].take();
            assert_eq!(version, head.to_string(), "{}: the ConfigMap of {csv}", namespace.name);
        }
        Ok(())
    }
}

/// Uninstalls everything, as the garbage collector would finish it.
fn clear(namespace: &Namespace) {
    let kinds = ["Subscription", "InstallPlan", "ClusterServiceVersion", "ConfigMap"];
    let kinds = [&kinds[..], &["ServiceAccount", "Role", "RoleBinding"]].concat();
    for kind in kinds {
        let path = namespace.path(kind, "");
        namespace.request("DELETE", &path, "application/json", &Value::Null).unwrap();
    }
}

fn bundle(package: &str, major: u32) -> Bundle {
    let mut bundle = Bundle::new(package, &format!("{major}.0.0"))
        .owns(&format!("{package}.soak.test"), "Widget")
        .object(json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": package},
            "data": {"version": major.to_string()},
        }));
    if package == "gamma" {
        bundle = bundle.requires(&format!("{DEPENDENCY}.soak.test"), "Widget");
    }
    if major > 1 { bundle.replaces(&format!("{}.0.0", major - 1)) } else { bundle }
}

/// Only the newest versions are served, so that the work does not grow. They cover a whole round.
fn catalog(heads: &BTreeMap<&str, u32>) -> Catalog {
    let versions = |(package, head): (&&str, &u32)| {
        let kept = head.saturating_sub(10).max(1)..=*head;
        kept.map(|major| bundle(package, major)).collect::<Vec<_>>()
    };
    Catalog::of(&heads.iter().flat_map(versions).collect::<Vec<_>>())
}
