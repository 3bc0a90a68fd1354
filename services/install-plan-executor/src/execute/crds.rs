//! Checking and writing CRDs, which many namespaces may share.
//!
//! Work on one CRD is serialised, because each write carries the annotations of all its installations.
//! Plans that queue up behind the lock with the same manifest share one read, one check and one write.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::TryStreamExt;
use kube::ResourceExt;
use kube::api::WatchEvent;
use kube::runtime::events::EventType;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use towline_plan::crd::{self, Installation, Schema, Verdict};
use towline_plan::{CsvFacts, Object, Origin};
use towline_resources::olm::InstallPlanPhase;

use super::alarms::Alarm;
use super::api::{Answer, ApiError, Mode, Path, escape};
use super::attempt::{Attempt, Task};
use super::checks::facts;
use super::objects::{RACES, is_deleted};
use super::problem::{Problem, Severity};

/// A cluster with several API servers waits five seconds before it establishes a CRD.
const ESTABLISH_LIMIT: Duration = Duration::from_secs(15);
/// A guest's connection has room for about a hundred watches in all.
const MAX_WATCHES: usize = 24;
const PAGE: usize = 250;
const MAX_PAGES: usize = 10_000;

/// The CRDs that one guest's plans are working on.
pub(super) struct Crds {
    slots: Mutex<HashMap<String, Weak<Slot>>>,
    watches: Semaphore,
}

#[derive(Default)]
struct Slot {
    state: tokio::sync::Mutex<State>,
    /// Those that have passed all of their plan's checks, and wait to write.
    queued: Mutex<Vec<Weak<Claim>>>,
}

#[derive(Default)]
struct State {
    /// The CRD in the cluster, as it was at `read_at` or later.
    live: Option<Value>,
    read_at: Option<Instant>,
    /// The installations that `live` records, once they have been looked up.
    others: Option<Others>,
    /// The manifest that was last needed, parsed.
    parsed: Option<(Object, Arc<Value>)>,
    /// The manifest that last passed, against which generation, and when its check began.
    passed: Option<(Object, Option<u64>, Instant)>,
    /// The facts of installed CSVs, by UID.
    facts: HashMap<String, CsvFacts>,
}

/// One plan's wish to write a CRD.
pub(super) struct Claim {
    slot: Arc<Slot>,
    object: Object,
    installation: Option<Installation>,
    csv: CsvFacts,
    since: Instant,
    /// Another plan's write covered it.
    served: AtomicBool,
}

struct Decision {
    verdict: Verdict,
    desired: Arc<Value>,
    others: Others,
}

/// There is one for each namespace, so every namespace's plan must not look them all up again.
type Others = Arc<[(Installation, CsvFacts)]>;

impl State {
    fn found(&mut self, live: Option<Value>, at: Instant) {
        (self.live, self.read_at, self.others) = (live, Some(at), None);
    }
}

impl Default for Crds {
    fn default() -> Self {
        Self { slots: Mutex::default(), watches: Semaphore::new(MAX_WATCHES) }
    }
}

impl Crds {
    fn slot(&self, name: &str) -> Arc<Slot> {
        let mut slots = self.slots.lock();
        slots.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let slot = Arc::default();
            slots.retain(|_, slot| slot.strong_count() > 0);
            slots.insert(name.to_owned(), Arc::downgrade(&slot));
            slot
        })
    }
}

fn blocked(severity: Severity, task: &Task, cause: impl std::fmt::Display) -> Problem {
    Problem::of(severity, &task.object, cause).until([Alarm::crd(&task.object.name)])
}

