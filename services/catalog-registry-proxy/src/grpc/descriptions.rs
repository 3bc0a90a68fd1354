//! `Catalogs/DescribePackages`. Where PackageManifests are not served, a catalog is described when it is first asked for.

use std::sync::Arc;

use futures::{StreamExt, stream};
use tonic::Status;
use towline_catalog::Snapshot;
use towline_controller::UNTRACKED;
use towline_packages::{Index, Overview};
use towline_proto::v1::{DescribePackagesRequest, DescribePackagesResponse};
use towline_server::blocking;

use super::catalogs::not_held;
use crate::registry::Replies;
use crate::state::{Catalog, Catalogs};

pub(super) async fn describe(
    catalogs: &Catalogs,
    DescribePackagesRequest { guest, namespace, package }: DescribePackagesRequest,
) -> Replies<DescribePackagesResponse> {
    catalogs.stopped.run_until_cancelled(catalogs.ready()).await;
    let (mut seen, global) = (catalogs.all(), &catalogs.guest.global_catalog_namespace);
    if catalogs.stopped.is_cancelled() {
        return stream::iter([Err(not_held(&guest))]).boxed();
    }
    seen.retain(|catalog| {
        namespace.is_empty() || [&namespace, global].contains(&&catalog.key.namespace)
    });
    let package = Arc::<str>::from(package);
    stream::iter(seen)
        .then(move |catalog| of_catalog(catalog, Arc::clone(&package)))
        .flatten()
        .boxed()
}

async fn of_catalog(catalog: Arc<Catalog>, wanted: Arc<str>) -> Replies<DescribePackagesResponse> {
    let (catalog_namespace, catalog_name) =
        (catalog.key.namespace.clone(), catalog.key.name.clone());
    let blank = DescribePackagesResponse { catalog_namespace, catalog_name, ..Default::default() };
    let warn = |warning| Ok(DescribePackagesResponse { warning, ..blank.clone() });
    let (error, budget) = (catalog.state(UNTRACKED).error, catalog.context.tasks.budget.clone());
    let Some(content) = catalog.content(UNTRACKED) else {
        let cause = if error.is_empty() { "it is still being loaded".to_owned() } else { error };
        return stream::iter([warn(cause)]).boxed();
    };
    let snapshot = Arc::clone(&content.snapshot);
    let is_wanted = |name: &Arc<str>| wanted.is_empty() || *name == wanted;
    let names = snapshot.graph().packages().iter().map(|package| package.name.clone());
    let names: Vec<_> = names.filter(is_wanted).collect();
    let only = Some(&*wanted).filter(|name| !name.is_empty());
    let omitted = snapshot.omissions_of(only).map(|message| warn(message.to_owned()));
    if names.is_empty() {
        return stream::iter(omitted).boxed();
    }
    let packages = budget.run(async move { catalog.describe(&content).await }).await;
    let warnings: Vec<_> = omitted
        .into_iter()
        .chain(packages.problem(only).map(|(_, problem)| warn(problem)))
        .collect();
    let overview = move |name: Arc<str>| {
        let (index, snapshot, blank) =
            (packages.index.clone(), Arc::clone(&snapshot), blank.clone());
        let has_graph = !wanted.is_empty();
        blocking(move || {
            let json =
                index.map(|index| encode(&index, &snapshot, &name, has_graph)).transpose()?;
            Ok(DescribePackagesResponse { json: json.unwrap_or_default().into(), ..blank })
        })
    };
    stream::iter(warnings).chain(stream::iter(names).then(overview)).boxed()
}

/// It is empty for a package that has been left out.
fn encode(
    index: &Index,
    snapshot: &Snapshot,
    name: &str,
    has_graph: bool,
) -> Result<Vec<u8>, Status> {
    let overview = Overview::of(index, snapshot.graph(), name, has_graph);
    let overview = overview.map_err(|error| Status::internal(error.to_string()))?;
    Ok(overview.and_then(|overview| serde_json::to_vec(&overview).ok()).unwrap_or_default())
}
