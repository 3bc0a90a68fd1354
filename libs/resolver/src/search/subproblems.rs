//! Tracks which goals are solved together. Each begins alone, and joins the goals that block it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::goal::GoalId;
use crate::sets::Sets;

pub(super) struct Subproblems {
    sets: Sets,
    /// For each subproblem's root, how many choices its solver proves. An absent root has no solver.
    proofs: HashMap<GoalId, usize>,
    /// For each goal, the goals that it was joined with directly.
    blockers: HashMap<GoalId, BTreeSet<GoalId>>,
}

impl Subproblems {
    pub(super) fn new(goals: usize) -> Self {
        Self { sets: Sets::new(goals), proofs: HashMap::new(), blockers: HashMap::new() }
    }

    /// The goal that stands for the subproblem of `goal`.
    pub(super) fn root(&mut self, goal: GoalId) -> GoalId {
        self.sets.root(goal)
    }

    /// Groups `goals` by the root of their subproblem.
    pub(super) fn members(&mut self, goals: &[GoalId]) -> BTreeMap<GoalId, Vec<GoalId>> {
        let mut members: BTreeMap<GoalId, Vec<GoalId>> = BTreeMap::new();
        for &goal in goals {
            members.entry(self.root(goal)).or_default().push(goal);
        }
        members
    }

    pub(super) fn proofs(&self, root: GoalId) -> Option<usize> {
        self.proofs.get(&root).copied()
    }

    pub(super) fn blockers(&self, goal: GoalId) -> impl Iterator<Item = GoalId> {
        self.blockers.get(&goal).into_iter().flatten().copied()
    }

    /// Gives two goals one solver. Returns whether they were apart.
    pub(super) fn join(&mut self, goal: GoalId, blocker: GoalId) -> bool {
        self.blockers.entry(goal).or_default().insert(blocker);
        self.blockers.entry(blocker).or_default().insert(goal);
        let (one, other) = (self.root(goal), self.root(blocker));
        let proofs = self.proofs.remove(&one).max(self.proofs.remove(&other));
        self.sets.join(one, other);
        self.proofs.insert(self.sets.root(one), proofs.unwrap_or_default());
        one != other
    }

    /// Gives a subproblem a solver, or has its solver prove twice as many choices.
    pub(super) fn extend_lookahead(&mut self, root: GoalId) {
        let proofs = self.proofs(root).map_or(0, |proofs| proofs.saturating_mul(2).max(1));
        self.proofs.insert(root, proofs);
    }
}
