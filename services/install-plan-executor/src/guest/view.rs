//! Reads a namespace from the caches, and resolves it.

use std::sync::Arc;

use towline_budget::{Budget, Work};
use towline_controller::{Reads, Scope};
use towline_kube_types::olm::{ClusterServiceVersion, ClusterServiceVersionStatus, CsvPhase};
use towline_resolver::Installed;
use towline_subscriptions::decision::Decision;
use towline_subscriptions::dependents::Replacement;
use towline_subscriptions::view::{self, View};

use super::Cluster;
use super::catalogs::Sources;

/// A namespace as the caches have it. `None` until the catalog service has answered or timed out.
pub(crate) fn view(cluster: &Cluster, read: &Reads, namespace: &str) -> Option<View> {
    // A CSV is made before its plan completes, so plans are read first.
    let plans = cluster.plans.in_namespace(&read.with_status(), namespace);
    let csvs = csvs(cluster, &read.with_status(), Scope::Namespace(namespace));
    let mut subscriptions = cluster.subscriptions.in_namespace(read, namespace);
    subscriptions.retain(|subscription| {
        subscription.metadata.deletion_timestamp.is_none() || subscription.is_uninstalling()
    });
    let groups = cluster.groups.in_namespace(read, namespace);
    let rules = cluster.policy.rules(read);

    let global = &cluster.guest.global_catalog_namespace;
    let sees_global =
        global != namespace && !groups.iter().any(|group| group.excludes_global_catalogs());
    let sources = &cluster.catalogs.sources;
    let catalogs_unknown = sources.pick_in(read, &None, |sources| match sources {
        Sources::Awaited => None,
        Sources::Unreachable(error) => Some(Some(error.clone())),
        Sources::Known(_) => Some(None),
    })?;
    let visible = [namespace.to_owned()].into_iter().chain(sees_global.then(|| global.clone()));
    let catalogs = visible.flat_map(|name| {
        sources.pick_in(read, &Some(name.clone()), move |all| {
            all.in_namespace(&name).cloned().collect::<Vec<_>>()
        })
    });
    let mut view = View {
        namespace: namespace.to_owned(),
        subscriptions,
        csvs: csvs.map(|csv| (view::name(&*csv).to_owned(), csv)).collect(),
        catalogs: catalogs.collect(),
        groups,
        catalogs_unknown,
        limits: rules.bans(),
        rules,
        observations: cluster.observations(read, namespace),
        ..View::default()
    };
    view.set_plans(plans);
    Some(view)
}

/// The CSVs in a scope. One that cannot be decoded still counts as installed, in an unknown phase.
pub(crate) fn csvs(
    cluster: &Cluster,
    read: &Reads,
    scope: Scope<'_>,
) -> impl Iterator<Item = Arc<ClusterServiceVersion>> + use<> {
    let opaque = cluster.csvs.undecodable(read, scope).into_iter().map(|csv| {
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
    cluster.csvs.objects(read, scope).into_iter().chain(opaque)
}

/// The requirements that a change of a namespace's CSVs would leave unmet. They are tested off the runtime's threads.
pub(crate) async fn unmet_requirements(
    cluster: &Cluster,
    read: &Reads,
    namespace: &str,
    leaving: Vec<String>,
    arriving: Option<Installed>,
) -> Option<String> {
    let change = Replacement {
        csvs: cluster.all_csvs(read),
        namespace: namespace.to_owned(),
        leaving,
        uninstalling: cluster.subscriptions.pick(read, Scope::All, |own| {
            own.metadata
                .namespace
                .clone()
                .filter(|_| own.is_uninstalling())
                .map(|home| (home, own.spec.name.clone()))
        }),
        arriving,
    };
    let unmet = cluster
        .guest
        .budget()
        .turn(Work::Other)
        .await
        .run(move || change.unmet_requirements())
        .await;
    unmet.unwrap_or_else(|error| {
        Some(format!("the requirements of other operators cannot be tested: {error}"))
    })
}

/// Resolves off the runtime's threads: a hard problem can take seconds.
pub(crate) async fn decide<'v>(
    view: &'v Arc<View>,
    budget: &Budget,
) -> Result<Decision<'v>, towline_budget::Panicked> {
    let (standings, request) = Decision::prepare(view);
    let span = tracing::info_span!("resolve", namespace = view.namespace);
    let resolution = if request.subscriptions.is_empty() {
        towline_resolver::Resolution::default()
    } else {
        budget
            .turn(Work::Other)
            .await
            .run(move || span.in_scope(|| towline_resolver::resolve(&request)))
            .await?
    };
    Ok(Decision::new(view, standings, resolution))
}
