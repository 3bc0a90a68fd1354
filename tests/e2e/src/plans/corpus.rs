//! Published bundles, and what OLM made of them.

use std::collections::BTreeMap;

use towline_testbed::prelude::*;

use super::*;

/// The part of an object that a plan decides, without generated fields or olm-operator's.
fn stable_part(object: &Value) -> Value {
    let metadata = &object["metadata"];
    let without = |map: &Value, prefixes: &[&str]| -> Value {
        let entries = map.as_object().into_iter().flatten();
        let kept =
            entries.filter(|(key, _)| !prefixes.iter().any(|prefix| key.starts_with(prefix)));
        kept.map(|(key, value)| (key.clone(), value.clone())).collect()
    };
    let owners: Vec<_> =
        items(&metadata["ownerReferences"]).iter().map(|owner| without(owner, &["uid"])).collect();
    let cut = ["alm-examples", "olm.operator", "olm.targetNamespaces"];
    json!({
        "labels": without(&metadata["labels"], &["operators.coreos.com/"]),
        "annotations": without(&metadata["annotations"], &cut),
        "owners": owners,
        "fields": (["rules", "roleRef", "subjects"].map(|key| &object[key])),
        "replaces": object["spec"]["replaces"],
    })
}

fn stable_plan_part(plan: &Value) -> Value {
    let status = &plan["status"];
    let keys = ["group", "version", "kind", "name", "sourceName", "sourceNamespace"];
    let step = |step: &Value| {
        json!([step["resolving"], keys.map(|key| &step["resource"][key])]).to_string()
    };
    let mut steps: Vec<String> = items(&status["plan"]).iter().map(step).collect();
    steps.sort();
    json!({
        "spec": plan["spec"], "owners": stable_part(plan)["owners"], "steps": steps, "phase": status["phase"],
        "catalogSources": status["catalogSources"], "installed": condition(plan, "Installed")["status"],
        "started": status["startTime"].is_string(),
    })
}

