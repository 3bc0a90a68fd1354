//! Upgrades of published bundles' objects that another manager has changed, compared with what a PUT would do.
//!
//! For each package, the objects of its two newest bundles are installed under a plain CSV. Between the two, another
//! manager edits them at random. The API server is the oracle: a dry-run PUT tells which objects an upgrade can
//! write at all, and which edits are compatible with the new manifest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use towline_testbed::prelude::*;

use super::*;

const SEED: u64 = 13;
/// The seed picks this many packages. Each takes about two seconds.
const PACKAGES: usize = 30;
/// Larger manifests are CRDs, whose schemas take seconds to write and are replaced whole.
const MAX_MANIFEST_BYTES: usize = 48 << 10;
const MAX_OBJECTS_OF_A_KIND: usize = 2;
const KINDS: [(&str, &str); 11] = [
    ("apiextensions.k8s.io/v1", CRD),
    ("policy/v1", "PodDisruptionBudget"),
    ("rbac.authorization.k8s.io/v1", "ClusterRole"),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding"),
    ("rbac.authorization.k8s.io/v1", "Role"),
    ("rbac.authorization.k8s.io/v1", "RoleBinding"),
    ("scheduling.k8s.io/v1", "PriorityClass"),
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "Service"),
    ("v1", "ServiceAccount"),
];
/// The lists in which others' items stay beside the bundle's.
const MERGED_LISTS: [&str; 3] = ["ports", "imagePullSecrets", "secrets"];

/// One change by the other manager.
#[derive(Debug)]
struct Edit {
    /// A JSON pointer.
    at: String,
    value: Value,
    /// What it removes first.
    instead_of: Option<&'static str>,
}

impl Edit {
    fn new(at: &str, value: Value) -> Self {
        Self { at: at.to_owned(), value, instead_of: None }
    }

    fn instead_of(self, pointer: &'static str) -> Self {
        Self { instead_of: Some(pointer), ..self }
    }

    fn is_item(&self) -> bool {
        MERGED_LISTS.iter().any(|list| self.at.ends_with(list))
    }

    fn added_to(&self, object: &Value) -> Value {
        let mut object = object.clone();
        let place = self.at.split('/').skip(1).fold(&mut object, |parent, key| &mut parent[key]);
        *place = if self.is_item() {
            items(place).iter().chain([&self.value]).cloned().collect()
        } else {
            self.value.clone()
        };
        object
    }

    fn made_in(&self, live: &Value) -> Value {
        let mut live = live.clone();
        if let Some(removed) = self.instead_of.and_then(|pointer| live.pointer_mut(pointer)) {
            removed.take();
        }
        self.added_to(&live)
    }

    /// Whether the upgrade from `old` to `new` decides this field itself, and so overrides the edit.
    fn is_overruled(&self, old: &Value, new: &Value) -> bool {
        let shipped = new.pointer(&self.at).filter(|value| !value.is_null());
        if self.at.starts_with("/data/") {
            shipped.is_some_and(|value| value != "" && Some(value) != old.pointer(&self.at))
        } else {
            shipped.is_some() && !self.is_item()
        }
    }
}

