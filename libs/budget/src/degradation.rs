//! The reasons for which a guest or a replica does not do all of its work at present.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::watch;

/// One such reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Degradation {
    /// A stable name in CamelCase, for conditions and metrics.
    pub reason: String,
    /// The cause, and what to do about it.
    pub message: String,
}

/// The degradations of one guest or of one replica, in the order in which they began. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Degradations(watch::Sender<BTreeMap<u64, Degradation>>);

/// Keeps a degradation in force until it is dropped.
#[derive(Debug)]
#[must_use]
pub struct Raised {
    all: Degradations,
    id: u64,
}

impl Degradations {
    /// Adds a degradation.
    pub fn raise(&self, degradation: Degradation) -> Raised {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        self.0.send_modify(|all| _ = all.insert(id, degradation));
        Raised { all: self.clone(), id }
    }

    /// The one that has lasted longest.
    pub fn first(&self) -> Option<Degradation> {
        self.0.borrow().values().next().cloned()
    }

    /// Calls `show` with [`Self::first`], now and whenever its reason changes. It never ends.
    pub async fn follow(&self, mut show: impl FnMut(Option<Degradation>)) {
        let mut changes = self.0.subscribe();
        loop {
            let first = self.first();
            let reason = first.as_ref().map(|first| first.reason.clone());
            show(first);
            let _ = changes
                .wait_for(|all| all.values().next().map(|first| &first.reason) != reason.as_ref())
                .await;
        }
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        self.all.0.send_modify(|all| _ = all.remove(&self.id));
    }
}
