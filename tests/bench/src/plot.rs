//! Bar charts, as SVG.

use std::fmt::Write;

use crate::report::{Figure, Growth, Unit};

const OURS: &str = "#1f6fb2";
const THEIRS: &str = "#a9b0b8";
const LEFT: f64 = 320.0;
const SPAN: f64 = 340.0;
const BAR: f64 = 16.0;

/// Each pair of bars has a scale of its own.
pub(crate) fn beside_upstream(figures: &[Figure]) -> String {
    let mut chart = Chart::new("Towline beside upstream (shorter is better)");
    for figure in figures {
        let Some(upstream) = figure.upstream else { continue };
        let longest = upstream.max(figure.value);
        chart.label(&figure.name);
        for (who, value, colour) in
            [("Towline", figure.value, OURS), ("upstream", upstream, THEIRS)]
        {
            chart.bar(value / longest, colour, &format!("{} {who}", figure.unit.show(value)));
        }
        chart.y += BAR / 2.0;
    }
    chart.finish()
}

/// All bars share one scale, on which the work itself is drawn too.
pub(crate) fn growth(rows: &[Growth]) -> String {
    let mut chart = Chart::new("Growth at ten times the work");
    let longest =
        rows.iter().map(Growth::factor).filter(|factor| factor.is_finite()).fold(10.0, f64::max);
    for group in rows.chunk_by(|a, b| a.of == b.of) {
        let Growth { of, sizes: [few, many], .. } = group[0];
        chart.label(&format!("{few} to {many} {of}"));
        chart.bar(10.0 / longest, THEIRS, "10×");
        for row in group {
            chart.label(row.name);
            chart.bar(row.factor() / longest, OURS, &Unit::Factor.show(row.factor()));
        }
        chart.y += BAR;
    }
    chart.finish()
}

/// Its texts are our own, and hold no markup.
struct Chart {
    body: String,
    y: f64,
}

impl Chart {
    fn new(title: &str) -> Self {
        let body =
            format!(r#"<title>{title}</title><text x="12" y="24" font-size="15">{title}</text>"#);
        Self { body, y: 44.0 }
    }

    fn label(&mut self, text: &str) {
        let (x, y) = (LEFT - 10.0, self.y + 12.0);
        let _ = writeln!(self.body, r#"<text x="{x}" y="{y}" text-anchor="end">{text}</text>"#);
    }

    fn bar(&mut self, share: f64, colour: &str, text: &str) {
        let (y, width) = (self.y, (share.min(1.0) * SPAN).max(1.0));
        let _ = writeln!(
            self.body,
            r#"<rect x="{LEFT}" y="{y}" width="{width:.1}" height="14" fill="{colour}"/><text x="{:.1}" y="{}">{text}</text>"#,
            LEFT + width + 6.0,
            y + 12.0
        );
        self.y += BAR;
    }

    fn finish(self) -> String {
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"800\" height=\"{}\" \
             font-family=\"sans-serif\" font-size=\"12\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}</svg>\n",
            self.y + 8.0,
            self.body
        )
    }
}
