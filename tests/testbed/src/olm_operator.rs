//! A stand-in for OLM's `olm-operator`: it writes the statuses that Towline reads, and runs nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::stream::{self, StreamExt};
use kube::Client;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::api::{items, send};
use crate::wait::RUNTIME;
use crate::{Api, ControlPlane, Refusal, text};

const GROUPS: (&str, &str) = ("v1", "operatorgroups");
const CSVS: (&str, &str) = ("v1alpha1", "clusterserviceversions");
const PLANS: (&str, &str) = ("v1alpha1", "installplans");
const RETRY: Duration = Duration::from_millis(250);

/// Runs until dropped.
///
/// - An OperatorGroup gets `status.namespaces`, and `status.serviceAccountRef` once its
///   ServiceAccount exists.
/// - A CSV is `Pending` while its InstallPlan is unfinished, as the real one waits for its RBAC.
///   Then it takes the phase that its annotation [`PHASE`](Self::PHASE) names, else `Succeeded`.
/// - A replaced CSV is `Replacing`, and is deleted once its successor has succeeded.
/// - A namespace is left alone if its OperatorGroup has the annotation [`IGNORE`](Self::IGNORE).
pub struct OlmOperator(JoinHandle<()>);

impl OlmOperator {
    /// On a CSV: the phase to give it.
    pub const PHASE: &str = "test.towline.dev/phase";
    /// On an OperatorGroup: leave this namespace to the test.
    pub const IGNORE: &str = "test.towline.dev/ignore";

    /// Starts it, as the user `olm-operator`.
    pub fn start(plane: &ControlPlane) -> Self {
        let server = format!("https://{}", plane.address);
        Self::with(&Api::connect(&plane.kubeconfig_text("olm-operator", &server)))
    }

    /// Starts it on any cluster.
    pub fn with(api: &Api) -> Self {
        Self(RUNTIME.spawn(run(api.client())))
    }
}

impl Drop for OlmOperator {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn run(client: Client) {
    let (changed, mut pending) = mpsc::unbounded_channel();
    let watches = [GROUPS, CSVS, PLANS].map(|kind| watch(client.clone(), kind, &changed));
    let work = async {
        let mut batch = Vec::new();
        while pending.recv_many(&mut batch, usize::MAX).await > 0 {
            let namespaces: BTreeSet<String> = batch.drain(..).collect();
            let passes = stream::iter(namespaces).for_each_concurrent(8, |namespace| {
                let (client, changed) = (client.clone(), changed.clone());
                async move {
                    if (Pass { client, namespace: &namespace }).run().await.is_err() {
                        tokio::spawn(async move {
                            sleep(RETRY).await;
                            changed.send(namespace)
                        });
                    }
                }
            });
            passes.await;
        }
    };
    tokio::join!(futures::future::join_all(watches), work);
}

async fn watch(client: Client, (version, plural): (&str, &str), changed: &UnboundedSender<String>) {
    let kind = GroupVersionKind::gvk("operators.coreos.com", version, "");
    let resource = ApiResource::from_gvk_with_plural(&kind, plural);
    let api = kube::Api::<DynamicObject>::all_with(client, &resource);
    let mut events = watcher::watcher(api, watcher::Config::default()).boxed();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(object) | Event::InitApply(object) | Event::Delete(object)) => {
                drop(changed.send(object.metadata.namespace.unwrap_or_default()));
            }
            Ok(Event::Init | Event::InitDone) => {}
            Err(_) => sleep(RETRY).await,
        }
    }
}

/// One reconcile of one namespace, with no cache that could be stale.
struct Pass<'a> {
    client: Client,
    namespace: &'a str,
}

