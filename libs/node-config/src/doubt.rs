//! The pools whose rollouts cannot be predicted, because their HyperShift does not hash as we do.

use jiff::Timestamp;
use kube::ResourceExt;

use crate::inputs::ROLLOUT_CONFIG;
use crate::{Inputs, Name, Resolved};

/// Why no prediction for a pool can be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    /// The annotation cannot tell which hash applies: HyperShift took the feature out once, and left it on pools.
    #[error(
        "the pool has the annotation {ROLLOUT_CONFIG}, so its HyperShift may roll machines by a hash that Towline \
         does not compute, and no rollout can be predicted"
    )]
    RolloutHash,
    /// HyperShift is done with the pool, and the hash of this Secret is one that our formula has never given.
    #[error(
        "the hash in the name of Secret {0} cannot be reproduced, although the pool is settled: this HyperShift \
         hashes differently, so predictions for this pool cannot be trusted; upgrade Towline"
    )]
    ForeignHash(Name),
}

impl Doubt {
    /// `verified` is the last live hash of this pool that was reproduced, as its NodeConfig records it.
    pub fn of(
        inputs: &Inputs,
        resolved: &Resolved,
        verified: Option<&str>,
        now: Timestamp,
    ) -> Option<Self> {
        if inputs.has_rollout_hash() {
            return Some(Self::RolloutHash);
        }
        let live = resolved
            .live
            .as_ref()
            .filter(|live| !live.reproduced && verified != Some(&live.hash))?;
        (inputs.settled() && inputs.paused_until(now).is_none())
            .then(|| Self::ForeignHash(live.secret.clone()))
    }

    /// A stable name for conditions and metrics.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::RolloutHash => "UnknownRolloutHash",
            Self::ForeignHash(_) => "UnsupportedOperator",
        }
    }
}

impl Inputs {
    pub(crate) fn has_rollout_hash(&self) -> bool {
        self.pool.annotations().contains_key(ROLLOUT_CONFIG)
    }
}
