//! The mirrors and signature policies that HyperShift's NodePools give to their nodes.
//!
//! They are in ConfigMaps of the management cluster, and the guest's API never shows them. A pod may run in any pool,
//! so a guest's pulls get the settings of all its pools together.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PartialObjectMeta;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::{Notify, watch};
use towline_budget::spawn_blocking;
use towline_controller::{Failure, ObjectKey, Observer, Reads, Store, Tracked, UNTRACKED, Watch};
use towline_documents::{Budget, Limits};
use towline_fleet::ManagedCluster;
use towline_kube_types::hypershift::{NodePool, control_plane_namespace};
use towline_oci::{MirrorRule, SignatureRule};

use super::openshift::{mirror_rules, signature_rule, text};

const POLICY_KIND: &str = "ClusterImagePolicy";
const MIRROR_KINDS: [&str; 2] = ["ImageDigestMirrorSet", "ImageContentSourcePolicy"];
const READS_AT_ONCE: usize = 16;
const LIMITS: Limits = Limits::small(32);
const RETRY: Duration = Duration::from_secs(5);

/// What some ConfigMaps say about pulls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct PoolSettings {
    pub(super) mirrors: Vec<MirrorRule>,
    pub(super) signatures: Vec<SignatureRule>,
    /// Why a signature policy may be missing from these. Nothing may be pulled meanwhile.
    pub(super) unreadable: Option<String>,
}

impl PoolSettings {
    /// Reads the documents under a ConfigMap's key `config`.
    fn parse(name: &ObjectKey, config: &str) -> Self {
        let mut settings = Self::default();
        let names_policy = config.contains(POLICY_KIND);
        if !names_policy && !MIRROR_KINDS.iter().any(|kind| config.contains(kind)) {
            return settings;
        }
        let documents: Result<Vec<_>, _> = Budget::new(LIMITS).values(config.as_bytes()).collect();
        let documents = documents.unwrap_or_else(|error| {
            settings.unreadable = names_policy.then_some(unreadable(name, error));
            Vec::new()
        });
        for document in &documents {
            let (kind, spec) = (text(&document["kind"]), &document["spec"]);
            if kind == POLICY_KIND {
                let policy = text(&document["metadata"]["name"]);
                let origin =
                    format!("{POLICY_KIND} {policy:.253} in a NodePool's ConfigMap {name}");
                settings.signatures.push(signature_rule(origin, false, spec));
            } else if MIRROR_KINDS.contains(&kind) {
                settings.mirrors.extend(mirror_rules(spec));
            }
        }
        settings
    }

    fn add(&mut self, other: &Self) {
        self.mirrors.extend_from_slice(&other.mirrors);
        self.signatures.extend_from_slice(&other.signatures);
        self.unreadable = self.unreadable.take().or_else(|| other.unreadable.clone());
    }
}

/// The settings of every hosted cluster, by the namespace of its control plane, which is that of its Guest.
pub(super) struct NodePools(Tracked<Option<HashMap<String, Arc<PoolSettings>>>>);

impl NodePools {
    /// Outside a fleet there is no management cluster to read.
    pub(super) fn new(fleet: bool) -> Self {
        Self(Tracked::new((!fleet).then(HashMap::new)))
    }

    /// Waits until the management cluster has been read once.
    pub(super) async fn ready(&self, read: &Reads) {
        let mut changes = self.0.changes();
        while !self.0.pick(read, Option::is_some) && changes.changed().await.is_ok() {}
    }

    /// The settings for the guest with this id.
    pub(super) fn of(&self, read: &Reads, guest: &str) -> Option<Arc<PoolSettings>> {
        let namespace = guest.split_once('/')?.0.to_owned();
        self.0.pick(read, move |all| all.as_ref()?.get(&namespace).cloned())
    }

    /// Notifies `changed` whenever the settings for this guest change. It runs until it is dropped.
    pub(super) async fn announce(&self, guest: &str, changed: &watch::Sender<()>) {
        let (mut updates, mut known) = (self.0.changes(), self.of(UNTRACKED, guest));
        while updates.changed().await.is_ok() {
            let current = self.of(UNTRACKED, guest);
            if current != known {
                known = current;
                changed.send_replace(());
            }
        }
    }

    /// Keeps the settings current. It runs until it is dropped, and the last settings then stay.
    pub(super) async fn follow(&self, management: &ManagedCluster) {
        let pools = management.watch(Watch::all().shape(|pool: &mut NodePool| {
            (pool.metadata.annotations, pool.metadata.labels, pool.status) = (None, None, None);
            !pool.spec.config.is_empty()
        }));
        let edits = Arc::new(Edits::default());
        let pools_changed = Arc::clone(&edits);
        pools.on_transition(move |old, new| {
            if old.map(|pool| &pool.spec) != new.map(|pool| &pool.spec) {
                pools_changed.wake.notify_one();
            }
        });
        pools.ready().await;

        let (mut parsed, mut watches) = (HashMap::new(), HashMap::new());
        loop {
            let users = users_of_config_maps(&pools);
            let namespaces: HashSet<_> = users.keys().map(|name| &name.namespace).collect();
            watches.retain(|namespace, _| namespaces.contains(namespace));
            for namespace in namespaces {
                watches.entry(namespace.clone()).or_insert_with(|| {
                    let watch = Watch::<PartialObjectMeta<ConfigMap>>::all().namespace(namespace);
                    let observer = NamespaceEdits(Arc::clone(&edits), namespace.clone());
                    management.informers.follow(&watch, Arc::new(observer))
                });
            }
            parsed.retain(|name, _| users.contains_key(name));
            let reads = stream::iter(edits.take_due(&users))
                .map(|name| read(management.client.clone(), name.clone()).map(|read| (name, read)))
                .buffer_unordered(READS_AT_ONCE);
            let mut has_failed = false;
            for (name, outcome) in reads.collect::<Vec<_>>().await {
                match outcome {
                    Ok(settings) => _ = parsed.insert(name, settings),
                    Err(error) => {
                        has_failed = true;
                        edits.current.lock().remove(&name);
                        let unreadable = Some(unreadable(&name, error));
                        parsed
                            .entry(name)
                            .or_insert(PoolSettings { unreadable, ..PoolSettings::default() });
                    }
                }
            }
            self.publish(&users, &parsed);
            tokio::select! {
                () = edits.wake.notified() => {}
                () = tokio::time::sleep(RETRY), if has_failed => {}
            }
        }
    }

