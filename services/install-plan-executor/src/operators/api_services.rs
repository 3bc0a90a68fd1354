//! Deletes an APIService whose CSV went without its clean-up, since a dead one blocks the deletion of every namespace.

use std::sync::Arc;

use towline_controller::{Controller, Failure, Keys, Outcome, Precondition, Reads};
use towline_operators::ownership::labelled_owner;
use towline_operators::{Component, Kind};

use super::caches::Caches;
use super::writer::path;

const CSV: Kind = Kind::ClusterServiceVersion;

pub(super) struct OrphanedApiServices(pub(super) Arc<Caches>);

impl Controller for OrphanedApiServices {
    type Key = String;
    /// The APIService, and the path of its owner.
    type Inputs = (Arc<Component>, String);
    const NAME: &'static str = "apiservice";

    fn keys(&self, keys: &mut Keys<String>) {
        keys.map(self.0.of(Kind::ApiService), |service| {
            labelled_owner(service, CSV).and(service.name.clone())
        });
    }

    fn inputs(&self, name: &String, read: &Reads) -> Option<Self::Inputs> {
        let service = self.0.of(Kind::ApiService).get(read, "", name)?;
        let (namespace, owner) = labelled_owner(&service.metadata, CSV)?;
        let owner = (!self.0.has_csv(read, namespace, owner))
            .then(|| path(CSV, namespace, owner).object)?;
        Some((service, owner))
    }

    async fn reconcile(
        &self,
        _: &String,
        (service, owner): Self::Inputs,
        _: &Reads,
    ) -> Result<Outcome, Failure> {
        // The cache of CSVs may be behind that of APIServices.
        if self.0.api().get(&owner).await?.is_none() {
            self.0.of(Kind::ApiService).delete(&service, Precondition::ResourceVersion).await?;
        }
        Ok(Outcome::Done)
    }
}
