//! Whether a bundle's CRD may replace the live one, which other installations may share.

mod conversion;
mod record;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::collections::BTreeSet;

use serde_json::Value;

pub(crate) use self::conversion::CLIENT_CONFIG;
pub use self::conversion::{LiveWebhook, has_webhook, settle_conversion, webhook_service};
pub(crate) use self::record::is_record;
pub use self::record::{ALONGSIDE_PREFIX, Provenance, Record, admits, provenance};
pub use crate::schema::{Schema, SchemaError};
use crate::{CsvFacts, Incoming, Installation, items, schema, text};

/// What to do with a live CRD.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Apply the bundle's, once the existing objects pass the schemas of these versions.
    Replace {
        /// The versions that both serve, and whose schema changes.
        revalidate: Vec<String>,
    },
    /// Keep it, and only record the installation.
    Keep(KeepReason),
}

/// Why a live CRD stays as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum KeepReason {
    #[error("it belongs to the newer installation {0}")]
    Newer(Installation),
    #[error("the bundle's schema would erase {field} of {object}")]
    WouldPrune { object: String, field: String },
    #[error("the bundle's is the same")]
    Unchanged,
    #[error("a rollback leaves the newer schema, so that no stored field is erased")]
    RollingBack,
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
        "the CRD in the cluster does not serve version {version}, and has to stay because {reason}; \
         install a version of the operator that works with it"
    )]
    KeptLacksVersion { reason: KeepReason, version: String },
    #[error(
        "it stops serving version {version}, which the installation {other} uses; upgrade or remove that first"
    )]
    InUse { other: Installation, version: String },
    #[error(
        "objects may be stored in version {version}, which the earlier operator cannot convert; migrate them to a \
         version that it knows, then remove {version} from the CRD's status.storedVersions"
    )]
    NotConvertible { version: String },
    #[error("the earlier CRD has to return, but {0}; remove that value first")]
    RollbackWouldPrune(KeepReason),
}

/// Judges replacing `live` with `desired`. `others` are the installations of `live` that exist or are under way.
pub fn judge(
    live: &Value,
    desired: &Value,
    incoming: &Incoming<'_>,
    others: &[(Installation, CsvFacts)],
) -> Result<Verdict, Refusal> {
    // CSVs that the plan replaces are ignored, even if the channel leads to a lower version or another package takes
    // over.
    let others = others.iter().filter(|(other, _)| !incoming.takes_place_of(other));
    if let Some((newer, _)) =
        others.clone().find(|(_, csv)| incoming.compare(csv) == Some(Ordering::Less))
    {
        return keep(live, desired, incoming.csv, KeepReason::Newer(newer.clone()));
    }

    let mut stored = items(&live["status"]["storedVersions"]).iter().map(text);
    if let Some(version) = stored.find(|stored| listed(desired, stored).is_none()) {
        return Err(Refusal::DropsStoredVersion { version: version.into() });
    }
    // Older installations of the same operator do not count: each would wait for the others to upgrade first.
    for (other, csv) in others.filter(|(_, csv)| incoming.compare(csv) != Some(Ordering::Greater)) {
        let lost = |version: &&str| serves(live, version) && !serves(desired, version);
        if let Some(version) = used_versions(live, csv).find(lost) {
            return Err(Refusal::InUse { other: other.clone(), version: version.into() });
        }
    }
    let changed = |version: &&str| {
        let (old, new) = (schema_of(live, version), schema_of(desired, version));
        serves(live, version) && old != new && schema::rules(old) != schema::rules(new)
    };
    Ok(Verdict::Replace {
        revalidate: served_versions(desired).filter(changed).map(str::to_owned).collect(),
    })
}

/// Like [`judge`], for the plan of a rollback. The newer CRD stays wherever the earlier operator can work with it.
pub fn judge_rollback(
    live: &Value,
    desired: &Value,
    incoming: &Incoming<'_>,
    others: &[(Installation, CsvFacts)],
) -> Result<Verdict, Refusal> {
    let is_unknown = |version: &&str| listed(desired, version).is_none();
    if has_webhook(live) {
        let mut stored = items(&live["status"]["storedVersions"]).iter().map(text);
        if let Some(version) = stored.find(is_unknown) {
            return Err(Refusal::NotConvertible { version: version.into() });
        }
        let mut converted = incoming.csv.converted_crds.iter();
        let converts =
            has_webhook(desired) || converted.any(|crd| live["metadata"]["name"] == *crd);
        if !converts || versions(live).iter().any(|version| is_unknown(&text(&version["name"]))) {
            return judge(live, desired, incoming, others);
        }
    }
    keep(live, desired, incoming.csv, KeepReason::RollingBack)
        .or_else(|_| judge(live, desired, incoming, others))
}