impl Attempt<'_> {
    /// Refuses a CRD that would strand stored objects or another installation.
    pub(super) async fn check_crd(
        &self,
        task: &Task,
        dry_run: bool,
    ) -> Result<Arc<Claim>, Problem> {
        let claim = Arc::new(Claim {
            slot: self.crds.slot(&task.object.name),
            object: task.object.clone(),
            installation: self.installation(task),
            csv: self
                .csvs
                .get(&task.csv)
                .cloned()
                .unwrap_or_else(|| CsvFacts { name: task.csv.clone(), ..CsvFacts::default() }),
            since: Instant::now(),
            served: AtomicBool::new(false),
        });
        let mut state = claim.slot.state.lock().await;
        self.decide(task, &claim, &mut state, dry_run).await?;
        drop(state);
        Ok(claim)
    }

    /// Writes the CRD, waits until it is served, and says whether it was created.
    pub(super) async fn write_crd(&self, task: &Task, claim: &Arc<Claim>) -> Result<bool, Problem> {
        claim.slot.queued.lock().push(Arc::downgrade(claim));
        let mut state = claim.slot.state.lock().await;
        let mut races = 0;
        loop {
            let decision = self.decide(task, claim, &mut state, false).await?;
            if let Verdict::KeepNewer { newer } = &decision.verdict
                && races == 0
            {
                let message = format!("kept the CRD of the newer installation {newer}");
                self.event(task, EventType::Normal, "NewerCRDKept", &message).await;
            }
            if claim.served.load(Ordering::Relaxed) {
                return Ok(false);
            }
            let mut queued =
                claim.slot.queued.lock().iter().filter_map(Weak::upgrade).collect::<Vec<_>>();
            queued.retain(|other| {
                other.csv == claim.csv && other.object.same_manifest(&claim.object)
            });

            // If the write is cut off, what we know of the CRD is worthless.
            state.read_at = None;
            let began = Instant::now();
            let answer =
                match self.send_crd(task, claim, &queued, &decision, &state, Mode::Write).await {
                    Err(error) if error.is_race() && races < RACES => {
                        races += 1;
                        continue;
                    }
                    outcome => outcome.map_err(|error| Problem::request(&task.object, &error))?,
                };
            self.report_warnings(task, &answer.warnings).await;
            state.found(Some(self.await_established(task, answer.object).await?), began);
            for other in queued {
                other.served.store(true, Ordering::Relaxed);
            }
            claim.slot.queued.lock().retain(|other| {
                other.upgrade().is_some_and(|it| !it.served.load(Ordering::Relaxed))
            });
            return Ok(answer.created);
        }
    }

    /// Judges the claim against the live CRD. What another plan read or checked since the claim was made still counts.
    async fn decide(
        &self,
        task: &Task,
        claim: &Claim,
        state: &mut State,
        dry_run: bool,
    ) -> Result<Decision, Problem> {
        let began = Instant::now();
        if state.read_at.is_none_or(|at| at < claim.since) {
            let live = self.own.get(&Path::of(&task.object, task.kind, "").object).await;
            state.found(live.map_err(|error| Problem::request(&task.object, &error))?, began);
        }
        let desired = match &state.parsed {
            Some((object, desired)) if object.same_manifest(&claim.object) => Arc::clone(desired),
            _ => Arc::new(self.desired(&task.object, &task.csv)?),
        };
        state.parsed = Some((claim.object.clone(), Arc::clone(&desired)));

        let (mut verdict, mut others) =
            (Verdict::Replace { revalidate: Vec::new() }, Others::default());
        if let Some(live) = &state.live {
            if is_deleted(&live["metadata"]) {
                return Err(blocked(
                    Severity::Pending,
                    task,
                    "waiting for the old one to be deleted",
                ));
            }
            let look_up = || self.installations(live, &mut state.facts);
            others = Arc::clone(state.others.get_or_insert_with(look_up));
            verdict = crd::judge(live, &desired, self.namespace, &claim.csv, &others)
                .map_err(|refusal| blocked(Severity::Failed, task, refusal))?;
        }
        let decision = Decision { verdict, desired, others };

        let Verdict::Replace { revalidate } = &decision.verdict else { return Ok(decision) };
        let generation =
            state.live.as_ref().and_then(|live| live["metadata"]["generation"].as_u64());
        let passed = state.passed.as_ref().is_some_and(|(object, against, at)| {
            *at >= claim.since && *against == generation && object.same_manifest(&claim.object)
        });
        if !passed && (dry_run || !revalidate.is_empty()) {
            for version in revalidate {
                self.check_stored(task, claim, &decision.desired, version).await?;
            }
            if dry_run
                && let Err(error) =
                    self.send_crd(task, claim, &[], &decision, state, Mode::DryRun).await
                && !error.is_race()
            {
                return Err(Problem::request(&task.object, &error));
            }
            state.passed = Some((claim.object.clone(), generation, began));
        }
        Ok(decision)
    }

    /// The installations recorded on `live` whose CSV exists, or is still to come from an unfinished plan.
    fn installations(&self, live: &Value, known: &mut HashMap<String, CsvFacts>) -> Others {
        let installed = |it: &Installation| self.cluster.csvs.get(&it.namespace, &it.csv);
        let planned = |it: &Installation| {
            let plans = self.cluster.plans.in_namespace(&it.namespace);
            let unfinished = plans.iter().filter(|plan| match plan.phase() {
                InstallPlanPhase::Complete => false,
                InstallPlanPhase::Failed => super::may_resume(self.cluster, plan),
                _ => plan.spec.approved,
            });
            let mut steps = unfinished.flat_map(|plan| plan.steps());
            let step = steps.find(|step| {
                step.resource.kind == "ClusterServiceVersion" && step.resource.name == it.csv
            })?;
            Some(CsvFacts {
                name: it.csv.clone(),
                package: Origin::of(step).map(|origin| origin.package).unwrap_or_default(),
                version: Origin::version_of(step).unwrap_or_default(),
                ..CsvFacts::default()
            })
        };
        let mut find = |it: &Installation| {
            // A plan creates its CSV before it completes, so in this order neither is missed.
            let planned = planned(it);
            let Some(csv) = installed(it) else { return planned };
            Some(known.entry(csv.uid()?).or_insert_with(|| facts(&csv)).clone())
        };
        Installation::recorded_on(live)
            .into_values()
            .filter_map(|it| find(&it).map(|csv| (it, csv)))
            .collect()
    }

    /// The write records the installations of `claim` and of `riders`.
    async fn send_crd(
        &self,
        task: &Task,
        claim: &Claim,
        riders: &[Arc<Claim>],
        decision: &Decision,
        state: &State,
        mode: Mode,
    ) -> Result<Answer, ApiError> {
        let new = riders.iter().flat_map(|rider| &rider.installation).chain(&claim.installation);
        let kept: BTreeSet<_> = decision.others.iter().map(|(other, _)| other).chain(new).collect();
        let live = state.live.as_ref();
        let path = Path::of(&task.object, task.kind, "");
        if let (Verdict::KeepNewer { .. }, Some(live)) = (&decision.verdict, live) {
            let mut change =
                json!({"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}});
            crd::record(&mut change, kept.iter().copied());
            for (key, _) in
                Installation::recorded_on(live).iter().filter(|(_, it)| !kept.contains(it))
            {
                change["metadata"]["annotations"][key] = Value::Null;
            }
            return self.own.merge(&path, &change, mode).await;
        }
        let mut desired = Value::clone(&decision.desired);
        crd::record(&mut desired, kept.iter().copied());
        if let Some(live) = live {
            crd::keep_conversion(&mut desired, live, &claim.csv);
        }
        self.own.apply(&path, desired, live, mode).await
    }

    /// Holds the objects that exist to the new schema of `version`.
    async fn check_stored(
        &self,
        task: &Task,
        claim: &Claim,
        desired: &Arc<Value>,
        version: &str,
    ) -> Result<(), Problem> {
        let Err(problem) = self.find_violation(task, desired, version).await else { return Ok(()) };
        // The new webhook may convert them differently, and it cannot be asked yet.
        if crd::has_webhook(desired) || claim.csv.converted_crds.contains(&task.object.name) {
            self.cluster
                .event(
                    &kube::Resource::object_ref(self.plan, &()),
                    EventType::Warning,
                    "CRDValidation",
                    &problem.message,
                )
                .await;
            return Ok(());
        }
        Err(problem)
    }

    async fn find_violation(
        &self,
        task: &Task,
        desired: &Arc<Value>,
        version: &str,
    ) -> Result<(), Problem> {
        let unchecked = |severity, cause: &dyn std::fmt::Display| {
            blocked(
                severity,
                task,
                format_args!(
                    "cannot check the existing objects against version {version}: {cause}"
                ),
            )
        };
        let (plural, group) = task.object.name.split_once('.').unwrap_or_default();
        let api_version = format!("{}/{}", escape(group), escape(version));
        let collection = Path::new(&api_version, &escape(plural), None, "").collection;
        let (mut next, mut schema, mut limit) = (String::new(), None, PAGE);
        for _ in 0..MAX_PAGES {
            let page = self
                .own
                .get(&format!("{collection}?limit={limit}&continue={}", escape(&next)))
                .await;
            if matches!(page, Err(ApiError::TooLarge(_))) && limit > 1 {
                limit = limit.div_ceil(8);
                continue;
            }
            let mut page =
                page.map_err(|error| unchecked(Severity::Waiting, &error))?.unwrap_or_default();
            page["metadata"]["continue"].as_str().unwrap_or_default().clone_into(&mut next);
            let (desired, name) = (Arc::clone(desired), version.to_owned());
            let check = move || {
                let objects = page["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
                if schema.is_none() && !objects.is_empty() {
                    schema = crd::schema_of(&desired, &name).map(Schema::new).transpose()?;
                }
                let violation =
                    |object: Value| Some((schema.as_ref()?.violation(&object)?, object));
                let found = objects.into_iter().find_map(violation);
                Ok::<_, crd::SchemaError>((schema, found))
            };
            let checked = tokio::task::spawn_blocking(check)
                .await
                .map_err(|error| unchecked(Severity::Waiting, &error))?;
            let found;
            (schema, found) = checked.map_err(|error| unchecked(Severity::Failed, &error))?;
            if let Some((violation, object)) = found {
                let (namespace, name) =
                    (object["metadata"]["namespace"].as_str(), object["metadata"]["name"].as_str());
                let name = name.unwrap_or_default();
                let cause = format!(
                    "the existing {} {} does not fit the new schema of version {version}: {violation}. Correct or delete that object.",
                    object["kind"].as_str().unwrap_or_default(),
                    namespace
                        .map_or_else(|| name.to_owned(), |namespace| format!("{namespace}/{name}")),
                );
                return Err(blocked(Severity::Failed, task, cause).until([Alarm::object(
                    &api_version,
                    plural,
                    namespace,
                    name,
                )]));
            }
            if next.is_empty() {
                return Ok(());
            }
        }
        let cause =
            format_args!("they fill more than the limit of {MAX_PAGES} pages. Delete some.");
        Err(unchecked(Severity::Failed, &cause))
    }

    /// Gives the CRD as it was when it became Established.
    async fn await_established(&self, task: &Task, crd: Value) -> Result<Value, Problem> {
        let version = crd["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        let follow = async {
            let _permit = self.crds.watches.acquire().await;
            let uri = format!(
                "{}?watch=true&fieldSelector=metadata.name%3D{}&resourceVersion={}",
                Path::of(&task.object, task.kind, "").collection,
                escape(&task.object.name),
                escape(&version),
            );
            let request = http::Request::get(uri).body(Vec::new()).ok()?;
            let mut events =
                std::pin::pin!(self.own.0.request_events::<Value>(request).await.ok()?);
            while let WatchEvent::Modified(next) = events.try_next().await.ok()?? {
                if crd::established(&next) != Ok(false) {
                    return Some(next);
                }
            }
            None
        };
        let waits = crd::established(&crd) == Ok(false);
        let settled =
            if waits { timeout(ESTABLISH_LIMIT, follow).await.ok().flatten() } else { None };
        let crd = settled.unwrap_or(crd);
        match crd::established(&crd) {
            Ok(true) => Ok(crd),
            Ok(false) => Err(blocked(Severity::Pending, task, "waiting for it to be Established")),
            Err(cause) => Err(blocked(
                Severity::Failed,
                task,
                format_args!("its names were refused: {cause}"),
            )),
        }
    }
}
