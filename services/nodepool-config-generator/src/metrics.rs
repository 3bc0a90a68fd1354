//! This service's metrics. Their labels take a few fixed values, whatever the number of pools.

use std::sync::LazyLock;

use opentelemetry::global;
use opentelemetry::metrics::Counter;

pub(crate) struct Metrics {
    pub(crate) lookups: Counter<u64>,
    pub(crate) secret_writes: Counter<u64>,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let counter = |name, description| {
        global::meter("towline").u64_counter(name).with_description(description).build()
    };
    Metrics {
        lookups: counter(
            "towline_nodepool_image_lookups",
            "Look-ups of release images and labels in a registry",
        ),
        secret_writes: counter(
            "towline_nodepool_secret_writes",
            "Writes to token and user-data Secrets",
        ),
    }
});
