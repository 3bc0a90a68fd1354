//! Takes memory, disk space and streams out of a budget.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::replica::{Amounts, SharedAmount};
use crate::{Budget, Degradation, Raised};

/// A reconcile that has failed is tried again within a minute.
const LONGEST_RETRY: Duration = Duration::from_secs(75);

/// What a charge is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// Bytes of memory for the objects of watches.
    Caches,
    /// Bytes of memory for catalogs and bundles.
    Content,
    /// Bytes on disk.
    Disk,
    /// Watches, and connections to catalog servers.
    Streams,
}

/// What has a limit of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Memory,
    Disk,
    Streams,
}

impl Resource {
    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::Caches | Self::Content => Kind::Memory,
            Self::Disk => Kind::Disk,
            Self::Streams => Kind::Streams,
        }
    }

    pub(crate) fn what(self) -> &'static str {
        match self {
            Self::Caches => "objects",
            Self::Content | Self::Disk => "catalogs and bundles",
            Self::Streams => "watches and catalog servers",
        }
    }
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        ["memory", "disk", "streams"][self as usize]
    }

    pub(crate) fn reason(self) -> &'static str {
        ["MemoryBudgetExceeded", "DiskBudgetExceeded", "StreamBudgetExceeded"][self as usize]
    }
}

/// A charge that was refused. Its message names the budget and the mend.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Exceeded(pub Degradation);

/// An amount that is in use until this is dropped.
#[derive(Debug)]
pub struct Charge {
    budget: Budget,
    resource: Resource,
    amount: u64,
    /// False for content that another guest has brought in.
    is_own: bool,
    /// False once a [`SharedAmount`] counts it for the replica.
    counts_for_replica: bool,
}

/// One guest's use of content that others may have too. It lasts until it is dropped.
#[derive(Debug)]
pub struct Share {
    _guest: Charge,
    _replica: Option<Arc<SharedAmount>>,
}

impl Budget {
    /// A charge of nothing so far.
    pub fn open(&self, resource: Resource) -> Charge {
        Charge { budget: self.clone(), resource, amount: 0, is_own: true, counts_for_replica: true }
    }

    /// Charges for the content that `key` names, unless this guest has it already.
    pub fn share(
        &self,
        resource: Resource,
        key: &str,
        amount: u64,
    ) -> Result<Arc<Share>, Exceeded> {
        let (mut charge, kind) = (self.open(resource), resource.kind());
        let Some(account) = &self.0 else {
            return Ok(Arc::new(Share { _guest: charge, _replica: None }));
        };
        let (key, replica) = ((kind, key.to_owned()), &account.replica);
        if let Some(share) = account.shares.get(&key) {
            return Ok(share);
        }
        let known = replica.shared.get(&key);
        (charge.is_own, charge.counts_for_replica) = (known.is_none(), known.is_none());
        charge.grow(amount)?;
        let shared = replica
            .shared
            .get_or_insert_with(key.clone(), || SharedAmount::new(replica, kind, amount));
        if std::mem::take(&mut charge.counts_for_replica) {
            replica.used.subtract(kind, amount);
        }
        Ok(account
            .shares
            .get_or_insert_with(key, || Share { _guest: charge, _replica: Some(shared) }))
    }

    /// Shows a refusal in the guest's status, until the result is dropped.
    pub fn raise(&self, Exceeded(degradation): &Exceeded) -> Option<Raised> {
        Some(self.0.as_ref()?.degradations.raise(degradation.clone()))
    }

    /// Shows a refusal until whatever was refused has been tried again, if it is still wanted.
    pub fn raise_briefly(&self, refusal: &Exceeded) {
        let raised = self.raise(refusal);
        tokio::spawn(async move {
            tokio::time::sleep(LONGEST_RETRY).await;
            drop(raised);
        });
    }
}

impl Charge {
    /// Adds to the amount, unless that would pass a limit.
    pub fn grow(&mut self, more: u64) -> Result<(), Exceeded> {
        self.force(more);
        let Some(account) = self.budget.0.as_ref().filter(|_| more > 0) else { return Ok(()) };
        account.check(self.resource, self.is_own).inspect_err(|_| self.shrink(more))
    }

    /// Adds to the amount even if that passes a limit, for what cannot be done without.
    pub fn force(&mut self, more: u64) {
        self.amount += more;
        self.each_count(|amounts, kind| amounts.add(kind, more));
    }

    /// Gives back a part of the amount.
    pub fn shrink(&mut self, less: u64) {
        let less = less.min(self.amount);
        self.amount -= less;
        self.each_count(|amounts, kind| amounts.subtract(kind, less));
    }

    /// Grows or shrinks to `amount`.
    pub fn resize(&mut self, amount: u64) -> Result<(), Exceeded> {
        self.shrink(self.amount.saturating_sub(amount));
        self.grow(amount - self.amount)
    }

    fn each_count(&self, change: impl Fn(&Amounts, Kind)) {
        let Some(account) = &self.budget.0 else { return };
        let counts = [
            (&account.used, true),
            (&account.own, self.is_own),
            (&account.replica.used, self.counts_for_replica),
        ];
        for (amounts, _) in counts.into_iter().filter(|(_, counts)| *counts) {
            change(amounts, self.resource.kind());
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink(self.amount);
    }
}

/// Charges what one load of a catalog or a bundle takes while it is under way, from any thread. Clones share it, and the
/// default has no limits.
#[derive(Clone, Debug)]
pub struct Meter(Arc<Mutex<Metered>>);

#[derive(Debug)]
struct Metered {
    memory: Charge,
    disk: Charge,
    refusal: Option<Exceeded>,
}

impl Default for Meter {
    fn default() -> Self {
        Self::new(&Budget::default())
    }
}

impl Meter {
    /// Nothing is charged yet.
    pub fn new(budget: &Budget) -> Self {
        let [memory, disk] =
            [Resource::Content, Resource::Disk].map(|resource| budget.open(resource));
        Self(Arc::new(Mutex::new(Metered { memory, disk, refusal: None })))
    }

    /// Charges more memory.
    pub fn memory(&self, bytes: usize) -> Result<(), Exceeded> {
        let Metered { memory, refusal, .. } = &mut *self.0.lock();
        memory.grow(bytes as u64).inspect_err(|error| *refusal = Some(error.clone()))
    }

    /// Gives memory back.
    pub fn release_memory(&self, bytes: usize) {
        self.0.lock().memory.shrink(bytes as u64);
    }

    /// Charges more disk space.
    pub fn disk(&self, bytes: u64) -> Result<(), Exceeded> {
        let Metered { disk, refusal, .. } = &mut *self.0.lock();
        disk.grow(bytes).inspect_err(|error| *refusal = Some(error.clone()))
    }

    /// Whether its guest shares the replica with others, and so should keep to the one thread of its [`Turn`](crate::Turn).
    pub fn has_neighbours(&self) -> bool {
        self.0.lock().memory.budget.shared_account().is_some()
    }

    /// The last charge that it has refused.
    pub fn refusal(&self) -> Option<Exceeded> {
        self.0.lock().refusal.clone()
    }

    /// Gives everything back, since the load has ended. What it has made may still hold a clone.
    pub fn finish(&self) {
        let Metered { memory, disk, .. } = &mut *self.0.lock();
        memory.shrink(u64::MAX);
        disk.shrink(u64::MAX);
    }
}
