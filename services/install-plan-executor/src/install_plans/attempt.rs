//! One attempt at a plan: check, write stage by stage, verify.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::StreamExt;
use kube::ResourceExt;
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;
use towline_controller::{Reads, Scope};
use towline_install_plan::{CsvFacts, Kind, Object, Placement, Stage};
use towline_kube_types::olm::{ClusterServiceVersion, InstallPlan, StepStatus};
use towline_kube_types::reasons::PlanReason;
use towline_subscriptions::catalog::Source;
use tracing::Instrument;

use super::checks;
use super::crds::{CrdWrite, Crds};
use super::problem::{Problem, Severity};
use super::progress::Progress;
use crate::guest::Cluster;
use crate::guest::api::{Api, Path};

/// The requests that one plan has under way at once.
const REQUESTS_AT_ONCE: usize = 16;
/// How often one attempt recreates objects that were deleted while it ran, before it backs off.
const ROUNDS: usize = 3;

pub(super) struct Attempt<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) read: &'a Reads,
    /// For the CSVs and plans that this plan and others write.
    pub(super) children: Reads,
    pub(super) crds: &'a Crds,
    pub(super) plan: &'a InstallPlan,
    pub(super) namespace: &'a str,
    /// The API server under Towline's identity.
    pub(super) own: Api,
    /// The API server under the identity that steps run as.
    pub(super) account: Api,
    pub(super) scoped: bool,
    /// The CSVs that the plan creates, by name.
    pub(super) csvs: BTreeMap<String, CsvFacts>,
    /// The names of the CSVs that the plan's CSVs replace.
    pub(super) retired: BTreeSet<String>,
    /// The catalog of each of the plan's CSVs, by the CSV's name.
    pub(super) catalogs: HashMap<String, Arc<Source>>,
    /// The UIDs of the namespace's live CSVs, by name.
    pub(super) uids: HashMap<String, String>,
}

/// A step, with its object.
pub(super) struct Task {
    pub(super) step: usize,
    pub(super) csv: String,
    pub(super) object: Object,
    pub(super) kind: Kind,
    /// The live object as the dry run read it, which saves reading it again.
    pub(super) live: Option<Value>,
    pub(super) crd_write: Option<Arc<CrdWrite>>,
}

/// Runs `futures` a few at a time, and gives their results in order.
pub(super) async fn concurrently<F: Future>(futures: Vec<F>) -> Vec<F::Output> {
    futures::stream::iter(futures).buffered(REQUESTS_AT_ONCE).collect().await
}

pub(super) async fn carry_out(crds: &Crds, progress: &mut Progress<'_>) -> Result<(), Problem> {
    let plan = Arc::clone(&progress.plan);
    let mut attempt = Attempt::new(progress.cluster, progress.read, crds, &plan);
    attempt.assume_account(progress).await?;
    let objects = attempt.load_objects().await?;
    let (mut tasks, superseded) = attempt.prepare(objects, progress)?;
    if !tasks.is_empty() {
        attempt.run(&mut tasks, progress).await?;
    }
    superseded.map_or(Ok(()), Err)
}

impl Task {
    /// `<plural>.<group>`, which is also the name of its kind's CRD.
    pub(super) fn resource(&self) -> String {
        format!("{}.{}", self.kind.plural, self.object.group())
    }
}

impl<'a> Attempt<'a> {
    /// An attempt that acts as Towline.
    pub(super) fn new(
        cluster: &'a Cluster,
        read: &'a Reads,
        crds: &'a Crds,
        plan: &'a InstallPlan,
    ) -> Self {
        Self {
            cluster,
            read,
            children: read.children(),
            crds,
            plan,
            namespace: plan.metadata.namespace.as_deref().unwrap_or_default(),
            own: cluster.api(),
            account: cluster.api(),
            scoped: false,
            csvs: BTreeMap::new(),
            retired: BTreeSet::new(),
            catalogs: HashMap::new(),
            uids: HashMap::new(),
        }
    }

