//! What only the plan of a rollback does: its admission, and leading olm-operator back to the earlier CSV.

use std::time::Duration;

use kube::Resource;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_catalog::Version;
use towline_controller::Scope;
use towline_documents::difference::differences;
use towline_documents::json::{items, text};
use towline_install_plan::crd::{self, Refusal};
use towline_install_plan::rollback::{Write, next_write};
use towline_install_plan::{CsvFacts, Stage};
use towline_kube_types::conditions::now;
use towline_kube_types::olm::{
    ClusterServiceVersion, CsvPhase, InstallPlan, OperatorCondition, ROLLS_BACK_ANNOTATION,
    Subscription,
};
use towline_kube_types::reasons::PlanReason;
use towline_operators::operator_condition::check_upgradeable;
use towline_operators::ownership::is_owned_by;
use towline_subscriptions::view::name;
use towline_upgrade_policy::UnmetMinimum;

use super::attempt::{Attempt, Task};
use super::objects::is_deleted;
use super::problem::{Problem, Severity};
use super::progress::Progress;
use crate::guest::Cluster;
use crate::guest::api::{ApiError, Mode, Path, metadata_of};
use crate::guest::triggers::RetryTrigger;
use crate::policies;

/// There are four writes, and olm-operator's own may make each lose a race.
const MAX_WRITES: usize = 20;
/// How long an attempt waits for the pass to name the earlier CSV in the Subscription's status.
const STATUS_LIMIT: Duration = Duration::from_secs(5);

impl From<ApiError> for Problem {
    fn from(error: ApiError) -> Self {
        Self::waiting(error)
    }
}

