//! The part of the catalogs that a request can reach, as nodes, needs and exclusive groups.
//!
//! A node's needs are worked out when the search first looks at them, so the cost of a resolution
//! follows what it touches and not the size of the catalogs.

mod needs;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use towline_catalog::{Bundle, Channel, Entry, Gvk, Package, Property, property};

pub(crate) use self::needs::{Among, ListId};
use self::needs::{Need, Provider};
use crate::hop_limits::is_deprecated;
use crate::requirement::{Facts, Requirement};
use crate::{Request, channel, work};

/// The first nodes are the installed CSVs, in the request's order.
pub(crate) type NodeId = usize;
pub(crate) type NeedId = usize;
pub(crate) type GroupId = usize;

/// A CSV or bundle that a solution may hold. As in OLM, a bundle is one node for each of its channels.
pub(crate) struct Node<'a> {
    pub(crate) name: &'a str,
    pub(crate) origin: Origin<'a>,
    pub(crate) facts: Facts<'a>,
    pub(crate) groups: Vec<GroupId>,
    pub(crate) ban: Option<Ban>,
    /// What is wrong with its catalog data. It matters only if the node is chosen.
    pub(crate) fault: Option<String>,
    /// `None` until [`Problem::expand`].
    needs: Option<Rc<[NeedId]>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Installed,
    Listed(Listing<'a>),
    /// A placeholder for any bundle of the catalog at this index, which has not been read.
    Unread(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct Listing<'a> {
    pub(crate) catalog: usize,
    pub(crate) package: &'a Package,
    pub(crate) channel: &'a Channel,
    pub(crate) entry: &'a Entry,
    pub(crate) bundle: &'a Bundle,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Ban {
    Limit(usize),
    Deprecated,
}

/// A solution holds at most one member of a group.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Group {
    Package(String),
    Api(Gvk),
    /// An installed CSV and its successors.
    Succession(NodeId),
}

/// Who states a requirement: an installed CSV by name, or a package with its catalog's index.
type Owner<'a> = (Option<usize>, &'a str);

pub(crate) struct Problem<'a> {
    pub(crate) request: &'a Request,
    pub(crate) nodes: Vec<Node<'a>>,
    pub(crate) needs: Vec<Need>,
    pub(crate) lists: Vec<Vec<Provider>>,
    pub(crate) groups: Vec<(Group, Vec<NodeId>)>,
    /// The catalogs by priority, then the namespace's own first, then by name.
    ranking: Vec<usize>,
    limits: HashMap<&'a str, Vec<usize>>,
    cache: Cache<'a>,
}

/// What has been worked out already.
#[derive(Default)]
struct Cache<'a> {
    group_ids: HashMap<Group, GroupId>,
    api_groups: HashMap<&'a str, Option<GroupId>>,
    listed: HashMap<(usize, &'a str, &'a str, &'a str), NodeId>,
    unread: HashMap<(usize, Option<GroupId>), NodeId>,
    orders: HashMap<(usize, &'a str, &'a str), Rc<Order<'a>>>,
    requirements: HashMap<&'a Property, Rc<Requirement>>,
    need_ids: HashMap<(Owner<'a>, &'a Property), NeedId>,
    /// The key is a catalog's index and a package's position in that catalog.
    version_lists: HashMap<(usize, usize), ListId>,
    match_lists: HashMap<(usize, &'a Property), ListId>,
}

/// A channel's candidates in order. If it is malformed they are all its entries, and `fault` says why.
pub(crate) struct Order<'a> {
    pub(crate) entries: Vec<&'a Entry>,
    /// Maps each entry's name to its position in `entries`.
    places: HashMap<&'a str, usize>,
    pub(crate) fault: Option<String>,
}

impl Node<'_> {
    pub(crate) fn needs(&self) -> &[NeedId] {
        self.needs.as_deref().unwrap_or_default()
    }

    pub(crate) fn is_installed(&self) -> bool {
        matches!(self.origin, Origin::Installed)
    }
}

