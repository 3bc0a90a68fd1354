//! Keeps a catalog's ConfigMap from being deleted with its CatalogSource.
//!
//! OLM makes the CatalogSource an owner of the ConfigMap, which is the user's and may be the only copy of the catalog.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::Api;
use kube::api::{PartialObjectMeta, Patch, PatchParams};
use serde_json::json;
use towline_controller::{Failure, ObjectKey, Pager, UNTRACKED, Watch};
use towline_kube_types::olm::MANAGED_LABEL;

use crate::state::Catalogs;

const RETRY: Duration = Duration::from_mins(1);

/// OLM sets neither flag. A reference that has one was written by somebody who wants the ConfigMap to be deleted.
fn is_olms(owner: &OwnerReference) -> bool {
    owner.kind == "CatalogSource"
        && owner.api_version.starts_with("operators.coreos.com/")
        && owner.controller != Some(true)
        && owner.block_owner_deletion != Some(true)
}

/// Removes OLM's owner references from a ConfigMap, and gives it the label by which OLM knows it as a user's.
pub(super) async fn release(
    client: &kube::Client,
    config_map: &ObjectMeta,
) -> Result<(), kube::Error> {
    let owners = config_map.owner_references.iter().flatten();
    let (removed, kept): (Vec<_>, Vec<_>) = owners.partition(|owner| is_olms(owner));
    let is_labelled =
        config_map.labels.as_ref().is_some_and(|labels| labels.contains_key(MANAGED_LABEL));
    if removed.is_empty() && is_labelled {
        return Ok(());
    }
    let patch = Patch::Merge(json!({"metadata": {
        "resourceVersion": config_map.resource_version,
        "labels": {MANAGED_LABEL: "false"},
        "ownerReferences": kept,
    }}));
    let ObjectKey { namespace, name } = ObjectKey::of(config_map);
    let api = Api::<ConfigMap>::namespaced(client.clone(), &namespace);
    api.patch_metadata(&name, &PatchParams::default(), &patch).await.map(drop)
}

/// Releases the ConfigMaps that a CatalogSource named earlier. Once is enough, since nothing adds such owners now.
pub(super) async fn release_former(catalogs: &Catalogs) {
    catalogs.sources.ready().await;
    if catalogs.guest.observing() || catalogs.sources.list(UNTRACKED).is_empty() {
        return;
    }
    while let Err(error) = release_labelled(&catalogs.guest.client).await {
        tracing::warn!(
            guest = catalogs.guest.id,
            %error,
            "some ConfigMaps may still be deleted with a CatalogSource; trying again"
        );
        tokio::time::sleep(RETRY).await;
    }
}

/// The ConfigMaps into which OLM unpacked bundles have the label's other value, and keep their owner.
async fn release_labelled(client: &kube::Client) -> anyhow::Result<()> {
    let labelled =
        Watch::<PartialObjectMeta<ConfigMap>>::all().labels(format!("{MANAGED_LABEL}=false"));
    let config_maps: Vec<PartialObjectMeta<ConfigMap>> =
        Pager::new(client, &labelled).collect().await?;
    let mut outcome = Ok(());
    for config_map in &config_maps {
        outcome = outcome.and(release(client, &config_map.metadata).await);
    }
    outcome.map_err(|error| anyhow::anyhow!("{}", Failure::from(error)))
}
