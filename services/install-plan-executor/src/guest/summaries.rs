//! The outcome of each namespace's last pass.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::Notify;
use towline_proto::v1::Operator;
use towline_subscriptions::summary::Findings;

#[derive(Default)]
pub(crate) struct Summaries {
    pub(crate) namespaces: Mutex<BTreeMap<String, NamespaceSummary>>,
    pub(crate) changed: Notify,
}

#[derive(Default)]
pub(crate) struct NamespaceSummary {
    pub(crate) operators: Vec<Operator>,
    /// How many passes the namespace has had.
    pub(crate) passes: u64,
    pub(crate) findings: Findings,
}

impl Summaries {
    pub(crate) fn record(&self, namespace: &str, operators: Vec<Operator>, findings: Findings) {
        let mut namespaces = self.namespaces.lock();
        let passes = namespaces.remove(namespace).map_or(0, |summary| summary.passes) + 1;
        if !operators.is_empty() {
            namespaces
                .insert(namespace.to_owned(), NamespaceSummary { operators, passes, findings });
        }
        self.changed.notify_one();
    }

    /// Visits the summaries in the order of their namespaces.
    pub(crate) fn for_each(&self, visit: impl FnMut(&NamespaceSummary)) {
        self.namespaces.lock().values().for_each(visit);
    }
}
