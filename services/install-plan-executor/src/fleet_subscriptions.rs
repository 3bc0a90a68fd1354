//! The executor's side of FleetSubscriptions.
//!
//! ```text
//! management cluster ─▶ claims ─▶ controller: what to write ─▶ outcomes ─▶ reporter ◀─▶ gate
//!                                      ▲────────────── may this guest change now? ──────┘
//! ```
//!
//! The declarations are read here and not asked of the gate, so the gate can delay a write but never choose one.

mod controller;
mod objects;
mod reporter;
mod restart;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tokio::sync::watch;
use towline_controller::Tracked;
use towline_fleet_subscription::Outcome;
use towline_server::Channel;

pub use self::objects::install;
pub(crate) use self::objects::preview;
use crate::guest::Cluster;
use crate::guest::claims::{Claim, Claims};
use crate::policies::{FleetView, Source};

/// What the controller and the reporter of one guest share.
#[derive(Default)]
struct Shared {
    /// The generation that the gate lets change the guest, by the UID of its FleetSubscription.
    admitted: Tracked<HashMap<String, i64>>,
    /// The last outcome of each FleetSubscription by its UID, with the claim that it is about.
    outcomes: watch::Sender<HashMap<String, (Claim, Outcome)>>,
}

/// Works on one guest until this future is dropped. A guest has no controller for this until there is a FleetSubscription.
pub(crate) async fn run(cluster: &Arc<Cluster>, source: &Source, gate: Channel) {
    let (fleet, shared) = (watch::Sender::<FleetView>::default(), Arc::<Shared>::default());
    let follow = source.follow_fleet(&cluster.guest.id, |view| {
        let mut claims = Claims::new();
        for template in view.templates.iter().filter(|template| template.selects(&view.labels)) {
            let desired =
                Arc::new(template.desired(&view.labels, &cluster.guest.global_catalog_namespace));
            claims
                .entry(desired.package.clone())
                .or_default()
                .push(Claim { template: Arc::clone(template), desired });
        }
        cluster.claims.update_in(None, |old| {
            let packages: BTreeSet<_> = old.keys().chain(claims.keys()).cloned().collect();
            *old = claims;
            packages
        });
        fleet.send_replace(view);
    });
    let work = async {
        drop(fleet.subscribe().wait_for(|view| !view.templates.is_empty()).await);
        if !cluster.guest.observing() {
            let controller =
                Arc::new(controller::Installer::new(Arc::clone(cluster), Arc::clone(&shared)));
            Box::pin(async {
                tokio::join!(
                    cluster.guest.run(controller),
                    reporter::run(cluster, &shared, fleet.subscribe(), gate)
                )
            })
            .await;
        }
    };
    tokio::join!(follow, work);
}
