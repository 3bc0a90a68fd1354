//! Encodes some goals, and every node that they can reach, as clauses for the SAT solver.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::time::Instant;

use batsat::{BasicSolver, Lit, SolverInterface, lbool};

use crate::clock::{self, OutOfTime};
use crate::goal::{Goal, GoalId};
use crate::problem::{Among, Ban, GroupId, ListId, NeedId, NodeId, Problem};
use crate::work;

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
    /// A group has at most one installed member. It is separate because a namespace may break it
    /// already.
    ExclusiveInstalled(GroupId),
}

/// What to encode.
pub(crate) struct Scope<'s, 'a> {
    pub(crate) problem: &'s mut Problem<'a>,
    pub(crate) goals: &'s [Goal<'a>],
    /// The goals that must be met.
    pub(crate) members: &'s [GoalId],
    pub(crate) waived: &'s HashSet<Rule>,
}

/// Whether rules can be switched off after they are encoded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rules {
    /// They always hold, so the solver draws their consequences once and for all.
    Fixed,
    /// Each has a literal that switches it on, so one solver answers for any subset of them.
    Switched,
}

pub(crate) struct Sat {
    solver: BasicSolver,
    rules: Rules,
    pub(crate) nodes: HashMap<NodeId, Lit>,
    pub(crate) switches: BTreeMap<Rule, Lit>,
}

/// Builds a [`Sat`], outwards from the goals.
struct Encoder<'s, 'a> {
    sat: Sat,
    scope: Scope<'s, 'a>,
    /// The nodes that have a literal, in the order in which they got it.
    reached: Vec<NodeId>,
    /// For each need, a literal that implies one of its providers.
    needs: HashMap<NeedId, Lit>,
    /// For each half of a list, each half of those and so on, a literal that implies one of its nodes.
    spans: HashMap<(ListId, Range<usize>), Lit>,
}

impl Sat {
    pub(crate) fn encode(
        scope: Scope<'_, '_>,
        rules: Rules,
        deadline: Instant,
    ) -> Result<Self, OutOfTime> {
        let solver = BasicSolver::default();
        let sat = Self { solver, rules, nodes: HashMap::new(), switches: BTreeMap::new() };
        let (needs, spans) = (HashMap::new(), HashMap::new());
        Encoder { sat, scope, reached: Vec::new(), needs, spans }.run(deadline)
    }

    pub(crate) fn solve(&mut self, assumed: &[Lit], deadline: Instant) -> Result<bool, OutOfTime> {
        clock::check(deadline)?;
        self.solver.cb_mut().set_stop(move || Instant::now() >= deadline);
        let before = self.solver.num_propagations();
        let answer = self.solver.solve_limited(assumed);
        let propagations = self.solver.num_propagations() - before;
        work::count(assumed.len() + usize::try_from(propagations).unwrap_or_default());
        match answer {
            answer if answer == lbool::TRUE => Ok(true),
            answer if answer == lbool::FALSE => Ok(false),
            _ => Err(OutOfTime),
        }
    }

    /// The nodes of the solution just found.
    pub(crate) fn model(&self) -> HashSet<NodeId> {
        let held = self.nodes.iter().filter(|(_, lit)| self.solver.value_lit(**lit) == lbool::TRUE);
        held.map(|(&node, _)| node).collect()
    }

    /// The assumptions that made the last solve unsatisfiable.
    pub(crate) fn core(&self) -> HashSet<batsat::Var> {
        self.solver.unsat_core().iter().map(Lit::var).collect()
    }

    /// Whether the clauses are known to rule a node out. It takes no search.
    pub(crate) fn refutes(&self, node: NodeId) -> bool {
        self.solver.value_lvl_0(self.nodes[&node]) == lbool::FALSE
    }

    pub(crate) fn literal(&mut self) -> Lit {
        Lit::new(self.solver.new_var_default(), true)
    }

    /// Returns `false` if the clauses are now known to have no solution.
    pub(crate) fn add(&mut self, mut clause: Vec<Lit>) -> bool {
        work::count(clause.len());
        self.solver.add_clause_reuse(&mut clause)
    }

    fn add_rule(&mut self, rule: Rule, mut clause: Vec<Lit>) {
        if self.rules == Rules::Switched {
            let switch = self.switches.entry(rule);
            clause.push(!*switch.or_insert_with(|| Lit::new(self.solver.new_var_default(), true)));
        }
        self.add(clause);
    }
}