    /// Acts as the OperatorGroup's ServiceAccount from now on, if it names one.
    pub(super) async fn assume_account(
        &mut self,
        progress: &mut Progress<'_>,
    ) -> Result<(), Problem> {
        let reference = checks::account(self.cluster, self.read, self.namespace)?;
        let name = reference.as_ref().and_then(|account| account.name.clone());
        progress.run_as(reference);
        if let Some(name) = name {
            (self.account, self.scoped) =
                (checks::assume(self.cluster, self.namespace, &name).await?, true);
        }
        Ok(())
    }

    /// Whether the plan is in the cluster. The checks of one that is only imagined change nothing, and leave no event.
    pub(super) fn is_stored(&self) -> bool {
        self.plan.metadata.uid.is_some()
    }

    pub(super) fn desired(&self, object: &Object, csv: &str) -> Result<Value, Problem> {
        let plan = self.plan.metadata.name.as_deref().unwrap_or_default();
        Ok(object.desired(Placement { namespace: self.namespace, plan, csv, uids: &self.uids })?)
    }

    /// The tasks to run, and why some were left out.
    pub(super) fn prepare(
        &mut self,
        objects: Vec<Object>,
        progress: &mut Progress<'_>,
    ) -> Result<(Vec<Task>, Option<Problem>), Problem> {
        let mut tasks = Vec::new();
        for (step, object) in objects.into_iter().enumerate() {
            if object.known_kind().is_none() {
                progress.tried(step, Some(StepStatus::UnsupportedResource));
            }
            let (kind, csv) = (object.installable()?, self.plan.steps()[step].resolving.clone());
            tasks.push(Task { step, csv, object, kind, live: None, crd_write: None });
        }

        let (mut overtaken, mut superseded) = (HashSet::new(), None);
        for task in tasks.iter().filter(|task| task.kind.stage == Stage::Csvs) {
            let mut csv = CsvFacts::of(&self.desired(&task.object, &task.csv)?);
            if csv.package.is_empty() {
                csv.package = self.subscribed_package(&csv, &tasks).unwrap_or_default();
            }
            let resource = &self.plan.steps()[task.step].resource;
            let catalog = self.cluster.catalogs.find(
                self.read,
                &resource.source_namespace,
                &resource.source_name,
            );
            self.catalogs.extend(catalog.map(|catalog| (csv.name.clone(), catalog)));
            if let Some(successor) = self.successor(&csv, progress.is_done(task.step)) {
                let message = format!(
                    "{successor} has taken the place of {}, whose remaining steps were left out",
                    csv.name
                );
                superseded = Some(Problem::new(Severity::Final, PlanReason::Superseded, message));
                overtaken.insert(task.csv.clone());
            } else {
                self.retired.insert(csv.replaces.clone());
                self.csvs.insert(csv.name.clone(), csv);
            }
        }
        tasks.retain(|task| !overtaken.contains(&task.csv));
        Ok((tasks, superseded))
    }

    /// The plans of old versions of OLM do not name a CSV's package. Its Subscription does, which for a dependency is
    /// one of the plan's own steps.
    fn subscribed_package(&self, csv: &CsvFacts, tasks: &[Task]) -> Option<String> {
        let subscriptions = self.cluster.subscriptions.in_namespace(self.read, self.namespace);
        let existing = subscriptions.iter().find(|subscription| {
            subscription.status.as_ref().is_some_and(|status| {
                status.current_csv == csv.name
                    || (!csv.replaces.is_empty() && status.installed_csv == csv.replaces)
            })
        });
        existing.map(|subscription| subscription.spec.name.clone()).or_else(|| {
            let step =
                tasks.iter().find(|task| task.kind.is("Subscription") && task.csv == csv.name)?;
            Some(self.desired(&step.object, &step.csv).ok()?["spec"]["name"].as_str()?.to_owned())
        })
    }

