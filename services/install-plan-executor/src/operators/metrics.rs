//! The metrics of olm-operator, under its names.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use towline_controller::UNTRACKED;
use towline_fleet::PerGuest;
use towline_kube_types::olm::CsvPhase;
use towline_server::metrics::{self, Observe, Observed};

use super::caches::Caches;

pub(super) fn observe(running: &Arc<PerGuest<Caches>>, fleet: bool) {
    let register = |metric: &Observed, read: fn(&[Arc<Caches>], Observe<'_>)| {
        let running = Arc::clone(running);
        metric.observe(move |observe| {
            // An olm-operator beside Towline has the same series.
            if let all @ [_, ..] = &running.all()[..] {
                read(all, observe);
            }
        });
    };
    register(&metrics::CSV_COUNT, |all, observe| {
        observe(all.iter().map(|caches| caches.csvs.list(UNTRACKED).len() as u64).sum(), &[]);
    });
    register(&metrics::CSV_UPGRADE_COUNT, |all, observe| {
        observe(all.iter().map(|caches| caches.upgrades.load(Ordering::Relaxed)).sum(), &[]);
    });
    // A series for each CSV is too many for a fleet.
    if !fleet {
        register(&metrics::CSV_SUCCEEDED, |all, observe| each_csv(all, false, observe));
        register(&metrics::CSV_ABNORMAL, |all, observe| each_csv(all, true, observe));
    }
}

fn each_csv(all: &[Arc<Caches>], is_abnormal: bool, observe: Observe<'_>) {
    for csv in all.iter().flat_map(|caches| caches.csvs.list(UNTRACKED)) {
        let has_succeeded = *csv.phase() == CsvPhase::Succeeded;
        let labels = [
            ("namespace", csv.home()),
            ("name", csv.name()),
            ("version", &csv.spec.version),
            ("phase", csv.phase().as_str()),
            ("reason", csv.reason()),
        ];
        if !is_abnormal {
            observe(has_succeeded.into(), &labels[..3]);
        } else if !has_succeeded {
            observe(1, &labels);
        }
    }
}
