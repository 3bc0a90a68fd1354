//! Settings, from the weakest source to the strongest: defaults, a TOML file, the environment, flags.
//!
//! One file can serve all four services: each reads the common keys and its own table.

mod error;
mod file;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use config::{Config, ConfigError, Environment, Map, Value};
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};

pub use self::error::Error;
use crate::ServiceName;

const ANY_LOOPBACK_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// The flags that every service takes.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Flags {
    /// The cluster to manage, or with --fleet the management cluster [default: as kubectl finds it]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<String>,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long)]
    pub context: Option<String>,
    /// The global catalog namespace, or with --fleet where the Leases live [default: olm]
    #[arg(long, short)]
    pub namespace: Option<String>,
    /// Manage every Guest, not the cluster of the kubeconfig
    #[arg(long)]
    pub fleet: bool,
    /// Also run the operators, in place of olm-operator. In a fleet, set spec.runOperators of each Guest
    #[arg(long)]
    pub run_operators: bool,
    /// Also serve PackageManifests there over TLS, in place of packageserver. In a fleet, set spec.packages of each Guest
    #[arg(long, value_name = "IP:PORT")]
    pub packages_listen: Option<SocketAddr>,
    /// Where to serve gRPC [default: a free loopback port]
    #[arg(long, value_name = "IP:PORT")]
    pub listen: Option<SocketAddr>,
    /// Where to serve /healthz, /readyz and /metrics [default: a free loopback port]
    #[arg(long, value_name = "IP:PORT")]
    pub http_listen: Option<SocketAddr>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", env = "TOWLINE_CONFIG", hide_env_values = true)]
    pub config: Option<PathBuf>,
    /// Set any key of the settings file, as in gate.guest_concurrency=8
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

/// The settings that all services share.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Common {
    /// The kubeconfig of the cluster, or in a fleet of the management cluster. The default is `KUBECONFIG`, then
    /// `~/.kube/config`, then the pod's account. One that is broken, or named and absent, is an error.
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context, if not its current one. The context's namespace is not used.
    pub context: Option<String>,
    /// The global catalog namespace, or in a fleet the namespace of the Leases.
    pub namespace: String,
    /// Whether to manage Guests.
    pub fleet: bool,
    /// Without `fleet`: whether to do the job of olm-operator too.
    pub run_operators: bool,
    /// Where gRPC is served over TLS, with health and reflection. Port 0 is any free one, and `[::]` serves IPv4 and IPv6.
    pub listen: SocketAddr,
    /// The host at which other services reach this one, if not that of `listen`. It is needed with `0.0.0.0` or `[::]`.
    pub advertise: Option<String>,
    /// A log level, or a filter such as `info,towline_controller=debug`.
    pub log: String,
    /// Registries that any guest may have Towline dial directly, in the syntax of `NO_PROXY`.
    #[serde(deserialize_with = "list")]
    pub allowed_registries: Vec<String>,
    /// The HTTP endpoint.
    pub http: Http,
    /// Mutual TLS between services.
    pub tls: Tls,
    /// The Lease by which a replica holds its work.
    pub lease: Lease,
    /// What a guest, and all guests together, may use of this replica.
    pub budget: towline_budget::Settings,
    /// Without `fleet`: the name of a ClusterOperator to keep, at the version in `RELEASE_VERSION`. OLM's flag is `--writeStatusName`.
    pub cluster_operator: Option<String>,
}

impl Common {
    /// Where the Leases are. In one cluster that is a namespace that always exists, so that all replicas agree on it.
    pub fn lease_namespace(&self) -> &str {
        self.lease.namespace.as_deref().unwrap_or(if self.fleet {
            &self.namespace
        } else {
            "kube-system"
        })
    }
}

impl Default for Common {
    fn default() -> Self {
        Self {
            kubeconfig: None,
            context: None,
            namespace: "olm".to_owned(),
            fleet: false,
            run_operators: false,
            listen: ANY_LOOPBACK_PORT,
            advertise: None,
            log: "info".to_owned(),
            allowed_registries: Vec::new(),
            http: Http::default(),
            tls: Tls::default(),
            lease: Lease::default(),
            budget: towline_budget::Settings::default(),
            cluster_operator: None,
        }
    }
}

/// Where and how `/healthz`, `/readyz` and `/metrics` are served.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    /// Where `/healthz`, `/readyz` and `/metrics` are served. The flag is `--http-listen`.
    pub listen: SocketAddr,
    /// A certificate with which `http.listen` serves HTTPS. OLM's flag is `--tls-cert`.
    pub cert: Option<PathBuf>,
    /// The key of `cert`. OLM's flag is `--tls-key`.
    pub key: Option<PathBuf>,
    /// A client with a certificate from this CA may read the metrics. OLM's flag is `--client-ca`.
    pub client_ca: Option<PathBuf>,
}

impl Default for Http {
    fn default() -> Self {
        Self { listen: ANY_LOOPBACK_PORT, cert: None, key: None, client_ca: None }
    }
}

/// Mutual TLS between services.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    /// A folder with `tls.crt`, `tls.key` and `ca.crt`. Without it, the process signs its own certificate.
    pub dir: Option<PathBuf>,
}

