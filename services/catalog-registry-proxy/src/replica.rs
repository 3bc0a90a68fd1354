//! What this replica holds.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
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
    pub(crate) guests: RwLock<HashMap<String, Arc<Held>>>,
}

/// What this replica has of one guest.
pub(crate) struct Held {
    pub(crate) catalogs: Arc<Catalogs>,
    pub(crate) images: Arc<Images>,
}
