//! A cache of one resource, which our own writes reach before the watch does.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use parking_lot::RwLock;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

use super::informers::Informers;
use super::list::ListError as Error;
use super::reflect::Sink;
use super::watch::{Shape, Watch};

const MAX_OBJECTS: usize = 200_000;
/// Counted as the JSON that the stored objects came from.
const MAX_BYTES: usize = 1 << 30;

/// An object that does not fit our type. It is left out, and holds up no other.
#[derive(Clone, Debug)]
pub struct Undecodable {
    /// Its metadata.
    pub metadata: ObjectMeta,
    /// What does not fit.
    pub error: String,
}

enum Item<K> {
    Object(Arc<K>),
    Undecodable(Arc<Undecodable>),
    /// Deleted, or dropped by the watch's shape.
    Absent,
}

impl<K> Item<K> {
    fn object(&self) -> Option<&Arc<K>> {
        if let Self::Object(object) = self { Some(object) } else { None }
    }

    fn undecodable(&self) -> Option<&Arc<Undecodable>> {
        if let Self::Undecodable(undecodable) = self { Some(undecodable) } else { None }
    }
}

impl<K> Clone for Item<K> {
    fn clone(&self) -> Self {
        match self {
            Self::Object(object) => Self::Object(Arc::clone(object)),
            Self::Undecodable(undecodable) => Self::Undecodable(Arc::clone(undecodable)),
            Self::Absent => Self::Absent,
        }
    }
}

struct Entry<K> {
    item: Item<K>,
    version: u64,
    bytes: usize,
    /// It came from our own write, which the watch has yet to deliver.
    ahead: bool,
    /// The list that last saw it.
    list: u64,
}

struct State<K> {
    /// By namespace, then name. Cluster-scoped objects are under the empty namespace.
    entries: BTreeMap<String, BTreeMap<String, Entry<K>>>,
    count: usize,
    bytes: usize,
    list: u64,
    watched: u64,
}

impl<K> State<K> {
    fn entry(&self, namespace: &str, name: &str) -> Option<&Entry<K>> {
        self.entries.get(namespace)?.get(name)
    }

    fn replace(&mut self, namespace: &str, name: &str, new: Option<Entry<K>>) -> Item<K> {
        let names = self.entries.entry(namespace.to_owned()).or_default();
        let old = match new {
            Some(entry) => {
                (self.count, self.bytes) = (self.count + 1, self.bytes + entry.bytes);
                names.insert(name.to_owned(), entry)
            }
            None => names.remove(name),
        };
        if names.is_empty() {
            self.entries.remove(namespace);
        }
        let Some(old) = old else { return Item::Absent };
        (self.count, self.bytes) = (self.count - 1, self.bytes - old.bytes);
        old.item
    }

    fn items(&self) -> impl Iterator<Item = &Item<K>> {
        self.entries.values().flat_map(BTreeMap::values).map(|entry| &entry.item)
    }
}

type Listener<K> = Box<dyn Fn(&Item<K>, &Item<K>) + Send + Sync>;

struct Shared<K> {
    state: RwLock<State<K>>,
    listeners: RwLock<Vec<Listener<K>>>,
    /// `None` until the first list, and then whether the API is served. It ticks on every change.
    served: watch::Sender<Option<bool>>,
    shape: Option<Shape<K>>,
    managed_fields: bool,
}

/// The objects of one resource, kept current by a watch that ends when the last clone is dropped.
///
/// Callbacks run on the watch's task with no lock on the objects held, so they may read any store,
/// but must be quick.
pub struct Store<K> {
    shared: Arc<Shared<K>>,
    running: Arc<DropGuard>,
}

