//! Checking and writing CRDs, which many namespaces may share.
//!
//! Work on one CRD is serialised, because each write carries the annotations of all its installations.
//! Plans that queue up behind the lock with the same manifest share one read, one check and one write.

mod decide;
mod stored;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::TryStreamExt;
use kube::api::WatchEvent;
use kube::runtime::events::EventType;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use towline_install_plan::crd::{self, KeepReason, LiveWebhook, Provenance, Record, Verdict};
use towline_install_plan::{CsvFacts, Installation, Object};
use towline_kube_types::olm::StepStatus;
use towline_weak_map::WeakMap;

use super::attempt::{Attempt, Task};
use super::objects::RACES;
use super::problem::{Problem, Severity};
use super::shared::Others;
use crate::guest::api::{Answer, Api, ApiError, Mode, Path, escape};
use crate::guest::triggers::RetryTrigger;

/// A cluster with several API servers waits five seconds before it establishes a CRD.
const ESTABLISH_LIMIT: Duration = Duration::from_secs(15);
/// A guest's connection has room for about a hundred watches in all.
const MAX_WATCHES: usize = 24;

/// The CRDs that one guest's plans are working on.
pub(super) struct Crds {
    locks: WeakMap<String, CrdLock>,
    watches: Semaphore,
}

#[derive(Default)]
struct CrdLock {
    state: tokio::sync::Mutex<State>,
    /// The writes that have passed all of their plan's checks, and wait for the lock.
    queued: Mutex<Vec<Weak<CrdWrite>>>,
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
    passed: Option<Passed>,
    /// The facts of installed CSVs, by UID.
    facts: HashMap<String, CsvFacts>,
}

/// The last examination of a manifest that did not refuse it.
struct Passed {
    object: Object,
    /// The generation of the live CRD that it was compared with.
    generation: Option<u64>,
    provenance: Provenance,
    began: Instant,
    /// Why the live CRD has to stay, if it does.
    kept: Option<KeepReason>,
}

/// One plan's request to write a CRD.
pub(super) struct CrdWrite {
    lock: Arc<CrdLock>,
    object: Object,
    installation: Option<Installation>,
    csv: CsvFacts,
    since: Instant,
    /// Whether another plan's write has already done this one's work.
    served: AtomicBool,
}

#[derive(Clone)]
struct Decision {
    verdict: Verdict,
    desired: Arc<Value>,
    others: Others,
    provenance: Provenance,
    writer: Writer,
    webhook: LiveWebhook,
    /// The Service of the live CRD's webhook is gone, whatever is to become of that webhook.
    is_webhook_dead: bool,
}

/// The identity that changes a CRD.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Writer {
    Towline,
    /// The OperatorGroup's ServiceAccount, for a CRD that the package did not install.
    Account,
}

impl State {
    fn found(&mut self, live: Option<Value>, at: Instant) {
        (self.live, self.read_at, self.others) = (live, Some(at), None);
    }
}

impl Default for Crds {
    fn default() -> Self {
        Self { locks: WeakMap::default(), watches: Semaphore::new(MAX_WATCHES) }
    }
}

fn blocked(severity: Severity, task: &Task, cause: impl std::fmt::Display) -> Problem {
    Problem::of(severity, &task.object, cause).until([RetryTrigger::crd(&task.object.name)])
}

