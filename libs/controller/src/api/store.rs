//! A cache of one resource, which our own writes reach before the watch does.

mod read;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio_util::sync::DropGuard;
use towline_budget::{Charge, Exceeded};
use towline_documents::Limits;
use towline_server::Tasks;

use self::read::Event;
pub use self::read::Scope;
pub use self::write::{Owner, Precondition, replace_status};
use super::footprint::footprint;
use super::informers::Informers;
use super::list::ListError as Error;
use super::reflect::Sink;
use super::watch::{Shape, Watch};
use crate::reads::{RECONCILING, Readers};

const MAX_OBJECTS: usize = 200_000;
/// Longer JSON is measured before it is decoded, since many small values take a hundred times their text.
const MEASURED_BYTES: usize = 256 << 10;
const MAX_OBJECT_MEBIBYTES: usize = 128;

/// An object that does not fit our type. It is left out, and holds up no other.
#[derive(Clone, Debug, PartialEq)]
pub struct Undecodable {
    /// Its metadata, without the resource version.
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

impl<K: Resource> Item<K> {
    fn metadata(&self) -> Option<&ObjectMeta> {
        self.object()
            .map(|object| object.meta())
            .or(self.undecodable().map(|object| &object.metadata))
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
    bytes: u64,
    /// It came from our own write, which the watch has yet to deliver.
    ahead: bool,
    /// The list that last saw it.
    list: u64,
}

struct State<K> {
    /// By namespace, then name. Cluster-scoped objects are under the empty namespace.
    entries: BTreeMap<String, BTreeMap<String, Entry<K>>>,
    count: usize,
    bytes: u64,
    /// Follows `bytes`. It is `None` once the watch has ended.
    charge: Option<Charge>,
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

    /// Changes what is charged to `bytes`.
    fn charge(&mut self, bytes: u64) -> Result<(), Exceeded> {
        self.charge.as_mut().map_or(Ok(()), |charge| charge.resize(bytes))
    }
}

/// Gives the path of a resource in a namespace, or in the whole cluster.
type Collection = Box<dyn Fn(Option<&str>) -> String + Send + Sync>;
type Listener<K> = Box<dyn Fn(&Item<K>, &Item<K>) + Send + Sync>;

struct Shared<K> {
    state: RwLock<State<K>>,
    /// Each change holds this for reading until it is announced, so that a new listener hears of it exactly once.
    listeners: RwLock<Vec<Listener<K>>>,
    /// `None` until the first list, and then whether the API is served. It ticks on every change.
    served: watch::Sender<Option<bool>>,
    shape: Option<Shape<K>>,
    metadata_keys: Option<&'static [&'static str]>,
    readers: Readers<Event<K>>,
    collection: Collection,
    kind: String,
    tasks: Tasks,
}

/// Cleans up when a watch ends, even by a panic.
struct Ending<K>(Arc<Shared<K>>);

impl<K> Drop for Ending<K> {
    fn drop(&mut self) {
        self.0.state.write().charge = None;
        // Callbacks often hold their own store.
        let listeners = std::mem::take(&mut *self.0.listeners.write());
        drop(listeners);
    }
}

/// The objects of one resource, kept current by a watch that ends when the last clone is dropped.
///
/// A controller needs no callback. Other code may add one, which runs on the watch's task with no lock on the objects
/// held. So it may read any store, but must be quick.
pub struct Store<K> {
    shared: Arc<Shared<K>>,
    client: kube::Client,
    running: Arc<DropGuard>,
}

impl<K> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
            client: self.client.clone(),
            running: Arc::clone(&self.running),
        }
    }
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Store<K> {
    pub(crate) fn start(watch: Watch<K>, informers: &Informers) -> Self
    where
        K::DynamicType: Send + Sync,
        K: Serialize,
    {
        let source = watch.source();
        let shared = Arc::new(Shared::new(watch, informers.tasks.clone()));
        let reflector = informers.reflector(source, shared.clone());
        let stop = informers.stop.child_token();
        let store = Self {
            shared: Arc::clone(&shared),
            client: informers.client.clone(),
            running: Arc::new(stop.clone().drop_guard()),
        };
        let ending = Ending(shared);
        informers.tasks.spawn(reflector.name(), async move {
            let _ending = ending;
            stop.run_until_cancelled(reflector.run()).await;
        });
        store
    }

    /// Waits for the first full list, or for the news that the cluster lacks this API.
    pub async fn ready(&self) {
        let _ = self.shared.served.subscribe().wait_for(Option::is_some).await;
    }

    /// Waits until the API exists and has been listed.
    pub async fn until_served(&self) {
        let _ = self.shared.served.subscribe().wait_for(|served| *served == Some(true)).await;
    }

    /// Ticks whenever an object changes, or the API comes or goes.
    pub fn changes(&self) -> watch::Receiver<impl Send + Sync + use<K>> {
        self.shared.served.subscribe()
    }

    /// Takes the server's answer to our own write, so that the next read is not stale. The object must
    /// match the watch's selectors.
    pub fn observe(&self, object: K) {
        let key = Key::of(object.meta());
        self.shared.write_through(&key, &self.shared.shaped(object));
    }

    /// Takes our own deletion of `object`. If a finalizer holds it, the watch brings it back.
    fn forget(&self, object: &K) {
        let mut key = Key::of(object.meta());
        // The deletion has some later version, and nothing before it can matter.
        key.version = key.version.saturating_add(1);
        let _listeners = self.shared.listeners.read_recursive();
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
        self.shared.announce(old, Item::Absent);
    }
}

