//! The one writer of CatalogSource status.

mod desired;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use towline_gate::{Controller, Failure, Fingerprint, Outcome};
use towline_resources::olm::CatalogSource;

use self::desired::{Facts, desired};
use crate::catalogs::{Catalogs, Key};
use crate::packageserver::{Endpoint, Exposer, Exposure};
use crate::slot::Service;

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
        let (source, slot) = self.catalogs.slot(key)?;
        let state = slot.state();
        let fingerprint = Fingerprint::of(&source.metadata, &[])
            .input(&(&slot.feed, state.health, &state.error, state.updates, &state.address))
            .input(&format!("{:?}", state.provision));
        Some(fingerprint.child(&self.exposer.as_ref().map(|exposer| exposer.live(key))))
    }

    async fn reconcile(&self, key: &Key) -> Result<Outcome, Failure> {
        let Some((source, slot)) = self.catalogs.slot(key) else { return Ok(Outcome::Done) };
        let state = slot.state();
        let served_here =
            state.provision.as_ref().map(|provision| provision.service == Service::Here);
        let (exposure, failure) = match (&self.exposer, served_here) {
            (Some(exposer), Some(wanted)) => {
                match exposer.sync(&source, wanted).await.map_err(Failure::from) {
                    Ok(exposure) => (exposure, None),
                    Err(failure) => (Exposure::Failed(failure.to_string()), Some(failure)),
                }
            }
            _ => (Exposure::Outside, None),
        };

        let current = source.status.clone().unwrap_or_default();
        let new_content = state.updates != slot.announced.load(Ordering::Relaxed);
        let facts = Facts {
            source: &source,
            feed: &slot.feed,
            state: &state,
            exposure: &exposure,
            new_content,
        };
        let status = desired(&facts, &current, jiff::Timestamp::now());
        if status != current {
            let patch = json!({"metadata": {"uid": slot.uid}, "status": merge_patch(&json!(current), json!(status))});
            let api = Api::<CatalogSource>::namespaced(
                self.catalogs.guest.client.clone(),
                &key.namespace,
            );
            match api.patch_status(&key.name, &PatchParams::default(), &Patch::Merge(patch)).await {
                Ok(written) => self.catalogs.sources.observe(written),
                Err(kube::Error::Api(status)) if status.is_not_found() => {}
                // The write succeeded, and the answer is as undecodable as the object was.
                Err(kube::Error::SerdeError(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        slot.announced.store(state.updates, Ordering::Relaxed);
        failure.map_or(Ok(Outcome::Done), Err)
    }
}

/// `new`, with a null for each field that only `old` has.
fn merge_patch(old: &Value, mut new: Value) -> Value {
    if let (Some(old), Some(fields)) = (old.as_object(), new.as_object_mut()) {
        for (name, value) in old {
            let field = fields.entry(name).or_insert(Value::Null);
            *field = merge_patch(value, field.take());
        }
    }
    new
}
