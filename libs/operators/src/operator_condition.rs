//! The OperatorCondition of a CSV, through which a running operator can hold back its own upgrade.

use serde_json::{Value, json};
use towline_kube_types::olm::{OperatorCondition, OperatorConditionStatus, ReportedCondition};

use crate::phase::{Reason, State};
use crate::roles::binding;
use crate::{Csv, Kind, Manifest};

fn controlled_by(manifest: Manifest, kind: Kind, owner: &kube::core::ObjectMeta) -> Manifest {
    let mut manifest = manifest.owned_by(kind, owner);
    manifest.object["metadata"]["ownerReferences"][0]["controller"] = true.into();
    manifest
}

fn accounts(csv: &Csv) -> Vec<&str> {
    let install = &csv.spec.install.spec;
    let named: Vec<_> = install
        .cluster_permissions
        .iter()
        .chain(&install.permissions)
        .map(|permission| &*permission.service_account_name)
        .collect();
    if named.is_empty() { vec!["default"] } else { named }
}

/// A CSV's OperatorCondition, without the parts that others write. It also serves as a merge patch.
pub fn object(csv: &Csv) -> Value {
    let deployments: Vec<_> =
        csv.spec.install.spec.deployments.iter().map(|deployment| &deployment.name).collect();
    let spec = json!({"spec": {"deployments": deployments, "serviceAccounts": accounts(csv)}});
    let mut manifest = Manifest::new(Kind::OperatorCondition, csv.home(), csv.name(), spec);
    manifest.object["metadata"]["labels"] = json!({});
    controlled_by(manifest, Kind::ClusterServiceVersion, &csv.metadata).component_of(csv).object
}

/// Whether a live OperatorCondition has what [`object`] gives.
pub fn is_current(csv: &Csv, live: &OperatorCondition) -> bool {
    let deployments = csv.spec.install.spec.deployments.iter().map(|deployment| &deployment.name);
    crate::ownership::is_owned_by(&live.metadata, &csv.metadata)
        && live.spec.service_accounts == accounts(csv)
        && deployments.eq(&live.spec.deployments)
}

/// The Role and the binding that let the CSV's accounts write its OperatorCondition.
pub fn roles(csv: &Csv, condition: &OperatorCondition) -> [Manifest; 2] {
    let (home, name) = (csv.home(), csv.name());
    let rule = json!({"apiGroups": ["operators.coreos.com"], "resources": ["operatorconditions"], "resourceNames": [name], "verbs": ["get", "update", "patch"]});
    let subjects = accounts(csv)
        .into_iter()
        .map(|name| json!({"kind": "ServiceAccount", "name": name}))
        .collect();
    [
        Manifest::new(Kind::Role, home, name, json!({"rules": [rule]})),
        binding(Kind::RoleBinding, home, name, (Kind::Role, name), &subjects),
    ]
    .map(|manifest| controlled_by(manifest, Kind::OperatorCondition, &condition.metadata))
}

/// The status, with each condition of the spec marked as seen at this generation.
pub fn next_status(live: &OperatorCondition) -> OperatorConditionStatus {
    let mut status = live.status.clone().unwrap_or_default();
    for reported in &live.spec.conditions {
        let seen =
            ReportedCondition { observed_generation: live.metadata.generation, ..reported.clone() };
        match status.conditions.iter_mut().find(|old| old.type_ == seen.type_) {
            Some(old) => *old = seen,
            None => status.conditions.push(seen),
        }
    }
    status
}

/// Holds back the successor of an operator that says that it must not be upgraded now.
pub fn check_upgradeable(live: &OperatorCondition) -> Result<(), State> {
    let find = |conditions: &[ReportedCondition]| {
        conditions.iter().find(|condition| condition.type_ == "Upgradeable").cloned()
    };
    let cause = match (find(&live.spec.overrides), find(&next_status(live).conditions)) {
        (Some(decided), _) if decided.status == "True" => return Ok(()),
        (Some(decided), _) => format!("an override says: {}", decided.message),
        (None, Some(reported)) if reported.status == "False" => reported.message,
        (None, Some(reported)) if reported.observed_generation != live.metadata.generation => {
            "its condition Upgradeable is out of date".to_owned()
        }
        (None, _) => return Ok(()),
    };
    let name = live.metadata.name.as_deref().unwrap_or_default();
    let message = format!(
        "{name} is not upgradeable: {cause:.500}; wait, or set an override in OperatorCondition {name}"
    );
    Err(State::pending(Reason::OperatorConditionNotUpgradeable, message))
}
