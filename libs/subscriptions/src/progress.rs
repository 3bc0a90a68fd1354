//! How far each Subscription has come, rebuilt from its plans and CSVs.
//!
//! A Subscription's status is written after its plan, and a backup restores neither status. So the
//! status is only a hint here: whatever it lacks is found again from the plans and the CSVs.

use std::collections::{BTreeMap, HashSet};

use towline_kube_types::olm::{Approval, CsvPhase, PROPERTIES_ANNOTATION, Subscription};
use towline_kube_types::reasons::PlanReason;
use towline_resolver::{CatalogName, Installed, VersionLimit};

use crate::options::Options;
use crate::policies::PathToMinimum;
use crate::rollback::{self, Rollback};
use crate::view::{self, GENERATED_BY, Plan, View, annotation, catalog_of, name};

/// How far one Subscription has come.
pub struct SubscriptionProgress<'v> {
    pub(crate) subscription: &'v Subscription,
    /// The plan that serves it.
    pub(crate) plan: Option<&'v Plan>,
    /// The CSV that it is headed for, or has reached.
    pub(crate) current: Option<&'v str>,
    /// Its CSV, which exists.
    pub(crate) installed: Option<&'v str>,
    /// Its status names a plan that has finished its work and is gone.
    pub(crate) plan_missing: bool,
    /// It takes over a CSV that no Subscription had.
    pub(crate) adopts: bool,
    pub(crate) options: Options,
    pub(crate) skip: Option<SkipReason<'v>>,
    pub(crate) path_to_minimum: Option<PathToMinimum>,
    pub(crate) rollback: Option<Rollback>,
}

/// Why a Subscription is not resolved in this pass.
pub(crate) enum SkipReason<'v> {
    /// Something has to be mended first.
    Prevented(String),
    /// A plan is applying its package.
    Applying,
    /// Its plan failed after it began to write, and resumes when the cause goes.
    PlanFailed,
    /// Its CSV was deleted after its plan completed, and resolution chose nothing new.
    CsvDeleted,
    /// olm-operator has yet to remove this older CSV, which the Subscription's CSV replaces.
    Replacing(&'v str),
    /// Its CSV exists, and the rest of its bundle needs a plan: this restored one, or a new one.
    Finishing(Option<&'v Plan>),
    /// It has been deleted, and its operator is being uninstalled.
    Uninstalling,
    /// Its rollback has yet to be checked against the cluster.
    CheckingRollback,
    /// Its rollback has passed the checks, and needs a plan.
    RollingBack,
}

/// The namespace's CSVs as resolution sees them, with the error of each unusable annotation.
pub(crate) type Csvs<'v> = BTreeMap<&'v str, (Installed, Option<serde_json::Error>)>;

impl<'v> SubscriptionProgress<'v> {
    pub(crate) fn name(&self) -> &'v str {
        name(self.subscription)
    }

    /// Whether this is the plan that serves it.
    pub(crate) fn has_plan(&self, plan: &Plan) -> bool {
        self.plan.is_some_and(|own| own.name() == plan.name())
    }

    /// Whether its plans need approval.
    pub(crate) fn is_manual(&self) -> bool {
        self.subscription.spec.install_plan_approval == Approval::Manual || self.is_manual_for_now()
    }

    /// Whether it makes the plan that its namespace shares wait for approval.
    pub(crate) fn holds_shared_plan(&self) -> bool {
        self.is_manual() && !self.options.separate
    }

    /// Whether a plan of its own is being applied, and nothing holds that up.
    pub(crate) fn is_advancing(&self, view: &View) -> bool {
        self.plan.is_some_and(|plan| view.is_applying(plan) && plan.obstacle().is_none())
    }

    /// Whether only its next plan needs approval, because the Manual Subscription that gated it was uninstalled.
    pub(crate) fn is_manual_for_now(&self) -> bool {
        self.subscription.spec.install_plan_approval != Approval::Manual
            && self.subscription.is_manual_while(self.installed)
    }

    /// Every limit on the versions of its package.
    pub(crate) fn limits<'a>(&'a self, view: &'a View) -> impl Iterator<Item = &'a VersionLimit> {
        let all = view.limits.iter().chain(&self.options.limits);
        all.filter(|limit| limit.package == self.subscription.spec.name)
    }

    /// Whether it is headed for a CSV that does not exist yet.
    pub(crate) fn is_pending(&self) -> bool {
        self.current.is_some() && self.current != self.installed
    }

    /// The CSV that its completed plan made and somebody has deleted, unless it is skipped for another reason.
    pub(crate) fn deleted_csv(&self) -> Option<&'v str> {
        let completed = self.plan.is_some_and(Plan::is_complete);
        self.current.filter(|_| completed && self.is_pending() && self.skip.is_none())
    }

    /// Whether a completed plan shows that it is past its `startingCSV`. Going back there after its
    /// CSV was deleted would be a downgrade.
    pub(crate) fn has_started(&self, view: &View) -> bool {
        let recorded = self.subscription.status.as_ref().map(|status| &*status.installed_csv);
        let mut completed = view.plans.iter().filter(|plan| plan.is_complete());
        self.deleted_csv().is_some()
            || completed.any(|plan| plan.csvs().any(|csv| Some(csv) == recorded))
    }
}

