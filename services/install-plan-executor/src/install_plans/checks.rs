//! What must hold before a plan's first write, apart from the safety of its CRDs.

use std::cmp::Ordering;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_catalog::Version;
use towline_controller::{Reads, Scope};
use towline_install_plan::CsvFacts;
use towline_kube_types::olm::{COPIED_FROM_LABEL, ClusterServiceVersion, PROPERTIES_ANNOTATION};
use towline_kube_types::reasons::{HoldReason, PlanReason};
use towline_subscriptions::options::Options;

use super::attempt::{Attempt, Task};
use super::problem::{Problem, Severity};
use super::progress::Progress;
use crate::guest::Cluster;
use crate::guest::api::{Api, Path};
use crate::guest::triggers::RetryTrigger;

/// The account that plans in `namespace` run as; `None` for Towline's own identity.
pub(super) fn account(
    cluster: &Cluster,
    read: &Reads,
    namespace: &str,
) -> Result<Option<ObjectReference>, Problem> {
    let unready = |message: String| {
        Err(Problem::new(Severity::Waiting, PlanReason::InstallCheckFailed, message))
    };
    let groups = cluster.groups.in_namespace(&read.with_status(), namespace);
    // One that cannot be read may well name an account.
    if let Some(group) = cluster.groups.undecodable(read, Scope::Namespace(namespace)).first() {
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

/// A client that acts as `account`. If that fails, Towline's own identity is never used instead.
pub(super) async fn assume(
    cluster: &Cluster,
    namespace: &str,
    account: &str,
) -> Result<Api, Problem> {
    Api::of_account(&cluster.guest, namespace, account).await.map_err(|message| {
        let trigger = RetryTrigger::account(namespace, account);
        Problem::new(Severity::Waiting, PlanReason::InstallComponentFailed, message)
            .until([trigger])
    })
}

/// The facts of a CSV in the cluster.
pub(super) fn facts(csv: &ClusterServiceVersion) -> CsvFacts {
    let annotations = json!({PROPERTIES_ANNOTATION: csv.annotations().get(PROPERTIES_ANNOTATION)});
    CsvFacts::of(
        &json!({"metadata": {"name": csv.metadata.name, "annotations": annotations}, "spec": csv.spec}),
    )
}

impl Attempt<'_> {
    /// Decides whether an approved plan may go on. This is the one place that holds a plan back, and it does so for as
    /// long as one of the plan's CSVs does not exist, whatever the plan's status says about its start.
    pub(super) async fn admit(&self, progress: &mut Progress<'_>) -> Result<(), Problem> {
        let newer = self
            .plan
            .rolls_back()
            .and_then(|from| self.cluster.csvs.get(&self.children, self.namespace, from));
        if let Some(newer) = newer {
            return self.admit_rollback(&newer, progress).await;
        }
        let new: Vec<_> = self.csvs.values().filter(|csv| !self.exists(&csv.name)).collect();
        let mut outcome = new.iter().try_for_each(|csv| self.check_subscription(csv).map(drop));
        if outcome.is_ok() {
            outcome = self.check_kubernetes_version().await;
        }
        if outcome.is_ok() {
            let cleared =
                crate::policies::clear(self.cluster, self.read, self.namespace, &new).await;
            outcome = cleared.map_err(Problem::held);
        }
        if let Err(problem) = &mut outcome {
            if !progress.has_written() && new.len() == self.csvs.len() {
                progress.undo_start();
            } else if matches!(
                problem.reason,
                PlanReason::Held(HoldReason::Banned) | PlanReason::HeldBySubscription
            ) {
                // No ban or pin ends by itself, and a plan that has written can be replaced only once it has failed.
                problem.severity = Severity::Failed;
            }
        }
        outcome
    }

    /// Holds a CSV if its Subscription, which may have changed since the plan was made, rules it out or is invalid.
    /// Otherwise it gives the versions that the Subscription is to be rolled back from.
    pub(super) fn check_subscription(&self, csv: &CsvFacts) -> Result<Vec<Version>, Problem> {
        let Some(subscription) =
            self.cluster.subscription_to(self.read, self.namespace, &csv.package)
        else {
            return Ok(Vec::new());
        };
        let held =
            |cause: String| Problem::new(Severity::Waiting, PlanReason::HeldBySubscription, cause);
        if subscription.is_uninstalling() {
            return Err(held(format!(
                "Subscription {} is being uninstalled.",
                subscription.name_any()
            )));
        }
        let groups = self.cluster.groups.in_namespace(self.read, self.namespace);
        let options = Options::of(groups.first().map(AsRef::as_ref), &subscription)
            .map_err(|cause| held(format!("Subscription {}: {cause}", subscription.name_any())))?;
        let version = Version::parse_lenient(&csv.version).ok();
        match options
            .limits
            .iter()
            .find(|limit| version.is_some() && !limit.admits_on_the_way(version.as_ref()))
        {
            Some(limit) => Err(held(format!("{} is ruled out: {limit}.", csv.name))),
            None => Ok(options.rolled_back),
        }
    }

    /// The plan's CSVs that retire an installed one and do not exist yet.
    pub(super) fn upgrades(&self) -> impl Iterator<Item = &CsvFacts> {
        self.csvs.values().filter(|csv| self.exists(&csv.replaces) && !self.exists(&csv.name))
    }

    /// The CSV that has taken the place of the plan's `csv`. Writing that one's objects now would undo the upgrade.
    pub(super) fn successor(&self, csv: &CsvFacts, was_created: bool) -> Option<String> {
        let retired = was_created && !self.exists(&csv.name);
        let installed = self.cluster.csvs.in_namespace(&self.children, self.namespace);
        let mut others = installed
            .iter()
            .filter(|other| ![&csv.name, &csv.replaces].contains(&&other.name_any()));
        let successor = others.find(|other| {
            other.spec.replaces == csv.name
                || (retired && self.incoming(csv).compare(&facts(other)) == Some(Ordering::Less))
        });
        successor.map(|successor| successor.name_any()).or_else(|| self.rolled_back_to(csv))
    }

    pub(super) fn exists(&self, csv: &str) -> bool {
        self.cluster.has_csv(self.read, self.namespace, csv)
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
                PlanReason::InstallComponentFailed,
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
        Err(Problem::new(Severity::Waiting, PlanReason::KubernetesTooOld, message))
    }

    /// Refuses to begin while a copy has the name of the task's CSV. The cache holds no copies, so the server is asked.
    pub(super) async fn check_for_copy(&self, task: &Task) -> Result<(), Problem> {
        if self.exists(&task.object.name) {
            return Ok(());
        }
        let found = self.own.get(&Path::of(&task.object, &task.kind, self.namespace).object).await;
        let found = found.map_err(|error| Problem::request(&task.object, &error))?;
        found.map_or(Ok(()), |found| self.refuse_copy(task, &found))
    }

    /// olm-operator copies a CSV into each namespace that its OperatorGroup targets. A copy runs nothing.
    pub(super) fn refuse_copy(&self, task: &Task, found: &Value) -> Result<(), Problem> {
        let Some(copy) =
            ClusterServiceVersion::deserialize(found).ok().filter(ClusterServiceVersion::is_copy)
        else {
            return Ok(());
        };
        let home = copy
            .labels()
            .get(COPIED_FROM_LABEL)
            .or(copy.annotations().get("olm.operatorNamespace"));
        let home =
            home.map_or_else(|| "another namespace".to_owned(), |home| format!("namespace {home}"));
        let message = format!(
            "a copy of ClusterServiceVersion {} from {home} is in the way, because the operator there already serves \
             this namespace. Delete this Subscription, or take this namespace out of that OperatorGroup's targets.",
            task.object.name
        );
        Err(Problem::new(Severity::Waiting, PlanReason::CopiedCSVInTheWay, message)
            .until([self.trigger_on(task)]))
    }
}
