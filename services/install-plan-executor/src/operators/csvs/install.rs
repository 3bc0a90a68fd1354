//! Writes the objects that run a CSV, and sees whether they are ready.
//!
//! When the OperatorGroup names a ServiceAccount, all that the CSV's author chooses is written as that account.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::Resource;
use kube::runtime::events::EventType;
use serde_json::{Value, json};
use towline_controller::{Failure, Precondition};
use towline_kube_types::olm::{OperatorGroup, RECREATE_DEPLOYMENTS_ANNOTATION};
use towline_operators::certificate::{self, Certificate};
use towline_operators::deployment::{self, Readiness, Settings};
use towline_operators::ownership::{Owners, is_owned_by};
use towline_operators::phase::{self, Reason, State};
use towline_operators::requirements::{Account, Alongside, Found};
use towline_operators::roles::{self, Grant};
use towline_operators::serving::{Server, api_service_name, dropped_conversions, servers};
use towline_operators::{Component, Facts, Kind, Manifest, Verdict, groups};

use super::super::caches::SINGLETON;
use super::super::writer::{WriteError, Writer, path};
use super::Pass;
use crate::guest::api::Mode;
use crate::guest::triggers::RetryTrigger;

const WEBHOOKS: [Kind; 2] =
    [Kind::MutatingWebhookConfiguration, Kind::ValidatingWebhookConfiguration];

/// All that one CSV should have.
#[derive(Default)]
struct Objects {
    /// Roles, Secrets and Services, which pods need when they start.
    supporting: Vec<Manifest>,
    deployments: Vec<Manifest>,
    /// The APIServices and webhook configurations, which hold the CAs that clients trust.
    clients: Vec<Manifest>,
    /// The `spec.conversion` of CRDs, by their names.
    conversions: Vec<(String, Value)>,
    certificates: Vec<Certificate>,
    /// Whether a certificate that works is being replaced.
    is_rotating: bool,
    /// The names that the CSV's roles have when they are extended to all namespaces, whether or not they are.
    promoted_names: Vec<String>,
}

impl Objects {
    fn all(&self) -> impl Iterator<Item = &Manifest> {
        self.supporting.iter().chain(&self.deployments).chain(&self.clients)
    }
}

