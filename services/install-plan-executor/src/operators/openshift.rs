//! Keeps the ClusterOperators that olm-operator keeps on OpenShift.

use std::sync::Arc;

use towline_budget::Degradation;
use towline_controller::{Reads, Scope};
use towline_kube_types::olm::CsvPhase;
use towline_operators::openshift::upgrade_blocker;

use super::caches::Caches;
use crate::cluster_operator::{OLM_NAMESPACE, Seen, keep};

const NAME: &str = "operator-lifecycle-manager";

/// Does nothing unless the guest has a ClusterOperator for the catalog operator too.
pub(super) async fn run(caches: &Arc<Caches>) {
    let guest = caches.guest();
    let Some(release) = guest.cluster_operator.as_ref().map(|wanted| wanted.version.clone()) else {
        return;
    };
    let (for_olm, for_packages, version) =
        (Arc::clone(caches), Arc::clone(caches), release.clone());
    tokio::join!(
        keep(guest, NAME.to_owned(), release.clone(), move |read| of_operators(
            &for_olm, &version, read
        )),
        keep(guest, format!("{NAME}-packageserver"), release, move |read| of_packageserver(
            &for_packages,
            read
        )),
    );
}

fn of_operators(caches: &Caches, release: &str, read: &Reads) -> Seen {
    let release = release.to_owned();
    let blockers = caches.csvs.pick(read, Scope::All, move |csv| upgrade_blocker(csv, &release));
    let blocker = (!blockers.is_empty()).then(|| Degradation {
        reason: "IncompatibleOperatorsInstalled".to_owned(),
        message: format!(
            "upgrade or uninstall these operators before the next minor release: {}",
            blockers.join("; ")
        ),
    });
    Seen { available: Some(Ok(())), degraded: None, blocker }
}

/// Under HyperShift there is no such CSV, and HyperShift writes that ClusterOperator itself.
fn of_packageserver(caches: &Caches, read: &Reads) -> Seen {
    let mut available =
        caches.csvs.pick(read, Scope::Object(OLM_NAMESPACE, "packageserver"), |csv| {
            let status = csv.status.as_ref()?;
            let message = format!(
                "ClusterServiceVersion {OLM_NAMESPACE}/packageserver is {:.63}: {}",
                status.phase, status.message
            );
            let failure =
                Degradation { reason: "ClusterServiceVersionNotSucceeded".to_owned(), message };
            Some(if status.phase == CsvPhase::Succeeded { Ok(()) } else { Err(failure) })
        });
    Seen { available: available.pop(), ..Seen::default() }
}
