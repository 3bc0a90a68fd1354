//! The open streams over which executors report on their guests to the leader, and get its answers.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};
use tokio_stream::wrappers::WatchStream;
use tonic::{Status, Streaming};
use towline_controller::{Store, UNTRACKED, Watch};
use towline_fleet::{ManagedCluster, ManagedReason};
use towline_kube_types::v1alpha1::{self, GuestMode};
use towline_upgrade_policy::Reachability;

/// One stream for each guest, with reports of type `R` and answers of type `A`.
pub(crate) struct GuestStreams<R, A> {
    /// By guest. `None` unless this replica leads.
    by_guest: Mutex<Option<HashMap<String, GuestStream<R, A>>>>,
    /// Tells the leader that a report has changed, or anything else that it reviews.
    pub(crate) changed: Arc<Notify>,
}

/// One guest's stream, which ends when this is dropped.
struct GuestStream<R, A> {
    id: u64,
    report: R,
    answer: watch::Sender<Option<A>>,
}

/// Ends every stream when this replica stops leading, which withdraws the answers that it gave.
pub(crate) struct Leadership<'a, R, A>(&'a GuestStreams<R, A>);

impl<R, A> Default for GuestStreams<R, A> {
    fn default() -> Self {
        Self { by_guest: Mutex::default(), changed: Arc::default() }
    }
}

impl<R, A> Drop for Leadership<'_, R, A> {
    fn drop(&mut self) {
        *self.0.by_guest.lock() = None;
    }
}

impl<R: Clone + Send + 'static, A: Clone + PartialEq + Send + Sync + 'static> GuestStreams<R, A> {
    /// Takes streams until the result is dropped.
    pub(crate) fn lead(&self) -> Leadership<'_, R, A> {
        *self.by_guest.lock() = Some(HashMap::new());
        Leadership(self)
    }

    pub(crate) fn is_leading(&self) -> bool {
        self.by_guest.lock().is_some()
    }

    /// Serves one call. `read` gives the guest and the report of a message.
    pub(crate) async fn accept<M: Default + Send + 'static>(
        self: Arc<Self>,
        mut messages: Streaming<M>,
        read: fn(M) -> (String, R),
    ) -> Result<BoxStream<'static, Result<A, Status>>, Status> {
        let (guest, report) = read(messages.message().await?.unwrap_or_default());
        if guest.is_empty() {
            return Err(Status::invalid_argument("the first message names no guest"));
        }
        let (id, (answer, answers)) = (fastrand::u64(..), watch::channel(None));
        let follows = || Status::unavailable("this replica of reconcile-gate does not lead");
        self.by_guest
            .lock()
            .as_mut()
            .ok_or_else(follows)?
            .insert(guest.clone(), GuestStream { id, report, answer });
        self.changed.notify_one();
        tokio::spawn(async move {
            loop {
                let report = messages.message().await.ok().flatten().map(read);
                let mut by_guest = self.by_guest.lock();
                let Some(by_guest) = by_guest.as_mut() else { return };
                // Another replica may have taken the guest over.
                let Some(stream) = by_guest.get_mut(&guest).filter(|stream| stream.id == id) else {
                    return;
                };
                self.changed.notify_one();
                let Some((_, report)) = report else { return drop(by_guest.remove(&guest)) };
                stream.report = report;
            }
        });
        Ok(WatchStream::new(answers).filter_map(std::future::ready).map(Ok).boxed())
    }

    /// The latest report of each guest.
    pub(crate) fn reports(&self) -> HashMap<String, R> {
        let by_guest = self.by_guest.lock();
        by_guest
            .iter()
            .flatten()
            .map(|(guest, stream)| (guest.clone(), stream.report.clone()))
            .collect()
    }

    /// Sends a guest the answer that `next` makes of its last, if that differs.
    pub(crate) fn answer(&self, guest: &str, next: impl FnOnce(Option<&A>) -> A) {
        if let Some(stream) = self.by_guest.lock().as_ref().and_then(|by_guest| by_guest.get(guest))
        {
            stream.answer.send_if_modified(|old| old.replace(next(old.as_ref())) != *old);
        }
    }

    /// Waits until there is anything to review, and from then on tells the leader of each change to `objects`. In a
    /// fleet it also watches the Guests.
    pub(crate) async fn follow<
        K: Resource + DeserializeOwned + Clone + PartialEq + Send + Sync + 'static,
    >(
        &self,
        management: &ManagedCluster,
        objects: &Store<K>,
        fleet: bool,
    ) -> Option<Store<v1alpha1::Guest>> {
        let mut changes = objects.changes();
        let first = async {
            while objects.list(UNTRACKED).is_empty() && changes.changed().await.is_ok() {}
        };
        // A Guest with windows asks even if there is no policy.
        tokio::select! {
            () = first => {}
            () = self.changed.notified() => {}
        }
        objects.ready().await;
        let wake = Arc::clone(&self.changed);
        objects.on_transition(move |_, _| wake.notify_one());
        let guests = fleet.then(|| management.watch(Watch::<v1alpha1::Guest>::all()))?;
        guests.ready().await;
        let wake = Arc::clone(&self.changed);
        guests.on_transition(move |old, new| {
            let matters = |guest: &v1alpha1::Guest| {
                (guest.labels().clone(), guest.metadata.generation, reachability(guest))
            };
            if old.map(matters) != new.map(matters) {
                wake.notify_one();
            }
        });
        Some(guests)
    }
}

