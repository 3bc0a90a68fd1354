//! A FleetSubscription's spec, checked.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use towline_kube_types::olm::RECORD_ANNOTATIONS;
use towline_kube_types::v1alpha1::{FleetOverride, FleetSubscription, FleetSubscriptionSpec};
use towline_upgrade_policy::{Limits, SpecError, parse_duration};

use crate::Desired;

/// The name becomes the value of a label.
const MAX_NAME: usize = 63;
const DEFAULT_PERCENT: usize = 10;
const DEFAULT_TIMEOUT_MINUTES: i64 = 15;

/// A parsed FleetSubscription. One with a mistake writes nothing, and keeps what it has.
#[derive(Debug)]
pub struct Template {
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// The generation of its spec.
    pub generation: i64,
    /// Its first mistake.
    pub error: Option<SpecError>,
    pub(crate) spec: FleetSubscriptionSpec,
    pub(crate) limits: Limits,
    pub(crate) timeout: SignedDuration,
    /// `None` if it does not parse, and then it selects every guest.
    selector: Option<Selector>,
}

impl Template {
    /// Reads a FleetSubscription.
    pub fn new(object: &FleetSubscription) -> Self {
        let mut template = Self {
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            error: None,
            spec: object.spec.clone(),
            limits: Limits::default(),
            timeout: SignedDuration::ZERO,
            selector: None,
        };
        template.error = template.parse().err();
        template
    }

    /// Whether it applies to a guest with these labels.
    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(labels))
    }

    /// Whether it is about this package in this namespace.
    pub fn is_for(&self, namespace: &str, package: &str) -> bool {
        self.spec.namespace.name == namespace && self.spec.subscription.spec.name == package
    }

    /// What it declares for a guest with these labels, whose global catalogs are in `global`.
    pub fn desired(&self, labels: &BTreeMap<String, String>, global: &str) -> Desired {
        let selects = |own: &&FleetOverride| {
            Selector::try_from(own.guest_selector.clone())
                .is_ok_and(|selector| selector.matches(labels))
        };
        Desired::new(Some(&self.name), &self.spec, self.spec.overrides.iter().find(selects), global)
    }

    fn parse(&mut self) -> Result<(), SpecError> {
        let spec = &self.spec;
        let selector = Selector::try_from(spec.guest_selector.clone());
        self.selector = Some(selector.map_err(|error| SpecError::new("guestSelector", error.0))?);
        self.limits = spec
            .rollout
            .as_ref()
            .map_or(Ok(Limits::default()), Limits::new)?
            .or_percent(DEFAULT_PERCENT);
        self.timeout = parse_duration("timeout", spec.timeout.as_ref(), DEFAULT_TIMEOUT_MINUTES)?;
        if self.timeout.is_zero() {
            return Err(SpecError::new(
                "timeout",
                "no change succeeds in no time; leave it out for 15m",
            ));
        }
        if self.name.len() > MAX_NAME {
            return Err(SpecError::at(
                "metadata.name",
                format!("it is longer than {MAX_NAME} characters, which no label can hold"),
            ));
        }
        self.check("", None)?;
        for (place, own) in spec.overrides.iter().enumerate() {
            let prefix = format!("overrides[{place}].");
            Selector::try_from(own.guest_selector.clone())
                .map_err(|error| SpecError::new(format!("{prefix}guestSelector"), error.0))?;
            self.check(&prefix, Some(own))?;
        }
        Ok(())
    }

    fn check(&self, prefix: &str, own: Option<&FleetOverride>) -> Result<(), SpecError> {
        let desired = Desired::new(Some(&self.name), &self.spec, own, "");
        let record = RECORD_ANNOTATIONS
            .into_iter()
            .find(|key| !desired.subscription["annotations"][key].is_null());
        let (field, cause) = if desired.package.is_empty() {
            ("subscription.spec.name", "it must name the package".to_owned())
        } else if desired.subscription["spec"]["name"] != desired.package {
            ("subscription.spec.name", "an override cannot change the package".to_owned())
        } else if desired
            .catalog
            .as_ref()
            .is_some_and(|catalog| !catalog["name"].is_string() || !catalog["spec"].is_object())
        {
            ("catalogSource", "it needs a name and a spec".to_owned())
        } else if !desired.subscription["spec"]["source"].is_string() {
            (
                "subscription.spec.source",
                "name a CatalogSource, or give spec.catalogSource".to_owned(),
            )
        } else if let Some(key) = record {
            ("subscription.annotations", format!("{key} is Towline's own record; remove it"))
        } else {
            return Ok(());
        };
        Err(SpecError::new(format!("{prefix}{field}"), cause))
    }
}
