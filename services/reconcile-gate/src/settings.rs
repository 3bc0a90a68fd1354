//! The settings of this service.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

/// The settings under `[gate]`.
#[derive(Clone, Debug, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// How many reconciles one guest may have at once.
    pub(crate) guest_concurrency: NonZeroU32,
    /// How many API requests a second go to one guest.
    pub(crate) guest_rate: NonZeroU32,
    /// How many reconciles run at once in all.
    pub(crate) fleet_concurrency: NonZeroU32,
    /// How many API requests a second are made in all.
    pub(crate) fleet_rate: NonZeroU32,
    /// How long one reconcile counts against the concurrency.
    #[serde(deserialize_with = "towline_server::settings::duration")]
    pub(crate) admission_limit: Duration,
    /// The ports that Guests are given for their PackageManifests.
    #[serde(deserialize_with = "crate::guest_status::ports::range")]
    pub(crate) packages_ports: RangeInclusive<u16>,
    /// The Helm release whose roles the gate binds, in the namespaces where the other services need them. The chart sets it.
    pub(crate) release: Option<String>,
    /// A folder with a kubeconfig for each management cluster whose policies are followed. A file has its cluster's name.
    pub(crate) followed_clusters: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        let count = |count: u32| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        Self {
            guest_concurrency: count(64),
            guest_rate: count(1000),
            fleet_concurrency: count(1024),
            fleet_rate: count(10_000),
            admission_limit: Duration::from_secs(30),
            packages_ports: 20_000..=29_999,
            release: None,
            followed_clusters: None,
        }
    }
}
