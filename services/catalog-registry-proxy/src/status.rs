//! The one writer of CatalogSource status.

mod desired;
pub(crate) mod services;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use towline_controller::{Controller, Failure, Keys, ObjectKey, Outcome, Precondition, Reads};
use towline_kube_types::conditions;
use towline_kube_types::olm::CatalogSource;

use self::desired::{Facts, desired};
use self::services::{Exposure, Exposures};
use crate::packages::indexes::Packages;
use crate::state::{Catalog, Catalogs, Service};

pub(crate) async fn run(
    catalogs: &Arc<Catalogs>,
    endpoint: Option<SocketAddr>,
    serves_packages: bool,
) {
    if catalogs.guest.observing() {
        return;
    }
    let exposures = endpoint.map(|endpoint| Exposures::start(&catalogs.guest, endpoint));
    let controller =
        Arc::new(StatusWriter { catalogs: Arc::clone(catalogs), exposures, serves_packages });
    catalogs.guest.run(controller).await;
}

struct StatusWriter {
    catalogs: Arc<Catalogs>,
    exposures: Option<Exposures>,
    /// Whether Towline serves the guest's PackageManifests itself.
    serves_packages: bool,
}

impl Controller for StatusWriter {
    type Key = ObjectKey;
    type Inputs = (Arc<CatalogSource>, Arc<Catalog>);

    const NAME: &'static str = "catalog-status";
    const WORKERS: usize = 8;

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.catalogs.sources);
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Self::Inputs> {
        self.catalogs.get(read, key)
    }

    async fn reconcile(
        &self,
        key: &ObjectKey,
        (source, catalog): Self::Inputs,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let state = catalog.state(read);
        let served_here = state.setup.as_ref().map(|setup| setup.service == Service::Here);
        let (exposure, failure) = match (&self.exposures, served_here) {
            (Some(exposures), Some(wanted)) => match exposures.sync(read, &source, wanted).await {
                Ok(exposure) => (exposure, None),
                Err(failure) => (Exposure::Failed(failure.to_string()), Some(failure)),
            },
            _ => (Exposure::Outside, None),
        };

        // A CatalogSource that cannot be decoded is not in the cache, and gets a whole new status.
        let sources = &self.catalogs.sources;
        let live = sources
            .get(read, &key.namespace, &key.name)
            .filter(|live| live.metadata.uid == source.metadata.uid);
        let live = live.as_ref().unwrap_or(&source);
        let current = live.status.clone().unwrap_or_default();
        // packageserver empties a catalog when our port closes. If it reconnects before the catalog has loaded
        // again, only a status write makes it read once more.
        let is_serving = matches!(exposure, Exposure::Served { .. }) && state.snapshot.is_some();
        let new_content = state.updates != catalog.announced.load(Ordering::Relaxed)
            || is_serving && !catalog.announced_here.load(Ordering::Relaxed);
        let packages = self.serves_packages.then(|| catalog.packages.pick(read, Packages::clone));
        let facts = Facts {
            packages: packages.as_ref(),
            source: &source,
            origin: &catalog.origin,
            state: &state,
            exposure: &exposure,
            new_content,
        };
        let status = desired(&facts, &current, &conditions::now());
        sources.set_status(read, live, &status, Precondition::Uid).await?;
        catalog.announced.store(state.updates, Ordering::Relaxed);
        catalog.announced_here.store(is_serving, Ordering::Relaxed);
        failure.map_or(Ok(Outcome::Done), Err)
    }
}
