//! The gauges, which are read from the catalogs at each collection.

use std::collections::BTreeMap;
use std::sync::Arc;

use towline_controller::UNTRACKED;
use towline_fleet::LOCAL;
use towline_proto::v1::CatalogHealth;
use towline_server::metrics::{self, Observe, Observed};

use crate::metrics::labels;
use crate::replica::Replica;
use crate::state::Catalog;

const STATES: [&str; 5] = ["ready", "stale", "loading", "failing", "invalid"];

pub(crate) fn observe(replica: &Arc<Replica>) {
    let register = |metric: &Observed, read: fn(&Replica, Observe<'_>)| {
        let replica = Arc::clone(replica);
        metric.observe(move |observe| read(&replica, observe));
    };
    register(&metrics::CATALOGS, |replica, observe| {
        for guest in replica.guests.all() {
            let mut counts = BTreeMap::from(STATES.map(|state| (state, 0)));
            for catalog in guest.catalogs.all() {
                *counts.entry(state_of(&catalog)).or_default() += 1;
            }
            for (state, count) in counts {
                observe(count, &[("guest", &guest.catalogs.guest.id), ("state", state)]);
            }
        }
    });
    register(&metrics::CATALOG_SNAPSHOTS_HELD, |replica, observe| {
        observe(replica.snapshots.count() as u64, &[]);
    });
    register(&metrics::CATALOG_SOURCE_COUNT, |replica, observe| {
        let guests = replica.guests.all();
        observe(guests.iter().map(|guest| guest.catalogs.all().len() as u64).sum(), &[]);
    });
    register(&metrics::CATALOGSOURCE_READY, |replica, observe| {
        for catalog in replica.guests.get(LOCAL).into_iter().flat_map(|guest| guest.catalogs.all())
        {
            let is_ready = catalog.state(UNTRACKED).health == CatalogHealth::Ready;
            observe(is_ready.into(), &labels(&catalog.key));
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
