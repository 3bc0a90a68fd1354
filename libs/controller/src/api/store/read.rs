//! Reading a cache. Each read subscribes the reader's key to what it has returned.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use kube::Resource;
use kube::core::ObjectMeta;
use kube::core::object::HasStatus;

use super::{Item, Store, Undecodable, number};
use crate::reads::{Cause, Readers, Reads};

/// The scope of whether the API is served.
const SERVED: &str = "served";

/// The part of a cache that is read.
#[derive(Clone, Copy, Hash)]
pub enum Scope<'a> {
    /// Every object.
    All,
    /// The objects of a namespace.
    Namespace(&'a str),
    /// The object with this namespace and name. The namespace of a cluster-scoped one is empty.
    Object(&'a str, &'a str),
}

/// A change of one object. If it was absent and still is, the API itself has come or gone.
pub(super) struct Event<K> {
    pub(super) old: Item<K>,
    pub(super) new: Item<K>,
    /// Whether more than the resource version differs. It is worked out once for all readers.
    differs: OnceLock<bool>,
}

impl<K: Resource + 'static> Event<K> {
    pub(super) fn new(old: Item<K>, new: Item<K>) -> Self {
        Self { old, new, differs: OnceLock::new() }
    }

    pub(super) fn notify(&self, readers: &Readers<Self>) {
        let Some(metadata) = self.new.metadata().or(self.old.metadata()) else {
            return readers.notify(&SERVED, self, Cause::Object);
        };
        let [namespace, name, uid] = [&metadata.namespace, &metadata.name, &metadata.uid]
            .map(|text| text.as_deref().unwrap_or_default());
        let has_same_metadata = self.old.object().zip(self.new.object()).is_some_and(|(old, _)| {
            let resource_version = metadata.resource_version.clone();
            *metadata == ObjectMeta { resource_version, ..old.meta().clone() }
        });
        let (version, has_generation) =
            (number(metadata.resource_version.as_deref()), metadata.generation.is_some());
        let cause = if has_same_metadata {
            Cause::Content { uid, version, has_generation }
        } else {
            Cause::Object
        };
        for scope in [Scope::All, Scope::Namespace(namespace), Scope::Object(namespace, name)] {
            readers.notify(&scope, self, cause);
        }
    }

    fn objects(&self) -> (Option<&K>, Option<&K>) {
        (self.old.object().map(AsRef::as_ref), self.new.object().map(AsRef::as_ref))
    }

    fn differs(&self) -> bool
    where
        K: Clone + PartialEq,
    {
        *self.differs.get_or_init(|| match self.objects() {
            (Some(old), Some(new)) => {
                let mut old = old.clone();
                old.meta_mut().resource_version.clone_from(&new.meta().resource_version);
                old != *new
            }
            (old, new) => old.is_some() != new.is_some(),
        })
    }
}

impl<K> Store<K> {
    pub(super) fn items(&self, scope: Scope<'_>) -> Vec<Item<K>> {
        let state = self.shared.state.read();
        let entries: Vec<_> = match scope {
            Scope::All => state.entries.values().flat_map(BTreeMap::values).collect(),
            Scope::Namespace(namespace) => {
                state.entries.get(namespace).into_iter().flat_map(BTreeMap::values).collect()
            }
            Scope::Object(namespace, name) => state.entry(namespace, name).into_iter().collect(),
        };
        entries.into_iter().map(|entry| entry.item.clone()).collect()
    }
}

// Each method subscribes before it reads, so that no change falls between the two.
impl<K: Resource + 'static> Store<K> {
    /// Whether the API has been listed, and so exists.
    pub fn served(&self, read: &Reads) -> bool {
        self.shared.readers.add(read, &SERVED, |_| true);
        *self.shared.served.borrow() == Some(true)
    }

    /// A view of each object for which `view` gives one. Only a change of a view wakes the key.
    pub fn pick<V: PartialEq>(
        &self,
        read: &Reads,
        scope: Scope<'_>,
        view: impl Fn(&K) -> Option<V> + Clone + Send + 'static,
    ) -> Vec<V> {
        let compared = view.clone();
        self.subscribe(&read.with_status(), scope, move |old, new| {
            old.and_then(&compared) != new.and_then(&compared)
        });
        self.items(scope).iter().filter_map(|item| view(item.object()?)).collect()
    }

    /// Reads nothing, but wakes the key on each change from an old state to a new one for which `matters` is true.
    pub fn subscribe(
        &self,
        read: &Reads,
        scope: Scope<'_>,
        matters: impl Fn(Option<&K>, Option<&K>) -> bool + Send + 'static,
    ) {
        self.shared.readers.add(read, &scope, move |event| {
            let (old, new) = event.objects();
            matters(old, new)
        });
    }

    /// The objects that exist but do not fit `K`.
    pub fn undecodable(&self, read: &Reads, scope: Scope<'_>) -> Vec<Arc<Undecodable>> {
        self.shared
            .readers
            .add(read, &scope, |event| event.old.undecodable() != event.new.undecodable());
        self.items(scope).iter().filter_map(Item::undecodable).cloned().collect()
    }
}

impl<K: Resource + Clone + PartialEq + 'static> Store<K> {
    /// One object. The namespace of a cluster-scoped one is empty.
    pub fn get(&self, read: &Reads, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.objects(read, Scope::Object(namespace, name)).pop()
    }

    /// The objects of a namespace, by name.
    pub fn in_namespace(&self, read: &Reads, namespace: &str) -> Vec<Arc<K>> {
        self.objects(read, Scope::Namespace(namespace))
    }

    /// Every object, by namespace and name.
    pub fn list(&self, read: &Reads) -> Vec<Arc<K>> {
        self.objects(read, Scope::All)
    }

    /// Objects without their status, whose changes then wake nothing.
    pub fn specs(&self, read: &Reads, scope: Scope<'_>) -> Vec<K>
    where
        K: HasStatus,
    {
        self.pick(read, scope, |object| {
            let mut object = object.clone();
            *object.status_mut() = None;
            object.meta_mut().resource_version = None;
            Some(object)
        })
    }

    /// The objects in a scope.
    pub fn objects(&self, read: &Reads, scope: Scope<'_>) -> Vec<Arc<K>> {
        self.shared.readers.add(read, &scope, Event::differs);
        self.items(scope).iter().filter_map(Item::object).cloned().collect()
    }
}