/// Keeps `live` in place of `desired`, provided that it serves every version that `csv` needs.
pub fn keep(
    live: &Value,
    desired: &Value,
    csv: &CsvFacts,
    reason: KeepReason,
) -> Result<Verdict, Refusal> {
    let mut needed: Vec<&str> =
        used_versions(live, csv).filter(|version| serves(desired, version)).collect();
    if needed.is_empty() {
        needed.extend(storage_version(desired));
    }
    match needed.into_iter().find(|version| !serves(live, version)) {
        Some(version) => Err(Refusal::KeptLacksVersion { reason, version: version.into() }),
        None => Ok(Verdict::Keep(reason)),
    }
}

/// The schemas of `desired` that could prune what `live` stores. Each pair has the version in which to read the
/// objects, and the version whose schema they would pass through.
///
/// Unless a webhook converts them, objects also pass through the schema of the storage version at their next write.
pub fn pruning_risks<'a>(
    live: &'a Value,
    desired: &'a Value,
    is_converted: bool,
) -> BTreeSet<(&'a str, &'a str)> {
    let storage = storage_version(desired).filter(|_| !is_converted);
    let prunes_already = |version: &str, schema: &Value| {
        live["spec"]["preserveUnknownFields"] != true && schema_of(live, version) == schema
    };
    served_versions(live)
        .flat_map(|read| [read].into_iter().chain(storage).map(move |through| (read, through)))
        .filter(|&(read, through)| {
            let schema = schema_of(desired, through);
            !schema.is_null() && !prunes_already(read, schema) && !prunes_already(through, schema)
        })
        .collect()
}

/// The first field of `object` whose value the schema of `version` would erase.
pub fn pruned_field(crd: &Value, version: &str, object: &mut Value) -> Option<String> {
    schema::prune(object, schema_of(crd, version))
}

/// The OpenAPI schema of a version; null if `crd` does not list it.
pub fn schema_of<'a>(crd: &'a Value, version: &str) -> &'a Value {
    listed(crd, version).map_or(&Value::Null, |version| &version["schema"]["openAPIV3Schema"])
}

/// The version in which `crd` stores objects.
pub fn storage_version(crd: &Value) -> Option<&str> {
    versions(crd).iter().find(|version| version["storage"] == true)?["name"].as_str()
}

/// Whether `crd` serves a version.
pub fn serves(crd: &Value, version: &str) -> bool {
    served_versions(crd).any(|served| served == version)
}

/// Whether `crd` is served yet, or why its names were refused.
pub fn established(crd: &Value) -> Result<bool, String> {
    let conditions = items(&crd["status"]["conditions"]);
    let condition = |name: &str| conditions.iter().find(|condition| condition["type"] == name);
    match condition("NamesAccepted") {
        Some(names) if names["status"] == "False" => Err(text(&names["message"]).into()),
        names => Ok([names, condition("Established")]
            .iter()
            .all(|condition| condition.is_some_and(|condition| condition["status"] == "True"))),
    }
}

fn used_versions<'a>(crd: &'a Value, csv: &'a CsvFacts) -> impl Iterator<Item = &'a str> {
    let used = csv.apis.iter().filter(|(name, _)| crd["metadata"]["name"] == **name);
    used.map(|(_, version)| version.as_str())
}

fn versions(crd: &Value) -> &[Value] {
    items(&crd["spec"]["versions"])
}

fn served_versions(crd: &Value) -> impl Iterator<Item = &str> {
    let served = versions(crd).iter().filter(|version| version["served"] == true);
    served.map(|version| text(&version["name"]))
}

fn listed<'a>(crd: &'a Value, name: &str) -> Option<&'a Value> {
    versions(crd).iter().find(|version| version["name"] == name)
}
