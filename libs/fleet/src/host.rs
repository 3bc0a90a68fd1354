use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tonic::server::NamedService;
use towline_controller::{Informers, Link};
use towline_server::server::Services;
use towline_server::settings::Common;
use towline_server::{Channel, Connections, ServiceName, Tasks};

use crate::lease::member::Member;
use crate::lease::membership::Membership;
use crate::lease::view::locate;
use crate::{LOCAL, ManagedCluster};

pub(crate) type Work = Arc<dyn Fn(Arc<ManagedCluster>) -> BoxFuture<'static, ()> + Send + Sync>;

/// The work that the services of a process have registered.
#[derive(Default)]
pub(crate) struct RegisteredWork {
    pub(crate) each_guest: Vec<Work>,
    pub(crate) each_share: Vec<Work>,
    pub(crate) as_leader: Vec<Work>,
}

/// Where a service registers its routes and its work, once, at the start of the process.
///
/// Work is a future that should never end. It is dropped when this replica stops working on the cluster, and is made
/// again when the cluster returns to it or the credentials change. Without `--fleet`, all three kinds of work run on
/// the one cluster, in the replica that leads. That cluster is only [observed](ManagedCluster::observing) while another
/// installation manages it.
pub struct Host {
    /// The settings that all services share.
    pub settings: Common,
    /// The other services.
    pub peers: Peers,
    /// The tasks that last as long as the process. If one fails, the process exits so that it is restarted.
    pub tasks: Tasks,
    /// Starts watches that last as long as the process, on the cluster of its kubeconfig. No Lease guards its client.
    pub informers: Arc<Informers>,
    /// The address at which this replica serves the guests' PackageManifests. Its Lease tells the gate.
    pub packages_address: watch::Sender<Option<IpAddr>>,
    pub(crate) before_drain: Vec<BoxFuture<'static, ()>>,
    /// The replica is not ready until this is empty.
    pub(crate) starting: TaskTracker,
    pub(crate) services: Services,
    pub(crate) registered: RegisteredWork,
}

impl Host {
    /// Nothing is registered yet. `local` leads to the cluster of the process's kubeconfig.
    pub(crate) fn new(
        settings: Common,
        peers: Peers,
        tasks: Tasks,
        local: &Link,
        membership: &Membership,
    ) -> anyhow::Result<Self> {
        let (before_drain, services, registered) = Default::default();
        let informers = Arc::new(Informers::new(local, local.client()?, LOCAL, tasks.clone()));
        let packages_address = membership.packages_address.clone();
        Ok(Self {
            settings,
            peers,
            tasks,
            informers,
            packages_address,
            before_drain,
            starting: TaskTracker::new(),
            services,
            registered,
        })
    }

    /// Serves a generated gRPC server on the port of this process.
    pub fn serve<S>(&mut self, server: S)
    where
        S: tower::Service<
                http::Request<tonic::body::Body>,
                Response = http::Response<tonic::body::Body>,
                Error = Infallible,
            >,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Future: Send,
    {
        self.services.add(server);
    }

    /// Keeps `/readyz` failing until the result is dropped, so that a rolling update does not stop an older replica yet.
    pub fn delay_readiness(&self) -> TaskTrackerToken {
        self.starting.token()
    }

    /// Runs `work` after a signal to stop. The process carries on as usual until that has ended.
    pub fn before_drain(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.before_drain.push(work.boxed());
    }

    /// Runs `work` for each guest that this replica holds.
    pub fn each_guest<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        work: impl Fn(Arc<ManagedCluster>) -> F + Send + Sync + 'static,
    ) {
        self.registered.each_guest.push(Arc::new(move |guest| work(guest).boxed()));
    }

    /// Runs `work` on the management cluster in every replica, for the keys that [`ManagedCluster::holds`].
    pub fn each_share<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        work: impl Fn(Arc<ManagedCluster>) -> F + Send + Sync + 'static,
    ) {
        self.registered.each_share.push(Arc::new(move |guest| work(guest).boxed()));
    }

    /// Runs `work` on the management cluster in the oldest replica alone.
    pub fn as_leader<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        work: impl Fn(Arc<ManagedCluster>) -> F + Send + Sync + 'static,
    ) {
        self.registered.as_leader.push(Arc::new(move |guest| work(guest).boxed()));
    }
}

/// Finds the replicas of other services through their Leases.
#[derive(Clone)]
pub struct Peers {
    pub(crate) connections: Connections,
    pub(crate) members: watch::Receiver<Vec<Member>>,
    pub(crate) fleet: bool,
}

impl Peers {
    /// A channel to the replica of catalog-registry-proxy that holds `guest` at the time of each call.
    pub fn catalogs(&self, guest: &str) -> Channel {
        self.channel(ServiceName::Catalog, self.fleet.then(|| guest.to_owned()))
    }

    /// A channel to the gate's leader.
    pub fn gate(&self) -> Channel {
        self.channel(ServiceName::Gate, None)
    }

    /// Calls `report` with every replica's [`Host::packages_address`], at once and after each change. It never ends.
    pub async fn follow_packages_addresses(&self, report: impl Fn(BTreeSet<IpAddr>)) {
        let (mut members, mut known) = (self.members.clone(), None);
        loop {
            let now: BTreeSet<_> = members
                .borrow_and_update()
                .iter()
                .filter_map(|member| member.packages_address)
                .collect();
            if known.as_ref() != Some(&now) {
                report(known.insert(now).clone());
            }
            if members.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    fn channel(&self, service: ServiceName, key: Option<String>) -> Channel {
        let members = self.members.clone();
        self.connections
            .channel(service, move || locate(&members.borrow(), service, key.as_deref()))
    }
}
