//! Loads `configmap` and `internal` catalogs, with no pod.

mod owners;

use std::sync::{Arc, OnceLock};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PartialObjectMeta;
use kube::{Api, ResourceExt};
use tokio::time::Instant;
use towline_budget::Work;
use towline_catalog::{LoadError, Snapshot, SpoolError};
use towline_controller::{
    Controller, Failure, Keys, ObjectKey, Outcome, Reads, Scope, Store, Watch,
};
use towline_kube_types::olm::ConfigMapReference;

use crate::metrics;
use crate::state::{Catalog, Catalogs, Fault, Origin, Service, Setup};

const REASON: &str = "ConfigMapError";

pub(crate) async fn run(catalogs: &Arc<Catalogs>) {
    let loader = Loader { catalogs: Arc::clone(catalogs), versions: OnceLock::new() };
    tokio::join!(catalogs.guest.run(Arc::new(loader)), owners::release_former(catalogs));
}

struct Loader {
    catalogs: Arc<Catalogs>,
    /// The name and version of every ConfigMap. Most clusters never need this watch, so it starts late.
    versions: OnceLock<Store<PartialObjectMeta<ConfigMap>>>,
}

impl Controller for Loader {
    type Key = ObjectKey;
    /// The catalog, and the name of its ConfigMap.
    type Inputs = (Arc<Catalog>, String);

    const NAME: &'static str = "configmap-catalog";
    const WORKERS: usize = 4;

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.catalogs.sources);
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Self::Inputs> {
        let (_, catalog) = self.catalogs.get(read, key)?;
        let Origin::ConfigMap(name) = catalog.origin.clone() else { return None };
        let versions = self
            .versions
            .get_or_init(|| self.catalogs.guest.watch(Watch::all().metadata_keys(&[])));
        // The ConfigMap itself is read from the server, so its version is picked here to wake the key on a change.
        versions.pick(read, Scope::Object(&key.namespace, &name), ResourceExt::resource_version);
        Some((catalog, name))
    }

    async fn reconcile(
        &self,
        _: &ObjectKey,
        (catalog, name): Self::Inputs,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let mut setup = Setup::new(Service::Here);
        setup.config_map = catalog.setup(read).and_then(|before| before.config_map);
        let outcome = self.load(read, &name, &catalog, &mut setup).await;
        catalog.record_setup(setup);
        outcome.and(Ok(Outcome::Done))
    }
}

impl Loader {
    async fn load(
        &self,
        read: &Reads,
        name: &str,
        catalog: &Catalog,
        setup: &mut Setup,
    ) -> Result<(), Failure> {
        let refuse = |failure: fn(&'static str, String) -> Failure, cause: String| {
            let message = format!("ConfigMap {name:?}: {cause}");
            catalog.refuse(&message);
            failure(REASON, message)
        };
        let guest = &self.catalogs.guest;
        let api = Api::<ConfigMap>::namespaced(guest.client.clone(), &catalog.key.namespace);
        let found = api.get_opt(name).await;
        let found = found.map_err(|error| refuse(Failure::retry, Failure::from(error).to_string()));
        let absent = "it does not exist: create it in the CatalogSource's namespace";
        let mut config_map = found?.ok_or_else(|| refuse(Failure::stalled, absent.to_owned()))?;
        // OLM's owner references are removed before the load, so that an invalid ConfigMap is kept from deletion too.
        let released = if guest.observing() {
            Ok(())
        } else {
            owners::release(&guest.client, &config_map.metadata).await
        };
        let data = config_map.data.take().unwrap_or_default();
        let (snapshots, started) = (Arc::clone(&self.catalogs.context.snapshots), Instant::now());
        let meter = catalog.meter();
        let scratch = snapshots.scratch(&meter);
        let loading = guest.budget().turn(Work::Catalog).await.run(move || {
            Snapshot::load_config_map(&data, scratch).map(|loaded| snapshots.share(loaded))
        });
        let loaded = loading.await.map_err(|error| refuse(Failure::retry, error.to_string()))?;
        let loaded = catalog.charge(&meter, loaded, |refusal| SpoolError::Budget(refusal).into());
        metrics::loaded(started.elapsed(), loaded.is_ok());
        let snapshot = loaded.map_err(|error| match error {
            LoadError::Invalid(_) => refuse(Failure::stalled, error.to_string()),
            LoadError::Spool(_) => refuse(Failure::retry, error.to_string()),
        })?;
        catalog.check_update(read, &snapshot).map_err(|why| refuse(Failure::stalled, why))?;
        catalog.publish(snapshot);

        setup.config_map = Some(ConfigMapReference {
            name: name.to_owned(),
            namespace: catalog.key.namespace.clone(),
            uid: config_map.uid().unwrap_or_default(),
            resource_version: config_map.resource_version().unwrap_or_default(),
            last_update_time: None,
        });
        match released {
            // The ConfigMap was edited meanwhile, and that edit wakes this key again.
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(()),
            outcome => outcome.map_err(|error| {
                let failure = Failure::from(error);
                let message = format!(
                    "ConfigMap {name:?} is served, but its label and owners cannot be updated: {failure}"
                );
                setup.fault = Some(Fault { reason: REASON, message });
                failure
            }),
        }
    }
}
