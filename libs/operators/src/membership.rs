//! Whether a CSV may run under the OperatorGroup of its namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;
use towline_kube_types::olm::{InstallMode, OperatorGroup};

use crate::groups::{ACCOUNT_CONDITION, targets};
use crate::phase::{Reason, State};
use crate::{Csv, provided_apis};

pub(crate) const NAMESPACE_ANNOTATION: &str = "olm.operatorNamespace";
pub(crate) const TARGETS_ANNOTATION: &str = "olm.targetNamespaces";

/// What a CSV's group means for it.
#[derive(Debug, PartialEq)]
pub enum Membership {
    /// It may run under this group.
    Member(Arc<OperatorGroup>),
    /// The group's status or annotation is about to be written, so nothing can be said yet.
    Unsettled,
    /// It cannot be installed or changed. Pods that it has keep running.
    Refused(State),
    /// Another group provides one of its APIs, so its pods must stop.
    Conflicting(State),
}

/// The annotations by which an operator's pods learn what to watch. There are none until the group has targets.
pub fn annotations(groups: &[Arc<OperatorGroup>]) -> BTreeMap<String, String> {
    let [group] = groups else { return BTreeMap::new() };
    let sorted: BTreeSet<_> = targets(group).iter().map(String::as_str).collect();
    // No targets would be written as the text that means all namespaces.
    if sorted.is_empty() {
        return BTreeMap::new();
    }
    let values =
        [group.name_any(), group.namespace().unwrap_or_default(), Vec::from_iter(sorted).join(",")];
    ["olm.operatorGroup", NAMESPACE_ANNOTATION, TARGETS_ANNOTATION]
        .map(str::to_owned)
        .into_iter()
        .zip(values)
        .collect()
}

/// Judges a CSV by the `groups` of its namespace. `conflict` finds another group that provides one of its APIs, and gives
/// that group's name and the API.
pub fn judge(
    csv: &Csv,
    groups: &[Arc<OperatorGroup>],
    conflict: impl FnOnce(&Arc<OperatorGroup>) -> Option<(String, String)>,
) -> Membership {
    let refused = |reason, message: &str| Membership::Refused(State::failed(reason, message));
    let group = match groups {
        [group] => group,
        [] => {
            return refused(
                Reason::NoOperatorGroup,
                "the namespace has no OperatorGroup; create one",
            );
        }
        _ => {
            return refused(
                Reason::TooManyOperatorGroups,
                "the namespace has several OperatorGroups; delete all but one",
            );
        }
    };
    let (Some(status), name, account) =
        (&group.status, group.name_any(), &group.spec.service_account_name)
    else {
        return Membership::Unsettled;
    };
    if status.conditions.iter().any(|condition| condition.type_ == ACCOUNT_CONDITION) {
        let message = format!(
            "ServiceAccount {account:.253}, which OperatorGroup {name} names, does not exist; create it"
        );
        return Membership::Refused(State::pending(Reason::RequirementsNotMet, message));
    }
    if let Err(state) = check_modes(&csv.spec.install_modes, csv.home(), &status.namespaces) {
        return Membership::Refused(state);
    }
    let listed = provided_apis::listed(group);
    let missing = csv.provided_apis().into_iter().find(|api| !listed.contains(api.as_str()));
    match (missing, conflict(group), group.spec.static_provided_apis) {
        (None, None, _) | (None, _, true) => Membership::Member(Arc::clone(group)),
        (Some(_), Some((other, api)), _) => Membership::Conflicting(State::failed(
            Reason::InterOperatorGroupOwnerConflict,
            format!(
                "OperatorGroup {other} provides {api:.300} in a namespace that {name} reaches too; narrow one of the two groups, or uninstall one operator"
            ),
        )),
        (Some(api), None, true) => Membership::Conflicting(State::failed(
            Reason::CannotModifyStaticOperatorGroupProvidedAPIs,
            format!(
                "OperatorGroup {name} has staticProvidedAPIs; add {api:.300} to its annotation {}",
                provided_apis::ANNOTATION
            ),
        )),
        (_, _, false) => Membership::Unsettled,
    }
}

/// Whether an operator in the namespace `home` supports these targets.
pub(crate) fn check_modes(
    modes: &[InstallMode],
    home: &str,
    targets: &[String],
) -> Result<(), State> {
    let mut seen = BTreeSet::new();
    if let Some(mode) = modes.iter().find(|mode| !seen.insert(&mode.type_)) {
        return Err(State::failed(
            Reason::InvalidInstallModes,
            format!("spec.installModes lists {:.63} twice", mode.type_),
        ));
    }
    let needed: &[&str] = match targets {
        [] => {
            return Err(State::failed(
                Reason::NoTargetNamespaces,
                "the OperatorGroup has no targets; label a namespace for its selector, or see its conditions",
            ));
        }
        [only] if only.is_empty() => &["AllNamespaces"],
        [only] if only == home => &["OwnNamespace"],
        [_] => &["SingleNamespace"],
        _ if targets.iter().any(|target| target == home) => &["MultiNamespace", "OwnNamespace"],
        _ => &["MultiNamespace"],
    };
    let supported: Vec<_> =
        modes.iter().filter(|mode| mode.supported).map(|mode| mode.type_.as_str()).collect();
    needed.iter().find(|mode| !supported.contains(mode)).map_or(Ok(()), |mode| {
        let message = format!("{mode} InstallModeType not supported; change the OperatorGroup's targets to suit one of [{:.200}]", supported.join(", "));
        Err(State::failed(Reason::UnsupportedOperatorGroup, message))
    })
}
