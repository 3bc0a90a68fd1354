//! One guest's UpgradePolicies, and what the gate has said of its upgrades.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use towline_proto::internal::v1::UpgradeClearance;
use towline_subscriptions::rules::Rules;

type Listener = Box<dyn Fn(&str) + Send + Sync>;

/// What the gate has said.
#[derive(Default)]
pub(crate) struct Answers {
    /// It cannot be reached.
    pub(crate) down: bool,
    /// By namespace, then by the CSV that the upgrade installs.
    pub(crate) clearances: HashMap<String, HashMap<String, UpgradeClearance>>,
    /// Differs after each change that concerns a namespace.
    pub(crate) epochs: HashMap<String, u64>,
}

/// One guest's policies, and the gate's answers for it.
#[derive(Default)]
pub(crate) struct PolicyState {
    pub(crate) rules: watch::Sender<Option<Arc<Rules>>>,
    pub(crate) answers: watch::Sender<Answers>,
    listeners: Mutex<Vec<Listener>>,
}

impl PolicyState {
    pub(crate) async fn ready(&self) {
        let _ = self.rules.subscribe().wait_for(Option::is_some).await;
    }

    pub(crate) fn rules(&self) -> Arc<Rules> {
        self.rules.borrow().clone().unwrap_or_default()
    }

    /// An input for the fingerprints of a namespace's plans.
    pub(crate) fn epoch(&self, namespace: &str) -> Option<u64> {
        self.answers.borrow().epochs.get(namespace).copied()
    }

    /// Calls `listener` with each namespace whose rules or answers have changed.
    pub(crate) fn on_change(&self, listener: impl Fn(&str) + Send + Sync + 'static) {
        self.listeners.lock().push(Box::new(listener));
    }

    pub(crate) fn tell<'a>(&self, namespaces: impl IntoIterator<Item = &'a String>) {
        let listeners = self.listeners.lock();
        for namespace in namespaces {
            listeners.iter().for_each(|listener| listener(namespace));
        }
    }
}
