//! Turns a decision and its bundles into writes: plans to create, fill, approve and delete.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use towline_install_plan::{Origin, order, plan_name, same_content, subscription_step};
use towline_kube_types::olm::{
    Approval, InstallPlan, InstallPlanPhase, InstallPlanSpec, InstallPlanStatus,
    ROLLS_BACK_ANNOTATION, Step, StepStatus, SubscriptionSpec, owner_reference_to,
};
use towline_resolver::{Cause, Selection};

use crate::catalog::{FetchError, Fetched};
use crate::decision::{Decision, DesiredPlan, KeptPlan, is_origin_of};
use crate::progress::{SkipReason, SubscriptionProgress};
use crate::view::{Plan, annotation, name};

/// A digest of a plan's future steps, so that a plan which is approved before they are written gets no others.
const CONTENT: &str = "towline.dev/content";
const HISTORY_LIMIT: usize = 5;
const COLLECTED_AT_ONCE: usize = 5;

/// The outcome of reading each bundle, by its origin. One that is absent is still being read.
pub type Bundles = HashMap<Origin, Result<Arc<Fetched>, FetchError>>;

/// What a pass has to do to plans.
#[derive(Default)]
pub struct Writes<'v> {
    /// Unapproved or unstarted plans that resolution no longer agrees with. They must be deleted first.
    pub superseded: Vec<&'v Plan>,
    /// The plans that should exist.
    pub plans: Vec<PlanWrite>,
    /// Old plans to delete, because the namespace has more than it keeps.
    pub collected: Vec<&'v Plan>,
    /// What has become of `plans`, which the caller records as it writes them.
    pub results: PlanResults,
}

/// Which plan serves each Subscription after the writes, or why none does.
#[derive(Default)]
pub struct PlanResults {
    /// Plans that exist, each with the Subscriptions that it serves and their CSVs.
    pub(crate) planned: Vec<(Plan, Vec<(String, String)>)>,
    /// By Subscription.
    pub(crate) unplanned: BTreeMap<String, Unplanned>,
}

/// A plan that should exist, and what it lacks.
pub struct PlanWrite {
    /// The plan as it was read, or one to create if it has no UID.
    pub plan: Arc<InstallPlan>,
    /// The steps to write, if it has none.
    pub(crate) steps: Option<Vec<Step>>,
    /// If set, the plan is to be approved, and this becomes its `spec.approval`.
    pub approve: Option<Approval>,
    /// The owners to give it in place of those it has.
    pub owners: Option<Vec<OwnerReference>>,
    /// Each Subscription that it serves, and its CSV.
    pub(crate) serves: Vec<(String, String)>,
}

/// Why the next step of a Subscription has no plan.
#[derive(Clone)]
pub(crate) enum Unplanned {
    /// This bundle is still being read.
    Unpacking(String),
    /// This bundle cannot be read.
    Unreadable(String, FetchError),
    /// The API server refused the plan.
    Refused(String),
}

impl PlanWrite {
    /// The status that gives `plan`, as the server has it now, its steps. `None` if it needs none.
    pub fn status_for(&self, plan: &InstallPlan) -> Option<InstallPlanStatus> {
        let steps = self.steps.as_ref().filter(|_| plan.steps().is_empty())?;
        let catalogs: BTreeSet<_> = steps.iter().map(|step| &step.resource.source_name).collect();
        let phase = if plan.spec.approved {
            InstallPlanPhase::Installing
        } else {
            InstallPlanPhase::RequiresApproval
        };
        Some(InstallPlanStatus {
            phase,
            catalog_sources: catalogs.into_iter().cloned().collect(),
            plan: steps.clone(),
            // Old versions of OLM wrote these before the steps.
            bundle_lookups: Vec::new(),
            ..plan.status.clone().unwrap_or_default()
        })
    }
}

impl PlanResults {
    /// Records that `write` has succeeded, and has left `plan`.
    pub fn written(&mut self, write: &PlanWrite, plan: Arc<InstallPlan>) {
        self.planned.push((Plan::new(plan), write.serves.clone()));
    }

