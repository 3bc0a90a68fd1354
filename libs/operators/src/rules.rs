//! Compares RBAC rules.

use k8s_openapi::api::rbac::v1::PolicyRule;

use crate::digest;

/// One comparison gives up after this many steps, since a rule stands for the product of its lists.
const MAX_STEPS: usize = 5_000_000;

/// A rule's verbs, groups, resources, names and URLs.
fn lists(rule: &PolicyRule) -> [&[String]; 5] {
    let PolicyRule { api_groups, non_resource_urls, resource_names, resources, verbs } = rule;
    let [groups, resources, names, urls] =
        [api_groups, resources, resource_names, non_resource_urls]
            .map(|list| list.as_deref().unwrap_or_default());
    [verbs, groups, resources, names, urls]
}

/// A digest that is the same however empty lists are written.
pub(crate) fn content(rules: &[PolicyRule]) -> String {
    digest(&rules.iter().map(lists).collect::<Vec<_>>())
}

/// Why RBAC would refuse a rule, if it would.
pub(crate) fn fault(rule: &PolicyRule) -> Option<&'static str> {
    match lists(rule) {
        [[], ..] => Some("it has no verb"),
        [_, [], [], [], _] | [.., []] => None,
        _ => Some("it names both resources and nonResourceURLs"),
    }
}

/// Tells which rules are held, within a limit on all its work.
pub struct Coverage {
    steps: usize,
}

impl Default for Coverage {
    fn default() -> Self {
        Self { steps: MAX_STEPS }
    }
}

impl Coverage {
    /// Whether `granted` allows every request that `needed` does. It is false once the steps are spent.
    pub fn covers(&mut self, granted: &[&PolicyRule], needed: &PolicyRule) -> bool {
        let [verbs, groups, resources, names, urls] = lists(needed);
        let names: Vec<_> =
            if names.is_empty() { vec![None] } else { names.iter().map(Some).collect() };
        let has =
            |list: &[String], item: &str| list.iter().any(|member| member == "*" || member == item);
        let mut is_granted = |allows: &dyn Fn([&[String]; 5]) -> bool| {
            granted.iter().map(|rule| lists(rule)).any(|rule| {
                self.steps = self
                    .steps
                    .saturating_sub(1 + rule.iter().map(|list| list.len()).sum::<usize>());
                self.steps > 0 && allows(rule)
            })
        };
        verbs.iter().all(|verb| {
            let on_resource =
                |group: &str,
                 resource: &str,
                 name: Option<&String>,
                 [verbs, groups, resources, names, _]: [&[String]; 5]| {
                    let subresource =
                        resource.split_once('/').map(|(_, subresource)| format!("*/{subresource}"));
                    has(verbs, verb)
                        && has(groups, group)
                        && (has(resources, resource)
                            || subresource.is_some_and(|any| resources.contains(&any)))
                        && (names.is_empty() || name.is_some_and(|name| names.contains(name)))
                };
            let on_url = |url: &str, [verbs, .., urls]: [&[String]; 5]| {
                let matches = |pattern: &String| {
                    pattern
                        .strip_suffix('*')
                        .map_or(pattern == url, |prefix| url.starts_with(prefix))
                };
                has(verbs, verb) && urls.iter().any(matches)
            };
            let mut pairs = groups
                .iter()
                .flat_map(|group| resources.iter().map(move |resource| (group, resource)));
            pairs.all(|(group, resource)| {
                names
                    .iter()
                    .all(|name| is_granted(&|rule| on_resource(group, resource, *name, rule)))
            }) && urls.iter().all(|url| is_granted(&|rule| on_url(url, rule)))
        })
    }
}
