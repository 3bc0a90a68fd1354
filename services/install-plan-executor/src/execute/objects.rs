//! Trying, writing and verifying every kind of object but CRDs.

use std::sync::LazyLock;

use kube::Resource;
use kube::runtime::events::EventType;
use opentelemetry::metrics::Counter;
use serde::Deserialize;
use serde_json::Value;
use towline_plan::crd::Installation;
use towline_plan::{Stage, update};
use towline_resources::olm::{ClusterServiceVersion, Subscription};

use super::alarms::Alarm;
use super::api::{Answer, ApiError, Mode, Path};
use super::attempt::{Attempt, Task};
use super::problem::{Problem, Severity};

/// How often a write is repeated at once after it lost a race.
pub(super) const RACES: usize = 5;

static WARNINGS: LazyLock<Counter<u64>> = LazyLock::new(|| {
    let meter = opentelemetry::global::meter("towline");
    let counter = meter.u64_counter("installplan_warnings");
    counter.with_description("Steps that the API server answered with a warning").build()
});

pub(super) fn is_deleted(metadata: &Value) -> bool {
    !metadata["deletionTimestamp"].is_null()
}

impl Attempt<'_> {
    /// A server-side dry run.
    pub(super) async fn try_object(&self, task: &mut Task) -> Result<(), Problem> {
        // Its role does not exist yet, and that role's own dry run covers the same rights.
        if task.object.generated && task.kind.stage == Stage::Bindings {
            return Ok(());
        }
        let desired = self.desired(&task.object, &task.csv)?;
        match self.send(task, &desired, Mode::DryRun).await {
            // Not found: something that an earlier step makes, such as a binding's role.
            Err(error) if !error.is_race() => Err(self.refused(task, &error)),
            _ => Ok(()),
        }
    }

    /// Says whether the object was created, and gives its UID.
    pub(super) async fn write_object(&self, task: &mut Task) -> Result<(bool, String), Problem> {
        if let Some(owner) =
            task.object.owners(&task.csv).iter().find(|&&csv| !self.uids.contains_key(csv))
        {
            let cause = format!("waiting for its owner, ClusterServiceVersion {owner}");
            return Err(Problem::of(Severity::Pending, &task.object, cause));
        }
        let desired = self.desired(&task.object, &task.csv)?;
        if desired["type"] == "kubernetes.io/service-account-token" {
            self.await_account(task, &desired).await?;
        }
        let answer = self
            .send(task, &desired, Mode::Write)
            .await
            .map_err(|error| self.refused(task, &error))?;
        self.report_warnings(task, &answer.warnings).await;

        let metadata = &answer.object["metadata"];
        if is_deleted(metadata) {
            let namespace = task.kind.namespaced.then_some(self.namespace);
            let alarm = Alarm::object(
                task.object.api_version(),
                task.kind.plural,
                namespace,
                &task.object.name,
            );
            let cause = "waiting for the old one to be deleted; see its finalizers";
            return Err(Problem::of(Severity::Pending, &task.object, cause).until([alarm]));
        }
        // Resolution must not see a finished plan without these.
        if task.kind.stage == Stage::Csvs
            && let Ok(csv) = ClusterServiceVersion::deserialize(&answer.object)
        {
            self.cluster.csvs.observe(csv);
        } else if task.kind.name == "Subscription"
            && let Ok(subscription) = Subscription::deserialize(&answer.object)
        {
            self.cluster.subscriptions.observe(subscription);
        }
        Ok((answer.created, metadata["uid"].as_str().unwrap_or_default().to_owned()))
    }

    /// Whether the object exists, and will go on existing.
    pub(super) async fn is_in_place(&self, task: &Task) -> Result<bool, Problem> {
        let found = self.own.metadata(&Path::of(&task.object, task.kind, self.namespace)).await;
        let found = found.map_err(|error| Problem::request(&task.object, &error))?;
        let Some(metadata) = found.filter(|metadata| !is_deleted(metadata)) else {
            return Ok(false);
        };
        let is_live = |csv: &str, uid: &Value| self.uids.get(csv).is_some_and(|live| uid == live);
        Ok(match task.kind.stage {
            Stage::Crds => self
                .installation(task)
                .is_none_or(|it| metadata["annotations"].get(it.annotation()).is_some()),
            Stage::Csvs => is_live(&task.object.name, &metadata["uid"]),
            _ => task.object.owners(&task.csv).iter().all(|csv| {
                metadata["ownerReferences"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|owner| is_live(csv, &owner["uid"]))
            }),
        })
    }

    pub(super) fn installation(&self, task: &Task) -> Option<Installation> {
        (!task.csv.is_empty())
            .then(|| Installation { namespace: self.namespace.to_owned(), csv: task.csv.clone() })
    }

    pub(super) async fn event(&self, task: &Task, type_: EventType, reason: &str, message: &str) {
        let mut step = self.plan.object_ref(&());
        step.field_path = Some(format!("status.plan[{}]", task.step));
        self.cluster.event(&step, type_, reason, &format!("{}: {message}", task.object)).await;
    }

    pub(super) async fn report_warnings(&self, task: &Task, warnings: &[String]) {
        if !warnings.is_empty() {
            WARNINGS.add(1, &[]);
            self.event(task, EventType::Warning, "AppliedWithWarnings", &warnings.join(", ")).await;
        }
    }

    /// Kubernetes deletes a token Secret whose account does not exist.
    async fn await_account(&self, task: &Task, secret: &Value) -> Result<(), Problem> {
        let name = secret["metadata"]["annotations"]["kubernetes.io/service-account.name"].as_str();
        let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(()) };
        let found = self
            .own
            .metadata(&Path::new("v1", "serviceaccounts", Some(self.namespace), name))
            .await;
        if found
            .map_err(|error| Problem::request(&task.object, &error))?
            .is_some_and(|it| !is_deleted(&it))
        {
            return Ok(());
        }
        let alarm = Alarm::object("v1", "serviceaccounts", Some(self.namespace), name);
        let cause = format!(
            "waiting for ServiceAccount {name}, without which Kubernetes would delete it. Create that account."
        );
        Err(Problem::of(Severity::Pending, &task.object, cause).until([alarm]))
    }

    async fn send(&self, task: &mut Task, desired: &Value, mode: Mode) -> Result<Answer, ApiError> {
        let path = Path::of(&task.object, task.kind, self.namespace);
        let mut races = 0;
        loop {
            let outcome = if task.kind.is_create_only() {
                self.create(&path, desired, mode).await
            } else {
                // A generated name belongs to one CSV, so there is nothing of another's to keep.
                if task.live.is_none() && (races > 0 || !task.object.generated) {
                    task.live = self.account.get(&path.object).await?;
                }
                let mut desired = desired.clone();
                if let Some(live) = &task.live {
                    update::keep_additions(&mut desired, live, &task.csv);
                }
                self.account.apply(&path, desired, task.live.as_ref(), mode).await
            };
            match outcome {
                Err(error) if error.is_race() && mode == Mode::Write && races < RACES => {
                    (task.live, races) = (None, races + 1);
                }
                outcome => return outcome,
            }
        }
    }

    /// Creates the object, or gives the one that exists.
    async fn create(&self, path: &Path, desired: &Value, mode: Mode) -> Result<Answer, ApiError> {
        match self.account.create(&path.collection, desired, mode).await {
            Err(exists) if exists.code() == 409 => Ok(Answer {
                object: self.own.get(&path.object).await?.ok_or(exists)?,
                ..Answer::default()
            }),
            other => other,
        }
    }

    fn refused(&self, task: &Task, error: &ApiError) -> Problem {
        let problem = Problem::request(&task.object, error);
        match error.code() {
            403 if self.scoped => problem.until(Alarm::grants(self.namespace)),
            // An immutable field, perhaps: then deleting the object is the mend.
            422 if task.live.is_some() => {
                let namespace = task.kind.namespaced.then_some(self.namespace);
                problem.until([Alarm::object(
                    task.object.api_version(),
                    task.kind.plural,
                    namespace,
                    &task.object.name,
                )])
            }
            _ => problem,
        }
    }
}
