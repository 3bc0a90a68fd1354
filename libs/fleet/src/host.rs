use std::convert::Infallible;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;
use tonic::server::NamedService;
use towline_server::server::Services;
use towline_server::settings::Common;
use towline_server::{Channel, Connections, ServiceName, Tasks};

use crate::ManagedCluster;
use crate::lease::member::Member;
use crate::lease::view::locate;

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
    pub(crate) services: Services,
    pub(crate) registered: RegisteredWork,
}

impl Host {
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

    fn channel(&self, service: ServiceName, key: Option<String>) -> Channel {
        let members = self.members.clone();
        self.connections
            .channel(service, move || locate(&members.borrow(), service, key.as_deref()))
    }
}
