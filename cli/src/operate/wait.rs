//! `--wait` and `--timeout`.

use std::time::Duration;

use anyhow::{Context, bail};
use towline_server::settings::parse_duration;

use crate::output::{plain, spinner, time_span};

const POLL: Duration = Duration::from_millis(500);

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
        let (mut last, progress) = (String::new(), spinner(doing));
        let outcome = async {
            loop {
                last = match look().await {
                    Ok(Seen::Succeeded(outcome)) => return Ok(Some(outcome)),
                    // A failure counts once it is seen twice, since the first may be from before the command's write.
                    Ok(Seen::Failed(cause)) if cause == last => bail!(cause),
                    Ok(Seen::Waiting(cause) | Seen::Failed(cause)) => cause,
                    Err(error) => format!("{error:#}"),
                };
                progress.set_message(plain(&format!("{doing}: {last}")));
                tokio::time::sleep(POLL).await;
            }
        };
        let ended = tokio::time::timeout(self.timeout, outcome).await.ok();
        ended.with_context(|| {
            format!("it has not succeeded within {}: {last}", time_span(self.timeout))
        })?
    }
}
