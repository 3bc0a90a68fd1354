//! Reads and writes the objects that are declared for one operator.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towline_controller::{Pager, Reads, Scope, Watch};
use towline_documents::json::text;
use towline_fleet_subscription::{Action, Conflict, Desired, Found, Write, decide};
use towline_kube_types::olm::{COPIED_FROM_LABEL, ClusterServiceVersion, Subscription};
use towline_subscriptions::view::package_of;

use crate::guest::Cluster;
use crate::guest::api::{Api, ApiError, Mode, Path, Target, metadata_of};

const OLM: &str = "operators.coreos.com/v1alpha1";
/// All FleetSubscriptions share it, so that one which takes over from another also takes over its fields.
const FIELD_MANAGER: &str = "towline-fleet";

/// What a guest has, from its caches as far as they go.
pub(super) async fn find(
    cluster: &Cluster,
    read: &Reads,
    desired: &Desired,
) -> Result<Found, ApiError> {
    let (home, package) = (desired.namespace.name.clone(), desired.package.clone());
    let matters = move |namespace: &str, own: &str| namespace == home || own == package;
    let also = matters.clone();
    let subscriptions = cluster.subscriptions.pick(read, Scope::All, move |own| {
        let mut own = matters(&own.namespace()?, &own.spec.name).then(|| own.clone())?;
        (own.status, own.metadata.resource_version) = (None, None);
        Some(own)
    });
    let csvs = cluster.csvs.pick(read, Scope::All, move |csv| {
        Some(operator_of(csv)).filter(|(namespace, own)| also(namespace, own))
    });
    let groups = cluster.groups.pick(read, Scope::All, |group| {
        let mut group = group.clone();
        // The targets in its status matter only if a selector has chosen them.
        group.status.take_if(|_| group.spec.selector.is_none());
        group.metadata.resource_version = None;
        Some(Arc::new(group))
    });
    let selecting = cluster.claims.pick_in(read, &desired.package, |claims| {
        claims.values().flatten().map(|claim| claim.template.name.clone()).collect()
    });
    complete(
        &cluster.api(),
        desired,
        &subscriptions,
        Found { groups, operators: csvs, selecting, ..Found::default() },
    )
    .await
}

/// What a FleetSubscription would write in a guest.
pub(crate) async fn preview(
    cluster: &Cluster,
    read: &Reads,
    desired: &Desired,
) -> Result<Result<Vec<Write>, Conflict>, ApiError> {
    Ok(decide(desired, &find(cluster, read, desired).await?).map(|change| change.writes))
}

/// Installs an operator in the cluster of `client`, under its identity, and says what it has written.
pub async fn install(
    client: &kube::Client,
    desired: &Desired,
    dry_run: bool,
) -> anyhow::Result<Vec<String>> {
    let (api, home) = (Api(client.clone()), &desired.namespace.name);
    let csvs: Vec<ClusterServiceVersion> =
        list(client, home, &format!("!{COPIED_FROM_LABEL}")).await?;
    let groups = list(client, home, "").await?.into_iter().map(Arc::new).collect();
    let found = Found {
        groups,
        operators: csvs.iter().filter(|csv| !csv.is_copy()).map(operator_of).collect(),
        ..Found::default()
    };
    let found = complete(&api, desired, &list(client, home, "").await?, found).await?;
    let writes =
        decide(desired, &found).map_err(|conflict| anyhow::anyhow!(conflict.message))?.writes;
    // Every write is tried first, so that a missing right leaves nothing half made. A dry run needs its namespace.
    for write in writes.iter().take(if found.namespace.is_null() { 1 } else { writes.len() }) {
        send(&api, write, Mode::DryRun).await?;
    }
    for write in writes.iter().filter(|_| !dry_run) {
        send(&api, write, Mode::Write).await?;
    }
    Ok(writes.iter().map(ToString::to_string).collect())
}

/// Sends one write, and gives the object that results.
pub(super) async fn send(api: &Api, write: &Write, mode: Mode) -> Result<Value, ApiError> {
    let (object, plural) = (&write.object, text(&write.object["kind"]).to_lowercase() + "s");
    let path = Path::new(
        text(&object["apiVersion"]),
        &plural,
        object["metadata"]["namespace"].as_str(),
        text(&object["metadata"]["name"]),
    );
    let target = Target { manager: FIELD_MANAGER, ..api.target(&path, mode) };
    let answer = match write.action {
        Action::Create => target.create(object).await?,
        Action::Apply => target.apply(object).await?,
        Action::Patch | Action::Uninstall => target.merge(object).await?,
    };
    if write.action == Action::Uninstall {
        api.delete(
            &path,
            &kube::core::ObjectMeta { resource_version: None, ..metadata_of(&answer.object) },
        )
        .await?;
    }
    Ok(answer.object)
}

fn operator_of(csv: &ClusterServiceVersion) -> (String, String) {
    (csv.namespace().unwrap_or_default(), package_of(csv).unwrap_or_default())
}

/// Adds the Subscriptions to what was `found`, and reads the objects that have to be seen whole.
async fn complete(
    api: &Api,
    desired: &Desired,
    subscriptions: &[Subscription],
    mut found: Found,
) -> Result<Found, ApiError> {
    let home = &desired.namespace.name;
    found.operators.extend(
        subscriptions
            .iter()
            .map(|own| (own.namespace().unwrap_or_default(), own.spec.name.clone())),
    );
    found.namespace = match api.get(&Path::new("v1", "namespaces", None, home).object).await {
        // Whoever administers only a namespace may be unable to get it.
        Err(error) if error.code() == 403 => json!({}),
        namespace => namespace?.unwrap_or_default(),
    };
    if found.namespace.is_null() {
        return Ok(found);
    }
    let own = subscriptions
        .iter()
        .find(|own| own.namespace().as_ref() == Some(home) && own.spec.name == desired.package);
    let name = own.map_or_else(|| desired.subscription_name(), ResourceExt::name_any);
    found.subscription = api
        .get(&Path::new(OLM, "subscriptions", Some(home), &name).object)
        .await?
        .unwrap_or_default();
    if let Some(name) = desired.catalog_name() {
        found.catalog = api
            .get(&Path::new(OLM, "catalogsources", Some(home), name).object)
            .await?
            .unwrap_or_default();
    }
    Ok(found)
}

/// The objects of every namespace or, for a user who may not list those, of `namespace`.
async fn list<K: Resource<DynamicType = ()> + DeserializeOwned + Send + 'static>(
    client: &kube::Client,
    namespace: &str,
    labels: &str,
) -> Result<Vec<K>, ApiError> {
    let selection = || Watch::<K>::all().labels(labels);
    match Pager::new(client, &selection()).collect().await.map_err(ApiError::from) {
        Err(error) if error.code() == 403 => {
            Ok(Pager::new(client, &selection().namespace(namespace)).collect().await?)
        }
        listed => listed,
    }
}