/// The progress of each Subscription of the view, in the view's order.
pub(crate) fn of_all<'v>(view: &'v View, csvs: &Csvs<'v>) -> Vec<SubscriptionProgress<'v>> {
    let mut subscriptions: Vec<_> =
        view.subscriptions.iter().map(|subscription| link(view, subscription)).collect();
    let applying: Vec<&Plan> = view.plans.iter().filter(|plan| view.is_applying(plan)).collect();

    let mut claimed: HashSet<&str> =
        subscriptions.iter().filter_map(|progress| progress.installed).collect();
    claimed.extend(applying.iter().flat_map(|plan| plan.csvs()));
    claimed.extend(view.csvs.keys().flat_map(|name| view.predecessors(name)));
    for progress in subscriptions.iter_mut().filter(|progress| progress.installed.is_none()) {
        let mut free = csvs.iter().filter(|(name, _)| !claimed.contains(*name));
        let Some((&name, _)) = free.find(|(_, (csv, _))| matches(view, progress.subscription, csv))
        else {
            continue;
        };
        claimed.insert(name);
        (progress.installed, progress.adopts) = (Some(name), true);
        if progress.plan.is_none_or(Plan::is_complete) {
            progress.current = Some(name);
        }
    }

    for progress in &mut subscriptions {
        match Options::of(view.group(), progress.subscription) {
            Ok(options) => progress.options = options,
            Err(message) => progress.skip = Some(SkipReason::Prevented(message)),
        }
        if progress.subscription.is_uninstalling() {
            progress.skip = Some(SkipReason::Uninstalling);
        }
        progress.path_to_minimum = PathToMinimum::of(view, progress, csvs);
    }
    let failed = view.plans.iter().filter(|plan| plan.is_failed());
    let resumable = |plan: &&Plan| !plan.is_terminal() && !is_withdrawn(view, &subscriptions, plan);
    let resumable: Vec<&str> = failed.filter(resumable).map(Plan::name).collect();
    for progress in subscriptions.iter_mut().filter(|progress| progress.skip.is_none()) {
        progress.skip = prevented(view, progress, csvs).map(SkipReason::Prevented);
        if progress.skip.is_none() {
            progress.rollback = Rollback::wanted(view, progress);
            progress.skip = (progress.rollback.as_ref())
                .and_then(|rollback| rollback.skip_reason(view, progress))
                .or_else(|| skip_reason(view, progress, &applying, &resumable));
        }
    }
    subscriptions
}

/// The progress of the Subscription with this name.
pub(crate) fn of_one<'v>(view: &'v View, name: &str) -> Option<SubscriptionProgress<'v>> {
    of_all(view, &read_csvs(view)).into_iter().find(|progress| progress.name() == name)
}

