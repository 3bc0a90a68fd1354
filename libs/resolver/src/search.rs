//! Makes the choices in OLM's order, and sets aside whoever cannot be served.
//!
//! Choices are made breadth first: the goals, then the needs of what they chose. Each takes its
//! first candidate that leaves a solution. A first walk only avoids direct clashes, and if it gets
//! through, its own result proves each choice right. Otherwise the SAT solver vets each candidate.

use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;

use crate::explain::{self, Conflict};
use crate::problem::{Ban, GroupId, NeedId, NodeId, Origin, OutOfTime, Problem};
use crate::sat::{Rule, Sat};
use crate::subscription::Candidates;
use crate::{
    Cause, DeadEnd, Failure, Held, HeldBy, Request, Resolution, Selection, Subscription,
    TIME_LIMIT, coupling, subscription,
};

/// The first goals keep the installed CSVs, and have their node's number. Subscriptions follow.
pub(crate) type GoalId = usize;

/// Something that the namespace must have.
pub(crate) struct Goal<'a> {
    pub(crate) candidates: Rc<[NodeId]>,
    /// For a goal that keeps a CSV, the Subscription that is not moving it, if it has one.
    pub(crate) subscription: Option<&'a Subscription>,
    pub(crate) installed: Option<NodeId>,
    active: bool,
}

/// One choice to make, and how the walk came to it.
#[derive(Clone)]
struct Choice {
    candidates: Rc<[NodeId]>,
    goal: GoalId,
    /// The need of the goal's own node that led here.
    first_need: Option<NeedId>,
    need: Option<(NodeId, NeedId)>,
}

#[derive(Default)]
struct Walk {
    /// Each chosen node, with the goal that led to it.
    chosen: HashMap<NodeId, GoalId>,
    taken: HashMap<GroupId, NodeId>,
    /// What each goal chose for itself.
    answers: HashMap<GoalId, NodeId>,
    /// Choices that must not be acted on, the first for each goal.
    doubts: Vec<(Choice, Failure)>,
}

struct Search<'a> {
    problem: Problem<'a>,
    goals: Vec<Goal<'a>>,
    sat: Option<Sat>,
    /// Rules that the installed CSVs already break.
    waived: HashSet<Rule>,
    /// The Subscriptions that have no CSV and get none now, by package.
    absent: HashMap<&'a str, &'a str>,
    /// What to say of a goal if it stays at its CSV.
    dead_ends: HashMap<GoalId, DeadEnd>,
    resolution: Resolution,
}

