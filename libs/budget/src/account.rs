//! One guest's limits, and what it has used of them.

use std::sync::Arc;
use std::time::Instant;

use bytesize::ByteSize;
use parking_lot::Mutex;
use towline_weak_map::WeakMap;

use crate::charge::Kind;
use crate::replica::Amounts;
use crate::turn::Queue;
use crate::{Degradation, Degradations, Exceeded, Replica, Resource, Settings, Share};

/// The last quarter of a replica's total is kept for guests that use at most one part in this many of it.
const SMALL_GUEST: u64 = 32;
/// The same for the growth of a cache, whose refusal stops all work on the guest.
const SMALL_CACHES: u64 = 8;
/// Resolutions at once in a cluster that has a replica to itself.
const SOLE_CONCURRENCY: usize = 32;

/// One guest's budget. Clones share it, and the default has no limits.
#[derive(Clone, Debug, Default)]
pub struct Budget(pub(crate) Option<Arc<Account>>);

#[derive(Debug)]
pub(crate) struct Account {
    pub(crate) replica: Arc<Replica>,
    /// Whether the cluster has the replica to itself, so that only the replica's totals apply.
    pub(crate) is_sole: bool,
    limits: [u64; 3],
    pub(crate) used: Amounts,
    /// The part of `used` that no other guest had brought in before.
    pub(crate) own: Amounts,
    pub(crate) shares: WeakMap<(Kind, String), Share>,
    pub(crate) degradations: Degradations,
    /// When the processor time that it has used will have been earned.
    pub(crate) earned_at: Mutex<Instant>,
    pub(crate) queue: Queue,
}

impl Budget {
    /// The budget of a guest in a fleet. What it is refused is added to `degradations`.
    pub fn of_guest(
        replica: &Arc<Replica>,
        settings: &Settings,
        degradations: Degradations,
    ) -> Self {
        let limits =
            [settings.memory.as_u64(), settings.disk.as_u64(), settings.streams.get().into()];
        Self::new(replica, Some(limits), settings.concurrency.get() as usize, degradations)
    }

    /// The budget of a cluster that has the replica to itself.
    pub fn of_sole_cluster(replica: &Arc<Replica>, degradations: Degradations) -> Self {
        Self::new(replica, None, SOLE_CONCURRENCY, degradations)
    }

    fn new(
        replica: &Arc<Replica>,
        limits: Option<[u64; 3]>,
        concurrency: usize,
        degradations: Degradations,
    ) -> Self {
        Self(Some(Arc::new(Account {
            replica: Arc::clone(replica),
            is_sole: limits.is_none(),
            limits: limits.unwrap_or(replica.limits),
            used: Amounts::default(),
            own: Amounts::default(),
            shares: WeakMap::default(),
            degradations,
            earned_at: Mutex::new(Instant::now()),
            queue: Queue::new(concurrency),
        })))
    }

    /// The name of each thing that it limits, and the amount in use.
    pub fn usage(&self) -> [(&'static str, u64); 3] {
        let used = |kind| self.0.as_ref().map_or(0, |account| account.used.get(kind));
        [Kind::Memory, Kind::Disk, Kind::Streams].map(|kind| (kind.name(), used(kind)))
    }
}

impl Account {
    /// Checks the amounts, to which a charge for `resource` has just been added. `is_own` is that of the charge.
    pub(crate) fn check(&self, resource: Resource, is_own: bool) -> Result<(), Exceeded> {
        let kind = resource.kind();
        let (limit, total) = (self.limits[kind as usize], self.replica.limits[kind as usize]);
        // A refused catalog harms less than a cache that cannot grow, so the last eighth is kept for the caches.
        let room =
            |limit: u64| if resource == Resource::Content { limit - limit / 8 } else { limit };
        let parts = if resource == Resource::Caches { SMALL_CACHES } else { SMALL_GUEST };
        let is_small = self.is_sole || self.own.get(kind) <= total / parts;
        let replica_room = room(if is_small { total } else { total - total / 4 });
        let is_over = self.used.get(kind) > room(limit);
        let (name, what) = (kind.name(), resource.what());
        let size = |amount| match kind {
            Kind::Streams => format!("{amount}"),
            Kind::Memory | Kind::Disk => ByteSize::b(amount).to_string(),
        };
        let (reason, message) = if is_over && !self.is_sole {
            let mend = format!("remove some, or raise spec.budget.{name} of the Guest");
            (
                kind.reason(),
                format!(
                    "the guest's {what} do not fit its budget of {} for {name}; {mend}",
                    size(limit)
                ),
            )
        } else if is_over || is_own && self.replica.used.get(kind) > replica_room {
            let or = if kind == Kind::Memory { ", or its container's limit on memory" } else { "" };
            let mend = format!("raise the setting budget.replica_{name}{or}");
            (
                "ReplicaBudgetExceeded",
                format!(
                    "the {what} do not fit the replica's total of {} for {name}; {mend}",
                    size(total)
                ),
            )
        } else {
            return Ok(());
        };
        Err(Exceeded(Degradation { reason: reason.to_owned(), message }))
    }
}
