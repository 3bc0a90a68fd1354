//! Takes each CSV from its creation to its deletion, and writes its status.

mod api_roles;
mod install;
mod objects;
mod requirements;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::json;
use towline_controller::{
    Controller, Failure, Keys, ObjectKey, Outcome, Precondition, Reads, Scope,
};
use towline_kube_types::conditions::now;
use towline_kube_types::olm::{CsvPhase, OperatorGroup, Requirement};
use towline_operators::certificate::Certificate;
use towline_operators::membership::{self, Membership};
use towline_operators::ownership::is_owned_by;
use towline_operators::phase::{self, Reason, State};
use towline_operators::{
    Chain, Csv, Kind, operator_api, operator_condition, provided_apis, validate,
};

use super::caches::Caches;
use super::clean_up::finish_deletion;
use super::writer::merge;

pub(super) struct Csvs(pub(super) Arc<Caches>);

/// One reconcile of one CSV.
struct Pass<'a> {
    caches: &'a Caches,
    read: &'a Reads,
    chain: Chain,
    now: Time,
    /// The state of each requirement, once they have been checked.
    requirements: Option<Vec<Requirement>>,
    /// Of the serving certificates that are in place, the one that is replaced first.
    certificate: Option<Certificate>,
    /// How the reconcile ends, once the status is written.
    outcome: Result<Outcome, Failure>,
}

impl Controller for Csvs {
    type Key = ObjectKey;
    type Inputs = Arc<Csv>;
    const NAME: &'static str = "csv";

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.0.csvs);
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Arc<Csv>> {
        let csv = self.0.csvs.get(read, &key.namespace, &key.name)?;
        (csv.awaits_clean_up() || !csv.is_terminating() && self.0.is_live(read, &key.namespace))
            .then_some(csv)
    }

    async fn reconcile(
        &self,
        key: &ObjectKey,
        csv: Arc<Csv>,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let (caches, read) = (&*self.0, &read.with_status());
        let mut chain = caches.chain(read, csv);
        if chain.csv.is_terminating() {
            return finish_deletion(&caches.guest().client, &chain).await.map(|()| Outcome::Done);
        }
        let groups = caches.groups.in_namespace(read, &key.namespace);
        let Some(marked) = self.mark(read, &chain.csv, &groups).await? else {
            return Ok(Outcome::Done);
        };
        chain.csv = marked;
        if phase::is_retired(&chain) {
            caches.csvs.delete(&chain.csv, Precondition::Uid).await?;
            caches.upgrades.fetch_add(1, Ordering::Relaxed);
            return Ok(Outcome::Done);
        }
        let mut pass = Pass {
            caches,
            read,
            chain,
            now: now(),
            requirements: None,
            certificate: None,
            outcome: Ok(Outcome::Done),
        };
        if let Some(state) = Box::pin(pass.advance(&groups)).await? {
            pass.write_status(&state).await?;
        }
        pass.outcome
    }
}

impl Csvs {
    /// Gives a CSV its finalizer, the annotations of its group, and its operator's label, which its objects are then made
    /// with. Returns it as it is now, unless it is gone.
    async fn mark(
        &self,
        read: &Reads,
        csv: &Arc<Csv>,
        groups: &[Arc<OperatorGroup>],
    ) -> Result<Option<Arc<Csv>>, Failure> {
        let annotations = membership::annotations(groups);
        let subscription = self.0.subscription(read, csv);
        let label = subscription
            .and_then(|found| operator_api::label(&found.subscribed()?.package, csv.home()));
        let label = label.filter(|label| !csv.labels().contains_key(label));
        if csv.has_finalizer()
            && label.is_none()
            && annotations.iter().all(|(key, value)| csv.annotations().get(key) == Some(value))
        {
            return Ok(Some(Arc::clone(csv)));
        }
        let mut change = json!({"metadata": {"annotations": annotations}});
        if let Some(label) = label {
            change["metadata"]["labels"] = json!({label: ""});
        }
        if !csv.has_finalizer() {
            change["metadata"]["finalizers"] =
                csv.finalizers().iter().map(String::as_str).chain([Csv::FINALIZER]).collect();
            change["metadata"]["resourceVersion"] = json!(csv.metadata.resource_version);
        }
        let written =
            merge(&self.0.api(), Kind::ClusterServiceVersion, &csv.metadata, change).await?;
        let written = written.and_then(|written| Csv::deserialize(written).ok());
        Ok(written.inspect(|written| self.0.csvs.observe(written.clone())).map(Arc::new))
    }
}

