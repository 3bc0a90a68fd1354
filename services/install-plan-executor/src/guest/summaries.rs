//! The outcome of each namespace's last pass.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use towline_kube_types::olm::{FLEET_REVISION_ANNOTATION, Subscription};
use towline_proto::v1::Operator;
use towline_subscriptions::summary::Findings;

#[derive(Default)]
pub(crate) struct Summaries {
    pub(crate) namespaces: Mutex<BTreeMap<String, NamespaceSummary>>,
    pub(crate) changed: watch::Sender<()>,
}

#[derive(Default)]
pub(crate) struct NamespaceSummary {
    pub(crate) operators: Vec<Operator>,
    /// How many passes the namespace has had.
    pub(crate) passes: u64,
    pub(crate) findings: Findings,
    /// The revision that each Subscription of a FleetSubscription had, by the Subscription's package.
    revisions: BTreeMap<String, String>,
}

impl Summaries {
    pub(crate) fn record(
        &self,
        namespace: &str,
        subscriptions: &[Arc<Subscription>],
        operators: Vec<Operator>,
        findings: Findings,
    ) {
        let revision = |own: &Arc<Subscription>| {
            Some((own.spec.name.clone(), own.annotations().get(FLEET_REVISION_ANNOTATION)?.clone()))
        };
        let revisions = subscriptions.iter().filter_map(revision).collect();
        let mut namespaces = self.namespaces.lock();
        let passes = namespaces.remove(namespace).map_or(0, |summary| summary.passes) + 1;
        if !operators.is_empty() {
            namespaces.insert(
                namespace.to_owned(),
                NamespaceSummary { operators, passes, findings, revisions },
            );
        }
        self.changed.send_replace(());
    }

    /// The operator of a package, and whether its last pass has seen this revision of its Subscription.
    pub(crate) fn operator(
        &self,
        namespace: &str,
        package: &str,
        revision: &str,
    ) -> Option<(Operator, bool)> {
        let namespaces = self.namespaces.lock();
        let summary = namespaces.get(namespace)?;
        let operator = summary.operators.iter().find(|operator| operator.package == package)?;
        Some((
            operator.clone(),
            summary.revisions.get(package).is_some_and(|seen| seen == revision),
        ))
    }

    /// Visits the summaries in the order of their namespaces.
    pub(crate) fn for_each(&self, visit: impl FnMut(&NamespaceSummary)) {
        self.namespaces.lock().values().for_each(visit);
    }
}
