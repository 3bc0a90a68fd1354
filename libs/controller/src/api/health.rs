use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use towline_budget::{Degradation, Degradations};

/// Watches fail briefly whenever an API server restarts, or a right has only just been granted.
const GRACE: Duration = Duration::from_secs(10);

/// What the requests to one API server have shown.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The outcome of the last request, if there has been one.
    pub link: Option<Result<(), String>>,
    /// The watches that are failing, by path.
    pub watches: BTreeMap<String, String>,
    /// The resources that are watched and that the server does not serve, as `plural.group`.
    pub unserved: BTreeSet<String>,
}

/// Shared by every client of one API server.
#[derive(Debug, Default)]
pub struct Health {
    /// Receivers are notified only when the value changes.
    pub observed: watch::Sender<Observed>,
    /// Notified when the server answers again, which ends the backoff of every watch.
    pub(crate) recovered: Notify,
}

impl Health {
    pub(crate) fn link(&self, outcome: Result<(), String>) {
        self.observed.send_if_modified(|observed| {
            // The first error of an outage is kept, so that the status is not rewritten on each retry.
            if observed.link.as_ref().map(Result::is_ok) == Some(outcome.is_ok()) {
                return false;
            }
            if let Some(Err(_)) = observed.link.replace(outcome) {
                self.recovered.notify_waiters();
            }
            true
        });
    }

    pub(crate) fn served(&self, resource: &str, served: bool) {
        self.observed.send_if_modified(|observed| {
            if served {
                observed.unserved.remove(resource)
            } else {
                observed.unserved.insert(resource.to_owned())
            }
        });
    }

    /// Why the server cannot be reached, or else why a watch whose path has this ending fails.
    pub fn problem(&self, path_ending: &str) -> Option<String> {
        let Observed { link, watches, .. } = &*self.observed.borrow();
        let watch = watches.iter().find(|(path, _)| path.ends_with(path_ending));
        link.clone().and_then(Result::err).or_else(|| watch.map(|(_, problem)| problem.clone()))
    }

    /// Keeps a degradation raised while some watch has been failing for a time. It never ends.
    pub async fn raise_failing_watches(&self, degradations: &Degradations) {
        let mut observed = self.observed.subscribe();
        loop {
            let _ = observed.wait_for(|now| !now.watches.is_empty()).await;
            let mut recovered =
                std::pin::pin!(async { _ = observed.wait_for(|now| now.watches.is_empty()).await });
            if tokio::time::timeout(GRACE, &mut recovered).await.is_err() {
                let problem =
                    self.observed.borrow().watches.values().next().cloned().unwrap_or_default();
                // The server's words can name another team's namespace, and any user may read a replica's Lease.
                let message = format!(
                    "{}; the replica's log says why",
                    problem.split(':').next().unwrap_or_default()
                );
                let _raised =
                    degradations.raise(Degradation { reason: "WatchFailing".to_owned(), message });
                recovered.await;
            }
        }
    }

    /// Records or clears the problem of a watch, and returns whether that changed anything.
    pub(crate) fn watch(&self, path: &str, problem: Option<String>) -> bool {
        self.observed.send_if_modified(|observed| match problem {
            Some(_) if observed.watches.contains_key(path) => false,
            Some(problem) => observed.watches.insert(path.to_owned(), problem).is_none(),
            None => observed.watches.remove(path).is_some(),
        })
    }
}
