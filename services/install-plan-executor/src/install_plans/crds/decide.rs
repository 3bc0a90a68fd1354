//! Decides whether a plan's CRD replaces the live one, and under whose identity.

use std::sync::Arc;

use kube::runtime::events::EventType;
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_install_plan::Incoming;
use towline_install_plan::crd::{self, KeepReason, LiveWebhook, Provenance, Refusal, Verdict};

use super::stored::StoredError;
use super::{CrdWrite, Decision, Passed, State, Writer, blocked};
use crate::guest::api::{Mode, Path};
use crate::install_plans::attempt::{Attempt, Task};
use crate::install_plans::objects::is_deleted;
use crate::install_plans::problem::{Problem, Severity};
use crate::install_plans::shared::Others;

impl Attempt<'_> {
    /// Compares the plan's CRD with the live one. What another plan has read or checked since `write` began is reused.
    pub(super) async fn decide(
        &self,
        task: &Task,
        write: &CrdWrite,
        state: &mut State,
        dry_run: bool,
    ) -> Result<Decision, Problem> {
        let began = Instant::now();
        if state.read_at.is_none_or(|at| at < write.since) {
            let live = self.own.get(&Path::of(&task.object, &task.kind, "").object).await;
            state.found(live.map_err(|error| Problem::request(&task.object, &error))?, began);
        }
        let mut decision = self.compare(task, write, state)?;
        if matches!(decision.verdict, Verdict::Keep(_)) {
            return Ok(decision);
        }
        let live = state.live.as_ref().unwrap_or(&Value::Null);
        decision.is_webhook_dead = self.is_webhook_dead(task, live).await?;
        decision.webhook = self.live_webhook(task, write, live, &decision);

        let generation = live["metadata"]["generation"].as_u64();
        let passed = state.passed.as_ref().filter(|passed| {
            passed.began >= write.since
                && (passed.generation, passed.provenance) == (generation, decision.provenance)
                && passed.object.same_manifest(&write.object)
                && decision.writer == Writer::Towline
        });
        let kept = if let Some(passed) = passed {
            passed.kept.clone()
        } else {
            let kept = self.examine(task, write, state, &decision, dry_run).await?;
            if decision.writer == Writer::Towline {
                let (object, provenance) = (write.object.clone(), decision.provenance);
                state.passed =
                    Some(Passed { object, generation, provenance, began, kept: kept.clone() });
            }
            kept
        };
        if let Some(reason @ KeepReason::WouldPrune { .. }) =
            kept.clone().filter(|_| self.plan.rolls_back().is_some())
        {
            return Err(blocked(Severity::Failed, task, Refusal::RollbackWouldPrune(reason)));
        }
        if let Some((reason, live)) = kept.zip(state.live.as_ref()) {
            decision.verdict = crd::keep(live, &decision.desired, &write.csv, reason)
                .map_err(|refusal| blocked(Severity::Failed, task, refusal))?;
        }
        Ok(decision)
    }

    /// The part of the decision that needs no request.
    fn compare(
        &self,
        task: &Task,
        write: &CrdWrite,
        state: &mut State,
    ) -> Result<Decision, Problem> {
        let desired = match &state.parsed {
            Some((object, desired)) if object.same_manifest(&write.object) => Arc::clone(desired),
            _ => Arc::new(self.desired(&task.object, &task.csv)?),
        };
        state.parsed = Some((write.object.clone(), Arc::clone(&desired)));
        let mut decision = Decision {
            verdict: Verdict::Replace { revalidate: Vec::new() },
            desired,
            others: Others::default(),
            provenance: Provenance::Own,
            writer: Writer::Towline,
            webhook: LiveWebhook::Unclaimed,
            is_webhook_dead: false,
        };
        let Some(live) = &state.live else { return Ok(decision) };
        if is_deleted(&live["metadata"]) {
            return Err(blocked(Severity::Pending, task, "waiting for the old one to be deleted"));
        }
        let look_up = || self.installations(live, &mut state.facts);
        decision.others = Arc::clone(state.others.get_or_insert_with(look_up));
        let incoming = self.incoming(&write.csv);
        decision.verdict = self
            .judge(live, &decision.desired, &incoming, &decision.others)
            .map_err(|refusal| blocked(Severity::Failed, task, refusal))?;
        decision.provenance = crd::provenance(live, &incoming, &decision.others);
        let runs_elsewhere =
            || decision.others.iter().any(|(other, _)| other.namespace != self.namespace);
        match decision.provenance {
            Provenance::Foreign if self.scoped => decision.writer = Writer::Account,
            // Any tenant can subscribe to this package, or reuse its name, so the CRD's objects may be other tenants'.
            Provenance::Own if self.scoped && runs_elsewhere() => {
                decision.provenance = Provenance::Shared;
            }
            _ => {}
        }
        Ok(decision)
    }

    /// Whether `desired` takes the place of `live`, as far as the two CRDs and their installations tell.
    pub(in crate::install_plans) fn judge(
        &self,
        live: &Value,
        desired: &Value,
        incoming: &Incoming<'_>,
        others: &Others,
    ) -> Result<Verdict, Refusal> {
        let judge = if self.plan.rolls_back().is_some() { crd::judge_rollback } else { crd::judge };
        judge(live, desired, incoming, others)
    }

    async fn is_webhook_dead(&self, task: &Task, live: &Value) -> Result<bool, Problem> {
        let Some((namespace, name)) = crd::webhook_service(live) else { return Ok(false) };
        let service = self.own.metadata(&Path::new("v1", "services", Some(namespace), name)).await;
        Ok(service.map_err(|error| Problem::request(&task.object, &error))?.is_none())
    }

    fn live_webhook(
        &self,
        task: &Task,
        write: &CrdWrite,
        live: &Value,
        decision: &Decision,
    ) -> LiveWebhook {
        let incoming = self.incoming(&write.csv);
        let mut unrelated =
            decision.others.iter().filter(|(_, csv)| incoming.compare(csv).is_none());
        if write.csv.converted_crds.contains(&task.object.name) {
            LiveWebhook::Declared
        } else if decision.is_webhook_dead {
            LiveWebhook::Dead
        } else if crd::has_webhook(live)
            && unrelated.any(|(other, _)| !incoming.takes_place_of(other))
        {
            LiveWebhook::InUse
        } else {
            LiveWebhook::Unclaimed
        }
    }

    /// Checks the stored objects and tries the write. It gives the reason, if the live CRD has to stay after all.
    async fn examine(
        &self,
        task: &Task,
        write: &CrdWrite,
        state: &mut State,
        decision: &Decision,
        dry_run: bool,
    ) -> Result<Option<KeepReason>, Problem> {
        let mut pruned = self.examine_stored(task, state, decision).await;
        if matches!(pruned, Err(StoredError::Unreadable(_))) && decision.is_webhook_dead {
            self.remove_dead_webhook(task, state, decision).await?;
            pruned = self.examine_stored(task, state, decision).await;
        }
        if let Some(reason) = pruned? {
            return Ok(Some(reason));
        }

        let live = state.live.as_ref();
        if decision.writer == Writer::Account {
            // An account needs no right to a CRD that its bundle would not change.
            let as_towline = Decision { writer: Writer::Towline, ..decision.clone() };
            let tried = self.send_crd(task, write, &[], &as_towline, live, Mode::DryRun).await;
            if tried
                .is_ok_and(|tried| live.is_some_and(|live| live["spec"] == tried.object["spec"]))
            {
                return Ok(Some(KeepReason::Unchanged));
            }
        }
        if (dry_run || decision.writer == Writer::Account)
            && let Err(error) = self.send_crd(task, write, &[], decision, live, Mode::DryRun).await
            && !error.is_race()
        {
            return Err(self.crd_refused(task, decision, &error));
        }
        Ok(None)
    }

    async fn examine_stored(
        &self,
        task: &Task,
        state: &State,
        decision: &Decision,
    ) -> Result<Option<KeepReason>, StoredError> {
        let (Some(live), Verdict::Replace { revalidate }) = (&state.live, &decision.verdict) else {
            return Ok(None);
        };
        // An operator may drop its own fields, but not those of anybody else's objects, and a rollback may drop none.
        if (decision.provenance != Provenance::Own || self.plan.rolls_back().is_some())
            && let Some(reason) = self.find_pruned(task, live, decision).await?
        {
            return Ok(Some(reason));
        }
        for version in revalidate {
            self.check_stored(task, live, decision, version).await?;
        }
        Ok(None)
    }

    /// Objects that are stored in several versions cannot be read at all, nor checked, while a dead webhook is in place.
    pub(super) async fn remove_dead_webhook(
        &self,
        task: &Task,
        state: &mut State,
        decision: &Decision,
    ) -> Result<(), Problem> {
        let Some(live) =
            state.live.as_ref().filter(|live| crd::has_webhook(live) && self.is_stored())
        else {
            return Ok(());
        };
        let change = json!({
            "metadata": {"resourceVersion": live["metadata"]["resourceVersion"]},
            "spec": {"conversion": {"strategy": "None", "webhook": null}},
        });
        let (path, began) = (Path::of(&task.object, &task.kind, ""), Instant::now());
        let answer = self.api_of(decision.writer).target(&path, Mode::Write).merge(&change).await;
        state.found(
            Some(answer.map_err(|error| self.crd_refused(task, decision, &error))?.object),
            began,
        );
        let message = "removed spec.conversion.webhook because its Service is gone";
        self.event(task, EventType::Warning, "FieldsReplaced", message).await;
        Ok(())
    }
}