/// The Lease by which a replica holds its work.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Lease {
    /// Where the Leases live. The default is `kube-system`, or in a fleet the setting `namespace`.
    pub namespace: Option<String>,
    /// How long a silent replica keeps its work, from `2s` to `1h`. A silent installation keeps a cluster for twice as long.
    #[serde(deserialize_with = "duration")]
    pub duration: Duration,
}

impl Default for Lease {
    fn default() -> Self {
        Self { namespace: None, duration: Duration::from_secs(15) }
    }
}

fn invalid(scope: impl Into<String>) -> impl FnOnce(ConfigError) -> Error {
    move |cause| Error::Invalid { scope: scope.into(), cause: Box::new(cause) }
}

/// The merged settings of a process.
#[derive(Debug)]
pub struct Settings {
    /// What all services share.
    pub common: Common,
    sections: Map<String, Value>,
}

impl Settings {
    /// Merges the sources. `defaults` are pairs of key and value that every other source overrides.
    pub fn load(flags: &Flags, defaults: &[(&str, String)]) -> Result<Self, Error> {
        let text = |value: std::ffi::OsString| value.to_string_lossy().into_owned();
        Self::merge(
            flags,
            defaults,
            std::env::vars_os().map(|(name, value)| (text(name), text(value))),
        )
    }

    fn merge(
        flags: &Flags,
        defaults: &[(&str, String)],
        environment: impl Iterator<Item = (String, String)>,
    ) -> Result<Self, Error> {
        let mut builder = Config::builder();
        for (key, value) in defaults {
            builder = builder.set_default(key, value.as_str()).map_err(invalid("settings"))?;
        }
        if let Some(path) = &flags.config {
            builder = builder.add_source(file::read(path)?);
        }
        let variables: Map<String, String> = environment
            .filter(|(name, _)| name != "TOWLINE_CONFIG" && !is_service_link(name))
            .collect();
        for name in variables.keys().filter(|name| name.to_uppercase().starts_with("TOWLINE_")) {
            file::check_key(&name.replace("__", "."))?;
        }
        builder = builder.add_source(
            Environment::with_prefix("TOWLINE")
                .prefix_separator("_")
                .separator("__")
                .source(Some(variables)),
        );
        for assignment in &flags.set {
            let (key, value) =
                assignment.split_once('=').ok_or_else(|| Error::Assignment(assignment.clone()))?;
            file::check_key(key)?;
            builder = builder.set_override(key, value).map_err(invalid(format!("--set {key}")))?;
        }
        for (key, value) in [
            ("kubeconfig", flags.kubeconfig.clone().filter(|path| !path.is_empty())),
            ("context", flags.context.clone().filter(|name| !name.is_empty())),
            ("namespace", flags.namespace.clone()),
            ("fleet", flags.fleet.then(|| true.to_string())),
            ("run_operators", flags.run_operators.then(|| true.to_string())),
            ("catalog.packages.listen", flags.packages_listen.map(|address| address.to_string())),
            ("listen", flags.listen.map(|address| address.to_string())),
            ("http.listen", flags.http_listen.map(|address| address.to_string())),
        ] {
            builder = builder.set_override_option(key, value).map_err(invalid("settings"))?;
        }

        let all = builder
            .build()
            .and_then(|config| config.cache.into_table())
            .map_err(invalid("settings"))?;
        let (sections, common): (Map<_, _>, Map<_, _>) = all
            .into_iter()
            .partition(|(key, _)| ServiceName::ALL.iter().any(|service| service.section() == key));
        let common: Common = Value::from(common).try_deserialize().map_err(invalid("settings"))?;
        if !(Duration::from_secs(2)..=Duration::from_hours(1)).contains(&common.lease.duration) {
            return Err(Error::LeaseDuration(common.lease.duration));
        }
        Ok(Self { common, sections })
    }

    /// The settings of one service.
    pub fn section<T: DeserializeOwned + Default>(&self, service: ServiceName) -> Result<T, Error> {
        let Some(table) = self.sections.get(service.section()) else { return Ok(T::default()) };
        table
            .clone()
            .try_deserialize()
            .map_err(invalid(format!("settings under [{}]", service.section())))
    }
}

/// Kubernetes gives a pod variables such as `TOWLINE_GATE_PORT` for each Service near it.
fn is_service_link(name: &str) -> bool {
    !name.contains("__")
        && (name.ends_with("_SERVICE_HOST") || name.ends_with("_PORT") || name.contains("_PORT_"))
}

/// Reads a duration such as `90s` or `1h30m`; for `#[serde(deserialize_with)]`.
pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

/// Parses a duration such as `90s` or `1h30m`. A negative one is refused.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|time| time.try_into().ok());
    parsed
        .filter(|duration| *duration <= Duration::from_hours(24 * 366))
        .ok_or_else(|| format!("{text:?} is not a duration of up to a year, such as 90s or 1h30m"))
}

/// Reads a list, which a variable or a flag gives with commas; for `#[serde(deserialize_with)]`.
pub fn list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a list of strings, or one string with commas")]
    enum List {
        Items(Vec<String>),
        Text(String),
    }
    Ok(match List::deserialize(deserializer)? {
        List::Items(items) => items,
        List::Text(text) => {
            text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
        }
    })
}

#[cfg(test)]
mod tests;
