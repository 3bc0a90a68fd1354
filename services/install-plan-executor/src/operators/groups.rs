//! Keeps the status and the ClusterRoles of the OperatorGroups of one namespace.

use std::sync::Arc;

use kube::core::ObjectMeta;
use serde_json::json;
use towline_controller::{Controller, Failure, Keys, Outcome, Precondition, Reads, Scope};
use towline_kube_types::conditions::now;
use towline_kube_types::olm::{MANAGED_LABEL, OperatorGroup};
use towline_operators::groups::{self, Choice};
use towline_operators::ownership::{Owners, labelled_owner};
use towline_operators::{Component, Kind, roles};

use super::caches::Caches;
use super::writer::{Writer, merge, path};
use crate::guest::triggers::RetryTrigger;

pub(super) struct Groups(pub(super) Arc<Caches>);

impl Controller for Groups {
    type Key = String;
    /// The groups, and the ClusterRoles that were made for groups of this namespace.
    type Inputs = (Vec<Arc<OperatorGroup>>, Vec<Component>);
    const NAME: &'static str = "operatorgroup";

    fn keys(&self, keys: &mut Keys<String>) {
        keys.map(&self.0.groups, |group| group.namespace.clone());
        keys.map(self.0.of(Kind::ClusterRole), |role| {
            Some(labelled_owner(role, Kind::OperatorGroup)?.0.to_owned())
        });
    }

    fn inputs(&self, namespace: &String, read: &Reads) -> Option<Self::Inputs> {
        let home = namespace.clone();
        let roles = self.0.of(Kind::ClusterRole).pick(&read.children(), Scope::All, move |role| {
            (labelled_owner(&role.metadata, Kind::OperatorGroup)?.0 == home)
                .then(|| role.without_status())
        });
        let groups = self.0.groups.in_namespace(read, namespace);
        (!groups.is_empty() || !roles.is_empty()).then_some((groups, roles))
    }

    async fn reconcile(
        &self,
        _: &String,
        (groups, roles): Self::Inputs,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let mut outcome = Ok(Outcome::Done);
        for group in &groups {
            let account = self.account(group, read).await?;
            let targets = match Choice::of(group) {
                Choice::Listed(targets) => Ok(targets),
                Choice::Invalid(cause) => Err(cause),
                Choice::Selected(selector) => {
                    Ok(self.0.of(Kind::Namespace).pick(read, Scope::All, move |namespace| {
                        groups::selects(&selector, &namespace.metadata)
                            .then(|| namespace.name().to_owned())
                    }))
                }
            };
            let status =
                groups::next_status(group, groups.len() == 1, account.as_ref(), targets, &now());
            self.0.groups.set_status(read, group, &status, Precondition::Uid).await?;
            let name = &group.spec.service_account_name;
            if account.is_none() && !name.is_empty() {
                outcome = Err(Failure::retry(
                    "ServiceAccountNotFound",
                    format!("ServiceAccount {name:.253} does not exist; create it"),
                ));
            }
        }
        for role in &roles {
            let owner = labelled_owner(&role.metadata, Kind::OperatorGroup).map(|(_, name)| name);
            if !groups.iter().any(|group| group.metadata.name.as_deref() == owner) {
                self.0.of(Kind::ClusterRole).delete(role, Precondition::Uid).await?;
            }
        }
        let writer = Writer::own(&self.0, read);
        for role in groups.iter().flat_map(|group| roles::for_group(group)) {
            writer.put(&role, &Owners::NO_CSV).await?;
        }
        outcome
    }
}

impl Groups {
    /// The ServiceAccount that a group names. It is labelled, so that its deletion is seen.
    async fn account(
        &self,
        group: &OperatorGroup,
        read: &Reads,
    ) -> Result<Option<ObjectMeta>, Failure> {
        let (kind, name) = (Kind::ServiceAccount, &group.spec.service_account_name);
        let Some(home) = group.metadata.namespace.as_deref().filter(|_| !name.is_empty()) else {
            return Ok(None);
        };
        if let Some(cached) = self.0.of(kind).get(read, home, name) {
            return Ok(Some(cached.metadata.clone()));
        }
        self.0.triggers.subscribe(self.0.guest(), read, &RetryTrigger::account(home, name));
        let api = self.0.api();
        let found =
            api.get(&path(kind, home, name).object).await?.map(|found| Component::of(kind, &found));
        let Some(found) = found.filter(|found| found.name() == name) else { return Ok(None) };
        let labelled = merge(
            &api,
            kind,
            &found.metadata,
            json!({"metadata": {"labels": {MANAGED_LABEL: "true"}}}),
        )
        .await?;
        Ok(labelled.inspect(|labelled| self.0.observe(kind, labelled)).map(|_| found.metadata))
    }
}
