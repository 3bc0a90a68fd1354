use std::sync::LazyLock;

use opentelemetry::metrics::{Counter, Histogram};

pub(crate) struct Metrics {
    pub(crate) reconciles: Counter<u64>,
    pub(crate) duration: Histogram<f64>,
    pub(crate) dropped: Counter<u64>,
    pub(crate) ungated: Counter<u64>,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let meter = opentelemetry::global::meter("towline");
    let counter = |name: &'static str, help: &'static str| {
        meter.u64_counter(name).with_description(help).build()
    };
    Metrics {
        reconciles: counter("towline_reconciles", "Reconciles that ran."),
        duration: meter
            .f64_histogram("towline_reconcile_duration")
            .with_unit("s")
            .with_description("How long a reconcile ran.")
            .with_boundaries(vec![0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0])
            .build(),
        dropped: counter(
            "towline_events_dropped",
            "Events that caused no reconcile and no call to the gate.",
        ),
        ungated: counter(
            "towline_reconciles_ungated",
            "Reconciles admitted locally because the gate was down.",
        ),
    }
});
