//! Decides what belongs to an operator that is uninstalled, and what must stay.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;
use kube::core::ObjectMeta;
use towline_kube_types::olm::{
    ApiDescription, ClusterServiceVersion, OperatorGroup, Subscription, Targets,
};
use towline_kube_types::reasons::UninstallReason::{InUse, InvalidAnnotation};
use towline_kube_types::v1alpha1::{FLEET_SUBSCRIPTION_LABEL, INSTALLED_FOR_LABEL};

use crate::observations::UninstallState;
use crate::options::Options;
use crate::progress::{self, SubscriptionProgress};
use crate::view::{self, GENERATED_BY, Plan, View, annotation, name};

/// What an uninstall does about the objects of the operator's CRDs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operands {
    /// It does not go on while there are any.
    #[default]
    Refuse,
    /// They stay, with no operator.
    Keep,
    /// They are deleted first, while the operator runs.
    Delete,
}

/// What an uninstall concerns in its own namespace.
pub struct Removal {
    /// What happens to its operands.
    pub operands: Operands,
    /// Whether its unused CRDs go.
    pub deletes_crds: bool,
    /// Its CSVs, oldest first. An upgrade leaves two.
    pub csvs: Vec<Arc<ClusterServiceVersion>>,
    /// The unfinished plans for its package, which must not bring a CSV back.
    pub plans: Vec<Plan>,
    /// What it waits for, if one of those has to finish first.
    pub awaited: Option<String>,
    /// The Subscriptions that need approval only because of this one, each with its CSV.
    pub gated: Vec<(Arc<Subscription>, Option<String>)>,
    /// The Subscriptions that were generated for dependencies.
    pub generated: Vec<String>,
}

/// A CRD that the operator owns, and who else uses it.
#[derive(Debug)]
pub struct OwnedCrd {
    /// Its name.
    pub name: String,
    /// Another CSV that owns or requires it, as `namespace/name`.
    pub other_user: Option<String>,
    /// The namespaces of each other installation that owns it.
    other_targets: Vec<Targets>,
}

impl Removal {
    /// That of a Subscription of the view.
    pub fn of(view: &View, subscription: &Subscription) -> Result<Self, UninstallState> {
        let options =
            Options::of(None, subscription).map_err(|message| (InvalidAnnotation, message))?;
        let read = progress::read_csvs(view);
        let (own, others): (Vec<_>, Vec<_>) = progress::of_all(view, &read)
            .into_iter()
            .partition(|progress| progress.name() == name(subscription));
        let (installed, package) =
            (own.first().and_then(|own| own.installed), &subscription.spec.name);
        let staying = || others.iter().filter(|other| !other.subscription.is_uninstalling());
        if let Some(other) = staying().find(|other| other.subscription.spec.name == *package) {
            let message = format!(
                "Subscription {} is for the same package. Delete that one first.",
                other.name()
            );
            return Err((InUse, message));
        }

        let of_package = read.iter().filter(|(_, (csv, _))| csv.package.as_ref() == Some(package));
        let mut names: BTreeSet<&str> =
            of_package.map(|(name, _)| *name).chain(installed).collect();
        names.extend(names.clone().into_iter().flat_map(|csv| view.predecessors(csv)));
        names.retain(|csv| {
            others.iter().all(|other| {
                other.installed != Some(csv) || other.subscription.spec.name == *package
            })
        });
        let mut csvs: Vec<_> = names.iter().map(|csv| Arc::clone(&view.csvs[*csv])).collect();
        csvs.sort_by_key(|csv| view.predecessors(name(&**csv)).count());

        let is_last_gate = own.iter().any(SubscriptionProgress::holds_shared_plan)
            && !staying().any(|other| other.holds_shared_plan() && !other.is_manual_for_now());
        let gated = view.subscriptions.iter().filter(|_| is_last_gate).filter_map(|object| {
            let other = staying().find(|other| other.name() == name(&**object))?;
            (!other.is_manual() && !other.options.separate)
                .then(|| (Arc::clone(object), other.installed.map(str::to_owned)))
        });
        let is_open = |plan: &&Plan| {
            !plan.is_complete() && !plan.is_terminal() && view.offer(plan, subscription).is_some()
        };
        let plans: Vec<Plan> = view.plans.iter().filter(is_open).cloned().collect();
        let awaited = plans.iter().find_map(|plan| match plan.obstacle() {
            None => view.is_applying(plan).then(|| format!("InstallPlan {} is left to finish", plan.name())),
            Some((_, cause)) => (view.has_written(plan) && staying().any(|other| other.has_plan(plan))).then(|| {
                format!("InstallPlan {} also installs another operator, and is stuck. Mend or delete it: {cause}", plan.name())
            }),
        });
        let generated =
            staying().filter(|other| annotation(other.subscription, GENERATED_BY).is_some());
        Ok(Self {
            operands: options.operands,
            deletes_crds: options.deletes_crds,
            csvs,
            plans,
            awaited,
            gated: gated.collect(),
            generated: generated.map(|other| other.name().to_owned()).collect(),
        })
    }

