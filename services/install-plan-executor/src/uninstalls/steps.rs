//! One look at an uninstall: its checks, and as many of its steps as can be taken now.

use std::sync::Arc;

use kube::Resource;
use kube::runtime::events::EventType;
use serde::Deserialize;
use tokio::sync::OnceCell;
use towline_controller::{Precondition, Reads, Scope};
use towline_kube_types::olm::{
    ClusterServiceVersion, OperatorGroup, Subscription, UNINSTALL_FINALIZER,
    has_uninstall_finalizer, uninstall_finalizer_patch,
};
use towline_kube_types::reasons::UninstallReason::{
    Checking, DeletingCSVs, InUse, RequestFailed, WaitingForPlan,
};
use towline_operators::Csv;
use towline_proto::v1::UninstallResponse;
use towline_subscriptions::uninstall::{Operands, OwnedCrd, Removal};
use towline_subscriptions::view::{View, name};

use super::Stop;
use crate::guest::Cluster;
use crate::guest::api::{Api, Mode, Path, metadata_of};
use crate::guest::view::unmet_requirements;
use crate::operators::finish_uninstall;

pub(crate) struct Uninstall<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) read: &'a Reads,
    pub(super) view: &'a View,
    pub(super) subscription: &'a Subscription,
    pub(super) removal: Removal,
    pub(super) crds: Vec<OwnedCrd>,
    account: OnceCell<Api>,
}

impl<'a> Uninstall<'a> {
    pub(crate) fn new(
        cluster: &'a Cluster,
        read: &'a Reads,
        view: &'a View,
        subscription: &'a Subscription,
    ) -> Result<Self, Stop> {
        let removal = Removal::of(view, subscription).map_err(Stop)?;
        let groups: Vec<Arc<OperatorGroup>> = cluster.groups.list(read);
        let mut crds = removal.crds(&cluster.all_csvs(read), &groups);
        if let Some(group) =
            cluster.groups.undecodable(read, Scope::Namespace(&view.namespace)).first()
        {
            let name = group.metadata.name.as_deref().unwrap_or_default();
            return Err(Stop((
                RequestFailed,
                format!("OperatorGroup {name} cannot be read: {}", group.error),
            )));
        }
        let deletes_objects =
            !crds.is_empty() && (removal.deletes_crds || removal.operands == Operands::Delete);
        if let Some(csv) =
            cluster.csvs.undecodable(read, Scope::All).first().filter(|_| deletes_objects)
        {
            let [home, name] = [&csv.metadata.namespace, &csv.metadata.name]
                .map(|part| part.as_deref().unwrap_or_default());
            if !removal.csvs.iter().any(is_held) {
                let message = format!(
                    "{home}/{name} cannot be read, and may own the same CRDs. Mend it, or keep the operands and the CRDs."
                );
                return Err(Stop((InUse, message)));
            }
            for crd in &mut crds {
                crd.other_user = Some(format!("{home}/{name}"));
            }
        }
        Ok(Self { cluster, read, view, subscription, removal, crds, account: OnceCell::new() })
    }

    /// Makes the checks, and says what would happen.
    pub(crate) async fn preview(&self) -> Result<UninstallResponse, Stop> {
        self.check_dependents().await?;
        let operands = self.find_operands().await?;
        let mut response = UninstallResponse {
            uid: self.subscription.metadata.uid.clone().unwrap_or_default(),
            ..UninstallResponse::default()
        };
        response.removed.extend(operands.names(usize::MAX));
        response.removed.extend(
            self.removal.csvs.iter().map(|csv| format!("ClusterServiceVersion {}", name(&**csv))),
        );
        let leftovers = self.leftovers(Some(&operands)).await?;
        response.removed.extend(leftovers.going.iter().map(ToString::to_string));
        response.removed.extend(self.unused_marked().await?.iter().map(ToString::to_string));
        response.removed.push(format!("Subscription {}", name(self.subscription)));
        response.kept = leftovers.staying;
        response.kept.extend(self.generated());
        response.warnings = self.warnings();
        Ok(response)
    }

    /// Returns once the Subscription has been let go.
    pub(super) async fn advance(&self) -> Result<(), Stop> {
        // Once a CSV is deleted the operator cannot be saved, so nothing refuses any more.
        if !self.removal.csvs.iter().any(is_held) {
            if let Some(message) = &self.removal.awaited {
                return Err(Stop((WaitingForPlan, message.clone())));
            }
            self.check_dependents().await?;
            self.remove_operands().await?;
        }
        for plan in &self.removal.plans {
            self.cluster.plans.delete(&plan.object, Precondition::ResourceVersion).await?;
        }
        if !self.removal.csvs.is_empty() {
            self.remove_csvs().await?;
        }
        self.finish().await
    }

