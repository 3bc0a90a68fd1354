//! Everything that a pass knows about one namespace, and the questions that it asks of plans and CSVs.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use towline_catalog::property::{self, PackageVersion};
use towline_catalog::{Entry, Gvk, Package, Property, Version};
use towline_install_plan::Origin;
use towline_kube_types::olm::{
    ApiDescription, ApiDescriptions, ClusterServiceVersion, InstallPlan, InstallPlanPhase,
    OperatorGroup, PROPERTIES_ANNOTATION, StepStatus, Subscription,
};
use towline_kube_types::reasons::PlanReason;
use towline_resolver::{CatalogName, Installed, VersionLimit};

use crate::catalog::Source;
use crate::observations::Observations;
use crate::rules::Rules;

/// The annotation on a dependency's Subscription that names the plan which created it.
pub const GENERATED_BY: &str = "olm.generated-by";

/// One namespace at one moment.
#[derive(Clone, Default)]
pub struct View {
    /// Its name.
    pub namespace: String,
    /// Sorted by name.
    pub subscriptions: Vec<Arc<Subscription>>,
    /// Newest first.
    pub plans: Vec<Plan>,
    /// Its CSVs by name, without olm-operator's copies from other namespaces.
    pub csvs: BTreeMap<String, Arc<ClusterServiceVersion>>,
    /// Its OperatorGroups, of which there should be one.
    pub groups: Vec<Arc<OperatorGroup>>,
    /// The catalogs that the namespace may use.
    pub catalogs: Vec<Arc<Source>>,
    /// Why nothing is known of any catalog.
    pub catalogs_unknown: Option<String>,
    /// The limits on versions that come from outside the namespace, which are the bans of `rules`.
    pub limits: Vec<VersionLimit>,
    /// The UpgradePolicies that select the guest.
    pub rules: Arc<Rules>,
    /// What other controllers have found out.
    pub observations: Arc<Observations>,
}

/// An InstallPlan, with the origins of its bundles parsed once.
#[derive(Clone)]
pub struct Plan {
    /// The plan itself.
    pub object: Arc<InstallPlan>,
    /// Where each bundle comes from, by its CSV's name. It is empty if OLM wrote the plan, or if it has no steps.
    pub origins: BTreeMap<String, Origin>,
}

#[derive(Serialize, Deserialize)]
struct Annotation<'a> {
    #[serde(borrow)]
    properties: Option<Vec<AnnotatedProperty<'a>>>,
}

#[derive(Serialize, Deserialize)]
struct AnnotatedProperty<'a> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    value: &'a RawValue,
}

impl View {
    /// Replaces the plans, and sorts them.
    pub fn set_plans(&mut self, plans: impl IntoIterator<Item = Arc<InstallPlan>>) {
        self.plans = plans.into_iter().map(Plan::new).collect();
        self.plans.sort_by(|a, b| b.age().cmp(&a.age()));
    }

    pub(crate) fn group(&self) -> Option<&OperatorGroup> {
        if let [only] = &self.groups[..] { Some(only) } else { None }
    }

    pub(crate) fn fails_forward(&self) -> bool {
        self.group().is_some_and(OperatorGroup::fails_forward)
    }

    pub(crate) fn plan(&self, name: &str) -> Option<&Plan> {
        self.plans.iter().find(|plan| plan.name() == name)
    }

    pub(crate) fn catalog(&self, name: &CatalogName) -> Option<&Source> {
        self.catalogs.iter().map(AsRef::as_ref).find(|source| source.name == *name)
    }

    /// The Subscription's package, as its own catalog lists it.
    pub(crate) fn package(&self, subscription: &Subscription) -> Option<&Package> {
        let index = self.catalog(&catalog_of(subscription))?.content.index()?;
        index.graph().package(&subscription.spec.name)
    }

