//! Sees an operator through the restart that an edit may cause.
//!
//! Its CSV still says `Succeeded` just after the edit, so that would let a bad edit reach the next guests. The edit
//! therefore records the pod templates, and the guest is ready only once they have changed and their pods run.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use towline_controller::Watch;
use towline_documents::json::text;
use towline_fleet_subscription::Change;
use towline_install_plan::{OWNER_LABEL, olm_hash};
use towline_kube_types::olm::FLEET_RESTART_ANNOTATION;
use towline_operators::deployment::Readiness;

use crate::guest::Cluster;
use crate::guest::api::{ApiError, metadata_of, resource};

/// If no template has changed by then, the edit makes no difference to them.
const CHANGE_LIMIT: Duration = Duration::from_secs(30);
const MIN_POLL: Duration = Duration::from_millis(250);

/// Adds the record to the write of a Subscription whose pods may restart. `live` is that Subscription as it is now.
pub(super) async fn record(
    cluster: &Cluster,
    change: &mut Change,
    live: &Value,
) -> Result<(), ApiError> {
    if let Some(write) = change.writes.last_mut().filter(|_| change.restarts) {
        let deployments = deployments(cluster, live).await?;
        if !deployments.is_empty() {
            write.object["metadata"]["annotations"][FLEET_RESTART_ANNOTATION] =
                format!("{} {}", digest(&deployments), Timestamp::now()).into();
        }
    }
    Ok(())
}

/// What the restart of a Subscription's operator waits for, and when to look again.
pub(super) async fn awaited(
    cluster: &Cluster,
    subscription: &Value,
) -> Result<Option<(String, Duration)>, ApiError> {
    let Some((before, since)) =
        text(&subscription["metadata"]["annotations"][FLEET_RESTART_ANNOTATION]).split_once(' ')
    else {
        return Ok(None);
    };
    let taken = since
        .parse()
        .ok()
        .and_then(|since: Timestamp| Timestamp::now().duration_since(since).try_into().ok())
        .unwrap_or(Duration::MAX);
    let deployments = deployments(cluster, subscription).await?;
    let cause = match deployments
        .iter()
        .map(|deployment| Readiness::of(&metadata_of(deployment), &deployment["status"]))
        .max()
    {
        Some(Readiness::Waiting(cause) | Readiness::Stalled(cause)) => Some(cause),
        _ => (taken < CHANGE_LIMIT && digest(&deployments) == before)
            .then(|| "waiting to see what the change does to its pods".to_owned()),
    };
    Ok(cause.map(|cause| (cause, (taken / 4).clamp(MIN_POLL, CHANGE_LIMIT))))
}

/// The Deployments of a Subscription's installed CSV.
async fn deployments(cluster: &Cluster, subscription: &Value) -> Result<Vec<Value>, ApiError> {
    let (namespace, csv) = (
        text(&subscription["metadata"]["namespace"]),
        text(&subscription["status"]["installedCSV"]),
    );
    let selection =
        Watch::of(resource("apps/v1", "deployments")).namespace(namespace).labels(OWNER_LABEL);
    let (mut pages, mut own) = (cluster.api().pages(&selection), Vec::new());
    while let Some(page) = pages.next().await? {
        own.extend(
            page.into_iter()
                .filter(|deployment| deployment["metadata"]["labels"][OWNER_LABEL] == csv),
        );
    }
    Ok(own)
}

fn digest(deployments: &[Value]) -> String {
    olm_hash(
        &deployments.iter().map(|deployment| &deployment["spec"]["template"]).collect::<Vec<_>>(),
        "",
    )
}
