//! Resolves a namespace, and divides the result into plans that are approved together.

use std::collections::{BTreeMap, HashMap, HashSet};

use towline_install_plan::Origin;
use towline_resolver::{
    self as resolver, Catalog, Cause, Failure, Installed, Request, Resolution, Selection,
};

use crate::policies;
use crate::progress::{self, Csvs, SkipReason, SubscriptionProgress};
use crate::view::{self, Plan, View, catalog_of};

/// What a namespace should do next. No bundle has been read yet.
pub struct Decision<'v> {
    /// The namespace that it is about.
    pub view: &'v View,
    /// Sorted by name.
    pub(crate) subscriptions: Vec<SubscriptionProgress<'v>>,
    /// What the resolver chose.
    pub resolution: Resolution,
    /// The plans that should exist, whether or not they do yet.
    pub(crate) desired_plans: Vec<DesiredPlan<'v>>,
    /// Plans that stay as they are for as long as resolution agrees with them.
    pub(crate) kept_plans: Vec<KeptPlan<'v>>,
}

/// The bundles of one plan.
pub(crate) struct DesiredPlan<'v> {
    /// A group goes into the plan whole or not at all.
    pub(crate) groups: Vec<Vec<Selection>>,
    pub(crate) settings: PlanSettings,
    /// The plan from a backup, without steps, that these bundles are to fill.
    pub(crate) restores: Option<&'v Plan>,
    /// For a rollback, where its bundle is. That also names the CSV that goes.
    pub(crate) rollback: Option<Origin>,
}

/// Who owns a plan, and how it is approved.
#[derive(Clone, Copy, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each can be set alone")]
pub(crate) struct PlanSettings {
    /// The plan belongs to all of the namespace's Subscriptions, as in OLM.
    pub(crate) shared: bool,
    pub(crate) manual: bool,
    pub(crate) approved: bool,
    /// It is approved without asking only once it has been seen to gain no permission.
    pub(crate) checks_permissions: bool,
}

impl PlanSettings {
    fn new(shared: bool, manual: bool) -> Self {
        Self { shared, manual, approved: !manual, checks_permissions: false }
    }

    /// Whether a plan that exists may be approved without asking anybody.
    pub(crate) fn approves(self, view: &View, plan: &Plan) -> bool {
        self.approved && (!self.checks_permissions || view.gains_nothing(plan))
    }
}

/// A plan that OLM wrote, or one that is approved and held up before its first write.
pub(crate) struct KeptPlan<'v> {
    pub(crate) plan: &'v Plan,
    pub(crate) selections: Vec<Selection>,
    /// Whether it may be approved without asking anybody.
    pub(crate) approved: bool,
}

impl DesiredPlan<'_> {
    pub(crate) fn selections(&self) -> impl Iterator<Item = &Selection> {
        self.groups.iter().flatten()
    }

    /// Where to read one of its selections from.
    pub(crate) fn origin(&self, selection: &Selection) -> Origin {
        let pinned = self.rollback.clone().unwrap_or_default();
        Origin {
            image_digest: pinned.image_digest,
            content_hash: pinned.content_hash,
            ..origin(selection)
        }
    }
}

impl<'v> Decision<'v> {
    /// Works out how far each Subscription has come, and the request to give the resolver.
    pub fn prepare(view: &'v View) -> (Vec<SubscriptionProgress<'v>>, Request) {
        let csvs = progress::read_csvs(view);
        let subscriptions = progress::of_all(view, &csvs);
        let request = request(view, &subscriptions, csvs);
        (subscriptions, request)
    }

    /// Divides the resolver's answer to the request of [`Self::prepare`] into plans.
    pub fn new(
        view: &'v View,
        subscriptions: Vec<SubscriptionProgress<'v>>,
        resolution: Resolution,
    ) -> Self {
        let (desired_plans, kept_plans) = (Vec::new(), Vec::new());
        let mut decision = Self { view, subscriptions, resolution, desired_plans, kept_plans };
        decision.respect_deletions();
        decision.divide();
        decision.finish_installs();
        decision.roll_back();
        decision
    }