    /// The entries of the channels that the Subscription follows.
    pub(crate) fn entries<'a>(
        &'a self,
        subscription: &'a Subscription,
    ) -> impl Iterator<Item = &'a Entry> {
        let wanted = &subscription.spec.channel;
        let channels = self.package(subscription).into_iter().flat_map(|package| &package.channels);
        channels
            .filter(move |channel| wanted.is_empty() || *channel.name == **wanted)
            .flat_map(|channel| &channel.entries)
    }

    /// The version of a CSV that a plan installs for a Subscription.
    pub(crate) fn planned_version(
        &self,
        plan: &Plan,
        subscription: &Subscription,
        csv: &str,
    ) -> Option<Version> {
        let pinned = plan
            .origins
            .get(csv)
            .and_then(|origin| annotated(csv, &origin.properties).ok()?.version);
        pinned.or_else(|| self.package(subscription)?.bundle(csv)?.version.clone())
    }

    /// Whether a plan has been seen to gain no permission.
    pub(crate) fn gains_nothing(&self, plan: &Plan) -> bool {
        matches!(self.observations.permissions.get(plan.name()), Some(Ok(gained)) if gained.is_empty())
    }

    /// The Subscription of this name.
    pub fn subscription(&self, wanted: &str) -> Option<&Arc<Subscription>> {
        self.subscriptions.iter().find(|subscription| name(&***subscription) == wanted)
    }

    /// The CSVs that `name` replaces and olm-operator has yet to remove, nearest first.
    pub(crate) fn predecessors<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let replaced = |name: &&'a str| Some(self.csvs.get(*name)?.spec.replaces.as_str());
        std::iter::successors(Some(name), replaced)
            .skip(1)
            .take_while(move |older| *older != name && self.csvs.contains_key(*older))
            .take(self.csvs.len())
    }

    /// The CSV that a plan installs for a Subscription's package.
    pub(crate) fn offer<'p>(&self, plan: &'p Plan, subscription: &Subscription) -> Option<&'p str> {
        if !plan.origins.is_empty() {
            let mut origins = plan.origins.iter();
            let found = origins.find(|(_, origin)| origin.package == subscription.spec.name);
            return found.map(|(csv, _)| csv.as_str());
        }
        let package = self.package(subscription);
        plan.csvs().find(|&name| {
            package.is_some_and(|package| package.bundle(name).is_some())
                || name == subscription.spec.starting_csv
                || subscription.status.as_ref().is_some_and(|status| status.current_csv == name)
        })
    }

    /// Whether a plan may have written anything.
    pub fn has_begun(&self, plan: &Plan) -> bool {
        plan.object.status.as_ref().is_some_and(|status| status.start_time.is_some())
            || self.has_written(plan)
    }

    /// Whether a plan's steps or CSVs show that it has written something.
    pub(crate) fn has_written(&self, plan: &Plan) -> bool {
        use StepStatus::{Unknown, Unset, UnsupportedResource};
        let mut steps = plan.object.steps().iter();
        // The CSV of a rollback may be left from an unfinished upgrade.
        let is_written = |csv: &Arc<ClusterServiceVersion>| {
            plan.object.rolls_back().is_none_or(|from| csv.spec.replaces == from)
        };
        steps.any(|step| !matches!(step.status, Unknown | Unset | UnsupportedResource))
            || plan.csvs().any(|name| self.csvs.get(name).is_some_and(is_written))
    }

    /// Whether a plan is being applied, so that it can no longer be replaced.
    pub(crate) fn is_applying(&self, plan: &Plan) -> bool {
        let waits = plan.obstacle().is_some() && !self.has_begun(plan);
        plan.object.spec.approved && !plan.is_empty() && !plan.has_ended() && !waits
    }
}

impl Plan {
    /// Reads where each of the bundles comes from.
    pub fn new(object: Arc<InstallPlan>) -> Self {
        let csvs =
            object.steps().iter().filter(|step| step.resource.kind == "ClusterServiceVersion");
        let origins = csvs.filter_map(|step| Some((step.resolving.clone(), Origin::of(step)?)));
        Self { origins: origins.collect(), object }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        name(&*self.object)
    }

    /// The names of the CSVs that it installs.
    pub fn csvs(&self) -> impl Iterator<Item = &str> {
        self.object.spec.cluster_service_version_names.iter().map(String::as_str)
    }

    /// Whether it has no steps, because its creator stopped before writing them, or it comes from a backup.
    pub(crate) fn is_empty(&self) -> bool {
        self.object.steps().is_empty()
    }

    pub(crate) fn is_failed(&self) -> bool {
        *self.object.phase() == InstallPlanPhase::Failed
    }

    pub(crate) fn is_complete(&self) -> bool {
        *self.object.phase() == InstallPlanPhase::Complete
    }

    /// Whether it is complete or has failed.
    pub fn has_ended(&self) -> bool {
        self.is_complete() || self.is_failed()
    }

    /// Whether it failed in a way that is never retried.
    pub(crate) fn is_terminal(&self) -> bool {
        self.is_failed() && self.object.reason().is_some_and(PlanReason::is_terminal)
    }

    /// The reason and the message of `Installed=False`.
    pub fn obstacle(&self) -> Option<(&str, &str)> {
        let condition =
            self.object.installed_condition().filter(|condition| condition.status == "False")?;
        Some((&condition.reason, &condition.message))
    }

