//! Makes the choices breadth first: the goals, then the needs of what they chose.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::rc::Rc;

use super::Search;
use super::lookahead::Lookahead;
use crate::clock::{self, OutOfTime};
use crate::goal::GoalId;
use crate::problem::{Among, GroupId, NeedId, NodeId, Origin, Problem};
use crate::sat::Rule;
use crate::{Cause, Failure, explain, work};

/// One choice to make, and how the walk came to it.
pub(super) struct Choice {
    candidates: Rc<[NodeId]>,
    pub(super) goal: GoalId,
    /// The need of the goal's own node that led here.
    pub(super) first_need: Option<NeedId>,
    need: Option<(NodeId, NeedId)>,
}

#[derive(Default)]
pub(super) struct Walk {
    /// Each chosen node, with the goal that led to it.
    pub(super) chosen: HashMap<NodeId, GoalId>,
    taken: HashMap<GroupId, NodeId>,
    /// What each goal chose for itself.
    pub(super) answers: HashMap<GoalId, NodeId>,
    /// For each goal, the first choice that meets the constraints but must not be acted on.
    pub(super) rejected: BTreeMap<GoalId, (Choice, Failure)>,
    /// The goals with a choice that could not be made. The walk is a solution only if there are none.
    pub(super) stuck: BTreeMap<GoalId, Stuck>,
}

#[derive(Default)]
pub(super) struct Stuck {
    /// The need of the goal's own node that led to the first such choice.
    pub(super) first_need: Option<NeedId>,
    /// The other goals that had already chosen a node which clashes with this goal's candidates.
    pub(super) blockers: BTreeSet<GoalId>,
    /// The solver ran out of time over its choice.
    pub(super) timed_out: bool,
}

impl Walk {
    /// The goals that have chosen a member of one of `groups`.
    pub(super) fn holders(&self, groups: &[GroupId]) -> impl Iterator<Item = GoalId> {
        groups.iter().filter_map(|group| self.chosen.get(self.taken.get(group)?)).copied()
    }

    fn mark_stuck(&mut self, choice: &Choice) -> &mut Stuck {
        let first_need = choice.first_need;
        self.stuck.entry(choice.goal).or_insert_with(|| Stuck { first_need, ..Stuck::default() })
    }
}

