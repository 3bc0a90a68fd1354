//! Whose an object is. OLM marks that with an owner reference, with three labels, or with both.

use kube::core::ObjectMeta;
use serde_json::{Value, json};
pub use towline_install_plan::OWNER_LABELS;
use towline_kube_types::olm::MANAGED_LABEL;

use crate::component::value_of;
use crate::{Chain, Kind};

/// Whether a CSV exists, given its namespace and name.
pub type Exists<'a> = &'a (dyn Fn(&str, &str) -> bool + Sync);

/// The CSVs for which objects are written.
pub struct Owners<'a> {
    namespace: &'a str,
    /// A CSV and its predecessors, whose objects it takes over.
    names: Vec<&'a str>,
    exists: Exists<'a>,
}

/// Whose a live object is.
#[derive(Debug, PartialEq)]
pub(crate) enum Holder {
    /// It is the chain's, or was left behind by a CSV that is gone.
    Ours,
    /// It belongs to this CSV, which exists.
    OtherCsv(String),
    /// Neither OLM nor Towline made it.
    User,
}

impl<'a> Owners<'a> {
    /// For objects that belong to no CSV. Whatever does belong to one is left alone.
    pub const NO_CSV: Self = Self { namespace: "", names: Vec::new(), exists: &|_, _| true };

    /// For the objects of a chain's CSV, or of its copy in `namespace`.
    pub fn new(chain: &'a Chain, namespace: &'a str, exists: Exists<'a>) -> Self {
        let names = [&chain.csv].into_iter().chain(&chain.predecessors).map(|csv| csv.name());
        Self { namespace, names: names.collect(), exists }
    }

    pub(crate) fn includes(&self, name: &str) -> bool {
        self.names.contains(&name)
    }

    /// `wanted` is the owner reference that the object is meant to have, or null.
    pub(crate) fn holder(&self, live: &ObjectMeta, wanted: &Value) -> Holder {
        let csvs = owning_csvs(live);
        if csvs.iter().any(|&(namespace, name)| namespace == self.namespace && self.includes(name))
        {
            return Holder::Ours;
        }
        if let Some((namespace, name)) =
            csvs.iter().find(|(namespace, name)| (self.exists)(namespace, name))
        {
            return Holder::OtherCsv(format!("{namespace}/{name}"));
        }
        // A restore from a backup drops owner references, and keeps labels.
        let is_managed = value_of(live.labels.as_ref(), MANAGED_LABEL).is_some();
        let has_other_owner = live
            .owner_references
            .iter()
            .flatten()
            .any(|owner| wanted["kind"] != owner.kind || wanted["name"] != owner.name);
        if !csvs.is_empty() || is_managed && !has_other_owner { Holder::Ours } else { Holder::User }
    }
}

/// The namespace and name of the owner of this kind that an object's labels give.
pub fn labelled_owner(object: &ObjectMeta, kind: Kind) -> Option<(&str, &str)> {
    let [name, namespace, found] = OWNER_LABELS.map(|key| value_of(object.labels.as_ref(), key));
    namespace.zip(name).filter(|_| found == Some(kind.into()))
}

/// The namespace and name of each CSV that owns an object, by reference or by label.
pub fn owning_csvs(object: &ObjectMeta) -> Vec<(&str, &str)> {
    let kind = Kind::ClusterServiceVersion;
    let references =
        object.owner_references.iter().flatten().filter(|owner| owner.kind == <&str>::from(kind));
    let namespace = object.namespace.as_deref().unwrap_or_default();
    references
        .map(|owner| (namespace, owner.name.as_str()))
        .chain(labelled_owner(object, kind))
        .collect()
}

/// Whether an object has an owner reference to this very owner.
pub fn is_owned_by(object: &ObjectMeta, owner: &ObjectMeta) -> bool {
    object
        .owner_references
        .iter()
        .flatten()
        .any(|reference| Some(&reference.uid) == owner.uid.as_ref())
}

/// An owner reference as OLM writes it, which neither controls nor blocks.
pub(crate) fn reference(kind: Kind, owner: &ObjectMeta) -> Value {
    // OLM has always written this one kind in lower case.
    let name = if kind == Kind::CustomResourceDefinition {
        kind.to_string().to_lowercase()
    } else {
        kind.to_string()
    };
    json!({
        "apiVersion": kind.api_version(), "kind": name, "name": owner.name, "uid": owner.uid,
        "controller": false, "blockOwnerDeletion": false,
    })
}
