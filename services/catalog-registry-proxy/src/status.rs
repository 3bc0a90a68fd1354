//! The one writer of CatalogSource status.

mod desired;
pub(crate) mod services;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use kube::core::ObjectMeta;
use towline_controller::{Controller, Failure, Fingerprint, Outcome};
use towline_kube_types::conditions;
use towline_kube_types::olm::CatalogSourceStatus;

use self::desired::{Facts, desired};
use self::services::{Endpoint, Exposer, Exposure};
use crate::state::{Catalog, Catalogs, Key, Service};

pub(crate) async fn run(catalogs: &Arc<Catalogs>, endpoint: Option<Endpoint>) {
    if catalogs.guest.observing() {
        return;
    }
    let exposer = endpoint.map(|endpoint| Exposer::start(catalogs, endpoint));
    let controller = Arc::new(StatusWriter { catalogs: Arc::clone(catalogs), exposer });
    catalogs.guest.run(controller, catalogs.context.status_queue.clone()).await;
}

struct StatusWriter {
    catalogs: Arc<Catalogs>,
    exposer: Option<Exposer>,
}

impl Controller for StatusWriter {
    type Key = Key;

    const NAME: &'static str = "catalog-status";
    const WORKERS: usize = 8;

    fn fingerprint(&self, key: &Key) -> Option<Fingerprint> {
        let (source, catalog) = self.catalogs.get(key)?;
        let state = catalog.state();
        let fingerprint = Fingerprint::of(&source.metadata, &[])
            .input(&(&catalog.feed, state.health, &state.error, state.updates, &state.address))
            .input(&(state.snapshot.is_some(), format!("{:?}", state.provision)));
        Some(fingerprint.child(&self.exposer.as_ref().map(|exposer| exposer.live(key))))
    }

    async fn reconcile(&self, key: &Key) -> Result<Outcome, Failure> {
        let Some((source, catalog)) = self.catalogs.get(key) else { return Ok(Outcome::Done) };
        let state = catalog.state();
        let served_here =
            state.provision.as_ref().map(|provision| provision.service == Service::Here);
        let (exposure, failure) = match (&self.exposer, served_here) {
            (Some(exposer), Some(wanted)) => match exposer.sync(&source, wanted).await {
                Ok(exposure) => (exposure, None),
                Err(failure) => (Exposure::Failed(failure.to_string()), Some(failure)),
            },
            _ => (Exposure::Outside, None),
        };

        let current = source.status.clone().unwrap_or_default();
        // packageserver empties a catalog when our port closes. If it reconnects before the catalog has loaded
        // again, only a status write makes it read once more.
        let is_serving = matches!(exposure, Exposure::Served { .. }) && state.snapshot.is_some();
        let new_content = state.updates != catalog.announced.load(Ordering::Relaxed)
            || is_serving && !catalog.announced_here.load(Ordering::Relaxed);
        let facts = Facts {
            source: &source,
            feed: &catalog.feed,
            state: &state,
            exposure: &exposure,
            new_content,
        };
        let status = desired(&facts, &current, &conditions::now());
        // After a write whose answer was lost, the cache may not show what the server has.
        if status != current || catalog.unsure.load(Ordering::Relaxed) {
            let outcome = self.write(&catalog, &status).await;
            let is_refusal = |error: &kube::Error| matches!(error, kube::Error::Api(status) if status.code < 500);
            catalog.unsure.store(
                status != current && outcome.as_ref().is_err_and(|error| !is_refusal(error)),
                Ordering::Relaxed,
            );
            outcome?;
        }
        catalog.announced.store(state.updates, Ordering::Relaxed);
        catalog.announced_here.store(is_serving, Ordering::Relaxed);
        failure.map_or(Ok(Outcome::Done), Err)
    }
}

impl StatusWriter {
    async fn write(
        &self,
        catalog: &Catalog,
        status: &CatalogSourceStatus,
    ) -> Result<(), kube::Error> {
        let object = ObjectMeta {
            namespace: Some(catalog.key.namespace.clone()),
            name: Some(catalog.key.name.clone()),
            uid: Some(catalog.uid.clone()),
            ..ObjectMeta::default()
        };
        match self.catalogs.guest.put_status(&object, status).await {
            Ok(written) => self.catalogs.sources.observe(written),
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            // The write succeeded, and the answer is as undecodable as the object was.
            Err(kube::Error::SerdeError(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
