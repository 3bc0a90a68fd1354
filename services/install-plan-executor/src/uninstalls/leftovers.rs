//! The objects of an operator's bundle that do not go with its CSV.

use std::collections::BTreeSet;
use std::fmt;

use kube::ResourceExt;
use kube::core::ObjectMeta;
use serde_json::json;
use towline_install_plan::{Kind, Stage};
use towline_kube_types::olm::{MANAGED_LABEL, Step};
use towline_operators::ownership::owning_csvs;
use towline_subscriptions::bundles;
use towline_subscriptions::view::{name, package_of};

use super::operands::{Found, Listing};
use super::{Stop, Uninstall};
use crate::guest::api::{Path, metadata_of};
use crate::guest::installed::steps_of;
use crate::guest::view::view;

/// An object that is to be deleted, unless it has changed since it was read.
pub(super) struct Going {
    pub(super) kind: &'static str,
    pub(super) path: Path,
    pub(super) metadata: ObjectMeta,
}

#[derive(Default)]
pub(super) struct Leftovers {
    pub(super) going: Vec<Going>,
    /// Each with the reason.
    pub(super) staying: Vec<String>,
}

/// The namespace, API version, kind and name of an object. The namespace of a cluster-scoped one is empty.
type Identity = (String, String, String, String);

impl fmt::Display for Going {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.metadata.name.as_deref().unwrap_or_default())
    }
}

/// The object of a step, if it is of a kind that can outlast its CSV.
fn lasting(step: &Step, namespace: &str) -> Option<(Identity, Kind)> {
    let resource = &step.resource;
    let kind = Kind::of(&resource.group, &resource.kind).filter(|kind| kind.is(kind.name))?;
    let identity = (
        if kind.namespaced { namespace } else { "" }.to_owned(),
        resource.group.clone(),
        resource.kind.clone(),
        resource.name.clone(),
    );
    (kind.stage >= Stage::Roles || (kind.stage == Stage::Objects && !kind.namespaced))
        .then_some((identity, kind))
}

