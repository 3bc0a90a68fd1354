//! The upgrades that a Subscription may take. They never form a cycle, so every path ends.
//!
//! A catalog's own edges can form one, because a skip range may cover a later entry, and because
//! two channels may order the same bundles differently. Two rules take out the edges that do:
//!
//! - Within a channel, an upgrade never moves away from the head.
//! - Across channels, a depth-first search runs backwards from the default channel's head, and an
//!   upgrade must lead to a bundle that the search finishes later. Only an edge that closes a cycle
//!   fails that test, so a catalog without cycles keeps all its edges.

use std::collections::{BTreeSet, HashMap};
use std::ops;

use towline_catalog::{Bundle, Channel, Entry, Package, Range, Version};

use crate::channel;

/// The upgrade graph of one channel of a package, or of all its channels.
pub struct Upgrades<'a> {
    /// In order of preference.
    targets: Vec<Target<'a>>,
    /// By channel, how far each entry is from the head.
    distances: HashMap<&'a str, HashMap<&'a str, usize>>,
    /// With several channels, the order in which the backward search finished the bundles.
    ranks: HashMap<&'a str, usize>,
    package: &'a Package,
}

/// An entry of a channel that an upgrade may choose.
pub struct Target<'a> {
    /// The bundle that it installs.
    pub bundle: &'a Bundle,
    pub(crate) channel: &'a Channel,
    pub(crate) entry: &'a Entry,
    range: Option<Range>,
}

impl<'a> Upgrades<'a> {
    /// `None` means every channel, the default first. A malformed channel offers no upgrade.
    pub fn new(package: &'a Package, channel: Option<&str>) -> Self {
        let channels = match channel {
            Some(name) => package.channel(name).into_iter().collect(),
            None => channel::by_preference(package),
        };
        let (mut targets, mut distances) = (Vec::new(), HashMap::new());
        for channel in channels {
            let Ok(chain) = channel::chain(channel) else { continue };
            targets.extend(
                chain.entries.iter().filter_map(|entry| Target::new(package, channel, entry)),
            );
            distances.insert(&*channel.name, chain.distances);
        }
        let mut upgrades = Self { targets, distances, ranks: HashMap::new(), package };
        if upgrades.distances.len() > 1 {
            upgrades.ranks = upgrades.leading_to(|_| true, |_| true).into_iter().zip(0..).collect();
        }
        upgrades
    }

    /// Every entry that an upgrade may choose, best first.
    pub fn targets(&self) -> &[Target<'a>] {
        &self.targets
    }

    /// Whether the CSV of this name and version may be upgraded to `target` in one hop.
    pub fn leads(&self, name: &str, version: Option<&Version>, target: &Target<'_>) -> bool {
        let advances = |positions: &HashMap<&str, usize>, direction| {
            let ends = positions.get(&*target.entry.name).zip(positions.get(name));
            ends.is_none_or(|(to, from)| to.cmp(from) == direction)
        };
        target.covers(name, version)
            && (self.distances.get(&*target.channel.name))
                .is_some_and(|distances| advances(distances, std::cmp::Ordering::Less))
            && advances(&self.ranks, std::cmp::Ordering::Greater)
    }

    /// The entries that a CSV may be upgraded to in one hop, best first.
    pub(crate) fn successors(
        &self,
        name: &str,
        version: Option<&Version>,
    ) -> impl Iterator<Item = &Target<'a>> {
        self.targets.iter().filter(move |target| self.leads(name, version, target))
    }

    /// The head of each channel, the default first.
    pub(crate) fn heads(&self) -> impl Iterator<Item = &Target<'a>> {
        self.targets.chunk_by(|a, b| a.channel.name == b.channel.name).filter_map(<[_]>::first)
    }

    /// The names of the targets that satisfy `is_goal`, and of the bundles from which a path of
    /// passable bundles leads to one. Goals must be passable. Each name comes after those that lead
    /// to it.
    pub(crate) fn leading_to(
        &self,
        is_goal: impl Fn(&Bundle) -> bool,
        is_passable: impl Fn(&Bundle) -> bool,
    ) -> Vec<&'a str> {
        let mut search = BackwardSearch::new(self, is_passable);
        let mut finished = Vec::new();
        for goal in self.targets.iter().filter(|target| is_goal(target.bundle)) {
            let mut path = Vec::from_iter(search.enter(goal.bundle));
            while let Some(visit) = path.last_mut() {
                match search.next_predecessor(visit) {
                    Some(predecessor) => path.extend(search.enter(predecessor)),
                    None => finished.extend(path.pop().map(|visit| visit.name)),
                }
            }
        }
        finished
    }
}

