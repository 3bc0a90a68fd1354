//! Counters, gauges and histograms. All are declared in one file, from which the manual's list is generated.

mod declared;

use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry::metrics::{AsyncInstrument, Meter};
use opentelemetry::{KeyValue, global};

pub use self::declared::*;

/// The names and values of the labels of one series.
pub type Labels<'a> = &'a [(&'static str, &'a str)];

/// Takes the value of one series of a gauge.
pub type Observe<'a> = &'a dyn Fn(u64, Labels<'_>);

/// What the manual says of a metric.
pub struct Declaration {
    /// Its name in OTLP. Prometheus adds `_total` to a counter's, and `_seconds` to a histogram's.
    pub name: &'static str,
    /// Its type.
    pub kind: Kind,
    /// Each label, with its values if they are few.
    pub labels: &'static [(&'static str, &'static [&'static str])],
    /// What it means.
    pub help: &'static str,
}

/// The type of a metric.
#[derive(Clone, Copy)]
pub enum Kind {
    /// It only grows.
    Counter,
    /// It is the present state.
    Gauge,
    /// Durations, in buckets with these upper bounds in seconds.
    Histogram(&'static [f64]),
}

impl Declaration {
    fn attributes(&self, labels: Labels<'_>) -> Vec<KeyValue> {
        debug_assert!(
            labels.iter().map(|(name, _)| name).eq(self.labels.iter().map(|(name, _)| name)),
            "{} is declared with other labels than {labels:?}",
            self.name
        );
        labels.iter().map(|&(name, value)| KeyValue::new(name, value.to_owned())).collect()
    }
}

fn meter() -> Meter {
    global::meter("towline")
}

/// A metric that the code adds to. It is registered at its first use.
pub struct Recorded<T> {
    declaration: &'static Declaration,
    instrument: OnceLock<T>,
}

/// Counts events.
pub type Counter = Recorded<opentelemetry::metrics::Counter<u64>>;

/// Counts durations by their length.
pub type Histogram = Recorded<opentelemetry::metrics::Histogram<f64>>;

impl<T> Recorded<T> {
    const fn new(declaration: &'static Declaration) -> Self {
        Self { declaration, instrument: OnceLock::new() }
    }
}

impl Counter {
    /// Adds one to a series.
    pub fn increment(&self, labels: Labels<'_>) {
        let Declaration { name, help, .. } = *self.declaration;
        let register = || meter().u64_counter(name).with_description(help).build();
        self.instrument.get_or_init(register).add(1, &self.declaration.attributes(labels));
    }
}

impl Histogram {
    /// Adds a duration to a series.
    pub fn record(&self, took: Duration, labels: Labels<'_>) {
        let Declaration { name, help, kind, .. } = *self.declaration;
        let register = || {
            let bounds = if let Kind::Histogram(bounds) = kind { bounds } else { &[] };
            let meter = meter();
            let histogram = meter.f64_histogram(name).with_unit("s").with_description(help);
            histogram.with_boundaries(bounds.to_vec()).build()
        };
        let attributes = self.declaration.attributes(labels);
        self.instrument.get_or_init(register).record(took.as_secs_f64(), &attributes);
    }
}

/// A gauge or a counter that is read at each collection. A series that is not reported is gone.
pub struct Observed(&'static Declaration);

impl Observed {
    const fn new(declaration: &'static Declaration) -> Self {
        Self(declaration)
    }

    /// Registers `read`, which reports the series.
    pub fn observe(&self, read: impl Fn(Observe<'_>) + Send + Sync + 'static) {
        let (declaration, meter) = (self.0, meter());
        let Declaration { name, help, kind, .. } = *declaration;
        let callback = move |series: &dyn AsyncInstrument<u64>| {
            read(&|value, labels| series.observe(value, &declaration.attributes(labels)))
        };
        if matches!(kind, Kind::Counter) {
            meter
                .u64_observable_counter(name)
                .with_description(help)
                .with_callback(callback)
                .build();
        } else {
            meter.u64_observable_gauge(name).with_description(help).with_callback(callback).build();
        }
    }
}
