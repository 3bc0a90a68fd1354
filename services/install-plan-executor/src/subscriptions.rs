//! The controller for Subscriptions. It takes a whole namespace at a time, in what is called a pass.
//!
//! `towline_subscriptions` makes every decision. This module reads the bundles, and writes the plans and the statuses.

mod unpack;
mod write;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use opentelemetry::metrics::Histogram;
use opentelemetry::{KeyValue, global};
use towline_controller::{Controller, Failure, Keys, Outcome, Reads};
use towline_resolver::{Cause, Resolution};
use towline_subscriptions::decision::Decision;
use towline_subscriptions::plans::{self, Unplanned, Writes};
use towline_subscriptions::status::{self, Assignment};
use towline_subscriptions::summary::{self, Findings};
use towline_subscriptions::view::View;

use self::unpack::Unpacker;
use crate::guest::Cluster;
use crate::guest::view::{decide, view};

struct Pass {
    cluster: Arc<Cluster>,
    unpacker: Unpacker,
}

/// Runs the passes of a guest until this future is dropped.
pub(crate) async fn run(cluster: Arc<Cluster>) {
    let unpacker = Unpacker::new(Arc::clone(&cluster));
    cluster.guest.run(Arc::new(Pass { cluster: Arc::clone(&cluster), unpacker })).await;
}

impl Controller for Pass {
    type Key = String;
    type Inputs = View;
    const NAME: &'static str = "subscriptions";

    fn keys(&self, keys: &mut Keys<String>) {
        keys.map(&self.cluster.subscriptions, |subscription| subscription.namespace.clone());
        keys.map(&self.cluster.plans, |plan| plan.namespace.clone());
    }

    fn inputs(&self, namespace: &String, read: &Reads) -> Option<View> {
        view(&self.cluster, read, namespace)
            .filter(|view| !view.subscriptions.is_empty() || !view.plans.is_empty())
    }

    async fn reconcile(
        &self,
        namespace: &String,
        view: View,
        read: &Reads,
    ) -> Result<Outcome, Failure> {
        let (cluster, view) = (&*self.cluster, Arc::new(view));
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
        let (bundles, is_reading) = self.unpacker.read(read, namespace, wanted, probes).await;
        let mut writes = plans::writes(&decision, &bundles);
        let mut failure = None;
        let planned = if observing {
            write::existing(&writes)
        } else {
            write::plans(cluster, read, &decision, &mut writes, &mut failure).await?
        };

        let serving: HashMap<&str, _> = (planned.iter())
            .flat_map(|(plan, serves)| {
                serves.iter().map(move |(name, csv)| (name.as_str(), (plan, csv.as_str())))
            })
            .collect();
        let now = towline_kube_types::conditions::now();
        let assessments: Vec<_> = (decision.subscriptions.iter())
            .map(|progress| {
                let name = progress.name();
                let assignment = Assignment {
                    planned: serving.get(name).copied(),
                    unplanned: writes.unplanned.get(name),
                };
                status::assess(&decision, progress, assignment, &now)
            })
            .collect();
        let operators = summary::operators(&decision, &assessments);
        let findings = if observing {
            summary::findings(&decision, &assessments, &bundles, is_reading)
        } else {
            Findings::default()
        };
        cluster.summaries.record(namespace, operators, findings);
        if !observing {
            let statuses = assessments.into_iter().map(|assessment| assessment.status).collect();
            write::statuses(cluster, read, &decision, statuses).await?;
            write::collect(cluster, &writes.collected).await?;
        }

        let unreadable =
            bundles.values().find_map(|bundle| bundle.as_ref().err()).filter(|_| observing);
        let unreadable = unreadable.map(|error| Failure::retry("BundleUnpackFailed", error));
        failure
            .or(unreadable)
            .or_else(|| unfinished(&decision, &writes))
            .map_or(Ok(Outcome::Done), Err)
    }

    fn forget(&self, namespace: &String) {
        self.unpacker.forget(namespace);
        self.cluster.summaries.record(namespace, Vec::new(), Findings::default());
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
    let late = || failures().find(|(_, failure)| failure.cause == Cause::TimeLimit);
    let stuck = || {
        failures()
            .find(|(_, failure)| !matches!(failure.cause, Cause::Waiting | Cause::CatalogLoading))
    };
    unreadable
        .or_else(|| {
            late().map(|(_, failure)| Failure::retry("ResolutionTimedOut", &failure.message))
        })
        .or_else(|| {
            stuck().map(|(name, failure)| {
                Failure::stalled(
                    "ResolutionFailed",
                    format!("Subscription {name}: {}", failure.message),
                )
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
