//! A bundle's manifests, and the objects and steps that follow from them.

use std::collections::HashSet;

use towline_documents::{Budget, Error as DocumentError, Limit, Limits};
use towline_kube_types::olm::Step;

use crate::kind::CSV;
use crate::rbac::Permissions;
use crate::{Object, Origin, csv, go_types, merge_duplicates, text};

/// The most objects that one bundle may yield. With references of about 400 bytes, its steps fit in one InstallPlan.
const MAX_OBJECTS: usize = 2000;

/// Why a bundle, or one of its manifests, cannot be installed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum BundleError {
    #[error("{file} is not a JSON object")]
    NotAnObject { file: String },
    #[error("{file} {limit}")]
    Costly { file: String, limit: Limit },
    #[error("{file} has no valid {field}; the bundle's author must add one")]
    Lacks { file: String, field: &'static str },
    #[error("the bundle has no ClusterServiceVersion")]
    NoCsv,
    #[error("{first} and {second} are both ClusterServiceVersions, and a bundle holds one")]
    TwoCsvs { first: String, second: String },
    #[error("{file}: {field} must be {expected}")]
    Malformed { file: String, field: String, expected: &'static str },
    #[error("the bundle yields {count} objects, and the limit is {MAX_OBJECTS}")]
    TooMany { count: usize },
    #[error("{file} is a {kind}, which a bundle may not hold; the bundle's author must remove it")]
    Unsupported { file: String, kind: String },
    #[error(
        "{file} is a CustomResourceDefinition of {api_version}, and Kubernetes has served only \
         apiextensions.k8s.io/v1 since 1.22; use a newer version of the operator"
    )]
    OldCrd { file: String, api_version: String },
}

/// Refuses a manifest that would take too much memory once it is parsed.
pub(crate) fn admit(budget: &Budget, file: &str, json: &str) -> Result<(), BundleError> {
    budget.admit(json).map_err(|error| match error {
        DocumentError::Limit(_, limit) => BundleError::Costly { file: file.to_owned(), limit },
        _ => BundleError::NotAnObject { file: file.to_owned() },
    })
}

/// A parsed bundle. It does not depend on a namespace, so every install of the bundle can share it.
#[derive(Clone, Debug)]
pub struct Bundle {
    csv: Object,
    version: String,
    permissions: Permissions,
    others: Vec<Object>,
    text_bytes: usize,
}

impl Bundle {
    /// Reads manifests, each a file name and a JSON object.
    pub fn parse<J: AsRef<str>>(
        manifests: impl IntoIterator<Item = (String, J)>,
    ) -> Result<Self, BundleError> {
        let mut csv: Option<Object> = None;
        let (mut others, mut text_bytes) = (Vec::new(), 0);
        let budget = Budget::new(Limits::MANIFESTS);
        for (position, (file, json)) in manifests.into_iter().enumerate() {
            let file = if file.is_empty() { format!("manifest {}", position + 1) } else { file };
            admit(&budget, &file, json.as_ref())?;
            text_bytes += json.as_ref().len();
            let object = Object::parse(file, json.as_ref())?;
            if object.kind != CSV {
                others.push(object);
            } else if let Some(first) = csv.as_ref().filter(|first| first.name != object.name) {
                return Err(BundleError::TwoCsvs {
                    first: first.file.clone(),
                    second: object.file,
                });
            } else {
                csv.get_or_insert(object);
            }
        }
        let csv = csv.ok_or(BundleError::NoCsv)?;
        if csv.declared_api_version.is_empty() {
            return Err(BundleError::Lacks { file: csv.file, field: "apiVersion" });
        }
        csv.installable()?;
        let mut value = csv.value()?;
        go_types::decode(&mut value, CSV);
        csv::normalise(&mut value);
        let permissions = Permissions::read(&csv.file, &value["spec"]["install"]["spec"])?;
        let count = 1 + others.len() + permissions.most_objects();
        if count > MAX_OBJECTS {
            return Err(BundleError::TooMany { count });
        }
        Ok(Self {
            csv,
            version: text(&value["spec"]["version"]).to_owned(),
            permissions,
            others,
            text_bytes,
        })
    }

    /// The length of its manifests, which it keeps as text.
    pub fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    /// The name of the bundle's CSV.
    pub fn csv_name(&self) -> &str {
        &self.csv.name
    }

    /// Every object that an install in `namespace` writes, each once, in the order of writing.
    ///
    /// `replaces` is the CSV to retire, and `properties` the text of the properties annotation.
    pub fn objects(&self, namespace: &str, replaces: &str, properties: &str) -> Vec<Object> {
        let mut csv = self.csv.clone();
        csv.lineage = Some((replaces.to_owned(), properties.to_owned()));
        let mut objects = vec![csv];
        objects.extend(self.others.iter().cloned());
        objects.extend(self.permissions.objects(&self.csv.name, namespace, &self.csv.file));
        merge_duplicates(&mut objects.iter_mut().collect::<Vec<_>>());
        let mut seen = HashSet::new();
        objects.retain(|object| seen.insert(object.identity()));
        objects.sort_by_key(|object| object.known_kind().map(|kind| kind.stage));
        objects
    }

    /// The steps that install this bundle in `namespace`.
    pub fn steps(&self, namespace: &str, origin: &Origin) -> Vec<Step> {
        let objects = self.objects(namespace, "", "");
        objects.iter().map(|object| origin.step(object, &self.csv.name, &self.version)).collect()
    }
}
