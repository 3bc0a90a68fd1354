//! The permissions that a plan's objects give, and the live ones that they replace do not.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_documents::json::{entries, items, text};
use towline_operators::Coverage;

/// A rule with more pairs of a verb and a resource than this is named whole.
const MAX_PAIRS: usize = 10_000;

/// Where a grant holds. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    OwnNamespace,
    Targets,
    Cluster,
}

/// What one holder is given in one place.
#[derive(Default)]
struct Grant {
    rules: Vec<PolicyRule>,
    /// The roles whose rules are not in the bundle.
    roles: BTreeSet<String>,
}

type Grants = BTreeMap<(String, Reach), Grant>;

/// The objects that give permissions, as they will be and as they are.
#[derive(Default)]
pub(crate) struct Permissions {
    desired: Vec<Value>,
    live: Vec<Value>,
}

impl Permissions {
    pub(crate) fn add(&mut self, desired: &Value, live: Option<&Value>) {
        let is_ours = ["rbac.authorization.k8s.io/", "operators.coreos.com/"]
            .iter()
            .any(|group| text(&desired["apiVersion"]).starts_with(group));
        if is_ours && crate::gives_permissions(text(&desired["kind"])) {
            self.desired.push(desired.clone());
            self.live.extend(live.cloned());
        }
    }

    /// One line for each holder, place and resource.
    pub(crate) fn gained(&self) -> Vec<String> {
        let (before, mut coverage, mut lines) =
            (self.grants(&self.live), Coverage::default(), Vec::new());
        for ((holder, reach), grant) in self.grants(&self.desired) {
            let held = || {
                before
                    .range((holder.clone(), reach)..=(holder.clone(), Reach::Cluster))
                    .map(|(_, grant)| grant)
            };
            let granted: Vec<_> = held().flat_map(|grant| &grant.rules).collect();
            let place = match reach {
                Reach::OwnNamespace => "in the operator's namespace",
                Reach::Targets => "in the operator's target namespaces",
                Reach::Cluster => "in the whole cluster",
            };
            let roles =
                grant.roles.iter().filter(|role| !held().any(|old| old.roles.contains(*role)));
            lines.extend(roles.map(|role| format!("{holder} gets {role} {place}")));
            let rights: BTreeSet<_> = grant
                .rules
                .iter()
                .flat_map(|rule| uncovered(&mut coverage, &granted, rule))
                .collect();
            lines.extend(rights.iter().map(|right| format!("{holder} may {right} {place}")));
        }
        lines
    }

    /// Whether a ClusterRole of the bundles gathers the roles that have this label.
    fn is_aggregated(&self, key: &str, value: &Value) -> bool {
        let mut selectors = self
            .desired
            .iter()
            .flat_map(|role| items(&role["aggregationRule"]["clusterRoleSelectors"]));
        selectors.any(|selector| {
            selector["matchLabels"][key] == *value
                || items(&selector["matchExpressions"]).iter().any(|test| test["key"] == key)
        })
    }

