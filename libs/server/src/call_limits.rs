//! Limits how many calls from users and their tools a process handles at once.
//!
//! Calls between the services are not counted, so that many users' calls cannot block them.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

/// These calls have a low limit, because each may carry 64 MiB and copies every pool.
const MAX_NODE_POOLS_CALLS: usize = 8;
/// This leaves room for several runs of `towline status`, which makes 64 calls at once.
const MAX_OTHER_CALLS: usize = 256;

#[derive(Clone)]
pub(crate) struct CallLimits {
    node_pools: Arc<Semaphore>,
    others: Arc<Semaphore>,
}

impl CallLimits {
    pub(crate) fn new() -> Self {
        Self {
            node_pools: Arc::new(Semaphore::new(MAX_NODE_POOLS_CALLS)),
            others: Arc::new(Semaphore::new(MAX_OTHER_CALLS)),
        }
    }

    /// A permit to keep until the call ends, if the route needs one.
    pub(crate) fn take(&self, path: &str) -> Result<Option<OwnedSemaphorePermit>, Status> {
        let route = path.strip_prefix("/towline.v1.").and_then(|rest| rest.split_once('/'));
        let (call_limits, limit) = match route {
            Some(("NodePools", _)) => (&self.node_pools, MAX_NODE_POOLS_CALLS),
            Some(("Installs" | "Approvals" | "Handovers" | "Checks" | "Gate", _)) => {
                (&self.others, MAX_OTHER_CALLS)
            }
            _ => return Ok(None),
        };
        Arc::clone(call_limits).try_acquire_owned().map(Some).map_err(|_| {
            Status::resource_exhausted(format!(
                "this replica is at its limit of {limit} such calls at once; try again shortly"
            ))
        })
    }
}