    pub(crate) fn progress(&self, name: &str) -> Option<&SubscriptionProgress<'v>> {
        let found = self.subscriptions.binary_search_by_key(&name, SubscriptionProgress::name);
        found.ok().map(|index| &self.subscriptions[index])
    }

    /// Whether a plan is one of those that stay as they are.
    pub(crate) fn keeps(&self, plan: &Plan) -> bool {
        self.kept_plans.iter().any(|kept| kept.plan.name() == plan.name())
    }

    /// The bundle that resolution chose for a Subscription.
    pub fn next(&self, name: &str) -> Option<&Selection> {
        let mut selections = self.resolution.install.iter();
        selections.find(|selection| selection.subscriptions.iter().any(|served| served == name))
    }

    /// The Subscriptions whose own next bundle a selection is.
    pub(crate) fn served(
        &self,
        selection: &Selection,
    ) -> impl Iterator<Item = &SubscriptionProgress<'v>> {
        selection.subscriptions.iter().filter_map(|name| self.progress(name))
    }

    /// The Subscriptions that a group serves, directly or as their dependency.
    pub(crate) fn concerned<'s>(
        &'s self,
        group: &'s [Selection],
    ) -> impl Iterator<Item = &'s SubscriptionProgress<'v>> {
        let names = group
            .iter()
            .flat_map(|selection| selection.subscriptions.iter().chain(&selection.needed_by));
        names.filter_map(|name| self.progress(name))
    }

    /// Whether the plan for a selection would wait for approval.
    pub(crate) fn needs_approval(&self, selection: &Selection) -> bool {
        self.settings_of(selection).is_some_and(|settings| !settings.approved)
    }

    /// The settings of the plan that has, or would have, a selection.
    fn settings_of(&self, selection: &Selection) -> Option<PlanSettings> {
        if let Some(kept) = self.kept_plans.iter().find(|kept| kept.selections.contains(selection))
        {
            let approved = kept.approved || kept.plan.object.spec.approved;
            return Some(PlanSettings::new(true, !approved));
        }
        let mut plans = self.desired_plans.iter();
        Some(plans.find(|plan| plan.selections().any(|planned| planned == selection))?.settings)
    }

    /// As in OLM, a CSV that was deleted stays deleted until resolution chooses something new.
    fn respect_deletions(&mut self) {
        let is_new = |selection: &&Selection| {
            let mut served = self.served(selection);
            !served.any(|progress| progress.deleted_csv() == Some(&selection.bundle.name))
        };
        let install = &self.resolution.install;
        let wanted: HashSet<usize> =
            install.iter().filter(is_new).map(|selection| selection.group).collect();
        self.resolution.install.retain(|selection| wanted.contains(&selection.group));
        for index in 0..self.subscriptions.len() {
            let progress = &self.subscriptions[index];
            if progress.deleted_csv().is_some() && self.next(progress.name()).is_none() {
                self.resolution.held.remove(progress.name());
                self.subscriptions[index].skip = Some(SkipReason::CsvDeleted);
            }
        }
    }

    fn divide(&mut self) {
        let mut groups: BTreeMap<usize, Vec<Selection>> = BTreeMap::new();
        for selection in &self.resolution.install {
            groups.entry(selection.group).or_default().push(selection.clone());
        }
        let mut settings: BTreeMap<usize, PlanSettings> =
            groups.iter().map(|(&id, group)| (id, self.own_settings(group))).collect();
        let mut all = self.subscriptions.iter();
        let manual = all.any(SubscriptionProgress::holds_shared_plan)
            || settings.values().any(|settings| settings.shared && settings.manual);
        let shared = PlanSettings::new(true, manual);
        for (id, own) in &mut settings {
            *own = policies::settings(self, &groups[id], if own.shared { shared } else { *own });
        }

        for plan in &self.view.plans {
            if let Some(selections) = self.agrees_with(plan, &groups) {
                let approved = selections
                    .iter()
                    .all(|selection| settings[&selection.group].approves(self.view, plan));
                self.kept_plans.push(KeptPlan { plan, selections, approved });
            }
        }
        for KeptPlan { plan, selections, .. } in &self.kept_plans {
            let group =
                selections.iter().filter_map(|selection| groups.remove(&selection.group)).flatten();
            for waiting in group.filter(|selection| !selections.contains(selection)) {
                let message = format!(
                    "{} has to follow InstallPlan {}, which has not completed.",
                    waiting.bundle.name,
                    plan.name()
                );
                for name in waiting.subscriptions {
                    let failure = Failure { cause: Cause::Waiting, message: message.clone() };
                    self.resolution.failed.insert(name, failure);
                }
            }
        }

        let (together, apart): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|(id, _)| settings[id].shared);
        let desired =
            |groups, settings| DesiredPlan { groups, settings, restores: None, rollback: None };
        self.desired_plans =
            apart.into_iter().map(|(id, group)| desired(vec![group], settings[&id])).collect();
        if !together.is_empty() {
            self.desired_plans
                .push(desired(together.into_iter().map(|(_, group)| group).collect(), shared));
        }
    }

    fn own_settings(&self, group: &[Selection]) -> PlanSettings {
        let concerned: Vec<_> = self.concerned(group).collect();
        let manual = concerned.iter().any(|progress| progress.is_manual());
        let consents = |progress: &&SubscriptionProgress<'_>| {
            let status = progress.subscription.status.as_ref();
            let had_csv = status.is_some_and(|status| !status.installed_csv.is_empty());
            progress.options.approve_first_install && progress.installed.is_none() && !had_csv
        };
        let first_install = manual
            && concerned.iter().filter(|progress| progress.is_manual()).all(consents)
            && group.iter().all(|selection| selection.upgrades.is_none());
        let separate =
            !concerned.is_empty() && concerned.iter().all(|progress| progress.options.separate);
        let shared = !(separate || first_install);
        PlanSettings { approved: !manual || first_install, ..PlanSettings::new(shared, manual) }
    }

    /// The selections of a plan that should be kept, because resolution still chooses all of its bundles.
    fn agrees_with(
        &self,
        plan: &Plan,
        groups: &BTreeMap<usize, Vec<Selection>>,
    ) -> Option<Vec<Selection>> {
        let approved = plan.object.spec.approved;
        let eligible = (approved || plan.origins.is_empty()) && !plan.is_empty();
        let eligible = eligible && plan.object.rolls_back().is_none();
        if !eligible || plan.is_complete() || plan.is_terminal() || self.view.is_applying(plan) {
            return None;
        }
        let chosen = |csv: &str| {
            let install = &self.resolution.install;
            match plan.origins.get(csv) {
                Some(origin) => install.iter().find(|selection| is_origin_of(origin, selection)),
                None => install.iter().find(|selection| {
                    *selection.bundle.name == *csv && is_source_of(plan, selection)
                }),
            }
        };
        let selections: Vec<Selection> =
            plan.csvs().map(|csv| chosen(csv).cloned()).collect::<Option<_>>()?;
        let served = || selections.iter().flat_map(|selection| self.served(selection));
        let owned = served().all(|progress| plan.is_owned_by(progress.subscription));
        let whole = selections
            .iter()
            .flat_map(|selection| &groups[&selection.group])
            .all(|selection| selections.contains(selection));
        (!selections.is_empty() && owned && (approved || whole)).then_some(selections)
    }

    /// Asks for a plan for each CSV whose install was cut short. That plan leaves the CSV itself untouched.
    fn finish_installs(&mut self) {
        for progress in &self.subscriptions {
            let Some(SkipReason::Finishing(restores)) = progress.skip else { continue };
            let Some(selection) = reinstallation(self.view, progress) else { continue };
            let same = |desired: &&mut DesiredPlan<'_>| {
                restores.is_some() && desired.restores.map(Plan::name) == restores.map(Plan::name)
            };
            if let Some(desired) = self.desired_plans.iter_mut().find(same) {
                desired.groups[0].push(selection);
            } else {
                let settings = PlanSettings::new(false, progress.is_manual());
                self.desired_plans.push(DesiredPlan {
                    groups: vec![vec![selection]],
                    settings,
                    restores,
                    rollback: None,
                });
            }
        }
    }

    /// Asks for a plan for each rollback that has passed its checks.
    fn roll_back(&mut self) {
        let is_gated = self.subscriptions.iter().any(SubscriptionProgress::holds_shared_plan);
        for progress in &self.subscriptions {
            let (Some(SkipReason::RollingBack), Some(rollback)) =
                (&progress.skip, &progress.rollback)
            else {
                continue;
            };
            let manual = progress.is_manual() || (is_gated && !progress.options.separate);
            self.desired_plans.push(DesiredPlan {
                groups: vec![Vec::from_iter(rollback.selection(progress.subscription))],
                settings: PlanSettings {
                    approved: !manual || rollback.is_ordered,
                    ..PlanSettings::new(false, manual)
                },
                restores: None,
                rollback: rollback.target.as_ref().ok().map(|target| target.origin.clone()),
            });
        }
    }
}

