//! Gives the other services their rights to Secrets and ConfigMaps, in only the namespaces where they need them.
//!
//! The chart makes the ClusterRoles, lets the gate bind no others, and has an admission policy that fixes the subjects.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::{ClusterRole, RoleBinding};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::core::{ObjectMeta, PartialObjectMeta};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use towline_controller::{
    Controller, Failure, Keys, ObjectKey, Outcome, Owner, Precondition, Reads, Scope, Store,
    Tracked, Watch,
};
use towline_fleet::ManagedCluster;
use towline_kube_types::hypershift::control_plane_namespace;
use towline_kube_types::v1alpha1::Guest;

const RBAC: &str = "rbac.authorization.k8s.io";
/// The label of the bindings. Its value is the release's namespace.
const LABEL: &str = "towline.dev/bound-for";

/// The Helm release that the roles and accounts belong to.
#[derive(Clone)]
pub(crate) struct Release {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) fleet: bool,
}

/// What a namespace is used for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Use {
    Guests,
    /// It has NodePools or HostedClusters.
    Pools,
    ControlPlane,
}

/// For each namespace, its uses and the UIDs of the objects that give rise to them. A scope is a namespace.
type Uses = HashMap<String, HashSet<(Use, String)>>;

struct RoleBindings {
    release: Release,
    uses: Arc<Tracked<Uses, String>>,
    namespaces: Store<PartialObjectMeta<Namespace>>,
    bindings: Store<RoleBinding>,
    /// The gate's own ClusterRole. It owns the bindings, so that they go when the release is uninstalled.
    owner: Store<PartialObjectMeta<ClusterRole>>,
}

pub(crate) async fn run(management: Arc<ManagedCluster>, release: Release) {
    if management.observing() {
        return;
    }
    let uses = Arc::new(Tracked::default());
    let hypershift = |kind| {
        let kind = GroupVersionKind::gvk("hypershift.openshift.io", "v1beta1", kind);
        let only_cluster_name = |object: &mut DynamicObject| {
            object.data = object.data["spec"]["clusterName"].take();
            true
        };
        management.watch(
            Watch::of(ApiResource::from_gvk(&kind)).metadata_keys(&[]).shape(only_cluster_name),
        )
    };
    let hosted = ["NodePool", "HostedCluster"].map(hypershift);
    for store in &hosted {
        index(store, &uses, |object| {
            let cluster = object.data.as_str().map_or_else(|| object.name_any(), str::to_owned);
            let namespace = object.namespace().unwrap_or_default();
            vec![
                (control_plane_namespace(&namespace, &cluster), Use::ControlPlane),
                (namespace, Use::Pools),
            ]
        });
    }
    let guests = release
        .fleet
        .then(|| management.watch(Watch::<PartialObjectMeta<Guest>>::all().metadata_keys(&[])));
    if let Some(guests) = &guests {
        index(guests, &uses, |guest| vec![(guest.namespace().unwrap_or_default(), Use::Guests)]);
        guests.ready().await;
    }
    let controller = RoleBindings {
        uses,
        namespaces: management.watch(Watch::all().metadata_keys(&[])),
        bindings: management.watch(Watch::all().labels(format!("{LABEL}={}", release.namespace))),
        owner: management.watch(Watch::all().name(&release.role("gate")).metadata_keys(&[])),
        release,
    };
    tokio::join!(
        hosted[0].ready(),
        hosted[1].ready(),
        controller.namespaces.ready(),
        controller.bindings.ready()
    );
    management.run(Arc::new(controller)).await;
}

/// Keeps `uses` current with what `uses_of` gives for each object of a cache.
fn index<K: Resource + 'static>(
    store: &Store<K>,
    uses: &Arc<Tracked<Uses, String>>,
    uses_of: fn(&K) -> Vec<(String, Use)>,
) {
    let uses = Arc::clone(uses);
    store.on_transition(move |old, new| {
        let entries = |object: Option<&K>| {
            let (uid, found) = object
                .map(|object| (object.uid().unwrap_or_default(), uses_of(object)))
                .unwrap_or_default();
            found
                .into_iter()
                .map(move |(namespace, kind)| (namespace, (kind, uid.clone())))
                .collect::<Vec<_>>()
        };
        let (old, new) = (entries(old), entries(new));
        if old == new {
            return;
        }
        uses.update_in(None, |uses| {
            for (namespace, entry) in &old {
                if uses.get_mut(namespace).is_some_and(|all| all.remove(entry) && all.is_empty()) {
                    uses.remove(namespace);
                }
            }
            for (namespace, entry) in &new {
                uses.entry(namespace.clone()).or_default().insert(entry.clone());
            }
            old.iter().chain(&new).map(|(namespace, _)| namespace.clone()).collect::<Vec<_>>()
        });
    });
}

