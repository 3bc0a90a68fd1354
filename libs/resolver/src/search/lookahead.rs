//! Keeps a walk from the candidates that would leave its goals without a solution.

use std::collections::HashSet;
use std::time::Instant;

use crate::clock::OutOfTime;
use crate::problem::NodeId;
use crate::sat::{Rules, Sat, Scope};

/// A solver that follows the choices of some goals. It never refuses a candidate that leaves a
/// solution. It proves its first few choices right, and then refuses only what unit propagation
/// rules out, which is cheap and usually enough.
pub(super) struct Lookahead {
    sat: Sat,
    /// How many more choices to prove.
    proofs: usize,
    /// A solution that holds every proven choice. It is empty before the first.
    model: HashSet<NodeId>,
}

impl Lookahead {
    pub(super) fn new(
        scope: Scope<'_, '_>,
        proofs: usize,
        deadline: Instant,
    ) -> Result<Self, OutOfTime> {
        Ok(Self { sat: Sat::encode(scope, Rules::Fixed, deadline)?, proofs, model: HashSet::new() })
    }

    /// Takes the first of `candidates` that it does not refuse. `None` also means that this
    /// candidate has turned out to leave no solution.
    pub(super) fn choose(
        &mut self,
        mut candidates: Vec<NodeId>,
        deadline: Instant,
    ) -> Result<Option<NodeId>, OutOfTime> {
        candidates.retain(|&node| !self.sat.refutes(node));
        let mut place = 0;
        if self.proofs > 0 {
            self.proofs -= 1;
            place = self.first_possible(&candidates, deadline)?;
        }
        let node = candidates.get(place).copied();
        Ok(node.filter(|node| self.sat.add(vec![self.sat.nodes[node]])))
    }

    /// Bisects, so that a long channel takes few solves. Returns the length if none is possible.
    fn first_possible(
        &mut self,
        candidates: &[NodeId],
        deadline: Instant,
    ) -> Result<usize, OutOfTime> {
        let first_in = |model: &HashSet<NodeId>| {
            candidates.iter().position(|node| model.contains(node)).unwrap_or(candidates.len())
        };
        let (mut low, mut high) = (0, first_in(&self.model));
        while low < high {
            let (middle, asked) = (low.midpoint(high) + 1, self.sat.literal());
            let any = candidates[low..middle].iter().map(|node| self.sat.nodes[node]);
            self.sat.add(any.chain([!asked]).collect());
            if self.sat.solve(&[asked], deadline)? {
                self.model = self.sat.model();
                high = first_in(&self.model);
            } else {
                low = middle;
            }
            self.sat.add(vec![!asked]);
        }
        Ok(high)
    }
}
