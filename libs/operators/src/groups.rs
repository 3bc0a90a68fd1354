//! What an OperatorGroup targets, and the status and labels that say so.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::core::{ObjectMeta, Selector, SelectorExt};
use serde_json::{Value, json};
use towline_kube_types::conditions::Conditions;
use towline_kube_types::olm::{OperatorGroup, OperatorGroupStatus};

/// The start of the label on each namespace that a group lists or selects. The group's UID follows.
pub const LABEL_PREFIX: &str = "olm.operatorgroup.uid/";
pub(crate) const ACCOUNT_CONDITION: &str = "OperatorGroupServiceAccount";

/// How a group chooses its targets.
pub enum Choice {
    /// It names them. One empty name means all.
    Listed(Vec<String>),
    /// It selects them by their labels.
    Selected(Selector),
    /// Its spec is wrong, for this reason. It keeps the targets that it has.
    Invalid(&'static str),
}

impl Choice {
    /// The choice of a group.
    pub fn of(group: &OperatorGroup) -> Self {
        if group.spec.target_namespaces.contains(&String::new()) {
            return Self::Invalid(
                "spec.targetNamespaces has an empty name; to target all namespaces, leave the field out",
            );
        }
        if !group.spec.target_namespaces.is_empty() {
            let sorted: BTreeSet<_> = group.spec.target_namespaces.iter().cloned().collect();
            return Self::Listed(sorted.into_iter().collect());
        }
        match Selector::try_from(group.spec.selector.clone().unwrap_or_default()) {
            Ok(selector) if selector.selects_all() => Self::Listed(vec![String::new()]),
            Ok(selector) => Self::Selected(selector),
            Err(_) => Self::Invalid(
                "spec.selector is not a label selector; check its operators and values",
            ),
        }
    }
}

/// Whether a selector chooses a namespace.
pub fn selects(selector: &Selector, namespace: &ObjectMeta) -> bool {
    selector.matches(namespace.labels.as_ref().unwrap_or(&BTreeMap::new()))
}

/// The targets in a group's status.
pub fn targets(group: &OperatorGroup) -> &[String] {
    group.status.as_ref().map_or(&[], |status| &status.namespaces)
}

/// Whether these targets mean all namespaces.
pub fn is_global(targets: &[String]) -> bool {
    matches!(targets, [only] if only.is_empty())
}

/// The label that a group gives its targets, unless it is global.
pub fn label(group: &OperatorGroup) -> String {
    format!("{LABEL_PREFIX}{}", group.uid().unwrap_or_default())
}

/// The selector by which an operator's admission webhooks are confined to its group's targets.
pub(crate) fn webhook_selector(group: &OperatorGroup) -> Value {
    match &group.spec.selector {
        _ if is_global(targets(group)) => json!({}),
        Some(selector) if matches!(Choice::of(group), Choice::Selected(_)) => json!(selector),
        _ => json!({"matchLabels": {label(group): ""}}),
    }
}

/// The next status of a group. `account` is the ServiceAccount that it names, if that exists.
pub fn next_status(
    group: &OperatorGroup,
    is_alone: bool,
    account: Option<&ObjectMeta>,
    targets: Result<Vec<String>, &str>,
    now: &Time,
) -> OperatorGroupStatus {
    let old = group.status.clone().unwrap_or_default();
    let mut conditions = Conditions::after(&old.conditions, None).at(now);
    let mut set = |type_, reason, message: &str| {
        if !conditions.keep_if(type_, true) {
            conditions.set(type_, Some(true), reason, message);
        }
    };
    if !is_alone {
        set(
            "MultipleOperatorGroup",
            "MultipleOperatorGroupsFound",
            "this namespace has several OperatorGroups; delete all but one",
        );
    }
    let targets = targets.unwrap_or_else(|cause| {
        set("InvalidTargets", "InvalidSpec", cause);
        old.namespaces.clone()
    });
    let lacks_account = account.is_none() && !group.spec.service_account_name.is_empty();
    if lacks_account {
        set(
            ACCOUNT_CONDITION,
            "ServiceAccountNotFound",
            "the ServiceAccount in spec.serviceAccountName does not exist; create it",
        );
    }
    let reference = account.map(|account| match &old.service_account_ref {
        Some(known) if known.uid == account.uid => known.clone(),
        _ => ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("ServiceAccount".to_owned()),
            namespace: account.namespace.clone(),
            name: account.name.clone(),
            uid: account.uid.clone(),
            ..ObjectReference::default()
        },
    });
    // OLM writes the targets in any order.
    let is_same = BTreeSet::from_iter(&targets) == BTreeSet::from_iter(&old.namespaces);
    let mut status = OperatorGroupStatus {
        namespaces: if is_same || lacks_account { old.namespaces.clone() } else { targets },
        service_account_ref: reference,
        conditions: conditions.finish(),
        last_updated: old.last_updated.clone(),
    };
    if status != old || status.last_updated.is_none() {
        status.last_updated = Some(now.clone());
    }
    status
}