    fn grants(&self, objects: &[Value]) -> Grants {
        let mut grants = Grants::new();
        let of_kind = |suffix: &'static str| {
            objects.iter().filter(move |object| text(&object["kind"]).ends_with(suffix))
        };
        let names = |reference: &Value, role: &Value| {
            reference["kind"] == role["kind"] && reference["name"] == role["metadata"]["name"]
        };
        for csv in of_kind("ClusterServiceVersion") {
            for (list, reach) in
                [("permissions", Reach::Targets), ("clusterPermissions", Reach::Cluster)]
            {
                for permission in items(&csv["spec"]["install"]["spec"][list]) {
                    let holder =
                        format!("ServiceAccount {}", text(&permission["serviceAccountName"]));
                    grants.entry((holder, reach)).or_default().add(permission);
                }
            }
        }
        let deployments = of_kind("ClusterServiceVersion")
            .flat_map(|csv| items(&csv["spec"]["install"]["spec"]["deployments"]));
        for pod in deployments.map(|deployment| &deployment["spec"]["template"]["spec"]) {
            // The account may have rights that no bundle has given it.
            let account = ["serviceAccountName", "serviceAccount"]
                .iter()
                .map(|field| text(&pod[field]))
                .find(|name| !name.is_empty());
            let grant = grants.entry(("a Deployment".to_owned(), Reach::OwnNamespace)).or_default();
            grant.roles.insert(format!("the ServiceAccount {}", account.unwrap_or("default")));
        }
        let home = of_kind("ClusterServiceVersion")
            .next()
            .map_or("", |csv| text(&csv["metadata"]["namespace"]));
        for binding in of_kind("RoleBinding") {
            let (reference, reach) = (&binding["roleRef"], reach_of(binding));
            for subject in items(&binding["subjects"]) {
                let namespace =
                    Some(text(&subject["namespace"])).filter(|own| !own.is_empty() && *own != home);
                let prefix = namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
                let holder =
                    format!("{} {prefix}{}", text(&subject["kind"]), text(&subject["name"]));
                let grant = grants.entry((holder, reach)).or_default();
                match of_kind("Role").find(|role| names(reference, role)) {
                    Some(role) => grant.add(role),
                    None => {
                        _ = grant.roles.insert(format!(
                            "{} {}",
                            text(&reference["kind"]),
                            text(&reference["name"])
                        ))
                    }
                }
            }
        }
        for role in of_kind("Role") {
            let (kind, name) = (text(&role["kind"]), text(&role["metadata"]["name"]));
            let labels = entries(&role["metadata"]["labels"]).filter(|(key, value)| {
                (key.contains("aggregate") && *value != "false") || self.is_aggregated(key, value)
            });
            let mut holders: Vec<_> = labels
                .map(|(key, _)| format!("whoever has a role that aggregates {key}"))
                .collect();
            // A new role gives nobody anything until it is bound, but anybody may have bound one that exists.
            let reference = json!({"kind": kind, "name": name});
            let is_bound = self.desired.iter().any(|binding| names(&binding["roleRef"], role));
            if holders.is_empty()
                && !is_bound
                && self.live.iter().any(|live| names(&reference, live))
            {
                holders.push(format!("whoever has {kind} {name}"));
            }
            for holder in holders {
                grants.entry((holder, reach_of(role))).or_default().add(role);
            }
        }
        grants
    }
}

impl Grant {
    /// Adds the rules of a role, or of one of a CSV's permissions. Rules that cannot be read count as they are written.
    fn add(&mut self, holder: &Value) {
        if holder["aggregationRule"].is_object() {
            self.roles.insert(format!("the roles that {} selects", holder["aggregationRule"]));
            return;
        }
        for rule in items(&holder["rules"]) {
            match PolicyRule::deserialize(rule) {
                Ok(rule) => self.rules.push(rule),
                Err(_) => _ = self.roles.insert(format!("the rule {rule}")),
            }
        }
    }
}

fn reach_of(object: &Value) -> Reach {
    if text(&object["kind"]).starts_with("Cluster") { Reach::Cluster } else { Reach::OwnNamespace }
}

/// The verbs of a rule that `granted` lacks, with their resource or URL.
fn uncovered(coverage: &mut Coverage, granted: &[&PolicyRule], rule: &PolicyRule) -> Vec<String> {
    let [groups, resources, names, urls] =
        [&rule.api_groups, &rule.resources, &rule.resource_names, &rule.non_resource_urls]
            .map(|list| list.as_deref().unwrap_or_default());
    if coverage.covers(granted, rule) {
        return Vec::new();
    }
    let pairs = (groups.len() * resources.len() + urls.len())
        .saturating_mul(rule.verbs.len().max(names.len()));
    if pairs > MAX_PAIRS {
        return vec![format!("use a rule for {} resources", resources.len() + urls.len())];
    }
    let one = |item: &String| Some(vec![item.clone()]);
    let suffix =
        if names.is_empty() { String::new() } else { format!(" named {}", names.join(", ")) };
    let on_resources = groups
        .iter()
        .flat_map(|group| resources.iter().map(move |resource| (group, resource)))
        .map(|(group, resource)| {
            let part = PolicyRule {
                api_groups: one(group),
                resources: one(resource),
                resource_names: rule.resource_names.clone(),
                ..PolicyRule::default()
            };
            (format!("{resource}{}{group}{suffix}", if group.is_empty() { "" } else { "." }), part)
        });
    let on_urls = urls.iter().map(|url| {
        (url.clone(), PolicyRule { non_resource_urls: one(url), ..PolicyRule::default() })
    });
    let rights = on_resources.chain(on_urls).filter_map(|(target, part)| {
        let is_new = |verb: &&String| {
            !coverage.covers(granted, &PolicyRule { verbs: vec![(*verb).clone()], ..part.clone() })
        };
        let verbs: Vec<_> = rule.verbs.iter().filter(is_new).map(String::as_str).collect();
        (!verbs.is_empty()).then(|| format!("{} {target}", verbs.join(", ")))
    });
    rights.collect()
}
