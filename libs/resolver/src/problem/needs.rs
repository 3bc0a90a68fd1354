//! What a node needs, and which nodes provide it.
//!
//! A need names its providers as spans of shared lists. So a thousand versions that each accept a
//! different range of one package share one list of that package's bundles.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Instant;

use towline_catalog::{Package, Property};

use super::{Group, Listing, NeedId, Node, NodeId, Origin, Owner, Problem};
use crate::cel_rule::RuleError;
use crate::clock::{self, OutOfTime};
use crate::index::{Index, Position};
use crate::requirement::{Facts, Requirement, RequirementError, is_requirement};
use crate::work;

pub(crate) type ListId = usize;

/// A requirement, shared by the bundles of one package in one catalog that state it.
pub(crate) struct Need {
    pub(crate) requirement: Rc<Requirement>,
    /// Whether an installed CSV states the requirement.
    pub(crate) is_of_installed: bool,
    /// The offers in order of preference. Each has at least one provider.
    pub(crate) offers: Vec<Offer>,
    providers: OnceCell<Rc<[NodeId]>>,
}

/// The providers of a need in one catalog, or among the installed CSVs.
pub(crate) struct Offer {
    pub(crate) list: ListId,
    pub(crate) spans: Vec<Range<usize>>,
}

/// A node in one of the shared lists.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Provider {
    /// Its place in the list's order of preference.
    rank: usize,
    pub(crate) node: NodeId,
}

/// Where the providers of a need are sought.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Among {
    Everything,
    Installed,
}

impl Need {
    pub(crate) fn spans(&self) -> impl Iterator<Item = (ListId, Range<usize>)> {
        self.offers
            .iter()
            .flat_map(|offer| offer.spans.iter().map(|span| (offer.list, span.clone())))
    }
}

impl<'a> Problem<'a> {
    /// Works out what a node needs.
    pub(crate) fn expand(
        &mut self,
        id: NodeId,
        among: Among,
        deadline: Instant,
    ) -> Result<Rc<[NeedId]>, OutOfTime> {
        let Node { name, origin, facts, ref needs, .. } = self.nodes[id];
        if let Some(needs) = needs {
            return Ok(Rc::clone(needs));
        }
        let owner = match origin {
            Origin::Listed(listing) => (Some(listing.catalog), &*listing.package.name),
            Origin::Installed | Origin::Unread(_) => (None, name),
        };
        let mut needs = Vec::new();
        for source in facts.properties.iter().filter(|property| is_requirement(property)) {
            clock::check(deadline)?;
            match self.need(owner, source, among, deadline) {
                Ok(need) => needs.push(need),
                Err(RequirementError::Rule(RuleError::OutOfTime)) => return Err(OutOfTime),
                Err(error) => {
                    let fault = format!("{name} has an unusable {} property: {error}", source.kind);
                    self.nodes[id].fault.get_or_insert(fault);
                }
            }
        }
        Ok(Rc::clone(self.nodes[id].needs.insert(needs.into())))
    }

    /// The providers of a need, in order of preference.
    pub(crate) fn providers(&self, need: NeedId) -> &Rc<[NodeId]> {
        let Need { offers, providers, .. } = &self.needs[need];
        let ranked = |Offer { list, spans }: &Offer| {
            let mut found: Vec<Provider> =
                spans.iter().flat_map(|span| &self.lists[*list][span.clone()]).copied().collect();
            work::count(found.len());
            found.sort_unstable();
            found.dedup();
            found.into_iter().map(|provider| provider.node)
        };
        providers.get_or_init(|| offers.iter().flat_map(ranked).collect())
    }

    /// The providers of any of `needs`, in no order. No item of a list is read twice.
    pub(crate) fn all_providers(&self, needs: impl Iterator<Item = NeedId>) -> Vec<NodeId> {
        let mut spans: Vec<_> = needs.flat_map(|need| self.needs[need].spans()).collect();
        spans.sort_unstable_by_key(|(list, span)| (*list, span.start, span.end));
        let (mut nodes, mut read_up_to) = (Vec::new(), (0, 0));
        for (list, Range { start, end }) in spans {
            let (_, start) = read_up_to.max((list, start));
            nodes.extend(self.lists[list][start.min(end)..end].iter().map(|item| item.node));
            read_up_to = (list, start.max(end));
        }
        work::count(nodes.len());
        nodes
    }

    fn need(
        &mut self,
        owner: Owner<'a>,
        source: &'a Property,
        among: Among,
        deadline: Instant,
    ) -> Result<NeedId, RequirementError> {
        if let Some(&known) = self.cache.need_ids.get(&(owner, source)) {
            return Ok(known);
        }
        let requirement = match self.cache.requirements.get(source) {
            Some(known) => Rc::clone(known),
            None => Rc::new(Requirement::parse(source)?),
        };
        self.cache.requirements.insert(source, Rc::clone(&requirement));

        let installed = self.list(self.installed_providers(&requirement, deadline)?);
        let mut offers = vec![self.whole(installed)];
        let (own, request) = (owner.0, self.request);
        let others = self.ranking.clone().into_iter().filter(|&catalog| Some(catalog) != own);
        for catalog in own.into_iter().chain(others).filter(|_| among == Among::Everything) {
            match (request.catalogs[catalog].content.index(), &*requirement) {
                (Some(index), Requirement::Package(name, range)) => {
                    let Some(list) = self.versions(catalog, index, name) else { continue };
                    let version = |item: &Provider| self.nodes[item.node].facts.version;
                    offers.push(Offer { list, spans: range.spans(&self.lists[list], version) });
                }
                (Some(index), _) => {
                    let list = self.matches(catalog, index, source, &requirement, deadline)?;
                    offers.push(self.whole(list));
                }
                (None, _) => {
                    let unknown = self.unread(catalog, &requirement);
                    let list = self.list(vec![unknown]);
                    offers.push(self.whole(list));
                }
            }
        }
        offers.retain(|offer| offer.spans.iter().any(|span| !span.is_empty()));
        let (is_of_installed, providers) = (own.is_none(), OnceCell::new());
        self.needs.push(Need { requirement, is_of_installed, offers, providers });
        self.cache.need_ids.insert((owner, source), self.needs.len() - 1);
        Ok(self.needs.len() - 1)
    }

