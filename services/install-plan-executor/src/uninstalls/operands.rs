//! Finds and deletes the objects of an operator's CRDs.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use kube::core::ObjectMeta;
use serde_json::Value;
use towline_controller::Watch;
use towline_documents::json::{items, text};
use towline_install_plan::crd;
use towline_kube_types::olm::{CsvPhase, OPERANDS_ANNOTATION, Targets};
use towline_kube_types::reasons::UninstallReason::{
    DeletingOperands, OperandsExist, RequestFailed, WaitingForOperator,
};
use towline_subscriptions::uninstall::{self, Operands};

use super::{Stop, Uninstall};
use crate::guest::api::{Api, ApiError, Path, metadata_of, resource};

/// One look keeps this many, and later looks find the rest.
const MAX_KEPT: usize = 1000;
const MAX_NAMED: usize = 5;
const DELETIONS_AT_ONCE: usize = 16;

/// The operands that were found.
#[derive(Default)]
pub(super) struct Found {
    /// The first of those that have not been deleted.
    live: Vec<Operand>,
    /// The first of those that have.
    terminating: Vec<Operand>,
    /// How many each CRD has.
    pub(super) counts: BTreeMap<String, usize>,
    /// Whether any that has not been deleted has a finalizer.
    has_finalizers: bool,
}

struct Operand {
    kind: String,
    path: Path,
    metadata: ObjectMeta,
}

/// How the objects of a CRD are listed.
pub(super) struct Listing {
    api_version: String,
    plural: String,
}

impl Listing {
    /// The storage version can be read even while a conversion webhook is down.
    pub(super) fn of(crd: &Value) -> Result<Self, Stop> {
        let versions = items(&crd["spec"]["versions"]).iter().map(|version| text(&version["name"]));
        let version = crd::storage_version(crd)
            .into_iter()
            .chain(versions)
            .find(|version| crd::serves(crd, version));
        let version = version.filter(|_| crd::established(crd) == Ok(true));
        let version = version.ok_or_else(|| {
            Stop((
                RequestFailed,
                format!(
                    "the objects of {} cannot be listed, because it is not served",
                    text(&crd["metadata"]["name"])
                ),
            ))
        })?;
        Ok(Self {
            api_version: format!("{}/{version}", text(&crd["spec"]["group"])),
            plural: text(&crd["spec"]["names"]["plural"]).to_owned(),
        })
    }

    /// Calls `visit` for each object in a namespace, or in all. A listing that fails is never taken for an empty one.
    pub(super) async fn for_each(
        &self,
        api: &Api,
        namespace: Option<&str>,
        mut visit: impl FnMut(ObjectMeta),
    ) -> Result<(), Stop> {
        let failed = |error: ApiError| {
            Stop((
                RequestFailed,
                format!("cannot list {} of {}: {error}", self.plural, self.api_version),
            ))
        };
        let mut selection = Watch::of(resource(&self.api_version, &self.plural)).metadata_only();
        if let Some(namespace) = namespace {
            selection = selection.namespace(namespace);
        }
        let mut pages = api.pages(&selection).must_be_served();
        while let Some(page) = pages.next().await.map_err(failed)? {
            page.iter().map(metadata_of).for_each(&mut visit);
        }
        Ok(())
    }
}

impl Found {
    /// The first of them, each as its kind and name, and how many more there are.
    pub(super) fn names(&self, limit: usize) -> Vec<String> {
        let name = |Operand { kind, metadata, .. }: &Operand| {
            let namespace = metadata
                .namespace
                .as_ref()
                .map(|namespace| format!("{namespace}/"))
                .unwrap_or_default();
            let finalizers =
                metadata.finalizers.as_ref().filter(|_| metadata.deletion_timestamp.is_some());
            let held =
                finalizers.map(|all| format!(" (held by {})", all.join(", "))).unwrap_or_default();
            format!("{kind} {namespace}{}{held}", metadata.name.as_deref().unwrap_or_default())
        };
        let mut names: Vec<_> =
            self.terminating.iter().chain(&self.live).take(limit).map(name).collect();
        let more = self.counts.values().sum::<usize>() - names.len();
        names.extend((more > 0).then(|| format!("and {more} more operands")));
        names
    }
}

