//! What the operating commands print: tables for people, JSON or YAML for scripts.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};
use serde::Serialize;
use serde_json::Value;
use towline_documents::printable;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    Yaml,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum TextOrJson {
    Text,
    Json,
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
        if self.output == Format::Text { print_line(line) } else { Ok(()) }
    }

    /// Like [`Self::say`], with a note if the step was only tried.
    pub(crate) fn say_done(self, line: &str, dry_run: bool) -> std::io::Result<()> {
        self.say(&format!("{line}{}", if dry_run { " (dry run)" } else { "" }))
    }

    /// Prints a command's one answer.
    pub(crate) fn show(self, report: &impl Report) -> anyhow::Result<()> {
        print(&self.output.render(report, || report.text())?)?;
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
    fn text(&self) -> String;

    /// Whether the command exits with 0.
    fn is_good(&self) -> bool {
        true
    }
}

impl Format {
    pub(crate) fn render(
        self,
        data: &impl Serialize,
        text: impl Fn() -> String,
    ) -> anyhow::Result<String> {
        Ok(match self {
            Self::Text => text(),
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
        let render = |report: &R| self.output.render(report, || report.text());
        let mut last = render(&report)?;
        // The only escape sequences in a report's text are our own colours, so they are kept.
        let print =
            if self.output == Format::Text && has_colour() { print_verbatim } else { print };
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

/// A duration as a user would type it, such as `1m 30s`.
pub(crate) fn time_span(duration: Duration) -> String {
    jiff::fmt::friendly::SpanPrinter::new().unsigned_duration_to_string(&duration)
}

/// Aligns columns as kubectl does. A column that is empty in every row is left out.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [impl Display; N]>,
) -> String {
    aligned(header, rows, has_colour())
}

fn has_colour() -> bool {
    std::io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

fn aligned<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [impl Display; N]>,
    colour: bool,
) -> String {
    let rows: Vec<_> =
        rows.into_iter().map(|row| row.map(|cell| plain(&cell.to_string()))).collect();
    let used: Vec<usize> =
        (0..N).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.add_row(used.iter().map(|&column| header[column]));
    for row in &rows {
        table.add_row(used.iter().map(|&column| match header[column] {
            "STATE" if colour => coloured(&row[column]),
            _ => row[column].clone(),
        }));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt() + "\n"
}

/// A state in red, green or yellow.
fn coloured(state: &str) -> String {
    let code = match state {
        "Failed" | "Halted" => 31,
        "OK" | "Current" | "Complete" | "Passed" => 32,
        _ => 33,
    };
    format!("\x1b[{code}m{state}\x1b[0m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_written_with_units() {
        assert_eq!([0, 90, 300].map(Duration::from_secs).map(time_span), ["0s", "1m 30s", "5m"]);
    }

    #[test]
    fn tables_align_drop_empty_columns_and_carry_no_escapes_but_their_own() {
        let rows = || {
            [["", "é", "Failed", "a\x1b[2J\nb"], ["", "longer", "OK", ""]]
                .map(|row| row.map(String::from))
        };
        let header = ["GUEST", "NAME", "STATE", "MESSAGE"];
        assert_eq!(
            aligned(header, rows(), false),
            "NAME     STATE    MESSAGE\né        Failed   a [2J b\nlonger   OK\n"
        );
        assert!(aligned(header, rows(), true).contains("\x1b[31mFailed\x1b[0m   a [2J b"));
    }
}