impl Attempt<'_> {
    /// Like [`Self::admit`]. A rollback that has begun is always finished, because neither CSV may run until then.
    pub(super) async fn admit_rollback(
        &self,
        newer: &ClusterServiceVersion,
        progress: &Progress<'_>,
    ) -> Result<(), Problem> {
        let (from, version) = (name(newer), Version::parse_lenient(&newer.spec.version).ok());
        // Whoever may approve a plan can also annotate it, which must not let an upgrade pass for a rollback.
        let leads_back = |csv: &&CsvFacts| {
            self.csvs.len() == 1
                && csv.replaces == from
                && Version::parse_lenient(&csv.version).is_ok_and(|own| Some(own) < version)
        };
        let Some(earlier) = self.csvs.values().find(leads_back) else {
            let message = format!(
                "it is no rollback of {from}. Remove its annotation {ROLLS_BACK_ANNOTATION}."
            );
            return Err(Problem::new(Severity::Waiting, PlanReason::InstallCheckFailed, message));
        };
        if progress.has_started() {
            return Ok(());
        }
        let (rules, ordered) =
            (self.cluster.policy.rules(self.read), self.check_subscription(earlier)?);
        policies::check_bans(&rules, earlier).map_err(Problem::held)?;
        let held = |message: String| {
            Problem::new(Severity::Waiting, PlanReason::HeldBySubscription, message)
        };
        // The rollback was checked by the version in a record, which the Subscription's editor can forge.
        let (package, own) = (&earlier.package, Version::parse_lenient(&earlier.version).ok());
        if let Some(UnmetMinimum { minimum, policy, .. }) =
            UnmetMinimum::of(rules.covering(package), package, own.as_ref())
        {
            return Err(held(format!(
                "{} is below {minimum}, the minimum of UpgradePolicy {policy}.",
                earlier.name
            )));
        }
        if let Some((message, trigger)) = veto(self.cluster, self.namespace, from).await? {
            return Err(held(message).until([trigger]));
        }
        match version {
            Some(version) if ordered.contains(&version) => Ok(()),
            Some(version)
                if rules
                    .policies
                    .iter()
                    .any(|policy| policy.rolls_back_banned(&earlier.package, &version)) =>
            {
                policies::clear(self.cluster, self.read, self.namespace, &[earlier])
                    .await
                    .map_err(Problem::held)
            }
            _ => Err(held(format!("nothing asks for a rollback of {from} any more."))),
        }
    }

    /// The CSV to which a later plan has begun to roll one of this plan's back.
    pub(super) fn rolled_back_to(&self, csv: &CsvFacts) -> Option<String> {
        let (name, generation) = (csv.name.clone(), self.plan.spec.generation);
        let target = move |plan: &InstallPlan| {
            plan.status.as_ref()?.start_time.as_ref()?;
            let is_later = plan.rolls_back() == Some(&name) && plan.spec.generation > generation;
            plan.spec.cluster_service_version_names.first().filter(|_| is_later).cloned()
        };
        let reads = self
            .is_stored()
            .then(|| self.cluster.plans.pick(self.read, Scope::Namespace(self.namespace), target));
        reads?.pop()
    }

    /// Refuses to take the webhook away from a CRD that the earlier bundle lacks, if its objects need converting.
    pub(super) async fn check_dropped_conversions(&self, tasks: &[Task]) -> Result<(), Problem> {
        let Some(from) = self.plan.rolls_back() else { return Ok(()) };
        let Some(newer) = self.live_csv(from).await? else { return Ok(()) };
        for name in self.dropped_conversions(&newer, tasks)? {
            let live = self.own.get(&Path::crd(&name).object).await?.unwrap_or_default();
            let is_shipped =
                tasks.iter().any(|task| task.kind.stage == Stage::Crds && task.object.name == name);
            if let [_, .., last] = items(&live["status"]["storedVersions"])
                && !is_shipped
            {
                let refusal = Refusal::NotConvertible { version: text(last).to_owned() };
                let message = format!("CustomResourceDefinition {name}: {refusal}");
                return Err(Problem::new(
                    Severity::Failed,
                    PlanReason::InstallComponentFailed,
                    message,
                )
                .until([RetryTrigger::crd(&name)]));
            }
        }
        Ok(())
    }

    /// Makes the earlier CSV the one that runs. It does nothing unless the plan is a rollback.
    pub(super) async fn hand_back(&self, tasks: &[Task]) -> Result<(), Problem> {
        let Some((from, to)) = self.plan.rolls_back().zip(self.csvs.values().next()) else {
            return Ok(());
        };
        self.await_subscription(to).await?;
        let mut last = None;
        for _ in 0..MAX_WRITES {
            let (earlier, newer) = (self.live_csv(&to.name).await?, self.live_csv(from).await?);
            let earlier =
                earlier.filter(|csv| csv["status"]["phase"] != CsvPhase::Deleting.as_str());
            let earlier = earlier.ok_or_else(|| {
                Problem::waiting(format_args!("waiting for the old {} to be deleted", to.name))
            })?;
            let decode = |csv: &Value| ClusterServiceVersion::deserialize(csv).unwrap_or_default();
            let next = next_write(&decode(&earlier), newer.as_ref().map(decode).as_ref(), last);
            if let (None | Some(Write::RestartEarlier), Some(newer)) = (next, &newer) {
                self.clear_the_way(&earlier, newer, tasks).await?;
            }
            let Some(write) = next else { return Ok(()) };
            let newer = newer.unwrap_or_default();
            let sent = match write {
                Write::LinkEarlier => {
                    self.patch_csv(&earlier, "", json!({"spec": {"replaces": from}})).await
                }
                Write::UnlinkNewer => {
                    self.patch_csv(&newer, "", json!({"spec": {"replaces": null}})).await
                }
                Write::RetireNewer => {
                    let message = format!("being replaced by csv: {}", to.name);
                    self.patch_csv(
                        &newer,
                        "/status",
                        phase(&CsvPhase::Replacing, "BeingReplaced", &message),
                    )
                    .await
                }
                Write::RestartEarlier => {
                    let mut change = phase(
                        &CsvPhase::Pending,
                        "RequirementsUnknown",
                        &format!("rolling back from {from}"),
                    );
                    // Its history would say that it has run already.
                    change["status"]["conditions"] = Value::Null;
                    self.patch_csv(&earlier, "/status", change).await
                }
            };
            match sent {
                Err(error) if error.is_race() => {}
                sent => last = sent.map(|()| Some(write))?,
            }
        }
        Err(Problem::waiting(format_args!("{} and {from} keep changing", to.name)))
    }

    /// olm-operator applies a Subscription's config only to the CSV that its status names.
    async fn await_subscription(&self, csv: &CsvFacts) -> Result<(), Problem> {
        let (package, name) = (csv.package.clone(), csv.name.clone());
        let is_behind = move |own: &Subscription| {
            (own.spec.name == package && own.status.as_ref()?.installed_csv != name).then_some(())
        };
        let (subscriptions, scope) =
            (&self.cluster.subscriptions, Scope::Namespace(self.namespace));
        let mut changes = subscriptions.changes();
        let named = async {
            while !subscriptions.pick(&self.children, scope, is_behind.clone()).is_empty()
                && changes.changed().await.is_ok()
            {}
        };
        let named = tokio::time::timeout(STATUS_LIMIT, named).await;
        named.map_err(|_| {
            Problem::waiting(format_args!(
                "waiting for the Subscription's status to name {}",
                csv.name
            ))
        })
    }

    /// Removes what the newer CSV, now retired, has left that the earlier one could not take over.
    async fn clear_the_way(
        &self,
        earlier: &Value,
        newer: &Value,
        tasks: &[Task],
    ) -> Result<(), Problem> {
        for name in self.dropped_conversions(newer, tasks)? {
            let path = Path::crd(&name);
            let live = self.own.get(&path.object).await?.unwrap_or_default();
            if crd::webhook_service(&live).is_some_and(|(namespace, _)| namespace == self.namespace)
            {
                let conversion = json!({"strategy": "None", "webhook": null});
                let change = json!({"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}, "spec": {"conversion": conversion}});
                self.account.target(&path, Mode::Write).merge(&change).await?;
            }
        }
        // Kubernetes does not let a Deployment's selector change.
        for wanted in items(&earlier["spec"]["install"]["spec"]["deployments"]) {
            let path =
                Path::new("apps/v1", "deployments", Some(self.namespace), text(&wanted["name"]));
            let Some(live) = self.own.get(&path.object).await? else { continue };
            let (selector, metadata) = (&live["spec"]["selector"], metadata_of(&live));
            if is_owned_by(&metadata, &metadata_of(newer))
                && !differences(&wanted["spec"]["selector"], selector, selector).is_empty()
            {
                self.own.delete(&path, &metadata).await?;
            }
        }
        Ok(())
    }

    /// The CRDs that the newer CSV converts, and the earlier bundle does not.
    fn dropped_conversions(&self, newer: &Value, tasks: &[Task]) -> Result<Vec<String>, Problem> {
        let mut dropped = CsvFacts::of(newer).converted_crds;
        dropped.retain(|crd| !self.csvs.values().any(|csv| csv.converted_crds.contains(crd)));
        for task in tasks.iter().filter(|task| task.kind.stage == Stage::Crds) {
            if dropped.contains(&task.object.name)
                && crd::has_webhook(&self.desired(&task.object, &task.csv)?)
            {
                dropped.retain(|crd| *crd != task.object.name);
            }
        }
        Ok(dropped)
    }

    /// A whole CSV of the namespace, unless it is gone or going.
    async fn live_csv(&self, name: &str) -> Result<Option<Value>, ApiError> {
        Ok(self
            .own
            .get(&Path::csv(self.namespace, name).object)
            .await?
            .filter(|csv| !is_deleted(&csv["metadata"])))
    }

    async fn patch_csv(
        &self,
        csv: &Value,
        subresource: &str,
        mut change: Value,
    ) -> Result<(), ApiError> {
        let mut path = Path::csv(self.namespace, text(&csv["metadata"]["name"]));
        path.object.push_str(subresource);
        change["metadata"] = json!({"resourceVersion": csv["metadata"]["resourceVersion"]});
        let written = self.own.target(&path, Mode::Write).merge(&change).await?;
        // It goes into the cache at once, so that no pass sees the finished plan without it.
        if let Ok(written) = ClusterServiceVersion::deserialize(&written.object) {
            self.cluster.csvs.observe(written);
        }
        Ok(())
    }
}

fn phase(phase: &CsvPhase, reason: &str, message: &str) -> Value {
    json!({"status": {"phase": phase, "reason": reason, "message": message, "lastTransitionTime": now(), "lastUpdateTime": now()}})
}

/// Why a CSV's operator says that it must not be replaced now, and the change that may end that.
pub(crate) async fn veto(
    cluster: &Cluster,
    namespace: &str,
    csv: &str,
) -> Result<Option<(String, RetryTrigger)>, ApiError> {
    let (api_version, plural) =
        (OperatorCondition::api_version(&()), OperatorCondition::plural(&()));
    let condition =
        cluster.api().get(&Path::new(&api_version, &plural, Some(namespace), csv).object).await?;
    let condition = condition.and_then(|condition| OperatorCondition::deserialize(condition).ok());
    let state = condition.as_ref().and_then(|condition| check_upgradeable(condition).err());
    Ok(state.map(|state| {
        (state.message, RetryTrigger::object(&api_version, &plural, Some(namespace), csv))
    }))
}