impl<K: Resource> Store<K> {
    /// Calls `callback` for each object there is, and then with the old and the new state of each change.
    pub fn on_transition(&self, callback: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static) {
        self.listen(Box::new(move |old, new| match (old.object(), new.object()) {
            (None, None) => {}
            (old, new) => callback(old.map(|old| &**old), new.map(|new| &**new)),
        }));
    }

    /// Like [`Self::on_transition`], with the metadata alone, and for objects that cannot be decoded too.
    pub fn on_metadata(
        &self,
        callback: impl Fn(Option<&ObjectMeta>, Option<&ObjectMeta>) + Send + Sync + 'static,
    ) {
        self.listen(Box::new(move |old, new| callback(old.metadata(), new.metadata())));
    }

    fn listen(&self, listener: Listener<K>) {
        let mut listeners = self.shared.listeners.write();
        for item in self.items(Scope::All) {
            listener(&Item::Absent, &item);
        }
        listeners.push(listener);
    }
}

#[derive(Deserialize)]
struct Partial {
    metadata: ObjectMeta,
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

fn decode<K: DeserializeOwned>(json: &str) -> Result<K, String> {
    if json.len() > MEASURED_BYTES {
        let budget = towline_documents::Budget::new(Limits::small(MAX_OBJECT_MEBIBYTES));
        budget.admit(json).map_err(|error| error.to_string())?;
    }
    serde_json::from_str(json).map_err(|error| error.to_string())
}

/// Versions of one resource are ordered as numbers. One that is not a number is never ahead of anything.
fn number(version: Option<&str>) -> u64 {
    version.and_then(|version| version.parse().ok()).unwrap_or_default()
}

impl<K: Resource + 'static> Shared<K> {
    fn new(watch: Watch<K>, tasks: Tasks) -> Self
    where
        K::DynamicType: Send + Sync,
    {
        Self {
            state: RwLock::new(State {
                entries: BTreeMap::new(),
                count: 0,
                bytes: 0,
                charge: Some(tasks.budget.open(towline_budget::Resource::Caches)),
                list: 0,
                watched: 0,
            }),
            listeners: RwLock::default(),
            served: watch::Sender::new(None),
            shape: watch.shape,
            metadata_keys: watch.metadata_keys,
            readers: Readers::default(),
            kind: K::kind(&watch.kind).into_owned(),
            collection: Box::new(move |namespace| K::url_path(&watch.kind, namespace)),
            tasks,
        }
    }

    fn shaped(&self, mut object: K) -> Item<K> {
        if self.shape.as_ref().is_some_and(|shape| !shape(&mut object)) {
            return Item::Absent;
        }
        self.trim(object.meta_mut());
        Item::Object(Arc::new(object))
    }

