//! Finds the bundles of a solution that cannot be installed apart.

use std::collections::{HashMap, HashSet};

use crate::problem::{NodeId, Problem};
use crate::sets::Sets;

/// Gives each step a group number, so that each group can be installed without the others. A step
/// is a new node and the CSV that it replaces. `kept` are the CSVs that stay.
pub(crate) fn groups(
    problem: &Problem<'_>,
    steps: &[(NodeId, Option<NodeId>)],
    kept: &[NodeId],
) -> Vec<usize> {
    let mut sets = Sets::new(steps.len());
    let kept: HashSet<NodeId> = kept.iter().copied().collect();
    let step_of: HashMap<NodeId, usize> = (steps.iter().enumerate())
        .flat_map(|(step, &(new, old))| old.into_iter().chain([new]).map(move |node| (node, step)))
        .collect();

    // Two steps belong together if an API moves from one's old CSV to the other's new CSV.
    let mut holders = HashMap::new();
    for (&node, &step) in &step_of {
        for group in &problem.nodes[node].groups {
            sets.join(step, *holders.entry(group).or_insert(step));
        }
    }

    for owner in step_of.keys().chain(&kept) {
        for &need in problem.nodes[*owner].needs() {
            let providers = problem.providers(need);
            let moving: Vec<usize> =
                providers.iter().filter_map(|provider| step_of.get(provider)).copied().collect();
            let met_before_and_after = |&step: &usize| {
                let (new, old) = steps[step];
                providers.contains(&new) && old.is_some_and(|old| providers.contains(&old))
            };
            if providers.iter().any(|provider| kept.contains(provider))
                || moving.iter().any(met_before_and_after)
            {
                continue;
            }
            for &step in step_of.get(owner).into_iter().chain(&moving) {
                sets.join(step, moving.first().copied().unwrap_or(step));
            }
        }
    }
    (0..steps.len()).map(|step| sets.root(step)).collect()
}
