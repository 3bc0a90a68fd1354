//! The annotations by which a Subscription or its OperatorGroup opts into Towline's features.

use std::collections::BTreeMap;

use kube::{Resource, ResourceExt};
use towline_catalog::{Version, VersionFilter};
use towline_kube_types::olm::{
    APPROVE_FIRST_INSTALL_ANNOTATION, CRDS_ANNOTATION, DEPLOYMENTS_ANNOTATION,
    INSTALL_PLANS_ANNOTATION, MANUAL_WHILE_ANNOTATION, ON_DELETE_ANNOTATION, OPERANDS_ANNOTATION,
    OperatorGroup, RECORD_ANNOTATIONS, RECREATE_DEPLOYMENTS_ANNOTATION, ROLLBACK_FROM_ANNOTATION,
    Subscription, TOWLINE_PREFIX, VERSION_ANNOTATION,
};
use towline_resolver::VersionLimit;

use crate::uninstall::Operands;
use crate::view::{annotation, name};

const OF_SUBSCRIPTION: [&str; 10] = [
    VERSION_ANNOTATION,
    INSTALL_PLANS_ANNOTATION,
    APPROVE_FIRST_INSTALL_ANNOTATION,
    DEPLOYMENTS_ANNOTATION,
    RECREATE_DEPLOYMENTS_ANNOTATION,
    ON_DELETE_ANNOTATION,
    OPERANDS_ANNOTATION,
    CRDS_ANNOTATION,
    ROLLBACK_FROM_ANNOTATION,
    MANUAL_WHILE_ANNOTATION,
];
const OF_GROUP: [&str; 1] = [INSTALL_PLANS_ANNOTATION];
const OWN: &str = "the";
const GROUP: &str = "the OperatorGroup's";
const MAX_ROLLED_BACK: usize = 100;

/// What a Subscription opts into.
#[derive(Default)]
pub struct Options {
    /// The range that it is pinned to, and a ban on each version that it was rolled back from.
    pub limits: Vec<VersionLimit>,
    /// The versions to roll back from.
    pub rolled_back: Vec<Version>,
    pub(crate) separate: bool,
    pub(crate) approve_first_install: bool,
    pub(crate) operands: Operands,
    pub(crate) deletes_crds: bool,
}

impl Options {
    /// Reads the annotations. After an error, which is a message for its status, the Subscription must not move.
    pub fn of(group: Option<&OperatorGroup>, subscription: &Subscription) -> Result<Self, String> {
        refuse_unknown(subscription, &OF_SUBSCRIPTION, OWN)?;
        let own = flag(subscription, INSTALL_PLANS_ANNOTATION, ["separate", "shared"], OWN)?;
        let mut of_group = None;
        if let Some(group) = group {
            refuse_unknown(group, &OF_GROUP, GROUP)?;
            of_group = flag(group, INSTALL_PLANS_ANNOTATION, ["separate", "shared"], GROUP)?;
        }
        let first = flag(subscription, APPROVE_FIRST_INSTALL_ANNOTATION, ["true", "false"], OWN)?;
        flag(subscription, RECREATE_DEPLOYMENTS_ANNOTATION, ["true", "false"], OWN)?;
        uninstalls_on_delete(subscription)?;
        let operands =
            [("refuse", Operands::Refuse), ("keep", Operands::Keep), ("delete", Operands::Delete)];
        let operands = choice(subscription, OPERANDS_ANNOTATION, &operands, OWN)?;
        let deletes_crds = flag(subscription, CRDS_ANNOTATION, ["delete-unused", "keep"], OWN)?;

        let given = |key| annotation(subscription, key).filter(|text| !text.is_empty());
        let range = given(VERSION_ANNOTATION).map(str::parse::<VersionFilter>).transpose();
        let range = range
            .map_err(|error| format!("the annotation {VERSION_ANNOTATION} is unusable: {error}"))?;
        let rolled_back = given(ROLLBACK_FROM_ANNOTATION).map_or(Ok(Vec::new()), versions)?;
        let limit = |key, allowed, banned| VersionLimit {
            package: subscription.spec.name.clone(),
            allowed,
            banned,
            source: format!("the annotation {key} of Subscription {}", name(subscription)),
        };
        let pin = range.map(|range| limit(VERSION_ANNOTATION, Some(range), None));
        let ban =
            |version| limit(ROLLBACK_FROM_ANNOTATION, None, Some(VersionFilter::exactly(version)));
        Ok(Self {
            limits: pin.into_iter().chain(rolled_back.iter().map(ban)).collect(),
            rolled_back,
            separate: own.or(of_group).unwrap_or_default(),
            approve_first_install: first.unwrap_or_default(),
            operands: operands.unwrap_or_default(),
            deletes_crds: deletes_crds.unwrap_or_default(),
        })
    }
}

