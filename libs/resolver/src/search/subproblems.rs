//! Which goals are solved together. Each begins alone, and joins those that get in its way.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::goal::GoalId;
use crate::sets::Sets;

pub(super) struct Subproblems {
    sets: Sets,
    /// By root, how many choices its solver proves. One that is not listed has needed no solver.
    proofs: HashMap<GoalId, usize>,
    /// For each goal, the goals that it was joined with directly.
    rivals: HashMap<GoalId, BTreeSet<GoalId>>,
}

impl Subproblems {
    pub(super) fn new(goals: usize) -> Self {
        Self { sets: Sets::new(goals), proofs: HashMap::new(), rivals: HashMap::new() }
    }

    /// The goal that stands for the subproblem of `goal`.
    pub(super) fn root(&mut self, goal: GoalId) -> GoalId {
        self.sets.root(goal)
    }

    /// Sorts `goals` by root.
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

    pub(super) fn rivals(&self, goal: GoalId) -> impl Iterator<Item = GoalId> {
        self.rivals.get(&goal).into_iter().flatten().copied()
    }

    /// Gives two goals one solver. Returns whether they were apart.
    pub(super) fn join(&mut self, goal: GoalId, rival: GoalId) -> bool {
        self.rivals.entry(goal).or_default().insert(rival);
        self.rivals.entry(rival).or_default().insert(goal);
        let (one, other) = (self.root(goal), self.root(rival));
        let proofs = self.proofs.remove(&one).max(self.proofs.remove(&other));
        self.sets.join(one, other);
        self.proofs.insert(self.sets.root(one), proofs.unwrap_or_default());
        one != other
    }

    /// Gives a subproblem a solver, or has its solver prove twice as many choices.
    pub(super) fn look_further(&mut self, root: GoalId) {
        let proofs = self.proofs(root).map_or(0, |proofs| proofs.saturating_mul(2).max(1));
        self.proofs.insert(root, proofs);
    }
}
