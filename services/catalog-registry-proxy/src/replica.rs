//! What this replica holds.

use std::sync::Arc;

use towline_fleet::PerGuest;
use towline_server::Pace;

use crate::pull::{self, Images};
use crate::snapshots::Snapshots;
use crate::state::Catalogs;
use crate::status::services::Endpoint;

/// What the guests of this replica share.
pub(crate) struct Replica {
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) probes: Pace,
    pub(crate) images: Arc<pull::Shared>,
    pub(crate) endpoint: Option<Endpoint>,
    pub(crate) guests: PerGuest<Held>,
}

/// What this replica has of one guest.
pub(crate) struct Held {
    pub(crate) catalogs: Arc<Catalogs>,
    pub(crate) images: Arc<Images>,
}
