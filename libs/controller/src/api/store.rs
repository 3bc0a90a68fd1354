//! A cache of one resource, which our own writes reach before the watch does.

mod cache;
mod item;
mod read;
mod write;

use std::sync::Arc;

use kube::Resource;
use kube::core::ObjectMeta;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use towline_server::Tasks;

use self::cache::Cache;
use self::item::Form;
pub use self::item::Undecodable;
pub use self::read::Scope;
pub use self::write::{Owner, Precondition, replace_status};
use super::informers::Informers;
use super::list::Source;
use super::watch::Watch;

/// Gives the path of a resource in a namespace, or in the whole cluster.
type Collection = Box<dyn Fn(Option<&str>) -> String + Send + Sync>;

/// What the clones of a store share.
struct Shared {
    cache: Arc<Cache>,
    client: kube::Client,
    collection: Collection,
    kind: String,
    _running: DropGuard,
}

/// Cleans up when a watch ends, even by a panic.
struct Ending(Arc<Cache>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// The objects of one resource, kept current by a watch that ends when the last clone is dropped.
///
/// A controller needs no callback. Other code may add one, which runs on the watch's task with no lock on the objects
/// held. So it may read any store, but must be quick.
pub struct Store<K> {
    shared: Arc<Shared>,
    form: Arc<Form<K>>,
}

impl<K> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), form: Arc::clone(&self.form) }
    }
}

impl<K> Store<K>
where
    K: Resource<DynamicType: Send + Sync> + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    pub(crate) fn start(watch: Watch<K>, informers: &Informers) -> Self {
        let (source, stop) = (watch.source(), informers.stop.child_token());
        let store =
            Self::new(watch, &informers.client, &informers.tasks, stop.clone().drop_guard());
        reflect(informers, source, &store.shared.cache, stop);
        store
    }

    fn new(watch: Watch<K>, client: &kube::Client, tasks: &Tasks, running: DropGuard) -> Self {
        let Watch { kind, shape, metadata_keys, .. } = watch;
        let form = Arc::new(Form { shape, metadata_keys, erase: |object| Arc::new(object) });
        let shared = Shared {
            cache: Arc::new(Cache::new(Box::new(Arc::clone(&form)), tasks.clone())),
            client: client.clone(),
            kind: K::kind(&kind).into_owned(),
            collection: Box::new(move |namespace| K::url_path(&kind, namespace)),
            _running: running,
        };
        Self { shared: Arc::new(shared), form }
    }
}

/// Keeps `cache` current until `stop`.
fn reflect(informers: &Informers, source: Source, cache: &Arc<Cache>, stop: CancellationToken) {
    let (reflector, ending) =
        (informers.reflector(source, cache.clone()), Ending(Arc::clone(cache)));
    informers.tasks.spawn(reflector.name(), async move {
        let _ending = ending;
        stop.run_until_cancelled(reflector.run()).await;
    });
}

impl<K: Resource + 'static> Store<K> {
    /// Waits for the first full list, or for the news that the cluster lacks this API.
    pub async fn ready(&self) {
        let _ = self.shared.cache.served.subscribe().wait_for(Option::is_some).await;
    }

    /// Waits until the API exists and has been listed.
    pub async fn until_served(&self) {
        let _ = self.shared.cache.served.subscribe().wait_for(|served| *served == Some(true)).await;
    }

    /// Ticks whenever an object changes, or the API comes or goes.
    pub fn changes(&self) -> watch::Receiver<impl Send + Sync + use<K>> {
        self.shared.cache.served.subscribe()
    }

    /// Takes the server's answer to our own write, so that the next read is not stale. The object must
    /// match the watch's selectors.
    pub fn observe(&self, object: K) {
        let (key, item) = self.form.shaped(object);
        self.shared.cache.write_through(&key, &item);
    }

    /// Calls `callback` for each object there is, and then with the old and the new state of each change.
    pub fn on_transition(&self, callback: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static) {
        self.shared.cache.listen(Box::new(move |old, new| match (old.object(), new.object()) {
            (None, None) => {}
            (old, new) => callback(old, new),
        }));
    }

    /// Like [`Self::on_transition`], with the metadata alone, and for objects that cannot be decoded too.
    pub fn on_metadata(
        &self,
        callback: impl Fn(Option<&ObjectMeta>, Option<&ObjectMeta>) + Send + Sync + 'static,
    ) {
        self.shared
            .cache
            .listen(Box::new(move |old, new| callback(old.metadata(), new.metadata())));
    }
}

#[cfg(test)]
mod tests;
