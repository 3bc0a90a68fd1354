//! Watches that exist only while a reconcile needs them, for example to end its backoff when its cause may have gone.
//!
//! They only save time: the backoff retries whatever a trigger misses.

use std::sync::Arc;
use std::time::Duration;

use kube::api::{DynamicObject, PartialObjectMeta};
use towline_controller::{Reads, Scope, Store, UNTRACKED, Watch};
use towline_fleet::ManagedCluster;
use towline_weak_map::WeakMap;

use super::api::resource;

/// A guest's connection has room for about a hundred watches in all.
const MAX_WATCHES: usize = 32;
const START_LIMIT: Duration = Duration::from_secs(5);
const CRDS: &str = "customresourcedefinitions";

type Metadata = PartialObjectMeta<DynamicObject>;

/// Objects whose change is worth a new attempt.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RetryTrigger {
    api_version: String,
    plural: String,
    namespace: Option<String>,
    name: Option<String>,
}

/// Which changes of a trigger's objects wake a reconcile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Notice {
    /// Those of a spec.
    Spec,
    /// Those of a spec, of labels or of annotations.
    Metadata,
    /// All, those of a status included.
    Any,
}

/// The watches of one guest. Each lasts for as long as some reconcile is subscribed to it.
#[derive(Default)]
pub(crate) struct RetryTriggers(WeakMap<RetryTrigger, Store<Metadata>>);

impl RetryTrigger {
    pub(crate) fn object(
        api_version: &str,
        plural: &str,
        namespace: Option<&str>,
        name: &str,
    ) -> Self {
        Self { name: Some(name.to_owned()), ..Self::all(api_version, plural, namespace) }
    }

    pub(crate) fn account(namespace: &str, name: &str) -> Self {
        Self::object("v1", "serviceaccounts", Some(namespace), name)
    }

    pub(crate) fn crd(name: &str) -> Self {
        Self::object("apiextensions.k8s.io/v1", CRDS, None, name)
    }

    /// Everything that can give an account in `namespace` a right.
    pub(crate) fn grants(namespace: &str) -> [Self; 4] {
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

    pub(crate) fn all(api_version: &str, plural: &str, namespace: Option<&str>) -> Self {
        let namespace = namespace.map(str::to_owned);
        Self { api_version: api_version.into(), plural: plural.into(), namespace, name: None }
    }
}

impl RetryTriggers {
    pub(crate) fn subscribe(&self, guest: &ManagedCluster, read: &Reads, trigger: &RetryTrigger) {
        // Of all statuses only a CRD's matters, for its stored versions.
        self.watch(
            guest,
            read,
            trigger,
            if trigger.plural == CRDS { Notice::Any } else { Notice::Spec },
        );
    }

    /// Subscribes, and waits until the watch runs, so that no change after a following read is missed. It returns false
    /// if there is no room for the watch or it does not start, and then the caller has to poll.
    pub(crate) async fn follow(
        &self,
        guest: &ManagedCluster,
        read: &Reads,
        trigger: &RetryTrigger,
        notice: Notice,
    ) -> bool {
        let Some(store) = self.watch(guest, read, trigger, notice) else { return false };
        tokio::time::timeout(START_LIMIT, store.ready()).await.is_ok()
    }

    fn watch(
        &self,
        guest: &ManagedCluster,
        read: &Reads,
        trigger: &RetryTrigger,
        notice: Notice,
    ) -> Option<Arc<Store<Metadata>>> {
        if self.0.count() >= MAX_WATCHES && self.0.get(trigger).is_none() {
            return None;
        }
        let store = self.0.get_or_insert_with(trigger.clone(), || guest.watch(trigger.watch()));
        let watched = Arc::clone(&store);
        store.subscribe(&read.with_status(), Scope::All, move |old, new| {
            let version = |Metadata { metadata, .. }: &Metadata| match metadata.generation {
                Some(generation) if notice != Notice::Any => {
                    let maps = (notice == Notice::Metadata)
                        .then(|| [metadata.labels.clone(), metadata.annotations.clone()]);
                    (Some(generation.to_string()), maps)
                }
                _ => (metadata.resource_version.clone(), None),
            };
            // The objects of the first list have not changed.
            watched.served(UNTRACKED) && old.map(version) != new.map(version)
        });
        Some(store)
    }
}
