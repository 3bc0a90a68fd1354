//! What this replica holds.

use std::net::SocketAddr;
use std::sync::Arc;

use towline_fleet::{ManagedCluster, PerGuest};
use towline_server::Pace;

use crate::packages::{self, Holder, PortStates};
use crate::pull::default_catalogs::{DefaultCatalogs, Management};
use crate::pull::{self, Images};
use crate::snapshots::Snapshots;
use crate::state::Catalogs;
use crate::{sources, status};

/// What the guests of this replica share.
pub(crate) struct Replica {
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) probes: Pace,
    pub(crate) images: Arc<pull::Shared>,
    pub(crate) management: Arc<Management>,
    /// Where this pod serves `api.Registry` to packageserver.
    pub(crate) endpoint: Option<SocketAddr>,
    /// Whether the PackageManifests of its own cluster are served. In a fleet, each Guest says.
    pub(crate) serves_local_packages: bool,
    pub(crate) ports: PortStates,
    pub(crate) guests: PerGuest<GuestState>,
}

/// What this replica has of one guest.
pub(crate) struct GuestState {
    pub(crate) catalogs: Arc<Catalogs>,
    pub(crate) images: Arc<Images>,
    /// It is set if its PackageManifests are served.
    pub(crate) packages: Option<Holder>,
}

/// Runs all the work for one guest, until this future is dropped.
pub(crate) async fn manage(replica: Arc<Replica>, guest: Arc<ManagedCluster>) {
    let serves_packages = guest
        .object
        .as_ref()
        .map_or(replica.serves_local_packages, |object| object.spec.packages.is_some());
    let packages = serves_packages.then(|| Holder::start(&guest));
    let defaults = DefaultCatalogs::start(&replica.management, &guest);
    let catalogs =
        Catalogs::start(guest, Arc::clone(&replica.snapshots), replica.probes.clone(), defaults);
    let images = Images::new(Arc::clone(&replica.images), Arc::clone(&catalogs));
    let guest_state = Arc::new(GuestState { catalogs: Arc::clone(&catalogs), images, packages });
    let _stop = catalogs.stop_on_drop();
    let _registration = replica.guests.register(&catalogs.guest.id, &guest_state);
    tokio::join!(
        catalogs.run(serves_packages),
        guest_state.images.run(),
        packages::run(&replica, &guest_state),
        status::run(&catalogs, replica.endpoint, serves_packages),
        sources::image::run(&guest_state.images),
        sources::config_map::run(&catalogs)
    );
}