/// Works out the next step of a namespace. Equal requests give equal answers, within the time limit.
pub fn resolve(request: &Request) -> Resolution {
    let mut search = Search::new(request);
    if search.run().is_err() {
        let message = format!(
            "resolution was stopped after {:?}. Set a channel on each Subscription, \
             or spread the Subscriptions over more namespaces.",
            request.time_limit.unwrap_or(TIME_LIMIT)
        );
        for goal in search.subscription_goals() {
            search.fail(goal, Failure::new(Cause::TimeLimit, &message));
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
            sat: None,
            waived: HashSet::new(),
            absent: HashMap::new(),
            dead_ends: HashMap::new(),
            resolution: Resolution::default(),
        };
        let csvs: HashMap<&String, NodeId> =
            request.installed.iter().map(|csv| &csv.name).zip(0..).collect();
        let mut subscriptions: Vec<_> = (request.subscriptions.iter())
            .map(|each| {
                (each, each.installed_csv.as_ref().and_then(|name| csvs.get(name).copied()))
            })
            .collect();
        subscriptions.sort_by_key(|(each, installed)| (installed.is_none(), &each.name));
        for &(subscription, installed) in &subscriptions {
            if let Some(id) = installed {
                search.goals[id].active = false;
                search.goals[id].subscription = Some(subscription);
            }
        }
        for (subscription, installed) in subscriptions {
            let id = search.goals.len();
            let (candidates, active) = (Rc::default(), true);
            search.goals.push(Goal {
                candidates,
                subscription: Some(subscription),
                installed,
                active,
            });
            if subscription.resting {
                search.set_aside(id);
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

    /// Each round that does not finish sets a goal aside or waives a rule, so the loop ends.
    fn run(&mut self) -> Result<(), OutOfTime> {
        loop {
            let walk = match self.walk(|_| Ok(true))? {
                Some(walk) => Some(walk),
                None => self.walk_with_solver()?,
            };
            let Some(walk) = walk else { continue };
            if walk.doubts.is_empty() {
                // Coupling reads the needs of the CSVs that are replaced, too.
                for csv in 0..self.problem.request.installed.len() {
                    self.problem.expand(csv)?;
                }
                self.resolution.install = self.selections(&walk);
                self.explain_dead_ends(&walk);
                // The answer stands even if there is no time left to explain it.
                let _ = self.explain_held(&walk);
                return Ok(());
            }
            for (choice, failure) in walk.doubts {
                match choice.first_need {
                    Some(need) if self.keeps_csv(choice.goal) => {
                        self.waive(Rule::Need(need), failure.message);
                    }
                    _ => self.fail(choice.goal, failure),
                }
            }
        }
    }

    /// Returns `None` after it has dealt with a conflict.
    fn walk_with_solver(&mut self) -> Result<Option<Walk>, OutOfTime> {
        let mut sat = self.take_solver()?;
        let (goals, constraints) = self.rules(&sat);
        let walk = if let Some(rules) = sat.conflict(&goals, &constraints, &[])? {
            self.settle(&rules);
            None
        } else {
            let mut model = sat.model();
            let mut assumptions = sat.switches(&[goals, constraints].concat());
            let walk = self.walk(|node| {
                assumptions.extend(sat.literals(&[node]));
                if !model[node] && sat.solve(&assumptions)? {
                    model = sat.model();
                }
                if !model[node] {
                    assumptions.pop();
                }
                Ok(model[node])
            });
            walk?
        };
        self.sat = Some(sat);
        Ok(walk)
    }

    /// Returns `None` if a choice has no candidate left. `accept` has the last word on each.
    fn walk(
        &mut self,
        mut accept: impl FnMut(NodeId) -> Result<bool, OutOfTime>,
    ) -> Result<Option<Walk>, OutOfTime> {
        let mut walk = Walk::default();
        let mut doubted = HashSet::new();
        let mut queue = VecDeque::new();
        for goal in self.active_goals() {
            let candidates = Rc::clone(&self.goals[goal].candidates);
            queue.push_back(Choice { candidates, goal, first_need: None, need: None });
        }
        while let Some(choice) = queue.pop_front() {
            self.problem.check_time()?;
            let met = choice.candidates.iter().copied().find(|id| walk.chosen.contains_key(id));
            let mut picked = met;
            for &node in choice.candidates.iter().filter(|_| met.is_none()) {
                if !self.clashes(&walk, node) && accept(node)? {
                    picked = Some(node);
                    break;
                }
            }
            let Some(node) = picked else { return Ok(None) };
            if met.is_none() {
                walk.chosen.insert(node, choice.goal);
                walk.taken.extend(self.problem.nodes[node].groups.iter().map(|&id| (id, node)));
                for &need in self.problem.expand(node)?.iter() {
                    if !self.waived.contains(&Rule::Need(need)) {
                        queue.push_back(Choice {
                            candidates: Rc::clone(&self.problem.needs[need].providers),
                            goal: choice.goal,
                            first_need: choice.first_need.or(Some(need)),
                            need: Some((node, need)),
                        });
                    }
                }
            }
            if choice.need.is_none() {
                walk.answers.insert(choice.goal, node);
            }
            if let Some(failure) = self.doubt(&choice, node, met.is_some())
                && doubted.insert(choice.goal)
            {
                walk.doubts.push((choice, failure));
            }
        }
        Ok(Some(walk))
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
    fn doubt(&self, choice: &Choice, id: NodeId, already_chosen: bool) -> Option<Failure> {
        let Problem { request, nodes, needs, .. } = &self.problem;
        let node = &nodes[id];
        if let (Origin::Listed(_), Some(fault)) = (node.origin, &node.fault) {
            return Some(Failure::new(Cause::Malformed, format!("{fault}. Correct the catalog.")));
        }
        let (owner, need) = choice.need?;
        let requires = || explain::requires(&[nodes[owner].name], &needs[need].requirement);
        match node.origin {
            Origin::Unread(catalog) => Some(explain::unread(
                request,
                catalog,
                &format!("{}, which could come from", requires()),
            )),
            Origin::Installed if request.installed[id].incoming && !nodes[owner].is_installed() => {
                let message =
                    format!("{}, and {} is still being installed.", requires(), node.name);
                Some(Failure::new(Cause::Waiting, message))
            }
            Origin::Listed(listing) if !already_chosen => {
                let other = self.absent.get(&*listing.package.name)?;
                let cause = self.resolution.failed.get(*other).map_or(Cause::Waiting, |f| f.cause);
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

    /// Ends a conflict. Newcomers give way to what is running, and what is running is never removed.
    fn settle(&mut self, rules: &[Rule]) {
        let message = Conflict::new(&self.problem, &self.goals, rules, None).to_string();
        let mut blamed: Vec<GoalId> = (rules.iter())
            .filter_map(|rule| if let Rule::Goal(goal) = *rule { Some(goal) } else { None })
            .filter(|&goal| !self.keeps_csv(goal))
            .collect();
        if blamed.iter().any(|&goal| self.goals[goal].installed.is_none()) {
            blamed.retain(|&goal| self.goals[goal].installed.is_none());
        }
        for &goal in &blamed {
            let message = format!("constraints not satisfiable: {message}");
            self.fail(goal, Failure::new(Cause::Unsatisfiable, message));
        }
        if blamed.is_empty() {
            let installed = &self.problem.nodes[..self.problem.request.installed.len()];
            let broken = rules.iter().find(|rule| match rule {
                Rule::Need(need) => installed.iter().any(|csv| csv.needs().contains(need)),
                Rule::ExclusiveInstalled(_) => true,
                _ => false,
            });
            // CSVs that stay can conflict only through their own needs, or with each other.
            if let Some(&rule) = broken {
                self.waive(rule, message);
            }
        }
    }

    fn explain_dead_ends(&mut self, walk: &Walk) {
        for (id, mut dead_end) in std::mem::take(&mut self.dead_ends) {
            if let Goal { subscription: Some(subscription), installed, .. } = &self.goals[id]
                && walk.answers.get(&id) == installed.as_ref()
            {
                explain::shorten(&mut dead_end.message, explain::MAX_MESSAGE_BYTES);
                self.resolution.dead_ends.insert(subscription.name.clone(), dead_end);
            }
        }
    }

    fn explain_held(&mut self, walk: &Walk) -> Result<(), OutOfTime> {
        for id in self.subscription_goals() {
            let Goal { candidates, subscription: Some(subscription), installed, .. } =
                &self.goals[id]
            else {
                continue;
            };
            // An upgrade that the limits allow says more than a longer one that they refuse.
            let upgrades = candidates.iter().copied().take_while(|&node| Some(node) != *installed);
            let next = upgrades.min_by_key(|&node| self.problem.nodes[node].ban.is_some());
            let (name, Some(next)) = (subscription.name.clone(), next) else { continue };
            if walk.answers.get(&id) != installed.as_ref()
                || self.resolution.dead_ends.contains_key(&name)
            {
                continue;
            }
            let bundle = self.problem.nodes[next].name;
            let (by, reason) = if let Some(Ban::Limit(limit)) = self.problem.nodes[next].ban {
                (HeldBy::Limit(limit), format!("{}.", self.problem.request.limits[limit]))
            } else {
                let mut sat = self.take_solver()?;
                let (goals, constraints) = self.rules(&sat);
                let reason = match sat.conflict(&goals, &constraints, &[next])? {
                    Some(rules) => {
                        Conflict::new(&self.problem, &self.goals, &rules, Some(next)).to_string()
                    }
                    None => "it clashes with the upgrade of another Subscription.".to_owned(),
                };
                self.sat = Some(sat);
                (HeldBy::Conflict, reason)
            };
            let message = format!("{bundle} is held: {reason}");
            self.resolution.held.insert(name, Held { bundle: bundle.into(), by, message });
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
        let steps: Vec<_> =
            new.iter().map(|&node| (node, goals_of(node).find_map(|g| g.installed))).collect();
        let groups = coupling::groups(&self.problem, &steps, &kept);

        let name = |goal: &Goal<'_>| goal.subscription.map(|each| each.name.clone());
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

    fn take_solver(&mut self) -> Result<Sat, OutOfTime> {
        self.sat.take().map_or_else(|| Sat::encode(&mut self.problem, &self.goals), Ok)
    }

    /// The goals and the constraints in force.
    fn rules(&self, sat: &Sat) -> (Vec<Rule>, Vec<Rule>) {
        let constraints = sat.constraints().filter(|rule| !self.waived.contains(rule));
        (self.active_goals().into_iter().map(Rule::Goal).collect(), constraints.collect())
    }

    fn keeps_csv(&self, goal: GoalId) -> bool {
        goal < self.problem.request.installed.len()
    }

    fn active_goals(&self) -> Vec<GoalId> {
        (0..self.goals.len()).filter(|&goal| self.goals[goal].active).collect()
    }

    fn subscription_goals(&self) -> Vec<GoalId> {
        self.active_goals().into_iter().filter(|&goal| !self.keeps_csv(goal)).collect()
    }

    fn set_aside(&mut self, id: GoalId) {
        self.goals[id].active = false;
        match (self.goals[id].installed, self.goals[id].subscription) {
            (Some(csv), _) => self.goals[csv].active = true,
            (None, Some(each)) => drop(self.absent.entry(&each.package).or_insert(&each.name)),
            (None, None) => {}
        }
    }

    fn fail(&mut self, goal: GoalId, mut failure: Failure) {
        self.set_aside(goal);
        explain::shorten(&mut failure.message, explain::MAX_MESSAGE_BYTES);
        if let Some(subscription) = self.goals[goal].subscription {
            self.resolution.failed.insert(subscription.name.clone(), failure);
        }
    }

    fn waive(&mut self, rule: Rule, warning: String) {
        self.waived.insert(rule);
        self.resolution.warnings.push(warning);
    }
}
