//! Finds a small set of rules that cannot all hold.

use std::time::Instant;

use batsat::Lit;

use crate::clock::OutOfTime;
use crate::problem::{NodeId, Problem};
use crate::sat::{Rule, Rules, Sat, Scope};

/// Minimizing costs one solve for each rule, and a message names only a dozen. So in a larger
/// conflict only the goals and the waivable rules are minimized, since they decide what fails.
const MAX_MINIMIZED: usize = 32;

/// Finds a conflict within `scope`, assuming that the node `chosen`, if any, is in the solution.
///
/// Every goal and every waivable rule in the result is needed for the conflict. Goals are removed
/// first, from the last, so a goal appears only if the conflict's other goals can be met without
/// it.
pub(crate) fn find(
    Scope { problem, goals, members, waived }: Scope<'_, '_>,
    chosen: Option<NodeId>,
    deadline: Instant,
) -> Result<Option<Vec<Rule>>, OutOfTime> {
    let scope = Scope { problem: &mut *problem, goals, members, waived };
    let sat = Sat::encode(scope, Rules::Switched, deadline)?;
    let chosen = chosen.map(|node| sat.nodes[&node]);
    let (goals, constraints): (Vec<Rule>, Vec<Rule>) =
        sat.switches.keys().partition(|rule| matches!(rule, Rule::Goal(_)));

    let mut minimizer = Minimizer { sat, problem, chosen, deadline };
    let Some(goals) = minimizer.minimize(&constraints, &goals)? else { return Ok(None) };
    let constraints = minimizer.minimize(&goals, &constraints)?.unwrap_or_default();
    Ok(Some([goals, constraints].concat()))
}

/// Whether the installed CSVs could break this rule by themselves.
pub(crate) fn is_waivable(problem: &Problem<'_>, rule: Rule) -> bool {
    match rule {
        Rule::Need(need) => problem.needs[need].is_of_installed,
        Rule::ExclusiveInstalled(_) => true,
        Rule::Goal(_) | Rule::Ban(_) | Rule::Exclusive(_) => false,
    }
}

struct Minimizer<'p, 'a> {
    sat: Sat,
    problem: &'p Problem<'a>,
    chosen: Option<Lit>,
    deadline: Instant,
}

impl Minimizer<'_, '_> {
    fn minimize(&mut self, given: &[Rule], rules: &[Rule]) -> Result<Option<Vec<Rule>>, OutOfTime> {
        let Some(mut kept) = self.core(given, rules)? else { return Ok(None) };
        for rule in kept.clone().into_iter().rev() {
            let decides = matches!(rule, Rule::Goal(_)) || is_waivable(self.problem, rule);
            if kept.len() > MAX_MINIMIZED && !decides {
                continue;
            }
            let rest: Vec<Rule> = kept.iter().copied().filter(|&other| other != rule).collect();
            if rest.len() < kept.len()
                && let Some(smaller) = self.core(given, &rest)?
            {
                kept = smaller;
            }
        }
        Ok(Some(kept))
    }

    /// If `given` and `rules` cannot hold together, those of `rules` that the solver's proof used.
    fn core(&mut self, given: &[Rule], rules: &[Rule]) -> Result<Option<Vec<Rule>>, OutOfTime> {
        // With the goals last, the solver draws the consequences of the constraints only once.
        let mut assumed = [given, rules].concat();
        assumed.sort_by_key(|rule| matches!(rule, Rule::Goal(_)));
        let switches = assumed.iter().map(|rule| self.sat.switches[rule]);
        let assumed: Vec<Lit> = switches.chain(self.chosen).collect();
        if self.sat.solve(&assumed, self.deadline)? {
            return Ok(None);
        }
        let used = self.sat.core();
        let is_used = |rule: &Rule| used.contains(&self.sat.switches[rule].var());
        Ok(Some(rules.iter().copied().filter(is_used).collect()))
    }
}
