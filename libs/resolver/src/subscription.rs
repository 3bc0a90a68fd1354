//! The candidates of a Subscription.

use towline_catalog::{Channel, Entry, Package};

use crate::dead_end::DeadEndCheck;
use crate::explain::unread;
use crate::problem::{Ban, Group, Listing, NodeId, Problem};
use crate::text::list;
use crate::{Cause, DeadEnd, Failure, HopLimits, Request, Subscription, Target, Upgrades, channel};

/// What a Subscription may resolve to.
pub(crate) struct Candidates {
    /// In order of preference. Staying at the installed CSV comes last.
    pub(crate) nodes: Vec<NodeId>,
    /// The dead end to report if the Subscription stays at its CSV.
    pub(crate) dead_end: Option<DeadEnd>,
}

/// Where a Subscription's bundles come from.
struct Source<'a> {
    catalog: usize,
    package: &'a Package,
    /// In order of preference.
    channels: Vec<&'a Channel>,
}

pub(crate) fn candidates<'a>(
    problem: &mut Problem<'a>,
    subscription: &'a Subscription,
    installed: Option<NodeId>,
) -> Result<Candidates, Failure> {
    let (catalog, package) = package(problem.request, subscription)?;
    let source = Source { catalog, package, channels: channels(package, subscription)? };
    let starting = subscription.starting_csv.as_deref().filter(|_| installed.is_none());
    if let ([only], None) = (&source.channels[..], starting)
        && let Some(fault) = &problem.order(catalog, package, only).fault
    {
        return Err(Failure::malformed(fault));
    }
    if let Some(installed) = installed {
        return Ok(source.upgrades(problem, subscription, installed));
    }
    let nodes = source.first_installs(problem, starting);
    if let (Some(name), []) = (starting, &nodes[..]) {
        let message = format!(
            "startingCSV {name} is not in channel {} of package {} in catalog {}. \
             Correct or remove spec.startingCSV.",
            list(source.channels.iter().map(|channel| &*channel.name)),
            package.name,
            subscription.catalog,
        );
        return Err(Failure::new(Cause::Unsatisfiable, message));
    }
    Ok(Candidates { nodes, dead_end: None })
}

impl<'a> Source<'a> {
    fn first_installs(&self, problem: &mut Problem<'a>, starting: Option<&str>) -> Vec<NodeId> {
        let Self { catalog, package, .. } = *self;
        let mut nodes = Vec::new();
        for &channel in &self.channels {
            let order = problem.order(catalog, package, channel);
            let (entries, fault): (Vec<&Entry>, _) = match starting {
                Some(name) => (channel.entry(name).into_iter().collect(), None),
                None => (order.entries.clone(), order.fault.as_ref()),
            };
            for entry in entries {
                let Some(bundle) = package.bundle(&entry.name) else { continue };
                let listing = Listing { catalog, package, channel, entry, bundle };
                nodes.push(problem.listed(listing, fault));
            }
        }
        nodes
    }

    fn upgrades(
        &self,
        problem: &mut Problem<'a>,
        subscription: &'a Subscription,
        installed: NodeId,
    ) -> Candidates {
        let (catalog, package, request) = (self.catalog, self.package, problem.request);
        let (csv, named) = (&request.installed[installed], subscription.channel.as_deref());
        let version = csv.version.as_ref();
        let upgrades = Upgrades::new(package, named);
        let limit_ids = problem.limits_on(&package.name).to_vec();
        let limits: Vec<_> = limit_ids.iter().map(|&id| &request.limits[id]).collect();
        let limits = HopLimits::new(&upgrades, version, &limits);

        let mut nodes = Vec::new();
        for &channel in &self.channels {
            let order = problem.order(catalog, package, channel);
            let targets =
                order.entries.iter().filter_map(|entry| Target::new(package, channel, entry));
            for target in targets.filter(|target| target.covers(&csv.name, version)) {
                let Target { entry, bundle, .. } = target;
                if *entry.name == csv.name {
                    // A skip range may cover its own bundle, and choosing that means not upgrading.
                    nodes.push(installed);
                } else if order.fault.is_some() || upgrades.leads(&csv.name, version, &target) {
                    let listing = Listing { catalog, package, channel, entry, bundle };
                    let node = problem.listed(listing, order.fault.as_ref());
                    let refusal = limits.refusal(bundle).map(|place| limit_ids[place]);
                    problem.nodes[node].ban = Ban::of(bundle, refusal);
                    problem.join(installed, Group::Succession(installed));
                    problem.join(node, Group::Succession(installed));
                    nodes.push(node);
                }
            }
        }
        nodes.push(installed);
        let check =
            DeadEndCheck { csv, package, channel: named, upgrades: &upgrades, limits: &limits };
        Candidates { nodes, dead_end: check.dead_end() }
    }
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
        let remedy = match elsewhere {
            Some(other) => format!("Catalog {} has it: name that one instead.", other.name),
            None => "Correct the package's name, or name a catalog that has it.".to_owned(),
        };
        let message = format!("catalog {source} has no package {name}. {remedy}");
        Failure::new(Cause::Unsatisfiable, message)
    })?;
    Ok((catalog, package))
}

fn channels<'a>(
    package: &'a Package,
    subscription: &Subscription,
) -> Result<Vec<&'a Channel>, Failure> {
    let all = channel::by_preference(package);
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
