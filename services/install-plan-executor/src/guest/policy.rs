//! One guest's UpgradePolicies, and what the gate has said of its upgrades.

use std::collections::HashMap;
use std::sync::Arc;

use towline_controller::{Reads, Tracked};
use towline_proto::internal::v1::UpgradeClearance;
use towline_subscriptions::rules::Rules;

/// What the gate has said.
#[derive(Default)]
pub(crate) struct Answers {
    /// The gate cannot be reached.
    pub(crate) down: bool,
    /// By namespace, then by the CSV that the upgrade installs.
    pub(crate) clearances: HashMap<String, HashMap<String, UpgradeClearance>>,
    /// The package and version of each upgrade that has failed here, and that a policy wants rolled back.
    pub(crate) failed: Vec<(String, String)>,
}

#[derive(Default)]
pub(crate) struct PolicyState {
    /// `None` until the management cluster has been read.
    pub(crate) rules: Tracked<Option<Arc<Rules>>>,
    pub(crate) answers: Tracked<Answers>,
}

impl PolicyState {
    pub(crate) async fn ready(&self) {
        let _ = self.rules.watch_untracked().wait_for(Option::is_some).await;
    }

    pub(crate) fn rules(&self, read: &Reads) -> Arc<Rules> {
        self.rules.pick(read, Clone::clone).unwrap_or_default()
    }
}
