//! Makes a client's other requests wait until its first has been answered.
//!
//! hyper learns that a server speaks HTTP/2 only from a finished handshake. Until then it dials once for every request,
//! so a guest's first few watches would each make a TLS connection, of which only one would be kept.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio_util::sync::{CancellationToken, DropGuard};

/// The others wait no longer than this, because the first request may be slow for other reasons than the handshake.
const WAIT_LIMIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct FirstRequest {
    begun: AtomicBool,
    ended: CancellationToken,
}

impl FirstRequest {
    /// Gives the first caller a guard. The others wait until that is dropped.
    pub(super) async fn wait(&self) -> Option<DropGuard> {
        if !self.begun.swap(true, Ordering::Relaxed) {
            return Some(self.ended.clone().drop_guard());
        }
        let _ = tokio::time::timeout(WAIT_LIMIT, self.ended.cancelled()).await;
        None
    }
}
