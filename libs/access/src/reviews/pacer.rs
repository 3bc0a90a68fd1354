//! Limits the rate of reviews, because anyone can send a token and each costs a request to the API server.

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};
use towline_controller::{Bucket, Rate};
use towline_weak_map::WeakMap;

const RATE: Rate = Rate { per_second: 200, burst: 200 };

/// Askers take turns, so that one with many questions delays another by one review at most.
#[derive(Default)]
pub(super) struct Pacer {
    askers: WeakMap<String, Mutex<()>>,
    bucket: Mutex<Bucket>,
}

impl Pacer {
    /// Waits until `asker`, which is an address or a user, may send one review.
    pub(super) async fn wait(&self, asker: &str) {
        let own = self.askers.get_or_insert_with(asker.to_owned(), Mutex::default);
        let _turn = own.lock().await;
        let mut bucket = self.bucket.lock().await;
        if let Some(time) = bucket.empty_until(RATE, Instant::now()) {
            sleep_until(time).await;
        }
        bucket.charge(RATE, 1, Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_slowed_and_holds_up_nobody_else() {
        let (pacer, start) = (Pacer::default(), Instant::now());
        let flood = futures::future::join_all((0..1201).map(|_| pacer.wait("loud")));
        let quiet = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            pacer.wait("quiet").await;
            start.elapsed()
        };
        assert!(tokio::join!(flood, quiet).1 <= Duration::from_millis(1015));
        assert_eq!(start.elapsed().as_secs(), 5);
    }
}