fn link<'v>(view: &'v View, subscription: &'v Subscription) -> SubscriptionProgress<'v> {
    let status = subscription.status.as_ref();
    let reference = status.and_then(|status| status.install_plan_ref.as_ref());
    let mut plan = reference.and_then(|reference| view.plan(reference.name.as_deref()?));
    let mut current = status.map(|status| &*status.current_csv).filter(|name| !name.is_empty());

    // Look for a plan that the status never recorded, or for the one that created the Subscription.
    let recorded = status.and_then(|status| status.install_plan_generation);
    let unrecorded = view.plans.iter().find_map(|newer| {
        let is_ours = newer.is_owned_by(subscription)
            || annotation(subscription, GENERATED_BY) == Some(newer.name());
        if !is_ours || newer.is_empty() || Some(newer.object.spec.generation) <= recorded {
            return None;
        }
        let csv = view.offer(newer, subscription)?;
        let spent = newer.is_complete() && !view.csvs.contains_key(csv);
        (!spent).then_some((newer, csv))
    });
    // OLM repeats a bundle that awaits approval in later plans, and leaves its Subscription alone.
    if let Some((newer, csv)) = unrecorded
        && (plan.is_none() || current != Some(csv) || view.is_applying(newer))
    {
        (plan, current) = (Some(newer), Some(csv));
    }

    let exists = |name: &&str| view.csvs.contains_key(*name);
    let recorded_csv = status.map(|status| &*status.installed_csv);
    // The CSV that a rollback returns to may exist all along. It counts only once the plan has begun.
    let is_ahead = |name: &&str| {
        view.csvs.get(*name).is_some_and(|csv| Some(&*csv.spec.replaces) == current)
            && plan.is_none_or(|plan| !view.has_begun(plan))
    };
    let installed =
        recorded_csv.filter(is_ahead).or(current.filter(exists)).or(recorded_csv.filter(exists));
    let plan_missing =
        plan.is_none() && reference.is_some() && current.is_some_and(|csv| exists(&csv));
    if plan.is_none() {
        current = installed;
    }
    SubscriptionProgress {
        subscription,
        plan,
        current,
        installed,
        plan_missing,
        adopts: false,
        options: Options::default(),
        skip: None,
        path_to_minimum: None,
        rollback: None,
    }
}

/// Whether a CSV without a Subscription is one of this Subscription's package.
///
/// If the catalog lists a bundle of its name, their versions must agree. If the catalog has dropped
/// that bundle, some entry must still upgrade from it.
fn matches(view: &View, subscription: &Subscription, csv: &Installed) -> bool {
    let Some(package) = view.package(subscription) else { return false };
    if csv.package.as_ref().is_some_and(|package| *package != subscription.spec.name) {
        return false;
    }
    if let Some(bundle) = package.bundle(&csv.name) {
        return bundle.version == csv.version;
    }
    let mut entries = package.channels.iter().flat_map(|channel| &channel.entries);
    entries.any(|entry| {
        // A skip range names no CSV, so it would also cover other operators of such a version.
        let is_same_operator = csv.package.is_some() || stem(&entry.name) == stem(&csv.name);
        view::succeeds(entry, &csv.name, csv.version.as_ref().filter(|_| is_same_operator))
    })
}

/// A CSV's name without its version, which by convention follows the first dot.
fn stem(name: &str) -> &str {
    name.split_once('.').map_or(name, |(stem, _)| stem)
}

fn prevented(view: &View, progress: &SubscriptionProgress<'_>, csvs: &Csvs<'_>) -> Option<String> {
    let View { namespace, groups, .. } = view;
    if groups.is_empty() {
        return Some(format!("namespace {namespace} has no OperatorGroup. Create one."));
    }
    if groups.len() > 1 {
        let names: Vec<&str> = groups.iter().take(5).map(|group| name(&**group)).collect();
        return Some(format!(
            "namespace {namespace} has {} OperatorGroups, among them {}. Delete all but one.",
            groups.len(),
            names.join(", ")
        ));
    }
    if let Some(error) = &view.catalogs_unknown {
        return Some(format!("Towline's catalog-registry-proxy does not answer: {error}"));
    }
    let (csv, error) = csvs.get(progress.installed?)?;
    error.as_ref().map(|error| {
        format!(
            "the annotation {PROPERTIES_ANNOTATION} of ClusterServiceVersion {} is malformed: \
             {error}. Correct or remove it.",
            csv.name
        )
    })
}

