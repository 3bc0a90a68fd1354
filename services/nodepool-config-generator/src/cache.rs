//! Caches the objects of the management cluster that pools depend on.
//!
//! Objects are cut down as they arrive. Of most Secrets nothing is kept, and of most ConfigMaps only the name. Those two
//! kinds are watched by namespace, so that this service needs no right to them elsewhere.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;
use parking_lot::Mutex;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{Notify, watch};
use tokio_util::sync::DropGuard;
use towline_controller::{Observer, Reads, Scope, Tracked, UNTRACKED, Watch};
use towline_fleet::ManagedCluster;
use towline_node_config::{Kind, Name, Object, Objects};

use crate::api::{Reader, SECRET_TYPES};

const BY_NAMESPACE: [Kind; 2] = [Kind::Secret, Kind::ConfigMap];
/// Changes within this time are handled together, since each one walks all pools.
const BATCH: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct ObjectCache {
    /// A scope is the name of a pool.
    pub(crate) objects: Arc<Tracked<Objects, Name>>,
    /// The kinds that have been listed in the whole cluster, and whether each is served.
    listed: watch::Sender<HashMap<Kind, bool>>,
    /// For each namespace that matters, the kinds that have yet to be listed there. A scope is a namespace.
    awaited: Tracked<HashMap<String, HashSet<Kind>>, String>,
    namespaces_changed: Notify,
}

impl ObjectCache {
    /// Whether the cluster has NodePools at all; `None` until that is known.
    pub(crate) fn has_node_pools(&self) -> Option<bool> {
        self.listed.borrow().get(&Kind::NodePool).copied()
    }

    /// Whether every kind that is watched in the whole cluster has been listed. Until then an absent object means nothing.
    pub(crate) fn is_complete(&self) -> bool {
        self.listed.borrow().len() == Kind::ALL.len() - BY_NAMESPACE.len()
    }

    /// Whether the Secrets and ConfigMaps of a namespace are known.
    pub(crate) fn has_listed(&self, read: &Reads, namespace: String) -> bool {
        self.awaited.pick_in(read, &namespace.clone(), move |awaited| {
            awaited.get(&namespace).is_some_and(HashSet::is_empty)
        })
    }

    pub(crate) async fn until(&self, reached: impl Fn(&Self) -> bool) {
        let mut changes = self.listed.subscribe();
        while !reached(self) && changes.changed().await.is_ok() {}
    }

    /// Watches one kind, in one namespace or in all, until the result is dropped.
    pub(crate) fn follow(
        self: &Arc<Self>,
        guest: &ManagedCluster,
        reader: &Reader,
        kind: Kind,
        namespace: Option<&str>,
    ) -> DropGuard {
        let watch = Watch::<kube::api::DynamicObject>::of(reader.resource(kind));
        let watch = match (kind.singleton(), namespace) {
            (Some(only), _) => watch.namespace(only.namespace).name(&only.name),
            (None, Some(namespace)) => watch.namespace(namespace),
            (None, None) => watch,
        };
        let watch = if kind == Kind::Secret { watch.fields(SECRET_TYPES) } else { watch };
        let (cache, namespace) = (Arc::clone(self), namespace.map(str::to_owned));
        guest.informers.follow(
            &watch,
            Arc::new(KindObserver { cache, kind, namespace, seen: Mutex::default() }),
        )
    }