impl Release {
    /// The name of one of the chart's ClusterRoles, which its bindings have too.
    fn role(&self, suffix: &str) -> String {
        format!("{}:{}-{suffix}", self.namespace, self.name)
    }

    /// The bindings that a namespace with these uses needs.
    fn bindings(&self, namespace: &str, uses: &BTreeSet<Use>, owner: &Value) -> Vec<Value> {
        let has = |kind| uses.contains(&kind);
        let roles: [(_, &[_], _); 5] = [
            ("guest-credentials", &["catalog", "executor"], has(Use::Guests)),
            ("guest-events", &["executor"], has(Use::Guests)),
            ("pool-config", &["catalog"], has(Use::Pools) && self.fleet),
            ("pool-inputs", &["nodepool"], has(Use::Pools) || has(Use::ControlPlane)),
            ("pool-secrets", &["nodepool"], has(Use::ControlPlane)),
        ];
        let binding = |(suffix, services, _): (&str, &[&str], bool)| {
            let account = |service| json!({"kind": "ServiceAccount", "namespace": self.namespace, "name": format!("{}-{service}", self.name)});
            json!({
                "apiVersion": format!("{RBAC}/v1"),
                "kind": "RoleBinding",
                "metadata": {
                    "namespace": namespace, "name": self.role(suffix),
                    "labels": {LABEL: self.namespace}, "ownerReferences": [owner],
                },
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": self.role(suffix)},
                "subjects": services.iter().map(account).collect::<Value>(),
            })
        };
        roles.into_iter().filter(|(.., wanted)| *wanted).map(binding).collect()
    }
}

impl Owner for Release {
    fn owns(&self, object: &ObjectMeta) -> bool {
        object.labels.as_ref().and_then(|labels| labels.get(LABEL)) == Some(&self.namespace)
    }

    fn conflict(&self, kind: &str, object: &ObjectKey) -> String {
        format!("{kind} {object} was not made by Towline; delete it")
    }
}

impl Controller for RoleBindings {
    type Key = String;
    /// The bindings that should exist, and those that do.
    type Inputs = (Vec<Value>, Vec<Arc<RoleBinding>>);
    const NAME: &'static str = "rolebindings";

    fn keys(&self, keys: &mut Keys<String>) {
        keys.scopes(&self.uses, |uses| uses.keys().cloned().collect(), HashMap::contains_key);
        keys.map(&self.bindings, |binding| binding.namespace.clone());
    }

    fn inputs(&self, namespace: &String, read: &Reads) -> Option<Self::Inputs> {
        // These two hold the keys of the services and the credentials of the cluster.
        if [&self.release.namespace, "kube-system"].contains(&&**namespace) {
            return None;
        }
        let is_active = |found: &PartialObjectMeta<Namespace>| {
            found.metadata.deletion_timestamp.is_none().then_some(())
        };
        self.namespaces.pick(read, Scope::Object("", namespace), is_active).pop()?;
        let reference = |role: &PartialObjectMeta<ClusterRole>| {
            Some(
                json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "name": role.name_any(), "uid": role.uid()}),
            )
        };
        let (owner, name) =
            (self.owner.pick(read, Scope::All, reference).pop()?, namespace.clone());
        let uses = self.uses.pick_in(read, namespace, move |uses| {
            uses.get(&name).into_iter().flatten().map(|(kind, _)| *kind).collect::<BTreeSet<_>>()
        });
        let wanted = self.release.bindings(namespace, &uses, &owner);
        let live = self.bindings.in_namespace(&read.children(), namespace);
        (!wanted.is_empty() || !live.is_empty()).then_some((wanted, live))
    }

    async fn reconcile(
        &self,
        _: &String,
        (wanted, mut unwanted): Self::Inputs,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        for binding in &wanted {
            unwanted.retain(|live| binding["metadata"]["name"] != live.name_any());
            self.bindings.apply(read, binding, &self.release).await?;
        }
        for binding in unwanted {
            self.bindings.delete(&binding, Precondition::Uid).await?;
        }
        Ok(Outcome::Done)
    }
}
