//! Crashes and lost responses at every write of an install and an upgrade, up to the running operator.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use towline_testbed::prelude::*;

use super::*;
use crate::interposer::{Victim, faulty_proxy, via};
use crate::operators::may_read;
use crate::operators::serving::{age_certificate, with_webhook};

/// Both versions have a CRD, a token Secret, a ConfigMap and generated RBAC.
fn bundles(group: &str) -> [Bundle; 2] {
    let fill = |bundle: Bundle, version: &str| {
        let bundle = bundle.owns(group, "Thing").object(token_secret("token", "a"));
        bundle.object(object("ConfigMap", "c", json!({"data": {version: "x"}})))
    };
    [fill(a1(), "one"), fill(a2().replaces("1.0.0"), "two")]
}

fn subscribe(ns: Namespace, server: &CatalogServer) -> Namespace {
    ns.catalog_source("catalog", json!({"sourceType": "grpc", "address": server.address}));
    ns.subscribe_with("a", json!({"startingCSV": "a.v1.0.0"}));
    ns
}

#[track_caller]
fn assert_upgraded(ns: &Namespace, group: &str) {
    ns.wait_installed("a", "a.v2.0.0");
    // The CSV can succeed while its plan still waits to repeat a write.
    for csv in ["a.v1.0.0", "a.v2.0.0"] {
        ns.wait_plan(csv, "Complete");
    }
    let plans = ns.list("InstallPlan");
    let mut outcomes: Vec<_> = plans
        .iter()
        .map(|plan| (text(plan, "/spec/clusterServiceVersionNames/0"), text(plan, "/status/phase")))
        .collect();
    outcomes.sort_unstable();
    assert_eq!(outcomes, [("a.v1.0.0", "Complete"), ("a.v2.0.0", "Complete")]);
    assert_eq!(ns.get("ConfigMap", "c")["data"], json!({"two": "x"}));
    for (kind, name) in [("ServiceAccount", "a"), ("Secret", "token"), ("ConfigMap", "c")] {
        assert!(owners(&ns.get(kind, name)).contains(&"a.v2.0.0"));
    }
    for kind in ["Role", "RoleBinding"] {
        assert_eq!(ns.select(kind, "olm.owner=a.v2.0.0").len(), 1);
    }
    let annotations =
        ns.get(CRD, &format!("things.{group}"))["metadata"]["annotations"].to_string();
    assert!(annotations.contains(&format!("\"{}/a.v2.0.0\"", ns.name)));
}

#[test]
fn a_kill_or_a_lost_response_at_any_write_or_a_restarted_api_server_loses_nothing() {
    // These share a control plane, and take turns because each needs a Towline of its own.
    let plane = ControlPlane::start();
    let kills = killed_after_every_write(&plane);
    let losses = each_response_lost_once(&plane);
    api_server_restarted_in_an_upgrade(&plane);
    println!("{kills} kills, {losses} lost responses");
}

fn killed_after_every_write(plane: &ControlPlane) -> usize {
    let victim = Victim::start(plane, |_| {});
    victim.kill_after_writes_about("killed");
    let bundles = bundles("killed.test").map(|bundle| with_webhook(bundle, "killed.test"));
    let (server, audit) = (Catalog::of(&bundles).serve(), plane.audit());
    let (ns, tenant) = (Namespace::empty(plane, "killed"), plane.create_namespace("killed-tenant"));
    ns.operator_group(json!({"targetNamespaces": ["killed-tenant"]}));
    let ns = subscribe(ns, &server);
    let only_csv = |api: &Api| matches!(&api.list(CSV)[..], [csv] if name(csv) == "a.v2.0.0");
    let count = victim.despite_kills("the upgrade", || {
        let operator = plane.find("Operator", "a.killed").unwrap_or_default().to_string();
        ns.get("Subscription", "a")["status"]["installedCSV"] == "a.v2.0.0"
            && ns.list("InstallPlan").iter().all(|plan| plan["status"]["phase"] == "Complete")
            && only_csv(&ns)
            && only_csv(&tenant)
            && may_read(plane, "killed", "a", "killed-tenant")
            && operator.contains("InstallSucceeded")
    });
    assert_upgraded(&ns, "killed.test");
    let (webhooks, secret) =
        (|| plane.list("ValidatingWebhookConfiguration"), || ns.get("Secret", "a-service-cert"));
    let is_trusted = || matches!(&webhooks()[..], [only] if only["webhooks"][0]["clientConfig"]["caBundle"] == secret()["data"]["olmCAKey"]);
    assert!(is_trusted());
    let mut writes = audit.writes_by("towline");
    writes.retain(|write| write.namespace == ns.name);
    // The account lets the new CSV run and the old one go, so it changes hands after the objects with users' data.
    let upgrade = writes.iter().rposition(|write| {
        write.resource == "clusterserviceversions"
            && write.code == 201
            && !write.uri.contains("dryRun")
    });
    let first = |resource: &str| {
        writes[upgrade.unwrap()..].iter().position(|write| write.resource == resource).unwrap()
    };
    assert!(first("configmaps") < first("serviceaccounts"));
    let created = |resource: &str| {
        writes.iter().filter(|write| write.resource == resource && write.code == 201).count()
    };
    // The Secrets are the certificate and the bundle's token.
    assert_eq!([created("deployments"), created("secrets")], [1, 2]);
    assert!(count >= 50, "only {count} kills");

    let old = age_certificate(&ns, "a", Duration::from_hours(710 * 24));
    let in_rotation = victim.despite_kills("the rotation", || {
        let (secret, pod) = (secret(), ns.get("Deployment", "a")["spec"]["template"].take());
        let hashes = [&secret, &pod].map(|object| text(object, "/metadata/annotations/olmcahash"));
        secret["data"] != old && is_trusted() && hashes[0] == hashes[1]
    });
    ns.delete("Subscription", "a");
    ns.delete(CSV, "a.v2.0.0");
    let in_deletion = victim.despite_kills("the deletion", || {
        ns.list(CSV).is_empty() && tenant.list(CSV).is_empty() && webhooks().is_empty()
    });
    // This control plane collects no garbage. Any other would now delete the rights, whose owners are gone.
    for binding in tenant.list("RoleBinding") {
        assert!(owners(&binding).iter().any(|owner| owner.starts_with("a.v")), "{binding}");
    }
    assert!(in_rotation >= 3 && in_deletion >= 3, "only {in_rotation} and {in_deletion} kills");
    count + in_rotation + in_deletion
}

