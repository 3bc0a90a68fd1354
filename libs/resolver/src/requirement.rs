//! What one bundle asks of another. A requirement, however compound, tests a single bundle.

use std::fmt;
use std::time::Instant;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use towline_catalog::property::{self, Label, PackageRequired};
use towline_catalog::{Bundle, Gvk, Package, Property, Range, RangeError, Version};

use crate::cel_rule::{Rule, RuleError};

const MAX_CONSTRAINT_BYTES: usize = 128 << 10;
const MAX_CONSTRAINT_DEPTH: usize = 32;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RequirementError {
    #[error("{0}")]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Range(#[from] RangeError),
    #[error("{0}")]
    Rule(#[from] RuleError),
    #[error("it is longer than {MAX_CONSTRAINT_BYTES} bytes")]
    TooLong,
    #[error("it nests deeper than {MAX_CONSTRAINT_DEPTH}")]
    TooDeep,
    #[error("it has none of gvk, package, cel, all, any and not")]
    Empty,
}

pub(crate) enum Requirement {
    Api(Gvk),
    Package(String, Range),
    Label(Label),
    Cel { rule: Box<Rule>, description: String },
    All(Vec<Requirement>),
    Any(Vec<Requirement>),
    Not(Vec<Requirement>),
}

/// What a requirement may know of a bundle or an installed CSV.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub(crate) package: Option<&'a str>,
    pub(crate) version: Option<&'a Version>,
    pub(crate) properties: &'a [Property],
}

impl<'a> Facts<'a> {
    pub(crate) fn of(package: &'a Package, bundle: &'a Bundle) -> Self {
        let (version, properties) = (bundle.version.as_ref(), &bundle.properties);
        Self { package: Some(&package.name), version, properties }
    }

    pub(crate) fn properties_of(self, kind: &'a str) -> impl Iterator<Item = &'a Property> {
        self.properties.iter().filter(move |property| &*property.kind == kind)
    }

    fn has<T: DeserializeOwned + PartialEq>(self, kind: &'a str, value: &T) -> bool {
        self.properties_of(kind).any(|property| property.parse().is_ok_and(|own: T| own == *value))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Constraint {
    failure_message: Option<String>,
    gvk: Option<ApiConstraint>,
    package: Option<PackageConstraint>,
    all: Option<Compound>,
    any: Option<Compound>,
    not: Option<Compound>,
    cel: Option<CelConstraint>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ApiConstraint {
    group: String,
    version: String,
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct PackageConstraint {
    package_name: String,
    version_range: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Compound {
    constraints: Option<Vec<Constraint>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CelConstraint {
    rule: String,
}

pub(crate) fn is_requirement(property: &Property) -> bool {
    use property::{CONSTRAINT, GVK_REQUIRED, LABEL_REQUIRED, PACKAGE_REQUIRED};
    matches!(&*property.kind, GVK_REQUIRED | PACKAGE_REQUIRED | LABEL_REQUIRED | CONSTRAINT)
}

impl Requirement {
    /// Reads a property for which [`is_requirement`] holds.
    pub(crate) fn parse(source: &Property) -> Result<Self, RequirementError> {
        if source.value.len() > MAX_CONSTRAINT_BYTES {
            return Err(RequirementError::TooLong);
        }
        Ok(match &*source.kind {
            property::GVK_REQUIRED => Self::Api(source.parse()?),
            property::LABEL_REQUIRED => Self::Label(source.parse()?),
            property::PACKAGE_REQUIRED => {
                let PackageRequired { package_name, version_range } = source.parse()?;
                Self::Package(package_name, version_range.parse()?)
            }
            _ => source.parse::<Constraint>()?.convert(1)?,
        })
    }

    pub(crate) fn matches(&self, facts: Facts<'_>, deadline: Instant) -> Result<bool, RuleError> {
        let some = |parts: &[Self], wanted: bool| {
            for part in parts {
                if part.matches(facts, deadline)? == wanted {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        match self {
            Self::Api(api) => Ok(facts.has(property::GVK, api)),
            Self::Label(label) => Ok(facts.has(property::LABEL, label)),
            Self::Package(name, range) => Ok(facts.package == Some(name)
                && facts.version.is_some_and(|version| range.contains(version))),
            Self::Cel { rule, .. } => rule.matches(facts.properties, deadline),
            Self::All(parts) => some(parts, false).map(|failed| !failed),
            Self::Any(parts) => some(parts, true),
            Self::Not(parts) => some(parts, true).map(|matched| !matched),
        }
    }
}

impl Constraint {
    /// Where several kinds are given, the first in this order counts, as in OLM.
    fn convert(self, depth: usize) -> Result<Requirement, RequirementError> {
        if depth > MAX_CONSTRAINT_DEPTH {
            return Err(RequirementError::TooDeep);
        }
        let parts = |compound: Compound| -> Result<Vec<_>, _> {
            let parts = compound.constraints.into_iter().flatten();
            parts.map(|part| part.convert(depth + 1)).collect()
        };
        if let Some(ApiConstraint { group, version, kind }) = self.gvk {
            Ok(Requirement::Api(Gvk { group, kind, version }))
        } else if let Some(package) = self.package {
            Ok(Requirement::Package(package.package_name, package.version_range.parse()?))
        } else if let Some(all) = self.all {
            parts(all).map(Requirement::All)
        } else if let Some(any) = self.any {
            parts(any).map(Requirement::Any)
        } else if let Some(not) = self.not {
            parts(not).map(Requirement::Not)
        } else if let Some(CelConstraint { rule }) = self.cel {
            let description = match self.failure_message.filter(|message| !message.is_empty()) {
                Some(message) => format!("an operator that passes {rule:?} ({message})"),
                None => format!("an operator that passes {rule:?}"),
            };
            Ok(Requirement::Cel { rule: Box::new(Rule::compile(&rule)?), description })
        } else {
            Err(RequirementError::Empty)
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (quantity, parts) = match self {
            Self::Api(api) => return write!(f, "API {api}"),
            Self::Package(name, range) => return write!(f, "package {name} {range}"),
            Self::Label(label) => return write!(f, "label {}", label.label),
            Self::Cel { description, .. } => return f.write_str(description),
            Self::All(parts) => ("all", parts),
            Self::Any(parts) => ("any", parts),
            Self::Not(parts) => ("none", parts),
        };
        let parts: Vec<String> = parts.iter().map(Self::to_string).collect();
        write!(f, "one operator with {quantity} of [{}]", parts.join(", "))
    }
}
