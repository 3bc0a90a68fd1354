//! The minimum version that an operator is below, and the path to it.

use std::collections::VecDeque;

use towline_catalog::Version;
use towline_resolver::{HopLimits, Installed, Target, Upgrades, VersionLimit};

use crate::Policy;

/// The limit on a channel's size, because the search compares every pair of entries.
const MAX_ENTRIES: usize = 2000;

/// The minimum version that an operator is below, from all the policies that cover it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnmetMinimum {
    /// The highest of their minimums.
    pub minimum: Version,
    /// The policy that sets it.
    pub policy: String,
    /// Whether every policy whose minimum is unmet lets Manual hops be approved.
    pub approve: bool,
    /// Whether its hops get an approval or a bypass, and so must lead to the minimum and no further.
    pub limits_hops: bool,
}

/// Why a minimum cannot be reached.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NoPath {
    /// The channel has no such version.
    #[error("its channel has no version that high. Publish one, or change the channel")]
    NotOffered,
    /// There is a path, but not within the limits.
    #[error(
        "every path there passes a version that is ruled out, such as {0}. Publish one that skips it, or lift the limit"
    )]
    RuledOut(String),
    /// The edges do not lead there.
    #[error(
        "no chain of replaces, skips and skipRange leads there from {0}. Correct the catalog, or change the channel"
    )]
    Disconnected(String),
    /// The channel is too large to search.
    #[error("its channel has more than the limit of {MAX_ENTRIES} entries")]
    TooLarge,
}

struct Node<'a> {
    target: &'a Target<'a>,
    version: &'a Version,
}

impl UnmetMinimum {
    /// `None` if `installed` meets the minimum of each of `policies`, which must all select the guest.
    pub fn of<'a>(
        policies: impl IntoIterator<Item = &'a Policy>,
        package: &str,
        installed: Option<&Version>,
    ) -> Option<Self> {
        let rules: Vec<_> = policies
            .into_iter()
            .filter_map(|policy| Some((policy, policy.packages.get(package)?)))
            .collect();
        let unmet = || rules.iter().filter(|(_, rule)| rule.is_below(installed));
        // 1.0.0-5 asks for more than 1.0.0, which every pre-release of 1.0.0 meets.
        let (policy, highest) = unmet().max_by_key(|(_, rule)| {
            let minimum = rule.minimum.as_ref()?;
            Some((minimum.numbers(), !minimum.pre_release().is_empty(), minimum))
        })?;
        let valid = rules.iter().all(|(policy, _)| policy.error.is_none());
        let approve = valid && unmet().all(|(_, rule)| rule.approve);
        Some(Self {
            minimum: highest.minimum.clone()?,
            policy: policy.name.clone(),
            approve,
            limits_hops: approve || unmet().any(|(_, rule)| !rule.bypass.is_empty()),
        })
    }

    /// The first hop of the shortest path to the lowest version that meets the minimum and can be
    /// reached. All of `limits` must be on the package of `upgrades`.
    pub fn next_hop(
        &self,
        upgrades: &Upgrades<'_>,
        installed: &Installed,
        limits: &[&VersionLimit],
    ) -> Result<Version, NoPath> {
        if upgrades.targets().len() > MAX_ENTRIES {
            return Err(NoPath::TooLarge);
        }
        let limits = HopLimits::new(upgrades, installed.version.as_ref(), limits);
        let is_admitted = |node: &&Node<'_>| limits.admits(node.target.bundle);
        let nodes = (upgrades.targets().iter())
            .filter_map(|target| Some(Node { target, version: target.bundle.version.as_ref()? }));
        let nodes: Vec<_> = nodes.collect();
        let admitted = nodes.iter().filter(is_admitted).collect();
        if let Some(path) = self.search(upgrades, admitted, installed) {
            return Ok(path[0].version.clone());
        }
        if !nodes.iter().any(|node| node.version.meets(&self.minimum)) {
            return Err(NoPath::NotOffered);
        }
        let unlimited = self.search(upgrades, nodes.iter().collect(), installed);
        Err(match unlimited.into_iter().flatten().find(|node| !is_admitted(node)) {
            Some(refused) => NoPath::RuledOut(refused.target.bundle.name.to_string()),
            None => NoPath::Disconnected(installed.name.clone()),
        })
    }

    /// Finds a path to the minimum through the nodes of `unseen`. A path is never empty.
    fn search<'n>(
        &self,
        upgrades: &Upgrades<'_>,
        mut unseen: Vec<&'n Node<'n>>,
        installed: &Installed,
    ) -> Option<Vec<&'n Node<'n>>> {
        // Each node that was reached, and the place here of the one before it.
        let mut seen: Vec<(&Node<'_>, Option<usize>)> = Vec::new();
        let mut queue = VecDeque::from([None::<usize>]);
        while let Some(place) = queue.pop_front() {
            let (name, version) = match place.map(|place| seen[place].0) {
                Some(node) => (&*node.target.bundle.name, Some(node.version)),
                None => (&*installed.name, installed.version.as_ref()),
            };
            for node in unseen.extract_if(.., |node| upgrades.leads(name, version, node.target)) {
                if !node.version.meets(&self.minimum) {
                    queue.push_back(Some(seen.len()));
                }
                seen.push((node, place));
            }
        }
        let ends = seen.iter().filter(|(node, _)| node.version.meets(&self.minimum));
        let end = ends.min_by_key(|(node, _)| node.version)?;
        let back = std::iter::successors(Some(end), |(_, before)| seen.get((*before)?));
        let mut path: Vec<_> = back.map(|(node, _)| *node).collect();
        path.reverse();
        Some(path)
    }
}