impl Pass<'_> {
    pub(super) async fn install(
        &mut self,
        group: &OperatorGroup,
        found: &Found,
    ) -> Result<State, Failure> {
        let (caches, read, csv) = (self.caches, self.read, Arc::clone(&self.chain.csv));
        let (subscription, proxy) =
            (caches.subscription(read, &csv), caches.of(Kind::Proxy).get(read, "", SINGLETON));
        let settings = match Settings::new(&csv, subscription.as_ref(), proxy.as_deref()) {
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

    fn objects(&self, group: &OperatorGroup, settings: &Settings) -> Result<Objects, WriteError> {
        let (csv, children, mut objects) =
            (&*self.chain.csv, self.read.children(), Objects::default());
        let configurations = WEBHOOKS.into_iter().flat_map(|kind| {
            self.caches.labelled_for(&children, kind, csv).into_iter().map(move |live| (kind, live))
        });
        let (configurations, mut serving): (Vec<_>, _) =
            (configurations.collect(), BTreeMap::new());
        for server in servers(csv) {
            let (certificate, data) = self.certificate_of(server, &mut objects.is_rotating)?;
            objects.supporting.push(server.secret_manifest(&certificate, data.as_ref()));
            objects.supporting.extend(server.supporting_manifests());
            objects
                .clients
                .extend(server.api_services(&certificate, &settings.config["annotations"]));
            objects.clients.extend(server.configurations(&certificate, group, &configurations));
            objects.conversions.extend(
                server
                    .conversions(&certificate)
                    .into_iter()
                    .map(|(crd, conversion)| (crd.to_owned(), conversion)),
            );
            serving.insert(server.deployment, (server.secret(), certificate));
        }
        for entry in &csv.spec.install.spec.deployments {
            let serving = serving
                .get(entry.name.as_str())
                .map(|(secret, certificate)| (secret.as_str(), certificate));
            objects.deployments.push(deployment::manifest(csv, entry, settings, serving));
        }
        objects.certificates = serving.into_values().map(|(_, certificate)| certificate).collect();
        Ok(objects)
    }

    /// A server's certificate, with the data of its Secret if it is a new one.
    fn certificate_of(
        &self,
        server: Server<'_>,
        is_rotating: &mut bool,
    ) -> Result<(Certificate, Option<Value>), WriteError> {
        let home = self.chain.csv.home();
        let secret =
            self.caches.of(Kind::Secret).get(&self.read.children(), home, &server.secret());
        let old = match secret.as_ref().map(|secret| &secret.facts) {
            Some(Facts::Certificate(old))
                if self.now.0 < old.rotate_at(!self.chain.predecessors.is_empty()) =>
            {
                return Ok((old.clone(), None));
            }
            Some(Facts::Certificate(old)) => Some(old),
            _ => None,
        };
        *is_rotating |= old.is_some();
        let issued = certificate::issue(&server.service(), home, old, self.now.0);
        let issued = issued.map_err(|error| {
            WriteError::Refused(format!(
                "cannot make a certificate for Deployment {:.253}: {error}",
                server.deployment
            ))
        })?;
        Ok((issued.certificate, Some(issued.data)))
    }

    /// Adds the ClusterRoles that extend the CSV's permissions to all namespaces, if its group targets those.
    async fn promote(
        &self,
        objects: &mut Objects,
        group: &OperatorGroup,
        judge: impl Fn(&Manifest) -> Option<Verdict>,
    ) -> Result<(), WriteError> {
        let csv = &*self.chain.csv;
        let [roles, bindings] = [Kind::Role, Kind::RoleBinding]
            .map(|kind| self.caches.labelled_for(self.read, kind, csv));
        for grant in Grant::to_extend(csv, &roles, &bindings) {
            let names = grant.promoted_names();
            objects.promoted_names.extend_from_slice(&names);
            if !groups::is_global(groups::targets(group)) {
                continue;
            }
            let [first, second] = names.map(|name| grant.promoted(&name));
            let is_taken =
                first.iter().any(|manifest| matches!(judge(manifest), Some(Verdict::Taken(_))));
            let promoted = if is_taken || judge(&second[0]).is_some() { second } else { first };
            // The group's account may be unable to grant what an administrator has granted by hand.
            if judge(&promoted[1]).is_none() && !group.spec.service_account_name.is_empty() {
                let mut accounts =
                    BTreeMap::from([(grant.account().to_owned(), Account::default())]);
                self.read_rules(&mut accounts)
                    .await
                    .map_err(|failure| WriteError::Transient(failure.to_string()))?;
                if accounts.values().all(|account| grant.is_covered_by(&account.cluster_rules)) {
                    continue;
                }
            }
            objects.supporting.extend(promoted);
        }
        Ok(())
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

    /// Gives users their rights on the CSV's APIs. Returns a remark for each API where that is refused, which does not
    /// keep the operator from working.
    async fn write_api_roles(
        &mut self,
        scoped: &Writer<'_>,
        found: &Found,
    ) -> Result<Vec<String>, Failure> {
        let (csv, own, mut wanted) =
            (Arc::clone(&self.chain.csv), Writer::own(self.caches, self.read), Vec::new());
        for api in &csv.spec.customresourcedefinitions.owned {
            let Some((crd, alongside)) = found.crds.get(&api.name) else { continue };
            // Anybody can claim to own a CRD, and these roles flow into those of every namespace's administrators.
            let writer = if *alongside == Alongside::This { &own } else { scoped };
            wanted
                .push((writer, roles::for_api(api, Kind::CustomResourceDefinition, &crd.metadata)));
        }
        // The same goes for any group and resource, once an APIService of a new version is made in that group.
        for api in &csv.spec.apiservicedefinitions.owned {
            let service = self.caches.of(Kind::ApiService).get(
                self.read,
                "",
                &api_service_name(&api.group, &api.version),
            );
            wanted.extend(
                service.map(|service| {
                    (scoped, roles::for_api(api, Kind::ApiService, &service.metadata))
                }),
            );
        }
        let mut remarks = Vec::new();
        for (writer, manifests) in wanted {
            for manifest in &manifests {
                match writer.put(manifest, &Owners::NO_CSV).await {
                    Ok(_) => continue,
                    Err(error @ WriteError::Transient(_)) => self.outcome = Err(error.into()),
                    Err(error) => {
                        remarks.push(format!("users get no role for one API: {error}"));
                        match error {
                            WriteError::Forbidden(_) => self.await_grants(),
                            WriteError::Refused(_) => self.outcome = Err(error.into()),
                            _ => {}
                        }
                    }
                }
                break;
            }
        }
        Ok(remarks)
    }
}
