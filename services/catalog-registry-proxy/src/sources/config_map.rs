//! Loads `configmap` and `internal` catalogs, with no pod.

mod owners;

use std::sync::{Arc, OnceLock};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PartialObjectMeta;
use kube::{Api, ResourceExt};
use tokio::time::Instant;
use towline_catalog::{LoadError, Snapshot};
use towline_controller::{Controller, Failure, Fingerprint, Outcome, Queue, Store, Watch};
use towline_kube_types::olm::ConfigMapReference;

use crate::metrics;
use crate::state::{Catalog, Catalogs, Fault, Feed, Key, Provision, Service};

const REASON: &str = "ConfigMapError";

pub(crate) async fn run(catalogs: &Arc<Catalogs>) {
    let queue = Queue::default();
    let changed = queue.clone();
    catalogs.sources.on_change(move |source| {
        if !source.spec.config_map.is_empty() {
            changed.notify(Key::of(&source.metadata));
        }
    });
    let controller =
        Loader { catalogs: Arc::clone(catalogs), queue: queue.clone(), versions: OnceLock::new() };
    tokio::join!(catalogs.guest.run(Arc::new(controller), queue), owners::release_former(catalogs));
}

struct Loader {
    catalogs: Arc<Catalogs>,
    queue: Queue<Key>,
    /// The name and version of every ConfigMap. Most clusters never need this watch, so it starts late.
    versions: OnceLock<Store<PartialObjectMeta<ConfigMap>>>,
}

impl Controller for Loader {
    type Key = Key;

    const NAME: &'static str = "configmap-catalog";
    const WORKERS: usize = 4;

    fn fingerprint(&self, key: &Key) -> Option<Fingerprint> {
        let (source, catalog) = self.catalogs.get(key)?;
        let Feed::ConfigMap(name) = &catalog.feed else { return None };
        let version =
            self.versions().get(&key.namespace, name).and_then(|it| it.resource_version());
        Some(Fingerprint::of(&source.metadata, &[]).input(&version))
    }

    async fn reconcile(&self, key: &Key) -> Result<Outcome, Failure> {
        let Some((_, catalog)) = self.catalogs.get(key) else { return Ok(Outcome::Done) };
        let Feed::ConfigMap(name) = &catalog.feed else { return Ok(Outcome::Done) };
        let api = Api::<ConfigMap>::namespaced(self.catalogs.guest.client.clone(), &key.namespace);
        let mut provision = Provision::new(Service::Here);
        provision.config_map = catalog.state().provision.and_then(|before| before.config_map);
        let outcome = self.load(&api, name, &catalog, &mut provision).await;
        catalog.provide(provision);
        outcome.and(Ok(Outcome::Done))
    }
}

impl Loader {
    fn versions(&self) -> &Store<PartialObjectMeta<ConfigMap>> {
        self.versions.get_or_init(|| {
            let store = self.catalogs.guest.watch(Watch::all().shape(
                |it: &mut PartialObjectMeta<ConfigMap>| {
                    (it.metadata.annotations, it.metadata.labels, it.metadata.owner_references) =
                        (None, None, None);
                    true
                },
            ));
            let (sources, queue) = (self.catalogs.sources.clone(), self.queue.clone());
            store.on_change(move |changed| {
                let Key { namespace, name } = Key::of(&changed.metadata);
                let readers = sources
                    .in_namespace(&namespace)
                    .into_iter()
                    .filter(|source| source.spec.config_map == name);
                readers.for_each(|source| queue.notify(Key::of(&source.metadata)));
            });
            store
        })
    }

    async fn load(
        &self,
        api: &Api<ConfigMap>,
        name: &str,
        catalog: &Catalog,
        provision: &mut Provision,
    ) -> Result<(), Failure> {
        let refuse = |failure: fn(&'static str, String) -> Failure, cause: String| {
            let message = format!("ConfigMap {name:?}: {cause}");
            catalog.refuse(&message);
            failure(REASON, message)
        };
        let mut config_map = match api.get_opt(name).await {
            Ok(Some(config_map)) => config_map,
            Ok(None) => {
                return Err(refuse(
                    Failure::stalled,
                    "it does not exist: create it in the CatalogSource's namespace".to_owned(),
                ));
            }
            Err(error) => return Err(refuse(Failure::retry, Failure::from(error).to_string())),
        };
        // This comes first, because a ConfigMap that is no valid catalog is the user's too.
        let guest = &self.catalogs.guest;
        let released = if guest.observing() {
            Ok(())
        } else {
            owners::release(&guest.client, &config_map.metadata).await
        };
        let (data, snapshots, started) = (
            config_map.data.take().unwrap_or_default(),
            Arc::clone(&self.catalogs.snapshots),
            Instant::now(),
        );
        let loading = tokio::task::spawn_blocking(move || {
            Snapshot::load_config_map(&data, snapshots.scratch()).map(|it| snapshots.hold(it))
        });
        let loaded = loading.await.map_err(|error| refuse(Failure::retry, error.to_string()))?;
        metrics::loaded(started.elapsed(), loaded.is_ok());
        let snapshot = loaded.map_err(|error| match error {
            LoadError::Invalid(_) => refuse(Failure::stalled, error.to_string()),
            LoadError::Spool(_) => refuse(Failure::retry, error.to_string()),
        })?;
        catalog.check_update(&snapshot).map_err(|why| refuse(Failure::stalled, why))?;
        catalog.publish(snapshot);

        provision.config_map = Some(ConfigMapReference {
            name: name.to_owned(),
            namespace: catalog.key.namespace.clone(),
            uid: config_map.uid().unwrap_or_default(),
            resource_version: config_map.resource_version().unwrap_or_default(),
            last_update_time: None,
        });
        match released {
            // An edit came first, and its event brings us back.
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(()),
            outcome => outcome.map_err(|error| {
                let failure = Failure::from(error);
                let message = format!(
                    "ConfigMap {name:?} is served, but its label and owners cannot be updated: {failure}"
                );
                provision.fault = Some(Fault { reason: REASON, message });
                failure
            }),
        }
    }
}
