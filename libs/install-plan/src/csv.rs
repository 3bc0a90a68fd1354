//! What a plan needs to know of a CSV, and the defaults that OLM fills in when it decodes one.

use std::cmp::Ordering;

use semver::Version;
use serde_json::{Value, json};
use towline_catalog::property;
use towline_documents::Budget;
use towline_kube_types::olm::PROPERTIES_ANNOTATION;

use crate::{items, text};

/// The parts of a CSV that decide whether, and how, its plan runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CsvFacts {
    /// Its name.
    pub name: String,
    /// Its package; empty if unknown.
    pub package: String,
    /// Its version.
    pub version: String,
    /// The CSV that it retires.
    pub replaces: String,
    /// The CSVs that may upgrade straight to it.
    pub skips: Vec<String>,
    /// The oldest Kubernetes that it runs on.
    pub min_kube_version: String,
    /// The CRD versions that it owns or requires, each as the CRD's name and the version.
    pub apis: Vec<(String, String)>,
    /// The CRDs for which olm-operator will set up its conversion webhook.
    pub converted_crds: Vec<String>,
}

impl CsvFacts {
    /// Reads a CSV. What it lacks is left empty.
    pub fn of(csv: &Value) -> Self {
        let spec = &csv["spec"];
        let annotation = text(&csv["metadata"]["annotations"][PROPERTIES_ANNOTATION]);
        let properties = Budget::new(property::LIMITS).json(annotation).unwrap_or_default();
        let package = items(&properties["properties"])
            .iter()
            .find(|property| property["type"] == "olm.package");
        let apis = ["owned", "required"]
            .into_iter()
            .flat_map(|list| items(&spec["customresourcedefinitions"][list]));
        let webhooks = items(&spec["webhookdefinitions"])
            .iter()
            .filter(|hook| hook["type"] == "ConversionWebhook");
        Self {
            name: text(&csv["metadata"]["name"]).into(),
            package: package.map_or("", |package| text(&package["value"]["packageName"])).into(),
            version: text(&spec["version"]).into(),
            replaces: text(&spec["replaces"]).into(),
            skips: items(&spec["skips"]).iter().map(|skipped| text(skipped).into()).collect(),
            min_kube_version: text(&spec["minKubeVersion"]).into(),
            apis: apis
                .map(|api| (text(&api["name"]).into(), text(&api["version"]).into()))
                .collect(),
            converted_crds: webhooks
                .flat_map(|hook| items(&hook["conversionCRDs"]))
                .map(|crd| text(crd).into())
                .collect(),
        }
    }

    /// Whether a server of this `gitVersion` is too old. A version that does not parse is left to olm-operator.
    pub fn needs_newer_than(&self, server: &str) -> bool {
        // Vendors add suffixes such as `-gke.1`, which are not pre-releases.
        let release = |version: &str| lenient(version.split(['-', '+']).next()?);
        release(&self.min_kube_version)
            .zip(release(server))
            .is_some_and(|(needed, server)| needed > server)
    }

    /// Orders by version alone. A version that does not parse is equal to any.
    pub(crate) fn compare_version(&self, other: &Self) -> Ordering {
        let versions = lenient(&self.version).zip(lenient(&other.version));
        versions.map_or(Ordering::Equal, |(ours, theirs)| ours.cmp_precedence(&theirs))
    }

    /// The CSV's package, or the start of its name if the package is unknown.
    pub(crate) fn operator(&self) -> &str {
        if self.package.is_empty() { self.stem() } else { &self.package }
    }

    /// The name up to its first dot. CSVs are named `<operator>.v<version>` by convention.
    pub(crate) fn stem(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }
}

fn lenient(version: &str) -> Option<Version> {
    let version = version.trim().trim_start_matches('v');
    Version::parse(version).or_else(|_| Version::parse(&format!("{version}.0"))).ok()
}

/// Makes a CSV acceptable wherever OLM's would be.
///
/// OLM passes a CSV through Go structs. Besides what [`crate::go_types`] does, that writes out required strings that
/// the author left out, and turns fractional quantities into text. Published bundles rely on both.
pub(crate) fn normalise(csv: &mut Value) {
    let Some(spec) = csv.get_mut("spec") else { return };
    for list in ["permissions", "clusterPermissions"] {
        visit(spec, &["install", "spec", list, "*", "rules", "*"], &mut |rule| {
            for strings in rule.as_object_mut().into_iter().flat_map(|rule| rule.values_mut()) {
                visit(strings, &["*"], &mut |item| {
                    *item = if item.is_null() { json!("") } else { item.take() }
                });
            }
        });
    }

    let mut require = |path: &[&str], keys: &[&str], zero: Value| {
        visit(spec, path, &mut |holder| {
            let Some(holder) = holder.as_object_mut() else { return };
            for &key in keys {
                if holder.get(key).is_none_or(Value::is_null) {
                    holder.insert(key.into(), zero.clone());
                }
            }
        });
    };
    require(&[], &["displayName"], json!(""));
    require(&["cleanup"], &["enabled"], json!(false));
    require(&["icon", "*"], &["base64data", "mediatype"], json!(""));
    require(&["installModes", "*"], &["supported"], json!(false));
    require(&["nativeAPIs", "*"], &["group", "kind", "version"], json!(""));
    require(&["relatedImages", "*"], &["name", "image"], json!(""));
    require(&["webhookdefinitions", "*"], &["generateName"], json!(""));
    for list in ["owned", "required"] {
        require(&["apiservicedefinitions", list, "*"], &["group"], json!(""));
        for apis in ["customresourcedefinitions", "apiservicedefinitions"] {
            require(&[apis, list, "*"], &["name", "kind", "version"], json!(""));
            require(&[apis, list, "*", "resources", "*"], &["name", "kind", "version"], json!(""));
            for descriptors in ["specDescriptors", "statusDescriptors", "actionDescriptors"] {
                require(&[apis, list, "*", descriptors, "*"], &["path"], json!(""));
            }
        }
    }

    for containers in ["containers", "initContainers"] {
        let path = [
            "install",
            "spec",
            "deployments",
            "*",
            "spec",
            "template",
            "spec",
            containers,
            "*",
            "resources",
        ];
        visit(spec, &path, &mut |resources| {
            let bounds =
                resources.as_object_mut().into_iter().flat_map(|resources| resources.values_mut());
            for quantity in
                bounds.filter_map(Value::as_object_mut).flat_map(|bound| bound.values_mut())
            {
                if quantity.is_f64() {
                    *quantity = quantity.to_string().into();
                }
            }
        });
    }
}

/// Calls `visitor` on every value at `path`, in which `*` stands for the members of an array.
fn visit(value: &mut Value, path: &[&str], visitor: &mut dyn FnMut(&mut Value)) {
    match path.split_first() {
        None => visitor(value),
        Some((&"*", rest)) => {
            value.as_array_mut().into_iter().flatten().for_each(|item| visit(item, rest, visitor));
        }
        Some((key, rest)) => {
            value.get_mut(key).into_iter().for_each(|child| visit(child, rest, visitor));
        }
    }
}
