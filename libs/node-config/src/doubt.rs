//! The pools whose rollouts cannot be predicted, because their HyperShift does not hash as we do.

use jiff::Timestamp;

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
