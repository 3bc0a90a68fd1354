//! The settings for serving PackageManifests.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use towline_server::settings::duration;
use towline_server::tls::{self, Profile, ServerConfig};

/// The settings under `[catalog.packages]`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PackageSettings {
    /// For one cluster: where to serve its PackageManifests. The flag is `--packages-listen`.
    pub listen: Option<SocketAddr>,
    /// The PEM certificate for `listen`, which is read for each connection. Without it, the process signs one itself.
    pub cert: Option<PathBuf>,
    /// The key of `cert`.
    pub key: Option<PathBuf>,
    /// A file whose content is kept as the `caBundle` of the APIService, while its Service is in the namespace of the Leases.
    pub api_service_ca: Option<PathBuf>,
    /// For a fleet: the IP address at which the guests' API servers reach this replica, if not that of gRPC.
    pub advertise: Option<IpAddr>,
    /// For a fleet: how long a port is still served after it was taken out of its EndpointSlice.
    #[serde(deserialize_with = "duration")]
    pub linger: Duration,
}

impl Default for PackageSettings {
    fn default() -> Self {
        let (listen, cert, key, api_service_ca, advertise) = Default::default();
        Self { listen, cert, key, api_service_ca, advertise, linger: Duration::from_secs(15) }
    }
}

/// The certificate of one cluster's port.
pub(super) enum Certificate {
    /// A certificate and its key, which are read for each connection so that a renewal needs no restart.
    Files([PathBuf; 2]),
    SelfSigned(Arc<ServerConfig>),
}

impl PackageSettings {
    pub(super) fn certificate(&self, address: IpAddr) -> anyhow::Result<Certificate> {
        let certificate = match (self.cert.clone(), self.key.clone()) {
            (Some(cert), Some(key)) => Certificate::Files([cert, key]),
            (None, None) => {
                let made =
                    rcgen::generate_simple_self_signed(["localhost".into(), address.to_string()])?;
                let (cert, key) = (made.cert.pem(), made.signing_key.serialize_pem());
                Certificate::SelfSigned(tls::api_server(&cert, &key, Profile::default())?)
            }
            _ => bail!("give both catalog.packages.cert and catalog.packages.key, or neither"),
        };
        certificate.config()?;
        Ok(certificate)
    }
}

impl Certificate {
    pub(super) fn config(&self) -> anyhow::Result<Arc<ServerConfig>> {
        match self {
            Self::SelfSigned(config) => Ok(Arc::clone(config)),
            Self::Files([cert, key]) => {
                tls::api_server(&tls::read(cert)?, &tls::read(key)?, Profile::default())
                    .with_context(|| format!("cannot serve TLS with {}", cert.display()))
            }
        }
    }
}