    fn installed_providers(
        &self,
        requirement: &Requirement,
        deadline: Instant,
    ) -> Result<Vec<NodeId>, RuleError> {
        let installed = 0..self.request.installed.len();
        let candidates: Vec<NodeId> = match Group::of(requirement) {
            Some(group) => {
                let members = self.cache.group_ids.get(&group).map(|&group| &self.groups[group].1);
                let members = members.into_iter().flatten().copied();
                members.take_while(|id| installed.contains(id)).collect()
            }
            None => installed.collect(),
        };
        work::count(candidates.len());
        let mut providers = Vec::new();
        for id in candidates {
            if requirement.matches(self.nodes[id].facts, deadline)? {
                providers.push(id);
            }
        }
        providers.sort_by_key(|&id| self.nodes[id].name);
        Ok(providers)
    }

    /// The list of a package's bundles that have a version, sorted by it.
    fn versions(&mut self, catalog: usize, index: &'a Index, name: &str) -> Option<ListId> {
        let (packages, place) = (index.graph().packages(), index.position_of(name)?);
        if let Some(&known) = self.cache.version_lists.get(&(catalog, place)) {
            return Some(known);
        }
        let all: Vec<Position> = index.by_version(place).iter().map(|&at| (place, at)).collect();
        let nodes = self.rank(catalog, packages, &all);
        let list = self.list(nodes);
        self.lists[list].sort_by_key(|item| self.nodes[item.node].facts.version);
        self.cache.version_lists.insert((catalog, place), list);
        Some(list)
    }

    /// The list of a catalog's bundles that meet `requirement`, which was read from `source`.
    fn matches(
        &mut self,
        catalog: usize,
        index: &'a Index,
        source: &'a Property,
        requirement: &Requirement,
        deadline: Instant,
    ) -> Result<ListId, RuleError> {
        if let Some(&known) = self.cache.match_lists.get(&(catalog, source)) {
            return Ok(known);
        }
        let matches = index.matching(source, requirement, deadline)?;
        let nodes = self.rank(catalog, index.graph().packages(), &matches);
        let list = self.list(nodes);
        self.cache.match_lists.insert((catalog, source), list);
        Ok(list)
    }

    /// The nodes of a catalog's matches: default channels first, then by package, channel and its order.
    fn rank(
        &mut self,
        catalog: usize,
        packages: &'a [Package],
        matches: &[Position],
    ) -> Vec<NodeId> {
        let mut nodes = Vec::new();
        for default in [true, false] {
            for of_package in matches.chunk_by(|a, b| a.0 == b.0) {
                let package = &packages[of_package[0].0];
                for channel in &package.channels {
                    if (channel.name == package.default_channel) != default {
                        continue;
                    }
                    work::count(of_package.len());
                    let order = self.order(catalog, package, channel);
                    let mut found: Vec<_> = (of_package.iter())
                        .map(|&(_, at)| &package.bundles[at])
                        .filter_map(|bundle| Some((*order.places.get(&*bundle.name)?, bundle)))
                        .collect();
                    found.sort_by_key(|(place, _)| *place);
                    for (place, bundle) in found {
                        let entry = order.entries[place];
                        let listing = Listing { catalog, package, channel, entry, bundle };
                        nodes.push(self.listed(listing, order.fault.as_ref()));
                    }
                }
            }
        }
        nodes
    }

    /// The placeholder for a provider in an unread catalog. It is in its package's or API's group.
    fn unread(&mut self, catalog: usize, requirement: &Requirement) -> NodeId {
        let group = Group::of(requirement).map(|group| self.group(group));
        if let Some(&known) = self.cache.unread.get(&(catalog, group)) {
            return known;
        }
        let facts = Facts { package: None, version: None, properties: &[] };
        let id = self.add("", Origin::Unread(catalog), facts);
        if let Some(group) = group {
            self.add_to_group(id, group);
        }
        self.cache.unread.insert((catalog, group), id);
        id
    }

    /// Stores nodes that are in order of preference.
    fn list(&mut self, nodes: Vec<NodeId>) -> ListId {
        let providers = nodes.into_iter().enumerate().map(|(rank, node)| Provider { rank, node });
        self.lists.push(providers.collect());
        self.lists.len() - 1
    }

    fn whole(&self, list: ListId) -> Offer {
        Offer { list, spans: std::iter::once(0..self.lists[list].len()).collect() }
    }
}