impl<'a> Target<'a> {
    pub(crate) fn new(
        package: &'a Package,
        channel: &'a Channel,
        entry: &'a Entry,
    ) -> Option<Self> {
        Some(Self { bundle: package.bundle(&entry.name)?, channel, entry, range: entry.range() })
    }

    /// Whether the entry names this CSV, or has its version in its skip range.
    pub(crate) fn covers(&self, name: &str, version: Option<&Version>) -> bool {
        self.entry.edges().any(|edge| **edge == *name)
            || self.range.as_ref().zip(version).is_some_and(|(range, own)| range.contains(own))
    }
}

/// Finds predecessors by name and by span of versions, and never visits a bundle twice. So a
/// channel in which every skip range covers all earlier versions costs no more than a chain.
struct BackwardSearch<'u, 'a> {
    upgrades: &'u Upgrades<'a>,
    /// The passable bundles, sorted by version.
    bundles: Vec<&'a Bundle>,
    places: HashMap<&'a str, usize>,
    unvisited: BTreeSet<usize>,
    /// By bundle, its entry in each channel.
    targets: HashMap<&'a str, Vec<&'u Target<'a>>>,
}

/// A bundle that the search has entered, and the places where its predecessors may still be.
struct Visit<'u, 'a> {
    name: &'a str,
    spans: Vec<(&'u Target<'a>, ops::Range<usize>)>,
}

impl<'u, 'a> BackwardSearch<'u, 'a> {
    fn new(upgrades: &'u Upgrades<'a>, is_passable: impl Fn(&Bundle) -> bool) -> Self {
        let mut bundles: Vec<&Bundle> =
            upgrades.package.bundles.iter().filter(|bundle| is_passable(bundle)).collect();
        bundles.sort_by_key(|bundle| &bundle.version);
        let mut targets: HashMap<&str, Vec<_>> = HashMap::new();
        for target in &upgrades.targets {
            targets.entry(&target.bundle.name).or_default().push(target);
        }
        Self {
            upgrades,
            places: bundles.iter().map(|bundle| &*bundle.name).zip(0..).collect(),
            unvisited: (0..bundles.len()).collect(),
            bundles,
            targets,
        }
    }

    /// Returns `None` for a bundle that was entered before, or is not passable.
    fn enter(&mut self, bundle: &'a Bundle) -> Option<Visit<'u, 'a>> {
        self.unvisited.take(self.places.get(&*bundle.name)?)?;
        let mut spans = Vec::new();
        for &target in self.targets.get(&*bundle.name).into_iter().flatten() {
            let named = target.entry.edges().filter_map(|name| self.places.get(&**name));
            spans.extend(named.map(|&place| (target, place..place + 1)));
            if let Some(range) = &target.range {
                let covered = range.spans(&self.bundles, |bundle| bundle.version.as_ref());
                spans.extend(covered.into_iter().map(|span| (target, span)));
            }
        }
        spans.reverse();
        Some(Visit { name: &bundle.name, spans })
    }

    fn next_predecessor(&self, visit: &mut Visit<'u, 'a>) -> Option<&'a Bundle> {
        loop {
            let (target, span) = visit.spans.last_mut()?;
            for &place in self.unvisited.range(span.clone()) {
                let bundle = self.bundles[place];
                if self.upgrades.leads(&bundle.name, bundle.version.as_ref(), target) {
                    span.start = place + 1;
                    return Some(bundle);
                }
            }
            visit.spans.pop();
        }
    }
}
