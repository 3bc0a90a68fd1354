//! Keeps the OperatorCondition of each CSV, and the role by which the operator writes it.

use std::sync::Arc;

use serde::Deserialize;
use towline_controller::{
    Controller, Failure, Keys, ObjectKey, Outcome, Precondition, Reads, Scope,
};
use towline_kube_types::olm::OperatorCondition;
use towline_operators::ownership::Owners;
use towline_operators::{Csv, Kind, operator_condition};

use super::caches::Caches;
use super::writer::{Writer, merge};

pub(super) struct OperatorConditions(pub(super) Arc<Caches>);

impl Controller for OperatorConditions {
    type Key = ObjectKey;
    type Inputs = Csv;
    const NAME: &'static str = "operatorcondition";

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.0.csvs);
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Csv> {
        let csv = self.0.csvs.specs(read, Scope::Object(&key.namespace, &key.name)).pop()?;
        (!csv.is_terminating()
            && self.0.conditions.served(read)
            && self.0.is_live(read, &key.namespace))
        .then_some(csv)
    }

    async fn reconcile(&self, key: &ObjectKey, csv: Csv, read: &Reads) -> Result<Outcome, Failure> {
        let (store, object) = (&self.0.conditions, operator_condition::object(&csv));
        let mut condition = match store.get(read, &key.namespace, &key.name) {
            Some(condition) => condition,
            None => store.create(&object).await?,
        };
        if !operator_condition::is_current(&csv, &condition) {
            let written =
                merge(&self.0.api(), Kind::OperatorCondition, &condition.metadata, object).await?;
            let Some(written) =
                written.and_then(|written| OperatorCondition::deserialize(written).ok())
            else {
                return Ok(Outcome::Done);
            };
            store.observe(written.clone());
            condition = Arc::new(written);
        }
        if !condition.spec.conditions.is_empty() {
            store
                .set_status(
                    read,
                    &condition,
                    &operator_condition::next_status(&condition),
                    Precondition::ResourceVersion,
                )
                .await?;
        }
        let writer = Writer::own(&self.0, read);
        for manifest in operator_condition::roles(&csv, &condition) {
            writer.put(&manifest, &Owners::NO_CSV).await?;
        }
        Ok(Outcome::Done)
    }
}
