//! Reads what a PackageManifest shows of the ClusterServiceVersion at the head of a channel.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use serde_json::Value;
use towline_catalog::Version;
use towline_documents::json::{entries, items, remove, text};
use towline_documents::{Budget, Limits};
use towline_kube_types::package_manifest::CsvDescription;

/// The limits on one parsed CSV.
const LIMITS: Limits = Limits::small(64);
/// The fields of a CSV's spec that are read. packageserver matches them in any case.
const FIELDS: [&str; 16] = [
    "apiservicedefinitions",
    "customresourcedefinitions",
    "description",
    "displayName",
    "icon",
    "install",
    "installModes",
    "keywords",
    "links",
    "maintainers",
    "maturity",
    "minKubeVersion",
    "nativeApis",
    "provider",
    "relatedImages",
    "version",
];

/// The ClusterServiceVersion at the head of a channel.
#[derive(Debug)]
pub struct Head {
    pub(crate) name: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) description: CsvDescription,
    pub(crate) icon: Option<Icon>,
    /// The size of its JSON, less the icon.
    pub(crate) bytes: usize,
}

#[derive(Debug)]
pub(crate) struct Icon {
    pub(crate) media_type: String,
    pub(crate) data: Vec<u8>,
}

impl Head {
    /// Reads a CSV from JSON. The error names the field that is wrong.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        if json.is_empty() {
            return Err(
                "the catalog has neither its ClusterServiceVersion nor olm.csv.metadata".into()
            );
        }
        let json = str::from_utf8(json).map_err(|error| error.to_string())?;
        let mut csv = Budget::new(LIMITS).json(json).map_err(|error| error.to_string())?;
        remove_nulls(&mut csv);
        let Some(Value::Object(spec)) = csv.get_mut("spec").map(Value::take) else {
            return Err("its ClusterServiceVersion has no spec".into());
        };
        let known = |(key, value): (String, Value)| {
            Some((*FIELDS.iter().find(|field| field.eq_ignore_ascii_case(&key))?, value))
        };
        let mut spec: Value = spec.into_iter().filter_map(known).collect();
        let (related_images, icon) = (images(&spec), icon(&spec["icon"][0]));
        remove(&mut spec, "", "relatedImages");
        let mut description: CsvDescription =
            serde_path_to_error::deserialize(spec).map_err(|error| {
                format!("spec.{}: {:.200}", error.path(), error.inner().to_string())
            })?;
        let version = Version::parse_lenient(&description.version);
        description.version =
            version.map_or_else(|_| "0.0.0".into(), |version| version.to_string());
        description.annotations = strings(&csv["metadata"]["annotations"]);
        description.related_images = related_images;
        let crds = &mut description.customresourcedefinitions;
        for crd in crds.owned.iter_mut().chain(&mut crds.required) {
            crd.group.clear();
        }
        let (name, labels) = (text(&csv["metadata"]["name"]), strings(&csv["metadata"]["labels"]));
        let bytes =
            json.len().saturating_sub(icon.as_ref().map_or(0, |icon| icon.data.len() * 4 / 3));
        Ok(Self { name: name.to_owned(), labels, description, icon, bytes })
    }
}

/// Go reads a null as if the field were absent.
fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(remove_nulls);
        }
        _ => {}
    }
}

/// Labels or annotations. Published bundles have values such as `certified: false` without quotes.
fn strings(map: &Value) -> BTreeMap<String, String> {
    let string = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    entries(map).map(|(key, value)| (key.clone(), string(value))).collect()
}

/// The related images, and those of the Deployments.
fn images(spec: &Value) -> Vec<String> {
    let containers = items(&spec["install"]["spec"]["deployments"]).iter().flat_map(|deployment| {
        let pod = &deployment["spec"]["template"]["spec"];
        items(&pod["containers"]).iter().chain(items(&pod["initContainers"]))
    });
    let images = containers.chain(items(&spec["relatedImages"])).map(|entry| text(&entry["image"]));
    let images: BTreeSet<_> = images.filter(|image| !image.is_empty()).collect();
    images.into_iter().map(str::to_owned).collect()
}

fn icon(icon: &Value) -> Option<Icon> {
    let field = |name: &str| {
        entries(icon).find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| text(value))
    };
    // YAML often folds the data over several lines.
    let encoded: String = field("base64data")?.split_whitespace().collect();
    let data = STANDARD_PAD_INDIFFERENT.decode(encoded).ok().filter(|data| !data.is_empty())?;
    Some(Icon { media_type: field("mediatype").unwrap_or_default().trim().to_owned(), data })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(csv: &Value) -> Result<Head, String> {
        Head::parse(csv.to_string().as_bytes())
    }

    #[test]
    fn a_sloppy_csv_is_read() {
        let pod = json!({"containers": [{"image": "b"}], "initContainers": [{"image": "a"}]});
        let head = parse(&json!({
            "metadata": {"name": "a.v1", "annotations": {"certified": false, "none": null}},
            "spec": {
                "Version": "v1.2", "keywords": null, "links": [null], "annotations": 7,
                "nativeAPIs": [{"version": "v1", "kind": "Pod"}],
                "icon": [{"base64data": "aG\n k", "mediaType": "image/png"}],
                "relatedImages": [{"image": "b"}, {"image": "c"}, {"name": "blank"}],
                "install": {"spec": {"deployments": [{"spec": {"template": {"spec": pod}}}]}},
            },
        }))
        .unwrap();
        let expected = json!({
            "version": "1.2.0", "provider": {}, "annotations": {"certified": "false"},
            "customresourcedefinitions": {}, "apiservicedefinitions": {}, "relatedImages": ["a", "b", "c"],
            "nativeApis": [{"group": "", "version": "v1", "kind": "Pod"}],
        });
        assert_eq!(json!(head.description), expected);
        let icon = head.icon.unwrap();
        assert_eq!((&*icon.media_type, &*icon.data), ("image/png", &b"hi"[..]));
    }

    #[test]
    fn a_malformed_csv_names_its_fault() {
        for (csv, words) in [
            (json!({"spec": {"keywords": "one"}}), "spec.keywords: invalid type"),
            (json!({"spec": []}), "no spec"),
            (json!([]), "no spec"),
            (json!(null), "no spec"),
        ] {
            let error = parse(&csv).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
        assert!(Head::parse(b"").unwrap_err().contains("olm.csv.metadata"));
        assert!(Head::parse(&b"[".repeat(100_000)).is_err());
    }
}
