//! The results, and how they are judged.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use towline_testbed::write;

use crate::{plot, usage};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Unit {
    Seconds,
    Mebibytes,
    Count,
    Percent,
    Factor,
}

/// The goal for a figure. A smaller value is always better.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Goal {
    None,
    /// Upstream's figure over ours is at least this.
    Times(f64),
    AtMost(f64),
}

#[derive(Serialize)]
pub(crate) struct Figure {
    pub(crate) name: String,
    pub(crate) unit: Unit,
    pub(crate) value: f64,
    pub(crate) upstream: Option<f64>,
    ratio: Option<f64>,
    goal: Goal,
    /// The verdict is unknown if there is no goal or nothing to compare to.
    met: Option<bool>,
}

/// One quantity at the usual size and at ten times that.
#[derive(Serialize)]
pub(crate) struct Growth {
    pub(crate) of: &'static str,
    pub(crate) sizes: [usize; 2],
    pub(crate) name: &'static str,
    pub(crate) unit: Unit,
    pub(crate) values: [f64; 2],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    row: String,
    done: bool,
    busy_cores_before: f64,
    seconds: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    version: u32,
    hardware: String,
    full_size: bool,
    runs: Vec<Run>,
    figures: Vec<Figure>,
    growth: Vec<Growth>,
}

impl Unit {
    pub(crate) fn show(self, value: f64) -> String {
        let digits = |value: f64| {
            let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
            format!("{value:.decimals$}")
        };
        match self {
            Self::Seconds if value < 1.0 => format!("{} ms", digits(value * 1000.0)),
            Self::Seconds => format!("{} s", digits(value)),
            Self::Mebibytes => format!("{} MiB", digits(value)),
            Self::Count => format!("{value:.0}"),
            Self::Percent => format!("{}%", digits(value)),
            Self::Factor => format!("{}×", digits(value)),
        }
    }
}

impl Figure {
    pub(crate) fn new(name: &str, unit: Unit, value: f64, goal: Goal) -> Self {
        let met = if let Goal::AtMost(limit) = goal { Some(value <= limit) } else { None };
        Self { name: name.into(), unit, value, upstream: None, ratio: None, goal, met }
    }

    pub(crate) fn beside(mut self, upstream: Option<f64>) -> Self {
        self.upstream = upstream;
        self.ratio = upstream.map(|upstream| upstream / self.value);
        if let Goal::Times(times) = self.goal {
            self.met = self.ratio.map(|ratio| ratio >= times);
        }
        self
    }

    fn cells(&self) -> [String; 6] {
        let goal = match self.goal {
            Goal::None => String::new(),
            Goal::Times(times) => format!("{times}×"),
            Goal::AtMost(limit) => format!("≤ {}", self.unit.show(limit)),
        };
        [
            self.name.clone(),
            self.unit.show(self.value),
            self.upstream.map(|value| self.unit.show(value)).unwrap_or_default(),
            self.ratio.map(|ratio| Unit::Factor.show(ratio)).unwrap_or_default(),
            goal,
            self.met.map_or("", |met| if met { "met" } else { "missed" }).to_owned(),
        ]
    }
}

impl Growth {
    pub(crate) fn factor(&self) -> f64 {
        self.values[1] / self.values[0]
    }

    fn cells(&self) -> [String; 5] {
        let Self { of, sizes: [few, many], name, unit, values } = self;
        let [small, large] = values.map(|value| unit.show(value));
        let factor = Unit::Factor.show(self.factor());
        [format!("{few} to {many} {of}"), (*name).to_owned(), small, large, factor]
    }
}

impl Report {
    pub(crate) fn new(full_size: bool) -> Self {
        let (runs, figures, growth) = Default::default();
        Self { version: 1, hardware: usage::hardware(), full_size, runs, figures, growth }
    }

    pub(crate) fn add(&mut self, mut figure: Figure) {
        figure.met = figure.met.filter(|_| self.full_size);
        self.figures.push(figure);
    }

    pub(crate) fn grow(
        &mut self,
        of: &'static str,
        sizes: [usize; 2],
        name: &'static str,
        unit: Unit,
        values: [f64; 2],
    ) {
        self.growth.push(Growth { of, sizes, name, unit, values });
    }

    pub(crate) fn ran(&mut self, row: String, done: bool, busy_cores_before: f64, took: Duration) {
        self.runs.push(Run { row, done, busy_cores_before, seconds: took.as_secs_f64() });
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.runs.iter().all(|run| run.done)
    }

    pub(crate) fn table(&self) -> String {
        let mut text = format!("Measured on {}.\n", self.hardware);
        let head = ["Work", "Towline", "Upstream", "Ratio", "Goal", ""];
        text += &markdown(head, self.figures.iter().map(Figure::cells).collect());
        let head = ["Growth", "Quantity", "Usual", "Ten times", "Factor"];
        text += &markdown(head, self.growth.iter().map(Growth::cells).collect());
        let run = |Run { row, done, busy_cores_before, seconds }: &Run| {
            let outcome = if *done { "done" } else { "FAILED" }.to_owned();
            [row.clone(), outcome, Unit::Seconds.show(*seconds), format!("{busy_cores_before:.2}")]
        };
        let head = ["Row", "Outcome", "Took", "Cores busy before it"];
        text + &markdown(head, self.runs.iter().map(run).collect())
    }

    pub(crate) fn write(&self, dir: &Path) {
        write(dir.join("results.md"), self.table());
        write(dir.join("results.json"), serde_json::to_string_pretty(self).expect("plain data"));
        write(dir.join("upstream.svg"), plot::beside_upstream(&self.figures));
        write(dir.join("growth.svg"), plot::growth(&self.growth));
    }
}

fn markdown<const N: usize>(head: [&str; N], mut rows: Vec<[String; N]>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(0, head.map(str::to_owned));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0).max(3));
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    let mut text = String::from("\n");
    for row in rows {
        for (cell, width) in row.iter().zip(widths) {
            let _ = write!(text, "| {cell:width$} ");
        }
        text += "|\n";
    }
    text
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goal_is_judged_only_when_it_can_be() {
        let met = |goal, upstream| Figure::new("", Unit::Seconds, 2.0, goal).beside(upstream).met;
        assert_eq!(met(Goal::Times(10.0), Some(20.0)), Some(true));
        assert_eq!(met(Goal::Times(10.0), Some(19.0)), Some(false));
        assert_eq!(met(Goal::Times(10.0), None), None);
        assert_eq!(met(Goal::AtMost(2.0), None), Some(true));
        assert_eq!(met(Goal::AtMost(1.9), Some(20.0)), Some(false));
        assert_eq!(met(Goal::None, Some(20.0)), None);

        let mut shrunk = Report::new(false);
        shrunk.add(Figure::new("", Unit::Seconds, 1.0, Goal::AtMost(2.0)));
        assert_eq!(shrunk.figures[0].met, None);
    }
}
