//! Starts and stops workers as the set of replicas and the list of Guests change.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use towline_server::Tasks;

use crate::guests::{Assignment, Guests};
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
    /// A worker gives its Guest back if it has left the manager record to the next one.
    workers: JoinSet<(WorkerId, Option<Assignment>)>,
    lease: Option<watch::Receiver<Instant>>,
}

impl Coordinator {
    pub(crate) fn new(context: Arc<Context>, guests: Option<Arc<Guests>>) -> Self {
        let (running, stopping, workers) = Default::default();
        Self { context, guests, running, stopping, workers, lease: None }
    }

    /// Returns once `stop` has resolved and all work has ended.
    pub(crate) async fn run(
        mut self,
        mut member_state: watch::Receiver<Option<MemberState>>,
        stop: impl Future<Output = ()>,
    ) {
        let guests = self.guests.clone();
        let (mut stop, mut handed_on) = (std::pin::pin!(stop), Vec::new());
        loop {
            let now = member_state.borrow_and_update().clone();
            self.adjust(now.as_ref(), std::mem::take(&mut handed_on));
            tokio::select! {
                () = &mut stop => break,
                _ = member_state.changed() => {}
                Some(()) = futures::future::OptionFuture::from(guests.as_ref().map(|guests| guests.changed())) => {}
                Some(ended) = self.workers.join_next() => {
                    let others = std::iter::from_fn(|| self.workers.try_join_next());
                    for (worker_id, assignment) in std::iter::once(ended).chain(others).flatten() {
                        handed_on.extend(assignment);
                        self.stopping.remove(&worker_id);
                    }
                }
            }
        }
        self.adjust(None, Vec::new());
        while self.workers.join_next().await.is_some() {}
    }

    fn adjust(&mut self, member_state: Option<&MemberState>, handed_on: Vec<Assignment>) {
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
        wanted.retain(|worker_id, _| !self.stopping.contains(worker_id));
        for (worker_id, config) in wanted {
            let stop = CancellationToken::new();
            self.running.insert(worker_id.clone(), (config.clone(), stop.clone()));
            self.start(worker_id, config, valid_until.clone(), stop);
        }
        // A Guest that goes between the end of one worker and the start of the next has neither to release its record.
        for assignment in handed_on {
            let worker_id = WorkerId::ManagedCluster(assignment.id.clone());
            let is_gone = self
                .guests
                .as_ref()
                .is_some_and(|guests| guests.is_deleted_or_observed(&assignment));
            if is_gone && !self.running.contains_key(&worker_id) {
                let stop = CancellationToken::new();
                stop.cancel();
                self.stopping.insert(worker_id.clone());
                self.start(
                    worker_id,
                    WorkerConfig::ManagedCluster(assignment),
                    valid_until.clone(),
                    stop,
                );
            }
        }
    }

    fn start(
        &mut self,
        worker_id: WorkerId,
        config: WorkerConfig,
        lease: watch::Receiver<Instant>,
        stop: CancellationToken,
    ) {
        let (context, guests) = (Arc::clone(&self.context), self.guests.clone());
        self.workers.spawn(async move {
            let work = || async {
                let share = match (&config, &guests) {
                    (WorkerConfig::ManagedCluster(assignment), Some(guests)) => {
                        let hands_on = guests.run_worker(&context, assignment, &lease, &stop).await;
                        return hands_on.then(|| assignment.clone());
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
                if let Some(handed_on) = tasks.catch("a worker", work()).await {
                    return (worker_id, handed_on);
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
