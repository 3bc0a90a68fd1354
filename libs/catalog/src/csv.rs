//! Derives a bundle's catalog entry from its manifests.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use towline_documents::Budget;

use crate::fbc::check_length;
use crate::property::{self, Gvk, PackageVersion};
use crate::{Bundle, Entry, Property, Text, Version};

pub(crate) const CRD_KIND: &str = "CustomResourceDefinition";
/// Limits a bundle's APIs, since each becomes a property that repeats its CRD's group and kind.
const MAX_APIS: usize = 10_000;
/// Kubernetes' limit for a group. Its limits for a version and a kind are lower.
const MAX_API_NAME_BYTES: usize = 253;

/// The catalog data that is derived from a CSV and its CRDs.
pub(crate) struct Derived {
    pub(crate) bundle: Bundle,
    pub(crate) entry: Entry,
    pub(crate) release: String,
    pub(crate) warnings: Vec<String>,
}

/// The items of a list, or none.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A scalar as text, unless it is empty.
pub(crate) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// `declared` holds the properties from metadata files. The result's are sorted and distinct.
pub(crate) fn derive(
    package: &str,
    csv: &Value,
    crds: &[&Value],
    declared: Vec<Property>,
) -> Result<Derived, String> {
    let (spec, annotations) = (&csv["spec"], &csv["metadata"]["annotations"]);
    let name: Text = text(&csv["metadata"]["name"])
        .ok_or("the ClusterServiceVersion has no metadata.name")?
        .into();
    check_length("metadata.name", &name)?;
    if let Some(field) = ["version", "release"].iter().find(|&field| spec[field].is_f64()) {
        return Err(format!("spec.{field} is a number, so 1.10 would mean 1.1: quote it"));
    }
    let version = text(&spec["version"]).ok_or("the ClusterServiceVersion has no spec.version")?;
    let version =
        Version::parse_lenient(&version).map_err(|error| format!("spec.version {error}"))?;
    let release = text(&spec["release"]).unwrap_or_default();
    let mut warnings = Vec::new();

    let mut properties: BTreeSet<Property> = declared.into_iter().collect();
    if let Some(annotation) = text(&annotations["olm.properties"]) {
        let listed = match Budget::new(property::LIMITS).json(&annotation) {
            Ok(Value::Array(listed)) => Ok(listed),
            Ok(_) => Err("it is not a list".to_owned()),
            Err(error @ towline_documents::Error::Limit(..)) => {
                return Err(format!("the annotation olm.properties: {error}"));
            }
            Err(error) => Err(error.to_string()),
        };
        let parsed: Result<Vec<_>, _> =
            listed.and_then(|listed| listed.iter().map(declared_property).collect());
        match parsed {
            Ok(listed) => properties.extend(listed),
            Err(why) => warnings.push(format!("the annotation olm.properties is skipped: {why}")),
        }
    }
    properties.retain(|property| &*property.kind != property::PACKAGE);
    let identity = PackageVersion {
        package_name: package.to_owned(),
        release: release.clone(),
        version: version.to_string(),
    };
    properties.insert(Property::new(property::PACKAGE, &json!(identity)));

    properties.extend(apis(spec, crds)?);

    let entry = Entry {
        name: name.clone(),
        replaces: text(&spec["replaces"]).map(Text::from),
        skips: items(&spec["skips"]).iter().filter_map(text).map(Text::from).collect(),
        skip_range: text(&annotations["olm.skipRange"]).map(Text::from),
    };
    let bundle = Bundle {
        name,
        version: Some(version),
        properties: properties.into_iter().collect(),
        min_kube_version: text(&spec["minKubeVersion"]).map(Text::from),
        ..Bundle::default()
    };
    Ok(Derived { bundle, entry, release, warnings })
}

/// The properties for the APIs that a bundle provides and requires.
fn apis(csv_spec: &Value, crds: &[&Value]) -> Result<Vec<Property>, String> {
    let string = |value: &Value| text(value).unwrap_or_default();
    let mut properties = Vec::new();
    let mut add = |side, group: &str, version: &str, kind: &str| {
        for (part, name) in [("group", group), ("version", version), ("kind", kind)] {
            if name.len() > MAX_API_NAME_BYTES {
                let start = format!("{name:.40}");
                return Err(format!(
                    "the API {part} that begins {start:?} is longer than the limit of {MAX_API_NAME_BYTES} bytes: shorten it"
                ));
            }
        }
        if properties.len() == MAX_APIS {
            return Err(format!(
                "it provides and requires more than the limit of {MAX_APIS} API versions: remove some"
            ));
        }
        let api = Gvk { group: group.into(), version: version.into(), kind: kind.into() };
        properties.push(Property::new(side, &json!(api)));
        Ok(())
    };
    for spec in crds.iter().map(|crd| &crd["spec"]) {
        let (group, kind) = (string(&spec["group"]), string(&spec["names"]["kind"]));
        let versions = items(&spec["versions"]).iter().map(|version| &version["name"]);
        for version in versions.chain([&spec["version"]]).filter_map(text) {
            add(property::GVK, &group, &version, &kind)?;
        }
    }
    for crd in items(&csv_spec["customresourcedefinitions"]["required"]) {
        let name = string(&crd["name"]);
        let (_, group) = name
            .split_once('.')
            .ok_or(format!("the required CRD {name:?} is not named <plural>.<group>"))?;
        add(property::GVK_REQUIRED, group, &string(&crd["version"]), &string(&crd["kind"]))?;
    }
    for (key, side) in [("owned", property::GVK), ("required", property::GVK_REQUIRED)] {
        for service in items(&csv_spec["apiservicedefinitions"][key]) {
            let [group, version, kind] =
                ["group", "version", "kind"].map(|key| string(&service[key]));
            add(side, &group, &version, &kind)?;
        }
    }
    Ok(properties)
}

/// The names of the CRDs that a CSV owns.
pub(crate) fn owned_crds(csv: &Value) -> BTreeSet<String> {
    items(&csv["spec"]["customresourcedefinitions"]["owned"])
        .iter()
        .filter_map(|crd| text(&crd["name"]))
        .collect()
}

/// Reads and validates an item of a `properties` list.
pub(crate) fn declared_property(item: &Value) -> Result<Property, String> {
    let kind = text(&item["type"]).ok_or("a property has no \"type\"")?;
    if [property::BUNDLE_OBJECT, property::CSV_METADATA].contains(&&*kind) {
        return Err(format!("{kind} properties come from the manifests, and cannot be declared"));
    }
    let property = Property::new(&kind, &item["value"]);
    let invalid = |error| format!("a {kind} property is malformed: {error}");
    Ok(match &*kind {
        property::GVK | property::GVK_REQUIRED => {
            Property::new(&kind, &json!(property.parse::<Gvk>().map_err(invalid)?))
        }
        property::PACKAGE_REQUIRED => {
            property.parse::<property::PackageRequired>().map(|_| property).map_err(invalid)?
        }
        _ => property,
    })
}
