//! Catalog metrics. OLM's own carry a catalog's name, so they cover only the local cluster.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram};
use tonic::{Code, Status};
use towline_fleet::LOCAL;
use towline_proto::v1::CatalogHealth;
use towline_proxy_dialer::Hop;

use crate::Replica;
use crate::catalogs::Key;
use crate::slot::Slot;

/// Hands a gauge its value for each set of labels.
type Read = fn(&Replica, &dyn Fn(usize, &[KeyValue]));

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

pub(crate) fn snapshot_taken(local: Option<&Key>) {
    if let Some(key) = local {
        METRICS.snapshots.add(1, &labels(key));
    }
}

fn labels(key: &Key) -> [KeyValue; 2] {
    [KeyValue::new("namespace", key.namespace.clone()), KeyValue::new("name", key.name.clone())]
}

/// Registers the gauges, which are read from the slots at each collection.
pub(crate) fn observe(replica: &Arc<Replica>) {
    let meter = opentelemetry::global::meter("towline");
    let gauge = |name: &'static str, help: &'static str, read: Read| {
        let replica = Arc::clone(replica);
        let builder = meter.u64_observable_gauge(name).with_description(help);
        builder
            .with_callback(move |gauge| {
                read(&replica, &|value, labels| gauge.observe(value as u64, labels))
            })
            .build();
    };
    gauge("towline_catalogs", "CatalogSources by state.", |replica, observe| {
        for (guest, held) in replica.guests.read().iter() {
            let states: Vec<&str> =
                held.catalogs.slots().iter().map(|slot| state_of(slot)).collect();
            for state in ["ready", "stale", "loading", "failing", "invalid"] {
                let count = states.iter().filter(|&&it| it == state).count();
                observe(
                    count,
                    &[KeyValue::new("guest", guest.clone()), KeyValue::new("state", state)],
                );
            }
        }
    });
    gauge(
        "towline_catalog_snapshots_held",
        "Distinct catalog contents in memory.",
        |replica, observe| {
            observe(replica.snapshots.count(), &[]);
        },
    );
    gauge("catalog_source_count", "CatalogSources.", |replica, observe| {
        observe(replica.guests.read().values().map(|held| held.catalogs.slots().len()).sum(), &[]);
    });
    gauge("catalogsource_ready", "Whether a CatalogSource answers.", |replica, observe| {
        for slot in
            replica.guests.read().get(LOCAL).into_iter().flat_map(|held| held.catalogs.slots())
        {
            observe(usize::from(slot.state().health == CatalogHealth::Ready), &labels(&slot.key));
        }
    });
}

fn state_of(slot: &Slot) -> &'static str {
    let state = slot.state();
    match state.health {
        CatalogHealth::Ready if state.error.is_empty() => "ready",
        CatalogHealth::Ready => "stale",
        CatalogHealth::Failing => "failing",
        CatalogHealth::Invalid => "invalid",
        CatalogHealth::Loading | CatalogHealth::Unspecified => "loading",
    }
}
