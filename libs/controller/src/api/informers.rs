//! Starts the watches of one cluster.

use std::sync::Arc;

use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio_util::sync::{CancellationToken, DropGuard};
use towline_server::Tasks;

use super::health::Health;
use super::list::{ListError as Error, Source};
use super::reflect::{Reflector, Sink};
use super::store::Store;
use super::transport::Link;
use super::watch::Watch;

/// Starts watches on one API server.
pub struct Informers {
    /// The client of the watches.
    pub client: kube::Client,
    health: Arc<Health>,
    guest: String,
    /// Cancelling it ends every watch.
    pub stop: CancellationToken,
    /// Learns of a watch that has panicked, whose cache is then frozen.
    pub tasks: Tasks,
}

impl Informers {
    /// `client` must come from `link`, to whose health the watches report. `guest` names the cluster in logs.
    pub fn new(link: &Link, client: kube::Client, guest: &str, tasks: Tasks) -> Self {
        let (health, guest) = (Arc::clone(&link.health), guest.to_owned());
        Self { client, health, guest, stop: CancellationToken::new(), tasks }
    }

    /// Starts a cache.
    pub fn watch<K>(&self, watch: Watch<K>) -> Store<K>
    where
        K: Resource<DynamicType: Send + Sync>
            + Serialize
            + DeserializeOwned
            + Send
            + Sync
            + 'static,
    {
        Store::start(watch, self)
    }

    /// Starts a watch without a cache, for a service that keeps its own, smaller form of each object. It ends when
    /// the result is dropped.
    #[must_use]
    pub fn follow<K: Resource>(&self, watch: &Watch<K>, observer: Arc<impl Observer>) -> DropGuard {
        let reflector = self.reflector(watch.source(), Arc::new(Observed(observer)));
        let (name, stop) = (reflector.name(), self.stop.child_token());
        let guard = stop.clone().drop_guard();
        self.tasks.spawn(name, async move { _ = stop.run_until_cancelled(reflector.run()).await });
        guard
    }

    pub(crate) fn reflector(&self, source: Source, sink: Arc<dyn Sink>) -> Reflector {
        let (client, health) = (self.client.clone(), Arc::clone(&self.health));
        Reflector { client, health, guest: self.guest.clone(), source, sink }
    }
}

/// Receives what [`Informers::follow`] lists and watches. Its methods must not block for long.
pub trait Observer: Send + Sync + 'static {
    /// A full list begins. Whatever it does not show is gone.
    fn begin_list(&self) {}
    /// An object, or its last state if it was deleted.
    fn put(&self, object: &RawValue, deleted: bool);
    /// The list is complete. It is empty if the cluster does not serve the API.
    fn end_list(&self, served: bool);
}

struct Observed<O>(Arc<O>);

impl<O: Observer> Sink for Observed<O> {
    fn begin_list(&self) {
        self.0.begin_list();
    }

    fn put(&self, object: &RawValue, deleted: bool) -> Result<(), Error> {
        self.0.put(object, deleted);
        Ok(())
    }

    fn end_list(&self, version: Option<&str>) {
        self.0.end_list(version.is_some());
    }
}
