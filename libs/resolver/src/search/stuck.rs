//! Deals with the goals at which a walk got stuck.
//!
//! The solver is asked about as few goals as possible: a stuck goal alone, then with the goals that
//! blocked it, then with its whole subproblem. So the cost of a conflict does not grow with the
//! namespace, and a query that takes too long identifies the Subscription that makes it hard.

use std::collections::{BTreeMap, HashSet};

use super::Search;
use super::walk::Stuck;
use crate::clock::OutOfTime;
use crate::conflict::{self, is_waivable};
use crate::explain::Conflict;
use crate::goal::GoalId;
use crate::sat::Rule;
use crate::{Cause, Failure};

/// Asks the solver whether some goals can all be met.
struct Query<'s> {
    goals: Vec<GoalId>,
    /// The goal that got stuck, and so caused the query.
    stuck_goal: GoalId,
    stuck: &'s Stuck,
}

impl Search<'_> {
    /// Always makes progress: it excludes goals, waives rules or extends the next walk's lookahead.
    pub(super) fn handle_stuck(
        &mut self,
        stuck: &BTreeMap<GoalId, Stuck>,
    ) -> Result<(), OutOfTime> {
        if stuck.values().any(|stuck| stuck.timed_out) {
            let mut timed_out = stuck.iter().filter(|(_, stuck)| stuck.timed_out);
            return timed_out.try_for_each(|(&goal, stuck)| self.fail_on_timeout(goal, stuck));
        }
        let query =
            |stuck_goal: GoalId, goals| Query { goals, stuck_goal, stuck: &stuck[&stuck_goal] };

        let untested = stuck.keys().filter(|goal| !self.possible_alone.contains(goal));
        let alone: Vec<_> = untested.map(|&goal| query(goal, vec![goal])).collect();
        let possible = self.ask(&alone)?;
        self.possible_alone.extend(&possible);
        if possible.len() < alone.len() {
            return Ok(());
        }

        // Conflicts among installed operators are resolved first, and those between new installs
        // last. So a new install that fails against an installed operator cannot also fail another
        // new one.
        let mut by_new_installs: [Vec<Query<'_>>; 3] = Default::default();
        for (&goal, Stuck { blockers, .. }) in
            stuck.iter().filter(|(_, own)| !own.blockers.is_empty())
        {
            let goals: Vec<GoalId> = blockers.iter().copied().chain([goal]).collect();
            let new_installs = goals.iter().filter(|&&goal| self.is_new_install(goal)).count();
            by_new_installs[new_installs.min(2)].push(query(goal, goals));
        }
        let mut joined = Vec::new();
        for queries in by_new_installs {
            let possible = self.ask(&queries)?;
            for &goal in &possible {
                let blockers = stuck[&goal].blockers.iter();
                joined.extend(blockers.filter(|&&blocker| self.subproblems.join(goal, blocker)));
            }
            if possible.len() < queries.len() {
                return Ok(());
            }
        }

        let mut handled: HashSet<GoalId> =
            joined.into_iter().map(|goal| self.subproblems.root(goal)).collect();
        let mut members = self.subproblems.members(&self.active_goals());
        let mut whole_subproblems = Vec::new();
        for &goal in stuck.keys() {
            let root = self.subproblems.root(goal);
            if handled.insert(root) {
                let others = members.remove(&root).filter(|members| members.len() > 1);
                whole_subproblems.extend(others.map(|members| query(goal, members)));
                self.subproblems.extend_lookahead(root);
            }
        }
        self.ask(&whole_subproblems).map(drop)
    }

    /// Resolves the conflicts that it finds, and returns the stuck goals whose queries are satisfiable.
    fn ask(&mut self, queries: &[Query<'_>]) -> Result<Vec<GoalId>, OutOfTime> {
        let mut possible = Vec::new();
        for (place, Query { goals, stuck_goal, stuck }) in queries.iter().enumerate() {
            let deadline = self.clock.share(queries.len() - place);
            match conflict::find(self.scope(goals), None, deadline) {
                Ok(None) => possible.push(*stuck_goal),
                Ok(Some(rules)) => self.end_conflict(&rules),
                Err(OutOfTime) => {
                    let mut near = [stuck_goal].into_iter().chain(&stuck.blockers).copied();
                    let new_install =
                        near.find(|goal| goals.contains(goal) && self.is_new_install(*goal));
                    self.fail_on_timeout(new_install.unwrap_or(*stuck_goal), stuck)?;
                }
            }
        }
        Ok(possible)
    }

    /// Fails the conflict's new installs, or else its upgrades. An installed CSV is never removed.
    fn end_conflict(&mut self, rules: &[Rule]) {
        let message = Conflict::new(&self.problem, &self.goals, rules, None).to_string();
        let mut blamed: Vec<GoalId> = (rules.iter())
            .filter_map(|rule| if let Rule::Goal(goal) = *rule { Some(goal) } else { None })
            .filter(|&goal| !self.problem.keeps_csv(goal))
            .collect();
        if blamed.iter().any(|&goal| self.is_new_install(goal)) {
            blamed.retain(|&goal| self.is_new_install(goal));
        }
        for &goal in &blamed {
            let message = format!("constraints not satisfiable: {message}");
            self.fail(goal, Failure::new(Cause::Unsatisfiable, message));
        }
        // CSVs that stay can conflict only through their own needs, or with each other.
        if blamed.is_empty()
            && let Some(&rule) = rules.iter().find(|&&rule| is_waivable(&self.problem, rule))
        {
            self.waive(rule, message);
        }
    }

    /// Fails a goal that takes too long. A goal that keeps a CSV cannot fail, so the Subscriptions
    /// that might break that CSV do. If there are none, its need was already unmet and is waived.
    fn fail_on_timeout(&mut self, goal: GoalId, stuck: &Stuck) -> Result<(), OutOfTime> {
        let mut blamed = vec![goal];
        if self.problem.keeps_csv(goal) {
            let providers = stuck.first_need.map_or(&[][..], |need| self.problem.providers(need));
            blamed = self.subscription_goals();
            blamed.retain(|other| {
                stuck.blockers.contains(other)
                    || self.goals[*other].installed.is_some_and(|csv| providers.contains(&csv))
            });
        }
        if blamed.is_empty() {
            let name = self.problem.nodes[goal].name;
            let warning = format!("no way to meet the requirements of {name} was found in time.");
            self.waive(Rule::Need(stuck.first_need.ok_or(OutOfTime)?), warning);
        }
        for goal in blamed {
            self.fail(goal, self.out_of_time());
        }
        Ok(())
    }

    fn is_new_install(&self, goal: GoalId) -> bool {
        self.goals[goal].installed.is_none()
    }
}