    async fn run(
        &mut self,
        tasks: &mut [Task],
        progress: &mut Progress<'_>,
    ) -> Result<(), Problem> {
        self.admit(progress).await?;
        self.locate_kinds(tasks).await?;
        let mut vanished = String::new();
        for _ in 0..ROUNDS {
            self.read_uids(tasks, progress);
            let upgrade = self.upgrades().next().is_some() || self.plan.rolls_back().is_some();
            self.check(tasks, progress, upgrade).await?;
            progress.start(upgrade).await?;
            self.prepare_predecessors().await?;
            let pending = self.write(tasks, progress).await?;
            let Some(object) = self.verify(tasks, progress).await? else {
                Problem::most_severe(pending)?;
                return Box::pin(self.hand_back(tasks)).await;
            };
            vanished = object;
        }
        let message = format!("{vanished}: something deletes it each time that it is made");
        Err(Problem::new(Severity::Waiting, PlanReason::InstallComponentFailed, message))
    }

    pub(super) fn read_uids(&mut self, tasks: &[Task], progress: &mut Progress<'_>) {
        // A step may wait for a CSV that the plan does not create, and that one is an input.
        let owners = tasks.iter().map(|task| &task.csv).filter(|csv| !self.csvs.contains_key(*csv));
        let awaited = owners
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(|csv| (self.read, Scope::Object(self.namespace, csv)));
        let live = |csv: &ClusterServiceVersion| {
            Some((csv.name_any(), csv.uid()?)).filter(|_| csv.metadata.deletion_timestamp.is_none())
        };
        let reads = awaited.chain([(&self.children, Scope::Namespace(self.namespace))]);
        self.uids =
            reads.flat_map(|(read, scope)| self.cluster.csvs.pick(read, scope, live)).collect();
        for task in tasks.iter().filter(|task| task.kind.stage == Stage::Csvs) {
            if progress.is_done(task.step) && !self.uids.contains_key(&task.object.name) {
                progress.set(task.step, StepStatus::NotPresent);
            }
        }
    }

    /// Tries all that can be tried without writing. A first install has nothing to break, so it skips the dry run,
    /// except that an account which may not create the CSV must not have Towline write the CRDs before it.
    pub(super) async fn check(
        &self,
        tasks: &mut [Task],
        progress: &Progress<'_>,
        dry_run: bool,
    ) -> Result<(), Problem> {
        Box::pin(self.check_dropped_conversions(tasks)).await?;
        let crds = tasks
            .iter()
            .filter(|task| task.kind.stage == Stage::Crds && !progress.is_done(task.step));
        let changing: HashSet<String> = crds.map(|task| task.object.name.clone()).collect();

        let check = async |task: &mut Task| {
            let _room = self.room_for(task).await;
            if task.kind.stage == Stage::Csvs {
                self.check_for_copy(task).await?;
            }
            if task.kind.stage == Stage::Crds {
                task.crd_write = Some(self.check_crd(task, dry_run).await?);
            } else if (dry_run || (self.scoped && task.kind.stage == Stage::Csvs))
                && !changing.contains(&task.resource())
            {
                self.try_object(task).await?;
            }
            Ok(())
        };
        let mut checks = Vec::new();
        for task in tasks.iter_mut().filter(|task| !progress.is_done(task.step)) {
            checks.push(check(task));
        }
        Problem::most_severe(concurrently(checks).await.into_iter().filter_map(Result::err))
    }

