//! The work of a CSV's finalizer. Kubernetes itself deletes whatever has an owner reference to the CSV.
//!
//! Everything is read from the API server, so that nothing is missed that a cache does not show yet.

use serde_json::json;
use towline_controller::{Failure, Watch};
use towline_operators::ownership::{OWNER_LABELS, is_owned_by};
use towline_operators::phase::has_started;
use towline_operators::serving::{Server, servers};
use towline_operators::{Chain, Component, Csv, Kind};

use super::writer::{list, merge, path, path_of};
use crate::guest::api::Api;

/// Kubernetes' limit on a label's value.
const MAX_LABEL: usize = 63;

/// Webhooks go first, since one that has no pods could refuse the other writes.
const LABELLED_KINDS: [Kind; 5] = [
    Kind::MutatingWebhookConfiguration,
    Kind::ValidatingWebhookConfiguration,
    Kind::ApiService,
    Kind::ClusterRoleBinding,
    Kind::ClusterRole,
];

/// Removes what a deleted CSV has outside its namespace, and then its finalizer.
pub async fn finish_deletion(client: &kube::Client, chain: &Chain) -> Result<(), Failure> {
    let (api, csv) = (Api(client.clone()), &chain.csv);
    clean_up(&api, chain).await?;
    let others: Vec<_> = csv
        .metadata
        .finalizers
        .iter()
        .flatten()
        .filter(|finalizer| *finalizer != Csv::FINALIZER)
        .collect();
    let change = json!({"metadata": {"resourceVersion": csv.metadata.resource_version, "finalizers": others}});
    merge(&api, Kind::ClusterServiceVersion, &csv.metadata, change).await?;
    Ok(())
}

/// Removes what olm-operator may have left of a CSV that no other takes over from. It tries some of that only once, and
/// never removes the binding in `kube-system`.
pub(crate) async fn finish_uninstall(api: &Api, csv: Csv) -> Result<(), Failure> {
    let chain = Chain::among(&csv.into(), &[]);
    clean_up(api, &chain).await?;
    for server in servers(&chain.csv) {
        leave_binding(api, &chain, server, Kind::RoleBinding, &server.auth_reader()).await?;
    }
    Ok(())
}

async fn clean_up(api: &Api, chain: &Chain) -> Result<(), Failure> {
    let csv = &chain.csv;
    let shared: Vec<_> = servers(csv).map(Server::auth_delegator).collect();
    let [name, namespace, kind] = OWNER_LABELS;
    let selector = format!(
        "{name}={},{namespace}={},{kind}={}",
        csv.name(),
        csv.home(),
        Kind::ClusterServiceVersion
    );
    // No label can hold a longer name, and the server would refuse the selector.
    for kind in LABELLED_KINDS.into_iter().filter(|_| csv.name().len() <= MAX_LABEL) {
        let selection = Watch::of(kind).labels(&selector).metadata_only();
        for object in list(api, &selection, |object| Some(Component::of(kind, &object))).await? {
            if !shared.iter().any(|name| name == object.name()) {
                api.delete(&path_of(kind, &object.metadata), &object.metadata).await?;
            }
        }
    }
    for server in servers(csv) {
        // A CSV that never ran may name the Service of one that does.
        let service = api.get(&path(Kind::Service, csv.home(), &server.service()).object).await?;
        let is_anothers = service.is_some_and(|service| {
            !is_owned_by(&Component::of(Kind::Service, &service).metadata, &csv.metadata)
        });
        if is_anothers && !has_started(csv) {
            continue;
        }
        leave_binding(api, chain, server, Kind::ClusterRoleBinding, &server.auth_delegator())
            .await?;
        reset_conversions(api, chain, server).await?;
    }
    Ok(())
}

/// Takes a server's accounts out of a binding that servers of the same name share.
async fn leave_binding(
    api: &Api,
    chain: &Chain,
    server: Server<'_>,
    kind: Kind,
    name: &str,
) -> Result<(), Failure> {
    let path = path(kind, "kube-system", name);
    let Some(binding) = api.get(&path.object).await? else { return Ok(()) };
    let metadata = Component::of(kind, &binding).metadata;
    match server.remaining_subjects(chain, &binding) {
        Some(others) if others.is_empty() => api.delete(&path, &metadata).await?,
        Some(others) => _ = merge(
            api,
            kind,
            &metadata,
            json!({"metadata": {"resourceVersion": metadata.resource_version}, "subjects": others}),
        )
        .await?,
        None => {}
    }
    Ok(())
}

/// A conversion webhook that has no pods would make its CRD's objects unreadable.
async fn reset_conversions(api: &Api, chain: &Chain, server: Server<'_>) -> Result<(), Failure> {
    let kind = Kind::CustomResourceDefinition;
    for name in server.conversions_to_reset(chain) {
        let crd = api.get(&path(kind, "", name).object).await?.unwrap_or_default();
        if server.converts(&crd["spec"]["conversion"]) {
            let metadata = Component::of(kind, &json!({"metadata": crd["metadata"]})).metadata;
            let change = json!({"metadata": {"resourceVersion": metadata.resource_version}, "spec": {"conversion": {"strategy": "None", "webhook": null}}});
            merge(api, kind, &metadata, change).await?;
        }
    }
    Ok(())
}
