//! The controller for Subscriptions. It takes a whole namespace at a time, in what is called a pass.
//!
//! `towline_subscriptions` makes every decision. This module reads the bundles, and writes the plans and the statuses.

mod unpack;
mod write;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use kube::Resource;
use opentelemetry::metrics::Histogram;
use opentelemetry::{KeyValue, global};
use towline_controller::{Controller, Failure, Fingerprint, Outcome, Queue};
use towline_kube_types::olm::PROPERTIES_ANNOTATION;
use towline_resolver::{Cause, Resolution};
use towline_subscriptions::catalog::Source;
use towline_subscriptions::decision::Decision;
use towline_subscriptions::plans::{self, Unplanned, Writes};
use towline_subscriptions::status::{self, Progress};
use towline_subscriptions::view::GENERATED_BY;
use towline_subscriptions::{options, summary};

use self::unpack::Unpacker;
use crate::guest::Cluster;
use crate::guest::catalogs::Sources;
use crate::guest::view::{csvs, decide, view, visible};

struct Pass {
    cluster: Arc<Cluster>,
    unpacker: Unpacker,
}

/// Runs the passes of a guest until this future is dropped.
pub(crate) async fn run(cluster: Arc<Cluster>) {
    let queue = Queue::default();
    cluster.subscriptions.on_change(wake(&queue));
    cluster.plans.on_change(wake(&queue));
    cluster.csvs.on_change(wake(&queue));
    cluster.groups.on_change(wake(&queue));
    let unreadable = queue.clone();
    cluster.csvs.on_undecodable(move |csv| {
        unreadable.notify(csv.metadata.namespace.clone().unwrap_or_default());
    });
    let governed = queue.clone();
    cluster.policy.on_change(move |namespace| governed.notify(namespace.to_owned()));
    let unpacker = Unpacker::new(Arc::clone(&cluster), queue.clone());
    let pass = Arc::new(Pass { cluster: Arc::clone(&cluster), unpacker });
    tokio::join!(cluster.guest.run(pass, queue.clone()), follow_catalogs(&cluster, &queue));
}

fn wake<K: Resource>(queue: &Queue<String>) -> impl Fn(&K) + use<K> {
    let queue = queue.clone();
    move |object| queue.notify(object.meta().namespace.clone().unwrap_or_default())
}

/// Wakes the namespaces that can see a catalog whenever it changes, within the trace of that change.
async fn follow_catalogs(cluster: &Cluster, queue: &Queue<String>) {
    let mut updates = cluster.catalogs.subscribe();
    let mut old = Sources::Awaited;
    loop {
        let new = updates.borrow_and_update().clone();
        let differs = |source: &&Arc<Source>, other: &Sources| {
            other.get(&source.name).is_none_or(|other| !Arc::ptr_eq(source, other))
        };
        let removed =
            old.all().filter(|source| new.get(&source.name).is_none()).map(|source| (source, None));
        let changed =
            new.all().filter(|source| differs(source, &old)).map(|it| (it, it.traceparent.clone()));
        let mut everywhere = (!matches!(old, Sources::Known(_))).then_some(None);
        for (source, traceparent) in removed.chain(changed) {
            if source.name.namespace == cluster.guest.global_catalog_namespace {
                everywhere = Some(traceparent);
            } else {
                queue.notify_traced(source.name.namespace.clone(), traceparent);
            }
        }
        if let Some(traceparent) = everywhere {
            let subscriptions = cluster.subscriptions.list();
            let namespaces: BTreeSet<_> =
                subscriptions.iter().flat_map(|it| &it.metadata.namespace).collect();
            for namespace in namespaces {
                queue.notify_traced(namespace.clone(), traceparent.clone());
            }
        }
        old = new;
        if updates.changed().await.is_err() {
            return;
        }
    }
}

impl Controller for Pass {
    type Key = String;
    const NAME: &'static str = "subscriptions";

    fn fingerprint(&self, namespace: &String) -> Option<Fingerprint> {
        let cluster = &self.cluster;
        let (subscriptions, plans) =
            (cluster.subscriptions.in_namespace(namespace), cluster.plans.in_namespace(namespace));
        let sources = cluster.catalogs.sources();
        if matches!(sources, Sources::Awaited) || (subscriptions.is_empty() && plans.is_empty()) {
            return None;
        }
        let mut print = Fingerprint::default()
            .input(&cluster.policy.rules().identity())
            .input(&(matches!(sources, Sources::Known(_)), self.unpacker.arrivals(namespace)));
        for subscription in &subscriptions {
            let options = options::inputs(&**subscription);
            print = print.object(&subscription.metadata, &[GENERATED_BY]).input(&options);
        }
        for plan in &plans {
            let installed =
                plan.installed_condition().map(|it| (&it.status, &it.reason, &it.message));
            print = print.object(&plan.metadata, &[]).input(&(
                plan.phase(),
                plan.steps().is_empty(),
                installed,
            ));
        }
        for csv in csvs(cluster, namespace) {
            print = print.object(&csv.metadata, &[PROPERTIES_ANNOTATION]).content(&csv.status);
        }
        let groups = cluster.groups.in_namespace(namespace);
        for group in &groups {
            let options = (group.fails_forward(), options::inputs(&**group));
            print = print.input(&(&group.metadata.uid, options));
        }
        Some(
            visible(cluster, &sources, namespace, &groups)
                .fold(print, |print, it| print.input(&it.identity())),
        )
    }