impl Uninstall<'_> {
    /// Deletes what is left, and says what stays.
    pub(super) async fn remove_leftovers(&self) -> Result<Vec<String>, Stop> {
        let Leftovers { going, mut staying } = self.leftovers(None).await?;
        for object in going {
            match self.account().await?.delete(&object.path, &object.metadata).await {
                Err(error) if error.is_rejection() => staying.push(format!("{object}: {error}")),
                outcome => outcome?,
            }
        }
        Ok(staying)
    }

    /// `operands` are those that will have been deleted by then.
    pub(super) async fn leftovers(&self, operands: Option<&Found>) -> Result<Leftovers, Stop> {
        let mut leftovers = Leftovers::default();
        if self.view.groups.is_empty() && !self.removal.csvs.is_empty() {
            let cause = "its CRDs and the roles that its bundle ships: no OperatorGroup says which account may delete them";
            leftovers.staying.push(cause.to_owned());
            return Ok(leftovers);
        }
        self.find_shipped(&mut leftovers).await?;
        for owned in &self.crds {
            let (api, path) = (self.cluster.api(), Path::crd(&owned.name));
            let cause = match &owned.other_user {
                _ if !self.removal.deletes_crds => {
                    "CRDs stay unless their deletion is asked for".to_owned()
                }
                Some(other) => format!("{other} owns or requires it"),
                None => {
                    let Some(crd) = api.get(&path.object).await? else { continue };
                    let (metadata, mut objects) = (metadata_of(&crd), 0);
                    if metadata.deletion_timestamp.is_some() {
                        continue;
                    }
                    Listing::of(&crd)?.for_each(&api, None, |_| objects += 1).await?;
                    if objects
                        <= operands
                            .and_then(|found| found.counts.get(&owned.name).copied())
                            .unwrap_or(0)
                    {
                        leftovers.going.push(Going {
                            kind: "CustomResourceDefinition",
                            path,
                            metadata,
                        });
                        continue;
                    }
                    "it has objects".to_owned()
                }
            };
            leftovers.staying.push(format!("CustomResourceDefinition {}: {cause}", owned.name));
        }
        Ok(leftovers)
    }

    /// The roles, bindings and cluster-scoped objects that the bundles ship, and that nothing owns.
    async fn find_shipped(&self, leftovers: &mut Leftovers) -> Result<(), Stop> {
        let (api, home, mut seen, mut found) =
            (self.cluster.api(), &self.view.namespace, BTreeSet::new(), Vec::new());
        for csv in &self.removal.csvs {
            let steps =
                steps_of(self.cluster, self.read, self.view, self.subscription, name(&**csv)).await;
            let steps = steps
                .map_err(|cause| {
                    leftovers.staying.push(format!("the roles that its bundle ships: {cause}"))
                })
                .unwrap_or_default();
            for step in &steps {
                let Some((identity, kind)) =
                    lasting(step, home).filter(|(identity, _)| seen.insert(identity.clone()))
                else {
                    continue;
                };
                let api_version = format!("{}/{}", step.resource.group, step.resource.version);
                let path = Path::new(
                    &api_version,
                    &kind.plural,
                    kind.namespaced.then_some(home),
                    &step.resource.name,
                );
                let metadata = metadata_of(&json!({"metadata": api.metadata(&path).await?}));
                let is_managed = metadata
                    .labels
                    .as_ref()
                    .is_some_and(|labels| labels.contains_key(MANAGED_LABEL));
                // What a CSV has labelled as its own goes with that CSV's finalizer.
                let is_owned = !owning_csvs(&metadata).is_empty()
                    || metadata.owner_references.iter().flatten().next().is_some();
                if is_managed && !is_owned {
                    found.push((identity, Going { kind: kind.name, path, metadata }));
                }
            }
        }
        if found.is_empty() {
            return Ok(());
        }
        let shipped = self.shipped_by_others().await;
        for (identity, object) in found {
            match &shipped {
                Ok(shipped) if !shipped.contains(&identity) => leftovers.going.push(object),
                Ok(_) => leftovers
                    .staying
                    .push(format!("{object}: another installed bundle ships it too")),
                Err(cause) => leftovers
                    .staying
                    .push(format!("{object}: another bundle may ship it too, and {cause}")),
            }
        }
        Ok(())
    }

    async fn shipped_by_others(&self) -> Result<BTreeSet<Identity>, String> {
        let (mut shipped, children) = (BTreeSet::new(), self.read.children());
        for csv in self.cluster.all_csvs(self.read).iter().filter(|csv| !self.removal.includes(csv))
        {
            let (home, package) = (csv.namespace().unwrap_or_default(), package_of(csv));
            let view = view(self.cluster, &children, &home)
                .ok_or("the catalogs have not been listed yet")?;
            let subscription = view.subscriptions.iter().find(|own| {
                Some(&own.spec.name) == package.as_ref()
                    || own
                        .status
                        .as_ref()
                        .is_some_and(|status| status.installed_csv == name(&**csv))
            });
            let steps = match (bundles::steps_of(&view, name(&**csv)), subscription) {
                (Some(steps), _) => steps,
                (None, Some(subscription)) => {
                    steps_of(self.cluster, &children, &view, subscription, name(&**csv))
                        .await
                        .map_err(|cause| format!("in namespace {home}, {cause}"))?
                }
                // A CSV that was applied by hand, as OpenShift's packageserver is, has no bundle.
                (None, None) if package.is_none() => Vec::new(),
                (None, None) => {
                    return Err(format!("the bundle of {home}/{} is not known", name(&**csv)));
                }
            };
            shipped.extend(steps.iter().filter_map(|step| Some(lasting(step, &home)?.0)));
        }
        Ok(shipped)
    }
}
