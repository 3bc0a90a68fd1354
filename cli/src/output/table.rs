//! Tables, as kubectl prints them.

use std::fmt::Display;

use comfy_table::{ColumnConstraint, Row, Table, Width};

use super::plain;

const GAP: u16 = 3;
/// The last column is never cut to less than this.
const MIN_LAST_WIDTH: u16 = 20;

/// How tables are printed.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// The terminal's, which tables must fit.
    pub(super) width: Option<u16>,
    pub(crate) has_headers: bool,
    pub(super) has_colour: bool,
}

impl Layout {
    /// For a table whose messages are the command's answer.
    pub(crate) fn whole(self) -> Self {
        Self { width: None, ..self }
    }

    /// Aligns columns. One that is empty in every row is left out.
    ///
    /// On a terminal that is too narrow, the last column is cut. If that is not enough, the columns that do not fit go
    /// to a second line of each row, each after its name.
    pub(crate) fn table<const N: usize>(
        self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [impl Display; N]>,
    ) -> String {
        let rows: Vec<_> =
            rows.into_iter().map(|row| row.map(|cell| plain(&cell.to_string()))).collect();
        let used: Vec<usize> =
            (0..N).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
        let aligned = |columns: &[usize]| {
            let first = self
                .has_headers
                .then(|| columns.iter().map(|&column| header[column].to_owned()).collect());
            let rows = rows.iter().map(|cells| {
                columns.iter().map(|&column| self.cell(header[column], &cells[column])).collect()
            });
            align(first.into_iter().chain(rows))
        };
        let mut table = aligned(&used);
        let Some(width) = self.width else { return table.trim_fmt() + "\n" };

        let (mut start, mut fitting) = (0_u16, 0);
        for own in table.column_max_content_widths() {
            if start.saturating_add(own) > width {
                break;
            }
            (start, fitting) = (start.saturating_add(own).saturating_add(GAP), fitting + 1);
        }
        let room = width.saturating_sub(start);
        if fitting + 1 == used.len() && used.last() == Some(&(N - 1)) && room >= MIN_LAST_WIDTH {
            cut_last(&mut table, room);
            fitting += 1;
        }
        if fitting == used.len() {
            return table.trim_fmt() + "\n";
        }
        let (first, rest) = used.split_at(fitting.max(1));
        let mut table = aligned(first);
        cut_last(&mut table, width);
        let seconds = rows.iter().map(|cells| {
            let filled = rest.iter().filter(|&&column| !cells[column].is_empty());
            let named: Vec<_> =
                filled.map(|&column| format!("{} {}", header[column], cells[column])).collect();
            let mut line = align([vec![named.join("   ")]]);
            cut_last(&mut line, width.saturating_sub(2));
            if named.is_empty() { String::new() } else { format!("  {}\n", line.trim_fmt()) }
        });
        let seconds = self.has_headers.then(String::new).into_iter().chain(seconds);
        table
            .lines()
            .zip(seconds)
            .flat_map(|(line, second)| [line.trim_end().to_owned() + "\n", second])
            .collect()
    }

    fn cell(self, heading: &str, text: &str) -> String {
        if heading == "STATE" && self.has_colour { coloured(text) } else { text.to_owned() }
    }
}

/// A table with one line for each row.
fn align(rows: impl IntoIterator<Item = Vec<String>>) -> Table {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_truncation_indicator("…");
    for cells in rows {
        let mut row = Row::from(cells);
        row.max_height(1);
        table.add_row(row);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, GAP));
    }
    table
}

fn cut_last(table: &mut Table, width: u16) {
    if let Some(last) = table.column_iter_mut().last() {
        last.set_padding((0, 0))
            .set_constraint(ColumnConstraint::UpperBoundary(Width::Fixed(width)));
    }
}

/// Compares a report's text on terminals of 80 and 160 columns with the file `snapshots/NAME.txt`.
#[cfg(test)]
pub(crate) fn assert_snapshot(name: &str, report: &impl super::Report) {
    let texts = [80, 160].map(|width| {
        let text = report.text(Layout { width: Some(width), has_headers: true, has_colour: false });
        assert!(text.lines().all(|line| line.chars().count() <= width.into()), "{text}");
        format!("=== {width} columns\n{text}")
    });
    expect_test::expect_file![format!("../../snapshots/{name}.txt")].assert_eq(&texts.join("\n"));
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

    const PIPE: Layout = Layout { width: None, has_headers: true, has_colour: false };
    const HEADER: [&str; 4] = ["GUEST", "NAME", "STATE", "MESSAGE"];

    #[test]
    fn tables_align_drop_empty_columns_and_carry_no_escapes_but_their_own() {
        let rows = [["", "é", "Failed", "a\x1b[2J\nb"], ["", "longer", "OK", ""]];
        assert_eq!(
            PIPE.table(HEADER, rows),
            "NAME     STATE    MESSAGE\né        Failed   a [2J b\nlonger   OK\n"
        );
        assert_eq!(
            Layout { has_headers: false, ..PIPE }.table(HEADER, rows),
            "é        Failed   a [2J b\nlonger   OK\n"
        );
        assert!(
            Layout { has_colour: true, ..PIPE }
                .table(HEADER, rows)
                .contains("\x1b[31mFailed\x1b[0m   a [2J b")
        );
    }

    #[test]
    fn only_the_message_is_cut_to_fit_a_terminal() {
        let message = "catalog olm/community is unhealthy: the proxy cannot reach community.olm.svc:50051: connection refused";
        let row = |width| {
            let table = Layout { width: Some(width), ..PIPE }
                .table(HEADER, [["clusters/acme", "cert-manager", "Failed", message]]);
            table.lines().skip(1).collect::<String>()
        };
        assert_eq!(row(160), format!("clusters/acme   cert-manager   Failed   {message}"));
        assert_eq!(
            row(80),
            "clusters/acme   cert-manager   Failed   catalog olm/community is unhealthy: the…"
        );
        assert_eq!(row(30), "clusters/acme   cert-manager  STATE Failed   MESSAGE…");
    }
}