/// Where to read a selection from, not yet pinned to its content.
pub(crate) fn origin(selection: &Selection) -> Origin {
    Origin {
        catalog: selection.catalog.name.clone(),
        catalog_namespace: selection.catalog.namespace.clone(),
        package: selection.package.to_string(),
        bundle: selection.bundle.name.to_string(),
        image: selection.bundle.image.as_deref().unwrap_or_default().to_owned(),
        replaces: selection.replaces().unwrap_or_default().to_owned(),
        properties: view::properties_annotation(&selection.bundle.properties),
        ..Origin::default()
    }
}

pub(crate) fn is_origin_of(pinned: &Origin, selection: &Selection) -> bool {
    *pinned.bundle == *selection.bundle.name && {
        let (image_digest, content_hash) =
            (pinned.image_digest.clone(), pinned.content_hash.clone());
        *pinned == Origin { image_digest, content_hash, ..origin(selection) }
    }
}

fn is_source_of(plan: &Plan, selection: &Selection) -> bool {
    plan.object.steps().iter().filter(|step| *step.resolving == *selection.bundle.name).all(
        |step| {
            step.resource.source_name == selection.catalog.name
                && step.resource.source_namespace == selection.catalog.namespace
        },
    )
}

/// The bundle of a Subscription's installed CSV.
pub(crate) fn reinstallation(
    view: &View,
    progress: &SubscriptionProgress<'_>,
) -> Option<Selection> {
    let (package, csv) = (view.package(progress.subscription)?, progress.installed?);
    let replaces = &view.csvs.get(csv)?.spec.replaces;
    Some(Selection {
        catalog: catalog_of(progress.subscription),
        package: package.name.clone(),
        channel: progress.subscription.spec.channel.as_str().into(),
        bundle: package.bundle(csv)?.clone(),
        upgrades: None,
        entry_replaces: (!replaces.is_empty()).then(|| replaces.as_str().into()),
        subscriptions: vec![progress.name().to_owned()],
        needed_by: None,
        group: 0,
    })
}

