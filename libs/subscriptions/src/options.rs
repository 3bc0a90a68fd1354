//! The annotations by which a Subscription or its OperatorGroup opts into Towline's features.

use std::collections::BTreeMap;

use kube::{Resource, ResourceExt};
use towline_catalog::VersionFilter;
use towline_kube_types::olm::{
    APPROVE_FIRST_INSTALL_ANNOTATION, DEPLOYMENTS_ANNOTATION, INSTALL_PLANS_ANNOTATION,
    OperatorGroup, RECREATE_DEPLOYMENTS_ANNOTATION, Subscription, TOWLINE_PREFIX,
    VERSION_ANNOTATION,
};
use towline_resolver::VersionLimit;

use crate::view::{annotation, name};

const OF_SUBSCRIPTION: [&str; 5] = [
    VERSION_ANNOTATION,
    INSTALL_PLANS_ANNOTATION,
    APPROVE_FIRST_INSTALL_ANNOTATION,
    DEPLOYMENTS_ANNOTATION,
    RECREATE_DEPLOYMENTS_ANNOTATION,
];
const OF_GROUP: [&str; 1] = [INSTALL_PLANS_ANNOTATION];

/// What a Subscription opts into.
#[derive(Default)]
pub struct Options {
    /// The range that it is pinned to.
    pub limit: Option<VersionLimit>,
    pub(crate) separate: bool,
    pub(crate) approve_first_install: bool,
}

impl Options {
    /// Reads the annotations. After an error, which is a message for its status, the Subscription must not move.
    pub fn of(group: Option<&OperatorGroup>, subscription: &Subscription) -> Result<Self, String> {
        const OWN: &str = "the";
        const GROUP: &str = "the OperatorGroup's";
        refuse_unknown(subscription, &OF_SUBSCRIPTION, OWN)?;
        let own = flag(subscription, INSTALL_PLANS_ANNOTATION, ["separate", "shared"], OWN)?;
        let mut of_group = None;
        if let Some(group) = group {
            refuse_unknown(group, &OF_GROUP, GROUP)?;
            of_group = flag(group, INSTALL_PLANS_ANNOTATION, ["separate", "shared"], GROUP)?;
        }
        let first = flag(subscription, APPROVE_FIRST_INSTALL_ANNOTATION, ["true", "false"], OWN)?;
        flag(subscription, RECREATE_DEPLOYMENTS_ANNOTATION, ["true", "false"], OWN)?;

        let range = annotation(subscription, VERSION_ANNOTATION).filter(|text| !text.is_empty());
        let range = range.map(str::parse::<VersionFilter>).transpose();
        let range = range
            .map_err(|error| format!("the annotation {VERSION_ANNOTATION} is unusable: {error}"))?;
        let limit = range.map(|range| VersionLimit {
            package: subscription.spec.name.clone(),
            allowed: Some(range),
            banned: None,
            source: format!(
                "the annotation {VERSION_ANNOTATION} of Subscription {}",
                name(subscription)
            ),
        });
        Ok(Self {
            limit,
            separate: own.or(of_group).unwrap_or_default(),
            approve_first_install: first.unwrap_or_default(),
        })
    }
}

/// Kubernetes accepts an annotation's prefix in any case.
fn ours(map: &BTreeMap<String, String>) -> impl Iterator<Item = (&String, &String)> {
    let is_prefix = |start: &str| start.eq_ignore_ascii_case(TOWLINE_PREFIX);
    map.iter().filter(move |(key, _)| key.get(..TOWLINE_PREFIX.len()).is_some_and(is_prefix))
}

/// Refuses unknown annotations, because ignoring a misspelt pin would allow an upgrade that cannot be undone.
fn refuse_unknown(object: &impl Resource, known: &[&str], whose: &str) -> Result<(), String> {
    if let Some((key, _)) = ours(object.annotations()).find(|(key, _)| !known.contains(&&***key)) {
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
    match annotation(object, key) {
        None | Some("") => Ok(None),
        Some(value) if value == on || value == off => Ok(Some(value == on)),
        Some(value) => {
            Err(format!("{whose} annotation {key} is {value:.80?}. Set it to {on:?} or {off:?}."))
        }
    }
}
