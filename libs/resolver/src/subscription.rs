//! The candidates of a Subscription.

use towline_catalog::{Channel, Entry, Package};

use crate::explain::{list, unread};
use crate::problem::{Group, Listing, NodeId, Problem};
use crate::{Cause, Failure, Request, Subscription};

/// What a Subscription may resolve to, in order of preference. Staying at `installed` comes last.
pub(crate) fn candidates(
    problem: &mut Problem<'_>,
    subscription: &Subscription,
    installed: Option<NodeId>,
) -> Result<Vec<NodeId>, Failure> {
    let request = problem.request;
    let (catalog, package) = package(request, subscription)?;
    let channels = channels(package, subscription)?;
    let starting = subscription.starting_csv.as_deref().filter(|_| installed.is_none());
    let current = installed.map(|id| &request.installed[id]);

    let mut candidates = Vec::new();
    for &channel in &channels {
        let order = problem.order(catalog, package, channel);
        let entries: Vec<&Entry> = match (starting, &order.fault) {
            (Some(name), _) => channel.entry(name).into_iter().collect(),
            (None, Some(fault)) if channels.len() == 1 => {
                return Err(Failure::new(
                    Cause::Malformed,
                    format!("{fault}. Correct the catalog."),
                ));
            }
            (None, _) => order.entries.clone(),
        };
        for entry in entries {
            let Some(bundle) = package.bundle(&entry.name) else { continue };
            if let Some(current) = current {
                let in_range = || entry.range().zip(current.version.as_ref());
                if !entry.edges().any(|name| **name == current.name)
                    && !in_range().is_some_and(|(range, version)| range.contains(version))
                {
                    continue;
                }
                // A skip range may cover its own bundle. Choosing that is staying.
                if *entry.name == current.name {
                    candidates.extend(installed);
                    continue;
                }
            }
            let fault = order.fault.as_ref().filter(|_| starting.is_none());
            let node = problem.listed(Listing { catalog, package, channel, entry, bundle }, fault);
            if let Some(installed) = installed {
                problem.join(installed, Group::Succession(installed));
                problem.join(node, Group::Succession(installed));
            }
            candidates.push(node);
        }
    }
    candidates.extend(installed);
    if let (Some(name), []) = (starting, &candidates[..]) {
        let message = format!(
            "startingCSV {name} is not in channel {} of package {} in catalog {}. \
             Correct or remove spec.startingCSV.",
            list(channels.iter().map(|channel| &*channel.name)),
            package.name,
            subscription.catalog,
        );
        return Err(Failure::new(Cause::Unsatisfiable, message));
    }
    Ok(candidates)
}

fn package<'a>(
    request: &'a Request,
    subscription: &Subscription,
) -> Result<(usize, &'a Package), Failure> {
    let Subscription { catalog: source, package: name, .. } = subscription;
    let Some(catalog) = request.catalogs.iter().position(|catalog| catalog.name == *source) else {
        let message = format!(
            "catalog {source} does not exist, or is not visible from this namespace. \
             Create it, or correct spec.source and spec.sourceNamespace."
        );
        return Err(Failure::new(Cause::CatalogMissing, message));
    };
    let Some(index) = request.catalogs[catalog].content.index() else {
        return Err(unread(request, catalog, &format!("package {name} comes from")));
    };
    let package = index.graph().package(name).ok_or_else(|| {
        let elsewhere = request.catalogs.iter().find(|catalog| {
            catalog.content.index().is_some_and(|index| index.graph().package(name).is_some())
        });
        let mend = match elsewhere {
            Some(other) => format!("Catalog {} has it: name that one instead.", other.name),
            None => "Correct the package's name, or name a catalog that has it.".to_owned(),
        };
        Failure::new(
            Cause::Unsatisfiable,
            format!("catalog {source} has no package {name}. {mend}"),
        )
    })?;
    Ok((catalog, package))
}

fn channels<'a>(
    package: &'a Package,
    subscription: &Subscription,
) -> Result<Vec<&'a Channel>, Failure> {
    let mut all: Vec<&Channel> = package.channels.iter().collect();
    all.sort_by_key(|channel| channel.name != package.default_channel);
    let Some(name) = &subscription.channel else { return Ok(all) };
    let channel = package.channel(name).ok_or_else(|| {
        let message = format!(
            "package {} in catalog {} has no channel {name}. Choose among {}.",
            package.name,
            subscription.catalog,
            list(all.iter().map(|channel| &*channel.name)),
        );
        Failure::new(Cause::Unsatisfiable, message)
    })?;
    Ok(vec![channel])
}
