//! Starts the watches of one cluster.

use std::sync::Arc;

use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::health::Health;
use super::list::{ListError as Error, Source};
use super::reflect::{Reflector, Sink};
use super::store::Store;
use super::transport::Link;
use super::watch::Watch;

/// Starts watches on one API server. They share one connection, which has room for about a hundred.
pub struct Informers {
    pub(crate) client: kube::Client,
    health: Arc<Health>,
    guest: String,
    /// Cancelling it ends every watch.
    pub stop: CancellationToken,
}

impl Informers {
    /// `client` must come from `link`, to whose health the watches report. `guest` names the cluster in logs.
    pub fn new(link: &Link, client: kube::Client, guest: &str) -> Self {
        let (health, guest) = (Arc::clone(&link.health), guest.to_owned());
        Self { client, health, guest, stop: CancellationToken::new() }
    }

    /// Starts a cache.
    pub fn watch<K>(&self, watch: Watch<K>) -> Store<K>
    where
        K: Resource<DynamicType: Send + Sync> + DeserializeOwned + Send + Sync + 'static,
    {
        Store::start(watch, self)
    }

    /// Starts a watch without a cache, for a service that keeps its own, smaller form of each object.
    pub fn follow<K: Resource>(&self, watch: &Watch<K>, observer: Arc<impl Observer>) {
        let reflector = self.reflector(watch.source(), Arc::new(Observed(observer)));
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(reflector.run()));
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
