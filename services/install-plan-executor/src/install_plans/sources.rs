//! Finds each step's object: in a catalog, or wherever OLM left it.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use towline_budget::{Budget, Work};
use towline_catalog::bundle;
use towline_install_plan::{Bundle, Object, Origin, Source, Unpacked, merge_duplicates};
use towline_kube_types::olm::Step;
use towline_kube_types::reasons::PlanReason;
use towline_subscriptions::catalog::FetchError;

use super::attempt::{Attempt, Task, concurrently};
use super::problem::{Problem, Severity};
use crate::guest::api::Path;

/// A ConfigMap holds at most 1 MiB, but its content may be compressed.
const MAX_UNPACKED_BYTES: u64 = 64 << 20;

fn problem(severity: Severity, step: &Step, cause: impl std::fmt::Display) -> Problem {
    let reason = if severity == Severity::Final {
        PlanReason::ContentChanged
    } else {
        PlanReason::InstallComponentFailed
    };
    Problem::new(
        severity,
        reason,
        format_args!("cannot read the manifests of {}: {cause}", step.resolving),
    )
}

impl Attempt<'_> {
    /// The object of each step, in the plan's order.
    pub(super) async fn load_objects(&self) -> Result<Vec<Object>, Problem> {
        let mut bundles: BTreeMap<&str, Vec<(usize, &Step)>> = BTreeMap::new();
        for (at, step) in self.plan.steps().iter().enumerate() {
            bundles.entry(&step.resolving).or_default().push((at, step));
        }
        let loads: Vec<_> = bundles.into_values().map(|steps| self.load(steps)).collect();
        let loads: Result<Vec<_>, _> = concurrently(loads).await.into_iter().collect();
        let objects: BTreeMap<usize, Object> = loads?.into_iter().flatten().collect();
        Ok(objects.into_values().collect())
    }

    /// The task's object as the bundle that this upgrade retires shipped it, if its plan and its content remain.
    pub(super) async fn previous_manifest(&self, task: &Task) -> Option<Value> {
        let retired = &self.csvs.get(&task.csv)?.replaces;
        let plans = self.cluster.plans.in_namespace(&self.children, self.namespace);
        let is_wanted = |step: &Step| step.resolving == *retired && task.object.is_for(step);
        let approved =
            plans.iter().filter(|plan| plan.spec.approved && plan.steps().iter().any(is_wanted));
        let steps = approved.max_by_key(|plan| plan.spec.generation)?.steps().iter().enumerate();
        let steps = steps.filter(|(_, step)| is_wanted(step) || step.resource.name == *retired);
        let loaded = self.load(steps.collect()).await.ok()?;
        let (_, previous) =
            loaded.iter().find(|(_, old)| old.identity() == task.object.identity())?;
        self.desired(previous, retired).ok()
    }

    /// Loads the steps of one bundle.
    async fn load(&self, mut steps: Vec<(usize, &Step)>) -> Result<Vec<(usize, Object)>, Problem> {
        // Only the CSV's step has the whole reference.
        steps.sort_by_key(|(_, step)| step.resource.kind != "ClusterServiceVersion");
        let mut bundle: Option<HashMap<String, Vec<Object>>> = None;
        let mut objects = Vec::new();
        for (at, step) in steps {
            let object = match Source::of(step)
                .map_err(|error| problem(Severity::Failed, step, error))?
            {
                Source::Inline => Object::inline(format!("step {} of the plan", at + 1), step)?,
                Source::GlobalSecret => self.global_secret(step).await?,
                source => {
                    if bundle.is_none() {
                        let by_name = bundle.insert(HashMap::new());
                        for object in self.bundle(step, source).await? {
                            by_name.entry(object.name.clone()).or_default().push(object);
                        }
                    }
                    let named = bundle.as_ref().and_then(|bundle| bundle.get(&step.resource.name));
                    let named = named.into_iter().flatten().filter(|object| object.is_for(step));
                    // The group only breaks ties between objects of one name, because a step may have corrected it.
                    let found = named.min_by_key(|object| object.group() != step.resource.group);
                    let lacks = || {
                        format!("the bundle has no {} {}", step.resource.kind, step.resource.name)
                    };
                    found.cloned().ok_or_else(|| problem(Severity::Final, step, lacks()))?
                }
            };
            objects.push((at, object));
        }
        merge_duplicates(&mut objects.iter_mut().map(|(_, object)| object).collect::<Vec<_>>());
        Ok(objects)
    }

    async fn bundle(&self, step: &Step, source: Source) -> Result<Vec<Object>, Problem> {
        let (bundle, replaces, properties) = match source {
            Source::Catalog(origin) => {
                (self.fetch(step, &origin).await?, origin.replaces, origin.properties)
            }
            Source::Unpacked(from) => {
                (self.unpacked(step, &from).await?, from.replaces, from.properties)
            }
            Source::Inline | Source::GlobalSecret => return Ok(Vec::new()),
        };
        Ok(bundle.objects(self.namespace, &replaces, &properties))
    }

    /// Whoever may write a plan must not reach another namespace's content through it.
    fn check_visible(&self, step: &Step, namespace: &str) -> Result<(), Problem> {
        if namespace == self.namespace || namespace == self.cluster.guest.global_catalog_namespace {
            return Ok(());
        }
        let cause = format!(
            "they are in namespace {namespace}, which is neither the plan's nor the global one"
        );
        Err(problem(Severity::Final, step, cause))
    }

    async fn fetch(&self, step: &Step, origin: &Origin) -> Result<Arc<Bundle>, Problem> {
        self.check_visible(step, &origin.catalog_namespace)?;
        let source =
            self.cluster.catalogs.find(self.read, &origin.catalog_namespace, &origin.catalog);
        match self.cluster.catalogs.bundle(origin, source.as_deref()).await {
            Ok(fetched) => Ok(Arc::clone(&fetched.bundle)),
            Err(FetchError::Gone(cause)) => Err(problem(Severity::Final, step, cause)),
            Err(FetchError::Invalid(cause)) => Err(problem(Severity::Failed, step, cause)),
            Err(FetchError::Pull(cause) | FetchError::Unavailable(cause)) => {
                Err(problem(Severity::Waiting, step, cause))
            }
        }
    }

    async fn unpacked(&self, step: &Step, unpacked: &Unpacked) -> Result<Arc<Bundle>, Problem> {
        let Unpacked { namespace, name, .. } = unpacked;
        self.check_visible(step, namespace)?;
        let about = |severity, cause: &dyn std::fmt::Display| {
            problem(severity, step, format_args!("OLM's ConfigMap {namespace}/{name}: {cause}"))
        };
        let path = Path::new("v1", "configmaps", Some(namespace), name);
        let found = self.own.get(&path.object).await;
        let found = found.map_err(|error| about(Severity::Waiting, &error))?;
        let config_map = found.ok_or_else(|| about(Severity::Final, &"it is gone"))?;
        let bundle =
            Budget::current().turn(Work::Bundle).await.run(move || unpack(&config_map)).await;
        let bundle = bundle.map_err(|error| about(Severity::Waiting, &error))?;
        bundle.map(Arc::new).map_err(|error| about(Severity::Final, &error))
    }

    async fn global_secret(&self, step: &Step) -> Result<Object, Problem> {
        let (namespace, name) = (&self.cluster.guest.global_catalog_namespace, &step.resource.name);
        let found =
            self.account.get(&Path::new("v1", "secrets", Some(namespace), name).object).await;
        let found = found.map_err(|error| problem(Severity::Waiting, step, error))?;
        let missing = || {
            problem(
                Severity::Waiting,
                step,
                format_args!("Secret {namespace}/{name} does not exist"),
            )
        };
        let secret = found.ok_or_else(missing)?;
        let copy = json!({"kind": "Secret", "metadata": {"name": name}, "type": secret["type"], "data": secret["data"]});
        Ok(Object::parse(format!("copied from namespace {namespace}"), &copy.to_string())?)
    }
}

