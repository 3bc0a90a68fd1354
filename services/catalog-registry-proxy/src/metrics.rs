//! Catalog metrics. OLM's own carry a catalog's name, so they cover only the local cluster.

use std::sync::LazyLock;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram};
use tonic::{Code, Status};
use towline_proxy_dialer::Hop;

struct Metrics {
    loads: Histogram<f64>,
    dial_failures: Counter<u64>,
    bundles: Counter<u64>,
    snapshots: Counter<u64>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let meter = opentelemetry::global::meter("towline");
    let counter = |name: &'static str, help: &'static str| {
        meter.u64_counter(name).with_description(help).build()
    };
    Metrics {
        loads: meter
            .f64_histogram("towline_catalog_load_duration")
            .with_unit("s")
            .with_description("How long it took to read a catalog.")
            .with_boundaries(vec![0.01, 0.05, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0])
            .build(),
        dial_failures: counter(
            "towline_catalog_dial_failures",
            "Failed attempts to reach a catalog server.",
        ),
        bundles: counter("towline_bundle_requests", "Requests for a bundle's manifests."),
        snapshots: counter("catalog_source_snapshots", "Snapshots taken of a CatalogSource."),
    }
});

pub(crate) fn loaded(took: Duration, succeeded: bool) {
    METRICS.loads.record(
        took.as_secs_f64(),
        &[KeyValue::new("outcome", if succeeded { "succeeded" } else { "failed" })],
    );
}

pub(crate) fn dial_failed(hop: Hop) {
    let hop = match hop {
        Hop::Policy => "policy",
        Hop::Proxy => "proxy",
        Hop::Target => "target",
    };
    METRICS.dial_failures.add(1, &[KeyValue::new("hop", hop)]);
}

pub(crate) fn bundle_served(error: Option<&Status>) {
    let outcome = match error.map(Status::code) {
        None => "served",
        Some(Code::NotFound) => "gone",
        Some(Code::Aborted) => "pull_failed",
        Some(Code::FailedPrecondition) => "unreadable",
        Some(_) => "unavailable",
    };
    METRICS.bundles.add(1, &[KeyValue::new("outcome", outcome)]);
}

pub(crate) fn snapshot_taken(namespace: &str, name: &str) {
    METRICS.snapshots.add(1, &labels(namespace, name));
}

pub(crate) fn labels(namespace: &str, name: &str) -> [KeyValue; 2] {
    [KeyValue::new("namespace", namespace.to_owned()), KeyValue::new("name", name.to_owned())]
}