    fn publish(&self, users: &Users, parsed: &HashMap<ObjectKey, PoolSettings>) {
        let mut all = HashMap::<String, Arc<PoolSettings>>::new();
        for (name, namespaces) in users {
            let settings = parsed.get(name).filter(|found| **found != PoolSettings::default());
            let Some(settings) = settings else { continue };
            for namespace in namespaces {
                Arc::make_mut(all.entry(namespace.clone()).or_default()).add(settings);
            }
        }
        let all = Some(all);
        if *self.0.untracked() != all {
            self.0.update(|settings| *settings = all);
        }
    }
}

/// For each ConfigMap that a pool names, the control-plane namespaces of the clusters that have such a pool.
type Users = BTreeMap<ObjectKey, HashSet<String>>;

fn users_of_config_maps(pools: &Store<NodePool>) -> Users {
    let mut users = Users::new();
    for pool in pools.list(UNTRACKED) {
        let namespace = pool.namespace().unwrap_or_default();
        let cluster = control_plane_namespace(&namespace, &pool.spec.cluster_name);
        for config in pool.spec.config.iter().filter(|config| !config.name.is_empty()) {
            let name = ObjectKey { namespace: namespace.clone(), name: config.name.clone() };
            users.entry(name).or_default().insert(cluster.clone());
        }
    }
    users
}

/// Logs that a ConfigMap cannot be read, and returns that message.
fn unreadable(name: &ObjectKey, error: impl std::fmt::Display) -> String {
    let message = format!("a NodePool's ConfigMap {name} cannot be read: {error}");
    tracing::warn!(error = message, "pulls cannot follow a NodePool's settings");
    message
}

/// An absent ConfigMap has no settings.
async fn read(client: kube::Client, name: ObjectKey) -> Result<PoolSettings, String> {
    let found = Api::<ConfigMap>::namespaced(client, &name.namespace).get_opt(&name.name).await;
    let found = found.map_err(|error| Failure::from(error).to_string())?;
    let config = found.and_then(|found| found.data?.remove("config")).unwrap_or_default();
    let parsed = spawn_blocking(move || PoolSettings::parse(&name, &config)).await;
    parsed.map_err(|error| error.to_string())
}

/// Tracks which of the pools' ConfigMaps must be read again.
#[derive(Default)]
struct Edits {
    /// The ConfigMaps that have not changed since their read began.
    current: Mutex<HashSet<ObjectKey>>,
    wake: Notify,
}

impl Edits {
    fn take_due(&self, users: &Users) -> Vec<ObjectKey> {
        let mut current = self.current.lock();
        current.retain(|name| users.contains_key(name));
        users.keys().filter(|&name| current.insert(name.clone())).cloned().collect()
    }
}

/// It sees every ConfigMap of one namespace, and stores none.
struct NamespaceEdits(Arc<Edits>, String);

impl Observer for NamespaceEdits {
    fn put(&self, object: &RawValue, _deleted: bool) {
        let object = serde_json::from_str::<PartialObjectMeta<ConfigMap>>(object.get());
        if object.is_ok_and(|object| self.0.current.lock().remove(&ObjectKey::of(&object.metadata)))
        {
            self.0.wake.notify_one();
        }
    }

    /// A deletion may have been missed before the list.
    fn end_list(&self, _served: bool) {
        self.0.current.lock().retain(|name| name.namespace != self.1);
        self.0.wake.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_policy_that_cannot_be_read_stops_pulls() {
        let mirrors = "kind: ImageDigestMirrorSet\nspec: {imageDigestMirrors: [{source: a.test, mirrors: [b.test]}]}\n";
        let older = "kind: ImageContentSourcePolicy\nspec: {repositoryDigestMirrors: [{source: a.test, mirrors: [c.test]}]}\n";
        let policy = "kind: ClusterImagePolicy\nspec: {scopes: [a.test]}\n";
        for (config, expected) in [
            (
                format!("{mirrors}---\nkind: MachineConfig\n---\n{policy}---\n{older}"),
                (2, 1, false),
            ),
            ("kind: MachineConfig\nspec: [".to_owned(), (0, 0, false)),
            (format!("{mirrors}status: ["), (0, 0, false)),
            (format!("{policy}status: ["), (0, 0, true)),
        ] {
            let name = ObjectKey { namespace: "clusters".into(), name: "config".into() };
            let PoolSettings { mirrors, signatures, unreadable } =
                PoolSettings::parse(&name, &config);
            assert_eq!(
                (mirrors.len(), signatures.len(), unreadable.is_some()),
                expected,
                "{config}"
            );
        }
    }
}
