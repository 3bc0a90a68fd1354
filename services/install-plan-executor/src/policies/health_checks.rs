//! Evaluates the health checks of policies, for each Subscription whose CSV has succeeded.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use towline_budget::Work;
use towline_controller::{Controller, Failure, Keys, ObjectKey, Outcome, Reads, Scope, Watch};
use towline_documents::json::{items, remove, text};
use towline_kube_types::olm::{CsvPhase, Subscription, Targets};
use towline_kube_types::v1alpha1::HealthCheck;
use towline_subscriptions::observations::HealthReport;
use towline_subscriptions::uninstall::targets;
use towline_upgrade_policy::HealthRule;

use crate::guest::Cluster;
use crate::guest::api::{ApiError, Path, escape, resource};
use crate::guest::triggers::{Notice, RetryTrigger};

/// The limits of one check in one guest.
const MAX_OBJECTS: usize = 500;
const EVALUATION_LIMIT: Duration = Duration::from_secs(5);
const TIME_LIMIT: Duration = Duration::from_mins(1);
/// For objects that cannot be watched.
const POLL: Duration = Duration::from_secs(15);

pub(super) struct HealthChecks(pub(super) Arc<Cluster>);

/// An operator that runs, and what to check.
pub(super) struct Running {
    csv: String,
    version: String,
    checks: Vec<HealthCheck>,
    /// Its OperatorGroup's namespaces, and its own.
    namespaces: Targets,
}

/// The outcome of one check.
struct Verdict {
    failure: Option<String>,
    is_watched: bool,
}

impl Controller for HealthChecks {
    type Key = ObjectKey;
    type Inputs = Running;
    const NAME: &'static str = "health-checks";

    fn keys(&self, keys: &mut Keys<ObjectKey>) {
        keys.objects(&self.0.subscriptions);
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Running> {
        let cluster = &*self.0;
        let installed = |own: &Subscription| {
            Some((own.spec.name.clone(), own.status.as_ref()?.installed_csv.clone()))
        };
        let (package, csv) = cluster
            .subscriptions
            .pick(read, Scope::Object(&key.namespace, &key.name), installed)
            .pop()?;
        let checks = Some(cluster.policy.rules(read).health_checks(&package))
            .filter(|checks| !checks.is_empty())?;
        let scope = Scope::Object(&key.namespace, &csv);
        let version = cluster
            .csvs
            .pick(read, scope, |csv| {
                (*csv.phase() == CsvPhase::Succeeded).then(|| csv.spec.version.clone())
            })
            .pop()?;
        let mut namespaces = targets(
            &cluster.groups.in_namespace(&read.with_status(), &key.namespace),
            &key.namespace,
        );
        if let Targets::Listed(listed) = &mut namespaces {
            listed.insert(key.namespace.clone());
        }
        Some(Running { csv, version, checks, namespaces })
    }

    async fn reconcile(
        &self,
        key: &ObjectKey,
        running: Running,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let (mut failure, mut outcome) = (None, Ok(Outcome::Done));
        for check in &running.checks {
            let checked = tokio::time::timeout(TIME_LIMIT, self.check(check, &running, read)).await;
            match checked.unwrap_or_else(|_| {
                Err(ApiError::Unreachable(format!("it took over {TIME_LIMIT:?}")))
            }) {
                Ok(verdict) => {
                    failure = verdict.failure;
                    outcome = if verdict.is_watched { outcome } else { Ok(Outcome::Again(POLL)) };
                }
                Err(error) => {
                    (failure, outcome) =
                        (Some(format!("its objects cannot be read: {error}")), Err(error.into()))
                }
            }
            if let Some(cause) = &mut failure {
                *cause = format!("the health check of {} does not pass: {cause}", check.kind);
                break;
            }
        }
        let report = HealthReport { csv: running.csv, checks: running.checks, failure };
        self.0.observe(&key.namespace, |seen| drop(seen.health.insert(key.name.clone(), report)));
        outcome
    }

    fn forget(&self, key: &ObjectKey) {
        self.0.observe(&key.namespace, |seen| drop(seen.health.remove(&key.name)));
    }
}

impl HealthChecks {
    async fn check(
        &self,
        check: &HealthCheck,
        running: &Running,
        read: &Reads,
    ) -> Result<Verdict, ApiError> {
        let (cluster, api) = (&*self.0, self.0.api());
        let none = || (!check.optional).then(|| "there is no such object".to_owned());
        let discovery = api.get(&Path::root(&check.api_version)).await?.unwrap_or_default();
        let is_kind =
            |served: &&Value| served["kind"] == check.kind && !text(&served["name"]).contains('/');
        let Some(served) = items(&discovery["resources"]).iter().find(is_kind) else {
            return Ok(Verdict { failure: none(), is_watched: false });
        };
        let namespaces = match &check.namespace {
            _ if served["namespaced"] != true => Targets::All,
            Some(only) => Targets::Listed([only.clone()].into()),
            None => running.namespaces.clone(),
        };
        let only = match &namespaces {
            Targets::Listed(listed) if listed.len() == 1 => listed.first().map(String::as_str),
            _ => None,
        };
        let plural = escape(text(&served["name"]));
        let mut selection = Watch::of(resource(&check.api_version, &plural));
        let mut trigger = RetryTrigger::all(&check.api_version, &plural, only);
        if let Some(namespace) = only {
            selection = selection.namespace(namespace);
        }
        if let Some(name) = &check.name {
            (selection, trigger) = (
                selection.name(name),
                RetryTrigger::object(&check.api_version, &plural, only, name),
            );
        }
        let is_watched = cluster.triggers.follow(&cluster.guest, read, &trigger, Notice::Any).await;

        let (mut pages, mut count, mut spent) = (api.pages(&selection), 0, Duration::ZERO);
        while let Some(mut page) = pages.next().await? {
            page.retain(|object| namespaces.may_include(text(&object["metadata"]["namespace"])));
            count += page.len();
            if count > MAX_OBJECTS {
                return Ok(Verdict {
                    failure: Some(format!(
                        "it selects more than {MAX_OBJECTS} objects; give a name or a namespace"
                    )),
                    is_watched,
                });
            }
            let (expression, version, left) = (
                check.expression.clone(),
                running.version.clone(),
                EVALUATION_LIMIT.saturating_sub(spent),
            );
            let evaluated = cluster.guest.budget().turn(Work::Other).await.run(move || {
                let start = Instant::now();
                (first_failure(&expression, &version, page, start + left), start.elapsed())
            });
            match evaluated.await.unwrap_or_else(|error| (Some(error.to_string()), Duration::ZERO))
            {
                (None, took) => spent += took,
                (failure, _) => return Ok(Verdict { failure, is_watched }),
            }
        }
        Ok(Verdict { failure: none().filter(|_| count == 0), is_watched })
    }
}

/// It names the object, and quotes nothing of it.
fn first_failure(
    expression: &str,
    version: &str,
    objects: Vec<Value>,
    deadline: Instant,
) -> Option<String> {
    let rule = match HealthRule::compile(expression) {
        Ok(rule) => rule,
        Err(error) => return Some(error.to_string()),
    };
    objects.into_iter().find_map(|mut object| {
        remove(&mut object, "/metadata", "managedFields");
        let [namespace, name] = ["namespace", "name"].map(|field| text(&object["metadata"][field]));
        let name = format!("{namespace}/{name}");
        match rule.holds(&object, version, deadline) {
            Ok(holds) => (!holds)
                .then(|| format!("its expression is not true of {}", name.trim_start_matches('/'))),
            Err(error) => Some(format!("for {}, {error}", name.trim_start_matches('/'))),
        }
    })
}
