//! Keeps the API server's answers briefly. Callers with the same question share one request.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};
use tonic::Status;

/// A right that is granted or taken away takes effect within this time.
const LIFETIME: Duration = Duration::from_secs(10);
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// An answer, and when it came.
type Answer<T> = OnceCell<(T, Instant)>;

/// The key is a hash of the question, so that no token is kept.
pub(super) struct Cache<T>(Mutex<LruCache<Vec<u8>, Arc<Answer<T>>>>);

impl<T: Clone> Cache<T> {
    pub(super) fn new(answers: NonZeroUsize) -> Self {
        Self(Mutex::new(LruCache::sparse(answers)))
    }

    /// A recent answer to `question`, or else that of `ask`. An error is not kept.
    pub(super) async fn get_or_ask(
        &self,
        question: &[u8],
        ask: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        let answer = self.entry(digest(&SHA256, question).as_ref().to_vec());
        let asked =
            answer.get_or_try_init(|| async { Ok::<_, Status>((ask.await?, Instant::now())) });
        let late =
            |_| Status::unavailable(format!("the caller was not checked within {TIME_LIMIT:?}"));
        Ok(timeout(TIME_LIMIT, asked).await.map_err(late)??.0.clone())
    }

    fn entry(&self, key: Vec<u8>) -> Arc<Answer<T>> {
        let mut answers = self.0.lock();
        let answer = answers.get_or_insert_mut(key, Arc::default);
        if answer.get().is_some_and(|(_, time)| time.elapsed() >= LIFETIME) {
            *answer = Arc::default();
        }
        Arc::clone(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_answer_is_kept_briefly_and_an_error_not_at_all() {
        let cache = Cache::new(NonZeroUsize::MAX);
        let ask = |question, answer| cache.get_or_ask(question, async move { Ok(answer) });
        cache.get_or_ask(b"a", async { Err(Status::unavailable("")) }).await.unwrap_err();
        cache.get_or_ask(b"a", std::future::pending()).await.unwrap_err();
        assert_eq!(ask(b"a", 1).await.unwrap(), 1);
        assert_eq!((ask(b"a", 2).await.unwrap(), ask(b"b", 3).await.unwrap()), (1, 3));
        tokio::time::advance(LIFETIME).await;
        assert_eq!(ask(b"a", 4).await.unwrap(), 4);
    }
}
