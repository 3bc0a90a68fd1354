//! Catalogs kept in a ConfigMap: three YAML lists of CRDs, CSVs and packages.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use towline_documents::{Budget, Limits};

use crate::csv::{self, CRD_KIND, text};
use crate::fbc::{channel_faults, check_length};
use crate::problem::Problems;
use crate::snapshot::{CSV_API_VERSION, CSV_KIND};
use crate::{
    Channel, Entry, Graph, LoadError, Package, Problem, Scratch, Snapshot, SnapshotWriter, Text,
    Tolerance,
};

const CRDS: &str = "customResourceDefinitions";
const CSVS: &str = "clusterServiceVersions";
const PACKAGES: &str = "packages";
/// Packages may share CSVs and CSVs may share CRDs, so a small ConfigMap can expand a great deal.
const MAX_EXPANDED_BYTES: usize = 64 << 20;
/// The memory overhead of a name or a property.
const ITEM_BYTES: usize = 64;
/// A ConfigMap holds 1 MiB, and this is enough for that much of the densest CRDs.
const LIMITS: Limits = Limits::small(64);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedPackage {
    package_name: Option<String>,
    default_channel: Option<String>,
    channels: Option<Vec<ListedChannel>>,
}

#[derive(Deserialize)]
struct ListedChannel {
    name: Option<String>,
    #[serde(rename = "currentCSV")]
    current_csv: Option<String>,
}

impl Snapshot {
    /// Reads a ConfigMap's `data`. A channel holds its `currentCSV` and all that this replaces or
    /// skips, and a bundle is a CSV with the CRDs that it owns. An invalid package is left out and
    /// reported by [`Snapshot::omissions`]. Loading fails if no package remains.
    pub fn load_config_map(
        data: &BTreeMap<String, String>,
        scratch: impl Into<Scratch>,
    ) -> Result<Self, LoadError> {
        if !data.contains_key(PACKAGES) {
            return Err(invalid(PACKAGES, "the ConfigMap lacks this key: add a list of packages"));
        }
        let budget = Budget::new(LIMITS);
        let packages: Vec<ListedPackage> = list(data, PACKAGES, &budget)?;
        let mut loader = Loader {
            crds: by_name(list(data, CRDS, &budget)?, CRD_KIND, None),
            csvs: by_name(list(data, CSVS, &budget)?, CSV_KIND, Some(CSV_API_VERSION)),
            writer: SnapshotWriter::new(scratch),
            problems: Problems::default(),
            expanded: Expanded::default(),
        };
        let mut seen = HashSet::new();
        let mut rest = Vec::new();
        for (n, listed) in packages.iter().enumerate() {
            let name = trimmed(listed.package_name.as_ref());
            if name.is_empty() {
                loader.problems.add(PACKAGES, "", format!("item {n} has no packageName: set it"));
            } else if let Err(cause) = check_length("packageName", name) {
                loader.problems.add(PACKAGES, name, cause);
            } else if seen.insert(name) {
                rest.push(loader.package(name.into(), listed)?);
            } else {
                loader.problems.add(PACKAGES, name, "it is there twice: remove one");
            }
        }
        rest.retain(|package| !loader.problems.is_invalid(&package.name));
        let graph = Graph::new(rest);
        let omissions = loader.problems.into_omissions(Tolerance::Packages, &graph)?;
        Ok(loader.writer.finish(graph).with_omissions(omissions))
    }
}

fn invalid(key: &str, message: impl std::fmt::Display) -> LoadError {
    LoadError::Invalid(vec![Problem::new(key, "", message)])
}

fn trimmed(text: Option<&String>) -> &str {
    text.map_or("", |text| text.trim())
}

fn list<T: DeserializeOwned>(
    data: &BTreeMap<String, String>,
    key: &str,
    budget: &Budget,
) -> Result<Vec<T>, LoadError> {
    let mut documents = budget.documents(data.get(key).map_or("", String::as_str).as_bytes());
    let items = documents.read().and_then(|first| first.map_or(Ok(None), |first| first.parse()));
    items.map(Option::unwrap_or_default).map_err(|error| match error {
        towline_documents::Error::Syntax { .. } => {
            invalid(key, format!("{error}; it must be a YAML list of objects"))
        }
        _ => invalid(key, error),
    })
}

/// Indexes objects by name. It fills in their kind and API version, which the ConfigMap may omit.
fn by_name(
    objects: Vec<Map<String, Value>>,
    kind: &str,
    api_version: Option<&str>,
) -> HashMap<String, Value> {
    let named = objects.into_iter().map(Value::Object).filter_map(|mut object| {
        object["kind"] = kind.into();
        if let (Some(api_version), None) = (api_version, text(&object["apiVersion"])) {
            object["apiVersion"] = api_version.into();
        }
        Some((text(&object["metadata"]["name"])?, object))
    });
    named.collect()
}

