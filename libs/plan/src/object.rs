//! One object of a plan, and the form in which it is sent.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use base64::Engine;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_resources::olm::{MANAGED_LABEL, PROPERTIES_ANNOTATION, Step};

use crate::kind::{CSV, OLM};
use crate::{BundleError, Kind, Stage, csv, items, remove, section, text};

/// A manifest with its identity. It is kept as text, which clones share: a parsed CRD can be ten times the size.
#[derive(Clone)]
pub struct Object {
    /// The manifest's kind, installable or not.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// The bundle's file, or what else the object came from.
    pub file: String,
    /// Whether it was derived from the CSV's permissions and has a name that no other CSV produces.
    pub generated: bool,
    pub(crate) declared_api_version: String,
    pub(crate) owners: BTreeSet<String>,
    /// For a CSV: the `replaces` and the properties that the catalog, not the bundle, decides.
    pub(crate) lineage: Option<(String, String)>,
    json: Arc<str>,
}

/// Where an object goes.
#[derive(Clone, Copy, Debug)]
pub struct Placement<'a> {
    /// The plan's namespace.
    pub namespace: &'a str,
    /// The plan's name.
    pub plan: &'a str,
    /// The CSV that the step belongs to.
    pub csv: &'a str,
    /// The UIDs of live CSVs, by name. An owner that is not here gets no reference.
    pub uids: &'a HashMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    #[serde(default)]
    api_version: Value,
    #[serde(default)]
    kind: Value,
    #[serde(default)]
    metadata: Value,
}

impl Object {
    /// Reads the identity of a manifest.
    pub fn parse(file: String, json: &str) -> Result<Self, BundleError> {
        let header = match serde_json::from_str::<Header>(json) {
            Ok(header) if json.trim_start().starts_with('{') => header,
            _ => return Err(BundleError::NotAnObject { file }),
        };
        let (kind, name) = (text(&header.kind), text(&header.metadata["name"]));
        if kind.is_empty() {
            return Err(BundleError::Lacks { file, field: "kind" });
        }
        let owners =
            items(&header.metadata["ownerReferences"]).iter().filter(|owner| owner["kind"] == CSV);
        Ok(Self {
            kind: kind.to_owned(),
            name: name.to_owned(),
            file,
            generated: false,
            declared_api_version: text(&header.api_version).to_owned(),
            owners: owners.map(|owner| text(&owner["name"]).to_owned()).collect(),
            lineage: None,
            json: json.into(),
        })
    }

    /// Reads the manifest that a step holds. OLM writes the roles and accounts that it generates
    /// with no kind or version, which only the step then has.
    pub fn inline(file: String, step: &Step) -> Result<Self, BundleError> {
        let resource = &step.resource;
        let Ok(Value::Object(mut manifest)) = serde_json::from_str(&resource.manifest) else {
            return Err(BundleError::NotAnObject { file });
        };
        let api_version = format!("{}/{}", resource.group, resource.version);
        let kind = if resource.kind == "BundleSecret" { "Secret" } else { &resource.kind };
        manifest.entry("apiVersion").or_insert(api_version.trim_start_matches('/').into());
        manifest.entry("kind").or_insert(kind.into());
        Self::parse(file, &Value::Object(manifest).to_string())
    }

    /// Whether `step` names this object.
    pub fn is_for(&self, step: &Step) -> bool {
        self.step_kind() == step.resource.kind && self.name == step.resource.name
    }

    pub(crate) fn step_kind(&self) -> &str {
        if self.kind == "Secret" { "BundleSecret" } else { &self.kind }
    }

    /// The API version that the object is written in.
    pub fn api_version(&self) -> &str {
        Kind::named(&self.kind)
            .and_then(|kind| kind.api_version)
            .unwrap_or(&self.declared_api_version)
    }

