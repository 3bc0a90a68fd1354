//! Runs the services' work on one cluster, and says when to start it again after a failure.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use towline_backoff::Backoff;
use towline_budget::{Budget, Degradations, Raised};
use tracing::Instrument;

use crate::ManagedCluster;
use crate::host::Work;

/// A guest whose objects do not fit its budget is listed again each time, so the pauses grow long.
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_mins(2));
/// A failure is shown until the work has run for this long, and for twice as long as it did before it failed.
const PROOF: Duration = Duration::from_secs(10);
const MAX_PROOF: Duration = Duration::from_mins(5);

/// What lasts through the restarts of the work on one cluster.
pub(crate) struct Supervisor {
    pub(crate) budget: Budget,
    pub(crate) degradations: Degradations,
    backoff: Backoff,
    /// The last failure, and how long the work must run for that to be over.
    failure: Option<(Raised, Duration)>,
}

impl Supervisor {
    pub(crate) fn new(budget: Budget, degradations: Degradations) -> Self {
        Self { budget, degradations, backoff: BACKOFF, failure: None }
    }

    /// Runs `work` on a cluster `until` told to stop. If one of its tasks fails first, the error is the time to wait
    /// before the next start. When it returns, no write is in flight and none will follow.
    pub(crate) async fn serve<T>(
        &mut self,
        guest: &Arc<ManagedCluster>,
        work: &[Work],
        until: impl Future<Output = T>,
    ) -> Result<T, Duration> {
        tracing::info!(guest = guest.id, observing = guest.observing(), "holding a guest");
        let (tasks, started) = (&guest.informers.tasks, Instant::now());
        let spawn = |work: &Work| {
            let span = tracing::debug_span!(parent: None, "guest", guest = guest.id);
            let (work, guest) = (Arc::clone(work), Arc::clone(guest));
            tasks.spawn("a controller", async move { work(guest).await }.instrument(span))
        };
        let running: Vec<_> = work.iter().map(spawn).collect();
        let Self { degradations, backoff, failure, .. } = self;
        let recover = async {
            if let Some((_, proof)) = failure {
                sleep(*proof).await;
                *failure = None;
                backoff.reset();
            }
            std::future::pending().await
        };
        let watches = async {
            guest.link.health.raise_failing_watches(degradations).await;
            std::future::pending().await
        };
        let outcome = tokio::select! {
            Some(outcome) = tasks.catch("a check of the cluster", until) => Ok(outcome),
            cause = tasks.failed() => Err(cause),
            never = recover => never,
            never = watches => never,
        };
        let outcome = outcome.map_err(|cause| {
            tracing::error!(
                guest = guest.id,
                reason = cause.reason,
                error = cause.message,
                "work on a guest has stopped, and will start again"
            );
            *failure =
                Some((degradations.raise(cause), (2 * started.elapsed()).clamp(PROOF, MAX_PROOF)));
            backoff.fail()
        });
        if let Some(fence) = &guest.link.fence {
            fence.close().await;
        }
        guest.informers.stop.cancel();
        running.iter().for_each(tokio::task::JoinHandle::abort);
        futures::future::join_all(running).await;
        tracing::info!(guest = guest.id, "released a guest");
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use futures::FutureExt;
    use towline_controller::{Gate, Informers, Link};
    use towline_proxy_dialer::Dialer;
    use towline_server::{Connections, Identity, ServiceName, Shutdown, Tasks};

    use super::*;
    use crate::Audit;

    /// A cluster that is never called.
    fn cluster(supervisor: &Supervisor) -> Arc<ManagedCluster> {
        towline_server::tls::install_provider();
        let mut config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
        config.root_cert = Some(Vec::new());
        let link = Link::new(config, "test").unwrap();
        let gate =
            Connections::new(Identity::Files("absent".into())).channel(ServiceName::Gate, || None);
        Arc::new(ManagedCluster {
            id: "a/b".into(),
            object: None,
            client: link.client().unwrap(),
            dialer: Dialer::direct(),
            registry_dialer: Dialer::direct(),
            global_catalog_namespace: String::new(),
            cluster_operator: None,
            run_operators: crate::RunOperators::No,
            informers: Informers::new(&link, link.client().unwrap(), "a/b", Tasks::default()),
            audit: Audit { guest: "a/b".into(), object: None },
            degradations: supervisor.degradations.clone(),
            link,
            gate: Gate::new(gate, Shutdown::default()),
            share: None,
            facts: Arc::default(),
        })
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_stops_all_work_and_is_shown_until_a_later_run_has_lasted() {
        static IS_BROKEN: AtomicBool = AtomicBool::new(true);
        let mut supervisor = Supervisor::new(Budget::default(), Degradations::default());
        let work: Work = Arc::new(|guest| {
            guest
                .informers
                .tasks
                .spawn("a watch", async { assert!(!IS_BROKEN.swap(false, Ordering::Relaxed)) });
            std::future::pending().boxed()
        });
        let mut run = async |seconds| {
            let guest = cluster(&supervisor);
            let outcome = supervisor
                .serve(&guest, std::slice::from_ref(&work), sleep(Duration::from_secs(seconds)))
                .await;
            assert!(guest.informers.stop.is_cancelled());
            (outcome.is_ok(), supervisor.degradations.first().map(|shown| shown.reason))
        };
        assert_eq!(run(60).await, (false, Some("TaskFailed".into())));
        assert_eq!(run(9).await, (true, Some("TaskFailed".into())));
        assert_eq!(run(11).await, (true, None));
    }
}
