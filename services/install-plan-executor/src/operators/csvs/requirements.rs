//! Looks up what a CSV requires. The caches answer for an operator that a plan has installed, and the API server for any other.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::Deserialize;
use serde_json::Value;
use towline_controller::{Failure, Scope, Watch};
use towline_documents::json::{items, text};
use towline_kube_types::olm::{InstallPlan, InstallPlanPhase};
use towline_operators::phase::{self, Reason, State};
use towline_operators::requirements::{self, Account, Alongside, Crd, Found};
use towline_operators::roles::Grant;
use towline_operators::serving::api_service_name;
use towline_operators::{Component, Kind};

use super::super::writer::{list, path};
use super::Pass;
use crate::guest::api::{Path, escape};
use crate::guest::triggers::RetryTrigger;

/// The roles of at most this many bindings are read for one CSV.
const MAX_BINDINGS: usize = 200;

impl Pass<'_> {
    /// Returns what was found if all requirements are met, and otherwise where the CSV rests.
    pub(super) async fn check_requirements(&mut self) -> Result<Result<Found, State>, Failure> {
        let (csv, plan) = (Arc::clone(&self.chain.csv), self.plan_under_way());
        let found = self.find(plan.is_some()).await?;
        let all = requirements::check(&csv, &found);
        let Some(pending) = requirements::pending(&all) else {
            self.requirements = Some(all);
            return Ok(Ok(found));
        };
        if let Some(plan) = plan {
            // Its objects arrive one by one, and each would change the status.
            return Ok(Err(State::pending(
                Reason::RequirementsNotMet,
                format!("waiting for InstallPlan {plan} to create its objects"),
            )));
        }
        for requirement in requirements::unmet(&all) {
            match requirement.kind.as_str() {
                "CustomResourceDefinition" => continue,
                "ServiceAccount" => {
                    let account = RetryTrigger::account(csv.home(), &requirement.name);
                    self.caches.triggers.subscribe(self.caches.guest(), self.read, &account);
                    if !requirement.dependents.is_empty() {
                        self.await_grants();
                    }
                }
                "ClusterServiceVersion" => self.caches.server_version.lock().clear(),
                _ => {}
            }
            self.poll();
        }
        let replacing = phase::replacing(&self.chain)
            .filter(|_| requirements::is_superseded(&self.chain, &all));
        self.requirements = Some(all);
        Ok(Err(replacing.unwrap_or(pending)))
    }

    /// The plan that is still creating the CSV's objects.
    fn plan_under_way(&self) -> Option<String> {
        let (csv, name) = (&self.chain.csv, self.chain.csv.name().to_owned());
        let creates_it = move |plan: &InstallPlan| {
            let is_under_way = plan.spec.approved
                && !matches!(plan.phase(), InstallPlanPhase::Complete | InstallPlanPhase::Failed);
            plan.metadata
                .name
                .clone()
                .filter(|_| is_under_way && plan.spec.cluster_service_version_names.contains(&name))
        };
        (!phase::has_started(csv)).then(|| {
            self.caches
                .cluster
                .plans
                .pick(self.read, Scope::Namespace(csv.home()), creates_it)
                .pop()
        })?
    }

    /// While a plan `is_under_way`, what the caches lack is about to come, and is not looked for.
    async fn find(&self, is_under_way: bool) -> Result<Found, Failure> {
        let (csv, mut found) = (&*self.chain.csv, Found::default());
        if !csv.spec.min_kube_version.is_empty() {
            found.server_version = self.server_version().await?;
        }
        for name in requirements::crds(csv).into_keys() {
            found.crds.extend(self.crd(name).await?.map(|crd| (name.to_owned(), crd)));
        }
        for (group, version) in requirements::discovered_apis(csv) {
            found
                .kinds
                .insert(api_service_name(group, version), self.served_kinds(group, version).await?);
        }
        let [roles, bindings, cluster_roles, cluster_bindings] =
            [Kind::Role, Kind::RoleBinding, Kind::ClusterRole, Kind::ClusterRoleBinding]
                .map(|kind| self.caches.labelled_for(self.read, kind, csv));
        let mut accounts = BTreeMap::new();
        for (kind, permission) in requirements::permissions(csv) {
            let (roles, bindings) = if kind == Kind::Role {
                (&roles, &bindings)
            } else {
                (&cluster_roles, &cluster_bindings)
            };
            let is_generated = Grant::find(csv, kind, permission, roles, bindings).is_some();
            *accounts.entry(permission.service_account_name.clone()).or_insert(false) |=
                !is_generated;
            found.generated.push(is_generated);
        }
        for name in accounts.keys() {
            let account = self.account(name, is_under_way).await?;
            found.accounts.extend(account.map(|account| {
                (name.clone(), Account { metadata: account.metadata, ..Account::default() })
            }));
        }
        if !is_under_way && found.accounts.keys().any(|name| accounts[name]) {
            self.read_rules(&mut found.accounts).await?;
        }
        Ok(found)
    }

    async fn server_version(&self) -> Result<String, Failure> {
        let mut version = self.caches.server_version.lock().clone();
        if version.is_empty() {
            version = format!(
                "{:.63}",
                text(&self.caches.api().get("/version").await?.unwrap_or_default()["gitVersion"])
            );
            self.caches.server_version.lock().clone_from(&version);
        }
        Ok(version)
    }

    async fn crd(&self, name: &str) -> Result<Option<(Crd, Alongside)>, Failure> {
        let (kind, scope, alongside) = (
            Kind::CustomResourceDefinition,
            Scope::Object("", name),
            Alongside::finder(&self.chain),
        );
        let seen = self.caches.of(kind).pick(self.read, scope, move |crd| {
            Some((crd.metadata.uid.clone(), crd.metadata.generation, alongside(crd)))
        });
        let Some((uid, generation, alongside)) = seen.into_iter().next() else { return Ok(None) };
        let known = self.caches.crds.lock().get(name).cloned();
        if let Some(crd) =
            known.filter(|crd| crd.metadata.uid == uid && crd.metadata.generation >= generation)
        {
            return Ok(Some((crd, alongside)));
        }
        // Its becoming established changes none of its metadata but the resource version.
        self.caches.of(kind).subscribe(self.read, scope, |_, _| true);
        let whole = self.caches.api().get(&path(kind, "", name).object).await?;
        Ok(whole.map(|whole| (self.remember_crd(&whole), alongside)))
    }

    pub(super) fn remember_crd(&self, whole: &Value) -> Crd {
        let crd = Crd::of(whole);
        if crd.is_established {
            self.caches
                .crds
                .lock()
                .insert(crd.metadata.name.clone().unwrap_or_default(), crd.clone());
        }
        crd
    }

    /// The kinds that an API serves. There are none unless it is available.
    pub(super) async fn served_kinds(
        &self,
        group: &str,
        version: &str,
    ) -> Result<Vec<String>, Failure> {
        let name = api_service_name(group, version);
        let available =
            self.caches.of(Kind::ApiService).pick(self.read, Scope::Object("", &name), |service| {
                service.unavailability().is_none().then_some(())
            });
        if available.is_empty() {
            return Ok(Vec::new());
        }
        // A new CRD in a group that is served already changes no APIService.
        let suffix = format!(".{group}");
        self.caches.of(Kind::CustomResourceDefinition).pick(self.read, Scope::All, move |crd| {
            crd.name().ends_with(&suffix).then_some(crd.metadata.generation)
        });
        let root =
            Path::root(format!("{}/{}", escape(group), escape(version)).trim_start_matches('/'));
        let listed = self.caches.api().get(&root).await?.unwrap_or_default();
        Ok(items(&listed["resources"])
            .iter()
            .map(|resource| text(&resource["kind"]).to_owned())
            .collect())
    }

    async fn account(&self, name: &str, is_under_way: bool) -> Result<Option<Component>, Failure> {
        let (kind, home) = (Kind::ServiceAccount, self.chain.csv.home());
        let cached = self
            .caches
            .of(kind)
            .pick(self.read, Scope::Object(home, name), |account| Some(account.without_status()))
            .pop();
        if cached.is_some() || is_under_way {
            return Ok(cached);
        }
        let found = self.caches.api().get(&path(kind, home, name).object).await?;
        Ok(found.map(|found| Component::of(kind, &found)).filter(|found| found.name() == name))
    }

    /// Adds the rules of every role that is bound to one of the accounts by name. A guest's RBAC is never cached.
    pub(super) async fn read_rules(
        &self,
        accounts: &mut BTreeMap<String, Account>,
    ) -> Result<(), Failure> {
        let (api, home) = (self.caches.api(), self.chain.csv.home());
        for kind in [Kind::RoleBinding, Kind::ClusterRoleBinding] {
            let selection = if kind.is_namespaced() {
                Watch::of(kind).namespace(home)
            } else {
                Watch::of(kind)
            };
            let mut count = 0..MAX_BINDINGS;
            let bound = list(&api, &selection, |binding| {
                let names: Vec<_> = accounts
                    .keys()
                    .filter(|name| requirements::binds(&binding, home, name))
                    .cloned()
                    .collect();
                (!names.is_empty() && count.next().is_some())
                    .then(|| (binding["roleRef"].clone(), names))
            });
            for (role, names) in bound.await? {
                let role_kind = if role["kind"] == "Role" { Kind::Role } else { Kind::ClusterRole };
                let role = api
                    .get(&path(role_kind, home, text(&role["name"])).object)
                    .await?
                    .unwrap_or_default();
                let rules = Vec::<PolicyRule>::deserialize(&role["rules"]).unwrap_or_default();
                for (_, account) in accounts.iter_mut().filter(|(name, _)| names.contains(name)) {
                    if kind.is_namespaced() {
                        &mut account.namespaced_rules
                    } else {
                        &mut account.cluster_rules
                    }
                    .extend_from_slice(&rules);
                }
            }
        }
        Ok(())
    }
}