    /// The object's kind, if it can be written at all.
    pub fn installable(&self) -> Result<&'static Kind, BundleError> {
        let file = || self.file.clone();
        let kind = Kind::named(&self.kind)
            .ok_or_else(|| BundleError::Unsupported { file: file(), kind: self.kind.clone() })?;
        // Both become part of a URL.
        let segment = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(['/', '%']);
        if !segment(&self.name) || self.name.len() > 253 {
            return Err(BundleError::Lacks { file: file(), field: "metadata.name" });
        }
        let api_version = self.api_version();
        let plain =
            api_version.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./-".contains(&byte));
        if !plain || !api_version.splitn(2, '/').all(segment) {
            return Err(BundleError::Lacks { file: file(), field: "apiVersion" });
        }
        if kind.stage == Stage::Crds && api_version != "apiextensions.k8s.io/v1" {
            return Err(BundleError::OldCrd { file: file(), api_version: api_version.to_owned() });
        }
        Ok(kind)
    }

    /// The CSVs whose UIDs the object needs, when its step belongs to `csv`.
    pub fn owners<'a>(&'a self, csv: &'a str) -> BTreeSet<&'a str> {
        let Some(kind) =
            Kind::named(&self.kind).filter(|kind| kind.namespaced && !kind.is_create_only())
        else {
            return BTreeSet::new();
        };
        let own = (kind.is_always_owned() && !csv.is_empty()).then_some(csv);
        self.owners.iter().map(String::as_str).chain(own).collect()
    }

    /// Whether both have the same manifest.
    pub fn same_manifest(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.json, &other.json) || self.json == other.json
    }

    pub(crate) fn value(&self) -> Result<Value, BundleError> {
        serde_json::from_str(&self.json)
            .map_err(|_| BundleError::NotAnObject { file: self.file.clone() })
    }

    /// The object as it is sent: in the plan's namespace, with OLM's labels and owners, and without what a server sets.
    pub fn desired(&self, at: Placement<'_>) -> Result<Value, BundleError> {
        let kind = self.installable()?;
        let mut object = self.value()?;
        remove(&mut object, "", "status");
        let declared = section(&mut object, "metadata").take();
        object["apiVersion"] = self.api_version().into();
        object["metadata"] = self.metadata(kind, &declared, at);

        match kind.name {
            CSV => {
                csv::normalise(&mut object);
                if let Some((replaces, properties)) = &self.lineage {
                    remove(&mut object, "/spec", "replaces");
                    if !replaces.is_empty() {
                        section(&mut object, "spec")["replaces"] = replaces.as_str().into();
                    }
                    if !properties.is_empty() {
                        section(&mut object["metadata"], "annotations")[PROPERTIES_ANNOTATION] =
                            properties.as_str().into();
                    }
                }
            }
            "Subscription" => {
                section(&mut object["metadata"], "annotations")["olm.generated-by"] =
                    at.plan.into();
            }
            "Secret" => fold_string_data(&mut object),
            // The aggregation controller owns the rules.
            "ClusterRole" if object["aggregationRule"].is_object() => {
                drop(remove(&mut object, "", "rules"));
            }
            _ => {}
        }
        Ok(object)
    }

    fn metadata(&self, kind: &Kind, declared: &Value, at: Placement<'_>) -> Value {
        let mut metadata = json!({"name": self.name});
        for key in ["labels", "annotations"] {
            for (name, value) in declared[key].as_object().into_iter().flatten() {
                // YAML's `key:` with nothing after it is an empty string to Go.
                section(&mut metadata, key)[name] =
                    if value.is_null() { "".into() } else { value.clone() };
            }
        }
        if declared["finalizers"].is_array() {
            metadata["finalizers"] = declared["finalizers"].clone();
        }
        let labels = section(&mut metadata, "labels");
        labels[MANAGED_LABEL] = "true".into();
        if kind.namespaced {
            metadata["namespace"] = at.namespace.into();
        } else if kind.is_always_owned() && !at.csv.is_empty() {
            label_owner(labels, at.csv, at.namespace);
        }

        let foreign = items(&declared["ownerReferences"])
            .iter()
            .filter(|owner| owner["kind"] != CSV)
            .cloned();
        let csvs = self.owners(at.csv).into_iter().filter_map(|name| {
            let uid = at.uids.get(name)?;
            Some(json!({
                "apiVersion": OLM, "kind": CSV, "name": name, "uid": uid,
                "controller": false, "blockOwnerDeletion": false,
            }))
        });
        let owners: Vec<Value> = foreign.chain(csvs).collect();
        if !owners.is_empty() {
            metadata["ownerReferences"] = owners.into();
        }
        metadata
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ({})", self.kind, self.name, self.file)
    }
}

/// Leaves the manifest out, since it may be a Secret.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Makes one bundle's objects of the same kind and name agree, so that none undoes another.
///
/// The last manifest wins, except that a ServiceAccount which only names its owner adds to the bundle's own.
pub fn merge_duplicates(objects: &mut [&mut Object]) {
    let mut merged: HashMap<(String, String), Object> = HashMap::new();
    for object in objects.iter() {
        let winner = merged
            .entry((object.kind.clone(), object.name.clone()))
            .or_insert_with(|| (**object).clone());
        let owners = winner.owners.union(&object.owners).cloned().collect();
        if object.kind != "ServiceAccount" || object.owners.is_empty() {
            winner.clone_from(object);
        }
        winner.owners = owners;
    }
    for object in objects {
        if let Some(winner) = merged.get(&(object.kind.clone(), object.name.clone())) {
            (**object).clone_from(winner);
        }
    }
}

pub(crate) fn label_owner(labels: &mut Value, csv: &str, namespace: &str) {
    labels["olm.owner"] = csv.into();
    labels["olm.owner.namespace"] = namespace.into();
    labels["olm.owner.kind"] = CSV.into();
}

/// The server tracks no owner for keys sent as `stringData`, so it would never remove one.
fn fold_string_data(secret: &mut Value) {
    let Some(Value::Object(strings)) = remove(secret, "", "stringData") else { return };
    for (key, value) in strings {
        section(secret, "data")[key] = match value {
            Value::String(plain) => base64::engine::general_purpose::STANDARD.encode(plain).into(),
            Value::Null => "".into(),
            // Not text: the server refuses it.
            other => other,
        };
    }
}
