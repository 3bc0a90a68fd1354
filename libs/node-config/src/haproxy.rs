//! How a node reaches its API server: through HAProxy, or through a forwarder that speaks to an HTTP proxy.

mod address;
mod text;

pub(crate) use self::address::{Address, Url};

/// The meaning of the generated MachineConfig. Every value is safe to write into its files.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ApiProxy {
    pub(crate) image: String,
    pub(crate) listen: Address,
    pub(crate) upstream: Address,
    pub(crate) via: Via,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Via {
    Haproxy {
        /// Sent in a PROXY protocol header, so that a shared ingress can tell clusters apart.
        cluster_id: Option<String>,
        health_path: String,
    },
    /// The proxy's URL without its scheme. It may hold a password.
    HttpProxy(String),
}
