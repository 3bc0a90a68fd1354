//! Trying, writing and verifying every kind of object but CRDs.

use kube::Resource;
use kube::runtime::events::EventType;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_install_plan::{Installation, Stage, crd, update};
use towline_kube_types::olm::{ClusterServiceVersion, StepStatus, Subscription};

use super::attempt::{Attempt, Task};
use super::problem::{Problem, Severity};
use crate::guest::api::{Answer, ApiError, Mode, Path, Target};
use crate::guest::triggers::RetryTrigger;

/// How often a write is repeated at once after it lost a race.
pub(super) const RACES: usize = 5;

/// How sending an object ended, if it was no failure.
enum Sent {
    Written(Answer),
    /// The live object belongs to this newer installation, and stays.
    Kept(Installation),
    /// The object is optional, and the server finds it invalid.
    LeftOut(String),
}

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
            // The object may need something that an earlier step makes, such as a binding's role.
            Err(error) if !error.is_race() => Err(self.refused(task, &error)),
            _ => Ok(()),
        }
    }

    /// Gives the step's new status, and the UID of an object that was written.
    pub(super) async fn write_object(
        &self,
        task: &mut Task,
    ) -> Result<(StepStatus, String), Problem> {
        if let Some(owner) =
            task.object.owners(&task.csv).iter().find(|&&csv| !self.uids.contains_key(csv))
        {
            let cause = format!("waiting for its owner, ClusterServiceVersion {owner}");
            return Err(Problem::of(Severity::Pending, &task.object, cause));
        }
        let desired = self.desired(&task.object, &task.csv)?;
        if task.kind.is("Secret") && desired["type"] == "kubernetes.io/service-account-token" {
            self.await_account(task, &desired).await?;
        }
        let sent = self.send(task, &desired, Mode::Write).await;
        let answer = match sent.map_err(|error| self.refused(task, &error))? {
            Sent::Written(answer) => answer,
            Sent::Kept(newer) => {
                let message = format!("kept the object of the newer installation {newer}");
                self.event(task, EventType::Normal, "NewerObjectKept", &message).await;
                return Ok((StepStatus::Present, String::new()));
            }
            Sent::LeftOut(refusal) => {
                let message = format!("left out, because {refusal}");
                self.event(task, EventType::Warning, "ObjectLeftOut", &message).await;
                return Ok((StepStatus::NotCreated, String::new()));
            }
        };
        if task.kind.stage == Stage::Csvs {
            self.refuse_copy(task, &answer.object)?;
        }
        self.report(task, &answer).await;

        let metadata = &answer.object["metadata"];
        if is_deleted(metadata) {
            let cause = "waiting for the old one to be deleted; see its finalizers";
            return Err(
                Problem::of(Severity::Pending, &task.object, cause).until([self.trigger_on(task)])
            );
        }
        // These go into the caches at once, so that no pass sees the finished plan without them.
        if task.kind.stage == Stage::Csvs
            && let Ok(csv) = ClusterServiceVersion::deserialize(&answer.object)
        {
            self.cluster.csvs.observe(csv);
        } else if task.kind.is("Subscription")
            && let Ok(subscription) = Subscription::deserialize(&answer.object)
        {
            self.cluster.subscriptions.observe(subscription);
        }
        Ok((answer.step_status(), metadata["uid"].as_str().unwrap_or_default().to_owned()))
    }

    /// Whether the object exists, and will go on existing.
    pub(super) async fn is_in_place(&self, task: &Task) -> Result<bool, Problem> {
        let _room = self.room_for(task).await;
        let found = self.own.metadata(&Path::of(&task.object, &task.kind, self.namespace)).await;
        let found = found.map_err(|error| Problem::request(&task.object, &error))?;
        let Some(metadata) = found.filter(|metadata| !is_deleted(metadata)) else {
            return Ok(false);
        };
        let is_live = |csv: &str, uid: &Value| self.uids.get(csv).is_some_and(|live| uid == live);
        let type_meta = json!({"apiVersion": task.object.api_version(), "kind": task.kind.name});
        Ok(match task.kind.stage {
            Stage::Crds => crd::admits(&metadata, self.namespace, &self.csv_of(task)),
            Stage::Csvs => is_live(&task.object.name, &metadata["uid"]),
            _ if update::is_users_own(&type_meta, &metadata) => true,
            _ => task.object.owners(&task.csv).iter().all(|csv| {
                metadata["ownerReferences"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|owner| is_live(csv, &owner["uid"]))
            }),
        })
    }

    /// A trigger that fires when the task's object changes or is deleted.
    pub(super) fn trigger_on(&self, task: &Task) -> RetryTrigger {
        let namespace = task.kind.namespaced.then_some(self.namespace);
        RetryTrigger::object(
            task.object.api_version(),
            &task.kind.plural,
            namespace,
            &task.object.name,
        )
    }

    pub(super) async fn event(&self, task: &Task, type_: EventType, reason: &str, message: &str) {
        if !self.is_stored() {
            return;
        }
        let mut step = self.plan.object_ref(&());
        step.field_path = Some(format!("status.plan[{}]", task.step));
        self.cluster
            .event(&step, None, type_, reason, &format!("{}: {message}", task.object))
            .await;
    }

    /// Publishes events for the server's warnings, and for the fields of others that the write replaced.
    pub(super) async fn report(&self, task: &Task, answer: &Answer) {
        if !answer.warnings.is_empty() {
            towline_server::metrics::INSTALLPLAN_WARNINGS.increment(&[]);
            self.event(
                task,
                EventType::Warning,
                "AppliedWithWarnings",
                &answer.warnings.join(", "),
            )
            .await;
        }
        if !answer.displaced.is_empty() {
            let message = format!(
                "the bundle replaced or removed what others had set: {}",
                answer.displaced.join(", ")
            );
            self.event(task, EventType::Warning, "FieldsReplaced", &message).await;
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
            .is_some_and(|account| !is_deleted(&account))
        {
            return Ok(());
        }
        let trigger = RetryTrigger::account(self.namespace, name);
        let cause = format!(
            "waiting for ServiceAccount {name}, without which Kubernetes would delete it. Create that account."
        );
        Err(Problem::of(Severity::Pending, &task.object, cause).until([trigger]))
    }

    async fn send(&self, task: &mut Task, desired: &Value, mode: Mode) -> Result<Sent, ApiError> {
        let path = Path::of(&task.object, &task.kind, self.namespace);
        let target = self.account.target(&path, mode);
        let mut races = 0;
        loop {
            let outcome = if task.kind.is_create_only() {
                self.create(target, desired).await.map(Sent::Written)
            } else if task.object.generated && races == 0 {
                // A generated name belongs to one CSV, so there is nothing of another's to keep.
                target.put(desired, None).await.map(Sent::Written)
            } else {
                self.create_or_update(task, target, desired).await
            };
            match outcome {
                Err(error) if error.is_race() && mode == Mode::Write && races < RACES => {
                    (task.live, races) = (None, races + 1);
                }
                Err(error) if task.kind.is_optional() && matches!(error.code(), 400 | 422) => {
                    return Ok(Sent::LeftOut(error.without_values()));
                }
                outcome => return outcome,
            }
        }
    }

    async fn create_or_update(
        &self,
        task: &mut Task,
        target: Target<'_>,
        desired: &Value,
    ) -> Result<Sent, ApiError> {
        if task.live.is_none() {
            task.live = match self.account.get(&target.path.object).await {
                // Under OLM, the right to create is all that an account needs for an object that is new.
                Err(forbidden) if forbidden.code() == 403 => {
                    let created = target.create(desired).await;
                    return created
                        .map(Sent::Written)
                        .map_err(|error| if error.is_race() { forbidden } else { error });
                }
                found => found?,
            };
        }
        let is_shared = !task.kind.namespaced && !task.object.generated;
        let answer = match &task.live {
            // Unlike an apply, a create fails if a newer installation has made the object meanwhile.
            None if is_shared => target.create(desired).await,
            None => target.put(desired, None).await,
            Some(live) => {
                if is_shared && let Some(newer) = self.newer_holder(task, live) {
                    return Ok(Sent::Kept(newer));
                }
                let needed = update::needs_previous_manifest(desired, live);
                let previous = if needed { self.previous_manifest(task).await } else { None };
                let mut desired = desired.clone();
                update::keep_additions(&mut desired, live, &task.csv, previous.as_ref());
                target.put(&desired, Some(live)).await
            }
        };
        answer.map(Sent::Written)
    }

    /// Creates the object, or gives the one that exists.
    async fn create(&self, target: Target<'_>, desired: &Value) -> Result<Answer, ApiError> {
        match target.create(desired).await {
            Err(exists) if exists.code() == 409 => Ok(Answer {
                object: self.own.get(&target.path.object).await?.ok_or(exists)?,
                ..Answer::default()
            }),
            other => other,
        }
    }

    fn refused(&self, task: &Task, error: &ApiError) -> Problem {
        let problem = Problem::request(&task.object, error);
        match error.code() {
            403 if self.scoped => problem.until(RetryTrigger::grants(self.namespace)),
            // The cause may be an immutable field, in which case deleting the object lets the plan go on.
            422 if task.live.is_some() => problem.until([self.trigger_on(task)]),
            _ => problem,
        }
    }
}
