//! Makes counters and gauges with the meter of the process.

use opentelemetry::{KeyValue, global};

/// The names and values of the labels of one series.
pub type Labels<'a> = &'a [(&'static str, &'a str)];

/// Takes the value of one series of a gauge.
pub type Observe<'a> = &'a dyn Fn(u64, Labels<'_>);

fn attributes(labels: Labels<'_>) -> Vec<KeyValue> {
    labels.iter().map(|&(name, value)| KeyValue::new(name, value.to_owned())).collect()
}

/// Counts events.
pub struct Counter(opentelemetry::metrics::Counter<u64>);

impl Counter {
    /// Registers the counter.
    pub fn new(name: &'static str, help: &'static str) -> Self {
        Self(global::meter("towline").u64_counter(name).with_description(help).build())
    }

    /// Adds one to a series.
    pub fn increment(&self, labels: Labels<'_>) {
        self.0.add(1, &attributes(labels));
    }
}

/// Registers a gauge, whose series `read` reports at each collection.
pub fn gauge(
    name: &'static str,
    help: &'static str,
    read: impl Fn(Observe<'_>) + Send + Sync + 'static,
) {
    let meter = global::meter("towline");
    let gauge =
        meter.u64_observable_gauge(name).with_description(help).with_callback(move |gauge| {
            read(&|value, labels| gauge.observe(value, &attributes(labels)))
        });
    gauge.build();
}
