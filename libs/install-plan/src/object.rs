//! One object of a plan, and the form in which it is sent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use base64::Engine;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use towline_documents::{Budget, Limits};
use towline_kube_types::olm::{MANAGED_LABEL, PROPERTIES_ANNOTATION, Step};

use crate::kind::{APIEXTENSIONS, CSV, OLM, OWNER_LABELS, group_of};
use crate::{BundleError, Kind, Stage, csv, go_types, items, remove, section, text, update};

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
    /// The plural of a custom resource, and whether it is namespaced, once its CRD has been seen.
    served_as: Option<(String, bool)>,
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

/// The identity in a manifest, which is read without building the rest.
fn header(json: &str) -> Option<Value> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
    let wanted = fields.into_iter().filter(|(key, _)| {
        ["apiVersion", "kind", "metadata"].iter().any(|field| field.eq_ignore_ascii_case(key))
    });
    let parsed =
        wanted.map(|(key, value)| Some((key, serde_json::from_str::<Value>(value.get()).ok()?)));
    let mut header = parsed.collect::<Option<Value>>()?;
    go_types::decode(&mut header, "Header");
    Some(header)
}

impl Object {
    /// Reads the identity of a manifest.
    pub fn parse(file: String, json: &str) -> Result<Self, BundleError> {
        let Some(header) = header(json) else { return Err(BundleError::NotAnObject { file }) };
        let (kind, name) = (text(&header["kind"]), text(&header["metadata"]["name"]));
        if kind.is_empty() {
            return Err(BundleError::Lacks { file, field: "kind" });
        }
        let owners = items(&header["metadata"]["ownerReferences"])
            .iter()
            .filter(|owner| owner["kind"] == CSV);
        Ok(Self {
            kind: kind.to_owned(),
            name: name.to_owned(),
            file,
            generated: false,
            declared_api_version: text(&header["apiVersion"]).to_owned(),
            owners: owners.map(|owner| text(&owner["name"]).to_owned()).collect(),
            lineage: None,
            served_as: None,
            json: json.into(),
        })
    }

    /// Reads the manifest that a step holds. OLM writes the roles and accounts that it generates
    /// with no kind or version, which only the step then has.
    pub fn inline(file: String, step: &Step) -> Result<Self, BundleError> {
        let resource = &step.resource;
        crate::bundle::admit(&Budget::new(Limits::MANIFESTS), &file, &resource.manifest)?;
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
        self.known_kind().and_then(|kind| kind.api_version).unwrap_or(&self.declared_api_version)
    }

    /// The API group that the object is written in; empty for the core group.
    pub fn group(&self) -> &str {
        group_of(self.api_version())
    }

    /// What tells it from the other objects of a plan: its group, its kind and its name.
    pub fn identity(&self) -> [String; 3] {
        [self.group(), &self.kind, &self.name].map(str::to_owned)
    }

    /// The object's kind, unless a bundle may not hold it.
    pub fn known_kind(&self) -> Option<Kind> {
        let mut kind = Kind::of(group_of(&self.declared_api_version), &self.kind)?;
        if let Some((plural, namespaced)) = &self.served_as {
            (kind.plural, kind.namespaced) = (plural.clone().into(), *namespaced);
        }
        Some(kind)
    }

    /// Notes the plural and the scope that a custom resource has in the cluster.
    pub fn serve_as(&mut self, plural: &str, namespaced: bool) {
        self.served_as = Some((plural.to_owned(), namespaced));
    }

    /// The object's kind, if it can be written at all.
    pub fn installable(&self) -> Result<Kind, BundleError> {
        let file = || self.file.clone();
        let kind = self
            .known_kind()
            .ok_or_else(|| BundleError::Unsupported { file: file(), kind: self.kind.clone() })?;
        // The name and the API version become part of a URL, so they must be safe in a path.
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
        if kind.stage == Stage::Crds && api_version != APIEXTENSIONS {
            return Err(BundleError::OldCrd { file: file(), api_version: api_version.to_owned() });
        }
        Ok(kind)
    }

    /// The CSVs whose UIDs the object needs, when its step belongs to `csv`.
    pub fn owners<'a>(&'a self, csv: &'a str) -> BTreeSet<&'a str> {
        let Some(kind) = self.known_kind().filter(|kind| kind.namespaced && !kind.is_create_only())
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

    /// About how much memory the manifest takes once it is parsed.
    pub fn parsed_bytes(&self) -> usize {
        let cost = |byte| match byte {
            b'{' => 640,
            b',' | b'[' => 64,
            _ => 1,
        };
        self.json.bytes().map(cost).sum()
    }

    pub(crate) fn value(&self) -> Result<Value, BundleError> {
        serde_json::from_str(&self.json)
            .map_err(|_| BundleError::NotAnObject { file: self.file.clone() })
    }

    /// The object as it is sent: in the plan's namespace, with OLM's labels and owners, and without what a server sets.
    pub fn desired(&self, at: Placement<'_>) -> Result<Value, BundleError> {
        let kind = self.installable()?;
        let mut object = self.value()?;
        if kind.is_typed() {
            go_types::decode(&mut object, kind.name);
        }
        remove(&mut object, "", "status");
        let declared = section(&mut object, "metadata").take();
        object["apiVersion"] = self.api_version().into();
        object["metadata"] = self.metadata(&kind, &declared, at);

        match kind.name {
            name if !kind.is(name) => {}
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
            "Secret" => {
                fold_string_data(&mut object);
                update::record_bundle_data(&mut object);
            }
            "ConfigMap" => update::record_bundle_data(&mut object),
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
        let Self { kind, name, file, .. } = self;
        match self.known_kind() {
            Some(known) if !known.is(kind) => {
                write!(f, "{kind} {name} of {} ({file})", self.api_version())
            }
            _ => write!(f, "{kind} {name} ({file})"),
        }
    }
}

/// Leaves the manifest out, since it may be a Secret.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Makes one bundle's objects of the same group, kind and name agree, so that none undoes another.
///
/// The last manifest wins, except that a ServiceAccount which only names its owner adds to the bundle's own.
pub fn merge_duplicates(objects: &mut [&mut Object]) {
    let mut merged: HashMap<[String; 3], Object> = HashMap::new();
    for object in objects.iter() {
        let winner = merged.entry(object.identity()).or_insert_with(|| (**object).clone());
        let owners = winner.owners.union(&object.owners).cloned().collect();
        if object.kind != "ServiceAccount" || object.owners.is_empty() {
            winner.clone_from(object);
        }
        winner.owners = owners;
    }
    for object in objects {
        if let Some(winner) = merged.get(&object.identity()) {
            (**object).clone_from(winner);
        }
    }
}

pub(crate) fn label_owner(labels: &mut Value, csv: &str, namespace: &str) {
    for (label, value) in OWNER_LABELS.into_iter().zip([csv, namespace, CSV]) {
        labels[label] = value.into();
    }
}

/// The server tracks no owner for keys sent as `stringData`, so it would never remove one.
fn fold_string_data(secret: &mut Value) {
    let Some(Value::Object(strings)) = remove(secret, "", "stringData") else { return };
    for (key, value) in strings {
        section(secret, "data")[key] = match value {
            Value::String(plain) => base64::engine::general_purpose::STANDARD.encode(plain).into(),
            Value::Null => "".into(),
            // A value that is not a string is left for the server to refuse.
            other => other,
        };
    }
}