struct Loader {
    crds: HashMap<String, Value>,
    csvs: HashMap<String, Value>,
    writer: SnapshotWriter,
    problems: Problems,
    expanded: Expanded,
}

/// The size in bytes of the bundles and channels built so far.
#[derive(Default)]
struct Expanded(usize);

impl Loader {
    fn package(&mut self, name: Text, source: &ListedPackage) -> Result<Package, LoadError> {
        let mut package = Package { name, ..Package::default() };
        let mut entries: HashMap<Text, Option<Entry>> = HashMap::new();
        let channels = source.channels.as_deref().unwrap_or_default();
        for channel in channels {
            let [name, head] = [channel.name.as_ref(), channel.current_csv.as_ref()].map(trimmed);
            self.expanded.spend(name.len() + head.len())?;
            if name.is_empty() || !self.csvs.contains_key(head) {
                let message = format!(
                    "channel {name:?} needs a name, and its currentCSV {head:?} must be among the {CSVS}"
                );
                self.problems.add(PACKAGES, &package.name, message);
                continue;
            }
            let mut channel = Channel { name: name.into(), ..Channel::default() };
            let mut pending = vec![(Text::from(head), true)];
            let (mut listed, mut followed) = (HashSet::new(), HashSet::new());
            while let Some((name, on_chain)) = pending.pop() {
                if !entries.contains_key(&name) {
                    let entry = self.bundle(&mut package, &name)?;
                    entries.insert(name.clone(), entry);
                }
                let Some(Some(entry)) = entries.get(&name) else { continue };
                let names = entry.edges().chain([&name]);
                self.expanded.spend(names.map(|name| ITEM_BYTES + name.len()).sum())?;
                if listed.insert(name.clone()) {
                    channel.entries.push(entry.clone());
                }
                if on_chain && followed.insert(name) {
                    pending.extend(entry.skips.iter().map(|skipped| (skipped.clone(), false)));
                    pending.extend(entry.replaces.clone().map(|older| (older, true)));
                }
            }
            if channel.heads().len() != 1 && !channel.entries.is_empty() {
                let faults = channel_faults(&channel).join("; ");
                let message = format!("channel {:?}: {faults}", channel.name);
                self.problems.add(CSVS, &package.name, message);
            }
            package.channels.push(channel);
        }
        package.default_channel =
            match (trimmed(source.default_channel.as_ref()), &package.channels[..]) {
                ("", [only]) => only.name.clone(),
                (named, _) => named.into(),
            };
        let whole = package.channels.len() == channels.len();
        if whole && !package.channels.iter().any(|channel| channel.name == package.default_channel)
        {
            let message = "defaultChannel must name one of its channels";
            self.problems.add(PACKAGES, &package.name, message);
        }
        Ok(package)
    }

    /// Adds a bundle to the package, if its CSV exists and is valid.
    fn bundle(&mut self, package: &mut Package, name: &Text) -> Result<Option<Entry>, LoadError> {
        let Some(csv) = self.csvs.get(&**name) else { return Ok(None) };
        let crds: Vec<&Value> =
            csv::owned_crds(csv).iter().filter_map(|name| self.crds.get(name)).collect();
        // This is charged before validation, because an invalid CSV costs as much to read.
        let objects: Vec<String> =
            [&csv].into_iter().chain(&crds).map(ToString::to_string).collect();
        self.expanded.spend(objects.iter().map(String::len).sum())?;
        let derived = match csv::derive(&package.name, csv, &crds, Vec::new()) {
            Ok(derived) => derived,
            Err(cause) => {
                self.problems.add(CSVS, &package.name, format!("{name:?}: {cause}"));
                return Ok(None);
            }
        };
        for missing in csv::owned_crds(csv).iter().filter(|name| !self.crds.contains_key(*name)) {
            let message = format!("{name:?} owns the CRD {missing:?}: add that to the {CRDS}");
            self.problems.add(CSVS, &package.name, message);
        }
        for property in &derived.bundle.properties {
            self.expanded.spend(ITEM_BYTES + property.kind.len() + property.value.len())?;
        }
        self.writer.inline(&package.name, name, &objects)?;
        package.bundles.push(derived.bundle);
        Ok(Some(derived.entry))
    }
}

