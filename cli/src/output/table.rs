//! Tables, as kubectl prints them.

use std::fmt::Display;

use comfy_table::{ColumnConstraint, Row, Width};

use super::plain;

const GAP: u16 = 3;
/// The last column is never cut to less than this, even if its lines then wrap.
const MIN_LAST_WIDTH: u16 = 20;

/// How tables are printed.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// The terminal's. Only the last column is cut to fit it, so that names can be copied.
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
    pub(crate) fn table<const N: usize>(
        self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [impl Display; N]>,
    ) -> String {
        let rows: Vec<_> =
            rows.into_iter().map(|row| row.map(|cell| plain(&cell.to_string()))).collect();
        let used: Vec<usize> =
            (0..N).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING).set_truncation_indicator("…");
        if self.has_headers {
            table.add_row(used.iter().map(|&column| header[column]));
        }
        for cells in &rows {
            let mut row = Row::from(used.iter().map(|&column| match header[column] {
                "STATE" if self.has_colour => coloured(&cells[column]),
                _ => cells[column].clone(),
            }));
            row.max_height(1);
            table.add_row(row);
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, GAP));
        }
        let widths = table.column_max_content_widths();
        if let (Some(width), Some((_, before))) =
            (self.width.filter(|_| used.last() == Some(&(N - 1))), widths.split_last())
        {
            let room =
                before.iter().fold(width, |room, own| room.saturating_sub(own.saturating_add(GAP)));
            for last in table.column_iter_mut().skip(before.len()) {
                last.set_padding((0, 0)).set_constraint(ColumnConstraint::UpperBoundary(
                    Width::Fixed(room.max(MIN_LAST_WIDTH)),
                ));
            }
        }
        table.trim_fmt() + "\n"
    }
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
        assert_eq!(row(30), "clusters/acme   cert-manager   Failed   catalog…");
    }
}
