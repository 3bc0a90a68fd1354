//! What this replica holds.

use std::net::SocketAddr;
use std::sync::Arc;

use towline_fleet::{ManagedCluster, PerGuest};
use towline_server::Pace;

use crate::pull::{self, Images};
use crate::snapshots::Snapshots;
use crate::state::Catalogs;
use crate::{sources, status};

/// What the guests of this replica share.
pub(crate) struct Replica {
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) probes: Pace,
    pub(crate) images: Arc<pull::Shared>,
    /// Where this pod serves `api.Registry` to packageserver.
    pub(crate) endpoint: Option<SocketAddr>,
    pub(crate) guests: PerGuest<GuestState>,
}

/// What this replica has of one guest.
pub(crate) struct GuestState {
    pub(crate) catalogs: Arc<Catalogs>,
    pub(crate) images: Arc<Images>,
}

/// Runs all the work for one guest, until this future is dropped.
pub(crate) async fn manage(replica: Arc<Replica>, guest: Arc<ManagedCluster>) {
    let catalogs = Catalogs::start(guest, Arc::clone(&replica.snapshots), replica.probes.clone());
    let images = Images::new(Arc::clone(&replica.images), Arc::clone(&catalogs));
    let guest_state = Arc::new(GuestState { catalogs: Arc::clone(&catalogs), images });
    let _stop = catalogs.stop_on_drop();
    let _registration = replica.guests.register(&catalogs.guest.id, &guest_state);
    tokio::join!(
        catalogs.run(),
        guest_state.images.run(),
        status::run(&catalogs, replica.endpoint),
        sources::image::run(&guest_state.images),
        sources::config_map::run(&catalogs)
    );
}