    /// Watches every kind but NodePools, until this future is dropped.
    pub(crate) async fn follow_inputs(self: &Arc<Self>, guest: &ManagedCluster, reader: &Reader) {
        let others = Kind::ALL
            .into_iter()
            .filter(|kind| *kind != Kind::NodePool && !BY_NAMESPACE.contains(kind));
        let _watches: Vec<_> = others.map(|kind| self.follow(guest, reader, kind, None)).collect();
        let existing = guest.watch(Watch::<PartialObjectMeta<Namespace>>::all().metadata_keys(&[]));
        existing.ready().await;
        let is_active = |namespace: &PartialObjectMeta<Namespace>| {
            namespace.metadata.deletion_timestamp.is_none().then_some(())
        };
        // A namespace that is absent or terminating has no watches, since no right can be granted in it. It counts as empty.
        let mut watches: HashMap<String, Option<[DropGuard; 2]>> = HashMap::new();
        loop {
            let (mut changes, wanted) = (existing.changes(), self.objects.untracked().namespaces());
            let exists = |namespace: &str| {
                !existing.pick(UNTRACKED, Scope::Object("", namespace), is_active).is_empty()
            };
            let is_obsolete = |namespace: &String, watches: &mut Option<_>| {
                !wanted.contains(namespace) || watches.is_some() != exists(namespace)
            };
            for (namespace, watches) in watches.extract_if(is_obsolete) {
                drop(watches);
                self.forget(&namespace);
            }
            for namespace in wanted {
                watches.entry(namespace).or_insert_with_key(|namespace| {
                    let exists = exists(namespace);
                    self.awaited.update_in(None, |awaited| {
                        awaited.insert(
                            namespace.clone(),
                            BY_NAMESPACE.into_iter().filter(|_| exists).collect(),
                        );
                        [namespace.clone()]
                    });
                    exists.then(|| {
                        BY_NAMESPACE.map(|kind| self.follow(guest, reader, kind, Some(namespace)))
                    })
                });
            }
            tokio::select! {
                () = self.namespaces_changed.notified() => {}
                _ = changes.changed() => {}
            }
            tokio::time::sleep(BATCH).await;
        }
    }

    fn forget(&self, namespace: &str) {
        self.awaited.update_in(None, |awaited| {
            awaited.remove_entry(namespace).map(|(namespace, _)| namespace)
        });
        for kind in BY_NAMESPACE {
            self.objects
                .update_in(None, |objects| objects.retain(kind, Some(namespace), &HashSet::new()));
        }
    }
}

struct KindObserver {
    cache: Arc<ObjectCache>,
    kind: Kind,
    namespace: Option<String>,
    /// The names that the list in progress has returned so far.
    seen: Mutex<Option<HashSet<Name>>>,
}

impl KindObserver {
    fn announce(&self) {
        if matches!(self.kind, Kind::NodePool | Kind::HostedCluster) {
            self.cache.namespaces_changed.notify_one();
        }
    }
}

impl Observer for KindObserver {
    fn begin_list(&self) {
        *self.seen.lock() = Some(HashSet::new());
    }

    fn put(&self, json: &RawValue, deleted: bool) {
        let object: Value = serde_json::from_str(json.get()).unwrap_or_default();
        let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
        let name = Name::new(field("namespace"), field("name"));
        if let Some(seen) = &mut *self.seen.lock() {
            seen.insert(name.clone());
        }
        match (!deleted).then(|| Object::read(self.kind, object, "")) {
            Some(Ok(object)) => {
                self.cache.objects.update_in(None, |objects| objects.insert(object))
            }
            unusable => {
                if let Some(Err(error)) = unusable {
                    tracing::warn!(%error, "an object cannot be read, and counts as absent");
                }
                self.cache.objects.update_in(None, |objects| objects.remove(self.kind, &name));
            }
        }
        self.announce();
    }

    fn end_list(&self, served: bool) {
        let Self { cache, kind, namespace, .. } = self;
        let seen = self.seen.lock().take().unwrap_or_default();
        cache.objects.update_in(None, |objects| objects.retain(*kind, namespace.as_deref(), &seen));
        match namespace {
            None => cache.listed.send_modify(|listed| _ = listed.insert(*kind, served)),
            Some(namespace) => cache.awaited.update_in(None, |awaited| {
                awaited.get_mut(namespace)?.remove(kind).then(|| namespace.clone())
            }),
        }
        self.announce();
    }
}
