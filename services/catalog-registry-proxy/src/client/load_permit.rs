//! Staggers large loads. When a replica starts, a thousand guests may each have the same large
//! catalog, and each listing takes its own memory until it is complete and found to be a copy.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use towline_server::TimedPermit;

const AT_ONCE: usize = 8;
/// After this long, a load no longer counts towards [`AT_ONCE`].
const LENGTH: Duration = Duration::from_secs(2);

static PERMITS: Semaphore = Semaphore::const_new(AT_ONCE);

/// Waits for a permit. `load_lock` is the guest's, so that it queues only once, however many catalogs it has.
pub(super) async fn take(load_lock: &Arc<Mutex<()>>) -> TimedPermit {
    TimedPermit::new((Arc::clone(load_lock).lock_owned().await, PERMITS.acquire().await), LENGTH)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_guest_waits_for_its_own_permit_to_end_and_holds_up_no_other() {
        let (guest, other) = (Arc::default(), Arc::default());
        let _stuck = take(&guest).await;
        assert!(take(&guest).now_or_never().is_none());
        assert!(take(&other).now_or_never().is_some());
        assert!(tokio::time::timeout(30 * LENGTH, take(&guest)).await.is_ok());
    }
}
