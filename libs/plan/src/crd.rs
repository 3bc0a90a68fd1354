//! Whether a bundle's CRD may replace the live one, which other installations may share.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::Hasher;

use serde_json::Value;

pub use crate::schema::{Schema, SchemaError};
use crate::{CsvFacts, items, schema, section, text};

const ALONGSIDE: &str = "operatorframework.io/installed-alongside-";

/// A CSV that a CRD was installed with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Installation {
    /// The CSV's namespace.
    pub namespace: String,
    /// The CSV's name.
    pub csv: String,
}

impl Installation {
    /// The key of the annotation that records it. olm-operator holds a CSV Pending while only its predecessors are.
    pub fn annotation(&self) -> String {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(self.to_string().as_bytes());
        format!("{ALONGSIDE}{:x}", hasher.finish())
    }

    /// Those that `crd` records, by annotation key.
    pub fn recorded_on(crd: &Value) -> BTreeMap<String, Self> {
        let annotations = crd["metadata"]["annotations"].as_object().into_iter().flatten();
        annotations
            .filter(|(key, _)| key.starts_with(ALONGSIDE))
            .filter_map(|(key, value)| {
                let (namespace, csv) = text(value).split_once('/')?;
                Some((key.clone(), Self { namespace: namespace.into(), csv: csv.into() }))
            })
            .collect()
    }
}

impl fmt::Display for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.csv)
    }
}

/// What to do with a live CRD.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Apply the bundle's, once the existing objects pass the schemas of these versions.
    Replace {
        /// The versions that both serve, and whose schema changes.
        revalidate: Vec<String>,
    },
    /// Keep it, and only record the installation.
    KeepNewer {
        /// The installation that it came with.
        newer: Installation,
    },
}

/// Why a bundle's CRD cannot be installed now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum Refusal {
    #[error(
        "it drops version {version}, in which objects may still be stored; migrate them to the storage version, \
         then remove {version} from the CRD's status.storedVersions"
    )]
    DropsStoredVersion { version: String },
    #[error(
        "the CRD in the cluster belongs to the newer installation {newer}, and does not serve version {version}; \
         install a newer version of the operator here"
    )]
    NewerLacksVersion { newer: Installation, version: String },
    #[error(
        "it stops serving version {version}, which the installation {other} uses; upgrade or remove that first"
    )]
    InUse { other: Installation, version: String },
}

/// Judges replacing `live` with `desired` for the CSV `ours` in `namespace`.
///
/// `others` are the installations recorded on `live` that still exist or are under way.
pub fn judge(
    live: &Value,
    desired: &Value,
    namespace: &str,
    ours: &CsvFacts,
    others: &[(Installation, CsvFacts)],
) -> Result<Verdict, Refusal> {
    let name = text(&live["metadata"]["name"]);
    let used_by = |csv: &CsvFacts| -> Vec<String> {
        csv.apis.iter().filter(|(crd, _)| crd == name).map(|(_, version)| version.clone()).collect()
    };
    // What we retire has no say, even if the channel leads to a lower version.
    let others = others.iter().filter(|(other, _)| {
        other.namespace != namespace || (other.csv != ours.name && other.csv != ours.replaces)
    });

    if let Some((newer, _)) = others.clone().find(|(_, csv)| csv.is_newer_than(ours)) {
        let mut needed = used_by(ours);
        if needed.is_empty() {
            needed.extend(
                versions(desired)
                    .iter()
                    .filter(|version| version["storage"] == true)
                    .map(version_name),
            );
        }
        return match needed.into_iter().find(|version| served(live, version).is_none()) {
            Some(version) => Err(Refusal::NewerLacksVersion { newer: newer.clone(), version }),
            None => Ok(Verdict::KeepNewer { newer: newer.clone() }),
        };
    }

    let mut stored = items(&live["status"]["storedVersions"]).iter();
    if let Some(version) =
        stored.find(|stored| !versions(desired).iter().any(|version| version["name"] == **stored))
    {
        return Err(Refusal::DropsStoredVersion { version: text(version).into() });
    }
    // Older installations of the same operator do not count: each would wait for the others to upgrade first.
    for (other, csv) in others.filter(|(_, csv)| !ours.is_newer_than(csv)) {
        let lost = |version: &String| {
            served(live, version).is_some() && served(desired, version).is_none()
        };
        if let Some(version) = used_by(csv).into_iter().find(lost) {
            return Err(Refusal::InUse { other: other.clone(), version });
        }
    }
    let changed = |version: &String| {
        let both = schema_of(live, version).zip(schema_of(desired, version));
        both.is_some_and(|(old, new)| old != new && schema::rules(old) != schema::rules(new))
    };
    Ok(Verdict::Replace {
        revalidate: versions(desired).iter().map(version_name).filter(changed).collect(),
    })
}

/// Keeps a working conversion webhook in place until olm-operator points it at the new CSV's deployment.
pub fn keep_conversion(desired: &mut Value, live: &Value, ours: &CsvFacts) {
    let converted = ours.converted_crds.iter().any(|crd| live["metadata"]["name"] == **crd);
    if converted && has_webhook(live) {
        section(desired, "spec")["conversion"] = live["spec"]["conversion"].clone();
    }
}

/// Records `installations` on `crd`, in place of any that its manifest came with.
pub fn record<'a>(crd: &mut Value, installations: impl IntoIterator<Item = &'a Installation>) {
    let Some(annotations) = section(section(crd, "metadata"), "annotations").as_object_mut() else {
        return;
    };
    annotations.retain(|key, _| !key.starts_with(ALONGSIDE));
    annotations
        .extend(installations.into_iter().map(|it| (it.annotation(), it.to_string().into())));
}

/// Whether objects of `crd` are converted by a webhook.
pub fn has_webhook(crd: &Value) -> bool {
    crd["spec"]["conversion"]["strategy"] == "Webhook"
}

/// The OpenAPI schema of a version that `crd` serves.
pub fn schema_of<'a>(crd: &'a Value, version: &str) -> Option<&'a Value> {
    served(crd, version).map(|version| &version["schema"]["openAPIV3Schema"])
}

/// Whether `crd` is served yet, or why its names were refused.
pub fn established(crd: &Value) -> Result<bool, String> {
    let condition =
        |name: &str| items(&crd["status"]["conditions"]).iter().find(|it| it["type"] == name);
    match condition("NamesAccepted") {
        Some(names) if names["status"] == "False" => Err(text(&names["message"]).into()),
        names => Ok([names, condition("Established")]
            .iter()
            .all(|it| it.is_some_and(|it| it["status"] == "True"))),
    }
}

fn versions(crd: &Value) -> &[Value] {
    items(&crd["spec"]["versions"])
}

fn version_name(version: &Value) -> String {
    text(&version["name"]).into()
}

fn served<'a>(crd: &'a Value, name: &str) -> Option<&'a Value> {
    versions(crd).iter().find(|version| version["name"] == name && version["served"] == true)
}
