//! Makes the choices in OLM's order, and excludes the Subscriptions that cannot be served.
//!
//! Each choice takes its first candidate that leaves a solution. A walk is one attempt to make all
//! the choices. It skips a candidate only if that is sure to leave no solution, so a walk that
//! finishes has made every choice right. The first walk only avoids direct clashes. Where a walk
//! gets stuck, the SAT solver either finds a conflict among the goals concerned, or guides them in
//! the next walk.

mod held;
mod lookahead;
mod stuck;
mod subproblems;
mod walk;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use self::subproblems::Subproblems;
use self::walk::Walk;
use crate::clock::{Clock, OutOfTime};
use crate::goal::{Goal, GoalId};
use crate::problem::{Among, NodeId, Origin, Problem};
use crate::sat::{Rule, Scope};
use crate::subscription::Candidates;
use crate::{
    Cause, DeadEnd, Failure, Request, Resolution, Selection, TIME_LIMIT, coupling, explain,
    subscription, text, work,
};

struct Search<'a> {
    problem: Problem<'a>,
    goals: Vec<Goal<'a>>,
    clock: Clock,
    subproblems: Subproblems,
    /// The goals that are known to have a solution if there are no others.
    possible_alone: HashSet<GoalId>,
    /// Rules that the installed CSVs already break.
    waived: HashSet<Rule>,
    /// The Subscriptions that have no CSV and get none now, by package.
    absent: HashMap<&'a str, &'a str>,
    /// The dead end to report for a goal if it stays at its CSV.
    dead_ends: HashMap<GoalId, DeadEnd>,
    resolution: Resolution,
}

/// Works out the next step of a namespace. Equal requests give equal answers, within the time limit.
pub fn resolve(request: &Request) -> Resolution {
    let mut search = Search::new(request);
    if search.run().is_err() {
        for goal in search.subscription_goals() {
            search.fail(goal, search.out_of_time());
        }
    }
    search.resolution
}

impl<'a> Search<'a> {
    fn new(request: &'a Request) -> Self {
        let keep = |id| Goal {
            candidates: Rc::new([id]),
            subscription: None,
            installed: Some(id),
            active: true,
        };
        let mut search = Self {
            problem: Problem::new(request),
            goals: (0..request.installed.len()).map(keep).collect(),
            clock: Clock::start(request.time_limit.unwrap_or(TIME_LIMIT)),
            subproblems: Subproblems::new(request.installed.len() + request.subscriptions.len()),
            possible_alone: HashSet::new(),
            waived: HashSet::new(),
            absent: HashMap::new(),
            dead_ends: HashMap::new(),
            resolution: Resolution::default(),
        };
        let csvs: HashMap<&String, NodeId> =
            request.installed.iter().map(|csv| &csv.name).zip(0..).collect();
        let mut subscriptions = Vec::new();
        for subscription in &request.subscriptions {
            let installed = subscription.installed_csv.as_ref().and_then(|name| csvs.get(name));
            subscriptions.push((subscription, installed.copied()));
        }
        subscriptions.sort_by_key(|(owner, installed)| (installed.is_none(), &owner.name));
        for &(subscription, installed) in &subscriptions {
            if let Some(id) = installed {
                search.goals[id].active = false;
                search.goals[id].subscription = Some(subscription);
            }
        }
        for (subscription, installed) in subscriptions {
            let id = search.goals.len();
            let (candidates, owner) = (Rc::default(), Some(subscription));
            search.goals.push(Goal { candidates, subscription: owner, installed, active: true });
            if subscription.paused {
                search.exclude(id);
                continue;
            }
            match subscription::candidates(&mut search.problem, subscription, installed) {
                Ok(Candidates { nodes, dead_end }) => {
                    search.goals[id].candidates = nodes.into();
                    search.dead_ends.extend(dead_end.map(|dead_end| (id, dead_end)));
                }
                Err(failure) => search.fail(id, failure),
            }
        }
        search
    }

    /// The loop ends, because each round that does not finish excludes a goal, waives a rule, joins
    /// two subproblems or makes the solver prove more choices.
    fn run(&mut self) -> Result<(), OutOfTime> {
        self.expand_installed()?;
        loop {
            let walk = self.walk()?;
            if !walk.stuck.is_empty() {
                self.handle_stuck(&walk.stuck)?;
                continue;
            }
            if walk.rejected.is_empty() {
                self.resolution.install = self.selections(&walk);
                self.explain_dead_ends(&walk);
                self.explain_held(&walk);
                return Ok(());
            }
            for (choice, failure) in walk.rejected.into_values() {
                match choice.first_need {
                    Some(need) if self.problem.keeps_csv(choice.goal) => {
                        self.waive(Rule::Need(need), failure.message);
                    }
                    _ => self.fail(choice.goal, failure),
                }
            }
        }
    }

