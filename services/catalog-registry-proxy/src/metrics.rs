//! Catalog metrics. OLM's own carry a catalog's name, so they cover only the local cluster.

use std::sync::LazyLock;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::Histogram;
use tonic::{Code, Status};
use towline_controller::ObjectKey;
use towline_proxy_dialer::Hop;
use towline_server::metrics::Counter;

static LOADS: LazyLock<Histogram<f64>> = LazyLock::new(|| {
    opentelemetry::global::meter("towline")
        .f64_histogram("towline_catalog_load_duration")
        .with_unit("s")
        .with_description("How long it took to read a catalog.")
        .with_boundaries(vec![0.01, 0.05, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0])
        .build()
});
static DIAL_FAILURES: LazyLock<Counter> = LazyLock::new(|| {
    Counter::new("towline_catalog_dial_failures", "Failed attempts to reach a catalog server.")
});
static BUNDLES: LazyLock<Counter> =
    LazyLock::new(|| Counter::new("towline_bundle_requests", "Requests for a bundle's manifests."));
pub(crate) static SNAPSHOTS: LazyLock<Counter> = LazyLock::new(|| {
    Counter::new("catalog_source_snapshots", "Snapshots taken of a CatalogSource.")
});

pub(crate) fn loaded(took: Duration, succeeded: bool) {
    let outcome = if succeeded { "succeeded" } else { "failed" };
    LOADS.record(took.as_secs_f64(), &[KeyValue::new("outcome", outcome)]);
}

pub(crate) fn dial_failed(hop: Hop) {
    let hop = match hop {
        Hop::Policy => "policy",
        Hop::Proxy => "proxy",
        Hop::Target => "target",
    };
    DIAL_FAILURES.increment(&[("hop", hop)]);
}

pub(crate) fn bundle_served(error: Option<&Status>) {
    let outcome = match error.map(Status::code) {
        None => "served",
        Some(Code::NotFound) => "gone",
        Some(Code::Aborted) => "pull_failed",
        Some(Code::FailedPrecondition) => "unreadable",
        Some(_) => "unavailable",
    };
    BUNDLES.increment(&[("outcome", outcome)]);
}

pub(crate) fn labels(catalog: &ObjectKey) -> [(&'static str, &str); 2] {
    [("namespace", &catalog.namespace), ("name", &catalog.name)]
}
