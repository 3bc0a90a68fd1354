//! Deals with the goals at which a walk got stuck.
//!
//! The solver is asked about as few goals as will do: a stuck goal alone, then with the rivals that
//! were in its way, then with its whole subproblem. So the cost of a conflict does not grow with the
//! namespace, and a question that takes too long points at the Subscription that makes it hard.

use std::collections::{BTreeMap, HashSet};

use super::Search;
use super::walk::Stuck;
use crate::clock::OutOfTime;
use crate::conflict::{self, is_waivable};
use crate::explain::Conflict;
use crate::goal::GoalId;
use crate::sat::Rule;
use crate::{Cause, Failure};

/// Whether some goals can all be met.
struct Question<'s> {
    goals: Vec<GoalId>,
    /// The goal whose choice raised it.
    asker: GoalId,
    stuck: &'s Stuck,
}

impl Search<'_> {
    /// Sets goals aside, waives rules or gives the next walk more foresight. It always does one.
    pub(super) fn settle(&mut self, stuck: &BTreeMap<GoalId, Stuck>) -> Result<(), OutOfTime> {
        if stuck.values().any(|stuck| stuck.is_late) {
            let mut late = stuck.iter().filter(|(_, stuck)| stuck.is_late);
            return late.try_for_each(|(&goal, stuck)| self.give_up(goal, stuck));
        }
        let question = |asker: GoalId, goals| Question { goals, asker, stuck: &stuck[&asker] };

        let untested = stuck.keys().filter(|goal| !self.possible_alone.contains(goal));
        let alone: Vec<_> = untested.map(|&goal| question(goal, vec![goal])).collect();
        let possible = self.ask(&alone)?;
        self.possible_alone.extend(&possible);
        if possible.len() < alone.len() {
            return Ok(());
        }

        // What runs is put in order before newcomers are measured against it, and a newcomer that
        // has lost to it takes no other newcomer down.
        let mut by_newcomers: [Vec<Question<'_>>; 3] = Default::default();
        for (&goal, Stuck { rivals, .. }) in stuck.iter().filter(|(_, own)| !own.rivals.is_empty())
        {
            let goals: Vec<GoalId> = rivals.iter().copied().chain([goal]).collect();
            let newcomers = goals.iter().filter(|&&goal| self.is_newcomer(goal)).count();
            by_newcomers[newcomers.min(2)].push(question(goal, goals));
        }
        let mut joined = Vec::new();
        for questions in by_newcomers {
            let possible = self.ask(&questions)?;
            for &goal in &possible {
                let rivals = stuck[&goal].rivals.iter();
                joined.extend(rivals.filter(|&&rival| self.subproblems.join(goal, rival)));
            }
            if possible.len() < questions.len() {
                return Ok(());
            }
        }

        let mut handled: HashSet<GoalId> =
            joined.into_iter().map(|goal| self.subproblems.root(goal)).collect();
        let mut members = self.subproblems.members(&self.active_goals());
        let mut wholes = Vec::new();
        for &goal in stuck.keys() {
            let root = self.subproblems.root(goal);
            if handled.insert(root) {
                let others = members.remove(&root).filter(|members| members.len() > 1);
                wholes.extend(others.map(|members| question(goal, members)));
                self.subproblems.look_further(root);
            }
        }
        self.ask(&wholes).map(drop)
    }

    /// Ends the conflicts that it finds, and returns the askers whose goals can all be met.
    fn ask(&mut self, questions: &[Question<'_>]) -> Result<Vec<GoalId>, OutOfTime> {
        let mut possible = Vec::new();
        for (place, Question { goals, asker, stuck }) in questions.iter().enumerate() {
            let deadline = self.clock.share(questions.len() - place);
            match conflict::find(self.scope(goals), None, deadline) {
                Ok(None) => possible.push(*asker),
                Ok(Some(rules)) => self.end_conflict(&rules),
                Err(OutOfTime) => {
                    let mut near = [asker].into_iter().chain(&stuck.rivals).copied();
                    let newcomer =
                        near.find(|goal| goals.contains(goal) && self.is_newcomer(*goal));
                    self.give_up(newcomer.unwrap_or(*asker), stuck)?;
                }
            }
        }
        Ok(possible)
    }

    /// Newcomers give way to what is running, and what is running is never removed.
    fn end_conflict(&mut self, rules: &[Rule]) {
        let message = Conflict::new(&self.problem, &self.goals, rules, None).to_string();
        let mut blamed: Vec<GoalId> = (rules.iter())
            .filter_map(|rule| if let Rule::Goal(goal) = *rule { Some(goal) } else { None })
            .filter(|&goal| !self.problem.keeps_csv(goal))
            .collect();
        if blamed.iter().any(|&goal| self.is_newcomer(goal)) {
            blamed.retain(|&goal| self.is_newcomer(goal));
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

    /// Sets aside a goal that takes too long. A CSV that stays cannot be set aside, so the
    /// Subscriptions that might break it are. If there are none, it was broken already.
    fn give_up(&mut self, goal: GoalId, stuck: &Stuck) -> Result<(), OutOfTime> {
        let mut blamed = vec![goal];
        if self.problem.keeps_csv(goal) {
            let providers = stuck.first_need.map_or(&[][..], |need| self.problem.providers(need));
            blamed = self.subscription_goals();
            blamed.retain(|other| {
                stuck.rivals.contains(other)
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

    fn is_newcomer(&self, goal: GoalId) -> bool {
        self.goals[goal].installed.is_none()
    }
}
