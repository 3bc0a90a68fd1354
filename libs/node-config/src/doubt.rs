//! The pools whose rollouts cannot be predicted, because their HyperShift does not hash as we do.

use jiff::Timestamp;
use kube::ResourceExt;

use crate::well_known::ROLLOUT_CONFIG;
use crate::{Doubt, Inputs, Resolved};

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
}

impl Inputs {
    pub(crate) fn has_rollout_hash(&self) -> bool {
        self.pool.annotations().contains_key(ROLLOUT_CONFIG)
    }
}
