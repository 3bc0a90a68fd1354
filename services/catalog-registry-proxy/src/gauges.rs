//! The gauges, which are read from the catalogs at each collection.

use std::sync::Arc;

use opentelemetry::KeyValue;
use towline_controller::UNTRACKED;
use towline_fleet::LOCAL;
use towline_proto::v1::CatalogHealth;

use crate::metrics::labels;
use crate::replica::Replica;
use crate::state::Catalog;

/// Hands a gauge its value for each set of labels.
type Read = fn(&Replica, &dyn Fn(usize, &[KeyValue]));

/// Registers the gauges.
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
        for held in replica.guests.all() {
            let guest = &held.catalogs.guest.id;
            let states: Vec<&str> =
                held.catalogs.all().iter().map(|catalog| state_of(catalog)).collect();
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
        observe(replica.guests.all().iter().map(|held| held.catalogs.all().len()).sum(), &[]);
    });
    gauge("catalogsource_ready", "Whether a CatalogSource answers.", |replica, observe| {
        for catalog in replica.guests.get(LOCAL).into_iter().flat_map(|held| held.catalogs.all()) {
            observe(
                usize::from(catalog.state(UNTRACKED).health == CatalogHealth::Ready),
                &labels(&catalog.key.namespace, &catalog.key.name),
            );
        }
    });
}

fn state_of(catalog: &Catalog) -> &'static str {
    let state = catalog.state(UNTRACKED);
    match state.health {
        CatalogHealth::Ready if state.error.is_empty() => "ready",
        CatalogHealth::Ready => "stale",
        CatalogHealth::Failing => "failing",
        CatalogHealth::Invalid => "invalid",
        CatalogHealth::Loading | CatalogHealth::Unspecified => "loading",
    }
}
