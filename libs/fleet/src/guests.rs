//! Watches the Guests of a fleet, and connects to each as a [`ManagedCluster`](crate::ManagedCluster).

mod assignment;
mod checks;
mod credentials;
pub(crate) mod kubeconfig;
mod olm;
mod route;
mod versions;

use std::collections::HashSet;
use std::future::pending;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kube::ResourceExt;
use tokio::sync::{Notify, OnceCell, Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use towline_controller::{Fence, Informers, Link, PING_INTERVAL, UNTRACKED, Watch};
use towline_kube_types::olm_workload::{CATALOG_OPERATOR, OLM_OPERATOR};
use towline_kube_types::v1alpha1::{self, GuestMode};
use towline_proto::internal::v1::GuestCheck;
use towline_server::{Pace, Tasks, TimedPermit};

pub(crate) use self::assignment::Assignment;
use self::checks::check;
use self::credentials::{Source, Unusable};
use self::olm::OlmWatch;
use crate::manager::candidate::{Candidate, Management, Subject};
use crate::manager::record::Holder;
use crate::reports::Reports;
use crate::share::Share;
use crate::worker::Context;
use crate::{LOCAL, ManagedCluster, ManagedReason, RunOperators, Verdict};

/// Changes within this time are handled together, since each one walks the whole fleet.
const BATCH: Duration = Duration::from_millis(20);
/// The limit on pings to all guests' API servers together, since pings are most of what an idle guest costs.
const PINGS_PER_SECOND: u32 = 20;
/// If a thousand guests started at once, their requests and the renewal of the replica's Lease would time out.
const STARTS_AT_ONCE: usize = 32;
/// After this long, a guest that has not answered no longer counts towards [`STARTS_AT_ONCE`].
const START_LENGTH: Duration = Duration::from_secs(2);

/// What is needed to release the manager record after the work has stopped.
#[derive(Default)]
struct ReleaseState {
    /// The last usable link. It is kept because a Guest's Secret may be deleted before the Guest is.
    link: Option<Link>,
    /// Whether the record has been seen not to name this Guest.
    released: bool,
}

/// A Guest whose worker has ended while the manager record may still name it.
pub(crate) struct Unreleased {
    pub(crate) assignment: Assignment,
    /// The last usable link of any of its workers.
    pub(crate) link: Option<Link>,
}

pub(crate) struct Guests {
    management: Management,
    informers: Arc<Informers>,
    olm: OlmWatch,
    /// It starts with the first Guest that needs it, so that no other needs the right.
    olm_operator: OnceLock<OlmWatch>,
    starts: Arc<Semaphore>,
    pings: Pace,
    tunnels: Pace,
    changed: Arc<Notify>,
    pub(crate) reports: Reports,
}

impl Guests {
    pub(crate) fn start(local: &Link, tasks: &Tasks) -> anyhow::Result<Self> {
        let client = local.client()?;
        let informers = Arc::new(Informers::new(local, client.clone(), LOCAL, tasks.clone()));
        let changed = Arc::new(Notify::new());
        let this = Self {
            management: Management {
                guests: informers.watch(Watch::all()),
                client,
                uid: OnceCell::new(),
            },
            olm: OlmWatch::start(CATALOG_OPERATOR, Arc::clone(&informers), Arc::clone(&changed)),
            olm_operator: OnceLock::new(),
            informers,
            starts: Arc::new(Semaphore::new(STARTS_AT_ONCE)),
            pings: Pace::new(PING_INTERVAL, PINGS_PER_SECOND),
            tunnels: Pace::new(checks::PROBE_INTERVAL, checks::PROBES_PER_SECOND),
            changed: Arc::clone(&changed),
            reports: Reports::default(),
        };
        this.management.guests.on_transition(move |old, new| {
            let version = |guest: &v1alpha1::Guest| (guest.uid(), guest.metadata.generation);
            if old.map(version) != new.map(version) {
                changed.notify_one();
            }
        });
        Ok(this)
    }

    pub(crate) async fn changed(&self) {
        self.changed.notified().await;
        // Dropping this future loses no change, because the coordinator reads the Guests whenever it wakes.
        sleep(BATCH).await;
    }

    /// The Guests of a share that can be worked on.
    pub(crate) fn assignments(&self, share: &Share) -> Vec<Assignment> {
        let mut yielding = HashSet::new();
        let assignment = |guest: Arc<v1alpha1::Guest>| {
            let namespace = guest.namespace().unwrap_or_default();
            let id = format!("{namespace}/{}", guest.name_any());
            if guest.metadata.deletion_timestamp.is_some() || !share.holds(&id) {
                return None;
            }
            let yields = guest.spec.yield_to_olm && !guest.spec.paused;
            yielding.extend(yields.then(|| namespace.clone()));
            let watch = || {
                OlmWatch::start(
                    OLM_OPERATOR,
                    Arc::clone(&self.informers),
                    Arc::clone(&self.changed),
                )
            };
            let run_operators = match guest.spec.run_operators {
                false => RunOperators::No,
                true if yields && self.olm_operator.get_or_init(watch).runs(&namespace)? => {
                    RunOperators::Yielding
                }
                true => RunOperators::Yes,
            };
            Some(Assignment {
                id,
                olm_runs: yields && self.olm.runs(&namespace)?,
                run_operators,
                guest,
            })
        };
        let assignments =
            self.management.guests.list(UNTRACKED).into_iter().filter_map(assignment).collect();
        for watch in [&self.olm].into_iter().chain(self.olm_operator.get()) {
            watch.retain(&yielding);
        }
        assignments
    }

    /// Works on one Guest until `stop`. If the Guest is then deleted or only observed, it releases the manager record.
    /// Otherwise it returns what is needed to do that later. `earlier_link` is what the worker before it returned.
    pub(crate) async fn run_worker(
        &self,
        context: &Context,
        assignment: &Assignment,
        earlier_link: Option<Link>,
        lease: &watch::Receiver<Instant>,
        stop: &CancellationToken,
    ) -> Option<Unreleased> {
        let candidate = Candidate {
            holder: Holder::Fleet {
                namespace: context.settings.lease_namespace().to_owned(),
                guest: assignment.id.clone(),
                guest_uid: assignment.guest.uid().unwrap_or_default(),
            },
            subject: Subject::Operators,
            management: Some(&self.management),
            lease,
            lease_duration: context.settings.lease.duration,
        };
        let mut last = ReleaseState::default();
        if assignment.guest.spec.paused {
            stop.run_until_cancelled(self.keep_link(context, assignment, &mut last.link)).await;
        } else {
            last = self.work(context, assignment, &candidate, stop).await;
        }
        if last.released {
            return None;
        }
        if !self.is_deleted_or_observed(assignment) {
            let link = last.link.or(earlier_link);
            return Some(Unreleased { assignment: assignment.clone(), link });
        }
        // The worker may have ended before it had read the credentials.
        if last.link.is_none() {
            let mut source = Source::new(&self.informers, &assignment.guest);
            if let Ok(Ok(credentials)) = timeout(START_LENGTH, source.read(None)).await {
                last.link = assignment.link(context, &credentials).ok();
            }
        }
        candidate.release(&last.link.or(earlier_link)?).await;
        None
    }

    /// Keeps a paused Guest's `link` up to date without connecting, so that its deletion can release the record.
    async fn keep_link(&self, context: &Context, assignment: &Assignment, link: &mut Option<Link>) {
        let permit =
            TimedPermit::new(Some(Arc::clone(&self.starts).acquire_owned().await), START_LENGTH);
        let mut source = Source::new(&self.informers, &assignment.guest);
        let mut credentials = source.read(None).await;
        drop(permit);
        loop {
            let usable =
                credentials.as_ref().ok().and_then(|read| assignment.link(context, read).ok());
            *link = usable.or(link.take());
            credentials = source.until_other_than(&credentials).await;
        }
    }

    /// Works on one Guest until `stop`. It starts afresh whenever the credentials change, and whenever
    /// another manager comes or goes.
    async fn work(
        &self,
        context: &Context,
        assignment: &Assignment,
        candidate: &Candidate<'_>,
        stop: &CancellationToken,
    ) -> ReleaseState {
        let (pings, mut supervisor) = (self.pings.join(), assignment.supervisor(context));
        let (budget, degradations) =
            (Arc::new(supervisor.budget.clone()), supervisor.degradations.clone());
        let _registration = context.budgets.register(&assignment.id, &budget);
        let acquired = stop.run_until_cancelled(Arc::clone(&self.starts).acquire_owned()).await;
        let mut permit = Some(TimedPermit::new(acquired, START_LENGTH));
        let mut source = Source::new(&self.informers, &assignment.guest);
        let mut next = stop.run_until_cancelled(source.read(None)).await;
        let fixed = assignment.fixed_verdict();
        let (claims, observes) =
            (fixed.is_none(), assignment.guest.spec.mode == GuestMode::Observe);
        let (mut verdict, mut last) =
            (fixed.unwrap_or_else(Verdict::unconfirmed), ReleaseState::default());
        let generation = assignment.guest.metadata.generation.unwrap_or_default();
        while let Some(credentials) = next {
            let mut changed = pin!(stop.run_until_cancelled(source.until_other_than(&credentials)));
            next = loop {
                let (facts, permit) =
                    (self.reports.open(&assignment.id, generation), permit.take());
                let fence = Fence::unconfirmed(candidate.lease.clone(), verdict.only_observes());
                let connect = |credentials| {
                    let facts = Arc::clone(&facts);
                    assignment.connect(
                        context,
                        credentials,
                        fence,
                        facts,
                        &supervisor,
                        pings.interval(),
                    )
                };
                let guest = credentials.as_ref().map_err(Unusable::clone).and_then(connect);
                let guest = match guest {
                    Ok(guest) => Arc::new(guest),
                    Err(Unusable { reason, message }) => {
                        drop(permit);
                        let reason: &str = reason.into();
                        tracing::warn!(
                            guest = assignment.id,
                            reason,
                            error = message,
                            "a Guest cannot be used"
                        );
                        facts.update(|facts| facts.setup = Some(check(Err((reason, message)))));
                        break changed.await;
                    }
                };
                last = ReleaseState { link: Some(guest.link.clone()), released: false };
                report(&guest, &verdict);
                let next_verdict = candidate.follow(&guest, |verdict| report(&guest, verdict));
                // The mode may have been set while no replica held the Guest.
                let release = async {
                    candidate.release_leftover(&guest).await;
                    last.released = true;
                    pending().await
                };
                let probes = assignment.is_proxied() && context.probes_tunnels;
                let until = async {
                    tokio::select! {
                        next = &mut changed => ControlFlow::Break(next),
                        verdict = next_verdict, if claims => ControlFlow::Continue(verdict),
                        () = release, if observes => ControlFlow::Break(None),
                        () = checks::first_answer(&guest, permit) => ControlFlow::Break(None),
                        () = checks::degradations(&degradations, &facts) => ControlFlow::Break(None),
                        () = checks::api_server(&guest) => ControlFlow::Break(None),
                        () = checks::tunnel(&guest, &self.tunnels), if probes => ControlFlow::Break(None),
                    }
                };
                let work = &context.registered.each_guest;
                let pause = match supervisor.serve(&guest, work, Box::pin(until)).await {
                    Ok(ControlFlow::Continue(next_verdict)) => {
                        verdict = next_verdict;
                        continue;
                    }
                    Ok(ControlFlow::Break(next)) => break next,
                    Err(pause) => pause,
                };
                drop(guest);
                // Nothing is known of the guest meanwhile, so its counts and checks are withdrawn.
                let facts = self.reports.open(&assignment.id, generation);
                tokio::select! {
                    next = &mut changed => break next,
                    () = checks::degradations(&degradations, &facts) => {}
                    () = sleep(pause) => {}
                }
            };
            // Other credentials may lead to another cluster.
            if claims {
                verdict = Verdict::unconfirmed();
            }
        }
        last
    }

    /// Whether the Guest has been deleted or set to Observe. A restart or a move to another replica is neither.
    pub(crate) fn is_deleted_or_observed(
        &self,
        Assignment { guest: before, .. }: &Assignment,
    ) -> bool {
        let namespace = before.namespace().unwrap_or_default();
        let now = self.management.guests.get(UNTRACKED, &namespace, &before.name_any());
        now.is_none_or(|now| {
            now.uid() != before.uid()
                || now.metadata.deletion_timestamp.is_some()
                || now.spec.mode == GuestMode::Observe && !now.spec.paused
        })
    }
}

fn report(guest: &ManagedCluster, Verdict { reason, message }: &Verdict) {
    let setup = GuestCheck {
        ok: *reason != ManagedReason::RecordNotWritten,
        reason: reason.as_str().to_owned(),
        message: message.clone(),
    };
    guest.report(|facts| facts.setup = Some(setup));
}
