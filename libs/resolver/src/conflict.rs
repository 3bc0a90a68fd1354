//! Finds a small set of rules that cannot all hold.

use std::time::Instant;

use batsat::Lit;

use crate::clock::OutOfTime;
use crate::problem::{NodeId, Problem};
use crate::sat::{Rule, Rules, Sat, Scope};

/// Paring costs a solve for each rule, and a message names only a dozen. So of a conflict with more
/// rules than this, only those that decide who gives way are pared.
const MAX_PARED: usize = 32;

/// A conflict within `scope`, given that the node `chosen` is chosen, if there is one.
///
/// No goal can be left out of it, and no rule that could be waived. Goals are pared first, the last
/// first, so that a goal appears only if the other goals of the conflict can be met without it.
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

    let mut paring = Paring { sat, problem, chosen, deadline };
    let Some(goals) = paring.pare(&constraints, &goals)? else { return Ok(None) };
    let constraints = paring.pare(&goals, &constraints)?.unwrap_or_default();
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

struct Paring<'p, 'a> {
    sat: Sat,
    problem: &'p Problem<'a>,
    chosen: Option<Lit>,
    deadline: Instant,
}

impl Paring<'_, '_> {
    fn pare(&mut self, given: &[Rule], rules: &[Rule]) -> Result<Option<Vec<Rule>>, OutOfTime> {
        let Some(mut kept) = self.core(given, rules)? else { return Ok(None) };
        for rule in kept.clone().into_iter().rev() {
            let decides = matches!(rule, Rule::Goal(_)) || is_waivable(self.problem, rule);
            if kept.len() > MAX_PARED && !decides {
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

    /// The rules that the solver used to refute them, if it did.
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
