//! Works out the objects that a CSV should have, from what the caches hold.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_kube_types::olm::OperatorGroup;
use towline_operators::certificate::{self, Certificate};
use towline_operators::deployment::{self, Settings};
use towline_operators::requirements::Account;
use towline_operators::roles::Grant;
use towline_operators::serving::{Server, servers};
use towline_operators::{Facts, Kind, Manifest, Verdict, groups};

use super::super::writer::WriteError;
use super::Pass;

pub(super) const WEBHOOKS: [Kind; 2] =
    [Kind::MutatingWebhookConfiguration, Kind::ValidatingWebhookConfiguration];

/// All that one CSV should have.
#[derive(Default)]
pub(super) struct Objects {
    /// Roles, Secrets and Services, which pods need when they start.
    pub(super) supporting: Vec<Manifest>,
    pub(super) deployments: Vec<Manifest>,
    /// The APIServices and webhook configurations, which hold the CAs that clients trust.
    pub(super) clients: Vec<Manifest>,
    /// The `spec.conversion` of CRDs, by their names.
    pub(super) conversions: Vec<(String, Value)>,
    pub(super) certificates: Vec<Certificate>,
    /// Whether a certificate that works is being replaced.
    pub(super) is_rotating: bool,
    /// The names that the CSV's roles have when they are extended to all namespaces, whether or not they are.
    pub(super) promoted_names: Vec<String>,
}

impl Objects {
    pub(super) fn all(&self) -> impl Iterator<Item = &Manifest> {
        self.supporting.iter().chain(&self.deployments).chain(&self.clients)
    }
}

impl Pass<'_> {
    pub(super) fn objects(
        &self,
        group: &OperatorGroup,
        settings: &Settings,
    ) -> Result<Objects, WriteError> {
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
    pub(super) async fn promote(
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
}
