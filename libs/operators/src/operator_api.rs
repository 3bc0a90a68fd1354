//! The Operator API: a label on every object of a Subscription's operator, and an Operator that lists those objects.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::core::ObjectMeta;
use towline_kube_types::olm::{
    ComponentReference, InstallPlanCondition, OperatorComponents, OperatorStatus,
};

use crate::ownership::owning_csvs;
use crate::{Csv, Kind};

/// The start of an operator's label. The Operator's name follows.
pub const PREFIX: &str = "operators.coreos.com/";
const MAX_NAME: usize = 63;

/// Whether a label is that of an operator.
pub fn is_label(key: &str) -> bool {
    key.starts_with(PREFIX)
}

/// Whether a label may have been cut to fit, so that operators in several namespaces can have it.
pub fn may_be_cut(key: &str) -> bool {
    key.len() >= PREFIX.len() + MAX_NAME - 2
}

/// Whether a label can be that of an operator in this namespace, whose name is cut off in a long one.
pub fn is_label_in(key: &str, namespace: &str) -> bool {
    key.strip_prefix(PREFIX)
        .is_some_and(|name| may_be_cut(key) || name.rsplit('.').next() == Some(namespace))
}

/// The label of the operator of a package in a namespace. There is none if no object could have that name.
pub fn label(package: &str, namespace: &str) -> Option<String> {
    let name = format!("{:.MAX_NAME$}", format!("{package}.{namespace}"));
    let name = name.trim_end_matches(|last: char| !last.is_ascii_alphanumeric());
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    (name.starts_with(is_plain) && name.chars().all(|c| is_plain(c) || "-.".contains(c)))
        .then(|| format!("{PREFIX}{name}"))
}

/// An object that has, or may need, the label of one of a namespace's operators.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// Its kind.
    pub kind: Kind,
    /// Its name, namespace and UID.
    pub metadata: ObjectMeta,
    /// Those of the namespace's operator labels that it has.
    pub labels: BTreeSet<String>,
    /// The CSVs in the namespace that own it.
    pub owners: Vec<String>,
    conditions: Vec<InstallPlanCondition>,
}

impl Member {
    /// How an object relates to the operators of `namespace`, whose labels are `known`.
    pub fn new(
        kind: Kind,
        object: &ObjectMeta,
        conditions: &[InstallPlanCondition],
        namespace: &str,
        known: &BTreeSet<String>,
    ) -> Self {
        let has =
            |key: &&String| object.labels.as_ref().is_some_and(|labels| labels.contains_key(*key));
        let owners = owning_csvs(object).into_iter().filter(|(home, _)| *home == namespace);
        Self {
            kind,
            metadata: ObjectMeta {
                name: object.name.clone(),
                namespace: object.namespace.clone(),
                uid: object.uid.clone(),
                ..ObjectMeta::default()
            },
            labels: known.iter().filter(has).cloned().collect(),
            owners: owners.map(|(_, name)| name.to_owned()).collect(),
            conditions: conditions.to_vec(),
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

/// A CSV's phase, as the one condition that an Operator shows for it.
pub fn csv_conditions(csv: &Csv) -> Vec<InstallPlanCondition> {
    let statuses = csv.status.iter().filter(|status| !status.phase.is_unset());
    let condition = |status: &towline_kube_types::olm::CsvStatus| InstallPlanCondition {
        type_: status.phase.to_string(),
        status: "True".to_owned(),
        reason: status.reason.clone(),
        message: status.message.clone(),
        last_update_time: status.last_update_time.clone(),
        last_transition_time: status.last_transition_time.clone(),
    };
    statuses.map(condition).collect()
}

/// A Subscription, as far as labels are concerned.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    /// Its name.
    pub name: String,
    /// Its operator's label.
    pub label: String,
    /// Its installed CSV.
    pub csv: String,
    /// Its latest plan.
    pub plan: String,
}

/// The labels that each of `members` should have. `crds` gives the CRDs that a CSV owns.
///
/// A label goes from a Subscription to its CSV and its latest plan, and from a CSV to all that it owns. It leaves only
/// older plans.
pub fn wanted_labels(
    members: &[Member],
    sources: &[Source],
    crds: &[(String, String)],
) -> Vec<BTreeSet<String>> {
    let from_sources = |is_linked: &dyn Fn(&Source) -> bool| -> Vec<String> {
        sources
            .iter()
            .filter(|source| is_linked(source))
            .map(|source| source.label.clone())
            .collect()
    };
    let csvs: Vec<_> =
        members.iter().filter(|member| member.kind == Kind::ClusterServiceVersion).collect();
    let of_csv = |name: &str| {
        let found = csvs.iter().find(|csv| csv.name() == name);
        found
            .into_iter()
            .flat_map(|csv| {
                csv.labels.iter().cloned().chain(from_sources(&|source| source.csv == name))
            })
            .collect::<Vec<_>>()
    };
    let wanted = |member: &Member| {
        let (name, mut labels) = (member.name(), member.labels.clone());
        match member.kind {
            Kind::Subscription => labels.extend(from_sources(&|source| source.name == name)),
            Kind::ClusterServiceVersion => labels.extend(of_csv(name)),
            Kind::InstallPlan => {
                let older = from_sources(&|source| !source.plan.is_empty());
                labels.retain(|label| !older.contains(label));
                labels.extend(from_sources(&|source| source.plan == name));
            }
            Kind::CustomResourceDefinition => labels.extend(
                crds.iter().filter(|(_, crd)| crd == name).flat_map(|(csv, _)| of_csv(csv)),
            ),
            _ => labels.extend(member.owners.iter().flat_map(|csv| of_csv(csv))),
        }
        labels
    };
    members.iter().map(wanted).collect()
}

/// The status of the Operator with this label, and whether that Operator should exist. One that has only CRDs left is
/// not made again once it is deleted.
pub fn status(label: &str, members: &[Member]) -> (OperatorStatus, bool) {
    let mut own: Vec<_> = members.iter().filter(|member| member.labels.contains(label)).collect();
    own.sort_by_key(|member| (member.kind, &member.metadata.namespace, &member.metadata.name));
    let reference = |member: &&Member| ComponentReference {
        object: ObjectReference {
            api_version: Some(member.kind.api_version().to_owned()),
            kind: Some(member.kind.to_string()),
            namespace: member.metadata.namespace.clone(),
            name: member.metadata.name.clone(),
            ..ObjectReference::default()
        },
        conditions: member.conditions.clone(),
    };
    let exists = LabelSelectorRequirement {
        key: label.to_owned(),
        operator: "Exists".to_owned(),
        values: None,
    };
    let label_selector =
        LabelSelector { match_expressions: Some(vec![exists]), match_labels: None };
    let status = OperatorStatus {
        components: OperatorComponents {
            label_selector,
            refs: own.iter().map(reference).collect(),
        },
    };
    (status, own.iter().any(|member| member.kind != Kind::CustomResourceDefinition))
}
