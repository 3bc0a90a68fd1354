//! Writes the message for a conflict: what is asked, what prevents it, and what to do.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use crate::goal::Goal;
use crate::problem::{Ban, Group, NodeId, Origin, Problem};
use crate::requirement::Requirement;
use crate::sat::Rule;
use crate::text::{MAX_NAMES, list, shorten};
use crate::{Cause, Content, Failure, Request};

pub(crate) const MAX_MESSAGE_BYTES: usize = 4096;
const MAX_REQUIREMENT_BYTES: usize = 512;
const MAX_CLAUSES: usize = 12;

/// A set of rules that cannot all hold.
pub(crate) struct Conflict<'p, 'a> {
    problem: &'p Problem<'a>,
    goals: &'p [Goal<'a>],
    rules: &'p [Rule],
    /// The nodes that the rules offer as candidates. The message names no others.
    involved: BTreeSet<NodeId>,
}

impl<'p, 'a> Conflict<'p, 'a> {
    /// `assumed` is a node that the solver was told to include in the solution.
    pub(crate) fn new(
        problem: &'p Problem<'a>,
        goals: &'p [Goal<'a>],
        rules: &'p [Rule],
        assumed: Option<NodeId>,
    ) -> Self {
        let candidates = rules.iter().flat_map(|rule| match *rule {
            Rule::Goal(goal) => &goals[goal].candidates[..],
            _ => &[],
        });
        let needs = rules.iter().filter_map(|rule| match *rule {
            Rule::Need(need) => Some(need),
            _ => None,
        });
        let involved = candidates.copied().chain(problem.all_providers(needs)).chain(assumed);
        Self { problem, goals, rules, involved: involved.collect() }
    }

    fn names(&self, nodes: impl IntoIterator<Item = NodeId>) -> Vec<&'a str> {
        let mut seen = HashSet::new();
        let nodes = nodes.into_iter().map(|id| &self.problem.nodes[id]);
        let known = nodes.filter(|node| !matches!(node.origin, Origin::Unread(_)));
        known.map(|node| node.name).filter(|name| seen.insert(*name)).collect()
    }

    fn involved(&self, wanted: impl Fn(NodeId) -> bool) -> Vec<&'a str> {
        self.names(self.involved.iter().copied().filter(|&id| wanted(id)))
    }

    fn clause(&self, rule: Rule) -> String {
        let Problem { nodes, needs, groups, request, .. } = self.problem;
        match rule {
            Rule::Goal(id) => {
                let names = self.names(self.goals[id].candidates.iter().copied());
                let (one_of, csvs) = (if names.len() > 1 { "one of " } else { "" }, list(names));
                match (self.problem.keeps_csv(id), self.goals[id].subscription) {
                    (true, None) if request.installed[id].incoming => {
                        format!("{csvs} is being installed")
                    }
                    (_, None) => format!(
                        "ClusterServiceVersion {csvs} is installed and belongs to no Subscription"
                    ),
                    (true, Some(owner)) => format!("Subscription {} keeps {csvs}", owner.name),
                    (false, Some(owner)) => {
                        format!("Subscription {} needs {one_of}{csvs}", owner.name)
                    }
                }
            }
            Rule::Need(id) => {
                let owners = self.involved(|node| nodes[node].needs().contains(&id));
                let requires = requires(&owners, &needs[id].requirement);
                match self.names(self.problem.providers(id).iter().copied()) {
                    none if none.is_empty() => format!("{requires}, which no catalog offers"),
                    providers => format!("{requires}, offered by {}", list(providers)),
                }
            }
            Rule::Ban(ban) => {
                let banned = list(self.involved(|node| nodes[node].ban == Some(ban)));
                match ban {
                    Ban::Limit(id) => format!("{}, which rules out {banned}", request.limits[id]),
                    Ban::Deprecated => format!("the property olm.deprecated rules out {banned}"),
                }
            }
            Rule::Exclusive(id) | Rule::ExclusiveInstalled(id) => {
                let members = self.involved(|node| nodes[node].groups.contains(&id));
                let members = match members[..] {
                    [only] => format!("{only} as it is listed or installed in different places"),
                    _ => list(members),
                };
                match &groups[id].0 {
                    Group::Api(api) => {
                        format!("API {api} can have only one provider among {members}")
                    }
                    Group::Package(name) => {
                        format!("package {name} can be installed only once among {members}")
                    }
                    Group::Succession(csv) => {
                        format!("{} cannot stay beside its successor", nodes[*csv].name)
                    }
                }
            }
        }
    }

    /// The most specific remedy that the rules allow.
    fn remedy(&self) -> String {
        let Problem { nodes, needs, request, .. } = self.problem;
        let mut subscriptions = Vec::new();
        let mut remedies = Vec::new();
        for rule in self.rules {
            match *rule {
                Rule::Goal(id) => match self.goals[id].subscription {
                    Some(owner) => subscriptions.push(owner.name.as_str()),
                    None if request.installed[id].incoming => {}
                    None => remedies.push(format!(
                        "delete ClusterServiceVersion {} if it is left over",
                        nodes[id].name
                    )),
                },
                Rule::Need(id) if needs[id].offers.is_empty() => {
                    remedies.push("add a catalog that offers what is required".to_owned());
                }
                Rule::Ban(Ban::Limit(id)) => {
                    remedies.push(format!("change {}", request.limits[id].source));
                }
                _ => {}
            }
        }
        if subscriptions.len() > 1 {
            let names = list(subscriptions);
            remedies.push(format!("delete or move one of the Subscriptions {names}"));
        }
        remedies.dedup();
        remedies.truncate(MAX_NAMES);
        if remedies.is_empty() {
            remedies.push("choose another channel or catalog".to_owned());
        }
        remedies.join(", or ")
    }
}

impl fmt::Display for Conflict<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.rules.split_at(self.rules.len().min(MAX_CLAUSES));
        let mut clauses: Vec<String> = shown.iter().map(|&rule| self.clause(rule)).collect();
        if !rest.is_empty() {
            clauses.push(format!("and {} more", rest.len()));
        }
        write!(f, "{}. To mend it, {}.", clauses.join("; "), self.remedy())
    }
}

pub(crate) fn requires(owners: &[&str], requirement: &Requirement) -> String {
    let verb = if owners.len() == 1 { "requires" } else { "require" };
    let mut requirement = requirement.to_string();
    shorten(&mut requirement, MAX_REQUIREMENT_BYTES);
    format!("{} {verb} {requirement}", list(owners.iter().copied()))
}

/// The failure of a choice that depends on a catalog without a snapshot.
pub(crate) fn unread(request: &Request, catalog: usize, choice: &str) -> Failure {
    let name = &request.catalogs[catalog].name;
    let (cause, state) = match &request.catalogs[catalog].content {
        Content::Unreadable(error) => (
            Cause::CatalogUnreadable(catalog),
            format!("cannot be read: {error}. Repair or delete it"),
        ),
        Content::Loading | Content::Loaded(_) => (Cause::CatalogLoading, "is still loading".into()),
    };
    Failure::new(cause, format!("{choice} catalog {name}, and that {state}."))
}
