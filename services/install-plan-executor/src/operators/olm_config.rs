//! Says in the OLMConfig whether copied CSVs are disabled, and gone.

use std::sync::Arc;

use towline_controller::{
    Controller, Failure, Keys, ObjectKey, Outcome, Precondition, Reads, Scope,
};
use towline_kube_types::conditions::Conditions;
use towline_kube_types::olm::{COPIED_FROM_LABEL, OlmConfig, OlmConfigStatus};
use towline_operators::{Kind, groups};

use super::caches::{Caches, SINGLETON};

pub(super) struct OlmConfigs(pub(super) Arc<Caches>);

/// Whether the CSVs that serve all namespaces are to have no copies.
pub(super) fn disables_copies(caches: &Caches, read: &Reads) -> bool {
    let is_set = |config: &OlmConfig| config.spec.features.disable_copied_csvs.then_some(());
    !caches.configs.pick(read, Scope::Object("", SINGLETON), is_set).is_empty()
}

impl Controller for OlmConfigs {
    type Key = ObjectKey;
    type Inputs = Arc<OlmConfig>;
    const NAME: &'static str = "olmconfig";

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.0.configs);
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Arc<OlmConfig>> {
        self.0.configs.get(read, "", &key.name)
    }

    async fn reconcile(
        &self,
        _: &ObjectKey,
        config: Arc<OlmConfig>,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let (holds, reason, message) = match config.spec.features.disable_copied_csvs {
            false => {
                (false, "CopiedCSVsEnabled", "CSVs are copied to every namespace that they serve")
            }
            true if self.has_unwanted_copies(read) => {
                (false, "CopiedCSVsDisabled", "copies are disabled, and are still being deleted")
            }
            true => (true, "CopiedCSVsDisabled", "CSVs that serve all namespaces have no copies"),
        };
        let old = config.status.clone().unwrap_or_default().conditions;
        let mut conditions = Conditions::after(&old, None);
        conditions.set("DisabledCopiedCSVs", Some(holds), reason, message);
        let status = OlmConfigStatus { conditions: conditions.finish_with_others(|_| true) };
        self.0.configs.set_status(read, &config, &status, Precondition::Uid).await?;
        Ok(Outcome::Done)
    }
}

impl OlmConfigs {
    fn has_unwanted_copies(&self, read: &Reads) -> bool {
        let global = self.0.groups.pick(read, Scope::All, |group| {
            group.metadata.namespace.clone().filter(|_| groups::is_global(groups::targets(group)))
        });
        let protected = Arc::clone(&self.0.protected);
        let origins = self.0.of(Kind::ClusterServiceVersion).pick(read, Scope::All, move |copy| {
            Some(copy.label(COPIED_FROM_LABEL)?.to_owned())
                .filter(|_| !protected.iter().any(|namespace| namespace == copy.home()))
        });
        origins.iter().any(|origin| global.contains(origin))
    }
}
