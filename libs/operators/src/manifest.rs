//! An object as it should be, and what it takes to make a live one so.

use kube::core::ObjectMeta;
use serde_json::{Value, json};
use towline_documents::json::{entries, items, list, section, text};
use towline_kube_types::olm::MANAGED_LABEL;

use crate::deployment::SPEC_HASH_LABEL;
use crate::ownership::{self, Holder, OWNER_LABELS, Owners};
use crate::{Component, Csv, Facts, Kind, digest, operator_api};

/// Holds a digest of what an object was made from. While that is unchanged, others' edits to the object last.
const INPUTS_LABEL: &str = "towline.dev/inputs";

/// An object as it should be. It has no `Debug`, because a Secret's holds a key.
#[derive(Clone)]
pub struct Manifest {
    /// Its kind.
    pub kind: Kind,
    /// The object.
    pub object: Value,
    /// Whether it is a binding that all installations of an operator share, each with a subject of its own.
    is_shared: bool,
    /// Whether a live object that OLM wrote is known to work, so that it need only be marked.
    adopts: bool,
}

/// How a live object compares with its [`Manifest`].
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// It needs no write.
    Current,
    /// It needs the [`Manifest::patch`].
    Stale,
    /// It is somebody else's. The text names it and says what to do.
    Taken(String),
}

impl Manifest {
    /// A managed object with these fields. The namespace of a cluster-scoped kind is ignored.
    pub(crate) fn new(kind: Kind, namespace: &str, name: &str, mut object: Value) -> Self {
        *section(&mut object, "metadata") =
            json!({"name": name, "labels": {MANAGED_LABEL: "true"}});
        (object["apiVersion"], object["kind"]) =
            (kind.api_version().into(), kind.to_string().into());
        if kind.is_namespaced() {
            object["metadata"]["namespace"] = namespace.into();
        }
        Self { kind, object, is_shared: false, adopts: false }
    }

    pub(crate) fn label(mut self, key: &str, value: &str) -> Self {
        self.object["metadata"]["labels"][key] = value.into();
        self
    }

    pub(crate) fn labels<'a>(
        self,
        labels: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> Self {
        labels.into_iter().fold(self, |manifest, (key, value)| manifest.label(key, value))
    }

    /// Adds the labels that name an owner.
    pub(crate) fn labelled_for(self, kind: Kind, owner: &ObjectMeta) -> Self {
        let values = [owner.name.as_deref(), owner.namespace.as_deref(), Some(kind.into())];
        let labels = OWNER_LABELS.into_iter().zip(values);
        labels.fold(self, |manifest, (key, value)| manifest.label(key, value.unwrap_or_default()))
    }

    /// Adds an owner reference.
    pub(crate) fn owned_by(mut self, kind: Kind, owner: &ObjectMeta) -> Self {
        self.object["metadata"]["ownerReferences"] = json!([ownership::reference(kind, owner)]);
        self
    }

    /// Adds the labels by which Operators list it, which saves a write of their own.
    pub(crate) fn component_of(self, csv: &Csv) -> Self {
        self.labels(
            csv.metadata.labels.iter().flatten().filter(|(key, _)| operator_api::is_label(key)),
        )
    }

    pub(crate) fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    /// Marks it as written only when it differs from the last manifest, and no longer when the live object does.
    pub(crate) fn following_inputs(self, adopts: bool) -> Self {
        let object = &self.object;
        let inputs =
            digest(&[&object["spec"], &object["webhooks"], &object["metadata"]["annotations"]]);
        Self { adopts, ..self.label(INPUTS_LABEL, &inputs) }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }

    /// Its namespace, which is empty if it is cluster-scoped.
    pub fn home(&self) -> &str {
        text(&self.object["metadata"]["namespace"])
    }

    /// Compares it with the live object of its name.
    pub fn judge(&self, live: &Component, owners: &Owners<'_>) -> Verdict {
        let wanted = Component::of(self.kind, &self.object).facts;
        let has_content = live.facts.include(&wanted);
        let has_same_role = matches!((&live.facts, &wanted), (Facts::Binding { role, .. }, Facts::Binding { role: same, .. }) if role == same);
        let may_join = self.is_shared && has_same_role;
        let is_current = match self.holder(live, owners) {
            Holder::Ours => has_content && self.has_metadata(live, &[]),
            Holder::OtherCsv(_) if may_join => has_content,
            Holder::User if may_join => false,
            Holder::OtherCsv(other) => {
                return Verdict::Taken(format!(
                    "{self} belongs to ClusterServiceVersion {other}; uninstall one of the two operators"
                ));
            }
            Holder::User => {
                return Verdict::Taken(format!(
                    "{self} exists, and no ClusterServiceVersion made it; delete it, or hand it over with the label {MANAGED_LABEL}=true"
                ));
            }
        };
        if is_current { Verdict::Current } else { Verdict::Stale }
    }