    /// Records that `write` was not made. If its plan exists already, that still serves its Subscriptions.
    pub fn skipped(&mut self, write: &PlanWrite) {
        if write.plan.metadata.uid.is_some() {
            self.written(write, Arc::clone(&write.plan));
        }
    }

    /// Records that the API server refused `write`.
    pub fn refused(&mut self, write: &PlanWrite, cause: &impl Display) {
        let message = format!("cannot write InstallPlan {}: {cause}", name(&*write.plan));
        for (subscription, _) in &write.serves {
            self.unplanned.insert(subscription.clone(), Unplanned::Refused(message.clone()));
        }
        self.skipped(write);
    }
}

/// The bundles that [`writes`] wants read. An image that an open plan already pins is not pulled again.
pub fn wanted(decision: &Decision<'_>) -> HashSet<Origin> {
    let unknown = |selection: &&Selection| {
        selection.bundle.image.is_none() || pinned(decision, selection).is_none()
    };
    let plans = decision.desired_plans.iter();
    plans
        .flat_map(|plan| plan.selections().filter(unknown).map(|selection| plan.origin(selection)))
        .collect()
}

/// The writes that bring the plans in line with a decision.
pub fn writes<'v>(decision: &Decision<'v>, bundles: &Bundles) -> Writes<'v> {
    let view = decision.view;
    let statuses = view.subscriptions.iter().flat_map(|subscription| &subscription.status);
    let recorded = statuses.filter_map(|status| status.install_plan_generation);
    let highest = view.plans.iter().map(|plan| plan.object.spec.generation).chain(recorded).max();
    let mut generation = highest.unwrap_or(0);

    let mut writes = Writes::default();
    writes.plans.extend(decision.kept_plans.iter().map(|plan| keep(decision, plan)));
    for desired in &decision.desired_plans {
        let mut content = Content::default();
        for group in &desired.groups {
            match Content::of(decision, desired, group, bundles) {
                Ok(more) => content.extend(more),
                Err(why) => {
                    for progress in decision.concerned(group) {
                        writes.results.unplanned.insert(progress.name().to_owned(), why.clone());
                    }
                }
            }
        }
        if !content.steps.is_empty() {
            order(&mut content.steps);
            writes.plans.push(place(decision, desired, content, &mut generation));
        }
    }

    let mut in_use: HashSet<&str> = writes.plans.iter().map(|write| name(&*write.plan)).collect();
    let all = || decision.subscriptions.iter();
    let undecided = all().filter(|progress| is_undecided(decision, progress));
    in_use.extend(undecided.filter_map(|progress| progress.plan).map(Plan::name));
    let is_ours = |plan: &Plan| {
        all().any(|progress| progress.has_plan(plan) || plan.is_owned_by(progress.subscription))
    };
    let (superseded, others): (Vec<_>, Vec<_>) = (view.plans.iter())
        .filter(|plan| !in_use.contains(plan.name()) && !view.is_applying(plan))
        .partition(|plan| !plan.has_ended() && is_ours(plan));

    // Unlike OLM, this never deletes a plan that a Subscription refers to.
    let referred: HashSet<&str> =
        all().filter_map(|progress| Some(progress.plan?.name())).collect();
    let created = writes.plans.iter().filter(|write| write.plan.metadata.uid.is_none()).count();
    let surplus = (view.plans.len() + created - superseded.len()).saturating_sub(HISTORY_LIMIT);
    let oldest = others.into_iter().rev().filter(|plan| !referred.contains(plan.name()));
    writes.collected = oldest.take(surplus.min(COLLECTED_AT_ONCE)).collect();
    writes.superseded = superseded;
    writes
}

/// Whether this pass learnt nothing about what a Subscription should do. Its plan is left alone.
pub(crate) fn is_undecided(decision: &Decision<'_>, progress: &SubscriptionProgress<'_>) -> bool {
    let cause = decision.resolution.failed.get(progress.name()).map(|failure| failure.cause);
    !matches!(
        progress.skip,
        None | Some(SkipReason::Finishing(_) | SkipReason::Uninstalling | SkipReason::RollingBack)
    ) || !matches!(cause, None | Some(Cause::Unsatisfiable | Cause::Malformed))
}

