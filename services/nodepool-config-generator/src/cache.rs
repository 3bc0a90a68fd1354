//! Caches the objects of the management cluster that pools depend on.
//!
//! Objects are cut down as they arrive. Of most Secrets nothing is kept, and of most ConfigMaps only the name.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::watch;
use towline_controller::{Observer, Tracked, Watch};
use towline_fleet::ManagedCluster;
use towline_node_config::{Kind, Name, Object, Objects};

use crate::api::{Reader, SECRET_TYPES};

#[derive(Default)]
pub(crate) struct ObjectCache {
    /// A scope is the name of a pool.
    pub(crate) objects: Arc<Tracked<Objects, Name>>,
    /// The kinds that have been listed, and whether each is served.
    listed: watch::Sender<HashMap<Kind, bool>>,
}

impl ObjectCache {
    /// Whether the cluster has NodePools at all; `None` until that is known.
    pub(crate) fn has_node_pools(&self) -> Option<bool> {
        self.listed.borrow().get(&Kind::NodePool).copied()
    }

    /// Whether every kind has been listed. Until then an absent object means nothing.
    pub(crate) fn is_complete(&self) -> bool {
        self.listed.borrow().len() == Kind::ALL.len()
    }

    pub(crate) async fn until(&self, reached: impl Fn(&Self) -> bool) {
        let mut changes = self.listed.subscribe();
        while !reached(self) && changes.changed().await.is_ok() {}
    }

    /// Watches one kind until the guest is released.
    pub(crate) fn follow(self: &Arc<Self>, guest: &ManagedCluster, reader: &Reader, kind: Kind) {
        let watch = Watch::<kube::api::DynamicObject>::of(reader.resource(kind));
        let watch = match kind.singleton() {
            Some(only) => watch.namespace(only.namespace).name(&only.name),
            None if kind == Kind::Secret => watch.fields(SECRET_TYPES),
            None => watch,
        };
        guest.informers.follow(
            &watch,
            Arc::new(KindObserver { cache: self.clone(), kind, seen: Mutex::default() }),
        );
    }
}

struct KindObserver {
    cache: Arc<ObjectCache>,
    kind: Kind,
    /// The names that the list in progress has returned so far.
    seen: Mutex<Option<HashSet<Name>>>,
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
    }

    fn end_list(&self, served: bool) {
        let seen = self.seen.lock().take().unwrap_or_default();
        self.cache.objects.update_in(None, |objects| objects.retain(self.kind, &seen));
        self.cache.listed.send_modify(|listed| _ = listed.insert(self.kind, served));
    }
}
