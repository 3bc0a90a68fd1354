//! What a plan does about the CSV that it replaces, just before its first write.

use serde_json::json;
use towline_kube_types::olm::PREVIOUS_BUNDLE_ANNOTATION;
use towline_subscriptions::bundles;

use super::attempt::Attempt;
use super::problem::Problem;
use crate::guest::api::ApiError;
use crate::guest::view::view;

impl Attempt<'_> {
    pub(super) async fn prepare_predecessors(&self) -> Result<(), Problem> {
        for csv in self.upgrades() {
            let Some(old) = self.cluster.csvs.get(&self.children, self.namespace, &csv.replaces)
            else {
                continue;
            };
            // In a rollback, and in an upgrade after one, the two CSVs would replace each other, and neither would run.
            if old.spec.replaces == csv.name {
                let unlinked =
                    self.cluster.csvs.patch(&old, json!({"spec": {"replaces": null}})).await;
                unlinked.map_err(|error| {
                    Problem::waiting(format_args!(
                        "cannot clear spec.replaces of {}: {}",
                        csv.replaces,
                        ApiError::from(error)
                    ))
                })?;
            }
            if self.plan.rolls_back().is_none() {
                self.record_bundle(&csv.package, &csv.replaces).await?;
            }
        }
        Ok(())
    }

    /// Records the outgoing bundle on its Subscription, so that a rollback finds it after the catalog has dropped it.
    async fn record_bundle(&self, package: &str, csv: &str) -> Result<(), Problem> {
        let Some(view) = view(self.cluster, &self.children, self.namespace) else { return Ok(()) };
        let Some(subscription) = view.subscriptions.iter().find(|own| own.spec.name == package)
        else {
            return Ok(());
        };
        let Some(record) = bundles::record(&view, subscription, csv) else { return Ok(()) };
        let change = json!({"metadata": {"annotations": {PREVIOUS_BUNDLE_ANNOTATION: record}}});
        match self.cluster.subscriptions.patch(subscription, change).await.map_err(ApiError::from) {
            // A webhook that guards Subscriptions, or is down, must not stop an upgrade that OLM would make.
            Err(error) if !matches!(error.code(), 0 | 429) => {
                tracing::warn!(csv, %error, "cannot record the outgoing bundle")
            }
            Err(error) => {
                return Err(Problem::waiting(format_args!(
                    "cannot record the bundle of {csv}: {error}"
                )));
            }
            Ok(_) => {}
        }
        Ok(())
    }
}