    /// The JSON patch for a stale object. It fails if `live` has changed since it was read.
    pub fn patch(&self, live: &Value, owners: &Owners<'_>) -> Value {
        let (summary, ours) = (Component::of(self.kind, live), &self.object["metadata"]);
        let is_adoption = self.adopts
            && summary.label(INPUTS_LABEL).is_none()
            && self.has_metadata(&summary, &[INPUTS_LABEL])
            && summary.facts.include(&Component::of(self.kind, &self.object).facts);
        let stays_theirs = matches!(self.holder(&summary, owners), Holder::OtherCsv(_));
        let is_kept = |key: &str| {
            is_adoption && key == SPEC_HASH_LABEL || stays_theirs && OWNER_LABELS.contains(&key)
        };

        let mut metadata = live["metadata"].clone();
        for map in ["labels", "annotations"] {
            for (key, value) in entries(&ours[map]).filter(|(key, _)| !is_kept(key)) {
                section(&mut metadata, map)[key] = value.clone();
            }
        }
        for owner in items(&ours["ownerReferences"]) {
            let references = list(&mut metadata, "ownerReferences");
            let is_replaced =
                |old: &Value| old["name"] == owner["name"] || owners.includes(text(&old["name"]));
            references.retain(|old| old["kind"] != owner["kind"] || !is_replaced(old));
            references.push(owner.clone());
        }
        let fields = if is_adoption { Vec::new() } else { self.fields(live) };
        let changes = [("/metadata", metadata)].into_iter().chain(fields);
        changes.map(|(path, value)| json!({"op": "add", "path": path, "value": value})).collect()
    }

    /// The fields that a write replaces, by their JSON pointers.
    fn fields(&self, live: &Value) -> Vec<(&'static str, Value)> {
        let ours =
            |path: &'static str| (path, self.object.pointer(path).cloned().unwrap_or_default());
        // Keeps the live members of a list that are not the `same` as one of ours.
        let merged = |path: &'static str, same: fn(&Value, &Value) -> bool| {
            let [live, ours] =
                [live, &self.object].map(|object| object.pointer(path).map_or(&[][..], items));
            let others = live.iter().filter(|old| !ours.iter().any(|new| same(old, new)));
            (path, others.chain(ours).cloned().collect())
        };
        match self.kind {
            Kind::ApiService => vec![ours("/spec/service"), ours("/spec/caBundle")],
            Kind::ClusterRole => vec![ours("/aggregationRule"), ours("/rules")],
            Kind::Role => vec![ours("/rules")],
            Kind::ClusterRoleBinding | Kind::RoleBinding if self.is_shared => {
                vec![ours("/roleRef"), merged("/subjects", Value::eq)]
            }
            Kind::ClusterRoleBinding | Kind::RoleBinding => {
                vec![ours("/roleRef"), ours("/subjects")]
            }
            Kind::MutatingWebhookConfiguration | Kind::ValidatingWebhookConfiguration => {
                vec![ours("/webhooks")]
            }
            Kind::Secret if self.object["data"].is_null() => Vec::new(),
            Kind::Secret => vec![ours("/data")],
            // A bundle often ships the Service too, with further ports.
            Kind::Service => vec![
                ours("/spec/selector"),
                merged("/spec/ports", |old, new| {
                    old["port"] == new["port"] || old["name"] == new["name"]
                }),
            ],
            _ => vec![ours("/spec")],
        }
    }

    fn holder(&self, live: &Component, owners: &Owners<'_>) -> Holder {
        owners.holder(&live.metadata, &self.object["metadata"]["ownerReferences"][0])
    }

    fn has_metadata(&self, live: &Component, ignored: &[&str]) -> bool {
        let (ours, references) = (
            &self.object["metadata"],
            live.metadata.owner_references.as_deref().unwrap_or_default(),
        );
        // An adopted Deployment keeps OLM's hash, and Operators see to their own labels.
        let is_compared = |key: &str| {
            key != SPEC_HASH_LABEL && !operator_api::is_label(key) && !ignored.contains(&key)
        };
        entries(&ours["labels"])
            .all(|(key, value)| !is_compared(key) || live.label(key) == value.as_str())
            && items(&ours["ownerReferences"])
                .iter()
                .all(|owner| references.iter().any(|found| owner["uid"] == found.uid))
    }
}

impl std::fmt::Display for Manifest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let separator = if self.kind.is_namespaced() { "/" } else { "" };
        write!(f, "{} {}{separator}{:.253}", self.kind, self.home(), self.name())
    }
}
