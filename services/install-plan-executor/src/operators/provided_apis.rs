//! Keeps every OperatorGroup's list of provided APIs. One key does so for all, so that no two groups claim an API at once.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use towline_controller::{Controller, Failure, Keys, Outcome, Reads, Scope};
use towline_kube_types::olm::OperatorGroup;
use towline_operators::Kind;
use towline_operators::provided_apis::{self, ANNOTATION, Claim};

use super::caches::{Caches, SINGLETON};
use super::writer::{merge, run_all};

const WRITES_AT_ONCE: usize = 16;

pub(super) struct ProvidedApis(pub(super) Arc<Caches>);

impl Controller for ProvidedApis {
    type Key = &'static str;
    type Inputs = ();
    const NAME: &'static str = "providedapis";

    fn keys(&self, keys: &mut Keys<&'static str>) {
        keys.always(SINGLETON);
    }

    fn inputs(&self, _: &&'static str, _: &Reads) -> Option<()> {
        Some(())
    }

    async fn reconcile(&self, _: &&'static str, (): (), read: &Reads) -> Result<Outcome, Failure> {
        let claims = self.0.csvs.pick(read, Scope::All, |csv| Some(Claim::of(csv)));
        let changes = provided_apis::changes(&self.0.groups.list(&read.with_status()), &claims);
        let write = async |(group, apis): (Arc<OperatorGroup>, String)| {
            let change = json!({"metadata": {"annotations": {ANNOTATION: apis}}});
            let written =
                merge(&self.0.api(), Kind::OperatorGroup, &group.metadata, change).await?;
            if let Some(written) =
                written.and_then(|written| OperatorGroup::deserialize(written).ok())
            {
                self.0.groups.observe(written);
            }
            Ok(())
        };
        let writes: Vec<_> = changes.into_iter().map(write).collect();
        run_all(writes, WRITES_AT_ONCE).await
    }
}