impl Uninstall<'_> {
    /// The operands that are to be deleted. It refuses if there are any, and nobody has said what to do about them.
    pub(super) async fn find_operands(&self) -> Result<Found, Stop> {
        let (mut found, home) = (Found::default(), &self.view.namespace);
        let targets = match uninstall::targets(&self.view.groups, home) {
            _ if self.removal.operands == Operands::Keep => return Ok(found),
            Targets::Unknown
                if self.removal.operands == Operands::Delete && !self.crds.is_empty() =>
            {
                let message = format!(
                    "its operands are not known, because namespace {home} has no OperatorGroup with known targets. Mend that, or keep the operands."
                );
                return Err(Stop((OperandsExist, message)));
            }
            targets => targets,
        };
        for owned in &self.crds {
            let Some(crd) = self.cluster.api().get(&Path::crd(&owned.name).object).await? else {
                continue;
            };
            let (listing, kind) = (Listing::of(&crd)?, text(&crd["spec"]["names"]["kind"]));
            let namespaces = match &targets {
                _ if crd["spec"]["scope"] != "Namespaced" => {
                    Vec::from_iter(owned.is_operand(&targets, None).then_some(None))
                }
                Targets::Listed(listed) => {
                    listed.iter().map(|namespace| Some(namespace.as_str())).collect()
                }
                _ => vec![None],
            };
            for namespace in namespaces {
                let visit = |metadata: ObjectMeta| {
                    if !owned.is_operand(&targets, metadata.namespace.as_deref()) {
                        return;
                    }
                    *found.counts.entry(owned.name.clone()).or_default() += 1;
                    let is_live = metadata.deletion_timestamp.is_none();
                    found.has_finalizers |=
                        is_live && metadata.finalizers.iter().flatten().next().is_some();
                    let path = Path::new(
                        &listing.api_version,
                        &listing.plural,
                        metadata.namespace.as_deref(),
                        metadata.name.as_deref().unwrap_or_default(),
                    );
                    let kept = if is_live { &mut found.live } else { &mut found.terminating };
                    if kept.len() < MAX_KEPT {
                        kept.push(Operand {
                            kind: kind.to_owned(),
                            path,
                            metadata: ObjectMeta {
                                annotations: None,
                                resource_version: None,
                                ..metadata
                            },
                        });
                    }
                };
                listing.for_each(self.account().await?, namespace, visit).await?;
            }
        }
        if self.removal.operands == Operands::Refuse && !found.counts.is_empty() {
            let mend = format!(
                "Delete them, or choose keep or delete with --operands or the annotation {OPERANDS_ANNOTATION}"
            );
            return Err(Stop((
                OperandsExist,
                format!("it has operands: {}. {mend}.", found.names(MAX_NAMED).join(", ")),
            )));
        }
        Ok(found)
    }

    /// Returns once no operand is left. Bundles declare no order, so all are deleted at once. No finalizer is ever removed.
    pub(super) async fn remove_operands(&self) -> Result<(), Stop> {
        let found = self.find_operands().await?;
        if found.counts.is_empty() {
            return Ok(());
        }
        let names = found.names(MAX_NAMED).join(", ");
        if found.has_finalizers
            && !self.removal.csvs.iter().any(|csv| *csv.phase() == CsvPhase::Succeeded)
        {
            return Err(Stop((
                WaitingForOperator,
                format!(
                    "no operand is deleted while the operator is down, because some have finalizers: {names}"
                ),
            )));
        }
        let account = self.account().await?;
        let deletions: Vec<_> = found
            .live
            .iter()
            .map(|operand| account.delete(&operand.path, &operand.metadata))
            .collect();
        let outcomes: Vec<_> =
            stream::iter(deletions).buffer_unordered(DELETIONS_AT_ONCE).collect().await;
        outcomes.into_iter().collect::<Result<(), _>>()?;
        Err(Stop((DeletingOperands, format!("waiting for {names}"))))
    }
}
