//! The writes that order a rollback or an uninstall. The `Lifecycle` API sends them to a guest, and in Towline's own
//! cluster the command line does, as its user.

use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client};
use serde_json::json;
use towline_kube_types::olm::{
    CRDS_ANNOTATION, ON_DELETE_ANNOTATION, OPERANDS_ANNOTATION, ROLLBACK_FROM_ANNOTATION,
    Subscription, uninstall_finalizer_patch,
};
use towline_proto::v1::{RollbackRequest, RollbackResponse, UninstallRequest};

/// How often the patch is tried while the Subscription's status keeps changing.
const TRIES: usize = 5;

/// Annotates the Subscription that was checked. A dry run is sent too, so that it is refused wherever the write would be.
pub async fn order_rollback(
    client: &Client,
    request: &RollbackRequest,
    checked: &RollbackResponse,
) -> kube::Result<()> {
    let change = json!({"metadata": {"uid": checked.uid, "annotations": {ROLLBACK_FROM_ANNOTATION: checked.annotation}}});
    let params = PatchParams { dry_run: request.dry_run, ..PatchParams::default() };
    Api::<Subscription>::namespaced(client.clone(), &request.namespace)
        .patch(&request.name, &params, &Patch::Merge(change))
        .await
        .map(drop)
}

/// Annotates and deletes the Subscription with this UID. The finalizer is added here, so that the deletion cannot get ahead of it.
pub async fn order_uninstall(
    client: &Client,
    request: &UninstallRequest,
    uid: &str,
) -> kube::Result<()> {
    let (api, name) =
        (Api::<Subscription>::namespaced(client.clone(), &request.namespace), &request.name);
    let deletion = DeleteParams::default()
        .preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
    // A user who may edit but not delete must not leave the annotations behind.
    api.delete(name, &deletion.clone().dry_run()).await?;
    let params = PatchParams { dry_run: request.dry_run, ..PatchParams::default() };
    for left in (0..TRIES).rev() {
        let mut change = uninstall_finalizer_patch(&api.get(name).await?.metadata, true);
        change["metadata"]["uid"] = uid.into();
        change["metadata"]["annotations"] = uninstall_annotations(request).into_iter().collect();
        match api.patch(name, &params, &Patch::Merge(change)).await {
            Err(kube::Error::Api(status)) if status.is_conflict() && left > 0 => {}
            outcome => {
                outcome?;
                break;
            }
        }
    }
    if !request.dry_run {
        api.delete(name, &deletion).await?;
    }
    Ok(())
}

pub(super) fn uninstall_annotations(request: &UninstallRequest) -> [(&'static str, &str); 3] {
    [
        (ON_DELETE_ANNOTATION, "uninstall"),
        (
            OPERANDS_ANNOTATION,
            if request.operands.is_empty() { "refuse" } else { &request.operands },
        ),
        (CRDS_ANNOTATION, if request.delete_crds { "delete-unused" } else { "keep" }),
    ]
}
