//! The parts of OLM that a HostedCluster can hand over, and how its labels and its annotation say so. It does no I/O.

use std::collections::BTreeSet;

use anyhow::bail;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};
use towline_kube_types::adoption::{
    CATALOGS_LABEL, DEBUG_DEPLOYMENTS, LABEL, MANAGE, OBSERVE, PACKAGES_LABEL, RUN_OPERATORS_LABEL,
    opts_in,
};
use towline_kube_types::hypershift::{DEFAULT_CATALOGS, catalog_deployment};
use towline_kube_types::olm_workload::{CATALOG_OPERATOR, OLM_OPERATOR, PACKAGESERVER};
use towline_kube_types::v1alpha1::{GuestMode, GuestSpec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Part {
    /// Installs and upgrades
    CatalogOperator,
    /// PackageManifests
    Packageserver,
    /// The pods of the default catalogs. It needs the two above, which would ask those pods
    Catalogs,
    /// Running the operators. It needs catalog-operator
    OlmOperator,
}

pub(super) type Parts = BTreeSet<Part>;

/// The parts that have a label of their own.
const LABELS: [(Part, &str); 3] = [
    (Part::Packageserver, PACKAGES_LABEL),
    (Part::Catalogs, CATALOGS_LABEL),
    (Part::OlmOperator, RUN_OPERATORS_LABEL),
];

impl Part {
    /// Its Deployments in the control-plane namespace.
    pub(super) fn deployments(self) -> Vec<String> {
        match self {
            Self::CatalogOperator => vec![CATALOG_OPERATOR.to_owned()],
            Self::Packageserver => vec![PACKAGESERVER.to_owned()],
            Self::Catalogs => DEFAULT_CATALOGS.map(catalog_deployment).into(),
            Self::OlmOperator => vec![OLM_OPERATOR.to_owned()],
        }
    }

    fn needs(self) -> &'static [Self] {
        match self {
            Self::CatalogOperator | Self::Packageserver => &[],
            Self::Catalogs => &[Self::CatalogOperator, Self::Packageserver],
            Self::OlmOperator => &[Self::CatalogOperator],
        }
    }
}

/// Refuses a set of parts that Towline cannot have on their own. `mend` says what to do about it.
pub(super) fn check_needs(parts: &Parts, mend: &str) -> anyhow::Result<()> {
    for part in parts {
        if let Some(missing) = part.needs().iter().find(|needed| !parts.contains(needed)) {
            bail!("Towline can take the place of {part} only together with {missing}; {mend}");
        }
    }
    Ok(())
}

/// Such as `a, b and c`.
pub(super) fn named(parts: &Parts) -> String {
    let names: Vec<_> = parts.iter().map(Part::to_string).collect();
    match names.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

/// The parts that a HostedCluster's labels ask of Towline.
pub(super) fn asked(cluster: &DynamicObject) -> Parts {
    let is_managed = cluster.labels().get(LABEL).is_some_and(|value| value == MANAGE);
    let labelled = LABELS.into_iter().filter(|(_, label)| opts_in(cluster, label));
    labelled.map(|(part, _)| part).chain(is_managed.then_some(Part::CatalogOperator)).collect()
}

/// The parts that a Guest's spec asks for.
pub(super) fn of_guest(spec: &GuestSpec) -> Parts {
    let parts = [
        (Part::CatalogOperator, spec.mode == GuestMode::Manage),
        (Part::Packageserver, spec.packages.is_some()),
        (Part::Catalogs, spec.default_catalogs.is_some()),
        (Part::OlmOperator, spec.run_operators),
    ];
    parts.into_iter().filter_map(|(part, is_asked)| is_asked.then_some(part)).collect()
}

/// A merge patch of labels that asks for these parts. With none, the cluster stays a Guest only if it `is_observed`.
pub(super) fn labels(parts: &Parts, is_observed: bool) -> Value {
    let mode = if parts.contains(&Part::CatalogOperator) { MANAGE } else { OBSERVE };
    let mut labels = json!({LABEL: (is_observed || !parts.is_empty()).then_some(mode)});
    for (part, label) in LABELS {
        labels[label] = parts.contains(&part).then_some("true").into();
    }
    labels
}

fn stopped_deployments(cluster: &DynamicObject) -> impl Iterator<Item = &str> {
    let names = cluster.annotations().get(DEBUG_DEPLOYMENTS).map_or("", String::as_str);
    names.split(',').filter(|name| !name.is_empty())
}

/// Whether HyperShift is asked to scale any of a part's Deployments to zero. It ignores a name with a space before it.
pub(super) fn is_stopped(cluster: &DynamicObject, part: Part) -> bool {
    stopped_deployments(cluster).any(|name| part.deployments().iter().any(|own| own == name))
}

/// A merge patch of annotations that stops these parts, or lets them start. Other names in the list stay.
pub(super) fn annotations(cluster: &DynamicObject, parts: &Parts, are_stopped: bool) -> Value {
    let ours: Vec<_> = parts.iter().flat_map(|part| part.deployments()).collect();
    let others =
        stopped_deployments(cluster).filter(|name| !ours.iter().any(|own| own == name.trim()));
    let names: Vec<_> =
        others.chain(ours.iter().map(String::as_str).filter(|_| are_stopped)).collect();
    json!({DEBUG_DEPLOYMENTS: (!names.is_empty()).then(|| names.join(","))})
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    fn cluster(metadata: &Value) -> DynamicObject {
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    }

    #[test]
    fn labels_say_which_parts_are_asked_for_and_seven_sets_can_be_had() {
        let mut possible = Vec::new();
        for bits in 0..16 {
            let all = Part::value_variants().iter().enumerate();
            let parts: Parts =
                all.filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, part)| *part).collect();
            let mut labels = labels(&parts, false);
            labels.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            assert_eq!(asked(&cluster(&json!({"labels": labels}))), parts);
            assert_eq!(labels[LABEL].is_null(), parts.is_empty());
            possible.extend((bits > 0 && check_needs(&parts, "").is_ok()).then(|| named(&parts)));
        }
        let expected = [
            "catalog-operator",
            "packageserver",
            "catalog-operator and packageserver",
            "catalog-operator, packageserver and catalogs",
            "catalog-operator and olm-operator",
            "catalog-operator, packageserver and olm-operator",
            "catalog-operator, packageserver, catalogs and olm-operator",
        ];
        assert_eq!(possible, expected);
    }

    #[test]
    fn the_annotation_keeps_what_others_have_stopped() {
        let before = cluster(
            &json!({"annotations": {DEBUG_DEPLOYMENTS: "other, packageserver,olm-operator"}}),
        );
        let parts = [Part::CatalogOperator, Part::Packageserver].into();
        let [stopped, started] =
            [true, false].map(|stop| annotations(&before, &parts, stop)[DEBUG_DEPLOYMENTS].take());
        assert_eq!(stopped, "other,olm-operator,catalog-operator,packageserver");
        assert_eq!(started, "other,olm-operator");
        assert!(
            is_stopped(&before, Part::OlmOperator) && !is_stopped(&before, Part::Packageserver)
        );
    }
}
