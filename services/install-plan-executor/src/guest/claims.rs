//! What FleetSubscriptions declare for one guest.

use std::collections::BTreeMap;
use std::sync::Arc;

use towline_fleet_subscription::{Desired, Template};

/// The FleetSubscriptions that select one guest, by package.
pub(crate) type Claims = BTreeMap<String, Vec<Claim>>;

/// What one FleetSubscription declares for one guest.
#[derive(Clone)]
pub(crate) struct Claim {
    pub(crate) template: Arc<Template>,
    pub(crate) desired: Arc<Desired>,
}

impl PartialEq for Claim {
    fn eq(&self, other: &Self) -> bool {
        (&self.template.uid, self.template.generation, &self.desired.revision)
            == (&other.template.uid, other.template.generation, &other.desired.revision)
    }
}
