//! The settings of a client and of one pull.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::{Keyring, MirrorRule, Policy, Reference, RegistriesConf, mirrors};

/// How much one image may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The longest silence from a registry.
    pub stall: Duration,
    /// The longest download of one layer.
    pub layer_time: Duration,
    /// The compressed size of all layers together.
    pub download_bytes: u64,
    /// What all layers together may expand to, wanted or not.
    pub expanded_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            stall: Duration::from_secs(30),
            layer_time: Duration::from_mins(15),
            download_bytes: 4 << 30,
            expanded_bytes: 16 << 30,
        }
    }
}

/// The certificates that are trusted in addition to the system's roots.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trust {
    /// PEM bundles for every host.
    pub roots: Vec<Vec<u8>>,
    /// PEM bundles for one `HOST` or `HOST:PORT` each. A registry's also serves its token server and its storage.
    pub host_roots: BTreeMap<String, Vec<u8>>,
    /// Hosts (`HOST[:PORT]` or `*.DOMAIN`) that may use any certificate, or plain HTTP. So may the hosts to which
    /// such a registry sends us.
    pub insecure: Vec<String>,
}

/// Which entry of a manifest list is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Platform {
    /// Linux on our own architecture; else one for any platform, one for Linux, or the first.
    #[default]
    Native,
    /// The first that is an image.
    First,
}

/// The settings of one pull.
#[derive(Clone, Debug, Default, Hash)]
pub struct Access {
    /// The pull secrets. They are tried in order, and then an anonymous pull is.
    pub keyrings: Vec<Keyring>,
    /// The cluster's mirrors.
    pub mirrors: Vec<MirrorRule>,
    /// The mirrors, locations and blocks in `registries.conf`. Its mirrors are tried after the cluster's.
    pub registries: Arc<RegistriesConf>,
    /// The image policies. Each must be met, so that none can loosen another.
    pub policies: Vec<Policy>,
    /// Which entry of a manifest list is read.
    pub platform: Platform,
}

impl Access {
    /// Whether a pull of this image goes to the registry in its name and to no other.
    pub fn asks_only_source(&self, reference: &Reference) -> bool {
        let sources = mirrors::sources(&self.mirrors, &self.registries, reference);
        self.policies.iter().all(|policy| policy.admit(reference).is_ok())
            && sources.is_ok_and(|sources| sources.references == std::slice::from_ref(reference))
    }
}
