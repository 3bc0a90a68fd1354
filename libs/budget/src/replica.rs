//! What all the guests of a replica share.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use towline_weak_map::WeakMap;

use crate::Settings;
use crate::charge::Kind;

/// An amount of each [`Kind`].
#[derive(Debug, Default)]
pub(crate) struct Amounts([AtomicU64; 3]);

impl Amounts {
    pub(crate) fn get(&self, kind: Kind) -> u64 {
        self.0[kind as usize].load(Ordering::Relaxed)
    }

    pub(crate) fn add(&self, kind: Kind, amount: u64) {
        self.0[kind as usize].fetch_add(amount, Ordering::Relaxed);
    }

    pub(crate) fn subtract(&self, kind: Kind, amount: u64) {
        self.0[kind as usize].fetch_sub(amount, Ordering::Relaxed);
    }
}

/// The totals of a process.
#[derive(Debug)]
pub struct Replica {
    pub(crate) limits: [u64; 3],
    pub(crate) used: Amounts,
    pub(crate) shared: WeakMap<(Kind, String), SharedAmount>,
    /// The turns at blocking work, for ordinary guests and for those at the lowest priority.
    pub(crate) turns: [Semaphore; 2],
    /// The runtime of ordinary priority.
    pub(crate) runtime: Handle,
}

impl Replica {
    /// Call it on the runtime of the process.
    pub fn new(settings: &Settings) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get).max(2);
        Arc::new(Self {
            limits: [settings.replica_memory(), settings.replica_disk.as_u64(), u64::MAX],
            used: Amounts::default(),
            shared: WeakMap::default(),
            turns: [cores; 2].map(Semaphore::new),
            runtime: Handle::current(),
        })
    }

    /// The name, the amount in use and the limit of its memory and of its disk space.
    pub fn usage(&self) -> [(&'static str, u64, u64); 2] {
        [Kind::Memory, Kind::Disk]
            .map(|kind| (kind.name(), self.used.get(kind), self.limits[kind as usize]))
    }
}

/// What content that guests share takes of the replica's total, for as long as one of them has it.
#[derive(Debug)]
pub(crate) struct SharedAmount(Arc<Replica>, Kind, u64);

impl SharedAmount {
    pub(crate) fn new(replica: &Arc<Replica>, kind: Kind, amount: u64) -> Self {
        replica.used.add(kind, amount);
        Self(Arc::clone(replica), kind, amount)
    }
}

impl Drop for SharedAmount {
    fn drop(&mut self) {
        self.0.used.subtract(self.1, self.2);
    }
}
