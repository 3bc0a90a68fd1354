//! The answers that the HTTP endpoint needs from the rest of the process.

use std::net::IpAddr;

use futures::FutureExt;
use futures::future::BoxFuture;
use http::HeaderMap;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use tonic::Status;
use towline_access::Access;
use towline_server::Tasks;
use towline_server::admin::Probe;

use crate::lease::membership::MemberState;

pub(super) struct Probes {
    pub(super) member_state: watch::Receiver<Option<MemberState>>,
    pub(super) starting: TaskTracker,
    pub(super) tasks: Tasks,
    pub(super) access: Access,
}

impl Probe for Probes {
    fn unhealthy(&self) -> Option<String> {
        self.tasks.failure().map(|failure| failure.message)
    }

    /// A standby replica is ready too, because a rolling update would otherwise wait for it for ever.
    fn unready(&self) -> Option<&'static str> {
        match &*self.member_state.borrow() {
            None => Some("this replica has no Lease yet; its log says why"),
            Some(_) if !self.starting.is_empty() => Some("this replica is still opening its ports"),
            Some(member_state) => (*member_state.valid_until.borrow() <= Instant::now())
                .then_some("this replica cannot renew its Lease; its log says why"),
        }
    }

    fn may_scrape<'a>(
        &'a self,
        address: IpAddr,
        headers: &'a HeaderMap,
    ) -> BoxFuture<'a, Result<(), Status>> {
        self.access.may_scrape(address, headers).boxed()
    }
}