impl<K> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), running: Arc::clone(&self.running) }
    }
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Store<K> {
    pub(crate) fn start(watch: Watch<K>, informers: &Informers) -> Self {
        let source = watch.source();
        let shared = Arc::new(Shared::new(watch));
        let reflector = informers.reflector(source, shared.clone());
        let stop = informers.stop.child_token();
        let store =
            Self { shared: Arc::clone(&shared), running: Arc::new(stop.clone().drop_guard()) };
        tokio::spawn(async move {
            stop.run_until_cancelled(reflector.run()).await;
            // Callbacks often hold their own store.
            let listeners = std::mem::take(&mut *shared.listeners.write());
            drop(listeners);
        });
        store
    }

    /// Waits for the first full list, or for the news that the cluster lacks this API.
    pub async fn ready(&self) {
        let _ = self.shared.served.subscribe().wait_for(Option::is_some).await;
    }

    /// Whether the API has been listed, and so exists.
    pub fn served(&self) -> bool {
        *self.shared.served.borrow() == Some(true)
    }

    /// Ticks whenever an object changes, or the API comes or goes.
    pub fn changes(&self) -> watch::Receiver<impl Send + Sync + use<K>> {
        self.shared.served.subscribe()
    }

    /// One object. The namespace of a cluster-scoped one is empty.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.shared.state.read().entry(namespace, name)?.item.object().cloned()
    }

    /// The objects of a namespace, by name.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        let state = self.shared.state.read();
        let entries = state.entries.get(namespace).into_iter().flat_map(BTreeMap::values);
        entries.filter_map(|entry| entry.item.object().cloned()).collect()
    }

    /// Every object, by namespace and name.
    pub fn list(&self) -> Vec<Arc<K>> {
        self.shared.state.read().items().filter_map(Item::object).cloned().collect()
    }

    /// The objects of a namespace that exist but do not fit `K`.
    pub fn undecodable(&self, namespace: &str) -> Vec<Arc<Undecodable>> {
        let state = self.shared.state.read();
        let entries = state.entries.get(namespace).into_iter().flat_map(BTreeMap::values);
        entries.filter_map(|entry| entry.item.undecodable().cloned()).collect()
    }

    /// Calls `callback` for each object there is, and then with the old and the new state of each change.
    pub fn on_change(&self, callback: impl Fn(&K) + Send + Sync + 'static) {
        self.on_transition(move |old, new| old.into_iter().chain(new).for_each(&callback));
    }

    /// Like [`Self::on_change`], with the old and the new state in one call.
    pub fn on_transition(&self, callback: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static) {
        self.listen(Box::new(move |old, new| match (old.object(), new.object()) {
            (None, None) => {}
            (old, new) => callback(old.map(|old| &**old), new.map(|new| &**new)),
        }));
    }

    /// Like [`Self::on_change`], for objects that begin or cease to be undecodable.
    pub fn on_undecodable(&self, callback: impl Fn(&Undecodable) + Send + Sync + 'static) {
        self.listen(Box::new(move |old, new| {
            old.undecodable().into_iter().chain(new.undecodable()).for_each(|item| callback(item));
        }));
    }

    fn listen(&self, listener: Listener<K>) {
        let mut listeners = self.shared.listeners.write();
        let existing: Vec<Item<K>> = self.shared.state.read().items().cloned().collect();
        for item in &existing {
            listener(&Item::Absent, item);
        }
        listeners.push(listener);
    }

    /// Takes the server's answer to our own write, so that the next read is not stale. The object must
    /// match the watch's selectors.
    pub fn observe(&self, object: K) {
        let key = Key::of(object.meta());
        self.shared.write_through(&key, &self.shared.shaped(object));
    }

    /// Takes our own deletion of `object`. If a finalizer holds it, the watch brings it back.
    pub fn forget(&self, object: &K) {
        let mut key = Key::of(object.meta());
        // The deletion has some later version, and nothing before it can matter.
        key.version = key.version.saturating_add(1);
        let mut state = self.shared.state.write();
        let Some(entry) =
            state.entry(&key.namespace, &key.name).filter(|entry| entry.version < key.version)
        else {
            return;
        };
        let tombstone = Entry {
            item: Item::Absent,
            version: key.version,
            bytes: 0,
            ahead: true,
            list: entry.list,
        };
        let old = state.replace(&key.namespace, &key.name, Some(tombstone));
        drop(state);
        self.shared.announce(&old, &Item::Absent);
    }
}

struct Key {
    namespace: String,
    name: String,
    version: u64,
}

impl Key {
    fn of(meta: &ObjectMeta) -> Self {
        Self {
            namespace: meta.namespace.clone().unwrap_or_default(),
            name: meta.name.clone().unwrap_or_default(),
            version: number(meta.resource_version.as_deref()),
        }
    }
}

/// Versions of one resource are ordered as numbers. One that is not a number is never ahead of anything.
fn number(version: Option<&str>) -> u64 {
    version.and_then(|version| version.parse().ok()).unwrap_or_default()
}