/// What injectors, admission webhooks and people do to an object like `live`.
fn possible_edits(live: &Value, ca_bundle: &str) -> Vec<Edit> {
    let grown = |at: &str, item: Value| {
        let list = items(live.pointer(at).unwrap_or(&Value::Null));
        Edit::new(at, list.iter().chain([&item]).cloned().collect())
    };
    let existing = |map: &str| {
        let keys = live.pointer(map).and_then(Value::as_object).into_iter().flatten();
        let keys = keys.filter(|(key, _)| !key.contains('/') && !key.starts_with("olm."));
        keys.take(2)
            .map(|(key, _)| Edit::new(&format!("{map}/{key}"), json!("bWluZQo9")))
            .collect::<Vec<_>>()
    };
    let mut edits = vec![
        Edit::new("/metadata/annotations/note", json!("mine")),
        Edit::new("/metadata/labels/team", json!("mine")),
    ];
    edits.extend(existing("/metadata/labels"));
    edits.extend(match text(live, "/kind") {
        CRD if live["spec"]["conversion"]["strategy"] == "Webhook" => {
            vec![Edit::new("/spec/conversion/webhook/clientConfig/caBundle", json!(ca_bundle))]
        }
        CRD => {
            // With no stored object, the API server never calls it.
            let service = json!({"namespace": "olm", "name": "convert", "port": 443});
            let client = json!({"service": service, "caBundle": ca_bundle});
            let webhook = json!({"clientConfig": client, "conversionReviewVersions": ["v1"]});
            vec![
                Edit::new("/spec/conversion", json!({"strategy": "Webhook", "webhook": webhook})),
                grown("/spec/names/categories", json!("mine")),
            ]
        }
        "Service" => {
            let same_name = json!({"name": text(live, "/spec/ports/0/name"), "port": 7003});
            vec![
                Edit::new("/spec/ports", json!({"name": "mine", "port": 7001})),
                Edit::new("/spec/ports", json!({"port": 7002})).instead_of("/spec/ports"),
                Edit::new("/spec/ports", same_name).instead_of("/spec/ports"),
                Edit::new("/spec/type", json!("NodePort")),
                Edit::new("/spec/sessionAffinity", json!("ClientIP")),
                Edit::new("/spec/publishNotReadyAddresses", json!(true)),
                Edit::new("/spec/selector", json!({"app": "mine"})),
            ]
        }
        "PodDisruptionBudget" => vec![
            Edit::new("/spec/maxUnavailable", json!(7)).instead_of("/spec/minAvailable"),
            Edit::new("/spec/minAvailable", json!(7)).instead_of("/spec/maxUnavailable"),
            Edit::new("/spec/unhealthyPodEvictionPolicy", json!("AlwaysAllow")),
        ],
        "Secret" | "ConfigMap" => existing("/data")
            .into_iter()
            .chain([Edit::new("/data/mine", json!("bWluZQo9"))])
            .collect(),
        "Role" | "ClusterRole" => {
            vec![grown(
                "/rules",
                json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}),
            )]
        }
        "RoleBinding" | "ClusterRoleBinding" => {
            vec![grown(
                "/subjects",
                json!({"kind": "ServiceAccount", "namespace": "mine", "name": "mine"}),
            )]
        }
        "ServiceAccount" => vec![
            Edit::new("/imagePullSecrets", json!({"name": "mine"})),
            Edit::new("/secrets", json!({"name": "mine"})),
            Edit::new("/automountServiceAccountToken", json!(false)),
        ],
        _ => vec![Edit::new("/description", json!("mine"))],
    });
    edits
}

/// The folders of a package's two newest bundles, or its only one twice.
fn newest_pairs() -> Vec<[PathBuf; 2]> {
    let rendered = std::fs::read(corpus("operators/bundles-rendered.json")).unwrap();
    let rendered: BTreeMap<String, Value> = serde_json::from_slice(&rendered).unwrap();
    let mut packages = BTreeMap::<&str, BTreeMap<towline_catalog::Version, PathBuf>>::new();
    for (folder, bundle) in &rendered {
        let mut properties = items(&bundle["properties"]).iter();
        let package = properties.find(|property| property["type"] == "olm.package").unwrap();
        packages.entry(text(package, "/value/packageName")).or_default().insert(
            text(package, "/value/version").parse().unwrap(),
            corpus("operators/bundles").join(folder),
        );
    }
    let pair = |mut folders: BTreeMap<_, PathBuf>| {
        let (_, new) = folders.pop_last().unwrap();
        [folders.pop_last().map_or_else(|| new.clone(), |(_, old)| old), new]
    };
    packages.into_values().map(pair).collect()
}

/// A bundle's objects, by kind and name.
fn manifests(folder: &Path) -> BTreeMap<(String, String), Value> {
    let blobs = Catalog::render(folder).blobs;
    let properties = blobs.iter().flat_map(|blob| items(&blob["properties"]));
    let mut manifests = BTreeMap::<(String, String), Value>::new();
    for property in properties.filter(|property| property["type"] == "olm.bundle.object") {
        let json = BASE64_STANDARD.decode(text(property, "/value/data")).unwrap();
        let mut manifest: Value = serde_json::from_slice(&json).unwrap();
        let kind = text(&manifest, "/kind").to_owned();
        if json.len() <= MAX_MANIFEST_BYTES
            && KINDS.contains(&(text(&manifest, "/apiVersion"), &kind))
            && manifests.keys().filter(|(other, _)| *other == kind).count() < MAX_OBJECTS_OF_A_KIND
            && manifest["type"] != "kubernetes.io/service-account-token"
        {
            manifest.as_object_mut().unwrap().remove("status");
            let metadata = manifest["metadata"].as_object_mut().unwrap();
            metadata.retain(|key, _| ["name", "labels", "annotations"].contains(&key.as_str()));
            manifests.insert((kind, name(&manifest).to_owned()), manifest);
        }
    }
    manifests
}

