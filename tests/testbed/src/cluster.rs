//! A whole guest cluster, and one test's namespace in it.

use std::ops::Deref;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;

use serde_json::{Value, json};

use crate::api::{items, summary};
use crate::{Api, Catalog, CatalogServer, ControlPlane, Proxy, Towline, text};

/// The cluster that most tests share, with Kubernetes' controllers. Stay in your own namespaces,
/// put no catalog in `olm`, make no OperatorGroup for all namespaces, and stop none of its processes.
pub fn shared() -> &'static Cluster {
    static SHARED: LazyLock<Cluster> =
        LazyLock::new(|| Cluster::on(ControlPlane::start().with_controllers(), |_| {}));
    &SHARED
}

/// A control plane, and `towline run --run-operators` behind a SOCKS5 proxy. It
/// dereferences to its [`ControlPlane`].
pub struct Cluster {
    /// The program under test.
    pub towline: Towline,
    /// Its `GRPC_PROXY`.
    pub proxy: Arc<Proxy>,
    plane: ControlPlane,
}

impl Cluster {
    /// Starts one without Kubernetes' controllers, so nothing is garbage-collected.
    pub fn start() -> Self {
        Self::on(ControlPlane::start(), |_| {})
    }

    /// Starts one on `plane`, after `configure` has added to the command `towline run`.
    pub fn on(plane: ControlPlane, configure: impl FnOnce(&mut Command)) -> Self {
        let proxy = Arc::new(Proxy::socks5());
        let towline = Towline::run_with(&plane, |run| configure(run.env("GRPC_PROXY", &proxy.url)));
        Self { towline, proxy, plane }
    }

    /// A new namespace, with an OperatorGroup `group` that targets it.
    pub fn namespace(&self, label: &str) -> Namespace {
        let namespace = self.empty_namespace(label);
        namespace.operator_group(json!({"targetNamespaces": [namespace.name]}));
        namespace
    }

    /// A new namespace with nothing in it.
    pub fn empty_namespace(&self, label: &str) -> Namespace {
        static NEXT: AtomicU32 = AtomicU32::new(100);
        let name = format!("{label}-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let mut namespace = Namespace::empty(&self.plane, &name).behind(&self.proxy);
        namespace.log = Some(self.towline.log_path().into());
        namespace
    }
}

impl Deref for Cluster {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

/// One namespace, with shorthands for OLM's kinds. It dereferences to an [`Api`] within it, and
/// shows its objects if the test fails.
pub struct Namespace {
    /// Its name.
    pub name: String,
    api: Api,
    proxy: Option<Arc<Proxy>>,
    log: Option<std::path::PathBuf>,
}

impl Namespace {
    /// Creates it on any cluster, with an OperatorGroup `group` that targets it.
    pub fn new(api: &Api, name: &str) -> Self {
        let namespace = Self::empty(api, name);
        namespace.operator_group(json!({"targetNamespaces": [name]}));
        namespace
    }

    /// Creates it on any cluster, with nothing in it.
    pub fn empty(api: &Api, name: &str) -> Self {
        Self { name: name.into(), api: api.create_namespace(name), proxy: None, log: None }
    }

    /// Gives the catalogs that it [`serve`](Self::serve)s names that only `proxy` resolves.
    pub fn behind(mut self, proxy: &Arc<Proxy>) -> Self {
        self.proxy = Some(Arc::clone(proxy));
        self
    }

    /// Applies the OperatorGroup `group`.
    #[track_caller]
    pub fn operator_group(&self, spec: Value) -> Value {
        self.apply(olm("v1", "OperatorGroup", "group", spec))
    }

    /// Applies a CatalogSource.
    #[track_caller]
    pub fn catalog_source(&self, name: &str, spec: Value) -> Value {
        self.apply(olm("v1alpha1", "CatalogSource", name, spec))
    }

