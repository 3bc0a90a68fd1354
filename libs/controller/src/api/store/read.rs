//! Reading a cache. Each read subscribes the reader's key to what it has returned.

use std::sync::{Arc, OnceLock};

use kube::Resource;
use kube::core::ObjectMeta;
use kube::core::object::HasStatus;

use super::Store;
use super::item::{Item, Undecodable, number};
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
pub(super) struct Event {
    pub(super) old: Item,
    pub(super) new: Item,
    /// Whether more than the resource version differs. It is worked out once for all readers.
    differs: OnceLock<bool>,
}

impl Event {
    pub(super) fn new(old: Item, new: Item) -> Self {
        Self { old, new, differs: OnceLock::new() }
    }

    pub(super) fn notify(&self, readers: &Readers<Self>) {
        let Some(metadata) = self.new.metadata().or(self.old.metadata()) else {
            return readers.notify(&SERVED, self, Cause::Object);
        };
        let [namespace, name, uid] = [&metadata.namespace, &metadata.name, &metadata.uid]
            .map(|text| text.as_deref().unwrap_or_default());
        let has_same_metadata =
            matches!((&self.old, &self.new), (Item::Object(_), Item::Object(_)))
                && self.old.metadata().is_some_and(|old| {
                    let resource_version = metadata.resource_version.clone();
                    *metadata == ObjectMeta { resource_version, ..old.clone() }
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

    fn differs<K: Resource + Clone + PartialEq + 'static>(&self) -> bool {
        *self.differs.get_or_init(|| match (self.old.object::<K>(), self.new.object::<K>()) {
            (Some(old), Some(new)) => {
                let mut old = old.clone();
                old.meta_mut().resource_version.clone_from(&new.meta().resource_version);
                old != *new
            }
            (old, new) => old.is_some() != new.is_some(),
        })
    }
}

// Each method subscribes before it reads, so that no change falls between the two.
impl<K: Resource + 'static> Store<K> {
    /// Whether the API has been listed, and so exists.
    pub fn served(&self, read: &Reads) -> bool {
        self.shared.cache.readers.add(read, &SERVED, |_| true);
        *self.shared.cache.served.borrow() == Some(true)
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
        self.shared.cache.items(scope).iter().filter_map(|item| view(item.object()?)).collect()
    }

    /// Reads nothing, but wakes the key on each change from an old state to a new one for which `matters` is true.
    pub fn subscribe(
        &self,
        read: &Reads,
        scope: Scope<'_>,
        matters: impl Fn(Option<&K>, Option<&K>) -> bool + Send + 'static,
    ) {
        self.shared
            .cache
            .readers
            .add(read, &scope, move |event| matters(event.old.object(), event.new.object()));
    }

    /// The objects that exist but do not fit `K`.
    pub fn undecodable(&self, read: &Reads, scope: Scope<'_>) -> Vec<Arc<Undecodable>> {
        self.shared
            .cache
            .readers
            .add(read, &scope, |event| event.old.undecodable() != event.new.undecodable());
        self.shared.cache.items(scope).iter().filter_map(Item::undecodable).cloned().collect()
    }
}

impl<K: Resource + Clone + PartialEq + Send + Sync + 'static> Store<K> {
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
        self.shared.cache.readers.add(read, &scope, Event::differs::<K>);
        self.shared.cache.items(scope).into_iter().filter_map(Item::into_object).collect()
    }
}
