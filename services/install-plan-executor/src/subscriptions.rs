//! The controller for Subscriptions. It takes a whole namespace at a time, in what is called a pass.
//!
//! `towline_subscriptions` makes every decision. This module reads the bundles, and writes the plans and the statuses.

mod unpack;
mod write;

use std::sync::Arc;
use std::time::Instant;

use towline_controller::{Controller, Failure, Keys, Outcome, Reads};
use towline_kube_types::conditions::now;
use towline_server::metrics;
use towline_subscriptions::summary::{self, Findings};
use towline_subscriptions::unfinished::{Unfinished, first_failure};
use towline_subscriptions::view::View;
use towline_subscriptions::{plans, status};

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
        let decision = decide(&view, cluster.guest.budget())
            .await
            .map_err(|error| Failure::retry("ResolutionAborted", error))?;
        let outcome = first_failure(&decision.resolution).map_or("succeeded", |_| "failed");
        metrics::OLM_RESOLUTION_DURATION.record(started.elapsed(), &[("outcome", outcome)]);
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
        let refusal = if observing {
            writes.plans.iter().for_each(|write| writes.results.skipped(write));
            None
        } else {
            write::plans(cluster, read, &decision, &mut writes).await?
        };

        let assessments = status::assess(&decision, &writes.results, &now());
        let findings =
            observing.then(|| summary::findings(&decision, &assessments, &bundles, is_reading));
        let operators = summary::operators(&decision, &assessments, observing);
        cluster.summaries.record(
            namespace,
            &view.subscriptions,
            operators,
            findings.unwrap_or_default(),
        );
        if !observing {
            write::statuses(cluster, read, &assessments).await?;
            write::collect(cluster, &writes.collected).await?;
        }

        // An observed guest also reads bundles that no plan needs, and retries those too.
        let probe = bundles.values().find_map(|bundle| bundle.as_ref().err()).filter(|_| observing);
        let unfinished = probe
            .map(|error| Unfinished::Unreadable(error.to_string()))
            .or_else(|| Unfinished::of(&decision, &writes.results));
        refusal.or(unfinished.map(failure)).map_or(Ok(Outcome::Done), Err)
    }

    fn forget(&self, namespace: &String) {
        self.unpacker.forget(namespace);
        self.cluster.summaries.record(namespace, &[], Vec::new(), Findings::default());
    }
}

fn failure(unfinished: Unfinished) -> Failure {
    match unfinished {
        Unfinished::Unreadable(message) => Failure::retry("BundleUnpackFailed", message),
        Unfinished::TimedOut(message) => Failure::retry("ResolutionTimedOut", message),
        Unfinished::Unresolvable(message) => Failure::stalled("ResolutionFailed", message),
    }
}