#[derive(Debug, thiserror::Error)]
enum UnpackError {
    #[error("{0} is not base64 text of gzip")]
    Encoding(String),
    #[error("it expands to more than {} MiB", MAX_UNPACKED_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Files(#[from] bundle::BundleError),
    #[error(transparent)]
    Bundle(#[from] towline_install_plan::BundleError),
}

/// Reads the ConfigMap that OLM's unpack Job filled. Its files count as those of a bundle's folder do.
fn unpack(config_map: &Value) -> Result<Bundle, UnpackError> {
    let compressed = config_map["metadata"]["annotations"]["olm.contentEncoding"] == "gzip+base64";
    let files = config_map[if compressed { "binaryData" } else { "data" }].as_object();
    let files: BTreeMap<_, _> = files.into_iter().flatten().collect();
    let mut budget = MAX_UNPACKED_BYTES;
    let mut contents = BTreeMap::new();
    for (file, content) in files {
        let mut content = content.as_str().unwrap_or_default().as_bytes().to_vec();
        if compressed {
            let undecodable = || UnpackError::Encoding(file.clone());
            // It is base64 twice: once as every value of `binaryData` is, and once more by OLM.
            let gzip = STANDARD
                .decode(&content)
                .and_then(|text| STANDARD.decode(text))
                .map_err(|_| undecodable())?;
            content.clear();
            let mut reader = flate2::read::MultiGzDecoder::new(&gzip[..]).take(budget + 1);
            let size = reader.read_to_end(&mut content).map_err(|_| undecodable())?;
            budget = budget.checked_sub(size as u64).ok_or(UnpackError::TooLarge)?;
        }
        contents.insert(file.clone(), content);
    }
    let manifests = bundle::from_files(contents)?.manifests.into_iter();
    let manifests = manifests
        .map(|manifest| (manifest.file, String::from_utf8_lossy(&manifest.json).into_owned()));
    Ok(Bundle::parse(manifests)?)
}