/// Whether Towline can act on a guest, by its Guest's spec and status.
pub(crate) fn reachability(guest: &v1alpha1::Guest) -> Reachability {
    let condition = |type_: &str| {
        guest.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == type_)
    };
    let ready = condition("Ready");
    // A guest that yields to another manager counts as down, because it was meant to try the version and has not.
    let yielding =
        condition("Managed").filter(|managed| managed.reason != ManagedReason::Observing.as_str());
    let down = ready.into_iter().chain(yielding).filter(|condition| condition.status == "False");
    match (down.map(|condition| condition.last_transition_time.0).min(), ready) {
        _ if guest.spec.paused => Reachability::Paused,
        _ if guest.spec.mode == GuestMode::Observe => Reachability::Observed,
        (Some(since), _) => Reachability::Down(since),
        (None, Some(ready)) if ready.status == "True" => {
            Reachability::Up(ready.last_transition_time.0)
        }
        // A guest on which no service has reported yet is not at fault, so its wave keeps waiting for it.
        _ => Reachability::Up(Timestamp::MAX),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_guest_that_is_meant_to_be_observed_is_passed_by() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (mode, ready, managed, reason, expected) in [
            ("Manage", "True", "True", "Managing", Reachability::Up(at(10))),
            ("Manage", "False", "True", "Managing", Reachability::Down(at(10))),
            ("Manage", "True", "False", "OLMIsRunning", Reachability::Down(at(20))),
            ("Manage", "True", "False", "AnotherInstallation", Reachability::Down(at(20))),
            ("Manage", "False", "False", "OLMIsRunning", Reachability::Down(at(10))),
            ("Manage", "Unknown", "Unknown", "Unconfirmed", Reachability::Up(Timestamp::MAX)),
            // The status has not yet followed a change of the mode.
            ("Manage", "True", "False", "Observing", Reachability::Up(at(10))),
            ("Observe", "True", "True", "Managing", Reachability::Observed),
            ("Observe", "False", "False", "Observing", Reachability::Observed),
        ] {
            let guest = json!({
                "metadata": {"name": "canary"},
                "spec": {"kubeconfigSecretRef": {"name": "canary"}, "mode": mode},
                "status": {
                    "observedGeneration": 1,
                    "mode": if managed == "False" { "Observe" } else { "Manage" },
                    "conditions": [
                        {"type": "Ready", "status": ready, "reason": "", "message": "", "lastTransitionTime": at(10)},
                        {"type": "Managed", "status": managed, "reason": reason, "message": "", "lastTransitionTime": at(20)},
                    ],
                },
            });
            assert_eq!(
                reachability(&serde_json::from_value(guest.clone()).unwrap()),
                expected,
                "{guest}"
            );
        }
    }
}