/// Decides which responses are lost: that of each kind of write, at each of its turns in a namespace, once in all.
#[derive(Default)]
struct Losses {
    /// How often each namespace has made each kind of write.
    turns: HashMap<(String, String), usize>,
    lost: HashSet<(String, usize)>,
    by_namespace: HashMap<String, usize>,
}

impl Losses {
    /// Each loss is followed by a backoff, so they are spread over namespaces that work side by side.
    const IN_ONE_NAMESPACE: usize = 3;

    fn loses(&mut self, write: &str) -> bool {
        let Some(namespace) = write.rsplit_once("lost-").and_then(|(_, rest)| rest.get(..2)) else {
            return false;
        };
        // The method and the URI, without the names that differ between namespaces.
        let words = write.split(' ').take(2).flat_map(|part| part.split(['/', '?', '&', '=']));
        let kind: String = words.filter(|word| word.chars().all(char::is_alphabetic)).collect();
        let turn = self.turns.entry((namespace.to_owned(), kind.clone())).or_default();
        *turn += 1;
        let count = self.by_namespace.entry(namespace.to_owned()).or_default();
        let is_lost = *count < Self::IN_ONE_NAMESPACE && self.lost.insert((kind, *turn));
        *count += usize::from(is_lost);
        is_lost
    }
}

fn each_response_lost_once(plane: &ControlPlane) -> usize {
    let losses = Arc::new(Mutex::new(Losses::default()));
    let shared = Arc::clone(&losses);
    let kubeconfig = faulty_proxy(plane, Arc::new(move |write| shared.lock().loses(write)));
    let towline = Towline::run_with(plane, via(kubeconfig));
    let server = Catalog::of(&bundles("lost.test")).serve();
    // A namespace that could have lost one more response has made no write that was never lost.
    let covers_every_write = (0..90).step_by(6).any(|first| {
        let batch = (first..first + 6)
            .map(|n| subscribe(Namespace::new(plane, &format!("lost-{n:02}")), &server));
        for ns in batch.collect::<Vec<_>>() {
            assert_upgraded(&ns, "lost.test");
            ns.delete("CatalogSource", "catalog");
        }
        losses.lock().by_namespace.values().any(|&count| count < Losses::IN_ONE_NAMESPACE)
    });
    towline.terminate();
    let count = losses.lock().lost.len();
    assert!(covers_every_write && count >= 50, "{count} losses do not cover every write");
    count
}

fn api_server_restarted_in_an_upgrade(plane: &ControlPlane) {
    let ((reached, wait), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
    let resumed = Mutex::new(Some(resumed));
    let fault = move |write: &str| {
        let creates =
            write.starts_with("POST") && write.contains("restarted/clusterserviceversions");
        let upgrade = creates && write.contains("a.v2.0.0") && !write.contains("dryRun");
        if upgrade && let Some(resumed) = resumed.lock().take() {
            reached.send(()).unwrap();
            tokio::task::block_in_place(|| resumed.recv().ok());
        }
        false
    };
    let kubeconfig = faulty_proxy(plane, Arc::new(fault));
    let _towline = Towline::run_with(plane, via(kubeconfig));
    let server = Catalog::of(&bundles("restarted.test")).serve();
    let ns = subscribe(Namespace::new(plane, "restarted"), &server);
    eventually("the new CSV", || wait.try_recv().ok());
    plane.apiserver.kill();
    drop(resume);
    plane.restart();
    assert_upgraded(&ns, "restarted.test");
}