/// The namespace as it will be once the running plans have ended and replaced CSVs are gone.
fn request(view: &View, subscriptions: &[SubscriptionProgress<'_>], csvs: Csvs<'_>) -> Request {
    let mut installed: BTreeMap<&str, Installed> =
        csvs.into_iter().map(|(name, (csv, _))| (name, csv)).collect();
    for plan in view.plans.iter().filter(|plan| view.is_applying(plan)) {
        for csv in plan.csvs() {
            installed.entry(csv).or_insert_with(|| planned(view, plan, csv)).incoming = true;
        }
    }

    let mut outgoing = HashSet::new();
    let mut own: HashMap<&str, &str> = HashMap::new();
    for progress in subscriptions {
        let arriving = progress.current.filter(|csv| installed.contains_key(csv));
        let Some(csv) = arriving.or(progress.installed) else { continue };
        outgoing.extend(progress.installed.filter(|&older| older != csv));
        own.insert(progress.name(), csv);
        if let Some(csv) = installed.get_mut(csv) {
            csv.package.get_or_insert_with(|| progress.subscription.spec.name.clone());
        }
    }
    outgoing.extend(view.csvs.keys().flat_map(|csv| view.predecessors(csv)));
    for csv in own.values() {
        outgoing.remove(csv);
    }
    installed.retain(|name, _| !outgoing.contains(name));

    let text = |value: &String| Some(value.clone()).filter(|value| !value.is_empty());
    let subscription = |progress: &SubscriptionProgress<'_>| {
        let spec = &progress.subscription.spec;
        resolver::Subscription {
            name: progress.name().to_owned(),
            catalog: catalog_of(progress.subscription),
            package: spec.name.clone(),
            channel: text(&spec.channel),
            starting_csv: text(&spec.starting_csv).filter(|_| !progress.has_started(view)),
            installed_csv: own.get(progress.name()).map(|&csv| csv.to_owned()),
            paused: progress.skip.is_some(),
        }
    };
    // Without one OperatorGroup and known catalogs, not even a dependency may be installed.
    let usable = view.group().is_some() && view.catalogs_unknown.is_none();
    let catalogs = view.catalogs.iter().filter(|_| usable).map(|source| Catalog {
        name: source.name.clone(),
        priority: source.priority,
        content: source.content.clone(),
    });
    let own_limits = subscriptions.iter().flat_map(|progress| &progress.options.limits);
    let paths = subscriptions.iter().filter_map(|progress| {
        progress.path_to_minimum.as_ref()?.limit(&progress.subscription.spec.name)
    });
    let is_new =
        |package: &String| installed.values().all(|csv| csv.package.as_ref() != Some(package));
    let halts = view.rules.halts().filter(|halt| is_new(&halt.package));
    let limits = view.limits.iter().chain(own_limits).cloned().chain(paths).chain(halts).collect();
    Request {
        namespace: view.namespace.clone(),
        catalogs: catalogs.collect(),
        subscriptions: subscriptions.iter().map(subscription).collect(),
        installed: installed.into_values().collect(),
        limits,
        time_limit: None,
    }
}

/// The CSV that a running plan is about to create.
fn planned(view: &View, plan: &Plan, csv: &str) -> Installed {
    let from_step =
        plan.origins.get(csv).and_then(|origin| view::annotated(csv, &origin.properties).ok());
    let from_catalog = || {
        let indexes = view.catalogs.iter().filter_map(|source| source.content.index());
        let mut packages = indexes.flat_map(|index| index.graph().packages());
        packages
            .find_map(|package| Some(Installed::from_bundle(&package.name, package.bundle(csv)?)))
    };
    from_step
        .or_else(from_catalog)
        .unwrap_or_else(|| Installed { name: csv.to_owned(), ..Installed::default() })
}
