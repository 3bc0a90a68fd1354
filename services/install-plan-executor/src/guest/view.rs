//! Reads a namespace from the caches, and resolves it.

use std::sync::Arc;

use towline_kube_types::olm::{
    ClusterServiceVersion, ClusterServiceVersionStatus, CsvPhase, OperatorGroup,
};
use towline_subscriptions::catalog::Source;
use towline_subscriptions::decision::Decision;
use towline_subscriptions::view::{self, View};

use super::Cluster;
use super::catalogs::Sources;

/// A namespace as the caches have it. `None` until the catalog service has been heard from.
pub(crate) fn view(cluster: &Cluster, namespace: &str) -> Option<View> {
    let sources = cluster.catalogs.sources();
    let catalogs_unknown = match &sources {
        Sources::Awaited => return None,
        Sources::Unreachable(error) => Some(error.clone()),
        Sources::Known(_) => None,
    };
    // A CSV is made before its plan completes, so plans are read first.
    let plans = cluster.plans.in_namespace(namespace);
    let csvs = csvs(cluster, namespace);
    let mut subscriptions = cluster.subscriptions.in_namespace(namespace);
    subscriptions.retain(|it| it.metadata.deletion_timestamp.is_none());
    let groups = cluster.groups.in_namespace(namespace);
    let rules = cluster.policy.rules();
    let mut view = View {
        namespace: namespace.to_owned(),
        subscriptions,
        csvs: csvs.map(|csv| (view::name(&*csv).to_owned(), csv)).collect(),
        catalogs: visible(cluster, &sources, namespace, &groups).cloned().collect(),
        groups,
        catalogs_unknown,
        limits: rules.bans(),
        rules,
        ..View::default()
    };
    view.set_plans(plans);
    Some(view)
}

/// A namespace's CSVs. One that cannot be decoded still counts as installed, in an unknown phase.
pub(crate) fn csvs(
    cluster: &Cluster,
    namespace: &str,
) -> impl Iterator<Item = Arc<ClusterServiceVersion>> {
    let opaque = cluster.csvs.undecodable(namespace).into_iter().map(|csv| {
        Arc::new(ClusterServiceVersion {
            metadata: csv.metadata.clone(),
            status: Some(ClusterServiceVersionStatus {
                phase: CsvPhase::Other("Unknown".to_owned()),
                reason: "Undecodable".to_owned(),
                message: csv.error.clone(),
            }),
            ..ClusterServiceVersion::default()
        })
    });
    cluster.csvs.in_namespace(namespace).into_iter().chain(opaque)
}

pub(crate) fn visible<'s>(
    cluster: &'s Cluster,
    sources: &'s Sources,
    namespace: &'s str,
    groups: &[Arc<OperatorGroup>],
) -> impl Iterator<Item = &'s Arc<Source>> + use<'s> {
    let global = Some(&cluster.guest.global_catalog_namespace).filter(|&global| {
        global != namespace && !groups.iter().any(|it| it.excludes_global_catalogs())
    });
    sources
        .in_namespace(namespace)
        .chain(global.into_iter().flat_map(|it| sources.in_namespace(it)))
}

/// Resolves off the runtime's threads: a hard problem can take seconds.
pub(crate) async fn decide(view: &Arc<View>) -> Result<Decision<'_>, tokio::task::JoinError> {
    let (standings, request) = Decision::prepare(view);
    let span = tracing::info_span!("resolve", namespace = view.namespace);
    let resolution = if request.subscriptions.is_empty() {
        towline_resolver::Resolution::default()
    } else {
        tokio::task::spawn_blocking(move || span.in_scope(|| towline_resolver::resolve(&request)))
            .await?
    };
    Ok(Decision::new(view, standings, resolution))
}
