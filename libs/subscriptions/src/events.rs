//! The Kubernetes events that a pass's writes cause.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use kube::runtime::events::EventType;
use towline_kube_types::olm::{RESOLUTION_FAILED, SubscriptionCondition, UPGRADE_HELD};
use towline_kube_types::reasons::SubscriptionReason::{
    ConstraintsNotSatisfiable, NoUpgradePath, VersionLimit,
};

use crate::conditions::UNPACK_FAILED;
use crate::decision::Decision;
use crate::status::Assessment;
use crate::view::Plan;

/// The object, type, reason and message of an event.
pub type Event = (ObjectReference, EventType, &'static str, String);

/// The events to publish once a superseded plan has been deleted: one for each Subscription that referred to it.
pub fn of_superseded(decision: &Decision<'_>, plan: &Plan) -> Vec<Event> {
    let (name, csvs) = (plan.name(), plan.csvs().collect::<Vec<_>>().join(", "));
    let message =
        format!("InstallPlan {name} for {csvs} no longer matches the resolution, and was deleted");
    let served = decision.subscriptions.iter().filter(|progress| progress.has_plan(plan));
    served
        .map(|progress| progress.subscription.object_ref(&()))
        .map(|object| (object, EventType::Normal, "InstallPlanSuperseded", message.clone()))
        .collect()
}

/// The events to publish once a Subscription's new status has been written.
pub fn of_status(assessment: &Assessment<'_>) -> Vec<Event> {
    let Assessment { status, progress, .. } = assessment;
    let (own, mut events) = (progress.subscription.object_ref(&()), Vec::new());
    if progress.adopts {
        let csv = &status.installed_csv;
        let message = format!("took over ClusterServiceVersion {csv}, which had no Subscription");
        events.push((own.clone(), EventType::Normal, "Adopted", message));
    }
    for SubscriptionCondition { type_, reason, message, .. } in new_conditions(assessment) {
        events.push(match (type_.as_str(), reason.as_str().into()) {
            (RESOLUTION_FAILED, _) => {
                let namespace = ObjectReference {
                    api_version: Some("v1".to_owned()),
                    kind: Some("Namespace".to_owned()),
                    name: own.namespace.clone(),
                    ..ObjectReference::default()
                };
                let message = format!("Subscription {}: {message}", progress.name());
                (namespace, EventType::Warning, RESOLUTION_FAILED, message)
            }
            (UNPACK_FAILED, _) => (own.clone(), EventType::Warning, UNPACK_FAILED, message.clone()),
            (UPGRADE_HELD, VersionLimit | ConstraintsNotSatisfiable | NoUpgradePath) => {
                (own.clone(), EventType::Normal, UPGRADE_HELD, message.clone())
            }
            _ => continue,
        });
    }
    events
}

/// The message of a failed resolution that the old status did not show.
pub fn new_resolution_failure<'a>(assessment: &'a Assessment<'_>) -> Option<&'a str> {
    Some(&new_conditions(assessment).find(|new| new.type_ == RESOLUTION_FAILED)?.message)
}

/// The conditions that the old status lacks, or has with another message.
fn new_conditions<'a>(
    assessment: &'a Assessment<'_>,
) -> impl Iterator<Item = &'a SubscriptionCondition> {
    let old = assessment.subscription().status.as_ref().map_or(&[][..], |old| &old.conditions);
    let conditions = assessment.status.conditions.iter();
    conditions
        .filter(|new| !old.iter().any(|old| old.type_ == new.type_ && old.message == new.message))
}
