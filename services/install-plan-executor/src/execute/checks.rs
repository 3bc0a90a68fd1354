//! What must hold before a plan's first write, apart from the safety of its CRDs.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use serde_json::json;
use towline_plan::{CsvFacts, Stage};
use towline_resources::olm::{ClusterServiceVersion, PROPERTIES_ANNOTATION};

use super::alarms::Alarm;
use super::api::{Api, Mode, Path};
use super::attempt::{Attempt, Task};
use super::problem::{CHECK_FAILED, COMPONENT_FAILED, Problem, Severity};
use crate::cluster::Cluster;

/// Kubernetes itself serves these.
const BUILT_IN: [&str; 7] = [
    "v1",
    "apiextensions.k8s.io/v1",
    "networking.k8s.io/v1",
    "operators.coreos.com/v1alpha1",
    "policy/v1",
    "rbac.authorization.k8s.io/v1",
    "scheduling.k8s.io/v1",
];

/// The account that plans in `namespace` run as; `None` for Towline's own identity.
pub(super) fn account(
    cluster: &Cluster,
    namespace: &str,
) -> Result<Option<ObjectReference>, Problem> {
    let unready = |message: String| Err(Problem::new(Severity::Waiting, CHECK_FAILED, message));
    let groups = cluster.groups.in_namespace(namespace);
    // One that cannot be read may well name an account.
    if let Some(group) = cluster.groups.undecodable(namespace).first() {
        let name = group.metadata.name.as_deref().unwrap_or_default();
        return unready(format!("OperatorGroup {name} cannot be read: {}", group.error));
    }
    let group = match &groups[..] {
        [group] => group,
        [] => return unready(format!("namespace {namespace} has no OperatorGroup. Create one.")),
        all => {
            return unready(format!(
                "namespace {namespace} has {} OperatorGroups. Delete all but one.",
                all.len()
            ));
        }
    };
    let (name, account) = (group.name_any(), &group.spec.service_account_name);
    let Some(status) = group.status.as_ref().filter(|status| !status.namespaces.is_empty()) else {
        return unready(format!(
            "OperatorGroup {name} has no status.namespaces. Check that olm-operator runs, and that the group selects a namespace."
        ));
    };
    if account.is_empty() {
        return Ok(None);
    }
    match status.service_account_ref.as_ref().filter(|found| found.name.as_ref() == Some(account)) {
        Some(found) => Ok(Some(ObjectReference { resource_version: None, ..found.clone() })),
        None => unready(format!(
            "olm-operator has not found ServiceAccount {account}, which OperatorGroup {name} names. Create it."
        )),
    }
}

/// The API server as `account` sees it. There is no falling back to our own identity.
pub(super) async fn assume(
    cluster: &Cluster,
    namespace: &str,
    account: &str,
) -> Result<Api, Problem> {
    let refused = |cause: &dyn std::fmt::Display| {
        let message = format!("cannot act as ServiceAccount {account}: {cause}");
        let alarm = Alarm::object("v1", "serviceaccounts", Some(namespace), account);
        Problem::new(Severity::Waiting, COMPONENT_FAILED, message).until([alarm])
    };
    let path =
        format!("{}/token", Path::new("v1", "serviceaccounts", Some(namespace), account).object);
    // The shortest life that the server grants. Each attempt has a token of its own.
    let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": 600}});
    let answer = Api(cluster.guest.client.clone()).create(&path, &request, Mode::Write).await;
    let answer = answer.map_err(|error| refused(&error))?;
    let token = answer.object["status"]["token"].as_str().filter(|token| !token.is_empty());
    let token = token.ok_or_else(|| refused(&"the server issued no token"))?;
    cluster.guest.scoped_client(token).map(Api).map_err(|error| refused(&error))
}

/// The facts of a CSV in the cluster.
pub(super) fn facts(csv: &ClusterServiceVersion) -> CsvFacts {
    let annotations = json!({PROPERTIES_ANNOTATION: csv.annotations().get(PROPERTIES_ANNOTATION)});
    CsvFacts::of(
        &json!({"metadata": {"name": csv.metadata.name, "annotations": annotations}, "spec": csv.spec}),
    )
}