impl<K: Resource> Shared<K> {
    fn new(watch: Watch<K>) -> Self {
        Self {
            state: RwLock::new(State {
                entries: BTreeMap::new(),
                count: 0,
                bytes: 0,
                list: 0,
                watched: 0,
            }),
            listeners: RwLock::default(),
            served: watch::Sender::new(None),
            shape: watch.shape,
            managed_fields: watch.managed_fields,
        }
    }

    fn shaped(&self, mut object: K) -> Item<K> {
        if !self.managed_fields {
            object.meta_mut().managed_fields = None;
        }
        if self.shape.as_ref().is_none_or(|shape| shape(&mut object)) {
            Item::Object(Arc::new(object))
        } else {
            Item::Absent
        }
    }

    fn write_through(&self, key: &Key, item: &Item<K>) {
        let mut state = self.state.write();
        let known = state.entry(&key.namespace, &key.name).map_or(0, |entry| entry.version);
        if key.version <= state.watched.max(known) {
            return;
        }
        let entry = Entry {
            item: item.clone(),
            version: key.version,
            bytes: 0,
            ahead: true,
            list: state.list,
        };
        let old = state.replace(&key.namespace, &key.name, Some(entry));
        drop(state);
        self.announce(&old, item);
    }

    fn announce(&self, old: &Item<K>, new: &Item<K>) {
        if matches!((old, new), (Item::Absent, Item::Absent)) {
            return;
        }
        for listener in self.listeners.read_recursive().iter() {
            listener(old, new);
        }
        self.served.send_modify(|_| {});
    }
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Sink for Shared<K> {
    fn begin_list(&self) {
        self.state.write().list += 1;
    }

    fn put(&self, json: &RawValue, deleted: bool) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Partial {
            metadata: ObjectMeta,
        }
        let (key, item) = match serde_json::from_str::<K>(json.get()) {
            Ok(object) => (Key::of(object.meta()), self.shaped(object)),
            Err(error) => {
                let Partial { metadata } =
                    serde_json::from_str(json.get()).map_err(|_| Error::Malformed)?;
                let (key, error) = (Key::of(&metadata), format!("{:.300}", error.to_string()));
                tracing::warn!(
                    namespace = key.namespace,
                    name = key.name,
                    error,
                    "an object cannot be decoded"
                );
                (key, Item::Undecodable(Arc::new(Undecodable { metadata, error })))
            }
        };
        let item = if deleted { Item::Absent } else { item };

        let mut state = self.state.write();
        let known = state.entry(&key.namespace, &key.name);
        if known.is_some_and(|entry| entry.ahead && entry.version > key.version) {
            return Ok(());
        }
        let bytes = json.get().len();
        let others = state.bytes - known.map_or(0, |entry| entry.bytes);
        let entry = Entry {
            item: item.clone(),
            version: key.version,
            bytes,
            ahead: false,
            list: state.list,
        };
        let entry = Some(entry).filter(|_| !matches!(item, Item::Absent));
        if entry.is_some()
            && (known.is_none() && state.count >= MAX_OBJECTS || others + bytes > MAX_BYTES)
        {
            return Err(Error::Limit("it exceeds the limit of 200,000 objects or 1 GiB"));
        }
        if deleted {
            // Or our own earlier write, observed late, would bring the object back.
            state.watched = state.watched.max(key.version);
        }
        let old = state.replace(&key.namespace, &key.name, entry);
        drop(state);
        self.announce(&old, &item);
        Ok(())
    }

    fn end_list(&self, version: Option<&str>) {
        let mut state = self.state.write();
        // A version that goes backwards means that the cluster was restored, and our writes with it.
        let restored = number(version) < state.watched;
        state.watched = number(version);
        let keep = |entry: &Entry<K>| {
            if entry.ahead {
                entry.version > state.watched && !restored
            } else {
                entry.list == state.list
            }
        };
        let mut unseen = Vec::new();
        for (namespace, names) in &state.entries {
            let names = names.iter().filter(|(_, entry)| !keep(entry));
            unseen.extend(names.map(|(name, _)| (namespace.clone(), name.clone())));
        }
        let gone: Vec<_> =
            unseen.iter().map(|(namespace, name)| state.replace(namespace, name, None)).collect();
        drop(state);
        for old in &gone {
            self.announce(old, &Item::Absent);
        }
        self.served.send_if_modified(|served| {
            served.replace(version.is_some()) != Some(version.is_some())
        });
    }

    fn reached(&self, version: &str) {
        self.state.write().watched = number(Some(version));
    }
}

#[cfg(test)]
mod tests;
