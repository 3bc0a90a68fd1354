//! Making an object as the bundle has it, by whichever request the API server accepts.
//!
//! Server-side apply comes first. It refuses manifests that a create accepts, such as one with an unknown field or a
//! repeated item, and its merge with others' fields may be invalid. Then the object is created or replaced instead.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use towline_install_plan::update::{self, Replacement, Search};

use crate::guest::api::{Answer, ApiError, Mode, Target};

impl Target<'_> {
    /// Writes `desired` in place of `live`, and fails with a conflict if that has changed.
    pub(super) async fn put(
        self,
        desired: &Value,
        live: Option<&Value>,
    ) -> Result<Answer, ApiError> {
        let Some(live) = live else {
            return match self.apply(desired).await {
                Err(error) if error.may_be_applys_fault() => self.create(desired).await,
                outcome => outcome,
            };
        };
        let mut answer = match (update::take_over(desired, live), self.mode) {
            (None, _) => self.update(desired, live).await?,
            // A dry run of an apply would still include the old bundle's fields, so a replace is tried instead.
            (Some(_), Mode::DryRun) => self.replace(desired, live).await?,
            (Some(managers), Mode::Write) => {
                let version = &live["metadata"]["resourceVersion"];
                let change =
                    json!({"metadata": {"resourceVersion": version, "managedFields": managers}});
                let taken_over = self.merge(&change).await?.object;
                self.update(desired, &taken_over).await?
            }
        };
        answer.displaced = update::displaced(live, &answer.object);
        Ok(answer)
    }

    async fn update(self, desired: &Value, live: &Value) -> Result<Answer, ApiError> {
        let mut applied = desired.clone();
        update::leave_to_others(&mut applied, live);
        applied["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        match self.apply(&applied).await {
            Err(error) if error.may_be_applys_fault() => self.replace(desired, live).await,
            outcome => outcome,
        }
    }

    /// Replaces `live` with `desired` and those of the others' additions that the server accepts beside it.
    async fn replace(self, desired: &Value, live: &Value) -> Result<Answer, ApiError> {
        let replacement = Replacement::new(desired, live);
        let all = (0..replacement.additions()).collect();
        match self.json_patch(&replacement.patch(&all)).await {
            Err(error) if error.is_rejection() && !all.is_empty() => {}
            outcome => return outcome,
        }
        // If the bundle's object alone is refused too, then that refusal is the one to report.
        let dry_run = Self { mode: Mode::DryRun, ..self };
        let alone = dry_run.json_patch(&replacement.patch(&BTreeSet::new())).await?;
        if self.mode == Mode::DryRun {
            return Ok(alone);
        }
        let mut search = Search::among(replacement.additions());
        while let Some(trial) = search.trial() {
            match dry_run.json_patch(&replacement.patch(&trial)).await {
                // Only a rejection shows that a field has to go. After any other error, nothing is removed.
                Err(error) if !error.is_rejection() => return Err(error),
                outcome => search.report(outcome.is_ok()),
            }
        }
        self.json_patch(&replacement.patch(search.kept())).await
    }
}
