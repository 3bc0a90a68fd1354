//! This service's metrics. Their labels take a few fixed values, whatever the number of pools.

use std::sync::LazyLock;

use towline_server::metrics::Counter;

pub(crate) static LOOKUPS: LazyLock<Counter> = LazyLock::new(|| {
    let help = "Look-ups of release images and labels in a registry";
    Counter::new("towline_nodepool_image_lookups", help)
});
pub(crate) static SECRET_WRITES: LazyLock<Counter> = LazyLock::new(|| {
    Counter::new("towline_nodepool_secret_writes", "Writes to token and user-data Secrets")
});
