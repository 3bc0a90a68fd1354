//! Lists a guest's operators: its Subscriptions as the last passes left them, and its other CSVs.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use towline_catalog::{Version, VersionFilter};
use towline_controller::UNTRACKED;
use towline_kube_types::olm::ClusterServiceVersion;
use towline_proto::v1::{InventoryResponse, Operator, OperatorState};
use towline_subscriptions::summary;
use towline_subscriptions::view::name;

use super::approvals::is_name;
use crate::guest::Cluster;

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
    let csvs = cluster.csvs.list(UNTRACKED);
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
