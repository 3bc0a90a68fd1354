//! Explains why a Subscription stays at its CSV.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::Search;
use super::walk::Walk;
use crate::clock::OutOfTime;
use crate::explain::{self, Conflict};
use crate::goal::{Goal, GoalId};
use crate::problem::{Ban, NodeId};
use crate::{Held, HeldBy, conflict, text};

impl Search<'_> {
    pub(super) fn explain_dead_ends(&mut self, walk: &Walk) {
        for (id, mut dead_end) in std::mem::take(&mut self.dead_ends) {
            if let Goal { subscription: Some(subscription), installed, .. } = &self.goals[id]
                && walk.answers.get(&id) == installed.as_ref()
            {
                text::shorten(&mut dead_end.message, explain::MAX_MESSAGE_BYTES);
                self.resolution.dead_ends.insert(subscription.name.clone(), dead_end);
            }
        }
    }

    pub(super) fn explain_held(&mut self, walk: &Walk) {
        let held = self.subscription_goals().into_iter().filter_map(|id| {
            let Goal { candidates, subscription, installed, .. } = &self.goals[id];
            let name = &(*subscription)?.name;
            let stays = walk.answers.get(&id) == installed.as_ref()
                && !self.resolution.dead_ends.contains_key(name);
            // It is more useful to explain an upgrade that the limits allow than one that they refuse.
            let upgrades = candidates.iter().copied().take_while(|&node| Some(node) != *installed);
            let next = upgrades.min_by_key(|&node| self.problem.nodes[node].ban.is_some())?;
            stays.then(|| (id, name.clone(), next))
        });
        let mut held: Vec<_> = held.collect();
        let members = self.subproblems.members(&self.active_goals());
        while let Some((goal, name, next)) = held.pop() {
            let (by, reason) = if let Some(Ban::Limit(limit)) = self.problem.nodes[next].ban {
                (HeldBy::Limit(limit), format!("{}.", self.problem.request.limits[limit]))
            } else {
                let deadline = self.clock.share(held.len() + 1);
                let reason = self.hold_reason(walk, &members, goal, next, deadline);
                let unnamed = "it conflicts with other operators, and time ran out to name them.";
                (HeldBy::Conflict, reason.unwrap_or_else(|OutOfTime| unnamed.to_owned()))
            };
            let bundle = self.problem.nodes[next].name;
            let message = format!("{bundle} is held: {reason}");
            self.resolution.held.insert(name, Held { bundle: bundle.into(), by, message });
        }
    }

    /// Explains why `goal` cannot take `next`. It tries the direct blockers, then their subproblems.
    fn hold_reason(
        &mut self,
        walk: &Walk,
        members: &BTreeMap<GoalId, Vec<GoalId>>,
        goal: GoalId,
        next: NodeId,
        deadline: Instant,
    ) -> Result<String, OutOfTime> {
        let blockers =
            self.subproblems.blockers(goal).filter(|&blocker| self.goals[blocker].active);
        let holders = walk.holders(&self.problem.nodes[next].groups);
        let near = Vec::from_iter(blockers.chain(holders).chain([goal]).collect::<BTreeSet<_>>());
        let mut rules = conflict::find(self.scope(&near), Some(next), deadline)?;
        if rules.is_none() {
            let roots = self.subproblems.members(&near).into_keys();
            let all: Vec<GoalId> = roots.flat_map(|root| &members[&root]).copied().collect();
            rules = conflict::find(self.scope(&all), Some(next), deadline)?;
        }
        Ok(match rules {
            Some(rules) => {
                Conflict::new(&self.problem, &self.goals, &rules, Some(next)).to_string()
            }
            None => "it clashes with the upgrade of another Subscription.".to_owned(),
        })
    }
}