    fn trim(&self, metadata: &mut ObjectMeta) {
        metadata.managed_fields = None;
        let Some(names) = self.metadata_keys else { return };
        let is_kept = |key: &str| {
            let prefix = key.split_inclusive('/').next().unwrap_or_default();
            names.iter().any(|name| key == *name || prefix.eq_ignore_ascii_case(name))
        };
        for map in [&mut metadata.labels, &mut metadata.annotations] {
            map.take_if(|map| {
                map.retain(|key, _| is_kept(key));
                map.is_empty()
            });
        }
    }

    fn write_through(&self, key: &Key, item: &Item<K>) {
        let _listeners = self.listeners.read_recursive();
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
        self.announce(old, item.clone());
    }

    fn announce(&self, old: Item<K>, new: Item<K>) {
        if matches!((&old, &new), (Item::Absent, Item::Absent)) {
            return;
        }
        let event = Event::new(old, new);
        event.notify(&self.readers);
        // A reconcile's own write calls the listeners on its task, but what they read is none of its inputs.
        RECONCILING.sync_scope(None, || {
            for listener in self.listeners.read_recursive().iter() {
                listener(&event.old, &event.new);
            }
        });
        self.served.send_modify(|_| {});
    }
}

impl<K: Resource + Serialize + DeserializeOwned + Send + Sync + 'static> Sink for Shared<K> {
    fn begin_list(&self) {
        self.state.write().list += 1;
    }

    fn put(&self, json: &RawValue, deleted: bool) -> Result<(), Error> {
        let (key, item) = match decode::<K>(json.get()) {
            Ok(object) => (Key::of(object.meta()), self.shaped(object)),
            Err(error) => {
                let Partial { mut metadata } =
                    serde_json::from_str(json.get()).map_err(|_| Error::Malformed)?;
                let (key, error) = (Key::of(&metadata), format!("{error:.300}"));
                tracing::warn!(
                    namespace = key.namespace,
                    name = key.name,
                    error,
                    "an object cannot be decoded"
                );
                self.trim(&mut metadata);
                metadata.resource_version = None;
                (key, Item::Undecodable(Arc::new(Undecodable { metadata, error })))
            }
        };
        let item = if deleted { Item::Absent } else { item };
        let bytes = match &item {
            Item::Object(object) => footprint(object),
            Item::Undecodable(object) => footprint(&object.metadata),
            Item::Absent => 0,
        };

        let _listeners = self.listeners.read_recursive();
        let mut state = self.state.write();
        let known = state.entry(&key.namespace, &key.name);
        if known.is_some_and(|entry| entry.ahead && entry.version > key.version) {
            return Ok(());
        }
        let others = state.bytes - known.map_or(0, |entry| entry.bytes);
        let entry = Entry {
            item: item.clone(),
            version: key.version,
            bytes,
            ahead: false,
            list: state.list,
        };
        let entry = Some(entry).filter(|_| !matches!(item, Item::Absent));
        if entry.is_some() && known.is_none() && state.count >= MAX_OBJECTS {
            return Err(Error::Limit("it exceeds the limit of 200,000 objects"));
        }
        if let Err(Exceeded(cause)) = state.charge(others + bytes) {
            // A cache that lacks an object would mislead its readers, so all work on the guest stops.
            self.tasks.fail(cause);
            return Err(Error::Limit("it does not fit the budget for memory"));
        }
        if deleted {
            // Or our own earlier write, observed late, would bring the object back.
            state.watched = state.watched.max(key.version);
        }
        let old = state.replace(&key.namespace, &key.name, entry);
        drop(state);
        self.announce(old, item);
        Ok(())
    }

    fn end_list(&self, version: Option<&str>) {
        let _listeners = self.listeners.read_recursive();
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
        let bytes = state.bytes;
        let _ = state.charge(bytes);
        drop(state);
        for old in gone {
            self.announce(old, Item::Absent);
        }
        let is_served = version.is_some();
        if self.served.send_if_modified(|served| served.replace(is_served) != Some(is_served)) {
            Event::new(Item::Absent, Item::Absent).notify(&self.readers);
        }
    }

    fn reached(&self, version: &str) {
        self.state.write().watched = number(Some(version));
    }
}

#[cfg(test)]
mod tests;