impl<'a> Problem<'a> {
    pub(crate) fn new(request: &'a Request) -> Self {
        let mut ranking: Vec<usize> = (0..request.catalogs.len()).collect();
        ranking.sort_by_key(|&index| {
            let catalog = &request.catalogs[index];
            (Reverse(catalog.priority), catalog.name.namespace != request.namespace, &catalog.name)
        });
        let mut limits: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, limit) in request.limits.iter().enumerate() {
            limits.entry(&limit.package).or_default().push(index);
        }
        let mut problem = Self {
            request,
            nodes: Vec::new(),
            needs: Vec::new(),
            lists: Vec::new(),
            groups: Vec::new(),
            ranking,
            limits,
            cache: Cache::default(),
        };
        for csv in &request.installed {
            let facts = Facts {
                package: csv.package.as_deref(),
                version: csv.version.as_ref(),
                properties: &csv.properties,
            };
            problem.add(&csv.name, Origin::Installed, facts);
        }
        problem
    }

    pub(crate) fn order(
        &mut self,
        catalog: usize,
        package: &'a Package,
        channel: &'a Channel,
    ) -> Rc<Order<'a>> {
        let source = &self.request.catalogs[catalog].name;
        let order = self.cache.orders.entry((catalog, &package.name, &channel.name));
        Rc::clone(order.or_insert_with(|| {
            let (entries, fault) = match channel::chain(channel) {
                Ok(chain) => (chain.entries, None),
                Err(error) => {
                    let fault = format!(
                        "channel {} of package {} in catalog {source} has no order: {error}",
                        channel.name, package.name
                    );
                    (channel.entries.iter().collect(), Some(fault))
                }
            };
            let places = entries.iter().map(|entry| &*entry.name).zip(0..).collect();
            Rc::new(Order { entries, places, fault })
        }))
    }

    pub(crate) fn listed(&mut self, listing: Listing<'a>, fault: Option<&String>) -> NodeId {
        let Listing { catalog, package, channel, bundle, .. } = listing;
        work::count(1);
        let key = (catalog, &*package.name, &*channel.name, &*bundle.name);
        if let Some(&known) = self.cache.listed.get(&key) {
            return known;
        }
        let id = self.add(&bundle.name, Origin::Listed(listing), Facts::of(package, bundle));
        let refuses = |&index: &usize| !self.request.limits[index].admits(bundle.version.as_ref());
        let limit = self.limits_on(&package.name).iter().copied().find(refuses);
        self.nodes[id].ban = Ban::of(bundle, limit);
        self.nodes[id].fault = fault.cloned();
        self.cache.listed.insert(key, id);
        id
    }

    /// Whether the goal is to keep an installed CSV, rather than to serve a Subscription.
    pub(crate) fn keeps_csv(&self, goal: usize) -> bool {
        goal < self.request.installed.len()
    }

    /// The positions in the request of the limits on a package.
    pub(crate) fn limits_on(&self, package: &str) -> &[usize] {
        self.limits.get(package).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn join(&mut self, node: NodeId, group: Group) {
        let group = self.group(group);
        self.add_to_group(node, group);
    }

    fn add(&mut self, name: &'a str, origin: Origin<'a>, facts: Facts<'a>) -> NodeId {
        let id = self.nodes.len();
        let groups = Vec::new();
        self.nodes.push(Node { name, origin, facts, groups, ban: None, fault: None, needs: None });
        if let Some(package) = facts.package {
            self.join(id, Group::Package(package.to_owned()));
        }
        for api in facts.properties_of(property::GVK) {
            let known = self.cache.api_groups.get(&*api.value).copied();
            let group = known.unwrap_or_else(|| {
                let group = api.parse().ok().map(|api| self.group(Group::Api(api)));
                self.cache.api_groups.insert(&api.value, group);
                group
            });
            if let Some(group) = group {
                self.add_to_group(id, group);
            }
        }
        id
    }

    fn group(&mut self, group: Group) -> GroupId {
        *self.cache.group_ids.entry(group).or_insert_with_key(|group| {
            self.groups.push((group.clone(), Vec::new()));
            self.groups.len() - 1
        })
    }

    fn add_to_group(&mut self, node: NodeId, group: GroupId) {
        if !self.nodes[node].groups.contains(&group) {
            self.nodes[node].groups.push(group);
            self.groups[group].1.push(node);
        }
    }
}

impl Ban {
    /// The ban on a bundle, given the first limit that refuses it.
    pub(crate) fn of(bundle: &Bundle, limit: Option<usize>) -> Option<Self> {
        limit.map(Self::Limit).or_else(|| is_deprecated(bundle).then_some(Self::Deprecated))
    }
}

impl Group {
    /// The group that holds every provider of a simple requirement.
    fn of(requirement: &Requirement) -> Option<Self> {
        match requirement {
            Requirement::Api(api) => Some(Self::Api(api.clone())),
            Requirement::Package(name, _) => Some(Self::Package(name.clone())),
            _ => None,
        }
    }
}