impl Expanded {
    fn spend(&mut self, bytes: usize) -> Result<(), LoadError> {
        self.0 += bytes;
        if self.0 > MAX_EXPANDED_BYTES {
            let message = format!(
                "the bundles and channels come to over {} MiB: use a catalog image",
                MAX_EXPANDED_BYTES >> 20
            );
            return Err(invalid(PACKAGES, message));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(edit: impl Fn(&str) -> String) -> Result<Snapshot, LoadError> {
        let csvs = "
- {metadata: {name: a.v1}, spec: {version: 1.0.0}}
- {metadata: {name: a.v2}, spec: {version: 2.0.0, replaces: a.v1}}
- metadata: {name: a.v3, annotations: {olm.skipRange: <3.0.0}}
  spec: {version: 3.0.0, replaces: a.v1, skips: [a.v2, a.v0], customresourcedefinitions: {owned: [{name: ks.example.com}]}}";
        let crds = "[{metadata: {name: ks.example.com}, spec: {group: example.com, names: {kind: K}, versions: [{name: v1}]}}]";
        let packages = "[{packageName: a, channels: [{name: stable, currentCSV: a.v3}]}]";
        let data = [(CSVS, csvs), (CRDS, crds), (PACKAGES, packages)]
            .map(|(key, yaml)| (key.to_owned(), edit(yaml)));
        Snapshot::load_config_map(&data.into(), &std::env::temp_dir())
    }

    #[test]
    fn a_channel_follows_its_current_csv() {
        let snapshot = load(str::to_owned).unwrap();
        let package = snapshot.graph().package("a").unwrap();
        let channel = package.channel(&package.default_channel).unwrap();
        assert_eq!(channel.entries.len(), 3);
        assert_eq!(channel.heads()[0].skip_range.as_deref(), Some("<3.0.0"));
        let head = package.bundle("a.v3").unwrap();
        assert_eq!(
            &*head.properties[0].value,
            r#"{"group":"example.com","kind":"K","version":"v1"}"#
        );
        assert_eq!(snapshot.manifests(package, head).unwrap().len(), 2);
    }

    #[test]
    fn an_unquoted_channel_keeps_its_spelling() {
        for name in ["4.10", "on", "010"] {
            let snapshot = load(|yaml| yaml.replace("stable", name)).unwrap();
            assert_eq!(&*snapshot.graph().packages()[0].default_channel, name);
        }
    }

    #[test]
    fn a_bad_package_spoils_no_other() {
        let bad = "[{packageName: b, channels: [{name: stable, currentCSV: b.v1}]}, {packageName";
        let snapshot = load(|yaml| yaml.replace("[{packageName", bad)).unwrap();
        let names: Vec<_> =
            snapshot.graph().packages().iter().map(|package| &*package.name).collect();
        assert_eq!(names, ["a"]);
        assert!(snapshot.omissions().unwrap().message.contains("package \"b\": channel"));
    }

    #[test]
    fn faults_are_named() {
        let cases = [
            ("currentCSV: a.v3", "currentCSV: a.v4", "\"a.v4\" must be among"),
            ("[{metadata: {name: ks.", "[{metadata: {name: ls.", "owns the CRD \"ks.example.com\""),
            ("version: 1.0.0", "version: 1.0.0, replaces: a.v3", "cycle"),
            ("version: 1.0.0", "version: one", "\"one\" is not a version"),
            ("version: 1.0.0", "version: 1.10", "quote it"),
            ("packageName: a,", "packageName: a, defaultChannel: b,", "defaultChannel must"),
            ("[{packageName", "[3, {packageName", "it must be a YAML list"),
        ];
        for (from, to, want) in cases {
            let error = load(|yaml| yaml.replace(from, to)).unwrap_err().to_string();
            assert!(error.contains(want), "{error}");
        }
    }

    #[test]
    fn what_a_crd_or_a_shared_csv_multiplies_is_limited() {
        let [long, longest] = [254, 253].map(|length| "x".repeat(length));
        let versions = |count| (0..count).map(|n| format!("{{name: v{n}}},")).collect::<Vec<_>>();
        let versions = |count| ("{name: v1}", versions(count).concat());
        let sharers = |count| {
            let package =
                |n| format!("{{packageName: p{n}, channels: [{{name: s, currentCSV: a.v3}}]}},");
            let packages: String = (0..count).map(package).collect();
            ("[{packageName", format!("[{packages} {{packageName"))
        };
        let group = |name| ("group: example.com", format!("group: {name}"));
        let kind = |name| ("kind: K", format!("kind: {name}"));
        let unsound = ("version: 3.0.0", format!("description: {}", "x".repeat(1 << 19)));
        let cases = [
            (vec![group(&long)], "the API group that begins"),
            (vec![kind(&long)], "limit of 253 bytes"),
            (vec![versions(10_001)], "limit of 10000 API versions"),
            (vec![group(&longest), kind(&longest), versions(1000), sharers(120)], "over 64 MiB"),
            (vec![unsound, sharers(130)], "over 64 MiB"),
        ];
        for (edits, want) in cases {
            let edit = |yaml: &str| {
                edits.iter().fold(yaml.to_owned(), |yaml, (from, to)| yaml.replace(from, to))
            };
            let error = load(edit).map(drop).unwrap_err().to_string();
            assert!(error.contains(want), "{want}: {error:.300}");
        }
    }
}