impl Search<'_> {
    /// Continues after a choice that cannot be made, so that one walk finds all independent conflicts.
    pub(super) fn walk(&mut self) -> Result<Walk, OutOfTime> {
        let goals = self.active_goals();
        let mut lookaheads = self.lookaheads(&goals)?;
        let mut queue: VecDeque<Choice> = (goals.into_iter())
            .map(|goal| {
                let candidates = Rc::clone(&self.goals[goal].candidates);
                Choice { candidates, goal, first_need: None, need: None }
            })
            .collect();
        // `abandoned` holds the roots of the subproblems whose remaining choices are skipped.
        let (mut walk, mut abandoned) = (Walk::default(), HashSet::new());
        while let Some(choice) = queue.pop_front() {
            clock::check(self.clock.end)?;
            work::count(choice.candidates.len());
            let root = self.subproblems.root(choice.goal);
            if abandoned.contains(&root) {
                continue;
            }
            let met = choice.candidates.iter().copied().find(|id| walk.chosen.contains_key(id));
            let mut free = choice.candidates.iter().copied().filter(|&id| !self.clashes(&walk, id));
            let deadline = self.clock.share(lookaheads.len());
            let picked = match (met, lookaheads.get_mut(&root)) {
                (Some(_), _) => Ok(met),
                (None, None) => Ok(free.next()),
                (None, Some(lookahead)) => lookahead.choose(free.collect(), deadline),
            };
            let Ok(Some(node)) = picked else {
                let groups = choice.candidates.iter().map(|&id| &self.problem.nodes[id].groups);
                let mut blockers: BTreeSet<_> = groups.flat_map(|ids| walk.holders(ids)).collect();
                blockers.remove(&choice.goal);
                let is_internal =
                    blockers.iter().all(|&blocker| self.subproblems.root(blocker) == root);
                if picked.is_err() || (is_internal && lookaheads.contains_key(&root)) {
                    abandoned.insert(root);
                }
                let stuck = walk.mark_stuck(&choice);
                stuck.blockers.extend(blockers);
                stuck.timed_out = picked.is_err();
                continue;
            };
            if met.is_none() {
                let Ok(choices) = self.choices_of(node, &choice) else {
                    walk.mark_stuck(&choice);
                    abandoned.insert(root);
                    continue;
                };
                queue.extend(choices);
                walk.chosen.insert(node, choice.goal);
                walk.taken.extend(self.problem.nodes[node].groups.iter().map(|&id| (id, node)));
            }
            if choice.need.is_none() {
                walk.answers.insert(choice.goal, node);
            }
            if let Some(failure) = self.rejection(&choice, node, met.is_some()) {
                walk.rejected.entry(choice.goal).or_insert((choice, failure));
            }
        }
        Ok(walk)
    }

    /// Builds a lookahead for each root that has a solver. The conflict search has expanded their
    /// nodes.
    fn lookaheads(&mut self, goals: &[GoalId]) -> Result<HashMap<GoalId, Lookahead>, OutOfTime> {
        let (mut lookaheads, deadline) = (HashMap::new(), self.clock.end);
        for (root, members) in self.subproblems.members(goals) {
            if let Some(proofs) = self.subproblems.proofs(root) {
                lookaheads.insert(root, Lookahead::new(self.scope(&members), proofs, deadline)?);
            }
        }
        Ok(lookaheads)
    }

    /// The choices that follow if `choice` takes `node`.
    fn choices_of(&mut self, node: NodeId, choice: &Choice) -> Result<Vec<Choice>, OutOfTime> {
        let needs = self.problem.expand(node, Among::Everything, self.clock.small_share())?;
        let binding = needs.iter().filter(|&&need| !self.waived.contains(&Rule::Need(need)));
        let choices = binding.map(|&need| Choice {
            candidates: Rc::clone(self.problem.providers(need)),
            goal: choice.goal,
            first_need: choice.first_need.or(Some(need)),
            need: Some((node, need)),
        });
        Ok(choices.collect())
    }

    fn clashes(&self, walk: &Walk, id: NodeId) -> bool {
        let node = &self.problem.nodes[id];
        let tolerated = |group: GroupId, other: NodeId| {
            node.is_installed()
                && self.problem.nodes[other].is_installed()
                && self.waived.contains(&Rule::ExclusiveInstalled(group))
        };
        let taken = |&group: &GroupId| {
            walk.taken.get(&group).is_some_and(|&other| !tolerated(group, other))
        };
        node.ban.is_some() || node.groups.iter().any(taken)
    }

    /// Why a choice that meets every constraint still must not be acted on.
    fn rejection(&self, choice: &Choice, id: NodeId, already_chosen: bool) -> Option<Failure> {
        let Problem { request, nodes, needs, .. } = &self.problem;
        let node = &nodes[id];
        if let (Origin::Listed(_), Some(fault)) = (node.origin, &node.fault) {
            return Some(Failure::malformed(fault));
        }
        let (owner, need) = choice.need?;
        let requires = || explain::requires(&[nodes[owner].name], &needs[need].requirement);
        match node.origin {
            Origin::Unread(catalog) => {
                let choice = format!("{}, which could come from", requires());
                Some(explain::unread(request, catalog, &choice))
            }
            Origin::Installed if request.installed[id].incoming && !nodes[owner].is_installed() => {
                let message =
                    format!("{}, and {} is still being installed.", requires(), node.name);
                Some(Failure::new(Cause::Waiting, message))
            }
            Origin::Listed(listing) if !already_chosen => {
                let other = self.absent.get(&*listing.package.name)?;
                let cause = self
                    .resolution
                    .failed
                    .get(*other)
                    .map_or(Cause::Waiting, |failure| failure.cause);
                let message = format!(
                    "{}, which is left to Subscription {other}, and that has nothing installed. \
                     See its conditions.",
                    requires()
                );
                Some(Failure::new(cause, message))
            }
            Origin::Installed | Origin::Listed(_) => None,
        }
    }
}
