//! Bundle properties, and the types that OLM gives a meaning.

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use serde_json::{Value, json};
use towline_documents::Limits;

use crate::Text;

/// The bundle's package and version: [`PackageVersion`].
pub const PACKAGE: &str = "olm.package";
/// A package that the bundle needs: [`PackageRequired`].
pub const PACKAGE_REQUIRED: &str = "olm.package.required";
/// An API that the bundle provides: [`Gvk`].
pub const GVK: &str = "olm.gvk";
/// An API that the bundle needs: [`Gvk`].
pub const GVK_REQUIRED: &str = "olm.gvk.required";
/// A label that the bundle offers: [`Label`].
pub const LABEL: &str = "olm.label";
/// A label that the bundle needs: [`Label`].
pub const LABEL_REQUIRED: &str = "olm.label.required";
/// A test that some installed bundle must pass.
pub const CONSTRAINT: &str = "olm.constraint";
/// Forbids installing the bundle.
pub const DEPRECATED: &str = "olm.deprecated";
/// The newest minor release of OpenShift that the bundle supports.
pub const MAX_OPENSHIFT_VERSION: &str = "olm.maxOpenShiftVersion";
/// One inline manifest. Never in a graph.
pub const BUNDLE_OBJECT: &str = "olm.bundle.object";
/// What a console shows of the CSV. Never in a graph.
pub const CSV_METADATA: &str = "olm.csv.metadata";

/// A typed fact about a bundle.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Property {
    /// The property's type, such as [`GVK`].
    #[serde(rename = "type")]
    pub kind: Text,
    /// JSON text. A catalog server may have sent anything here.
    pub value: Text,
}

impl Property {
    /// A property whose value is compact JSON with sorted keys.
    pub fn new(kind: &str, value: &Value) -> Self {
        let mut value = value.clone();
        value.sort_all_objects();
        Self { kind: kind.into(), value: value.to_string().into() }
    }

    /// Converts an item of a bundle's `dependencies` to a property, or `None` if it is no requirement.
    pub fn from_dependency(kind: &str, value: &Value) -> serde_json::Result<Option<Self>> {
        Ok(Some(match kind {
            GVK => Self::new(GVK_REQUIRED, &json!(Gvk::deserialize(value)?)),
            PACKAGE => {
                let PackageVersion { package_name, version, .. } = Deserialize::deserialize(value)?;
                let required = PackageRequired { package_name, version_range: version };
                Self::new(PACKAGE_REQUIRED, &json!(required))
            }
            LABEL => Self::new(LABEL_REQUIRED, value),
            CONSTRAINT => Self::new(CONSTRAINT, value),
            _ => return Ok(None),
        }))
    }

    /// Decodes the value.
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.value)
    }
}

/// The limits for all properties of one bundle. They are low because properties are parsed and
/// copied for the catalog, for CEL rules and for an annotation.
pub const LIMITS: Limits = Limits::small(32);

/// An API's group, version and kind.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Gvk {
    /// Empty for the core group.
    pub group: String,
    /// Such as `EtcdCluster`.
    pub kind: String,
    /// Such as `v1beta2`.
    pub version: String,
}

impl fmt::Display for Gvk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.group, self.version, self.kind)
    }
}

/// The value of [`PACKAGE`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageVersion {
    /// The bundle's package.
    pub package_name: String,
    /// Tells apart rebuilds of one version. It plays no part in resolution.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub release: String,
    /// The bundle's version.
    pub version: String,
}

/// The value of [`PACKAGE_REQUIRED`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageRequired {
    /// The package needed.
    pub package_name: String,
    /// Its acceptable versions, as a [`Range`](crate::Range).
    pub version_range: String,
}

/// The value of [`LABEL`] and [`LABEL_REQUIRED`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Label {
    /// Any text.
    pub label: String,
}