    /// Whether a CSV of the cluster is one of those that go.
    pub fn includes(&self, csv: &ClusterServiceVersion) -> bool {
        self.csvs.iter().any(|own| {
            own.metadata.namespace == csv.metadata.namespace
                && own.metadata.name == csv.metadata.name
        })
    }

    /// The CRDs that its CSVs own. `csvs` and `groups` are those of the whole cluster.
    pub fn crds(
        &self,
        csvs: &[Arc<ClusterServiceVersion>],
        groups: &[Arc<OperatorGroup>],
    ) -> Vec<OwnedCrd> {
        let mut owned: BTreeMap<&str, &ApiDescription> = BTreeMap::new();
        owned.extend(
            self.csvs
                .iter()
                .flat_map(|csv| &csv.spec.customresourcedefinitions.owned)
                .map(|api| (&*api.name, api)),
        );
        let others: Vec<_> = csvs.iter().filter(|csv| !self.includes(csv)).collect();
        let crd = |api: &ApiDescription| {
            let names = |apis: &[ApiDescription]| apis.iter().any(|other| other.name == api.name);
            let owners =
                || others.iter().filter(|csv| names(&csv.spec.customresourcedefinitions.owned));
            let requires = |csv: &&&Arc<ClusterServiceVersion>| {
                names(&csv.spec.customresourcedefinitions.required) || view::requires_kind(csv, api)
            };
            let user = owners().chain(others.iter().filter(requires)).next();
            OwnedCrd {
                name: api.name.clone(),
                other_user: user.map(|csv| {
                    format!("{}/{}", csv.namespace().unwrap_or_default(), csv.name_any())
                }),
                other_targets: owners()
                    .map(|csv| {
                        targets(groups, csv.metadata.namespace.as_deref().unwrap_or_default())
                    })
                    .collect(),
            }
        };
        owned.into_values().map(crd).collect()
    }
}

impl OwnedCrd {
    /// Whether an object in `namespace`, or in none, is an operand of an operator with these targets and of no other.
    pub fn is_operand(&self, targets: &Targets, namespace: Option<&str>) -> bool {
        match namespace {
            Some(namespace) => {
                targets.may_include(namespace)
                    && !self.other_targets.iter().any(|other| other.may_include(namespace))
            }
            None => self.other_targets.is_empty(),
        }
    }
}

/// The namespaces that the operators of a namespace serve. Without one OperatorGroup, that is not known.
pub fn targets(groups: &[Arc<OperatorGroup>], namespace: &str) -> Targets {
    let mut own =
        groups.iter().filter(|group| group.metadata.namespace.as_deref() == Some(namespace));
    match (own.next(), own.next()) {
        (Some(group), None) => group.targets(),
        _ => Targets::Unknown,
    }
}

/// Whether a FleetSubscription or `towline install` has made an object.
pub fn is_marked(object: &ObjectMeta) -> bool {
    let mut labels = object.labels.iter().flatten();
    labels.any(|(key, _)| key == FLEET_SUBSCRIPTION_LABEL || key == INSTALLED_FOR_LABEL)
}