impl Pass<'_> {
    async fn run(&self) -> Result<(), Refusal> {
        let groups = self.call("GET", GROUPS, "", Value::Null).await?;
        let groups = items(&groups["items"]);
        if groups.iter().any(|group| annotation(group, OlmOperator::IGNORE).is_some()) {
            return Ok(());
        }
        self.settle_csvs().await?;
        for group in groups {
            self.settle_group(group).await?;
        }
        Ok(())
    }

    async fn settle_group(&self, group: &Value) -> Result<(), Refusal> {
        let targets = group["spec"].get("targetNamespaces").cloned().unwrap_or_else(|| json!([""]));
        let mut status = json!({"namespaces": targets, "serviceAccountRef": null});
        let mut outcome = Ok(());
        if let Some(name) = group["spec"]["serviceAccountName"].as_str() {
            let path = format!("/api/v1/namespaces/{}/serviceaccounts/{name}", self.namespace);
            outcome = send(self.client.clone(), http::Request::get(path), Value::Null).await.map(
                |account| {
                    status["serviceAccountRef"] = json!({
                        "apiVersion": "v1",
                        "kind": "ServiceAccount",
                        "namespace": self.namespace,
                        "name": name,
                        "uid": account["metadata"]["uid"],
                    });
                },
            );
        }
        if ["namespaces", "serviceAccountRef"].iter().any(|key| group["status"][key] != status[key])
        {
            status["lastUpdated"] = group["metadata"]["creationTimestamp"].clone();
            self.set_status(GROUPS, group, status).await?;
        }
        outcome
    }

    async fn settle_csvs(&self) -> Result<(), Refusal> {
        // CSVs are listed before plans, so that the plan that made a CSV is always seen.
        let csvs = self.call("GET", CSVS, "", Value::Null).await?;
        let plans = self.call("GET", PLANS, "", Value::Null).await?;
        let (csvs, plans) = (items(&csvs["items"]), items(&plans["items"]));
        for csv in csvs.iter().filter(|csv| csv["status"]["reason"] != "Copied") {
            let name = &csv["metadata"]["name"];
            let successor = |name: &Value| csvs.iter().find(|csv| csv["spec"]["replaces"] == *name);
            let next = |csv: &&Value| successor(&csv["metadata"]["name"]);
            let mut successors = std::iter::successors(successor(name), next).take(csvs.len());
            if successors.any(|successor| successor["status"]["phase"] == "Succeeded") {
                self.call("DELETE", CSVS, text(csv, "/metadata/name"), Value::Null).await?;
                continue;
            }
            let phase = if successor(name).is_some() { "Replacing" } else { phase(csv, plans) };
            if csv["status"]["phase"] != phase {
                self.set_status(CSVS, csv, json!({"phase": phase})).await?;
            }
        }
        Ok(())
    }

    async fn set_status(&self, kind: (&str, &str), of: &Value, to: Value) -> Result<(), Refusal> {
        let path = format!("{}/status", text(of, "/metadata/name"));
        self.call("PATCH", kind, &path, json!({"status": to})).await.map(drop)
    }

    async fn call(
        &self,
        method: &str,
        (version, plural): (&str, &str),
        name: &str,
        body: Value,
    ) -> Result<Value, Refusal> {
        let namespace = self.namespace;
        let path =
            format!("/apis/operators.coreos.com/{version}/namespaces/{namespace}/{plural}/{name}");
        let request = http::Request::builder().method(method).uri(path.trim_end_matches('/'));
        let request = request.header("content-type", "application/merge-patch+json");
        send(self.client.clone(), request, body).await
    }
}

fn phase<'a>(csv: &'a Value, plans: &[Value]) -> &'a str {
    let name = &csv["metadata"]["name"];
    let planned = |phases: &[&str]| {
        plans.iter().any(|plan| {
            items(&plan["spec"]["clusterServiceVersionNames"]).contains(name)
                && phases.contains(&text(plan, "/status/phase"))
        })
    };
    let settled = csv["status"]["phase"] == "Succeeded" || planned(&["Complete"]);
    if !settled && planned(&["Installing", "Failed"]) {
        return "Pending";
    }
    annotation(csv, OlmOperator::PHASE).unwrap_or("Succeeded")
}

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}
