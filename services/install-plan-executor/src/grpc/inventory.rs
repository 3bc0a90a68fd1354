//! Lists a guest's operators: its Subscriptions as the last passes left them, and its other CSVs.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use tonic::Status;
use towline_budget::Work;
use towline_catalog::platform::Release;
use towline_catalog::{Version, VersionFilter};
use towline_controller::{Scope, UNTRACKED};
use towline_kube_types::olm::ClusterServiceVersion;
use towline_proto::v1::{InventoryResponse, Operator, OperatorState};
use towline_subscriptions::view::name;
use towline_subscriptions::{platform, summary};

use super::approvals::is_name;
use crate::guest::{Cluster, view};

/// Which operators to list. An empty package or namespace means all.
pub(crate) struct Filter {
    pub(crate) package: String,
    pub(crate) range: Option<VersionFilter>,
    pub(crate) namespace: String,
}

pub(crate) fn list(cluster: &Cluster, filter: &Filter) -> InventoryResponse {
    let Filter { package, range, namespace } = filter;
    let mut operators = operators(cluster);
    operators.retain(|operator| package.is_empty() || operator.package == *package);
    let package_unknown = !package.is_empty() && operators.is_empty() && !offers(cluster, package);
    operators.retain(|operator| {
        let in_range = |range: &VersionFilter| {
            Version::parse_lenient(&operator.version).is_ok_and(|version| range.contains(&version))
        };
        (namespace.is_empty() || operator.namespace == *namespace)
            && range.as_ref().is_none_or(in_range)
    });
    let guest = cluster.guest.id.clone();
    InventoryResponse { guest, operators, package_unknown, namespace_missing: false }
}

/// Those of `operators` that would block an upgrade of the guest to `target`, each with its way out.
pub(crate) async fn blockers(
    cluster: &Cluster,
    operators: Vec<Operator>,
    target: Release,
) -> Result<Vec<Operator>, Status> {
    let mut blockers = Vec::new();
    for operator in operators {
        let scope = Scope::Object(&operator.namespace, &operator.installed_csv);
        let csv = view::csvs(cluster, UNTRACKED, scope).next();
        let Some(csv) = csv.filter(|csv| platform::cause(csv, target).is_some()) else { continue };
        let _permit = cluster.resolutions_on_request.acquire().await;
        let view = view::view(cluster, UNTRACKED, &operator.namespace);
        let search = move || {
            let blocker = platform::blocker(view.as_ref(), &operator.subscription, &csv, target);
            Operator { blocker, ..operator }
        };
        let found = cluster.guest.budget().turn(Work::Other).await.run(search).await;
        blockers.push(found.map_err(|error| Status::internal(error.to_string()))?);
    }
    Ok(blockers)
}

/// Whether the guest is known to lack this namespace. An API server that fails proves nothing.
pub(crate) async fn lacks_namespace(cluster: &Cluster, namespace: &str) -> bool {
    let namespaces = Api::<Namespace>::all(cluster.guest.client.clone());
    !is_name(namespace)
        || (cluster.groups.in_namespace(UNTRACKED, namespace).is_empty()
            && matches!(namespaces.get_metadata_opt(namespace).await, Ok(None)))
}

fn offers(cluster: &Cluster, package: &str) -> bool {
    let sources = cluster.catalogs.sources.untracked();
    let mut indexes = sources.all().filter_map(|source| source.content.index());
    indexes.any(|index| index.graph().package(package).is_some())
}

fn operators(cluster: &Cluster) -> Vec<Operator> {
    fn namespace(csv: &ClusterServiceVersion) -> &str {
        csv.metadata.namespace.as_deref().unwrap_or_default()
    }
    let mut operators = Vec::new();
    cluster.summaries.for_each(|summary| operators.extend(summary.operators.iter().cloned()));
    let packages: HashMap<(&str, &str), &str> = (operators.iter())
        .map(|operator| ((&*operator.namespace, &*operator.installed_csv), &*operator.package))
        .collect();
    let csvs: Vec<_> = view::csvs(cluster, UNTRACKED, Scope::All).collect();
    let csvs = || csvs.iter().map(AsRef::as_ref);
    let successors: HashMap<(&str, &str), &str> =
        csvs().map(|csv| ((namespace(csv), &*csv.spec.replaces), name(csv))).collect();

    let bans = cluster.policy.rules(UNTRACKED).bans();
    let unclaimed = csvs().filter(|csv| !packages.contains_key(&(namespace(csv), name(*csv))));
    let others: Vec<Operator> = unclaimed
        .map(|csv| {
            let mut operator = summary::unmanaged(csv, &bans);
            let successor = |older: &&str| successors.get(&(namespace(csv), *older)).copied();
            let Some(next) = successor(&name(csv)) else { return operator };
            // An old CSV may not name its package, and it still runs, so `--package` must find it.
            let mut seen = HashSet::new();
            let chain = std::iter::successors(Some(next), successor);
            let package = chain
                .take_while(|newer| seen.insert(*newer))
                .find_map(|newer| packages.get(&(namespace(csv), newer)));
            if let Some(package) = package.filter(|_| operator.package.is_empty()) {
                (*package).clone_into(&mut operator.package);
            }
            Operator {
                state: OperatorState::Progressing.into(),
                reason: "BeingReplaced".to_owned(),
                message: format!("it stays until {next} has succeeded"),
                ..operator
            }
        })
        .collect();
    operators.extend(others);
    operators.sort_by(|a, b| a.namespace.cmp(&b.namespace));
    operators
}