/// What the API server would store, if it accepts `object` as a new one or in place of `live`.
fn dry_run(ns: &Namespace, object: &Value, live: Option<&Value>) -> Option<Value> {
    let mut object = object.clone();
    let (method, name) = live.map_or(("POST", ""), |live| ("PUT", name(live)));
    if let Some(live) = live {
        object["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
    }
    let path = format!("{}?dryRun=All", ns.path(text(&object, "/kind"), name));
    ns.request(method, &path, "application/json", &object).ok()
}

/// Whether `found` has every field that `sent` sets, with the value that it has in the server's `echo`.
fn agrees(field: &str, sent: &Value, echo: &Value, found: &Value) -> bool {
    match (sent, echo) {
        (Value::Null, _) | (_, Value::Null) => true,
        (Value::Object(fields), _) => {
            fields.iter().all(|(key, value)| agrees(key, value, &echo[key], &found[key]))
        }
        (Value::Array(list), Value::Array(echoed)) if MERGED_LISTS.contains(&field) => {
            let is_found =
                |(sent, echo)| items(found).iter().any(|found| agrees("", sent, echo, found));
            list.iter().zip(echoed).all(is_found)
        }
        _ => echo == found,
    }
}

/// Makes some of the possible edits, and gives those that the object still shows.
fn edit_at_random(
    ns: &Namespace,
    random: &mut Rng,
    live: &mut Value,
    ca_bundle: &str,
) -> Vec<Edit> {
    let path = format!("{}?fieldManager=other", ns.path(text(live, "/kind"), name(live)));
    let mut edits = possible_edits(live, ca_bundle);
    random.shuffle(&mut edits);
    edits.truncate(random.usize(1..=edits.len()));
    edits.retain(|edit| {
        let answer = ns.request("PUT", &path, "application/json", &edit.made_in(live));
        answer.is_ok_and(|edited| std::mem::replace(live, edited) != *live)
    });
    edits.retain(|edit| {
        let alone = edit.added_to(&Value::Null);
        agrees("", &alone, &alone, live)
    });
    edits
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_an_upgrade_completes_wherever_a_put_would_and_keeps_the_edits_that_fit() {
    let (cluster, mut random) = (Cluster::start(), Rng::with_seed(SEED));
    let ca_bundle = BASE64_STANDARD.encode(&cluster.ca.pem);
    cluster.within("olm").create(object(
        "Service",
        "convert",
        json!({"spec": {"ports": [{"port": 443}]}}),
    ));
    let mut counts = BTreeMap::<&str, usize>::new();
    let mut pairs = newest_pairs();
    random.shuffle(&mut pairs);
    for [old_folder, new_folder] in pairs.into_iter().take(PACKAGES) {
        println!("{}", new_folder.display());
        let ns = cluster.namespace("edited");
        let (mut old, mut new) = (manifests(&old_folder), manifests(&new_folder));
        // This also leaves out the cluster-scoped objects that an earlier package has made.
        old.retain(|_, manifest| dry_run(&ns, manifest, None).is_some());
        if old.is_empty() {
            continue;
        }
        let first = old.values().cloned().fold(a1(), Bundle::object);
        let server = install(&ns, "a", first.clone());

        let mut expectations = Vec::new();
        new.retain(|key, manifest| {
            let Some(previous) = old.get(key) else {
                return dry_run(&ns, manifest, None).is_some();
            };
            let mut live = ns.get(&key.0, &key.1);
            let edits = edit_at_random(&ns, &mut random, &mut live, &ca_bundle);
            let Some(mut echo) = dry_run(&ns, manifest, Some(&live)) else { return false };
            let mut expected = manifest.clone();
            for edit in edits {
                let with_edit = edit.added_to(&expected);
                let outcome = if edit.is_overruled(previous, manifest) {
                    "overruled"
                } else if let Some(accepted) = dry_run(&ns, &with_edit, Some(&live)) {
                    (expected, echo) = (with_edit, accepted);
                    "kept"
                } else {
                    "invalid beside the bundle"
                };
                *counts.entry(outcome).or_default() += 1;
            }
            expectations.push((expected, echo));
            true
        });

        let second = new.into_values().fold(a2().replaces("1.0.0"), Bundle::object);
        server.publish(&Catalog::of(&[first, second]));
        wait_complete(&ns, "a.v2.0.0");
        for (expected, echo) in &expectations {
            let found = ns.get(text(expected, "/kind"), name(expected));
            assert!(agrees("", expected, echo, &found), "expected {expected}\nfound {found}");
        }
        *counts.entry("objects").or_default() += expectations.len();
        ns.delete("CatalogSource", "catalog");
    }
    println!("outcomes: {counts:?}");
    assert!(counts.len() == 4 && counts.values().all(|&count| count >= 10), "{counts:?}");
}