    /// The identity under which whatever a bundle's author has chosen is listed and deleted. A tenant that is confined to
    /// a ServiceAccount could otherwise claim any CRD, and have its objects removed.
    pub(super) async fn account(&self) -> Result<&Api, Stop> {
        let mut accounts = self.view.groups.iter().map(|group| &group.spec.service_account_name);
        let account = accounts.find(|account| !account.is_empty());
        let connect = async || match account {
            Some(account) => Api::of_account(&self.cluster.guest, &self.view.namespace, account)
                .await
                .map_err(|cause| Stop((RequestFailed, cause))),
            None => Ok(self.cluster.api()),
        };
        self.account.get_or_try_init(connect).await
    }

    async fn check_dependents(&self) -> Result<(), Stop> {
        let leaving = self.removal.csvs.iter().map(|csv| name(&**csv).to_owned()).collect();
        match unmet_requirements(self.cluster, self.read, &self.view.namespace, leaving, None).await
        {
            Some(unmet) => Err(Stop((
                InUse,
                format!("other operators need it: {unmet}. Uninstall those first."),
            ))),
            None => Ok(()),
        }
    }

    /// Deletes the CSVs one after another, removes what they leave, and lets them go.
    async fn remove_csvs(&self) -> Result<(), Stop> {
        let (api, mut deleted) = (self.cluster.api(), Vec::new());
        for csv in &self.removal.csvs {
            let path = Path::csv(&self.view.namespace, name(&**csv));
            let Some(mut live) = api.get(&path.object).await? else { continue };
            let metadata = metadata_of(&live);
            if metadata.deletion_timestamp.is_none() {
                let held = api
                    .target(&path, Mode::Write)
                    .merge(&uninstall_finalizer_patch(&metadata, true))
                    .await?;
                api.delete(&path, &metadata_of(&held.object)).await?;
                live = api.get(&path.object).await?.unwrap_or_default();
            }
            if let Some(other) = metadata_of(&live)
                .finalizers
                .into_iter()
                .flatten()
                .find(|other| other != UNINSTALL_FINALIZER)
            {
                let hint =
                    if other == Csv::FINALIZER { ", which needs olm-operator to run" } else { "" };
                return Err(Stop((
                    DeletingCSVs,
                    format!("{} waits for its finalizer {other}{hint}", name(&**csv)),
                )));
            }
            deleted.push((path, live));
        }
        for csv in deleted.iter().filter_map(|(_, live)| Csv::deserialize(live).ok()) {
            finish_uninstall(&api, csv)
                .await
                .map_err(|failure| Stop((RequestFailed, failure.to_string())))?;
        }
        let staying = self.remove_leftovers().await?;
        for (type_, reason, notes) in [
            (EventType::Normal, "ObjectsKept", staying),
            (EventType::Warning, "UninstallWarning", self.warnings()),
        ] {
            if !notes.is_empty() {
                self.cluster
                    .event(
                        &self.subscription.object_ref(&()),
                        None,
                        type_,
                        reason,
                        &notes.join("; "),
                    )
                    .await;
            }
        }
        for (path, live) in &deleted {
            api.target(path, Mode::Write)
                .merge(&uninstall_finalizer_patch(&metadata_of(live), false))
                .await?;
        }
        // The caches may still show the CSVs, and with them another controller would label their CRDs again.
        Err(Stop((Checking, "its CSVs are gone".to_owned())))
    }

    pub(super) fn generated(&self) -> impl Iterator<Item = String> {
        self.removal.generated.iter().map(|name| {
            format!(
                "Subscription {name}: it was generated for a dependency, and may have other users"
            )
        })
    }

    fn warnings(&self) -> Vec<String> {
        let csvs = &self.removal.csvs;
        let apis = csvs.last().into_iter().flat_map(|csv| &csv.spec.apiservicedefinitions.owned);
        let mut warnings: Vec<_> = apis
            .map(|api| {
                format!(
                    "the objects of the aggregated API {}.{} go with its server",
                    api.kind, api.group
                )
            })
            .collect();
        if self.removal.operands == Operands::Keep && !self.crds.is_empty() {
            warnings.push("its operands stay with no operator, and any conversion between their versions stops".to_owned());
        }
        if csvs.is_empty() {
            warnings
                .push("it has no CSV, so its operands and CRDs are not known, and stay".to_owned());
        }
        let gated = self.removal.gated.iter().map(|(other, _)| name(&**other));
        warnings.extend(gated.map(|other| format!("the next plan of Subscription {other} still needs the approval that this one has asked for")));
        warnings
    }
}

/// Whether an uninstall has deleted a CSV already.
fn is_held(csv: &Arc<ClusterServiceVersion>) -> bool {
    csv.metadata.deletion_timestamp.is_some() && has_uninstall_finalizer(&csv.metadata)
}
