//! The fewest upgrades that lead from an installed CSV to a version of some kind.

use std::collections::VecDeque;

use towline_catalog::{Bundle, Version};
use towline_resolver::{HopLimits, Installed, Target, Upgrades, VersionLimit};

/// The limit on a channel's size, because the search compares every pair of entries.
const MAX_ENTRIES: usize = 2000;

/// Why no such version can be reached.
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

/// The versions on the shortest path to the lowest bundle that is a goal and can be reached. A path is never empty.
/// All of `limits` must be on the package of `upgrades`.
pub fn shortest_path(
    upgrades: &Upgrades<'_>,
    installed: &Installed,
    limits: &[&VersionLimit],
    is_goal: &dyn Fn(&Bundle) -> bool,
) -> Result<Vec<Version>, NoPath> {
    if upgrades.targets().len() > MAX_ENTRIES {
        return Err(NoPath::TooLarge);
    }
    let limits = HopLimits::new(upgrades, installed.version.as_ref(), limits);
    let is_admitted = |node: &&Node<'_>| limits.admits(node.target.bundle);
    let nodes = (upgrades.targets().iter())
        .filter_map(|target| Some(Node { target, version: target.bundle.version.as_ref()? }));
    let nodes: Vec<_> = nodes.collect();
    let admitted = nodes.iter().filter(is_admitted).collect();
    if let Some(path) = search(upgrades, admitted, installed, is_goal) {
        return Ok(path.into_iter().map(|node| node.version.clone()).collect());
    }
    if !nodes.iter().any(|node| is_goal(node.target.bundle)) {
        return Err(NoPath::NotOffered);
    }
    let unlimited = search(upgrades, nodes.iter().collect(), installed, is_goal);
    Err(match unlimited.into_iter().flatten().find(|node| !is_admitted(node)) {
        Some(refused) => NoPath::RuledOut(refused.target.bundle.name.to_string()),
        None => NoPath::Disconnected(installed.name.clone()),
    })
}

/// Finds a path to a goal through the nodes of `unseen`.
fn search<'n>(
    upgrades: &Upgrades<'_>,
    mut unseen: Vec<&'n Node<'n>>,
    installed: &Installed,
    is_goal: &dyn Fn(&Bundle) -> bool,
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
            if !is_goal(node.target.bundle) {
                queue.push_back(Some(seen.len()));
            }
            seen.push((node, place));
        }
    }
    let ends = seen.iter().filter(|(node, _)| is_goal(node.target.bundle));
    let end = ends.min_by_key(|(node, _)| node.version)?;
    let back = std::iter::successors(Some(end), |(_, before)| seen.get((*before)?));
    let mut path: Vec<_> = back.map(|(node, _)| *node).collect();
    path.reverse();
    Some(path)
}
