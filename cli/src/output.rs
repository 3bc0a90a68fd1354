//! What the operating commands print: tables for people, JSON or YAML for scripts.

mod table;

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};
use serde::Serialize;
use serde_json::Value;
use towline_documents::printable;

pub(crate) use self::table::Layout;
#[cfg(test)]
pub(crate) use self::table::assert_snapshot;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    // Like text, with no message cut to fit the terminal.
    Wide,
    Json,
    Yaml,
}

#[derive(clap::Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Output")]
pub(crate) struct OutputFlags {
    /// The format
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
    /// Print again whenever the answer changes
    #[arg(short, long)]
    watch: bool,
    /// Print only the rows of a table
    #[arg(long)]
    no_headers: bool,
}

/// The output flag of a command that has no `--watch`.
#[derive(clap::Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Output")]
pub(crate) struct FormatFlag {
    /// The format
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
}

impl FormatFlag {
    /// Prints one finished step, if the format is text.
    pub(crate) fn say(self, line: &str) -> std::io::Result<()> {
        if self.output.is_text() { print_line(line) } else { Ok(()) }
    }

    /// Like [`Self::say`], with a note if the step was only tried.
    pub(crate) fn say_done(self, line: &str, dry_run: bool) -> std::io::Result<()> {
        self.say(&format!("{line}{}", if dry_run { " (dry run)" } else { "" }))
    }

    /// Prints a command's one answer.
    pub(crate) fn show(self, report: &impl Report) -> anyhow::Result<()> {
        print(&self.output.render(report, || report.text(self.output.layout()))?)?;
        Ok(())
    }

    /// Prints all that was done as one document, if the format is JSON or YAML.
    pub(crate) fn conclude(self, outcome: &Value) -> anyhow::Result<()> {
        print(&self.output.render(outcome, String::new)?)?;
        Ok(())
    }
}

/// A command's answer.
pub(crate) trait Report: Serialize {
    fn text(&self, layout: Layout) -> String;

    /// Whether the command exits with 0.
    fn is_good(&self) -> bool {
        true
    }
}

impl Format {
    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Wide)
    }

    pub(crate) fn layout(self) -> Layout {
        let width = comfy_table::Table::new().width().filter(|_| self != Self::Wide);
        Layout { width, has_headers: true, has_colour: has_colour() }
    }

    pub(crate) fn render(
        self,
        data: &impl Serialize,
        text: impl Fn() -> String,
    ) -> anyhow::Result<String> {
        Ok(match self {
            Self::Text | Self::Wide => text(),
            Self::Json => serde_json::to_string_pretty(data)? + "\n",
            Self::Yaml => serde_saphyr::to_string(data)?,
        })
    }
}

impl OutputFlags {
    /// Prints the answer of `ask`. With `--watch` it keeps asking, even after an error.
    pub(crate) async fn show<R: Report>(
        self,
        doing: &str,
        ask: impl AsyncFn() -> anyhow::Result<R>,
    ) -> anyhow::Result<ExitCode> {
        let report = with_progress(doing, ask()).await?;
        let layout = || Layout { has_headers: !self.no_headers, ..self.output.layout() };
        let render = |report: &R| self.output.render(report, || report.text(layout()));
        let mut last = render(&report)?;
        // The only escape sequences in a report's text are our own colours, so they are kept.
        let print = if self.output.is_text() && has_colour() { print_verbatim } else { print };
        let mut open = print(&last)?;
        while self.watch && open {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let (text, failed) = match ask().await {
                Ok(report) => (render(&report)?, false),
                Err(error) => (format!("error: {}", plain(&format!("{error:#}"))), true),
            };
            if text != last && failed {
                eprintln!("{text}");
            } else if text != last {
                let separator = if self.output == Format::Yaml { "---" } else { "" };
                open = print(&format!("{separator}\n{text}"))?;
            }
            last = text;
        }
        Ok(if report.is_good() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Prints text with its control characters spelled out. Returns false if the reader has gone, as `head` does.
pub(crate) fn print(text: &str) -> std::io::Result<bool> {
    print_verbatim(&printable(text))
}

fn print_verbatim(text: &str) -> std::io::Result<bool> {
    match std::io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

/// Prints one [`plain`] line. The command goes on if the reader has gone.
pub(crate) fn print_line(line: &str) -> std::io::Result<()> {
    print(&(plain(line) + "\n")).map(drop)
}

/// Like `eprintln!`, but it prints one [`plain`] line.
macro_rules! eprint_line {
    ($($format:tt)*) => { eprintln!("{}", $crate::output::plain(&format!($($format)*))) };
}
pub(crate) use eprint_line;

/// Shows a spinner on stderr, if that is a terminal, until it is dropped.
pub(crate) fn spinner(doing: &str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(plain(doing));
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    spinner.with_finish(ProgressFinish::AndClear)
}

/// Shows a [`spinner`] until `work` ends.
pub(crate) async fn with_progress<T>(doing: &str, work: impl Future<Output = T>) -> T {
    let _spinner = spinner(doing);
    work.await
}

/// A number with its noun, such as `1 pool` or `2 pools`.
pub(crate) fn count<N: Copy + Display + TryInto<u8>>(number: N, noun: &str) -> String {
    format!("{number} {noun}{}", if number.try_into().ok() == Some(1) { "" } else { "s" })
}

/// Replaces control characters by spaces, so that text from a cluster cannot control the terminal.
pub(crate) fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// The end of a message about an unknown name, if one of the `known` names is close to it.
pub(crate) fn suggestion<S: AsRef<str>>(
    unknown: &str,
    known: impl IntoIterator<Item = S>,
) -> String {
    let rated = known
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(&unknown.to_lowercase(), name.as_ref()), name));
    let nearest = rated.min_by_key(|(distance, _)| *distance).filter(|(distance, name)| {
        *distance <= unknown.len().div_ceil(4) && name.as_ref() != unknown
    });
    nearest.map(|(_, name)| format!("; did you mean {}?", name.as_ref())).unwrap_or_default()
}

/// A duration as a user would type it, such as `1m 30s`.
pub(crate) fn time_span(duration: Duration) -> String {
    jiff::fmt::friendly::SpanPrinter::new().unsigned_duration_to_string(&duration)
}

fn has_colour() -> bool {
    std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_is_close_is_suggested() {
        for (typed, expected) in [
            ("ectd", "etcd"),
            ("Etcd", "etcd"),
            ("cert-manger", "cert-manager"),
            ("redis", ""),
            ("", ""),
        ] {
            let said = suggestion(typed, ["cert-manager", "etcd"]);
            assert_eq!(said.trim_start_matches("; did you mean ").trim_end_matches('?'), expected);
        }
    }

    #[test]
    fn a_duration_is_written_with_units() {
        assert_eq!([0, 90, 300].map(Duration::from_secs).map(time_span), ["0s", "1m 30s", "5m"]);
    }
}
