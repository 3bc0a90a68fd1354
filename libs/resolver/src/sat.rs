//! The problem as clauses. Each rule has a switch, so one solver answers for any subset of them.

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use batsat::{BasicSolver, Lit, SolverInterface, lbool};

use crate::problem::{Ban, GroupId, NeedId, NodeId, OutOfTime, Problem};
use crate::search::{Goal, GoalId};

/// A statement that can take part in a conflict.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Rule {
    /// One of the goal's candidates is chosen.
    Goal(GoalId),
    /// If a node with this need is chosen, so is one of its providers.
    Need(NeedId),
    /// No node under this ban is chosen.
    Ban(Ban),
    /// A group has at most one member, counting all its installed members as one.
    Exclusive(GroupId),
    /// A group has at most one installed member. Apart, because a namespace may already break it.
    ExclusiveInstalled(GroupId),
}

pub(crate) struct Sat {
    solver: BasicSolver,
    nodes: Vec<Lit>,
    switches: BTreeMap<Rule, Lit>,
    deadline: Instant,
}

impl Sat {
    pub(crate) fn encode(problem: &mut Problem<'_>, goals: &[Goal]) -> Result<Self, OutOfTime> {
        problem.expand_all()?;
        let deadline = problem.deadline;
        let mut solver = BasicSolver::default();
        solver.cb_mut().set_stop(move || Instant::now() >= deadline);
        let mut sat = Self { solver, nodes: Vec::new(), switches: BTreeMap::new(), deadline };
        sat.nodes = problem.nodes.iter().map(|_| sat.literal()).collect();

        for (id, goal) in goals.iter().enumerate() {
            sat.clause(Rule::Goal(id), sat.literals(&goal.candidates));
        }
        let felt: Vec<Lit> = problem.needs.iter().map(|_| sat.literal()).collect();
        for (id, need) in problem.needs.iter().enumerate() {
            let mut clause = sat.literals(&need.providers);
            clause.push(!felt[id]);
            sat.clause(Rule::Need(id), clause);
        }
        for (id, node) in problem.nodes.iter().enumerate() {
            for &need in node.needs() {
                sat.implies(sat.nodes[id], felt[need]);
            }
            if let Some(ban) = node.ban {
                sat.clause(Rule::Ban(ban), vec![!sat.nodes[id]]);
            }
        }
        for (id, (_, members)) in problem.groups.iter().enumerate() {
            let (installed, new): (Vec<_>, Vec<_>) =
                members.iter().partition(|&&node| problem.nodes[node].is_installed());
            let any = sat.at_most_one(Rule::ExclusiveInstalled(id), None, &installed);
            sat.at_most_one(Rule::Exclusive(id), any, &new);
        }
        Ok(sat)
    }

    /// Every rule but the goals.
    pub(crate) fn constraints(&self) -> impl Iterator<Item = Rule> {
        self.switches.keys().copied().filter(|rule| !matches!(rule, Rule::Goal(_)))
    }

    pub(crate) fn switches(&self, rules: &[Rule]) -> Vec<Lit> {
        rules.iter().filter_map(|rule| self.switches.get(rule)).copied().collect()
    }

    pub(crate) fn literals(&self, nodes: &[NodeId]) -> Vec<Lit> {
        nodes.iter().map(|&node| self.nodes[node]).collect()
    }

    pub(crate) fn solve(&mut self, assumptions: &[Lit]) -> Result<bool, OutOfTime> {
        if Instant::now() >= self.deadline {
            return Err(OutOfTime);
        }
        match self.solver.solve_limited(assumptions) {
            answer if answer == lbool::TRUE => Ok(true),
            answer if answer == lbool::FALSE => Ok(false),
            _ => Err(OutOfTime),
        }
    }

    /// Which nodes the solution just found holds.
    pub(crate) fn model(&self) -> Vec<bool> {
        self.nodes.iter().map(|&node| self.solver.value_lit(node) == lbool::TRUE).collect()
    }

    /// A conflict among `goals` and `constraints`, given the `chosen` nodes, if there is one.
    ///
    /// No rule can be left out of it. Goals are pared first, the last first, so that a goal appears
    /// only if the other goals of the conflict can be met without it.
    pub(crate) fn conflict(
        &mut self,
        goals: &[Rule],
        constraints: &[Rule],
        chosen: &[NodeId],
    ) -> Result<Option<Vec<Rule>>, OutOfTime> {
        let chosen = self.literals(chosen);
        let given = [&chosen[..], &self.switches(constraints)].concat();
        let Some(goals) = self.pare(&given, goals)? else { return Ok(None) };
        let given = [chosen, self.switches(&goals)].concat();
        let constraints = self.pare(&given, constraints)?.unwrap_or_default();
        Ok(Some([goals, constraints].concat()))
    }

    fn pare(&mut self, given: &[Lit], rules: &[Rule]) -> Result<Option<Vec<Rule>>, OutOfTime> {
        let Some(mut kept) = self.core(given, rules)? else { return Ok(None) };
        for rule in kept.clone().into_iter().rev() {
            let rest: Vec<Rule> = kept.iter().copied().filter(|&other| other != rule).collect();
            if rest.len() < kept.len()
                && let Some(smaller) = self.core(given, &rest)?
            {
                kept = smaller;
            }
        }
        Ok(Some(kept))
    }

    /// The rules that the solver used to refute them, if it did.
    fn core(&mut self, given: &[Lit], rules: &[Rule]) -> Result<Option<Vec<Rule>>, OutOfTime> {
        if self.solve(&[given, &self.switches(rules)].concat())? {
            return Ok(None);
        }
        let used: HashSet<_> = self.solver.unsat_core().iter().map(Lit::var).collect();
        let is_used =
            |rule: &Rule| self.switches.get(rule).is_some_and(|s| used.contains(&s.var()));
        Ok(Some(rules.iter().copied().filter(is_used).collect()))
    }

    /// The sequential encoding, linear in the members. Returns a literal that any member implies.
    fn at_most_one(&mut self, rule: Rule, mut any: Option<Lit>, nodes: &[NodeId]) -> Option<Lit> {
        for member in self.literals(nodes) {
            any = Some(match any {
                None => member,
                Some(earlier) => {
                    self.clause(rule, vec![!earlier, !member]);
                    let either = self.literal();
                    self.implies(earlier, either);
                    self.implies(member, either);
                    either
                }
            });
        }
        any
    }

    fn literal(&mut self) -> Lit {
        Lit::new(self.solver.new_var_default(), true)
    }

    fn implies(&mut self, cause: Lit, effect: Lit) {
        self.solver.add_clause_reuse(&mut vec![!cause, effect]);
    }

    fn clause(&mut self, rule: Rule, mut clause: Vec<Lit>) {
        let switch = self.switches.entry(rule);
        clause.push(!*switch.or_insert_with(|| Lit::new(self.solver.new_var_default(), true)));
        self.solver.add_clause_reuse(&mut clause);
    }
}
