//! The other installations with which a plan shares CRDs and other cluster-scoped objects.

use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;
use serde_json::Value;
use towline_install_plan::{CsvFacts, Incoming, Installation, OWNER_LABEL, Origin, Shipped};
use towline_kube_types::olm::{ClusterServiceVersion, InstallPlanPhase, Step};

use super::attempt::{Attempt, Task};
use super::checks::facts;

/// The installations of one CRD. There may be one in each namespace, so plans share the list.
pub(super) type Others = Arc<[(Installation, CsvFacts)]>;

fn installation_of(csv: &ClusterServiceVersion) -> Installation {
    Installation { namespace: csv.namespace().unwrap_or_default(), csv: csv.name_any() }
}

impl Attempt<'_> {
    /// One of the plan's CSVs, ready to be compared with those that are installed.
    pub(super) fn incoming<'a>(&'a self, csv: &'a CsvFacts) -> Incoming<'a> {
        let index = self.catalogs.get(&csv.name).and_then(|catalog| catalog.content.index());
        let package = index.and_then(|index| index.graph().package(&csv.package));
        Incoming::new(self.namespace, csv, &self.retired, package)
    }

    /// The CSV that a step belongs to. Of one that the plan does not create, only the name is known.
    pub(super) fn csv_of(&self, task: &Task) -> CsvFacts {
        let unknown = || CsvFacts { name: task.csv.clone(), ..CsvFacts::default() };
        self.csvs.get(&task.csv).cloned().unwrap_or_else(unknown)
    }

    /// The newer installation of the same operator whose version of the cluster-scoped object `live` has to stay.
    pub(super) fn newer_holder(&self, task: &Task, live: &Value) -> Option<Installation> {
        let csvs = self.cluster.csvs.list(&self.children);
        // Reading a CSV's facts is the costly part, and many namespaces run the same version.
        let mut by_name = HashMap::new();
        for csv in &csvs {
            by_name.entry(&csv.metadata.name).or_insert_with(|| facts(csv));
        }
        let installed: Vec<_> = csvs
            .iter()
            .filter_map(|csv| Some((installation_of(csv), by_name.get(&csv.metadata.name)?)))
            .collect();
        let shipped = |other: &Installation| {
            let plans = self.cluster.plans.in_namespace(&self.children, &other.namespace);
            let steps = plans.iter().flat_map(|plan| plan.steps());
            let mut steps = steps.filter(|step| step.resolving == other.csv).peekable();
            match (steps.peek().is_some(), steps.any(|step| task.object.is_for(step))) {
                (_, true) => Shipped::Yes,
                (true, false) => Shipped::No,
                (false, false) => Shipped::Unknown,
            }
        };
        let last_writer = live["metadata"]["labels"][OWNER_LABEL].as_str().unwrap_or_default();
        self.incoming(&self.csv_of(task)).newer_holder(last_writer, &installed, shipped).cloned()
    }

    /// The installations of the CRD `live`: those that it records, if their CSV exists or is still to come from an
    /// unfinished plan, and those whose CSV owns it, for which the record may have had no room.
    ///
    /// `known` has the facts of CSVs that were read before, by UID.
    pub(super) fn installations(
        &self,
        live: &Value,
        known: &mut HashMap<String, CsvFacts>,
    ) -> Others {
        let mut installations = Installation::recorded_on(live);
        let owns = |csv: &&Arc<ClusterServiceVersion>| {
            csv.spec
                .customresourcedefinitions
                .owned
                .iter()
                .any(|api| live["metadata"]["name"] == api.name)
        };
        installations.extend(
            self.cluster
                .csvs
                .list(&self.children)
                .iter()
                .filter(owns)
                .map(|csv| installation_of(csv)),
        );
        let mut find = |other: &Installation| {
            // A plan creates its CSV before it completes, so in this order neither is missed.
            let planned = self.planned(other);
            let Some(csv) = self.cluster.csvs.get(&self.children, &other.namespace, &other.csv)
            else {
                return planned;
            };
            Some(known.entry(csv.uid()?).or_insert_with(|| facts(&csv)).clone())
        };
        installations.into_iter().filter_map(|other| find(&other).map(|csv| (other, csv))).collect()
    }

    /// What an unfinished plan tells of the CSV that it is to create.
    fn planned(&self, other: &Installation) -> Option<CsvFacts> {
        let plans = self.cluster.plans.in_namespace(&self.children, &other.namespace);
        let unfinished = plans.iter().filter(|plan| match plan.phase() {
            InstallPlanPhase::Complete => false,
            InstallPlanPhase::Failed => super::may_resume(self.cluster, &self.children, plan),
            _ => plan.spec.approved,
        });
        let creates = |step: &&Step| {
            step.resource.kind == "ClusterServiceVersion" && step.resource.name == other.csv
        };
        let step = unfinished.flat_map(|plan| plan.steps()).find(creates)?;
        let Origin { package, replaces, .. } = Origin::of(step).unwrap_or_default();
        let version = Origin::version_of(step).unwrap_or_default();
        Some(CsvFacts {
            name: other.csv.clone(),
            package,
            version,
            replaces,
            ..CsvFacts::default()
        })
    }
}
