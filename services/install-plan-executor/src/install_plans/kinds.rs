//! Finds where the objects of custom kinds are served: by a CRD of the plan, or by the cluster.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_install_plan::{Stage, crd};

use super::attempt::{Attempt, Task};
use super::problem::{Problem, Severity};
use crate::guest::api::Path;
use crate::guest::triggers::RetryTrigger;

/// Kubernetes itself serves these.
const BUILT_IN: [&str; 7] = [
    "v1",
    "apiextensions.k8s.io/v1",
    "networking.k8s.io/v1",
    "operators.coreos.com/v1alpha1",
    "policy/v1",
    "rbac.authorization.k8s.io/v1",
    "scheduling.k8s.io/v1",
];

/// A kind that an API version has.
struct Served {
    kind: String,
    plural: String,
    namespaced: bool,
}

impl Served {
    /// `names` is a CRD's `spec.names` or an entry of discovery, which call the plural differently.
    fn new(names: &Value, plural: &str, namespaced: bool) -> Option<Self> {
        let (kind, plural) = names["kind"].as_str().zip(names[plural].as_str())?;
        // It becomes part of a URL. Discovery also lists subresources, as `<plural>/status`.
        let is_plain = !plural.is_empty()
            && plural.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        is_plain.then(|| Self { kind: kind.to_owned(), plural: plural.to_owned(), namespaced })
    }
}

impl Attempt<'_> {
    /// Gives each object of a custom kind its plural and its scope, and refuses one whose API is nowhere to be found.
    pub(super) async fn locate_kinds(&self, tasks: &mut [Task]) -> Result<(), Problem> {
        let mut custom: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for (position, task) in tasks.iter().enumerate() {
            if !BUILT_IN.contains(&task.object.api_version()) {
                custom.entry(task.object.api_version().to_owned()).or_default().push(position);
            }
        }
        for (api_version, positions) in custom {
            let mut served = self.shipped_kinds(tasks, &api_version)?;
            let discovered = self.own.get(&Path::root(&api_version)).await;
            let discovered = discovered
                .map_err(|error| Problem::request(&tasks[positions[0]].object, &error))?
                .unwrap_or_default();
            let resources = discovered["resources"].as_array().into_iter().flatten();
            served.extend(resources.filter_map(|resource| {
                Served::new(resource, "name", resource["namespaced"] == true)
            }));

            for position in positions {
                let task = &mut tasks[position];
                let Some(found) = served.iter().find(|served| served.kind == task.kind.name) else {
                    let cause = format!(
                        "the cluster does not serve {} in {api_version}. The plan resumes once it does.",
                        task.kind.name
                    );
                    return Err(Problem::of(Severity::Failed, &task.object, cause)
                        .until([RetryTrigger::crd(&task.resource())]));
                };
                task.object.serve_as(&found.plural, found.namespaced);
                task.kind = task.object.installable()?;
            }
        }
        Ok(())
    }

    /// The kinds that the plan's own CRDs serve in `api_version`.
    fn shipped_kinds(&self, tasks: &[Task], api_version: &str) -> Result<Vec<Served>, Problem> {
        let (group, version) = api_version.split_once('/').unwrap_or_default();
        let in_group =
            |task: &&Task| task.object.name.split_once('.').is_some_and(|(_, rest)| rest == group);
        let mut served = Vec::new();
        for task in tasks.iter().filter(|task| task.kind.stage == Stage::Crds).filter(in_group) {
            let manifest = self.desired(&task.object, &task.csv)?;
            if crd::serves(&manifest, version) {
                let spec = &manifest["spec"];
                served.extend(Served::new(&spec["names"], "plural", spec["scope"] == "Namespaced"));
            }
        }
        Ok(served)
    }
}
