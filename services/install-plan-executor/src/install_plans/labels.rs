//! Labels the objects of old releases of OLM with `olm.managed`, as OLM's catalog-operator does at its start.
//!
//! It runs once each time that a guest is taken on, and keeps no watch. A cluster with nothing to label costs one
//! listing of metadata for each kind.

use std::time::Duration;

use kube::api::{DynamicObject, PartialObjectMeta};
use serde_json::Value;
use towline_backoff::Backoff;
use towline_controller::{ListError, Pager, UNTRACKED, Watch};
use towline_install_plan::{Kind, Stage, managed};
use towline_kube_types::olm::MANAGED_LABEL;

use crate::guest::Cluster;
use crate::guest::api::{Api, ApiError, Mode, Path, resource};

const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_hours(1));

#[derive(Debug, thiserror::Error)]
enum LabelError {
    #[error(transparent)]
    List(#[from] ListError),
    #[error("{name}: {error}")]
    Patch { name: String, error: ApiError },
}

/// Ends once every object has its label.
pub(super) async fn run(cluster: &Cluster) {
    let (mut pending, mut backoff) = (managed::kinds().collect::<Vec<_>>(), BACKOFF);
    loop {
        for (api_version, kind) in std::mem::take(&mut pending) {
            if let Err(error) = label_all(cluster, api_version, &kind).await {
                let guest = &cluster.guest.id;
                tracing::warn!(guest, kind = kind.name, %error, "cannot label OLM's objects, and will try again");
                pending.push((api_version, kind));
            }
        }
        if pending.is_empty() {
            return;
        }
        tokio::time::sleep(backoff.fail()).await;
    }
}

/// Labels all that it can. If some objects cannot be labelled, the last error is returned.
async fn label_all(cluster: &Cluster, api_version: &str, kind: &Kind) -> Result<(), LabelError> {
    let api = cluster.api();
    let all = Watch::<PartialObjectMeta<DynamicObject>>::of(resource(api_version, &kind.plural));
    let mut pager = Pager::new(&api.0, &all.labels(format!("!{MANAGED_LABEL}")));
    let mut outcome = Ok(());
    while let Some(page) = pager.next().await? {
        for json in page.items()? {
            let object: Value =
                serde_json::from_str(json.get()).map_err(|_| ListError::Malformed)?;
            let metadata = &object["metadata"];
            let (namespace, name) =
                (metadata["namespace"].as_str(), metadata["name"].as_str().unwrap_or_default());
            let is_groups_account = kind.is("ServiceAccount")
                && (cluster.groups.in_namespace(UNTRACKED, namespace.unwrap_or_default()).iter())
                    .any(|group| group.spec.service_account_name == name);
            if is_groups_account || managed::is_olms(kind, &object) {
                let path = Path::new(api_version, &kind.plural, namespace, name);
                if let Err(error) = label(&api, &path, kind, &object).await {
                    outcome = Err(LabelError::Patch { name: path.object, error });
                }
            }
        }
    }
    outcome
}

async fn label(api: &Api, path: &Path, kind: &Kind, listed: &Value) -> Result<(), ApiError> {
    let whole = if kind.stage >= Stage::Roles { api.get(&path.object).await? } else { None };
    let change = managed::label_patch(whole.as_ref().unwrap_or(listed));
    api.target(path, Mode::Write).merge(&change).await.map(drop)
}
