//! Checks a CRD's stored objects against the schema that is about to replace its own.

use std::sync::{Arc, OnceLock};

use kube::Resource;
use kube::api::DynamicObject;
use kube::runtime::events::EventType;
use serde_json::Value;
use towline_controller::{ListError, Pager, Watch};
use towline_install_plan::crd::{self, KeepReason, LiveWebhook, Schema, SchemaError};

use super::{Decision, blocked};
use crate::guest::api::resource;
use crate::guest::triggers::RetryTrigger;
use crate::install_plans::attempt::{Attempt, Task};
use crate::install_plans::problem::{Problem, Severity};

/// A stored object that failed a check.
struct Finding {
    /// Its kind, namespace and name.
    object: String,
    /// What the check said.
    detail: String,
    trigger: RetryTrigger,
}

/// Why the stored objects do not pass.
pub(super) enum StoredError {
    /// They cannot be listed.
    Unreadable(Problem),
    /// One does not fit, or they cannot be checked.
    Refused(Problem),
}

/// Without a working webhook, objects can be read only in the version in which they are stored. They will look the
/// same in every version once that webhook is gone.
fn readable_version<'a>(live: &'a Value, is_webhook_down: bool, wanted: &'a str) -> &'a str {
    let storage = crd::storage_version(live).filter(|storage| crd::serves(live, storage));
    storage.filter(|_| is_webhook_down).unwrap_or(wanted)
}

impl Attempt<'_> {
    /// The first stored value that the bundle's schemas would erase.
    pub(super) async fn find_pruned(
        &self,
        task: &Task,
        live: &Value,
        decision: &Decision,
    ) -> Result<Option<KeepReason>, StoredError> {
        // A rollback has made sure that objects are stored only in versions that the earlier CRD has.
        let is_converted = crd::has_webhook(&decision.desired)
            || (self.plan.rolls_back().is_some() && crd::has_webhook(live))
            || matches!(decision.webhook, LiveWebhook::Declared | LiveWebhook::InUse);
        for (read, through) in crd::pruning_risks(live, &decision.desired, is_converted) {
            let (desired, through) = (Arc::clone(&decision.desired), through.to_owned());
            let check = move |object: &mut Value| Ok(crd::pruned_field(&desired, &through, object));
            let version = readable_version(live, decision.is_webhook_dead, read);
            let mut found = self.find_stored(task, version, check.clone()).await;
            // The webhook may be down because this plan is what installs its pods.
            if is_converted && matches!(found, Err(StoredError::Unreadable(_))) {
                found = self.find_stored(task, readable_version(live, true, read), check).await;
            }
            if let Some(Finding { object, detail, .. }) = found? {
                return Ok(Some(KeepReason::WouldPrune { object, field: detail }));
            }
        }
        Ok(None)
    }

    /// Refuses the bundle's schema of `version` if a stored object does not fit it.
    pub(super) async fn check_stored(
        &self,
        task: &Task,
        live: &Value,
        decision: &Decision,
        version: &str,
    ) -> Result<(), StoredError> {
        // Compiling a large schema takes a while, and most CRDs have no objects.
        let (desired, name, schema) =
            (Arc::clone(&decision.desired), version.to_owned(), OnceLock::new());
        let check = move |object: &mut Value| {
            let schema = schema.get_or_init(|| Schema::new(crd::schema_of(&desired, &name)));
            Ok(schema.as_ref().map_err(Clone::clone)?.violation(object))
        };
        let error = match self
            .find_stored(task, readable_version(live, decision.is_webhook_dead, version), check)
            .await
        {
            Ok(None) => return Ok(()),
            Ok(Some(Finding { object, detail, trigger })) => {
                let cause = format!(
                    "the existing {object} does not fit the new schema of version {version}: {detail}. \
                     Correct or delete that object."
                );
                StoredError::Refused(blocked(Severity::Failed, task, cause).until([trigger]))
            }
            Err(error) => error,
        };
        // The new webhook may convert them differently, and it cannot be asked yet.
        if crd::has_webhook(&decision.desired) || decision.webhook == LiveWebhook::Declared {
            let (plan, message) = (self.plan.object_ref(&()), Problem::from(error).message);
            if self.is_stored() {
                self.cluster
                    .event(&plan, None, EventType::Warning, "CRDValidation", &message)
                    .await;
            }
            return Ok(());
        }
        Err(error)
    }

    /// Reads every object in `version`, until `check` says something about one.
    async fn find_stored(
        &self,
        task: &Task,
        version: &str,
        check: impl Fn(&mut Value) -> Result<Option<String>, SchemaError> + Send + Sync + 'static,
    ) -> Result<Option<Finding>, StoredError> {
        let unchecked = |severity, cause: &dyn std::fmt::Display| {
            blocked(
                severity,
                task,
                format_args!("cannot check the existing objects of version {version}: {cause}"),
            )
        };
        let (plural, group) = task.object.name.split_once('.').unwrap_or_default();
        let api_version = format!("{group}/{version}");
        let all = Watch::<DynamicObject>::of(resource(&api_version, plural));
        let (mut pager, check) = (Pager::new(&self.own.0, &all), Arc::new(check));
        loop {
            let page = match pager.next().await {
                Ok(Some(page)) => page,
                Ok(None) => return Ok(None),
                Err(error) if error.is_not_served() => return Ok(None),
                Err(error @ ListError::Limit(_)) => {
                    return Err(StoredError::Refused(unchecked(Severity::Failed, &error)));
                }
                Err(error) => {
                    let cause = towline_server::describe(&error);
                    return Err(StoredError::Unreadable(unchecked(Severity::Waiting, &cause)));
                }
            };
            let check = Arc::clone(&check);
            let checked = towline_budget::spawn_blocking(move || {
                for json in page.items()? {
                    let mut object: Value =
                        serde_json::from_str(json.get()).map_err(|_| ListError::Malformed)?;
                    if let Some(detail) = check(&mut object).transpose() {
                        return Ok(Some((detail, object)));
                    }
                }
                Ok::<_, ListError>(None)
            });
            let found = checked
                .await
                .map_err(|error| StoredError::Refused(unchecked(Severity::Waiting, &error)))?
                .map_err(|error| StoredError::Refused(unchecked(Severity::Waiting, &error)))?;
            let Some((detail, object)) = found else { continue };
            let detail = detail
                .map_err(|error| StoredError::Refused(unchecked(Severity::Failed, &error)))?;
            let (kind, metadata) =
                (object["kind"].as_str().unwrap_or_default(), &object["metadata"]);
            let (namespace, name) =
                (metadata["namespace"].as_str(), metadata["name"].as_str().unwrap_or_default());
            let prefix = namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
            let trigger = RetryTrigger::object(&api_version, plural, namespace, name);
            return Ok(Some(Finding { object: format!("{kind} {prefix}{name}"), detail, trigger }));
        }
    }
}

impl From<StoredError> for Problem {
    fn from(error: StoredError) -> Self {
        let (StoredError::Unreadable(problem) | StoredError::Refused(problem)) = error;
        problem
    }
}