impl Pass<'_> {
    /// Does whatever the CSV may do now, and returns where it rests. `None` leaves its status as it is.
    async fn advance(&mut self, groups: &[Arc<OperatorGroup>]) -> Result<Option<State>, Failure> {
        let (csv, replacing) = (Arc::clone(&self.chain.csv), phase::replacing(&self.chain));
        let fails_forward = matches!(groups, [group] if group.fails_forward());
        if *csv.phase() == CsvPhase::Replacing
            || replacing.is_some() && phase::may_be_replaced(&csv, fails_forward)
        {
            return Ok(replacing);
        }
        if let Some(fault) = &csv.malformed {
            return Ok(Some(State::failed(Reason::InvalidInstallStrategy, fault)));
        }
        let group = match membership::judge(&csv, groups, |group| self.conflict(group)) {
            Membership::Member(group) => group,
            Membership::Unsettled => return Ok(None),
            Membership::Refused(state) => return Ok(Some(state)),
            Membership::Conflicting(state) => return self.stop_pods().await.map(|()| Some(state)),
        };
        if let Err(state) = validate(&csv) {
            return Ok(Some(state));
        }
        let found = match self.check_requirements().await? {
            Ok(found) => found,
            Err(state) => return Ok(Some(state)),
        };
        if let Err(state) = self.check_turn() {
            return Ok(Some(state));
        }
        self.install(&group, &found).await.map(Some)
    }

    /// Another group that provides one of the CSV's APIs where its own group reaches, and that API.
    fn conflict(&self, group: &Arc<OperatorGroup>) -> Option<(String, String)> {
        let (group, apis) = (Arc::clone(group), self.chain.csv.provided_apis());
        let conflicts = self.caches.groups.pick(self.read, Scope::All, move |other| {
            provided_apis::conflict(&group, &apis, other)
                .map(|api| (ObjectKey::of(&other.metadata).to_string(), api))
        });
        conflicts.into_iter().next()
    }

    /// Deletes the Deployments that are the CSV's own.
    async fn stop_pods(&self) -> Result<(), Failure> {
        for deployment in
            self.caches.labelled_for(&self.read.children(), Kind::Deployment, &self.chain.csv)
        {
            if is_owned_by(&deployment.metadata, &self.chain.csv.metadata) {
                self.caches.of(Kind::Deployment).delete(&deployment, Precondition::Uid).await?;
            }
        }
        Ok(())
    }

    fn check_turn(&self) -> Result<(), State> {
        if phase::has_started(&self.chain.csv) {
            return Ok(());
        }
        let predecessor = self.chain.predecessors.first();
        let condition = predecessor
            .and_then(|old| self.caches.conditions.get(self.read, old.home(), old.name()));
        condition.map_or(Ok(()), |condition| operator_condition::check_upgradeable(&condition))?;
        phase::check_turn(&self.chain)
    }

    /// Runs again after `delay` at the latest.
    fn again(&mut self, delay: Duration) {
        match self.outcome {
            Ok(Outcome::Again(sooner)) if sooner <= delay => {}
            Ok(_) => self.outcome = Ok(Outcome::Again(delay)),
            Err(_) => {}
        }
    }

    /// Looks again at something that no watch shows, and does so less often the longer the CSV has waited.
    fn poll(&mut self) {
        let has_waited = matches!(
            self.chain.csv.phase(),
            CsvPhase::Pending | CsvPhase::Installing | CsvPhase::Failed
        );
        let waited = if has_waited {
            phase::time_in_phase(&self.chain.csv, &self.now)
        } else {
            Duration::ZERO
        };
        self.again(waited.clamp(Duration::from_millis(500), Duration::from_mins(1)));
    }

    async fn write_status(&mut self, state: &State) -> Result<(), Failure> {
        let csv = Arc::clone(&self.chain.csv);
        let mut status = state.next_status(&csv, &self.now);
        if let Some(checked) = self.requirements.take().filter(|checked| {
            !towline_operators::requirements::say_the_same(checked, &status.requirement_status)
        }) {
            status.requirement_status = checked;
        }
        if let Some(certificate) = &self.certificate {
            (status.certs_last_updated, status.certs_rotate_at) =
                (Some(Time(certificate.not_before)), Some(Time(certificate.rotate_at(false))));
        }
        // A rollback writes the phases of both CSVs, which a decision from before that must not undo.
        let is_linked = !(self.chain.predecessors.is_empty() && self.chain.successors.is_empty());
        let precondition = match csv.phase().as_str() {
            phase if is_linked && !phase.is_empty() => Precondition::Field("/status/phase", phase),
            _ => Precondition::Uid,
        };
        self.caches.csvs.set_status(self.read, &csv, &status, precondition).await?;
        if (csv.phase(), csv.reason()) != (&status.phase, &status.reason) {
            let type_ = if status.phase == CsvPhase::Failed {
                EventType::Warning
            } else {
                EventType::Normal
            };
            self.caches
                .cluster
                .event(&csv.object_ref(&()), None, type_, &status.reason, &status.message)
                .await;
            // Its own status does not wake it, and it may now be its successor's turn.
            if !self.chain.successors.is_empty() {
                self.outcome = Ok(Outcome::Again(Duration::ZERO));
            }
        }
        Ok(())
    }
}
