//! Installs, upgrades, rollbacks, uninstalls and package listings go on while services die, API servers and catalogs restart, and proxies
//! are cut. Once the faults stop, nothing may be left undone, doubled or missing.
//!
//! The seed fixes the order of events, and not their timing.

mod checks;
mod listings;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Instant;

use fastrand::Rng;
use towline_testbed::prelude::*;

use self::listings::Lister;

/// Each package's newest version.
type Heads = BTreeMap<&'static str, u32>;

const PACKAGES: [&str; 3] = ["alpha", "beta", "gamma"];
/// Every version of `gamma` needs it, so Towline subscribes to it by itself.
const DEPENDENCY: &str = "base";
const NAMESPACES: usize = 3;
/// Backoffs reach a minute, and each upgrade is one version.
const RECOVERY: Duration = Duration::from_mins(4);

#[test]
fn short() {
    let mut soak = Soak::start(1, 1);
    soak.round(
        &[Fault::Service, Fault::Catalog, Fault::Proxy, Fault::Service, Fault::ApiServer],
        [Fault::Service; 2],
    );
}

/// The first half of the run also kills services. In the second they live on, so that a leak shows.
#[test]
#[ignore = "takes 30 minutes: make soak"]
fn long() {
    let number = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
    let number = |name| number(name).map(|text| text.parse::<u64>().expect("a whole number"));
    let seed = number("SOAK_SEED").unwrap_or_else(|| fastrand::u64(..1_000_000));
    let half = Duration::from_secs(30 * number("SOAK_MINUTES").unwrap_or(30));
    let mut soak = Soak::start(seed, 2);
    let mut phase = |kinds: &[Fault]| {
        let (start, mut memory) = (Instant::now(), Vec::new());
        while start.elapsed() < half {
            let [faults @ .., in_rollback, in_uninstall] =
                [(); 8].map(|()| *soak.rng.choice(kinds).unwrap());
            soak.round(&faults, [in_rollback, in_uninstall]);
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
    println!(
        "seed {seed}: {} rounds, {} plans, {} lists, faults {:?}",
        soak.rounds, soak.plans, soak.lists, soak.faults
    );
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
    listers: Arc<[Lister]>,
    heads: Heads,
    lists: usize,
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
        home.create(Ca::generate().issue(&["packageserver.default.svc"]).secret("serving"));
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
                    "packages": {"tlsSecretRef": {"name": "serving"}},
                },
            }));
            let namespaces =
                (0..NAMESPACES).map(|n| Namespace::new(&plane, &format!("team-{n}"))).collect();
            Site { namespaces, catalog, proxy, plane }
        };
        let sites: Vec<_> = (0..guests).map(site).collect();
        let services = Towline::services(&management, |command| {
            command.args(["--fleet", "--namespace", "fleet"]);
        });
        home.wait_condition("Guest", "guest-0", "Ready", "True");
        let (rng, faults) = (Rng::with_seed(seed), BTreeMap::new());
        let listers = sites
            .iter()
            .enumerate()
            .map(|(index, site)| Lister::new(&home, &format!("guest-{index}"), &site.plane))
            .collect();
        Self {
            services,
            sites,
            management,
            rng,
            listers,
            heads,
            lists: 0,
            rounds: 0,
            plans: 0,
            faults,
        }
    }

    /// Installs and upgrades, rolls back and uninstalls, with packages listed all along.
    fn round(&mut self, faults: &[Fault], [in_rollback, in_uninstall]: [Fault; 2]) {
        self.rounds += 1;
        let (listers, stop) = (Arc::clone(&self.listers), Arc::new(AtomicBool::new(false)));
        let start_listing = |index: usize| {
            let (listers, stop) = (Arc::clone(&listers), Arc::clone(&stop));
            std::thread::spawn(move || listers[index].list_until(&stop))
        };
        let listings: Vec<_> = (0..listers.len()).map(start_listing).collect();
        self.install(faults);
        self.recover(|| listers.iter().try_for_each(|lister| lister.has_heads(&self.heads)));
        self.roll_back(in_rollback);
        self.uninstall(in_uninstall);
        stop.store(true, Ordering::Relaxed);
        self.lists += listings.into_iter().map(|listing| listing.join().unwrap()).sum::<usize>();

        for service in &self.services {
            assert_eq!(service.exit_status(), None, "a service ended by itself");
            assert!(!service.log().contains("panicked"), "a service panicked");
        }
        self.namespaces().for_each(clear);
    }

    /// Starts work before each fault.
    fn install(&mut self, faults: &[Fault]) {
        for (turn, fault) in faults.iter().enumerate() {
            if turn > 0 {
                self.release();
            }
            self.subscribe();
            self.inject(*fault);
        }
        self.recover_each(|namespace| checks::installed(namespace, &self.heads));
        self.plans +=
            self.namespaces().map(|namespace| namespace.list("InstallPlan").len()).sum::<usize>();
    }

    fn roll_back(&mut self, fault: Fault) {
        for (namespace, name, package) in
            self.subscriptions().filter(|(.., package)| self.heads[&**package] > 1)
        {
            let version = format!("{}.0.0", self.heads[&*package]);
            namespace.patch(
                "Subscription",
                &name,
                json!({"metadata": {"annotations": {"towline.dev/rollback-from": version}}}),
            );
        }
        self.inject(fault);
        self.recover_each(|namespace| checks::rolled_back(namespace, &self.heads));
    }

    fn uninstall(&mut self, fault: Fault) {
        let (all, crds) = (self.subscriptions().collect::<Vec<_>>(), self.crds());
        for (namespace, name, _) in &all {
            namespace.patch(
                "Subscription",
                name,
                json!({"metadata": {"annotations": {"towline.dev/on-delete": "uninstall"}}}),
            );
        }
        for (namespace, name, _) in &all {
            namespace
                .wait("Subscription", name, |found| found["metadata"]["finalizers"].is_array());
        }
        for (namespace, name, _) in &all {
            namespace.delete("Subscription", name);
        }
        self.inject(fault);
        self.recover_each(checks::uninstalled);
        assert_eq!(self.crds(), crds, "an uninstall has removed a CRD");
    }

    fn recover(&self, check: impl Fn() -> Result<(), String>) {
        let deadline = Instant::now() + RECOVERY;
        while let Err(flaw) = check() {
            assert!(Instant::now() < deadline, "round {}: {flaw}", self.rounds);
            sleep(Duration::from_millis(300));
        }
    }

    fn recover_each(&self, check: impl Fn(&Namespace) -> Result<(), String>) {
        let check = |namespace: &Namespace| {
            check(namespace).map_err(|flaw| format!("{}: {flaw}", namespace.name))
        };
        self.recover(|| self.namespaces().try_for_each(check));
    }

    /// Each Subscription's namespace, name and package.
    fn subscriptions(&self) -> impl Iterator<Item = (&Namespace, String, String)> {
        self.namespaces().flat_map(|namespace| {
            let describe = move |found: Value| {
                (
                    namespace,
                    text(&found, "/metadata/name").to_owned(),
                    text(&found, "/spec/name").to_owned(),
                )
            };
            namespace.list("Subscription").into_iter().map(describe)
        })
    }

    fn crds(&self) -> usize {
        self.sites.iter().map(|site| site.plane.list("CustomResourceDefinition").len()).sum()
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

    /// Strikes a moment from now, when the work that was just asked for is under way.
    fn inject(&mut self, fault: Fault) {
        sleep(Duration::from_millis(self.rng.u64(..400)));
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
}

/// Removes what the garbage collector would, which does not run here.
fn clear(namespace: &Namespace) {
    for kind in ["InstallPlan", "Deployment", "ConfigMap", "ServiceAccount", "Role", "RoleBinding"]
    {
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
fn catalog(heads: &Heads) -> Catalog {
    let versions = |(package, head): (&&str, &u32)| {
        let kept = head.saturating_sub(10).max(1)..=*head;
        kept.map(|major| bundle(package, major)).collect::<Vec<_>>()
    };
    Catalog::of(&heads.iter().flat_map(versions).collect::<Vec<_>>())
}
