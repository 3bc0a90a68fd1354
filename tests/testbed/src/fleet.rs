//! A management cluster and three guests, each with an API server and a proxy of its own.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;

use serde_json::{Value, json};

use crate::api::{items, summary};
use crate::{Api, ControlPlane, Identity, MutualTls, Namespace, Process, Proxy, Towline, text};

/// One guest's servers.
pub struct GuestCluster {
    /// Its control plane, with OLM's CRDs.
    pub plane: ControlPlane,
    /// The proxy that knows its private names.
    pub proxy: Arc<Proxy>,
    url: String,
    front: Option<(Identity, Process)>,
}

struct Servers {
    management: ControlPlane,
    guests: [GuestCluster; 3],
}

static SERVERS: LazyLock<Servers> = LazyLock::new(|| {
    let guest = |proxy: Proxy, url: Option<String>, front| {
        let plane = ControlPlane::start();
        let url = url.unwrap_or_else(|| proxy.url.clone());
        GuestCluster { plane, proxy: Arc::new(proxy), url, front }
    };
    let MutualTls { url, client, haproxy, proxy, .. } = Proxy::connect().behind_mutual_tls();
    thread::scope(|scope| {
        let guests = [
            scope.spawn(|| guest(Proxy::socks5(), None, None)),
            scope.spawn(|| guest(proxy, Some(url), Some((client, haproxy)))),
            scope.spawn(|| {
                guest(Proxy::socks5_with_password("tenant", "tunnelpassword"), None, None)
            }),
        ];
        let management = ControlPlane::bare();
        management.install_towline_crds();
        Servers { management, guests: guests.map(|guest| guest.join().expect("start a guest")) }
    })
});

/// One test's turn with the fleet's servers. When it ends, its Guests, policies, catalogs and
/// operators are deleted. Declare it before the processes that use it, so that they end first.
pub struct Fleet {
    /// The management cluster, with Towline's CRDs.
    pub management: &'static ControlPlane,
    /// Behind SOCKS5, CONNECT over mutual TLS, and SOCKS5 with a password.
    pub guests: &'static [GuestCluster; 3],
    /// A new namespace in the management cluster, for the Leases and the Guests.
    pub name: String,
    /// The management cluster, within that namespace.
    pub home: Api,
    _turn: MutexGuard<'static, ()>,
}

impl Fleet {
    /// Waits until no other test uses the fleet's servers.
    pub fn take(label: &str) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        static NEXT: AtomicU32 = AtomicU32::new(100);
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let name = format!("{label}-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let Servers { management, guests } = &*SERVERS;
        Self { home: management.create_namespace(&name), management, guests, name, _turn: turn }
    }

    /// Adds the flags that make a command serve this fleet.
    pub fn flags(&self, command: &mut Command) {
        command.args(["--fleet", "--namespace", &self.name]);
    }

    /// Starts `towline run --fleet`.
    pub fn run(&self) -> Towline {
        Towline::run_with(self.management, |command| self.flags(command))
    }

    /// Makes a Guest called `name` for one of the [`guests`](Self::guests), and its Secrets. `edit`
    /// may change the object first. Towline is the user `towline` there, and runs the operators.
    pub fn add_guest(&self, index: usize, name: &str, edit: impl FnOnce(&mut Value)) -> Value {
        let GuestCluster { plane, url, front, .. } = &self.guests[index];
        self.kubeconfig(
            name,
            &plane.kubeconfig_text("towline", &format!("https://{}", plane.address)),
        );
        let mut guest = json!({
            "apiVersion": "towline.dev/v1alpha1", "kind": "Guest", "metadata": {"name": name},
            "spec": {"kubeconfigSecretRef": {"name": name, "key": "kubeconfig"}, "proxy": {"url": url}, "runOperators": true},
        });
        if let Some((client, _)) = front {
            let ca =
                std::fs::read_to_string(client.dir.join("ca.crt")).expect("read the proxy's CA");
            let secret = format!("{name}-tunnel");
            self.secret(
                &secret,
                json!({"tls.crt": client.cert, "tls.key": client.key, "ca.crt": ca}),
            );
            guest["spec"]["proxy"]["tlsSecretRef"] = json!({"name": secret});
        }
        if let Some((login, address)) = url.split_once('@') {
            let (user, password) =
                login.trim_start_matches("socks5://").split_once(':').expect("a login");
            let secret = format!("{name}-login");
            self.secret(&secret, json!({"username": user, "password": password}));
            guest["spec"]["proxy"] = json!({"url": format!("socks5://{address}"), "credentialsSecretRef": {"name": secret}});
        }
        edit(&mut guest);
        self.home.apply(guest)
    }

    /// Writes the kubeconfig Secret of the Guest `name`.
    pub fn kubeconfig(&self, name: &str, text: &str) {
        self.secret(name, json!({"kubeconfig": text}));
    }

    /// This turn's namespace in a guest, with an OperatorGroup, and catalogs behind that guest's proxy.
    pub fn namespace(&self, index: usize) -> Namespace {
        let guest = &self.guests[index];
        Namespace::new(&guest.plane, &self.name).behind(&guest.proxy)
    }

    fn secret(&self, name: &str, data: Value) {
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}});
        secret["stringData"] = data;
        self.home.apply(secret);
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        delete_all(
            self.management,
            "towline.dev/v1alpha1",
            &["guests", "fleetsubscriptions", "upgradepolicies"],
        );
        for guest in self.guests {
            guest.plane.apiserver.thaw();
            guest.plane.remove_operators();
            // One that stands for OLM would make every later test's Towline only observe.
            delete_all(&guest.plane, "apps/v1", &["deployments"]);
        }
    }
}

impl Api {
    /// Deletes the catalogs and operators of every namespace, with no need for a running Towline.
    pub fn remove_operators(&self) {
        let plurals = ["subscriptions", "installplans", "catalogsources", "clusterserviceversions"];
        delete_all(self, "operators.coreos.com/v1alpha1", &plurals);
        delete_all(self, "operators.coreos.com/v1", &["operatorgroups"]);
    }
}

fn delete_all(api: &Api, version: &str, plurals: &[&str]) {
    for plural in plurals {
        let list = api.try_get(&format!("/apis/{version}/{plural}")).unwrap_or_default();
        for object in items(&list["items"]) {
            let name = text(object, "/metadata/name");
            if thread::panicking() && version.starts_with("towline") {
                eprintln!("--- {plural}/{name}: {}", summary(&object["status"]));
            }
            let beside = api.within(text(object, "/metadata/namespace"));
            let kind = text(&list, "/kind").trim_end_matches("List");
            beside.delete(kind, name);
            if kind == "ClusterServiceVersion"
                || object["metadata"]["finalizers"].is_array() && kind == "Subscription"
            {
                // A Towline that still runs may finish the deletion first.
                let (path, change) =
                    (beside.path(kind, name), json!({"metadata": {"finalizers": null}}));
                if let Err(refusal) =
                    beside.request("PATCH", &path, "application/merge-patch+json", &change)
                {
                    assert_eq!(refusal.code, 404, "{}", refusal.message);
                }
            }
        }
    }
}