impl Encoder<'_, '_> {
    fn run(mut self, deadline: Instant) -> Result<Sat, OutOfTime> {
        let Scope { goals, members, waived, .. } = self.scope;
        for &goal in members {
            let clause = goals[goal].candidates.iter().map(|&node| self.node(node)).collect();
            self.sat.add_rule(Rule::Goal(goal), clause);
        }
        let mut done = 0;
        while let Some(&node) = self.reached.get(done) {
            let needs = self.scope.problem.expand(node, Among::Everything, deadline)?;
            let chosen = self.node(node);
            for &need in needs.iter().filter(|&&need| !waived.contains(&Rule::Need(need))) {
                let met = self.need(need);
                self.sat.add(vec![!chosen, met]);
            }
            if let Some(ban) = self.scope.problem.nodes[node].ban {
                self.sat.add_rule(Rule::Ban(ban), vec![!chosen]);
            }
            done += 1;
        }

        // For each group, its installed members and the others.
        let mut groups: BTreeMap<GroupId, [Vec<Lit>; 2]> = BTreeMap::new();
        self.reached.sort_unstable();
        for id in &self.reached {
            let node = &self.scope.problem.nodes[*id];
            for &group in &node.groups {
                groups.entry(group).or_default()[usize::from(!node.is_installed())]
                    .push(self.sat.nodes[id]);
            }
        }
        for (id, [installed, new]) in groups {
            let any = self.at_most_one(Rule::ExclusiveInstalled(id), None, &installed);
            self.at_most_one(Rule::Exclusive(id), any, &new);
        }
        Ok(self.sat)
    }

    fn node(&mut self, node: NodeId) -> Lit {
        if let Some(&known) = self.sat.nodes.get(&node) {
            return known;
        }
        let chosen = self.sat.literal();
        self.sat.nodes.insert(node, chosen);
        self.reached.push(node);
        chosen
    }

    fn need(&mut self, need: NeedId) -> Lit {
        if let Some(&known) = self.needs.get(&need) {
            return known;
        }
        let met = self.sat.literal();
        let mut clause = vec![!met];
        let spans: Vec<_> = self.scope.problem.needs[need].spans().collect();
        for (list, span) in spans {
            self.cover(list, 0..self.scope.problem.lists[list].len(), &span, &mut clause);
        }
        self.sat.add_rule(Rule::Need(need), clause);
        self.needs.insert(need, met);
        met
    }

    /// Adds literals for `wanted` to `clause`, by halving `within` until each part lies inside it.
    fn cover(
        &mut self,
        list: ListId,
        within: Range<usize>,
        wanted: &Range<usize>,
        clause: &mut Vec<Lit>,
    ) {
        if wanted.start <= within.start && within.end <= wanted.end {
            clause.push(self.any_of(list, within));
        } else if wanted.start < within.end && within.start < wanted.end {
            for half in halves(within) {
                self.cover(list, half, wanted, clause);
            }
        }
    }

    fn any_of(&mut self, list: ListId, span: Range<usize>) -> Lit {
        if let [only] = self.scope.problem.lists[list][span.clone()] {
            return self.node(only.node);
        }
        if let Some(&known) = self.spans.get(&(list, span.clone())) {
            return known;
        }
        let [lower, upper] = halves(span.clone()).map(|half| self.any_of(list, half));
        let any = self.sat.literal();
        self.sat.add(vec![!any, lower, upper]);
        self.spans.insert((list, span), any);
        any
    }

    /// Uses the sequential encoding, whose size is linear. Returns a literal that any member implies.
    fn at_most_one(&mut self, rule: Rule, mut any: Option<Lit>, members: &[Lit]) -> Option<Lit> {
        for &member in members {
            any = Some(match any {
                None => member,
                Some(earlier) => {
                    if !self.scope.waived.contains(&rule) {
                        self.sat.add_rule(rule, vec![!earlier, !member]);
                    }
                    let either = self.sat.literal();
                    self.sat.add(vec![!earlier, either]);
                    self.sat.add(vec![!member, either]);
                    either
                }
            });
        }
        any
    }
}

fn halves(span: Range<usize>) -> [Range<usize>; 2] {
    let middle = span.start.midpoint(span.end);
    [span.start..middle, middle..span.end]
}
