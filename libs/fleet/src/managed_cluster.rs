use std::sync::Arc;

use kube::Resource;
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_budget::{Budget, Degradations};
use towline_controller::{Controller, Gate, Informers, Link, Store, Target, Watch};
use towline_kube_types::v1alpha1::{ClusterOperatorSpec, Guest};
use towline_proto::internal::v1::GuestFacts;
use towline_proxy_dialer::Dialer;

use crate::audit::Audit;
use crate::reports::GuestReport;
use crate::share::Share;

/// Whether Towline does the job of olm-operator in a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunOperators {
    /// It was not asked to.
    No,
    /// It does, unless an olm-operator runs in the cluster.
    Yes,
    /// It was asked to, but an olm-operator runs in the Guest's namespace.
    Yielding,
}

/// A cluster, for as long as this replica holds it with the same settings and credentials.
pub struct ManagedCluster {
    /// The cluster's id, which is part of every RPC, reconcile key and cache key.
    pub id: String,
    /// In a fleet, its Guest as it was when the work began.
    pub object: Option<Arc<Guest>>,
    /// Its API server. Writes fail if the guest is only observed, or is no longer held.
    pub client: kube::Client,
    /// Dials the addresses of catalogs.
    pub dialer: Dialer,
    /// Dials image registries, their token realms and their redirects.
    pub registry_dialer: Dialer,
    /// The namespace whose catalogs every namespace can see.
    pub global_catalog_namespace: String,
    /// The ClusterOperator to keep in it.
    pub cluster_operator: Option<ClusterOperatorSpec>,
    /// Whether its CSVs are to be run.
    pub run_operators: RunOperators,
    /// Starts its watches, all of which end when this replica lets the cluster go.
    pub informers: Informers,
    /// Records the writes that callers ask for.
    pub audit: Audit,
    /// Why this replica does not do all of its work on the cluster, if it does not.
    pub degradations: Degradations,
    pub(crate) link: Link,
    pub(crate) gate: Gate,
    pub(crate) share: Option<Share>,
    pub(crate) facts: Arc<GuestReport>,
}

impl ManagedCluster {
    /// Whether Towline only reports on it, and writes nothing: not even a dry run or a token request.
    pub fn observing(&self) -> bool {
        self.link.fence.as_ref().is_some_and(|fence| fence.observing)
    }

    /// Under [`Host::each_share`](crate::Host::each_share), whether `key` is this replica's. The
    /// answer never changes: when shares move, the work is started afresh.
    pub fn holds(&self, key: &str) -> bool {
        self.share.as_ref().is_none_or(|share| share.holds(key))
    }

    /// What the cluster may use of this replica.
    pub fn budget(&self) -> &Budget {
        &self.informers.tasks.budget
    }

    /// Waits until this replica's Lease has lapsed, so that another may hold the cluster by now.
    pub async fn lease_lapsed(&self) {
        match &self.link.fence {
            Some(fence) => fence.lapsed().await,
            None => std::future::pending().await,
        }
    }

    /// Starts a cache.
    pub fn watch<
        K: Resource<DynamicType: Send + Sync> + Serialize + DeserializeOwned + Send + Sync + 'static,
    >(
        &self,
        watch: Watch<K>,
    ) -> Store<K> {
        self.informers.watch(watch)
    }

    /// Runs a controller under the gate, until this future is dropped.
    pub async fn run(&self, controller: Arc<impl Controller>) {
        let target =
            Target { guest: self.id.clone(), api_requests: Arc::clone(&self.link.requests) };
        self.gate.run(target, controller).await;
    }

    /// A client with a connection of its own, whose only credential is `token`.
    pub fn scoped_client(&self, token: &str) -> anyhow::Result<kube::Client> {
        self.link.with_token(token).client()
    }

    /// Edits the facts from which the gate writes the Guest's status. Only changes are sent.
    pub fn report(&self, edit: impl FnOnce(&mut GuestFacts)) {
        self.facts.update(edit);
    }
}