#[derive(Default)]
struct Content {
    steps: Vec<Step>,
    csvs: BTreeSet<String>,
    serves: Vec<(String, String)>,
    concerned: BTreeSet<String>,
}

impl Content {
    fn of(
        decision: &Decision<'_>,
        desired: &DesiredPlan<'_>,
        group: &[Selection],
        bundles: &Bundles,
    ) -> Result<Self, Unplanned> {
        let concerned =
            decision.concerned(group).map(|progress| progress.name().to_owned()).collect();
        let mut content = Self { concerned, ..Self::default() };
        let mut unpacking = None;
        for selection in group {
            let (origin, name) = (desired.origin(selection), selection.bundle.name.to_string());
            let (csv, steps) = match (bundles.get(&origin), pinned(decision, selection)) {
                (Some(Ok(fetched)), _) => {
                    let (image_digest, content_hash) =
                        (fetched.image_digest.clone(), fetched.content_hash.clone());
                    let origin = Origin { image_digest, content_hash, ..origin };
                    (
                        fetched.bundle.csv_name(),
                        fetched.bundle.steps(&decision.view.namespace, &origin),
                    )
                }
                // An outage of the catalog must not take away a plan that awaits approval.
                (
                    None | Some(Err(FetchError::Unavailable(_) | FetchError::Pull(_))),
                    Some((plan, csv)),
                ) => {
                    let own = |step: &&Step| step.resolving == csv && Origin::of(step).is_some();
                    let fresh = |step: &Step| Step { status: StepStatus::Unknown, ..step.clone() };
                    (csv, plan.object.steps().iter().filter(own).map(fresh).collect())
                }
                (Some(Err(error)), _) => return Err(Unplanned::Unreadable(name, error.clone())),
                (None, None) => {
                    unpacking = Some(Unplanned::Unpacking(name));
                    continue;
                }
            };
            content.steps.extend(steps);
            if selection.subscriptions.is_empty() {
                content.steps.push(subscription_step(csv, &generated(selection, csv)));
            }
            content
                .serves
                .extend(selection.subscriptions.iter().map(|name| (name.clone(), csv.to_owned())));
            content.csvs.insert(csv.to_owned());
        }
        unpacking.map_or(Ok(content), Err)
    }

    fn extend(&mut self, other: Self) {
        self.steps.extend(other.steps);
        self.csvs.extend(other.csvs);
        self.serves.extend(other.serves);
        self.concerned.extend(other.concerned);
    }

    fn digest(&self) -> String {
        plan_name(&self.steps, 0, []).trim_start_matches("install-").to_owned()
    }
}

fn generated(selection: &Selection, csv: &str) -> SubscriptionSpec {
    SubscriptionSpec {
        source: selection.catalog.name.clone(),
        source_namespace: selection.catalog.namespace.clone(),
        name: selection.package.to_string(),
        channel: selection.channel.to_string(),
        starting_csv: csv.to_owned(),
        install_plan_approval: Approval::Automatic,
        ..SubscriptionSpec::default()
    }
}

/// The open plan that has steps for this very selection, and its CSV's name there.
fn pinned<'v>(decision: &Decision<'v>, selection: &Selection) -> Option<(&'v Plan, &'v str)> {
    decision.view.plans.iter().filter(|plan| !plan.has_ended()).find_map(|plan| {
        let (csv, _) = plan.origins.iter().find(|(_, origin)| is_origin_of(origin, selection))?;
        Some((plan, csv.as_str()))
    })
}