/// Whether deleting a Subscription uninstalls its operator.
pub fn uninstalls_on_delete(subscription: &Subscription) -> Result<bool, String> {
    Ok(flag(subscription, ON_DELETE_ANNOTATION, ["uninstall", "keep"], OWN)?.unwrap_or_default())
}

/// Reads the value of [`ROLLBACK_FROM_ANNOTATION`].
pub(crate) fn versions(text: &str) -> Result<Vec<Version>, String> {
    let unusable = |cause: &dyn std::fmt::Display| {
        format!(
            "the annotation {ROLLBACK_FROM_ANNOTATION} is unusable: {:.300}. List versions with || between them.",
            cause.to_string()
        )
    };
    let named: Vec<_> =
        text.split("||").map(Version::parse_lenient).take(MAX_ROLLED_BACK + 1).collect();
    if named.len() > MAX_ROLLED_BACK {
        return Err(unusable(&format_args!("it names more than {MAX_ROLLED_BACK} versions")));
    }
    named.into_iter().collect::<Result<_, _>>().map_err(|error| unusable(&error))
}

/// Kubernetes accepts an annotation's prefix in any case.
fn ours(map: &BTreeMap<String, String>) -> impl Iterator<Item = (&String, &String)> {
    let is_prefix = |start: &str| start.eq_ignore_ascii_case(TOWLINE_PREFIX);
    map.iter().filter(move |(key, _)| key.get(..TOWLINE_PREFIX.len()).is_some_and(is_prefix))
}

/// Refuses unknown annotations, because ignoring a misspelt pin would allow an upgrade that cannot be undone.
fn refuse_unknown(object: &impl Resource, known: &[&str], whose: &str) -> Result<(), String> {
    let is_unknown = |key: &str| !known.contains(&key) && !RECORD_ANNOTATIONS.contains(&key);
    if let Some((key, _)) = ours(object.annotations()).find(|(key, _)| is_unknown(key)) {
        return Err(format!(
            "{whose} annotation {key} is not one that Towline reads there. Remove it, or correct \
             it to {}.",
            known.join(" or ")
        ));
    }
    match known.iter().find(|&&key| object.labels().contains_key(key)) {
        Some(key) => Err(format!("{whose} label {key} has no effect. Make it an annotation.")),
        None => Ok(()),
    }
}

fn flag(
    object: &impl Resource,
    key: &str,
    [on, off]: [&str; 2],
    whose: &str,
) -> Result<Option<bool>, String> {
    choice(object, key, &[(on, true), (off, false)], whose)
}

fn choice<T: Copy>(
    object: &impl Resource,
    key: &str,
    values: &[(&str, T)],
    whose: &str,
) -> Result<Option<T>, String> {
    let Some(text) = annotation(object, key).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let found = values.iter().find(|(spelling, _)| *spelling == text);
    found.map(|(_, value)| Some(*value)).ok_or_else(|| {
        let spellings: Vec<_> =
            values.iter().map(|(spelling, _)| format!("{spelling:?}")).collect();
        format!("{whose} annotation {key} is {text:.80?}. Set it to {}.", spellings.join(" or "))
    })
}
