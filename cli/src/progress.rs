//! Waiting, with word on stderr of what is awaited.

use std::time::Duration;

use crate::output::{plain, spinner};

const POLL: Duration = Duration::from_millis(250);

/// The outcome of a wait, or else what is still awaited.
pub(crate) type Awaited<T> = Result<T, String>;

/// Looks until there is an outcome or an error. At the `limit` it returns what was last awaited.
///
/// A terminal shows that beside a spinner. Anything else, such as a pipeline's log, gets a line whenever it changes.
pub(crate) async fn wait<T>(
    doing: &str,
    limit: Duration,
    mut look: impl AsyncFnMut() -> anyhow::Result<Awaited<T>>,
) -> anyhow::Result<Awaited<T>> {
    let (progress, mut last) = (spinner(doing), "no answer has come".to_owned());
    let outcome = async {
        loop {
            let awaited = match look().await? {
                Ok(outcome) => return anyhow::Ok(outcome),
                Err(awaited) => awaited,
            };
            let line = plain(&format!("{doing}: {awaited}"));
            if progress.is_hidden() && awaited != last {
                eprintln!("{line}");
            }
            progress.set_message(line);
            last = awaited;
            tokio::time::sleep(POLL).await;
        }
    };
    let ended = tokio::time::timeout(limit, outcome).await;
    ended.map_or(Ok(Err(last)), |outcome| outcome.map(Ok))
}
