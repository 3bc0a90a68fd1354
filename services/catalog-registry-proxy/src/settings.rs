//! The settings of this service.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::packages::PackageSettings;
use crate::pull::{ImageSettings, RegistrySettings};

/// The settings under `[catalog]`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Where manifests are kept. It may be emptied at any time. The default is the temporary folder.
    #[schemars(extend("default" = null))]
    pub cache_dir: PathBuf,
    /// This pod's IP address. With it, packageserver is served the catalogs that have no server of their own. A fleet cannot have it.
    pub registry_host: Option<IpAddr>,
    /// The port on which packageserver is served, without TLS.
    pub registry_port: u16,
    /// Image pulls and image catalogs.
    pub images: ImageSettings,
    /// Mirrors, CAs and image policy for every cluster.
    pub registries: RegistrySettings,
    /// Serving PackageManifests.
    pub packages: PackageSettings,
    /// The address on which to listen for packageserver, if traffic to `registry_host` is translated on its way.
    pub registry_bind: Option<IpAddr>,
    /// The most health checks a second, over all the catalog servers of a replica.
    pub health_check_rate: NonZeroU32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cache_dir: std::env::temp_dir(),
            registry_host: None,
            registry_port: 50052,
            images: ImageSettings::default(),
            registries: RegistrySettings::default(),
            packages: PackageSettings::default(),
            registry_bind: None,
            health_check_rate: NonZeroU32::new(200).unwrap_or(NonZeroU32::MIN),
        }
    }
}