    /// Serves `catalog` as the CatalogSource `catalog`. Keep the server for as long as you need it.
    #[must_use = "dropping the server stops it"]
    pub fn serve(&self, catalog: &Catalog) -> CatalogServer {
        self.serve_as("catalog", catalog)
    }

    /// Serves `catalog` as the CatalogSource `name`; behind a proxy, at `<name>.<namespace>.svc`.
    #[must_use = "dropping the server stops it"]
    pub fn serve_as(&self, name: &str, catalog: &Catalog) -> CatalogServer {
        let server = catalog.serve();
        let address = match &self.proxy {
            Some(proxy) => proxy.expose(&format!("{name}.{}.svc", self.name), server.address),
            None => server.address.to_string(),
        };
        self.catalog_source(name, json!({"sourceType": "grpc", "address": address}));
        server
    }

    /// Subscribes to `package` from the CatalogSource `catalog`, under the package's name.
    #[track_caller]
    pub fn subscribe(&self, package: &str) -> Value {
        self.subscribe_with(package, json!({}))
    }

    /// Like [`subscribe`](Self::subscribe), with more fields in the spec, or other values for them.
    #[track_caller]
    pub fn subscribe_with(&self, package: &str, spec: Value) -> Value {
        self.apply(self.subscription(package, spec))
    }

    /// The object that [`subscribe_with`](Self::subscribe_with) applies.
    pub fn subscription(&self, package: &str, mut spec: Value) -> Value {
        let defaults = [("name", package), ("source", "catalog"), ("sourceNamespace", &self.name)];
        for (key, value) in defaults {
            if spec[key].is_null() {
                spec[key] = value.into();
            }
        }
        olm("v1alpha1", "Subscription", package, spec)
    }

    /// Waits for a CatalogSource's `lastObservedState`, such as `READY`.
    #[track_caller]
    pub fn wait_catalog(&self, name: &str, state: &str) -> Value {
        self.wait_field("CatalogSource", name, "/status/connectionState/lastObservedState", state)
    }

    /// Waits for an InstallPlan that names `csv` to be in `phase`, and returns it.
    #[track_caller]
    pub fn wait_plan(&self, csv: &str, phase: &str) -> Value {
        let path = self.path("InstallPlan", "");
        crate::eventually(&format!("a plan for {csv} in phase {phase}"), || {
            let plans = self.try_get(&path).ok()?;
            let wanted = |plan: &&Value| {
                items(&plan["spec"]["clusterServiceVersionNames"]).contains(&csv.into())
                    && plan["status"]["phase"] == phase
            };
            items(&plans["items"]).iter().find(wanted).cloned()
        })
    }

    /// Approves an InstallPlan.
    #[track_caller]
    pub fn approve(&self, plan: &Value) {
        self.patch(
            "InstallPlan",
            text(plan, "/metadata/name"),
            json!({"spec": {"approved": true}}),
        );
    }

    /// Waits until `csv` has succeeded and is the Subscription's `installedCSV`, which it returns.
    #[track_caller]
    pub fn wait_installed(&self, subscription: &str, csv: &str) -> Value {
        self.wait_field("ClusterServiceVersion", csv, "/status/phase", "Succeeded");
        self.wait_field("Subscription", subscription, "/status/installedCSV", csv)
    }
}

impl Deref for Namespace {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        for plural in ["catalogsources", "subscriptions", "installplans", "clusterserviceversions"]
        {
            let path = format!("/apis/operators.coreos.com/v1alpha1/namespaces/{}", self.name);
            let list = self.try_get(&format!("{path}/{plural}")).unwrap_or_default();
            for object in items(&list["items"]) {
                let name = text(object, "/metadata/name");
                eprintln!("--- {plural}/{name}: {}", summary(&object["status"]));
            }
        }
        if let Some(log) = &self.log {
            crate::process::show_log(log, &self.name);
        }
    }
}

fn olm(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let api_version = format!("operators.coreos.com/{version}");
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    object["spec"] = spec;
    object
}
