//! Which group provides which API. Two groups that reach the same namespace may not both provide one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use kube::ResourceExt;
use towline_kube_types::olm::{InstallMode, OperatorGroup};

use crate::groups::{is_global, targets};
use crate::{Csv, membership};

/// A group's annotation with the APIs that it provides, sorted and joined by commas.
pub const ANNOTATION: &str = "olm.providedAPIs";

/// The APIs that one CSV asks its group to provide.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    namespace: String,
    apis: BTreeSet<String>,
    modes: Vec<InstallMode>,
}

impl Claim {
    /// The claim of a CSV.
    pub fn of(csv: &Csv) -> Self {
        Self {
            namespace: csv.home().to_owned(),
            apis: csv.provided_apis(),
            modes: csv.spec.install_modes.clone(),
        }
    }
}

/// The APIs in a group's annotation.
pub fn listed(group: &OperatorGroup) -> BTreeSet<&str> {
    let all = group.annotations().get(ANNOTATION).map_or("", String::as_str);
    all.split(',').map(str::trim).filter(|api| !api.is_empty()).collect()
}

/// A group's targets and its own namespace.
fn reach(group: &OperatorGroup) -> impl Iterator<Item = &str> {
    targets(group).iter().chain(&group.metadata.namespace).map(String::as_str)
}

/// One of `apis` that `other` provides in a namespace that `group` reaches too.
pub fn conflict(
    group: &OperatorGroup,
    apis: &BTreeSet<String>,
    other: &OperatorGroup,
) -> Option<String> {
    let api = listed(other).into_iter().find(|api| apis.contains(*api))?;
    let ours: BTreeSet<_> = reach(group).collect();
    let intersects = is_global(targets(group))
        || is_global(targets(other))
        || reach(other).any(|namespace| ours.contains(namespace));
    (intersects && group.metadata.namespace != other.metadata.namespace).then(|| api.to_owned())
}

/// For each API and each namespace in which it is provided, the namespaces of the groups that do so.
#[derive(Default)]
struct Providers<'a>(HashMap<&'a str, HashMap<&'a str, BTreeSet<&'a str>>>);

impl<'a> Providers<'a> {
    fn is_free(&self, api: &str, group: &OperatorGroup) -> bool {
        let Some(namespaces) = self.0.get(api) else { return true };
        let home = group.metadata.namespace.as_deref();
        let is_own = |homes: &BTreeSet<&str>| homes.iter().all(|other| Some(*other) == home);
        if is_global(targets(group)) {
            return namespaces.values().all(is_own);
        }
        reach(group).chain([""]).filter_map(|namespace| namespaces.get(namespace)).all(is_own)
    }

    fn add(&mut self, api: &'a str, group: &'a OperatorGroup) {
        let namespaces = self.0.entry(api).or_default();
        for namespace in reach(group) {
            namespaces.entry(namespace).or_default().extend(group.metadata.namespace.as_deref());
        }
    }
}

/// The annotation that each group should have, for those whose annotation is wrong.
///
/// A group keeps what it provides already, unless it has come to intersect one that has been unchanged for longer.
/// A CSV gets either all of its APIs or none.
pub fn changes(
    groups: &[Arc<OperatorGroup>],
    claims: &[Claim],
) -> Vec<(Arc<OperatorGroup>, String)> {
    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for claim in claims {
        by_namespace.entry(Some(&claim.namespace)).or_default().push(claim);
    }
    let mut providers = Providers::default();
    let (fixed, mut open): (Vec<_>, Vec<_>) =
        groups.iter().partition(|group| group.spec.static_provided_apis);
    for group in fixed {
        for api in listed(group) {
            providers.add(api, group);
        }
    }
    open.sort_by_key(|group| {
        let changed = group.status.as_ref().and_then(|status| status.last_updated.clone());
        // A group that has no status yet is the newest, whatever annotation it came with.
        (changed.is_none(), changed, group.creation_timestamp())
    });
    let mut granted = vec![BTreeSet::new(); open.len()];
    for is_first_round in [true, false] {
        for (group, granted) in open.iter().zip(&mut granted) {
            let (old, home) = (listed(group), group.metadata.namespace.as_ref());
            for claim in by_namespace.get(&home).into_iter().flatten() {
                let apis = || claim.apis.iter().map(String::as_str);
                let has_turn = if is_first_round {
                    apis().all(|api| old.contains(api))
                } else {
                    membership::check_modes(&claim.modes, &claim.namespace, targets(group)).is_ok()
                };
                if has_turn && apis().all(|api| providers.is_free(api, group)) {
                    apis().for_each(|api| providers.add(api, group));
                    granted.extend(apis());
                }
            }
        }
    }
    let wrong = open.into_iter().zip(granted).filter(|(group, granted)| listed(group) != *granted);
    wrong.map(|(group, granted)| (Arc::clone(group), Vec::from_iter(granted).join(","))).collect()
}