fn skip_reason<'v>(
    view: &'v View,
    progress: &SubscriptionProgress<'v>,
    applying: &[&Plan],
    resumable: &[&str],
) -> Option<SkipReason<'v>> {
    let subscription = progress.subscription;
    if progress.plan.is_some_and(|plan| view.is_applying(plan))
        || applying.iter().any(|plan| view.offer(plan, subscription).is_some())
    {
        return Some(SkipReason::Applying);
    }
    if rollback::running_plan(view, progress).is_some() {
        return Some(SkipReason::PlanFailed);
    }
    // A plan that was refused before its first write is kept only while resolution agrees with it.
    let is_half_done = |plan: &Plan| resumable.contains(&plan.name()) && view.has_written(plan);
    if progress.is_pending() && progress.plan.is_some_and(is_half_done) && !view.fails_forward() {
        return Some(SkipReason::PlanFailed);
    }

    let installed = progress.installed?;
    let phase = view.csvs.get(installed)?.phase();
    let is_listed =
        view.package(subscription).is_some_and(|package| package.bundle(installed).is_some());
    // Its plan made the CSV and then lost its content, or the plan for the rest awaits approval.
    let cut_short = progress.plan.is_some_and(|plan| {
        let awaits = !plan.has_ended() && plan.origins.contains_key(installed);
        !progress.is_pending()
            && (awaits || plan.object.reason() == Some(PlanReason::ContentChanged))
    });
    if cut_short && is_listed {
        return Some(SkipReason::Finishing(None));
    }
    if let Some(older) = view.predecessors(installed).next()
        && !(view.fails_forward() && *phase == CsvPhase::Failed)
    {
        return Some(SkipReason::Replacing(older));
    }
    let recorded = subscription.status.as_ref().and_then(|status| status.install_plan_generation);
    if progress.plan.is_some() || recorded.is_some() || !is_listed {
        return None;
    }
    let restored = view.plans.iter().find(|plan| {
        plan.is_empty() && plan.object.spec.approved && plan.csvs().any(|csv| csv == installed)
    });
    // Deleting a Subscription deletes its plan, perhaps before that had made the CSV's roles.
    let unfinished = !progress.is_manual() && matches!(phase, CsvPhase::Unset | CsvPhase::Pending);
    (restored.is_some() || unfinished).then_some(SkipReason::Finishing(restored))
}

/// Whether a failed plan has a bundle that is no longer offered, allowed or asked for. Such a plan
/// is not worth waiting for, and all of its Subscriptions resolve again.
fn is_withdrawn(view: &View, subscriptions: &[SubscriptionProgress<'_>], plan: &Plan) -> bool {
    plan.csvs().any(|csv| {
        let origin = plan.origins.get(csv);
        let is_served = |progress: &&SubscriptionProgress<'_>| {
            progress.current == Some(csv) && progress.has_plan(plan)
        };
        let progress = subscriptions.iter().find(is_served);
        let is_dependency = (plan.object.steps().iter())
            .any(|step| step.resolving == csv && step.resource.kind == "Subscription");
        let (catalog, package, channel) = match (progress, origin) {
            (Some(SubscriptionProgress { subscription, .. }), _) => {
                (catalog_of(subscription), &subscription.spec.name, &*subscription.spec.channel)
            }
            (None, Some(origin)) if is_dependency => {
                (CatalogName::new(&origin.catalog_namespace, &origin.catalog), &origin.package, "")
            }
            (None, _) => return !is_dependency,
        };
        let Some(index) = view.catalog(&catalog).and_then(|source| source.content.index()) else {
            return false;
        };
        let name = origin.map_or(csv, |origin| &origin.bundle);
        let Some((package, bundle)) = index
            .graph()
            .package(package)
            .and_then(|package| Some((package, package.bundle(name)?)))
        else {
            return true;
        };
        let in_channel =
            package.channel(channel).is_some_and(|channel| channel.entry(name).is_some());
        let moved = origin.is_some_and(|origin| {
            CatalogName::new(&origin.catalog_namespace, &origin.catalog) != catalog
                || origin.image != bundle.image.as_deref().unwrap_or_default()
        });
        let own_limits = progress.into_iter().flat_map(|progress| &progress.options.limits);
        let (version, is_upgrade) =
            (bundle.version.as_ref(), progress.is_some_and(|own| own.installed.is_some()));
        let refuses = |limit: &VersionLimit| {
            *limit.package == *package.name
                && !(limit.admits(version) || is_upgrade && limit.admits_on_the_way(version))
        };
        let starts_elsewhere = progress.is_some_and(|progress| {
            let starting = &progress.subscription.spec.starting_csv;
            progress.installed.is_none() && !starting.is_empty() && starting != name
        });
        moved
            || starts_elsewhere
            || !(channel.is_empty() || in_channel)
            || view.limits.iter().chain(own_limits).any(refuses)
    })
}

pub(crate) fn read_csvs(view: &View) -> Csvs<'_> {
    view.csvs.iter().map(|(name, csv)| (name.as_str(), view::installed(csv))).collect()
}