#[track_caller]
fn assert_as_recorded(ns: &Namespace, file: &str) {
    let recorded = read_yaml(corpus("olm-recorded").join(file));
    let mut compared = 0;
    for theirs in recorded.iter().filter(|object| object["kind"] == "InstallPlan") {
        let ours = ns.wait_plan(
            text(theirs, "/spec/clusterServiceVersionNames/0"),
            text(theirs, "/status/phase"),
        );
        assert_eq!(stable_plan_part(&ours), stable_plan_part(theirs), "{file}");
        for step in items(&theirs["status"]["plan"]) {
            let (kind, name) = (text(step, "/resource/kind"), text(step, "/resource/name"));
            let Some(theirs) =
                recorded.iter().find(|other| other["kind"] == kind && super::name(other) == name)
            else {
                continue;
            };
            eventually_eq(stable_part(theirs), || stable_part(&ns.get(kind, name)));
            compared += 1;
        }
    }
    assert!(compared >= 7, "{file}: {compared}");
    let theirs = recorded.iter().find(|object| object["kind"] == "Subscription").unwrap();
    let summary = |subscription: &Value| {
        let status = &subscription["status"];
        let conditions = items(&status["conditions"])
            .iter()
            .map(|condition| json!([condition["type"], condition["status"], condition["reason"]]));
        let fields = ["currentCSV", "installedCSV", "state", "installPlanGeneration"]
            .map(|key| &status[key]);
        json!([fields, conditions.collect::<Value>()])
    };
    eventually_eq(summary(theirs), || summary(&ns.get("Subscription", "etcd")));
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_objects_agree_with_those_that_olm_wrote() {
    let cluster = Cluster::on(ControlPlane::start().with_controllers(), |_| {});
    let ns = Namespace::new(&cluster, "apps");
    let bundles = Catalog::render(corpus("operators/bundles/etcd"));
    // The catalog of the recording had these entries, and no property but the package.
    let catalog = |entries: Value| {
        let mut blobs = bundles.blobs.clone();
        blobs.retain(|blob| items(&entries).iter().any(|entry| entry["name"] == blob["name"]));
        for blob in &mut blobs {
            blob["properties"]
                .as_array_mut()
                .unwrap()
                .retain(|property| property["type"] != "olm.gvk");
        }
        blobs.push(json!({"schema": "olm.package", "name": "etcd", "defaultChannel": "singlenamespace-alpha"}));
        blobs.push(json!({"schema": "olm.channel", "package": "etcd", "name": "singlenamespace-alpha", "entries": entries}));
        Catalog { blobs }
    };
    let first = json!({"name": "etcdoperator.v0.9.2", "replaces": "etcdoperator.v0.9.0"});
    let server = catalog(json!([first])).serve();
    let global = Namespace::empty(&cluster, "olm");
    global.catalog_source("catalog", json!({"sourceType": "grpc", "address": server.address}));
    ns.subscribe_with(
        "etcd",
        json!({"sourceNamespace": "olm", "channel": "singlenamespace-alpha"}),
    );
    assert_as_recorded(&ns, "etcd-1-installed.yaml");

    ns.patch("Subscription", "etcd", json!({"spec": {"installPlanApproval": "Manual"}}));
    server.publish(&catalog(
        json!([first, {"name": "etcdoperator.v0.9.4", "replaces": "etcdoperator.v0.9.2"}]),
    ));
    assert_as_recorded(&ns, "etcd-2-awaiting-approval.yaml");
    ns.approve(&ns.wait_plan("etcdoperator.v0.9.4", "RequiresApproval"));
    assert_as_recorded(&ns, "etcd-3-upgraded.yaml");
}

/// Causes that lie in a bundle or in an API that the cluster lacks, by the words that name them.
const CAUSES: [(&str, &str); 4] = [
    ("has served only apiextensions.k8s.io/v1", "a v1beta1 CRD"),
    ("the cluster does not serve", "an API that the cluster lacks"),
    ("has no valid apiVersion", "a manifest without an apiVersion"),
    ("a bundle may not hold", "a kind that cannot be installed"),
];

/// A catalog of the package's newest bundle alone, without its requirements: this is about its manifests.
pub(crate) fn newest(package: &std::path::Path) -> (String, String, Catalog) {
    let rendered = std::fs::read(corpus("operators/bundles-rendered.json")).unwrap();
    let rendered: BTreeMap<String, Value> = serde_json::from_slice(&rendered).unwrap();
    let version = |bundle: &Value| -> towline_catalog::Version {
        let mut properties = items(&bundle["properties"]).iter();
        let package = properties.find(|property| property["type"] == "olm.package").unwrap();
        text(package, "/value/version").parse().unwrap()
    };
    let folders = rendered.iter().map(|(key, blob)| (corpus("operators/bundles").join(key), blob));
    let folders = folders.filter(|(folder, _)| folder.starts_with(package));
    let (folder, _) = folders.max_by_key(|(_, bundle)| version(bundle)).unwrap();
    let mut blobs = Catalog::render(folder).blobs.into_iter();
    let mut bundle = blobs.find(|blob| blob["schema"] == "olm.bundle").unwrap();
    let requires = |property: &Value| {
        text(property, "/type").ends_with(".required") || property["type"] == "olm.constraint"
    };
    bundle["properties"].as_array_mut().unwrap().retain(|property| !requires(property));
    let (package, csv) = (text(&bundle, "/package").to_owned(), text(&bundle, "/name").to_owned());
    let blobs = vec![
        json!({"schema": "olm.package", "name": package, "defaultChannel": "newest"}),
        json!({"schema": "olm.channel", "package": package, "name": "newest", "entries": [{"name": csv}]}),
        bundle,
    ];
    (package, csv, Catalog { blobs })
}

/// How an install ended: `None` if it is complete, else the message.
pub(crate) fn outcome(ns: &Namespace, package: &str) -> Option<String> {
    eventually_within(Duration::from_mins(5), &format!("an outcome for {package}"), || {
        let failure = condition(&ns.get("Subscription", package), "BundleUnpackFailed")["message"]
            .as_str()
            .map(str::to_owned);
        let plan = ns.list("InstallPlan").pop().unwrap_or_default();
        match text(&plan, "/status/phase") {
            "Complete" => Some(None),
            "Failed" => Some(Some(text(&plan, "/status/message").to_owned())),
            _ => failure.map(Some),
        }
    })
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_the_newest_bundle_of_each_package_installs_or_says_why_not() {
    let cluster = Cluster::start();
    let folders =
        std::fs::read_dir(corpus("operators/bundles")).unwrap().map(|entry| entry.unwrap().path());
    let mut folders: Vec<_> = folders.filter(|path| path.is_dir()).collect();
    folders.sort();
    let mut counts: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    let mut lacking = Vec::new();
    for folder in &folders {
        let (package, csv, catalog) = newest(folder);
        let ns = cluster.namespace("newest");
        let server = ns.serve(&catalog);
        ns.subscribe(&package);
        let Some(message) = outcome(&ns, &package) else {
            counts.entry("installed").or_default().push(csv);
            ns.delete("CatalogSource", "catalog");
            continue;
        };
        println!("{csv}: {message}");
        let cause = CAUSES.iter().find(|(words, _)| message.contains(words));
        counts.entry(cause.map_or("unexplained", |cause| cause.1)).or_default().push(csv.clone());
        if cause == Some(&CAUSES[1]) {
            lacking.push((ns, server, csv));
        }
    }
    for (outcome, csvs) in &counts {
        println!("{} of {}: {outcome}", csvs.len(), folders.len());
    }
    assert_eq!(counts.get("unexplained"), None);
    assert!(counts["installed"].len() > folders.len() / 2);

    for kind in ["ServiceMonitor", "PrometheusRule"] {
        cluster.apply(crd("monitoring.coreos.com", kind));
    }
    for (ns, _server, csv) in &lacking {
        ns.wait_plan(csv, "Complete");
    }
}