    /// Works out the needs of all installed CSVs, since every answer depends on them. If a CSV's
    /// CEL rule is too slow to test whole catalogs, it is tested only against the installed CSVs.
    fn expand_installed(&mut self) -> Result<(), OutOfTime> {
        for (id, csv) in self.problem.request.installed.iter().enumerate() {
            if self.problem.expand(id, Among::Everything, self.clock.share(2)).is_err() {
                self.problem.expand(id, Among::Installed, self.clock.end)?;
                self.resolution.warnings.push(format!(
                    "the catalogs could not be searched in time for what {} requires, so only the \
                     installed CSVs count.",
                    csv.name
                ));
            }
        }
        Ok(())
    }

    fn selections(&self, walk: &Walk) -> Vec<Selection> {
        let mut served: HashMap<NodeId, Vec<&Goal<'_>>> = HashMap::new();
        for goal in self.subscription_goals() {
            if let Some(&node) = walk.answers.get(&goal) {
                served.entry(node).or_default().push(&self.goals[goal]);
            }
        }
        let goals_of = |node: NodeId| served.get(&node).into_iter().flatten();
        let nodes = &self.problem.nodes;
        let (kept, mut new): (Vec<NodeId>, Vec<NodeId>) =
            walk.chosen.keys().partition(|&&node| nodes[node].is_installed());
        new.sort_by_key(|&node| (nodes[node].name, node));
        let steps: Vec<_> = new
            .iter()
            .map(|&node| (node, goals_of(node).find_map(|goal| goal.installed)))
            .collect();
        let groups = coupling::groups(&self.problem, &steps, &kept);

        let name =
            |goal: &Goal<'_>| goal.subscription.map(|subscription| subscription.name.clone());
        let selections = steps.into_iter().zip(groups).filter_map(|((node, replaced), group)| {
            let Origin::Listed(listing) = nodes[node].origin else { return None };
            let subscriptions: Vec<String> = goals_of(node).filter_map(|goal| name(goal)).collect();
            let root = walk.chosen.get(&node).filter(|_| subscriptions.is_empty());
            Some(Selection {
                catalog: self.problem.request.catalogs[listing.catalog].name.clone(),
                package: listing.package.name.clone(),
                channel: listing.channel.name.clone(),
                bundle: listing.bundle.clone(),
                upgrades: replaced.map(|csv| nodes[csv].name.to_owned()),
                entry_replaces: listing.entry.replaces.clone(),
                needed_by: root.and_then(|&goal| name(&self.goals[goal])),
                subscriptions,
                group,
            })
        });
        selections.collect()
    }

    fn scope<'s>(&'s mut self, members: &'s [GoalId]) -> Scope<'s, 'a> {
        Scope { problem: &mut self.problem, goals: &self.goals, members, waived: &self.waived }
    }

    fn out_of_time(&self) -> Failure {
        let message = format!(
            "resolution was stopped, because it took this Subscription's share of the {:?} that a \
             namespace has. Set its channel, narrow its versions with towline.dev/version, or move \
             it to a namespace of its own.",
            self.clock.limit
        );
        Failure::new(Cause::TimeLimit, message)
    }

    fn active_goals(&self) -> Vec<GoalId> {
        work::count(self.goals.len());
        (0..self.goals.len()).filter(|&goal| self.goals[goal].active).collect()
    }

    fn subscription_goals(&self) -> Vec<GoalId> {
        self.active_goals().into_iter().filter(|&goal| !self.problem.keeps_csv(goal)).collect()
    }

    fn exclude(&mut self, id: GoalId) {
        self.goals[id].active = false;
        match (self.goals[id].installed, self.goals[id].subscription) {
            (Some(csv), _) => self.goals[csv].active = true,
            (None, Some(subscription)) => {
                self.absent.entry(&subscription.package).or_insert(&subscription.name);
            }
            (None, None) => {}
        }
    }

    /// A goal that has failed before keeps its first failure.
    fn fail(&mut self, goal: GoalId, mut failure: Failure) {
        if !self.goals[goal].active {
            return;
        }
        self.exclude(goal);
        text::shorten(&mut failure.message, explain::MAX_MESSAGE_BYTES);
        if let Some(subscription) = self.goals[goal].subscription {
            self.resolution.failed.insert(subscription.name.clone(), failure);
        }
    }

    fn waive(&mut self, rule: Rule, warning: String) {
        self.waived.insert(rule);
        self.resolution.warnings.push(warning);
    }
}
