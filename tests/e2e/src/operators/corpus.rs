//! The newest bundle of each published package.

use std::collections::BTreeMap;

use super::*;
use crate::plans::corpus::{newest, outcome};

/// Runs one bundle and removes it again. Returns why it does not run, if it does not.
fn try_out(cluster: &Cluster, folder: &std::path::Path) -> Result<(), String> {
    let ((package, csv, catalog), ns) = (newest(folder), cluster.empty_namespace("newest"));
    let is_local = catalog.csv(&csv).is_some_and(|csv| supports(&csv, "OwnNamespace"));
    ns.operator_group(if is_local { json!({"targetNamespaces": [ns.name]}) } else { json!({}) });
    ns.apply(object("v1", "ServiceAccount", "default", json!({})));
    let _server = ns.serve(&catalog);
    ns.subscribe(&package);
    let ended = outcome(&ns, &package)
        .map_or_else(|| settle(&ns, &csv), |_| Err("its plan does not complete".to_owned()));
    for (kind, name) in [
        ("Subscription", &*package),
        ("CatalogSource", "catalog"),
        (CSV, &csv),
        ("OperatorGroup", "group"),
    ] {
        ns.delete(kind, name);
    }
    ns.wait_gone(CSV, &csv);
    ended
}

fn settle(ns: &Namespace, csv: &str) -> Result<(), String> {
    let is_passing = |status: &Value| {
        text(status, "/message").contains("InstallPlan")
            || text(status, "/message").contains("Established")
    };
    let settled = ns.wait(CSV, csv, |csv| {
        let status = &csv["status"];
        matches!(text(status, "/phase"), "Succeeded" | "Failed" | "Pending") && !is_passing(status)
            || text(status, "/message").contains("APIService")
    });
    let (status, message) = (&settled["status"], text(&settled, "/status/message"));
    println!("{csv}: {} {message}", status["phase"]);
    match text(status, "/phase") {
        "Succeeded" if message == "install strategy completed with no errors" => Ok(()),
        "Pending" if !message.contains("ServiceAccount") => {
            Err("it requires an API that the cluster lacks".to_owned())
        }
        "Installing" => Err("its aggregated API needs a real pod".to_owned()),
        _ => Err(format!("unexplained: {message}")),
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_every_newest_bundle_whose_apis_the_cluster_has_succeeds() {
    let plane = ControlPlane::bare();
    plane.apply_all(derived_olm_crds().into_iter().chain(
        ["ServiceMonitor", "PrometheusRule"].map(|kind| crd("monitoring.coreos.com", kind)),
    ));
    let cluster = Cluster::on(plane, |_| {});
    let mut folders: Vec<_> = std::fs::read_dir(corpus("operators/bundles"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    folders.retain(|path| path.is_dir());
    folders.sort();
    let mut outcomes = BTreeMap::<_, Vec<_>>::new();
    for folder in &folders {
        outcomes.entry(try_out(&cluster, folder)).or_default().push(folder.file_name().unwrap());
    }
    println!("{outcomes:?}");
    let succeeded = outcomes.remove(&Ok(())).unwrap();
    let is_explained =
        |outcome: &Result<(), String>| !outcome.as_ref().unwrap_err().starts_with("unexplained");
    assert!(outcomes.keys().all(is_explained), "{outcomes:#?}");
    assert_eq!(folders.len() - succeeded.len(), 2, "{outcomes:#?}");
}
