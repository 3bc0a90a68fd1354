//! The parts of an attempt that others need outside the plan's own run: its checks, its diff, and a repair.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;
use towline_budget::Work;
use towline_controller::Reads;
use towline_diff::{Differ, Subject, gives_permissions};
use towline_install_plan::crd::Verdict;
use towline_install_plan::{Object, Stage, update};
use towline_kube_types::olm::{InstallPlan, StepStatus};
use towline_proto::v1::BundleDiff;

use super::attempt::{Attempt, Task};
use super::crds::Crds;
pub(crate) use super::problem::Problem;
use super::progress::Progress;
use crate::guest::Cluster;
use crate::guest::api::Path;

/// The objects of the bundles that a plan replaces, by their identity, each with its CSV.
type Previous = HashMap<[String; 3], (Object, String)>;

/// Makes every check that a plan would make before its first write.
pub(crate) async fn check(
    cluster: &Cluster,
    read: &Reads,
    plan: InstallPlan,
) -> Result<(), Problem> {
    let (plan, crds) = (Arc::new(plan), Crds::default());
    let mut progress = Progress::new(cluster, read, Arc::clone(&plan));
    let mut attempt = Attempt::new(cluster, read, &crds, &plan);
    attempt.assume_account(&mut progress).await?;
    let mut tasks = attempt.tasks(&mut progress).await?;
    attempt.check(&mut tasks, &progress, true).await
}

/// How a plan's objects differ from the live ones. `previous` has the steps of the bundles that it replaces.
pub(crate) async fn diff(
    cluster: &Cluster,
    read: &Reads,
    subject: Subject,
    plan: Arc<InstallPlan>,
    previous: &InstallPlan,
) -> Result<BundleDiff, Problem> {
    let crds = Crds::default();
    // Without the installed bundle, the diff only lacks the fields and objects that go.
    let objects =
        Attempt::new(cluster, read, &crds, previous).load_objects().await.unwrap_or_default();
    let owned = objects.into_iter().zip(previous.steps());
    let previous =
        owned.map(|(object, step)| (object.identity(), (object, step.resolving.clone()))).collect();
    compare(cluster, read, subject, plan, &previous, |_| true).await
}

/// The permissions that a plan's bundles have, and the live objects do not give.
pub(crate) async fn gained_permissions(
    cluster: &Cluster,
    read: &Reads,
    plan: Arc<InstallPlan>,
) -> Result<Vec<String>, Problem> {
    Ok(compare(cluster, read, Subject::Plan, plan, &Previous::new(), gives_permissions)
        .await?
        .permissions)
}

/// Creates the objects of an installed bundle that are missing, and names them. It changes no object that exists.
pub(crate) async fn repair(
    cluster: &Cluster,
    read: &Reads,
    plan: InstallPlan,
    dry_run: bool,
) -> Result<Vec<String>, Problem> {
    let (plan, crds) = (Arc::new(plan), Crds::default());
    let mut progress = Progress::new(cluster, read, Arc::clone(&plan));
    let mut attempt = Attempt::new(cluster, read, &crds, &plan);
    attempt.assume_account(&mut progress).await?;
    let mut missing = Vec::new();
    for task in attempt.tasks(&mut progress).await? {
        let path = Path::of(&task.object, &task.kind, attempt.namespace);
        if task.kind.stage != Stage::Csvs && attempt.own.metadata(&path).await?.is_none() {
            missing.push(task);
        }
    }
    attempt.check(&mut missing, &progress, true).await?;
    if !dry_run {
        Problem::most_severe(attempt.write(&mut missing, &mut progress).await?)?;
        missing.retain(|task| progress.is_written(task.step));
    }
    Ok(missing.iter().map(|task| format!("{} {}", task.object.kind, task.object.name)).collect())
}

async fn compare(
    cluster: &Cluster,
    read: &Reads,
    subject: Subject,
    plan: Arc<InstallPlan>,
    previous: &Previous,
    is_wanted: fn(&str) -> bool,
) -> Result<BundleDiff, Problem> {
    let (crds, mut differ) = (Crds::default(), Differ::new(subject));
    let mut progress = Progress::new(cluster, read, Arc::clone(&plan));
    let mut attempt = Attempt::new(cluster, read, &crds, &plan);
    let tasks = attempt.tasks(&mut progress).await?;
    // The roles that a CSV's permissions stand for get new names with each version, and the CSV says what they hold.
    let is_shown = |object: &Object| {
        is_wanted(&object.kind) && !(object.generated && subject == Subject::Plan)
    };
    for task in tasks.iter().filter(|task| {
        is_shown(&task.object) && plan.steps()[task.step].status != StepStatus::NotCreated
    }) {
        let _room = attempt.room_for(task).await;
        let mut counterpart = task.object.identity();
        if let Some(csv) = attempt.csvs.get(&task.csv).filter(|csv| {
            task.kind.stage == Stage::Csvs
                && subject == Subject::Plan
                && attempt.exists(&csv.replaces)
        }) {
            counterpart[2].clone_from(&csv.replaces);
        }
        let path = Path::new(
            task.object.api_version(),
            &task.kind.plural,
            task.kind.namespaced.then_some(attempt.namespace),
            &counterpart[2],
        );
        let live = attempt
            .own
            .get(&path.object)
            .await
            .map_err(|error| Problem::request(&task.object, &error))?;
        let before =
            previous.get(&counterpart).and_then(|(object, csv)| attempt.desired(object, csv).ok());
        let mut desired = attempt.desired(&task.object, &task.csv)?;
        if let Some(live) = &live {
            if attempt.keeps(task, live, &desired) {
                continue;
            }
            if subject == Subject::Plan {
                update::keep_additions(&mut desired, live, &task.csv, before.as_ref());
            }
        }
        differ.add(&desired, live.as_ref(), &before.unwrap_or_default());
    }
    let staying: HashSet<_> = tasks.iter().map(|task| task.object.identity()).collect();
    let mut going: Vec<_> = previous
        .iter()
        .filter(|(identity, (object, csv))| {
            is_shown(object) && !staying.contains(*identity) && !object.owners(csv).is_empty()
        })
        .collect();
    going.sort_by_key(|(identity, _)| *identity);
    for ([_, kind, name], _) in going {
        differ.remove(kind, name);
    }
    cluster
        .guest
        .budget()
        .turn(Work::Other)
        .await
        .run(move || differ.finish())
        .await
        .map_err(Problem::waiting)
}

impl Attempt<'_> {
    /// The steps with their objects, ready to be checked.
    async fn tasks(&mut self, progress: &mut Progress<'_>) -> Result<Vec<Task>, Problem> {
        let objects = self.load_objects().await?;
        let (mut tasks, superseded) = self.prepare(objects, progress)?;
        superseded.map_or(Ok(()), Err)?;
        self.locate_kinds(&mut tasks).await?;
        self.read_uids(&tasks, progress);
        Ok(tasks)
    }

    /// Whether a plan leaves a live object as it is, because it is a newer installation's or a rollback keeps it.
    fn keeps(&self, task: &Task, live: &Value, desired: &Value) -> bool {
        if task.kind.stage == Stage::Crds {
            let others = self.installations(live, &mut HashMap::new());
            return matches!(
                self.judge(live, desired, &self.incoming(&self.csv_of(task)), &others),
                Ok(Verdict::Keep(_))
            );
        }
        task.kind.is("Subscription")
            || (!task.kind.namespaced
                && !task.object.generated
                && self.newer_holder(task, live).is_some())
    }
}
