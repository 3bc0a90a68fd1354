//! `--wait` and `--timeout`.

use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use towline_server::settings::parse_duration;

use crate::output::time_span;
use crate::progress;

/// How long a failure must last to count, since one that is seen at first may be from before the command's write.
const FAILURE_TIME: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(super) struct WaitFlags {
    /// Wait until it has succeeded or failed
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "5m", value_name = "DURATION")]
    #[arg(value_parser = parse_duration, allow_hyphen_values = true)]
    timeout: Duration,
}

/// What one look has found.
pub(super) enum Seen<T> {
    Succeeded(T),
    /// With what it waits for.
    Waiting(String),
    /// With the cause.
    Failed(String),
}

impl WaitFlags {
    /// Looks until there is an outcome, if `--wait` was given. A look that fails is repeated.
    pub(super) async fn until<T>(
        &self,
        doing: &str,
        look: impl AsyncFn() -> anyhow::Result<Seen<T>>,
    ) -> anyhow::Result<Option<T>> {
        if !self.wait {
            return Ok(None);
        }
        let mut failure = None;
        let ended = progress::wait(doing, self.timeout, async || {
            let earlier = failure.take();
            Ok(Err(match look().await {
                Ok(Seen::Succeeded(outcome)) => return Ok(Ok(Some(outcome))),
                Ok(Seen::Failed(cause)) => {
                    let same = earlier.filter(|(earlier, _)| *earlier == cause);
                    let since = same.map_or_else(Instant::now, |(_, since)| since);
                    if since.elapsed() >= FAILURE_TIME {
                        bail!(cause);
                    }
                    failure = Some((cause.clone(), since));
                    cause
                }
                Ok(Seen::Waiting(cause)) => cause,
                Err(error) => format!("{error:#}"),
            }))
        });
        ended.await?.map_err(|last| {
            anyhow!("it has not succeeded within {}: {last}", time_span(self.timeout))
        })
    }
}
