//! Watches that exist only while a plan waits, and end its backoff when its cause may have gone.
//!
//! They only save time: the backoff retries whatever a trigger misses.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kube::api::{DynamicObject, PartialObjectMeta};
use parking_lot::Mutex;
use towline_controller::{Queue, Store, Watch};
use towline_fleet::ManagedCluster;

use super::Key;
use super::api::resource;

/// A guest's connection has room for about a hundred watches in all.
const MAX_WATCHES: usize = 32;
const CRDS: &str = "customresourcedefinitions";

type Metadata = PartialObjectMeta<DynamicObject>;

/// Objects whose change is worth a new attempt.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct RetryTrigger {
    api_version: String,
    plural: String,
    namespace: Option<String>,
    name: Option<String>,
}

struct Watched {
    watch: Store<Metadata>,
    plans: HashSet<Key>,
}

#[derive(Default)]
struct State {
    watched: HashMap<RetryTrigger, Watched>,
    fired: HashMap<Key, u64>,
}

pub(super) struct RetryTriggers {
    guest: Arc<ManagedCluster>,
    queue: Queue<Key>,
    state: Arc<Mutex<State>>,
}

impl RetryTrigger {
    pub(super) fn object(
        api_version: &str,
        plural: &str,
        namespace: Option<&str>,
        name: &str,
    ) -> Self {
        Self { name: Some(name.to_owned()), ..Self::all(api_version, plural, namespace) }
    }

    pub(super) fn crd(name: &str) -> Self {
        Self::object("apiextensions.k8s.io/v1", CRDS, None, name)
    }

    /// Everything that can give an account in `namespace` a right.
    pub(super) fn grants(namespace: &str) -> [Self; 4] {
        let here = Some(namespace);
        [
            ("rolebindings", here),
            ("roles", here),
            ("clusterrolebindings", None),
            ("clusterroles", None),
        ]
        .map(|(plural, namespace)| Self::all("rbac.authorization.k8s.io/v1", plural, namespace))
    }

    fn watch(&self) -> Watch<Metadata> {
        let mut watch = Watch::of(resource(&self.api_version, &self.plural));
        if let Some(namespace) = &self.namespace {
            watch = watch.namespace(namespace);
        }
        if let Some(name) = &self.name { watch.name(name) } else { watch }
    }

    fn all(api_version: &str, plural: &str, namespace: Option<&str>) -> Self {
        let namespace = namespace.map(str::to_owned);
        Self { api_version: api_version.into(), plural: plural.into(), namespace, name: None }
    }
}

impl RetryTriggers {
    pub(super) fn new(guest: Arc<ManagedCluster>, queue: Queue<Key>) -> Self {
        Self { guest, queue, state: Arc::default() }
    }

    /// How often the plan's triggers have fired.
    pub(super) fn fired(&self, key: &Key) -> u64 {
        self.state.lock().fired.get(key).copied().unwrap_or_default()
    }

    /// Replaces the plan's triggers.
    pub(super) fn set(&self, key: &Key, triggers: &[RetryTrigger]) {
        let mut state = self.state.lock();
        let (watched, mut new) = (&mut state.watched, Vec::new());
        watched.retain(|trigger, watched| {
            watched.plans.remove(key);
            !watched.plans.is_empty() || triggers.contains(trigger)
        });
        for trigger in triggers {
            if watched.len() < MAX_WATCHES || watched.contains_key(trigger) {
                let watched = watched.entry(trigger.clone()).or_insert_with(|| {
                    let watch = self.guest.watch(trigger.watch());
                    new.push((trigger.clone(), watch.clone()));
                    Watched { watch, plans: HashSet::new() }
                });
                watched.plans.insert(key.clone());
            }
        }
        // The callback takes the lock, and may be called at once.
        drop(state);
        for (trigger, watch) in new {
            self.listen(trigger, &watch);
        }
    }

    pub(super) fn forget(&self, key: &Key) {
        self.set(key, &[]);
        self.state.lock().fired.remove(key);
    }

    fn listen(&self, trigger: RetryTrigger, store: &Store<Metadata>) {
        let (state, queue) = (Arc::downgrade(&self.state), self.queue.clone());
        store.on_transition(move |old, new| {
            let generations =
                old.zip(new).map(|(old, new)| (old.metadata.generation, new.metadata.generation));
            // Of all statuses only a CRD's matters, for its stored versions.
            let status_only = generations.is_some_and(|(old, new)| old.is_some() && old == new)
                && trigger.plural != CRDS;
            let Some(state) = state.upgrade().filter(|_| !status_only) else { return };
            let State { watched, fired } = &mut *state.lock();
            // The objects of the first list are no news.
            let watched = watched.get(&trigger).filter(|watched| watched.watch.served());
            for key in watched.into_iter().flat_map(|watched| &watched.plans) {
                *fired.entry(key.clone()).or_default() += 1;
                queue.notify(key.clone());
            }
        });
    }
}
