//! Evaluates the health checks of policies, for each Subscription whose CSV has succeeded.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::Value;
use towline_budget::Work;
use towline_controller::{
    Controller, Failure, Keys, ObjectKey, Outcome, Reads, Scope, UNTRACKED, Watch,
};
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
/// An operator with more namespaces has its objects read across the whole cluster.
const MAX_NAMESPACES: usize = 8;
/// Objects that change all the time are read no more often than this.
const MIN_PAUSE: Duration = Duration::from_secs(2);
/// For objects that cannot be watched.
const POLL: Duration = Duration::from_secs(15);

pub(super) struct HealthChecks {
    cluster: Arc<Cluster>,
    /// When this replica began to follow the guest.
    since: Timestamp,
    history: Mutex<HashMap<ObjectKey, History>>,
}

/// What is remembered of one Subscription's checks, even while its CSV is down.
struct History {
    ended: Instant,
    /// When the last CSV whose checks have passed was made.
    passed: Option<Timestamp>,
}

/// An operator that runs, and what to check.
pub(super) struct Running {
    csv: String,
    version: String,
    created: Timestamp,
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
        keys.objects(&self.cluster.subscriptions);
    }

    fn inputs(&self, key: &ObjectKey, read: &Reads) -> Option<Running> {
        let cluster = &*self.cluster;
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
        let (version, created) = cluster
            .csvs
            .pick(read, scope, |csv| {
                (*csv.phase() == CsvPhase::Succeeded).then(|| {
                    (
                        csv.spec.version.clone(),
                        csv.creation_timestamp().map(|time| time.0).unwrap_or_default(),
                    )
                })
            })
            .pop()?;
        let mut namespaces = targets(
            &cluster.groups.in_namespace(&read.with_status(), &key.namespace),
            &key.namespace,
        );
        if let Targets::Listed(listed) = &mut namespaces {
            listed.insert(key.namespace.clone());
        }
        Some(Running { csv, version, created, checks, namespaces })
    }

    async fn reconcile(
        &self,
        key: &ObjectKey,
        running: Running,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let last =
            self.history.lock().get(key).map(|history| (history.ended.elapsed(), history.passed));
        if let Some(rest) = last.and_then(|(since, _)| MIN_PAUSE.checked_sub(since)) {
            return Ok(Outcome::Again(rest));
        }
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
        let passed = if failure.is_none() {
            Some(running.created)
        } else {
            last.and_then(|(_, passed)| passed)
        };
        self.history.lock().insert(key.clone(), History { ended: Instant::now(), passed });
        let never_passed = running.created >= self.since && passed != Some(running.created);
        let report =
            HealthReport { csv: running.csv, checks: running.checks, failure, never_passed };
        self.cluster
            .observe(&key.namespace, |seen| drop(seen.health.insert(key.name.clone(), report)));
        outcome
    }

    fn forget(&self, key: &ObjectKey) {
        self.cluster.observe(&key.namespace, |seen| drop(seen.health.remove(&key.name)));
        if self.cluster.subscriptions.get(UNTRACKED, &key.namespace, &key.name).is_none() {
            self.history.lock().remove(key);
        }
    }
}

impl HealthChecks {
    pub(super) fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, since: Timestamp::now(), history: Mutex::default() }
    }

    async fn check(
        &self,
        check: &HealthCheck,
        running: &Running,
        read: &Reads,
    ) -> Result<Verdict, ApiError> {
        let (cluster, api) = (&*self.cluster, self.cluster.api());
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
        let places: Vec<_> = match &namespaces {
            Targets::Listed(listed) if listed.len() <= MAX_NAMESPACES => {
                listed.iter().map(|name| Some(name.as_str())).collect()
            }
            _ => vec![None],
        };
        let (plural, mut is_watched, mut has_objects) =
            (escape(text(&served["name"])), true, false);
        let (mut count, mut spent) = (0, Duration::ZERO);
        for only in places {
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
            is_watched &=
                cluster.triggers.follow(&cluster.guest, read, &trigger, Notice::Any).await;
            let mut pages = api.pages(&selection);
            while let Some(mut page) = pages.next().await? {
                count += page.len();
                if count > MAX_OBJECTS {
                    let failure = format!(
                        "it reads more than {MAX_OBJECTS} objects; give a name or a namespace"
                    );
                    return Ok(Verdict { failure: Some(failure), is_watched });
                }
                page.retain(|object| {
                    namespaces.may_include(text(&object["metadata"]["namespace"]))
                });
                has_objects |= !page.is_empty();
                let (expression, version, left) = (
                    check.expression.clone(),
                    running.version.clone(),
                    EVALUATION_LIMIT.saturating_sub(spent),
                );
                let evaluated = cluster.guest.budget().turn(Work::Other).await.run(move || {
                    let start = Instant::now();
                    (first_failure(&expression, &version, page, start + left), start.elapsed())
                });
                match evaluated
                    .await
                    .unwrap_or_else(|error| (Some(error.to_string()), Duration::ZERO))
                {
                    (None, took) => spent += took,
                    (failure, _) => return Ok(Verdict { failure, is_watched }),
                }
            }
        }
        Ok(Verdict { failure: none().filter(|_| !has_objects), is_watched })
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
