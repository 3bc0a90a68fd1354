//! Holds the objects of a [`Store`](super::Store). It does not know their type, so it is compiled only once.

use std::collections::BTreeMap;

use kube::core::ObjectMeta;
use parking_lot::RwLock;
use serde_json::value::RawValue;
use tokio::sync::watch;
use towline_budget::{Charge, Exceeded, Resource};
use towline_server::Tasks;

use super::item::{Decode, Item, Key, number};
use super::read::{Event, Scope};
use crate::api::list::ListError as Error;
use crate::api::reflect::Sink;
use crate::reads::{RECONCILING, Readers};

const MAX_OBJECTS: usize = 200_000;

type Listener = Box<dyn Fn(&Item, &Item) + Send + Sync>;

struct Entry {
    item: Item,
    version: u64,
    bytes: u64,
    /// It came from our own write, which the watch has yet to deliver.
    ahead: bool,
    /// The list that last saw it.
    list: u64,
}

struct State {
    /// By namespace, then name. Cluster-scoped objects are under the empty namespace.
    entries: BTreeMap<String, BTreeMap<String, Entry>>,
    count: usize,
    bytes: u64,
    /// Follows `bytes`. It is `None` once the watch has ended.
    charge: Option<Charge>,
    list: u64,
    watched: u64,
}

impl State {
    fn entry(&self, namespace: &str, name: &str) -> Option<&Entry> {
        self.entries.get(namespace)?.get(name)
    }

    fn replace(&mut self, namespace: &str, name: &str, new: Option<Entry>) -> Item {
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

pub(super) struct Cache {
    state: RwLock<State>,
    /// Each change holds this for reading until it is announced, so that a new listener hears of it exactly once.
    listeners: RwLock<Vec<Listener>>,
    /// `None` until the first list, and then whether the API is served. It ticks on every change.
    pub(super) served: watch::Sender<Option<bool>>,
    pub(super) readers: Readers<Event>,
    decoder: Box<dyn Decode>,
    tasks: Tasks,
}

impl Cache {
    pub(super) fn new(decoder: Box<dyn Decode>, tasks: Tasks) -> Self {
        Self {
            state: RwLock::new(State {
                entries: BTreeMap::new(),
                count: 0,
                bytes: 0,
                charge: Some(tasks.budget.open(Resource::Caches)),
                list: 0,
                watched: 0,
            }),
            listeners: RwLock::default(),
            served: watch::Sender::new(None),
            readers: Readers::default(),
            decoder,
            tasks,
        }
    }

    pub(super) fn items(&self, scope: Scope<'_>) -> Vec<Item> {
        let state = self.state.read();
        let entries: Vec<_> = match scope {
            Scope::All => state.entries.values().flat_map(BTreeMap::values).collect(),
            Scope::Namespace(namespace) => {
                state.entries.get(namespace).into_iter().flat_map(BTreeMap::values).collect()
            }
            Scope::Object(namespace, name) => state.entry(namespace, name).into_iter().collect(),
        };
        entries.into_iter().map(|entry| entry.item.clone()).collect()
    }

    /// Calls `listener` for each item there is, and then for each change.
    pub(super) fn listen(&self, listener: Listener) {
        let mut listeners = self.listeners.write();
        for item in self.items(Scope::All) {
            listener(&Item::Absent, &item);
        }
        listeners.push(listener);
    }

    /// Cleans up after the watch has ended.
    pub(super) fn end(&self) {
        self.state.write().charge = None;
        // Callbacks often hold their own store.
        let listeners = std::mem::take(&mut *self.listeners.write());
        drop(listeners);
    }

    /// Takes our own deletion of `object`. If a finalizer holds it, the watch brings it back.
    pub(super) fn forget(&self, object: &ObjectMeta) {
        let mut key = Key::of(object);
        // The deletion has some later version, and nothing before it can matter.
        key.version = key.version.saturating_add(1);
        let _listeners = self.listeners.read_recursive();
        let mut state = self.state.write();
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
        self.announce(old, Item::Absent);
    }

    /// Takes the answer to our own write.
    pub(super) fn write_through(&self, key: &Key, item: &Item) {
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

    fn announce(&self, old: Item, new: Item) {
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

impl Sink for Cache {
    fn begin_list(&self) {
        self.state.write().list += 1;
    }

    fn put(&self, json: &RawValue, deleted: bool) -> Result<(), Error> {
        let (key, item) = self.decoder.item(json.get())?;
        let item = if deleted { Item::Absent } else { item };
        let bytes = item.footprint();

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
        let keep = |entry: &Entry| {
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