impl Attempt<'_> {
    /// Refuses a CRD that would break stored objects or another installation.
    pub(super) async fn check_crd(
        &self,
        task: &Task,
        dry_run: bool,
    ) -> Result<Arc<CrdWrite>, Problem> {
        let write = Arc::new(CrdWrite {
            lock: self.crds.locks.get_or_insert_with(task.object.name.clone(), CrdLock::default),
            object: task.object.clone(),
            installation: (!task.csv.is_empty()).then(|| Installation {
                namespace: self.namespace.to_owned(),
                csv: task.csv.clone(),
            }),
            csv: self.csv_of(task),
            since: Instant::now(),
            served: AtomicBool::new(false),
        });
        let mut state = write.lock.state.lock().await;
        self.decide(task, &write, &mut state, dry_run).await?;
        drop(state);
        Ok(write)
    }

    /// Writes the CRD, waits until it is served, and gives the step's new status.
    pub(super) async fn write_crd(
        &self,
        task: &Task,
        write: &Arc<CrdWrite>,
    ) -> Result<StepStatus, Problem> {
        write.lock.queued.lock().push(Arc::downgrade(write));
        let mut state = write.lock.state.lock().await;
        let mut races = 0;
        loop {
            let decision = self.decide(task, write, &mut state, false).await?;
            if let Verdict::Keep(reason) = &decision.verdict {
                if races == 0 {
                    self.report_kept(task, reason).await;
                }
                // The CRD is kept to protect its objects, but they cannot be read while its webhook is gone.
                if decision.webhook == LiveWebhook::Dead
                    && decision.writer == Writer::Towline
                    && !crd::has_webhook(&decision.desired)
                {
                    self.remove_dead_webhook(task, &mut state, &decision).await?;
                }
                // Under an account, a CRD that is not the package's is touched only if olm-operator needs the record.
                if decision.writer == Writer::Account
                    && let Some(live) = &state.live
                    && crd::admits(&live["metadata"], self.namespace, &write.csv)
                {
                    return self
                        .await_established(task, live.clone())
                        .await
                        .map(|_| StepStatus::Present);
                }
            }
            if write.served.load(Ordering::Relaxed) {
                return Ok(StepStatus::Present);
            }
            let mut queued =
                write.lock.queued.lock().iter().filter_map(Weak::upgrade).collect::<Vec<_>>();
            queued.retain(|other| {
                other.csv == write.csv && other.object.same_manifest(&write.object)
            });

            // If the write is cancelled, the CRD has to be read again.
            state.read_at = None;
            let began = Instant::now();
            let answer = match self
                .send_crd(task, write, &queued, &decision, state.live.as_ref(), Mode::Write)
                .await
            {
                Err(error) if error.is_race() && races < RACES => {
                    races += 1;
                    continue;
                }
                outcome => outcome.map_err(|error| self.crd_refused(task, &decision, &error))?,
            };
            self.report(task, &answer).await;
            let status = answer.step_status();
            state.found(Some(self.await_established(task, answer.object).await?), began);
            for other in queued {
                other.served.store(true, Ordering::Relaxed);
            }
            write.lock.queued.lock().retain(|other| {
                other.upgrade().is_some_and(|other| !other.served.load(Ordering::Relaxed))
            });
            return Ok(status);
        }
    }

    async fn report_kept(&self, task: &Task, reason: &KeepReason) {
        let (type_, event) = match reason {
            KeepReason::Newer(_) | KeepReason::RollingBack => (EventType::Normal, "NewerCRDKept"),
            KeepReason::WouldPrune { .. } => (EventType::Warning, "CRDKept"),
            KeepReason::Unchanged => return,
        };
        self.event(task, type_, event, &format!("kept the CRD in the cluster, because {reason}"))
            .await;
    }

    fn api_of(&self, writer: Writer) -> &Api {
        match writer {
            Writer::Towline => &self.own,
            Writer::Account => &self.account,
        }
    }

    fn crd_refused(&self, task: &Task, decision: &Decision, error: &ApiError) -> Problem {
        if decision.writer == Writer::Towline || error.code() != 403 {
            return Problem::request(&task.object, error);
        }
        let cause = format!(
            "this package did not install it, so the OperatorGroup's ServiceAccount needs the right to change it: {error}"
        );
        blocked(Severity::Waiting, task, cause).until(RetryTrigger::grants(self.namespace))
    }

    /// Sends the CRD, and records on it the installations of `write` and of `batched`.
    async fn send_crd(
        &self,
        task: &Task,
        write: &CrdWrite,
        batched: &[Arc<CrdWrite>],
        decision: &Decision,
        live: Option<&Value>,
        mode: Mode,
    ) -> Result<Answer, ApiError> {
        let is_kept = matches!(decision.verdict, Verdict::Keep(_));
        let record = Record {
            live: live.unwrap_or(&Value::Null),
            others: &decision.others,
            added: write
                .installation
                .iter()
                .chain(batched.iter().flat_map(|other| &other.installation))
                .collect(),
            csv: &write.csv,
            leaves_foreign_crd: is_kept && decision.provenance == Provenance::Foreign,
        };
        let path = Path::of(&task.object, &task.kind, "");
        if is_kept {
            return self.own.target(&path, mode).merge(&record.patch()).await;
        }
        let mut desired = Value::clone(&decision.desired);
        record.write_to(&mut desired);
        crd::settle_conversion(&mut desired, record.live, decision.webhook);
        self.api_of(decision.writer).target(&path, mode).put(&desired, live).await
    }

    /// Gives the CRD as it was when it became Established.
    async fn await_established(&self, task: &Task, crd: Value) -> Result<Value, Problem> {
        let version = crd["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        let follow = async {
            let _permit = self.crds.watches.acquire().await;
            let uri = format!(
                "{}?watch=true&fieldSelector=metadata.name%3D{}&resourceVersion={}",
                Path::of(&task.object, &task.kind, "").collection,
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