impl Attempt<'_> {
    /// Decides whether an approved plan may begin. This is the one place that holds a plan back: it is
    /// called before the first write, and never for a plan that has started.
    pub(super) async fn admit(&self) -> Result<(), Problem> {
        self.check_kubernetes_version().await?;
        let new: Vec<_> = self.csvs.values().filter(|csv| !self.exists(&csv.name)).collect();
        let cleared = crate::policy::clear(self.cluster, self.namespace, &new).await;
        cleared.map_err(|(reason, message)| Problem::new(Severity::Waiting, reason, message))
    }

    /// The plan's CSVs that retire an installed one and do not exist yet.
    pub(super) fn upgrades(&self) -> impl Iterator<Item = &CsvFacts> {
        self.csvs.values().filter(|csv| self.exists(&csv.replaces) && !self.exists(&csv.name))
    }

    /// The CSV that has taken the place of the plan's `csv`. Writing that one's objects now would undo the upgrade.
    pub(super) fn successor(&self, csv: &CsvFacts, was_created: bool) -> Option<String> {
        let retired = was_created && !self.exists(&csv.name);
        let installed = self.cluster.csvs.in_namespace(self.namespace);
        let mut others = installed
            .iter()
            .filter(|other| ![&csv.name, &csv.replaces].contains(&&other.name_any()));
        let successor = others.find(|other| {
            other.spec.replaces == csv.name || (retired && facts(other).is_newer_than(csv))
        });
        successor.map(|successor| successor.name_any())
    }

    fn exists(&self, csv: &str) -> bool {
        self.cluster.csvs.get(self.namespace, csv).is_some()
    }

    async fn check_kubernetes_version(&self) -> Result<(), Problem> {
        let demanding =
            |csv: &&CsvFacts| !csv.min_kube_version.is_empty() && !self.exists(&csv.name);
        let demanding: Vec<&CsvFacts> = self.csvs.values().filter(demanding).collect();
        if demanding.is_empty() {
            return Ok(());
        }
        let unknown = |error| {
            Problem::new(
                Severity::Waiting,
                COMPONENT_FAILED,
                format_args!("cannot read the cluster's version: {error}"),
            )
        };
        let version = self.own.get("/version").await.map_err(unknown)?.unwrap_or_default();
        let version = version["gitVersion"].as_str().unwrap_or_default();
        let Some(csv) = demanding.iter().find(|csv| csv.needs_newer_than(version)) else {
            return Ok(());
        };
        let message = format!(
            "{} has minKubeVersion {}, and the cluster runs {version}. It installs once the cluster is upgraded.",
            csv.name, csv.min_kube_version
        );
        Err(Problem::new(Severity::Waiting, "KubernetesTooOld", message))
    }

    /// Refuses objects of an API that neither the cluster nor the plan has.
    pub(super) async fn check_apis(&self, pending: &[&Task]) -> Result<(), Problem> {
        let mut wanted: BTreeMap<&str, Vec<&Task>> = BTreeMap::new();
        for task in pending.iter().filter(|task| !BUILT_IN.contains(&task.object.api_version())) {
            if !pending.iter().any(|other| {
                other.kind.stage == Stage::Crds && other.object.name == task.resource()
            }) {
                wanted.entry(task.object.api_version()).or_default().push(task);
            }
        }
        for (api_version, tasks) in wanted {
            let found = self.own.get(&Path::root(api_version)).await;
            let found = found
                .map_err(|error| Problem::request(&tasks[0].object, &error))?
                .unwrap_or_default();
            let served = found["resources"].as_array().into_iter().flatten();
            let served: Vec<_> = served.filter_map(|it| it["name"].as_str()).collect();
            if let Some(task) = tasks.iter().find(|task| !served.contains(&task.kind.plural)) {
                let cause = format!(
                    "the cluster does not serve {} in {api_version}. The plan resumes once it does.",
                    task.kind.name
                );
                return Err(Problem::of(Severity::Failed, &task.object, cause)
                    .until([Alarm::crd(&task.resource())]));
            }
        }
        Ok(())
    }
}
