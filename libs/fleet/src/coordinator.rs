//! Starts and stops workers as the set of replicas and the list of Guests change.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use towline_controller::Link;
use towline_server::Tasks;

use crate::guests::{Assignment, Guests, Unreleased};
use crate::lease::membership::MemberState;
use crate::share::Share;
use crate::worker::{Context, RESTART_DELAY};

/// Workers start in this order, so that all services begin with the same guests.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum WorkerId {
    Leader,
    Share,
    ManagedCluster(String),
}

/// A worker is started afresh when its configuration changes.
#[derive(Clone, PartialEq)]
enum WorkerConfig {
    Leader,
    Share(Share),
    ManagedCluster(Assignment),
}

pub(crate) struct Coordinator {
    context: Arc<Context>,
    guests: Option<Arc<Guests>>,
    running: HashMap<WorkerId, (WorkerConfig, CancellationToken)>,
    stopping: HashSet<WorkerId>,
    workers: JoinSet<(WorkerId, Option<Unreleased>)>,
    /// The Guests of this share that are between two workers.
    unreleased: HashMap<WorkerId, Unreleased>,
    lease: Option<watch::Receiver<Instant>>,
}

impl Coordinator {
    pub(crate) fn new(context: Arc<Context>, guests: Option<Arc<Guests>>) -> Self {
        let (running, stopping, workers, unreleased) = Default::default();
        Self { context, guests, running, stopping, workers, unreleased, lease: None }
    }

    /// Returns once `stop` has resolved and all work has ended.
    pub(crate) async fn run(
        mut self,
        mut member_state: watch::Receiver<Option<MemberState>>,
        stop: impl Future<Output = ()>,
    ) {
        let guests = self.guests.clone();
        let mut stop = std::pin::pin!(stop);
        loop {
            let now = member_state.borrow_and_update().clone();
            self.adjust(now.as_ref());
            tokio::select! {
                () = &mut stop => break,
                _ = member_state.changed() => {}
                Some(()) = futures::future::OptionFuture::from(guests.as_ref().map(|guests| guests.changed())) => {}
                Some(ended) = self.workers.join_next() => {
                    let others = std::iter::from_fn(|| self.workers.try_join_next());
                    for (worker_id, unreleased) in std::iter::once(ended).chain(others).flatten() {
                        self.stopping.remove(&worker_id);
                        self.unreleased.extend(unreleased.map(|guest| (worker_id, guest)));
                    }
                }
            }
        }
        self.adjust(None);
        while self.workers.join_next().await.is_some() {}
    }

    fn adjust(&mut self, member_state: Option<&MemberState>) {
        let mut wanted =
            member_state.map(|member_state| self.wanted(member_state)).unwrap_or_default();
        let lease = member_state.map(|member_state| member_state.valid_until.clone());
        let same_lease =
            self.lease.as_ref().zip(lease.as_ref()).is_some_and(|(old, new)| old.same_channel(new));
        self.lease = lease;
        self.running.retain(|worker_id, (config, stop)| {
            if same_lease && wanted.get(worker_id) == Some(config) {
                wanted.remove(worker_id);
                return true;
            }
            stop.cancel();
            self.stopping.insert(worker_id.clone());
            false
        });
        let Some(MemberState { view, valid_until, yielded }) = member_state else { return };
        if self.stopping.is_empty() {
            yielded.send_if_modified(|yielded| {
                std::mem::replace(yielded, view.share.others.clone()) != *yielded
            });
        }
        self.release_records(valid_until);
        self.unreleased.retain(|_, guest| view.share.holds(&guest.assignment.id));
        wanted.retain(|worker_id, _| !self.stopping.contains(worker_id));
        for (worker_id, config) in wanted {
            let stop = CancellationToken::new();
            self.running.insert(worker_id.clone(), (config.clone(), stop.clone()));
            let link = self.unreleased.remove(&worker_id).and_then(|guest| guest.link);
            self.start(worker_id, config, link, valid_until.clone(), stop);
        }
    }

    /// Releases the manager records of Guests that were deleted, or set to Observe, while they had no worker.
    /// Each gets a worker that is already told to stop, which then does nothing else.
    fn release_records(&mut self, lease: &watch::Receiver<Instant>) {
        let Some(guests) = &self.guests else { return };
        let gone =
            self.unreleased.extract_if(|_, guest| guests.is_deleted_or_observed(&guest.assignment));
        for (worker_id, Unreleased { assignment, link }) in gone.collect::<Vec<_>>() {
            let (config, stop) =
                (WorkerConfig::ManagedCluster(assignment), CancellationToken::new());
            stop.cancel();
            self.stopping.insert(worker_id.clone());
            self.start(worker_id, config, link, lease.clone(), stop);
        }
    }

    fn start(
        &mut self,
        worker_id: WorkerId,
        config: WorkerConfig,
        earlier_link: Option<Link>,
        lease: watch::Receiver<Instant>,
        stop: CancellationToken,
    ) {
        let (context, guests) = (Arc::clone(&self.context), self.guests.clone());
        self.workers.spawn(async move {
            let work = || async {
                let share = match (&config, &guests) {
                    (WorkerConfig::ManagedCluster(assignment), Some(guests)) => {
                        let link = earlier_link.clone();
                        return guests.run_worker(&context, assignment, link, &lease, &stop).await;
                    }
                    (WorkerConfig::Share(share), _) => Some(share.clone()),
                    _ => None,
                };
                context.run_local(share, lease.clone(), &stop).await;
                None
            };
            // A panic while connecting to one guest must neither end the process nor keep its handover waiting.
            let tasks = Tasks::default();
            loop {
                if let Some(unreleased) = tasks.catch("a worker", work()).await {
                    return (worker_id, unreleased);
                }
                if stop.run_until_cancelled(tokio::time::sleep(RESTART_DELAY)).await.is_none() {
                    return (worker_id, None);
                }
            }
        });
    }

    fn wanted(&self, MemberState { view, .. }: &MemberState) -> BTreeMap<WorkerId, WorkerConfig> {
        let Context { settings, registered, .. } = &*self.context;
        let mut wanted = BTreeMap::new();
        if view.leader && !(settings.fleet && registered.as_leader.is_empty()) {
            wanted.insert(WorkerId::Leader, WorkerConfig::Leader);
        }
        if view.active && settings.fleet {
            if !registered.each_share.is_empty() {
                wanted.insert(WorkerId::Share, WorkerConfig::Share(view.share.clone()));
            }
            let mine = self.guests.iter().flat_map(|guests| guests.assignments(&view.share));
            wanted.extend(mine.map(|guest| {
                (WorkerId::ManagedCluster(guest.id.clone()), WorkerConfig::ManagedCluster(guest))
            }));
        }
        wanted
    }
}