fn keep(decision: &Decision<'_>, kept: &KeptPlan<'_>) -> PlanWrite {
    let KeptPlan { plan, selections, approved } = kept;
    let mut serves = Vec::new();
    for progress in selections.iter().flat_map(|selection| decision.served(selection)) {
        // Of several plans that offer its bundle, a Subscription keeps the one that it refers to.
        if progress.has_plan(plan) || !progress.plan.is_some_and(|own| decision.keeps(own)) {
            let csv = decision.view.offer(plan, progress.subscription);
            serves.extend(csv.map(|csv| (progress.name().to_owned(), csv.to_owned())));
        }
    }
    let approve = (*approved && !plan.object.spec.approved).then_some(Approval::Automatic);
    PlanWrite { plan: Arc::clone(&plan.object), steps: None, approve, owners: None, serves }
}

/// Finds the plan that already has this content, or was created for it, or else builds a new one.
fn place(
    decision: &Decision<'_>,
    desired: &DesiredPlan<'_>,
    content: Content,
    generation: &mut i64,
) -> PlanWrite {
    let view = decision.view;
    let concerned: Vec<_> =
        content.concerned.iter().filter_map(|name| decision.progress(name)).collect();
    let all = || decision.subscriptions.iter();
    let owners = all()
        .filter(|progress| !progress.subscription.is_uninstalling())
        .filter(|progress| desired.settings.shared || content.concerned.contains(progress.name()));
    let owners: Vec<_> =
        owners.filter_map(|progress| owner_reference_to(progress.subscription)).collect();
    let is_owned =
        |plan: &Plan| concerned.iter().all(|progress| plan.is_owned_by(progress.subscription));
    let approval = if desired.settings.manual { Approval::Manual } else { Approval::Automatic };
    let digest = content.digest();

    let fits = |plan: &&Plan| {
        if plan.is_empty() {
            plan.csvs().collect::<BTreeSet<_>>().into_iter().eq(&content.csvs)
                && annotation(&*plan.object, CONTENT).is_none_or(|promised| promised == digest)
        } else {
            // A plan whose owners are gone is about to be collected by Kubernetes.
            (is_owned(plan) || plan.object.owner_references().is_empty())
                && same_content(plan.object.steps(), &content.steps)
        }
    };
    let open = || view.plans.iter().filter(|plan| !plan.has_ended());
    // While one of its Subscriptions is undecided, a plan stays, and goes on serving the others.
    let still_serves = |plan: &&Plan| {
        !desired.settings.approved
            && concerned.iter().all(|progress| progress.has_plan(plan))
            && desired.selections().all(|selection| {
                plan.origins.values().any(|origin| is_origin_of(origin, selection))
            })
            && all().any(|progress| progress.has_plan(plan) && is_undecided(decision, progress))
    };
    if let Some(plan) =
        desired.restores.or_else(|| open().find(fits)).or_else(|| open().find(still_serves))
    {
        return PlanWrite {
            plan: Arc::clone(&plan.object),
            approve: (desired.settings.approves(view, plan) && !plan.object.spec.approved)
                .then_some(approval),
            owners: (!is_owned(plan)).then_some(owners),
            steps: plan.is_empty().then_some(content.steps),
            serves: content.serves,
        };
    }

    *generation = generation.saturating_add(1);
    let uids =
        concerned.iter().filter_map(|progress| progress.subscription.metadata.uid.as_deref());
    let spec = InstallPlanSpec {
        cluster_service_version_names: content.csvs.into_iter().collect(),
        approval: if desired.settings.checks_permissions { Approval::Manual } else { approval },
        approved: desired.settings.approved && !desired.settings.checks_permissions,
        generation: *generation,
        ..InstallPlanSpec::default()
    };
    let mut plan = InstallPlan::new(&plan_name(&content.steps, *generation, uids), spec);
    plan.metadata.namespace = Some(view.namespace.clone());
    plan.metadata.owner_references = Some(owners);
    plan.annotations_mut().insert(CONTENT.to_owned(), digest);
    let rolled_back = desired.rollback.iter().map(|origin| origin.replaces.clone());
    plan.annotations_mut().extend(rolled_back.map(|csv| (ROLLS_BACK_ANNOTATION.to_owned(), csv)));
    PlanWrite {
        plan: Arc::new(plan),
        steps: Some(content.steps),
        approve: None,
        owners: None,
        serves: content.serves,
    }
}