    pub(crate) fn is_owned_by(&self, subscription: &Subscription) -> bool {
        let uid = subscription.metadata.uid.as_ref();
        self.object.owner_references().iter().any(|owner| Some(&owner.uid) == uid)
    }

    fn age(&self) -> impl Ord {
        (self.object.spec.generation, &self.object.metadata.creation_timestamp, self.name())
    }
}

/// An object's name. Unlike `name_any`, it does not allocate.
pub fn name(object: &impl Resource) -> &str {
    object.meta().name.as_deref().unwrap_or_default()
}

pub(crate) fn annotation<'a>(object: &'a impl Resource, key: &str) -> Option<&'a str> {
    object.meta().annotations.as_ref()?.get(key).map(|value| value.trim())
}

pub(crate) fn catalog_of(subscription: &Subscription) -> CatalogName {
    CatalogName::new(&subscription.spec.source_namespace, &subscription.spec.source)
}

/// Whether a channel's entry replaces or skips the CSV of this name and version.
pub(crate) fn succeeds(entry: &Entry, csv: &str, version: Option<&Version>) -> bool {
    entry.edges().any(|name| **name == *csv)
        || entry.range().zip(version).is_some_and(|(range, version)| range.contains(version))
}

/// The text of a CSV's properties annotation. A value that is not JSON has no place in it.
pub(crate) fn properties_annotation(properties: &[Property]) -> String {
    let properties = properties.iter().filter_map(|Property { kind, value }| {
        Some(AnnotatedProperty { kind: kind.to_string(), value: serde_json::from_str(value).ok()? })
    });
    serde_json::to_string(&Annotation { properties: Some(properties.collect()) })
        .unwrap_or_default()
}

/// A CSV, from the text of its properties annotation.
pub(crate) fn annotated(name: &str, annotation: &str) -> serde_json::Result<Installed> {
    let listed = serde_json::from_str::<Annotation<'_>>(annotation)?.properties.unwrap_or_default();
    let properties: Vec<Property> = (listed.into_iter())
        .map(|listed| Property { kind: listed.kind.into(), value: listed.value.get().into() })
        .collect();
    let package = properties.iter().filter(|property| &*property.kind == property::PACKAGE);
    let package =
        package.filter_map(|property| property.parse::<PackageVersion>().ok()).next_back();
    Ok(Installed {
        name: name.to_owned(),
        version: package.as_ref().and_then(|package| Version::parse_lenient(&package.version).ok()),
        package: package.map(|package| package.package_name),
        properties,
        incoming: false,
    })
}

/// A CSV as resolution sees it, and what is wrong with its properties annotation.
///
/// Without a usable annotation, its APIs come from its spec.
pub(crate) fn installed(csv: &ClusterServiceVersion) -> (Installed, Option<serde_json::Error>) {
    let version = Version::parse_lenient(&csv.spec.version).ok();
    let error = match annotation(csv, PROPERTIES_ANNOTATION).map(|text| annotated(name(csv), text))
    {
        Some(Ok(read)) => return (Installed { version: version.or(read.version), ..read }, None),
        Some(Err(error)) => Some(error),
        None => None,
    };
    let properties = declared_apis(csv);
    (Installed { name: name(csv).to_owned(), version, properties, ..Installed::default() }, error)
}

/// The package of a CSV, if it says.
pub fn package_of(csv: &ClusterServiceVersion) -> Option<String> {
    installed(csv).0.package
}

/// Whether a CSV's properties require some version of an API.
pub(crate) fn requires_kind(csv: &ClusterServiceVersion, api: &ApiDescription) -> bool {
    let properties = installed(csv).0.properties;
    let required = properties.iter().filter(|property| &*property.kind == property::GVK_REQUIRED);
    required
        .filter_map(|property| property.parse::<Gvk>().ok())
        .any(|gvk| gvk.group == api.api_group() && gvk.kind == api.kind)
}

/// The APIs that a CSV's spec owns and requires, as properties.
pub(crate) fn declared_apis(csv: &ClusterServiceVersion) -> Vec<Property> {
    let mut properties = Vec::new();
    for ApiDescriptions { owned, required } in
        [&csv.spec.customresourcedefinitions, &csv.spec.apiservicedefinitions]
    {
        for (kind, apis) in [(property::GVK, owned), (property::GVK_REQUIRED, required)] {
            properties.extend(apis.iter().map(|api| {
                let value = serde_json::json!({"group": api.api_group(), "version": api.version, "kind": api.kind});
                Property::new(kind, &value)
            }));
        }
    }
    properties
}
