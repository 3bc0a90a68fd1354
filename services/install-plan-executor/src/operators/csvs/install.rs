//! Writes the objects that run a CSV, and sees whether they are ready.
//!
//! When the OperatorGroup names a ServiceAccount, all that the CSV's author chooses is written as that account.

use std::sync::Arc;

use kube::Resource;
use kube::runtime::events::EventType;
use serde_json::json;
use towline_controller::{Failure, Precondition};
use towline_kube_types::olm::{OperatorGroup, RECREATE_DEPLOYMENTS_ANNOTATION};
use towline_operators::deployment::{self, Readiness, Settings};
use towline_operators::ownership::{Owners, is_owned_by};
use towline_operators::phase::{self, Reason, State};
use towline_operators::requirements::Found;
use towline_operators::serving::{api_service_name, dropped_conversions};
use towline_operators::{Component, Facts, Kind, Manifest, Verdict};

use super::super::writer::{WriteError, Writer, path};
use super::Pass;
use super::objects::{Objects, WEBHOOKS};
use crate::guest::api::Mode;
use crate::guest::triggers::RetryTrigger;

impl Pass<'_> {
    pub(super) async fn install(
        &mut self,
        group: &OperatorGroup,
        found: &Found,
    ) -> Result<State, Failure> {
        let (caches, read, csv) = (self.caches, self.read, Arc::clone(&self.chain.csv));
        let settings = match caches.settings(read, &csv) {
            Ok(settings) => settings,
            Err(state) => return Ok(state),
        };
        let writer = Writer::of_group(caches, read, group);
        let (objects, has_rolled) = match self.write(&writer, group, found, &settings).await {
            Ok(written) => written,
            Err(error) => return self.refused(error),
        };
        if has_rolled && settings.has_selector() {
            let message = "the Subscription's spec.config.selector is ignored, so its config reaches every Deployment";
            caches
                .cluster
                .event(&csv.object_ref(&()), None, EventType::Warning, "SelectorIgnored", message)
                .await;
        }
        self.prune(&objects).await?;
        let is_upgrading = !self.chain.predecessors.is_empty();
        self.certificate = objects
            .certificates
            .iter()
            .min_by_key(|certificate| certificate.rotate_at(is_upgrading))
            .cloned();
        if let Some(due) =
            self.certificate.as_ref().map(|certificate| certificate.rotate_at(is_upgrading))
        {
            self.again(due.duration_since(self.now.0).try_into().unwrap_or_default());
        }

        let (mut readiness, mut remarks) = (self.api_readiness().await, Vec::new());
        for manifest in &objects.deployments {
            let live = caches.of(Kind::Deployment).get(read, csv.home(), manifest.name());
            let Some(live @ Component { facts: Facts::Deployment { readiness: own, .. }, .. }) =
                live.as_deref()
            else {
                return Err(Failure::retry(
                    "Conflict",
                    format!("{manifest} was deleted just after it was written"),
                ));
            };
            // The pods' own state comes first, since it is why an API is not available.
            if *own != Readiness::Ready && !matches!(readiness, Readiness::Stalled(_)) {
                readiness = own.clone();
            }
            let edited = deployment::edited_fields(manifest, live);
            remarks.extend(edited.map(|fields| {
                format!("Deployment {} keeps edits until its inputs change: {fields}", live.name())
            }));
        }
        if readiness == Readiness::Ready {
            remarks.extend(self.write_api_roles(&writer, found).await?);
        }
        let (state, limit) = phase::of_installed(&csv, readiness, has_rolled, &remarks, &self.now);
        if let Some(limit) = limit {
            self.again(limit);
        }
        Ok(state)
    }

    /// The state of a CSV one of whose objects cannot be written. The write is tried again with a backoff.
    fn refused(&mut self, error: WriteError) -> Result<State, Failure> {
        let reason = match error {
            WriteError::Transient(_) => return Err(error.into()),
            WriteError::Taken(_) => Reason::OwnerConflict,
            WriteError::Refused(_) => Reason::InstallComponentFailed,
            WriteError::Forbidden(_) => {
                self.await_grants();
                Reason::InstallComponentFailedNoRetry
            }
        };
        self.outcome = Err(Failure::retry(reason.into(), &error));
        Ok(State::failed(reason, error.to_string()))
    }

    /// Runs again when an account in the CSV's namespace may have been given a right.
    pub(super) fn await_grants(&self) {
        for trigger in RetryTrigger::grants(self.chain.csv.home()) {
            self.caches.triggers.subscribe(self.caches.guest(), self.read, &trigger);
        }
    }

    /// Returns the objects, and whether a Deployment among them had to be written.
    async fn write(
        &self,
        writer: &Writer<'_>,
        group: &OperatorGroup,
        found: &Found,
        settings: &Settings,
    ) -> Result<(Objects, bool), WriteError> {
        let exists = |namespace: &str, name: &str| self.caches.has_csv(self.read, namespace, name);
        let owners = Owners::new(&self.chain, self.chain.csv.home(), &exists);
        let mut objects = self.objects(group, settings)?;
        // A plan removes such a conversion too, but the predecessor restores it until it makes way.
        for (crd, server) in dropped_conversions(&self.chain) {
            if found.crds.get(crd).is_some_and(|(live, _)| server.converts(&live.conversion)) {
                objects.conversions.push((crd.to_owned(), json!({"strategy": "None"})));
            }
        }
        self.promote(&mut objects, group, |manifest| writer.judge(manifest, &owners)).await?;
        for manifest in objects.all() {
            if let Some(Verdict::Taken(message)) = writer.judge(manifest, &owners) {
                return Err(WriteError::Taken(message));
            }
        }
        // Clients must trust a new CA before any pod can have its certificate.
        if objects.is_rotating {
            // Otherwise a Secret that is refused would have a new CA written for it again and again.
            for secret in objects.supporting.iter().filter(|manifest| manifest.kind == Kind::Secret)
            {
                writer.write(secret, &owners, Mode::DryRun).await?;
            }
            self.write_clients(writer, &owners, &objects, found).await?;
        }
        for manifest in &objects.supporting {
            writer.put(manifest, &owners).await?;
        }
        let mut has_rolled = false;
        for manifest in &objects.deployments {
            if writer.judge(manifest, &owners) == Some(Verdict::Stale) {
                self.make_way_for(manifest, settings).await?;
            }
            has_rolled |= writer.put(manifest, &owners).await?;
        }
        if !objects.is_rotating {
            self.write_clients(writer, &owners, &objects, found).await?;
        }
        Ok((objects, has_rolled))
    }

    /// Deletes the live Deployment if its selector has to change, and the Subscription allows that.
    async fn make_way_for(
        &self,
        manifest: &Manifest,
        settings: &Settings,
    ) -> Result<(), WriteError> {
        let store = self.caches.of(Kind::Deployment);
        let live = store.get(&self.read.children(), manifest.home(), manifest.name());
        let Some(live) = live.filter(|live| deployment::changes_selector(manifest, live)) else {
            return Ok(());
        };
        if !settings.may_recreate {
            return Err(WriteError::Refused(format!(
                "the selector of {manifest} differs from the CSV's, and Kubernetes does not let it change; delete that Deployment, or \
                 annotate the Subscription with {RECREATE_DEPLOYMENTS_ANNOTATION}=true"
            )));
        }
        store
            .delete(&live, Precondition::Uid)
            .await
            .map_err(|error| WriteError::new(Kind::Deployment, manifest, &error.into()))
    }

    async fn write_clients(
        &self,
        writer: &Writer<'_>,
        owners: &Owners<'_>,
        objects: &Objects,
        found: &Found,
    ) -> Result<(), WriteError> {
        for manifest in &objects.clients {
            writer.put(manifest, owners).await?;
        }
        let kind = Kind::CustomResourceDefinition;
        for (name, conversion) in &objects.conversions {
            let Some((crd, _)) =
                found.crds.get(name).filter(|(crd, _)| crd.conversion != *conversion)
            else {
                continue;
            };
            let change = json!([
                {"op": "test", "path": "/metadata/uid", "value": crd.metadata.uid},
                {"op": "add", "path": "/spec/conversion", "value": conversion},
            ]);
            let written = writer
                .patch(writer.api().await?, &path(kind, "", name), &change, Mode::Write)
                .await;
            self.remember_crd(
                &written
                    .map_err(|error| WriteError::new(kind, &format!("{kind} {name}"), &error))?
                    .object,
            );
        }
        Ok(())
    }

    /// Deletes what was made for this CSV, and is no longer wanted since it or its group was edited.
    async fn prune(&self, objects: &Objects) -> Result<(), Failure> {
        let csv = &*self.chain.csv;
        for kind in
            [Kind::Deployment, Kind::ApiService, Kind::ClusterRoleBinding, Kind::ClusterRole]
                .into_iter()
                .chain(WEBHOOKS)
        {
            for live in self.caches.labelled_for(&self.read.children(), kind, csv) {
                let was_made_here = match kind {
                    Kind::Deployment => is_owned_by(&live.metadata, &csv.metadata),
                    Kind::ClusterRole | Kind::ClusterRoleBinding => {
                        objects.promoted_names.iter().any(|name| name == live.name())
                    }
                    _ => true,
                };
                if was_made_here
                    && !objects
                        .all()
                        .any(|wanted| wanted.kind == kind && wanted.name() == live.name())
                {
                    self.caches.of(kind).delete(&live, Precondition::ResourceVersion).await?;
                }
            }
        }
        Ok(())
    }

    /// Whether each of the CSV's aggregated APIs is available, and lists its kind.
    async fn api_readiness(&mut self) -> Readiness {
        for api in &Arc::clone(&self.chain.csv).spec.apiservicedefinitions.owned {
            let name = api_service_name(&api.group, &api.version);
            let service = self.caches.of(Kind::ApiService).get(self.read, "", &name);
            if let Some(cause) = service
                .as_ref()
                .map_or(Some("it does not exist"), |service| service.unavailability())
            {
                return Readiness::Waiting(format!(
                    "waiting for APIService {name} to become available: {cause:.500}"
                ));
            }
            if !self
                .served_kinds(&api.group, &api.version)
                .await
                .is_ok_and(|kinds| kinds.contains(&api.kind))
            {
                self.poll();
                return Readiness::Waiting(format!(
                    "waiting for APIService {name} to list the kind {:.63}",
                    api.kind
                ));
            }
        }
        Readiness::Ready
    }
}