    /// Writes what is not done, and gives the problems that did not stop it.
    pub(super) async fn write(
        &mut self,
        tasks: &mut [Task],
        progress: &mut Progress<'_>,
    ) -> Result<Vec<Problem>, Problem> {
        // Two bundles may have an object in common. They take turns, so that each sees the other's owner reference.
        let mut turns: HashMap<[String; 3], usize> = HashMap::new();
        let mut batches: BTreeMap<(Stage, usize), Vec<&mut Task>> = BTreeMap::new();
        for task in tasks.iter_mut().filter(|task| !progress.is_done(task.step)) {
            let turn = turns.entry(task.object.identity()).or_default();
            *turn += 1;
            let stage =
                if self.holds_back_csv(task).await? { Stage::Roles } else { task.kind.stage };
            batches.entry((stage, *turn)).or_default().push(task);
        }

        let mut problems = Vec::new();
        for ((stage, _), mut batch) in batches {
            let mut writes = Vec::new();
            for task in &mut batch {
                let span =
                    tracing::info_span!("step", kind = task.kind.name, name = task.object.name);
                writes.push(self.write_one(task).instrument(span));
            }
            let outcomes = concurrently(writes).await;
            let mut stop = false;
            for (task, outcome) in batch.into_iter().zip(outcomes) {
                match outcome {
                    Ok((status, uid)) => {
                        progress.tried(task.step, Some(status));
                        if stage == Stage::Csvs {
                            self.uids.insert(task.object.name.clone(), uid);
                        }
                    }
                    Err(problem) => {
                        let waits = problem.severity == Severity::Pending;
                        progress.tried(task.step, waits.then_some(StepStatus::WaitingForApi));
                        stop |= !waits || stage <= Stage::Csvs;
                        problems.push(problem);
                    }
                }
            }
            if stop {
                return Problem::most_severe(problems).map(|()| Vec::new());
            }
        }
        Ok(problems)
    }

    /// Waits until the guest's budget has room for the step's parsed manifest.
    pub(super) async fn room_for(&self, task: &Task) -> Option<OwnedSemaphorePermit> {
        self.cluster.guest.budget().room_for_parsed(task.object.parsed_bytes()).await
    }

    /// Whether a step is for an account that an upgrade takes over. The new CSV stays Pending until it owns that, so
    /// the account is written after the other objects. Otherwise the old CSV could go, and take those with it.
    async fn holds_back_csv(&self, task: &Task) -> Result<bool, Problem> {
        let is_upgrade = || self.csvs.get(&task.csv).is_some_and(|csv| self.exists(&csv.replaces));
        if task.kind.stage != Stage::ServiceAccounts || !is_upgrade() {
            return Ok(false);
        }
        let path = Path::of(&task.object, &task.kind, self.namespace);
        Ok(task.live.is_some() || self.own.metadata(&path).await?.is_some())
    }

    /// Gives the step's new status, and for a CSV its UID.
    async fn write_one(&self, task: &mut Task) -> Result<(StepStatus, String), Problem> {
        let _room = self.room_for(task).await;
        match task.crd_write.take() {
            Some(write) => Ok((self.write_crd(task, &write).await?, String::new())),
            None => self.write_object(task).await,
        }
    }

    /// Marks the steps whose objects are gone as not done, and names the first of those objects.
    async fn verify(
        &self,
        tasks: &[Task],
        progress: &mut Progress<'_>,
    ) -> Result<Option<String>, Problem> {
        let done: Vec<&Task> = tasks.iter().filter(|task| progress.is_written(task.step)).collect();
        let mut reads = Vec::new();
        for task in &done {
            reads.push(self.is_in_place(task));
        }
        let (mut first, mut lost_csvs) = (None, HashSet::new());
        for (task, in_place) in done.iter().zip(concurrently(reads).await) {
            if !in_place? {
                progress.set(task.step, StepStatus::NotPresent);
                first.get_or_insert_with(|| task.object.to_string());
                lost_csvs.extend((task.kind.stage == Stage::Csvs).then_some(&task.csv));
            }
        }
        // Kubernetes is about to delete what a deleted CSV owned, so those steps are not done either.
        for task in done
            .iter()
            .filter(|task| task.kind.stage > Stage::Csvs && lost_csvs.contains(&task.csv))
        {
            progress.set(task.step, StepStatus::NotPresent);
        }
        Ok(first)
    }
}