    async fn reconcile(&self, namespace: &String) -> Result<Outcome, Failure> {
        let cluster = &*self.cluster;
        let Some(view) = view(cluster, namespace).map(Arc::new) else { return Ok(Outcome::Done) };
        let started = Instant::now();
        let decision =
            decide(&view).await.map_err(|error| Failure::retry("ResolutionAborted", error))?;
        resolved(started.elapsed(), &decision.resolution);
        for warning in &decision.resolution.warnings {
            tracing::warn!(namespace, warning, "the installed operators are inconsistent");
        }

        let observing = cluster.guest.observing();
        let (wanted, probes) = if observing {
            summary::probes(&decision)
        } else {
            (plans::wanted(&decision), Vec::new())
        };
        let bundles = self.unpacker.read(namespace, wanted, probes).await;
        let mut writes = plans::writes(&decision, &bundles);
        let mut failure = None;
        let planned = if observing {
            write::existing(&writes)
        } else {
            write::plans(cluster, &decision, &mut writes, &mut failure).await?
        };

        let serving: HashMap<&str, _> = (planned.iter())
            .flat_map(|(plan, serves)| {
                serves.iter().map(move |(name, csv)| (name.as_str(), (plan, csv.as_str())))
            })
            .collect();
        let now = towline_kube_types::conditions::now();
        let assessments: Vec<_> = (decision.standings.iter())
            .map(|standing| {
                let name = standing.name();
                let progress = Progress {
                    planned: serving.get(name).copied(),
                    unplanned: writes.unplanned.get(name),
                };
                status::assess(&decision, standing, progress, &now)
            })
            .collect();
        let operators = summary::operators(&decision, &assessments);
        let findings = if observing {
            summary::findings(&decision, &operators, &bundles, self.unpacker.is_reading(namespace))
        } else {
            Vec::new()
        };
        cluster.ledger.record(namespace, operators, findings);
        if !observing {
            let statuses = assessments.into_iter().map(|assessment| assessment.status).collect();
            write::statuses(cluster, &decision, statuses).await?;
            write::collect(cluster, &writes.collected).await?;
        }

        let unreadable = bundles.values().find_map(|it| it.as_ref().err()).filter(|_| observing);
        let unreadable = unreadable.map(|error| Failure::retry("BundleUnpackFailed", error));
        failure
            .or(unreadable)
            .or_else(|| unfinished(&decision, &writes))
            .map_or(Ok(Outcome::Done), Err)
    }

    fn forget(&self, namespace: &String) {
        self.unpacker.forget(namespace);
        self.cluster.ledger.record(namespace, Vec::new(), Vec::new());
    }
}

/// What is left for a later pass. Time may mend a pull or a busy machine; only an edit mends a conflict.
fn unfinished(decision: &Decision<'_>, writes: &Writes<'_>) -> Option<Failure> {
    let unreadable = writes.unplanned.values().find_map(|why| match why {
        Unplanned::Unreadable(bundle, error) => {
            Some(Failure::retry("BundleUnpackFailed", format!("bundle {bundle}: {error}")))
        }
        Unplanned::Unpacking(_) | Unplanned::Refused(_) => None,
    });
    let failures = || decision.resolution.failed.iter();
    let late = || failures().find(|(_, it)| it.cause == Cause::TimeLimit);
    let stuck =
        || failures().find(|(_, it)| !matches!(it.cause, Cause::Waiting | Cause::CatalogLoading));
    unreadable
        .or_else(|| late().map(|(_, it)| Failure::retry("ResolutionTimedOut", &it.message)))
        .or_else(|| {
            stuck().map(|(name, it)| {
                Failure::stalled("ResolutionFailed", format!("Subscription {name}: {}", it.message))
            })
        })
}

static RESOLUTION: LazyLock<Histogram<f64>> = LazyLock::new(|| {
    global::meter("towline")
        .f64_histogram("olm_resolution_duration")
        .with_unit("s")
        .with_description("How long the resolution of a namespace took.")
        .with_boundaries(vec![0.001, 0.01, 0.1, 1.0, 10.0])
        .build()
});

fn resolved(duration: Duration, resolution: &Resolution) {
    let mut causes = resolution.failed.values().map(|failure| failure.cause);
    let failed = causes.any(|cause| !matches!(cause, Cause::Waiting | Cause::CatalogLoading));
    let outcome = if failed { "failed" } else { "succeeded" };
    RESOLUTION.record(duration.as_secs_f64(), &[KeyValue::new("outcome", outcome)]);
}
