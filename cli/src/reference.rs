//! Keeps the manual's reference pages equal to the code. `make generate` rewrites them.

mod commands;
mod schemas;

use std::fmt::Write;

use towline_server::metrics::{DECLARED, Declaration, Kind};

/// What a page has before this line is written by hand.
const MARKER: &str = "<!-- `make generate` writes the rest of this page from the code. -->\n";

fn assert_page_ends_with(name: &str, generated: &str) {
    let path = format!("{}/../docs/{name}", env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(&path).unwrap();
    let (introduction, _) = page.split_once(MARKER).unwrap();
    expect_test::expect_file![path].assert_eq(&format!("{introduction}{MARKER}{generated}"));
}

/// A table in Markdown, after an empty line.
fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let start = format!("\n| {} |\n{}|\n", header.join(" | "), "|---".repeat(N));
    rows.into_iter().fold(start, |mut text, row| {
        writeln!(text, "| {} |", row.map(|cell| prose(&cell).replace('|', "\\|")).join(" | "))
            .unwrap();
        text
    })
}

/// One line, in which nothing outside a code span can pass for HTML.
fn prose(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let parts = line.split('`').enumerate();
    parts
        .map(|(index, part)| if index % 2 == 0 { part.replace('<', "&lt;") } else { part.into() })
        .collect::<Vec<_>>()
        .join("`")
}

/// Each item as a code span, with commas between them.
fn code_list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    items.into_iter().map(|item| format!("`{}`", item.as_ref())).collect::<Vec<_>>().join(", ")
}

#[test]
fn metrics() {
    let row = |metric: &&Declaration| {
        let (kind, suffix) = match metric.kind {
            Kind::Counter => ("counter", "_total"),
            Kind::Gauge => ("gauge", ""),
            Kind::Histogram(_) => ("histogram", "_seconds"),
        };
        let labels = metric.labels.iter().map(|(name, values)| match values {
            [] => format!("`{name}`"),
            _ => format!("`{name}` ({})", code_list(*values)),
        });
        [
            format!("`{}{suffix}`", metric.name),
            kind.into(),
            labels.collect::<Vec<_>>().join(", "),
            metric.help.into(),
        ]
    };
    let topics = DECLARED.iter().map(|(topic, metrics)| {
        format!("\n## {topic}\n")
            + &table(["Metric", "Type", "Labels", "Meaning"], metrics.iter().map(row))
    });
    assert_page_ends_with("metrics.md", &topics.collect::<String>());
}
